"""Running an op early, on constants, with the interpreter's own semantics."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import SSAValue

from xrelay.dialects import dims
from xrelay.dialects.decomposition import infer_spec
from xrelay.dialects.dtypes import Array
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.core import constant_array
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.ir.weights import compact

GROWTH_ELEMENTS = 1 << 18
"""A fold may always make this many elements."""
JOINED_ELEMENTS = 1 << 24
"""Up to here it may make as many as its distinct operands hold; beyond, as the largest holds."""
MOST_FLOPS = 1 << 30
_DEEPEST_CONSTANT = 6
_DECODERS = ("qnn.dequantize", "qnn.dequantize_blocks", "qnn.dequantize_packed")


def fold(op: TensorOp, arrays: Sequence[Array]) -> list[Array] | None:
    """The op's results for an array for each of its `args`, or None if it must be left to the run.

    That is so if the op is random, fails, depends on a symbol, or is too large. Quantised weights
    stay as they are too, so that a back end can take them with the op that reads them.
    """
    if op.definition.stateful or op.definition.name in _DECODERS or op.mentioned_symbols:
        return None
    if not _is_affordable(op, arrays):
        return None
    try:
        with np.errstate(all="ignore"):
            return op.evaluator()(arrays, {})
    except Error:
        return None


def folded_array(value: SSAValue, depth: int = _DEEPEST_CONSTANT) -> Array | None:
    """The elements of a constant, or of a few ops on constants that are not folded yet."""
    op = value.owner
    if not isinstance(op, TensorOp) or not depth:
        return constant_array(value)
    arrays = []
    for arg in op.args:
        if (array := folded_array(arg, depth - 1)) is None:
            return None
        arrays.append(array)
    return results[op.results.index(value)] if (results := fold(op, arrays)) else None


def _is_affordable(op: TensorOp, arrays: Sequence[Array]) -> bool:
    count = len(op.inputs)
    operands = [TensorType.of(array) for array in arrays[:count]]
    rules = ShapeRules()
    try:
        supplied = {name: a.tolist() for name, a in zip(op.runtime_operands, arrays[count:])}
        spec = op.spec.replace(**supplied) if supplied else op.spec
        results = infer_spec(spec, rules, operands)
    except Error:
        return False
    held = list({id(array): compact(array).size for array in arrays}.values())
    limit = max(GROWTH_ELEMENTS, min(sum(held), JOINED_ELEMENTS), *held)
    # A dim that the data decides counts at its upper bound.
    bounded = [r.with_shape(rules.upper_bound(d) or d for d in r.shape) for r in results]
    sizes = [each.size for each in (*bounded, *operands)]
    return all(dims.proves_le(size, limit) for size in sizes) and dims.proves_le(
        spec.flops(operands, bounded), max(MOST_FLOPS, 8 * limit)
    )
