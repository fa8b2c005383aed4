"""Values in generated code. Python's operators on them emit instructions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias, Union

from xrelay.targets.native.llvm.cpu import Cpu
from xrelay.targets.native.llvm.dtypes import BITS, NARROW, SPELLINGS, literal_text, type_text

Operand: TypeAlias = Union["Value", int, float]
Int: TypeAlias = Union["Value", int]
"""An int64 that may be known while the code is generated."""


def _operator(
    floats: str, signed: str, unsigned: str = "", swap: bool = False, neutral: int | None = None
) -> Callable[[Value, Operand], Value]:
    names = {"float32": floats, "float64": floats} | {d: signed for d in BITS if d[0] == "i"}

    compares = "cmp" in signed

    def emit(self: Value, other: Operand) -> Value:
        a = self
        if not isinstance(other, Value):
            if other == neutral and a.dtype == "int64":
                return a
            b = literal_text(other, a.dtype)
            b = b if a.lanes == 1 else f"splat ({SPELLINGS[a.dtype]} {b})"
        elif other.lanes == a.lanes:
            b = other.text
        else:
            a, other = self.code.unify(a, other)
            b = other.text
        name = names.get(a.dtype, unsigned or signed)
        operands = f"{b}, {a.text}" if swap else f"{a.text}, {b}"
        dtype = "bool" if compares else a.dtype
        return self.code.assign(dtype, a.lanes, f"{name} {a.type} {operands}")

    return emit


class Value:
    """A scalar or a vector. Numbers and scalars stretch to fit the other operand.

    `//` and `%` truncate, as the machine does, and a divisor must not be 0.
    """

    __slots__ = ("code", "dtype", "lanes", "text", "type")

    def __init__(self, code: Instructions, dtype: str, lanes: int, text: str) -> None:
        self.code, self.dtype, self.lanes, self.text = code, dtype, lanes, text
        self.type = SPELLINGS[dtype] if lanes == 1 else type_text(dtype, lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("a value of generated code is not known yet; use code.when or select")

    @property
    def suffix(self) -> str:
        """The type as the name of an overloaded intrinsic spells it."""
        scalar = f"{'f' if self.is_float else 'i'}{BITS[self.dtype]}"
        return scalar if self.lanes == 1 else f"v{self.lanes}{scalar}"

    @property
    def is_float(self) -> bool:
        return self.dtype in ("float32", "float64")

    @property
    def is_signed(self) -> bool:
        return self.dtype[0] == "i"

    __add__ = __radd__ = _operator("fadd", "add", neutral=0)
    __mul__ = __rmul__ = _operator("fmul", "mul", neutral=1)
    __sub__, __rsub__ = _operator("fsub", "sub"), _operator("fsub", "sub", swap=True)
    __truediv__, __rtruediv__ = _operator("fdiv", ""), _operator("fdiv", "", swap=True)
    __floordiv__ = _operator("", "sdiv", "udiv")
    __rfloordiv__ = _operator("", "sdiv", "udiv", swap=True)
    __mod__ = _operator("frem", "srem", "urem")
    __rmod__ = _operator("frem", "srem", "urem", swap=True)
    __and__ = __rand__ = _operator("", "and")
    __or__ = __ror__ = _operator("", "or")
    __xor__ = __rxor__ = _operator("", "xor")
    __lshift__ = _operator("", "shl")
    __rshift__ = _operator("", "ashr", "lshr")
    __lt__ = _operator("fcmp olt", "icmp slt", "icmp ult")
    __le__ = _operator("fcmp ole", "icmp sle", "icmp ule")
    __gt__ = _operator("fcmp ogt", "icmp sgt", "icmp ugt")
    __ge__ = _operator("fcmp oge", "icmp sge", "icmp uge")
    equals = _operator("fcmp oeq", "icmp eq")
    differs = _operator("fcmp une", "icmp ne")

    def __neg__(self) -> Value:
        return self._derive(self.dtype, f"fneg {self}") if self.is_float else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        return self.intrinsic("fabs") if self.is_float else (self < 0).select(-self, self)

    def _derive(self, dtype: str, instruction: str) -> Value:
        return self.code.assign(dtype, self.lanes, instruction)

    def select(self, then: Operand, otherwise: Operand) -> Value:
        a, b = self.code.unify(then, otherwise, lanes=self.lanes)
        operands = f"{self.type} {self.text}, {a.type} {a.text}, {b.type} {b.text}"
        return self.code.assign(a.dtype, a.lanes, f"select {operands}")

    def intrinsic(self, name: str, *others: Operand) -> Value:
        """An LLVM intrinsic whose operands and result have one type, such as `sqrt`."""
        first, *rest = self.code.unify(self, *others)
        callee = f"llvm.{name}.{first.suffix}"
        return self.code.call(callee, first, *rest, dtype=first.dtype, lanes=first.lanes)

    def multiply_add(self, factor: Operand, addend: Operand) -> Value:
        """`self * factor + addend`, in one instruction where the processor has one."""
        if self.is_float:
            return self.intrinsic("fmuladd", factor, addend)
        return self * factor + addend

    def at_least(self, limit: Operand) -> Value:
        """The larger, in one instruction. If either is NaN, the result is `self`."""
        return (self < limit).select(limit, self)

    def at_most(self, limit: Operand) -> Value:
        return (self > limit).select(limit, self)

    def ceildiv(self, divisor: Int) -> Value:
        """The quotient rounded up, of a number that is not negative."""
        return (self + (divisor - 1)) // divisor

    def cast(self, dtype: str) -> Value:
        """Convert as numpy does. A float out of the integer's range gives an arbitrary one."""
        if dtype == self.dtype:
            return self
        if self.dtype in NARROW:
            return _widened(self).cast(dtype)
        if dtype in NARROW:
            return _narrowed(self, dtype)
        if dtype == "bool":
            return self.differs(0)
        grows = BITS[dtype] > BITS[self.dtype]
        if dtype.startswith("float"):
            from_integer = "sitofp" if self.is_signed else "uitofp"
            name = ("fpext" if grows else "fptrunc") if self.is_float else from_integer
        elif self.is_float:
            # Through a wide signed integer, so that small overflows wrap as they do in numpy.
            wide = {"uint64": "uint64", "int64": "int64", "uint32": "int64"}.get(dtype, "int32")
            whole = self._convert("fptoui" if wide == "uint64" else "fptosi", wide)
            return self._derive(wide, f"freeze {whole}").cast(dtype)
        elif BITS[dtype] == BITS[self.dtype]:
            return Value(self.code, dtype, self.lanes, self.text)
        else:
            name = ("sext" if self.is_signed else "zext") if grows else "trunc"
        return self._convert(name, dtype)

    def _convert(self, name: str, dtype: str) -> Value:
        return self._derive(dtype, f"{name} {self} to {type_text(dtype, self.lanes)}")

    def bitcast(self, dtype: str) -> Value:
        """The same bits as another dtype, in as many lanes as they fill."""
        lanes = self.lanes * BITS[self.dtype] // BITS[dtype]
        return self.code.assign(dtype, lanes, f"bitcast {self} to {type_text(dtype, lanes)}")

    def as_bits(self) -> Value:
        """A vector of bools as an unsigned number, whose lowest bit is the first lane."""
        return self.bitcast(f"uint{self.lanes}")

    def splat(self, lanes: int) -> Value:
        if self.lanes == lanes:
            return self
        assert self.lanes == 1
        if self.text[0] != "%":
            return Value(self.code, self.dtype, lanes, f"splat ({self})")
        vector = type_text(self.dtype, lanes)
        one = self.code.assign(self.dtype, lanes, f"insertelement {vector} poison, {self}, i32 0")
        zeros = f"{type_text('int32', lanes)} zeroinitializer"
        return self.code.assign(self.dtype, lanes, f"shufflevector {one}, {vector} poison, {zeros}")

    def shuffle(self, picks: list[int], other: Value | None = None) -> Value:
        """The picked lanes of this vector followed by `other`."""
        if len(picks) == 1 and other is None:
            return self.lane(picks[0])
        order = self.code.vector(picks, "int32")
        instruction = f"shufflevector {self}, {self if other is None else other}, {order}"
        return self.code.assign(self.dtype, len(picks), instruction)

    def fold(self, combine: Callable[[Value, Value], Value]) -> Value:
        """All lanes combined into a scalar, by halves. Their number must be a power of two."""
        value = self
        while (half := value.lanes // 2) > 0:
            value = combine(*(value.shuffle(list(range(at, at + half))) for at in (0, half)))
        return value

    def any(self) -> Value:
        """Whether a lane of these bools is true."""
        return self.fold(Value.__or__)

    def lane(self, index: int) -> Value:
        if self.lanes == 1:
            return self
        return self.code.assign(self.dtype, 1, f"extractelement {self}, i32 {index}")


def _half_type(x: Value) -> str | None:
    """LLVM's type for so many float16, if the processor converts them."""
    if x.code.cpu.is_x86 and "f16c" not in x.code.cpu.features:
        return None
    return "half" if x.lanes == 1 else f"<{x.lanes} x half>"


def _widened(x: Value) -> Value:
    code, lanes = x.code, x.lanes
    if x.dtype == "float16" and (half := _half_type(x)):
        floats = code.assign(x.dtype, lanes, f"bitcast {x} to {half}").text
        wide = type_text("float32", lanes)
        exact = code.assign("float32", lanes, f"fpext {half} {floats} to {wide}")
        # Or LLVM would do the arithmetic that follows in float16, which few processors can.
        return exact.intrinsic("arithmetic.fence")
    bits = x.bitcast("uint16").cast("int32")
    if x.dtype == "bfloat16":
        return (bits << 16).bitcast("float32")
    size = bits & 0x7FFF
    normal = (size << 13) + (size >= 0x7C00).cast("int32") * (112 << 23) + (112 << 23)
    subnormal = (size.cast("float32") * 2.0**-24).bitcast("int32")
    return ((size < 0x400).select(subnormal, normal) | (bits ^ size) << 16).bitcast("float32")


def _narrowed(source: Value, dtype: str) -> Value:
    """The nearest value, with ties to even."""
    x = source.cast("float32")
    code, lanes, bits = x.code, x.lanes, x.bitcast("uint32")
    if dtype == "bfloat16":  # the carry would turn some NaNs into numbers
        nearest = (bits + ((bits >> 16) & 1) + 0x7FFF) >> 16
        return x.differs(x).select(0x7FC0, nearest).cast("uint16").bitcast(dtype)
    if source.dtype == "float64":  # cut off, and odd if inexact, so that it is rounded only once
        back = x.cast("float64")
        bits = bits - (abs(back) > abs(source)).cast("uint32") | back.differs(source).cast("uint32")
        x = bits.bitcast("float32")
    if half := _half_type(x):
        floats = code.assign(dtype, lanes, f"fptrunc {x.intrinsic('arithmetic.fence')} to {half}")
        return code.assign(dtype, lanes, f"bitcast {half} {floats.text} to {floats.type}")
    size = bits & 0x7FFFFFFF
    normal = ((size + ((size >> 13) & 1) + (0xFFF - (112 << 23))) >> 13).at_most(0x7C00)
    subnormal = (abs(x) + 0.5).bitcast("uint32") & 0x7FF  # the sum rounds at the right bit
    nearest = x.differs(x).select(0x7E00, (size < 113 << 23).select(subnormal, normal))
    return (nearest | (bits ^ size) >> 16).cast("uint16").bitcast(dtype)


class Pointer:
    """The address of an element. Adding to it counts in elements, and nothing need be aligned.

    A `mask` is a bool vector; memory under its false lanes is not touched, and reads as 0.
    """

    __slots__ = ("_stored", "address", "code", "dtype")

    def __init__(self, address: Value, dtype: str) -> None:
        self.address, self.code, self.dtype = address, address.code, dtype
        self._stored = "uint8" if dtype == "bool" else dtype

    def __add__(self, count: Int) -> Pointer:
        """With a vector of counts, the result is a vector of addresses to gather or scatter."""
        address, lanes = self.address, self.address.lanes
        if isinstance(count, Value):
            offset, lanes = f"{count.type} {count.text}", max(count.lanes, lanes)
        elif count == 0:
            return self
        else:
            offset = f"i64 {literal_text(count, 'int64')}"
        operands = f"{SPELLINGS[self._stored]}, {address.type} {address.text}, {offset}"
        return Pointer(self.code.assign("pointer", lanes, f"getelementptr {operands}"), self.dtype)

    def as_integer(self) -> Value:
        return self.code.assign("int64", 1, f"ptrtoint {self.address} to i64")

    def view(self, dtype: str) -> Pointer:
        return Pointer(self.address, dtype)

    def load(self, lanes: int = 1, mask: Value | None = None) -> Value:
        code, dtype, lanes = self.code, self._stored, max(lanes, self.address.lanes)
        if lanes == 1 or (mask is None and self.address.lanes == 1):
            instruction = f"load {type_text(dtype, lanes)}, {self.address}, align 1"
            return code.assign(dtype, lanes, instruction).cast(self.dtype)
        zeros = code.constant(0, dtype, lanes)
        callee, mask = self._masked("load", "gather", zeros, mask)
        loaded = code.call(callee, self.address, mask, zeros, dtype=dtype, lanes=lanes)
        return loaded.cast(self.dtype)

    def store(self, value: Value, mask: Value | None = None) -> None:
        value = value.cast(self._stored)
        if value.lanes == 1 or (mask is None and self.address.lanes == 1):
            self.code.emit(f"store {value}, {self.address}, align 1")
        else:
            callee, mask = self._masked("store", "scatter", value, mask)
            self.code.call_void(callee, value, self.address, mask)

    def _masked(
        self, dense: str, sparse: str, like: Value, mask: Value | None
    ) -> tuple[str, Value]:
        if mask is None:
            mask = self.code.constant(True, "bool", like.lanes)
        if self.address.lanes == 1:
            return f"llvm.masked.{dense}.{like.suffix}.p0", mask
        return f"llvm.masked.{sparse}.{like.suffix}.v{like.lanes}p0", mask

    def prefetch(self, writing: bool = False) -> None:
        """Start to fetch the line, into the level 2 cache or to own it. Any address is safe."""
        flags = (1, 3, 1) if writing else (0, 2, 1)  # whether it is a write, locality, data
        constants = (self.code.constant(flag, "int32") for flag in flags)
        self.code.call_void("llvm.prefetch.p0", self.address, *constants)


Strided = tuple[Pointer, Int]
"""The first of some rows, and their stride."""


class Instructions:
    """The text of a function that returns an int64. `Code` adds branches and loops to it."""

    def __init__(self, cpu: Cpu, *parameters: str) -> None:
        self.cpu = cpu
        self.parameters = [Value(self, dtype, 1, f"%p{i}") for i, dtype in enumerate(parameters)]
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._declarations: dict[str, str] = {}
        self._names = 0
        self._long_parts = 0
        """How many loops and calls by address there are so far. See `Code.loop`."""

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

    def emit(self, instruction: str) -> None:
        self._lines.append(instruction)

    def assign(self, dtype: str, lanes: int, instruction: str) -> Value:
        self._names += 1
        name = f"%v{self._names}"
        self._lines.append(f"{name} = {instruction}")
        return Value(self, dtype, lanes, name)

    def entry_word(self, table: Value, index: Int) -> Value:
        """An int64 of a table, loaded at the start."""
        self._names += 2
        address, word = f"%v{self._names - 1}", f"%v{self._names}"
        at = index if isinstance(index, int) else index.text
        self._entry.append(
            f"{address} = getelementptr i64, ptr {table.text}, i64 {at}\n"
            f"{word} = load i64, ptr {address}, align 1"
        )
        return Value(self, "int64", 1, word)

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """Emit straight-line code at the start of the function, where all the rest can see it."""
        lines, self._lines = self._lines, self._entry
        try:
            yield
        finally:
            self._lines = lines

    def assign_at_entry(self, dtype: str, instruction: str) -> Value:
        """A scalar. Every kernel has dozens, so this is quicker than `at_entry`."""
        value = self.assign(dtype, 1, instruction)
        self._entry.append(self._lines.pop())
        return value

    def constant(self, number: float, dtype: str = "int64", lanes: int = 1) -> Value:
        scalar = Value(self, dtype, 1, literal_text(number, dtype))
        return scalar if lanes == 1 else scalar.splat(lanes)

    def vector(self, numbers: Sequence[float], dtype: str = "int64") -> Value:
        items = [literal_text(number, dtype) for number in numbers]
        if len(items) == 1:
            return Value(self, dtype, 1, items[0])
        name = SPELLINGS[dtype]
        return Value(self, dtype, len(items), f"<{name} {f', {name} '.join(items)}>")

    def pack(self, scalars: Sequence[Value]) -> Value:
        """The vector of these scalars."""
        packed = scalars[0].splat(len(scalars))
        for index, each in enumerate(scalars[1:], 1):
            instruction = f"insertelement {packed}, {each}, i32 {index}"
            packed = self.assign(packed.dtype, packed.lanes, instruction)
        return packed

    def unify(self, *operands: Operand, lanes: int = 1) -> list[Value]:
        """The operands with one width. Numbers take the values' dtype, or else int64."""
        dtype, unified = "int64", []
        for each in operands:
            if isinstance(each, Value):
                dtype, lanes = each.dtype, each.lanes if each.lanes > lanes else lanes
        for each in operands:
            if not isinstance(each, Value):
                unified.append(self.constant(each, dtype, lanes))
            else:
                unified.append(each if each.lanes == lanes else each.splat(lanes))
        return unified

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
        instruction = f"alloca {type_text(dtype)}, i32 {count}, align 64"
        return Pointer(self.assign_at_entry("pointer", instruction), dtype)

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
        types, operands = [], []
        for each in args:
            if not isinstance(each, Value):
                each = each.address if isinstance(each, Pointer) else self.constant(each)
            types.append(each.type)
            operands.append(f"{each.type} {each.text}")
        if isinstance(callee, str):
            target = f"@{callee}"
            self._declarations[callee] = f"declare {result} {target}({', '.join(types)})"
        else:
            self._long_parts += 1
            target = self.pointer(callee, "int8").address.text
        return f"call {result} {target}({', '.join(operands)})"
