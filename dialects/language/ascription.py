"""Ops that change what a type says of a value's dims, and leave the value as it is."""

from collections.abc import Callable, Iterator, Sequence
from typing import Self

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.traits import NoMemoryEffect

from xrelay.dialects.dims import Dim
from xrelay.dialects.errors import Error
from xrelay.dialects.functions import enclosing_module
from xrelay.dialects.ir.base import traits_of
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ir.types import (
    CompoundType,
    TensorType,
    TupleType,
    describe_type,
    parts_of,
    same_form,
    variables_in,
)
from xrelay.dialects.language.base import LanguageOp, TypedOp
from xrelay.dialects.language.data import definition_of
from xrelay.dialects.language.types import DataType, FnType, RefType, UnsizedType

DimPair = tuple[Dim | None, Dim | None]
_TENSORS = (TensorType, UnsizedType)


class AscribeOp(TypedOp):
    """`%y = relay.ascribe(%x) : T`: the value, with a type that differs from its own only in dims.

    A dim that becomes `?` is forgotten. Any other that differs is checked when the op runs.
    """

    name = "relay.ascribe"
    traits = traits_of(NoMemoryEffect())

    @classmethod
    def of(cls, value: SSAValue, target: Attribute) -> Self:
        return cls.create(operands=(value,), properties={"type": target})

    @property
    def checks(self) -> list[tuple[Dim | None, Dim]]:
        found = self.exactly(1)[0].type
        return required_dims(enclosing_module(self), found, self.type)

    def infer(self, rules: ShapeRules) -> Sequence[Attribute]:
        for found, wanted in self.checks:
            if found is not None:
                rules.equal(found, wanted, "the value has the declared shape")
        return (self.type,)


def required_dims(
    module: ModuleOp, source: Attribute, target: Attribute
) -> list[tuple[Dim | None, Dim]]:
    """The dims that must be equal for a `source` to be a `target`. None stands for a `?`."""

    def pairs(found: Attribute, wanted: Attribute, fixed: bool) -> Iterator[DimPair]:
        """Where values can also flow in, the type is `fixed`: its `?` dims must stay."""
        if found == wanted:
            return
        if isinstance(found, _TENSORS) and isinstance(wanted, _TENSORS):
            axes = list(zip(found.shape, wanted.shape))
            fits = (found.dtype, len(found.shape)) == (wanted.dtype, len(wanted.shape))
            if fits and not (fixed and any((a is None) != (b is None) for a, b in axes)):
                yield from axes
                return
        elif isinstance(wanted, CompoundType) and same_form(wanted, found):
            assert isinstance(found, CompoundType)
            for pair in zip(found.children, wanted.children):
                yield from pairs(*pair, fixed or _takes_values_in(module, wanted))
            return
        raise Error(f"expected {describe_type(target)}, got {describe_type(source)}")

    return [(a, b) for a, b in pairs(source, target, False) if b is not None and a != b]


def _takes_values_in(module: ModuleOp, target: CompoundType) -> bool:
    """Whether a value of the type may hold a reference or a function that sees its children."""
    if not isinstance(target, DataType):
        return isinstance(target, FnType | RefType)
    seen, pending = {target.tag}, [target]
    while pending:
        rows = definition_of(module, pending.pop()).constructors.values()
        for part in parts_of(field for row in rows for field in row):
            if isinstance(part, FnType | RefType) and variables_in((part,)):
                return True
            if isinstance(part, DataType) and part.children and part.tag not in seen:
                seen.add(part.tag)
                pending.append(part)
    return False


class OpenOp(LanguageOp):
    """`%y = relay.open(%x)`: binds a local to each `?` dim of a tensor, or of a tuple's tensors."""

    name = "relay.open"
    traits = traits_of(NoMemoryEffect())

    def infer(self, rules: ShapeRules) -> Sequence[Attribute]:
        return (opened(self.exactly(1)[0].type, rules.fresh),)


def opened(target: Attribute, new_dim: Callable[[], Dim]) -> Attribute:
    """The type with a new dim for each `?` of a tensor, or of a tuple's tensors."""
    if isinstance(target, UnsizedType):
        return TensorType((new_dim() if dim is None else dim for dim in target.shape), target.dtype)
    if isinstance(target, TupleType):
        return target.with_children(opened(child, new_dim) for child in target.children)
    return target


def relabelled(op: Operation) -> SSAValue | None:
    """The operand of an op that gives it another type and checks nothing."""
    if isinstance(op, OpenOp) or (isinstance(op, AscribeOp) and not op.checks):
        return op.args[0]
    return None


def can_open(target: Attribute) -> bool:
    if isinstance(target, TupleType):
        return any(map(can_open, target.children))
    return isinstance(target, UnsizedType)
