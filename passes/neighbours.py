"""What rewrites ask about the surroundings of a value or an op."""

from xdsl.ir import Operation, SSAValue

from xrelay.dialects.definition import OpDef
from xrelay.dialects.dtypes import Array
from xrelay.dialects.ir.core import constant_array
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.weights import compact
from xrelay.dialects.ir.xdsl_internals import users_of


def producer(value: SSAValue, *kinds: type[OpDef]) -> TensorOp | None:
    """The tensor op that defines the value. If kinds are given, it must be of one of them."""
    op = value.owner
    return op if isinstance(op, TensorOp) and issubclass(op.definition, kinds or OpDef) else None


def sole_producer(value: SSAValue, *kinds: type[OpDef]) -> TensorOp | None:
    """The `producer`, if the value has only one use."""
    return producer(value, *kinds) if value.has_one_use() else None


def uniform_element(value: SSAValue) -> Array | None:
    """The element of a constant whose elements all have the same bits, so 0.0 is not -0.0."""
    array = constant_array(value)
    if array is None or not array.size or array.flat[0] != array.flat[-1]:
        return None
    array = compact(array).ravel()
    bits = array if array.dtype.hasobject else array.view(f"u{array.itemsize}")
    return array[:1].reshape(()) if (bits == bits[0]).all() else None


def readers_of(op: Operation) -> list[Operation]:
    """The ops that read the op's results, each once for every use."""
    return [user for result in op.results for user in users_of(result)]


def neighbours_of(op: Operation) -> list[Operation]:
    """The ops that define the op's operands, and then its readers."""
    owners = (value.owner for value in op.operands)
    return [each for each in owners if isinstance(each, Operation)] + readers_of(op)
