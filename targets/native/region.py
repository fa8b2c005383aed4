"""The stages that take a region to its plan, and the plan to an image."""

from collections.abc import Callable
from functools import cache

from xdsl.dialects.builtin import ModuleOp

from xrelay.backend.region import TargetRegion
from xrelay.dialects import functions
from xrelay.dialects.dtypes import Array
from xrelay.passes.recognize import Recognize
from xrelay.passes.use_integer_products import UseIntegerProducts
from xrelay.runtime.crew import Crew
from xrelay.targets.native.codegen.images import image_of, start_runner
from xrelay.targets.native.decided import decompose_binders
from xrelay.targets.native.dialect import PlanOp
from xrelay.targets.native.llvm.code import Code
from xrelay.targets.native.llvm.cpu import Cpu, current_cpu, named_cpu
from xrelay.targets.native.llvm.jit import ENTRY, Source, start_compiling
from xrelay.targets.native.lowering import lower
from xrelay.targets.native.plan import Plan
from xrelay.targets.native.plan_writer import write_plan
from xrelay.targets.native.slots import copy_out_early, share_slots
from xrelay.targets.native.weights import Weights


def plan_region(module: ModuleOp, name: str, cpu: str | None, precision: str) -> PlanOp:
    """The plan of a region's module, which it rewrites."""
    with Crew() as crew:
        plan, weights = _lowered(module, name, _processor(cpu), precision, lambda code: None)
        weights.pack(crew)
    return plan


def build(region: TargetRegion) -> dict[str, Array]:
    """The target's build hook. LLVM gets each kernel as soon as it is written."""
    cpu, precision = _processor(region.options["cpu"]), region.options["precision"]
    with Crew() as crew:

        def start(code: Code) -> None:
            start_compiling(crew, cpu.machine, [Source(code.text(ENTRY))])

        start_runner(crew, cpu.machine.triple)
        plan, weights = _lowered(region.module, region.name, cpu, precision, cache(start))
        weights.start_packing(crew)
        image = image_of(plan, crew)
        weights.pack(crew)
    return image.buffers()


def _processor(name: str | None) -> Cpu:
    return named_cpu(name) if name else current_cpu()


def _lowered(
    module: ModuleOp, name: str, cpu: Cpu, precision: str, on_code: Callable[[Code], None]
) -> tuple[PlanOp, Weights]:
    """The weights are yet to be packed."""
    decompose_binders(module)
    Recognize(ops=("nn.gelu",)).run(module)
    UseIntegerProducts().run(module)
    function = functions.get_function(module)
    plan = Plan(cpu, precision, functions.parameter_symbols(function))
    plan.on_code = on_code
    passed = lower(function, plan)
    copy_out_early(plan.steps, set(passed[len(function.args) :]))
    weights = Weights(plan)
    written = write_plan(name, function, plan, passed, weights)
    share_slots(written)
    return written, weights
