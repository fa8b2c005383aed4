"""The entries of the partition report."""

import re
from dataclasses import dataclass

HOST = "host"

_PLACE = re.compile(r" at (node '.*?'(?=$|[ :,;])|\S+:\d+:\d+)")


def without_places(reason: str) -> str:
    """What the reasons of ops that fail alike have in common."""
    return _PLACE.sub("", reason)


@dataclass(frozen=True)
class RegionSummary:
    name: str
    target: str
    ops: dict[str, int]
    """How many there are of each op, with those inside composites."""
    composites: dict[str, int]
    flops: int
    flops_share: float
    bytes_in: int
    bytes_out: int
    weight_bytes: int
    peak_bytes: int
    """The size of its memory plan: the weights, and the activations that are alive at once."""


@dataclass(frozen=True)
class Fallback:
    """An op that is left on the host, or that went to a target other than the first."""

    op: str
    location: str | None
    runs_on: str
    reason: str


@dataclass(frozen=True)
class MissingOps:
    """What `target` would gain if it took the `count` uses of `ops`, which it lacks.

    A boundary is an edge from one op to another that enters or leaves a region.
    """

    target: str
    ops: list[str]
    count: int
    boundaries_removed: int
    regions_removed: int

    @property
    def worth(self) -> tuple[int, int]:
        return self.boundaries_removed, self.regions_removed


@dataclass(frozen=True)
class BlockedOps(MissingOps):
    """The same for ops that it would not help to add, since something else keeps them out."""

    reason: str
    """The first op's reason. The others' differ from it only in places and numbers."""
