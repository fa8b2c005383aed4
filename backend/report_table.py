"""The partition report as text."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

from xrelay.backend.limits import STATIC_ONLY
from xrelay.backend.report_entries import (
    HOST,
    BlockedOps,
    Fallback,
    MissingOps,
    RegionSummary,
    without_places,
)

Advice = TypeVar("Advice", bound=MissingOps)

_OPS_NAMED = 4
_ADVICE_PER_TARGET = 5


def format_report(
    regions: Sequence[RegionSummary],
    fallbacks: Sequence[Fallback],
    missing_ops: Sequence[MissingOps],
    blocked_ops: Sequence[BlockedOps],
    dims: Mapping[str, int],
    pinned_dims: Mapping[str, int],
) -> str:
    summary = _summary(regions, fallbacks, dims, pinned_dims)
    sections = summary, _regions(regions), _fallbacks(fallbacks)
    sections += _missing(missing_ops), _blocked(blocked_ops)
    return "\n\n".join(filter(None, sections))


def _summary(
    regions: Sequence[RegionSummary],
    fallbacks: Sequence[Fallback],
    dims: Mapping[str, int],
    pinned_dims: Mapping[str, int],
) -> str:
    lines = []
    for target in dict.fromkeys(region.target for region in regions):
        own = [region for region in regions if region.target == target]
        ops = sum(sum(region.ops.values()) for region in own)
        share = sum(region.flops_share for region in own)
        amount = f"{_count(ops, 'op')} in {_count(len(own), 'region')}"
        lines.append(f"{target}: {amount}, {share:.1%} of the FLOPs")
    left = sum(each.runs_on == HOST for each in fallbacks)
    lines.append(f"host: {_count(left, 'op')}, run on numpy" if left else "host: no ops")
    if dims:
        lines.append(f"FLOPs and bytes are for {_sizes(dims)}")
    if dims and any(each.reason.endswith(STATIC_ONLY) for each in fallbacks):
        lines.append("a target takes static shapes only: pin the inputs with shapes= or --shape")
    if pinned_dims:
        lines.append(
            f"for static shapes, the model now takes only {_sizes(pinned_dims)}; "
            "give shapes= or --shape for another size"
        )
    return "\n".join(map(printable, lines))


def _sizes(dims: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={size}" for name, size in dims.items())


def _regions(regions: Sequence[RegionSummary]) -> str:
    rows = [
        (
            region.name,
            str(sum(region.ops.values())),
            f"{region.flops_share:.1%}",
            *map(_bytes, (region.bytes_in, region.bytes_out)),
            *map(_bytes, (region.weight_bytes, region.peak_bytes)),
            _contents(region.ops),
        )
        for region in regions
    ]
    titles = "region", "ops", "FLOPs", "in", "out", "weights", "peak", "holds"
    return _table(titles, "<>>>>>><", rows)


def _fallbacks(fallbacks: Sequence[Fallback]) -> str:
    alike: dict[tuple[str, str, str], list[Fallback]] = {}
    for each in fallbacks:
        alike.setdefault((each.op, each.runs_on, without_places(each.reason)), []).append(each)
    rows = [
        (op, str(len(found)), runs_on, found[0].reason, found[0].location or "")
        for (op, runs_on, _), found in sorted(alike.items(), key=lambda item: -len(item[1]))
    ]
    return _table(("left behind", "count", "runs on", "reason", "first at"), "<><<<", rows)


def _missing(missing_ops: Sequence[MissingOps]) -> str:
    rows = [(" + ".join(each.ops), each.target, *_changes(each)) for each in _best(missing_ops)]
    return _table(("worth adding", "to", "boundaries", "regions"), "<<>>", rows)


def _blocked(blocked_ops: Sequence[BlockedOps]) -> str:
    rows = [
        (_contents(dict.fromkeys(each.ops, 1)), each.target, *_changes(each), each.reason)
        for each in _best(blocked_ops)
    ]
    return _table(("kept out", "of", "boundaries", "regions", "by"), "<<>><", rows)


def _best(advice: Sequence[Advice]) -> Iterator[Advice]:
    listed = Counter[str]()
    for each in advice:
        listed[each.target] += 1
        if listed[each.target] <= _ADVICE_PER_TARGET:
            yield each


def _changes(advice: MissingOps) -> Iterator[str]:
    return (f"{-gain:+}" if gain else "0" for gain in advice.worth)


def _table(header: Sequence[str], alignment: str, rows: Sequence[Sequence[str]]) -> str:
    if not rows:
        return ""
    lines = [list(map(printable, row)) for row in (header, *rows)]
    formats = [f"{side}{max(map(len, column))}" for side, column in zip(alignment, zip(*lines))]
    return "\n".join("  ".join(map(format, line, formats)).rstrip() for line in lines)


def printable(text: str) -> str:
    """Names come from the user's model, and may hold line breaks or terminal codes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _contents(ops: Mapping[str, int]) -> str:
    parts = [name if count == 1 else f"{count} {name}" for name, count in ops.items()]
    return ", ".join(parts[:_OPS_NAMED] + ["..."] * (len(parts) > _OPS_NAMED))


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _bytes(count: int) -> str:
    for unit, size in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} B"
