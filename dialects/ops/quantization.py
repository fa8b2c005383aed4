"""Linear quantisation, and exact integer products of quantised tensors."""

from collections.abc import Sequence
from typing import ClassVar, Literal

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.decomposition import Ops, Term
from xrelay.dialects.definition import DType, Example, Fusion, OpDef, Operand
from xrelay.dialects.dims import Dim, Relation
from xrelay.dialects.dtypes import (
    FLOAT,
    INTEGER,
    NUMBER,
    Array,
    extremes,
    largest_finite,
    numpy_dtype,
    widen,
)
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import ShapeRules, normalize_axis, replace_dims
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.layouts import Axes, Relayout, moved_axis
from xrelay.dialects.ops.convolution import Conv1d, Conv2d, Conv3d, Convolution, Convolving
from xrelay.dialects.ops.elementwise import Round
from xrelay.dialects.ops.matmul import Matmul
from xrelay.dialects.ops.normalization import along

BYTES = frozenset(("int8", "uint8"))
FLOAT32 = frozenset(("float32",))
LONGEST_SUM = (1 << 31) // 255**2
"""More products of bytes could overflow int32."""


class Scaled(OpDef, fusion=Fusion.BROADCAST):
    """The scale and the zero point are each one number, or a vector along `axis`.

    With `block_size` they have the data's rank, and one entry for that many elements on `axis`.
    """

    axis: int = -1
    block_size: int = 0

    def check(self, rules: ShapeRules, data: TensorType, *parameters: TensorType) -> None:
        for parameter in parameters:
            if parameter.size == 1:
                continue
            axis = normalize_axis(self.axis, data.rank)
            if self.block_size > 0:
                blocks = dims.ceildiv(data.shape[axis], self.block_size)
                shape = replace_dims(data.shape, axis, blocks)
                rules.equal_shapes(parameter.shape, shape, "there is one parameter for each block")
            elif parameter.rank != 1:
                raise Error("a scale or zero point must be a scalar or a vector, without blocks")
            else:
                cases = (Relation(parameter.size, "==", n) for n in (data.shape[axis], 1))
                rules.require(*cases, what="there is one parameter for each channel")

    def follow_layout(self, axes: Axes, *operands: TensorType) -> Relayout | None:
        data, *parameters = operands
        if data.rank != len(axes):
            return None
        if all(each.size == 1 for each in parameters):
            return Relayout(self, [axes], [axes])
        blocks = [axes if self.block_size > 0 and each.size != 1 else None for each in parameters]
        return Relayout(self.replace(axis=moved_axis(self.axis, axes)), [axes, *blocks], [axes])

    def spread(self, parameter: Array, data: Array) -> Array:
        """The parameter, shaped to broadcast against the data."""
        if parameter.size == 1:
            return parameter.reshape(())
        if self.block_size > 0:
            return parameter.take(np.arange(data.shape[self.axis]) // self.block_size, self.axis)
        return along(parameter, self.axis, data.ndim)


class Quantize(Scaled, name="qnn.quantize"):
    """`data / scale + zero_point`, with the quotient rounded for an integer dtype.

    ONNX rounds a tie to the even neighbour, and Relay away from zero.
    The division is done in `precision`, or else in the wider of the operands' dtypes. What is out
    of range saturates; without `saturate` a float8 becomes infinite or NaN instead.
    """

    operands = (Operand("data", NUMBER), Operand("scale", NUMBER), Operand("zero_point", NUMBER))
    examples = (
        Example("f32[n, 3]", "f32[] in 1..2", "i32[]", result="i8[n, 3]"),
        Example("f16[n, 3]", "f16[3] in 1..2", "u4[3]", out_dtype="uint4", result="u4[n, 3]"),
        Example("f32[n, 5]", "f32[n, 3] in 1..2", "f32[]", block_size=2, out_dtype="float8_e5m2",
                result="f8_e5m2[n, 5]"),
        Example("f32[n]", "f32[] in 1..2", "i32[]", ties="away", result="i8[n]"),
        Example("f32[n, 3]", "f32[2]", "i8[]", error="for each channel"),
    )  # fmt: skip
    out_dtype: DType = "int8"
    saturate: bool = True
    precision: DType = ""
    ties: Literal["even", "away"] = "even"

    def infer(self, rules: ShapeRules, data: TensorType, *parameters: TensorType) -> TensorType:
        self.check(rules, data, *parameters)
        if self.out_dtype not in NUMBER:
            raise Error(f"cannot quantise to '{self.out_dtype}'")
        return data.with_dtype(self.out_dtype)

    def compute(self, data: Array, scale: Array, zero_point: Array) -> Array:
        if self.precision:
            data, scale = (x.astype(numpy_dtype(self.precision)) for x in (data, scale))
        elif data.dtype != scale.dtype:
            data, scale = widen(data), widen(scale)
        quotient = widen(np.asarray(data / self.spread(scale, data)))
        target = numpy_dtype(self.out_dtype)
        if self.out_dtype in INTEGER:
            wide = quotient.astype(np.float64) if target.itemsize > 2 else quotient
            quotient = Round(ties=self.ties).compute(wide)
        offset = self.spread(zero_point, data).astype(quotient.dtype)
        shifted = quotient + offset if offset.any() else quotient  # keeps the sign of zero
        if self.out_dtype in INTEGER:
            least, most = extremes(target)
            return np.fmin(np.fmax(shifted, least), most)
        largest = largest_finite(self.out_dtype)
        return shifted.clip(-largest, largest) if self.saturate else shifted


class Dequantize(Scaled, name="qnn.dequantize"):
    """`(data - zero_point) * scale`."""

    operands = (Operand("data", NUMBER), Operand("scale", FLOAT), Operand("zero_point", NUMBER))
    examples = (
        Example("u8[n, 3]", "f32[]", "u8[]", result="f32[n, 3]"),
        Example("i4[4, n]", "f16[2, n]", "i4[2, n]", axis=0, block_size=2, out_dtype="float16",
                result="f16[4, n]"),
        Example("i8[4, 4]", "f32[4, 3]", "i8[]", block_size=2, error="for each block"),
    )  # fmt: skip
    out_dtype: DType = "float32"

    def infer(self, rules: ShapeRules, data: TensorType, *parameters: TensorType) -> TensorType:
        self.check(rules, data, *parameters)
        if self.out_dtype not in FLOAT:
            raise Error(f"cannot dequantise to '{self.out_dtype}'")
        return data.with_dtype(self.out_dtype)

    def compute(self, data: Array, scale: Array, zero_point: Array) -> Array:
        wide = np.float64 if self.out_dtype == "float64" else np.float32
        offset, factor = (self.spread(x.astype(wide), data) for x in (zero_point, scale))
        return (data.astype(wide) - offset) * factor


class Lookup(OpDef, name="qnn.lookup", fusion=Fusion.BROADCAST):
    """`table[data + 128]`: any function of an int8, with one entry for each from -128 to 127."""

    operands = (Operand("data", frozenset(("int8",))), Operand("table", like="data", rank=1))
    examples = (
        Example("i8[n, 3]", "i8[256]", result="i8[n, 3]"),
        Example("i8[n]", "i8[255]", error="one entry for each int8"),
    )

    def infer(self, rules: ShapeRules, data: TensorType, table: TensorType) -> TensorType:
        rules.equal(table.size, 256, "the table has one entry for each int8")
        return data

    def follow_layout(self, axes: Axes, *operands: TensorType) -> Relayout | None:
        return Relayout(self, [axes], [axes]) if operands[0].rank == len(axes) else None

    def compute(self, data: Array, table: Array) -> Array:
        return table.take(data.astype(np.intp) + 128)

    def decompose(self, relay: Ops, data: Term, table: Term) -> Term:
        return relay.take(table, relay.cast(data, dtype="int32") + 128, axis=0, mode="clip")

    def flops(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Dim:
        return results[0].size


class DynamicQuantize(OpDef, name="qnn.dynamic_quantize"):
    """Quantise the data's range, with 0 in it, to uint8. Also gives the scale and the zero point.

    Data that is all zeros has the scale 1.
    """

    operands = (Operand("data", FLOAT32),)
    examples = (Example("f32[n, 3]", result=("u8[n, 3]", "f32[]", "u8[]")),)

    def follow_layout(self, axes: Axes, *operands: TensorType) -> Relayout:
        return Relayout(self, [axes], [axes, None])

    def infer(self, rules: ShapeRules, data: TensorType) -> list[TensorType]:
        return [data.with_dtype("uint8"), data.with_shape(()), TensorType((), "uint8")]

    def compute(self, data: Array) -> list[Array]:
        low, high = data.min(initial=0), data.max(initial=0)
        scale = np.asarray((high - low) / 255 if high != low else 1, np.float32)
        zero_point = np.asarray(np.rint(np.clip(-low / scale, 0, 255)))
        return [Quantize(out_dtype="uint8").compute(data, scale, zero_point), scale, zero_point]


def _centered(tensors: Sequence[Array], zero_points: Sequence[Array]) -> list[Array]:
    """Each tensor less its zero point. BLAS sums the products exactly in float64, unless a zero
    point is far outside the range of 16 bits. Then they wrap in int64."""
    is_near = all(np.abs(each.astype(np.float64)).max(initial=0) <= 2**16 for each in zero_points)
    wide = np.float64 if is_near else np.int64
    return [np.subtract(x, zero.astype(wide)) for x, zero in zip(tensors, zero_points)]


_ZERO_POINTS = Operand("data_zero_point", INTEGER), Operand("weight_zero_point", INTEGER)


def scaled_product_operands(*tensors: Operand) -> tuple[Operand, ...]:
    """Relay's: the tensors, their zero points, and their scales, which no result depends on."""
    scales = (Operand(f"{each.name}_scale", FLOAT32, optional=True) for each in tensors)
    return (*(each._replace(dtypes=BYTES | {"int16"}) for each in tensors), *_ZERO_POINTS, *scales)


def _convolution_operands(rank: int) -> tuple[Operand, ...]:
    return scaled_product_operands(Operand("data", rank=rank), Operand("weight", rank=rank))


class QuantizedMatmul(OpDef, name="qnn.matmul", fusion=Fusion.ANCHOR):
    """`(data - data_zero_point) @ (weight - weight_zero_point)`, exactly, in int32.

    Each zero point broadcasts to its tensor.
    """

    operands = (*(Operand(name, BYTES, min_rank=1) for name in ("data", "weight")), *_ZERO_POINTS)
    examples = (
        Example("u8[b, n, 4]", "i8[4, 3]", "u8[]", "i8[3]", result="i32[b, n, 3]"),
        Example("u8[n, 4]", "u8[4, 3]", "u8[n, 1]", "u8[]", result="i32[n, 3]"),
        Example("u8[n, 4]", "u8[5, 3]", "u8[]", "u8[]", error="contracted axes"),
    )

    def infer(self, rules: ShapeRules, *operands: TensorType) -> TensorType:
        for tensor, zero_point in zip(operands, operands[2:]):
            rules.broadcast_to(zero_point.shape, tensor.shape)
        return Matmul(out_dtype="int32").infer(rules, *operands[:2])

    def compute(self, *operands: Array) -> Array:
        return Matmul().compute(*_centered(operands[:2], operands[2:])).astype(np.int64)

    def flops(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Dim:
        return Matmul().flops(operands, results)


class QuantizedConvolution(Convolving):
    """The exact int32 convolution of data and weight, each less its zero point.

    Each has one zero point, or one for each channel: the data's own, and the weight's outputs.
    """

    plain: ClassVar[type[Convolution]]
    out_dtype = "int32"

    @property
    def convolution(self) -> Convolution:
        """The convolution of the centered operands."""
        return self.plain(**self.attributes)

    @property
    def channel_axes(self) -> tuple[Scaled, Scaled]:
        """Along which the zero points of the data and of the weight may vary."""
        of_data, of_weight, _ = self.permutations()
        return Scaled(axis=of_data[1]), Scaled(axis=of_weight[0])

    def is_on_bytes(self, data: str, weight: str) -> bool:
        """Whether it sums bytes into int32, for operands of these dtypes."""
        return {data, weight} <= BYTES and self.out_dtype == "int32"

    def infer(self, rules: ShapeRules, *operands: TensorType) -> TensorType:
        data, weight, data_zero_point, weight_zero_point, *_ = operands
        self.channel_axes[0].check(rules, data, data_zero_point)
        self.channel_axes[1].check(rules, weight, weight_zero_point)
        return self.convolution.infer(rules, data, weight)

    def compute(self, *operands: Array) -> Array:
        parts = zip(operands, operands[2:], self.channel_axes)
        centered = _centered(operands[:2], [by.spread(zero, x) for x, zero, by in parts])
        return self.convolution.compute(*centered).astype(np.int64)

    def flops(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Dim:
        return self.convolution.flops(operands, results)


class QuantizedConv1d(QuantizedConvolution, name="qnn.conv1d"):
    """`nn.conv1d` of the operands less their zero points, exactly."""

    plain, spatial_rank, operands = Conv1d, 1, _convolution_operands(3)
    examples = (Example("u8[n, 2, w]", "i8[4, 2, 3]", "u8[]", "i8[4]", result="i32[n, 4, w-2]"),)
    data_layout = "NCW"
    kernel_layout = "OIW"


class QuantizedConv2d(QuantizedConvolution, name="qnn.conv2d"):
    """`nn.conv2d` of the operands less their zero points, exactly."""

    plain, spatial_rank, operands = Conv2d, 2, _convolution_operands(4)
    examples = (
        Example("u8[n, 2, h, 3]", "u8[4, 2, 3, 3]", "u8[]", "u8[]", padding=1,
                result="i32[n, 4, h, 3]"),
        Example("i16[n, 2, 3, 3] in -30000..30000", "i8[4, 2, 1, 1]", "i32[]", "i32[4]", "f32[]",
                "f32[4]", out_dtype="int64", result="i64[n, 4, 3, 3]"),
        Example("u8[n, 2, 3, 3]", "i8[4, 2, 2, 2]", "i32[2]", "i32[]", padding=1,
                result="i32[n, 4, 4, 4]"),
        Example("u8[1, 1, 3, 3]", "u8[4, 1, 1, 1]", "u8[]", "u8[3]", error="for each channel"),
    )  # fmt: skip
    strides = dilation = (1, 1)
    padding = (0, 0)
    data_layout = "NCHW"
    kernel_layout = "OIHW"


class QuantizedConv3d(QuantizedConvolution, name="qnn.conv3d"):
    """`nn.conv3d` of the operands less their zero points, exactly."""

    plain, spatial_rank, operands = Conv3d, 3, _convolution_operands(5)
    examples = (
        Example("i8[n, 1, 2, 2, 2]", "i8[3, 1, 1, 2, 2]", "i8[]", "i8[]",
                result="i32[n, 3, 2, 1, 1]"),
    )  # fmt: skip
    data_layout = "NCDHW"
    kernel_layout = "OIDHW"
