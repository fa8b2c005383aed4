"""Resampling."""

from typing import Any

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.dtypes import FLOAT, INTEGER, extremes, numpy_dtype
from xrelay.dialects.errors import Error
from xrelay.dialects.ops.resize import Resize
from xrelay.formats.onnx.writer.graph import Tensor
from xrelay.formats.onnx.writer.site import Site, exports


@exports("image.resize")
def resize(site: Site, spec: Resize, x: Tensor) -> Tensor:
    is_nearest = spec.method == "nearest_neighbor"
    transformation = spec.coordinate_transformation_mode
    if transformation == "tf_half_pixel_for_nn" or (is_nearest and spec.rounding == "round"):
        return _by_gathers(site, spec, x)
    options: dict[str, Any] = {"coordinate_transformation_mode": transformation}
    if is_nearest:
        options |= {"mode": "nearest", "nearest_mode": spec.rounding}
    else:
        options |= {"mode": spec.method, "antialias": spec.antialias or None}
        options["cubic_coeff_a"] = spec.cubic_alpha
        options["exclude_outside"] = spec.cubic_exclude and (
            spec.method == "cubic" or spec.antialias
        )
    axes = [axis % x.rank for axis in (range(x.rank) if spec.axes is None else spec.axes)]
    roi = None
    if spec.crops:
        whole = site.constant([0] * len(axes) + [1] * len(axes), "float32")
        roi = site.argument("roi", "float32") if spec.roi else whole
        options["extrapolation_value"] = spec.extrapolation_value
    if spec.size is not None:
        options["keep_aspect_ratio_policy"] = spec.keep_aspect_ratio_policy
    source = x if is_nearest or x.dtype in FLOAT else x.cast("float32")
    targets = site.argument("scales", "float32"), site.argument("size")
    result = site.op("Resize", source, roi, *targets, axes=spec.axes and axes, **options)
    if source is not x and site.result.dtype in INTEGER:
        limits = map(float, extremes(numpy_dtype(site.result.dtype)))
        return site.op("Clip", site.op("Round", result), *limits)
    return result


def _by_gathers(site: Site, spec: Resize, x: Tensor) -> Tensor:
    """Modes that ONNX lacks, as the indices that they pick."""
    site.require_static("size", "scales")
    shape: Any = x.shape
    axes = spec.resized_axes(x.rank)
    if (
        spec.method != "nearest_neighbor"
        or spec.crops
        or not dims.is_static(shape[a] for a in axes)
    ):
        raise Error("ONNX lacks this mode, except for nearest neighbours on static dims")
    for stretch in spec.stretches(shape):
        positions = np.arange(stretch.old)
        picked = spec.resample(positions, stretch._replace(axis=0), spec.coordinates(stretch))
        if stretch[2:4] != (stretch.old, 1):
            x = site.op("Gather", x, site.constant(picked, "int64"), axis=stretch.axis)
    return x
