"""Runs each region on its back end beside the interpreter: step by step, and whole.

Each step gets the interpreter's inputs, so that no error piles up and every failure is its own.
Then the whole region must give what its steps do, which shows a bad fusion or buffer plan.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from xrelay.analysis.equality import structurally_equal
from xrelay.analysis.outlined import tensor_ops
from xrelay.backend.region import module_of
from xrelay.backend.target import Target
from xrelay.checking.cases import Case
from xrelay.checking.comparison import Leeway, bias, difference
from xrelay.checking.rounding import QUANTIZERS, run_rounding_like
from xrelay.checking.steps import LoneStep, lone_steps, run_with_leeways
from xrelay.dialects import functions
from xrelay.dialects.dtypes import Array
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.core import ConstantOp
from xrelay.executable.building import build_kernel, regions_to_build
from xrelay.runtime.arguments import read_sizes
from xrelay.runtime.call_list import Kernel

_Outcome = Sequence[Array] | str
"""A back end's results, or why it gave none."""


class Finding(NamedTuple):
    target: Target
    region: str
    source: str | None
    """The step, or None if the fault shows only in the whole region."""
    cause: str
    cases: Sequence[Case]
    """The step alone, if there is one, and the region alone, with their arguments."""


@dataclass
class RegionCheck:
    options: Mapping[str, Any]
    tolerance: float
    rounding: int
    on_step: Callable[[str], None] = lambda step: None
    biases: dict[str, float] = field(default_factory=dict)
    """The mean error of what passes, but leans to one side."""
    unjudged: dict[str, str] = field(default_factory=dict)
    """Why a step could not be run alone, though its region runs."""
    _builds: dict[Hashable, list[tuple[ModuleOp, Kernel | str]]] = field(
        default_factory=lambda: defaultdict(list)
    )

    def findings(self, case: Case, targets: Sequence[Target]) -> list[Finding]:
        """All that is wrong in a partitioned program. It goes on with the interpreter's results."""
        found: dict[str, list[Finding]] = {}

        def checking(target: Target, function: FuncOp) -> Kernel:
            region = _Region(self, target, function)

            def run(arguments: Sequence[Any], sizes: Mapping[str, int]) -> Sequence[Any]:
                alone = Case(region.module, arguments, sizes)
                if found.get(region.name):
                    return alone.run()
                if region.name not in found:
                    self.on_step(f"region @{region.name}")
                expected, found[region.name] = region.judge(alone)
                return expected

            return run

        regions = regions_to_build(case.module, targets)
        case.run({functions.name_of(each): checking(target, each) for target, each in regions})
        return [finding for findings in found.values() for finding in findings]

    def build(self, target: Target, module: ModuleOp, name: str) -> Kernel | str:
        """The module's `@main` as a region, or why it cannot be built. Equal ones share a build."""
        outline = tuple(
            op.weights if isinstance(op, ConstantOp) else (op.name, op.result_types)
            for op in module.walk()
        )
        similar = self._builds[target, outline]
        for other, kernel in similar:
            if structurally_equal(module, other):
                return kernel
        function = functions.get_function(module.clone())
        function.sym_name = StringAttr(next(functions.unused_names(module, name)))
        function.attributes[functions.COMPILER] = StringAttr(target.name)
        similar.append((module, _build(target, function, self.options)))
        return similar[-1][1]


def _build(target: Target, region: FuncOp, options: Mapping[str, Any]) -> Kernel | str:
    try:
        return build_kernel(target, region, options).loaded()
    except Error as error:
        return _cause(error)


def _cause(error: Error) -> str:
    """Without the target and the region, which the finding names."""
    return str(error).partition(": ")[2].rstrip()


def _call(kernel: Kernel | str, arguments: Sequence[Array], sizes: Mapping[str, int]) -> _Outcome:
    if isinstance(kernel, str):
        return kernel
    try:  # a back end may write to its arguments, and reuse its results' memory
        return [each.copy() for each in kernel([each.copy() for each in arguments], sizes)]
    except Error as error:
        return _cause(error)


class _Region:
    def __init__(self, check: RegionCheck, target: Target, function: FuncOp) -> None:
        self.check, self.target, self.name = check, target, functions.name_of(function)
        self.function, self.module = function, module_of(function)
        self.main = functions.get_function(self.module)
        inner = [each for op in self.main.body.ops for each in tensor_ops(op)]
        self.is_quantized = any(op.definition.name.startswith("qnn.") for op in inner)
        self.whole: Kernel | str | None = None
        self.built: list[tuple[LoneStep, Kernel | str]] = []

    def judge(self, case: Case) -> tuple[Sequence[Any], list[Finding]]:
        """The interpreter's results, and what the back end does wrong."""
        check = self.check
        if self.whole is None:
            self.whole = _build(self.target, self.function, check.options)
        found = _call(self.whole, case.arguments, case.sizes)
        if not self.is_quantized:  # nothing piles up, so the steps only say where a fault is
            expected = case.run()
            if (cause := self._difference(expected, found)) is None:
                return expected, []
            failures = self._judge_steps(case, runs_whole=not isinstance(found, str))
            return expected, failures or [self._finding(None, cause, case)]
        expected, leeways = run_with_leeways(case, check.tolerance, check.rounding)
        failures = self._judge_steps(case, runs_whole=not isinstance(found, str))
        if not failures and (cause := self._judge_whole(case, expected, found, leeways)):
            failures = [self._finding(None, cause, case)]
        return expected, failures

    def _finding(self, source: str | None, cause: str, *cases: Case) -> Finding:
        if source is None and len(self.built) > 1:
            cause = f"no step fails alone, but the whole does: {cause}"
        return Finding(self.target, self.name, source, cause, cases)

    def _difference(
        self, expected: Sequence[Any], found: _Outcome, leeways: Sequence[Leeway] = ()
    ) -> str | None:
        if isinstance(found, str):
            return found
        return difference(list(expected), list(found), self.check.tolerance, leeways)

    def _judge_steps(self, case: Case, runs_whole: bool) -> list[Finding]:
        check, failures = self.check, list[Finding]()
        is_first_call, self.built = not self.built, []
        data: dict[SSAValue, Any] = dict(zip(self.main.body.block.args, case.arguments))
        sizes, steps = dict(case.sizes), lone_steps(self.main)
        for index, step in enumerate(steps):
            if is_first_call:
                check.on_step(f"step {index + 1} of {len(steps)} in @{self.name}")
            alone = step.cut.as_region(data, sizes)
            expected, leeways = run_with_leeways(alone, check.tolerance, check.rounding)
            _enter(step, expected, data, sizes)
            kernel = check.build(self.target, alone.module, f"{self.name}_step_{index + 1}")
            self.built.append((step, kernel))
            found = _call(kernel, alone.arguments, alone.sizes)
            if isinstance(found, str) and runs_whole:
                check.unjudged[step.source] = found
            elif cause := self._difference(expected, found, leeways):
                small = step.cut.as_case(data, sizes)
                failures.append(self._finding(step.source, cause, small, case))
            else:
                self._note_bias(step.source, expected, found)
        all_fail_alike = len(failures) == len(steps) > 1 and len({x.cause for x in failures}) == 1
        if all_fail_alike and not runs_whole:  # no step is to blame
            return [failures[0]._replace(source=None)]
        return failures

    def _note_bias(self, source: str, expected: Sequence[Any], found: _Outcome) -> None:
        if not isinstance(found, str) and (mean := max(map(bias, expected, found), key=abs)):
            self.check.biases[source] = mean

    def _judge_whole(
        self, case: Case, expected: Sequence[Any], found: _Outcome, leeways: Sequence[Leeway]
    ) -> str | None:
        """It passes if it gives what the interpreter does, with the roundings that it shows."""
        if isinstance(found, str) or self._difference(expected, found) is None:
            return self._difference(expected, found)
        if (chained := self._chained(case)) is not None:
            if self._difference(chained, found) is None:
                return None
            expected = chained
        if (shown := self._roundings(case)) is not None:  # fusion may move a rounding
            expected = run_rounding_like(case, shown, self.check.tolerance, self.check.rounding)
        if (cause := self._difference(expected, found, leeways)) is None:
            self._note_bias(f"region @{self.name} as a whole", expected, found)
        return cause

    def _chained(self, case: Case) -> Sequence[Array] | None:
        """The results if each of the back end's steps reads what its others gave."""
        block, sizes = self.main.body.block, dict(case.sizes)
        data: dict[SSAValue, Any] = dict(zip(block.args, case.arguments))
        data |= {op.results[0]: op.array for op in block.ops if isinstance(op, ConstantOp)}
        for step, kernel in self.built:
            alone = step.cut.as_region(data, sizes)
            if isinstance(found := _call(kernel, alone.arguments, alone.sizes), str):
                return None
            _enter(step, found, data, sizes)
        return [data[value] for value in functions.returned(block)]

    def _roundings(self, case: Case) -> Sequence[Array] | None:
        """What the quantisers give in the whole region, if it is built to return that too."""
        module = self.module.clone()
        main = functions.get_function(module)
        *ops, terminator = main.body.ops
        rounding = (op for op in ops if any(isinstance(x.spec, QUANTIZERS) for x in tensor_ops(op)))
        shown = (result for op in rounding for result in op.results)
        terminator.operands = list(dict.fromkeys((*shown, *terminator.operands)))
        functions.update_signature(main)
        kernel = self.check.build(self.target, module, f"{self.name}_roundings")
        found = _call(kernel, case.arguments, case.sizes)
        return None if isinstance(found, str) else found


def _enter(
    step: LoneStep, results: Sequence[Any], data: dict[SSAValue, Any], sizes: dict[str, int]
) -> None:
    for value, array in zip(step.cut.results, results):
        data[value] = array
        read_sizes(value.type, array, sizes)
