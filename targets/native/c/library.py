"""Collects the functions and constants of an object file. They reach each other by name."""

import re
import struct
from collections.abc import Iterable, Sequence

from xrelay.targets.native.c.elf import object_file
from xrelay.targets.native.c.interface import MESSAGE_BYTES, ErrorField, Fault
from xrelay.targets.native.llvm.code import Code
from xrelay.targets.native.llvm.cpu import Cpu
from xrelay.targets.native.llvm.jit import ENTRY, Source, compile_functions
from xrelay.targets.native.llvm.linker import ObjectCode, as_object, link
from xrelay.targets.native.llvm.values import Int, Pointer, Value
from xrelay.targets.native.run.processor import architecture_of

Message = Sequence[str | int]
"""Text, and the places of numbers to fill in."""

CHECKSUM = "checksum"
_OPTIMIZED = ("run", CHECKSUM)
_CONSTANTS, _REPORT = "constants", "report"
_NUMBER = 1
"""In a stored message, this byte comes before the int32 place of a number."""
_LONGEST_NUMBER = 20


class Library:
    def __init__(self, cpu: Cpu) -> None:
        self.cpu, self.architecture = cpu, architecture_of(cpu.triple)
        self.objects: dict[str, ObjectCode] = {}
        self.functions: dict[str, Code] = {}
        self._constants, self._offsets = bytearray(), dict[bytes, int]()
        _spell_out(self.function(_REPORT, "pointer", "pointer", "pointer"))

    def function(self, name: str, *parameters: str) -> "Function":
        code = self.functions[name] = Function(self, *parameters)
        return code

    def constant(self, data: bytes) -> int:
        """Its offset among the constants."""
        if data not in self._offsets:
            self._offsets[data] = len(self._constants)
            self._constants += data + bytes(-len(data) % 8)
        return self._offsets[data]

    def string(self, text: str) -> int:
        return self.constant(_encoded(text) + b"\0")

    def message(self, message: Message) -> int:
        parts = (
            _encoded(each) if isinstance(each, str) else struct.pack("<Bi", _NUMBER, each)
            for each in message
        )
        return self.constant(b"".join(parts) + b"\0")

    def object_file(self, exports: Iterable[str]) -> bytes:
        """Only the loops over the steps and over the weights are worth optimising."""
        sources = {
            k: Source(code.text(ENTRY), k in _OPTIMIZED) for k, code in self.functions.items()
        }
        objects = self.objects | compile_functions(self.cpu.machine, sources)
        objects[_CONSTANTS] = ObjectCode(bytes(self._constants), 0, 64, [])
        linked = link(self.architecture, objects)
        starts = {name: linked.functions[name] for name in exports}
        return object_file(self.architecture, as_object(self.architecture, linked), starts)


def _encoded(text: str) -> bytes:
    printable = re.sub(r"[\0-\x1f\x7f]", lambda found: f"\\x{ord(found[0]):02x}", text)
    return printable.encode(errors="backslashreplace")


class Function(Code):
    """One that can fail takes an `xrelay_error`, or null, last. It returns 0 or a `Fault`."""

    def __init__(self, library: Library, *parameters: str) -> None:
        super().__init__(library.cpu, *parameters)
        self.library = library
        self._referred: set[str] = set()

    def text(self, name: str) -> str:
        declared = (f"@{each} = external hidden global i8\n" for each in sorted(self._referred))
        return "".join(declared) + super().text(name)

    @property
    def pointers(self) -> list[Pointer]:
        """The parameters that are pointers, as pointers to words."""
        return [Pointer(each, "int64") for each in self.parameters if each.dtype == "pointer"]

    def address(self, name: str) -> Pointer:
        """The address of an object or a function of the library."""
        self._referred.add(name)
        return Pointer(Value(self, "pointer", 1, f"@{name}"), "int8")

    def stored(self, offset: Int) -> Pointer:
        """The constant at this offset."""
        return self.address(_CONSTANTS) + offset

    def words(self, numbers: Iterable[int]) -> Pointer:
        """A constant array."""
        data = b"".join(struct.pack("<q", each) for each in numbers)
        return self.stored(self.library.constant(data)).view("int64")

    def array(self, numbers: Sequence[Int | Pointer]) -> Pointer:
        """An array on the stack."""
        room = self.stack("int64", len(numbers) + 1)
        for index, each in enumerate(numbers):
            put(room + index, each)
        return room

    def fail(self, fault: Fault, text: str, *numbers: Int) -> None:
        """Leave with a message, in which each `{}` is the next number."""
        self.report(text, *numbers)
        self.leave(fault.value)

    def report(self, text: str, *numbers: Int) -> None:
        first, *rest = text.split("{}") if numbers else [text]
        parts = [first, *(part for pair in enumerate(rest) for part in pair)]
        self._report(self.library.message(parts), self.array(numbers))

    def refuse(self, is_wrong: Value, fault: Fault, text: str, *numbers: Int) -> None:
        with self.when(is_wrong):
            self.fail(fault, text, *numbers)

    def refuse_by_number(
        self, number: Value, fault: Fault, messages: Sequence[Message], sizes: Pointer
    ) -> None:
        """Unless the number is 0, leave with that message of a sizing function or a region."""
        with self.when(number.differs(0)):
            offsets = self.words(map(self.library.message, messages))
            self._report((offsets + (number - 1)).load(), sizes)
            self.leave(fault.value)

    def require(self, **pointers: Pointer) -> None:
        for name, each in pointers.items():
            self.refuse(is_null(each), Fault.ARGUMENT, f"{name} is a null pointer")

    def attempt(self, function: str, *arguments: Int | Pointer) -> None:
        """Call a function that can fail, and leave if it does."""
        fault = self.call(function, *arguments, self.parameters[-1])
        with self.when(fault.differs(0)):
            self.leave(fault)

    def _report(self, message: Int, numbers: Pointer) -> None:
        self.call(_REPORT, self.stored(message), numbers, self.parameters[-1])


def is_null(pointer: Pointer) -> Value:
    return pointer.as_integer().equals(0)


def put(word: Pointer, value: Int | Pointer) -> None:
    word.store(value.as_integer() if isinstance(value, Pointer) else word.code.unify(value)[0])


def follow(word: Pointer, dtype: str = "int8") -> Pointer:
    """The pointer that the word holds."""
    return word.code.pointer(word.load(), dtype)


def _spell_out(code: Function) -> None:
    """Writes a stored message, with its numbers, as far as it fits."""
    message, numbers, error = code.pointers
    with code.when(is_null(error)):
        code.leave()
    put(error + ErrorField.WORKSPACE_BYTES, 0)
    text, read, written = (error + ErrorField.MESSAGE).view("int8"), *map(code.variable, (0, 0))

    def append(character: Int) -> None:
        (text + written.value).store(code.unify(character)[0])
        written.value += 1

    with code.forever() as end:
        at = message.view("uint8") + read.value
        byte = at.load().cast("int64")
        with code.when(byte.equals(0) | (written.value >= MESSAGE_BYTES - _LONGEST_NUMBER - 1)):
            code.jump(end)
        read.value += byte.equals(_NUMBER).select(5, 1)
        with code.when(byte.differs(_NUMBER)):
            append(byte)
        with code.when(byte.equals(_NUMBER)):
            number = (numbers + (at + 1).view("int32").load().cast("int64")).load()
            with code.when(number < 0):
                append(ord("-"))
            size, power = abs(number).cast("uint64"), code.variable(code.constant(10**18, "uint64"))
            with code.loop(0, _LONGEST_NUMBER - 1):
                with code.when((size >= power.value) | power.value.equals(1)):
                    append(size // power.value % 10 + ord("0"))
                power.value //= 10
    append(0)
