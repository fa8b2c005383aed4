"""Puts spellings in the place of ops, and moves their reshapes out of the way.

A spelling often begins and ends with a reshape, as that of `nn.conv1d` does. These would part an op
from its bias, its activation and its quantisation, which a pattern or a unit needs beside it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from xrelay.analysis.quantized import parameters_of, sole_reader, unit_of
from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.decomposition import Ops, Term
from xrelay.dialects.definition import OpDef
from xrelay.dialects.functions import enclosing_function
from xrelay.dialects.ir.tensor_op import TensorOp, spec_of
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops.convolution import Convolution
from xrelay.dialects.ops.elementwise import Add, Clip, Relu
from xrelay.dialects.ops.movement import Transpose
from xrelay.dialects.ops.normalization import BiasAdd
from xrelay.dialects.ops.padding import Pad
from xrelay.dialects.ops.quantization import Quantize, Scaled
from xrelay.dialects.ops.reshape import Reshape
from xrelay.passes.legalize.drafting import Draft, erase, erase_unread, on_integers, same_axis
from xrelay.passes.legalize.offer import Offer
from xrelay.passes.legalize.search import MOST_TWINS, Search, Values
from xrelay.passes.legalize.twins import relatives_of
from xrelay.passes.legalize.twins.arithmetic import bias_axis
from xrelay.passes.legalize.twins.spelling import is_weight
from xrelay.passes.neighbours import producer, readers_of


class Replacer:
    """Spells ops in those that the target takes alone.

    `hoped` names the ops of a pattern. A spelling may use these too, and must use at least one.
    """

    def __init__(self, offer: Offer, hoped: frozenset[str] = frozenset()) -> None:
        self._offer, self._hoped = offer, hoped
        self._searches: dict[frozenset[str], Search] = {}
        self._builders: dict[FuncOp, Builder] = {}
        self._made: dict[TensorOp, None] = {}
        self._log: list[TensorOp] = []
        self._has_changed = False

    def can_respell(self, op: TensorOp) -> bool:
        with self.drafting(op) as draft:
            values = self._search_for(op).respell(op, draft.builder)
            return values is not None and self._is_of_use(draft)

    def respell(self, op: TensorOp) -> list[TensorOp]:
        """Replace the op by a spelling that is taken, if there is one, and give the new ops."""
        self._log = []
        in_unit = op.parent is not None and unit_of(op) is not None
        find = partial(self._search_for(op).respell, op)
        values = self.replace(op, lambda draft: find(draft.builder), self._is_of_use)
        for part in list(self._log) if in_unit else ():
            if isinstance(part.spec, Reshape | Transpose):
                self.replace(part, partial(self._before_dequantize, part))
        while values is not None and len(values) == 1:
            values = self._sink_reshape(values[0], in_unit)
        return self._log

    def finish(self) -> bool:
        """Merge the new reshapes that have met. True if anything was replaced."""
        for op in list(self._made):
            if op.parent and isinstance(op.spec, Reshape) and self._reshaped(op.inputs[0]):
                self.replace(op, partial(self._attempt, op, _without_reshape))
        return self._has_changed

    @contextmanager
    def drafting(self, op: Operation) -> Iterator[Draft]:
        function, block = enclosing_function(op), op.parent
        assert block is not None
        if (builder := self._builders.get(function)) is None:
            builder = self._builders[function] = Builder(block)
        builder.block, builder.location = block, op.location
        with Draft(builder, op) as draft:
            yield draft

    def replace(
        self,
        op: TensorOp,
        build: Callable[[Draft], Values | None],
        approves: Callable[[Draft], bool] = lambda _: True,
    ) -> Values | None:
        """Replace the op by what `build` gives, and erase what only the op read."""
        if op.parent is None:  # it went with the op before it
            return None
        with self.drafting(op) as draft:
            values = build(draft)
            draft.kept = values is not None and approves(draft)
        if values is None or not draft.kept:
            return None
        parts = [part for part in draft.parts if isinstance(part, TensorOp)]
        self._log += parts
        self._has_changed = True
        self._made.update(dict.fromkeys(parts))
        for old, new in zip(op.results, values):
            old.replace_all_uses_with(new)
        operands = list(op.operands)
        erase(op)
        erase_unread(operands)
        return values

    def _is_of_use(self, draft: Draft) -> bool:
        parts = [op for op in draft.parts if isinstance(op, TensorOp)]
        names = {op.definition.name for op in parts if not isinstance(op.spec, Scaled)}
        if self._offer.target.quantized and sum(map(_computes, parts)) > 1:
            return False  # the values between the parts would have no quantisation
        if self._hoped:
            return not names.isdisjoint(self._hoped)
        readers = readers_of(draft.op)
        # An op that does nothing goes, if it stands in the way of one that the target takes.
        return bool(names) or any(isinstance(x, TensorOp) and self._offer.takes(x) for x in readers)

    def _search_for(self, op: TensorOp) -> Search:
        """The search for the op. If twins lead to a hoped op, it refuses those on the way."""
        kind, hoped = op.definition, self._hoped
        on_the_way: frozenset[str] = frozenset()
        if not hoped.isdisjoint(relatives_of(kind) - {kind.name}):
            on_the_way = relatives_of(kind) - hoped - {Reshape.name} | {kind.name}
        if on_the_way not in self._searches:
            self._searches[on_the_way] = Search(
                lambda part: part.definition.name not in on_the_way and self._accepts(part)
            )
        return self._searches[on_the_way]

    def _accepts(self, part: TensorOp) -> bool:
        return part.definition.name in self._hoped or self._offer.takes_alone(part)

    def _attempt(
        self, op: TensorOp, spell: Callable[..., Term | None], draft: Draft
    ) -> Values | None:
        """Build `spell(relay, *operands)` for the op. Its quantisation ops need not be taken."""
        search = Search(lambda part: isinstance(part.spec, Scaled) or self._accepts(part))
        return search.attempt(op, draft.builder, lambda _, *rest: spell(*rest), MOST_TWINS)

    def _before_dequantize(self, op: TensorOp, draft: Draft) -> Values | None:
        return self._attempt(op, lambda relay, data: on_integers(relay, op.spec, data), draft)

    def _reshaped(self, value: SSAValue) -> SSAValue | None:
        """The operand of the new reshape that gives the value."""
        op = producer(value, Reshape)
        return op.operands[0] if op and op in self._made else None

    def _sink_reshape(self, value: SSAValue, in_unit: bool) -> Values | None:
        """Move a new reshape behind its one reader, if that only finishes the op before it."""
        data, reader = self._reshaped(value), sole_reader(value)
        if data is None or not isinstance(reader, TensorOp) or not self._offer.is_open(reader):
            return None
        if isinstance(reader.spec, Quantize):
            found = parameters_of(reader)
            if not in_unit or found is None or found.axis is not None:
                return None
        elif not isinstance(reader.spec, BiasAdd | Add | Relu | Clip):
            return None
        if tensor_type(reader.results[0]).shape != tensor_type(value).shape:
            return None
        spell = partial(_before_reshape, reader.spec, value, data)
        return self.replace(reader, partial(self._attempt, reader, spell))


def _without_reshape(relay: Ops, data: Term) -> Term:
    return relay.term(data.value.owner.operands[0])


def _computes(op: TensorOp) -> bool:
    if isinstance(op.spec, BiasAdd) and spec_of(op.inputs[0], Convolution):
        return False  # it is added to the sums
    return not (op.definition.moves_data or isinstance(op.spec, Scaled | Pad))


def _before_reshape(
    spec: OpDef, reshaped: SSAValue, data: SSAValue, relay: Ops, *operands: Term
) -> Term | None:
    """The op applied to `data` in the place of `reshaped`, with any bias on the matching axis."""
    inner, shape = relay.term(data), tensor_type(reshaped).shape
    others = [each for each in operands if each.value is not reshaped]
    if len(others) != len(operands) - 1:
        return None
    if not isinstance(spec, Add | BiasAdd):
        return relay.apply(spec, inner, *others) if operands[0].value is reshaped else None
    (bias,) = others
    old = spec.axis % len(shape) if isinstance(spec, BiasAdd) else bias_axis(shape, bias.shape)
    axis = None if old is None or not is_weight(bias) else same_axis(shape, inner.shape, old)
    if axis is None:
        return None
    vector = bias.reshape((bias.size,))
    if isinstance(spec, BiasAdd):
        return relay.nn.bias_add(inner, vector, axis)
    return inner + vector.along(axis, inner.rank)
