"""Turns lazy tensors into a list of steps, and decides what each kernel takes with it."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import ClassVar

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim, Shape
from xrelay.dialects.dtypes import Array
from xrelay.targets.native import nodes
from xrelay.targets.native.kernels.strided_loops import emit_assignment, emit_check
from xrelay.targets.native.llvm.cpu import Cpu
from xrelay.targets.native.nodes import Apply, Buffer, Load, Node
from xrelay.targets.native.steps import End, Steps
from xrelay.targets.native.tensors import Assignment, Tensor, inverse, typical

_WORTH_KEEPING = 8
"""An expression that would be computed this many times over is stored first."""


class Producer:
    """A family of kernels: the extension point.

    An op's lowering returns `plan.pending(producer)`, a dense tensor of the producer's `shape`,
    and no code exists yet. When something that reads it has to be stored, the producer is offered
    that work as its epilogue. If nobody offers, it is asked for a plain copy.
    """

    shape: Shape
    dtype: str
    priority: ClassVar[int] = 0
    """Where an expression reads several pending buffers, the highest is offered the work."""

    def align(self, work: Assignment, result: Buffer) -> Assignment | None:
        """The work in the form that `emit` takes, or None to refuse it."""
        return work.aligned(result, self.shape)

    def emit(self, plan: "Plan", work: Assignment, result: Buffer) -> None:
        """Launch kernels that do the work. `result` has no memory: they supply its elements.

        Other buffers that the work reads may be pending, so call `plan.fill` on it first.
        """
        raise NotImplementedError


class Plan(Steps):
    def __init__(self, cpu: Cpu, precision: str, symbols: Sequence[str]) -> None:
        super().__init__(cpu, symbols)
        self.precision = precision
        self.packers: dict[Buffer, Callable[[Array], None]] = {}
        self.derived: dict[Hashable, Tensor] = {}
        """What kernels have made of their operands, for others that need the same."""
        self.saves_memory = False
        """Whether the model has shown, by its block weights, that memory counts."""
        self.looked_up: list[Array] = []
        """The constants from which indices pick elements."""
        self._packed: dict[Hashable, Buffer] = {}
        self._dense: dict[Tensor, Tensor] = {}
        self._absorbed: set[Buffer] = set()
        self.counts: dict[Dim, Dim] = {}
        """For the index of a loop, a dim that it stays below."""

    # Tensors

    def pending(self, producer: Producer) -> Tensor:
        shape = producer.shape
        buffer = Buffer(producer.dtype, dims.product(shape), producer=producer, shape=shape)
        return Tensor.dense(buffer, shape)

    def allocate(self, shape: Shape, dtype: str, layout: Sequence[int] | None = None) -> Tensor:
        """A temporary. `layout` lists its axes from the outermost in memory."""
        order = tuple(range(len(shape)) if layout is None else layout)
        stored = tuple(shape[axis] for axis in order)
        buffer = Buffer(dtype, dims.product(shape), shape=stored, layout=order)
        return Tensor.dense(buffer, stored).transpose(inverse(order))

    def packed(self, key: Hashable, dtype: str, size: int, pack: Callable[[Array], None]) -> Buffer:
        """Constants in a kernel's own format, made once for each key. `pack` fills a flat array.

        They lie in one block in the order of first use, so prefetching runs on into the next.
        """
        if key not in self._packed:
            self._packed[key] = Buffer(dtype, size)
            self.packers[self._packed[key]] = pack
        return self._packed[key]

    def stored(self, tensor: Tensor) -> Tensor:
        """The tensor as a view of filled memory, in whatever layout costs least."""
        if tensor.is_view:
            self.fill(tensor.node)
            return tensor
        return self._compact_copy(tensor, tensor.layout)

    def dense(self, tensor: Tensor) -> Tensor:
        """The tensor in row-major order. Those who ask for the same one share a copy."""
        if tensor.is_dense:
            return self.stored(tensor)
        if tensor not in self._dense:
            self._dense[tensor] = self.copy(tensor)
        return self._dense[tensor]

    def with_unit_stride(self, tensor: Tensor) -> Tensor:
        """The tensor as a view whose last axis is contiguous."""
        if tensor.is_view and (tensor.strides[-1] == 1 or tensor.shape[-1] == 1):
            return self.stored(tensor)
        return self.dense(tensor)

    def reshape(self, tensor: Tensor, shape: Shape) -> Tensor:
        return tensor.try_reshape(shape) or self.dense(tensor).reshape(shape)

    def settled(self, tensor: Tensor) -> Tensor:
        """The tensor in a form that is as cheap to read again as memory is."""
        return self.stored(tensor) if isinstance(tensor.node, Apply | Load) else tensor

    def copy(self, tensor: Tensor, layout: Sequence[int] | None = None) -> Tensor:
        """The tensor in memory that nothing else reads."""
        target = self.allocate(tensor.shape, tensor.dtype, layout)
        self.assign(Assignment.of(tensor, target))
        return target

    # Steps

    @contextmanager
    def body(self) -> Iterator[None]:
        """The steps of the loop or branch that was just added. It must read no pending buffer."""
        outer = self.is_nested, self._dense, self.derived
        self.is_nested, self._dense, self.derived = True, dict(self._dense), dict(self.derived)
        yield  # what a body has made may not exist after it
        self.is_nested, self._dense, self.derived = outer
        self.steps.append(End())

    def read_sizes(self, counts: Tensor, name: str) -> list[Dim]:
        """A new dim for each element of an int64 tensor, in which none is below 0."""
        symbols = [self.variable(name) for _ in range(dims.evaluate(counts.size, {}))]
        self.bind(symbols, self.copy(self.reshape(counts, (counts.size,))).load.buffer)
        return list(symbols)

    def assign(self, work: Assignment) -> None:
        """Do the work in the epilogue of a pending buffer that will take it, or else in a loop."""
        if 0 in work.shape:
            return
        for buffer in pending_buffers(work.value.node):
            producer = buffer.producer
            if not isinstance(producer, Producer) or buffer in self._absorbed:
                continue
            if (aligned := producer.align(work, buffer)) is not None:
                self._absorbed.add(buffer)  # a second reader stores it, so it runs twice at most
                producer.emit(self, aligned, buffer)
                return
        self.fill(work.value.node)
        emit_assignment(self, self._without_repeats(work))

    def assign_with(self, work: Assignment, result: Buffer, tensor: Tensor) -> None:
        """Do a producer's work with a tensor of the same shape in the place of its result."""
        if (read := work.read_of(result)) is not None:
            self.assign(work.substitute({read: tensor.node}))

    def fill(self, *roots: Node, but: Sequence[Buffer] = ()) -> None:
        """Have steps fill the pending buffers that these expressions read."""
        for buffer in pending_buffers(*roots):
            if not isinstance(producer := buffer.producer, Producer) or buffer in but:
                continue
            buffer.producer = None
            if 0 not in producer.shape:
                result = Buffer(buffer.dtype, buffer.size, producer=producer)
                source, target = (Tensor.dense(each, producer.shape) for each in (result, buffer))
                producer.emit(self, Assignment.of(source, target), result)

    def require_none(self, wrong: Tensor, cause: str) -> None:
        """Stop the call if any element is true, before a later step can come to harm.

        `wrong` is a test that was applied to integers, which `{0}` and `{1}` in the cause show.
        """
        self.fill(wrong.node)
        if 0 not in wrong.shape:
            emit_check(self, wrong, cause)

    def _without_repeats(self, work: Assignment) -> Assignment:
        """Store first what the inner loop would compute or gather again for many rows."""
        wide = [axis for axis in work.target.layout if work.shape[axis] != 1]
        if len(wide) < 2:
            return work
        inner = wide[-1]

        def is_repeated(node: Node) -> bool:
            repeats = dims.product(work.shape[a] for a in wide if a not in node.axes)
            if inner not in node.axes or typical(repeats) < _WORTH_KEEPING:
                return False
            if isinstance(node, Load):
                return node.is_strided and dims.bounds(node.index.strides[inner])[1] > 1
            return isinstance(node, Apply) and _is_always_readable(node)

        kept: dict[Node, Node] = {}
        for node in nodes.outermost((work.value.node,), is_repeated):
            kept[node] = self._compact_copy(Tensor.of(work.shape, node), work.target.layout).node
        return work.substitute(kept) if kept else work

    def _compact_copy(self, tensor: Tensor, layout: Sequence[int]) -> Tensor:
        """Store each element once, however often the tensor repeats it."""
        axes = tensor.node.axes
        if not _is_always_readable(tensor.node):
            axes |= {axis for axis, dim in enumerate(tensor.shape) if dims.bounds(dim)[0] < 1}
        shape = tuple(dim if a in axes or dim == 0 else 1 for a, dim in enumerate(tensor.shape))
        target = self.copy(Tensor.of(shape, tensor.node), layout)
        return Tensor.of(tensor.shape, target.node)


def identity_of(array: Array) -> Hashable:
    """A key for `Plan.packed` that all equal views of one memory share, while it is alive."""
    return array.ctypes.data, array.shape, array.strides, array.dtype


def _is_always_readable(node: Node) -> bool:
    """An index from the data is checked only if the tensor that it serves has elements."""
    return all(each.is_strided for each in nodes.loads(node))


def pending_buffers(*roots: Node) -> list[Buffer]:
    """The pending buffers that the expressions read, in the order in which to offer them work."""
    found = {
        each.buffer: (producer.priority, each.buffer.serial)
        for each in nodes.loads(*roots)
        if isinstance(producer := each.buffer.producer, Producer)
    }
    return sorted(found, key=found.__getitem__, reverse=True)
