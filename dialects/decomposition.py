"""Runs an op's definition: its own rule and numpy code, or else its decomposition.

    def decompose(self, relay, data):
        return data * relay.sigmoid(data)

`relay` has the ops of the Python builder, and each operand is a `Term`. A decomposition is one walk
over different values, which a `Domain` gives: types, arrays, values of the IR, tensors of ONNX. So
it may read dtypes and shapes, whose dims can be symbolic, but never elements.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Protocol, Self, TypeVar

import numpy as np
from xdsl.ir import Attribute

from xrelay.dialects import dims
from xrelay.dialects.calling import (
    Namespace,
    Operators,
    as_array,
    split_arguments,
    with_number_dtypes,
)
from xrelay.dialects.definition import OpDef
from xrelay.dialects.dims import Shape
from xrelay.dialects.dtypes import FLOAT, Array, bit_width, dtype_name, numpy_dtype
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.attributes import LiteralAttr
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ir.types import TensorType, describe_types

T = TypeVar("T")

_NUMPY_ERRORS = (ValueError, IndexError, TypeError, ArithmeticError, MemoryError)


class Domain(Protocol[T]):
    """What tensors are, and what it means to apply an op to them."""

    def type_of(self, value: T, /) -> TensorType: ...

    def constant(self, array: Array, /) -> T: ...

    def apply(self, spec: OpDef, inputs: Sequence[T], supplied: Mapping[str, T], /) -> Sequence[T]:
        """The attributes in `supplied` are given at run time, and are opaque dims in the spec."""
        ...


class Term(Operators):
    """A tensor inside a decomposition. Python's operators work on it."""

    def __init__(self, relay: "Ops", value: Any, tensor: TensorType) -> None:
        self.relay, self.value, self.type = relay, value, tensor
        self.shape: Shape = tensor.shape
        self.dtype, self.rank, self.size = tensor.dtype, tensor.rank, tensor.size

    def call_op(self, definition: type[OpDef], *args: Any) -> Any:
        return self.relay.call(definition, *args)

    def astype(self, dtype: Any) -> Self:
        return self if dtype == self.dtype else super().astype(dtype)

    def widened(self) -> Self:
        """A narrow float as float32, so that sums and squares keep their accuracy."""
        return (
            self.astype("float32") if self.dtype in FLOAT and bit_width(self.dtype) < 32 else self
        )

    def reshape(self, shape: Shape) -> Self:
        """To exactly these dims: 0 and -1 have no other meaning."""
        return self if shape == self.shape else self.relay.reshape(self, shape, allowzero=True)

    def transpose(self, axes: Sequence[int]) -> Self:
        return self if list(axes) == sorted(axes) else self.relay.transpose(self, axes)

    def along(self, axis: int, rank: int) -> Self:
        """A vector, shaped to broadcast along one axis of a tensor of this rank."""
        trailing = rank - 1 - axis % rank
        return self.relay.expand_dims(self, 1, trailing) if trailing else self

    def __bool__(self) -> bool:
        raise Error("a decomposition cannot read a tensor's elements; use relay.where")


class Ops(Namespace):
    """The `relay` that a decomposition gets."""

    def __init__(
        self, domain: Domain[Any], whole: OpDef | None, supplied: Mapping[str, Any]
    ) -> None:
        super().__init__(self.call)
        self._domain, self._whole = domain, whole
        self._suppliers = {getattr(whole, name): value for name, value in supplied.items()}
        self._shown = frozenset[str]()
        """The symbols that can be read off a term."""

    def term(self, value: Any) -> Term:
        term = Term(self, value, self._domain.type_of(value))
        if self._suppliers:
            self._shown |= dims.symbols_of(term.shape)
        return term

    def const(self, data: Any, dtype: Any = None) -> Term:
        """A number, an array or a dim as a tensor."""
        if isinstance(data, dims.Expr):
            return self.dims(values=data, shape=()).astype(dtype or "int64")
        with np.errstate(over="ignore"):
            array = np.asarray(data, numpy_dtype(dtype_name(dtype))) if dtype else as_array(data)
        array = np.array(array)
        array.flags.writeable = False
        return self.term(self._domain.constant(array))

    def tensor(self, operand: Any, like: str | None = None) -> Term:
        if isinstance(operand, Term):
            return operand
        if isinstance(operand, dims.Expr):
            return self.const(operand, like)
        return self.const(as_array(operand, like))

    def call(self, definition: type[OpDef], *args: Any, **named: Any) -> Any:
        operands, attributes = split_arguments(definition, args, named)
        dtypes = [each.dtype for each in operands if isinstance(each, Term)]
        inputs = [self.tensor(*each) for each in with_number_dtypes(definition, operands, dtypes)]
        return self.apply(definition(**attributes), *inputs)

    def apply(self, spec: OpDef, *inputs: Term) -> Any:
        """The result of an op, or a tuple of several."""
        if type(spec) is type(self._whole):
            raise Error("an op cannot be a part of itself")
        values = [each.value for each in inputs]
        results = self._domain.apply(spec, values, self._passed_on(spec))
        return self.term(results[0]) if len(results) == 1 else tuple(map(self.term, results))

    def _passed_on(self, spec: OpDef) -> dict[str, Any]:
        """An attribute that is given at run time may be handed to a part, but not computed with."""
        supplied = {}
        for name, value in spec.explicit_attributes.items() if self._suppliers else ():
            if name in spec.runtime and value in self._suppliers:
                supplied[name] = self._suppliers[value]
            elif any(
                dims.is_opaque(dims.symbol(s)) for s in LiteralAttr(value).symbols - self._shown
            ):
                raise Error(f"'{name}' of {spec.name} must be known before the program runs")
        return supplied


def expand(
    domain: Domain[T],
    spec: OpDef,
    inputs: Sequence[T],
    supplied: Mapping[str, T] | None = None,
    declared: Sequence[TensorType] | None = None,
) -> list[T]:
    """The op's results by its decomposition. They are cast to the `declared` dtypes."""
    assert spec.decompose is not None
    relay = Ops(domain, spec, supplied or {})
    try:
        found = spec.decompose(relay, *map(relay.term, inputs))
        results = list(map(relay.tensor, found if isinstance(found, tuple | list) else [found]))
    except (Error, AttributeError, *_NUMPY_ERRORS) as error:
        raise Error(f"in its decomposition, {error}") from error
    if declared is None:
        return [each.value for each in results]
    types = [each.type for each in results]
    if len(types) != len(declared) or not all(map(TensorType.may_have_shape_of, types, declared)):
        given, wanted = describe_types(types), describe_types(declared)
        raise Error(f"its decomposition gives {given}, but its rule {wanted}")
    return [each.astype(tensor.dtype).value for each, tensor in zip(results, declared)]


def infer_part(spec: OpDef, rules: ShapeRules, types: Sequence[TensorType]) -> Sequence[TensorType]:
    """`infer_spec` for an op that the user did not write, and that an error must name."""
    try:
        return infer_spec(spec, rules, types)
    except Error as error:
        raise Error(f"{spec.name}: {error}") from error.__cause__


class _Steps:
    """Infers the types of a decomposition's tensors, which are numbered, and notes its steps."""

    def __init__(self, rules: ShapeRules, spec: OpDef, operands: Sequence[TensorType]) -> None:
        self.rules, self.types = rules, list(operands)
        self.steps: list[Array | tuple[OpDef, Sequence[int], list[np.dtype]]] = []
        self.last_reads: dict[int, int] = {}
        """For a tensor, the last step that reads it, after which its memory can be used again."""
        declared = infer_spec(spec, rules, operands) if hasattr(spec, "infer") else None
        self.results = expand(self, spec, range(len(operands)), declared=declared)

    def type_of(self, number: int) -> TensorType:
        return self.types[number]

    def constant(self, array: Array) -> int:
        self.steps.append(array)
        self.types.append(TensorType.of(array))
        return len(self.types) - 1

    def apply(self, spec: OpDef, inputs: Sequence[int], _: object) -> Sequence[int]:
        types = infer_part(spec, self.rules, [self.types[each] for each in inputs])
        self.last_reads.update(dict.fromkeys(inputs, len(self.steps)))
        self.steps.append((spec, inputs, [numpy_dtype(each.dtype) for each in types]))
        self.types += types
        return range(len(self.types) - len(types), len(self.types))

    def run(self, operands: Sequence[Array]) -> list[Array]:
        arrays: list[Any] = list(operands)
        for index, step in enumerate(self.steps):
            if isinstance(step, tuple):
                spec, inputs, dtypes = step
                arrays += compute_spec(spec, [arrays[each] for each in inputs], dtypes)
                for each in inputs:
                    if self.last_reads[each] == index and each not in self.results:
                        arrays[each] = None
            else:
                arrays.append(step)
        return [arrays[each] for each in self.results]


class Arrays:
    """The domain in which each op is computed at once."""

    def type_of(self, value: Array) -> TensorType:
        return TensorType.of(value)

    def constant(self, array: Array) -> Array:
        return array

    def apply(self, spec: OpDef, inputs: Sequence[Array], _: object) -> Sequence[Array]:
        types = infer_part(spec, ShapeRules(), [TensorType.of(each) for each in inputs])
        return compute_spec(spec, inputs, [numpy_dtype(each.dtype) for each in types])


def infer_spec(spec: OpDef, rules: ShapeRules, types: Sequence[Attribute]) -> Sequence[TensorType]:
    spec.check_operands(types)
    if spec.decompose and not hasattr(spec, "infer"):
        steps = _Steps(rules, spec, [each for each in types if isinstance(each, TensorType)])
        return [steps.types[each] for each in steps.results]
    try:
        result = spec.infer(rules, *types)
    except _NUMPY_ERRORS as error:
        raise Error(f"the attributes of {spec} do not fit its operands ({error})") from error
    if isinstance(result, TensorType):
        return (result,)
    if not isinstance(result, Sequence) or not all(isinstance(x, TensorType) for x in result):
        raise Error(f"'infer' must give types, such as data.with_shape(...), got {result!r}")
    return result


def compute_spec(spec: OpDef, operands: Sequence[Array], dtypes: Sequence[np.dtype]) -> list[Array]:
    """Run the numpy semantics. The caller silences numpy's warnings with `np.errstate`."""
    try:
        result = spec.compute(*operands) if spec.has_compute else _by_parts(spec, operands)
    except _NUMPY_ERRORS as error:
        raise Error(str(error) or type(error).__name__) from error
    results = result if isinstance(result, tuple | list) else (result,)
    return [np.asarray(r).astype(d, copy=spec.is_foreign) for r, d in zip(results, dtypes)]


def _by_parts(spec: OpDef, operands: Sequence[Array]) -> list[Array]:
    if spec.decompose is None:
        raise Error("its definition has neither 'compute' nor 'decompose'")
    steps = _fixed_steps(spec, *[(each.shape, each.dtype) for each in operands])
    return steps.run(operands) if steps else expand(Arrays(), spec, operands)


@lru_cache(maxsize=1024)
def _fixed_steps(spec: OpDef, *operands: tuple[Shape, np.dtype]) -> _Steps | None:
    """None if the data decides a shape, so that the decomposition must be walked on each run."""
    types = [TensorType(shape, dtype_name(dtype)) for shape, dtype in operands]
    steps = _Steps(ShapeRules(), spec, types)
    return steps if all(dims.is_static(each.shape) for each in steps.types) else None
