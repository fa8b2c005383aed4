"""An integer product that is scaled and quantised becomes a unit.

    quantize(cast(qnn.conv2d(x, w) + b) * factor) = quantize(conv2d(dq(x), dq(w)) + dq(b))

The other ops of ONNX's operator form load as units already.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from xrelay.analysis.quantized import Quantization, quantization_of
from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.definition import OpDef
from xrelay.dialects.dtypes import Array
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops import quantization as qnn
from xrelay.dialects.ops.elementwise import Add, Cast, Divide, Multiply
from xrelay.dialects.ops.matmul import Dense, Matmul
from xrelay.dialects.ops.normalization import BiasAdd
from xrelay.passes.legalize.offer import Offer
from xrelay.passes.legalize.replacing import Replacer
from xrelay.passes.neighbours import producer, sole_producer
from xrelay.passes.partition.base import Notes, PartitioningPass
from xrelay.passes.quantized_ops import dequantize, quantize
from xrelay.passes.rewriting import Replacement, Rule, rewrite_to_fixpoint, rule
from xrelay.passes.simplify.dead_code import remove_dead_code
from xrelay.passes.simplify.folding import folded_array

PRODUCTS = qnn.QuantizedMatmul, qnn.QuantizedConvolution
_TAME_SCALES = 1e-15, 1e13
"""Between these, no product of dequantised values overflows or is subnormal."""


@dataclass(frozen=True)
class OperatorFormToQdq(PartitioningPass):
    """Write the integer products that a quantised target takes as units, with their own scales."""

    name = "operator-form-to-qdq"

    def partition(self, module: ModuleOp, notes: Notes) -> None:
        self.require_targets()
        for rank, target in enumerate(self.targets):
            offer = Offer(module, target, self.targets[:rank])
            if target.quantized and target.legalize and rewrite_to_fixpoint(rules(offer), module):
                remove_dead_code(module)


def rules(offer: Offer) -> Rule:
    @rule(qnn.Quantize)
    def as_unit(op: TensorOp, builder: Builder) -> Replacement:
        scaling = sole_producer(op.inputs[0], Multiply)
        cast = sole_producer(scaling.inputs[0] if scaling else op.inputs[0], Cast)
        if cast is None or tensor_type(cast.results[0]).dtype != "float32":
            return None
        addition = sole_producer(cast.inputs[0], BiasAdd, Add)
        sums = (addition or cast).inputs[0]
        product = sole_producer(sums, *PRODUCTS)
        if product is None or tensor_type(sums).shape != tensor_type(op.inputs[0]).shape:
            return None
        if not all(offer.is_open(each) for each in (op, product)):
            return None
        if not offer.target.quantized and offer.takes(product):
            return None
        if (found := _quantizations(product, scaling, op)) is None:
            return None
        cores = _float_products(product)
        for core in cores:
            built = _unit(builder, core, product, addition, *found)
            if built and _is_taken(offer, *built):
                return built[1]
            if built and core is cores[-1] and _has_spelling(offer, built[0]):
                return built[1]
        return None

    return as_unit


def _is_taken(offer: Offer, core: SSAValue, result: SSAValue) -> bool:
    asked = (core,) if offer.target.quantized else (core, result)
    return all(isinstance(op := x.owner, TensorOp) and offer.takes(op) for x in asked)


def _has_spelling(offer: Offer, core: SSAValue) -> bool:
    """Whether a later step makes the product one that is taken, as with `nn.conv1d`."""
    op = producer(core)
    return bool(offer.target.quantized and op and Replacer(offer).can_respell(op))


def _factors(value: SSAValue) -> list[Array | None]:
    op = sole_producer(value, Multiply)
    return [*_factors(op.inputs[0]), folded_array(op.inputs[1])] if op else [folded_array(value)]


def _channel_axes(product: TensorOp) -> tuple[int, int]:
    """The axis of the output channels in the weight, and in the result."""
    if isinstance(spec := product.spec, qnn.QuantizedConvolution):
        _, of_weight, of_result = spec.permutations()
        return of_weight[0], of_result[1]
    weight, result = (tensor_type(x).rank for x in (product.inputs[1], product.results[0]))
    return weight - 1, result - 1


def _by_channel(array: Array, axis: int, rank: int) -> Array | None:
    """An array that broadcasts to a tensor, as a scalar or a vector, if only `axis` varies."""
    if array.size == 1:
        return array.reshape(())
    shape = (1,) * (rank - array.ndim) + array.shape
    return array.ravel() if shape[axis] == array.size else None


def _quantizations(
    product: TensorOp, scaling: TensorOp | None, end: TensorOp
) -> tuple[Quantization, Quantization, Quantization] | None:
    """The quantisations of the data, the weight and the result.

    The factor is `data scale * weight scale / result scale`. If it has been folded to one number,
    the scales are those that the neighbours give the data and the result.
    """
    data, weight = product.inputs[:2]
    given = _with_early_parameters(end)
    division = scaling and sole_producer(scaling.inputs[1], Divide)
    terms = _factors(division.inputs[0] if division else scaling.inputs[1]) if scaling else []
    divisor = folded_array(division.inputs[1]) if division else np.ones(())
    factors = [each.astype(np.float64) for each in terms if each is not None]
    data_zero, weight_zero = map(folded_array, product.inputs[2:4])
    if given is None or given.axis is not None or len(factors) < len(terms):
        return None
    if divisor is None or data_zero is None or weight_zero is None:
        return None
    if divisor.size != 1 or data_zero.size != 1 or tensor_type(weight).rank < 2:
        return None
    factor = math.prod(factors, start=np.ones(())) / divisor.item() / given.scale
    result_scale = divisor.item() * given.scale.item()
    if len(factors) > 1 and factors[0].size == 1:
        data_scale = factors[0].item()
    else:
        data_scale = found.scale.flat[0] if (found := quantization_of(data)) else 1.0
        if result_scale == 1 and (found := quantization_of(end.results[0], made=False)):
            result_scale = found.scale.flat[0]
    of_weight, of_result = _channel_axes(product)
    rank = tensor_type(product.results[0]).rank
    weight_scale = _by_channel(factor * result_scale / data_scale, of_result, rank)
    if isinstance(product.spec, qnn.QuantizedMatmul):
        weight_zero = _by_channel(weight_zero, of_weight, tensor_type(weight).rank)
    if weight_scale is None or weight_zero is None:
        return None
    found = (
        checked_quantization(data_scale, data_zero, 0, tensor_type(data).dtype),
        checked_quantization(weight_scale, weight_zero, of_weight, tensor_type(weight).dtype),
        checked_quantization(result_scale, given.zero_point, 0, given.dtype),
    )
    return (found[0], found[1], found[2]) if found[0] and found[1] and found[2] else None


def _with_early_parameters(end: TensorOp) -> Quantization | None:
    scale, zero_point = map(folded_array, end.inputs[1:])
    if scale is None or zero_point is None or scale.size != 1:
        return None
    return checked_quantization(scale, zero_point, 0, tensor_type(end.results[0]).dtype)


def checked_quantization(
    scale: Array | float, zero_point: Array, axis: int, dtype: str
) -> Quantization | None:
    """A quantisation, unless a scale is extreme or the dtype cannot hold a zero point."""
    scales, zeros = np.broadcast_arrays(np.ravel(scale), zero_point.ravel())
    least, most = _TAME_SCALES
    if not ((least < scales) & (scales < most) & (zeros.astype(dtype) == zeros)).all():
        return None
    shape, varying = ((), None) if scales.size == 1 else ((-1,), axis)
    return Quantization(
        scales.astype(np.float32).reshape(shape), zeros.reshape(shape), varying, dtype
    )


def _float_products(product: TensorOp) -> list[OpDef]:
    """The ways to say the product on floats."""
    if isinstance(spec := product.spec, qnn.QuantizedConvolution):
        return [spec.convolution.replace(out_dtype="")]
    weight = folded_array(product.inputs[1])
    return [Matmul(), Dense()] if weight is not None and weight.ndim == 2 else [Matmul()]


def _unit(
    builder: Builder,
    core: OpDef,
    product: TensorOp,
    addition: TensorOp | None,
    of_data: Quantization,
    of_weight: Quantization,
    of_result: Quantization,
) -> tuple[SSAValue, SSAValue] | None:
    """The result of the core, and that of the unit."""
    data, weight = product.inputs[:2]
    if isinstance(core, Dense) and (codes := folded_array(weight)) is not None:
        weight = builder.constant(codes.T)
        of_weight = replace(of_weight, axis=None if of_weight.axis is None else 0)
    operands = dequantize(builder, data, of_data), dequantize(builder, weight, of_weight)
    sums = builder.emit(core, *operands)
    result = biased(builder, sums, addition, of_data, of_weight, _channel_axes(product)[1])
    return result and (sums, quantize(builder, result, of_result))


def biased(
    builder: Builder,
    sums: SSAValue,
    addition: TensorOp | None,
    of_data: Quantization,
    of_weight: Quantization,
    channels: int,
) -> SSAValue | None:
    """The float sums plus the int32 that `addition` adds. `channels` is the axis of the outputs."""
    if addition is None:
        return sums
    bias, rank = addition.inputs[1], tensor_type(sums).rank
    scale, axis = of_data.scale * of_weight.scale, None
    if of_weight.axis is not None:
        spec, shape = addition.spec, tensor_type(bias).shape
        axis = channels - (spec.axis % rank if isinstance(spec, BiasAdd) else rank - len(shape))
        if not 0 <= axis < len(shape) or shape[axis] != scale.size:
            return None
    of_bias = Quantization(scale, np.zeros_like(scale, np.int32), axis, "int32")
    return builder.emit(addition.spec, sums, dequantize(builder, bias, of_bias))
