"""`convert-layout`: state the ops on images in one layout, with as few transposes as can be.

The plan comes first. The ops that are made for a layout, and that the target takes in its own, are
*converted*. The transposes that they need spread to the target's other ops around them.

One walk then applies it. The result of a changed op is a `View` of a new value, and so is a
reshape or a transpose of that. No op is built for a view until a reader cannot follow it, so
transposes that cancel never come to be.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeGuard

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from xrelay.analysis.quantized import unit_of
from xrelay.backend.target import Target
from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.definition import Fusion
from xrelay.dialects.errors import Error
from xrelay.dialects.functions import is_open
from xrelay.dialects.ir.shape_rules import replace_dims
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.layouts import Axes, Relayout
from xrelay.dialects.ops.matmul import MatrixProduct
from xrelay.dialects.ops.movement import Transpose
from xrelay.dialects.ops.quantization import Dequantize, Quantize, QuantizedMatmul, Scaled
from xrelay.dialects.ops.reshape import Reshaping
from xrelay.dialects.ops.windows import inverse
from xrelay.passes.legalize.layout_trials import (
    conversions,
    relayout_of,
    taken_conversion,
    takes_relayout,
)
from xrelay.passes.legalize.offer import Offer
from xrelay.passes.legalize.view_builder import ViewBuilder
from xrelay.passes.legalize.views import View
from xrelay.passes.partition.placement import TARGET
from xrelay.passes.per_function import rewrite_functions
from xrelay.passes.quantized_ops import restored_bytes
from xrelay.passes.rewriting import RelayPass
from xrelay.passes.simplify.dead_code import remove_dead_code


class _Plan:
    """What to do with the ops of a function. It is made before any of them changes."""

    def __init__(self, ops: Sequence[Operation], offer: Offer) -> None:
        self.offer = offer
        tensor_ops = (op for op in ops if isinstance(op, TensorOp))
        self.converted = {op: found for op in tensor_ops if (found := self._conversion(op))}
        self.wished: dict[TensorOp, Axes] = {}
        """The transpose that would let an op stay in one region with the converted ones."""
        self._spread()
        self.at_edge = {op for op in self.wished if self._may_start(op)}
        """The wished ops before which a transpose would split no region and no quantised unit."""

    def following(self, op: TensorOp, axes: Axes) -> Relayout | None:
        """The op on transposed data, unless it has a layout to keep or the target would lose it."""
        if op.image_layouts or not (found := relayout_of(op, axes)) or not self.offer.is_open(op):
            return None
        target = self.offer.target
        return found if target.refusal(op) or takes_relayout(target, op, found) else None

    def _conversion(self, op: TensorOp) -> Relayout | None:
        target = self.offer.target
        options = conversions(op, target.layout or "")
        if not options or options[0].spec == op.spec or not self.offer.takes(op):
            return None
        found = taken_conversion(op, target) or options[0]  # then a pattern takes it
        return found if found.spec != op.spec and self.offer.is_open(op) else None

    def _spread(self) -> None:
        pending = list(self.converted.items())
        for op, relayout in pending:
            for other, axes in _neighbours(op, relayout):
                if other in self.wished or not _moves(axes):
                    continue
                found = self.following(other, axes)
                if found and (isinstance(other.spec, Scaled) or self.offer.takes(other)):
                    self.wished[other] = axes
                    pending.append((other, found))

    def _may_start(self, op: TensorOp) -> bool:
        if isinstance(op.spec, Scaled) or ((unit := unit_of(op)) and unit.core is not op):
            return False
        for value in op.inputs:
            while isinstance(source := value.owner, TensorOp) and isinstance(source.spec, Scaled):
                value = source.inputs[0]
            if not isinstance(source, TensorOp) or source in self.wished:
                continue
            if self.offer.is_open(source) and self.offer.takes(source):
                return False
        return True


def _moves(axes: Axes | None) -> TypeGuard[Axes]:
    return axes is not None and axes != tuple(sorted(axes))


def _neighbours(op: TensorOp, relayout: Relayout) -> Iterator[tuple[TensorOp, Axes]]:
    """The ops that make the op's data or read its results, each with the transpose of that."""
    for index, value in enumerate(op.inputs):
        if (axes := relayout.of_operand(index)) and isinstance(value.owner, TensorOp):
            yield value.owner, axes
    for index, value in enumerate(op.results):
        if axes := relayout.of_result(index):
            readers = (use.operation for use in value.uses)
            yield from ((each, axes) for each in readers if isinstance(each, TensorOp))


class _Conversion:
    """Builds new ops beside the old ones, which are left without readers."""

    def __init__(self, plan: _Plan, builder: Builder, rewriter: PatternRewriter) -> None:
        self.plan, self.rewriter = plan, rewriter
        self.values = ViewBuilder(builder, plan.offer.is_open)
        self.stale: set[SSAValue] = set()
        """The old values that only their views stand for now."""

    def visit(self, op: Operation) -> None:
        builder = self.values.builder
        assert op.parent is not None
        builder.block, builder.before, builder.location = op.parent, op, op.location
        if isinstance(op, TensorOp) and TARGET not in op.attributes and self._change(op):
            return
        for index, value in enumerate(op.operands):
            if value in self.stale:
                op.operands[index] = self._build(value, self.values.view_of(value), op)
                self.rewriter.notify_op_modified(op)

    def _change(self, op: TensorOp) -> bool:
        if relayout := self.plan.converted.get(op):
            return self._apply(op, relayout)
        if isinstance(op.spec, Transpose | Reshaping):
            return self._note_view(op)
        wish = self.plan.wished.get(op)
        is_reached = not self.stale.isdisjoint(op.inputs)
        if not (is_reached or wish) or not self.plan.offer.is_open(op):
            return False
        if self._drop_requantize(op):
            return True
        if wish and not self._cost(op, wish) and (is_reached or op.definition is not Dequantize):
            return self._follow(op, wish)
        if is_reached and (self._follow_operand(op) or self._on_source(op) or self._absorb(op)):
            return True
        return bool(wish) and (is_reached or op in self.plan.at_edge) and self._follow(op, wish)

    def _note_view(self, op: TensorOp) -> bool:
        if op.binds or op.runtime_operands:
            return False
        data, result = op.inputs[0], op.results[0]
        view = self.values.view_of(data)
        if isinstance(op.spec, Transpose):
            view = view.transposed(op.spec.permutation(len(view.shape)))
        else:
            view = view.reshaped(tensor_type(result).shape)
        if view is None:
            return False
        self.values.views[result] = view
        if data in self.stale:
            self.stale.add(result)
        return True

    # Following a transpose

    def _follow_operand(self, op: TensorOp) -> bool:
        """Work in the order that an operand has, unless that takes more transposes."""
        for value in filter(self.stale.__contains__, op.inputs):
            axes = self.values.view_of(value).free_transpose()
            if not _moves(axes) or self._cost(op, axes) > self._cost(op, tuple(sorted(axes))):
                continue
            if self._follow(op, axes):
                return True
        return False

    def _cost(self, op: TensorOp, axes: Axes) -> int:
        """How many operands would have to be reordered as the program runs."""
        if (relayout := relayout_of(op, axes)) is None:
            return len(op.inputs)
        count = 0
        for value, moved in zip(op.inputs, relayout.operands):
            view = self.values.view_of(value)
            if moved is not None:
                view = view.transposed(moved)
                count += view is None or not self.values.is_free(view)
        return count

    def _follow(self, op: TensorOp, axes: Axes) -> bool:
        relayout = self.plan.following(op, axes)
        return relayout is not None and self._apply(op, relayout)

    def _apply(self, op: TensorOp, relayout: Relayout) -> bool:
        inputs = []
        for index, value in enumerate(op.inputs):
            axes = relayout.of_operand(index)
            view = self.values.transposed(value, axes) if _moves(axes) else None
            inputs.append(self._build(value, view, op) if view else self._current(value, op))
        for index, new in enumerate(self.values.restate(op, relayout.spec, *inputs)):
            axes = relayout.of_result(index)
            back = self.values.transposed(new, inverse(axes)) if _moves(axes) else View.of(new)
            self._stand_for(op.results[index], back)
        return True

    # Following any order

    def _on_source(self, op: TensorOp) -> bool:
        """An op on each element of one tensor does not care how the elements lie."""
        data, *others = op.inputs
        view = self.values.view_of(data)
        if data not in self.stale or view.keeps_order or not _ignores_order(op):
            return False
        source = view.source
        if op.definition is Quantize and self.values.dequantize_of(source):
            source = self._build(data, View.of(source).reshaped(view.shape), op)  # still a unit
        inputs = [source, *(self._current(each, op) for each in others)]
        for old, new in zip(op.results, self.values.restate(op, op.spec, *inputs)):
            self._stand_for(old, view._replace(source=new))
        return True

    def _drop_requantize(self, op: TensorOp) -> bool:
        """Bytes that are dequantised, moved and quantised alike are only moved."""
        view = self.values.view_of(op.inputs[0])
        codes = restored_bytes(op, view.source)
        if codes is None or not self.values.dequantize_of(view.source):
            return False
        self._stand_for(op.results[0], view._replace(source=codes))
        return True

    def _absorb(self, op: TensorOp) -> bool:
        """A product over an axis whose elements are in another order takes a weight in that one."""
        if (axis := _contracted_axis(op)) is None or not self.values.is_weight(op.inputs[1]):
            return False
        data, weight, *others = op.inputs
        view, shape = self.values.view_of(data), tensor_type(weight).shape
        if view.keeps_order or (found := view.grouped()) is None:
            return False
        pieces, (*rows, last) = found
        if [*sum(rows, ()), *sorted(last)] != list(range(len(pieces))):
            return False
        if view.shape[-1] != shape[axis]:  # they are equal only by a guard
            return False
        split = replace_dims(shape, axis, *(pieces[piece] for piece in last))
        moved = [axis + last.index(piece) for piece in sorted(last)]
        axes = (0, *moved) if axis else (*moved, len(moved))
        if (weights := self.values.view_of(weight).reshaped(split).transposed(axes)) is None:
            return False
        op.operands[0] = self._build(data, View.of(view.source).reshaped(view.shape), op)
        op.operands[1] = self._build(weight, weights.reshaped(shape), op)
        for index, value in enumerate(others, 2):
            op.operands[index] = self._current(value, op)
        self.rewriter.notify_op_modified(op)
        return True

    # Values

    def _stand_for(self, old: SSAValue, view: View) -> None:
        self.values.views[old] = view
        self.stale.add(old)

    def _current(self, value: SSAValue, reader: Operation) -> SSAValue:
        is_stale = value in self.stale
        return self._build(value, self.values.view_of(value), reader) if is_stale else value

    def _build(self, value: SSAValue, view: View, reader: Operation) -> SSAValue:
        """Build the view. It gets the location of the value's op, or else of its reader."""
        named = value.owner if isinstance(value.owner, TensorOp) else reader
        self.values.builder.location = named.location
        ends_unit = isinstance(reader, TensorOp) and reader.definition is Quantize
        return self.values.build(view, on_integers=not ends_unit)


def _ignores_order(op: TensorOp) -> bool:
    data, *others = map(tensor_type, op.inputs)
    if op.definition.fusion > Fusion.BROADCAST or data.rank < 2 or any(t.rank > 1 for t in others):
        return False
    axes = (*range(1, data.rank), 0)  # it moves every axis
    found = relayout_of(op, axes)
    keeps_shape = all(tensor_type(result).shape == data.shape for result in op.results)
    return bool(found and found.spec == op.spec and not any(found.operands[1:]) and keeps_shape)


def _contracted_axis(op: TensorOp) -> int | None:
    """The axis of a matrix that the last axis of the op's data is multiplied with."""
    spec = op.spec
    if not isinstance(spec, MatrixProduct | QuantizedMatmul) or tensor_type(op.inputs[1]).rank != 2:
        return None
    if isinstance(spec, MatrixProduct):
        return None if spec.transposes[0] else int(spec.transposes[1])
    of_data, of_weight = map(tensor_type, op.inputs[2:])
    return 0 if of_data.size == 1 and of_weight.rank < 2 else None


@dataclass
class _ConvertFunction(RewritePattern):
    offer: Offer

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if not isinstance(op, FuncOp) or not is_open(op):
            return
        ops = list(op.body.walk())
        if (plan := _Plan(ops, self.offer)).converted:
            builder = Builder(op.body.block, on_insert=rewriter.handle_operation_insertion)
            conversion = _Conversion(plan, builder, rewriter)
            for each in ops:
                conversion.visit(each)
            rewriter.has_done_action = True


def use_layout(module: ModuleOp, offer: Offer) -> bool:
    """The step of `legalize`."""
    if offer.target.layout is None or not rewrite_functions(_ConvertFunction(offer), module):
        return False
    remove_dead_code(module)
    return True


@dataclass(frozen=True)
class ConvertLayout(RelayPass):
    """Convert the ops on images to NHWC or NCHW: `convert-layout{layout=NHWC}`.

    Without `layout`, each target that has one gets its ops in it. If none has, it is NHWC.
    """

    name = "convert-layout"

    layout: str = ""
    targets: tuple[Target, ...] = ()

    def run(self, module: ModuleOp) -> None:
        if self.layout not in ("", "NHWC", "NCHW"):
            raise Error(f"convert-layout: 'layout' must be NHWC or NCHW, got {self.layout!r}")
        targets = self.targets
        if self.layout or not any(target.layout for target in targets):
            targets = (Target("all", ["*"], layout=self.layout or "NHWC"),)
        for rank, target in enumerate(targets):
            use_layout(module, Offer(module, target, targets[:rank]))
