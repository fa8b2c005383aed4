"""Structural equality: the same graph, whatever its names and the order of its pure ops."""

from collections.abc import Iterable

from xdsl.dialects.builtin import DictionaryAttr, ModuleOp, SymbolRefAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, BlockArgument, Operation, OpResult, SSAValue
from xdsl.traits import is_side_effect_free

from xrelay.analysis.uses import reads
from xrelay.dialects import dims, functions
from xrelay.dialects.captures import CAPTURES
from xrelay.dialects.dims import Dim
from xrelay.dialects.errors import Error
from xrelay.dialects.graphs import postorder
from xrelay.dialects.ir.attributes import LiteralAttr, substitute_literal
from xrelay.dialects.ir.base import RelayOp
from xrelay.dialects.ir.core import ConstantOp, GuardOp
from xrelay.dialects.ir.types import substitute_type
from xrelay.dialects.process import nesting_room, paused_collector

_NAMES = (functions.INPUTS, functions.OUTPUTS, CAPTURES)


def structurally_equal(a: Operation, b: Operation) -> bool:
    """Whether two modules or two functions are the same graph.

    It sees sharing, types, attributes and constant data. It ignores locations, the names of values
    and of data-dependent dims, and the order of ops without effects. As in Relay, a constant is
    its data, wherever and however often that is written. A function is compared with the functions
    that it calls, whatever their names.
    """
    with nesting_room(), paused_collector():
        return _Listing(a).entries == _Listing(b).entries


class _Listing:
    """A description of every op, in an order that the graph alone decides."""

    def __init__(self, root: Operation) -> None:
        self._functions: list[FuncOp] = []
        self._indices: dict[FuncOp, int] = {}
        self.entries: list[object] = []
        if isinstance(root, ModuleOp):
            ops = list(root.ops)
            self.entries += [(op.name, op.properties) for op in ops if not isinstance(op, FuncOp)]
            found = [op for op in ops if isinstance(op, FuncOp)]
            roots = sorted(found, key=lambda f: (f.sym_name.data != "main", f.sym_name.data))
        elif isinstance(root, FuncOp):
            roots = [root]
        else:
            raise Error(f"expected a module or a function to compare, got {type(root).__name__}")
        done = 0
        for function in roots:
            self._index(function)
            while done < len(self._functions):
                self._function(self._functions[done])
                done += 1

    def _index(self, function: FuncOp) -> int:
        if function not in self._indices:
            self._indices[function] = len(self._functions)
            self._functions.append(function)
        return self._indices[function]

    def _function(self, function: FuncOp) -> None:
        self._values: dict[SSAValue, int] = {}
        self._constants: dict[SSAValue, object] = {}
        self._locals: dict[str, Dim] = {}
        self.entries.append(_unnamed(function))
        for block in function.body.blocks:
            self._block(block)

    def _block(self, block: Block) -> None:
        self._define(block.args)
        ops, visited = list(block.ops), set[Operation]()
        first = {str(op.condition): op for op in reversed(ops) if isinstance(op, GuardOp)}
        guards = [first[condition] for condition in sorted(first)]
        visited.update({op for op in ops if isinstance(op, GuardOp)}.difference(guards))
        ordered = [
            op for op in ops[:-1] if not (isinstance(op, GuardOp) or is_side_effect_free(op))
        ]

        def sources(op: Operation) -> list[Operation]:
            return [v.op for v in reads(op) if isinstance(v, OpResult) and v.op.parent is block]

        # Dead ops come last, in the order that they stand.
        for op in postorder((*ordered, *ops[-1:], *guards, *reversed(ops)), sources, visited):
            self._op(op)

    def _op(self, op: Operation) -> None:
        if isinstance(op, ConstantOp) and op.results[0].first_use is not None:
            self._constants[op.results[0]] = op.weights, _unnamed(op)
            return
        for region in op.regions:
            for block in region.blocks:
                self._block(block)
        for local, _ in op.binds if isinstance(op, RelayOp) else ():
            self._locals[str(local)] = dims.symbol(f"?{len(self._locals)}")
        properties = {name: self._property(op, value) for name, value in op.properties.items()}
        operands = tuple(
            self._constants.get(value) or self._values.get(value) for value in op.operands
        )
        self.entries.append((op.name, operands, properties, _unnamed(op)))
        self._define(op.results)

    def _property(self, op: Operation, value: Attribute) -> object:
        if isinstance(value, SymbolRefAttr) and isinstance(op, RelayOp):
            module = functions.enclosing_module(op)
            target = functions.find_function(module, value.root_reference.data)
            return value if target is None else self._index(target)
        if isinstance(value, LiteralAttr) and self._locals:
            return LiteralAttr(substitute_literal(value.data, self._locals))
        if isinstance(value, DictionaryAttr):  # the type arguments of a call
            return {name: self._property(op, each) for name, each in value.data.items()}
        return substitute_type(value, self._locals)

    def _define(self, values: Iterable[OpResult | BlockArgument]) -> None:
        for value in values:
            self._values[value] = len(self._values)
            self.entries.append(substitute_type(value.type, self._locals))


def _unnamed(op: Operation) -> dict[str, Attribute]:
    """The op's attributes, but for those that only name values."""
    return {key: value for key, value in op.attributes.items() if key not in _NAMES}
