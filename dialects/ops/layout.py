"""Changes of layout, such as NCHW to NHWC or to NCHW4c."""

import re

from xrelay.dialects.decomposition import Ops, Term
from xrelay.dialects.definition import Example
from xrelay.dialects.dims import Dim, Shape
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.ops.movement import Movement

_AXIS = re.compile(r"([A-Z])|([1-9][0-9]{0,8})([a-z])")

Layout = dict[str, int]
"""The letters in order. A small one has its size, and is the inner part of its capital's axis."""


def parse_layout(text: str) -> Layout:
    found = _AXIS.findall(text)
    layout = {outer or inner: int(size or 0) for outer, size, inner in found}
    well_formed = "".join(map("".join, found)) == text and len(layout) == len(found)
    if not well_formed or any(letter.upper() not in layout for letter in layout):
        raise Error(f"'{text}' is not a layout such as NCHW or NCHW4c")
    return layout


class LayoutTransform(Movement, name="layout_transform"):
    """Rearrange the data from `src_layout` to `dst_layout`.

    In NCHW4c, channel `c` lies at `c // 4` on the axis C, and at `c % 4` on the last axis.
    """

    examples = (
        Example("f32[n, c, h, 2]", src_layout="NCHW", dst_layout="NHWC", result="f32[n, h, 2, c]"),
        Example("f32[n, 8, w]", src_layout="NCW", dst_layout="NCW4c", result="f32[n, 2, w, 4]"),
        Example("f32[o, 3, 4]", src_layout="OI4i", dst_layout="IO2i", result="f32[6, o, 2]"),
        Example("f32[n, 6]", src_layout="NC", dst_layout="NC4c", error="divides its axis"),
        Example("f32[n, 6]", src_layout="NC", dst_layout="NW", error="the same axes"),
    )
    src_layout: str
    dst_layout: str

    def layouts(self) -> tuple[Layout, Layout]:
        source, target = parse_layout(self.src_layout), parse_layout(self.dst_layout)
        if set(map(str.upper, source)) != set(map(str.upper, target)):
            raise Error(f"'{self.src_layout}' and '{self.dst_layout}' must have the same axes")
        return source, target

    def sizes(self, rules: ShapeRules, shape: Shape) -> dict[str, Dim]:
        """The size of each axis of the result, by its letter."""
        source, target = self.layouts()
        if len(shape) != len(source):
            raise Error(f"layout '{self.src_layout}' does not fit a tensor of rank {len(shape)}")
        old = dict(zip(source, shape))
        for letter in filter(str.islower, source):
            rules.equal(old[letter], source[letter], "a split axis has the size in its layout")
        new: dict[str, Dim] = dict(target)
        for letter in filter(str.isupper, target):
            whole, factor = (
                old[letter] * source.get(letter.lower(), 1),
                target.get(letter.lower(), 1),
            )
            new[letter] = rules.divide(whole, factor, "the factor of a split divides its axis")
        return new

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        return data.with_shape(self.sizes(rules, data.shape).values())

    def decompose(self, relay: Ops, data: Term) -> Term:
        """Bring each inner part next to its axis, split again, and move the parts into place."""
        source, target = (list(layout) for layout in self.layouts())
        old, new = (sorted(each, key=lambda c: (c.upper(), c)) for each in (source, target))
        if all(map(str.isupper, old + new)):
            return data.transpose([source.index(c) for c in target])
        sizes = self.sizes(ShapeRules(conditional=True), data.shape)
        split = data.transpose([source.index(c) for c in old]).reshape(tuple(sizes[c] for c in new))
        return split.transpose([new.index(c) for c in target])
