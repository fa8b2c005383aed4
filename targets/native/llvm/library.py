"""Has LLVM turn text into machine code, on several threads at once.

LLVM allows that where each thread has its own context and target machine. But llvmlite takes one
lock around every call, so we call the same functions of its library without it. Only the long calls
let go of the GIL, since a thread has to wait to get it back from a busy interpreter.
"""

import ctypes
import os
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from typing import Any

from xrelay.runtime.crew import MOST_THREADS, thread_number
from xrelay.targets.native.llvm.cpu import Machine
from xrelay.targets.native.run.processor import architecture_of

_PASSES = "SROA", "InstCombine", "SimplifyCFG"
"""The generators vectorise and unroll, so LLVM has only to tidy up and pick instructions."""
_LONG_CALLS = "ParseAssembly", "RunNewModulePassManager", "TargetMachineEmitToMemory"

_locks = [threading.RLock() for _ in range(MOST_THREADS)]
"""Each is held while the target machines of its number are in use."""
for _lock in _locks:  # a child must not inherit LLVM in the middle of a change
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


@cache
def binding() -> Any:
    """llvmlite, ready for this architecture."""
    with _locks[0]:
        from llvmlite import binding

        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
    return binding


def translate(machine: Machine, text: str, optimize: bool, as_object: bool = True) -> bytes:
    """An ELF object, or assembly."""
    number = thread_number()
    with _locks[number], ExitStack() as cleanup:

        def own(handle: Any, dispose: str) -> Any:
            if not handle:
                raise RuntimeError(f"LLVM failed: {(error.value or b'').decode()}")
            cleanup.callback(_call, dispose, handle)
            return handle

        (target, heading), error = _target_machine(machine, optimize, number), ctypes.c_char_p()
        # A context keeps its constants and types for good, so each function has its own.
        context = own(_call("ContextCreate"), "ContextDispose")
        parsed = _call("ParseAssembly", context, (heading + text).encode(), error)
        module = own(parsed, "DisposeModule")
        if optimize:
            options = own(_call("CreatePipelineTuningOptions"), "DisposePipelineTuningOptions")
            builder = own(_call("CreatePassBuilder", target, options), "DisposePassBuilder")
            passes = own(_call("CreateNewModulePassManager"), "DisposeNewModulePassManger")
            for name in _PASSES:
                _call(f"module_Add{name}Pass", passes)
            _call("RunNewModulePassManager", passes, module, builder)
        emitted = _call("TargetMachineEmitToMemory", target, module, as_object, error)
        buffer = own(emitted, "DisposeMemoryBuffer")
        return ctypes.string_at(_call("GetBufferStart", buffer), _call("GetBufferSize", buffer))


@cache
def _target_machine(machine: Machine, optimize: bool, number: int) -> tuple[Any, str]:
    """With the lines that a module for it starts with."""
    llvm = binding()
    if architecture_of(machine.triple) != architecture_of(llvm.get_process_triple()):
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(machine.triple)
    # What level 2 adds is mostly an order of instructions, which an x86 finds for itself.
    level = 1 if architecture_of(machine.triple) == "x86_64" else 2
    made = target.create_target_machine(
        machine.name, machine.features, opt=level if optimize else 0, reloc="pic", codemodel="small"
    )
    return made, f'target triple = "{machine.triple}"\ntarget datalayout = "{made.target_data}"\n'


def _call(name: str, *arguments: object) -> Any:
    return _function(name)(*arguments)


@cache
def _function(name: str) -> Callable[..., Any]:
    """It has the types that llvmlite declares, so one that has changed refuses our arguments."""
    library, symbol = binding().ffi.lib, f"LLVMPY_{name}"
    kind, declared = ctypes.CDLL if name in _LONG_CALLS else ctypes.PyDLL, getattr(library, symbol)
    function = kind(library._name, handle=library._handle)[symbol]  # noqa: SLF001
    function.argtypes, function.restype = declared.argtypes or (), declared.restype
    return function
