"""Ops that read or write the elements that tensors of indices name."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from xrelay.dialects.decomposition import Term
from xrelay.dialects.dims import Shape
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ops.windows import inverse
from xrelay.formats.torch.converters.elementwise import promoted
from xrelay.formats.torch.site import Operand, Site, as_list, axis_of, converts, with_an_axis

_MASKS = ("bool", "uint8")
_REDUCTIONS = {
    None: "update",
    **dict.fromkeys(("add", "sum"), "add"),
    **dict.fromkeys(("multiply", "prod"), "mul"),
    **{"amax": "max", "amin": "min"},
}


def _from_front(indices: Term) -> Term:
    """Only PyTorch's square brackets count a negative index from the end."""
    return indices.relay.nonnegative(indices)


@converts("embedding")
def embedding(relay: Site, weight: Term, indices: Term, **_: Any) -> Term:
    return relay.take(weight, _from_front(indices), axis=0, mode="raise")


@converts("index_select")
def index_select(relay: Site, x: Term, dim: int, index: Term) -> Term:
    return relay.take(with_an_axis(x), _from_front(with_an_axis(index)), axis=dim, mode="raise")


@converts("gather")
def gather(relay: Site, x: Term, dim: int, index: Term) -> Term:
    if index.size == 0:
        return relay.filled(index.shape, 0)
    return relay.gather(with_an_axis(x), dim, _from_front(with_an_axis(index)))


@converts("scatter scatter_add scatter_reduce")
def scatter(
    relay: Site,
    x: Term,
    dim: int,
    index: Term,
    src: Term | None = None,
    value: Operand = 0,
    reduce: str | None = None,
    include_self: bool = True,
) -> Any:
    if reduce == "mean" or not include_self:
        return NotImplemented
    if index.size == 0:
        return x
    x, index = with_an_axis(x), _from_front(with_an_axis(index))
    updates = relay.filled(index.shape, value) if src is None else with_an_axis(src)
    if updates.shape != index.shape:
        updates = relay.slice_like(updates, index)
    how = "add" if relay.name == "scatter_add" else _REDUCTIONS[reduce]
    return relay.scatter_elements(x, index, updates, axis=axis_of(x, dim), reduction=how)


@converts("nonzero")
def nonzero(relay: Site, x: Term) -> Term:
    return relay.argwhere(x, dtype="int64")


@converts("searchsorted")
def searchsorted(
    relay: Site,
    sorted_sequence: Term,
    x: Operand,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Term | None = None,
) -> Any:
    if sorter is not None:
        sorted_sequence = relay.gather(sorted_sequence, -1, sorter)
    dtype = promoted(sorted_sequence, x)
    operands = sorted_sequence.astype(dtype), with_an_axis(relay.as_term(x, dtype))
    return relay.searchsorted(*operands, right=right or side == "right", dtype=relay.dtype)


@converts("bucketize")
def bucketize(relay: Site, x: Operand, boundaries: Term, **how: bool) -> Term:
    return searchsorted(relay, boundaries, x, right=how.get("right", False))


class _Picked(NamedTuple):
    """numpy's advanced indexing, as `gather_nd` on the data with the indexed axes in front."""

    axes: list[int]
    indices: list[Term]
    rank: int

    @property
    def to_front(self) -> tuple[int, ...]:
        return (*self.axes, *(axis for axis in range(self.rank) if axis not in self.axes))

    def coordinates(self, relay: Site) -> Term:
        shape: Shape = ShapeRules().broadcast(*(each.shape for each in self.indices))
        return relay.stack([relay.stretched(e.astype("int64"), shape) for e in self.indices], -1)

    def to_result(self, count: int) -> tuple[int, ...]:
        """The `count` axes of the indices replace the indexed ones, if those are neighbours."""
        first, rest = self.axes[0], self.rank - len(self.axes)
        lead = first if self.axes == list(range(first, first + len(self.axes))) else 0
        return (*range(count, count + lead), *range(count), *range(count + lead, count + rest))


def _picked(relay: Site, x: Term, indices: Sequence[Term | None]) -> _Picked:
    """A mask stands for the coordinates of its true elements."""
    columns: list[Term | None] = []
    for each in indices:
        if each is not None and each.dtype in _MASKS:
            parts = as_list(relay.split(nonzero(relay, each), each.rank, axis=1))
            columns += [relay.squeeze(part, [1]) for part in parts]
        else:
            columns.append(each)
    given = {axis: each for axis, each in enumerate(columns) if each is not None}
    return _Picked(list(given), list(given.values()), x.rank)


@converts("index _unsafe_index")
def index(relay: Site, x: Term, indices: Sequence[Term | None]) -> Term:
    picked = _picked(relay, x, indices)
    if len(picked.axes) == 1:
        return relay.take(x, picked.indices[0], axis=picked.axes[0], mode="raise")
    coordinates = picked.coordinates(relay)
    found = relay.gather_nd(x.transpose(picked.to_front), coordinates, index_axis=-1)
    return found.transpose(picked.to_result(coordinates.rank - 1))


@converts("index_put _unsafe_index_put")
def index_put(
    relay: Site, x: Term, indices: Sequence[Term | None], values: Term, accumulate: bool = False
) -> Term:
    *skipped, mask = indices
    values = relay.as_term(values)
    is_mask = mask is not None and mask.dtype == "bool" and skipped.count(None) == len(skipped)
    if mask is not None and is_mask and values.size == 1 and not accumulate:
        trailing = (1,) * (x.rank - len(skipped) - mask.rank)
        return relay.where(mask.reshape((*mask.shape, *trailing)), values.reshape(()), x)
    picked = _picked(relay, x, indices)
    coordinates, front = picked.coordinates(relay), x.transpose(picked.to_front)
    shape = (*coordinates.shape[:-1], *front.shape[len(picked.axes) :])
    order = picked.to_result(coordinates.rank - 1)
    values = values.reshape(values.shape[max(values.rank - len(shape), 0) :])
    updates = relay.stretched(values, tuple(shape[axis] for axis in order))
    mode = "add" if accumulate else "update"
    updates = updates.transpose(inverse(order))
    written = relay.scatter_nd(front, coordinates, updates, mode=mode, index_axis=-1)
    return written.transpose(inverse(picked.to_front))


@converts("index_add index_copy")
def index_add(relay: Site, x: Term, dim: int, index: Term, source: Term, alpha: Operand = 1) -> Any:
    indices = [*[None] * axis_of(x, dim), _from_front(with_an_axis(index))]
    if alpha != 1:
        if x.dtype == "bool":
            return NotImplemented
        source = source * relay.as_term(alpha)
    return index_put(relay, with_an_axis(x), indices, source, relay.name == "index_add")
