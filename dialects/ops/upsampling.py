"""Relay's upsampling, which is `image.resize` by other attributes."""

from typing import Any, Literal

from xrelay.dialects.decomposition import Ops, Term
from xrelay.dialects.definition import Example, Fusion, OpDef, Operand
from xrelay.dialects.dims import Expr, Shape
from xrelay.dialects.dtypes import NUMBER
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.layouts import by_layout
from xrelay.dialects.ops.resize import Resize, rounded_product
from xrelay.dialects.ops.windows import spatial_axes

METHODS = {"bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}
"""Relay's older names for the methods of `image.resize`."""


class Upsampler(OpDef, fusion=Fusion.INJECTIVE):
    """`image.resize` to the scaled spatial sizes, each rounded to the nearest."""

    layout: str = ""
    method: Literal["nearest_neighbor", "bilinear", "trilinear", "bicubic", "linear", "cubic"] = (
        "nearest_neighbor"
    )
    rounding_method: Literal["", "round_prefer_ceil"] = ""
    follow_layout = by_layout

    @property
    def mode(self) -> Any:
        """The `coordinate_transformation_mode` of the resize."""
        raise NotImplementedError

    def resize(self, shape: Shape) -> Resize:
        axes = spatial_axes(self.layout, len(shape))
        scales = [getattr(self, each) for each in self.runtime]
        method: Any = METHODS.get(self.method, self.method)
        return Resize(
            size=tuple(map(rounded_product, (shape[axis] for axis in axes), scales)),
            axes=axes,
            method=method,
            coordinate_transformation_mode=self.mode,
            rounding_method=self.rounding_method,
        )

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        return self.resize(data.shape).infer(rules, data)

    def decompose(self, relay: Ops, data: Term) -> Term:
        return relay.apply(self.resize(data.shape), data)


class Upsampling(Upsampler, name="nn.upsampling"):
    """Resize an image by a scale for each of its two spatial axes."""

    operands = (Operand("data", NUMBER, rank=4),)
    examples = (
        Example("f32[n, 2, h, 3]", scale_h=2, scale_w=1.5, result="f32[n, 2, 2*h, 5]"),
        Example("f32[1, 2, 2, c]", scale_h=2, scale_w=2, layout="NHWC", method="bilinear",
                align_corners=True, result="f32[1, 4, 4, c]"),
        Example("f32[1, 1, 2, 2]", scale_h=0, error="above 0"),
    )  # fmt: skip
    runtime = ("scale_h", "scale_w")
    positional = (*runtime, "layout", "method", "align_corners", "rounding_method")
    layout = "NCHW"
    scale_h: float | Expr = 1.0
    scale_w: float | Expr = 1.0
    align_corners: bool = False

    @property
    def mode(self) -> str:
        return "align_corners" if self.align_corners else "asymmetric"


class Upsampling3d(Upsampler, name="nn.upsampling3d"):
    """Resize a volume by a scale for each of its three spatial axes."""

    operands = (Operand("data", NUMBER, rank=5),)
    examples = (
        Example("f32[n, 2, d, 2, 3]", scale_d=2, scale_w=1.5, result="f32[n, 2, 2*d, 2, 5]"),
    )
    runtime = ("scale_d", "scale_h", "scale_w")
    positional = (*runtime, "layout", "method", "coordinate_transformation_mode")
    layout = "NCDHW"
    scale_d: float | Expr = 1.0
    scale_h: float | Expr = 1.0
    scale_w: float | Expr = 1.0
    coordinate_transformation_mode: Literal["half_pixel", "align_corners", "asymmetric"] = (
        "half_pixel"
    )

    @property
    def mode(self) -> str:
        return self.coordinate_transformation_mode
