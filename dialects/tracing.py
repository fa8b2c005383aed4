"""The Python builder: functions of traced values, derived from the op definitions."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, SSAValue

from xrelay.dialects import dims, functions
from xrelay.dialects.builder import Builder
from xrelay.dialects.definition import OpDef
from xrelay.dialects.dims import Dim, Shape
from xrelay.dialects.dtypes import dtype_name, numpy_dtype, scalar_array
from xrelay.dialects.errors import Error, line_location, suggestion
from xrelay.dialects.ops import all_definitions, get_definition
from xrelay.dialects.types import TensorType, describe_type, tensor_type

active_builder: ContextVar[Builder] = ContextVar("active_builder")
"""Where ops go. Ops without operands, and nested bodies, cannot learn that from their operands."""


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    return lambda *args: call_op(get_definition(name), *(args[::-1] if reflected else args))


class Value:
    """A value of the function that is being built. Python's operators work on it."""

    __array_ufunc__ = None  # so that `array + value` comes here

    def __init__(self, ssa: SSAValue) -> None:
        self.ssa = ssa

    @property
    def shape(self) -> Shape:
        return tensor_type(self.ssa).shape

    @property
    def dtype(self) -> str:
        return tensor_type(self.ssa).dtype

    def astype(self, dtype: Any) -> "Value":
        return call_op(get_definition("cast"), self, dtype)

    def __repr__(self) -> str:
        return f"Value({describe_type(self.ssa.type)})"

    def __bool__(self) -> bool:
        raise Error("a traced value has no truth value yet; use relay.if_ or relay.where")

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("floor_mod"), _operator("floor_mod", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __matmul__, __rmatmul__ = _operator("nn.matmul"), _operator("nn.matmul", True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __neg__, __abs__ = _operator("negative"), _operator("abs")


def current_builder() -> Builder:
    """The active builder, set to the line of the user's code that is running."""
    builder = active_builder.get(None)
    if builder is None:
        raise Error("ops can be built only inside a function that relay.trace is running")
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "xrelay":
        frame = frame.f_back
    if frame is not None:
        builder.location = line_location(frame.f_code.co_filename, frame.f_lineno, 1)
    return builder


def tensor(shape: Iterable[Dim | str] = (), dtype: Any = "float32") -> TensorType:
    """A tensor type. A string in the shape names a symbolic dim."""
    sizes = [dim(size) if isinstance(size, str) else size for size in shape]
    for size in sizes:
        if not isinstance(size, dims.Expr) and not (
            isinstance(size, int | np.integer) and size >= 0
        ):
            raise Error(f"a dim must be a name or an integer of 0 or more, got {size!r}")
    return TensorType((s if isinstance(s, dims.Expr) else int(s) for s in sizes), dtype_name(dtype))


def dim(name: str) -> dims.Expr:
    """The symbolic dim of this name, for arithmetic such as `2 * relay.dim("n")`."""
    if name[:1] in ("", "?", "!"):
        raise Error(f"'{name}' cannot name a dim")
    return dims.symbol(name)


def const(data: Any, dtype: Any = None) -> Value:
    """A constant. Python numbers become int32 or float32, as in Relay."""
    return Value(
        to_ssa(data if dtype is None else np.asarray(data, numpy_dtype(dtype_name(dtype))))
    )


def to_ssa(operand: Any, like: str | None = None) -> SSAValue:
    """A traced value, or a constant. A Python number takes the dtype `like`."""
    if isinstance(operand, Value | SSAValue):
        return operand.ssa if isinstance(operand, Value) else operand
    builder = current_builder()
    if isinstance(operand, dims.Expr):
        (size,) = builder.apply(get_definition("dims"), values=operand, shape=())
        return size if like in (None, "int64") else Value(size).astype(like).ssa
    if isinstance(operand, np.ndarray | np.generic):
        return builder.constant(operand)
    array = np.asarray(operand)
    if array.dtype.kind not in "bif":
        raise Error(f"cannot use a {type(operand).__name__} as a tensor")
    default = {"b": "bool", "i": "int32", "f": "float32"}[array.dtype.kind]
    return builder.constant(scalar_array(operand, like or default))


def wrap(results: Sequence[SSAValue]) -> Any:
    return Value(results[0]) if len(results) == 1 else tuple(map(Value, results))


def unwrap(results: Any) -> list[SSAValue]:
    return [to_ssa(each) for each in (results if isinstance(results, tuple | list) else (results,))]


def call_op(definition: type[OpDef], *args: Any, **named: Any) -> Any:
    """Add an op. Positional arguments are its operands, then its attributes in order."""
    declared = definition.operands
    operands, rest = list(args[: len(declared)]), args[len(declared) :]
    operands += [named.pop(each.name) for each in declared[len(operands) :] if each.name in named]
    if declared and declared[-1].variadic and operands and isinstance(operands[-1], tuple | list):
        operands += operands.pop()
    if len(rest) > len(definition.positional):
        raise Error(f"{definition.name}: too many arguments")
    attributes = {**dict(zip(definition.positional, rest)), **named}
    dtypes = [o.dtype for o in operands if isinstance(o, Value)]
    like = next((dtype for dtype in dtypes if dtype != "bool"), None)

    def convert(index: int, operand: Any) -> SSAValue:
        allowed = declared[min(index, len(declared) - 1)].dtypes
        return to_ssa(operand, like if like in allowed else None)

    def attribute(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return [dim(item) if isinstance(item, str) else item for item in value]
        return value.ssa if isinstance(value, Value) else value

    inputs = [convert(*entry) for entry in enumerate(operands) if entry[1] is not None]
    given = {name: attribute(value) for name, value in attributes.items()}
    return wrap(current_builder().apply(definition, *inputs, **given))


def if_(condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """A branch on a scalar bool. Both functions are traced."""
    bodies = (lambda: unwrap(then())), (lambda: unwrap(otherwise()))
    return wrap(current_builder().branch(to_ssa(condition), *bodies))


def trace(function: Callable[..., Any], /, **parameters: Attribute) -> ModuleOp:
    """Build a module whose `@main` does what `function` does to values of these types."""
    for name, given in parameters.items():
        if not isinstance(given, Attribute):
            raise Error(f"parameter '{name}' needs a type such as relay.tensor((2, 3), 'float32')")
    module = ModuleOp([])
    main = functions.add_function(module, "main", list(parameters.values()))
    functions.name_inputs(main, list(parameters))
    block = main.body.block
    token = active_builder.set(Builder(block))
    try:
        arguments = dict(zip(parameters, map(Value, block.args)))
        by_name = arguments.keys() <= inspect.signature(function).parameters.keys()
        results = function(**arguments) if by_name else function(*arguments.values())
        functions.finish_function(main, unwrap(results))
    finally:
        active_builder.reset(token)
    return module


class Namespace:
    """The ops whose names start with a prefix, such as `relay.nn`."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix

    def __dir__(self) -> list[str]:
        names = (n for n in all_definitions() if n.startswith(self._prefix))
        return sorted({name.removeprefix(self._prefix).partition(".")[0] for name in names})

    def __getattr__(self, name: str) -> Any:
        definition = all_definitions().get(self._prefix + name)
        if definition is None:
            if name not in dir(self):
                hint = suggestion(self._prefix + name, all_definitions())
                raise AttributeError(f"relay has no op '{self._prefix}{name}'{hint}")
            return Namespace(f"{self._prefix}{name}.")

        def build(*args: Any, **named: Any) -> Any:
            return call_op(definition, *args, **named)

        build.__name__, build.__doc__ = name, inspect.getdoc(definition)
        return build
