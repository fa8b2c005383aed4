"""Turns a plan's steps into a table of words, with patches for what depends on the sizes.

Where the data decides a dim, the rows between two changes of it are a *stretch*. A row before each
stretch computes its words: see `resizing`. Branches and loops are rows too: see `control`.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import reduce
from itertools import pairwise

from xdsl.ir import Block, SSAValue

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim
from xrelay.dialects.dtypes import Array, numpy_dtype
from xrelay.dialects.ir.core import ConstantOp
from xrelay.dialects.ir.shape_rules import condition_dims
from xrelay.dialects.ir.types import tensor_type
from xrelay.targets.native.codegen import control
from xrelay.targets.native.codegen.resizing import RESIZING, Resizing, Stretch, Word
from xrelay.targets.native.codegen.sizing import Sizing
from xrelay.targets.native.dialect import (
    BindOp,
    BufferOp,
    ChooseOp,
    GuardOp,
    IfOp,
    InputOp,
    LoopOp,
    NativeOp,
    OutputOp,
    PlanOp,
    StepOp,
    WeightsOp,
)
from xrelay.targets.native.llvm.jit import ENTRY, Source
from xrelay.targets.native.numbers import Number
from xrelay.targets.native.run.image import SIZING
from xrelay.targets.native.run.memory import padded
from xrelay.targets.native.run.table import Base, Given, Header, Row
from xrelay.targets.native.slots import bytes_of

_LARGEST = (1 << 63) - 1


def _slot(buffer: BufferOp) -> int | BufferOp:
    """A buffer that was given no slot shares with none."""
    return buffer if buffer.slot is None else buffer.slot


class Table:
    """The table of a plan, and the functions that fill it in and steer through it."""

    def __init__(self, plan: PlanOp) -> None:
        self.words = [0] * len(Header)
        self.patches: list[tuple[int, int]] = []
        """A word of the table, and the place of the size that is added to it."""
        self.calls: list[tuple[int, str]] = []
        """A word of the table, and the function whose offset in the code belongs there."""
        self.memories: dict[SSAValue, Array] = {
            op.results[0]: op.array for op in plan.all(ConstantOp)
        }
        self._memory_places = {each: Given.MEMORIES + i for i, each in enumerate(self.memories)}
        passed = [*plan.all(InputOp), *plan.all(OutputOp)]
        self._bases = {op.results[0]: Base.PASSED + index for index, op in enumerate(passed)}
        self._in_slots: dict[int | BufferOp, list[int]] = defaultdict(list)
        self.sizing = sizing = Sizing(plan, len(self.memories))
        self.steps: list[tuple[str, int]] = []
        """The label of each, and the place of its FLOPs."""
        self._resizing = resizing = Resizing(plan, sizing)
        self._stretch = Stretch()
        self._rows: list[int] = []
        """Where each starts, in the order in which they run if none branches."""
        self._jumps: list[tuple[int, int]] = []
        """A word, and the index among the rows of the one whose start belongs there."""
        self._stretch_start = 0

        outputs = list(plan.all(OutputOp))
        self.decided = [
            (index, resizing.add_output(op))
            for index, op in enumerate(outputs)
            if resizing.decides(*op.tensor.shape)
        ]
        """See `Outline`."""
        self.result_places = [
            [sizing.store(sizing.number(self._known(dim))) for dim in op.tensor.shape]
            for op in outputs
        ]
        if any(isinstance(op, BindOp | IfOp | LoopOp) for op in plan.body.ops):
            self._add_row(None)  # a call starts here, so nothing may be put in front
            self._end_stretch()
        self._add_block(plan.body, 1)
        self._stretch.outputs = [outputs[index] for index, _ in self.decided]
        self._end_stretch()
        for op in passed:
            sizing.code.checked(sizing.number(self._known(bytes_of(op.tensor))).value)
        self._link_rows()
        self.words[Header.LENGTH], self.words[Header.ARRAYS] = len(self.words), len(passed) + 1
        self.words[Header.START], self.words[Header.PAUSES] = len(Header), 1
        self.grows = resizing.grows

        called = {name for _, name in self.calls}
        steering = control.functions(plan.triple, called) | resizing.functions()
        if steering:
            self.words[Header.COPY] = resizing.frame_words
        self._lay_out_workspace(plan)
        self.functions = steering | {SIZING: Source(sizing.finish().text(ENTRY), optimize=False)}
        """All that the table needs besides the plan's own."""

    # Words

    def _known(self, dim: Dim) -> Dim:
        return 0 if self._resizing.decides(dim) else dim

    def _add(self, dim: Dim, *places: int) -> None:
        """A word that is the dim plus the sizes at these places."""
        if isinstance(dim, int):
            word = (dim + (1 << 63)) % (1 << 64) - (1 << 63)  # an unused stride may be anything
        elif self._resizing.decides(dim):
            self._stretch.words.append(Word(len(self.words), dim))
            word = 0
        else:
            word, places = 0, (self.sizing.place(dim), *places)
        for place in places:
            self.patches.append((len(self.words), place))
        self.words.append(word)

    def _add_function(self, name: str) -> None:
        self.calls.append((len(self.words), name))
        self._add(0, Given.CODE)

    def _add_address(self, buffer: SSAValue, element: Dim) -> None:
        """Two words: one of the call's bases, and the bytes from there."""
        op, offset = buffer.owner, element * numpy_dtype(tensor_type(buffer).dtype).itemsize
        assert isinstance(op, NativeOp)
        if type(op) is WeightsOp:
            self.words.append(Base.ZERO)
        elif self._resizing.moves(op):
            self.words.append(Base.WORKSPACE)
        else:
            self.words.append(self._bases.get(buffer, Base.WORKSPACE))
        if self._resizing.moves(op) or self._resizing.decides(offset):
            self._stretch.words.append(Word(len(self.words), offset, op))
            self.words.append(0)
        else:
            self._add_offset(op, offset)

    def _add_offset(self, memory: NativeOp, offset: Dim) -> None:
        """The bytes from its base to so many bytes into memory that does not move."""
        if type(memory) is WeightsOp:
            self._add(offset + memory.offset, self._memory_places[memory.operands[0]])
            return
        if type(memory) is BufferOp:
            self._in_slots[_slot(memory)].append(len(self.words))
        self._add(offset)

    def _add_jump(self) -> int:
        """A word for the start of a row. Returns it, for `_land`."""
        self.words.append(0)
        return len(self.words) - 1

    def _land(self, *words: int) -> None:
        """The words lead to the row that is added next."""
        self._jumps += [(word, len(self._rows)) for word in words]

    # Rows

    def _add_row(self, function: str | None, tasks: Dim = 1, counter: int = -1) -> int:
        """All but its arguments. Returns where it starts."""
        start = len(self.words)
        self._rows.append(start)
        if function is None:
            self.words += [0, 0]
        else:
            self._add_function(function)
            self._add(tasks)
        self.words += [0, len(self.sizing.messages), counter]
        return start

    def _add_block(self, block: Block, repeats: Dim) -> None:
        resizing = self._resizing
        for op in block.ops:
            if type(op) is StepOp:
                self._add_step(op, repeats)
            elif type(op) is ChooseOp and not resizing.decides(*op.sizes):
                self.sizing.choose(op)
            elif type(op) is GuardOp:
                is_nested = type(block.parent_op()) is not PlanOp
                if is_nested or resizing.decides(*condition_dims(op.any_of)):
                    self._stretch.guards.append(op)
                else:
                    self.sizing.guard(op)
            elif type(op) is BindOp:
                self._add_binding(op)
            elif type(op) is IfOp:
                self._add_branch(op, repeats)
            elif type(op) is LoopOp:
                self._add_loop(op, repeats)

    def _add_step(self, step: StepOp, repeats: Dim) -> None:
        buffers, sizing = iter(step.operands), self.sizing
        self._add_row(step.kernel, step.tasks, len(self.steps))
        self.steps.append((step.title, sizing.place(self._known(step.flops * repeats))))
        for message in step.fails:
            sizing.add_message(message)
        if self._resizing.decides(step.scratch):
            self._stretch.scratch.append(step.scratch)
        for argument in step.arguments:
            if isinstance(argument, tuple):
                self._add_address(next(buffers), argument[0])
            elif isinstance(argument, str):
                self._add_function(argument)
            else:
                self._add(argument)

    def _add_binding(self, op: BindOp) -> None:
        for index, symbol in enumerate(op.binds):
            self._add_row(control.SET if op.sizes else control.READ)
            self._add(self._resizing.variable(symbol))
            if op.sizes:
                self._add(op.sizes[index])
                self._stretch.checked.append(op.sizes[index])
            else:
                self._add_address(op.operands[0], index)
        self._end_stretch()

    def _add_branch(self, op: IfOp, repeats: Dim) -> None:
        self._add_row(control.BRANCH)
        then, otherwise = self._add_jump(), self._add_jump()
        self._add_address(op.operands[0], 0)
        self._end_stretch()
        self._land(then)
        self._add_block(op.body, repeats)
        leaving = self._add_row(None) + Row.NEXT
        self._end_stretch()
        self._land(otherwise)
        self._add_block(op.regions[1].block, repeats)
        self._end_stretch()
        self._land(leaving)

    def _add_loop(self, op: LoopOp, repeats: Dim) -> None:
        index = self._resizing.variable(op.index)
        self._add_row(control.SET)
        self.words += [index, -1]
        test = self._add_row(control.WHILE if op.operands else control.FOR)
        again, done = self._add_jump(), self._add_jump()
        self._add(index)
        self._add(_LARGEST if op.count is None else op.count)
        for condition in op.operands:
            self._add_address(condition, 0)
        self._end_stretch()
        self._land(again)
        times = 1 if op.count is None or op.operands else dims.maximum(op.count, 0)
        self._add_block(op.body, repeats * times)
        self.words[self._add_row(None) + Row.NEXT] = test
        self._end_stretch()
        self._land(done)

    def _end_stretch(self) -> None:
        """Put a row in front of the stretch, if it has words to compute or sizes to check."""
        stretch, self._stretch = self._stretch, Stretch()
        if stretch.has_work:
            start = self._add_row(RESIZING)
            self._rows.insert(self._stretch_start, self._rows.pop())
            for argument in self._resizing.add(stretch, start):
                if isinstance(argument, NativeOp):
                    self._add_offset(argument, 0)
                else:
                    self._add(argument)
        self._stretch_start = len(self._rows)

    def _link_rows(self) -> None:
        starts = [*self._rows, len(self.words)]
        for start, following in pairwise(starts):
            self.words[start + Row.NEXT] = self.words[start + Row.NEXT] or following
            self.words[start + Row.COUNTER] %= len(self.steps) + 1
        for word, row in self._jumps:
            self.words[word] = starts[row]

    def _lay_out_workspace(self, plan: PlanOp) -> None:
        """The frame, the slots, each as large as its largest buffer, and the threads' scratch."""
        contents: dict[int | BufferOp, list[Dim]] = defaultdict(list)
        for buffer in plan.all(BufferOp):
            if not self._resizing.moves(buffer):
                contents[_slot(buffer)].append(bytes_of(buffer.tensor))
        frame = self.words[Header.COPY]
        end = self.sizing.number(frame and padded(8 * (frame + len(self.words))))
        for slot, sizes in contents.items():
            self._add_to(self._in_slots[slot], end)
            end += self._room(sizes)
        scratch = self._room(self._known(step.scratch) for step in plan.all(StepOp))
        self._add_to([Header.SCRATCH_START], end)
        self._add_to([Header.SCRATCH_BYTES], scratch)
        self._add_to([Header.WORKSPACE_BYTES], end + scratch * self.sizing.number(plan.threads))

    def _room(self, sizes: Iterable[Dim]) -> Number:
        distinct = dict.fromkeys(sizes)
        known = max((each for each in distinct if isinstance(each, int)), default=0)
        others = (self.sizing.number(each) for each in distinct if not isinstance(each, int))
        return padded(reduce(Number.at_least, others, self.sizing.number(known)))

    def _add_to(self, words: Iterable[int], size: Number) -> None:
        place = self.sizing.store(size)
        self.patches += [(word, place) for word in words]
