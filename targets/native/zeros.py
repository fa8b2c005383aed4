"""Which values are likely to be half zeros. A wrong guess costs only a little time."""

from xdsl.ir import SSAValue

from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops.elementwise import Clip, Multiply, Relu

_DEEPEST = 6


def has_many_zeros(value: SSAValue, depth: int = _DEEPEST) -> bool:
    """Whether it is what a ReLU gives, which at most so many ops have moved or scaled."""
    op = value.owner
    if not isinstance(op, TensorOp) or depth < 0:
        return False
    if isinstance(op.spec, Relu) or (isinstance(op.spec, Clip) and op.spec.a_min == 0):
        return True
    if isinstance(op.spec, Multiply):  # a clipped gate is seldom zero
        whole = [each for each in op.inputs if tensor_type(each) == tensor_type(value)]
        return len(whole) == 1 and has_many_zeros(whole[0], depth - 1)
    moved = [each for each in op.inputs if tensor_type(each).dtype == tensor_type(value).dtype]
    return op.definition.moves_data and all(has_many_zeros(each, depth - 1) for each in moved[:4])
