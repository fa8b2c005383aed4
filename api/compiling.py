"""`xrelay.compile`, and how it prepares a module."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.passes import ModulePass

from xrelay.backend.target import Target
from xrelay.dialects import functions
from xrelay.dialects.errors import Error, suggestion
from xrelay.dialects.ir.call import CallOp
from xrelay.dialects.ir.core import ConstantOp, GuardOp, IfOp, YieldOp
from xrelay.dialects.ir.dropped_weights import making_weights
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.verify import verify_tensor_ops
from xrelay.dialects.ir.xdsl_internals import all_ops, cloned
from xrelay.dialects.process import nesting_room, paused_collector
from xrelay.dialects.state import add_states
from xrelay.executable import Executable, executable_of
from xrelay.executable.building import build_parts
from xrelay.executable.parts import checked_threads
from xrelay.passes import pass_class
from xrelay.passes.inline import undo_regions
from xrelay.passes.rewriting import transforming
from xrelay.target_lookup import Targets, resolve_portably

PRECISIONS = ("fp32", "bf16")
_GRAPH_OPS = (TensorOp, ConstantOp, GuardOp, IfOp, YieldOp, ReturnOp, FuncOp, ModuleOp)


def preparing_passes(module: ModuleOp, targets: Sequence[Target] = ()) -> list[ModulePass]:
    """What `compile` runs before it partitions. A plain graph has nothing to evaluate early."""
    is_graph = all(isinstance(op, _GRAPH_OPS) or _is_placed(op) for op in all_ops(module.body))
    names = ("simplify",) if is_graph else ("partial-eval", "simplify")
    passes = [pass_class(name)() for name in names]
    if any(target.quantized for target in targets):  # before `simplify` folds the scales into one
        to_qdq: Any = pass_class("operator-form-to-qdq")
        passes.insert(0, to_qdq(tuple(targets)))
    return passes


def _is_placed(op: object) -> bool:
    marks = (functions.COMPOSITE, functions.COMPILER)
    return isinstance(op, CallOp) and any(mark in op.callee.attributes for mark in marks)


def compile(
    module: ModuleOp,
    targets: Targets = ("native",),
    *,
    threads: int | None = None,
    precision: str = "fp32",
    cpu: str | None = None,
    state: Mapping[str, str] | None = None,
) -> Executable:
    """Simplify a copy of the module, partition it, and build each region on its target.

    `targets` are in order of priority, and what none takes runs on numpy. `threads` is one for
    each core by default. `precision="bf16"` lets matrix products trade accuracy for speed.
    `cpu` names the processor to build for, if that is not this one. `state` maps inputs to the
    outputs that are their next values, for `Executable.session` to keep between calls.
    """
    executable = build_executable(module, targets, build_options(threads, precision, cpu), state)
    for kernel in () if cpu else executable.kernels.values():
        kernel.loaded()
    return executable


@making_weights("compile")
def build_executable(
    module: ModuleOp,
    targets: Targets,
    options: Mapping[str, Any],
    state: Mapping[str, str] | None,
    in_place: bool = True,
) -> Executable:
    """Only native reads a part of a buffer where it lies, so only there states stay `in_place`."""
    functions.get_function(module)
    with nesting_room(), paused_collector():
        resolved, portable = resolve_portably(targets)
        verify_tensor_ops(module)  # back ends size their buffers by the declared types
        private = copy_for(module, resolved)
        add_states(functions.get_function(private), {} if state is None else state)
        for step in preparing_passes(private, resolved):
            step.apply(Context(), private)
    in_place = in_place and [each.name for each in resolved] == ["native"]
    return executable_of(build_parts(private, resolved, options, portable, in_place))


def build_options(threads: int | None, precision: str, cpu: str | None = None) -> dict[str, Any]:
    """The user's options, checked, as a back end gets them."""
    if precision not in PRECISIONS:
        hint = suggestion(str(precision), PRECISIONS)
        raise Error(f"'precision' must be {' or '.join(PRECISIONS)}, got {precision!r}{hint}")
    if cpu is not None and not (isinstance(cpu, str) and cpu):
        raise Error(f"'cpu' must be None or the name of a processor, got {cpu!r}")
    return {"threads": checked_threads(threads), "precision": precision, "cpu": cpu}


def copy_for(module: ModuleOp, targets: Iterable[Target]) -> ModuleOp:
    """A copy to run on these targets. The regions of any other are undone, for them to take."""
    for function in functions.functions(module):
        functions.require_body(function)
    private = cloned(module)
    with transforming(private):
        undo_regions(private, {target.name for target in targets})
    return private
