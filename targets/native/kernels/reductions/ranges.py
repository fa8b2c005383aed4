"""The least and the greatest number of a float32 tensor, in one pass that threads share.

It compares bits. Of all floats, the greatest as int32 is the most positive, and the greatest as
uint32 the most negative. A NaN outranks the infinity of its sign, so it needs no test.
"""

from xrelay.dialects import dims
from xrelay.targets.native.kernel import Cursor, Kernel
from xrelay.targets.native.kernels.reductions.rows import reduce
from xrelay.targets.native.kernels.reductions.sums import Fold
from xrelay.targets.native.kernels.tasks import Share
from xrelay.targets.native.llvm.values import Value
from xrelay.targets.native.plan import Plan
from xrelay.targets.native.tensors import Tensor, apply

_PARTS = 16
_FOLDS = {"uint32": Fold(Value.at_least, 1 << 31), "int32": Fold(Value.at_least, 0)}
"""The identities are -0.0 and 0.0."""


def range_with_zero(plan: Plan, data: Tensor) -> list[Tensor]:
    """Two scalars, `min(data, 0)` and `max(data, 0)`. One of them is NaN if an element is."""
    flat = plan.dense(data.transpose(data.layout)).reshape((data.size,))
    found = {dtype: plan.allocate((_PARTS,), dtype) for dtype in _FOLDS}
    kernel, lanes = Kernel(plan.cpu), 4 * plan.cpu.lanes
    piece = dims.ceildiv(data.size, _PARTS * lanes) * lanes
    share = Share(plan, kernel, (_PARTS,), 1, piece)
    with share.rows() as ((part,), _):
        edges = (at * kernel.size(piece) for at in (part, part + 1))
        start, end = (kernel.minimum(edge, kernel.size(data.size)) for edge in edges)
        totals = {
            dtype: kernel.variable(kernel.constant(fold.identity, dtype, lanes))
            for dtype, fold in _FOLDS.items()
        }
        for cursor in Cursor(kernel, [0]).sweep((), 0, data.size, lanes, (start, end)):
            for dtype, total in totals.items():  # lanes past the end read as 0
                total.value = total.value.at_least(cursor.vector(flat.node).bitcast(dtype))
        for dtype, total in totals.items():
            kernel.element(found[dtype].load, [part]).store(total.value.fold(Value.at_least))
    plan.launch(kernel, share.tasks, "range")
    ends = (reduce(plan, found[dtype], (0,), fold).reshape(()) for dtype, fold in _FOLDS.items())
    return [apply(Value.bitcast, end, dtype="float32", parameters=("float32",)) for end in ends]
