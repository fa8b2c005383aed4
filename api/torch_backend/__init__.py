"""`torch.compile(model, backend="xrelay")`."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from xrelay.compiling import build_options
from xrelay.dialects.errors import Error, suggestion
from xrelay.target_lookup import resolve_targets
from xrelay.torch_backend.build import Build
from xrelay.torch_backend.capture import capture
from xrelay.torch_backend.weights import Snapshot

_OPTIONS = ("targets", "threads", "precision")
_PROMPT_BUILDS = 4
_CALLS_BEFORE_BUILD = 10
"""After the prompt builds, weights must last this many calls before they are compiled in."""


def compile_graph(
    graph: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`options` are the arguments of `xrelay.compile`. `mode` tunes Inductor, and is ignored."""
    options = dict(options or {})
    for name in options:
        if name not in _OPTIONS:
            raise Error(f"the xrelay back end has no option '{name}'{suggestion(name, _OPTIONS)}")
    build_options(options.get("threads"), options.get("precision", "fp32"))
    resolve_targets(options.get("targets", ()))
    try:
        return CompiledGraph(graph, example_inputs, options)
    except Error as error:
        _warn(error)
        return graph.forward


def _warn(cause: object) -> None:
    warnings.warn(f"xrelay leaves a graph to PyTorch: {cause}", stacklevel=2)


class CompiledGraph:
    """Dynamo passes the weights with each call, and shares a graph between instances of a class.

    So there is a build for each set of weights, in which they are constants, and one that takes
    them as inputs, for weights that keep changing.
    """

    def __init__(
        self, graph: torch.fx.GraphModule, inputs: Sequence[Any], options: Mapping[str, Any]
    ) -> None:
        self._eager, self._options = graph.forward, options
        self._captured = capture(graph, inputs)
        self._weights = self._captured.weights
        self._snapshots: dict[tuple[int, ...], Snapshot] = {}
        self._general: Build | None = None
        self._builds, self._has_warned, self._is_refused = 0, False, False

    def __call__(self, *args: Any) -> Any:
        if not self._is_refused:
            build = None
            try:
                build = self._build_for(args)
                return build(args)
            except Error as error:
                self._is_refused = build is None
                results = self._eager(*args)  # a fault of the inputs raises PyTorch's own error
                if not self._has_warned:
                    self._has_warned = True
                    _warn(error)
                return results
        return self._eager(*args)

    def _build_for(self, args: Sequence[Any]) -> Build:
        weights = [args[index] for index in self._weights]
        key = tuple(map(id, weights))
        snapshot = self._snapshots.get(key)
        if snapshot is None or not snapshot.matches(weights):
            snapshots = self._snapshots
            snapshot = snapshots[key] = Snapshot(weights, lambda _: snapshots.pop(key, None))
        if snapshot.build is None:
            snapshot.calls += 1
            if self._builds >= _PROMPT_BUILDS and snapshot.calls < _CALLS_BEFORE_BUILD:
                self._general = self._general or Build(self._captured, {}, self._options)
                return self._general
            snapshot.settle(weights)
            constants = dict(zip(self._weights, snapshot.arrays))
            snapshot.build = Build(self._captured, constants, self._options)
            self._builds += 1
            if not constants.keys().isdisjoint(written := snapshot.build.written):
                self._weights = [index for index in self._weights if index not in written]
                self._snapshots.clear()
                return self._build_for(args)
        return snapshot.build
