"""Compiles functions. Those that this process has compiled lately are not compiled again."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from hashlib import sha256
from typing import NamedTuple

from xrelay.runtime.crew import Crew
from xrelay.targets.native.llvm.code import Code
from xrelay.targets.native.llvm.cpu import Machine
from xrelay.targets.native.llvm.library import binding, translate
from xrelay.targets.native.llvm.linker import ObjectCode, link
from xrelay.targets.native.run.machine_code import LinkedCode, MappedCode
from xrelay.targets.native.run.processor import architecture_of

ENTRY = "kernel"
"""What every function is called in its own text, so that equal functions have equal texts."""
_REMEMBERED = 1024
_compiled: OrderedDict[tuple[Machine, bool, bytes], ObjectCode] = OrderedDict()


class Source(NamedTuple):
    text: str
    optimize: bool = True
    """Code that seldom runs, such as a chooser, is not worth LLVM's time."""


def start_compiling(crew: Crew, machine: Machine, sources: Iterable[Source]) -> None:
    binding()  # before two threads ask for it
    for source in sources:
        crew.start(_object_code, machine, source)


def compile_functions(
    machine: Machine, sources: Mapping[str, Source], crew: Crew | None = None
) -> dict[str, ObjectCode]:
    """`crew` may have started on some of them."""
    with nullcontext(crew) if crew else Crew() as crew:
        start_compiling(crew, machine, sources.values())
        return {name: crew.result(_object_code, machine, each) for name, each in sources.items()}


def link_functions(
    machine: Machine, sources: Mapping[str, Source], crew: Crew | None = None
) -> LinkedCode:
    return link(architecture_of(machine.triple), compile_functions(machine, sources, crew))


def compile_code(code: Code) -> MappedCode:
    """A lone function, to be called in this process at `address(ENTRY)`."""
    return MappedCode(link_functions(code.cpu.machine, {ENTRY: Source(code.text(ENTRY))}))


def assembly(machine: Machine, source: Source) -> str:
    return translate(machine, *source, as_object=False).decode()


def _object_code(machine: Machine, source: Source) -> ObjectCode:
    key = machine, source.optimize, sha256(source.text.encode()).digest()
    found = _compiled[key] = _compiled.pop(key, None) or _compile(machine, source)
    if len(_compiled) > _REMEMBERED:
        _compiled.popitem(last=False)
    return found


def _compile(machine: Machine, source: Source) -> ObjectCode:
    return ObjectCode.of(translate(machine, *source))
