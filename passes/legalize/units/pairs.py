"""Puts in the quantise and dequantise ops that a quantiser may leave out, as they change nothing.

For an op `f` that only moves data or picks by order, and one quantisation:

    f(dq(x)) = dq(q(f(dq(x))))      forward: its results are among its operands
    q(f(x)) = q(f(dq(q(x))))        backward: rounding keeps the order
"""

from dataclasses import dataclass

import numpy as np
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint

from xrelay.analysis.quantized import (
    ACTIVATIONS,
    DEQUANTIZE,
    QUANTIZE,
    Quantization,
    comes_from_integers,
    is_float,
    may_select,
    parameters_of,
    selected_operands,
    sole_reader,
)
from xrelay.dialects import dims
from xrelay.dialects.builder.driver import RootedPattern
from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.dtypes import extremes, numpy_dtype
from xrelay.dialects.ir.core import constant_array
from xrelay.dialects.ir.tensor_op import TensorOp, op_class
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops.elementwise import Clip, Relu
from xrelay.dialects.ops.padding import Pad
from xrelay.dialects.ops.pooling import MaxPool
from xrelay.dialects.ops.quantization import Dequantize, Quantize
from xrelay.dialects.ops.reduce import Reduction
from xrelay.passes.legalize.offer import Offer
from xrelay.passes.neighbours import readers_of
from xrelay.passes.quantized_ops import dequantize, quantize, rebuilt
from xrelay.passes.rewriting import Replacement, Rule, RuleSet, rule


@dataclass
class SplitDequantize(RootedPattern):
    """Gives each reader of a dequantise its own, so that the two can go into one unit."""

    offer: Offer

    def takes(self, kind: type[Operation]) -> bool:
        return kind is op_class(Dequantize)

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if op.name != DEQUANTIZE:
            return
        (shared,) = op.results
        for reader in dict.fromkeys(use.operation for use in shared.uses):
            if reader.parent is op.parent and sole_reader(shared) is reader:
                return
            if isinstance(reader, TensorOp) and all(map(self.offer.is_open, (op, reader))):
                own = rewriter.insert(op.clone(), InsertPoint.before(reader)).results[0]
                reader.operands = [own if each is shared else each for each in reader.operands]
                rewriter.notify_op_modified(reader)
                if shared.first_use is None:
                    rewriter.erase(op)


def forward_rules(offer: Offer) -> Rule:
    @rule(Relu, *filter(may_select, offer.present))
    def add_pair_after(op: TensorOp, builder: Builder) -> Replacement:
        if not (operands := ordered_operands(op)):
            return None
        how, *others = (_pair_at(each.owner, DEQUANTIZE) for each in operands)
        if how is None or any(other != how for other in others) or not stays_on_grid(op, how):
            return None
        readers = readers_of(op)
        if all(each.name == QUANTIZE for each in readers) or not offer.is_open(op):
            return None
        if not any(isinstance(x, TensorOp) and _is_wanted(offer, x) for x in (op, *readers)):
            return None
        return [_through_pair(builder, each, how) for each in rebuilt(builder, op, {})]

    return add_pair_after


def _is_wanted(offer: Offer, op: TensorOp) -> bool:
    return bool(ordered_operands(op)) or offer.takes(op)


def backward_rules(offer: Offer) -> RuleSet:
    @rule(Relu, *filter(may_select, offer.present))
    def add_pair_before(op: TensorOp, builder: Builder) -> Replacement:
        if not (operands := ordered_operands(op)) or len(op.results) > 1:
            return None
        how = _pair_at(sole_reader(op.results[0]), QUANTIZE)
        bare = [each for each in operands if getattr(each.owner, "name", "") != DEQUANTIZE]
        if how is None or not bare or not offer.is_open(op):
            return None
        if not comes_from_integers(op.results[0]):
            return None
        if op.name in ACTIVATIONS and offer.takes(op) and not _is_movement(bare[0].owner):
            return None  # it ends a unit
        if op.name in ACTIVATIONS and _saturates_alike(op, how):
            return bare[0]
        return rebuilt(builder, op, {each: _through_pair(builder, each, how) for each in bare})

    @rule(Quantize)
    def share_quantize(op: TensorOp, builder: Builder) -> Replacement:
        """A value that is quantised alike for each reader is quantised once, where it is made."""
        data = op.inputs[0]
        if data.has_one_use() or (how := _pair_at(op, QUANTIZE)) is None:
            return None
        readers = [use.operation for use in data.uses]
        alike = all(x.parent is op.parent and _pair_at(x, QUANTIZE) == how for x in readers)
        if not alike or not all(map(offer.is_open, readers)):
            return None
        return next((x.results for x in readers if x is not op and x.is_before_in_block(op)), None)

    return RuleSet((add_pair_before, share_quantize))


def _is_movement(op: object) -> bool:
    return isinstance(op, TensorOp) and op.name not in ACTIVATIONS and bool(selected_operands(op))


def ordered_operands(op: TensorOp) -> list[SSAValue]:
    if not op.inputs or not is_float(op.inputs[0]) or op.binds:
        return []
    return list(op.inputs) if isinstance(op.spec, Relu) else selected_operands(op)


def _through_pair(builder: Builder, value: SSAValue, how: Quantization) -> SSAValue:
    return dequantize(builder, quantize(builder, value, how), how)


def _pair_at(op: object, name: str) -> Quantization | None:
    """The op's quantisation, if it is of float32 to int8, and a pair with it changes no integer."""
    if not isinstance(op, TensorOp) or op.name != name or (how := parameters_of(op)) is None:
        return None
    real = op.inputs[0] if name == QUANTIZE else op.results[0]
    dtypes = {tensor_type(real).dtype, how.scale.dtype.name, getattr(op.spec, "precision", "")}
    is_plain = getattr(op.spec, "ties", "even") == "even"
    is_plain &= how.dtype == "int8" and how.axis is None and dtypes <= {"float32", ""}
    is_tame = is_plain and 1e-30 < how.scale < 1e30 and how.zero_point in range(-128, 128)
    return how if is_tame else None


def clip_limits(op: TensorOp) -> list[float]:
    return op.spec.limits("float32") if isinstance(op.spec, Clip) else [0, np.inf]


def _saturates_alike(op: TensorOp, how: Quantization) -> bool:
    """Whether quantising clips at least as much as this relu or clip does."""
    limits = np.array(clip_limits(op), np.float32)
    return Quantize().compute(limits, how.scale, how.zero_point).tolist() == [-128, 127]


def stays_on_grid(op: TensorOp, how: Quantization) -> bool:
    """Whether each number that the op adds of its own, such as padding, has an integer."""
    spec, shape = op.spec, tensor_type(op.inputs[0]).shape
    least, most = extremes(numpy_dtype(how.dtype))
    grid = Dequantize().compute(np.arange(int(least), int(most) + 1), how.scale, how.zero_point)
    if isinstance(spec, Clip):
        return bool(np.isin(spec.compute(grid), grid).all())
    if isinstance(spec, Pad) and len(op.inputs) > 1:
        filler = constant_array(op.inputs[1])
        return filler is not None and filler in grid
    if isinstance(spec, MaxPool):
        return not spec.may_miss_data(shape)
    is_reduction = isinstance(spec, Reduction) or op.name == "relay.nn.global_max_pool2d"
    return not is_reduction or all(dims.proves_le(1, dim) for dim in shape)
