"""The dialect's types, and the substitution of their dims and type variables."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from xdsl.ir import Attribute, Data, SSAValue, TypeAttribute
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim, Shape
from xrelay.dialects.dtypes import SPELLINGS, Array, dtype_name, numpy_dtype
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.syntax import format_dim, parse_dim

_DTYPES = {spelling: name for name, spelling in SPELLINGS.items()}


class TensorType(Data[tuple[Shape, str]], TypeAttribute):
    """`!relay.tensor<[n, 3], f32>`: a static rank, symbolic dims and a dtype."""

    name = "relay.tensor"

    def __init__(self, shape: Iterable[Any], dtype: str | None = None) -> None:
        # xDSL's parser passes shape and dtype as one pair.
        object.__setattr__(self, "data", tuple(shape) if dtype is None else (tuple(shape), dtype))

    @staticmethod
    def of(array: Array) -> TensorType:
        return TensorType(array.shape, dtype_name(array.dtype))

    @property
    def shape(self) -> Shape:
        return self.data[0]

    @property
    def dtype(self) -> str:
        return self.data[1]

    @property
    def rank(self) -> int:
        return len(self.data[0])

    @property
    def size(self) -> Dim:
        return dims.product(self.data[0])

    @property
    def nbytes(self) -> Dim:
        return self.size * numpy_dtype(self.dtype).itemsize

    def may_have_shape_of(self, other: TensorType) -> bool:
        """Whether the ranks are equal, and so are the dims that both know as numbers."""
        pairs = zip(self.shape, other.shape)
        return self.rank == other.rank and not any(
            p[0] != p[1] and dims.is_static(p) for p in pairs
        )

    def with_shape(self, shape: Iterable[Dim]) -> TensorType:
        return TensorType(shape, self.data[1])

    def with_dtype(self, dtype: str) -> TensorType:
        return TensorType(self.data[0], dtype)

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Shape, str]:
        with parser.in_angle_brackets():
            return parse_shape_and_dtype(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{format_shape_and_dtype(self)}>")


def parse_shape_and_dtype(parser: AttrParser) -> tuple[Shape, str]:
    shape = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, lambda: parse_dim(parser))
    if any(isinstance(dim, int) and dim < 0 for dim in shape):
        parser.raise_error("a dim cannot be negative")
    parser.parse_punctuation(",")
    return tuple(shape), parse_dtype(parser)


def parse_dtype(parser: AttrParser) -> str:
    spelling = parser.parse_optional_keyword_in(_DTYPES)
    if spelling is None:
        parser.raise_error("expected a dtype such as f32, i64, u8 or bool")
    return _DTYPES[spelling]


def format_shape_and_dtype(tensor: TensorType) -> str:
    return f"[{', '.join(map(format_dim, tensor.shape))}], {SPELLINGS[tensor.dtype]}"


class CompoundType(Data[tuple[Any, tuple[Attribute, ...]]], TypeAttribute):
    """A type made of other types. Two have the same form if their class and `tag` are equal."""

    @property
    def tag(self) -> Any:
        return self.data[0]

    @property
    def children(self) -> tuple[Attribute, ...]:
        return self.data[1]

    def with_children(self, children: Iterable[Attribute]) -> Self:
        return self.new((self.tag, tuple(children)))

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Any, tuple[Attribute, ...]]:
        types = parser.parse_comma_separated_list(parser.Delimiter.ANGLE, parser.parse_type)
        return None, tuple(types)

    def print_parameter(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            printer.print_list(self.children, printer.print_attribute)

    def describe(self) -> str:
        return f"{self.name.removeprefix('relay.')}({describe_types(self.children)})"


class TupleType(CompoundType):
    name = "relay.tuple"

    @classmethod
    def of(cls, fields: Iterable[Attribute]) -> Self:
        return cls((None, tuple(fields)))

    def describe(self) -> str:
        return f"({describe_types(self.children)})"


class TypeVariable(Data[str], TypeAttribute):
    """`!relay.var<A>`: a type that each call of the function chooses."""

    name = "relay.var"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        with parser.in_angle_brackets():
            return parser.parse_identifier_or_str_literal()

    def print_parameter(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            printer.print_identifier_or_string_literal(self.data)


def unreadable_dims(types: Sequence[Attribute]) -> bool:
    """Whether the data decides a dim of these inferred types that no value of them need show."""
    if all(isinstance(each, TensorType) for each in types):
        return False
    shown = {dim for tensor in tensors_shown(types) for dim in tensor.shape}
    return any(dims.is_opaque(d) and d not in shown for t in tensors_in(types) for d in t.shape)


def same_form(a: Attribute, b: Attribute) -> bool:
    """Whether two types are compound and differ in their children at most."""
    return (
        isinstance(a, CompoundType)
        and isinstance(b, type(a))
        and (a.tag, len(a.children)) == (b.tag, len(b.children))
    )


def tensor_type(value: SSAValue) -> TensorType:
    """The type of a value that must be a tensor."""
    found = value.type
    if not isinstance(found, TensorType):
        raise Error(f"expected a tensor, got {describe_type(found)}")
    return found


def parts_of(types: Iterable[Attribute]) -> Iterator[Attribute]:
    """These types and every type in them, at any depth."""
    for each in types:
        yield each
        if type(each) is not TensorType and isinstance(each, CompoundType):  # the first is quicker
            yield from parts_of(each.children)


def tensors_in(types: Iterable[Attribute]) -> Iterator[TensorType]:
    return (part for part in parts_of(types) if isinstance(part, TensorType))


def variables_in(types: Iterable[Attribute]) -> frozenset[str]:
    return frozenset(part.data for part in parts_of(types) if isinstance(part, TypeVariable))


def tensors_shown(types: Iterable[Attribute]) -> Iterator[TensorType]:
    """The tensors that every value of these types has: not those of a list, which may be empty."""
    for each in types:
        if isinstance(each, TensorType):
            yield each
        elif isinstance(each, TupleType):
            yield from tensors_shown(each.children)


def symbols_in(types: Iterable[Attribute]) -> frozenset[str]:
    return dims.symbols_of(dim for tensor in tensors_in(types) for dim in tensor.shape)


def symbols_shown(types: Iterable[Attribute]) -> list[str]:
    """The symbols whose size can be read off values of these types: bare dims of their tensors."""
    names = dict.fromkeys(dims.symbol_name(d) for each in tensors_shown(types) for d in each.shape)
    return [name for name in names if name is not None]


def map_dims(target: Attribute, change: Callable[[Dim], Dim]) -> Attribute:
    """The type with each dim of its tensors changed."""
    if isinstance(target, TensorType):
        return target.with_shape(map(change, target.shape))
    if isinstance(target, CompoundType):
        return target.with_children(map_dims(child, change) for child in target.children)
    return target


def substitute_type(
    target: Attribute, sizes: Mapping[str, Dim], variables: Mapping[str, Attribute] | None = None
) -> Attribute:
    if isinstance(target, TensorType):
        return target.with_shape(dims.substitute(dim, sizes) for dim in target.shape)
    if isinstance(target, CompoundType):
        return target.with_children(substitute_type(c, sizes, variables) for c in target.children)
    if isinstance(target, TypeVariable) and variables:
        return variables.get(target.data, target)
    return target


def describe_type(target: Attribute) -> str:
    """A type as messages show it: `float32[n, 3]`."""
    if isinstance(target, TensorType):
        return f"{target.dtype}{dims.format_shape(target.shape)}"
    if isinstance(target, CompoundType):
        return target.describe()
    return target.data if isinstance(target, TypeVariable) else str(target)


def describe_types(types: Sequence[Attribute]) -> str:
    return ", ".join(map(describe_type, types))
