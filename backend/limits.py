"""Limits on an op's types and attributes, stated as data, that explain their own refusals."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from xrelay.analysis.attributes import PER_AXIS, implied_attributes
from xrelay.dialects import dims
from xrelay.dialects.definition import OpDef
from xrelay.dialects.dtypes import numpy_dtype
from xrelay.dialects.errors import Error, suggestion
from xrelay.dialects.ir.syntax import Runtime
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import tensor_type

STATIC_ONLY = "static shapes only"
TYPE_KEYS = ("dtypes", "min_rank", "max_rank", "static_shapes")
_BOUNDS = ("min", "max", "one_of")


class _Bound(NamedTuple):
    attribute: str
    kind: str
    limit: Any


class Limits:
    """What a target allows of one op, or of any op if `definition` is None.

    Each entry is one of `TYPE_KEYS`, or an attribute with its value or a table of `_BOUNDS`.
    """

    def __init__(
        self, target: str, definition: type[OpDef] | None, entries: Mapping[str, Any]
    ) -> None:
        self._target = target
        self._dtypes = _dtypes(entries.get("dtypes"))
        self._min_rank = _typed(entries, "min_rank", 0)
        self._max_rank = _typed(entries, "max_rank", 1 << 31)
        self.static_shapes = _typed(entries, "static_shapes", False)
        self._bounds: list[_Bound] = []
        for key, given in entries.items():
            if key not in TYPE_KEYS and definition is not None:
                if key not in definition.defaults:
                    hint = suggestion(key, [*definition.defaults, *TYPE_KEYS])
                    raise Error(f"{definition.name} has no attribute '{key}'{hint}")
                table = given if isinstance(given, dict) else {"one_of": [given]}
                self._bounds += [_bound(definition, key, *entry) for entry in table.items()]

    def refusal(self, op: TensorOp) -> str | None:
        return self._refusal(op, self._bounds)

    def type_refusal(self, op: TensorOp) -> str | None:
        """By dtypes, ranks and symbolic dims alone, which no change of layout mends."""
        return self._refusal(op, ())

    def _refusal(self, op: TensorOp, bounds: Iterable[_Bound]) -> str | None:
        problem = self._check_types(op)
        for bound in bounds:
            problem = problem or _check_bound(op, bound)
        return problem and f"{problem[0]}, {self._target} allows {problem[1]}"

    def _check_types(self, op: TensorOp) -> tuple[str, str] | None:
        """What the op has, and what is allowed."""
        types = [tensor_type(value) for value in (*op.inputs, *op.results)]
        if types and types[0].rank < self._min_rank:
            return f"rank {types[0].rank}", f"{self._min_rank} or more"
        for each in types:
            if self._dtypes is not None and each.dtype not in self._dtypes:
                return f"dtype {each.dtype}", " or ".join(self._dtypes)
            if each.rank > self._max_rank:
                return f"rank {each.rank}", f"up to {self._max_rank}"
            if self.static_shapes and not dims.is_static(each.shape):
                return f"shape {dims.format_shape(each.shape)}", STATIC_ONLY
        return None


class LimitTable(NamedTuple):
    """The limits of each op, as a target's predicate and as the check of its patterns."""

    general: Limits
    special: Mapping[str, Limits]

    def of(self, op: TensorOp) -> Limits:
        return self.special.get(op.definition.name, self.general)

    def predicate(self, op: TensorOp) -> bool | str:
        return self.of(op).refusal(op) or True

    def check(self, match: Any) -> bool | str:
        answers = (self.predicate(op) for op in match.ops if isinstance(op, TensorOp))
        return next((answer for answer in answers if answer is not True), True)


def _typed(entries: Mapping[str, Any], key: str, default: Any) -> Any:
    value = entries.get(key, default)
    if type(value) is not type(default):
        kind = "true or false" if isinstance(default, bool) else "an integer"
        raise Error(f"'{key}' must be {kind}, got {value!r}")
    return value


def _dtypes(given: Any) -> list[str] | None:
    if given is not None:
        if not given or not isinstance(given, list) or not all(isinstance(x, str) for x in given):
            raise Error(f"'dtypes' must be a list of names such as \"float32\", got {given!r}")
        for name in given:
            numpy_dtype(name)
    return given


def _entries(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, list | tuple) else (value,)


def _bound(definition: type[OpDef], attribute: str, kind: str, limit: Any) -> _Bound:
    where = f"'{attribute}' of {definition.name}"
    if kind not in _BOUNDS:
        raise Error(f"unknown key '{kind}' in the limit on {where}{suggestion(kind, _BOUNDS)}")
    if kind == "one_of":
        options = limit if isinstance(limit, list) else []
        scalars = [x for option in options for x in _entries(option)]
        if not options or not all(isinstance(x, int | float | str) for x in scalars):
            raise Error(f"the limit on {where} must list numbers, strings or lists of them")
    elif limit == [] or not all(type(x) in (int, float) for x in _entries(limit)):
        raise Error(f"'{kind}' in the limit on {where} must be a number or a list of numbers")
    return _Bound(attribute, kind, limit)


def _check_bound(op: TensorOp, bound: _Bound) -> tuple[str, str] | None:
    attribute, kind, limit = bound
    found = _entries(implied_attributes(op).get(attribute, getattr(op.spec, attribute)))

    def stretched(given: Any) -> tuple[Any, ...]:
        """A single limit stands for every entry."""
        entries = _entries(given)
        return entries * len(found) if len(entries) == 1 and found else entries

    if kind == "one_of":
        options = [stretched(option) for option in limit]
        fits = found in options
        allowed = " or ".join(_show(attribute, option) for option in options)
    else:
        ends = stretched(limit)
        low, high = (ends, found) if kind == "min" else (found, ends)
        fits = len(ends) == len(found) and all(map(_proves_at_most, low, high))
        shown = _show(attribute, ends)
        allowed = f"{shown} or more" if kind == "min" else f"up to {shown}"
    label = "kernel" if attribute == "kernel_size" else attribute
    return None if fits else (f"{label} {_show(attribute, found)}", allowed)


def _proves_at_most(a: Any, b: Any) -> bool:
    if isinstance(a, int | float) and isinstance(b, int | float):
        return a <= b
    return isinstance(a, dims.Dim) and isinstance(b, dims.Dim) and dims.proves_le(a, b)


def _show(attribute: str, entries: tuple[Any, ...]) -> str:
    texts = ["set at run time" if isinstance(x, Runtime) else str(x) for x in entries]
    if attribute in PER_AXIS or len(texts) == 1:
        return "x".join(texts)
    return f"[{', '.join(texts)}]"
