"""Ops that move blocks of an image between its spatial axes and its channels or its batch."""

import math
from itertools import chain, zip_longest
from typing import Literal

from xrelay.dialects.decomposition import Ops, Term
from xrelay.dialects.definition import Example, Fusion, OpDef, Operand
from xrelay.dialects.dims import Shape
from xrelay.dialects.dtypes import BOOL, NUMBER
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.layouts import by_layout
from xrelay.dialects.ops.movement import Movement
from xrelay.dialects.ops.padding import Pad, filler
from xrelay.dialects.ops.windows import inverse, layout_permutation, permute

Widths = tuple[tuple[int, ...], ...]


class BlockMovement(Movement):
    """A channel number counts row, column, depth in mode DCR, and depth, row, column in CRD."""

    operands = (Operand("data", rank=4),)
    block_size: int
    layout: str = "NCHW"
    mode: Literal["DCR", "CRD"] = "DCR"
    follow_layout = by_layout

    def steps(self, rules: ShapeRules, shape: Shape) -> tuple[Shape, tuple[int, ...], Shape]:
        """The op on NCHW data as a reshape, a transpose and a reshape."""
        raise NotImplementedError

    @property
    def to_space(self) -> tuple[int, ...]:
        """The transpose from split channels to [n, depth, height, row, width, column]."""
        return (0, 3, 4, 1, 5, 2) if self.mode == "DCR" else (0, 1, 4, 2, 5, 3)

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        if self.block_size < 1:
            raise Error("'block_size' must be 1 or more")
        canonical = layout_permutation(self.layout, "NCHW")
        *_, shape = self.steps(rules, permute(data.shape, canonical))
        return data.with_shape(permute(shape, inverse(canonical)))

    def decompose(self, relay: Ops, data: Term) -> Term:
        canonical = layout_permutation(self.layout, "NCHW")
        x = data.transpose(canonical)
        split, axes, merged = self.steps(ShapeRules(conditional=True), x.shape)
        return x.reshape(split).transpose(axes).reshape(merged).transpose(inverse(canonical))


class DepthToSpace(BlockMovement, name="nn.depth_to_space"):
    """Spread the channels of each pixel over a square of `block_size` pixels."""

    examples = (
        Example("f32[n, 8, h, 3]", block_size=2, mode="CRD", result="f32[n, 2, 2*h, 6]"),
        Example("f32[1, 6, 2, 2]", block_size=2, error="the blocks divide the channels"),
    )

    def steps(self, rules: ShapeRules, shape: Shape) -> tuple[Shape, tuple[int, ...], Shape]:
        (n, channels, height, width), size = shape, self.block_size
        depth = rules.divide(channels, size * size, "the blocks divide the channels")
        split = permute((n, depth, height, size, width, size), inverse(self.to_space))
        return split, self.to_space, (n, depth, height * size, width * size)


class SpaceToDepth(BlockMovement, name="nn.space_to_depth"):
    """Gather each square of `block_size` pixels into the channels of one pixel."""

    examples = (
        Example("f32[n, 2*h, 4, c]", block_size=2, layout="NHWC", result="f32[n, h, 2, 4*c]"),
    )

    def steps(self, rules: ShapeRules, shape: Shape) -> tuple[Shape, tuple[int, ...], Shape]:
        (n, depth, *image), size = shape, self.block_size
        height, width = (rules.divide(dim, size, "the blocks divide the image") for dim in image)
        split = (n, depth, height, size, width, size)
        return split, inverse(self.to_space), (n, depth * size * size, height, width)


class BatchBlocks(OpDef, fusion=Fusion.INJECTIVE):
    """Blocks lie on the axes after the first. The batch counts places in a block, then images."""

    block_shape: tuple[int, ...] = (1, 1)

    def margins(self, pairs: Widths, rank: int, sign: int = 1) -> Pad:
        """The op that pads the axes of the blocks, or with a `sign` of -1 crops them."""
        count = len(self.block_shape)
        if not 0 < count < rank or min(self.block_shape) < 1:
            raise Error(f"'block_shape' must be 1 to {rank - 1} numbers of 1 or more")
        if len(pairs) != count or any(len(pair) != 2 or min(pair) < 0 for pair in pairs):
            raise Error(f"needs a pair of widths of 0 or more for each of {count} axes")
        widths = tuple((sign * before, sign * after) for before, after in pairs)
        return Pad(pad_width=((0, 0), *widths, *((0, 0),) * (rank - 1 - count)))

    def to_batch(self, rank: int) -> tuple[int, ...]:
        """The transpose from [n, blocks, size, blocks, size, ...] to [sizes..., n, blocks...]."""
        end = 2 * len(self.block_shape) + 1
        return (*range(2, end, 2), 0, *range(1, end, 2), *range(end, rank))


class SpaceToBatch(BatchBlocks, name="nn.space_to_batch_nd"):
    """Pad, then make a sample of the elements at each place in a block of `block_shape`."""

    operands = (Operand("data", NUMBER | BOOL, min_rank=2),)
    examples = (
        Example("f32[n, 2*h, 3, c]", block_shape=(2, 2), paddings=((0, 0), (1, 0)), pad_value=2,
                result="f32[4*n, h, 2, c]"),
        Example("f32[1, 3]", block_shape=2, paddings=((0, 0),), error="the blocks divide"),
    )  # fmt: skip
    paddings: Widths
    pad_value: float = 0.0

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        batch, *rest = self.margins(self.paddings, data.rank).infer(rules, data).shape
        for axis, size in enumerate(self.block_shape):
            rest[axis] = rules.divide(rest[axis], size, "the blocks divide the padded image")
        return data.with_shape((batch * math.prod(self.block_shape), *rest))

    def decompose(self, relay: Ops, data: Term) -> Term:
        result = self.infer(ShapeRules(conditional=True), data.type).shape
        if any(map(any, self.paddings)):
            fill = filler(relay, self.pad_value, data.dtype)
            data = relay.apply(self.margins(self.paddings, data.rank), data, fill)
        pairs = chain(*zip(result[1:], self.block_shape))
        split = data.reshape((data.shape[0], *pairs, *result[1 + len(self.block_shape) :]))
        return split.transpose(self.to_batch(split.rank)).reshape(result)


class BatchToSpace(BatchBlocks, name="nn.batch_to_space_nd"):
    """Undo `nn.space_to_batch_nd`, then crop."""

    operands = SpaceToBatch.operands
    examples = (
        Example("f32[4*n, h, 2, c]", block_shape=(2, 2), crops=((0, 0), (1, 0)),
                result="f32[n, 2*h, 3, c]"),
        Example("f32[3, 1]", block_shape=2, crops=((0, 0),), error="the blocks divide"),
    )  # fmt: skip
    crops: Widths

    def uncropped(self, rules: ShapeRules, shape: Shape) -> Shape:
        batch = rules.divide(shape[0], math.prod(self.block_shape), "the blocks divide the batch")
        pairs = zip_longest(shape[1:], self.block_shape, fillvalue=1)
        return (batch, *(dim * size for dim, size in pairs))

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        crop = self.margins(self.crops, data.rank, -1)
        return crop.infer(rules, data.with_shape(self.uncropped(rules, data.shape)))

    def decompose(self, relay: Ops, data: Term) -> Term:
        whole = self.uncropped(ShapeRules(conditional=True), data.shape)
        split = data.reshape((*self.block_shape, whole[0], *data.shape[1:]))
        image = split.transpose(inverse(self.to_batch(split.rank))).reshape(whole)
        spans = [
            (axis, before, whole[axis] - after)
            for axis, (before, after) in enumerate(self.crops, 1)
            if before or after
        ]
        if not spans:
            return image
        axes, begin, end = zip(*spans)
        return relay.strided_slice(image, begin, end, axes=axes)


class YoloReorg(OpDef, name="vision.yolo_reorg"):
    """Darknet's `space_to_depth`, which first reads the data as fewer but larger channels."""

    operands = (Operand("data", rank=4),)
    examples = (Example("f32[n, 4, 2*h, 6]", stride=2, result="f32[n, 16, h, 3]"),)
    stride: int = 1

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        result = SpaceToDepth(block_size=self.stride).infer(rules, data)
        rules.divide(data.shape[1], self.stride**2, "the blocks divide the channels")
        return result

    def decompose(self, relay: Ops, data: Term) -> Term:
        (n, channels, height, width), size = data.shape, self.stride
        larger = data.reshape((n, channels // size**2, height * size, width * size))
        result = self.infer(ShapeRules(conditional=True), data.type)
        return relay.nn.space_to_depth(larger, size).reshape(result.shape)
