"""The native target: a region becomes generated code for this processor. See docs/native.md."""

from xrelay.passes.target import Target
from xrelay.targets.native.region import NativeRegion
from xrelay.targets.native.registry import LOWERINGS

target = Target(
    "native",
    ops={definition.name: lowering.accepts for definition, lowering in LOWERINGS.items()},
    build=NativeRegion,
    isolate=False,
)
