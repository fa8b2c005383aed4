"""The ops that the target takes, each with the function that lowers it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from xrelay.dialects.definition import OpDef
from xrelay.dialects.dims import Shape
from xrelay.dialects.dtypes import FLOAT
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import tensor_type
from xrelay.targets.native.llvm.dtypes import BITS, NARROW
from xrelay.targets.native.tensors import Tensor

Lower = Callable[..., Tensor | Sequence[Tensor]]
"""`lower(plan, op, *operands)`: the op's results as lazy tensors."""
Refuse = Callable[[TensorOp], str | None]
"""Why the lowering cannot take this use of the op, or None if it can."""

AnyLower = TypeVar("AnyLower", bound=Lower)


def unusual_types(op: TensorOp, binds: bool = False) -> str | None:
    """What rules out an op of any kind. With `binds`, the data may decide its sizes."""
    for value in (*op.inputs, *op.results):
        if (dtype := tensor_type(value).dtype) not in BITS:
            return f"native has no {dtype}"
    for name, value in op.runtime_operands.items():
        if not binds or tensor_type(value).dtype not in ("int32", "int64"):
            return f"native must know '{name}' before the program runs"
    if op.binds and not binds:
        return "native must know the result's shape before the op runs"
    return None


class Lowering(NamedTuple):
    lower: Lower
    refuse: Refuse | None
    binds: bool = False
    """Whether the data may decide sizes. The lowering then gives its results dims of its own, and
    sees a dim for each entry of an attribute that an operand supplies."""
    keeps_narrow: bool = False
    """Whether it takes and gives float16 and bfloat16 itself. Any other sees them as float32."""

    def accepts(self, op: TensorOp) -> bool | str:
        """The target's predicate."""
        return unusual_types(op, self.binds) or (self.refuse and self.refuse(op)) or True


LOWERINGS: dict[type[OpDef], Lowering] = {}


def lowers(
    *definitions: type[OpDef],
    refuse: Refuse | None = None,
    binds: bool = False,
    keeps_narrow: bool = False,
) -> Callable[[AnyLower], AnyLower]:
    def register(lower: AnyLower) -> AnyLower:
        for each in definitions:
            LOWERINGS[each] = Lowering(lower, refuse, binds, keeps_narrow or each.moves_data)
        return lower

    return register


def result_shape(op: TensorOp) -> Shape:
    return tensor_type(op.results[0]).shape


def result_dtype(op: TensorOp) -> str:
    """As the op's lowering is to give it."""
    dtype, lowering = tensor_type(op.results[0]).dtype, LOWERINGS.get(op.definition)
    return "float32" if dtype in NARROW and lowering and not lowering.keeps_narrow else dtype


def floats_only(op: TensorOp) -> str | None:
    dtype = tensor_type(op.inputs[0]).dtype
    return None if dtype in FLOAT else f"native has no {op.definition.name} of {dtype}"
