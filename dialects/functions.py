"""Functions: `func.func`, with the attributes that the dialect puts on it.

A function is closed, and generic in the symbols and type variables of its parameters.

| attribute | meaning |
|---|---|
| `relay.inputs`, `relay.outputs` | the names that the source model gave them |
| `relay.declared` | the parameter types as written, where inference has since refined them |
| `relay.states` | the initial values of the last parameters, which are states; see `state.py` |
| `relay.usual_sizes` | the sizes that the source model gives some symbols until it is resized |
| `relay.dims` | symbols that no parameter shows as a bare dim, so that each call passes them |
| `relay.lazy` | the function may never run, so a requirement that cannot hold is a failing guard |
| `relay.composite`, `relay.compiler` | the pattern or the target that it was outlined for |
| `relay.captures` | the parameters of a composite that its pattern named; see `captures.py` |
| `relay.primitive` | `fuse-ops` made it |
| `relay.partitioned_from` | the ops that a pattern matched, as Relay lists them: `add_nn.relu_` |
| `relay.shape_of` | it is the shape function of the function with this name, and holds no tensor |
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import count
from typing import Any, TypeGuard

from xdsl.dialects.builtin import (
    ArrayAttr,
    DictionaryAttr,
    FunctionType,
    IntegerAttr,
    ModuleOp,
    StringAttr,
    SymbolRefAttr,
)
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from xrelay.dialects.errors import Error, suggestion
from xrelay.dialects.graphs import postorder
from xrelay.dialects.ir.types import symbols_shown
from xrelay.dialects.ir.xdsl_internals import (
    add_body,
    append_ops,
    new_op,
    new_string,
    operands_of,
    ops_of,
    type_of,
)

COMPOSITE = "relay.composite"
COMPILER = "relay.compiler"
PRIMITIVE = "relay.primitive"
PARTITIONED_FROM = "relay.partitioned_from"
MARKS = frozenset((COMPOSITE, COMPILER, PRIMITIVE, PARTITIONED_FROM))
"""The attributes by which an outlined function is known."""
INPUTS = "relay.inputs"
OUTPUTS = "relay.outputs"
DECLARED = "relay.declared"
USUAL_SIZES = "relay.usual_sizes"
DIMS = "relay.dims"
LAZY = "relay.lazy"
SHAPE_OF = "relay.shape_of"
_CLOSED = MARKS | {SHAPE_OF}
_PRIVATE = StringAttr("private")
_TABLE = "_relay_functions"

CallGraph = Mapping[FuncOp, list[FuncOp]]


def functions(module: ModuleOp) -> Iterator[FuncOp]:
    """The functions of the program, which leaves out shape functions."""
    ops = ops_of(module.body.block)
    return (op for op in ops if type(op) is FuncOp and SHAPE_OF not in op.attributes)


def is_outlined(function: FuncOp) -> bool:
    return not MARKS.isdisjoint(function.attributes)


def is_open(op: Operation) -> TypeGuard[FuncOp]:
    """Whether it is a function that passes may look into: no pattern or target has claimed it."""
    return type(op) is FuncOp and _CLOSED.isdisjoint(op.attributes)


def open_functions(module: ModuleOp) -> list[FuncOp]:
    return [op for op in ops_of(module.body.block) if is_open(op)]


def blocks_of(function: FuncOp) -> list[Block]:
    """The function's blocks, each after those that it holds."""
    blocks = list(function.body.blocks)
    for block in blocks:
        holders = [op for op in ops_of(block) if op.regions]
        blocks += [inner for op in holders for region in op.regions for inner in region.blocks]
    return blocks[::-1]


def open_blocks(module: ModuleOp) -> Iterator[Block]:
    """The blocks that are not yet inside a composite or a region."""
    return (block for function in open_functions(module) for block in blocks_of(function))


def require_module(given: object) -> None:
    if not isinstance(given, ModuleOp):
        found = type(given).__name__
        raise Error(f"expected a module, as xrelay.load and relay.trace give, got {found}")


def require_body(function: FuncOp) -> None:
    if not function.body.blocks:
        raise Error(f"@{name_of(function)} has no body; a saved executable keeps none for a region")


def erase_shape_functions(module: ModuleOp) -> bool:
    """Returns whether the module had any."""
    found = [op for op in ops_of(module.body.block) if SHAPE_OF in op.attributes]
    for op in found:
        module.body.block.erase_op(op)
    return bool(found)


def references(user: Operation) -> list[FuncOp]:
    """The functions that a function, or an op in one, calls or takes as values."""
    module = enclosing_module(user)
    names = {
        value.root_reference.data: None
        for op in user.walk()
        for value in op.properties.values()
        if isinstance(value, SymbolRefAttr)
    }
    return [found for name in names if (found := find_function(module, name)) is not None]


def callees_first(roots: Iterable[FuncOp]) -> dict[FuncOp, list[FuncOp]]:
    """The `references` of all that the roots reach. Recursion aside, each follows its callees."""
    callees = cache(references)
    return {function: callees(function) for function in postorder(roots, callees)}


def _table(module: ModuleOp) -> dict[str, FuncOp]:
    """The module's functions by name, as last seen. A clone does not inherit the table."""
    return vars(module).setdefault(_TABLE, {})


def find_function(module: ModuleOp, name: str) -> FuncOp | None:
    """A hit takes constant time. A miss scans the module."""
    table = _table(module)
    found = table.get(name)
    if found is None or _holder(found) is not module or name_of(found) != name:
        table.clear()
        table.update((op.sym_name.data, op) for op in module.ops if isinstance(op, FuncOp))
        found = table.get(name)
    return found


def get_function(module: ModuleOp, name: str = "main") -> FuncOp:
    require_module(module)
    found = find_function(module, name)
    if found is None:
        raise Error(f"the module has no function @{name}{suggestion(name, _table(module))}")
    return found


def function_seen_from(op: Operation, name: str) -> FuncOp:
    """`get_function` in the op's module, with the usual case in few steps: every call asks it."""
    module: Any = op
    try:
        while type(module) is not ModuleOp:
            module = module.parent.parent.parent
        found = module.__dict__[_TABLE][name]
        if found.parent.parent.parent is module and name_of(found) == name:
            return found
    except (AttributeError, KeyError):
        pass
    return get_function(enclosing_module(op), name)


def add_function(module: ModuleOp, name: str, parameters: Sequence[Attribute]) -> FuncOp:
    """Append a function with an empty body. It gets a number after its name if that is taken."""
    function = new_function(module, next(unused_names(module, name)), Block(arg_types=parameters))
    append_ops(module.body.block, (function,))
    return function


def unused_names(module: ModuleOp, stem: str, always_numbered: bool = False) -> Iterator[str]:
    """Names for new functions: `stem`, `stem_1` and so on, or else from `stem_0`."""
    table, top = _table(module), module.regions[0].block
    last = top.last_op
    if type(last) is not FuncOp or table.get(name_of(last)) is not last:
        find_function(module, "")  # a miss, which brings the table up to date

    def spelt(number: int) -> str:
        return f"{stem}_{number}" if number or always_numbered else stem

    def is_free(number: int) -> bool:
        return (found := table.get(spelt(number))) is None or found.parent is not top

    end = 0  # the numbers in use are skipped by doubling and halving, since there may be thousands
    while not is_free(end):
        end = 2 * end + 1
    first = bisect_left(range(end), True, end // 2, key=is_free)
    return map(spelt, filter(is_free, count(first)))


def new_function(module: ModuleOp, name: str, body: Block) -> FuncOp:
    """A function to be inserted into the module. The block is empty or ends in its return."""
    function = new_op(FuncOp, {"sym_name": new_string(name), "function_type": _type_of(body)})
    if name != "main":
        function.properties["sym_visibility"] = _PRIVATE
    add_body(function, body)
    _table(module)[name] = function
    return function


def name_of(function: Any) -> str:
    """`sym_name.data`, without the cost of xDSL's accessor."""
    return function.properties["sym_name"].data


def signature_of(function: Any) -> FunctionType:
    """`function_type`, without the cost of xDSL's accessor."""
    return function.properties["function_type"]


def finish_function(function: FuncOp, results: Sequence[SSAValue]) -> None:
    function.body.block.add_op(ReturnOp.create(operands=results))
    update_signature(function)


def update_signature(function: FuncOp) -> None:
    """Make the function's type that of its parameters and returned values."""
    function.function_type = _type_of(function.body.block)


def _type_of(body: Block) -> FunctionType:
    last = body.last_op
    results = tuple(map(type_of, operands_of(last))) if last else ()
    return _function_type(tuple(map(type_of, body.args)), results)


@lru_cache(maxsize=4096)
def _function_type(inputs: tuple[Attribute, ...], outputs: tuple[Attribute, ...]) -> FunctionType:
    return FunctionType.from_lists(inputs, outputs)


def returned(block: Block) -> Sequence[SSAValue]:
    """The operands of the block's terminator."""
    return block.last_op.operands if block.last_op else ()


def _holder(op: Operation) -> Operation | None:
    """`op.parent_op()` in one step, since every look-up of a callee takes three."""
    region = None if op.parent is None else op.parent.parent
    return None if region is None else region.parent


def enclosing_function(op: Operation | None) -> FuncOp:
    while op is not None and type(op) is not FuncOp:
        op = _holder(op)
    if type(op) is not FuncOp:
        raise Error("must be inside a function")
    return op


def enclosing_module(op: Operation) -> ModuleOp:
    module = _holder(enclosing_function(op))
    if type(module) is not ModuleOp:
        raise Error("must be inside a module")
    return module


def string_attribute(op: Operation, name: str) -> str | None:
    found = op.attributes.get(name)
    return found.data if isinstance(found, StringAttr) else None


def get_names(function: FuncOp, attribute: str) -> list[str]:
    found = function.attributes.get(attribute)
    items = found.data if isinstance(found, ArrayAttr) else ()
    return [item.data for item in items if isinstance(item, StringAttr)]


def set_names(function: FuncOp, attribute: str, names: Iterable[str]) -> None:
    function.attributes.pop(attribute, None)
    if items := [StringAttr(name) for name in names]:
        function.attributes[attribute] = ArrayAttr(items)


def input_names(function: FuncOp) -> list[str]:
    args = function.body.block.args
    return get_names(function, INPUTS) or [arg.name_hint or f"arg{arg.index}" for arg in args]


def output_names(function: FuncOp) -> list[str]:
    count = len(function.function_type.outputs)
    return get_names(function, OUTPUTS) or [f"output{index}" for index in range(count)]


def name_inputs(function: FuncOp, names: Sequence[str]) -> None:
    set_names(function, INPUTS, names)
    for arg, name in zip(function.body.block.args, names):
        if name.isascii() and name.isidentifier():
            arg.name_hint = name


def declared_types(function: FuncOp) -> Sequence[Attribute]:
    """The parameter types that arguments are checked against, and that bind the symbols."""
    declared = function.attributes.get(DECLARED)
    return declared.data if isinstance(declared, ArrayAttr) else function.function_type.inputs.data


def parameter_symbols(function: FuncOp) -> list[str]:
    """All symbols that are bound when the function starts."""
    return list(dict.fromkeys(symbols_shown(declared_types(function)) + get_names(function, DIMS)))


def usual_sizes(function: FuncOp) -> dict[str, int]:
    """The sizes that the source model gave to symbols that the parameters still have."""
    found = function.attributes.get(USUAL_SIZES)
    if not isinstance(found, DictionaryAttr):
        return {}
    sizes = ((name, found.data.get(name)) for name in parameter_symbols(function))
    return {name: size.value.data for name, size in sizes if isinstance(size, IntegerAttr)}


def set_usual_sizes(function: FuncOp, sizes: Mapping[str, int]) -> None:
    if sizes:
        entries = {name: IntegerAttr(size, 64) for name, size in sizes.items()}
        function.attributes[USUAL_SIZES] = DictionaryAttr(entries)
