"""Builds a spelling in front of an op, on trial. What can be done to weights is done at once."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import numpy as np
from xdsl.ir import Operation, OpResult, SSAValue

from xrelay.analysis.quantized import DEQUANTIZE, parameters_of
from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.decomposition import Ops, Term
from xrelay.dialects.definition import OpDef
from xrelay.dialects.dims import Shape, product
from xrelay.dialects.dtypes import Array
from xrelay.dialects.ir.core import ConstantOp
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import TensorType, tensor_type
from xrelay.dialects.ops.elementwise import Negative
from xrelay.dialects.ops.movement import Transpose
from xrelay.dialects.ops.quantization import Dequantize
from xrelay.dialects.ops.reshape import Reshaping
from xrelay.passes.neighbours import producer
from xrelay.passes.simplify.constants import fold_constants


class Draft:
    """Ops that are built in front of `op`. They are taken out again unless they are `kept`."""

    def __init__(self, builder: Builder, op: Operation) -> None:
        self.builder, self.op, self.kept = builder, op, False
        self.built: list[Operation] = []
        self.relay = Ops(self, OpDef(), {})  # no op is the whole, so any may be a part

    def __enter__(self) -> Self:
        builder = self.builder
        self._outer = builder.before, builder.on_insert
        builder.before, builder.on_insert = self.op, self.built.append
        return self

    def __exit__(self, *_: object) -> None:
        self.builder.before, self.builder.on_insert = self._outer
        if not self.kept:
            self.discard()
        elif self.builder.on_insert is not None:
            for op in self.parts:
                self.builder.on_insert(op)

    @property
    def parts(self) -> list[Operation]:
        return [op for op in self.built if op.parent is not None]

    def discard(self) -> None:
        for op in reversed(self.parts):
            erase(op)

    def terms(self, values: Iterable[SSAValue]) -> list[Term]:
        return [self.relay.term(value) for value in values]

    # What `Ops` needs

    def type_of(self, value: SSAValue) -> TensorType:
        return tensor_type(value)

    def constant(self, array: Array) -> SSAValue:
        return self.builder.constant(array)

    def apply(
        self, spec: OpDef, inputs: Sequence[SSAValue], _: Mapping[str, SSAValue] = {}
    ) -> Sequence[SSAValue]:
        if len(inputs) == 1 and is_quantized_weight(inputs[0].owner):
            weight = on_integers(self.relay, spec, self.relay.term(inputs[0]))
            if weight is not None:
                return [weight.value]
        op = self.builder.add(TensorOp.of(spec, inputs))
        folded = fold_constants.rewrite(op, self.builder)
        return folded if isinstance(folded, Sequence) else op.results


def on_integers(relay: Ops, spec: OpDef, term: Term) -> Term | None:
    """Move or negate a dequantised value by doing so to its integers, if that is exact."""
    if not (source := producer(term.value, Dequantize)):
        return None
    (data, scale, zero_point), found = map(relay.term, source.inputs), parameters_of(source)
    if found is None or found.block_size:
        return None
    if isinstance(spec, Negative) and found.dtype in ("int8", "uint8"):
        zero = found.zero_point.astype(found.dtype)
        if not np.array_equal(zero, found.zero_point):
            return None
        flipped = relay.bitwise_not(data), scale, relay.const(~zero)  # ~a - ~b is b - a
        return relay.apply(source.spec, *flipped)
    if not isinstance(spec, Reshaping | Transpose):
        return None
    axis = -1 if found.axis is None else _moved_axis(spec, data.shape, found.axis)
    if axis is None:
        return None
    return relay.apply(source.spec.replace(axis=axis), relay.apply(spec, data), scale, zero_point)


def is_quantized_weight(op: object) -> bool:
    if not isinstance(op, TensorOp) or op.name != DEQUANTIZE:
        return False
    return isinstance(op.operands[0].owner, ConstantOp)


def _moved_axis(spec: Reshaping | Transpose, shape: Shape, axis: int) -> int | None:
    if isinstance(spec, Transpose):
        return spec.permutation(len(shape)).index(axis)
    return same_axis(shape, spec.new_shape(ShapeRules(), shape), axis)


def same_axis(old: Shape, new: Shape, axis: int) -> int | None:
    """The axis that a reshape from `old` to `new` makes of this one, if there is one."""
    place = product(old[:axis]), old[axis]
    return next((a for a, dim in enumerate(new) if (product(new[:a]), dim) == place), None)


def erase(op: Operation) -> None:
    assert op.parent is not None
    op.parent.erase_op(op, safe_erase=False)


def is_unread(op: Operation) -> bool:
    """Whether it is a constant or a tensor op that nothing reads."""
    is_pure = isinstance(op, ConstantOp) or (
        isinstance(op, TensorOp) and not op.definition.stateful
    )
    return is_pure and all(result.first_use is None for result in op.results)


def erase_unread(values: Iterable[SSAValue]) -> None:
    """Erase the ops that give these values, and those before them, as far as nothing reads them."""
    pending = list(values)
    for value in pending:
        if isinstance(value, OpResult) and value.op.parent is not None and is_unread(value.op):
            pending += value.op.operands
            erase(value.op)
