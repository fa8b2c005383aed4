"""The `native` dialect: a region's plan, from which its image is built.

Sizes are dims, as in the `relay` dialect. A plan binds the region's own and the number of threads,
and each `native.choose` binds more. Those of `native.bind` and `native.loop` get their sizes, and
may change them, while the plan runs. The ops of a plan are in the order in which they take effect.
"""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self, TypeAlias, TypeVar

from xdsl.ir import Attribute, Block, Dialect, Operation, OpTraits, Region, SSAValue
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove, MemoryWriteEffect, NoTerminator

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim, Shape
from xrelay.dialects.errors import Error, error_at
from xrelay.dialects.ir.attributes import LiteralAttr
from xrelay.dialects.ir.core import ConstantOp
from xrelay.dialects.ir.shape_rules import Condition
from xrelay.dialects.ir.syntax import format_dim, format_literal, parse_dim, parse_literal
from xrelay.dialects.ir.types import TensorType, symbols_in, tensor_type
from xrelay.dialects.ir.xdsl_internals import all_ops, new_op
from xrelay.targets.native.llvm.cpu import Machine

Message: TypeAlias = tuple[str | Dim, ...]
"""Text, and dims whose sizes are filled in. 0 and 1 are the numbers that a kernel reports."""
StepArgument: TypeAlias = Dim | str | tuple[Dim]
"""A number, the name of a function, or an element of the step's next operand, for its address."""

Kind = TypeVar("Kind", bound=Operation)

_TRUTH = TensorType((), "bool")


class Field:
    """A property that holds a literal. Unless it has a default, an op must have it."""

    def __init__(self, *default: object) -> None:
        self.default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, op: Operation, owner: type) -> Any:
        found = op.properties.get(self._name)
        if isinstance(found, LiteralAttr):
            return found.data
        if not self.default:
            raise Error(f"needs the property '{self._name}'")
        return self.default[0]


def field(*default: object) -> Any:
    return Field(*default)


def _defined(parser: Parser, operand: UnresolvedOperand) -> SSAValue:
    """Operands are written without their types, so they must come first."""
    values = parser.ssa_values.get(operand.operand_name)
    if values is None:
        parser.raise_error("this value is not defined yet", operand.span)
    return parser.resolve_operand(operand, values[0].type)


class NativeOp(Operation):
    """`%result = native.op "title" (%operands) {field = literal} : type`"""

    traits = OpTraits(lambda: (MemoryWriteEffect(),))
    has_result: ClassVar[bool] = False
    title: str = field("")

    @classmethod
    def of(
        cls, operands: Sequence[SSAValue] = (), result: Attribute | None = None, **fields: object
    ) -> Self:
        properties: dict[str, Attribute] = {k: LiteralAttr(v) for k, v in fields.items()}
        return new_op(cls, properties, operands, () if result is None else (result,))

    @property
    def tensor(self) -> TensorType:
        return tensor_type(self.results[0])

    def verify_(self) -> None:
        known = {name for kind in type(self).__mro__ for name, each in vars(kind).items()
                 if isinstance(each, Field)}  # fmt: skip
        for name in self.properties.keys() - known:
            raise Error(f"has no property '{name}'")
        for name in sorted(known):
            getattr(self, name)
        if [type(each) for each in self.result_types] != [TensorType] * self.has_result:
            raise Error("must give one tensor" if self.has_result else "must give nothing")

    def print_operands(self, printer: Printer) -> Sequence[str]:
        """Returns the fields that it has printed too."""
        if self.operands:
            printer.print_string(" ")
            printer.print_operands(self.operands)
        return ()

    @classmethod
    def parse_operands(cls, parser: Parser, fields: dict[str, object]) -> Sequence[SSAValue]:
        paren = parser.Delimiter.PAREN
        named = parser.parse_optional_comma_separated_list(paren, parser.parse_unresolved_operand)
        return [_defined(parser, each) for each in named or ()]

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {dims.quote(self.title)}" if self.title else "")
        shown = ("title", *self.print_operands(printer))
        rest = [
            f"{k} = {format_literal(getattr(self, k))}" for k in self.properties if k not in shown
        ]
        printer.print_string(f" {{{', '.join(rest)}}}" if rest or self.regions else "")
        for result in self.results:
            printer.print_string(" : ")
            printer.print_attribute(result.type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def parse_field() -> None:
            name = parser.parse_identifier()
            parser.parse_punctuation("=")
            fields[name] = parse_literal(parser)

        title = parser.parse_optional_str_literal()
        fields: dict[str, object] = {} if title is None else {"title": title}
        operands = cls.parse_operands(parser, fields)
        parser.parse_optional_comma_separated_list(parser.Delimiter.BRACES, parse_field)
        result = parser.parse_type() if parser.parse_optional_punctuation(":") else None
        return cls.of(operands, result, **fields)


class InputOp(NativeOp):
    """An argument, dense and in row-major order."""

    name = "native.input"
    has_result = True


class OutputOp(NativeOp):
    """Memory for a result, which the caller provides."""

    name = "native.output"
    has_result = True


class BufferOp(NativeOp):
    """A part of the workspace. Its type has the axes in their order in memory."""

    name = "native.buffer"
    has_result = True
    layout: tuple[int, ...] = field(())
    """The tensor's axes from the outermost in memory, if that is not their own order."""
    slot: int | None = field(None)
    """Buffers of one slot share their memory."""


class WeightsOp(NativeOp):
    """Elements that start at `offset` bytes into a `relay.constant`."""

    name = "native.weights"
    has_result = True
    offset: int = field()

    def verify_(self) -> None:
        super().verify_()
        if [type(each.owner) for each in self.operands] != [ConstantOp]:
            raise Error("must be a part of one constant")


class GuardOp(NativeOp):
    """Refuses the sizes unless one of the relations holds."""

    name = "native.guard"
    any_of: Condition = field()
    message: Message = field()


class ChooseOp(NativeOp):
    """Binds dims to what the function of its title makes of the sizes."""

    name = "native.choose"
    sizes: Shape = field()
    binds: Shape = field()


class StepOp(NativeOp):
    """Runs a kernel once for each task: `native.step "label" @kernel(n, %buffer[0], @function)`"""

    name = "native.step"
    kernel: str = field()
    arguments: tuple[StepArgument, ...] = field()
    tasks: Dim = field()
    scratch: Dim = field(0)
    """The bytes that a task needs to itself."""
    flops: Dim = field(0)
    fails: tuple[Message, ...] = field(())
    """Each cause for which the kernel may stop the call."""

    def verify_(self) -> None:
        super().verify_()
        if sum(isinstance(each, tuple) for each in self.arguments) != len(self.operands):
            raise Error("needs an operand for each address among its arguments")

    def print_operands(self, printer: Printer) -> Sequence[str]:
        def print_argument(argument: StepArgument) -> None:
            if isinstance(argument, tuple):
                printer.print_operand(next(operands))
                printer.print_string(f"[{format_dim(argument[0])}]")
            elif isinstance(argument, str):
                printer.print_symbol_name(argument)
            else:
                printer.print_string(format_dim(argument))

        operands = iter(self.operands)
        printer.print_string(" ")
        printer.print_symbol_name(self.kernel)
        with printer.in_parens():
            printer.print_list(self.arguments, print_argument)
        return "kernel", "arguments"

    @classmethod
    def parse_operands(cls, parser: Parser, fields: dict[str, object]) -> Sequence[SSAValue]:
        def parse_argument() -> StepArgument:
            if (buffer := parser.parse_optional_unresolved_operand()) is not None:
                operands.append(_defined(parser, buffer))
                with parser.in_square_brackets():
                    return (parse_dim(parser),)
            function = parser.parse_optional_symbol_name()
            return parse_dim(parser) if function is None else function.data

        operands: list[SSAValue] = []
        fields["kernel"] = parser.parse_symbol_name().data
        arguments = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parse_argument)
        fields["arguments"] = tuple(arguments)
        return operands


class BindOp(NativeOp):
    """From here on the dims have these `sizes`, or else the int64 elements of the operand."""

    name = "native.bind"
    binds: Shape = field()
    sizes: Shape = field(())

    def verify_(self) -> None:
        super().verify_()
        given = [TensorType((len(self.binds),), "int64")] if not self.sizes else []
        if list(self.operand_types) != given or len(self.sizes) not in (0, len(self.binds)):
            raise Error("needs a size for each dim, or else a vector of as many int64")


class HoldingOp(NativeOp):
    """An op whose bodies follow it, parted by `else`. Buffers carry all that goes in and out."""

    traits = OpTraits(lambda: (MemoryWriteEffect(), NoTerminator()))
    bodies: ClassVar[int] = 1

    def holding(self, operands: Sequence[SSAValue], *bodies: Block) -> Self:
        regions = [Region(each) for each in bodies]
        return self.create(operands=operands, properties=self.properties, regions=regions)

    @property
    def body(self) -> Block:
        return self.regions[0].block

    def print(self, printer: Printer) -> None:
        super().print(printer)
        for index, region in enumerate(self.regions):
            printer.print_string(" else " if index else " ")
            printer.print_region(region, print_empty_block=False)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        head, blocks = super().parse(parser), list[Block]()
        for index in range(cls.bodies):
            if index:
                parser.parse_keyword("else")
            region = parser.parse_region()
            blocks.append(region.detach_block(0) if region.blocks else Block())
        op = head.holding(tuple(head.operands), *blocks)
        head.drop_all_references()
        return op


class IfOp(HoldingOp):
    """`native.if (%condition) {} {...} else {...}`"""

    name = "native.if"
    bodies = 2

    def verify_(self) -> None:
        super().verify_()
        if list(self.operand_types) != [_TRUTH]:
            raise Error("needs one bool")


class LoopOp(HoldingOp):
    """Runs its body while the dim `index` is below `count`, and the operand, if any, is true.

    Afterwards `index` is the number of iterations that ran.
    """

    name = "native.loop"
    index: Dim = field()
    count: Dim | None = field(None)

    def verify_(self) -> None:
        super().verify_()
        if list(self.operand_types) not in ([], [_TRUTH]):
            raise Error("its condition must be one bool")


class FunctionOp(NativeOp):
    """A kernel, a function that kernels call, or a chooser. Its lines follow in brackets."""

    name = "native.function"
    form: str = field("llvm")
    """What the text is: `llvm`, which alone can be built, or `assembly`."""
    text: str = field("")
    optimize: bool = field(True)

    @property
    def llvm(self) -> str:
        if self.form != "llvm" or not self.text:
            raise Error(f"the plan lacks the LLVM text of '{self.title}'; write it with code=llvm")
        return self.text

    def print_operands(self, printer: Printer) -> Sequence[str]:
        if self.text:
            with printer.indented():
                printer.print_string(" [\n" + ",\n".join(map(dims.quote, self.text.split("\n"))))
            printer.print_string("\n]")
        return ("text",)

    @classmethod
    def parse_operands(cls, parser: Parser, fields: dict[str, object]) -> Sequence[SSAValue]:
        square = parser.Delimiter.SQUARE
        if lines := parser.parse_optional_comma_separated_list(square, parser.parse_str_literal):
            fields["text"] = "\n".join(lines)
        return ()


class PlanOp(HoldingOp):
    """All that a region's image is built from."""

    name = "native.plan"
    traits = OpTraits(lambda: (MemoryWriteEffect(), NoTerminator(), IsolatedFromAbove()))
    triple: str = field()
    cpu: str = field()
    features: str = field()
    dims: Shape = field()
    threads: Dim = field()

    @property
    def machine(self) -> Machine:
        return Machine(self.triple, self.cpu, self.features)

    def all(self, kind: type[Kind]) -> Iterator[Kind]:
        return (op for op in all_ops(self.regions[0]) if type(op) is kind)

    def decided_symbols(self) -> set[str]:
        """The dims that have no size before the plan runs."""
        decided: set[str] = set()
        for op in all_ops(self.regions[0]):
            if type(op) is LoopOp:
                decided |= dims.symbols_of((op.index,))
            elif type(op) is BindOp or (
                decided and type(op) is ChooseOp and decided & dims.symbols_of(op.sizes)
            ):
                decided |= dims.symbols_of(op.binds)
        return decided

    def verify_(self) -> None:
        super().verify_()
        bound = self.decided_symbols().union(dims.symbols_of((*self.dims, self.threads)))
        defined = {each.title for each in self.all(FunctionOp)}
        for op in self.body.walk():
            try:
                op.verify_()
                _check_names(op, bound, defined)
            except Error as error:
                raise error_at(op, error) from None


def _check_names(op: Operation, bound: set[str], defined: set[str]) -> None:
    """Adds the dims that the op binds."""
    called: list[str] = []
    used = set(symbols_in(op.result_types))
    for name, each in op.properties.items():
        if isinstance(each, LiteralAttr) and name != "binds":
            used |= each.symbols
    if isinstance(op, StepOp):
        called = [op.kernel, *(each for each in op.arguments if isinstance(each, str))]
    if free := used - bound:
        raise Error(f"nothing binds the dim '{min(free)}'")
    if isinstance(op, ChooseOp):
        called = [op.title]
        bound |= dims.symbols_of(op.binds)
    if missing := set(called) - defined:
        raise Error(f"the plan has no function '{min(missing)}'")


NATIVE = Dialect(
    "native",
    [
        *(PlanOp, InputOp, OutputOp, BufferOp, WeightsOp, FunctionOp),
        *(GuardOp, ChooseOp, BindOp, StepOp, IfOp, LoopOp),
    ],
)
