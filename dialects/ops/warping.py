"""Ops that cut regions out of images, or say where to read them."""

from collections.abc import Callable
from typing import Literal

from xrelay.dialects import dims
from xrelay.dialects.decomposition import Ops, Term
from xrelay.dialects.definition import DType, Example, Fusion, OpDef, Operand
from xrelay.dialects.dims import Dim
from xrelay.dialects.dtypes import FLOAT, INTEGER, NUMBER
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.layouts import by_layout
from xrelay.dialects.ops.positions import columns, counting
from xrelay.dialects.ops.sampling import require_pixels
from xrelay.dialects.ops.windows import inverse, layout_permutation, permute


class AffineGrid(OpDef, name="image.affine_grid", fusion=Fusion.INJECTIVE):
    """Each 2x3 matrix times the points (x, y, 1) of a grid from -1 to 1, for `grid_sample`."""

    operands = (Operand("data", FLOAT, rank=3),)
    examples = (
        Example("f32[n, 2, 3]", target_shape=(4, 5), result="f32[n, 2, 4, 5]"),
        Example("f32[1, 3, 3]", target_shape=(4, 5), error="2 rows of 3"),
    )
    target_shape: tuple[Dim, ...]

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        if len(self.target_shape) != 2:
            raise Error("'target_shape' must be a height and a width")
        rules.at_most(2, dims.minimum(*self.target_shape), "the grid has 2 or more points each way")
        rules.equal_shapes(data.shape[1:], (2, 3), "a matrix has 2 rows of 3")
        return data.with_shape((data.shape[0], 2, *self.target_shape))

    def decompose(self, relay: Ops, data: Term) -> Term:
        matrices = relay.expand_dims(data.widened(), 2, 2)
        y, x = (
            counting(relay, size, axis, 2).astype(matrices.dtype) * 2 / (size - 1) - 1
            for axis, size in enumerate(self.target_shape)
        )
        by_x, by_y, shift = columns(relay, matrices, 0, 1, 2)
        return by_x * x + by_y * y + shift


class CropAndResize(OpDef, name="image.crop_and_resize", fusion=Fusion.INJECTIVE):
    """Resample each box (y1, x1, y2, x2) of the image that `box_indices` names to `crop_size`.

    The first pixel is at 0 and the last at 1. Outside them lies `extrapolation_value`.
    """

    operands = (
        Operand("data", NUMBER, rank=4),
        Operand("boxes", FLOAT, rank=2),
        Operand("box_indices", INTEGER, rank=1),
    )
    examples = (
        Example("f32[2, c, h, 4]", "f32[n, 4] in 0..1", "i32[n] in 0..1", crop_size=(2, 3),
                result="f32[n, c, 2, 3]"),
        Example("u8[1, 3, 4, c]", "f32[n, 4] in -1..2", "i32[n] in 0..0", crop_size=(1, 3),
                layout="NHWC", method="nearest_neighbor", extrapolation_value=9,
                result="u8[n, 1, 3, c]"),
        Example("f32[1, 1, 2, 2]", "f32[1, 4] in 0..1", "i32[1] in 0..0", crop_size=(2, 3),
                layout="", result="f32[1, 1, 2, 3]"),
        Example("f32[1, 1, 2, 2]", "f32[2, 4]", "i32[3]", crop_size=(2, 2), error="for each box"),
    )  # fmt: skip
    crop_size: tuple[int, ...]
    layout: str = "NCHW"
    method: Literal["bilinear", "nearest_neighbor"] = "bilinear"
    extrapolation_value: float = 0.0
    out_dtype: DType = ""
    follow_layout = by_layout

    def infer(
        self, rules: ShapeRules, data: TensorType, boxes: TensorType, images: TensorType
    ) -> TensorType:
        if len(self.crop_size) != 2 or min(self.crop_size) < 1:
            raise Error("'crop_size' must be 2 numbers of 1 or more")
        axes = layout_permutation(self.layout, "NCHW")
        require_pixels(rules, data.with_shape(permute(data.shape, axes)))
        what = "there are 4 coordinates and an image for each box"
        rules.equal_shapes(boxes.shape, (images.size, 4), what)
        shape = permute((boxes.shape[0], data.shape[axes[1]], *self.crop_size), inverse(axes))
        return TensorType(shape, self.out_dtype or data.dtype)

    def decompose(self, relay: Ops, data: Term, boxes: Term, images: Term) -> Term:
        axes = layout_permutation(self.layout or "NCHW", "NHWC")
        pixels, real = data.transpose(axes), "float64" if data.dtype == "float64" else "float32"
        corners = columns(relay, relay.expand_dims(boxes.astype(real), 1, 2), 0, 1, 2, 3)
        points, inside = [], relay.const(True)
        for axis, count in enumerate(self.crop_size):
            start, end, last = corners[axis], corners[axis + 2], pixels.shape[axis + 1] - 1
            steps = counting(relay, count, axis, 2).astype(real) if count > 1 else 0.5
            at = start * last + (end - start) * last / max(count - 1, 1) * steps
            is_in = relay.logical_and(at >= 0, at <= last)
            points.append(relay.where(is_in, at, 0))
            inside = relay.logical_and(inside, is_in)

        def read(y: Term, x: Term) -> Term:
            places = (each.astype("int64") for each in (images.along(0, 3), y, x))
            return relay.adv_index([pixels, *places]).astype(real)

        def between(at: Term, value: Callable[[Term], Term]) -> Term:
            if self.method == "nearest_neighbor":
                return value(relay.round(at))
            low = value(floor := relay.floor(at))
            return low + (value(relay.ceil(at)) - low) * relay.expand_dims(at - floor, 3)

        crops = between(points[0], lambda y: between(points[1], lambda x: read(y, x)))
        crops = relay.where(relay.expand_dims(inside, 3), crops, self.extrapolation_value)
        return crops.transpose(inverse(axes))
