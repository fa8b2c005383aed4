"""Conversions to and from quantised numbers, each equal to the interpreter's to the bit."""

import operator
from collections.abc import Callable
from typing import TypeGuard

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.dtypes import Array, extremes
from xrelay.dialects.ir.core import constant_array
from xrelay.dialects.ir.shape_rules import replace_dims
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops.packed_weights import DequantizeBlocks, DequantizePacked
from xrelay.dialects.ops.quantization import Dequantize, DynamicQuantize, Lookup, Quantize, Scaled
from xrelay.targets.native import nodes
from xrelay.targets.native.kernels.int8.lookup import ByteTable
from xrelay.targets.native.kernels.int8.rounding import saturated_bytes
from xrelay.targets.native.kernels.reductions.ranges import range_with_zero
from xrelay.targets.native.llvm.dots import has_wide_integers
from xrelay.targets.native.llvm.dtypes import BITS, NARROW
from xrelay.targets.native.llvm.values import Value
from xrelay.targets.native.narrow import widened
from xrelay.targets.native.nodes import Apply, Buffer, Literal, Load, Node
from xrelay.targets.native.ops.block_weights import coded_weights, fields
from xrelay.targets.native.ops.elementwise import round_away
from xrelay.targets.native.ops.indexing import pick
from xrelay.targets.native.plan import Plan, pending_buffers
from xrelay.targets.native.registry import LOWERINGS, Lowering, lowers, result_dtype, result_shape
from xrelay.targets.native.tensors import Tensor, apply


def spread(plan: Plan, spec: Scaled, parameter: Tensor, data: Tensor) -> Tensor:
    """A scale or a zero point for each element of the data."""
    if isinstance(parameter.node, Literal) and parameter.node.value not in (0, 1):
        # Read from memory, it leaves layers that differ only in their scales with the same code.
        number = np.full(1, parameter.node.value, parameter.dtype)
        return Tensor.dense(Buffer(parameter.dtype, 1, number), ()).broadcast(data.shape)
    if parameter.size == 1:
        return parameter.reshape(()).broadcast(data.shape)
    axis = spec.axis % data.rank
    if spec.block_size <= 0:
        return parameter.insert_axes(1, (1,) * (data.rank - axis - 1)).broadcast(data.shape)
    block = dims.minimum(spec.block_size, data.shape[axis])
    shape = replace_dims(parameter.shape, axis, parameter.shape[axis] * block)
    return plan.reshape(parameter.insert_axes(axis + 1, (block,)), shape).resized(data.shape)


def _rounded(quotient: Value, least: Value, most: Value) -> Value:
    """NaN becomes the least number. Adding a large number rounds to even, and never leaves -0."""
    large = 1.5 / float(np.finfo(quotient.dtype).eps)
    return (quotient > least).select(quotient, least).at_most(most) + large - large


_BOUNDS: dict[Callable[..., object], Callable[..., float]] = {
    Value.cast: float,
    Value.multiply_add: lambda a, b, c: a * b + c,
    _rounded: lambda _, least, most: max(least, most),
    operator.add: operator.add,
    operator.sub: operator.add,
    operator.mul: operator.mul,
}
"""The magnitude of a function's result, from those of its operands."""


def _saturated(quotient: Value, zero_point: Value, dtype: str, fits: bool) -> Value:
    if BITS[dtype] == 8 and "int8" in zero_point.dtype and quotient.dtype == "float32":
        return saturated_bytes(quotient, zero_point, dtype, fits)
    least, most = map(int, extremes(np.dtype(dtype)))
    shifted = quotient.intrinsic("rint") + zero_point.cast(quotient.dtype)
    return (shifted > least).select(shifted, least).at_most(most).cast(dtype)


def _magnitude(root: Node) -> float:
    """A bound on a sum of integers times constants. For all else it is infinite."""
    known: dict[Node, float] = {}
    for node in nodes.walk((root,), lambda node: node.dtype != "float32"):
        bound = np.inf
        if isinstance(node, Literal):
            bound = abs(node.value)
        elif "int" in node.dtype:
            bound = float(np.iinfo(node.dtype).max) + 1
        elif node.dtype != "float32":
            pass
        elif isinstance(node, Load) and (array := node.buffer.array) is not None:
            bound = float(abs(array).max(initial=0))
        elif isinstance(node, Apply) and node.function in _BOUNDS:
            bound = _BOUNDS[node.function](*(known[arg] for arg in node.args))
        known[node] = bound if bound < 1e30 else np.inf  # or else float32 might overflow
    return known[root]


def _quantized(quotient: Tensor, zero_point: Tensor, dtype: str, fits: bool = False) -> Tensor:
    """It `fits` if the quotient is surely in the range of int32."""
    quotient = quotient.cast("float64") if BITS[dtype] > 16 else quotient
    return apply(_saturated, quotient, zero_point, dtype=dtype, parameters=(dtype, fits), cost=6)


def _in_dtype_of_codes(zero_point: Tensor, dtype: str) -> Tensor:
    """A known zero point that is a byte is stored as one, whatever its declared dtype."""
    known = zero_point.array
    if known is None or BITS[dtype] != 8:
        return zero_point
    with np.errstate(all="ignore"):
        narrow = known.astype(dtype)
    return Tensor.constant(narrow) if (narrow == known).all() else zero_point


def _centered(codes: Tensor, zero_point: Tensor, dtype: str) -> Tensor:
    """`codes - zero_point` in a float dtype. Bytes that this kernel rounds stay floats."""
    node = codes.node
    if not (isinstance(node, Apply) and node.function is _saturated and "int8" in node.dtype):
        return codes.cast(dtype) - zero_point.cast(dtype)
    quotient, own = (Tensor.of(codes.shape, each) for each in node.args)
    zero = _one_number(own) if "int8" in own.dtype else None
    if zero is None or zero != _one_number(zero_point):
        return codes.cast(dtype) - zero_point.cast(dtype)
    ends = (Tensor.full(codes.shape, end, quotient.dtype) for end in extremes(np.dtype(node.dtype)))
    rounded = apply(_rounded, quotient, *(end - own.cast(quotient.dtype) for end in ends), cost=3)
    return rounded.cast(dtype)


def _one_number(tensor: Tensor) -> float | None:
    known = None if tensor.node.axes else tensor.resized((1,) * tensor.rank).array
    return None if known is None else known.item()


def _contracted(data: Tensor) -> Tensor:
    """With a multiply-add for each sum of a product."""

    def is_call(node: Node, function: Callable[..., object]) -> TypeGuard[Apply]:
        return isinstance(node, Apply) and node.function is function and node.dtype == "float32"

    new: dict[Node, Node] = {}
    for node in nodes.walk(data.roots):
        new[node] = node.with_args(tuple(new[arg] for arg in node.args))
        if is_call(node, operator.add):
            terms = sorted(new[node].args, key=lambda each: not is_call(each, operator.mul))
            if is_call(terms[0], operator.mul):
                new[node] = Apply.of(Value.multiply_add, node.dtype, (*terms[0].args, terms[1]))
    return Tensor.of(data.shape, new[data.node])


def _division_dtype(op: TensorOp) -> str:
    spec = op.spec_as(Quantize)
    dtypes = {tensor_type(each).dtype for each in op.inputs[:2]}
    mixed = "float64" if "float64" in dtypes else "float32"
    return spec.precision or (dtypes.pop() if len(dtypes) == 1 else mixed)


def _unusual_dtypes(op: TensorOp) -> str | None:
    dtypes = [tensor_type(each).dtype for each in op.inputs[:2]]
    for dtype in (*dtypes, _division_dtype(op)):
        if dtype not in (*NARROW, "float32", "float64"):
            return f"native does not quantise with a division of {dtype}"
    dtype = result_dtype(op)
    return None if "int" in dtype and BITS[dtype] <= 32 else f"native does not quantise to {dtype}"


@lowers(Quantize, refuse=_unusual_dtypes)
def _quantize(plan: Plan, op: TensorOp, data: Tensor, *parameters: Tensor) -> Tensor:
    spec = op.spec_as(Quantize)
    given = parameters[0], _in_dtype_of_codes(parameters[1], result_dtype(op))
    scale, zero_point = (spread(plan, spec, each, data) for each in given)
    dtype = _division_dtype(op)
    reads_sums = any(each.dtype == "int32" for each in pending_buffers(data.node))
    if reads_sums and _one_number(scale) == 1:
        quotient = _contracted(data).cast(dtype)
    else:
        quotient = (widened(data.cast(dtype)) / widened(scale.cast(dtype))).cast(dtype)
    quotient = widened(quotient)
    if spec.ties == "away":
        quotient = apply(round_away, quotient)
    fits = reads_sums and _magnitude(quotient.node) < 2e9
    return _quantized(quotient, zero_point, result_dtype(op), fits)


@lowers(Lookup)
def _lookup(plan: Plan, op: TensorOp, data: Tensor, table: Tensor) -> Tensor:
    if table.array is not None and has_wide_integers(plan.cpu):
        return apply(ByteTable(table.array).read, data, cost=12)
    return pick(plan.dense(table), data.shape, (0,) * data.rank, [data.cast("int64") + 128])


def _step(low: Value, high: Value) -> Value:
    return high.differs(low).select((high - low) / 255, 1)


def _zero_point(low: Value, scale: Value) -> Value:
    return (-low / scale).at_least(0).at_most(255).intrinsic("rint")


@lowers(DynamicQuantize)
def _dynamic_quantize(plan: Plan, op: TensorOp, data: Tensor) -> list[Tensor]:
    data = plan.stored(data)
    low, high = range_with_zero(plan, data)
    low = plan.stored(low)
    scale = plan.stored(apply(_step, low, high))
    exact = apply(_zero_point, low, scale)
    zero_point = _quantized(exact, Tensor.full((), 0, "uint8"), "uint8")
    quotient = data / (scale + exact * 0).broadcast(data.shape)  # a zero point of NaN spreads
    quantized = _quantized(quotient, zero_point.broadcast(data.shape), "uint8")
    return [quantized, scale, zero_point]


def _constants(op: TensorOp) -> list[Array] | None:
    arrays = [array for each in op.args if (array := constant_array(each)) is not None]
    return arrays if len(arrays) == len(op.args) else None


class _WeightDecoding(Lowering):
    """Numpy reads the constants, so their own dtype does not matter."""

    def accepts(self, op: TensorOp) -> bool | str:
        if _constants(op) is not None and result_dtype(op) in BITS:
            return True
        return super().accepts(op)


def _weights(op: TensorOp) -> Tensor | None:
    """Constants stay packed for the products that can read them so, and else are decoded now."""
    if (arrays := _constants(op)) is None:
        return None
    with np.errstate(all="ignore"):
        if (coded := coded_weights(op, arrays)) is not None:
            return Tensor.of(result_shape(op), coded)
        return Tensor.constant(op.evaluator()(arrays, {})[0])


def _dequantize(plan: Plan, op: TensorOp, data: Tensor, *parameters: Tensor) -> Tensor:
    if (weights := _weights(op)) is not None:
        return weights
    spec = op.spec_as(Scaled)
    dtype = "float64" if result_dtype(op) == "float64" else "float32"
    scale, zero_point = (spread(plan, spec, each, data) for each in parameters)
    return _centered(data, zero_point, dtype) * scale.cast(dtype)


def _unpacked(plan: Plan, packed: Tensor, bits: int, count: dims.Dim) -> Tensor:
    """The first codes of each row of bytes."""
    *rows, size = packed.shape
    codes = plan.reshape(fields(packed, bits), (*rows, size * (8 // bits)))
    return codes.slice(len(rows), 0, count)


def _dequantize_blocks(
    plan: Plan, op: TensorOp, codes: Tensor, scales: Tensor, *rest: Tensor
) -> Tensor:
    if (weights := _weights(op)) is not None:
        return weights
    spec, dtype = op.spec_as(DequantizeBlocks), result_dtype(op)
    zeros = rest[0] if rest else Tensor.full((), 2 ** (spec.bits - 1), "int32")
    if zeros.dtype == "uint8":
        zeros = _unpacked(plan, zeros, spec.bits, scales.shape[-1])
    data = _unpacked(plan, codes, spec.bits, spec.columns)
    blocks = Dequantize(block_size=spec.block_size)
    wide = dtype if dtype == "float64" else "float32"
    scale, zero = (spread(plan, blocks, each, data).cast(wide) for each in (scales, zeros))
    return ((data.cast(wide) - zero) * scale).cast(dtype)


def _has_groups(op: TensorOp) -> str | None:
    return "native regroups only constants" if len(op.inputs) == 4 else None


LOWERINGS[Dequantize] = _WeightDecoding(_dequantize, None, keeps_narrow=True)
LOWERINGS[DequantizeBlocks] = _WeightDecoding(_dequantize_blocks, _has_groups, keeps_narrow=True)
LOWERINGS[DequantizePacked] = _WeightDecoding(
    _dequantize, lambda _: "native unpacks only constants", keeps_narrow=True
)
