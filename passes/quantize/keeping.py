"""Finds the ops that stay float: those that the user names, and those that int8 would ruin."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from xrelay.analysis.quantized import sole_reader
from xrelay.dialects.errors import Error, suggestion
from xrelay.dialects.graphs import postorder
from xrelay.dialects.ir.tensor_op import TensorOp, spec_of
from xrelay.dialects.locations import node_name
from xrelay.dialects.ops import all_definitions
from xrelay.dialects.ops.movement import Concatenate
from xrelay.dialects.ops.normalization import BatchNorm, BiasAdd
from xrelay.passes.quantize.placement import Placement, activations
from xrelay.passes.quantize.ranges import Histogram

_UNLIKE = 16
"""Results whose ranges differ by more, such as boxes and scores, are not joined in int8."""


def named_ops(module: ModuleOp, given: str | Iterable[str]) -> Callable[[TensorOp], bool]:
    """A test for the ops that `keep_float` names, which still holds after `simplify`."""
    names = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    ops = [op for op in module.walk() if isinstance(op, TensorOp)]
    valid = dict.fromkeys((*filter(None, map(node_name, ops)), *all_definitions()))
    for name in names:
        if not isinstance(name, str):
            raise Error(f"'keep_float' must list names of nodes or of ops, got {name!r}")
        if name not in valid:
            present = [*filter(None, map(node_name, ops)), *(op.definition.name for op in ops)]
            hint = suggestion(name, present)
            raise Error(f"cannot keep '{name}' float: no node or op has that name{hint}")
    nodes = set(names)
    for op in ops:  # what a batch norm is folded into takes the batch norm's location
        if op.definition.name in names or node_name(op) in names:
            last: Operation | None = op
            while last and not spec_of(last, BatchNorm) and (last is op or spec_of(last, BiasAdd)):
                last = sole_reader(last.results[0])
            if last and spec_of(last, BatchNorm) and (name := node_name(last)):
                nodes.add(name)
    return lambda op: op.definition.name in names or node_name(op) in nodes


def unfit_values(placement: Placement, seen: Mapping[SSAValue, Histogram]) -> set[SSAValue]:
    """The paired values that int8 cannot hold, or that were not measured."""
    unfit = {x for x in placement.paired if x not in seen or not seen[x].fits_int8}
    before_products = set(postorder(placement.products, _sources))
    for op in placement.whole:
        if spec_of(op, Concatenate) and op not in before_products:
            widths = [seen[value].width for value in activations(op) if value not in unfit]
            if widths and max(widths) > _UNLIKE * min(widths) > 0:
                unfit.update(op.results)
    return unfit


def _sources(op: Operation) -> Sequence[Operation]:
    return [value.owner for value in op.operands if isinstance(value.owner, Operation)]
