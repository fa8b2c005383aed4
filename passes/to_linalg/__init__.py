"""`convert-relay-to-linalg`: from the relay dialect to MLIR's own, on builtin tensors.

`patterns.py` has the rewrite patterns, `ops/` the lowering of each primitive, and `scalars.py` and
`tensors.py` the builders that those are written with. Any other op is lowered as its decomposition.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, UnrealizedConversionCastOp
from xdsl.ir import Attribute, SSAValue

from xrelay.analysis.outlined import regions_of
from xrelay.dialects import dims, functions
from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.errors import Error, suggestion
from xrelay.dialects.ir.base import RelayOp
from xrelay.dialects.ir.core import YieldOp
from xrelay.dialects.ir.types import variables_in
from xrelay.dialects.ir.verify import verify_tensor_ops
from xrelay.dialects.ir.xdsl_internals import cloned
from xrelay.dialects.ops.creation import Dims
from xrelay.dialects.process import nesting_room, paused_collector
from xrelay.passes import pass_class
from xrelay.passes.rewriting import RelayPass
from xrelay.passes.to_linalg import ops
from xrelay.passes.to_linalg.patterns import PATTERNS, Conversion, builtin_types, hidden_dims

__all__ = ["ConvertRelayToLinalg", "ops"]


@dataclass(frozen=True)
class ConvertRelayToLinalg(RelayPass):
    """Lower to `linalg`, `tensor`, `arith`, `math` and `scf` on builtin tensors.

    With `target`, only the regions of that target are lowered, and the host program stays.
    """

    name = "convert-relay-to-linalg"

    target: str = ""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with paused_collector(), nesting_room():
            functions.erase_shape_functions(op)
            self.run(op)

    def run(self, module: ModuleOp) -> None:
        verify_tensor_ops(module)
        if self.target:
            return _convert_regions(module, self.target)
        if not all(map(_is_first_order, functions.callees_first([functions.get_function(module)]))):
            for name in ("partial-eval", "inline"):
                pass_class(name)().apply(Context(), module)
        converted = _converted(module, [functions.get_function(module)], "")
        for op in list(module.ops):
            module.body.block.erase_op(op)
        module.body.block.add_ops(converted.values())
        module.attributes.clear()


def _is_first_order(function: func.FuncOp) -> bool:
    known = (*PATTERNS, YieldOp)
    return not variables_in(function.function_type.inputs) and all(
        isinstance(op, known) for op in function.walk() if isinstance(op, RelayOp)
    )


def _converted(
    module: ModuleOp, entries: Sequence[func.FuncOp], suffix: str
) -> dict[func.FuncOp, func.FuncOp]:
    """The new form of the entries and of all that they call. The module is left as it is."""
    reached = functions.callees_first(entries)
    names = {
        name: next(functions.unused_names(module, name + suffix)) if suffix else name
        for name in map(functions.name_of, reached)
    }
    conversion, converted, is_entry = Conversion(names), {}, set(entries)
    for function in reversed(reached):
        functions.require_body(function)
        module.body.block.add_op(copy := cloned(function))  # its calls look for their callees
        try:
            converted[function] = conversion.function(copy, function in is_entry)
        finally:
            module.body.block.detach_op(copy)
    return converted


def _convert_regions(module: ModuleOp, target: str) -> None:
    found = regions_of(module)
    regions = [region for name, region in found if name == target]
    if not regions:
        hint = suggestion(target, (name for name, _ in found)) or "; partition the module first"
        raise Error(f"the module has no region of target '{target}'{hint}")
    converted = _converted(module, regions, "_linalg")
    module.body.block.add_ops(converted.values())
    for region in regions:
        _forward(region, converted[region])
    inner = converted.keys() - set(regions)
    in_use = functions.callees_first(f for f in functions.functions(module) if f not in inner)
    for function in inner.difference(in_use):
        module.body.block.erase_op(function)


def _forward(region: func.FuncOp, new: func.FuncOp) -> None:
    """Make the region call its new form. It keeps its signature, and so its callers are valid."""
    block = region.body.block
    for op in reversed(list(block.ops)):
        block.erase_op(op)

    def cast(values: Sequence[SSAValue], types: Iterable[Attribute]) -> Sequence[SSAValue]:
        block.add_op(op := UnrealizedConversionCastOp.get(values, list(types)))
        return op.results

    sizes = (Dims(values=(dims.symbol(name),), shape=()) for name in hidden_dims(region))
    args = cast([*block.args, *map(Builder(block).emit, sizes)], new.function_type.inputs)
    outputs = region.function_type.outputs.data
    block.add_op(call := func.CallOp(functions.name_of(new), args, builtin_types(outputs)))
    block.add_op(func.ReturnOp(*cast(call.results, outputs)))
