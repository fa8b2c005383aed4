"""Evens out the channels of activations, which share one scale, at the cost of the weights.

Between two products, the first one's weights take a factor for each channel and the second one's
its inverse. Where a product reads what a float op made, a subtract and a multiply do it.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from xdsl.ir import Block, Operation, SSAValue, Use

from xrelay.dialects.definition import OpDef
from xrelay.dialects.dtypes import Array
from xrelay.dialects.ir.core import constant_array
from xrelay.dialects.ir.tensor_op import TensorOp, spec_of
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops.elementwise import Add, Clip, Divide, LeakyRelu, Multiply, Relu, Subtract
from xrelay.dialects.ops.matmul import MatrixProduct
from xrelay.dialects.ops.normalization import along
from xrelay.dialects.ops.padding import Pad
from xrelay.dialects.ops.pooling import GlobalPool, Pool
from xrelay.dialects.ops.reduce import Max, Mean
from xrelay.dialects.ops.reshape import Reshaping
from xrelay.dialects.ops.resize import Resize
from xrelay.passes.quantize.channels import Channels
from xrelay.passes.quantize.observing import Watcher
from xrelay.passes.quantize.placement import Placement, connected
from xrelay.passes.quantize.products import Product, builder_after, part_of

_SMOOTHING = 0.5
"""1 would make all channels as wide, but leave the outliers whole in the weights."""
_WORTH_SMOOTHING, _WORTH_SPLITTING_GATES = 1.5, 4
"""By how much the noise of rounding must shrink to pay for more ops."""


def _gains(readers: Sequence[Product]) -> Array:
    """How much of the noise of each channel gets into the products' results."""
    return np.sum([(each.weight**2).sum((1, 3)).ravel() for each in readers], 0)


def _divide_inputs(product: Product, factors: Array) -> None:
    product.set_weight(product.weight / factors.reshape(product.groups, 1, -1, 1))


@dataclass
class _Stretch:
    """Values that only `makers` make and only `readers` read, through ops that keep a factor."""

    makers: list[Product] = field(default_factory=list)
    readers: list[Product] = field(default_factory=list)
    seen: dict[SSAValue, Channels] = field(default_factory=dict)
    exits: list[tuple[Sequence[Use], int]] = field(default_factory=list)
    """Uses that need a value as it was, with its axis. A multiply undoes the factor for them.

    In `x * gate(x)`, they are the gate, and a shortcut that adds the result to something else.
    """

    def apply(self) -> None:
        """Scale each channel up to the widest, so that a clip cuts no more than the range would."""
        widths = np.max([each.widths() for each in self.seen.values()], 0)
        if self.exits:
            widths = np.ceil(widths / widths.max() * 255) / 255  # which int8 holds exactly
            gains = _gains(self.readers)
            if gains.sum() <= _WORTH_SPLITTING_GATES * np.sum(gains * widths**2):
                return
        for uses, axis in self.exits:
            value = uses[0].operation.operands[uses[0].index]
            original = _after(value, uses[0].operation, axis, Multiply(), widths)
            for use in uses:
                use.operation.operands[use.index] = original
        factors = 1 / widths
        for product in self.makers:
            by_output = factors.reshape(product.groups, -1)
            product.set_weight(product.weight * by_output[..., None, None])
            if (bias := product.bias) is not None:
                product.set_bias(bias * by_output)
        for product in self.readers:
            _divide_inputs(product, factors)


@dataclass
class _Entrance:
    """A float value, with the products that read it along one axis."""

    readers: list[Product]
    seen: dict[SSAValue, Channels]
    added: list[SSAValue] = field(default_factory=list)

    def apply(self) -> None:
        ((value, channels),) = self.seen.items()
        can_shift = all(spec_of(each.op, MatrixProduct) for each in self.readers)
        can_shift &= not channels.is_one_sided  # its many zeros would no longer be exact
        middles = (channels.low + channels.high) / 2 * can_shift
        factors, gains = channels.widths(middles) ** -_SMOOTHING, _gains(self.readers)
        before = _span(channels.low, channels.high) ** 2 * gains.sum()
        lows, highs = (channels.low - middles) * factors, (channels.high - middles) * factors
        if not before > _WORTH_SMOOTHING * _span(lows, highs) ** 2 * np.sum(gains / factors**2) > 0:
            return
        for spec, vector in [(Subtract(), middles)] * can_shift + [(Multiply(), factors)]:
            value = _after(value, self.readers[0].op, channels.axis, spec, vector)
            self.added.append(value)
        for product in self.readers:
            if can_shift:
                bias = product.bias
                product.set_bias(product.weight[..., 0] @ middles + (0 if bias is None else bias))
            _divide_inputs(product, factors)
            product.op.operands[0] = value


def _after(value: SSAValue, reader: Operation, axis: int, spec: OpDef, vector: Array) -> SSAValue:
    """The value after an op with one constant for each channel. It is named after `reader`."""
    builder = builder_after(value, part_of(reader, "channels"))
    constant = builder.constant(along(vector, axis, tensor_type(value).rank), "float32")
    return builder.emit(spec, value, constant)


def _span(lows: Array, highs: Array) -> float:
    return highs.max(initial=0) - lows.min(initial=0)


class Equalization:
    """Run the samples past `watchers`, then `apply`."""

    def __init__(self, placement: Placement) -> None:
        stretches = _stretches(placement)
        served = {product.op for each in stretches for product in each.readers}
        entering = defaultdict[tuple[SSAValue, int], list[Product]](list)
        for op, product in placement.products.items():
            if op not in served and product.data.owner not in placement.whole:
                entering[product.data, product.data_axis].append(product)
        self._entrances = [
            _Entrance(readers, {value: Channels(axis)})
            for (value, axis), readers in entering.items()
        ]
        self._changes = stretches + self._entrances

    @property
    def watchers(self) -> list[tuple[SSAValue, Watcher]]:
        return [(value, seen.add) for each in self._changes for value, seen in each.seen.items()]

    def apply(self) -> set[Operation | Block]:
        """Even out the channels. Gives the new ops, which must stay float to be of any use."""
        for change in self._changes:
            if all(channels.is_finite for channels in change.seen.values()):
                change.apply()
        return {value.owner for each in self._entrances for value in each.added}


def _stretches(placement: Placement) -> list[_Stretch]:
    products, gates = placement.products, placement.gates()
    gate_ops = {op for ops in gates.values() for op in ops}
    gated = (use.operation for x in gates for use in x.uses if use.operation not in gate_ops)
    shortcuts = {
        value: [use.operation for use in value.uses if spec_of(use.operation, Add)]
        for op in gated
        for value in op.results
        if value in placement.paired
    }
    exits = shortcuts | gates
    outside = {op for ops in exits.values() for op in ops}
    axes: dict[SSAValue, int] = {}
    carriers: dict[Operation, Sequence[SSAValue]] = {}
    for op in placement.free_ops:
        if op in products:
            axes[op.results[0]] = products[op].result_axis
        elif op not in outside:
            is_bias = op in placement.biases
            if kept := [x for x in op.inputs if x in axes] if is_bias else _carried(op, axes):
                axes[op.results[0]], carriers[op] = axes[kept[0]], kept

    makers: dict[SSAValue, Product] = {op.results[0]: product for op, product in products.items()}

    def closed(values: Sequence[SSAValue]) -> _Stretch | None:
        stretch = _Stretch([makers[value] for value in values if value in makers])
        for value in values:
            axis, leaving = axes[value], []
            for use in value.uses:
                if (reader := products.get(use.operation)) and reader.data_axis == axis:
                    stretch.readers.append(reader)
                elif use.operation in exits.get(value, ()):
                    leaving.append(use)
                elif value not in carriers.get(use.operation, ()):
                    return None
            if leaving:
                stretch.exits.append((leaving, axis))
            clip = spec_of(value, Clip)
            if value not in placement.paired:
                if clip:
                    return None
            elif clip or spec_of(value, Relu):
                assert isinstance(value.owner, Operation)
                stretch.seen[value.owner.operands[0]] = Channels(
                    axis, clip.a_max if clip else np.inf
                )
            else:
                stretch.seen[value] = Channels(axis)
        return stretch if stretch.seen and stretch.readers else None

    links = [(*kept, op.results[0]) for op, kept in carriers.items()]
    return list(filter(None, map(closed, connected([*links, *((value,) for value in axes)]))))


def _carried(op: TensorOp, axes: Mapping[SSAValue, int]) -> Sequence[SSAValue]:
    """The operands whose positive factor for each channel comes out as that of the result."""
    spec, known = op.spec, [value for value in op.inputs if value in axes]
    if not known or len(op.results) != 1 or op.runtime_operands:
        return ()
    data, result, axis = tensor_type(known[0]), tensor_type(op.results[0]), axes[known[0]]
    if result.shape[axis : axis + 1] != (data.shape[axis],):
        return ()
    match spec:
        case Add() | Subtract():
            is_alike = data == result == known[-1].type and axes[known[-1]] == axis
            return known if len(known) == 2 and is_alike else ()
        case Multiply():
            keeps = data.rank == result.rank and op.inputs[0] is not op.inputs[1]
        case Divide():
            keeps = data.rank == result.rank and op.inputs[1] not in axes
        case Clip():
            keeps = spec.a_min == 0 < spec.a_max
        case Pool() | GlobalPool():
            keeps = axis == (spec.layout or "NC").index("C")
        case Mean() | Max():
            reduced = spec.axes(data.rank)
            keeps = axis not in reduced and (spec.keepdims or all(axis < a for a in reduced))
        case Reshaping():
            keeps = data.shape[:axis] == result.shape[:axis]
        case Pad():
            fills = map(constant_array, op.inputs[1:])
            is_zero = all(fill is not None and not fill.any() for fill in fills)
            keeps = is_zero and spec.widths(data.rank)[axis] == (0, 0)
        case Resize():
            keeps = not spec.roi
        case _:
            keeps = isinstance(spec, Relu | LeakyRelu)
    return known[:1] if keeps else ()
