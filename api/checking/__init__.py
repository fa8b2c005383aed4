"""Finds the pass or the back end that changes a program's result."""

import math
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from xrelay.analysis.quantized import unit_of
from xrelay.backend.hooks import describe_exception
from xrelay.backend.target import Target
from xrelay.checking.cases import Case
from xrelay.checking.comparison import TOLERANCE, difference
from xrelay.checking.reduction import reduce
from xrelay.checking.regions import Finding, RegionCheck
from xrelay.checking.rounding import has_quantizers, integers_in, run_rounding_like
from xrelay.compiling import build_options, copy_for, preparing_passes
from xrelay.dialects import functions
from xrelay.dialects.errors import Error, describe
from xrelay.dialects.ir.dropped_weights import making_weights
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.verify import verify
from xrelay.dialects.process import nesting_room
from xrelay.dialects.state import mark_states
from xrelay.formats.arrays import write_arrays
from xrelay.formats.ir.saved import save_ir
from xrelay.partitioning import partition
from xrelay.passes.inline import Inline
from xrelay.passes.partition.stages import partitioning_passes
from xrelay.pipeline import Passes, apply, resolve_passes
from xrelay.runtime.arguments import Signature
from xrelay.runtime.samples import sample_inputs
from xrelay.target_lookup import Targets, resolve_targets

BF16_TOLERANCE = 5e-2
_MOST_NAMED = 5


class Failure(NamedTuple):
    culprit: str
    """Such as `pass 'simplify'` or `target 'npu', region @npu_0`."""
    cause: str
    source: str | None
    """The step, or else the last op that the failure needs, with the user's node or line."""


@dataclass(frozen=True)
class Mismatch:
    """What `check` found. `culprit`, `cause` and `source` are those of the first failure."""

    failures: tuple[Failure, ...]
    case: Case
    """The smallest program found that shows the first failure, with its inputs."""
    guilty_pass: ModulePass | None = None
    guilty_target: Target | None = None

    @property
    def culprit(self) -> str:
        return self.failures[0].culprit

    @property
    def cause(self) -> str:
        return self.failures[0].cause

    @property
    def source(self) -> str | None:
        return self.failures[0].source

    def __str__(self) -> str:
        lines = []
        for culprit, group in groupby(self.failures, lambda failure: failure.culprit):
            first, *rest = failures = list(group)
            if rest:
                lines.append(f"{culprit} is wrong in {len(failures)} steps:")
                lines += [f"  {each.source}: {each.cause}" for each in failures]
            else:
                lines.append(f"{culprit} is wrong: {first.cause}")
                lines += [f"  source: {first.source}"] if first.source else []
        return "\n".join(lines)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the reproducer as .mlir, and return the path of its inputs, an .npz beside it."""
        inputs = Path(path).with_suffix(".npz")
        names = functions.input_names(functions.get_function(self.case.module))
        save_ir(self.case.module, Path(path))
        write_arrays(inputs, dict(zip(names, self.case.arguments)))
        return inputs


@making_weights("check")
@nesting_room()
def check(
    module: ModuleOp,
    targets: Targets = ("native",),
    *,
    inputs: Mapping[str, Any] | None = None,
    passes: Passes | None = None,
    tolerance: float | None = None,
    rounding: int = 1,
    threads: int | None = None,
    precision: str = "fp32",
    on_step: Callable[[str], None] = lambda step: None,
    on_note: Callable[[str], None] = warnings.warn,
) -> Mismatch | None:
    """Run the program after every pass, and each region beside the interpreter.

    `passes` defaults to those of `compile`, and `inputs` to seeded ones. The module is untouched.
    `rounding` is how many steps a back end may be off where a quantiser rounds. `on_note` gets
    what is no failure but worth knowing, such as a bias within that allowance.
    """
    if not isinstance(rounding, Integral) or rounding < 0:
        raise Error(f"'rounding' must be a count of steps, got {rounding!r}")
    if tolerance is not None and not (isinstance(tolerance, Real) and 0 <= tolerance < math.inf):
        raise Error(f"'tolerance' must be a finite number, 0 or more, got {tolerance!r}")
    if inputs is not None and not isinstance(inputs, Mapping):
        raise Error(f"'inputs' must be a dict of arrays by name, got {type(inputs).__name__}")
    options, resolved = build_options(threads, precision), resolve_targets(targets)
    if any(isinstance(op, TensorOp) and op.definition.stateful for op in module.walk()):
        raise Error("a program with random ops gives no result to compare")
    named = sample_inputs(module)[0] if inputs is None else inputs
    case = Case(
        copy_for(module, resolved), *Signature(functions.get_function(module)).bind((), named)
    )
    mark_states(functions.get_function(case.module), ())  # their next values are checked too
    if passes is None:
        passes = [*preparing_passes(case.module, resolved), *partitioning_passes(resolved)]
    if tolerance is None:
        tolerance = BF16_TOLERANCE if precision == "bf16" else TOLERANCE
    on_step("the interpreter")
    expected = case.run()
    for each in resolve_passes(passes, resolved):
        on_step(f"pass '{each.name}'")
        outcome = _after_pass(case, each, expected, tolerance)
        if isinstance(outcome, str):
            return _blame_pass(case, each, outcome, tolerance)
        case, expected = outcome
    regions = RegionCheck(options, tolerance, rounding, on_step)
    findings = regions.findings(case, resolved)
    for note in _notes(regions):
        on_note(note)
    regions.on_step = lambda step: None
    return _blame_regions(findings, regions) if findings else None


def _after_pass(
    case: Case, step: ModulePass, expected: Sequence[Any], tolerance: float
) -> tuple[Case, Sequence[Any]] | str:
    """The transformed case and its results, or what is wrong with it."""
    module = case.module.clone()
    try:
        apply(module, [step])
        verify(module)
        signature = Signature(functions.get_function(module))
        after = Case(module, *signature.bind(case.arguments, {}))
        found = after.run()
        cause = difference(expected, found, tolerance)
        if cause and has_quantizers(case.module):
            expected = run_rounding_like(case, integers_in(after), tolerance)
            cause = difference(expected, found, tolerance)
        return cause or (after, found)
    except Exception as error:
        return describe_exception(error).partition("\n")[0]


def _blame_pass(case: Case, step: ModulePass, cause: str, tolerance: float) -> Mismatch:
    def failure(candidate: Case) -> str | None:
        outcome = _after_pass(candidate, step, candidate.run(), tolerance)
        return outcome if isinstance(outcome, str) else None

    small, op = reduce(case, lambda candidate: failure(candidate) is not None)
    found = Failure(f"pass '{step.name}'", failure(small) or cause, _source(op))
    return Mismatch((found,), small, guilty_pass=step)


def _blame_regions(findings: Sequence[Finding], regions: RegionCheck) -> Mismatch:
    """The first finding gets the reproducer: its step if that fails by itself, or its region."""
    first = findings[0]

    def fails(candidate: Case) -> bool:
        module = candidate.module.clone()
        partition(module, [first.target])
        return bool(regions.findings(candidate._replace(module=module), [first.target]))

    for case in first.cases:
        apply(case.module, [Inline()])
    *steps, whole = first.cases
    small, op = reduce(next(filter(fails, steps), whole), fails)
    failures = tuple(
        Failure(f"target '{each.target.name}', region @{each.region}", each.cause, each.source)
        for each in findings
    )
    culprit, cause, source = failures[0]
    head = Failure(culprit, cause, source or _source(op))
    return Mismatch((head, *failures[1:]), small, guilty_target=first.target)


def _source(last: Operation | None) -> str | None:
    """A quantised unit goes by its main op."""
    unit = unit_of(last) if last else None
    return last and describe(unit.core if unit else last)


def _notes(regions: RegionCheck) -> Iterator[str]:
    if biases := regions.biases:
        worst = sorted(biases, key=lambda source: -abs(biases[source]))[:_MOST_NAMED]
        lines = [f"{biases[source]:+.2f} at {source}" for source in worst]
        lines += [f"and {rest} more"] if (rest := len(biases) - len(worst)) else []
        opening = "within the allowance, but biased to one side; the mean error in steps is"
        yield "\n  ".join((opening, *lines))
    for source, cause in islice(regions.unjudged.items(), 1):
        count = len(regions.unjudged)
        yield (
            f"the back end cannot run {count} of the steps alone, so they were judged only within "
            f"their region; the first is {source}: {cause}"
        )
