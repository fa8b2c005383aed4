"""Arithmetic, comparisons, logic and casts."""

from functools import partial, reduce
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from xrelay.dialects.dtypes import FLOAT, bit_width
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.core import constant_array
from xrelay.dialects.ops import elementwise as ops
from xrelay.dialects.ops import transcendental
from xrelay.dialects.ops.casting import POWERS_OF_TWO, convert
from xrelay.formats.onnx.node import Node, is_tensor
from xrelay.formats.onnx.registry import converts, twin

twin("Expm1", transcendental.Expm1)
twin("Log1p", transcendental.Log1p)
twin("Neg", ops.Negative)
twin("Round", ops.Round, {"ties": "even"})


@converts("Identity")
def identity(node: Node) -> Any:
    return node.emit(ops.Copy, node[0]) if is_tensor(node.inputs[0]) else node.inputs[0]


@converts("Max", "Min")
def extreme(node: Node) -> SSAValue:
    combine = ops.Maximum if node.op_type == "Max" else ops.Minimum
    return reduce(partial(node.emit, combine), node.tensors)


@converts("Sum", "Mean")
def total(node: Node) -> SSAValue:
    """A narrow float is rounded only at the end, since a step may overflow where that does not."""
    terms, dtype, is_mean = node.tensors, node.dtype(), node.op_type == "Mean"
    if (is_mean or len(terms) > 2) and dtype in FLOAT and bit_width(dtype) < 32:
        terms = [node.cast(each, "float32") for each in terms]
    result = reduce(partial(node.emit, ops.Add), terms)
    if is_mean:
        result = node.emit(ops.Divide, result, node.scalar(len(terms), result))
    return node.cast(result, dtype)


@converts("Mod")
def mod(node: Node) -> SSAValue:
    return node.emit(ops.Mod if node.attribute("fmod") else ops.FloorMod, node[0], node[1])


@converts("BitShift")
def bit_shift(node: Node) -> SSAValue:
    definition = {"LEFT": ops.LeftShift, "RIGHT": ops.RightShift}.get(node.attribute("direction"))
    if definition is None:
        raise Error("'direction' must be LEFT or RIGHT")
    return node.emit(definition, node[0], node[1])


@converts("Pow")
def power(node: Node) -> SSAValue:
    """Operands of two dtypes meet in one that holds both."""
    base, exponent = node.dtype(0), node.dtype(1)
    if base == exponent:
        return node.emit(ops.Power, node[0], node[1])
    if (given := constant_array(node[1])) is not None:
        with np.errstate(all="ignore"):
            converted = convert(given, base)
        if converted.tolist() == given.tolist():
            return node.emit(ops.Power, node[0], node.constant(converted))
    if FLOAT.isdisjoint((base, exponent)):
        common = "int64"
    else:
        narrow = all(each in FLOAT and bit_width(each) <= 32 for each in (base, exponent))
        common = "float32" if narrow else "float64"
    return node.cast(node.emit(ops.Power, *(node.cast(x, common) for x in node.tensors)), base)


@converts("Reciprocal")
def reciprocal(node: Node) -> SSAValue:
    return node.emit(ops.Divide, node.scalar(1, node[0]), node[0])


@converts("IsInf")
def is_infinite(node: Node) -> SSAValue:
    negative, positive = node.attribute("detect_negative"), node.attribute("detect_positive")
    if negative and positive:
        return node.emit(ops.IsInf, node[0])
    data = node[0] if bit_width(node.dtype()) > 8 else node.cast(node[0], "float32")
    sought = np.inf if positive else -np.inf if negative else np.nan
    return node.emit(ops.Equal, data, node.scalar(sought, data))


@converts("Cast", "CastLike")
def cast(node: Node) -> SSAValue:
    dtype = node.dtype_attribute("to") if node.op_type == "Cast" else node.dtype(1)
    if dtype == node.dtype() and node.scope.call:
        return node[0]  # function bodies cast every constant, whatever its type
    options = {}
    if dtype.startswith("float8") and dtype != node.dtype():
        options["saturate"] = node.attribute("saturate", True)
    if dtype == POWERS_OF_TWO:
        options["rounding"] = node.attribute("round_mode", "up")
    return node.emit(ops.Cast, node[0], dtype=dtype, **options)


@converts("BitCast")
def bit_cast(node: Node) -> SSAValue:
    return node.emit(ops.Reinterpret, node[0], dtype=node.dtype_attribute("to"))
