"""Ops that Relay has and ONNX does not, in terms of those that it does."""

from xrelay.dialects import dims
from xrelay.dialects.ir.shape_rules import pad_rank
from xrelay.dialects.ops import likeness
from xrelay.dialects.ops.upsampling import Upsampler
from xrelay.formats.onnx.writer import integers
from xrelay.formats.onnx.writer.graph import Tensor
from xrelay.formats.onnx.writer.site import Site, exports


@exports("collapse_sum_to")
def collapse_sum_to(site: Site, spec: likeness.CollapseSumTo, x: Tensor) -> Tensor | None:
    """Where only the run tells whether a dim is 1, a slice picks the sum or the data."""
    if not site.supplied:
        return None
    shape, extra = site.argument("shape"), x.rank - site.result.rank
    target = pad_rank(site.result.shape, x.rank)
    for axis, (old, new) in enumerate(zip(x.shape, target)):
        if new == 1:
            x = integers.total(site, x, [axis])
        elif isinstance(new, dims.Expr) and new != old:
            size = site.op("Gather", shape, [axis - extra])
            total = integers.total(site, x, [axis])
            both = site.op("Concat", total.cast(x.dtype), x, axis=axis)
            start = 1 - size.equals(1).cast("int64")
            x = site.op("Slice", both, start, start + size, [axis])
    return site.op("Reshape", x, shape, allowzero=True)


@exports("nn.upsampling", "nn.upsampling3d")
def upsampling(site: Site, spec: Upsampler, x: Tensor) -> Tensor | None:
    if not site.supplied:
        return None
    plain = spec.replace(**dict.fromkeys(spec.runtime, 1.0)).resize(x.shape)
    scales = (site.argument(name, "float64") for name in spec.runtime)
    old = site.vector(plain.size or ()).cast("float64")
    size = site.op("Floor", old * site.op("Concat", *scales, axis=0) + 0.5)
    return site.export(plain, x, size=size.cast("int64").shaped((len(spec.runtime),)))
