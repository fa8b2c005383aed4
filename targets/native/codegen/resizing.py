"""The kernel that does for a stretch of rows what the sizing function could not do before the call.

It checks the stretch's guards, finds room for its buffers, and computes its words. A buffer whose
size the data decides lies at the end of the workspace, in a slot that moves on, with its contents,
when it is too small. If the workspace is too small for that, the row pauses the call to ask for
more, and then runs again.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple, TypeAlias

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim, Expr
from xrelay.targets.native.codegen.control import RowCode
from xrelay.targets.native.codegen.sizing import OVERFLOW, Evaluator, Sizing
from xrelay.targets.native.dialect import (
    BufferOp,
    ChooseOp,
    GuardOp,
    Message,
    NativeOp,
    OutputOp,
    PlanOp,
)
from xrelay.targets.native.llvm.code import Code
from xrelay.targets.native.llvm.cpu import Cpu
from xrelay.targets.native.llvm.jit import ENTRY, Source
from xrelay.targets.native.llvm.values import Int, Pointer, Value
from xrelay.targets.native.numbers import Number, SizeCode
from xrelay.targets.native.run.memory import CACHE_LINE
from xrelay.targets.native.run.table import Base, Frame, Header, Row
from xrelay.targets.native.slots import bytes_of

RESIZING = "resizing"
_RESERVE = "resizing_reserve"
_MOST_BYTES = 1 << 48

Argument: TypeAlias = Dim | NativeOp
"""A dim that was known before the call, or memory that does not move, for its offset."""


class Word(NamedTuple):
    """A word of the table that is a dim, plus the offset of some memory."""

    position: int
    dim: Dim
    start: NativeOp | None = None


@dataclass
class Stretch:
    """Rows that run one after another, while no dim changes."""

    guards: list[GuardOp] = field(default_factory=list[GuardOp])
    words: list[Word] = field(default_factory=list[Word])
    checked: list[Dim] = field(default_factory=list[Dim])
    """Sizes that must not overflow, as words may."""
    scratch: list[Dim] = field(default_factory=list[Dim])
    outputs: list[OutputOp] = field(default_factory=list[OutputOp])
    """Those whose shapes it tells the host."""

    @property
    def has_work(self) -> bool:
        return bool(self.guards or self.words or self.scratch or self.outputs)


class Resizing:
    """Writes the kernel, which has a part for each stretch, and lays out the frame."""

    def __init__(self, plan: PlanOp, sizing: Sizing) -> None:
        self.sizing, self.threads, self.grows = sizing, plan.threads, False
        self.frame_words: int = Frame.VARIABLES
        self._decided = plan.decided_symbols()
        late = (op for op in plan.all(ChooseOp) if self.decides(*op.sizes)) if self._decided else ()
        self.choices = {symbol: op for op in late for symbol in op.binds}
        self._words: dict[Hashable, int] = {}
        self._parts = 0
        self.code = SizeCode(sizing.code.cpu, *RowCode.PARAMETERS)
        self.row = RowCode(self.code)

    def decides(self, *sizes: Dim) -> bool:
        return bool(self._decided and self._decided & dims.symbols_of(sizes))

    def moves(self, memory: NativeOp) -> bool:
        return self.decides(*memory.tensor.shape)

    def _reserve(self, key: Hashable, count: int) -> int:
        if key not in self._words:
            self._words[key] = self.frame_words
            self.frame_words += count
        return self._words[key]

    def variable(self, symbol: Dim) -> int:
        """The word of the frame that has the dim's size."""
        return self._reserve(symbol, 1)

    def slot(self, memory: NativeOp) -> int:
        """The word of the frame that has the offset of the memory. The next has its capacity."""
        shared = memory.slot if isinstance(memory, BufferOp) else None
        return self._reserve(memory if shared is None else ("slot", shared), 2)

    def add_output(self, output: OutputOp) -> int:
        """The word from which the host reads the output's offset and shape."""
        return self._reserve(("output", output), 1 + output.tensor.rank)

    def add(self, stretch: Stretch, start: int) -> list[Argument]:
        """Returns the arguments of the stretch's row, which is at `start` in the table."""
        self._parts += 1
        with self.code.when(self.row.word(0).equals(self._parts)):
            part = _Part(self, start, self._parts)
            part.write(stretch)
            self.code.leave()
        return part.arguments

    def functions(self) -> dict[str, Source]:
        codes = {RESIZING: self.code} if self._parts else {}
        codes |= {_RESERVE: _reserve(self.code.cpu)} if self.grows else {}
        return {name: Source(code.text(ENTRY), optimize=False) for name, code in codes.items()}


class _Part(Evaluator):
    """The code for one stretch."""

    def __init__(self, whole: Resizing, start: int, number: int) -> None:
        super().__init__(whole.code)
        self.code.overflowed = self.code.constant(False, "bool")
        self.arguments: list[Argument] = [number]
        self._whole, self._row = whole, whole.row
        self._table = whole.row.arguments + -(start + Row.ARGUMENTS)
        self._first_message = len(whole.sizing.messages)
        self._chosen: dict[ChooseOp, Pointer] = {}

    def size_of(self, symbol: Dim) -> Number:
        whole = self._whole
        if (op := whole.choices.get(symbol)) is not None:
            if op not in self._chosen:
                self._chosen[op] = self.code.stack("int64", len(op.binds))
                self.call_chooser(op, self._chosen[op])
            word = self._chosen[op] + op.binds.index(symbol)
        elif whole.decides(symbol):
            word = self._row.frame + whole.variable(symbol)
        else:
            word = self._argument(symbol)
        return Number(self.code, word.load())

    def _argument(self, argument: Argument) -> Pointer:
        self.arguments.append(argument)
        return self._row.arguments + (len(self.arguments) - 1)

    def _offset(self, memory: NativeOp) -> Value:
        if self._whole.moves(memory):
            return (self._row.frame + self._whole.slot(memory)).load()
        return self._argument(memory).load()

    def _value(self, number: Number) -> Value:
        return self.code.checked(number.value)

    def write(self, stretch: Stretch) -> None:
        code, whole, frame = self.code, self._whole, self._row.frame
        for guard in stretch.guards:
            self._fail_if(self.breaks(guard).value, guard.message)
        needs: dict[int, list[Dim]] = {}
        for memory in (*(word.start for word in stretch.words if word.start), *stretch.outputs):
            if whole.moves(memory):
                needs.setdefault(whole.slot(memory), []).append(bytes_of(memory.tensor))
        rooms: list[tuple[Pointer, Value, Int]]
        rooms = [(frame + slot, self._largest(sizes), 1) for slot, sizes in needs.items()]
        if stretch.scratch:
            threads = self.number(whole.threads).value
            rooms.append(
                (self._table + Header.SCRATCH_START, self._largest(stretch.scratch), threads)
            )
        for dim in (*stretch.checked, *(dim for op in stretch.outputs for dim in op.tensor.shape)):
            self.number(dim)
        values = [self._value(self.wrapping(word.dim)) for word in stretch.words]
        if code.overflowed.text != "false":
            self._fail_if(code.overflowed, (OVERFLOW,))

        for slot, need, copies in rooms:
            whole.grows = True
            with code.when(need > (slot + 1).load()):  # noqa: SIM117
                with code.when(code.call(_RESERVE, frame, self._table, slot, need, copies) > 0):
                    (self._row.bases + Base.FAILED.value).store(code.constant(-1))
                    code.leave()
        for (position, _, start), value in zip(stretch.words, values):
            (self._table + position).store(value + self._offset(start) if start else value)
        for op in stretch.outputs:
            shape = (self._value(self.number(dim)) for dim in op.tensor.shape)
            for index, value in enumerate((self._offset(op), *shape)):
                (frame + (whole.add_output(op) + index)).store(value)

    def _largest(self, sizes: Iterable[Dim]) -> Value:
        need = self._value(reduce(Number.at_least, map(self.number, dict.fromkeys(sizes))))
        self.code.overflowed |= need > _MOST_BYTES
        return need

    def _fail_if(self, is_wrong: Value | int, message: Message) -> None:
        """A message can show two of the dims that the data decides."""
        whole, bases = self._whole, self._row.bases
        late = [e for e in dict.fromkeys(message) if isinstance(e, Expr) and whole.decides(e)]
        shown = {dim: self._value(self.number(dim)) for dim in late[:2]}
        parts: dict[str | Dim, str | Dim] = dict.fromkeys(late, "another size")
        parts |= {dim: index for index, dim in enumerate(shown)}
        whole.sizing.add_message(tuple(parts.get(each, each) for each in message))
        with self.code.when(is_wrong if isinstance(is_wrong, Value) else bool(is_wrong)):
            for index, value in enumerate(shown.values()):
                (bases + (Base.REPORTED + index)).store(value)
            cause = len(whole.sizing.messages) - self._first_message
            (bases + Base.FAILED.value).store(self.code.constant(cause))
            self.code.leave()


def _reserve(cpu: Cpu) -> Code:
    """Moves a slot to where it has room for so many copies of so many bytes.

    It takes the frame, the table, the slot's two words, the bytes and the copies. It returns 1 if
    the workspace must grow first. A slot at least doubles, so moving costs little on the whole.
    """
    code = Code(cpu, "pointer", "pointer", "pointer", "int64", "int64")
    frame, table, slot = (Pointer(each, "int64") for each in code.parameters[:3])
    need, copies = code.parameters[3:]
    offset, capacity, top = slot.load(), (slot + 1).load(), (table + Header.WORKSPACE_BYTES).load()
    room = (need.at_least(capacity * 2) + (CACHE_LINE - 1)) & -CACHE_LINE
    (frame + Frame.NEEDED).store(end := top + room * copies)
    with code.when(end > (frame + Frame.CAPACITY).load()):
        code.leave(1)
    code.call_void("memcpy", frame.view("int8") + top, frame.view("int8") + offset, capacity)
    slot.store(top)
    (slot + 1).store(room)
    (table + Header.WORKSPACE_BYTES).store(end)
    return code
