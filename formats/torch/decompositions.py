"""Decompositions for ops that have neither a relay op nor a decomposition in PyTorch."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle
from typing import Any

import torch
import torch.ao.quantization.fx._decomposed  # defines PT2E's ops
from torch import Tensor

aten, quantized = torch.ops.aten, torch.ops.quantized_decomposed
DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {}


def _decomposes(*ops: Any) -> Callable[[Callable[..., Any]], None]:
    return lambda function: DECOMPOSITIONS.update(dict.fromkeys(ops, function))


@_decomposes(aten._cdist_forward.default, aten.cdist.default)
def _distances(a: Tensor, b: Tensor, p: float, compute_mode: int | None) -> Tensor:
    return torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, dim=-1)


@_decomposes(aten._pdist_forward.default, aten.pdist.default)
def _pairwise_distances(x: Tensor, p: float) -> Tensor:
    first, second = torch.triu_indices(x.shape[0], x.shape[0], 1)
    return torch.linalg.vector_norm(x[first] - x[second], p, dim=-1)


@_decomposes(aten.masked_scatter.default)
def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    supply = torch.cat([source.new_zeros(1), source.flatten()])
    return torch.where(mask, supply[mask.flatten().cumsum(0)].view(x.shape), x)


@_decomposes(aten.randperm.default)
def _permutation(n: int, dtype: torch.dtype = torch.int64, **_: Any) -> Tensor:
    return torch.rand(n, dtype=torch.float64).argsort().to(dtype)


@_decomposes(aten.scatter_reduce.two)
def _scatter_reduce(
    x: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, include_self: bool = True
) -> Tensor:
    """The forms that the converter leaves: a mean, and those without the old elements."""
    if reduce == "mean":
        counts = torch.full_like(x, include_self, dtype=torch.int64)
        counts = counts.scatter_add(dim, index, torch.ones_like(index)).clamp(min=1)
        total = x.scatter_reduce(dim, index, src, "sum", include_self=include_self)
        return total / counts if x.is_floating_point() else (total // counts).to(x.dtype)
    if reduce in ("sum", "prod"):
        return x.scatter(dim, index, int(reduce == "prod")).scatter_reduce(dim, index, src, reduce)
    return x.scatter(dim, index, src).scatter_reduce(dim, index, src, reduce)


@_decomposes(aten._embedding_bag.default, aten._embedding_bag_forward_only.default)
def _embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: Tensor | None,
    include_last_offset: bool,
    padding_idx: int,
) -> list[Tensor]:
    """Padding goes into one more bag, which is dropped. The other results serve only training."""
    count, rows = offsets.shape[0] - include_last_offset, weight.index_select(0, indices)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights.unsqueeze(1)
    starts = indices.new_zeros(indices.shape[0] + 1, dtype=torch.int64)
    starts = starts.scatter_add(0, offsets.long(), torch.ones_like(offsets, dtype=torch.int64))
    bags = torch.where(indices == padding_idx, count, starts.cumsum(0)[:-1] - 1)
    places, reduce = bags.unsqueeze(1).expand_as(rows), ("sum", "mean", "amax")[mode]
    empty = weight.new_zeros(count + 1, weight.shape[1])
    found = empty.scatter_reduce(0, places, rows, reduce, include_self=False)
    return [found[:count], *(offsets.new_zeros(0) for _ in range(3))]


@_decomposes(aten.max_unpool2d.default, aten.max_unpool3d.default)
def _unpool(x: Tensor, indices: Tensor, size: Sequence[int], *_: Any) -> Tensor:
    """PyTorch's own would count a negative index from the end."""
    first = -len(size)
    zeros = x.new_zeros(*x.shape[:first], *size)
    return zeros.flatten(first).scatter(-1, indices.flatten(first), x.flatten(first)).view_as(zeros)


def _pool_with_divisor(rank: int, x: Tensor, kernel: Sequence[int], *rest: Any) -> Tensor:
    """A window's sum is its mean times its cells, which padding and `ceil_mode` may cut short."""
    stride, padding, ceil_mode, _, divisor = rest
    pool = aten.avg_pool2d if rank == 2 else aten.avg_pool3d
    mean = pool(x.double(), kernel, stride, padding, ceil_mode, True)
    each_axis = map(cycle, (kernel, stride or kernel, padding))
    for axis, width, step, pad in zip(range(-rank, 0), *each_axis):
        room = x.shape[axis] + 2 * pad - torch.arange(mean.shape[axis]) * step
        mean = mean * room.clamp(max=width).view(-1, *[1] * (-1 - axis))
    return ((mean if x.is_floating_point() else mean.round()) / divisor).to(x.dtype)


@_decomposes(aten.repeat_interleave.Tensor)
def _repeated_positions(repeats: Tensor, output_size: int | None = None) -> Tensor:
    count: Any = repeats.sum().item() if output_size is None else output_size
    torch._check(count >= 0)
    return torch.searchsorted(repeats.cumsum(0), torch.arange(count), right=True).to(repeats.dtype)


@_decomposes(aten.index_reduce.default)
def _index_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool = True
) -> Tensor:
    places = index.long().view([-1 if axis == dim % x.ndim else 1 for axis in range(x.ndim)])
    return x.scatter_reduce(
        dim, places.expand_as(source), source, reduce, include_self=include_self
    )


@_decomposes(aten.as_strided_scatter.default)
def _strided_scatter(x: Tensor, src: Tensor, *layout: Any) -> Tensor:
    result = x.clone()
    result.as_strided(*layout).copy_(src)
    return result


@_decomposes(aten.bilinear.default)
def _bilinear(a: Tensor, b: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    product = torch.einsum("...i,oij,...j->...o", a, weight, b)
    return product if bias is None else product + bias


@_decomposes(quantized.choose_qparams.tensor)
def _range_with_zero(x: Tensor, least: int, most: int, eps: float, _: Any) -> list[Tensor]:
    low, high = x.amin().clamp(max=0).view(1), x.amax().clamp(min=0).view(1)
    scale = ((high - low) / (most - least)).clamp(min=eps)
    return [scale.double(), (least - (low / scale).round()).clamp(least, most).long()]


@_decomposes(quantized.choose_qparams_symmetric.tensor)
def _symmetric_range(x: Tensor, least: int, most: int, eps: float, dtype: Any) -> list[Tensor]:
    scale = (x.abs().amax().view(1) / ((most - least) / 2)).clamp(min=eps)
    return [scale.double(), torch.full((1,), 128 * (dtype == torch.uint8))]


DECOMPOSITIONS |= {
    aten.avg_pool2d.default: partial(_pool_with_divisor, 2),
    aten.avg_pool3d.default: partial(_pool_with_divisor, 3),
    quantized.choose_qparams_per_token_asymmetric.default: (
        quantized._choose_qparams_per_token_asymmetric_impl
    ),
    aten.masked_select.default: lambda x, mask: operator.getitem(*torch.broadcast_tensors(x, mask)),
    aten.fmax.default: lambda a, b: torch.where(a.isnan() | (a < b), b, a),
    aten.fmin.default: lambda a, b: torch.where(a.isnan() | (b < a), b, a),
    aten.hypot.default: lambda a, b: (a.double() ** 2 + b.double() ** 2).sqrt(),
    aten.exp2.default: lambda x: 2.0**x,
    aten.erfc.default: lambda x: 1 - x.double().erf(),
    aten.signbit.default: lambda x: (x < 0) | (1 / x < 0),
}
