"""Views, copies and other ops that only move elements."""

from collections.abc import Sequence
from typing import Any

from xrelay.dialects import dims as sizes
from xrelay.dialects.decomposition import Term
from xrelay.dialects.dims import Dim, Relation
from xrelay.dialects.dtypes import bit_width
from xrelay.dialects.ir.shape_rules import normalize_axis, pad_rank, replace_dims
from xrelay.dialects.ops.windows import inverse
from xrelay.formats.torch.aliases import Tensor, View
from xrelay.formats.torch.site import Operand, Site, axis_of, converts, with_an_axis

_END = 2**63 - 1
_PAD_MODES = {
    **dict.fromkeys(("reflect", "reflection"), "reflect"),
    **dict.fromkeys(("replicate", "replication"), "edge"),
    **{"circular": "wrap", "constant": "constant"},
}
"""By the `mode` of `pad`, or the first word of another op's name."""


def _reshaped_back(relay: Site, x: Term, new: Term, **_: Any) -> Term:
    same = new if new.dtype == x.dtype else relay.reinterpret(new, x.dtype)
    return same.reshape(x.shape)


@converts("alias detach contiguous lift_fresh resolve_conj resolve_neg", view=_reshaped_back)
@converts("to type_as requires_grad positive conj real", view=_reshaped_back)
@converts("clone _to_copy lift_fresh_copy alias_copy detach_copy")
def same(relay: Site, x: Term, **_: Any) -> Term:
    return x


@converts("prims.convert_element_type quantized_decomposed.convert_element_type")
def convert(relay: Site, dtype: str, a: Term | None = None, x: Term | None = None) -> Any:
    return x if a is None else a


@converts("copy")
def copy(relay: Site, x: Term, src: Operand) -> Term:
    source = relay.as_term(src)
    return relay.stretched(source.reshape(source.shape[max(source.rank - x.rank, 0) :]), x.shape)


@converts("view _unsafe_view reshape view_as reshape_as", view=_reshaped_back)
@converts("view_copy")
def reshape(
    relay: Site,
    x: Term,
    size: Sequence[Dim] = (),
    shape: Sequence[Dim] = (),
    other: Term | None = None,
    dtype: str | None = None,
) -> Any:
    if dtype is not None:
        fits = bit_width(dtype) == bit_width(x.dtype) and "bool" not in (dtype, x.dtype)
        return relay.reinterpret(x, dtype) if fits else NotImplemented
    return x.reshape(other.shape if other is not None else _completed(size or shape, x.size))


def _completed(shape: Sequence[Dim], count: Dim) -> sizes.Shape:
    """With the dim that -1 stands for."""
    rest = sizes.product(dim for dim in shape if dim != -1)
    return tuple(sizes.floordiv(count, rest) if dim == -1 else dim for dim in shape)


@converts("flatten ravel", view=_reshaped_back)
def flatten(relay: Site, x: Term, start_dim: int = 0, end_dim: int = -1) -> Term:
    start, end = axis_of(x, start_dim), axis_of(x, end_dim) + 1
    return x.reshape((*x.shape[:start], sizes.product(x.shape[start:end]), *x.shape[end:]))


@converts("unflatten", view=_reshaped_back)
def unflatten(relay: Site, x: Term, dim: int, sizes: Sequence[Dim]) -> Term:
    return x.reshape(replace_dims(x.shape, axis_of(x, dim), *_completed(sizes, x.shape[dim])))


@converts("unsqueeze", view=_reshaped_back)
@converts("unsqueeze_copy")
def unsqueeze(relay: Site, x: Term, dim: int) -> Term:
    return relay.expand_dims(x, normalize_axis(dim, x.rank + 1))


@converts("squeeze", view=_reshaped_back)
@converts("squeeze_copy")
def squeeze(relay: Site, x: Term, dim: int | list[int] | None = None) -> Term:
    """A dim that was symbolic in the export stays, even if `shapes` has made it 1."""
    named = range(x.rank) if dim is None else dim if isinstance(dim, list) else [dim]
    axes = sorted({axis_of(x, each) for each in named}) if x.rank else []
    ones, surplus = [a for a in axes if x.shape[a] == 1], x.rank - len(relay.declared.shape or ())
    if len(ones) > surplus:
        kept = [relay.own_dim(each) for each in relay.declared.shape or ()]
        return x.reshape(tuple(-1 if each is None else each for each in kept))
    return relay.squeeze(x, ones) if ones else x


def _permutation(name: str, rank: int, dims: Any = None, dim0: int = 0, dim1: int = 1) -> Any:
    if dims is not None:
        return tuple(normalize_axis(each, rank) for each in dims)
    if name in ("t", "t_copy", "numpy_T") or rank == 0:
        return tuple(reversed(range(rank)))
    a, b = (normalize_axis(each, rank) for each in ((-2, -1) if name == "mT" else (dim0, dim1)))
    return tuple({a: b, b: a}.get(axis, axis) for axis in range(rank))


def _permuted_back(relay: Site, x: Term, new: Term, **how: Any) -> Term:
    return new.transpose(inverse(_permutation(relay.name, x.rank, **how)))


@converts("permute transpose t numpy_T mT", view=_permuted_back)
@converts("permute_copy transpose_copy t_copy")
def permute(relay: Site, x: Term, **how: Any) -> Term:
    return x.transpose(_permutation(relay.name, x.rank, **how))


@converts("expand expand_as broadcast_to", view=True)
@converts("expand_copy")
def expand(relay: Site, x: Term, size: Sequence[Dim] = (), other: Term | None = None) -> Term:
    shape = size if other is None else other.shape
    pairs = zip(pad_rank(x.shape, len(shape)), shape)
    return relay.stretched(x, tuple(old if new == -1 else new for old, new in pairs))


def _part(relay: Site, x: Term, axis: int, start: Any, end: Any, step: Dim = 1) -> Term:
    start, end = 0 if start is None else start, _END if end is None else end
    if (start, step) == (0, 1) and end in (_END, x.shape[axis]):
        return x
    return relay.strided_slice(x, [start], [end], [step], axes=[axis])


@converts("slice_scatter")
def slice_scatter(
    relay: Site, x: Term, src: Term, dim: int = 0, start: Any = None, end: Any = None, step: Dim = 1
) -> Term:
    axis, src = axis_of(x, dim), src.astype(x.dtype)
    if step != 1:
        places = _part(relay, relay.arange(stop=x.shape[axis], dtype="int64"), 0, start, end, step)
        places = relay.stretched(places.along(axis, x.rank), src.shape)
        return relay.scatter_elements(x, places, src, axis=axis)
    before = _part(relay, x, axis, 0, start or 0)
    after = _part(relay, x, axis, before.shape[axis] + src.shape[axis], None)
    return concatenate(relay, [before, src, after], axis, x.dtype).reshape(x.shape)


@converts("slice", view=slice_scatter)
@converts("slice_copy")
def slice_(
    relay: Site, x: Term, dim: int = 0, start: Any = None, end: Any = None, step: Dim = 1
) -> Term:
    """PyTorch knows from the ranges where a slice is not cut short, and so has a simpler dim."""
    axis = axis_of(x, dim)
    part = _part(relay, x, axis, start, end, step)
    declared = relay.declared.shape or ()
    simple = relay.own_dim(declared[axis]) if len(declared) == x.rank else None
    if simple is None or sizes.size_of(simple) >= sizes.size_of(part.shape[axis]):
        return part
    relay.require(Relation(part.shape[axis], "==", simple), what="the slice is not cut short")
    return part.reshape(replace_dims(part.shape, axis, simple))


def _position(relay: Site, index: Dim, size: Dim) -> Dim:
    for low, high in ((-size, index), (index, size - 1)):
        relay.require(Relation(low, "<=", high), what="the index is in range")
    return sizes.select(Relation(0, "<=", index), index, index + size)


@converts("select_scatter")
def select_scatter(relay: Site, x: Term, src: Term, dim: int, index: Dim) -> Term:
    axis = axis_of(x, dim)
    start = _position(relay, index, x.shape[axis])
    return slice_scatter(relay, x, relay.expand_dims(src, axis), axis, start)


@converts("select", view=select_scatter)
@converts("select_copy")
def select(relay: Site, x: Term, dim: int, index: Dim) -> Term:
    return relay.take(x, relay.const(index, "int64"), axis=axis_of(x, dim), mode="raise")


@converts("split split_with_sizes chunk unbind unsafe_split unsafe_chunk", view=True)
@converts("split_copy split_with_sizes_copy unbind_copy")
def split(
    relay: Site,
    x: Term,
    dim: int = 0,
    split_size: Dim | list[Dim] = 1,
    split_sizes: list[Dim] | None = None,
    chunks: int | None = None,
) -> Sequence[Term]:
    axis, count = axis_of(x, dim), len(relay.results)
    size = split_size if chunks is None else sizes.ceildiv(x.shape[axis], chunks)
    if split_sizes is None and not isinstance(size, list):
        split_sizes = [size] * (count - 1) + [x.shape[axis] - size * (count - 1)]
        relay.require(Relation(split_sizes[-1], "<=", size), what=f"there are {count} parts")
    parts = relay.split(x, axis=axis, sizes=split_sizes or size) if count > 1 else [x][:count]
    return [relay.squeeze(each, [axis]) for each in parts] if "unbind" in relay.name else parts


@converts("cat concat concatenate")
def concatenate(relay: Site, tensors: list[Term], dim: int = 0, dtype: str | None = None) -> Term:
    """An empty vector goes with tensors of any rank."""
    ranked = [each for each in tensors if each.shape != (0,)] or tensors
    parts = [each for each in ranked if each.shape[dim] != 0] or ranked[:1]
    parts = [relay.as_term(each, dtype) for each in parts]
    return parts[0] if len(parts) == 1 else relay.concatenate(parts, axis=dim)


@converts("stack")
def stack(relay: Site, tensors: list[Term], dim: int = 0) -> Term:
    return relay.stack(list(map(relay.as_term, tensors)), axis=dim)


@converts("repeat")
def repeat(relay: Site, x: Term, repeats: Sequence[Dim]) -> Term:
    return relay.tile(x.reshape(pad_rank(x.shape, len(repeats))), repeats) if repeats else x


@converts("flip")
def flip(relay: Site, x: Term, dims: Sequence[int]) -> Term:
    for dim in dims if x.rank else ():
        x = relay.reverse(x, axis=dim)
    return x


@converts("roll")
def roll(relay: Site, x: Term, shifts: Sequence[Dim], dims: Sequence[int] = ()) -> Term:
    rolled = x if dims else x.reshape((x.size,))
    for shift, dim in zip(shifts, dims or [0]) if x.rank and x.size != 0 else ():
        cut = -shift % rolled.shape[dim]
        parts = [_part(relay, rolled, dim, cut, None), _part(relay, rolled, dim, 0, cut)]
        rolled = concatenate(relay, parts, dim).reshape(rolled.shape)
    return rolled.reshape(x.shape)


@converts("pad constant_pad_nd replication_pad1d replication_pad2d replication_pad3d")
@converts("reflection_pad1d reflection_pad2d reflection_pad3d")
def pad(
    relay: Site,
    x: Term,
    pad: Sequence[Dim] = (),
    padding: Sequence[Dim] = (),
    mode: str = "constant",
    value: Operand | None = None,
) -> Any:
    widths = pad or padding
    how = _PAD_MODES[mode if relay.name == "pad" else relay.name.partition("_")[0]]
    if all(each == 0 for each in widths):
        return x
    if how != "constant" and any(isinstance(each, int) and each < 0 for each in widths):
        return NotImplemented
    pairs = [(0, 0)] * (x.rank - len(widths) // 2) + [*zip(widths[::2], widths[1::2])][::-1]
    fill = relay.as_term(0 if value is None else value)
    return relay.nn.pad(x, pairs, fill, how)


@converts("tril triu")
def triangle(relay: Site, x: Term, diagonal: Dim = 0) -> Term:
    return relay.trilu(x, relay.const(diagonal, "int64"), upper=relay.name == "triu")


def _strided(relay: Site, flat: Term, size: Any, stride: Any, start: Dim) -> Term:
    """The elements of the last axis at these strides."""
    places = relay.const(start, "int64")
    for axis, (count, step) in enumerate(zip(size, stride, strict=True)):
        places = places + (relay.arange(stop=count, dtype="int64") * step).along(axis, len(size))
    return relay.take(flat, places, axis=-1, mode="raise")


@converts("diagonal", view=True)
@converts("diagonal_copy")
def diagonal(relay: Site, x: Term, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Term:
    pair = [axis_of(x, dim1), axis_of(x, dim2)]
    moved = x.transpose([axis for axis in range(x.rank) if axis not in pair] + pair)
    *outer, rows, columns = moved.shape
    down, right = max(-offset, 0), max(offset, 0)
    count = sizes.maximum(sizes.minimum(rows - down, columns - right), 0)
    flat = moved.reshape((*outer, rows * columns))
    return _strided(relay, flat, [count], [columns + 1], down * columns + right)


@converts("unfold", view=True)
@converts("unfold_copy")
def unfold(relay: Site, x: Term, dimension: int, size: int, step: int) -> Term:
    if x.rank == 0:
        return relay.stretched(x, (size,))
    axis = axis_of(x, dimension)
    others = [each for each in range(x.rank) if each != axis]
    count = (x.shape[axis] - size) // step + 1
    windows = _strided(relay, x.transpose([*others, axis]), [count, size], [step, 1], 0)
    return windows.transpose([*inverse((*others, axis)), x.rank])


@converts("as_strided", raw=True)
def as_strided(
    relay: Site, x: Tensor, size: list[Dim], stride: list[Dim], storage_offset: Dim | None = None
) -> Any:
    """A view of all the memory that `x` is a view of."""
    base = x.base
    offset = relay.own_dim(x.meta.offset) if storage_offset is None else storage_offset
    origin = relay.own_dim(base.meta.offset)
    if offset is None or origin is None:
        return NotImplemented
    relay.require(Relation(origin, "<=", offset), what="the view starts within the tensor")

    def take(whole: Term) -> Term:
        flat = base.in_memory_order(whole).reshape((whole.size,))
        return _strided(relay, flat, size, stride, offset - origin)

    return Tensor(take(base.read()), relay.declared, base, View(take))


@converts("resize", view=True)
def resize(relay: Site, x: Term, size: Sequence[Dim]) -> Term:
    """New elements, which PyTorch leaves undefined, are 0."""
    flat = with_an_axis(x).reshape((x.size,))
    return relay.nn.pad(flat, [(0, sizes.product(size) - x.size)]).reshape(tuple(size))
