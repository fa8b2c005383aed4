"""Writes one function of LLVM IR, as text, with structured control flow.

    code = Code(cpu, "pointer", "int64")
    data, count = Pointer(code.parameters[0], "float32"), code.parameters[1]
    with code.loop(0, count) as i:
        (data + i).store((data + i).load() * 2)

Equal functions have equal text, which is how they come to be compiled once.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from xrelay.targets.native.llvm.values import Instructions, Int, Operand, Value


class Variable:
    """A value that loops and branches may change. LLVM keeps it in a register."""

    def __init__(self, code: Instructions, initial: Value) -> None:
        self._code, self._like = code, initial
        self._slot = str(code.assign_at_entry("pointer", f"alloca {initial.type}"))
        self.value = initial

    @property
    def value(self) -> Value:
        like = self._like
        return self._code.assign(like.dtype, like.lanes, f"load {like.type}, {self._slot}")

    @value.setter
    def value(self, new: Operand) -> None:
        if not isinstance(new, Value) or new.lanes != self._like.lanes:
            new = self._code.unify(new, self._like)[0]
        self._code.emit(f"store {new.type} {new.text}, {self._slot}")


class Code(Instructions):
    """A function that takes parameters of the given dtypes and returns an int64."""

    def variable(self, initial: Operand) -> Variable:
        return Variable(self, initial if isinstance(initial, Value) else self.constant(initial))

    def _label(self) -> str:
        self._names += 1
        return f"b{self._names}"

    def _enter(self, label: str) -> None:
        self.emit(f"br label %{label}\n{label}:")

    def jump(self, label: str) -> None:
        """Leave for a label that `block` gave."""
        self.emit(f"br label %{label}\n{self._label()}:")

    def leave(self, result: Int = 0) -> None:
        """Return from the function."""
        self.emit(f"ret {self.unify(result)[0]}\n{self._label()}:")

    @contextmanager
    def block(self) -> Iterator[str]:
        """Gives the label of its end."""
        end = self._label()
        yield end
        self._enter(end)

    @contextmanager
    def forever(self) -> Iterator[str]:
        """Repeat the body. Gives the label after it."""
        again, end = self._label(), self._label()
        self._enter(again)
        yield end
        self.emit(f"br label %{again}\n{end}:")

    @contextmanager
    def when(self, condition: Value | bool) -> Iterator[None]:
        then, end = self._label(), self._label()
        test = condition if isinstance(condition, Value) else self.constant(condition, "bool")
        self.emit(f"br {test}, label %{then}, label %{end}\n{then}:")
        yield
        self._enter(end)

    @contextmanager
    def loop(self, start: Int, stop: Int, step: Int = 1, cold: bool = False) -> Iterator[Value]:
        """Python's `range`, for a positive step.

        A `cold` loop hides its step from LLVM's strength reduction, which is slow and would gain
        nothing on it. So does every loop around other loops or calls.
        """
        if isinstance(start, int) and isinstance(stop, int) and stop - start == 1:
            yield self.unify(start)[0]  # the few passes that run would not find that out
            return
        counter = self.variable(start)
        with self.when(counter.value < stop):
            again, end = self._label(), self._label()
            self._enter(again)
            index = counter.value
            self._long_parts = before = self._long_parts + 1
            yield index
            following = index + step
            if cold or self._long_parts > before:
                following = following.intrinsic("expect", 0)  # which becomes no instruction
            counter.value = following
            self.emit(f"br {following < stop}, label %{again}, label %{end}\n{end}:")
