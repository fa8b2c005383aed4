"""Identities of element-wise ops."""

import numpy as np
from xdsl.ir import OpResult, SSAValue

from xrelay.dialects import dims
from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.dtypes import FLOAT
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops.annotation import Dropout
from xrelay.dialects.ops.creation import Full
from xrelay.dialects.ops.elementwise import (
    Abs,
    Add,
    Divide,
    LogicalAnd,
    LogicalNot,
    LogicalOr,
    Multiply,
    Negative,
    Power,
    Relu,
    Rsqrt,
    Sqrt,
    Subtract,
    Where,
)
from xrelay.dialects.ops.likeness import FilledLike, Like
from xrelay.dialects.ops.reduce import ArgReduction
from xrelay.dialects.ops.sorting import Argsort
from xrelay.passes.decompose import emit_parts
from xrelay.passes.neighbours import producer, sole_producer, uniform_element
from xrelay.passes.quantized_ops import exact_bytes, rebuilt
from xrelay.passes.rewriting import Replacement, rule

# Adding +0.0 is no identity, since it turns -0.0 into +0.0.
_NEUTRAL = {Add: -0.0, Subtract: 0.0, Multiply: 1, Divide: 1, Power: 1, LogicalAnd: 1, LogicalOr: 0}


def _is_all(value: SSAValue, number: float) -> bool:
    element = uniform_element(value)
    if element is None or element != number:
        return False
    return tensor_type(value).dtype not in FLOAT or np.signbit(element) == np.signbit(number)


@rule(*_NEUTRAL)
def drop_neutral_operand(op: TensorOp, builder: Builder) -> Replacement:
    """x * 1 = x and its like, if the constant broadcasts nothing."""
    orders = [op.inputs, op.inputs[::-1]] if op.definition.commutative else [op.inputs]
    neutral = _NEUTRAL.get(op.definition)
    for kept, other in orders:
        if neutral is not None and kept.type == op.results[0].type and _is_all(other, neutral):
            return kept
    return None


@rule(Add, Subtract, Multiply, Divide)
def use_fill_value(op: TensorOp, builder: Builder) -> Replacement:
    """x * full(v) = x * v, if x has the whole shape."""
    for index, (filled, other) in enumerate((op.inputs, op.inputs[::-1])):
        if (full := producer(filled, Full)) and other.type == op.results[0].type:
            value = full.inputs[0]
            if value.type == tensor_type(filled).with_shape(()):
                return builder.emit(op.spec, *((other, value) if index else (value, other)))
    return None


@rule(Where)
def drop_decided_where(op: TensorOp, builder: Builder) -> Replacement:
    condition, x, y = op.inputs
    kept = x if x is y or _is_all(condition, 1) else y if _is_all(condition, 0) else None
    return kept if kept is not None and kept.type == op.results[0].type else None


@rule(Negative, LogicalNot, Relu, Abs)
def drop_repetition(op: TensorOp, builder: Builder) -> Replacement:
    """-(-x) = x, and relu(relu(x)) = relu(x)."""
    (data,) = op.inputs
    if not isinstance(data, OpResult) or type(data.op) is not type(op):
        return None
    return data if isinstance(op.spec, Relu | Abs) else data.op.operands[0]


@rule(Divide)
def use_rsqrt(op: TensorOp, builder: Builder) -> Replacement:
    """1 / sqrt(x) = rsqrt(x)"""
    one, divisor = op.inputs
    if (root := sole_producer(divisor, Sqrt)) and _is_all(one, 1):
        return builder.emit(Rsqrt(), *root.inputs) if divisor.type == op.results[0].type else None
    return None


@rule(ArgReduction, Argsort)
def rank_bytes(op: TensorOp, builder: Builder) -> Replacement:
    """argmax(dequantize(x)) = argmax(x), and likewise argmin and argsort."""
    found = None if op.binds else exact_bytes(op.inputs[0])
    return found and rebuilt(builder, op, {op.inputs[0]: found[0]})


@rule(Dropout)
def drop_dropout(op: TensorOp, builder: Builder) -> Replacement:
    """At inference it passes the data on. Its mask is all ones."""
    (data,) = op.inputs
    tensor = tensor_type(data)
    return data, builder.emit(Full(shape=tensor.shape), builder.constant(1, tensor.dtype))


@rule(FilledLike, Like)
def state_likeness(op: TensorOp, builder: Builder) -> Replacement:
    """zeros_like(x) = zeros(shape), and so on, unless the data decides the shape."""
    shapes = (dim for each in op.inputs for dim in tensor_type(each).shape)
    return None if any(map(dims.is_local, dims.symbols_of(shapes))) else emit_parts(op, builder)


RULES = (
    drop_neutral_operand,
    use_fill_value,
    drop_decided_where,
    drop_repetition,
    use_rsqrt,
    rank_bytes,
    drop_dropout,
    state_likeness,
)
