"""Arithmetic, comparisons, logic and casts."""

from functools import partial, reduce

from xdsl.ir import SSAValue

from xrelay.dialects.dtypes import FLOAT
from xrelay.dialects.ops import elementwise as ops
from xrelay.formats.onnx.node import Node
from xrelay.formats.onnx.registry import converts, twin

for _name in [
    "Abs",
    "Add",
    "Ceil",
    "Cos",
    "Equal",
    "Erf",
    "Exp",
    "Floor",
    "Greater",
    "Less",
    "Log",
    "Sign",
    "Sin",
    "Sqrt",
    "Tanh",
    "Where",
]:
    twin(_name, getattr(ops, _name))
for _name in ["BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor", "Relu", "Sigmoid"]:
    twin(_name, getattr(ops, _name))
twin("And", ops.LogicalAnd)
twin("Div", ops.Divide)
twin("GreaterOrEqual", ops.GreaterEqual)
twin("IsNaN", ops.IsNan)
twin("LessOrEqual", ops.LessEqual)
twin("Mul", ops.Multiply)
twin("Neg", ops.Negative)
twin("Not", ops.LogicalNot)
twin("Or", ops.LogicalOr)
twin("Round", ops.Round, {"ties": "even"})
twin("Sub", ops.Subtract)
twin("Xor", ops.LogicalXor)
twin("Gelu", ops.Gelu, approximate="approximate")
twin("LeakyRelu", ops.LeakyRelu, alpha="alpha")


@converts("Identity")
def identity(node: Node) -> SSAValue:
    return node.emit(ops.Copy, node[0])


@converts("Sum", "Max", "Min", "Mean")
def variadic(node: Node) -> SSAValue:
    combine = {"Max": ops.Maximum, "Min": ops.Minimum}.get(node.op_type, ops.Add)
    result = reduce(partial(node.emit, combine), node.tensors)
    if node.op_type == "Mean":
        return node.emit(ops.Divide, result, node.scalar(len(node.inputs), result))
    return result


@converts("Mod")
def mod(node: Node) -> SSAValue:
    return node.emit(ops.Mod if node.attribute("fmod") else ops.FloorMod, node[0], node[1])


@converts("Pow")
def power(node: Node) -> SSAValue:
    base, exponent = node.dtype(0), node.dtype(1)
    common = "float64" if exponent in FLOAT and base not in FLOAT else base
    return node.cast(node.emit(ops.Power, *(node.cast(x, common) for x in node.tensors)), base)


@converts("Reciprocal")
def reciprocal(node: Node) -> SSAValue:
    return node.emit(ops.Divide, node.scalar(1, node[0]), node[0])


@converts("Cast", "CastLike")
def cast(node: Node) -> SSAValue:
    dtype = node.dtype_attribute("to") if node.op_type == "Cast" else node.dtype(1)
    return node.emit(ops.Cast, node[0], dtype=dtype)
