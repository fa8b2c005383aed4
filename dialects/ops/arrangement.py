"""Ops that stack, repeat and reverse tensors."""

import numpy as np

from xrelay.dialects.decomposition import Ops, Term
from xrelay.dialects.definition import Example, Fusion, Operand
from xrelay.dialects.dtypes import Array
from xrelay.dialects.ir.shape_rules import ShapeRules, normalize_axis, replace_dims
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.layouts import along_axis
from xrelay.dialects.ops.movement import Movement, check_repeats
from xrelay.dialects.ops.reshape import Reshape


class Stack(Movement, name="stack"):
    """Join tensors of one shape along a new axis."""

    operands = (Operand("data", variadic=True),)
    examples = (
        Example("f32[n, 3]", "f32[n, 3]", axis=-1, result="f32[n, 3, 2]"),
        Example("i32[]", result="i32[1]"),
        Example("f32[2]", "f32[3]", error="one shape"),
    )
    axis: int = 0

    def infer(self, rules: ShapeRules, first: TensorType, *others: TensorType) -> TensorType:
        axis, shape = normalize_axis(self.axis, first.rank + 1), first.shape
        for other in others:
            shape = rules.equal_shapes(shape, other.shape, "the tensors have one shape")
        return first.with_shape((*shape[:axis], 1 + len(others), *shape[axis:]))

    def compute(self, *data: Array) -> Array:
        return np.stack(data, self.axis)

    def decompose(self, relay: Ops, *data: Term) -> Term:
        return relay.concatenate([relay.expand_dims(each, self.axis) for each in data], self.axis)


class Repeat(Movement, name="repeat", fusion=Fusion.BROADCAST):
    """Each element `repeats` times in a row, along `axis` or in the flattened data."""

    examples = (
        Example("f32[n, 3]", repeats=2, axis=0, result="f32[2*n, 3]"),
        Example("f32[n, 3]", repeats=2, result="f32[6*n]"),
        Example("f32[n]", repeats=-1, axis=0, error="not negative"),
    )
    repeats: int
    axis: int | None = None
    follow_layout = along_axis

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        rules.at_most(0, self.repeats, "'repeats' is not negative")
        shape = (data.size,) if self.axis is None else data.shape
        axis = normalize_axis(self.axis or 0, len(shape))
        return data.with_shape(replace_dims(shape, axis, shape[axis] * self.repeats))

    def compute(self, data: Array) -> Array:
        check_repeats(data, self.repeats)
        return np.repeat(data, self.repeats, self.axis)

    def decompose(self, relay: Ops, data: Term) -> Term:
        data = data.reshape((data.size,)) if self.axis is None else data
        axis = (self.axis or 0) % data.rank
        size, spread = data.shape[axis], relay.expand_dims(data, axis + 1)
        copies = relay.broadcast_to(spread, replace_dims(data.shape, axis, size, self.repeats))
        return copies.reshape(replace_dims(data.shape, axis, size * self.repeats))


class Reverse(Movement, name="reverse"):
    """The elements along `axis` in reverse order."""

    examples = (Example("f32[n, 3]", axis=-1, result="f32[n, 3]"),)
    axis: int
    follow_layout = along_axis

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        normalize_axis(self.axis, data.rank)
        return data

    def compute(self, data: Array) -> Array:
        return np.flip(data, self.axis)

    def decompose(self, relay: Ops, data: Term) -> Term:
        return relay.strided_slice(data, begin=-1, end=-(2**63), strides=-1, axes=self.axis)


class ReverseReshape(Reshape, name="contrib_reverse_reshape"):
    """`reshape`, reading the dims and `newshape` from the right."""

    examples = (Example("f32[a, b, c]", newshape=(-1, 0), result="f32[a*b, c]"),)
    reverse = True
