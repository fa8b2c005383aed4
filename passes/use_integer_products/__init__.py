"""`use-integer-products`: a product of dequantised bytes becomes a product of the bytes.

    dequantize(x) @ dequantize(w) = qnn.matmul(x, w) * (x's scale * w's scale)

The right side rounds once where the left rounds every term, and it multiplies bytes. Where
the result is quantised again, the division by that scale moves into the constants. The largest of
some dequantised bytes is found among the bytes, and a costly function of them in a table.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from xrelay.dialects import dims
from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.definition import OpDef
from xrelay.dialects.dtypes import Array
from xrelay.dialects.ir.core import constant_array
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ir.tensor_op import TensorOp, spec_of
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ir.weights import WeightsAttr
from xrelay.dialects.ops import quantization as qnn
from xrelay.dialects.ops.convolution import Conv1d, Conv2d, Conv3d, Convolution
from xrelay.dialects.ops.elementwise import Cast, Multiply
from xrelay.dialects.ops.matmul import Dense, Matmul, MatrixProduct
from xrelay.dialects.ops.normalization import along
from xrelay.dialects.ops.pooling import MaxPool
from xrelay.dialects.ops.qnn_arithmetic import Requantize
from xrelay.dialects.ops.qnn_products import CONVOLUTIONS
from xrelay.dialects.ops.windows import Window, permute
from xrelay.passes.quantized_ops import restored_bytes
from xrelay.passes.rewriting import RelayPass, Replacement, RuleSet, rewrite_to_fixpoint, rule
from xrelay.passes.simplify.dead_code import remove_dead_code
from xrelay.passes.use_integer_products.requantization import divide_early, requantize_in_32_bits
from xrelay.passes.use_integer_products.tables import look_up_costly_functions


class _Quantized(NamedTuple):
    codes: SSAValue
    scale: Array
    zero_point: Array


def _quantized(value: SSAValue, axis: int | None = None) -> _Quantized | None:
    """The bytes behind a float32, if their parameters are constants that vary only along `axis`."""
    op = value.owner
    if not isinstance(op, TensorOp) or not isinstance(spec := op.spec, qnn.Dequantize):
        return None
    codes, (scale, zero) = tensor_type(op.inputs[0]), map(constant_array, op.inputs[1:])
    if "int8" not in codes.dtype or spec.out_dtype != "float32" or scale is None or zero is None:
        return None
    varies = (scale.size, zero.size) != (1, 1)
    if varies and (spec.block_size > 0 or spec.axis % codes.rank != axis):
        return None
    zero_point, scale = zero.astype(codes.dtype), scale.astype(np.float32)
    is_tame = (abs(scale) > 1e-15) & (abs(scale) < 1e13)  # nothing overflows or is subnormal
    if not is_tame.all() or (zero_point != zero).any():
        return None
    return _Quantized(op.inputs[0], scale.ravel(), zero_point.ravel())


def _operands(
    op: TensorOp, outputs: int, inputs: int, min_channels: int
) -> tuple[_Quantized, _Quantized, Array] | None:
    """The data, the weight and its codes. `outputs` and `inputs` are the weight's axes."""
    data, weight = _quantized(op.inputs[0]), _quantized(op.inputs[1], outputs)
    if not data or not weight or (known := constant_array(weight.codes)) is None:
        return None
    is_exact = 0 < known.size <= qnn.LONGEST_SUM * known.shape[outputs]
    is_float32 = tensor_type(op.results[0]).dtype == "float32"
    is_wide = known.shape[inputs] >= min_channels
    return (data, weight, known) if is_exact and is_float32 and is_wide else None


def _rescaled(
    builder: Builder, product: OpDef, data: _Quantized, weight: _Quantized, axis: int
) -> SSAValue:
    """`axis` is that of the weight's outputs in the result."""
    zeros = (builder.constant(each.zero_point) for each in (data, weight))
    sums = builder.emit(product, data.codes, weight.codes, *zeros)
    factors = builder.constant(along(data.scale * weight.scale, axis, tensor_type(sums).rank))
    return builder.emit(Multiply(), builder.emit(Cast(dtype="float32"), sums), factors)


@rule(MaxPool)
def _pool_bytes(op: TensorOp, builder: Builder) -> Replacement:
    """max_pool(dequantize(x)) = dequantize(max_pool(x)), if no window holds only padding."""
    spec, data = op.spec_as(MaxPool), _quantized(op.inputs[0])
    if not data or data.scale[0] < 0 or len(op.results) > 1:
        return None
    windows = spec.windows(ShapeRules(), permute(tensor_type(data.codes).shape, spec.permutation))
    if not all(map(_always_meets_data, windows)):
        return None
    dequantize = op.inputs[0].owner
    assert isinstance(dequantize, TensorOp)
    return builder.emit(dequantize.spec, builder.emit(spec, data.codes), *dequantize.inputs[1:])


def _always_meets_data(window: Window) -> bool:
    margins = window.before, window.overhang
    is_narrow = all(dims.proves_le(each, window.kernel - 1) for each in margins)
    return is_narrow and window.dilation == 1 and dims.proves_le(1, window.size)


@rule(qnn.Quantize)
def _same_bytes(op: TensorOp, builder: Builder) -> Replacement:
    """quantize(dequantize(x)) = x, with equal parameters."""
    return restored_bytes(op, op.inputs[0])


@dataclass(frozen=True)
class UseIntegerProducts(RelayPass):
    """Multiply bytes where the weights are constant and have `min_channels` inputs or more."""

    name = "use-integer-products"

    min_channels: int = 1

    def run(self, module: ModuleOp) -> None:
        if not any(spec_of(op, qnn.Dequantize) or spec_of(op, Requantize) for op in module.walk()):
            return
        look_up_costly_functions(module)
        rules = (
            rule(Matmul, Dense)(self._matrix_product),
            rule(Conv1d, Conv2d, Conv3d)(self._convolution),
            _pool_bytes,
            _same_bytes,
            requantize_in_32_bits,
        )
        exact = {op for op in module.walk() if spec_of(op, Multiply)}
        if rewrite_to_fixpoint(RuleSet(rules), module):
            ours = {op for op in module.walk() if spec_of(op, Multiply)} - exact
            rewrite_to_fixpoint(
                RuleSet([rule(qnn.Quantize)(partial(divide_early, ours, set()))]), module
            )
            remove_dead_code(module)

    def _matrix_product(self, op: TensorOp, builder: Builder) -> Replacement:
        swaps_data, swaps_weight = op.spec_as(MatrixProduct).transposes
        if swaps_data or tensor_type(op.inputs[1]).rank != 2:
            return None
        outputs, inputs = (0, 1) if swaps_weight else (1, 0)
        if (found := _operands(op, outputs, inputs, self.min_channels)) is None:
            return None
        data, weight, codes = found
        if swaps_weight:
            weight = weight._replace(codes=builder.constant(WeightsAttr(codes.T)))
        return _rescaled(builder, qnn.QuantizedMatmul(), data, weight, -1)

    def _convolution(self, op: TensorOp, builder: Builder) -> Replacement:
        spec = op.spec_as(Convolution)
        _, of_weight, of_result = spec.permutations()
        if (found := _operands(op, of_weight[0], of_weight[1], self.min_channels)) is None:
            return None
        product = CONVOLUTIONS[type(spec)](**{**spec.attributes, "out_dtype": "int32"})
        return _rescaled(builder, product, found[0], found[1], of_result[1])
