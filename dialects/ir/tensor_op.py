"""The xDSL op that is derived from each tensor op's definition."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, ClassVar, TypeVar

from xdsl.ir import Attribute, Operation, OpResult, SSAValue
from xdsl.traits import MemoryWriteEffect, NoMemoryEffect

from xrelay.dialects import dims
from xrelay.dialects.decomposition import compute_spec, infer_spec
from xrelay.dialects.definition import OpDef
from xrelay.dialects.dims import Dim
from xrelay.dialects.dtypes import NUMBER, Array, numpy_dtype
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.attributes import LiteralAttr, substitute_literal
from xrelay.dialects.ir.base import Known, RelayOp, traits_of
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ir.syntax import Runtime
from xrelay.dialects.ir.types import TensorType, describe_type, tensor_type
from xrelay.dialects.ir.xdsl_internals import new_op, operands_of, type_of

Spec = TypeVar("Spec", bound=OpDef)

LONGEST_ARGUMENT = 4096
"""The most entries that an operand may supply for an attribute."""


class TensorOp(RelayOp):
    """A use of a tensor op. Its operands are `inputs`, run-time arguments, then witnesses."""

    definition: ClassVar[type[OpDef]]
    _spec: OpDef
    _spec_source: dict[str, Attribute] | None = None
    """The properties that `_spec` was read from."""
    _inferred: tuple[object, ...] = ()
    """The properties and the types of operands and results, when those last agreed."""
    relay_args: Sequence[Any] | None = None
    """Relay's form of the operands, which is `args` while a user's predicate looks at the op."""

    @staticmethod
    def of(spec: OpDef, inputs: Sequence[SSAValue], **supplied: SSAValue) -> "TensorOp":
        """A detached op without results; `Builder.add` infers them."""
        operands = (*inputs, *[supplied[name] for name in sorted(supplied)])
        op = new_op(op_class(type(spec)), {}, operands)
        op.set_spec(spec)
        return op

    @property
    def spec(self) -> OpDef:
        """The definition with the attribute values that the op's properties have now."""
        if self.properties != self._spec_source:  # mostly by identity, so it costs little
            names = [name for name in self.properties if name not in ("binds", "needs")]
            values = {name: self.literal(name, self.properties[name]) for name in names}
            self._spec, self._spec_source = self.definition(**values), self.properties.copy()
        return self._spec

    def spec_as(self, kind: type[Spec]) -> Spec:
        """The spec, for code that knows its kind."""
        spec = self.spec
        assert isinstance(spec, kind)
        return spec

    def set_spec(self, spec: OpDef) -> None:
        """Change attributes in place, keeping the op's identity. The builder then settles it."""
        kept = {k: v for k, v in self.properties.items() if k in ("binds", "needs")}
        self.properties = {k: LiteralAttr(v) for k, v in spec.explicit_attributes.items()} | kept
        self._spec, self._spec_source = spec, self.properties.copy()

    @property
    def runtime_operands(self) -> dict[str, SSAValue]:
        return super().runtime_operands if self.definition.runtime else {}

    @property
    def args(self) -> Sequence[SSAValue]:  # type: ignore[override]
        return self.relay_args or self.own_args

    @property
    def inputs(self) -> Sequence[SSAValue]:
        """The operands that the definition lists."""
        if not self.properties:
            return operands_of(self)
        args = self.own_args
        supplied = len(self.runtime_operands)
        return args[:-supplied] if supplied else args

    def substitute(self, sizes: Mapping[str, Dim], variables: Mapping[str, Attribute]) -> None:
        if self.mentioned_symbols:
            self.set_spec(substitute_spec(self.spec, sizes))

    def resolve(self, known: Known) -> None:
        supplied = self.runtime_operands
        if not supplied:
            return
        inputs, changes = self.inputs, {}
        for name, value in list(supplied.items()):
            _check_supplier(name, value)
            contents = known(value)
            if contents is None:
                continue
            entries = tuple(None if dims.is_opaque(x) else x for x in contents.ravel().tolist())
            if None not in entries:
                changes[name] = entries if contents.ndim else entries[0]
                del supplied[name]
            elif contents.ndim and any(entry is not None for entry in entries):
                changes[name] = Runtime(entries)
        if changes:
            self.set_spec(self.spec.replace(**changes))
            self.set_operands((*inputs, *supplied.values()))

    @property
    def spec_with_stand_ins(self) -> OpDef:
        """The spec, with new opaque dims for what operands supply."""
        spec = self.spec
        if self.definition.runtime:
            supplied = self.runtime_operands
            if len(supplied) != sum(isinstance(v, Runtime) for v in spec.attributes.values()):
                raise Error("an operand that supplies an attribute is missing")
            if supplied:
                stand_ins = {n: _stand_in(n, v, getattr(spec, n)) for n, v in supplied.items()}
                return spec.replace(**stand_ins)
        return spec

    @property
    def image_layouts(self) -> tuple[str, ...]:
        """The layouts of the images that the op reads and writes, if it is made for one."""
        return self.spec_with_stand_ins.image_layouts(*map(tensor_type, self.inputs))

    def infer(self, rules: ShapeRules) -> Sequence[TensorType]:
        return infer_spec(self.spec_with_stand_ins, rules, [value.type for value in self.inputs])

    def set_result_types(self, types: Sequence[Attribute]) -> None:
        super().set_result_types(types)
        self._inferred = (self._spec_source, *map(type_of, operands_of(self)), *types)

    def is_as_inferred(self) -> bool:
        """Whether nothing that decides its types has changed since they were inferred."""
        values = (*operands_of(self), *self.results)
        return self._inferred == (self.properties, *map(type_of, values))

    def evaluator(self) -> Callable[[Sequence[Array], Mapping[str, int]], list[Array]]:
        """The op on numpy: the results for an array per `args` and the sizes of the symbols."""
        generic, symbolic, supplied = self.spec, self.mentioned_symbols, list(self.runtime_operands)
        declared = [tensor_type(result) for result in self.results]
        dtypes = [numpy_dtype(each.dtype) for each in declared]
        own = self.bound_symbols if supplied else frozenset[str]()

        def evaluate(operands: Sequence[Array], sizes: Mapping[str, int]) -> list[Array]:
            spec = substitute_spec(generic, sizes) if symbolic else generic
            if supplied:
                operands, values = operands[: -len(supplied)], operands[-len(supplied) :]
                spec = spec.replace(**{name: v.tolist() for name, v in zip(supplied, values)})
                types = infer_spec(spec, ShapeRules(), [TensorType.of(x) for x in operands])
                for expected, found in zip(declared, types):
                    _check_foreseen(spec, expected, found, sizes, own)
            results = compute_spec(spec, operands, dtypes)
            if spec.is_foreign:
                _check_computed(declared, results, sizes)
            return results

        return evaluate


def _check_computed(
    declared: Sequence[TensorType], results: Sequence[Array], sizes: Mapping[str, int]
) -> None:
    """A user's `compute` must give the shapes that the op's type promises."""
    if len(results) != len(declared):
        raise Error(f"'compute' must give {len(declared)} results, got {len(results)}")
    for expected, array in zip(declared, results):
        known = (dims.substitute(dim, sizes) for dim in expected.shape)
        differs = any(isinstance(dim, int) and dim != n for dim, n in zip(known, array.shape))
        if differs or array.ndim != expected.rank:
            found = describe_type(TensorType.of(array))
            raise Error(f"'compute' gives {found}, but the op's type is {describe_type(expected)}")


def _check_foreseen(
    spec: OpDef,
    expected: TensorType,
    found: TensorType,
    sizes: Mapping[str, int],
    own: frozenset[str],
) -> None:
    """Run-time arguments may decide only the dims that the op binds, which are `own`."""
    if found.rank != expected.rank:
        raise Error(f"{spec} changes the rank of the result, which must be static")
    for dim, size in zip(expected.shape, found.shape):
        foreseen = dims.substitute(dim, sizes) if own.isdisjoint(dims.symbols_of((dim,))) else None
        if isinstance(foreseen, int) and foreseen != size:
            raise Error(f"{spec} gives {describe_type(found)}, not {describe_type(expected)}")


def _check_supplier(name: str, value: SSAValue) -> TensorType:
    found = tensor_type(value)
    length = found.size
    if found.dtype not in NUMBER or found.rank > 1 or not isinstance(length, int):
        problem = "a number or a vector of static length"
    elif length > LONGEST_ARGUMENT:
        problem = f"at most {LONGEST_ARGUMENT} long"
    else:
        return found
    raise Error(f"'{name}' must be {problem}, got {describe_type(found)}")


def _stand_in(name: str, value: SSAValue, argument: Runtime) -> Any:
    found = _check_supplier(name, value)
    if found.rank == 0:
        return dims.opaque()
    length: Any = found.size
    return tuple(dims.opaque() if x is None else x for x in argument.known or (None,) * length)


def substitute_spec(spec: Spec, sizes: Mapping[str, Dim]) -> Spec:
    return type(spec)(
        **{name: substitute_literal(v, sizes) for name, v in spec.explicit_attributes.items()}
    )


@cache
def op_class(definition: type[OpDef]) -> type[TensorOp]:
    members = {
        "name": f"relay.{definition.name}",
        "definition": definition,
        "traits": traits_of(MemoryWriteEffect() if definition.stateful else NoMemoryEffect()),
        "__doc__": definition.__doc__,
    }
    return type(f"{definition.__name__}Op", (TensorOp,), members)


def spec_of(source: Operation | SSAValue, kind: type[Spec]) -> Spec | None:
    """The spec of an op, or of the op that defines a value, if it is of this kind."""
    op = source.op if isinstance(source, OpResult) else source
    return op.spec if isinstance(op, TensorOp) and isinstance(op.spec, kind) else None
