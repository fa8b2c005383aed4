"""Runs an image. It compiles nothing, and imports neither LLVM nor the IR."""

import ctypes
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

from xrelay.dialects.dtypes import Array, numpy_dtype
from xrelay.dialects.errors import Error
from xrelay.runtime.cores import available_cores
from xrelay.targets.native.run.image import SIZING, Image
from xrelay.targets.native.run.machine_code import MappedCode
from xrelay.targets.native.run.memory import Stacks, address_of, aligned_block
from xrelay.targets.native.run.pool import ThreadPool, shared_pool
from xrelay.targets.native.run.processor import refusal
from xrelay.targets.native.run.table import Frame, Given, Header, Row, Status

_REMEMBERED_SIZES = 64


def load(blob: Mapping[str, Array], options: Mapping[str, Any]) -> "NativeRegion":
    """The target's load hook."""
    return NativeRegion(Image.of(blob), options["threads"] or available_cores())


class KernelTime(NamedTuple):
    label: str
    seconds: float
    flops: int


class _Sized(NamedTuple):
    sizes: Array
    table: Array


class NativeRegion:
    """Serves all sizes. Any number of threads may call it at a time.

    With `planned_threads`, steps are cut into tasks as if there were that many threads.
    """

    def __init__(self, image: Image, threads: int, planned_threads: int = 0) -> None:
        outline = image.outline
        if cause := refusal(outline.architecture, outline.cpu, outline.extensions):
            raise Error(cause)
        self.image, self.code, self.steps = image, MappedCode(image.code), outline.steps
        self._pool = shared_pool(image.runner, threads)
        addresses = (memory.ctypes.data for memory in image.memories)
        planned = max(threads, planned_threads)
        given = [*[0] * Given.THREADS, planned, self.code.start, *addresses]
        self._sizes, self._first_dim = np.zeros(outline.size_count, np.int64), len(given)
        self._sizes[: len(given)] = given
        self._prepare = self._pool.preparer(self.code.address(SIZING), image.patches)
        self._inputs = [(numpy_dtype(dtype), len(shape)) for _, dtype, shape in outline.inputs]
        self._dtypes = [numpy_dtype(dtype) for _, dtype, _ in outline.outputs]
        self._calls: dict[tuple[Any, ...], Callable[..., Any]] = {}
        self._workspaces: list[Array] = []
        self._stacks = Stacks()

    def __call__(self, *arguments: Array, dims: Mapping[str, int]) -> Any:
        key = (*dims.items(), *[(each.shape, each.dtype) for each in arguments])
        call = self._calls.get(key)
        if call is None:
            if len(self._calls) >= _REMEMBERED_SIZES:
                self._calls.clear()
            call = self._calls[key] = self.bind_shapes(arguments, dims)
        return call(*arguments)

    def bind_shapes(
        self, arguments: Sequence[Array], dims: Mapping[str, int]
    ) -> Callable[..., Any]:
        """The call for arguments of these shapes and dtypes. Its results are the caller's own."""
        return self._call_with(self._sized(arguments, dims))

    def _sized(self, arguments: Sequence[Array], dims: Mapping[str, int]) -> _Sized:
        """Check all that the kernels rely on, so that the call need not."""
        image, outline = self.image, self.image.outline
        if [(each.dtype, each.ndim) for each in arguments] != self._inputs:
            types = (f"{dtype}[{', '.join(map(str, shape))}]" for _, dtype, shape in outline.inputs)
            raise Error(f"the arguments must be {', '.join(types)}")
        given = [dims[name] for name in outline.dims]
        for each in arguments:
            given += each.shape
        sizes, table = self._sizes.copy(), image.table.copy()
        sizes[self._first_dim : self._first_dim + len(given)] = given
        if refused := self._prepare(address_of(sizes), address_of(table)):
            raise _error(image, refused, sizes.tolist())
        return _Sized(sizes, table)

    def _call_with(self, sized: _Sized) -> Callable[..., Any]:
        (sizes, words), image = sized, self.image
        shapes = (tuple(map(sizes.item, each)) for each in image.outline.result_places)
        results = list(zip(shapes, self._dtypes))
        together = self._stacks.allocator(results)
        needed, table = words.item(Header.WORKSPACE_BYTES), ctypes.c_void_p(address_of(words))
        pool, workspaces = self._pool, self._workspaces
        run, address, grows = pool.run, ctypes.c_void_p(pool.address), image.outline.grows
        contiguous, empty, is_single = np.ascontiguousarray, np.empty, len(results) == 1

        def call(*arrays: Array) -> Any:
            try:
                outputs = together() if together else [*starmap(empty, results)]
                try:
                    workspace = workspaces.pop()
                except IndexError:
                    workspace = aligned_block(needed)
                if len(workspace) < needed:  # a decoder needs a little more for each token
                    workspace = aligned_block(max(needed, len(workspace) * 5 // 4))
            except (MemoryError, ValueError) as error:
                raise Error(f"not enough memory: {error}") from None
            if not pool.is_started:
                pool.start()
            memory = (workspace, *map(contiguous, arrays), *outputs)
            if grows:
                return _call_growing(image, pool, sized, memory, workspaces)
            status = run(address, table, memory)
            if status and pool.resume(words, memory, status) == Status.FAILED:
                raise _failure(image, workspace, sizes)
            workspaces.append(workspace)
            return outputs[0] if is_single else tuple(outputs)

        vars(call)["code"] = self.code  # it must live as long as the call
        return call

    def profile(self, arguments: Sequence[Array], dims: Mapping[str, int]) -> list[KernelTime]:
        """The time of each step in one call."""
        ticks, sized = np.zeros(len(self.steps) + 1, np.int64), self._sized(arguments, dims)
        sized.table[Header.CLOCK] = ticks.ctypes.data
        call = self._call_with(sized)
        start = time.perf_counter()
        call(*arguments)
        per_tick = (time.perf_counter() - start) / max(ticks.sum(), 1)
        return [
            KernelTime(label, float(count * per_tick), sized.sizes.item(flops))
            for (label, flops), count in zip(self.steps, ticks)
        ]

    def task_counts(self, arguments: Sequence[Array], dims: Mapping[str, int]) -> list[int]:
        """The tasks of each step: 0 where the data decides them, and after the first loop."""
        table, counts = self._sized(arguments, dims).table.tolist(), [0] * (len(self.steps) + 1)
        row, seen = table[Header.START], {len(table)}
        while row not in seen:
            seen.add(row)
            counts[table[row + Row.COUNTER]], row = table[row + Row.TASKS], table[row + Row.NEXT]
        return counts[:-1]


def _call_growing(
    image: Image, pool: ThreadPool, sized: _Sized, memory: Sequence[Array], workspaces: list[Array]
) -> Any:
    """A call in which the data decides how large the workspace and some results are."""
    (workspace, *passed), table = memory, sized.table.copy()
    while True:
        frame = workspace[: 8 * table[Header.COPY]].view(np.int64)
        frame[Frame.CAPACITY] = len(workspace)
        status = pool.run(pool.address, table.ctypes.data, (workspace, *passed))
        if status == Status.FAILED:
            raise _failure(image, workspace, sized.sizes)
        if status == Status.DONE:
            break
        table[Header.START] = status
        if (needed := int(frame[Frame.NEEDED])) > len(workspace):
            workspace = _moved(workspace, needed)
    outputs = passed[len(image.outline.inputs) :]
    for index, word in image.outline.decided:
        offset, *shape = frame[word : word + 1 + outputs[index].ndim].tolist()
        outputs[index] = np.ndarray(shape, outputs[index].dtype, workspace, offset).copy()
    workspaces.append(workspace)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _moved(workspace: Array, needed: int) -> Array:
    try:
        larger = aligned_block(max(needed, 2 * len(workspace)))
    except (MemoryError, ValueError) as error:
        raise Error(f"not enough memory: {error}") from None
    larger[: len(workspace)] = workspace
    return larger


def _failure(image: Image, workspace: Array, sizes: Array) -> Error:
    number, *reported = workspace[:24].view(np.int64).tolist()
    return _error(image, number, reported + sizes[len(reported) :].tolist())


def _error(image: Image, number: int, sizes: Sequence[int]) -> Error:
    parts = image.outline.messages[number - 1]
    return Error("".join(part if isinstance(part, str) else str(sizes[part]) for part in parts))
