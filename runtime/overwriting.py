"""Arithmetic that writes its result over an operand, or over a temporary that is dead."""

from collections.abc import Callable
from functools import cache

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.dtypes import Array
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.ops import elementwise as ops
from xrelay.dialects.ops.matmul import Dense, Matmul
from xrelay.dialects.ops.temporaries import REUSED_BYTES, out_like

_UFUNCS = {
    ops.Add: np.add,
    ops.Subtract: np.subtract,
    ops.Multiply: np.multiply,
    ops.Divide: np.divide,
    ops.Exp: np.exp,
    ops.Tanh: np.tanh,
}
_ALLOCATING = {*_UFUNCS, ops.Erf, ops.Relu, Dense, Matmul}
"""Their result shares no memory with anything."""


def overwriting(op: TensorOp, result: TensorType) -> Callable[..., Array] | None:
    """The op's `compute`, if its result can take the place of an operand, or of one like it."""
    ufunc = _UFUNCS.get(op.definition)
    if ufunc is None or result.dtype not in ("float32", "float64") or not result.shape:
        return None
    alike = None
    for index, value in enumerate(op.inputs):
        if value.type == result:
            maker, alike = value.owner, index
            is_new = isinstance(maker, TensorOp) and maker.definition in _ALLOCATING
            if is_new and maker.parent is op.parent and value.has_one_use():
                return _in_place(ufunc, index)
    is_left_to_numpy = dims.is_static(result.shape) and result.nbytes not in REUSED_BYTES
    return None if alike is None or is_left_to_numpy else _beside(ufunc, alike)


@cache
def _in_place(ufunc: np.ufunc, index: int) -> Callable[..., Array]:
    return lambda *arrays: ufunc(*arrays, out=arrays[index])


@cache
def _beside(ufunc: np.ufunc, index: int) -> Callable[..., Array]:
    return lambda *arrays: ufunc(*arrays, out=out_like(arrays[index]))
