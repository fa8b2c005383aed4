"""Builds the regions of a module on their targets."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from xrelay.analysis.outlined import regions_of
from xrelay.backend.hooks import as_blob
from xrelay.backend.region import TargetRegion
from xrelay.backend.region_calls import RegionHeader, RegionKernel
from xrelay.backend.target import Target
from xrelay.dialects import functions
from xrelay.dialects.ir.dropped_weights import making_weights
from xrelay.dialects.ir.types import TensorType, describe_types
from xrelay.dialects.process import nesting_room, paused_collector
from xrelay.dialects.state import own_output_names
from xrelay.executable.appending import Appending
from xrelay.executable.parts import Parts
from xrelay.partitioning import partition
from xrelay.runtime.arguments import Signature
from xrelay.runtime.parameters import Parameters
from xrelay.runtime.plain import call_list_of, plain_type


def build_parts(
    module: ModuleOp,
    targets: Sequence[Target],
    options: Mapping[str, Any],
    portable: Mapping[str, object],
    in_place: bool = False,
) -> Parts:
    """Partition the module, in place, and build it. `portable` is from `resolve_portably`.

    With `in_place`, states that grow are appended to, and not copied.
    """
    with nesting_room(), paused_collector():
        entry, appending = functions.get_function(module), Appending(module)
        if growth := appending.growth if in_place else []:
            appending.make_step()
        report = partition(module, targets)
        if growth:
            appending.restore_main()
        kernels = {
            function.sym_name.data: build_kernel(target, function, options)
            for target, function in regions_to_build(module, targets)
        }
    main = functions.get_function(module)
    signature, call_list = Signature(main), call_list_of(entry, kernels)
    inputs, outputs = Parameters(signature.names, signature.dtypes), own_output_names(main)
    used = {each.header.target: portable[each.header.target] for each in kernels.values()}
    return Parts(
        options,
        inputs,
        outputs,
        signature.states,
        kernels,
        call_list,
        used,
        lambda: module,
        lambda: report,
        functions.name_of(entry),
        growth,
    )


def regions_to_build(module: ModuleOp, targets: Iterable[Target]) -> list[tuple[Target, FuncOp]]:
    """The regions whose target has a build hook. The others run on numpy."""
    builders = {target.name: target for target in targets if target.build is not None}
    return [(builders[name], region) for name, region in regions_of(module) if name in builders]


def _shape_function(function: FuncOp) -> Any:
    """Few back ends ask for one, and xDSL's `arith` is slow to import."""
    from xrelay.passes.shape_function import ShapeFunction

    return ShapeFunction(function)


def build_kernel(target: Target, region: FuncOp, options: Mapping[str, Any]) -> RegionKernel:
    """Run the target's build hook. A blob is not loaded yet, as it may be for another machine."""
    build, load, types = target.build, target.load, region.function_type.outputs.data
    assert build is not None
    results = [plain_type(each) for each in types if isinstance(each, TensorType)]
    header = RegionHeader(region.sym_name.data, target.name, results, target.isolate)
    if len(results) < len(types):
        raise header.error(f"a back end can give only tensors, not ({describe_types(types)})")
    seen = TargetRegion(region, options, _shape_function, bool(target.quantized))
    built = header.ask("build", lambda: build(seen))
    if callable(built):
        return RegionKernel(header, lambda: built)
    if load is None and not isinstance(built, bytes | bytearray | memoryview | Mapping):
        raise header.error(f"the build hook must return a callable, got {built!r:.80}")
    blob = header.ask("build", lambda: as_blob(built))
    return RegionKernel(header, load and partial(load, blob, seen.options), blob)


@making_weights("compile")
def rebuild_kernel(
    target: Target, module: ModuleOp, region: str, options: Mapping[str, Any]
) -> RegionKernel:
    """Build a region of a saved executable, to run here."""
    if target.build is None:
        raise target.error(f"it has no 'build' hook, which @{region} was saved for")
    with nesting_room(), paused_collector():
        function = functions.get_function(module, region)
        return build_kernel(target, function, {**options, "cpu": None}).loaded()
