"""Relay's dataflow patterns. Each says in which ways it could fit; `search` tries them.

A pattern stands for a value. In callee position, as `is_op("add")` does in `is_op("add")(x, y)`,
it stands for the op that is applied. One pattern object that is used twice binds the same value.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, product
from operator import eq
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, BlockArgument, Operation, OpResult, SSAValue

from xrelay.analysis.expressions import called_function, expression, relay_args, relay_operands
from xrelay.analysis.relay_names import call_hook
from xrelay.dialects import (
    dialect,  # noqa: F401  (it defines the ops that are not tensor ops)
    dims,
)
from xrelay.dialects.dims import Dim
from xrelay.dialects.dtypes import FLOAT, dtype_name
from xrelay.dialects.errors import Error, describe, short_name, suggestion
from xrelay.dialects.ir.base import OPS, RelayOp
from xrelay.dialects.ir.core import constant_array
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import TensorType, describe_type
from xrelay.dialects.language import ApplyOp
from xrelay.dialects.ops import all_definitions
from xrelay.dialects.ops.padding import Pad
from xrelay.dialects.ops.qnn_arithmetic import QnnConcatenate
from xrelay.dialects.other_names import other_name, own_name
from xrelay.patterns.attributes import attribute_complaint, check_attribute_names
from xrelay.patterns.dominators import meetings
from xrelay.patterns.outlining.claims import partition
from xrelay.patterns.part import (
    FAILS,
    FITS,
    Goal,
    Part,
    Progress,
    Repeated,
    Subject,
    Ways,
    checked,
    describe_subject,
    listing,
    objection,
    op_of,
    operands_of,
    parameter_name,
    parts,
)
from xrelay.patterns.search import Check, Match, Mismatch, match

TUPLE, TUPLE_GET_ITEM = "tuple", "project"


class Pattern(Part):
    """Base of all patterns."""

    # Building

    def __call__(self, *args: Pattern | None) -> Pattern:
        """This op applied to operands. `p(None)` takes any operands."""
        return CallPattern(self, None if len(args) == 1 and args[0] is None else args)

    def __or__(self, other: Pattern) -> Pattern:
        return AltPattern(self, other)

    def __add__(self, other: Pattern) -> Pattern:
        return OpPattern("add")(self, other)

    def __sub__(self, other: Pattern) -> Pattern:
        return OpPattern("subtract")(self, other)

    def __mul__(self, other: Pattern) -> Pattern:
        return OpPattern("multiply")(self, other)

    def __truediv__(self, other: Pattern) -> Pattern:
        return OpPattern("divide")(self, other)

    def __getitem__(self, index: int) -> Pattern:
        return TupleGetItemPattern(self, index)

    __iter__ = None  # or Python would iterate for ever through __getitem__

    def optional(self, wrap: Callable[[Pattern], Pattern]) -> Pattern:
        """This pattern, or `wrap` of it. The longer form wins where both fit."""
        return wrap(self) | self

    def named(self, name: str) -> Pattern:
        """The same pattern, whose value a match offers as `match[name]`."""
        pattern = Restricted(self, _no_complaint)
        pattern.name = name
        return pattern

    def where(self, predicate: Callable[[Any], object]) -> Pattern:
        """Only where `predicate` accepts the value. It may return a string to say why not."""
        return Restricted(self, partial(_predicate_complaint, predicate))

    def has_attr(self, attributes: Mapping[str, Any] | None = None, /, **more: Any) -> Pattern:
        """Only ops with these attribute values. A function in place of a value is a predicate."""
        return AttrPattern(self, {**(attributes or {}), **more})

    def has_type(self, expected: Attribute) -> Pattern:
        return TypePattern(self, expected)

    def has_dtype(self, dtype: Any) -> Pattern:
        return DataTypePattern(self, dtype)

    def has_shape(self, shape: Iterable[Dim | str | None]) -> Pattern:
        """A string names a symbolic dim, and None stands for any dim."""
        return ShapePattern(self, shape)

    def dominates(self, parent: Pattern, path: Pattern | None = None) -> Pattern:
        return DominatorPattern(parent, path or WildcardPattern(), self)

    # Using

    def match(self, subject: Any, check: Check | None = None) -> Match | Mismatch:
        return match(self, subject, check)

    def partition(
        self, module: ModuleOp, attrs: Mapping[str, Any] | None = None, check: Check | None = None
    ) -> ModuleOp:
        return partition(self, module, attrs, check)


# The conditions of patterns. They are no closures, so that a pattern pickles.


def _no_complaint(subject: Subject) -> None:
    return None


def _predicate_complaint(predicate: Callable[[Any], object], subject: Subject) -> str | None:
    return objection(call_hook(predicate, expression(subject)), "a predicate")


def _attribute_complaint(wanted: Mapping[str, Any], subject: Subject) -> str | None:
    return attribute_complaint(op_of(subject), wanted)


def _type_complaint(wanted: str, fits: Callable[[Attribute], bool], subject: Subject) -> str | None:
    if isinstance(subject, Operation) and not subject.results:
        return f"expected {wanted}, found no value"
    found = (subject.results[0] if isinstance(subject, Operation) else subject).type
    return None if fits(found) else f"expected {wanted}, found {describe_type(found)}"


def _has_dtype(dtype: str, found: Attribute) -> bool:
    return isinstance(found, TensorType) and found.dtype == dtype


def _has_shape(wanted: Sequence[Dim | None], found: Attribute) -> bool:
    return (
        isinstance(found, TensorType)
        and found.rank == len(wanted)
        and all(a is None or a == b for a, b in zip(wanted, found.shape))
    )


class Leaf(Pattern):
    """A pattern whose value is an input of the match."""

    is_leaf = True


class WildcardPattern(Leaf):
    """Anything."""

    def __init__(self, name: str | None = None) -> None:
        self.name = name

    def redirect_to(self, pattern: Pattern) -> None:
        """Stand for `pattern` from now on. If that contains this wildcard, it is recursive."""
        self.is_leaf = False
        if self in parts(checked(pattern)[0]):
            self.repeated, self.is_recursive = (pattern,), True
        else:
            self.children = (pattern,)

    def ways(self, subject: Subject, search: Progress) -> Ways:
        if self.repeated:
            return ((Repeated(self.repeated[0], subject),),)
        return (((self.children[0], subject),),) if self.children else FITS

    def text(self, depth: int) -> str:
        return self.name or "_"


class VarPattern(Leaf):
    """A parameter, of this name if one is given."""

    def __init__(self, name_hint: str = "") -> None:
        self.name_hint = name_hint

    def ways(self, subject: Subject, search: Progress) -> Ways:
        if not isinstance(subject, BlockArgument):
            return FAILS
        return FITS if not self.name_hint or self.name_hint == parameter_name(subject) else FAILS

    def text(self, depth: int) -> str:
        return f"parameter '{self.name_hint}'" if self.name_hint else "a parameter"


class ConstantPattern(Leaf):
    """A constant. With `value`, one whose elements equal it, rounded to their dtype."""

    binds_constant = True

    def __init__(self, value: Any = None) -> None:
        self.value = value if value is None else np.asarray(value)

    def ways(self, subject: Subject, search: Progress) -> Ways:
        array = constant_array(subject) if isinstance(subject, SSAValue) else None
        if array is None or self.value is None:
            return FAILS if array is None else FITS
        if self.value.ndim and self.value.shape != array.shape:
            return FAILS
        rounds = dtype_name(array.dtype) in FLOAT
        with np.errstate(all="ignore"):
            expected = self.value.astype(array.dtype) if rounds else self.value
        return FITS if np.all(array == expected) else FAILS

    def text(self, depth: int) -> str:
        return "const" if self.value is None else f"const({self.value})"


class OpPattern(Pattern):
    """An op by Relay's name for it. Alone it fits any use of the op."""

    def __init__(self, op_name: str) -> None:
        given = str(op_name).removeprefix("relay.")
        self.op_name = op_name = own_name(given)
        self.other_name = None if given == op_name else given
        self.full_name = f"relay.{op_name}"
        if op_name not in all_definitions() and self.full_name not in OPS:
            raise Error(f"unknown op '{op_name}'{suggestion(op_name, all_definitions())}")
        self.takes_op = True

    def ways(self, subject: Subject, search: Progress) -> Ways:
        op = op_of(subject)
        if op is None or op.name != self.full_name:
            return FAILS
        return FAILS if self.other_name and other_name(op) != self.other_name else FITS

    def op_names(self) -> frozenset[str]:
        return frozenset((self.op_name,))

    def text(self, depth: int) -> str:
        return self.other_name or self.op_name


class AltPattern(Pattern):
    """The first pattern that leads to a match."""

    def __init__(self, *options: Pattern) -> None:
        self.children = checked(*options)
        self.is_function = all(each.is_function for each in options)

    def ways(self, subject: Subject, search: Progress) -> Ways:
        return [((option, subject),) for option in self.children]

    def op_names(self) -> frozenset[str] | None:
        names = [option.op_names() for option in self.children]
        return None if None in names else frozenset().union(*filter(None, names))

    def text(self, depth: int) -> str:
        return f"({' | '.join(option.text(depth) for option in self.children)})"


class Restricted(Pattern):
    """A pattern with a condition: `complain` gives the reason why a subject fails it, or None."""

    def __init__(self, pattern: Pattern, complain: Callable[[Subject], str | None]) -> None:
        self.children, self.complain = checked(pattern), complain
        self.pattern, self.is_function = pattern, pattern.is_function

    def ways(self, subject: Subject, search: Progress) -> Ways:
        # The condition comes second, so that it sees only what the pattern fits.
        return (((self.children[0], subject), (_Condition(self.complain), subject)),)

    def op_names(self) -> frozenset[str] | None:
        return self.children[0].op_names()

    def text(self, depth: int) -> str:
        return self.children[0].text(depth)


class AttrPattern(Restricted):
    def __init__(self, pattern: Pattern, attrs: Mapping[str, Any]) -> None:
        super().__init__(pattern, partial(_attribute_complaint, attrs))
        check_attribute_names(attrs, pattern.op_names())
        self.attrs = attrs


class TypePattern(Restricted):
    def __init__(self, pattern: Pattern, ttype: Attribute) -> None:
        super().__init__(
            pattern, partial(_type_complaint, describe_type(ttype), partial(eq, ttype))
        )
        self.type = ttype


class DataTypePattern(Restricted):
    def __init__(self, pattern: Pattern, dtype: Any) -> None:
        self.dtype = name = dtype_name(dtype)
        super().__init__(pattern, partial(_type_complaint, name, partial(_has_dtype, name)))


class ShapePattern(Restricted):
    def __init__(self, pattern: Pattern, shape: Iterable[Dim | str | None]) -> None:
        self.shape = [dims.symbol(dim) if isinstance(dim, str) else dim for dim in shape]
        wanted = f"shape {dims.format_shape(self.shape)}"
        super().__init__(pattern, partial(_type_complaint, wanted, partial(_has_shape, self.shape)))


class _Condition(Part):
    def __init__(self, complain: Callable[[Subject], str | None]) -> None:
        self.complain, self.reason = complain, None

    def ways(self, subject: Subject, search: Progress) -> Ways:
        self.reason = self.complain(subject)
        return FITS if self.reason is None else FAILS

    def complaint(self, subject: Subject) -> str:
        return f"{describe_subject(subject)}: {self.reason}"

    def text(self, depth: int) -> str:
        return "a condition"


class VariadicPattern(Pattern):
    """Among a call's operands, any number of adjacent ones that each fit a pattern."""

    def __init__(self, each: Pattern, at_least: int = 0) -> None:
        self.repeated, self.at_least = checked(each), at_least

    def ways(self, subject: Subject, search: Progress) -> Ways:
        raise Error("variadic(...) can stand only among the operands of an op")

    def text(self, depth: int) -> str:
        return f"*{self.repeated[0].text(depth)}"


def pairings(patterns: Sequence[Part], values: Sequence[SSAValue]) -> Iterator[list[Goal]]:
    """Each way to share the values out among the patterns, in order. Variadics are greedy."""
    for index, pattern in enumerate(patterns):
        if isinstance(pattern, VariadicPattern):
            head, rest = list[Goal](zip(patterns[:index], values)), patterns[index + 1 :]
            fixed = sum(not isinstance(each, VariadicPattern) for each in rest)
            latest, earliest = len(values) - fixed, index + pattern.at_least
            if fixed == len(rest):  # no later variadic could take what this one leaves
                earliest = max(earliest, latest)
            for end in reversed(range(earliest, latest + 1)):
                run = [Repeated(pattern.repeated[0], value, True) for value in values[index:end]]
                yield from ([*head, *run, *tail] for tail in pairings(rest, values[end:]))
            return
    if len(patterns) == len(values):
        yield list(zip(patterns, values))


class CallPattern(Pattern):
    """An op applied to operands, and the op's first result. Commutative ops fit in either order."""

    takes_op = True

    def __init__(self, callee: Pattern, args: Sequence[Any] | None) -> None:
        self.callee, self.args = callee, None if args is None else checked(*args)
        self.children = checked(callee, *(self.args or ()))
        self._is_plain = not any(isinstance(arg, VariadicPattern) for arg in self.children)
        self._spread = _spread(self.args) if self.args else None
        if isinstance(callee, OpPattern) and self.args is not None and self._is_plain:
            _check_operand_count(callee.op_name, len(self.args))

    def ways(self, subject: Subject, search: Progress) -> Ways:
        if not isinstance(subject, OpResult) or subject.index:
            return FAILS
        op, callee, args = subject.op, self.callee, self.args
        if type(callee) is OpPattern and not callee.other_name:
            if op.name != callee.full_name:
                return FAILS
            head = ()
        elif op.name == "relay.constant":
            return FAILS
        else:
            head = ((callee, op),)
        if args is None:
            return (head,)
        values = operands_of(op)
        if isinstance(op, ApplyOp) and callee.op_names() is None and called_function(op):
            values = values[1:]  # the callee's pattern stands for the function
        definition = op.definition if isinstance(op, TensorOp) else None
        if op.name == "relay.nn.pad" and len(values) == 1 < len(args) and _fits_zero(args[1]):
            args = args[:1]  # Relay always passes the value to pad with; here 0 is left out
        if isinstance(op, TensorOp) and definition is QnnConcatenate and len(args) == 5:
            ways = product(*map(_field_ways, args, relay_operands(op)))
            return [(*head, *chain(*goals)) for goals in ways]
        orders = [values]
        if definition and definition.commutative and len(set(values)) == len(values) == 2:
            orders.append(values[::-1])
        if self._spread and definition and any(each.variadic for each in definition.operands):
            args = self._spread
        elif self._is_plain:
            return [(*head, *zip(args, order)) for order in orders if len(order) == len(args)]
        return [(*head, *goals) for order in orders for goals in pairings(args, order)]

    def implied(self, subject: Subject) -> Iterable[tuple[Part, object]]:
        op = op_of(subject)
        if not isinstance(op, TensorOp) or not self._is_plain or not self.args:
            return ()
        if op.definition is not Pad and not any(each.variadic for each in op.definition.operands):
            return ()
        args = relay_args(op)
        pairs = zip(self.args, args) if len(args) == len(self.args) else ()
        return [
            (part, arg)
            for part, arg in pairs
            if isinstance(part, TuplePattern | WildcardPattern | ConstantPattern)
            and not any(arg == operand for operand in op.operands)
        ]

    def op_names(self) -> frozenset[str] | None:
        return self.callee.op_names()

    def complaint(self, subject: Subject) -> str:
        op = op_of(subject)
        if op and short_name(op) in (self.op_names() or ()) and subject is op.results[0]:
            return f"{describe(op)} has {len(operands_of(op))} operands, unlike {self!r}"
        return f"expected {self.callee!r}, found {describe_subject(subject)}"

    def text(self, depth: int) -> str:
        return f"{self.callee.text(depth)}({listing(self.args, depth) if self.args else '...'})"


def _spread(args: Sequence[Part]) -> Sequence[Part] | None:
    """The operands for a variadic op, to which Relay passed one tuple."""
    *first, last = args
    if isinstance(last, TuplePattern):
        return (*first, *last.children)
    is_free = isinstance(last, WildcardPattern) and not first
    return (VariadicPattern(WildcardPattern()), last) if is_free else None


def _field_ways(pattern: Part, values: SSAValue | Sequence[SSAValue]) -> list[list[Goal]]:
    """How a pattern fits one operand, or several that Relay passed as a tuple."""
    if isinstance(values, SSAValue):
        return [[(pattern, values)]]
    return list(pairings(_spread([pattern]) or (), values))


def _fits_zero(pattern: Part) -> bool:
    if type(pattern) is ConstantPattern:
        return pattern.value is None or not np.any(pattern.value)
    return type(pattern) is WildcardPattern and pattern.is_leaf


def _check_operand_count(name: str, count: int) -> None:
    if (definition := all_definitions().get(name)) and not definition.takes_operands(count):
        names = ", ".join(operand.name for operand in definition.operands)
        raise Error(f"{name} takes the operands ({names}), but the pattern has {count}")


class TuplePattern(Pattern):
    """A tuple, or the operands of a variadic op such as `concatenate`. None is any fields."""

    takes_op = True

    def __init__(self, fields: Sequence[Part] | None) -> None:
        self.children = (
            (VariadicPattern(WildcardPattern()),) if fields is None else checked(*fields)
        )
        self.fields = fields

    def ways(self, subject: Subject, search: Progress) -> Ways:
        op = op_of(subject)
        if op is None or short_name(op) != TUPLE:
            return FAILS
        return list(pairings(self.children, operands_of(op)))

    def op_names(self) -> frozenset[str]:
        return frozenset((TUPLE,))

    def text(self, depth: int) -> str:
        return f"({listing(self.children, depth)},)"


class TupleGetItemPattern(Pattern):
    """One result of an op that has several, or one field of a tuple. None is any index."""

    takes_op = True

    def __init__(self, source: Pattern, index: int | None = None) -> None:
        self.children, self.index = checked(source), None if index == -1 else index
        self.tuple = source

    def ways(self, subject: Subject, search: Progress) -> Ways:
        if not isinstance(subject, OpResult):
            return FAILS
        op = subject.op
        if short_name(op) == TUPLE_GET_ITEM and isinstance(op, RelayOp):
            index, source = op.literal("index"), op.args[0]
        else:
            index, source = subject.index, op.results[0]
        return (((self.children[0], source),),) if self.index in (None, index) else FAILS

    def op_names(self) -> frozenset[str] | None:
        names = self.children[0].op_names()
        return names and names | {TUPLE_GET_ITEM}

    def text(self, depth: int) -> str:
        return f"{self.children[0].text(depth)}[{'_' if self.index is None else self.index}]"


class DominatorPattern(Pattern):
    """`child`, where all routes back from it cross only `path` ops until they meet at `parent`.

    Nothing else uses the parent or an op between, so the root post-dominates them all. An op on a
    route may also read parameters and constants, but not only those.
    """

    def __init__(self, parent: Pattern, path: Pattern, child: Pattern) -> None:
        self.parent, self.path, self.child = checked(parent, path, child)
        self.children, self.repeated = (parent, child), (path,)

    def ways(self, subject: Subject, search: Progress) -> Ways:
        if not isinstance(subject, OpResult):
            return FAILS
        if not search.fits(self.child, subject):
            return (((self.child, subject),),)  # it fails, and tells why
        found = meetings(self.parent, self.path, subject.op, search)
        return [[*goals, (self.child, subject)] for goals in found]

    def op_names(self) -> frozenset[str] | None:
        return self.child.op_names()

    def complaint(self, subject: Subject) -> str:
        return (
            f"the routes back from {describe_subject(subject)} do not meet at a {self.parent!r} "
            f"through {self.path!r} ops that nothing else uses"
        )

    def text(self, depth: int) -> str:
        return f"dominates({listing((self.parent, self.path, self.child), depth)})"
