"""What all ops of the dialect share: one type rule, local dims, and one syntax.

    %r = relay.name(%operand, ...) {property = literal, ...} needs(%witness) : type, ...

An op whose data decides a dim of its results *binds* a local symbol for it, listed in the
property `binds` with its upper bound. An op whose properties mention a local *needs* the value
that binds it, as a trailing operand, so that the dependence is an edge like any other.
"""

import itertools
import re
from abc import ABCMeta
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

from xdsl.ir import Attribute, Operation, OpResult, OpTraits, Region, SSAValue, SSAValues
from xdsl.parser import Parser
from xdsl.pattern_rewriter import RewritePattern
from xdsl.printer import Printer
from xdsl.traits import HasCanonicalizationPatternsTrait, OpTrait
from xdsl.utils.exceptions import VerifyException

from xrelay.dialects import canonical, dims
from xrelay.dialects.dims import Dim
from xrelay.dialects.dtypes import Array
from xrelay.dialects.errors import Error, describe
from xrelay.dialects.functions import LAZY
from xrelay.dialects.ir.attributes import LiteralAttr, substitute_literal
from xrelay.dialects.ir.shape_rules import ShapeRules, needs_local
from xrelay.dialects.ir.syntax import Runtime, format_literal, parse_known_entries, parse_literal
from xrelay.dialects.ir.types import describe_types, map_dims, tensors_in
from xrelay.dialects.ir.xdsl_internals import operands_of, parse_optional_value, set_type
from xrelay.dialects.process import nesting_room

OPS: dict[str, type["RelayOp"]] = {}
"""Every op class by its full name."""

Binding = tuple[Dim, Dim | None]
"""A local symbol and its upper bound."""

Known = Callable[[SSAValue], Array | None]
"""What is known early of a small tensor's elements; see `known.KnownValues`."""


class _HasRules(HasCanonicalizationPatternsTrait):
    @classmethod
    def get_canonicalization_patterns(cls) -> tuple[RewritePattern, ...]:
        return tuple(load() for load in canonical.LOADERS)


def traits_of(*traits: OpTrait) -> OpTraits:
    return OpTraits(lambda: (*traits, _HasRules()))


class _PlainChecks(ABCMeta):
    """`isinstance` without ABC's registry, which no op uses and which slows every pass."""

    __instancecheck__ = type.__instancecheck__


class RelayOp(Operation, metaclass=_PlainChecks):
    """Base of the dialect's ops. A subclass with a `name` joins the dialect."""

    region_count: ClassVar[int | None] = 0
    """None for any number."""

    # By identity, as in xDSL, but without a Python call for each look-up in a dict.
    __hash__ = object.__hash__
    __eq__ = object.__eq__  # type: ignore[assignment]

    def __init_subclass__(cls) -> None:
        if "name" in cls.__dict__:
            OPS[cls.name] = cls

    def infer(self, rules: ShapeRules) -> Sequence[Attribute]:
        """The result types, from operands, properties and regions. Raises `Error` if malformed."""
        raise NotImplementedError

    def resolve(self, known: Known) -> None:
        """Move what is known early of the operands into properties."""

    # Operands and properties

    @property
    def own_args(self) -> Sequence[SSAValue]:
        """The operands without the trailing witnesses."""
        operands = operands_of(self)
        return operands[: -self.literal("needs")] if "needs" in self.properties else operands

    args = own_args

    @property
    def witnesses(self) -> Sequence[SSAValue]:
        return operands_of(self)[len(self.own_args) :] if "needs" in self.properties else ()

    def set_operands(self, args: Sequence[SSAValue], witnesses: Sequence[SSAValue] = ()) -> None:
        self.operands = (*args, *witnesses)
        self.set_literal("needs", len(witnesses) or None)

    def literal(self, name: str, default: Any = None) -> Any:
        found = self.properties.get(name)
        return found.data if type(found) is LiteralAttr else default

    def set_literal(self, name: str, value: Any) -> None:
        """Set a property; None removes it."""
        if value is None:
            self.properties.pop(name, None)
        else:
            self.properties[name] = LiteralAttr(value)

    @property
    def binds(self) -> tuple[Binding, ...]:
        return self.literal("binds", ())

    @property
    def bound_symbols(self) -> frozenset[str]:
        return dims.symbols_of(local for local, _ in self.binds)

    @property
    def mentioned_symbols(self) -> frozenset[str]:
        """The symbols whose sizes the op reads through its properties."""
        found: frozenset[str] = frozenset()
        for name, value in self.properties.items():
            if type(value) is LiteralAttr and name != "binds":
                found |= value.symbols
        return found

    def substitute(self, sizes: Mapping[str, Dim], variables: Mapping[str, Attribute]) -> None:
        """Replace symbols and type variables in the properties. The builder then settles the op."""
        for name, value in self.properties.items():
            if isinstance(value, LiteralAttr) and name != "binds" and value.symbols:
                self.set_literal(name, substitute_literal(value.data, sizes))

    # Types

    @property
    def is_conditional(self) -> bool:
        return is_conditional(self)

    def derive_types(
        self, rules: ShapeRules, new_local: Callable[[], Dim]
    ) -> tuple[list[Attribute], tuple[Binding, ...]]:
        """Run the type rule, and give each dim that the data decides a local symbol."""
        inferred = self.infer(rules)
        found = [dim for tensor in tensors_in(inferred) for dim in tensor.shape]
        if not any(needs_local(dim) or (isinstance(dim, int) and dim < 0) for dim in found):
            return list(inferred), ()
        reusable = iter(self.binds)
        named: dict[Dim, Dim] = {}

        def local_for(dim: Dim) -> Dim:
            if dim not in named:
                named[dim] = previous[0] if (previous := next(reusable, None)) else new_local()
            return named[dim]

        # Bare dims are named first, so that the others can be expressed in them.
        bare = {n: local_for(d) for d in found if dims.is_opaque(d) and (n := dims.symbol_name(d))}

        def name_dim(dim: Dim) -> Dim:
            expressed = dims.substitute(dim, bare)
            if needs_local(expressed):
                return local_for(dim)
            # A negative size follows a guard that always fails.
            return max(expressed, 0) if isinstance(expressed, int) else expressed

        types = [map_dims(each, name_dim) for each in inferred]
        return types, tuple((local, rules.upper_bound(dim)) for dim, local in named.items())

    def set_result_types(self, types: Sequence[Attribute]) -> None:
        if not self.results:
            self.results = SSAValues([OpResult(t, self, i) for i, t in enumerate(types)])
            return
        if len(types) != len(self.results):
            raise Error(f"has {len(self.results)} results, but its rule gives {len(types)}")
        for result, new in zip(self.results, types):
            set_type(result, new)

    def check(self) -> None:
        """Raise `Error` unless the op is well formed and has the types that its rule gives."""
        self._check_form()

        def undeclared() -> Dim:
            raise Error("the data decides a dim of the result, but 'binds' does not list it")

        types, binds = self.derive_types(ShapeRules(self.is_conditional), undeclared)
        if tuple(types) != self.result_types:
            declared = describe_types(self.result_types) or "no result"
            raise Error(f"declares {declared}, but its operands give {describe_types(types)}")
        if len(binds) != len(self.binds):
            raise Error("'binds' lists a dim that the data does not decide")

    def _check_form(self) -> None:
        if self.region_count not in (None, len(self.regions)):
            raise Error(f"needs {self.region_count} regions, got {len(self.regions)}")
        if any(region.first_block is None or len(region.blocks) > 1 for region in self.regions):
            raise Error("each region must have one block")
        needs, binds = self.literal("needs", 1), self.binds
        if "needs" in self.properties and needs not in range(1, len(operands_of(self)) + 1):
            raise Error("'needs' must count trailing operands")
        if not isinstance(binds, tuple) or not all(map(_is_binding, binds)):
            raise Error("'binds' must list pairs of a local dim and its upper bound")

    def verify_(self) -> None:
        try:
            self.check()
        except Error as error:
            raise VerifyException(f"{describe(self)}: {error}") from None

    # Syntax

    @property
    def runtime_operands(self) -> dict[str, SSAValue]:
        """The operands that supply an argument, by its name. They come last, sorted by name."""
        names = sorted([n for n in self.properties if isinstance(self.literal(n), Runtime)])
        return dict(zip(names, self.own_args[len(self.own_args) - len(names) :])) if names else {}

    def print_head(self, printer: Printer) -> frozenset[str]:
        """Print what stands before the operands, and return the properties that it shows."""
        return frozenset()

    @classmethod
    def parse_head(cls, parser: Parser) -> dict[str, Attribute]:
        return {}

    def print(self, printer: Printer) -> None:
        shown = self.print_head(printer) | {"needs"}
        supplied = self.runtime_operands
        with printer.in_parens():
            printer.print_list(
                self.own_args[: len(self.own_args) - len(supplied)], printer.print_ssa_value
            )

        def print_property(name: str) -> None:
            printer.print_string(f"{name} = ")
            value = self.properties[name]
            if name in supplied:
                printer.print_ssa_value(supplied[name])
                known = self.literal(name).known
                printer.print_string(f" {format_literal(known)}" if known else "")
            elif isinstance(value, LiteralAttr):
                printer.print_string(value.text)
            else:
                printer.print_string("attr ")
                printer.print_attribute(value)

        if names := [name for name in self.properties if name not in shown]:
            with printer.delimited(" {", "}"):
                printer.print_list(names, print_property)
        if self.witnesses:
            with printer.delimited(" needs(", ")"):
                printer.print_list(self.witnesses, printer.print_ssa_value)
        printer.print_op_attributes(self.attributes, print_keyword=True)
        if self.results:
            printer.print_string(" : ")
            printer.print_list(self.result_types, printer.print_attribute)
        self.print_regions(printer)

    def print_regions(self, printer: Printer) -> None:
        for index, region in enumerate(self.regions):
            printer.print_string(" else " if index else " do ")
            with nesting_room():
                printer.print_region(region)

    @classmethod
    def parse_regions(cls, parser: Parser) -> list[Region]:
        regions: list[Region] = []
        while parser.parse_optional_keyword("else" if regions else "do"):
            regions.append(parser.parse_region())
        return regions

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        """Result types may be left out, and are then inferred."""
        start = parser.pos
        properties = cls.parse_head(parser)
        args = parse_values(parser)
        supplied: dict[str, SSAValue] = {}

        def parse_property() -> None:
            name = parser.parse_identifier()
            parser.parse_punctuation("=")
            if (value := parse_optional_value(parser)) is not None:
                supplied[name] = value
                properties[name] = LiteralAttr(Runtime(parse_known_entries(parser)))
            elif parser.parse_optional_keyword("attr"):
                properties[name] = parser.parse_attribute()
            else:
                properties[name] = LiteralAttr(parse_literal(parser))

        parser.parse_optional_comma_separated_list(parser.Delimiter.BRACES, parse_property)
        witnesses = parse_values(parser) if parser.parse_optional_keyword("needs") else []
        if witnesses:
            properties["needs"] = LiteralAttr(len(witnesses))
        attributes = parser.parse_optional_attr_dict_with_keyword()
        types = None
        if parser.parse_optional_punctuation(":"):
            types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
        op = cls.create(
            operands=(*args, *(supplied[name] for name in sorted(supplied)), *witnesses),
            result_types=types or (),
            properties=properties,
            attributes=attributes.data if attributes else {},
            regions=cls.parse_regions(parser),
        )
        if types is None:
            try:
                op._infer_omitted_types(parser)  # noqa: SLF001 (it is of this class)
            except Error as error:
                parser.raise_error(f"{describe(op)}: {error}", start)
        return op

    def _infer_omitted_types(self, parser: Parser) -> None:
        def new_local() -> Dim:
            """The lowest number that the text does not use, and that no earlier op was given."""
            state = vars(parser)
            if "free_locals" not in state:
                used = set(re.findall(r"\?\d+", parser.lexer.input.content))
                state["free_locals"] = (f"?{n}" for n in itertools.count() if f"?{n}" not in used)
            return dims.symbol(next(state["free_locals"]))

        self._check_form()
        types, binds = self.derive_types(ShapeRules(conditional=True), new_local)
        self.set_result_types(types)
        self.set_literal("binds", binds or None)


def is_conditional(op: Operation) -> bool:
    """Whether the op may be skipped in a run of the program."""
    owner = op.parent_op()
    return owner is not None and (isinstance(owner, RelayOp) or LAZY in owner.attributes)


def parse_values(parser: Parser) -> list[SSAValue]:
    """Operands that are already defined."""
    return parser.parse_comma_separated_list(
        parser.Delimiter.PAREN,
        lambda: parser.expect(lambda: parse_optional_value(parser), "expected an operand"),
    )


def _is_binding(entry: Any) -> bool:
    return (
        isinstance(entry, tuple)
        and len(entry) == 2
        and dims.is_local(dims.symbol_name(entry[0]) or "")
        and isinstance(entry[1], Dim | None)
    )
