"""Relay's `qnn` ops from integers to integers. Each rounds just where Relay's lowering did."""

from collections.abc import Sequence
from typing import ClassVar, Literal, TypeVar

from xdsl.ir import Attribute

from xrelay.dialects.decomposition import Ops, Term
from xrelay.dialects.definition import DType, Example, Fusion, OpDef, Operand
from xrelay.dialects.dtypes import extremes, numpy_dtype
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import ShapeRules, normalize_axis
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.layouts import Axes, Relayout, along_axis, broadcasting, moved_axis
from xrelay.dialects.ops import elementwise
from xrelay.dialects.ops.adaptive_pooling import AdaptiveAvgPool1d, AdaptiveAvgPool2d
from xrelay.dialects.ops.fixed_point import INT32, Rounding, times_ratio
from xrelay.dialects.ops.movement import Concatenate
from xrelay.dialects.ops.normalization import Softmax
from xrelay.dialects.ops.pooling import AvgPool, AvgPool2d, GlobalAvgPool2d, Pool
from xrelay.dialects.ops.quantization import BYTES, FLOAT32, Scaled
from xrelay.dialects.ops.reduce import Mean

T = TypeVar("T")

CODES = BYTES | {"int16", "uint16", "int32"}
AVERAGES = AvgPool, GlobalAvgPool2d, AdaptiveAvgPool1d, AdaptiveAvgPool2d, Mean
"""Relay has these on quantised tensors as the plain op on int32."""
_PAIR = "f32[] in 1..2", "i32[]"


def _pairs(*prefixes: str, rank: int | None = None) -> tuple[Operand, ...]:
    kinds = ("scale", FLOAT32), ("zero_point", INT32)
    return tuple(
        Operand(f"{x}_{name}", dtypes, rank=rank) for x in prefixes for name, dtypes in kinds
    )


_OUTPUT = _pairs("output", rank=0)


def spread(parameter: Term, axis: int, data: Term) -> Term:
    """A scalar, or a vector along the axis, shaped to broadcast against the data."""
    return parameter.reshape(()) if parameter.size == 1 else parameter.along(axis, data.rank)


def _saturated(relay: Ops, data: Term, dtype: str) -> Term:
    limits = map(float, extremes(numpy_dtype(dtype)))
    return data if dtype == data.dtype else relay.clip(data, *limits).astype(dtype)


def _rescaled(relay: Ops, data: Term, *parameters: Term, axis: int = -1) -> Term:
    """The data requantised to the result's scale and zero point, as int32."""
    return relay.qnn.requantize(data, *parameters, axis=axis, out_dtype="int32")


class Requantize(OpDef, name="qnn.requantize", fusion=Fusion.BROADCAST):
    """`(data - input_zero_point) * (input_scale / output_scale) + output_zero_point`, saturated.

    The input's parameters may be vectors along `axis`. The product is in fixed point, unless
    `compute_dtype` is a float.
    """

    operands = (Operand("data", CODES | {"int64"}), *_pairs("input", "output"))
    examples = (
        Example("i32[n, 3] in -300..300", "f32[3] in 1..2", "i32[]", *_PAIR, result="i8[n, 3]"),
        Example("i8[2, n]", "f32[] in 1..9", "i32[2]", *_PAIR, axis=0, rounding="TONEAREST",
                out_dtype="uint8", result="u8[2, n]"),
        Example("i8[n]", *_PAIR, *_PAIR, compute_dtype="float64", result="i8[n]"),
        Example("i32[n, 3]", "f32[2]", "i32[]", *_PAIR, error="for each channel"),
    )  # fmt: skip
    axis: int = -1
    rounding: Rounding = "UPWARD"
    compute_dtype: Literal["int64", "float32", "float64", "None"] = "int64"
    out_dtype: DType = "int8"
    follow_layout = along_axis

    def infer(self, rules: ShapeRules, data: TensorType, *parameters: TensorType) -> TensorType:
        Scaled(axis=self.axis).check(rules, data, *parameters[:2])
        for each in parameters[2:]:
            rules.equal(each.size, 1, "the result has one scale and one zero point")
        if self.out_dtype not in CODES:
            raise Error(f"cannot requantise to '{self.out_dtype}'")
        return data.with_dtype(self.out_dtype)

    def decompose(self, relay: Ops, data: Term, *parameters: Term) -> Term:
        scale, zero, new_scale, new_zero = (spread(x, self.axis, data) for x in parameters)
        ratio = scale.astype("float64") / new_scale.astype("float64")
        if (real := self.compute_dtype) in ("float32", "float64"):
            exact = (data.astype(real) - zero.astype(real)) * ratio.astype(real)
            exact += new_zero.astype(real)
            whole = relay.round(exact) if self.rounding == "TONEAREST" else relay.floor(exact + 0.5)
            return _saturated(relay, whole.astype("int32"), self.out_dtype)
        scaled = times_ratio(relay, data.astype("int32") - zero, ratio, self.rounding)
        return _saturated(relay, scaled + new_zero, self.out_dtype)


class OnIntegers(OpDef):
    """It stands for a float op between quantised tensors.

    The operands are the tensors, a scale and a zero point for each, and those of the result.
    """

    plain: ClassVar[type[OpDef]]

    @property
    def on_floats(self) -> OpDef:
        shared = self.plain.defaults.keys() & self.defaults.keys()
        return self.plain(**{name: getattr(self, name) for name in shared})

    def tensors(self, operands: Sequence[T]) -> list[tuple[T, T, T, int]]:
        """Each tensor, with its scale, its zero point and the axis along which those may vary."""
        return [(operands[0], operands[1], operands[2], -1)]


class QnnBinary(OnIntegers, fusion=Fusion.BROADCAST):
    operands = (Operand("lhs", CODES), Operand("rhs", CODES), *_pairs("lhs", "rhs"), *_OUTPUT)
    examples = (
        Example("i8[n, 3] in -99..99", "i8[3]", *_PAIR * 3, result="i8[n, 3]"),
        Example("u8[2, n]", "u8[2, 1]", *("f32[2] in 1..2", "i32[2]") * 2, *_PAIR, lhs_axis=0,
                rhs_axis=0, result="u8[2, n]"),
    )  # fmt: skip
    lhs_axis: int = -1
    rhs_axis: int = -1

    def tensors(self, operands: Sequence[T]) -> list[tuple[T, T, T, int]]:
        lhs, rhs, lhs_scale, lhs_zero, rhs_scale, rhs_zero, *_ = operands
        return [
            (lhs, lhs_scale, lhs_zero, self.lhs_axis),
            (rhs, rhs_scale, rhs_zero, self.rhs_axis),
        ]

    def infer(self, rules: ShapeRules, *operands: TensorType) -> TensorType:
        for data, scale, zero_point, axis in self.tensors(operands):
            Scaled(axis=axis).check(rules, data, scale, zero_point)
        return operands[0].with_shape(rules.broadcast(operands[0].shape, operands[1].shape))

    def follow_layout(self, axes: Axes, *operands: TensorType) -> Relayout | None:
        is_per_tensor = all(each.size == 1 for each in operands[2:])
        return broadcasting(self, axes, *operands[:2]) if is_per_tensor else None

    def rescaled(self, relay: Ops, operands: Sequence[Term]) -> list[Term]:
        return [
            _rescaled(relay, *tensor, *operands[-2:], axis=axis)
            for *tensor, axis in self.tensors(operands)
        ]


class QnnAdd(QnnBinary, name="qnn.add"):
    """Each operand is rounded to the result's scale, and then they are added."""

    plain = elementwise.Add

    def decompose(self, relay: Ops, *operands: Term) -> Term:
        lhs, rhs = self.rescaled(relay, operands)
        return _saturated(relay, lhs + rhs - operands[-1], operands[0].dtype)


class QnnSubtract(QnnBinary, name="qnn.subtract"):
    """Each operand is rounded to the result's scale, and then they are subtracted."""

    plain = elementwise.Subtract

    def decompose(self, relay: Ops, *operands: Term) -> Term:
        lhs, rhs = self.rescaled(relay, operands)
        return _saturated(relay, lhs - rhs + operands[-1], operands[0].dtype)


class QnnMul(QnnBinary, name="qnn.mul"):
    """The exact product, requantised from the float32 product of the scales."""

    plain = elementwise.Multiply

    def decompose(self, relay: Ops, *operands: Term) -> Term:
        (lhs, lhs_scale), (rhs, rhs_scale) = (
            (data.astype("int32") - spread(zero, axis, data), spread(scale, axis, data))
            for data, scale, zero, axis in self.tensors(operands)
        )
        ratio = (lhs_scale * rhs_scale).astype("float64") / operands[-2].astype("float64")
        product = times_ratio(relay, lhs * rhs, ratio)
        return _saturated(relay, product + operands[-1], operands[0].dtype)


class QnnConcatenate(OnIntegers, name="qnn.concatenate", fusion=Fusion.INJECTIVE):
    """Join quantised tensors along `axis`, at the result's scale.

    The operands are all tensors, all their scales, all their zero points, and the result's.
    """

    operands = (Operand("data", variadic=True),)
    examples = (
        Example("i8[n, 2]", "i8[n, 1]", "f32[] in 1..2", "f32[] in 1..2", "i32[]", "i32[]", *_PAIR,
                axis=1, result="i8[n, 3]"),
        Example("i8[n]", *_PAIR, error="a scale and a zero point for each"),
    )  # fmt: skip
    plain = Concatenate
    axis: int = 0

    @staticmethod
    def groups(operands: Sequence[T]) -> list[Sequence[T]]:
        """The three tuples that Relay passes."""
        count = len(operands) // 3
        return [operands[start * count : (start + 1) * count] for start in range(3)]

    def tensors(self, operands: Sequence[T]) -> list[tuple[T, T, T, int]]:
        return [(data, scale, zero, -1) for data, scale, zero in zip(*self.groups(operands))]

    @classmethod
    def check_operands(cls, given: Sequence[Attribute]) -> None:
        if len(given) < 5 or len(given) % 3 != 2:
            raise Error("takes tensors, a scale and a zero point for each, and those of the result")
        Concatenate.check_operands(cls.groups(given)[0])
        for *tensor, _ in cls().tensors(given):
            QnnUnary.check_operands((*tensor, *given[-2:]))

    def follow_layout(self, axes: Axes, *operands: TensorType) -> Relayout:
        spec = self.replace(axis=moved_axis(self.axis, axes))
        return Relayout(spec, [axes] * len(self.tensors(operands)), [axes])

    def infer(self, rules: ShapeRules, *operands: TensorType) -> TensorType:
        return Concatenate(axis=self.axis).infer(rules, *self.groups(operands)[0])

    def decompose(self, relay: Ops, *operands: Term) -> Term:
        parts = [
            relay.qnn.requantize(*tensor, *operands[-2:], out_dtype=operands[0].dtype)
            for *tensor, _ in self.tensors(operands)
        ]
        return relay.concatenate(parts, self.axis)


class QnnUnary(OnIntegers, fusion=Fusion.ELEMENTWISE):
    operands = (Operand("data", CODES), *_pairs("input", rank=0), *_OUTPUT)
    examples = (Example("i8[n, 3] in 4..9", *_PAIR * 2, result="i8[n, 3]"),)
    follow_layout = broadcasting

    def infer(self, rules: ShapeRules, data: TensorType, *parameters: TensorType) -> TensorType:
        return data

    def decompose(self, relay: Ops, data: Term, *parameters: Term) -> Term:
        real = relay.apply(self.on_floats, relay.qnn.dequantize(data, *parameters[:2]))
        return relay.qnn.quantize(real, *parameters[2:], out_dtype=data.dtype, ties="away")


class QnnAbs(QnnUnary, name="qnn.abs"):
    """Dequantise, take `abs`, and quantise."""

    plain = elementwise.Abs


class QnnErf(QnnUnary, name="qnn.erf"):
    """Dequantise, take `erf`, and quantise."""

    plain = elementwise.Erf


class QnnExp(QnnUnary, name="qnn.exp"):
    """Dequantise, take `exp`, and quantise."""

    plain = elementwise.Exp


class QnnHardSwish(QnnUnary, name="qnn.hardswish"):
    """Dequantise, take the hard-swish, and quantise."""

    plain = elementwise.HardSwish


class QnnLog(QnnUnary, name="qnn.log"):
    """Dequantise, take `log`, and quantise."""

    plain = elementwise.Log


class QnnRsqrt(QnnUnary, name="qnn.rsqrt"):
    """Dequantise, take `rsqrt`, and quantise."""

    plain = elementwise.Rsqrt


class QnnSigmoid(QnnUnary, name="qnn.sigmoid"):
    """Dequantise, take `sigmoid`, and quantise."""

    plain = elementwise.Sigmoid


class QnnSqrt(QnnUnary, name="qnn.sqrt"):
    """Dequantise, take `sqrt`, and quantise."""

    plain = elementwise.Sqrt


class QnnTanh(QnnUnary, name="qnn.tanh"):
    """Dequantise, take `tanh`, and quantise."""

    plain = elementwise.Tanh


class QnnLeakyRelu(QnnUnary, name="qnn.leaky_relu"):
    """Below zero, the requantised data and the zero point are each scaled, and rounded."""

    examples = (Example("i8[n] in -99..99", *_PAIR * 2, alpha=0.1, result="i8[n]"),)
    plain = elementwise.LeakyRelu
    alpha: float = 0.25

    def decompose(self, relay: Ops, data: Term, *parameters: Term) -> Term:
        kept = _rescaled(relay, data, *parameters)
        leaked = times_ratio(relay, kept, relay.const(self.alpha, "float64"))
        leaked += times_ratio(relay, parameters[3], relay.const(1 - self.alpha, "float64"))
        chosen = relay.where(data.astype("int32") < parameters[1], leaked, kept)
        return _saturated(relay, chosen, data.dtype)


class QnnSoftmax(QnnUnary, name="qnn.softmax", fusion=Fusion.ANCHOR):
    """Shiftmax of I-ViT (arXiv 2207.01405), a coarse softmax in int32, for scales up to 1."""

    examples = (Example("i8[n, m]", "f32[] in 0..1", "i32[]", *_PAIR, result="i8[n, m]"),)
    plain = Softmax
    axis: int = -1
    follow_layout = along_axis

    def infer(self, rules: ShapeRules, data: TensorType, *parameters: TensorType) -> TensorType:
        normalize_axis(self.axis, data.rank)
        return data

    def decompose(self, relay: Ops, data: Term, *parameters: Term) -> Term:
        along, shift = {"axis": self.axis, "keepdims": True}, relay.right_shift
        one = relay.maximum(relay.round(1 / parameters[0]).astype("int32"), 1)
        below = data.astype("int32") - relay.max(data, **along).astype("int32")
        exponent = below + shift(below, 1) - shift(below, 4)  # times log2(e)
        halvings = relay.clip(exponent / -one, 0, 20)
        fraction = shift(exponent + halvings * one, 1) + one
        powers = relay.left_shift(fraction, relay.max(halvings, **along) - halvings)
        total = relay.sum(powers, **along)
        total = relay.where(relay.equal(total, 0), 1, total)  # as along an empty axis
        shares = shift((1 << 30) / total * powers, 23)
        return relay.qnn.requantize(shares, 1 / 128, 0, *parameters[2:], out_dtype=data.dtype)


class QnnAvgPool2d(Pool, OnIntegers, name="qnn.avg_pool2d"):
    """The truncated mean of the requantised data. Padding that counts is the integer 0."""

    spatial_rank, plain, layout = 2, AvgPool2d, "NCHW"
    operands = (Operand("data", CODES, rank=4), *QnnUnary.operands[1:])
    examples = (Example("i8[n, 2, 4, 4]", *_PAIR * 2, pool_size=2, result="i8[n, 2, 3, 3]"),)
    strides = dilation = (1, 1)
    padding = (0, 0)
    count_include_pad: bool = False

    def infer(self, rules: ShapeRules, data: TensorType, *parameters: TensorType) -> TensorType:
        return self.pooled(rules, data)

    def decompose(self, relay: Ops, data: Term, *parameters: Term) -> Term:
        means = relay.apply(self.on_floats, _rescaled(relay, data, *parameters))
        return _saturated(relay, means, data.dtype)
