"""Padding and cropping."""

from typing import Any, Literal

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.decomposition import Ops, Term
from xrelay.dialects.definition import Example, Fusion, OpDef, Operand
from xrelay.dialects.dims import Dim, Relation
from xrelay.dialects.dtypes import INTEGER, NUMBER, Array, dtype_name, numpy_dtype, zero_of
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import ShapeRules, normalize_axes, replace_dims
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.layouts import Axes, Relayout


def filler(relay: Ops, value: float, dtype: str) -> Term:
    """A float attribute as a constant. For an integer dtype it truncates, and then wraps."""
    with np.errstate(all="ignore"):
        array = np.array(value).astype(np.int64 if dtype in INTEGER else np.float64)
        return relay.const(array.astype(numpy_dtype(dtype)))


class Pad(OpDef, name="nn.pad", fusion=Fusion.INJECTIVE):
    """`pad_width` has a pair (before, after) for each axis. A negative width crops, first.

    ONNX's form, which may be given at run time, is `pads`: all starts then all ends, on `axes`.
    """

    operands = (Operand("data"), Operand("pad_value", rank=0, optional=True))
    examples = (
        Example("f32[n, 3]", "f32[]", pad_width=((1, 2), (0, -1)), result="f32[n+3, 2]"),
        Example("i32[n, m]", pads=(2, 1), axes=-1, pad_mode="reflect", result="i32[n, m+3]"),
        Example("f32[n, 3]", pad_width=((1, 1),), error="a pair of widths for each"),
        Example("f32[2]", pad_width=((-2, -1),), error="no more is cropped"),
    )
    runtime = ("pads", "axes")
    pad_width: tuple[tuple[Dim, ...], ...] | None = None
    pad_mode: Literal["constant", "edge", "reflect", "wrap"] = "constant"
    pads: tuple[Dim, ...] | None = None
    axes: tuple[Dim, ...] | None = None

    def widths(self, rank: int) -> list[tuple[Dim, Dim]]:
        """The widths before and after each axis."""
        if (self.pad_width is None) == (self.pads is None):
            raise Error("needs either 'pad_width' or 'pads'")
        axes = normalize_axes(range(rank) if self.axes is None else self.axes, rank)
        pads = self.pads or ()
        pairs: Any = self.pad_width or [pads[i :: len(axes)] for i in range(len(pads) // 2)]
        if len(pairs) != len(axes) or any(len(pair) != 2 for pair in pairs):
            raise Error(f"needs a pair of widths for each of {len(axes)} axes")
        given = {axis: (before, after) for axis, (before, after) in zip(axes, pairs)}
        return [given.get(axis, (0, 0)) for axis in range(rank)]

    def infer(self, rules: ShapeRules, data: TensorType, *_: TensorType) -> TensorType:
        if not dims.is_static(self.axes or ()):
            return data.with_shape(rules.fresh_shape(data.rank))
        shape = []
        for dim, (before, after) in zip(data.shape, self.widths(data.rank)):
            shape.append(dim + before + after)
            rules.at_most(0, shape[-1], "no more is cropped than there is")
            if self.pad_mode != "constant":
                kept = dim + dims.minimum(before, 0) + dims.minimum(after, 0)
                cases = Relation(1, "<=", kept), Relation(dims.maximum(before, after), "<=", 0)
                rules.require(*cases, what="a padded axis has elements to copy")
        return data.with_shape(shape)

    def follow_layout(self, axes: Axes, *operands: TensorType) -> Relayout:
        widths = self.widths(len(axes))
        spec = self.replace(pad_width=[widths[axis] for axis in axes], pads=None, axes=None)
        return Relayout(spec, [axes], [axes])

    def compute(self, data: Array, pad_value: Array | None = None) -> Array:
        widths: Any = self.widths(data.ndim)
        shape = [dim + sum(pair) for dim, pair in zip(data.shape, widths)]
        kept = (slice(max(-a, 0), max(n + min(b, 0), 0)) for n, (a, b) in zip(data.shape, widths))
        data = data[(*kept, ...)]
        if self.pad_mode != "constant":
            for axis, (before, after) in enumerate(np.maximum(widths, 0).tolist()):
                if before or after:
                    sources = np.pad(np.arange(data.shape[axis]), (before, after), self.pad_mode)
                    data = data.take(sources, axis)
            return data
        fill = zero_of(dtype_name(data.dtype)) if pad_value is None else pad_value
        result = np.full(shape, fill, data.dtype)
        inner = (slice(max(a, 0), max(a, 0) + n) for n, (a, _) in zip(data.shape, widths))
        result[(*inner, ...)] = data
        return result


class MirrorPad(OpDef, name="nn.mirror_pad", fusion=Fusion.INJECTIVE):
    """Pad with the mirror image of the data. "SYMMETRIC" repeats the edge, "REFLECT" does not."""

    examples = (
        Example("f32[n, 3]", pad_width=((1, 0), (2, 3)), result="f32[n+1, 8]"),
        Example("i32[n, 3]", pad_width=((0, 0), (2, 1)), mode="REFLECT", result="i32[n, 6]"),
        Example("f32[2]", pad_width=((3, 0),), error="the mirror image is wide enough"),
    )
    pad_width: tuple[tuple[Dim, ...], ...]
    mode: Literal["SYMMETRIC", "REFLECT"] = "SYMMETRIC"

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        pad = Pad(pad_width=self.pad_width)
        for dim, pair in zip(data.shape, pad.widths(data.rank)):
            rules.at_most(0, dims.minimum(*pair), "no width is negative")
            room = dim if self.mode == "SYMMETRIC" else dims.maximum(dim - 1, 0)
            rules.at_most(dims.maximum(*pair), room, "the mirror image is wide enough")
        return pad.infer(rules, data)

    def follow_layout(self, axes: Axes, *operands: TensorType) -> Relayout:
        return Relayout(self.replace(pad_width=[self.pad_width[a] for a in axes]), [axes], [axes])

    def decompose(self, relay: Ops, data: Term) -> Term:
        if self.mode == "REFLECT":
            return relay.nn.pad(data, self.pad_width, pad_mode="reflect")
        for axis, (before, after) in enumerate(self.pad_width):
            if before != 0 or after != 0:
                size = data.shape[axis]
                head, tail = (
                    relay.reverse(relay.strided_slice(data, *span, axes=axis), axis)
                    for span in ((0, before), (size - after, size))
                )
                parts = [head] * (before != 0) + [data] + [tail] * (after != 0)
                data = relay.concatenate(parts, axis)
        return data


class Dilate(OpDef, name="nn.dilate", fusion=Fusion.INJECTIVE):
    """Set the elements `strides` apart, with `dilation_value` between them."""

    operands = (Operand("data", NUMBER),)
    examples = (
        Example("f32[n, 3]", strides=(1, 2), dilation_value=1.5, result="f32[n, 5]"),
        Example("i32[n]", strides=3, result="i32[max(3*n-2, 0)]"),
        Example("f32[2, 3]", strides=2, error="for each of 2 axes"),
    )
    strides: tuple[int, ...] = (1, 1)
    dilation_value: float = 0.0

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        if len(self.strides) != data.rank or min(self.strides, default=1) < 1:
            raise Error(f"needs a stride of 1 or more for each of {data.rank} axes")
        pairs = zip(data.shape, self.strides)
        return data.with_shape(dims.maximum((dim - 1) * stride + 1, 0) for dim, stride in pairs)

    def decompose(self, relay: Ops, data: Term) -> Term:
        fill = filler(relay, self.dilation_value, data.dtype)
        for axis, stride in enumerate(self.strides):
            if stride > 1:
                column, size = relay.expand_dims(data, axis + 1), data.shape[axis] * stride
                runs = relay.nn.pad(column, pad_value=fill, pads=(0, stride - 1), axes=axis + 1)
                runs = runs.reshape(replace_dims(data.shape, axis, size))
                data = relay.strided_slice(runs, 0, 1 - stride, axes=axis)
        return data
