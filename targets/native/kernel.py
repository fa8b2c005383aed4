"""What every generator starts from: a kernel's arguments, and loops that evaluate expressions."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim, Shape
from xrelay.dialects.dtypes import numpy_dtype
from xrelay.targets.native import nodes
from xrelay.targets.native.llvm.code import Code
from xrelay.targets.native.llvm.cpu import Cpu
from xrelay.targets.native.llvm.values import Int, Pointer, Value
from xrelay.targets.native.nodes import Apply, Buffer, Index, Literal, Load, Node
from xrelay.targets.native.run.memory import CACHE_LINE
from xrelay.targets.native.run.table import Base
from xrelay.targets.native.tensors import Tensor


class Address(NamedTuple):
    """The address of an element. It takes two words: a base, and the bytes from there."""

    buffer: Buffer
    element: Dim


class BytesPackedAfter(NamedTuple):
    """The size of the packed constants that will follow these, which is not known yet."""

    buffer: Buffer


Argument: TypeAlias = Dim | Address | BytesPackedAfter | Code
"""Code stands for its address."""


class Kernel(Code):
    """The code of one task of a step. Tasks run in any order, on any thread.

    It takes the call's bases, its arguments, the task's number, and its thread's scratch memory.
    """

    def __init__(self, cpu: Cpu, *more: str) -> None:
        super().__init__(cpu, "pointer", "pointer", "int64", "pointer", *more)
        bases, table, self.task, scratch = self.parameters[:4]
        self._bases, self._table = Pointer(bases, "int64"), table
        self._scratch = Pointer(scratch, "int8")
        self.arguments: list[Argument] = []
        self.scratch_bytes: Dim = 0
        self.causes: list[str] = []
        self._loaded: dict[Argument, Value] = {}
        self._pointers: dict[Address, Pointer] = {}
        self._words = 0
        self._parts: list[tuple[int, Kernel]] = []
        """Each with the number of the argument that says where its own arguments start."""

    def argument(self, argument: Argument) -> Value:
        """An int64 that the step passes. Kernels that differ only in these share their code."""
        if isinstance(argument, int) or (value := self._loaded.get(argument)) is None:
            value = self._next_word()
            if isinstance(argument, Address):
                base, offset = self.entry_word(self._bases.address, value), self._next_word()
                value = self.assign_at_entry("int64", f"add {base}, {offset.text}")
            self._loaded[argument] = value
            self.arguments.append(argument)
        return value

    def call_part(self, write: Callable[..., None], *operands: Value) -> None:
        """Call a function that `write(part, *operands)` writes. It has arguments of its own.

        Kernels that differ only in such parts share the rest of their code. A part cannot fail,
        take scratch memory, or use any other value of this kernel.
        """
        part = AnyShapeKernel(self.cpu, *(each.dtype for each in operands))
        write(part, *part.parameters[4:])
        assert not (part.scratch_bytes or part.causes)
        self._parts.append((len(self.arguments), part))
        table = Pointer(self._table, "int64") + self.argument(0)
        self.call(self.argument(part), self._bases, table, self.task, self._scratch, *operands)

    def finish(self, bodies: dict[str, str]) -> None:
        """Add the parts' arguments. Equal kernels share one text, in `bodies`, to save memory."""
        for number, part in self._parts:
            part.finish(bodies)
            self.arguments[number] = self._words
            self.arguments += part.arguments
            self._words += part._words  # noqa: SLF001
        body = "\n".join((*self._entry, *self._lines))
        self._entry, self._lines = [], [bodies.setdefault(body, body)]
        self._loaded, self._pointers = {}, {}

    def _next_word(self) -> Value:
        self._words += 1
        return self.entry_word(self._table, self._words - 1)

    def size(self, size: Dim) -> Int:
        """A static size is part of the code, and any other is an argument."""
        return size if isinstance(size, int) else self.argument(size)

    def literal(self, node: Literal) -> Value:
        """A float that LLVM can do nothing with, such as a layer's scale, is an argument too."""
        number = node.value
        if not isinstance(number, float) or not math.isfinite(number) or (number * 4).is_integer():
            return self.constant(number, node.dtype)
        bits = self.argument(int.from_bytes(struct.pack("<d", number), "little", signed=True))
        with self.at_entry():
            return bits.bitcast("float64").cast(node.dtype)

    def address(self, buffer: Buffer, offset: Dim = 0) -> Pointer:
        if buffer.alias is not None:
            first, count = self.address(buffer.alias).view(buffer.dtype), self.size(offset)
            with self.at_entry():
                return first + count
        if (place := Address(buffer, offset)) not in self._pointers:
            address = self.assign_at_entry("pointer", f"inttoptr {self.argument(place)} to ptr")
            self._pointers[place] = Pointer(address, buffer.dtype)
        return self._pointers[place]

    def scratch(self, dtype: str, count: Dim) -> Pointer:
        """Aligned memory that is the thread's own, for the length of a task."""
        start = self.size(self.scratch_bytes)
        lines = dims.ceildiv(count * numpy_dtype(dtype).itemsize, CACHE_LINE)
        self.scratch_bytes = self.scratch_bytes + lines * CACHE_LINE
        return (self._scratch + start).view(dtype)

    def fail(self, cause: str, *reported: Value) -> None:
        """End the task, and the call with an error. `{0}` and `{1}` show the reported numbers."""
        if cause not in self.causes:
            self.causes.append(cause)
        for index, number in enumerate(reported):
            (self._bases + (Base.REPORTED + index)).store(number.cast("int64"))
        (self._bases + Base.FAILED.value).store(self.constant(self.causes.index(cause) + 1))
        self.leave()

    def unravel(self, flat: Int, shape: Sequence[Dim]) -> list[Int]:
        """The position that has this number in row-major order."""
        position: list[Int] = []
        for dim in shape[:0:-1]:
            size = self.size(dim or 1)
            (number,) = self.unify(flat)
            quotient = (number.cast("uint64") // size).cast("int64")
            position.append(number - quotient * size)
            flat = quotient
        return [flat, *position[::-1]] if shape else []

    def dot(self, position: Sequence[Int], strides: Shape) -> Int:
        terms = [at * self.stride(stride) for at, stride in zip(position, strides) if stride != 0]
        return sum(terms[1:], terms[0]) if terms else 0

    def stride(self, stride: Dim) -> Int:
        return self.size(stride)

    def element(self, load: Load, position: Sequence[Int]) -> Pointer:
        """The address that a strided load reads at a position. Missing trailing axes are 0."""
        index = load.index
        return self.address(load.buffer, index.offset) + self.dot(position, index.strides)

    def prefetch(
        self, tensor: Tensor, position: Sequence[Int], count: int, writing: bool = False
    ) -> None:
        """Start to fetch so many elements along the last axis, from loads that stream along it."""
        for each in nodes.loads(tensor.node):
            in_memory = each.is_strided and each.buffer.producer is None
            if in_memory and len(each.axes) > 1 and each.index.strides[-1] == 1:
                start = self.element(each, position)
                for offset in range(0, count, CACHE_LINE // each.buffer.itemsize):
                    (start + offset).prefetch(writing)

    def width(self, extent: Dim, registers: int = 2) -> int:
        """The lanes for a loop: enough registers to hide latency, but no more than are filled."""
        lanes = self.cpu.lanes * registers
        while isinstance(extent, int) and lanes > 1 and (extent <= lanes // 2):
            lanes //= 2
        return lanes


class AnyStrideKernel(Kernel):
    """For kernels that work long on each row. Layers that differ in width then share the code."""

    def stride(self, stride: Dim) -> Int:
        return 1 if stride == 1 else self.argument(stride)


class AnyShapeKernel(Kernel):
    """For kernels whose inner loops gain nothing from a size. All such layers share the code.

    Each use of a size is an argument of its own, so it does not matter which happen to be equal.
    """

    def size(self, size: Dim) -> Int:
        return super().size(size) if size in (0, 1) else self.argument(size)


class SharedStrideKernel(AnyShapeKernel):
    """The same, but equal strides are one argument, for kernels that use them often."""

    def __init__(self, cpu: Cpu) -> None:
        super().__init__(cpu)
        self._strides: dict[Dim, Int] = {}

    def stride(self, stride: Dim) -> Int:
        if stride not in self._strides:
            self._strides[stride] = self.size(stride)
        return self._strides[stride]


@dataclass
class Cursor:
    """A vector of elements: `lanes` consecutive positions along `axis`, from `position`."""

    kernel: Kernel
    position: Sequence[Int]
    axis: int = -1
    lanes: int = 1
    count: Int | None = None
    """How many lanes are in use, if not all."""
    known: dict[Node, Value] = field(default_factory=dict)
    rows: Mapping[Node, Pointer] = field(default_factory=dict)
    """Nodes whose values lie in memory, indexed by the position along `axis`. Such a row has
    room for whole vectors."""

    @property
    def mask(self) -> Value | None:
        return None if self.count is None else self.kernel.first_lanes(self.count, self.lanes)

    def moved(self, axis: int, index: Int) -> Cursor:
        """The same lanes, at another position along some other axis."""
        position = [*self.position[:axis], index, *self.position[axis + 1 :]]
        known = {node: value for node, value in self.known.items() if axis not in node.axes}
        return Cursor(self.kernel, position, self.axis, self.lanes, self.count, known, self.rows)

    def value(self, root: Node) -> Value:
        """The node here. It is a scalar if it does not change along the axis."""
        known = self.known
        for node in () if root in known else nodes.walk((root,), self._is_leaf):
            if node not in known:
                known[node] = self._compute(node)
        return known[root]

    def vector(self, root: Node) -> Value:
        return self.value(root).splat(self.lanes)

    def _is_leaf(self, node: Node) -> bool:
        return node in self.known or node in self.rows or isinstance(node, Load)

    def _compute(self, node: Node) -> Value:
        kernel = self.kernel
        if node in self.rows:
            return (self.rows[node] + self.position[self.axis]).load(self.lanes)
        if isinstance(node, Apply):
            return node.function(*(self.known[arg] for arg in node.args), *node.parameters)
        if isinstance(node, Literal):
            return kernel.literal(node)
        if isinstance(node, Index):
            first = kernel.size(node.offset) + kernel.dot(self.position, node.strides)
            return kernel.unify(first + self._spread(node))[0]
        assert isinstance(node, Load)
        return self._load(node)

    def _spread(self, index: Index) -> Int:
        """How far each lane is from the first."""
        if self.axis not in index.axes or self.lanes == 1:
            return 0
        return self.kernel.vector(range(self.lanes)) * self.kernel.size(index.strides[self.axis])

    def _address(self, load: Load) -> Pointer:
        pointer = self.kernel.element(load, self.position)
        return pointer if load.is_strided else pointer + self.value(load.args[1])

    def _load(self, load: Load) -> Value:
        kernel, pointer = self.kernel, self._address(load)
        if self.axis not in load.axes or self.lanes == 1:
            return pointer.load()
        stride = load.index.strides[self.axis]
        low, high = dims.bounds(stride)
        if pointer.address.lanes == 1 and self.count is None and (low < 0 or high > 1):
            step = kernel.size(stride)
            return kernel.pack([(pointer + step * lane).load() for lane in range(self.lanes)])
        if pointer.address.lanes > 1 or low < 0 or high > 1:
            return (pointer + self._spread(load.index)).load(mask=self.mask)
        if stride == 1:
            return pointer.load(self.lanes, self.mask)
        # The axis may be broadcast at run time. Either way it is one load.
        result = kernel.variable(pointer.load().splat(self.lanes))
        with kernel.when(kernel.argument(stride).equals(1)):
            result.value = pointer.load(self.lanes, self.mask)
        return result.value

    def store(self, target: Load, value: Value) -> None:
        pointer, value = self._address(target), value.splat(self.lanes)
        if self.lanes > 1 and target.index.strides[self.axis] != 1:
            spread = self.kernel.unify(self._spread(target.index), lanes=self.lanes)[0]
            (pointer + spread).store(value, self.mask)
        elif isinstance(self.count, int):  # masked stores are slow on some processors
            pointer.store(value.shuffle(list(range(self.count))))
        else:
            pointer.store(value, self.mask)

    def sweep(
        self,
        roots: Iterable[Node],
        axis: int,
        extent: Dim,
        lanes: int,
        span: tuple[Int, Int] | None = None,
    ) -> Iterator[Cursor]:
        """Loop along an axis from this cursor: yields once for whole vectors, once for the rest.

        What the roots need that is the same all along is computed before the loop. A `span` must
        start at a multiple of `lanes`, and stop at another or at the axis's `extent`.
        """
        kernel = self.kernel
        start, stop = span or (0, kernel.size(extent))

        def at(index: Int, count: Int | None) -> Cursor:
            position = [*self.position[:axis], index, *self.position[axis + 1 :]]
            return Cursor(kernel, position, axis, lanes, count, dict(before.known), self.rows)

        def is_fixed(node: Node) -> bool:
            return axis not in node.axes and node not in self.rows

        kept = {node: value for node, value in self.known.items() if is_fixed(node)}
        before = Cursor(kernel, self.position, known=kept)
        rest = extent % lanes
        whole = stop if rest == 0 else stop & -lanes
        with kernel.when(start < stop):
            needed = nodes.walk(roots, lambda node: is_fixed(node) or node in self.rows)
            for node in needed:
                if is_fixed(node) and not isinstance(node, Index) and extent != 1:
                    before.value(node)
            if not isinstance(extent, int) or extent >= lanes:
                with kernel.loop(start, whole, lanes) as index:
                    yield at(index, None)
            if rest != 0:
                with kernel.when(whole < stop):
                    yield at(whole, rest if isinstance(rest, int) else stop - whole)
