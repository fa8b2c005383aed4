"""Which values are stored: those that leave a group of `fuse-ops`, unless attention spans them."""

from xdsl.ir import Block, Operation, SSAValue

from xrelay.dialects.definition import Fusion
from xrelay.dialects.ir.tensor_op import TensorOp, spec_of
from xrelay.dialects.ops import movement, normalization, reduce, reshape
from xrelay.dialects.ops.attention import Attention, CompactCache
from xrelay.dialects.ops.convolution import Conv2d
from xrelay.dialects.ops.elementwise import Multiply, Relu
from xrelay.dialects.ops.padding import Pad
from xrelay.dialects.ops.quantization import Dequantize, Lookup, Quantize
from xrelay.passes.fuse_ops import fusion_groups, fusion_kind
from xrelay.passes.recognize.attention import ANY_ATTENTION

_LARGEST_GROUP = 64


def _kind(op: TensorOp) -> Fusion:
    """Relay's kinds, but for what these kernels can do that Relay's could not.

    An epilogue can store in any order, so reshapes and transposes follow an anchor. A reduction
    runs in passes over a row, so it fuses with the ops after it as well as those before.
    """
    if isinstance(op.spec, reshape.Reshaping | movement.Transpose):
        return Fusion.ELEMENTWISE
    if isinstance(op.spec, normalization.BatchNorm):
        return Fusion.BROADCAST
    row_wise = normalization.Softmax | normalization.LogSoftmax | normalization.Normalization
    return Fusion.INJECTIVE if isinstance(op.spec, reduce.Reduction | row_wise) else fusion_kind(op)


def _is_only_joined(value: SSAValue) -> bool:
    """Its kernel can then write it straight into the larger tensor."""
    user = value.get_user_of_unique_use()
    return isinstance(user, TensorOp) and isinstance(user.spec, movement.Concatenate | Pad)


def _prepares_a_layer(value: SSAValue) -> bool:
    """As in squeeze-and-excite, or a ReLU in front. A 1x1 layer can do that as it reads."""
    user = value.get_user_of_unique_use()
    is_read = isinstance(user, TensorOp) and isinstance(user.spec, Conv2d)
    return is_read and any(spec_of(value, kind) for kind in (Multiply, Relu))


def _is_cache(value: SSAValue) -> bool:
    """Whether it is a concatenation whose readers can all take its parts where they lie."""
    readers = (use.operation for use in value.uses)
    return spec_of(value, movement.Concatenate) is not None and all(
        spec_of(op, Attention) or spec_of(op, CompactCache) for op in readers
    )


def _codes_if_cheaper(value: SSAValue) -> SSAValue:
    """Element-wise readers can dequantise for themselves, and so read a quarter of the bytes."""
    op, readers = value.owner, [use.operation for use in value.uses]
    if not isinstance(op, TensorOp) or not isinstance(op.spec, Dequantize):
        return value
    is_light = all(
        isinstance(each, TensorOp) and _kind(each) <= Fusion.INJECTIVE for each in readers
    )
    is_computed = any(spec_of(op.inputs[0], kind) for kind in (Quantize, Lookup))
    return op.inputs[0] if is_light and is_computed else value


def stored_values(block: Block) -> set[SSAValue]:
    groups = fusion_groups(block, kind=_kind, max_size=_LARGEST_GROUP)
    stored: set[SSAValue] = {result for group in groups for result in group[-1].results}
    leaders: dict[Operation | Block, Operation] = {op: ops[-1] for ops in groups for op in ops}
    anchored = {ops[-1] for ops in groups if any(_kind(op) > Fusion.INJECTIVE for op in ops)}
    stored -= {value for op in anchored for value in op.results if _is_only_joined(value)}
    stored -= {each for each in stored if each.owner not in anchored and _prepares_a_layer(each)}
    stored -= set(filter(_is_cache, stored))
    stored = set(map(_codes_if_cheaper, stored))
    for op in block.ops:
        if (found := ANY_ATTENTION.first(op)) is None:
            continue
        inner = [result for each in found.ops if each is not op for result in each.results]
        # The kernel packs its operands, and can scale or move them on the way.
        operands = [found[name] for name in ("queries", "keys", "values")]
        light = [each for each in operands if leaders.get(each.owner) not in anchored]
        readers = {leaders[each] for each in found.ops if each in leaders}
        stored -= {
            value
            for value in (*light, *inner)
            if all(leaders.get(use.operation) in readers for use in value.uses)
        }
    return stored
