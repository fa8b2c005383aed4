"""Weights packed into bytes: codes with a scale for each block, and GGUF's block formats."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from xrelay.dialects import dims
from xrelay.dialects.decomposition import Ops, Term
from xrelay.dialects.definition import DType, Example, OpDef, Operand
from xrelay.dialects.dtypes import FLOAT, INTEGER
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.ops.movement import require_sizes

_NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


class Coded(NamedTuple):
    """`scale * code + offset`. A row of whole codes is shared evenly among a row of the others."""

    scales: Term
    codes: Term
    offsets: Term | None = None


class Packing(NamedTuple):
    """`decode` takes each field of the blocks as a matrix of bytes, with a row for each block."""

    elements: int
    fields: tuple[int, ...]
    decode: Callable[..., Coded]


def _half(field: Term) -> Term:
    relay = field.relay
    low, high = relay.split(field.astype("uint16"), 2, axis=1)
    return relay.reinterpret(low + high * 256, "float16").astype("float32")


def _codes(field: Term, bits: int, run: int) -> Term:
    """Each `run` of bytes gives all its lowest codes first, then the next higher, and so on."""
    relay, (blocks, width) = field.relay, field.shape
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    shifted = relay.right_shift(field.reshape((blocks, width // run, 1, run)), shifts)
    codes = relay.bitwise_and(shifted, 2**bits - 1)
    return codes.reshape((blocks, width * 8 // bits)).astype("float32")


def _signed(field: Term) -> Term:
    return field.relay.reinterpret(field, "int8").astype("float32")


def _five_bits(high: Term, low: Term) -> Term:
    return _codes(low, 4, 16) + 16 * _codes(high, 1, 1)


def _looked_up(table: ArrayLike, codes: Term) -> Term:
    return codes.relay.take(codes.relay.const(table, "float32"), codes.astype("int32"))


def _q2_k(factors: Term, codes: Term, scale: Term, least: Term) -> Coded:
    scales, offsets = factors.relay.split(_codes(factors, 4, 16), 2, axis=1)
    return Coded(_half(scale) * scales, _codes(codes, 2, 32), -_half(least) * offsets)


def _q3_k(high: Term, low: Term, factors: Term, tops: Term, scale: Term) -> Coded:
    scales = _half(scale) * (_codes(factors, 4, 8) + 16 * _codes(tops, 2, 4) - 32)
    return Coded(scales, _codes(low, 2, 32) + 4 * _codes(high, 1, 32) - 4)


def _q4_or_q5_k(scale: Term, least: Term, factors: Term, *planes: Term) -> Coded:
    """The twelve bytes of `factors` hold eight scales and eight offsets of six bits each."""
    relay = factors.relay
    first, second, shared = relay.split(factors, 3, axis=1)
    scales, offsets = (
        _half(unit) * relay.concatenate([own % 64, low + own // 64 * 16], 1).astype("float32")
        for unit, own, low in ((scale, first, shared % 16), (least, second, shared // 16))
    )
    codes = sum((16 * _codes(high, 1, 32) for high in planes[:-1]), _codes(planes[-1], 4, 32))
    return Coded(scales, codes, -offsets)


def _q6_k(low: Term, high: Term, factors: Term, scale: Term) -> Coded:
    scales = _half(scale) * _signed(factors)
    return Coded(scales, _codes(low, 4, 64) + 16 * _codes(high, 2, 32) - 32)


def _q4_1(scale: Term, least: Term, codes: Term) -> Coded:
    return Coded(_half(scale), _codes(codes, 4, 16), _half(least))


def _q5_1(scale: Term, least: Term, high: Term, low: Term) -> Coded:
    return Coded(_half(scale), _five_bits(high, low), _half(least))


def _iq4_nl(scale: Term, codes: Term) -> Coded:
    return Coded(_half(scale), _looked_up(_NONLINEAR, _codes(codes, 4, 16)))


def _mxfp4(exponent: Term, codes: Term) -> Coded:
    scales = _looked_up(2.0 ** np.arange(-128, 128), exponent)
    return Coded(scales, _looked_up(_DOUBLED_FLOAT4, _codes(codes, 4, 16)))


FORMATS = {
    "gguf:q4_0": Packing(32, (2, 16), lambda d, q: Coded(_half(d), _codes(q, 4, 16) - 8)),
    "gguf:q4_1": Packing(32, (2, 2, 16), _q4_1),
    "gguf:q5_0": Packing(32, (2, 4, 16), lambda d, *q: Coded(_half(d), _five_bits(*q) - 16)),
    "gguf:q5_1": Packing(32, (2, 2, 4, 16), _q5_1),
    "gguf:q8_0": Packing(32, (2, 32), lambda d, q: Coded(_half(d), _signed(q))),
    "gguf:q8_1": Packing(32, (2, 2, 32), lambda d, _, q: Coded(_half(d), _signed(q))),
    "gguf:q2_k": Packing(256, (16, 64, 2, 2), _q2_k),
    "gguf:q3_k": Packing(256, (32, 64, 8, 4, 2), _q3_k),
    "gguf:q4_k": Packing(256, (2, 2, 12, 128), _q4_or_q5_k),
    "gguf:q5_k": Packing(256, (2, 2, 12, 32, 128), _q4_or_q5_k),
    "gguf:q6_k": Packing(256, (128, 64, 16, 2), _q6_k),
    "gguf:iq4_nl": Packing(32, (2, 16), _iq4_nl),
    "gguf:mxfp4": Packing(32, (1, 16), _mxfp4),
}


class DequantizePacked(OpDef, name="qnn.dequantize_packed"):
    """Decode the bytes of consecutive blocks into a tensor of `shape`."""

    operands = (Operand("data", frozenset(("uint8",)), rank=1),)
    examples = (
        Example("u8[36]", format="gguf:q4_0", shape=(2, 32), result="f32[2, 32]"),
        Example("u8[35]", format="gguf:q4_0", shape=(2, 32), error="the bytes fill the shape"),
        Example("u8[18]", format="gguf:q4_0", shape=32, out_dtype="int8", error="to .int8"),
        Example("u8[50]", format="gguf:iq1_s", shape=(256,), error="not supported"),
    )
    format: str
    shape: tuple[int, ...]
    out_dtype: DType = "float32"

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        if self.format not in FORMATS:
            raise Error(f"the format '{self.format}' is not supported; {', '.join(FORMATS)} are")
        if self.out_dtype and self.out_dtype not in FLOAT:
            raise Error(f"cannot dequantise to '{self.out_dtype}'")
        elements, fields, _ = FORMATS[self.format]
        require_sizes(rules, self.shape)
        blocks = rules.divide(math.prod(self.shape[-1:]), elements, "a row is whole blocks")
        size = math.prod(self.shape[:-1]) * blocks * sum(fields)
        rules.equal(data.size, size, "the bytes fill the shape")
        return TensorType(self.shape, self.out_dtype or "float32")

    def decompose(self, relay: Ops, data: Term) -> Term:
        scales, codes, offsets = self.coded(data)
        each = codes.reshape((*scales.shape, codes.shape[1] // scales.shape[1]))
        scaled = relay.expand_dims(scales, -1) * each
        whole = scaled if offsets is None else scaled + relay.expand_dims(offsets, -1)
        return whole.reshape(self.shape)

    def coded(self, data: Term) -> Coded:
        """The scales, codes and offsets in the bytes, with a row for each block."""
        _, fields, decode = FORMATS[self.format]
        blocks = data.reshape((data.size // sum(fields), sum(fields)))
        return decode(*data.relay.split(blocks, sizes=fields, axis=1))


class DequantizeBlocks(OpDef, name="qnn.dequantize_blocks"):
    """`(code - zero_point) * scale` for rows of `columns` unsigned codes, lowest bits first.

    A row has a scale for each `block_size` codes, unless `groups` gives each column's block. Zero
    points are floats, or packed as the codes are, and default to the middle code. The model lets a
    product with these weights round its other operand to `activation_dtype`, a block at a time.
    """

    operands = (
        Operand("codes", frozenset(("uint8",)), min_rank=1),
        Operand("scales", FLOAT, min_rank=1),
        Operand("zero_points", FLOAT | {"uint8"}, min_rank=1, optional=True),
        Operand("groups", INTEGER, rank=1, optional=True),
    )
    examples = (
        Example("u8[n, 6]", "f32[n, 3]", "u8[n, 2]", block_size=4, columns=11, result="f32[n, 11]"),
        Example("u8[n, 2]", "f16[n, 2]", bits=2, block_size=4, columns=8, result="f16[n, 8]"),
        Example("u8[3, 4]", "f32[3, 2]", "f32[3, 2]", "i32[4] in 0..1", bits=8, block_size=2,
                columns=4, result="f32[3, 4]"),
        Example("u8[n, 3]", "f32[n, 2]", block_size=4, columns=8, error="a code for each column"),
    )  # fmt: skip
    columns: int
    block_size: int
    bits: Literal[2, 4, 8] = 4
    activation_dtype: DType = ""

    def infer(
        self, rules: ShapeRules, codes: TensorType, scales: TensorType, *rest: TensorType
    ) -> TensorType:
        if self.block_size < 1 or self.columns < 0:
            raise Error("needs a positive block size, and a number of columns")
        rows, blocks = codes.shape[:-1], dims.ceildiv(self.columns, self.block_size)
        rules.at_most(
            self.columns * self.bits, 8 * codes.shape[-1], "there is a code for each column"
        )
        rules.equal_shapes(scales.shape, (*rows, blocks), "there is a scale for each block")
        for zeros in rest[:1]:
            width = dims.ceildiv(blocks * self.bits, 8) if zeros.dtype == "uint8" else blocks
            rules.equal_shapes(zeros.shape, (*rows, width), "there is a zero point for each block")
        for groups in rest[1:]:
            rules.at_most(self.columns, groups.size, "each column is in a group")
        return scales.with_shape((*rows, self.columns))

    def decompose(
        self,
        relay: Ops,
        codes: Term,
        scales: Term,
        zero_points: Term | None = None,
        groups: Term | None = None,
    ) -> Term:
        scales = scales.widened()

        def first(count: dims.Dim, x: Term) -> Term:
            return x if x.shape[-1] == count else relay.strided_slice(x, 0, count, axes=-1)

        def unpacked(packed: Term, count: dims.Dim) -> Term:
            shifts = np.arange(0, 8, self.bits, dtype=np.uint8)
            shifted = relay.right_shift(relay.expand_dims(packed, -1), shifts)
            each = relay.bitwise_and(shifted, 2**self.bits - 1)
            each = each.reshape((*packed.shape[:-1], packed.shape[-1] * len(shifts)))
            return first(count, each).astype(scales.dtype)

        in_order = relay.arange(stop=self.columns, dtype="int64") / self.block_size
        blocks = in_order if groups is None else first(self.columns, groups)

        def spread(of_blocks: Term) -> Term:
            return relay.take(of_blocks, blocks, axis=-1, mode="raise")

        if zero_points is None:
            zeros = relay.const(2 ** (self.bits - 1), scales.dtype)
        elif zero_points.dtype == "uint8":
            zeros = spread(unpacked(zero_points, scales.shape[-1]))
        else:
            zeros = spread(zero_points.astype(scales.dtype))
        return (unpacked(codes, self.columns) - zeros) * spread(scales)
