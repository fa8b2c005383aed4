"""Writes one function of LLVM IR, as text, with structured control flow.

    code = Code(cpu, "pointer", "int64")
    data, count = Pointer(code.parameters[0], "float32"), code.parameters[1]
    with code.loop(0, count) as i:
        (data + i).store((data + i).load() * 2)

Equal functions have equal text, which is how they come to be compiled once.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from xrelay.targets.native.llvm.cpu import Cpu
from xrelay.targets.native.llvm.values import Int, Operand, Pointer, Value, literal_text, type_text


class Variable:
    """A value that loops and branches may change. LLVM keeps it in a register."""

    def __init__(self, code: "Code", initial: Value) -> None:
        self._code, self._like = code, initial
        with code.at_entry():
            self._slot = code.assign("pointer", 1, f"alloca {initial.type}")
        self.value = initial

    @property
    def value(self) -> Value:
        like = self._like
        return self._code.assign(like.dtype, like.lanes, f"load {like.type}, {self._slot}")

    @value.setter
    def value(self, new: Operand) -> None:
        self._code.emit(f"store {self._code.unify(new, self._like)[0]}, {self._slot}")


class Code:
    """A function that takes parameters of the given dtypes and returns an int64."""

    def __init__(self, cpu: Cpu, *parameters: str) -> None:
        self.cpu = cpu
        self.parameters = [Value(self, dtype, 1, f"%p{i}") for i, dtype in enumerate(parameters)]
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._declarations: dict[str, str] = {}
        self._names = 0

    def text(self, name: str) -> str:
        # Without the width, LLVM splits 512-bit vectors on processors that it tunes for 256.
        width = 32 * self.cpu.lanes
        return "\n".join(
            (
                *self._declarations.values(),
                f"define i64 @{name}({', '.join(map(str, self.parameters))}) nounwind"
                f' "prefer-vector-width"="{width}" "min-legal-vector-width"="{width}" {{',
                *self._entry,
                *self._lines,
                "ret i64 0\n}",
            )
        )

    # Instructions

    def emit(self, instruction: str) -> None:
        self._lines.append(instruction)

    def assign(self, dtype: str, lanes: int, instruction: str) -> Value:
        self._names += 1
        name = f"%v{self._names}"
        self._lines.append(f"{name} = {instruction}")
        return Value(self, dtype, lanes, name)

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """Emit straight-line code at the start of the function, where all the rest can see it."""
        lines, self._lines = self._lines, self._entry
        try:
            yield
        finally:
            self._lines = lines

    def constant(self, number: Any, dtype: str = "int64", lanes: int = 1) -> Value:
        return Value(self, dtype, 1, literal_text(number, dtype)).splat(lanes)

    def vector(self, numbers: Sequence[Any], dtype: str = "int64") -> Value:
        items = [self.constant(number, dtype) for number in numbers]
        if len(items) == 1:
            return items[0]
        return Value(self, dtype, len(items), f"<{', '.join(map(str, items))}>")

    def pack(self, scalars: Sequence[Value]) -> Value:
        """The vector of these scalars."""
        packed = scalars[0].splat(len(scalars))
        for index, each in enumerate(scalars[1:], 1):
            instruction = f"insertelement {packed}, {each}, i32 {index}"
            packed = self.assign(packed.dtype, packed.lanes, instruction)
        return packed

    def unify(self, *operands: Operand, lanes: int = 1) -> list[Value]:
        """The operands with one width. Numbers take the values' dtype, or else int64."""
        dtype = "int64"
        for each in operands:
            if isinstance(each, Value):
                dtype, lanes = each.dtype, max(lanes, each.lanes)
        return [
            each.splat(lanes) if isinstance(each, Value) else self.constant(each, dtype, lanes)
            for each in operands
        ]

    def minimum(self, a: Int, b: Int) -> Int:
        if isinstance(a, int) and isinstance(b, int):
            return min(a, b)
        return self.unify(a)[0].at_most(b)

    def first_lanes(self, count: Int, lanes: int) -> Value:
        """The mask of the first `count` lanes."""
        if isinstance(count, int):
            return self.vector([lane < count for lane in range(lanes)], "bool")
        return self.vector(range(lanes), "int32") < count.cast("int32")

    def stack(self, dtype: str, count: int) -> Pointer:
        """Room for a few elements, aligned to a cache line."""
        with self.at_entry():
            instruction = f"alloca {type_text(dtype)}, i32 {count}, align 64"
            return Pointer(self.assign("pointer", 1, instruction), dtype)

    def pointer(self, address: Value, dtype: str) -> Pointer:
        """An int64 as a pointer."""
        return Pointer(self.assign("pointer", 1, f"inttoptr {address} to ptr"), dtype)

    # Calls

    def call(
        self, callee: str | Value, *args: Int | Pointer, dtype: str = "int64", lanes: int = 1
    ) -> Value:
        """Call an intrinsic or a C function by its name, or any function by its int64 address."""
        return self.assign(dtype, lanes, self._call(type_text(dtype, lanes), callee, args))

    def call_void(self, callee: str | Value, *args: Int | Pointer) -> None:
        self.emit(self._call("void", callee, args))

    def _call(self, result: str, callee: str | Value, args: Sequence[Int | Pointer]) -> str:
        values = [a.address if isinstance(a, Pointer) else self.unify(a)[0] for a in args]
        if isinstance(callee, str):
            target, types = f"@{callee}", ", ".join(value.type for value in values)
            self._declarations[callee] = f"declare {result} {target}({types})"
        else:
            target = self.pointer(callee, "int8").address.text
        return f"call {result} {target}({', '.join(map(str, values))})"

    # Control flow

    def variable(self, initial: Operand) -> Variable:
        return Variable(self, self.unify(initial)[0])

    def _labels(self, count: int) -> list[str]:
        self._names += count
        return [f"b{self._names - index}" for index in range(count)]

    def _enter(self, label: str) -> None:
        self.emit(f"br label %{label}\n{label}:")

    def jump(self, label: str) -> None:
        """Leave for a label that `block` gave."""
        self.emit(f"br label %{label}\n{self._labels(1)[0]}:")

    def leave(self, result: Int = 0) -> None:
        """Return from the function."""
        self.emit(f"ret {self.unify(result)[0]}\n{self._labels(1)[0]}:")

    @contextmanager
    def block(self) -> Iterator[str]:
        """Gives the label of its end."""
        (end,) = self._labels(1)
        yield end
        self._enter(end)

    @contextmanager
    def forever(self) -> Iterator[str]:
        """Repeat the body. Gives the label after it."""
        again, end = self._labels(2)
        self._enter(again)
        yield end
        self.emit(f"br label %{again}\n{end}:")

    @contextmanager
    def when(self, condition: Value | bool) -> Iterator[None]:
        then, end = self._labels(2)
        test = condition if isinstance(condition, Value) else self.constant(condition, "bool")
        self.emit(f"br {test}, label %{then}, label %{end}\n{then}:")
        yield
        self._enter(end)

    @contextmanager
    def loop(self, start: Int, stop: Int, step: Int = 1) -> Iterator[Value]:
        """Python's `range`, for a positive step."""
        counter = self.variable(start)
        with self.when(counter.value < stop):
            again, end = self._labels(2)
            self._enter(again)
            index = counter.value
            yield index
            counter.value = following = index + step
            self.emit(f"br {following < stop}, label %{again}, label %{end}\n{end}:")
