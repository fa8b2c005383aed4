"""Decides whether a result is the interpreter's, up to rounding.

Each element is judged by its own terms, so that an outlier hides no error elsewhere. To learn how
far rounding may move it, the module is decomposed and run again with noise: each op's result is
moved by a share of the sum of its terms' magnitudes. An element may be off by a few times the most
that such runs move it. One that no rounding reaches, such as most integers, must be equal.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import ml_dtypes
import numpy as np

import xrelay
from xrelay.dialects.definition import Fusion
from xrelay.dialects.dtypes import FLOAT, INTEGER, dtype_name
from xrelay.runtime.interpreter import Program

PRECISION = 2e-5
"""What the manual promises of a sum, as a share of its terms' magnitudes."""
MARGIN, RUNS = 4, 24
SUMS = ("add", "sum", "mean", "matmul", "dense", "conv", "avg_pool", "resize", "einsum")
EXACT = {
    *("maximum", "minimum", "clip", "where", "abs", "negative", "copy", "max", "min", "nn.relu"),
    *("floor", "ceil", "round", "trunc", "sign", "full", "broadcast_to", "sort", "topk"),
}


def as_list(results):
    return list(results) if isinstance(results, tuple | list) else [results]


def is_float(array):
    return dtype_name(array.dtype) in FLOAT


def largest(array):
    wide = abs(array.astype(np.float64))
    return wide[np.isfinite(wide)].max(initial=0)


@np.errstate(all="ignore")
def distance(a, b):
    """It is 0 between two NaN, and infinite between NaN and a number."""
    if not is_float(a):
        return np.where(a == b, 0, np.maximum(abs(a.astype(float) - b.astype(float)), 1))
    a, b = a.astype(np.float64), b.astype(np.float64)
    apart = np.nan_to_num(abs(a - b), nan=np.inf, posinf=np.inf)
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, apart)


def require_within(found, expected, allowed):
    for at, (a, b, room) in enumerate(zip(found, expected, allowed, strict=True)):
        wrong = distance(a, b) > room
        if wrong.any():
            place = tuple(map(int, np.argwhere(wrong)[0]))
            raise AssertionError(
                f"{wrong.sum()} of {b.dtype}{list(b.shape)} in result {at} differ: at {place} it "
                f"is {a[place]!s}, not {b[place]!s} ± {np.broadcast_to(room, b.shape)[place]:.2g}"
            )


def require_same_types(found, expected):
    ours, theirs = ([f"{x.dtype}{list(x.shape)}" for x in each] for each in (found, expected))
    assert ours == theirs, f"it gives {ours}, not {theirs}"


def assert_close(found, expected):
    """Against the largest value: for other engines, which promise nothing for each element."""
    require_same_types(found := as_list(found), expected)
    allowed = [2e-4 * max(largest(x), 10) * is_float(x) for x in expected]
    require_within(found, expected, allowed)


@dataclass(frozen=True)
class Noise:
    """What a pass or an engine may do to the result of each op."""

    dtype: str = "float32"
    """It may round to this."""
    steps: int = 0
    """A quantiser may be so many steps off."""
    of_largest: float = 0
    """Any float may be off by this share of the largest in its tensor."""

    def disturb(self, op, operands, results, at, numbers):
        result = results[at]
        name, kind = op.definition.name, dtype_name(result.dtype)
        if name == "qnn.quantize" and self.steps and kind in INTEGER:
            moved = result + numbers.integers(-self.steps, self.steps + 1, result.shape)
            return moved.clip(np.iinfo(kind).min, np.iinfo(kind).max).astype(kind)
        if kind not in FLOAT or result.itemsize == 1:
            return result
        size = _terms(op, operands, results, at, numbers)
        if size is None and self == Noise():
            return result
        return self.moved(result, numbers, size)

    def moved(self, result, numbers, size=None):
        size = abs(result.astype(np.float64)) if size is None else size
        limits = [ml_dtypes.finfo(each) for each in (result.dtype, self.dtype)]
        share = max(PRECISION / MARGIN, *(float(each.eps) for each in limits))
        least = max(float(each.smallest_subnormal) for each in limits)
        reach = share * size + least * (size > 0) + self.of_largest * largest(result)
        noise = np.where(np.isfinite(reach), reach, 0) * numbers.uniform(-1.5, 1.5, result.shape)
        return np.asarray(np.where(noise == 0, result, result + noise)).astype(result.dtype)


def _terms(op, operands, results, at, numbers):
    """The sum of the magnitudes of each element's terms, or None if the op does not round."""
    name, fusion, result = op.definition.name, op.definition.fusion, results[at]
    size, is_sum = abs(result.astype(np.float64)), any(word in name for word in SUMS)

    def computed(change):
        changed = [np.asarray(change(x), x.dtype) if is_float(x) else x for x in operands]
        return op.evaluator()(changed, {})[at].astype(np.float64)

    if name in ("add", "subtract"):
        return sum(abs(x.astype(np.float64)) for x in operands)
    if name == "cast":
        return size if is_float(operands[0]) and result.itemsize < operands[0].itemsize else None
    if name in EXACT or "max_pool" in name:
        return None
    if fusion == Fusion.INJECTIVE and not name.startswith(("image.", "vision.")):
        return None
    if (
        fusion in (Fusion.ELEMENTWISE, Fusion.BROADCAST)
        or op.mentioned_symbols
        or op.runtime_operands
    ):
        return size
    if is_sum:
        return np.fmax(size, computed(abs))
    # Any other op, such as an LSTM, shows its terms by how it follows a nudge of its operands.
    nudge = max(1e-4, 4 * float(ml_dtypes.finfo(result.dtype).eps))
    nudged = computed(lambda x: x * (1 + nudge * numbers.uniform(-1, 1, x.shape)))
    return np.fmax(size, abs(nudged - result) / nudge) if nudged.shape == size.shape else size


@dataclass
class Trial:
    inputs: dict
    expected: list
    is_wild: bool = False
    """Whether the inputs have outliers, NaN or infinities."""
    spreads: dict = field(default_factory=dict)
    """For each kind of noise, the runs so far and the most that they moved each element."""


class Unspecified(Exception):
    pass


class Judge:
    """Holds a module's results on some inputs. With `is_exact`, no rounding can reach a jump on
    inputs that are not wild, so there a result must also be close to the largest value."""

    def __init__(self, module, inputs, is_exact=False):
        self.module, self.is_exact = module.clone(), is_exact
        run = Program(self.module)
        self.trials = [Trial(each, as_list(run(**each))) for each in inputs]

    def add_wild(self, inputs):
        """Unless an op refuses them, or they make an integer of a float that has none."""

        def watch(op, operands, results):
            name, kind = op.definition.name, dtype_name(results[0].dtype)
            if name in ("cast", "cast_like", "qnn.quantize") and kind in INTEGER:
                x, limits = operands[0].astype(np.float64), ml_dtypes.iinfo(results[0].dtype)
                fits = x == x if name == "qnn.quantize" else (x >= limits.min) & (x < limits.max)
                if is_float(operands[0]) and not fits.all():
                    raise Unspecified
            return results

        with suppress(Unspecified, xrelay.Error):
            Program(self.primitives, watch=watch)(**inputs)
            expected = as_list(xrelay.interpret(self.module, **inputs))
            self.trials.append(Trial(inputs, expected, is_wild=True))

    @cached_property
    def primitives(self):
        module = self.module.clone()
        xrelay.apply(module, "decompose")
        return module

    def check(self, run, noise=Noise(), trials=None):
        for trial in self.trials if trials is None else trials:
            try:
                self.check_results(as_list(run(**trial.inputs)), trial, noise)
            except AssertionError as error:
                raise AssertionError(f"{'on wild inputs ' * trial.is_wild}{error}") from None

    def check_results(self, found, trial, noise):
        expected = trial.expected
        require_same_types(found, expected)
        if all(a.tobytes() == b.tobytes() for a, b in zip(found, expected)):
            return
        if self.is_exact and not trial.is_wild and noise == Noise():
            assert_close(found, expected)
        errors = [distance(a, b) for a, b in zip(found, expected)]
        if noise not in trial.spreads:
            trial.spreads[noise] = Spread(self.primitives, trial, noise)
        spread = trial.spreads[noise]
        while any((error > room).any() for error, room in zip(errors, spread.allowed)):
            if spread.runs == RUNS:
                require_within(found, expected, spread.allowed)
            spread.widen()
        # Coarse noise leaves each element much room, but not all of them at once.
        for at, error in enumerate(errors if noise != Noise() else ()):
            while error.size >= 32 and _norm(error) > 2 * spread.norms[at]:
                assert spread.runs < RUNS, (
                    f"result {at} is off by {_norm(error):.2g} in all, and noise moves it by "
                    f"{spread.norms[at]:.2g}"
                )
                spread.widen()


def _norm(errors):
    return np.hypot.reduce(errors.ravel(), initial=0)


class Spread:
    """How far each element may be off, as far as the runs with noise have shown until now."""

    def __init__(self, module, trial, noise):
        self.module, self.inputs, self.noise, self.runs = module, trial.inputs, noise, 0
        self.allowed = [
            PRECISION * np.nan_to_num(abs(x.astype(float)), posinf=0) + 1e-37 if is_float(x) else 0
            for x in trial.expected
        ]
        self.norms = [_norm(np.asarray(each)) for each in self.allowed]

    @cached_property
    def quiet(self):
        return as_list(Program(self.module)(**self.inputs))

    def widen(self):
        self.runs += 1
        numbers = np.random.default_rng(self.runs)

        def watch(op, operands, results):
            return [
                self.noise.disturb(op, operands, results, i, numbers) for i in range(len(results))
            ]

        inputs = {
            name: self.noise.moved(x, numbers) if self.noise.of_largest and is_float(x) else x
            for name, x in self.inputs.items()
        }
        with suppress(xrelay.Error):  # noise may spoil a size or an index
            noisy = as_list(Program(self.module, watch=watch)(**inputs))
            for at, (a, b) in enumerate(zip(noisy, self.quiet)):
                if a.shape == b.shape:
                    self.allowed[at] = np.maximum(self.allowed[at], MARGIN * distance(a, b))
                    self.norms[at] = max(self.norms[at], _norm(distance(a, b)))


def wild_inputs(inputs, rng, integers):
    """Copies with NaN and infinities, with outliers, and with most floats masked to zero.

    With `integers`, the outliers are also the least and the greatest of those.
    """
    outliers = [1e4, -1e4, 3e7, -1e9, 1e-20, -0.0]
    for values, masks in (([np.nan, np.inf, -np.inf], False), (outliers, False), ([50], True)):
        changed = dict(inputs)
        for name, array in inputs.items():
            if not isinstance(array, np.ndarray) or not array.size or rng.random() < 0.2:
                continue
            array, choices = array.copy(), values
            if integers and values is outliers and array.dtype.kind in "iu":
                choices = np.iinfo(array.dtype).min, np.iinfo(array.dtype).max
            elif not is_float(array):
                continue
            if masks:
                array[np.random.default_rng(rng.getrandbits(32)).random(array.shape) < 0.9] = 0
            with np.errstate(over="ignore"):
                for _ in range(rng.choice([1, 1, 1, 3])):
                    array.flat[rng.randrange(array.size)] = rng.choice(choices)
            changed[name] = array
        if any(changed[name] is not inputs[name] for name in inputs):
            yield changed
