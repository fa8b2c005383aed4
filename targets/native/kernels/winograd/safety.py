"""Where Winograd's method is as accurate as a direct sum.

Its transforms spread the rounding of every term under a patch over all of the patch's results.
That is harmless only if each result's own terms are large beside the patch's largest. So the
weights give each input channel two factors: the least and the most that it matters to any output.
A patch is *safe* if each of its windows, by the first, is not small beside the whole patch, nor
beside its peaks, by the second.
"""

import math
import operator
from functools import reduce

import numpy as np

from xrelay.dialects.dtypes import Array
from xrelay.dialects.ops.sums import LONGEST_RUN
from xrelay.targets.native.kernels.winograd.schemes import Patch
from xrelay.targets.native.llvm.code import Code
from xrelay.targets.native.llvm.values import Pointer, Value

# What part a window must have of each measure of its patch. These limits come from measured errors.
_ONE_PEAK = 3.0
"""Of the largest term, if that comes from a single tap."""
_ALL_PEAKS = 0.025
"""Of the sum of each channel's largest term."""
_WHOLE_PATCH = 0.06, 0.12
"""Of the sum of all terms: if the weights have both signs alike, and if they have one."""
_ONE_AXIS = 0.25
"""Of the limits on peaks, where only one axis is transformed."""
_NEGLIGIBLE = 9 / 400
"""A weight is next to nothing if it has less than this part of its kernel's mean."""
_LEAST_TERMS = 6
_CHANCE = 1e-9
"""A window needs so many terms that they all meet negligible weights with at most this chance."""
_FINEST_FRACTION = 2.0**-12


def channel_factors(weights: Array) -> Array:
    """Four rows of factors for the inputs of [rows, columns, inputs, outputs] weights.

    They are for a window's sum, the largest term, the sum of the largest terms, and (all equal)
    the patch's sum. The first is 0 where no patch is safe but one of zeros.
    """
    (inputs, outputs), count = weights.shape[2:], math.prod(weights.shape[:2])
    signed = weights.transpose(3, 2, 0, 1).reshape(outputs, inputs, count)
    taps, channels = np.ones(count, np.float32), np.ones(inputs, np.float32)  # BLAS sums fastest
    unsafe = np.outer([0, 1, 1, 1], channels).astype(np.float32)
    with np.errstate(all="ignore"):
        shares = np.abs(signed)
        kernels = shares @ taps
        totals = kernels @ channels
        used = totals != 0
        if not used.any() or not np.isfinite(totals).all():
            return unsafe
        some_inputs = signed[:, :: max(inputs // 16, 1)]
        may_be_exact = signed[used & _are_exact(some_inputs)]
        if _are_exact(may_be_exact).any() or _are_repeated(some_inputs).any():
            return unsafe
        shares /= kernels[..., None]
        shares[kernels == 0] = 1 / count
    negligible = (shares < _NEGLIGIBLE / count).reshape(outputs, -1).mean(1, np.float32).max()
    terms = max(math.log(_CHANCE) / math.log(max(negligible, _CHANCE)), _LEAST_TERMS)
    weakest_tap = (channels @ shares).min() * count / inputs
    matters = kernels[used] / totals[used, None] * inputs
    least, most = matters.min(0) * min(1.5 * weakest_tap, 1), matters.max(0)
    # A kernel errs the more, the more it rests on one tap, the more it outweighs the output's other
    # kernels, and the more terms of a run are then rounded at its size.
    focus = (np.square(shares) @ taps)[used]
    others = np.maximum(1 - matters / inputs, 0.01)
    # `least` is about half of the mean for even weights. Where it is less, it has a margin already.
    margin = np.clip(others / max(2 * least.mean(), 1e-9), 1, 4)
    largest = (matters * focus**2 / (others * margin)).max(0)
    roundings = math.sqrt(np.clip(inputs, 64, LONGEST_RUN) / 64)
    spread = _ONE_AXIS if 1 in weights.shape[:2] else 1
    one_peak = np.maximum(largest * (_ONE_PEAK * roundings * spread), least * terms)
    one_sided = (np.abs(channels @ signed)[used].sum(1) / totals[used]).max()
    whole = np.full(inputs, np.interp(one_sided**2, (0, 1), _WHOLE_PATCH))
    return np.array([least, one_peak, most * (_ALL_PEAKS * spread), whole], np.float32)


def _are_exact(weights: Array) -> Array:
    """Which outputs have only integers or binary fractions, which a direct sum keeps exact."""
    scaled = weights / np.float32(_FINEST_FRACTION)
    return (scaled == np.rint(scaled)).all((1, 2))


def _are_repeated(weights: Array) -> Array:
    """Which outputs have the same weights for many inputs, whose roundings would all go one way."""
    repeats = (weights[:, 1:] == weights[:, :-1]) & (weights[:, 1:] != 0)
    return 3 * np.count_nonzero(repeats, (1, 2)) > np.count_nonzero(weights, (1, 2))


def are_often_safe(weights: Array) -> bool:
    """Whether the patches of an even image are safe with room to spare, by some of the outputs."""
    taps = math.prod(weights.shape[:2])
    sampled, margin = (16, 1) if taps >= 9 else (128, 2)  # the sums of few taps vary more
    some = weights[..., :: max(weights.shape[-1] // sampled, 1)]
    least, one_peak, all_peaks, _ = channel_factors(some)
    window = least.sum() * taps / (9 * margin)
    return bool(window > max(one_peak.max(), all_peaks.sum() / 3))


def return_whether_safe(code: Code, patch: Patch, is_ragged: bool, *parameters: Value) -> None:
    """End a function, with 1 if a patch is safe, or else 0.

    The `parameters` are the table of its pixels, its planes, their channels, the
    `channel_factors`, and how many of its rows and columns are results.
    """
    table, planes, channels, factors, rows, columns = parameters
    (down, across), lanes, inputs = patch, code.cpu.lanes, planes * channels
    zero = code.constant(0, "float32", lanes)
    lines = code.stack("float32", down.cells * across.side * lanes)
    whole, one_peak, all_peaks = (code.variable(zero) for _ in range(3))
    with code.loop(0, down.cells) as row:
        sums, peaks = [code.variable(zero) for _ in range(across.cells)], code.variable(zero)
        with code.loop(0, planes) as plane:
            entries = Pointer(table, "int64") + (plane * patch.points + row * across.cells)
            pixels = [code.pointer((entries + n).load(), "float32") for n in range(across.cells)]
            own = [Pointer(factors, "float32") + (inputs * n + plane * channels) for n in range(3)]
            with code.loop(0, channels, lanes) as channel:
                mask = code.first_lanes(channels - channel, lanes) if is_ragged else None
                least, of_one, of_all = ((each + channel).load(lanes, mask) for each in own)
                sizes = [abs((pixel + channel).load(lanes, mask)) for pixel in pixels]
                for total, each in zip(sums, sizes):
                    total.value = each.multiply_add(least, total.value)
                peak = reduce(Value.at_least, sizes)
                one_peak.value = one_peak.value.at_least(peak * of_one)
                peaks.value = peak.multiply_add(of_all, peaks.value)
        all_peaks.value = all_peaks.value.at_least(peaks.value)
        whole.value += reduce(operator.add, (each.value for each in sums))
        for column in range(across.side):
            under = (each.value for each in sums[column : column + across.taps])
            (lines + (row * across.side + column) * lanes).store(reduce(operator.add, under))
    needed = one_peak.value.fold(Value.at_least).at_least(all_peaks.value.fold(operator.add))
    of_whole = (Pointer(factors, "float32") + inputs * 3).load()
    needed = needed.at_least(whole.value.fold(operator.add) * of_whole)
    with code.loop(0, rows) as row, code.loop(0, columns) as column:
        first = lines + (row * across.side + column) * lanes
        under = ((first + n * across.side * lanes).load(lanes) for n in range(down.taps))
        with code.when(reduce(operator.add, under).fold(operator.add) < needed):
            code.leave(0)
    code.leave(1)
