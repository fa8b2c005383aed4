"""Partitions a module between targets, and exports its regions."""

import os
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from xdsl.dialects.builtin import ModuleOp

from xrelay.analysis.outlined import regions_of
from xrelay.analysis.workload import Sizes
from xrelay.backend.region import module_of
from xrelay.backend.report import Report
from xrelay.dialects.errors import Error
from xrelay.dialects.functions import (
    find_function,
    parameter_symbols,
    require_module,
    set_usual_sizes,
    usual_sizes,
)
from xrelay.dialects.ir.verify import verify_tensor_ops
from xrelay.dialects.process import nesting_room
from xrelay.formats.access import accessing
from xrelay.passes.infer_shapes.inputs import checked_sizes
from xrelay.passes.partition import placement
from xrelay.passes.partition.base import Notes
from xrelay.passes.partition.by_hand import place_by_hand
from xrelay.passes.partition.stages import partitioning_passes
from xrelay.passes.rewriting import transforming
from xrelay.target_lookup import Targets, resolve_targets


def partition(
    module: ModuleOp,
    targets: Targets,
    *,
    dims: Mapping[str, int] | None = None,
) -> Report:
    """Move what the targets take into regions, in place. The first target has the first choice.

    `dims` gives the sizes of symbolic dims for the report's FLOPs and bytes, and of a TFLite
    model's batch if a target needs static shapes.
    """
    resolved = resolve_targets(targets)
    require_module(module)
    main = find_function(module, "main")
    given = checked_sizes(dims or {}, parameter_symbols(main) if main else [])
    usual, notes = usual_sizes(main) if main else {}, Notes()
    wanted = {name: given.get(name, size) for name, size in usual.items()}
    with nesting_room(), transforming(module):
        verify_tensor_ops(module)
        placement.clear_all(module)
        try:
            if main:
                set_usual_sizes(main, wanted)
            place_by_hand(module)
            for step in partitioning_passes(resolved):
                step.partition(module, notes)
        except Error:  # from one of a target's hooks; the module must stay usable
            placement.clear_all(module)
            raise
        finally:
            if main:
                set_usual_sizes(main, usual)
        advice = {survey.target.name: survey.advice for survey in notes.surveys}
        left = parameter_symbols(main) if main else []  # a static target may have pinned some
        sizes = Sizes.nominal(main, {name: given[name] for name in given if name in left})
        pinned = {name: size for name, size in wanted.items() if name not in left}
        return Report(module, notes.refusals, advice, sizes, resolved, pinned)


@nesting_room()
def export_regions(module: ModuleOp, folder: str | os.PathLike[str]) -> list[Path]:
    """Write each region of a partitioned module as a runnable ONNX model, named after it."""
    from xrelay.formats.onnx.writer import write_onnx

    folder, paths = Path(folder), []
    with accessing(folder, "make the folder"):
        folder.mkdir(parents=True, exist_ok=True)
    for _, function in regions_of(module):
        paths.append(folder / f"{quote(function.sym_name.data, safe='')}.onnx")
        write_onnx(module_of(function), paths[-1])
    return paths
