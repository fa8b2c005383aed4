"""What lowering collects: launches of kernels, choices of blocks, guards and control flow."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim, Expr, Shape
from xrelay.dialects.ir.shape_rules import Requirement, condition_dims
from xrelay.targets.native.kernel import Kernel
from xrelay.targets.native.llvm.code import Code
from xrelay.targets.native.llvm.cpu import Cpu
from xrelay.targets.native.nodes import Buffer
from xrelay.targets.native.numbers import Chooser, choose_now, chooser_code


class Launch(NamedTuple):
    kernel: Kernel
    tasks: Dim
    family: str
    source: str
    flops: Dim


class Choice(NamedTuple):
    chooser: Chooser
    sizes: tuple[Dim, ...]
    results: tuple[Dim, ...]


class Guard(NamedTuple):
    requirement: Requirement
    user: str


class Binding(NamedTuple):
    symbols: Shape
    sizes: Shape | Buffer


class Loop(NamedTuple):
    counter: Dim
    limit: Dim | None
    condition: Buffer | None


class Branch(NamedTuple):
    condition: Buffer


class End(NamedTuple):
    """The end of a body. A loop has one, and a branch two."""


Step: TypeAlias = Launch | Choice | Guard | Binding | Loop | Branch | End


class Steps:
    """The kernels of a region, in the order in which they run. `symbols` are the region's dims."""

    def __init__(self, cpu: Cpu, symbols: Sequence[str]) -> None:
        self.cpu, self.symbols = cpu, symbols
        self.threads = self._new_symbol("threads")
        """Whoever runs the plan chooses it, so it may decide blocks, but never a result."""
        self.steps: list[Step] = []
        self.guards: list[Guard] = []
        """Those that are checked before any step."""
        self.decided: set[str] = set()
        """The symbols that get their sizes while the plan runs."""
        self.variables: set[str] = set()
        """Those of them that the program does not have."""
        self.is_nested = False
        self.source = ""
        """The op that is being lowered, for labels and messages."""
        self.on_code: Callable[[Code], None] = lambda code: None
        """Is given the functions of each step, as it is launched."""
        self._bodies: dict[str, str] = {}
        self._chosen: dict[tuple[Chooser, tuple[Dim, ...]], tuple[Dim, ...]] = {}

    def _new_symbol(self, name: str) -> Expr:
        return self._new_symbol(f"{name}_") if name in self.symbols else dims.symbol(name)

    def choose(self, chooser: Chooser, *sizes: Dim) -> tuple[Dim, ...]:
        """What the chooser gives for the sizes of a run: new dims, or ints if the sizes are."""
        if dims.is_static(sizes):
            known: Any = sizes
            return tuple(choose_now(chooser, self.cpu, known))
        if (chooser, sizes) not in self._chosen:
            _, names = chooser_code(chooser, self.cpu)
            results = tuple(self._new_symbol(f"{name}_{len(self._chosen)}") for name in names)
            self._chosen[chooser, sizes] = results
            if self.is_decided(sizes):
                self.decided |= dims.symbols_of(results)
            self.steps.append(Choice(chooser, sizes, results))
        return self._chosen[chooser, sizes]

    def is_decided(self, sizes: Sequence[Dim]) -> bool:
        return bool(self.decided and self.decided & dims.symbols_of(sizes))

    def variable(self, name: str) -> Expr:
        """A new dim, for `bind` or a loop to give sizes to."""
        symbol = self._new_symbol(f"{name}_d{len(self.decided)}")
        self.variables |= dims.symbols_of((symbol,))
        self.decided |= dims.symbols_of((symbol,))
        return symbol

    def bind(self, symbols: Sequence[Dim], sizes: Sequence[Dim] | Buffer) -> None:
        """Later steps see these sizes. A buffer is a filled int64 vector, with none below 0."""
        if symbols:
            self.decided |= dims.symbols_of(symbols)
            given = sizes if isinstance(sizes, Buffer) else tuple(sizes)
            self.steps.append(Binding(tuple(symbols), given))

    def launch(self, kernel: Kernel, tasks: Dim, family: str, flops: Dim = 0) -> None:
        """The kernel must be complete."""
        kernel.finish(self._bodies)
        self.steps.append(Launch(kernel, tasks, family, self.source, flops))
        for each in (*kernel.arguments, kernel):
            if isinstance(each, Code):
                self.on_code(each)

    def require(self, requirement: Requirement, user: str = "") -> None:
        """Refuse sizes that break it, as early as can be. By default it is the current op's."""
        steps = self.steps if self.is_late(requirement) else self.guards
        steps.append(Guard(requirement, user or self.source))

    def is_late(self, requirement: Requirement) -> bool:
        """Whether it cannot be checked before the first step."""
        return self.is_nested or self.is_decided(condition_dims(requirement.condition))
