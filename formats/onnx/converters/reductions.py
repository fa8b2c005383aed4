"""Reductions."""

from collections.abc import Callable

from xdsl.ir import SSAValue

from xrelay.dialects.errors import Error
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops import elementwise, reduce
from xrelay.formats.onnx.node import Node
from xrelay.formats.onnx.registry import converts, twin
from xrelay.formats.onnx.terms import NodeOps, as_float

for _name, _definition in (("ArgMax", reduce.Argmax), ("ArgMin", reduce.Argmin)):
    twin(_name, _definition, {"dtype": "int64"},
         axis="axis", keepdims="keepdims", select_last_index="select_last_index")  # fmt: skip

_PLAIN = {
    "ReduceMax": reduce.Max,
    "ReduceMean": reduce.Mean,
    "ReduceMin": reduce.Min,
    "ReduceProd": reduce.Prod,
    "ReduceSum": reduce.Sum,
}


def _reducer(node: Node) -> Callable[..., SSAValue]:
    """A function that applies a reduction over the node's axes."""
    axes = node.argument("axes", ())
    count = tensor_type(axes).size if isinstance(axes, SSAValue) else len(axes)
    if not isinstance(count, int):
        raise Error("the number of axes must be known before the program runs")

    def apply(kind: type[reduce.Reduction], data: SSAValue, keepdims: bool = False) -> SSAValue:
        if count == 0 and node.attribute("noop_with_empty_axes"):
            return data
        keepdims = keepdims or node.attribute("keepdims")
        return node.emit(kind, data, axis=axes if count else None, keepdims=keepdims)

    return apply


@converts(*_PLAIN)
def plain(node: Node) -> SSAValue:
    return _reducer(node)(_PLAIN[node.op_type], node[0])


def _widened(node: Node) -> SSAValue:
    return as_float(NodeOps(node).term(node[0])).value


@converts("ReduceL1")
def l1(node: Node) -> SSAValue:
    return _reducer(node)(reduce.Sum, node.emit(elementwise.Abs, node[0]))


@converts("ReduceSumSquare")
def sum_square(node: Node) -> SSAValue:
    return _reducer(node)(reduce.Sum, node.emit(elementwise.Multiply, node[0], node[0]))


@converts("ReduceL2")
def l2(node: Node) -> SSAValue:
    data = _widened(node)
    total = _reducer(node)(reduce.Sum, node.emit(elementwise.Multiply, data, data))
    return node.cast(node.emit(elementwise.Sqrt, total), node.dtype())


@converts("ReduceLogSum")
def log_sum(node: Node) -> SSAValue:
    total = _reducer(node)(reduce.Sum, _widened(node))
    return node.cast(node.emit(elementwise.Log, total), node.dtype())


@converts("ReduceLogSumExp")
def log_sum_exp(node: Node) -> SSAValue:
    """The largest element, where it is finite, is taken out first so that no power overflows."""
    over_axes, data = _reducer(node), _widened(node)
    largest = over_axes(reduce.Max, data, keepdims=True)
    infinite = node.emit(elementwise.IsInf, largest)
    shift = node.emit(elementwise.Where, infinite, node.scalar(0, data), largest)
    powers = node.emit(elementwise.Exp, node.emit(elementwise.Subtract, data, shift))
    logarithm = node.emit(elementwise.Log, over_axes(reduce.Sum, powers))
    shift = shift if node.attribute("keepdims") else over_axes(reduce.Sum, shift)
    return node.cast(node.emit(elementwise.Add, logarithm, shift), node.dtype())
