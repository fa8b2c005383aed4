"""Reads an exported PyTorch program into a module."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from xrelay.dialects.errors import Error
from xrelay.dialects.ir.weights import WeightsAttr
from xrelay.dialects.state import mark_states
from xrelay.formats.importing import MALFORMED, bind_params, distinct_names
from xrelay.formats.importing.inputs import Shapes
from xrelay.formats.torch.archive import open_program
from xrelay.formats.torch.conversion import Conversion
from xrelay.formats.torch.program import Program, Ref
from xrelay.passes.infer_shapes import refine_inputs


def read_torch(source: Any, shapes: Shapes, params: Mapping[str, Any]) -> ModuleOp:
    """`source` is the path of a .pt2 file, or a `torch.export.ExportedProgram`."""
    if isinstance(source, Path):
        with open_program(source) as program:
            try:
                module = _convert(program, shapes)
            except (AttributeError, *MALFORMED) as error:
                raise Error(f"{source} is damaged ({error})") from error
    else:
        from xrelay.formats.torch.fx import read_exported

        module = _convert(read_exported(source), shapes)
    refine_inputs(module)
    bind_params(module, params)
    return module


def _convert(program: Program, shapes: Shapes) -> ModuleOp:
    """A buffer that the program turns out to change is a state, and so one more input."""
    graph = program.graph
    conversion = Conversion(program, graph.inputs, shapes)
    if states := [name for name in conversion.written if name in graph.constants]:
        conversion = Conversion(program, [*graph.inputs, *states], shapes)
    names, results = list[str](), []
    for output, value in zip(graph.outputs, conversion.outputs):
        if value is not None and not isinstance(value, str):
            names.append(output.name.replace(".", "_") if isinstance(output, Ref) else "constant")
            results.append(conversion.term(value))
    if not results:
        raise Error("the program returns no tensor or number")
    names += [f"{program.titles.get(name, name)}.next" for name in states]
    results += [conversion.term(conversion.scope.values[name]) for name in states]
    module = conversion.finish(distinct_names(names), results)
    mark_states(conversion.main, [WeightsAttr(graph.constants[name]()) for name in states])
    return module
