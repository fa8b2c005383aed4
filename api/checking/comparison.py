"""Whether two results are the same up to rounding, and if not, by how much and where."""

from collections.abc import Sequence
from itertools import permutations
from math import prod, sqrt
from typing import Any, NamedTuple

import numpy as np

from xrelay.dialects.dtypes import FLOAT, INTEGER, Array, dtype_name
from xrelay.runtime.values import Data

TOLERANCE = 1e-4
_CHANCE = 0.05
"""Wrong elements are said to keep to a place if scattered ones would do so less often than this."""
_LEAST_BIAS = 0.1


class Leeway(NamedTuple):
    """What is known of one result."""

    amount: float = 0
    """How far a quantiser's rounding may move an element."""
    layout: str = ""


def difference(
    expected: Any, found: Any, tolerance: float = TOLERANCE, leeways: Sequence[Leeway] = ()
) -> str | None:
    """How two results differ, or None.

    Floats may be apart by `tolerance` of the largest finite expected value, and narrow ones by a
    few units of their own precision. NaN, infinities and all other elements must be the same.
    `leeways` has an entry for each result, if any.
    """
    if isinstance(expected, np.ndarray) and isinstance(found, np.ndarray):
        return _array_difference(expected, found, tolerance, *leeways)
    if isinstance(expected, tuple | list) and isinstance(found, tuple | list):
        if len(expected) != len(found):
            return f"{len(found)} values in place of {len(expected)}"
        causes = [
            cause if len(expected) == 1 else f"result {index}: {cause}"
            for index, pair in enumerate(zip(expected, found))
            if (cause := difference(*pair, tolerance, leeways[index : index + 1]))
        ]
        return ". ".join(causes) or None
    if isinstance(expected, Data) and isinstance(found, Data):
        return _data_difference(expected, found, tolerance)
    if callable(expected) or type(expected) is type(found):
        return None  # closures and references cannot be compared
    return f"a {type(found).__name__} in place of a {type(expected).__name__}"


def _data_difference(expected: Data, found: Data, tolerance: float) -> str | None:
    """The first difference. A list may be too deep to recurse on, and a tree may share parts."""
    pending: list[tuple[Any, Any]] = [(expected, found)]
    seen: set[tuple[int, int]] = set()
    while pending:
        wanted, given = pending.pop()
        if isinstance(wanted, Data) and isinstance(given, Data):
            if wanted.constructor != given.constructor:
                return f"{given.constructor} in place of {wanted.constructor}"
            if (key := (id(wanted), id(given))) not in seen:
                seen.add(key)
                pending += reversed(list(zip(wanted.fields, given.fields)))
        elif cause := difference(wanted, given, tolerance):
            return cause
    return None


def largest_finite(array: Array) -> float:
    wide = array.astype(np.float64)
    return float(np.abs(wide[np.isfinite(wide)]).max(initial=0))


def bias(expected: Array, found: Array) -> float:
    """The mean difference of two integer arrays if it leans clearly to one side, and else 0."""
    if dtype_name(expected.dtype) not in INTEGER or expected.size < 4:
        return 0
    errors = found.astype(np.float64) - expected.astype(np.float64)
    by_chance = min(3 * sqrt(np.count_nonzero(errors)), errors.size)
    leans = abs(errors.sum()) >= max(by_chance, _LEAST_BIAS * errors.size)
    return float(errors.mean()) if leans else 0


def arrangements(shape: Sequence[int], wanted: Sequence[int]) -> list[tuple[int, ...]]:
    """The orders of axes in which a tensor, then reshaped, may be one of the `wanted` shape."""
    if prod(shape) != prod(wanted):
        return []
    same = tuple(range(len(shape)))
    if not 2 <= len(shape) <= 5:
        return [same]
    exact = [axes for axes in permutations(same) if [shape[i] for i in axes] == list(wanted)]
    channels_moved = (0, same[-1], *same[1:-1]), (0, *same[2:], 1)
    distinct: dict[tuple[int, ...], tuple[int, ...]] = {}
    for axes in exact or (same, *channels_moved):
        distinct.setdefault(tuple(axis for axis in axes if shape[axis] != 1), axes)
    return list(distinct.values())


def _array_difference(
    expected: Array, found: Array, tolerance: float, leeway: Leeway | None = None
) -> str | None:
    if (expected.shape, expected.dtype) != (found.shape, found.dtype):
        return (
            f"{found.dtype}{list(found.shape)} in place of {expected.dtype}{list(expected.shape)}"
        )
    allowed, layout = leeway or Leeway()
    dtype = dtype_name(expected.dtype)
    if dtype in FLOAT:
        import ml_dtypes

        a, b = expected.astype(np.float64), found.astype(np.float64)
        precision = ml_dtypes.finfo(expected.dtype)
        share = max(tolerance, 8 * float(precision.eps))
        allowed += share * largest_finite(a) + float(precision.tiny)
        with np.errstate(all="ignore"):
            same = (a == b) | (np.isnan(a) & np.isnan(b))
            errors = np.where(same, 0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf))
    elif dtype in INTEGER:  # unsigned, so that no difference overflows or is rounded
        ends = np.maximum(expected, found), np.minimum(expected, found)
        errors = np.asarray(np.subtract(*(np.asarray(end).astype(np.uint64) for end in ends)))
    else:
        errors = np.asarray(expected != found)
    wrong = errors > allowed
    if not wrong.any():
        return None
    worst = np.unravel_index(np.argmax(errors), expected.shape)
    amount = f" by up to {errors[worst].item():.3g}" if dtype in FLOAT else ""
    if dtype in INTEGER:
        least = f" more than {allowed:g}," if allowed else ""
        amount = f" by{least} up to {errors[worst]}"
    return (
        f"{int(wrong.sum())} of {expected.size} elements differ{amount}{_place(wrong, layout)}; "
        f"at {list(map(int, worst))} it gives {found[worst]!s} in place of {expected[worst]!s}"
    )


def _place(wrong: Array, layout: str) -> str:
    """Where the wrong elements keep to: a box, the border of a picture, or both."""
    indices = np.nonzero(np.atleast_1d(wrong))
    count = len(indices[0])
    if count < 2:
        return ""
    places, spans = [], []
    for along, size in zip(indices, wrong.shape):
        start, stop = int(along.min()), int(along.max()) + 1
        share = (stop - start) / size
        is_narrow = share <= 0.5 and share ** (count - 1) < _CHANCE
        spans.append(":" if not is_narrow else f"{start}:{stop}" if stop - start > 1 else start)
    layouts = [layout] if len(layout) == wrong.ndim else ["NCHW", "NHWC"] * (wrong.ndim == 4)
    for each in layouts:
        axes = [axis for axis, name in enumerate(each) if name in "DHW" and wrong.shape[axis] > 2]
        if axes:
            depths = [np.minimum(indices[i], wrong.shape[i] - 1 - indices[i]) for i in axes]
            width = int(np.min(depths, axis=0).max()) + 1
            inner = prod(max(1 - 2 * width / wrong.shape[axis], 0) for axis in axes)
            if inner >= 0.1 and (1 - inner) ** count < _CHANCE:
                names = " and ".join(map(str, axes))
                places = [f"on the border ({width} wide, ax{'ei'[len(axes) == 1]}s {names})"]
    if set(spans) != {":"}:
        places.append(f"in [{', '.join(map(str, spans))}]")
    return f", all {' and '.join(places)}" if places else ""
