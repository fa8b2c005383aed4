"""What `has_attr` can ask of an op: its attributes, its fusion kind, or its callee's marks."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from xdsl.ir import Operation

from xrelay.analysis.attributes import PER_AXIS, function_attributes, implied_attributes
from xrelay.analysis.expressions import called_function
from xrelay.dialects.errors import Error, suggestion
from xrelay.dialects.ir.base import RelayOp
from xrelay.dialects.ir.syntax import format_literal
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ops import all_definitions
from xrelay.dialects.ops.resize import Resize
from xrelay.dialects.ops.windows import Windowed
from xrelay.dialects.other_names import other_attributes

FUSION_KIND = "TOpPattern"
_ABSENT: Any = object()


def check_attribute_names(wanted: Iterable[str], op_names: frozenset[str] | None) -> None:
    """Refuse an attribute that none of the ops has."""
    definitions = [all_definitions().get(name) for name in sorted(op_names or ())]
    if definitions and None not in definitions:
        valid = [FUSION_KIND, *(key for each in definitions if each for key in each.defaults)]
        valid += ["layout"] if Resize in definitions else []
        for name in wanted:
            if name not in valid:
                ops = " or ".join(sorted(op_names or ()))
                raise Error(f"{ops} has no attribute '{name}'{suggestion(name, valid)}")


def attribute_complaint(op: Operation | None, wanted: Mapping[str, Any]) -> str | None:
    """Which wanted attribute the op lacks, or None if it has them all."""
    for name, expected in wanted.items():
        found = _ABSENT if op is None else _attribute(op, name)
        if op is None or found is _ABSENT:
            return f"there is no attribute '{name}'"
        if callable(expected) and not isinstance(expected, type):
            if not expected(found):
                return f"{name} is {format_literal(found)}, which a predicate refuses"
        elif found != (expected := _in_full(op, name, _plain(expected, found))):
            return f"{name} is {format_literal(found)}, not {format_literal(expected)}"
    return None


def _attribute(op: Operation, name: str) -> Any:
    if isinstance(op, TensorOp):
        if name == FUSION_KIND:
            return op.definition.fusion
        if name not in op.definition.defaults:
            return other_attributes(op).get(name, _ABSENT)
        found = getattr(op.spec, name)
        return implied_attributes(op).get(name) if found is None else _in_full(op, name, found)
    if isinstance(op, RelayOp) and (literal := op.literal(name)) is not None:
        return literal
    return function_attributes(called_function(op) or op).get(name, _ABSENT)


def _plain(expected: Any, found: Any) -> Any:
    """The user's value in the form that attributes take."""
    if isinstance(expected, np.dtype | type):
        return np.dtype(expected).name
    if isinstance(expected, np.ndarray | np.generic):
        expected = expected.tolist()
    if isinstance(expected, list | tuple):
        return tuple(_plain(item, None) for item in expected)
    if isinstance(expected, float) and isinstance(found, float):
        # ONNX stores float attributes in 32 bits.
        with np.errstate(over="ignore"):
            return found if float(np.float32(expected)) == found else expected
    return (expected,) if isinstance(found, tuple) and expected is not None else expected


def _in_full(op: Operation, name: str, value: Any) -> Any:
    """A window's attribute with an entry for each axis or side, however briefly it was written."""
    spec = op.spec if isinstance(op, TensorOp) else None
    is_per_axis = name in PER_AXIS or name == "padding"
    if isinstance(spec, Windowed) and is_per_axis and isinstance(value, tuple) and value:
        length = spec.spatial_rank * (2 if name == "padding" else 1)
        return value * (length // len(value)) if length % len(value) == 0 else value
    return value
