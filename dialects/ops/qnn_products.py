"""Relay's other exact products. As in `qnn.conv2d`, the scales only describe the operands."""

from collections.abc import Sequence

from xrelay.dialects.decomposition import Ops, Term
from xrelay.dialects.definition import Example, OpDef, Operand
from xrelay.dialects.dims import Dim
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.ops.convolution import Conv1d, Conv2d, Conv3d
from xrelay.dialects.ops.matmul import BatchMatmul, Dense, MatrixProduct
from xrelay.dialects.ops.qnn_arithmetic import spread
from xrelay.dialects.ops.quantization import (
    BYTES,
    QuantizedConv1d,
    QuantizedConv2d,
    QuantizedConv3d,
    Scaled,
    scaled_product_operands,
)
from xrelay.dialects.ops.transposed_convolution import Conv2dTranspose, TransposedConvolution
from xrelay.dialects.ops.windows import inverse

_SCALES = "f32[] in 1..2", "f32[] in 1..2"


def _check(rules: ShapeRules, operands: Sequence[TensorType], axis: int) -> None:
    """`axis` is that of the weight's outputs."""
    for each in operands[2::2]:
        rules.equal(each.size, 1, "the data has one scale and one zero point")
    Scaled(axis=axis).check(rules, operands[1], *operands[3::2])


def _centered(data: Term, zero_point: Term, out_dtype: str) -> Term:
    wide = "int64" if out_dtype == "int64" else "int32"
    return data.astype(wide) - zero_point.astype(wide)


class QnnMatrixProduct(MatrixProduct):
    out_dtype = "int32"

    def infer(self, rules: ShapeRules, *operands: TensorType) -> TensorType:  # type: ignore[override]
        _check(rules, operands, -2 if self.transposes[1] else -1)
        return super().infer(rules, *operands[:2])

    def decompose(self, relay: Ops, *operands: Term) -> Term:
        data, weight = (
            x.transpose((*range(x.rank - 2), x.rank - 1, x.rank - 2)) if is_swapped else x
            for x, is_swapped in zip(operands, self.transposes)
        )
        zeros = spread(operands[2], -1, data), spread(operands[3], -1, weight)
        if {data.dtype, weight.dtype} <= BYTES and self.out_dtype != "int64":
            return relay.qnn.matmul(data, weight, *zeros)
        return _centered(data, zeros[0], self.out_dtype) @ _centered(
            weight, zeros[1], self.out_dtype
        )


class QnnDense(QnnMatrixProduct, name="qnn.dense"):
    """`nn.dense` of the operands less their zero points. The weight's may be one for each unit."""

    operands = scaled_product_operands(Operand("data", min_rank=1), Operand("weight", rank=2))
    examples = (
        Example("u8[n, 4]", "i8[3, 4]", "i32[]", "i32[3]", *_SCALES, result="i32[n, 3]"),
        Example("i16[n, 4]", "i8[3, 4]", "i32[]", "i32[]", out_dtype="int64", result="i64[n, 3]"),
        Example("u8[n, 4]", "i8[3, 4]", "i32[]", "i32[4]", error="for each channel"),
    )
    positional = Dense.positional
    units: int | None = None
    transposes = Dense.transposes  # type: ignore[assignment]


class QnnBatchMatmul(QnnMatrixProduct, name="qnn.batch_matmul"):
    """`nn.batch_matmul` of the operands less their zero points."""

    operands = scaled_product_operands(Operand("data", rank=3), Operand("weight", rank=3))
    examples = (
        Example("i8[b, n, 4]", "i8[b, 2, 4]", "i32[]", "i32[]", *_SCALES, result="i32[b, n, 2]"),
    )
    transpose_a: bool = False
    transpose_b: bool = True
    transposes = BatchMatmul.transposes  # type: ignore[assignment]


class QnnConv2dTranspose(TransposedConvolution, name="qnn.conv2d_transpose"):
    """`nn.conv2d_transpose` of the operands less their zero points."""

    spatial_rank = 2
    operands = scaled_product_operands(Operand("data", rank=4), Operand("weight", rank=4))
    examples = (
        Example("u8[n, 2, 3, 3]", "i8[2, 3, 2, 2]", "i32[]", "i32[3]", *_SCALES, strides=2,
                result="i32[n, 3, 6, 6]"),
    )  # fmt: skip
    strides = dilation = (1, 1)
    padding = output_padding = (0, 0)
    data_layout = "NCHW"
    kernel_layout = "IOHW"
    out_dtype = "int32"

    def infer(self, rules: ShapeRules, *operands: TensorType) -> TensorType:  # type: ignore[override]
        _check(rules, operands[:4], self.permutations()[1][1])
        return super().infer(rules, *operands[:2])

    def decompose(self, relay: Ops, data: Term, weight: Term, *parameters: Term) -> Term:
        """A plain convolution of the spread-out data, which more runtimes have on integers."""
        of_data, of_weight, of_result = self.permutations()
        x, w = (
            _centered(each, spread(zero, 1, each), self.out_dtype)
            for each, zero in zip(
                (data.transpose(of_data), weight.transpose(of_weight)), parameters
            )
        )
        windows = self.windows(ShapeRules(conditional=True), x.shape, w.shape)
        x = relay.nn.dilate(x, (1, 1, *(each.stride for each in windows)))
        pads: list[tuple[Dim, Dim]] = [(0, 0), (0, 0)]
        for window, size in zip(windows, x.shape[2:]):
            reach = (window.kernel - 1) * window.dilation
            pads.append((reach - window.before, window.size + window.before - size))
        groups, (inputs, outputs, *kernel) = self.groups, w.shape
        w = w.reshape((groups, inputs // groups, outputs, *kernel)).transpose((0, 2, 1, 3, 4))
        w = w.reshape((groups * outputs, inputs // groups, *kernel))
        w = relay.reverse(relay.reverse(w, 2), 3)
        sums = relay.nn.conv2d(relay.nn.pad(x, pads), w, dilation=self.dilation, groups=groups)
        return sums.transpose(inverse(of_result))


CONVOLUTIONS: dict[type[OpDef], type[OpDef]] = {
    Conv1d: QuantizedConv1d,
    Conv2d: QuantizedConv2d,
    Conv3d: QuantizedConv3d,
    Conv2dTranspose: QnnConv2dTranspose,
}
"""The exact twin of each convolution."""
