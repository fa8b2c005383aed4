"""xDSL's constructors and list operations without their checks, for passes that make thousands.

xDSL verifies each new attribute, and tests each insertion for a cycle. That is most of the cost of
outlining a small function. A test sees that these give the same objects as xDSL's own ways.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, TypeVar

from xdsl.dialects.builtin import UNKNOWN_LOC, ArrayAttr, StringAttr, SymbolRefAttr
from xdsl.ir import (
    Attribute,
    Block,
    BlockArgument,
    Operation,
    OpResult,
    Region,
    SSAValue,
    SSAValues,
    Use,
)
from xdsl.parser import AttrParser, Parser
from xdsl.pattern_rewriter import PatternRewriteWalker

Op = TypeVar("Op", bound=Operation)
Attr = TypeVar("Attr", bound=Attribute)

_NOT_NESTED = ArrayAttr[StringAttr](())
_NO_VALUES: Any = SSAValues(())

operands_of: Callable[[Operation], SSAValues] = attrgetter("_operands")
"""As `op.operands`, which makes a new view at every call."""
type_of: Callable[[SSAValue], Attribute] = attrgetter("_type")
"""As `value.type`, for `map`."""


def set_type(value: SSAValue, new: Attribute) -> None:
    """In place, so that maps keyed by the value stay valid. xDSL would make a new value."""
    value._type = new


def resume_from(parser: AttrParser, position: int) -> None:
    """Go on parsing at this offset into the text."""
    parser._resume_from(position)


def parse_optional_value(parser: Parser) -> SSAValue | None:
    """An operand that is already defined. xDSL's public way needs its type written out."""
    return parser._parse_optional_operand_without_type()


def new_op(
    kind: type[Op],
    properties: dict[str, Attribute],
    operands: Sequence[SSAValue] = (),
    result_types: Sequence[Attribute] = (),
) -> Op:
    """As `kind.create`, for an op without default properties. It keeps the dict."""
    op = kind.__new__(kind)
    _use(op, operands)
    op.results = _NO_VALUES
    if result_types:
        op.results = SSAValues([OpResult(each, op, i) for i, each in enumerate(result_types)])
    op.properties, op.attributes, op.location = properties, {}, UNKNOWN_LOC
    op._successors = op._successor_uses = op.regions = ()
    return op


def cloned(root: Op) -> Op:
    """As `root.clone()`. A copy also has what the op has remembered of its properties."""
    values: dict[SSAValue, SSAValue] = {}
    pairs: list[tuple[Operation, Operation]] = []

    def copy(op: Operation) -> Any:
        if any(each._first_block is not each._last_block for each in op.regions):
            new = op.clone(values, clone_operands=False)
            pairs.extend(zip(op.walk(), new.walk()))
            return new
        new = new_op(type(op), op.properties.copy(), (), [each._type for each in op.results])
        new.attributes, new.location = op.attributes.copy(), op.location
        if "_spec" in (fields := vars(op)):
            vars(new).update(_spec=fields["_spec"], _spec_source=fields["_spec_source"])
            vars(new)["_inferred"] = fields.get("_inferred", ())
        copy_names(op.results, new.results)
        values.update(zip(op.results, new.results))
        for region in op.regions:
            if (block := region._first_block) is None:
                new.add_region(Region())
                continue
            add_body(new, body := new_block(block._args))
            for source, arg in zip(block._args, body._args):
                values[source], arg.location = arg, source.location
            append_ops(body, [copy(each) for each in ops_of(block)])
        if op._operands:
            pairs.append((op, new))
        return new

    result = copy(root)
    for op, new in pairs:
        _use(new, [values.get(each, each) for each in op._operands])
    return result


def _use(op: Operation, operands: Sequence[SSAValue]) -> None:
    """Give an op its first operands."""
    uses = []
    for index, operand in enumerate(operands):
        operand.add_use(use := Use(op, index))
        uses.append(use)
    op._operands, op._operand_uses = SSAValues(operands) if operands else _NO_VALUES, tuple(uses)


def new_attribute(kind: type[Attr], **fields: object) -> Attr:
    """Every op gets a location, and xDSL's check of each would take a tenth of a model's load."""
    attribute = object.__new__(kind)
    vars(attribute).update(fields)
    return attribute


def new_string(text: str) -> StringAttr:
    attribute = object.__new__(StringAttr)
    object.__setattr__(attribute, "data", text)
    return attribute


def new_reference(name: str) -> SymbolRefAttr:
    root = new_string(name)
    return new_attribute(SymbolRefAttr, root_reference=root, nested_references=_NOT_NESTED)


def ops_of(block: Block) -> list[Operation]:
    """As `list(block.ops)`."""
    ops, op = [], block._first_op
    while op is not None:
        ops.append(op)
        op = op._next_op
    return ops


def all_ops(region: Region, reverse: bool = False) -> list[Operation]:
    """As `list(region.walk(reverse=reverse))`."""
    found: list[Operation] = []
    ops = [op for block in region.blocks for op in ops_of(block)]
    for op in reversed(ops) if reverse else ops:
        found.append(op)
        for inner in op.regions[::-1] if reverse else op.regions:
            found += all_ops(inner, reverse)
    return found


@dataclass(eq=False, repr=False, kw_only=True)
class SelectiveWalker(PatternRewriteWalker):
    """xDSL's walker, which starts only from ops of the kinds that it `takes`.

    It goes in the order of the text, or with `walk_reverse` in exactly the opposite order.
    """

    takes: Callable[[type[Operation]], bool]

    def _populate_worklist(self, op: Operation | Region | Block) -> None:
        assert isinstance(op, Region)
        ops = [each for each in all_ops(op) if self.takes(type(each))]
        for each in ops if self.walk_reverse else reversed(ops):  # the worklist is a stack
            self._worklist.push(each)


def users_of(value: SSAValue) -> list[Operation]:
    """As `[use.operation for use in value.uses]`."""
    users, use = [], value.first_use
    while use is not None:
        users.append(use._operation)
        use = use._next_use
    return users


def body_ops(holder: Operation) -> list[Operation]:
    """The ops directly in the holder's regions, each of which has one block."""
    ops: list[Operation] = []
    for region in holder.regions:
        op = region._first_block and region._first_block._first_op
        while op is not None:
            ops.append(op)
            op = op._next_op
    return ops


def append_ops(block: Block, ops: Sequence[Operation]) -> None:
    """Link ops to the end of a block. If they come from another, it must have had them cut."""
    previous = block._last_op
    for op in ops:
        op.parent, op._prev_op, op._next_op = block, previous, None
        if previous is None:
            block._first_op = op
        else:
            previous._next_op = op
        previous = op
    block._last_op = previous


def set_ops(block: Block, ops: Sequence[Operation]) -> None:
    """Make these the block's ops. Those that it had must be among them."""
    block._first_op = block._last_op = None
    append_ops(block, ops)


def cut_ops(block: Block, first: Operation, last: Operation) -> None:
    """Unlink a stretch of the block, whose ops must then be given to `append_ops`."""
    before, after = first._prev_op, last._next_op
    if before is None:
        block._first_op = after
    else:
        before._next_op = after
    if after is None:
        block._last_op = before
    else:
        after._prev_op = before


def new_block(like: Sequence[SSAValue]) -> Block:
    """An empty block whose arguments have the types and names of these values."""
    block = Block.__new__(Block)
    args = []
    for index, value in enumerate(like):
        args.append(arg := BlockArgument(value._type, block, index))
        arg._name = value._name
    block._args, block._first_op, block._last_op = tuple(args), None, None
    return block


def add_body(op: Operation, block: Block) -> None:
    """As `op.add_region(Region(block))`."""
    region = block.parent = Region.__new__(Region)
    region._first_block = region._last_block = block
    region.parent = op
    op.regions += (region,)


def copy_names(sources: Sequence[SSAValue], values: Sequence[SSAValue]) -> None:
    """As setting `name_hint`, which would check each name again."""
    for source, value in zip(sources, values):
        value._name = source._name


def replace_operands(op: Operation, replaced: Mapping[SSAValue, SSAValue]) -> list[Operation]:
    """In the op and its bodies; gives those changed. `operands[i] = ...` copies all each time."""
    changed: list[Operation] = []
    for each in op.walk() if op.regions else (op,):
        operands = None
        for index, value in enumerate(each._operands):
            if (new := replaced.get(value)) is not None:
                value.remove_use(use := each._operand_uses[index])
                new.add_use(use)
                operands = operands or list(each._operands)
                operands[index] = new
        if operands:
            each._operands = SSAValues(operands)
            changed.append(each)
    return changed
