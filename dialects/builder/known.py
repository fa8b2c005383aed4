"""What is known early of small tensors: how exported models compute their shapes.

Dims are unbounded integers, while a tensor's integers wrap. The dims of a tensor and its number of
elements are taken to fit in int32. Other arithmetic is followed only where it then cannot wrap, or
as far as it looks like that of a shape and the caller will check it.
"""

from itertools import compress

import numpy as np
from xdsl.ir import OpResult, SSAValue

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim, Expr, Relation
from xrelay.dialects.dtypes import Array, numpy_dtype
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.core import constant_array
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import TensorType, tensor_type

SMALL = 128
"""The most elements that a tracked tensor has."""
_TRACKED = {"int64": 2**63, "int32": 2**31, "bool": 2}
"""Each dtype, with the least number that it cannot hold."""
_LARGEST_DIM = 2**31 - 1
_LARGEST_FACTOR = 2**24
"""Arithmetic with a larger factor is a hash, say, and not that of a shape."""
_WRAP_ALIKE = ("add", "subtract", "multiply", "negative", "sum", "prod", "copy", "cast", "where")
"""Their integer results are the same whether the operands wrap first or the results do."""


class KnownValues:
    """Works out, on demand, the elements of a value.

    The answer is an array of the value's dtype if all elements are numbers. For an int64, int32 or
    bool tensor it may be an object array of dims, in which an unknown element is opaque and a bool
    is 0 or 1. Otherwise it is None.

    With `assuming`, arithmetic that looks like a shape's is followed though it might wrap.
    """

    def __init__(self, assuming: bool = False) -> None:
        self._assuming = assuming
        self.has_doubted = False
        """Whether `assuming` would have told more of some value."""
        self.assumed: dict[SSAValue, dict[Relation, None]] = {}
        """What must hold for the answer about a value to be right."""
        self._contents: dict[SSAValue, Array | None] = {}
        self._shapes: set[frozenset[str]] = set()
        """The symbols of each tensor whose shape has been read."""
        self._may_wrap: set[Dim] = set()
        """Dims that may overflow int64, which no guard can check. None is divided or compared."""

    def __call__(self, value: SSAValue) -> Array | None:
        contents, pending = self._contents, [value]
        while pending:
            current = pending[-1]
            op = current.op if isinstance(current, OpResult) else None
            if current in contents:
                pass
            elif (array := constant_array(current)) is not None:
                contents[current] = array if array.dtype != object else None
            elif not (isinstance(op, TensorOp) and _is_trackable(op)):
                contents[current] = _unknown(current)
            elif (found := op.spec.track_types(*map(tensor_type, op.inputs))) is not None:
                shapes = (tensor_type(each).shape for each in op.inputs)
                self._shapes.update(dims.symbols_of(each) for each in shapes if 0 not in each)
                self._record(op, [found], from_types=True)
            elif missing := [arg for arg in op.args if arg not in contents]:
                pending.extend(missing)
                continue
            else:
                self._record(op, self._derive(op))
            pending.pop()
        return contents[value]

    def _derive(self, op: TensorOp) -> list[Array] | None:
        operands = [array for arg in op.args if (array := self._contents[arg]) is not None]
        if len(operands) < len(op.args) or op.runtime_operands:
            return None
        symbolic = any(array.dtype == object for array in operands)
        try:
            with np.errstate(all="ignore"):
                if not symbolic and not op.mentioned_symbols:
                    return op.evaluator()(operands, {})
                if op.mentioned_symbols or any(
                    tensor_type(v).dtype not in _TRACKED or small_size(v) is None for v in op.args
                ):
                    return None
                result = op.spec.track(*(self._as_operand(op, array) for array in operands))
        except (Error, TypeError, ValueError, IndexError):
            return None  # the run reports the failure, if the op is reached
        if result is None:
            return None
        return [np.asarray(r, object) for r in (result if isinstance(result, tuple) else (result,))]

    def _as_operand(self, op: TensorOp, array: Array) -> Array:
        """The array as dims, in which one that may wrap is opaque unless the op can bear that."""
        array = (array.astype(np.int64) if array.dtype == bool else array).astype(object)
        wraps_alike = op.spec.moves_data or op.spec.name in _WRAP_ALIKE
        if self._may_wrap and (not wraps_alike or tensor_type(op.results[0]).dtype == "bool"):
            array.flat[:] = [dims.opaque() if x in self._may_wrap else x for x in array.flat]
        return array

    def _counts_elements(self, dim: Dim) -> bool:
        """Whether each term multiplies dims of one tensor, so that it fits int64."""
        terms = ([name for atom in atoms for name in atom.symbols] for atoms in dims.terms_of(dim))
        return all(
            len(names) <= 1
            or any(len(shape.intersection(names)) == len(names) for shape in self._shapes)
            for names in terms
        )

    def _record(self, op: TensorOp, arrays: list[Array] | None, from_types: bool = False) -> None:
        assumed = () if from_types else [r for a in op.args for r in self.assumed.get(a, ())]
        for index, result in enumerate(op.results):
            if assumed:
                self.assumed[result] = dict.fromkeys(assumed)
            array = None if arrays is None else arrays[index]
            if array is not None and array.dtype == object:
                array = self._fitted(op, result, array, from_types)
            self._contents[result] = _unknown(result) if array is None else array

    def _fitted(
        self, op: TensorOp, result: SSAValue, array: Array, from_types: bool
    ) -> Array | None:
        """The array of dims as a tensor of the result's dtype holds it."""
        dtype = tensor_type(result).dtype
        if dtype not in _TRACKED or any(dims.size_of(x) > 64 for x in array.flat):
            return None
        limit, args = _TRACKED[dtype], () if from_types else op.args
        moved = {
            dim
            for arg in args
            if (held := self._contents[arg]) is not None and held.dtype == object
            if _TRACKED[tensor_type(arg).dtype] <= limit
            for dim in held.flat
        }

        def fit(dim: Dim) -> Dim:
            if not isinstance(dim, Expr):
                return (int(dim) + limit) % (2 * limit) - limit
            if dim in moved:
                return dim
            if dims.is_opaque(dim):
                return dims.opaque()
            low, high = dims.bounds_up_to(dim, _LARGEST_DIM)
            if dtype == "bool" or (-limit <= low and high < limit):
                return dim
            if not _is_like_a_size(dim):
                return dims.opaque()
            if not (from_types or self._assuming):
                self.has_doubted = True
                return dims.opaque()
            if not from_types and dtype == "int64" and not self._counts_elements(dim):
                self._may_wrap.add(dim)
            if not from_types and dtype == "int32":
                limits = Relation(-limit, "<=", dim), Relation(dim, "<=", limit - 1)
                needed = compress(limits, (low < -limit, high >= limit))
                self.assumed.setdefault(result, {}).update(dict.fromkeys(needed))
            return dim

        array = np.array([fit(dim) for dim in array.flat], object).reshape(array.shape)
        return array if any(isinstance(x, Expr) for x in array.flat) else array.astype(dtype)


def _is_like_a_size(dim: Dim) -> bool:
    """Whether its factors are small, and sizes in the thousands do not take it beyond int64."""
    factors, values = dims.bounds_up_to(dim, 1), dims.bounds_up_to(dim, 2**12)
    return max(map(abs, factors)) <= _LARGEST_FACTOR and max(map(abs, values)) < 2**63


def small_size(value: SSAValue) -> int | None:
    """The number of elements of a small tensor."""
    if isinstance(value.type, TensorType) and dims.is_static(value.type.shape):
        size = value.type.size
        return size if isinstance(size, int) and size <= SMALL else None
    return None


def _is_trackable(op: TensorOp) -> bool:
    return not op.definition.stateful and all(
        small_size(result) is not None for result in op.results
    )


def _unknown(value: SSAValue) -> Array | None:
    size = small_size(value)
    if size is None:
        return None
    tensor = tensor_type(value)
    shape = [dims.evaluate(dim, {}) for dim in tensor.shape]
    if size == 0:
        return np.zeros(shape, numpy_dtype(tensor.dtype))
    if tensor.dtype not in _TRACKED:
        return None
    return np.array([dims.opaque() for _ in range(size)], object).reshape(shape)
