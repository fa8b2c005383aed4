"""Determinants, Fourier transforms and mel filters."""

import numpy as np
from xdsl.dialects import math

from xrelay.dialects import dims
from xrelay.dialects.definition import OpDef
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.ops.linalg import Det
from xrelay.dialects.ops.spectral import Fft, MelWeightMatrix
from xrelay.passes.to_linalg.lowering import Code, lowers
from xrelay.passes.to_linalg.scalars import Scalar
from xrelay.passes.to_linalg.tensors import Index, Tensor


@lowers(Det)
def det(code: Code, spec: OpDef, result: TensorType, data: Tensor) -> Tensor:
    """Gaussian elimination, with the largest element of each column as its pivot."""
    data, size = data.widened(), data.shape[-1]

    def eliminated(at: Index, matrix: Tensor, k: Scalar) -> Scalar:
        *batch, row, column = at

        def larger(step: Scalar, best: Scalar) -> list[Scalar]:
            wins = abs(matrix[*batch, k + step, k]) > abs(matrix[*batch, best, k])
            return [wins.select(k + step, best)]

        (best,) = code.loop(code.scalar(size) - k, [k], larger)
        source, pivot = row.equals(best).select(k, row), matrix[*batch, best, k]
        factor = pivot.equals(0).select(0, matrix[*batch, source, k] / pivot)
        below = matrix[*batch, source, column] - factor * matrix[*batch, best, column]
        signed = k.equals(best).select(pivot, -pivot)
        return (row < k).select(matrix[at], row.equals(k).select(signed, below))

    upper = code.rounds(size, data.type, lambda at: data[at], eliminated)
    pivots = code.generate(data.shape[:-1], data.dtype, lambda at: upper[*at, at[-1]])
    return code.relay.prod(pivots, axis=-1)


@lowers(Fft)
def fft(code: Code, spec: Fft, result: TensorType, data: Tensor) -> Tensor:
    """A product with the matrix of the transform, on real and imaginary parts."""
    axis = dims.evaluate(spec.axis, {}) % data.rank
    points, others = spec.points(data.shape[axis]), [a for a in range(data.rank - 1) if a != axis]
    count = dims.minimum(data.shape[axis], points // 2 + 1 if spec.gives_real else points)
    data = data.widened().part(axis, 0, count).transpose((*others, axis, data.rank - 1))
    inner, outer = data.shape[-2:], (result.shape[axis], result.shape[-1])

    def factor(at: Index) -> Scalar:
        source, part, place, new_part = at
        turn = (source * place % points).astype(data.dtype) / points
        angle = turn * (2 * np.pi if spec.inverse else -2 * np.pi)
        sine = angle.through(math.SinOp)
        value = part.equals(new_part).select(
            angle.through(math.CosOp), part.equals(0).select(sine, -sine)
        )
        if spec.gives_real:  # the half of the spectrum that is left out mirrors this one
            value = (source.equals(0) | (source * 2).equals(points)).select(value, value * 2)
        return value / points if spec.inverse else value

    matrix = code.generate(inner + outer, data.dtype, factor)
    depth, leading = dims.product(inner), data.shape[:-2]
    product = code.relay.nn.matmul(
        data.reshape((*leading, depth)), matrix.reshape((depth, dims.product(outer)))
    )
    last = len(others)
    return product.reshape(leading + outer).transpose(
        (*range(axis), last, *range(axis, last), last + 1)
    )


@lowers(MelWeightMatrix)
def mel_weights(code: Code, spec: MelWeightMatrix, result: TensorType, *given: Tensor) -> Tensor:
    def element(at: Index, rate: Scalar, *hertz: Scalar) -> Scalar:
        low, high = ((x.astype("float64") / 700).through(math.Log1pOp) for x in hertz)
        mels = (low + (high - low) / (spec.bins + 2) * (at[1] + k) for k in range(3))
        left, peak, right = (
            (mel.through(math.ExpM1Op) * 700 * (spec.length + 1) / rate).floor() for mel in mels
        )
        place = at[0].astype("float64")
        slope = (place < peak).select(
            (place - left) / (peak - left), (right - place) / (right - peak)
        )
        return place.equals(peak).select(1, slope.maximum(0))

    return code.generate(result.shape, result.dtype, element, *given)
