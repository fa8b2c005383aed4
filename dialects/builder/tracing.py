"""The Python builder: functions of traced values, derived from the op definitions."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import repeat
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, SSAValue

from xrelay.dialects import dims, functions
from xrelay.dialects.builder import prelude, programs
from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.builder.relay_operators import apply_operator
from xrelay.dialects.builder.type_specs import resolve_type
from xrelay.dialects.calling import Operators, as_array, split_arguments, with_number_dtypes
from xrelay.dialects.definition import OpDef
from xrelay.dialects.dims import Dim, Shape
from xrelay.dialects.dtypes import dtype_name, numpy_dtype
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.call import Instance, require_count
from xrelay.dialects.ir.dropped_weights import making_weights
from xrelay.dialects.ir.types import (
    TensorType,
    TupleType,
    describe_type,
    symbols_in,
    tensor_type,
    variables_in,
)
from xrelay.dialects.language.types import DataType, FnType, UnsizedType, type_of, unsized
from xrelay.dialects.locations import line_location
from xrelay.dialects.ops import get_definition
from xrelay.dialects.process import nesting_room

_OURS = ("xrelay", "contextlib")
"""Packages whose frames are not the user's. The second has those of our decorators."""

active_builder: ContextVar[Builder] = ContextVar("active_builder")
"""Where ops go. Ops without operands, and nested bodies, cannot learn that from their operands."""


class Value(Operators):
    """A value of the function that is being built. Python's operators work on it."""

    def __init__(self, ssa: SSAValue) -> None:
        self.ssa = ssa

    @property
    def shape(self) -> Shape:
        return tensor_type(self.ssa).shape

    @property
    def dtype(self) -> str:
        return tensor_type(self.ssa).dtype

    @property
    def checked_type(self) -> Any:
        """The type, by Relay's name for it."""
        return self.ssa.type

    def call_op(self, definition: type[OpDef], *args: Any) -> Any:
        return call_op(definition, *args)

    def __getitem__(self, index: int) -> "Value":
        """A field of a tuple."""
        count = len(type_of(self.ssa, TupleType, "a tuple").children)
        position = index + count if isinstance(index, int) and index < 0 else index
        return wrap([programs.project(current_builder(), self.ssa, position)])

    def __iter__(self) -> Iterator["Value"]:
        return (wrap([field]) for field in programs.unpack(current_builder(), self.ssa))

    def __call__(self, *args: Any) -> Any:
        signature = type_of(self.ssa, FnType, "a function")
        require_count(signature.parameters, args, "argument", signature.describe())
        values = [to_value(*pair) for pair in zip(args, signature.parameters)]
        return wrap(programs.apply(current_builder(), self.ssa, values))

    def __repr__(self) -> str:
        return f"Value({describe_type(self.ssa.type)})"

    def __bool__(self) -> bool:
        raise Error("a traced value has no truth value yet; use relay.if_ or relay.where")


def current_builder() -> Builder:
    """The active builder, set to the line of the user's code that is running."""
    builder = active_builder.get(None)
    if builder is None:
        raise Error("ops can be built only inside a function that relay.trace is running")
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in _OURS:
        frame = frame.f_back
    if frame is not None:
        builder.location = line_location(frame.f_code.co_filename, frame.f_lineno, 1)
    return builder


def tensor(
    shape: Iterable[Dim | str | None] = (), dtype: Any = "float32"
) -> TensorType | UnsizedType:
    """A tensor type. A string in the shape names a symbolic dim, and None is Relay's `?`."""

    def entry(size: Any) -> Dim | None:
        if size is None or isinstance(size, str | dims.Expr):
            return dim(size) if isinstance(size, str) else size
        if not (isinstance(size, int | np.integer) and size >= 0):
            raise Error(f"a dim must be a name or an integer of 0 or more, got {size!r}")
        return int(size)

    if not isinstance(shape, Iterable):
        raise Error(f"a shape must be a tuple of dims, got {shape!r}")
    return unsized(map(entry, shape), dtype_name(dtype))


def name_unknown_dims(parameter: str, target: Attribute) -> Attribute:
    """The type of a global function's parameter, which is generic in its `?` dims."""
    if not isinstance(target, UnsizedType):
        return target
    axes = enumerate(target.shape)
    return TensorType((dim(f"{parameter}_{i}") if d is None else d for i, d in axes), target.dtype)


def dim(name: str) -> dims.Expr:
    """The symbolic dim of this name, for arithmetic such as `2 * relay.dim("n")`."""
    if not isinstance(name, str) or name[:1] in ("", "?", "!"):
        raise Error(f"{name!r} cannot name a dim")
    return dims.symbol(name)


def const(data: Any, dtype: Any = None) -> Any:
    """A constant. Python numbers become int32 or float32, as in Relay.

    Outside a trace it is an array, which any trace or pattern can use.
    """
    if dtype is not None:
        try:
            data = np.asarray(data, numpy_dtype(dtype_name(dtype)))
        except (ValueError, TypeError, OverflowError) as error:
            raise Error(f"cannot make a constant of {dtype}: {error}") from None
    return as_array(data).copy() if active_builder.get(None) is None else Value(to_ssa(data))


def to_ssa(operand: Any, like: str | None = None) -> SSAValue:
    """A traced value, or a constant. A Python number takes the dtype `like`."""
    builder = current_builder()
    if isinstance(operand, Value | SSAValue):
        value = operand.ssa if isinstance(operand, Value) else operand
        return programs.open_dims(builder, _in_scope(value, builder))
    if isinstance(operand, dims.Expr):
        (size,) = builder.apply(get_definition("dims"), values=operand, shape=())
        return size if like in (None, "int64") else Value(size).astype(like).ssa
    return builder.constant(as_array(operand, like))


def _in_scope(value: SSAValue, builder: Builder) -> SSAValue:
    """Python lets a traced value leak to where the program cannot see it."""
    home = value.owner if isinstance(value.owner, Block) else value.owner.parent
    block = builder.block
    while block is not home:
        block = block.parent_block()
        if block is None:
            raise Error("this value belongs to another function, or to a branch that has ended")
    return value


def to_value(given: Any, expected: Attribute | None = None) -> SSAValue:
    """A value of any type. `expected` says what Python's numbers, lists and functions become."""
    builder = current_builder()
    if isinstance(given, Value):
        return _in_scope(given.ssa, builder)
    if isinstance(expected, TensorType | UnsizedType):
        return to_ssa(given, expected.dtype)
    if isinstance(given, tuple):
        fits = isinstance(expected, TupleType) and len(expected.children) == len(given)
        types = expected.children if isinstance(expected, TupleType) and fits else repeat(None)
        return programs.make_tuple(builder, [to_value(*pair) for pair in zip(given, types)])
    if isinstance(given, list):
        return _to_list(given, expected)
    if callable(given):
        if not isinstance(expected, FnType):
            raise Error("a Python function needs its types here; use relay.closure")
        return programs.closure(builder, expected, traced_body(given, *expected.results[:1]))
    return to_ssa(given)


def _to_list(items: list[Any], expected: Attribute | None) -> SSAValue:
    builder = current_builder()
    item = (
        expected.children[0] if isinstance(expected, DataType) and expected.tag == "List" else None
    )
    values = [to_value(each, item) for each in items]
    if item is None and not values:
        raise Error("an empty list needs its type here; write relay.List[...].Nil()")
    instance = prelude.list_of(item or values[0].type)
    prelude.data_type(programs.module_of(builder), "List")
    rest = programs.construct(builder, "Nil", (), instance)
    for value in reversed(values):
        rest = programs.construct(builder, "Cons", (value, rest), instance)
    return rest


def traced_body(function: Callable[..., Any], result: Attribute | None = None) -> programs.Body:
    """A Python function as a body with one result."""
    return lambda *args: [to_value(function(*(wrap([arg]) for arg in args)), result)]


def to_arguments(
    args: Sequence[Any], parameters: Sequence[Attribute], label: str, types: Mapping[str, Attribute]
) -> list[SSAValue]:
    """The arguments of a generic function. Those that show their types say what the others are."""
    require_count(parameters, args, "argument", label)
    done: dict[int, SSAValue] = {}
    for index in sorted(range(len(args)), key=lambda index: _need_of_types(args[index])):
        found = [done[i].type if i in done else None for i in range(len(args))]
        instance, parameter = programs.instantiate(parameters, found, types), parameters[index]

        def is_fixed(*parts: Attribute, instance: Instance = instance) -> bool:
            free = variables_in(parts) - instance.variables.keys()
            return not free and symbols_in(parts) <= instance.sizes.keys()

        is_python_function = callable(args[index]) and not isinstance(args[index], Value)
        if isinstance(parameter, FnType) and is_python_function and not is_fixed(parameter):
            if not is_fixed(*parameter.parameters):
                raise Error(f"argument {index} of {label} needs its types; use relay.closure")
            inputs, body = map(instance.apply, parameter.parameters), traced_body(args[index])
            done[index] = programs.inferred_closure(current_builder(), list(inputs), body)
        else:
            usable = is_fixed(parameter) or isinstance(parameter, TensorType)
            done[index] = to_value(args[index], instance.apply(parameter) if usable else None)
    return [done[index] for index in range(len(args))]


def _need_of_types(arg: object) -> int:
    """The less an argument shows of its own type, the later it is converted."""
    if isinstance(arg, Value):
        return 0
    if callable(arg):
        return 3
    return 2 if isinstance(arg, int | float) or (isinstance(arg, list) and not arg) else 1


def wrap(results: Sequence[SSAValue]) -> Any:
    """Results as the traced code sees them: tensors with a name for each dim."""
    values = [
        Value(to_ssa(each) if isinstance(each.type, UnsizedType) else each) for each in results
    ]
    return values[0] if len(values) == 1 else tuple(values)


def unwrap(results: Any) -> list[SSAValue]:
    """A Python tuple or list at the top is several results."""
    return [
        to_value(each) for each in (results if isinstance(results, tuple | list) else (results,))
    ]


@contextmanager
def building_in(function: FuncOp) -> Iterator[Builder]:
    builder = Builder(function.body.block)
    token = active_builder.set(builder)
    try:
        yield builder
    finally:
        active_builder.reset(token)


def call_op(definition: type[OpDef], *args: Any, **named: Any) -> Any:
    """Add an op. Positional arguments are its operands, then its attributes in order."""
    operands, attributes = split_arguments(definition, args, named)
    operands = [Value(to_ssa(o)) if isinstance(o, Value) else o for o in operands]
    dtypes = [o.dtype for o in operands if isinstance(o, Value)]

    def attribute(name: str, value: Any) -> Any:
        if isinstance(value, tuple | list) and not _takes_words(definition, name):
            return [dim(item) if isinstance(item, str) else item for item in value]
        return value.ssa if isinstance(value, Value) else value

    inputs = [to_ssa(*each) for each in with_number_dtypes(definition, operands, dtypes)]
    given = {name: attribute(name, value) for name, value in attributes.items()}
    return wrap(apply_operator(current_builder(), definition, inputs, given))


def _takes_words(definition: type[OpDef], name: str) -> bool:
    """Whether the strings in a list are meant as they are, and not as the names of dims."""
    own = (inspect.get_annotations(each).get(name) for each in definition.__mro__)
    return next(filter(None, own), None) in (tuple[str, ...], "tuple[str, ...]")


def if_(condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """A branch on a scalar bool. Both functions are traced."""
    bodies = (lambda: unwrap(then())), (lambda: unwrap(otherwise()))
    return wrap(current_builder().branch(to_ssa(condition), *bodies))


@making_weights("trace")
@nesting_room()
def trace(function: Callable[..., Any], /, **parameters: Any) -> ModuleOp:
    """Build a module whose `@main` does what `function` does to values of these types."""
    module, types = ModuleOp([]), []
    for name, given in parameters.items():
        try:
            types.append(name_unknown_dims(name, resolve_type(module, given)))
        except Error as error:
            raise Error(f"parameter '{name}': {error}") from None
    main = programs.declare_function(module, "main", types, ())
    functions.name_inputs(main, list(parameters))
    bound = _bind(function, dict(zip(parameters, map(Value, main.body.block.args))))
    with building_in(main):
        functions.finish_function(main, unwrap(function(*bound.args, **bound.kwargs)))
    return module


def _bind(function: Callable[..., Any], values: dict[str, Value]) -> inspect.BoundArguments:
    """By name where the function takes these names, and else in order."""
    if not callable(function):
        raise Error(f"expected a function to trace, got {type(function).__name__}")
    signature = inspect.signature(function)
    takes_many = any(each.kind is each.VAR_POSITIONAL for each in signature.parameters.values())
    if not takes_many or values.keys() <= signature.parameters.keys():
        with suppress(TypeError):
            return signature.bind(**values)
    try:
        return signature.bind(*values.values())
    except TypeError:
        wanted, given = ", ".join(signature.parameters), ", ".join(values)
        raise Error(f"the function takes ({wanted}), but has types for ({given})") from None
