"""Twins of `image.resize`. Many of its modes agree at the sizes that a model uses."""

from functools import partial

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.decomposition import Ops, Term
from xrelay.dialects.ir.shape_rules import ShapeRules, replace_dims
from xrelay.dialects.ops.movement import BroadcastTo
from xrelay.dialects.ops.resize import Resize, Stretch, coordinate
from xrelay.dialects.ops.upsampling import Upsampling
from xrelay.passes.legalize.twins.spelling import Twin

_MODES = ("asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners")


def _stretches(spec: Resize, data: Term) -> list[Stretch] | None:
    """Those of the axes that are resampled, if their sizes are known."""
    new = spec.infer(ShapeRules(), data.type).shape
    axes = spec.changes(data.shape, new)
    sizes = [each[axis] for each in (data.shape, new) for axis in axes]
    is_plain = not spec.crops and spec.keep_aspect_ratio_policy == "stretch"
    if not is_plain or not dims.is_static(sizes) or 0 in sizes:
        return None
    found = []
    for axis, scale in sorted(axes.items()):
        before, after = (dims.evaluate(shape[axis], {}) for shape in (data.shape, new))
        assert not isinstance(scale, dims.Expr)  # the sizes would not be known
        found.append(Stretch(axis, before, after, scale or after / before, 0, 1))
    return found


def _sampling(spec: Resize, data: Term) -> dict[int, list[float]] | None:
    """For each resampled axis, the old place that each new element reads."""
    if (stretches := _stretches(spec, data)) is None:
        return None
    places, mode = {}, spec.coordinate_transformation_mode
    for stretch in stretches:
        axis, old, new, scale, *_ = stretch
        at = coordinate(mode, np.arange(new, dtype=np.float64), old, new, max(new - 1, 1), scale)
        if spec.method == "nearest_neighbor":
            at = spec.resample(np.arange(old), stretch._replace(axis=0), at)
        places[axis] = at.tolist()
    return places


def _are_alike(spec: Resize, other: Resize, data: Term) -> bool:
    found = _sampling(spec, data)
    return bool(found) and not spec.antialias and found == _sampling(other, data)


def in_mode(mode: str, rounding: str, spec: Resize, relay: Ops, data: Term) -> Term | None:
    if rounding and spec.method != "nearest_neighbor":
        return None
    if not (stretches := _stretches(spec, data)):
        return None
    other = spec.replace(
        size=[each.new for each in stretches],
        axes=[each.axis for each in stretches],
        scales=None,
        coordinate_transformation_mode=mode,
        rounding_method=rounding,
    )
    return relay.apply(other, data) if _are_alike(spec, other, data) else None


def as_upsampling(layout: str, aligned: bool, spec: Resize, relay: Ops, data: Term) -> Term | None:
    stretches = _stretches(spec, data)
    if not stretches or data.rank != 4 or spec.method == "cubic" or spec.out_dtype:
        return None
    scales = {each.axis: each.new / each.old for each in stretches}
    height, width = (scales.get(layout.index(letter), 1) for letter in "HW")
    other = Upsampling(
        scale_h=height, scale_w=width, layout=layout, method=spec.method, align_corners=aligned
    )
    return relay.apply(other, data) if _are_alike(spec, other.resize(data.shape), data) else None


def as_broadcast(spec: Resize, relay: Ops, data: Term) -> Term | None:
    """Where each element is only repeated."""
    places = _sampling(spec, data)
    if not places or spec.method != "nearest_neighbor" or spec.out_dtype:
        return None
    narrow = wide = data.shape
    for axis, read in reversed(places.items()):
        old = dims.evaluate(data.shape[axis], {})
        if read != np.arange(old).repeat(len(read) // old).tolist():
            return None
        narrow, wide = (
            replace_dims(shape, axis, old, count)
            for shape, count in ((narrow, 1), (wide, len(read) // old))
        )
    return relay.broadcast_to(data.reshape(narrow), wide)


TWINS = (
    *(
        Twin(Resize, Resize, partial(in_mode, mode, rounding), is_last=True)
        for mode in _MODES
        for rounding in ("", "floor", "round_prefer_floor", "round_prefer_ceil")
    ),
    *(
        Twin(Resize, Upsampling, partial(as_upsampling, layout, aligned), is_last=True)
        for layout in ("NCHW", "NHWC")
        for aligned in (False, True)
    ),
    Twin(Resize, BroadcastTo, as_broadcast),
    Twin(Upsampling, Resize, Upsampling.decompose),
)
