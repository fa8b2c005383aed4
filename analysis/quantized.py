"""The one view of quantisation: what a value's integers stand for, and the units of a graph.

A unit is `qnn.dequantize` -> float op (+ bias) (+ relu or clip) -> `qnn.quantize`. It stands for
one integer op, and so moves as one.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from xdsl.ir import Operation, OpResult, SSAValue

from xrelay.analysis.attributes import implied_attributes
from xrelay.analysis.outlined import can_offload
from xrelay.dialects.definition import OpDef
from xrelay.dialects.dtypes import FLOAT, Array
from xrelay.dialects.functions import COMPOSITE
from xrelay.dialects.ir.call import CallOp
from xrelay.dialects.ir.core import ConstantOp, constant_array
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import TensorType, tensor_type
from xrelay.dialects.ir.xdsl_internals import body_ops
from xrelay.dialects.ops.convolution import Convolution
from xrelay.dialects.ops.matmul import MatrixProduct
from xrelay.dialects.ops.quantization import QuantizedConvolution, QuantizedMatmul, Scaled
from xrelay.dialects.ops.resize import Resize
from xrelay.dialects.ops.transposed_convolution import TransposedConvolution
from xrelay.dialects.ops.upsampling import Upsampler

QUANTIZE, DEQUANTIZE = "relay.qnn.quantize", "relay.qnn.dequantize"
ACTIVATIONS = ("relay.nn.relu", "relay.clip")
_BIASES = ("relay.nn.bias_add", "relay.add")
_ARITHMETIC = ("relay.add", "relay.multiply")
_FURTHEST_SEARCH = 64
_SELECTING = frozenset(
    f"relay.{name}"
    for name in (
        "reshape", "squeeze", "expand_dims", "nn.batch_flatten", "transpose", "layout_transform",
        "strided_slice", "split", "take", "gather", "tile", "repeat", "reverse", "broadcast_to",
        "concatenate", "stack", "nn.depth_to_space", "nn.space_to_depth", "nn.pad", "max", "min",
        "nn.max_pool1d", "nn.max_pool2d", "nn.max_pool3d", "nn.global_max_pool2d", "clip",
    )
)  # fmt: skip
_RESAMPLING = Resize, Upsampler
_ADDING = ("return_indices", "crops", "out_dtype")
"""Attributes with which such an op gives more than its operands' elements."""


@dataclass(frozen=True, eq=False)
class Quantization:
    """An integer `q` of `dtype` stands for `(q - zero_point) * scale`.

    Both are scalars if `axis` is None. Otherwise they have one entry for each index of that axis,
    or for each `block_size` of them.
    """

    scale: Array
    zero_point: Array
    axis: int | None
    dtype: str
    block_size: int = 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quantization) and all(
            np.array_equal(mine, theirs)
            for mine, theirs in zip(vars(self).values(), vars(other).values())
        )


@dataclass(frozen=True)
class Unit:
    """Only the result of `quantize` is read outside the unit."""

    body: tuple[Operation, ...]
    """The float ops, each after those that it reads."""
    quantize: Operation
    """The last op: `qnn.quantize`, or a composite that ends with it and is in the body too."""
    dequantizers: tuple[Operation, ...]
    """Those that only this unit reads. One with several readers belongs to no unit."""

    @property
    def ops(self) -> list[Operation]:
        return list(dict.fromkeys((*self.dequantizers, *self.body, self.quantize)))

    @property
    def core(self) -> Operation:
        """The op that the others only finish, such as the convolution."""
        return self._spine[0]

    @property
    def bias(self) -> SSAValue | None:
        """What an op after the core adds to it."""
        spine = self._spine
        for before, op in pairwise(spine):
            if op.name in _BIASES:
                return next((x for x in op.operands[:2] if x.owner is not before), None)
        return None

    @property
    def activation(self) -> Operation | None:
        """The relu or clip that ends the unit, unless that is the core."""
        last = self.body[-1]
        return last if last.name in ACTIVATIONS and last is not self.core else None

    @property
    def operands(self) -> list[SSAValue]:
        """What the body reads from outside: the core's operands first. See `quantization_of`."""
        ops = dict.fromkeys((self.core, *self.body))
        return [x for op in ops for x in op.operands if x.owner not in ops]

    @property
    def result(self) -> SSAValue:
        return self.quantize.results[0]

    @cached_property
    def _spine(self) -> list[Operation]:
        """The core, then each op that finishes it."""
        spine, body = [self.body[-1]], set(self.body)
        while inner := [
            op
            for value in spine[-1].operands
            if isinstance(op := value.owner, Operation) and op in body and not _is_weight(value)
        ]:
            spine.append(max(inner, key=lambda op: tensor_type(op.results[0]).rank))
        return spine[::-1]


def parameters_of(op: Operation) -> Quantization | None:
    """What a `qnn.quantize` or `qnn.dequantize` says, if its scale and zero point are constants."""
    if op.name not in (QUANTIZE, DEQUANTIZE) or not isinstance(op, TensorOp):
        return None
    scale, zero_point = map(constant_array, op.operands[1:3])
    if scale is None or zero_point is None:
        return None
    stored = tensor_type(op.results[0] if op.name == QUANTIZE else op.operands[0])
    if scale.size == zero_point.size == 1:
        return Quantization(scale.reshape(()), zero_point.reshape(()), None, stored.dtype)
    spec = op.spec_as(Scaled)
    scale, zero_point = np.broadcast_arrays(scale, zero_point)
    return Quantization(scale, zero_point, spec.axis % stored.rank, stored.dtype, spec.block_size)


def quantization_of(value: SSAValue, made: bool = True) -> Quantization | None:
    """The quantisation of an integer tensor, or of a float that is dequantised or only quantised.

    An integer tensor has that of the op that makes or reads it, perhaps beyond ops that select.
    Without `made`, only those that read it count.
    """
    if is_float(value):
        if isinstance(value, OpResult) and value.op.name == DEQUANTIZE:
            return parameters_of(value.op)
        reader = sole_reader(value)
        is_quantized = reader and reader.name == QUANTIZE and reader.operands[0] is value
        return parameters_of(reader) if reader and is_quantized else None
    pending, seen = [value], {value}
    for each in pending:
        readers = [use.operation for use in each.uses if use.index == 0]
        ends = [each.op] if made and isinstance(each, OpResult) and each.op.name == QUANTIZE else []
        for op in (*ends, *(reader for reader in readers if reader.name == DEQUANTIZE)):
            if (found := parameters_of(op)) and (found.axis is None or each is value):
                return found
        fresh = [other for other in _same_integers(each) if other not in seen]
        seen.update(fresh)
        pending += fresh
    return None


def _same_integers(value: SSAValue) -> Iterator[SSAValue]:
    """The tensors that this one is selected from, and those that are selected from it."""
    if isinstance(value, OpResult):
        yield from selected_operands(value.op)
    for use in value.uses:
        if value in selected_operands(use.operation):
            yield from use.operation.results


def may_select(kind: type[OpDef]) -> bool:
    """Whether an op of this kind can have `selected_operands`."""
    return f"relay.{kind.name}" in _SELECTING or issubclass(kind, _RESAMPLING)


def selected_operands(op: Operation) -> list[SSAValue]:
    """The operands whose elements make up the results, if the op only moves data or picks by order.

    Such an op does the same on the integers as on what they stand for, once a bound or a padding
    value is quantised too.
    """
    if not isinstance(op, TensorOp) or any(getattr(op.spec, name, None) for name in _ADDING):
        return []
    if op.name in ("relay.concatenate", "relay.stack"):
        return list(op.inputs)
    is_nearest = isinstance(op.spec, _RESAMPLING) and op.spec.method == "nearest_neighbor"
    return [op.operands[0]] if op.name in _SELECTING or is_nearest else []


def counts_padding(op: TensorOp) -> bool:
    """Whether it is a mean over padding too. On integers that is 0, and not the zero point."""
    is_counted = getattr(op.spec, "count_include_pad", False)
    return is_counted and any(cells != 0 for cells in implied_attributes(op)["padding"])


def output_axis(op: TensorOp) -> int | None:
    """For a convolution or matrix product, the axis of its weight that has the output channels."""
    if isinstance(spec := op.spec, Convolution | QuantizedConvolution | TransposedConvolution):
        return spec.permutations()[1][spec.kernel_letters.index("O")]
    if isinstance(spec, MatrixProduct | QuantizedMatmul):
        is_swapped = isinstance(spec, MatrixProduct) and spec.transposes[1]
        return max(tensor_type(op.inputs[1]).rank - 1 - is_swapped, 0)
    return None


def comes_from_integers(value: SSAValue) -> bool:
    """Whether a float is computed from dequantised tensors and constants alone, in a few ops."""
    pending, found = [value], False
    for each in pending:
        op = each.owner
        if not isinstance(op, Operation) or len(pending) > _FURTHEST_SEARCH:
            return False
        if op.name == DEQUANTIZE:
            found |= constant_array(op.operands[0]) is None
        else:
            pending += {x: None for x in op.operands if is_float(x) and x not in pending}
    return found


def could_be_in_unit(op: Operation) -> bool:
    """Whether the op works on quantised data, though pairs may be missing around it."""
    values = (*op.results, *op.operands[:1])
    if floats := [each for each in values if is_float(each)]:
        return comes_from_integers(floats[0])
    return any(isinstance(x.type, TensorType) and "int8" in x.type.dtype for x in values)


def is_float(value: SSAValue) -> bool:
    return isinstance(value.type, TensorType) and value.type.dtype in FLOAT


def sole_reader(value: SSAValue) -> Operation | None:
    """The op that reads the value, if there is just one."""
    readers = (use.operation for use in value.uses)
    first = next(readers, None)
    return first if all(reader is first for reader in readers) else None


def quantized_units(ops: Iterable[Operation]) -> list[Unit]:
    """The units whose `qnn.quantize` is among the ops."""
    ends = (op for op in ops if op.name == QUANTIZE or _is_quantizing_composite(op))
    return [unit for op in ends if (unit := unit_ending_at(op))]


def _is_quantizing_composite(op: Operation) -> bool:
    """The result's dtype rules out most calls, and is much cheaper to ask than the callee."""
    return type(op) is CallOp and not any(map(is_float, op.results)) and _holds(op, QUANTIZE)


def _holds(op: Operation, name: str) -> bool:
    """Whether it is a composite with an op of this name."""
    if not isinstance(op, CallOp) or COMPOSITE not in (callee := op.callee).attributes:
        return False
    for inner in body_ops(callee):
        if inner.name == name or (isinstance(inner, CallOp) and _holds(inner, name)):
            return True
    return False


def unit_of(op: Operation) -> Unit | None:
    """The unit that the op belongs to."""
    last: Operation | None = op
    for _ in range(_FURTHEST_SEARCH):
        if last is None or last.name == QUANTIZE:
            break
        is_inner = len(last.results) == 1 and is_float(last.results[0])
        last = sole_reader(last.results[0]) if is_inner else None
    unit = unit_ending_at(last) if last and last.name == QUANTIZE else None
    return unit if unit and op in unit.ops else None


def unit_ending_at(quantize: Operation) -> Unit | None:
    last = quantize.operands[0].owner if quantize.name == QUANTIZE else quantize
    if not isinstance(last, Operation) or (last is not quantize and not _is_inner(last, quantize)):
        return None
    if last is quantize and (len(last.results) != 1 or is_float(last.results[0])):
        return None
    body: list[Operation] = [last]
    dequantizers: list[tuple[Operation, Operation]] = []
    for op in body:
        for value in dict.fromkeys(op.operands):
            source = value.op if isinstance(value, OpResult) else None
            if isinstance(source, ConstantOp) or not is_float(value):
                continue
            if source is None:
                return None
            if source.name == DEQUANTIZE:
                dequantizers.append((source, op))
            elif _is_inner(source, op) and _is_epilogue(op):
                body.append(source)
            else:
                return None
    own = [source for source, reader in reversed(dequantizers) if _feeds_only(source, reader)]
    is_fed = dequantizers or any(_holds(op, DEQUANTIZE) for op in body)
    return Unit(tuple(reversed(body)), quantize, tuple(own)) if is_fed else None


def _is_inner(op: Operation, reader: Operation) -> bool:
    return can_offload(op) and op.name not in (QUANTIZE, DEQUANTIZE) and _feeds_only(op, reader)


def _feeds_only(op: Operation, reader: Operation) -> bool:
    uses = (use for result in op.results for use in result.uses)
    return op.parent is reader.parent and all(use.operation is reader for use in uses)


def _is_epilogue(op: Operation) -> bool:
    """Whether the op only finishes the one before it: an activation, a bias or a scale."""
    if op.name in _ARITHMETIC:
        rank = tensor_type(op.results[0]).rank
        return any(tensor_type(value).rank < rank or _is_weight(value) for value in op.operands[:2])
    return op.name in ACTIVATIONS or op.name == "relay.nn.bias_add"


def _is_weight(value: SSAValue) -> bool:
    """Whether it is a constant, perhaps dequantised, broadcast and scaled as `Gemm` does a bias."""
    source = value.owner
    for name in ("relay.multiply", "relay.broadcast_to", DEQUANTIZE):
        if isinstance(source, Operation) and source.name == name:
            source = source.operands[0].owner
    return isinstance(source, ConstantOp)
