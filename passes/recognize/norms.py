"""The ways in which exporters spell layer, RMS, group and instance norm.

Each standardises `x` over some axes, perhaps between reshapes, and then scales and shifts it. Which
norm that is follows from those axes, and from the axis along which gamma and beta lie.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from xdsl.ir import SSAValue

from xrelay.dialects import dims
from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.definition import OpDef
from xrelay.dialects.dims import Dim, Shape
from xrelay.dialects.ir.core import constant_array
from xrelay.dialects.ir.shape_rules import pad_rank
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops.creation import Full
from xrelay.dialects.ops.elementwise import Power, Rsqrt, Sqrt
from xrelay.dialects.ops.movement import BroadcastTo
from xrelay.dialects.ops.normalization import (
    BatchNorm,
    BiasAdd,
    GroupNorm,
    InstanceNorm,
    LayerNorm,
    Normalization,
    RmsNorm,
)
from xrelay.passes.neighbours import producer
from xrelay.passes.recognize.spelling import (
    Spelling,
    folded,
    is_near,
    near,
    negated,
    number,
    perhaps_reshaped,
    reshape_of,
    reshaped,
    scalar,
    shape_of,
    squared,
    views,
)
from xrelay.passes.recognize.statistics import (
    Axes,
    common_axes,
    long_axes,
    reduced_axes,
    spread,
)
from xrelay.patterns import Match, Pattern, is_op, wildcard

# Patterns


def _is_parameter(value: SSAValue) -> bool:
    return any(
        constant_array(each) is not None or len(shape_of(each)) == 1 for each in views(value)
    )


def _filled(wanted: float) -> Pattern:
    def fits(value: SSAValue) -> bool:
        if op := producer(value, Full, BroadcastTo):
            value = op.inputs[0]
        array = constant_array(value)
        return array is not None and bool((array == wanted).all())

    return wildcard().where(fits)


_X = wildcard("x")
_GAMMA, _BETA = (wildcard(name).where(_is_parameter) for name in ("gamma", "beta"))


def _mean(x: Pattern) -> Pattern:
    total = perhaps_reshaped(is_op("sum")(x))
    divided = (total / number()).where(partial(_counts, 1))
    multiplied = (total * number()).where(partial(_counts, -1))
    return is_op("mean")(x) | is_op("nn.global_avg_pool2d")(x) | divided | multiplied


def _counts(power: int, mean: SSAValue) -> bool:
    """Whether a sum's factor or divisor is this power of the number of its terms."""
    assert isinstance(mean.owner, TensorOp)
    total, factor = sorted(mean.owner.inputs, key=lambda each: constant_array(each) is not None)
    *_, total = views(total)
    if not (op := producer(total)) or (axes := reduced_axes(op)) is None:
        return False
    count = dims.product(shape_of(op.inputs[0])[axis] for axis in axes)
    return isinstance(count, int) and count > 0 and is_near(scalar(factor), count**power, factor)


def _variance() -> Pattern:
    mean = spread(_mean(_X))
    deviation = (_X - mean | mean - _X).optional(is_op("abs"))
    by_squares = _mean(squared(_X)) - squared(_mean(_X))
    clamped = is_op("maximum")(by_squares, near(0)) | is_op("nn.relu")(by_squares)
    whole = (is_op("variance")(_X) | is_op("variance")(_X, mean)).has_attr(unbiased=False)
    return _mean(squared(deviation) | (_X - mean) * (_X - mean)) | by_squares | clamped | whole


def _root_and_inverse(mean_square: Pattern) -> tuple[Pattern, Pattern]:
    raised = perhaps_reshaped(mean_square).optional(lambda x: x + number("epsilon"))
    root = is_op("sqrt")(raised) | is_op("power")(raised, near(0.5))
    inverse = is_op("rsqrt")(raised) | near(1) / root | is_op("power")(raised, near(-0.5))
    return spread(root), spread(inverse)


def _scaled(top: Pattern, root: Pattern, inverse: Pattern, *others: Pattern) -> Pattern:
    """`top / root`, or one of the `others`, and perhaps gamma as a factor at any point."""
    plain = top * inverse | top / root
    for other in others:
        plain |= other
    early = top * (inverse * _GAMMA) | top * _GAMMA * inverse | top * _GAMMA / root
    return (reshape_of(plain).named("view") | plain).optional(lambda x: x * _GAMMA) | early


def _centered_norm() -> Pattern:
    mean, (root, inverse) = spread(_mean(_X)), _root_and_inverse(_variance())
    # tf2onnx gives a batch norm the statistics of its own data.
    statistics = perhaps_reshaped(_mean(_X)), perhaps_reshaped(_variance())
    by_batch_norm = is_op("nn.batch_norm")(_X, _filled(1), _filled(0), *statistics).named("op")
    scaled = _scaled(_X - mean, root, inverse, by_batch_norm)
    # TensorFlow folds everything into one factor and one term.
    factor = inverse.optional(lambda x: x * _GAMMA)
    offset = negated(mean) * factor | negated(mean * factor)
    term = _BETA - mean * factor | offset.optional(lambda x: x + _BETA)
    return perhaps_reshaped(_shifted(scaled) | _X * factor + term)


def _shifted(x: Pattern) -> Pattern:
    return x + _BETA | is_op("nn.bias_add")(x, _BETA).named("bias_add") | x


def _grouped_instance_norm() -> Pattern:
    """As PyTorch exports a group norm, and as ours is imported."""
    plain = is_op("nn.instance_norm")(_X, _filled(1), _filled(0)).named("op")
    return _shifted(reshape_of(plain).named("view").optional(lambda x: x * _GAMMA))


def _rms_norm() -> Pattern:
    return _scaled(_X, *_root_and_inverse(_mean(squared(_X))))


# Reading a match


class _Form(NamedTuple):
    """A large op that standardises as the match does, if it gets `x` in this shape."""

    shape: Shape
    axis: int
    attributes: dict[str, int] = {}  # noqa: RUF012


Forms = Callable[[SSAValue, Axes, Shape], Iterator[_Form]]
"""The forms of one norm, for `x`, its reduced axes and the result's shape."""


def _rows(x: SSAValue, axes: Axes, result: Shape) -> Iterator[_Form]:
    """The norm along one axis of the result, if `x` has that shape or is a reshape of it."""
    shape = shape_of(x)
    row = dims.product(shape[axis] for axis in axes), dims.product(shape[axes[-1] + 1 :])
    if _are_neighbours(shape, axes) and result in map(shape_of, views(x)):
        for axis, dim in enumerate(result):
            if (dim, dims.product(result[axis + 1 :])) == row:
                yield _Form(result, axis)


def _merged_rows(x: SSAValue, axes: Axes, result: Shape) -> Iterator[_Form]:
    shape, first, end = shape_of(x), axes[0], axes[-1] + 1
    if len(axes) > 1 and _are_neighbours(shape, axes) and result == shape:
        yield _Form((*shape[:first], dims.product(shape[first:end]), *shape[end:]), first)


def _are_neighbours(shape: Shape, axes: Axes) -> bool:
    return axes == long_axes(shape, range(axes[0], axes[-1] + 1))


def _instances(x: SSAValue, axes: Axes, result: Shape) -> Iterator[_Form]:
    shape = shape_of(x)
    if len(shape) > 2 and result == shape:
        yield from (_Form(shape, axis) for axis in _channel_axes(shape, axes))


def _channel_axes(shape: Shape, axes: Axes) -> Iterator[int]:
    """Each axis that, beside the first, may be the only one that is not reduced."""
    for axis in range(1, len(shape)):
        if axes == tuple(each for each in long_axes(shape, range(1, len(shape))) if each != axis):
            yield axis


def _groups(x: SSAValue, axes: Axes, result: Shape) -> Iterator[_Form]:
    """`x` is a tensor of the result's shape, with its channels split into groups."""
    shape = shape_of(x)
    if result[:1] != shape[:1] or result not in map(shape_of, list(views(x))[1:]):
        return
    for split in _channel_axes(shape, axes):
        groups, before = shape[split], dims.product(shape[:split])
        for axis, dim in enumerate(result[1:], 1):
            is_whole = isinstance(dim, int) and dims.product(result[:axis]) == before
            if is_whole and isinstance(groups, int) and groups and dim % groups == 0:
                yield _Form(result, axis, {"num_groups": groups})


def _axes_and_epsilon(found: Match) -> tuple[Axes | None, float]:
    x = found["x"]
    if "op" not in found:
        return common_axes(found, x), scalar(found["epsilon"]) if "epsilon" in found else 0.0
    shape, spec = shape_of(x), found["op"].owner.spec_as(Normalization)
    first = 0 if isinstance(spec, BatchNorm) else 1
    others = tuple(each for each in range(first, len(shape)) if each != spec.axis % len(shape))
    axes = long_axes(shape, others)
    fits = isinstance(spec, InstanceNorm) or common_axes(found, x) == axes
    return axes if fits else None, spec.epsilon


def _lies_along(found: Match, name: str, form: _Form) -> bool:
    """Whether gamma or beta is one number, or has one for each place on the form's axis."""
    frame, shape = shape_of(found.get("view") or found["x"]), shape_of(found[name])
    if name == "beta" and "bias_add" in found:
        axis = found["bias_add"].owner.spec_as(BiasAdd).axis % len(frame)
        shape = (*shape, *(1,) * (len(frame) - 1 - axis))
    shape = pad_rank(shape, len(frame))
    if len(shape) > len(frame) or not (axes := long_axes(shape, range(len(shape)))):
        return len(shape) == len(frame)
    first, end = axes[0], axes[-1] + 1
    wanted = form.shape[form.axis], dims.product(form.shape[form.axis + 1 :])
    row = dims.product(frame[first:end]), dims.product(frame[end:])
    return shape[first:end] == frame[first:end] and row == wanted


def _vector(found: Match, name: str, length: Dim, builder: Builder) -> SSAValue:
    """Gamma or beta as a vector, also where the match has one number for it, or none."""
    value = found.get(name) or builder.constant(name == "gamma", tensor_type(found["x"]).dtype)
    if tensor_type(value).size == 1:
        return folded(builder, Full(shape=(length,)), reshaped(builder, value, ()))
    return reshaped(builder, value, (length,))


def _read(kind: type[OpDef], forms: Forms, found: Match, builder: Builder) -> SSAValue | None:
    x, result = found["x"], shape_of(found.root.results[0])
    axes, epsilon = _axes_and_epsilon(found)
    names = ["gamma"] if kind is RmsNorm else ["gamma", "beta"]
    for form in forms(x, axes, result) if axes else ():
        if all(_lies_along(found, name, form) for name in names if name in found):
            vectors = [_vector(found, name, form.shape[form.axis], builder) for name in names]
            axis = -1 if form.axis == len(form.shape) - 1 else form.axis
            spec = kind(axis=axis, epsilon=epsilon, **form.attributes)
            norm = builder.emit(spec, reshaped(builder, x, form.shape), *vectors)
            return reshaped(builder, norm, result)
    return None


def _spelling(
    pattern: Callable[[], Pattern],
    clues: tuple[type[OpDef], ...],
    *readings: tuple[type[OpDef], Forms],
) -> Spelling:
    return Spelling(pattern, clues, [(kind, partial(_read, kind, of)) for kind, of in readings])


_ROOTS = (Sqrt, Rsqrt, Power)

SPELLINGS = (
    _spelling(_grouped_instance_norm, (InstanceNorm,), (GroupNorm, _groups)),
    _spelling(
        _centered_norm,
        (*_ROOTS, BatchNorm),
        (LayerNorm, _rows),
        (GroupNorm, _groups),
        (InstanceNorm, _instances),
        (LayerNorm, _merged_rows),
    ),
    _spelling(_rms_norm, _ROOTS, (RmsNorm, _rows), (RmsNorm, _merged_rows)),
)
