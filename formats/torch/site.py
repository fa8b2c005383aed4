"""What a converter gets, and the table of converters.

    @converts("flip")
    def flip(relay, x, dims):
        return relay.reverse(x, ...)

The parameters have the names of the op's schema, with `x` for `self` and `input`. An overload that
has other names is not this converter's. A tensor is a `Term`, and an integer is a dim. Results are
cast to the dtypes that PyTorch declares. `NotImplemented` leaves the node to PyTorch's
decomposition.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.decomposition import Ops, Term
from xrelay.dialects.dims import Dim, Expr, Relation, Shape
from xrelay.dialects.dtypes import FLOAT, numpy_dtype
from xrelay.dialects.ir.core import constant_array
from xrelay.dialects.ir.shape_rules import normalize_axis
from xrelay.dialects.ops.creation import Full
from xrelay.formats.importing.builder import ModelBuilder
from xrelay.formats.torch.program import COMPLEX, Meta
from xrelay.formats.torch.sizes import as_dim
from xrelay.passes.decompose import BuiltValues

Function = TypeVar("Function", bound=Callable[..., Any])
Operand = Term | Dim | float
"""A tensor or a Python number."""


class Converter(NamedTuple):
    function: Callable[..., Any]
    signature: inspect.Signature
    is_view: bool
    """Whether the results share memory with `x`."""
    put: Callable[..., Term] | None
    """For a view: `put(relay, x, new, **arguments)` is `x` after a write to the view."""
    raw: bool
    """Whether it gets each tensor as a `Tensor`, which has a layout and may be written to."""


CONVERTERS: dict[str, Converter] = {}
COMPLEX_CONVERTERS: dict[str, Converter] = {}
"""For nodes with a complex operand or result."""


def converts(
    names: str,
    view: bool | Callable[..., Term] = False,
    table: dict[str, Converter] = CONVERTERS,
    raw: bool = False,
) -> Callable[[Function], Function]:
    """Registers a converter for some ops, which are ATen's unless they have a namespace."""

    def register(function: Function) -> Function:
        put = view if callable(view) else None
        converter = Converter(function, inspect.signature(function), bool(view), put, raw)
        table.update((n if "." in n else f"aten.{n}", converter) for n in names.split())
        return function

    return register


class Site(Ops):
    """The builder's ops, at one node. `name` is that of the node's op, without its namespace."""

    def __init__(
        self,
        builder: ModelBuilder,
        sizes: Mapping[str, Dim],
        name: str = "",
        results: Sequence[Meta | None] = (),
        wanted: Sequence[bool] = (),
    ) -> None:
        super().__init__(BuiltValues(builder), None, {})
        self.builder, self.sizes = builder, sizes
        self.name, self.results, self.wanted = name, results, wanted

    @property
    def declared(self) -> Meta:
        """What PyTorch says of the first result."""
        if not self.results or self.results[0] is None:
            raise ValueError("it declares no result")
        return self.results[0]

    @property
    def dtype(self) -> str:
        return COMPLEX.get(self.declared.dtype, self.declared.dtype)

    def own_dim(self, dim: Dim) -> Dim | None:
        """A dim in PyTorch's symbols as one in ours, if the inputs decide it."""
        is_known = dims.symbols_of((dim,)) <= self.sizes.keys()
        return dims.substitute(dim, self.sizes) if is_known else None

    def as_term(self, operand: Operand | Relation, dtype: str | None = None) -> Term:
        """A tensor of this dtype, or else of the result's. An integer out of range wraps."""
        dtype = dtype or self.dtype
        given = as_dim(operand) if isinstance(operand, Relation) else operand
        if isinstance(given, Expr):
            return self.const(given, dtype)
        if isinstance(given, Term):
            held = constant_array(given.value) if given.rank <= 1 else None
            if given.dtype == dtype or held is None or not all(held.strides):
                return given.astype(dtype)
            given = held
        if np.asarray(given).dtype.kind in "OUc":
            raise TypeError(f"{given!r} is not a real number")
        with np.errstate(all="ignore"):
            return self.const(np.asarray(given).astype(numpy_dtype(dtype)))

    def as_output(self, value: Operand | Relation) -> Term:
        """A tensor as it is, and a number in the dtype that holds Python's."""
        if isinstance(value, Term):
            return value
        dtypes = {bool: "bool", Relation: "bool", float: "float64"}
        return self.as_term(value, dtypes.get(type(value), "int64"))

    def filled(self, shape: Sequence[Dim], value: Operand, dtype: str | None = None) -> Term:
        return self.full(self.as_term(value, dtype).reshape(()), shape=tuple(shape))

    def stretched(self, x: Term, shape: Shape) -> Term:
        return x if x.shape == shape else self.broadcast_to(x, shape=shape)

    def as_size(self, number: Term) -> Dim:
        """An integer that the data decides, as the dims of a tensor with no elements."""
        value = number.reshape(()).astype("int64")
        known = self.builder.known(value.value)
        if known is not None and not dims.is_opaque(known.item()):
            return known.item()
        shape = self.maximum(value * self.const([1, -1, 0], "int64"), 0)
        (empty,) = self.builder.apply(Full, self.const(False).value, shape=shape.value)
        above, below, _ = self.term(empty).shape
        return above - below

    def require(self, relation: Relation, what: str) -> None:
        self.builder.require(relation, what, self.name)


def axis_of(x: Term, dim: Dim) -> int:
    """PyTorch lets a tensor of rank 0 be read along an axis."""
    return normalize_axis(dim, max(x.rank, 1))


def with_an_axis(x: Term) -> Term:
    """A result that should have rank 0 loses the axis again."""
    return x if x.rank else x.reshape((1,))


def is_float(x: Term) -> bool:
    return x.dtype in FLOAT


def as_list(results: Any) -> list[Any]:
    return list(results) if type(results) in (list, tuple) else [results]
