"""The types that the text writes, and its data types, with the prelude's where it has none."""

from collections.abc import Mapping, Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute

from xrelay.dialects.builder import prelude
from xrelay.dialects.dtypes import BOOL, NUMBER
from xrelay.dialects.errors import suggestion
from xrelay.dialects.ir.types import TupleType, TypeVariable
from xrelay.dialects.language import DataType, DataTypeOp, FnType, RefType
from xrelay.dialects.language.data import add_data_type
from xrelay.dialects.language.types import unsized
from xrelay.formats.relay_text.faults import SourceError, check_nesting
from xrelay.formats.relay_text.metadata import Metadata
from xrelay.formats.relay_text.params import MAX_RANK
from xrelay.formats.relay_text.tree import Meta, TypeDefinition, TypeSyntax
from xrelay.formats.relay_text.unification import Unknown, unknowns_in

DTYPES = {name: name for name in NUMBER | BOOL} | {
    "int": "int32",
    "float": "float32",
    "uint1": "bool",
}
TypeScope = Mapping[str, Attribute]


class Declarations:
    def __init__(self, module: ModuleOp, metadata: Metadata, is_old: bool) -> None:
        self.module, self._metadata, self._is_old = module, metadata, is_old
        self._arities: dict[str, int] = {}
        self._owners: dict[str, DataTypeOp] = {}

    def define(self, definitions: Sequence[TypeDefinition]) -> None:
        """Add data types to the module. They may mention each other in any order."""
        for at, name, parameters, _ in definitions:
            if name in self._arities:
                raise SourceError(at, f"the type {name} is defined twice")
            if len(set(parameters)) < len(parameters):
                raise SourceError(at, f"{name} names a type parameter twice")
            self._arities[name] = len(parameters)
        for _, name, parameters, constructors in definitions:
            scope = {parameter: TypeVariable(parameter) for parameter in parameters}
            rows: dict[str, list[Attribute]] = {}
            for at, constructor, fields in constructors:
                if constructor in rows or constructor in self._owners:
                    raise SourceError(at, f"the constructor {constructor} is defined twice")
                rows[constructor] = [self.read(field, scope) for field in fields]
                if any(map(unknowns_in, rows[constructor])):
                    raise SourceError(at, f"the fields of {constructor} need complete types")
            definition = add_data_type(self.module, name, parameters, rows)
            self._owners.update(dict.fromkeys(rows, definition))

    def owner(self, constructor: str) -> DataTypeOp | None:
        """The data type that has this constructor."""
        name = prelude.CONSTRUCTORS.get(constructor)
        if constructor in self._owners or name is None or name in self._arities:
            return self._owners.get(constructor)
        return prelude.data_type(self.module, name)

    @property
    def constructor_names(self) -> list[str]:
        return [*self._owners, *prelude.CONSTRUCTORS]

    def read(self, syntax: TypeSyntax, scope: TypeScope, depth: int = 0) -> Attribute:
        at, name = syntax.at, syntax.head
        check_nesting(depth, at, "types")
        if name == "Tensor":
            return self._tensor(syntax)
        if syntax.binds:
            scope = {**scope, **{parameter: Unknown() for parameter in syntax.binds}}
        args = [self.read(arg, scope, depth + 1) for arg in syntax.args]
        if name == "fn":
            return FnType.of(args[:-1], args[-1:])
        if name in ("()", "(T)"):
            return args[0] if name == "(T)" and self._is_old else TupleType.of(args)
        if name == "ref":
            return RefType.of(args[0])
        found, arity = self._named(at, name, scope)
        if len(args) != arity:
            raise SourceError(at, f"{name} takes {arity} type arguments, got {len(args)}")
        return DataType.of(name, args) if found is None else found

    def _named(self, at: int, name: str, scope: TypeScope) -> tuple[Attribute | None, int]:
        """The type, or None for a data type, and the number of its arguments."""
        if name in scope or name == "_":
            return scope.get(name, Unknown()), 0
        if name in self._arities:
            return None, self._arities[name]
        if name in DTYPES:
            return unsized((), DTYPES[name]), 0
        if (standard := prelude.data_type(self.module, name)) is None:
            hint = suggestion(name, [*scope, *self._arities, *sorted(DTYPES)])
            raise SourceError(at, f"unknown type '{name}'{hint}")
        return None, len(standard.parameters)

    def _tensor(self, syntax: TypeSyntax) -> Attribute:
        dtype = syntax.args[0].head
        if dtype not in DTYPES:
            hint = suggestion(dtype, sorted(DTYPES))
            raise SourceError(syntax.at, f"unknown dtype '{dtype}'{hint}")
        if len(syntax.dims) > MAX_RANK:
            raise SourceError(syntax.at, f"a tensor has at most {MAX_RANK} dims")
        shape = (dim if isinstance(dim, int) else None for dim in self.dims(syntax))
        return unsized(shape, DTYPES[dtype])

    def dims(self, syntax: TypeSyntax) -> list[int | str | None]:
        """Each dim of a tensor type as a number, a name, or None for `?`."""
        return [self._meta_dim(dim) if isinstance(dim, Meta) else dim for dim in syntax.dims]

    def _meta_dim(self, reference: Meta) -> int | str | None:
        kind = reference.key.rpartition(".")[2]
        if kind in ("Var", "SizeVar", "Variable"):
            # TVM tells variables apart by identity, so their names alone would not do.
            name = self._metadata[reference] if self._metadata.has(reference) else ""
            stem = name if isinstance(name, str) and name.isidentifier() else "dim"
            return f"{stem}_{'s' * (kind == 'SizeVar')}{reference.index}"
        value = self._metadata[reference] if kind.endswith("IntImm") else None
        if value is not None and not (isinstance(value, int) and value >= 0):
            raise SourceError(reference.at, f"{reference} is not a dim")
        return value
