"""A function's shapes and guards as text, for `xrelay shapes`."""

from collections.abc import Iterator, Sequence

from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation

from xrelay.dialects import dims, functions
from xrelay.dialects.base import RelayOp
from xrelay.dialects.call import CallOp, Instance
from xrelay.dialects.core import ConstantOp, GuardOp
from xrelay.dialects.dims import Dim
from xrelay.dialects.errors import describe, describe_location
from xrelay.dialects.rules import format_condition
from xrelay.dialects.types import describe_type, describe_types

Row = tuple[str, str]


def upper_bounds(function: FuncOp) -> dict[str, Dim]:
    """The upper bound of each data-dependent dim that has one, seen through calls."""
    found: dict[FuncOp, dict[str, Dim]] = {}
    for each in functions.callees_first([function]):
        bounds = found[each] = {}
        for op in each.walk():
            if isinstance(op, RelayOp) and op.binds:
                own = {str(local): bound for local, bound in op.binds if bound is not None}
                if isinstance(op, CallOp):
                    own = _bounds_of_call(op, found.get(op.callee, {}))
                bounds.update(own)
    return found[function]


def _bounds_of_call(call: CallOp, inner: dict[str, Dim]) -> dict[str, Dim]:
    results = Instance()
    for declared, result in zip(call.callee.function_type.outputs, call.results):
        results.learn(declared, result.type)
    sizes = results.sizes | call.instance().sizes
    return {
        str(sizes[name]): dims.substitute(bound, sizes)
        for name, bound in inner.items()
        if str(sizes.get(name)) in call.bound_symbols and dims.symbols_of((bound,)) <= sizes.keys()
    }


def shape_report(function: FuncOp, every_value: bool = False) -> str:
    block, bounds = function.body.block, upper_bounds(function)
    ops = [op for op in function.walk() if isinstance(op, RelayOp)]
    sections = {
        "inputs": _typed(functions.input_names(function), block.arg_types),
        "outputs": _typed(functions.output_names(function), function.function_type.outputs.data),
        "data-dependent dims": [
            (
                f"{local} <= {bounds[str(local)]}" if str(local) in bounds else str(local),
                describe(op),
            )
            for op in ops
            for local, _ in op.binds
        ],
        "guards": [_guard_row(op, block) for op in ops if isinstance(op, GuardOp)],
        "values": list(_value_rows(block, "")) if every_value else [],
    }
    return "\n".join(_section(title, rows) for title, rows in sections.items() if rows)


def _typed(names: Sequence[str], types: Sequence[Attribute]) -> list[Row]:
    return [(name, describe_type(each)) for name, each in zip(names, types)]


def _guard_row(guard: GuardOp, entry: Block) -> Row:
    where = "" if guard.parent is entry else ", if it is reached"
    user = " at ".join(filter(None, (guard.user, describe_location(guard.location))))
    return format_condition(guard.condition), f"{user}: {guard.what}{where}"


def _value_rows(block: Block, indent: str) -> Iterator[Row]:
    op: Operation
    for op in block.ops:
        if op.results and not isinstance(op, ConstantOp):
            yield indent + describe(op), describe_types(op.result_types)
        for region in op.regions:
            yield from _value_rows(region.block, indent + "  ")


def _section(title: str, rows: Sequence[Row]) -> str:
    width = min(max(len(left) for left, _ in rows), 60)
    return "\n".join([f"{title}:", *(f"  {left:<{width}}  {right}" for left, right in rows)])
