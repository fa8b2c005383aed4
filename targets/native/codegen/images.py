"""Compiles and links a plan."""

from functools import cache

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.ir.weights import raw_bytes
from xrelay.runtime.crew import Crew
from xrelay.targets.native.codegen.runner import runner_functions
from xrelay.targets.native.codegen.tables import Table
from xrelay.targets.native.dialect import FunctionOp, InputOp, OutputOp, PlanOp
from xrelay.targets.native.llvm.cpu import plainest_cpu
from xrelay.targets.native.llvm.jit import ENTRY, Source, link_functions, start_compiling
from xrelay.targets.native.run.image import Image, Outline
from xrelay.targets.native.run.machine_code import LinkedCode
from xrelay.targets.native.run.processor import architecture_of, needed_extensions


def image_of(plan: PlanOp, crew: Crew | None = None) -> Image:
    """The image shares the memory of the plan's constants. `crew` may have started on its code."""
    sources = {each.title: Source(each.llvm, each.optimize) for each in plan.all(FunctionOp)}
    table = Table(plan)
    sizing = table.sizing
    code = link_functions(plan.machine, sources | table.functions, crew)
    words = np.array(table.words, np.int64)
    for word, name in table.calls:
        words[word] = code.functions[name]
    outline = Outline(
        architecture=architecture_of(plan.triple),
        cpu=plan.cpu,
        extensions=needed_extensions(plan.triple, plan.features),
        dims=[dims.symbol_name(each) or "" for each in plan.dims],
        inputs=[_described(each) for each in plan.all(InputOp)],
        outputs=[_described(each) for each in plan.all(OutputOp)],
        result_places=table.result_places,
        size_count=sizing.count,
        messages=sizing.messages,
        steps=table.steps,
        grows=table.grows,
        decided=table.decided,
    )
    memories = [raw_bytes(each) for each in table.memories.values()]
    patches = np.array(table.patches, np.int32)
    return Image(outline, code, runner_code(plan.triple, crew), words, patches, memories)


def _described(op: InputOp | OutputOp) -> tuple[str, str, list[int | str]]:
    shape = [dim if isinstance(dim, int) else str(dim) for dim in op.tensor.shape]
    return op.title, op.tensor.dtype, shape


def start_runner(crew: Crew, triple: str) -> None:
    start_compiling(crew, plainest_cpu(triple).machine, _runner_sources(triple).values())


def runner_code(triple: str, crew: Crew | None = None) -> LinkedCode:
    """It is the same for all processors of an architecture, so that their images share threads."""
    return link_functions(plainest_cpu(triple).machine, _runner_sources(triple), crew)


@cache
def _runner_sources(triple: str) -> dict[str, Source]:
    """Only `run` is worth optimising: the rest runs once in a call, or waits for other cores."""
    functions = runner_functions(plainest_cpu(triple)).items()
    return {name: Source(code.text(ENTRY), optimize=name == "run") for name, code in functions}
