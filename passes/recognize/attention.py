"""The ways in which exporters spell attention: a product, a softmax and another product."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import partial

from xdsl.ir import SSAValue

from xrelay.dialects import dims
from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.dims import Shape
from xrelay.dialects.ir.shape_rules import pad_rank
from xrelay.dialects.ir.tensor_op import TensorOp, spec_of
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops.attention import Attention
from xrelay.dialects.ops.elementwise import Exp, Multiply, NotEqual, Where
from xrelay.dialects.ops.linalg import Einsum
from xrelay.dialects.ops.matmul import MatrixProduct
from xrelay.dialects.ops.movement import BroadcastTo, Transpose
from xrelay.dialects.ops.normalization import Softmax
from xrelay.dialects.ops.reduce import AnyOf
from xrelay.passes.neighbours import producer
from xrelay.passes.recognize.scores import gather, is_causal_mask, may_hide_all
from xrelay.passes.recognize.softmax import softmax_axis, softmax_of
from xrelay.passes.recognize.spelling import (
    Spelling,
    any_op,
    folded,
    near,
    number,
    perhaps_reshaped,
    reshaped,
    scalar,
    shape_of,
    views,
)
from xrelay.patterns import Match, Matcher, Pattern, is_op, wildcard


def _product(left: Pattern, right: Pattern) -> Pattern:
    return any_op("nn.matmul nn.batch_matmul")(left, right)


def _scaled_and_masked(inner: Pattern, most_ops: int) -> Pattern:
    for _ in range(most_ops):
        inner = (
            inner
            | any_op("add subtract multiply divide maximum")(inner, wildcard())
            | is_op("where")(wildcard(), inner, wildcard())
            | is_op("where")(wildcard(), wildcard(), inner)
            | any_op("tanh reshape")(inner)
        )
    return inner


def _any_softmax(scores: Pattern) -> Pattern:
    powers = is_op("exp")(is_op("subtract")(scores, is_op("max")(scores)) | scores)
    return is_op("nn.softmax")(scores) | is_op("divide")(powers, is_op("sum")(powers))


_SCORES = _scaled_and_masked(_product(wildcard("queries"), wildcard("keys")), 5)
ANY_ATTENTION = Matcher(_product(_scaled_and_masked(_any_softmax(_SCORES), 2), wildcard("values")))
"""Attention with any scaling and masking, even what `nn.attention` cannot state. A back end that
computes the ops as they are can fuse a match into one kernel."""


def _attention() -> Pattern:
    def scaled(x: Pattern) -> Pattern:
        return x * number("factor") | x / number("divisor") | x

    def product(left: Pattern, right: Pattern) -> Pattern:
        return any_op("nn.matmul nn.batch_matmul einsum")(left, right)

    right = wildcard("right")
    turned = is_op("transpose")(scaled(right)).named("turned")
    first = product(scaled(wildcard("left")), scaled(turned | right)).named("product")
    weights = softmax_of(_scaled_and_masked(first, 7).named("scores"))
    cleaned = is_op("where")(is_op("isnan")(weights), near(0), weights).named("cleaned")
    return product(perhaps_reshaped(cleaned | weights), wildcard("values"))


def _transposed(builder: Builder, value: SSAValue, order: Sequence[int]) -> SSAValue:
    """The value, transposed. An earlier transpose is merged in, even across a reshape."""
    shape, (*_, source) = shape_of(value), views(value)
    if list(order) == sorted(order):
        return value
    if op := producer(source, Transpose):
        first = op.spec_as(Transpose).permutation(len(shape_of(source)))
        if source is value:
            return _transposed(builder, op.inputs[0], [first[axis] for axis in order])
        if list(order) == _swap(value) and shape_of(source)[-2:] == shape[-2:]:
            swapped = _transposed(builder, source, _swap(source))
            return reshaped(builder, swapped, tuple(shape[axis] for axis in order))
    return folded(builder, Transpose(axes=tuple(order)), value)


def _swap(value: SSAValue) -> list[int]:
    rank = len(shape_of(value))
    return [*range(rank - 2), rank - 1, rank - 2]


def _letters(op: TensorOp) -> list[str]:
    """A letter for each axis of an einsum's operands and result, with any ellipsis spelled out."""
    terms, output = op.spec_as(Einsum).terms()
    return [
        term.replace(".", "".join(map(chr, range(len(shape_of(value)) - len(term) + 1))))
        for term, value in zip((*terms, output), (*op.inputs, *op.results))
    ]


def _order(letters: str, wanted: str) -> list[int] | None:
    is_permutation = sorted(letters) == sorted(set(wanted)) and len(letters) == len(wanted)
    return [letters.index(each) for each in wanted] if is_permutation else None


def _queries_and_keys(found: Match, builder: Builder) -> list[SSAValue] | None:
    """The operands of the first product, transposed so that each query and each key is a row."""
    op, left, right = found["product"].owner, found["left"], found["right"]
    if "turned" in found and (turned := spec_of(found["turned"], Transpose)):
        right = _transposed(builder, right, turned.permutation(len(shape_of(right))))
    if spec := spec_of(op, MatrixProduct):
        keys = right if spec.transposes[1] else _transposed(builder, right, _swap(right))
        return None if spec.transposes[0] else [left, keys]
    *terms, out = _letters(op)
    depth = "".join(set(terms[0]) - set(out))
    pairs = sorted(zip(terms, (left, right)), key=lambda pair: out[-1] in pair[0])
    orders = [_order(term, out[:-2] + row + depth) for (term, _), row in zip(pairs, out[-2:])]
    if len(depth) != 1 or None in orders:
        return None
    return [_transposed(builder, value, order or ()) for (_, value), order in zip(pairs, orders)]


def _orders_of_values(op: TensorOp) -> tuple[list[int], list[int]] | None:
    """The transposes of the values and of the result by which the last op is a plain product."""
    if spec := spec_of(op, MatrixProduct):
        return None if any(spec.transposes) else ([], [])
    weights, values, out = _letters(op)
    batch, size = weights[:-2], "".join(set(values) - set(weights))
    before = _order(values, batch + weights[-1] + size)
    after = _order(batch + weights[-2] + size, out)
    return (before, after) if before and after and len(size) == 1 else None


def _unrepeated(value: SSAValue) -> SSAValue:
    """The heads of keys or values, before each was repeated for its group of query heads."""
    *_, source = views(value)
    shape, wide = shape_of(value), shape_of(source)
    if (op := producer(source, BroadcastTo)) and len(wide) == 5:
        narrow = (*wide[:2], 1, *wide[3:])
        if shape_of(op.inputs[0]) == narrow and shape == (wide[0], wide[1] * wide[2], *wide[3:]):
            heads = (*wide[:2], *wide[3:])
            return next((v for v in views(op.inputs[0]) if shape_of(v) == heads), value)
    return value


def _with_heads(
    builder: Builder, operands: Sequence[SSAValue], products: Sequence[Shape], lead: Shape
) -> list[SSAValue] | None:
    """The queries, keys and values, reshaped to the batch and heads in `lead`.

    `products` has, for each of them, the shape of the scores that it makes or is multiplied by.
    """
    inputs: list[SSAValue] = []
    for value, product in zip(operands, products):
        own = pad_rank(shape_of(value), len(product))
        if own[:-2] == product[:-2]:
            inputs.append(reshaped(builder, value, (*lead, *own[-2:])))
        elif inputs and product[:-2] == lead and own[:-2] == (lead[0], 1):
            inputs.append(reshaped(builder, value, own))
        else:
            return None
    for keys, values in (map(_unrepeated, inputs[1:]), inputs[1:]):
        if shape_of(keys)[:3] == shape_of(values)[:3]:
            is_as_deep = shape_of(keys)[3] == shape_of(inputs[0])[3]
            return [inputs[0], keys, values] if is_as_deep else None
    return None


def _read(form: Callable[..., SSAValue | None], found: Match, builder: Builder) -> SSAValue | None:
    last, product, scored = found.root, found["product"], found["scores"]
    given = found["left"], found["right"], found["values"], product, last.results[0]
    types = [tensor_type(each) for each in given]
    if min(each.rank for each in types) < 2 or len({each.dtype for each in types}) > 1:
        return None
    shape, weights = shape_of(product), shape_of(last.operands[0])
    if softmax_axis(found, scored) != len(shape_of(scored)) - 1 or weights[-2:] != shape[-2:]:
        return None
    divisor = math.prod(map(scalar, found.all("divisor")))
    scale = math.prod(map(scalar, found.all("factor"))) / (divisor or math.nan)
    assert isinstance(last, TensorOp)
    with _apart(builder):
        scores, orders = gather(builder, product, scored, scale), _orders_of_values(last)
    if not (scores and orders and (operands := _queries_and_keys(found, builder))):
        return None
    # All axes but the last two are batch and heads, grouped as they were for the mask.
    *batch, heads = pad_rank(shape if scores.mask is None else scores.mask_shape, 4)[:-2]
    lead = dims.product(batch), heads
    mask = scores.mask_for((*lead, *shape[-2:]))
    operands.append(_transposed(builder, found["values"], orders[0]))
    inputs = _with_heads(builder, operands, (shape, shape, weights), lead)
    if inputs is None or shape_of(inputs[1])[2] != shape[-1]:
        return None
    spec = Attention(
        scale=scores.scale,
        softcap=scores.softcap,
        zero_if_unseen="cleaned" in found and may_hide_all(mask),
    )
    if (result := form(builder, spec, inputs, mask)) is None:
        return None
    result = reshaped(builder, result, (*weights[:-1], shape_of(result)[-1]))
    return _transposed(builder, result, orders[1])


@contextmanager
def _apart(builder: Builder) -> Iterator[None]:
    """Give the ops on the mask their own location, so that `legalize` can leave them out."""
    location, builder.location = builder.location, copy(builder.location)
    yield
    builder.location = location


def _causal(
    builder: Builder, spec: Attention, inputs: list[SSAValue], mask: SSAValue | None
) -> SSAValue | None:
    fits = is_causal_mask(mask, (shape_of(inputs[0])[2], shape_of(inputs[1])[2]))
    return builder.emit(spec.replace(is_causal=True), *inputs) if fits else None


def _masked(
    builder: Builder, spec: Attention, inputs: list[SSAValue], mask: SSAValue | None
) -> SSAValue:
    return builder.emit(spec, *inputs, *([] if mask is None else [mask]))


def _with_mended_mask(
    builder: Builder, spec: Attention, inputs: list[SSAValue], mask: SSAValue | None
) -> SSAValue | None:
    """For a target without `zero_if_unseen`: a blind query sees all, and is multiplied by 0."""
    if mask is None or not spec.zero_if_unseen or not shape_of(mask):
        return None
    with _apart(builder):
        zero, one, hidden = (
            builder.constant(x, tensor_type(mask).dtype) for x in (0, 1, -math.inf)
        )
        seen = folded(builder, NotEqual(), mask, hidden)
        sees = folded(builder, AnyOf(axis=(-1,), keepdims=True), seen)
        mended, counts = (folded(builder, Where(), sees, each, zero) for each in (mask, one))
    result = builder.emit(spec.replace(zero_if_unseen=False), *inputs, mended)
    return builder.emit(Multiply(), result, counts)


_FORMS = (_causal, _masked, _with_mended_mask)

SPELLINGS = (
    Spelling(_attention, (Softmax, Exp), [(Attention, partial(_read, form)) for form in _FORMS]),
)
