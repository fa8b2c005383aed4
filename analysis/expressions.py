"""Values as Relay's expressions, for the checks and callbacks that users bring from TVM.

A match gives the IR's own values, so that `is`, dicts and xDSL's API work on them. `expression`
adds Relay's attributes to one, by moving it into a subclass of its class. A callback needs Python's
operators as well, which no value of the IR may have, so it gets a `Traced` value around that.
"""

from __future__ import annotations

from abc import ABCMeta
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, Operation, OpResult, SSAValue

from xrelay.analysis.attributes import function_attributes
from xrelay.analysis.relay_names import Name, add_relay_name, relay_name
from xrelay.analysis.relay_views import Attrs, CheckedType, Data
from xrelay.dialects.builder import tracing
from xrelay.dialects.dtypes import zero_of
from xrelay.dialects.errors import Error
from xrelay.dialects.functions import is_outlined, returned
from xrelay.dialects.ir.base import RelayOp
from xrelay.dialects.ir.call import CallOp
from xrelay.dialects.ir.core import ConstantOp, constant_array
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.language import ApplyOp, ClosureOp, ProjectOp, TupleOp
from xrelay.dialects.ops import get_definition
from xrelay.dialects.ops.padding import Pad
from xrelay.dialects.ops.qnn_arithmetic import QnnConcatenate
from xrelay.dialects.other_names import other_name, own_name


class Operator:
    """What a call applies. It equals its name, and each op that applies it."""

    def __init__(self, name: Name) -> None:
        self.name = name

    def __eq__(self, other: object) -> bool:
        return self.name == getattr(other, "name", other)

    def __hash__(self) -> int:
        return hash(self.name)

    def __call__(self, *args: Any, **attributes: Any) -> Any:
        return Call(self, args, attributes)

    def __repr__(self) -> str:
        return str(self.name)


class Function:
    """What a call of a function, such as a composite, applies."""

    def __init__(self, function: FuncOp | ClosureOp) -> None:
        block = function.regions[0].block
        self.attrs = Attrs(function_attributes(function))
        self.params = list(map(expression, block.args))
        self.body = _one_expression(returned(block))


class Expr:
    """What Relay's expressions have, for the value `ssa`."""

    @property
    def ssa(self) -> SSAValue:
        return cast(SSAValue, self)

    def _like(self, found: Any) -> Any:
        """An expression that is reached from this one, in the same form."""
        return found

    def __eq__(self, other: object) -> bool:
        return self.ssa is getattr(other, "ssa", other)

    def __hash__(self) -> int:
        return id(self.ssa)  # as xDSL's

    same_as = __eq__

    @property
    def checked_type(self) -> CheckedType:
        return CheckedType(self.ssa.type, vars(self).get("_leads", ()))

    type_annotation = checked_type

    @property
    def args(self) -> list[Any]:
        return list(map(self._like, relay_args(self._op("args"))))

    @property
    def attrs(self) -> Attrs:
        return Attrs.of(self._op("attrs"))

    @property
    def data(self) -> Data:
        self._op("data", ConstantOp)
        return np.asarray(constant_array(self.ssa)).view(Data)

    @property
    def fields(self) -> list[Any]:
        fields = vars(self).get("_leads") or relay_args(self._op("fields", TupleOp))
        return list(map(self._like, fields))

    @property
    def tuple_value(self) -> Any:
        op = self._op("tuple_value")
        return self.args[0] if isinstance(op, ProjectOp) else self._like(Results(op.results))

    def _op(self, wanted: str, kind: type[RelayOp] = RelayOp) -> RelayOp:
        if not isinstance(op := self.ssa.owner, kind):
            found = op.name if isinstance(op, Operation) else "a parameter"
            raise AttributeError(f"{found} has no '{wanted}'")
        return op


class Result(OpResult, Expr):
    """An `OpResult` that has been through `expression`."""

    __eq__, __hash__ = Expr.__eq__, SSAValue.__hash__  # type: ignore[assignment]


class Argument(BlockArgument, Expr):
    """A `BlockArgument` that has been through `expression`."""

    __eq__, __hash__ = Expr.__eq__, SSAValue.__hash__  # type: ignore[assignment]


class Traced(Expr, tracing.Value):
    """An expression in a callback. The builder takes it, and Python's operators work on it."""

    def __init__(self, value: SSAValue) -> None:
        self._value = expression(value)

    @property
    def ssa(self) -> SSAValue:  # type: ignore[override]
        """An operand that only Relay has joins the IR when a callback uses it."""
        if self._value.owner.parent is None and (builder := tracing.active_builder.get(None)):
            self._value = expression(builder.constant(self._value.data.numpy()))
        return self._value

    def _like(self, found: Any) -> Any:
        return traced(found)

    def __bool__(self) -> bool:
        return True

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_value"), name)

    @property
    def op(self) -> Operator | Function:
        return applied(self._op("op"))

    @property
    def index(self) -> int:
        op = self._value.owner
        return op.index if isinstance(op, ProjectOp) else self._value.index


class _Kind(ABCMeta):
    """A class of Relay's expressions. Which values belong to it depends on the op behind them."""

    holds: Callable[[Any], bool]

    def __instancecheck__(cls, instance: object) -> bool:
        if isinstance(value := getattr(instance, "ssa", instance), SSAValue):
            return cls.holds(value.owner)
        return super().__instancecheck__(instance)


class Var(metaclass=_Kind):
    holds = staticmethod(lambda owner: not isinstance(owner, Operation))


class Constant(metaclass=_Kind):
    holds = staticmethod(lambda owner: isinstance(owner, ConstantOp))

    def __new__(cls, data: Any) -> Any:
        constant = tracing.const(data)
        return Traced(constant.ssa) if isinstance(constant, tracing.Value) else constant


class Call(metaclass=_Kind):
    """A result of an op. `Call(op, args, attrs)` builds another use of the op."""

    holds = staticmethod(
        lambda owner: isinstance(owner, Operation) and not isinstance(owner, ConstantOp)
    )

    def __new__(cls, op: Any, args: Sequence[Any], attrs: Any = None, *_: object) -> Any:
        """Operands are passed by name, since by position some would be read as attributes."""
        definition = get_definition(own_name(str(getattr(op, "name", op)).removeprefix("relay.")))
        declared, args = definition.operands, list(args)
        if declared and declared[-1].variadic:
            flat = [x for arg in args for x in (arg if isinstance(arg, tuple | list) else (arg,))]
            args = [*flat[: len(declared) - 1], flat[len(declared) - 1 :]]
        if len(args) > len(declared):
            raise Error(f"{definition.name}: too many operands")
        named = {operand.name: arg for operand, arg in zip(declared, args)}
        return tracing.call_op(definition, **named, **(attrs or {}))


class TupleGetItem(metaclass=_Kind):
    """A field of a tuple, or one of several results, which is also the call of their op."""

    holds = staticmethod(
        lambda owner: isinstance(owner, ProjectOp) or len(getattr(owner, "results", ())) > 1
    )

    def __new__(cls, tuple_value: Any, index: int) -> Any:
        return tuple_value[index]


class _Values(tuple[Any, ...]):
    __slots__ = ()

    def __new__(cls, fields: Iterable[Any]) -> Any:
        return super().__new__(
            cls, (expression(x) if isinstance(x, SSAValue) else x for x in fields)
        )

    @property
    def checked_type(self) -> CheckedType:
        return CheckedType.of_tuple([each.ssa for each in self])


class Tuple(_Values, metaclass=_Kind):
    """Values that Relay has as one tuple."""

    holds = staticmethod(lambda owner: isinstance(owner, TupleOp))

    @property
    def fields(self) -> list[Any]:
        return list(self)


class Results(_Values):
    """All results of an op, which in Relay are one call."""

    @property
    def op(self) -> Operator | Function:
        return applied(self[0].owner)

    @property
    def args(self) -> list[Any]:
        return self[0].args

    @property
    def attrs(self) -> Attrs:
        return self[0].attrs


Call.register(Results)
Call.register(TensorOp)  # which a predicate gets


class Operands(tuple[Any, ...]):
    """The operands of a match's root as the IR has them, which also answer as Relay's would.

    The first of a variadic op has the `fields` of their tuple, and `nn.pad` has a second by index.
    """

    def __new__(cls, op: Operation, operands: Sequence[SSAValue]) -> Any:
        made = super().__new__(cls, map(expression, operands))
        vars(made)["in_relay"] = args = relay_args(op)
        if made and args and isinstance(args[0], _Values):
            vars(made[0])["_leads"] = args[0]
        return made

    def __getitem__(self, index: Any) -> Any:
        is_beyond = isinstance(index, int) and index >= len(self)
        return vars(self)["in_relay"][index] if is_beyond else super().__getitem__(index)


def expression(subject: Any) -> Any:
    """The same value or op, which from now on has Relay's attributes or name too."""
    if isinstance(subject, BlockArgument):
        subject.__class__ = Argument
    elif isinstance(subject, OpResult):
        subject.__class__ = Result
        expression(subject.op)
    elif isinstance(subject, RelayOp):
        add_relay_name(subject)
        if (function := called_function(subject)) and _cannot_recur(function):
            vars(subject).update(vars(Function(function)))
    return subject


def traced(found: Any) -> Any:
    """An expression, or several, in the form that a callback gets."""
    if isinstance(found, _Values):
        return type(found)(map(traced, found))
    return Traced(found) if isinstance(found, SSAValue) else found


def applied(op: Operation) -> Operator | Function:
    function = called_function(op)
    return Function(function) if function else Operator(relay_name(type(op).name, other_name(op)))


@contextmanager
def as_call(op: TensorOp) -> Iterator[TensorOp]:
    """While a predicate looks at it, an op has the attributes of Relay's call too."""
    added = {
        "name": type(op).name,  # `op.op.name` is Relay's
        "op": applied(op),
        "attrs": Attrs.of(op),
        "checked_type": _one_expression(op.results).checked_type,
        "relay_args": relay_args(op),
    }
    earlier = {name: vars(op)[name] for name in added.keys() & vars(op).keys()}
    vars(op).update(added)
    try:
        yield op
    finally:
        for name in added:
            vars(op).pop(name, None)
        vars(op).update(earlier)


def relay_args(op: Operation) -> list[Any]:
    """The operands of a variadic op are one tuple, and `nn.pad` always has its value."""
    if not isinstance(op, TensorOp):
        values = op.args if isinstance(op, RelayOp) else op.operands
        return list(map(expression, values[isinstance(op, ApplyOp) :]))
    args = [expression(x) if isinstance(x, SSAValue) else Tuple(x) for x in relay_operands(op)]
    if op.definition is Pad and len(args) == 1:
        zero = zero_of(tensor_type(op.inputs[0]).dtype)
        args.append(expression(ConstantOp.of(zero).results[0]))
    return args


def relay_operands(op: TensorOp) -> Sequence[SSAValue | Sequence[SSAValue]]:
    """The op's inputs, with those that Relay passes as a tuple in one entry."""
    declared, inputs = op.definition.operands, op.inputs
    if op.definition is QnnConcatenate:
        return *QnnConcatenate.groups(inputs), *inputs[-2:]
    return (tuple(inputs),) if any(each.variadic for each in declared) else inputs


def called_function(op: Operation) -> FuncOp | ClosureOp | None:
    """The function that the op calls, if that is a global one or one that is written in place."""
    if isinstance(op, ApplyOp) and isinstance(closure := op.args[0].owner, ClosureOp):
        return closure
    return op.callee if isinstance(op, CallOp) else None


def _cannot_recur(function: Operation) -> bool:
    return not isinstance(function, FuncOp) or (
        is_outlined(function) and not function.is_declaration
    )


def _one_expression(values: Sequence[SSAValue]) -> Any:
    return expression(values[0]) if len(values) == 1 else Tuple(values)
