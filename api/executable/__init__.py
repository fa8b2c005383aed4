"""A compiled program, and how it is saved and loaded.

Loading one and calling it import little but numpy. All that needs the IR is imported on first use.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from xrelay.backend.hooks import describe_exception
from xrelay.dialects.dtypes import Array
from xrelay.dialects.errors import Error
from xrelay.executable.parts import Parts, checked_threads
from xrelay.executable.restoring import restore
from xrelay.formats.executable_file import read_contents, write_contents
from xrelay.runtime.session import Session, Step

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp

    from xrelay.backend.region_calls import RegionKernel
    from xrelay.backend.report import Report
    from xrelay.runtime.call_list import CallList
    from xrelay.target_lookup import Targets

_REMEMBERED_CALLS = 64
_Passed = Sequence[Mapping[str, int]]
"""The dims that each region is passed."""


class Executable:
    """A compiled program. Call it with inputs by position or by name.

    It takes any sizes that the model does, may be called from several threads at once, saves and
    pickles. `report` says what runs where and why, and `module` is the partitioned IR.
    """

    def __init__(self, parts: Parts) -> None:
        self.parts, self.options, self.kernels = parts, parts.options, parts.kernels
        self.input_names, self.output_names = parts.inputs.names, parts.outputs
        self._names = set(self.input_names)
        self._whole = parts.call_list and _only_region(parts.call_list, parts.kernels)
        self._direct: dict[tuple[Any, ...], Callable[..., Any] | None] = {}

    @property
    def module(self) -> ModuleOp:
        return self.parts.module()

    @property
    def report(self) -> Report:
        return self.parts.report()

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        if named:
            if not args and named.keys() == self._names:
                args = tuple([named[name] for name in self.input_names])
            else:
                args = tuple(self.parts.inputs.order(args, named))
        if self.parts.call_list is None:
            return self._interpret(*args)
        try:
            seen: list[Any] = []
            for each in args:  # a comprehension would cost a call
                seen += type(each), each.shape, each.dtype
            direct = self._direct.get(key := tuple(seen))
        except (AttributeError, TypeError):
            return self._interpret(*args)
        if direct is None:
            call_list = self.parts.call_list
            if (passed := call_list.passed_sizes(args)) is None:
                return self._interpret(*args)
            if (direct := self._bound_at_once(call_list, args, passed)) is None:
                return self._checked_call(call_list, args, passed, key)
            # A decoder's shapes never come again, and each call holds a large table.
            self._remember(key, direct if key in self._direct else None)
        try:
            return direct(*args)
        except Exception as error:
            if isinstance(error, Error) or self._whole is None:
                raise
            raise self._whole.error(describe_exception(error)) from error

    def _checked_call(
        self, call_list: CallList, args: Sequence[Any], passed: _Passed, key: tuple[Any, ...]
    ) -> Any:
        """Once it has passed every check, later calls with these shapes and dtypes skip them."""
        direct = partial(call_list.run, self.kernels, passed)
        results = direct(*args)
        if self._whole is not None and self._whole.can_bind_shapes:
            direct = _bind_shapes(call_list, self._whole, args, passed[0])
        self._remember(key, direct)
        return results

    def _bound_at_once(
        self, call_list: CallList, args: Sequence[Any], passed: _Passed
    ) -> Callable[..., Any] | None:
        """Native's results need no check, which spares a decoder, whose shapes are always new."""
        whole = self._whole
        if not (whole and self._direct and whole.header.target == "native"):
            return None
        try:
            return _bind_shapes(call_list, whole, args, passed[0])
        except Error:  # the checked call has the words for it
            return None

    def _remember(self, key: tuple[Any, ...], direct: Callable[..., Any] | None) -> None:
        if len(self._direct) >= _REMEMBERED_CALLS:
            self._direct.clear()
        self._direct[key] = direct

    @cached_property
    def _interpret(self) -> Callable[..., Any]:
        return self._interpreted(self.parts.entry)

    @cached_property
    def _interpret_main(self) -> Callable[..., Any]:
        return self._interpreted("main")

    def _interpreted(self, name: str) -> Callable[..., Any]:
        from weakref import proxy

        from xrelay.runtime.interpreter import Program

        # A program is a cycle of references. Held weakly, kernels are freed with the executable.
        kernels = {name: proxy(each) for name, each in self.kernels.items()}
        return Program(self.module, kernels).pure_call(name)

    def session(self) -> Session:
        """A caller that keeps the model's states between calls, starting from the initial ones."""
        parts, call = self.parts, partial(Executable.__call__, self)
        if not parts.growth:
            return Session(call, parts.inputs, parts.states)
        step = Step(call, parts.growth)
        return Session(lambda *args: self._interpret_main(*args), parts.inputs, parts.states, step)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file for `xrelay.load_executable`, whole or not at all."""
        from xrelay.executable.saving import contents_of
        from xrelay.formats import registry

        registry.require_extension(_checked_path(path), registry.EXECUTABLE)
        write_contents(path, contents_of(self.parts, keep_regions=False))

    def __reduce__(self) -> tuple[Any, ...]:
        """The IR travels beside the saved form, for a processor that cannot run that."""
        from xrelay.executable.saving import contents_of

        targets = [each for each in self.parts.targets.values() if not isinstance(each, str)]
        return _unpickle, (contents_of(self.parts, keep_regions=True), targets)


class _WithStates(Executable):
    """A plain call starts from the initial states. That of the base class is the entry as it is."""

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        return self.session()(*args, **named)


def executable_of(parts: Parts) -> Executable:
    return _WithStates(parts) if parts.states else Executable(parts)


def load_executable(
    path: str | os.PathLike[str], targets: Targets = (), *, threads: int | None = None
) -> Executable:
    """Read what `Executable.save` wrote. It is machine code: load only a file that you trust.

    `targets` are those that are not registered by name. `threads` replaces the saved option.
    """
    threads, contents = checked_threads(threads), read_contents(_checked_path(path))
    try:
        return executable_of(restore(contents, targets, threads))
    except Error as error:
        raise Error(f"{path}: {error}") from error.__cause__


def _unpickle(contents: Mapping[str, Any], targets: Targets) -> Executable:
    return executable_of(restore(contents, targets))


def _restore(
    text: str, weights: Mapping[str, Array], targets: Targets, options: Mapping[str, Any]
) -> Executable:
    """Reads a stored pickle of 0.1.0, which names this function and holds only the IR."""
    from xrelay.executable.building import build_parts
    from xrelay.formats.ir.text import parse_ir
    from xrelay.target_lookup import resolve_portably

    module = parse_ir(text, "<pickle>", weights=weights)
    resolved, portable = resolve_portably(targets)
    return executable_of(build_parts(module, resolved, {"cpu": None, **options}, portable))


def _checked_path(path: object) -> str | os.PathLike[str]:
    if not isinstance(path, str | os.PathLike):
        raise Error(f"'path' must be the path of a file, got {type(path).__name__}")
    return path


def _only_region(call_list: CallList, kernels: Mapping[str, RegionKernel]) -> RegionKernel | None:
    """The region whose call on the inputs is all of the program."""
    if len(call_list.calls) != 1 or call_list.constants:
        return None
    kernel, first = kernels[call_list.calls[0][0]], len(call_list.inputs)
    is_whole = sorted(call_list.results) == list(range(first, first + len(kernel.header.results)))
    return kernel if is_whole else None


def _bind_shapes(
    call_list: CallList, kernel: RegionKernel, args: Sequence[Array], sizes: Mapping[str, int]
) -> Callable[..., Any]:
    taken, given = list(call_list.calls[0][1]), [index - len(args) for index in call_list.results]
    run = kernel.bind_shapes([args[index] for index in taken], sizes)
    if taken == list(range(len(args))) and given == sorted(given):
        return run

    def reordered(*args: Array) -> Any:
        results = run(*[args[index] for index in taken])
        return results if len(given) == 1 else tuple([results[index] for index in given])

    return reordered
