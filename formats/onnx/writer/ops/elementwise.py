"""Element-wise ops."""

from typing import Any

from xrelay.dialects.definition import OpDef
from xrelay.dialects.dtypes import FLOAT, SIGNED, UNSIGNED, bit_width, largest_finite
from xrelay.dialects.ops.elementwise import Cast, Clip, Reinterpret, Round
from xrelay.formats.onnx.tensors import element_code
from xrelay.formats.onnx.writer import integers
from xrelay.formats.onnx.writer.graph import Tensor
from xrelay.formats.onnx.writer.site import Site, exports, twin

twin("copy", "Identity")
twin("isinf", "IsInf")
twin("maximum", "Max")
twin("minimum", "Min")
twin("nn.hard_sigmoid", "HardSigmoid", alpha="alpha", beta="beta")
twin("nn.hard_swish", "HardSwish")


@exports("power")
def power(site: Site, spec: OpDef, base: Tensor, exponent: Tensor) -> Tensor:
    if base.dtype in FLOAT:
        return site.op("Pow", base, exponent)
    return integers.power(site, base, exponent)


@exports("negative")
def negative(site: Site, spec: OpDef, x: Tensor) -> Tensor:
    return 0 - x if x.dtype in UNSIGNED else site.op("Neg", x)


@exports("nn.relu")
def relu(site: Site, spec: OpDef, x: Tensor) -> Tensor:
    return x if x.dtype in UNSIGNED else site.op("Relu", x)


@exports("round")
def round_(site: Site, spec: Round, x: Tensor) -> Tensor:
    if spec.ties == "even":
        return site.op("Round", x)
    size = site.op("Abs", x)
    whole = site.op("Floor", size)
    return site.where(size - whole < 0.5, whole, whole + 1) * site.op("Sign", x)


@exports("clip")
def clip(site: Site, spec: Clip, x: Tensor) -> Tensor:
    """Both limits are stated, since a missing one would be the largest finite float."""
    return site.op("Clip", x, *spec.limits(x.dtype))


@exports("cast")
def cast(site: Site, spec: Cast, x: Tensor) -> Tensor:
    options: dict[str, Any] = {}
    if spec.dtype.startswith("float8"):
        options["saturate"] = spec.saturate
    elif spec.saturate and spec.dtype in FLOAT:
        largest = largest_finite(spec.dtype)
        x = site.op("Clip", x.cast("float64"), -largest, largest)
    if spec.dtype == "float8_e8m0fnu":
        options["round_mode"] = spec.rounding
    return site.graph.node("Cast", [x], [spec.dtype], to=element_code(spec.dtype), **options)[0]


@exports("reinterpret")
def reinterpret(site: Site, spec: Reinterpret, x: Tensor) -> Tensor:
    return site.op("BitCast", x, dtypes=[spec.dtype], to=element_code(spec.dtype))


@exports("mod")
def mod(site: Site, spec: OpDef, a: Tensor, b: Tensor) -> Tensor:
    """Runtimes take the `fmod` of integers through a double, which rounds the large ones."""
    return site.op("Mod", a, b, fmod=1) if a.dtype in FLOAT else a - a / b * b


@exports("floor_mod")
def floor_mod(site: Site, spec: OpDef, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype not in FLOAT:
        return site.op("Mod", a, b)
    rest = site.op("Mod", a, b, fmod=1)
    return site.where(site.op("Sign", rest) * site.op("Sign", b) < 0, rest + b, rest)


@exports("floor_divide")
def floor_divide(site: Site, spec: OpDef, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype in FLOAT:
        return site.op("Floor", a / b)
    quotient = a / b
    if a.dtype in UNSIGNED:
        return quotient
    rounded_up = site.op("Sign", a - quotient * b) * site.op("Sign", b) < 0
    return quotient - rounded_up.cast(quotient.dtype)


@exports("left_shift", "right_shift")
def shift(site: Site, spec: OpDef, a: Tensor, b: Tensor) -> Tensor:
    """ONNX shifts unsigned integers. A negative one shifts right as its complement does."""
    direction = spec.name.removesuffix("_shift").upper()
    if a.dtype not in SIGNED:
        return site.op("BitShift", a, b, direction=direction)
    wide = f"int{max(bit_width(a.dtype), 32)}"
    flip = 0 - (a < 0).cast(wide) if direction == "RIGHT" else None
    bits = a if flip is None else site.op("BitwiseXor", a, flip)
    shifted = site.op("BitShift", bits.cast(f"u{wide}"), b.cast(f"u{wide}"), direction=direction)
    return shifted if flip is None else site.op("BitwiseXor", shifted.cast(wide), flip)
