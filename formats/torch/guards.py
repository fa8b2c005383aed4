"""What an export assumed of its inputs' sizes, from Python's text. The text is never evaluated."""

import ast
import re
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Any, NamedTuple

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim, Relation
from xrelay.formats.torch.program import Meta, Program
from xrelay.formats.torch.sizes import UNREADABLE, as_dim, as_relation, calculate

_LAYOUT = re.compile(r"\.(stride|storage_offset)\(")
"""No value depends on an input's layout."""
_SCALING = {"Add", "Sub", "Mod", "USub", "abs", "max", "min", "float", "sym_float"}
"""These give `k` times as much for `k` times their operands."""
_COMPARING = {"Eq", "NotEq", "Lt", "LtE", "Gt", "GtE", "FloorDiv"}
"""And these give the same."""


class _Float(NamedTuple):
    """A float as a fraction of two dims."""

    above: Dim
    below: Dim
    """The denominator, which is not negative."""


class Guards:
    """Reads a program's guards, in PyTorch's symbols."""

    def __init__(self, program: Program) -> None:
        metas = {name: program.graph.metas.get(name, Meta("")) for name in program.graph.inputs}
        inputs = {name: m.size if m.shape is None else m.shape for name, m in metas.items()}
        by_position = {f"flat_args_{i}": inputs.get(n) for i, n in enumerate(program.arguments)}
        self._inputs, self._hints = by_position | inputs, program.hints

    def relations(self, text: str) -> list[Relation]:
        """What dims cannot express holds for the sizes of the example, if for no others."""
        if _LAYOUT.search(text):
            return []
        try:
            tree = ast.parse(text, mode="eval").body
        except SyntaxError:
            raise ValueError(f"a guard is not Python: {text[:80]!r}") from None
        with suppress(*UNREADABLE):
            return [as_relation(self._read(tree))]
        sizes = [size for each in ast.walk(tree) if (size := self._size(each)) is not None]
        pinned, hints = dims.symbols_of(sizes), self._hints.items()
        return [
            Relation(dim, "==", size) for dim, size in hints if dims.symbols_of([dim]) <= pinned
        ]

    def _size(self, tree: ast.AST) -> Dim | None:
        """Such as `L['x'].size()[0]`, or `L['n']`."""
        match tree:
            case ast.Subscript(ast.Call(ast.Attribute(path, "size")), ast.Constant(int(axis))):
                shape = self._input(path)
                return shape[axis] if isinstance(shape, tuple) else None
        number = self._input(tree)
        return None if isinstance(number, tuple) else number

    def _input(self, path: ast.AST) -> Any:
        """Export calls `L['Batch']['token-ids'][0]` `batch_token_ids_0`."""
        root, *keys = _keys(path)
        name = re.sub("[^a-z0-9]", "_", "_".join(keys).lower())
        return self._inputs.get(name) if root == "L" else None

    def _read(self, tree: ast.expr) -> Any:
        if (size := self._size(tree)) is not None:
            return size
        match tree:
            case ast.Constant(int(number)):
                return number
            case ast.Constant(float(number)):
                return _Float(*Fraction(number).limit_denominator().as_integer_ratio())
            case ast.Call(ast.Name(name) | ast.Attribute(_, name), operands):
                pass
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                name, operands = type(op).__name__, [left, right]
            case ast.UnaryOp(op, operand):
                name, operands = type(op).__name__, [operand]
            case ast.BoolOp(op, operands):
                name = type(op).__name__
            case _:
                raise ValueError(tree)
        values = list(map(self._read, operands))
        if name == "Div" or name.endswith("float") or _Float in map(type, values):
            floats = [each if type(each) is _Float else _Float(as_dim(each), 1) for each in values]
            return _calculate_floats(name, floats)
        return calculate(name, *values)


def _keys(path: ast.AST) -> list[str]:
    match path:
        case ast.Subscript(outer, ast.Constant(key)) | ast.Attribute(outer, key):
            return [*_keys(outer), str(key)]
    return [path.id if isinstance(path, ast.Name) else ""]


def _calculate_floats(name: str, floats: Sequence[_Float]) -> _Float | Dim | Relation:
    (a, b), (c, d) = floats[0], floats[-1]
    if name == "Mult":
        return _Float(a * c, b * d)
    if name == "Div":
        sign = dims.select(Relation(0, "<=", c), 1, -1)
        return _Float(a * d * sign, b * c * sign)
    if name in ("floor", "ceil", "trunc", "int"):
        down, up = dims.floordiv(a, b), dims.ceildiv(a, b)
        return {"floor": down, "ceil": up}.get(name, dims.select(Relation(0, "<=", a), down, up))
    if name not in _SCALING | _COMPARING or len(floats) > 2:
        raise ValueError(name)
    operands, below = ([a], b) if len(floats) == 1 else ([a * d, c * b], b * d)
    result = a if name.endswith("float") else calculate(name, *operands)
    return _Float(as_dim(result), below) if name in _SCALING else result
