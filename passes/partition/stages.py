"""The one list of passes behind `xrelay.partition`, `compile`, `check` and the commands."""

from collections.abc import Sequence
from typing import Any

from xrelay.backend.target import Target
from xrelay.passes import pass_class
from xrelay.passes.partition.annotate_target import AnnotateTarget
from xrelay.passes.partition.base import PartitioningPass
from xrelay.passes.partition.merge_compiler_regions import MergeCompilerRegions
from xrelay.passes.partition.merge_composite import MergeComposite
from xrelay.passes.partition.partition_graph import PartitionGraph

PASSES = (MergeComposite, AnnotateTarget, MergeCompilerRegions, PartitionGraph)


def partitioning_passes(targets: Sequence[Target]) -> list[PartitioningPass]:
    """`legalize` goes first, but it is slow to import, so only if a target asks for it."""
    first: list[Any] = [pass_class("legalize")] if any(each.legalize for each in targets) else []
    return [kind(tuple(targets)) for kind in (*first, *PASSES)] if targets else []
