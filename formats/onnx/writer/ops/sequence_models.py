"""Recurrent layers and attention."""

from xrelay.dialects.ir.shape_rules import normalize_axes, pad_rank
from xrelay.dialects.ops.attention import Attention
from xrelay.dialects.ops.recurrent import Recurrent, ReverseSequence
from xrelay.dialects.ops.windows import inverse
from xrelay.formats.onnx.writer.graph import Tensor
from xrelay.formats.onnx.writer.site import Site, exports


@exports("reverse_sequence")
def reverse_sequence(site: Site, spec: ReverseSequence, data: Tensor, lengths: Tensor) -> Tensor:
    """ONNX wants the two axes in front."""
    leading = normalize_axes((spec.seq_axis, spec.batch_axis), data.rank)
    order = [*sorted(leading), *(axis for axis in range(data.rank) if axis not in leading)]
    axes = {"time_axis": order.index(leading[0]), "batch_axis": order.index(leading[1])}
    result = site.op("ReverseSequence", site.transpose(data, order), lengths.cast("int64"), **axes)
    return site.transpose(result, inverse(tuple(order)))


@exports("nn.rnn", "nn.gru", "nn.lstm")
def recurrent(site: Site, spec: Recurrent, *operands: Tensor) -> list[Tensor]:
    inputs = *operands[:4], operands[4].cast("int32"), *operands[5:]
    hidden = operands[2].shape[2]
    attributes = {
        **spec.explicit_attributes,
        "hidden_size": hidden if type(hidden) is int else None,
    }
    return site.ops(spec.name.removeprefix("nn.").upper(), len(site.results), *inputs, **attributes)


@exports("nn.attention")
def attention(site: Site, spec: Attention, *operands: Tensor) -> Tensor | None:
    """ONNX pads a mask's last axis instead of stretching it."""
    if not spec.zero_if_unseen:
        return None
    query, key, value, *masks = operands
    for index, mask in enumerate(masks):
        shape = (*pad_rank(mask.shape, 2)[:-2], query.shape[2], key.shape[2])
        mask = mask if shape == mask.shape else site.op("Expand", mask, site.vector(shape))
        masks[index] = mask if mask.dtype == "bool" else mask.cast(query.dtype)
    attributes = {"scale": spec.scale, "is_causal": int(spec.is_causal), "softcap": spec.softcap}
    return site.op("Attention", query, key, value, *masks, **attributes)
