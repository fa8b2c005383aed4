"""Resampling of a tensor along any of its axes."""

from fractions import Fraction
from typing import Any, Literal, NamedTuple

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.definition import DType, Example, Fusion, OpDef, Operand
from xrelay.dialects.dims import Dim, Expr, Relation, Shape
from xrelay.dialects.dtypes import (
    FLOAT,
    INTEGER,
    NUMBER,
    Array,
    dtype_name,
    extremes,
    numpy_dtype,
    widen,
)
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import ShapeRules, normalize_axes
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.layouts import Axes, Relayout, channels_first, layout_like, moved_axis
from xrelay.dialects.ops.normalization import along

ROUNDINGS = {
    "floor": ("floor", 0),
    "ceil": ("ceil", 0),
    "round": ("rint", 0),
    "round_prefer_floor": ("ceil", -0.5),
    "round_prefer_ceil": ("floor", 0.5),
}
"""Each method as a numpy function, and what is added to the coordinate before it."""
TIE = 2**-24
"""A coordinate that misses a tie by this share, which is the rounding of a scale, is that tie."""


class Stretch(NamedTuple):
    """What happens to one axis, once all sizes are known."""

    axis: int
    old: int
    new: int
    scale: float
    start: float
    end: float


def coordinate(
    mode: str, at: Any, old: Any, new: Any, gaps: Any, scale: Any, start: Any = 0, end: Any = 1
) -> Any:
    """Where in the old axis the new element `at` lies. `gaps` is `max(new - 1, 1)`.

    This is plain arithmetic, so that it serves arrays, generated code and exported graphs alike.
    """
    several = (new - 1) / gaps
    match mode:
        case "asymmetric":
            return at / scale
        case "tf_half_pixel_for_nn":
            return (at + 0.5) / scale
        case "align_corners":
            return at * (old - 1) / gaps
        case "tf_crop_and_resize":
            share = at * (end - start) / gaps + (1 - several) * (end - start) / 2
            return (share + start) * (old - 1)
        case "pytorch_half_pixel":
            return ((at + 0.5) / scale - 0.5) * several
        case "half_pixel_symmetric":
            return (old - new / scale) / 2 + (at + 0.5) / scale - 0.5
        case _:
            return (at + 0.5) / scale - 0.5


def cubic_weight(x: Any, alpha: float, is_near: bool) -> Any:
    """Keys' cubic convolution kernel, at a distance of up to 1 or else of up to 2."""
    if is_near:
        return (x * (alpha + 2) - (alpha + 3)) * x * x + 1
    return (((x - 5) * x + 8) * x - 4) * alpha


def cubic_weights(distance: Array, alpha: float) -> Array:
    x = np.abs(distance)
    far = np.where(x < 2, cubic_weight(x, alpha, False), 0)
    return np.where(x <= 1, cubic_weight(x, alpha, True), far)


def _positive(scale: float) -> float:
    if not 0 < scale < np.inf:
        raise Error(f"a scale must be above 0, got {scale}")
    return scale


def rounded_product(dim: Dim, scale: float | Expr) -> Dim:
    """`dim * scale` to the nearest, which is the size that Relay's upsampling gives."""
    if isinstance(scale, Expr):
        return dims.opaque()
    ratio = Fraction(_positive(scale)).limit_denominator(2**20)
    return (2 * ratio.numerator * dim + ratio.denominator) // (2 * ratio.denominator)


def scaled_dim(dim: Dim, scale: Dim | float) -> Dim:
    """`floor(dim * scale)` with the product in float32, so that 10 * 0.7 is 7.

    A symbolic dim gets a formula if the scale is a simple fraction that rounds the same way.
    """
    if isinstance(scale, Expr):
        return dims.opaque()
    rounded = Fraction(float(np.float32(_positive(scale))))
    simple = rounded.limit_denominator(1024)
    if -(2**-25) < rounded / max(simple, rounded / 2) - 1 <= 2**-24:
        return dim * simple.numerator // simple.denominator
    return int(np.float32(dim) * np.float32(scale)) if isinstance(dim, int) else dims.opaque()


class Resize(OpDef, name="image.resize", fusion=Fusion.INJECTIVE):
    """Resample `axes` (by default all) to `size`, or by `scales`. The modes are ONNX's.

    `roi` holds all starts, then all ends. The empty `rounding_method` is "round", which sends ties
    to the even pixel, for aligned corners and else "floor". Interpolated integers are rounded to
    the nearest. An axis that keeps its size is left alone, unless `resample_all`.
    """

    operands = (Operand("data", NUMBER | {"bool"}),)
    examples = (
        Example("f32[n, 3, h, w]", scales=(1, 1, 2, 0.5), result="f32[n, 3, 2*h, w floordiv 2]"),
        Example("u8[n, 4]", size=7, axes=-1, method="cubic", result="u8[n, 7]"),
        Example("f32[h, 9]", scales=(0.7, 0.5), method="linear", antialias=True,
                result="f32[(7*h) floordiv 10, 4]"),
        Example("f32[4, 6]", size=(3, 3), keep_aspect_ratio_policy="not_larger",
                result="f32[2, 3]"),
        Example("f32[n, 3]", size=(2,), error="one entry for each of 2 axes"),
    )  # fmt: skip
    runtime = ("size", "scales", "roi")
    size: tuple[Dim, ...] | None = None
    scales: tuple[float | Expr, ...] | None = None
    axes: tuple[int, ...] | None = None
    roi: tuple[float | Expr, ...] | None = None
    method: Literal["nearest_neighbor", "linear", "cubic"] = "linear"
    coordinate_transformation_mode: Literal[
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_half_pixel_for_nn",
        "tf_crop_and_resize",
    ] = "half_pixel"
    rounding_method: Literal[
        "", "floor", "ceil", "round", "round_prefer_floor", "round_prefer_ceil"
    ] = ""
    cubic_alpha: float = -0.5
    cubic_exclude: bool = False
    extrapolation_value: float = 0.0
    antialias: bool = False
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch"
    out_dtype: DType = ""
    resample_all: bool = False

    @property
    def rounding(self) -> str:
        aligned = self.coordinate_transformation_mode == "align_corners"
        return self.rounding_method or ("round" if aligned else "floor")

    @property
    def crops(self) -> bool:
        return self.coordinate_transformation_mode == "tf_crop_and_resize"

    def resized_axes(self, rank: int) -> tuple[int, ...]:
        axes = normalize_axes(range(rank) if self.axes is None else self.axes, rank)
        if (self.size is None) == (self.scales is None):
            raise Error("needs either 'size' or 'scales'")
        if len(self.size or self.scales or ()) != len(axes):
            raise Error(f"needs one entry for each of {len(axes)} axes")
        if self.crops and self.roi and len(self.roi) != 2 * len(axes):
            raise Error(f"'roi' needs a start and an end for each of {len(axes)} axes")
        return axes

    def changes(self, old: Shape, new: Shape) -> dict[int, float | Expr | None]:
        """The axes that may be resampled, each with its scale if that is stated."""
        axes = self.resized_axes(len(old))
        always = self.resample_all or self.crops
        return {
            axis: scale
            for axis, scale in zip(axes, self.scales or [None] * len(axes))
            if always or scale not in (1, None) or old[axis] != new[axis]
        }

    def image_layouts(self, *operands: TensorType) -> tuple[str, ...]:
        """The channels are the axis, second or last, that is left alone while the other is not."""
        (data,) = operands
        if not 3 <= data.rank <= 5:
            return ()
        changed = self.changes(data.shape, self.infer(ShapeRules(conditional=True), data).shape)
        second, last = 1 in changed, data.rank - 1 in changed
        if 0 in changed or second == last:
            return ()
        return (channels_first(data.rank) if last else layout_like("NHWC", data.rank),)

    def follow_layout(self, axes: Axes, *operands: TensorType) -> Relayout:
        if self.axes is not None or self.roi:
            moved = {"axes": [moved_axis(axis, axes) for axis in self.resized_axes(len(axes))]}
        else:
            name = "scales" if self.size is None else "size"
            moved = {name: [getattr(self, name)[axis] for axis in axes]}
        return Relayout(self.replace(**moved), [axes], [axes])

    def new_sizes(self, old: Shape) -> Shape:
        if self.size is None:
            return tuple(map(scaled_dim, old, self.scales or ()))
        if self.keep_aspect_ratio_policy == "stretch":
            return self.size
        # Rounding is monotonic, so the extreme scale gives the extreme of the rounded sizes.
        pick = dims.minimum if self.keep_aspect_ratio_policy == "not_larger" else dims.maximum
        ratios = list(zip(self.size, old))
        return tuple(pick(*(dims.floordiv(2 * d * a + b, 2 * b) for a, b in ratios)) for d in old)

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        axes, shape = self.resized_axes(data.rank), list(data.shape)
        for axis, new in zip(axes, self.new_sizes(tuple(shape[axis] for axis in axes))):
            rules.at_most(0, new, "no size is negative")
            if self.size is not None and new != shape[axis]:
                cases = Relation(shape[axis], "!=", 0), Relation(new, "==", 0)
                rules.require(*cases, what="an empty axis stays empty")
            shape[axis] = new
        return TensorType(shape, self.out_dtype or data.dtype)

    def stretches(self, shape: tuple[int, ...]) -> list[Stretch]:
        axes = self.resized_axes(len(shape))
        old = tuple(shape[axis] for axis in axes)
        new: Any = self.new_sizes(old)
        scales: Any = self.scales or [b / max(a, 1) for a, b in zip(old, self.size or ())]  # type: ignore[operator]
        if self.size and self.keep_aspect_ratio_policy != "stretch":
            pick = min if self.keep_aspect_ratio_policy == "not_larger" else max
            scales = [pick(scales)] * len(axes)
        roi: Any = self.roi if self.crops and self.roi else [0] * len(axes) + [1] * len(axes)
        return list(map(Stretch, axes, old, new, scales, roi[: len(axes)], roi[len(axes) :]))

    def taps(self, stretch: Stretch, at: Array) -> tuple[Array, Array]:
        """The old indices that each new element mixes, and their weights, one row for each tap."""
        squeeze = min(stretch.scale, 1) if self.antialias else 1
        reach = int(np.ceil((1 if self.method == "linear" else 2) / squeeze))
        indices = np.floor(at) + np.arange(1 - reach, reach + 1)[:, None]
        distance = (indices - at) * squeeze
        if self.method == "linear":
            weights = np.maximum(1 - np.abs(distance), 0)
        else:
            weights = cubic_weights(distance, self.cubic_alpha)
        if self.cubic_exclude:
            weights = weights * ((indices >= 0) & (indices < stretch.old))
        total = weights.sum(0)
        return indices.astype(np.intp), weights / np.where(total == 0, 1, total)

    def resample(self, data: Array, stretch: Stretch, at: Array) -> Array:
        axis = stretch.axis
        if self.method == "nearest_neighbor":
            ties, (direction, shift) = np.rint(2 * at) / 2, ROUNDINGS[self.rounding]
            at = np.where(np.abs(at - ties) <= TIE * (np.abs(at) + 0.5), ties, at)
            return data.take(getattr(np, direction)(at + shift).astype(np.intp), axis, mode="clip")
        x = widen(data) if dtype_name(data.dtype) in FLOAT else data.astype(np.float64)
        return sum(
            x.take(index, axis, mode="clip") * along(weight.astype(x.dtype), axis, x.ndim)
            for index, weight in zip(*self.taps(stretch, at))
        )  # type: ignore[return-value]

    def compute(self, data: Array) -> Array:
        result, outside = data, np.False_
        shape: Any = self.infer(ShapeRules(), TensorType.of(data)).shape
        if 0 in shape:
            return np.zeros(shape, data.dtype)
        for stretch in self.stretches(data.shape):
            axis, old, new, *geometry = stretch
            if self.resample_all or (new, *geometry) != (old, 1, 0, 1):
                mode, places = self.coordinate_transformation_mode, np.arange(new, dtype=np.float64)
                at = coordinate(mode, places, old, new, max(new - 1, 1), *geometry)
                result = self.resample(result, stretch, at)
                outside = outside | along((at < 0) | (at > old - 1), axis, data.ndim)
        if self.crops:
            result = np.where(outside, self.extrapolation_value, result)
        dtype = self.out_dtype or dtype_name(data.dtype)
        if result.dtype != data.dtype and dtype in INTEGER:
            return np.rint(result).clip(*extremes(numpy_dtype(dtype)))
        return result
