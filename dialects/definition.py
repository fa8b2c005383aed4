"""One op, stated once: its operands, attributes, shape rule, numpy semantics and fusion kind.

    class Softmax(OpDef, name="nn.softmax", fusion=Fusion.ANCHOR):
        operands = (Operand("data", FLOAT),)
        examples = (Example("f32[n, 8]", axis=0, result="f32[n, 8]"),)
        axis: int = -1

        def infer(self, rules, data): ...
        def compute(self, data): ...
        def decompose(self, relay, data): ...

An op with `decompose` may leave out the other two. One without it is a *primitive*.
An instance holds the attribute values of one use of the op, and is called its *spec*.
"""

import inspect
import types
import typing
from collections.abc import Callable, Sequence
from enum import IntEnum
from importlib import import_module
from typing import Any, ClassVar, Literal, NamedTuple, Self, dataclass_transform

import numpy as np
from xdsl.ir import Attribute

from xrelay.dialects.dims import Dim, Expr
from xrelay.dialects.dtypes import ANY, Array, describe_dtypes, dtype_name
from xrelay.dialects.errors import Error, suggestion
from xrelay.dialects.ir.base import OPS
from xrelay.dialects.ir.syntax import Runtime, format_literal
from xrelay.dialects.ir.types import TensorType, describe_type
from xrelay.dialects.layouts import Axes, Relayout, channels_first

DEFINITIONS: dict[str, type["OpDef"]] = {}
"""Every tensor op by Relay's name for it."""

REQUIRED: Any = object()
NO_DECOMPOSITION: Any = None
DType = typing.Annotated[str, "dtype"]
"""An attribute that names a dtype. The empty string may stand for a default."""


class Fusion(IntEnum):
    """Relay's op kinds, by its numbers."""

    ELEMENTWISE = 0
    BROADCAST = 1
    INJECTIVE = 2
    REDUCE = 3
    ANCHOR = 4
    TUPLE = 7
    OPAQUE = 8


class Operand(NamedTuple):
    """A tensor operand. Optional ones come last, and so does a variadic one (one or more)."""

    name: str
    dtypes: frozenset[str] = ANY
    like: str | None = None
    """The operand whose dtype this one must have."""
    rank: int | None = None
    min_rank: int = 0
    optional: bool = False
    variadic: bool = False


class Example:
    """Operand types and attributes, with the result types or a part of the error message.

    A type is written `f32[n, 2*s]`. `i64[4] in 0..3` also limits the values that a test may feed.
    """

    def __init__(
        self, *operands: str, result: str | tuple[str, ...] = (), error: str = "", **attributes: Any
    ) -> None:
        self.operands, self.attributes, self.error = operands, attributes, error
        self.results = (result,) if isinstance(result, str) else result


@dataclass_transform(kw_only_default=True)
class OpDef:
    """Base of the tensor ops. Annotated class attributes are the op's attributes."""

    name: ClassVar[str]
    fusion: ClassVar[Fusion] = Fusion.OPAQUE
    operands: ClassVar[tuple[Operand, ...]] = (Operand("data"),)
    examples: ClassVar[tuple[Example, ...]] = ()
    runtime: ClassVar[tuple[str, ...]] = ()
    """Attributes that an operand of rank 0 or 1 may supply. `infer` sees opaque dims in their
    place, and runs again on the values before `compute` does."""
    commutative: ClassVar[bool] = False
    stateful: ClassVar[bool] = False
    """Two runs may differ, so the op is never folded or merged."""
    moves_data: ClassVar[bool] = False
    """`compute` only copies elements of its operands, so it works on arrays of dims too."""
    positional: ClassVar[tuple[str, ...]] = ()
    """The order in which the Python builder takes attributes; by default, as they are declared."""
    defaults: ClassVar[dict[str, Any]] = {}
    converters: ClassVar[dict[str, Callable[[Any], Any]]] = {}

    infer: ClassVar[Callable[..., TensorType | Sequence[TensorType]]]
    """`infer(self, rules, *operand_types)`: the result type, or several. Raises `Error`."""
    compute: ClassVar[Callable[..., Any]]
    """`compute(self, *arrays)`: the result, or a tuple of them. It may return a view but never
    writes to an operand. The caller casts the result to the inferred dtype."""
    decompose: ClassVar[Callable[..., Any]] = NO_DECOMPOSITION
    """`decompose(self, relay, *operands)`: the result, or several, in simpler ops.
    See `xrelay.dialects.decomposition`."""
    gradient: ClassVar[Callable[..., Any] | None] = None
    """`gradient(self, relay, grad, result, *operands)`: the gradient of each operand, if that of
    the decomposition will not do. See `xrelay.passes.gradient.rules.table`."""
    has_compute: ClassVar[bool] = False
    """Whether the op has numpy code of its own. If not, numpy runs the decomposition."""
    is_foreign: ClassVar[bool] = False
    """Whether it is a user's op. Its results are copied, since it may keep those arrays."""

    def __init_subclass__(cls, name: str | None = None, fusion: Fusion | None = None) -> None:
        cls.converters = {}
        for base in reversed(cls.__bases__):
            cls.converters |= getattr(base, "converters", {})
        for field, annotation in inspect.get_annotations(cls, eval_str=True).items():
            if typing.get_origin(annotation) is not ClassVar:
                cls.converters[field] = _converter(annotation)
        cls.defaults = {field: getattr(cls, field, REQUIRED) for field in cls.converters}
        if "positional" not in vars(cls):
            cls.positional = tuple(dict.fromkeys((*cls.positional, *cls.defaults)))
        if fusion is not None:
            cls.fusion = fusion
        if not vars(cls).keys().isdisjoint(("compute", "decompose")):
            # Both say what the op means, so a class that restates one does not inherit the other.
            cls.has_compute = "compute" in vars(cls)
            cls.decompose = vars(cls).get("decompose", NO_DECOMPOSITION)
        elif not cls.decompose:
            cls.has_compute = hasattr(cls, "compute")
        if name is not None:
            cls.is_foreign = not _is_ours(cls)
            if cls.is_foreign:
                _require_free(name, cls)
            cls.name = name
            DEFINITIONS[name] = cls

    def __init__(self, **attributes: Any) -> None:
        for field, value in attributes.items():
            convert = self.converters.get(field)
            if convert is None:
                raise Error(f"has no attribute '{field}'{suggestion(field, self.defaults)}")
            try:
                supplied = isinstance(value, Runtime) and field in self.runtime
                self.__dict__[field] = value if supplied else convert(value)
            except (TypeError, OverflowError):
                raise Error(f"{value!r} is not a valid value of attribute '{field}'") from None
        for field, default in self.defaults.items():
            if default is REQUIRED and field not in attributes:
                raise Error(f"needs the attribute '{field}'")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.defaults:
            raise Error(f"a spec cannot be changed; use op.set_spec(spec.replace({name}=...))")
        super().__setattr__(name, value)

    @property
    def attributes(self) -> dict[str, Any]:
        """All attribute values, defaults included."""
        return {field: getattr(self, field) for field in self.defaults}

    @property
    def explicit_attributes(self) -> dict[str, Any]:
        """The values that differ from the defaults."""
        given = self.__dict__
        return {
            field: given[field]
            for field, default in self.defaults.items()
            if field in given and (given[field] != default or repr(given[field]) != repr(default))
        }

    def replace(self, **changes: Any) -> Self:
        return type(self)(**{**self.explicit_attributes, **changes})

    def __repr__(self) -> str:
        pairs = (f"{k}={format_literal(v)}" for k, v in self.explicit_attributes.items())
        return f"{self.name}({', '.join(pairs)})"

    def __eq__(self, other: object) -> bool:
        return other.__class__ is type(self) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def track(self, *operands: Array) -> Any:
        """The result for integer operands whose elements are dims, or None if it is not known."""
        return self.compute(*operands) if self.moves_data and self.has_compute else None

    def track_types(self, *operands: TensorType) -> Array | None:
        """The result as an array of dims, if the operands' types decide it."""
        return None

    def follow_layout(self, axes: Axes, *operands: TensorType) -> Relayout | None:
        """The same op for data that is transposed by `axes`, or None if there is none.

        `axes` fits the operand of the highest rank. `xrelay.dialects.layouts` has usual answers.
        """
        return None

    def image_layouts(self, *operands: TensorType) -> tuple[str, ...]:
        """The layouts of the images that the op reads and writes, if it is made for one."""
        layout = getattr(self, "layout", None)
        if not isinstance(layout, str) or not operands or not 3 <= operands[0].rank <= 5:
            return ()
        usual = channels_first(operands[0].rank)
        return (layout or usual,) if sorted(layout or usual) == sorted(usual) else ()

    def flops(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Dim:
        """An estimate of the arithmetic, for reports and cost models."""
        if self.fusion == Fusion.INJECTIVE or not operands:
            return 0
        return (results if self.fusion <= Fusion.BROADCAST else operands)[0].size

    @classmethod
    def takes_operands(cls, count: int) -> bool:
        """Whether the op can have so many operands."""
        if count > len(cls.operands):
            return any(operand.variadic for operand in cls.operands)
        return all(operand.optional for operand in cls.operands[count:])

    @classmethod
    def check_operands(cls, given: Sequence[Attribute]) -> None:
        declared = cls.operands
        if len(given) != len(declared):
            if not cls.takes_operands(len(given)):
                names = ", ".join(operand.name for operand in declared)
                raise Error(f"takes the operands ({names}), got {len(given)}")
            declared = declared + declared[-1:] * (len(given) - len(declared))
        seen: dict[str, str] = {}
        for operand, found in zip(declared, given):
            if not isinstance(found, TensorType):
                problem = "a tensor"
            elif found.dtype != seen.setdefault(operand.like or operand.name, found.dtype):
                model = operand.like or operand.name
                problem = f"{seen[model]} like '{model}'"
            elif found.dtype not in operand.dtypes:
                problem = describe_dtypes(operand.dtypes)
            elif operand.rank not in (None, found.rank):
                problem = f"of rank {operand.rank}"
            elif found.rank < operand.min_rank:
                problem = f"of rank {operand.min_rank} or more"
            else:
                continue
            raise Error(f"operand '{operand.name}' must be {problem}, got {describe_type(found)}")


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("xrelay.")


def _require_free(name: str, new: type[OpDef]) -> None:
    """A user may define their own op again, as a notebook's cell does, but not another's."""
    import_module("xrelay.dialects.dialect").relay_dialect()  # loads all of our ops
    old = DEFINITIONS.get(name) or OPS.get(f"relay.{name}")
    if old is None:
        return
    if _is_ours(old) or (old.__module__ != new.__module__ and old.__name__ != new.__name__):
        raise Error(
            f"{new.__name__} cannot be named '{name}', which is the op "
            f"{old.__module__}.{old.__name__}; choose another name, such as 'my.{name}'"
        )


def _converter(annotation: Any) -> Callable[[Any], Any]:
    """A function that puts a value in the annotation's canonical form, or raises `TypeError`."""
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation == DType:
        return lambda value: value if isinstance(value, str) and not value else dtype_name(value)
    if origin in (types.UnionType, typing.Union):
        return _first_fit([_converter(arg) for arg in args])
    if origin is tuple:
        item = _converter(args[0])
        return lambda value: (
            tuple(map(item, value)) if isinstance(value, list | tuple) or np.ndim(value)
            else (item(value),)
        )  # fmt: skip
    accepted = {float: (int, float), bool: (int,), None: (type(None),)}.get(annotation, annotation)

    def convert(value: Any) -> Any:
        if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
            value = value.item()
        if not (value in args if origin is Literal else isinstance(value, accepted)):
            raise TypeError
        return annotation(value) if annotation in (int, float, bool) else value

    return convert


def _first_fit(converters: list[Callable[[Any], Any]]) -> Callable[[Any], Any]:
    def convert(value: Any) -> Any:
        for converter in converters[:-1]:
            try:
                return converter(value)
            except TypeError:
                continue
        return converters[-1](value)

    return convert


def dim_array(values: Any) -> Array:
    """An array whose elements are dims."""
    return np.array(values, dtype=object)


def static_int(value: Dim, what: str) -> int:
    if isinstance(value, Expr):
        raise Error(f"{what} must be known before the program runs")
    return value
