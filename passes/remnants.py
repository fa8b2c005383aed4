"""A constant may be a view of a larger array, all of which it keeps alive."""

from collections import defaultdict

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from xrelay.dialects.ir.core import ConstantOp
from xrelay.dialects.ir.weights import compact, copied
from xrelay.dialects.ir.xdsl_internals import all_ops

_WORTH_FREEING = 1 << 20


def copy_remnants(module: ModuleOp) -> None:
    """Where less than half of an array is still in use, copy that out, so that the rest can go."""
    users: dict[tuple[int, int], list[ConstantOp]] = defaultdict(list)
    for op in all_ops(module.body):
        if type(op) is ConstantOp:
            whole = op.array.base
            if type(whole) is np.ndarray and whole.nbytes >= _WORTH_FREEING and whole.flags.owndata:
                users[id(whole), whole.nbytes].append(op)
    for (_, size), ops in users.items():
        if 2 * sum(compact(op.array).nbytes for op in ops) < size:
            for op in ops:
                op.properties["value"] = copied(op.array)
