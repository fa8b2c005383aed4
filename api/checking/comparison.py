"""Whether two results are the same, up to the rounding of floats."""

from typing import Any

import numpy as np

from xrelay.dialects.dtypes import FLOAT, Array, dtype_name

TOLERANCE = 1e-4


def difference(expected: Any, found: Any, tolerance: float = TOLERANCE) -> str | None:
    """How two results differ, or None.

    Floats may be apart by `tolerance` of the largest finite expected value, and narrow ones by a
    few units of their own precision. NaN, infinities and all other elements must be the same.
    """
    if isinstance(expected, np.ndarray) and isinstance(found, np.ndarray):
        return _array_difference(expected, found, tolerance)
    if isinstance(expected, tuple | list) and isinstance(found, tuple | list):
        if len(expected) != len(found):
            return f"{len(found)} values in place of {len(expected)}"
        for index, pair in enumerate(zip(expected, found)):
            if (cause := difference(*pair, tolerance)) is not None:
                return cause if len(expected) == 1 else f"result {index}: {cause}"
        return None
    if callable(expected) or type(expected) is type(found):
        return None  # closures and references cannot be compared
    return f"a {type(found).__name__} in place of a {type(expected).__name__}"


def _array_difference(expected: Array, found: Array, tolerance: float) -> str | None:
    if (expected.shape, expected.dtype) != (found.shape, found.dtype):
        return (
            f"{found.dtype}{list(found.shape)} in place of {expected.dtype}{list(expected.shape)}"
        )
    if dtype_name(expected.dtype) in FLOAT:
        import ml_dtypes

        a, b = expected.astype(np.float64), found.astype(np.float64)
        scale = np.abs(a[np.isfinite(a)]).max(initial=0)
        precision = ml_dtypes.finfo(expected.dtype)
        allowed = max(tolerance, 8 * float(precision.eps)) * scale + float(precision.tiny)
        with np.errstate(all="ignore"):
            same = (a == b) | (np.isnan(a) & np.isnan(b))
            errors = np.where(same, 0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf))
        wrong = errors > allowed
    else:
        errors = wrong = np.asarray(expected != found)
    if not wrong.any():
        return None
    worst = np.unravel_index(np.argmax(errors), expected.shape)
    return (
        f"{int(wrong.sum())} of {expected.size} elements differ; at {list(map(int, worst))} "
        f"it gives {found[worst]} in place of {expected[worst]}"
    )
