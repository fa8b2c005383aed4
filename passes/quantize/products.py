"""One view of the ops that multiply data by constant weights, and of the bias that follows them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import LocationAttr, NameLoc
from xdsl.ir import Block, Operation, SSAValue

from xrelay.analysis.quantized import sole_reader
from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.dtypes import Array
from xrelay.dialects.ir.core import constant_array
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import TensorType, tensor_type
from xrelay.dialects.ir.weights import WeightsAttr
from xrelay.dialects.locations import node_location, node_name
from xrelay.dialects.ops.convolution import Convolution
from xrelay.dialects.ops.elementwise import Add
from xrelay.dialects.ops.matmul import MatrixProduct
from xrelay.dialects.ops.normalization import BiasAdd
from xrelay.dialects.ops.transposed_convolution import TransposedConvolution
from xrelay.dialects.ops.windows import inverse, window_taps

MULTIPLYING = (Convolution, TransposedConvolution, MatrixProduct)


def is_float32(value: SSAValue) -> bool:
    return isinstance(value.type, TensorType) and value.type.dtype == "float32"


def part_of(op: Operation, role: str) -> LocationAttr:
    """The location of what prepares an operand. In an export, it must not take the node's name."""
    is_named = isinstance(op.location, NameLoc)
    return node_location(f"{node_name(op)}/{role}") if is_named else op.location


def builder_before(op: Operation) -> Builder:
    """A builder for the op's new constants."""
    assert op.parent is not None
    return Builder(op.parent, op, part_of(op, "constant"))


def builder_after(value: SSAValue, location: LocationAttr) -> Builder:
    """A builder that inserts right after the value's definition."""
    owner = value.owner
    following = owner.first_op if isinstance(owner, Block) else owner.next_op
    assert following is not None and following.parent is not None
    return Builder(following.parent, following, location)


def held(value: SSAValue) -> Array:
    """The data of a value that is known to be a constant."""
    array = constant_array(value)
    assert array is not None
    return array


def set_constant(op: Operation, index: int, array: Array) -> None:
    """Give the op a constant of its own as an operand."""
    op.operands[index] = builder_before(op).constant(WeightsAttr(array.astype(np.float32)))


@dataclass(frozen=True)
class Product:
    """A convolution or a matrix product whose second operand is a constant."""

    op: TensorOp
    order: tuple[int, ...]
    """The weight's axes: outputs, inputs, then those of the window."""
    data_axis: int
    result_axis: int
    """Where the data and the result have their channels."""
    groups: int = 1

    @property
    def data(self) -> SSAValue:
        return self.op.operands[0]

    @property
    def weight(self) -> Array:
        """As [groups, outputs, inputs, cells of the window]."""
        weight = held(self.op.operands[1]).transpose(self.order)
        return weight.reshape(self.groups, len(weight) // self.groups, weight.shape[1], -1)

    def stored(self, weight: Array) -> Array:
        """The inverse of `weight`: the array as the op takes it."""
        shape = held(self.op.operands[1]).transpose(self.order).shape
        return np.ascontiguousarray(weight.reshape(shape).transpose(inverse(self.order)))

    def set_weight(self, weight: Array) -> None:
        set_constant(self.op, 1, self.stored(weight))

    @property
    def bias_use(self) -> tuple[TensorOp, int] | None:
        """The op that adds a constant to each channel of the result, and that operand's index."""
        result = self.op.results[0]
        adder, tensor = sole_reader(result), tensor_type(result)
        if not isinstance(adder, TensorOp) or not isinstance(adder.spec, BiasAdd | Add):
            return None
        index = int(adder.operands[0] is result)
        bias = constant_array(adder.operands[index])
        if bias is None or adder.results[0].type != tensor or not np.isfinite(bias).all():
            return None
        if isinstance(adder.spec, BiasAdd):
            return (adder, index) if adder.spec.axis % tensor.rank == self.result_axis else None
        axis = self.result_axis - tensor.rank
        fits = bias.ndim >= -axis and bias.shape[axis] == bias.size == tensor.shape[axis]
        return (adder, index) if fits else None

    @property
    def bias(self) -> Array | None:
        """As [groups, outputs]."""
        use = self.bias_use
        return held(use[0].operands[use[1]]).reshape(self.groups, -1) if use else None

    def set_bias(self, bias: Array) -> None:
        """Replace the bias, or add one if the product has none."""
        if use := self.bias_use:
            set_constant(*use, bias.reshape(held(use[0].operands[use[1]]).shape))
            return
        result = self.op.results[0]
        uses, builder = list(result.uses), builder_after(result, self.op.location)
        vector = builder.constant(bias.ravel(), "float32")
        total = builder.emit(BiasAdd(axis=self.result_axis), result, vector)
        for each in uses:
            each.operation.operands[each.index] = total

    def rows(self, data: Array, most: int, random: np.random.Generator) -> Array | None:
        """What the weights meet in `data`, at up to `most` places: [places, groups, depth].

        None for a transposed convolution, whose results do not each meet all the weights.
        """
        spec = self.op.spec
        if isinstance(spec, TransposedConvolution):
            return None
        if isinstance(spec, Convolution):
            data = data.transpose(spec.permutations()[0])
            shape = held(self.op.operands[1]).transpose(self.order).shape
            windows = spec.windows(ShapeRules(), data.shape, shape)
            taps = [np.moveaxis(tap, 1, -1) for tap in window_taps(data, windows, 0)]
        else:
            taps = [np.moveaxis(data, self.data_axis, -1)[None]]
        places = taps[0].shape[:-1]
        if not (count := math.prod(places)):
            return None
        chosen = np.unravel_index(np.sort(random.permutation(count)[:most]), places)
        return np.stack([tap[chosen] for tap in taps], -1).reshape(len(chosen[0]), self.groups, -1)


def products_among(ops: Iterable[TensorOp]) -> dict[Operation, Product]:
    """The float32 products whose weights can have a scale for each channel of the result."""
    return {op: product for op in ops if (product := _product_of(op))}


def _product_of(op: TensorOp) -> Product | None:
    spec = op.spec
    if not isinstance(spec, MULTIPLYING) or not all(map(is_float32, (*op.inputs, *op.results))):
        return None
    weight = constant_array(op.operands[1])
    if weight is None or not weight.size or not np.isfinite(weight).all():
        return None
    if isinstance(spec, MatrixProduct):
        if weight.ndim != 2:
            return None
        swaps_data, swaps_weight = spec.transposes
        last = tensor_type(op.results[0]).rank - 1
        order = (0, 1) if swaps_weight else (1, 0)
        return Product(op, order, max(last - swaps_data, 0), last)
    if isinstance(spec, TransposedConvolution) and spec.groups > 1:
        return None
    of_data, of_weight, of_result = spec.permutations()
    if isinstance(spec, TransposedConvolution):  # its weight has the inputs first
        of_weight = (of_weight[1], of_weight[0], *of_weight[2:])
    return Product(op, of_weight, of_data[1], of_result[1], spec.groups)
