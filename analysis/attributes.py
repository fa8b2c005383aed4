"""An op's attributes in full, with what a convolution or a pool leaves implicit spelt out."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from xdsl.dialects.builtin import IntegerAttr, StringAttr, UnitAttr
from xdsl.ir import Attribute, Operation

from xrelay.analysis.relay_names import call_hook
from xrelay.dialects import dims, functions
from xrelay.dialects.definition import OpDef
from xrelay.dialects.dims import Shape
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops.convolution import Convolving
from xrelay.dialects.ops.pooling import Pool
from xrelay.dialects.ops.transposed_convolution import TransposedConvolution
from xrelay.dialects.ops.windows import Windowed, permute, spatial_letters

T = TypeVar("T")

PER_AXIS = ("kernel_size", "pool_size", "strides", "dilation", "output_padding")

FUNCTION_ATTRIBUTES = {
    "Composite": functions.COMPOSITE,
    "Compiler": functions.COMPILER,
    "Primitive": functions.PRIMITIVE,
    "PartitionedFromPattern": functions.PARTITIONED_FROM,
}
"""Our names for the attributes that Relay put on functions."""


def function_attributes(function: Operation) -> dict[str, Any]:
    """Its marks as Python's values, by our names and by Relay's."""

    def plain(found: Attribute) -> Any:
        if isinstance(found, StringAttr):
            return found.data
        if isinstance(found, IntegerAttr):
            return found.value.data
        return 1 if isinstance(found, UnitAttr) else found

    marks = {name: plain(found) for name, found in function.attributes.items()}
    return marks | {
        name: marks[ours] for name, ours in FUNCTION_ATTRIBUTES.items() if ours in marks
    }


def implied_attributes(op: TensorOp) -> dict[str, Any]:
    """The attributes that may be left out or abridged, in full. Some may hold symbolic dims.

    `padding` is all starts, then all ends, and under `auto_pad` it is what that comes to.
    """
    spec = op.spec
    if not isinstance(spec, Windowed):
        return {}
    found: dict[str, Any] = {
        name: spec.per_axis(name, value, 0)
        for name in PER_AXIS
        if (value := getattr(spec, name, None))
    }
    shapes = [tensor_type(each).shape for each in op.inputs]
    letters = spatial_letters(spec.spatial_rank)
    if isinstance(spec, Convolving):
        transposed = isinstance(spec, TransposedConvolution)
        position = [operand.name for operand in spec.operands].index("weight")
        shapes = list(map(permute, (shapes[0], shapes[position]), spec.permutations()))
        weight, layout = shapes[1], spec.data_layout or f"NC{letters}"
        found |= {
            "kernel_size": found.get("kernel_size", weight[2:]),
            "channels": weight[1] * spec.groups if transposed else weight[0],
            "data_layout": layout,
            "kernel_layout": spec.kernel_layout or spec.kernel_letters + letters,
            "out_layout": spec.out_layout or layout,
        }
    elif isinstance(spec, Pool):
        shapes = [permute(shapes[0], spec.permutation)]
        found["layout"] = spec.layout or f"NC{letters}"
    kernel = found.get("kernel_size") or found["pool_size"]
    return found | {"padding": _padding(spec, shapes, kernel)}


def _padding(spec: Windowed, shapes: list[Shape], kernel: tuple[int, ...]) -> Shape:
    """The shapes are those of the data and of any weight, in canonical layout."""
    if isinstance(spec, TransposedConvolution) and (spec.auto_pad or spec.output_shape):
        windows = spec.windows(ShapeRules(conditional=True), *shapes)
    elif spec.auto_pad:
        windows = spec.slide(ShapeRules(conditional=True), shapes[0][2:], kernel)
    else:
        before, after = spec.pads()
        return before + after
    return *(each.before for each in windows), *(each.after for each in windows)


def full_spec(op: TensorOp) -> OpDef:
    """The same op, with each implied attribute stated that does not depend on a symbolic dim."""
    known = {
        name: value
        for name, value in implied_attributes(op).items()
        if isinstance(value, str | int) or (isinstance(value, tuple) and dims.is_static(value))
    }
    return op.spec.replace(**known) if known else op.spec


def ask_in_full(hook: Callable[[T], object], subject: T, ops: Iterable[Operation]) -> Any:
    """Call a user's predicate or check, while each of the ops has its `full_spec`."""
    written = [
        (op, op.properties)
        for op in ops
        if isinstance(op, TensorOp) and issubclass(op.definition, Windowed)
    ]
    try:
        for op, _ in written:
            op.set_spec(full_spec(op))
        return call_hook(hook, subject)
    finally:
        for op, properties in written:
            op.properties = properties
