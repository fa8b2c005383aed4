"""What a back end tells partitioning: the ops and patterns that it takes, and how it runs them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from xrelay.analysis.attributes import ask_in_full
from xrelay.analysis.expressions import as_call
from xrelay.analysis.workload import Workload
from xrelay.backend.hooks import Load, describe_exception
from xrelay.backend.limits import Limits, LimitTable
from xrelay.backend.region import TargetRegion
from xrelay.dialects.errors import Error, describe, suggestion
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.layouts import layout_like
from xrelay.dialects.ops import all_definitions
from xrelay.dialects.other_names import other_name, own_name

Predicate = Callable[[TensorOp], bool | str]
"""True takes the op. False refuses it, and so does a string, which says why."""

Check = Callable[..., Any]

_OPTIONS = (
    *("ops", "patterns", "build", "load", "bind_constants", "min_ops", "cost", "isolate"),
    *("quantized", "layout", "max_bytes", "legalize", "control_flow", "static_shapes"),
)


class Target:
    """A back end.

    - `ops`: Relay's names of the ops that it takes, or a mapping from each name to a predicate.
      The name `"*"` stands for every op that is not listed, such as a user's own.
    - `patterns`: its fused kernels in order of priority, each a pattern or `(pattern, check)`.
      Relay's table, a list of `(name, pattern)` and `(name, pattern, check)`, serves too.
    - `build(region)`: returns the callable that runs a region. Without it, numpy does.
    - `load(blob, options)`: with it, `build` returns bytes or a dict of buffers, which can be
      saved, and this makes the callable of them.
    - `bind_constants`: whether constants move into a region, or are passed to it.
    - `min_ops`: a region of fewer ops is given up.
    - `cost(workload)`: what offloading a region costs less what it saves. Above 0, it is given up.
    - `isolate`: whether a region's inputs are made read-only and its results are copied.
    - `quantized`: with `"int8"`, it takes its ops only as quantised units, and int8 at its edges.
    - `layout`: `"NHWC"` or `"NCHW"`, if it takes images in that layout only.
    - `static_shapes`: whether it refuses an op that has a symbolic dim.
    - `max_bytes`: the most that a region's weights and live activations may take.
    - `legalize`: whether the model is rewritten in the ops that it takes, or is left as it is.
    - `control_flow`: whether a region may hold an `if` or a `loop` of whose ops it takes all.
    """

    _shape_limits: Limits | None = None

    def __init__(
        self,
        name: str,
        ops: Iterable[str] | Mapping[str, Predicate | None] = (),
        patterns: Mapping[str, Any] | Sequence[tuple[Any, ...]] | None = None,
        build: Callable[[TargetRegion], Any] | None = None,
        *,
        load: Load | None = None,
        bind_constants: bool = True,
        min_ops: int = 1,
        cost: Callable[[Workload], float] | None = None,
        isolate: bool = True,
        quantized: str | None = None,
        layout: str | None = None,
        max_bytes: int | None = None,
        legalize: bool = True,
        control_flow: bool = False,
        static_shapes: bool = False,
        **unknown: Any,
    ) -> None:
        if not isinstance(name, str) or not name or name == "host":
            raise Error(f"a target's name must be a string other than '' and 'host', got {name!r}")
        self.name = name
        for key in unknown:
            raise self.error(f"unknown option '{key}'{suggestion(key, _OPTIONS)}")
        if not isinstance(min_ops, int) or min_ops < 0:
            raise self.error(f"'min_ops' must be a count, got {min_ops!r}")
        is_count = isinstance(max_bytes, int | np.integer) and not isinstance(max_bytes, bool)
        if max_bytes is not None and not (is_count and max_bytes > 0):
            raise self.error(f"'max_bytes' must be an integer above 0, got {max_bytes!r}")
        self.max_bytes = None if max_bytes is None else int(max_bytes)
        self.quantized = self._one_of("quantized", quantized, "int8")
        self.layout = self._one_of("layout", layout, "NHWC", "NCHW")
        self.legalize, self.control_flow = legalize, control_flow
        self.ops = self._checked_ops(ops)
        self._shape_limits = Limits(name, None, {"static_shapes": True}) if static_shapes else None
        self.patterns = self._checked_patterns(patterns or {})
        """`(pattern, check or None)` by the composite's full name, such as `npu.add_relu`."""
        self.build, self.cost = self._hook("'build'", build), self._hook("'cost'", cost)
        self.load: Load | None = self._hook("'load'", load)
        self.bind_constants, self.min_ops, self.isolate = bind_constants, min_ops, isolate

    def __repr__(self) -> str:
        return f"Target({self.name!r})"

    def error(self, cause: object) -> Error:
        return Error(f"target '{self.name}': {cause}")

    def refusal(self, op: TensorOp) -> str | None:
        """Why the target does not take the op on its own, or None if it does."""
        name = op.definition.name
        other = other_name(op)
        listed = other if other and other in self.ops else name if name in self.ops else "*"
        if listed not in self.ops:
            return f"{self.name} has no {name}"
        if reason := self.form_refusal(op):
            limits = self.limits
            return (limits and limits.of(op).type_refusal(op)) or reason
        predicate = self.ops[listed]
        if predicate is None:
            return None
        try:
            is_ours = str(getattr(predicate, "__module__", "")).startswith("xrelay.")
            with nullcontext() if is_ours else as_call(op):
                answer = ask_in_full(predicate, op, (op,))
        except Exception as error:
            cause = describe_exception(error)
            raise self.error(f"the predicate failed on {describe(op)}: {cause}") from error
        if not isinstance(answer, bool | np.bool_ | str):
            raise self.error(
                f"the predicate of {name} must return True, False or a reason, got {answer!r}"
            )
        if answer and isinstance(answer, str):
            return answer
        return None if answer else f"the predicate of {self.name} refuses this {name}"

    @property
    def limits(self) -> LimitTable | None:
        """Those of a TOML file, which hold for an op that is added too."""
        owners = (getattr(each, "__self__", None) for each in self.ops.values())
        return next((each for each in owners if isinstance(each, LimitTable)), None)

    @property
    def static_shapes(self) -> bool:
        """Whether it takes no symbolic dim, by its own option or by its file's limits."""
        return bool(self._shape_limits or (self.limits and self.limits.general.static_shapes))

    def form_refusal(self, op: TensorOp) -> str | None:
        """Why the op's symbolic dims or layout keep it from the target, alone or in a pattern."""
        if self._shape_limits and (reason := self._shape_limits.refusal(op)):
            return reason
        if self.layout is None:
            return None
        for found in op.image_layouts:
            if found != (wanted := layout_like(self.layout, len(found))):
                return f"{self.name} takes {op.definition.name} in the layout {wanted}, not {found}"
        return None

    def owns(self, composite: str) -> bool:
        """Whether a composite's name has this target's name in front."""
        return composite.startswith(f"{self.name}.")

    def _one_of(self, option: str, given: str | None, *choices: str) -> str | None:
        if given is not None and not (isinstance(given, str) and given in choices):
            allowed = " or ".join(map(repr, choices))
            raise self.error(f"'{option}' must be {allowed}, or be left out, got {given!r}")
        return given

    def _hook(self, what: str, hook: Any) -> Any:
        if hook is not None and not callable(hook):
            raise self.error(f"{what} must be a function, got {hook!r}")
        return hook

    def _checked_ops(self, ops: Any) -> dict[str, Predicate | None]:
        if isinstance(ops, str) or not isinstance(ops, Iterable):
            raise self.error(f"'ops' must be a list of names or a mapping, got {ops!r}")
        definitions, checked = all_definitions(), {}
        for given, predicate in ops.items() if isinstance(ops, Mapping) else _unpaired(ops):
            name = str(given).removeprefix("relay.")
            if own_name(name) not in definitions and name != "*":
                raise self.error(f"unknown op '{given}'{_op_hint(name)}")
            always = predicate is True
            checked[name] = None if always else self._hook(f"the predicate of {name}", predicate)
        for name in list(checked):  # `legalize` offers a target the ops that it lists
            checked.setdefault(own_name(name), checked.get("*", _has_another_name))
        return checked

    def _checked_patterns(self, patterns: Any) -> dict[str, tuple[Any, Check | None]]:
        if isinstance(patterns, list | tuple) and all(map(_is_table_row, patterns)):
            patterns = {name: rest if len(rest) == 2 else rest[0] for name, *rest in patterns}
        if not isinstance(patterns, Mapping):
            raise self.error("'patterns' must map names to patterns")
        checked = {}
        for name, entry in patterns.items():
            from xrelay.patterns import Pattern, parse_pattern

            paired = isinstance(entry, tuple | list) and len(entry) == 2
            pattern, check = entry if paired else (entry, None)
            try:
                pattern = parse_pattern(pattern) if isinstance(pattern, str) else pattern
            except Error as error:
                raise self.error(f"pattern {name!r}: {error}") from None
            if not isinstance(name, str) or not isinstance(pattern, Pattern):
                raise self.error(f"pattern {name!r} must be a pattern or (pattern, check)")
            full_name = f"{self.name}.{name.removeprefix(f'{self.name}.')}"
            checked[full_name] = pattern, self._hook(f"the check of '{name}'", check)
        return checked


def _op_hint(name: str) -> str:
    """A user may have written another framework's name, such as `CONV_2D` or `MaxPool`."""

    def letters(text: str) -> str:
        return text.rpartition(".")[2].replace("_", "").lower()

    known = sorted(all_definitions(), key=len)
    alike = (op for end in ("", "2d") for op in known if letters(op) == letters(name) + end)
    if found := next(alike, None):
        return f"; did you mean '{found}'?"
    return suggestion(name, known) or "; the names are Relay's, as in docs/reference/ops.md"


def _is_table_row(row: object) -> bool:
    return isinstance(row, tuple | list) and len(row) in (2, 3) and isinstance(row[0], str)


def _has_another_name(op: TensorOp) -> str:
    return (
        f"this {op.definition.name} is {other_name(op) or 'not of an image'}, which is not listed"
    )


def _unpaired(names: Iterable[Any]) -> Iterable[tuple[Any, None]]:
    return ((name, None) for name in names)
