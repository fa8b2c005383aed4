"""Moves lanes between several vectors."""

from collections.abc import Sequence

from xrelay.targets.native.llvm.values import Value


def joined(vectors: Sequence[Value]) -> Value:
    """Vectors of one length, end to end."""
    total = sum(each.lanes for each in vectors)
    if vectors[0].lanes == 1:
        return vectors[0].code.pack(vectors)
    parts = list(vectors)
    while len(parts) > 1:
        picks = list(range(min(2 * parts[0].lanes, total)))
        parts = [a.shuffle(picks, b) for a, b in zip(parts[::2], [*parts[1::2], parts[-1]])]
    return parts[0]


def bfloat16_halves(words: Value) -> list[Value]:
    """The even and the odd numbers of a vector of pairs, as float32. Neither leaves its lane."""
    return [half.bitcast("float32") for half in (words << 16, words & -(1 << 16))]


def transposed(rows: Sequence[Value]) -> list[Value]:
    """A square of vectors, by swapping ever larger blocks across its diagonal."""
    rows, lanes, size = list(rows), len(rows), 1
    while size < lanes:
        upper = [lane + lanes - size if lane & size else lane for lane in range(lanes)]
        lower = [lane + lanes if lane & size else lane + size for lane in range(lanes)]
        for index in (index for index in range(lanes) if not index & size):
            a, b = rows[index], rows[index + size]
            rows[index], rows[index + size] = a.shuffle(upper, b), a.shuffle(lower, b)
        size *= 2
    return rows


def sums_of_lanes(vectors: Sequence[Value]) -> Value:
    """Lane `i` is the sum of vector `i`. There are as many vectors as lanes."""
    lanes, size = len(vectors), 1
    while size < lanes:
        kept = [lane + lanes * bool(lane & size) for lane in range(lanes)]
        crossed = [(lane ^ size) + lanes * bool(lane & size) for lane in range(lanes)]
        pairs = zip(vectors[::2], vectors[1::2])
        vectors, size = [a.shuffle(kept, b) + a.shuffle(crossed, b) for a, b in pairs], 2 * size
    return vectors[0]
