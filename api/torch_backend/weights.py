"""Tells whether weights have changed, however they were written.

A version counter misses writes through `.data`. So a snapshot shares each weight's memory by
PyTorch's copy-on-write: the first write moves the weight to a new address and leaves the old one to
the snapshot. Comparing addresses is then exact, and nothing is copied until a write.

Memory that something outside PyTorch can write, such as a numpy array or one that DLPack has handed
out, is compared in full.
"""

import gc
import weakref
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import Parameter
from xxhash import xxh3_128_digest

from xrelay.dialects.dtypes import Array
from xrelay.formats.torch.fx import as_array

Tensors = dict[int, list[Any]]

_address = torch.Tensor.const_data_ptr


class Snapshot:
    """The values that some weights have now. `on_death` is called when one of them is freed."""

    def __init__(self, weights: Sequence[Any], on_death: Callable[[Any], Any]) -> None:
        self.build: Any = None
        self.calls = 0
        self._files = _MappedFiles()
        self._digests: dict[int, bytes] = {}
        """Of the weights whose address says nothing."""
        self._kept = [self._keep(*pair) for pair in enumerate(weights)]
        self._addresses = list(map(_address, weights))
        # `torch.utils.swap_tensors` would refuse a tensor that has a weak reference.
        self._watchers = [weakref.ref(each.untyped_storage(), on_death) for each in weights]

    @property
    def arrays(self) -> list[Array]:
        """They never change."""
        return list(map(as_array, self._kept))

    def settle(self, weights: Sequence[Any], moved: Sequence[int] = ()) -> None:
        """Keep the moved weights anew, and stop reading those that only PyTorch can write."""
        unsure = {*moved, *self._digests}
        is_shared = any(_other_holders(weights[index]) for index in unsure)
        known = _tensors_of_python() if is_shared else None
        for index in unsure:
            self._kept[index] = self._keep(index, weights[index], known)
        self._addresses = list(map(_address, weights))

    def matches(self, weights: Sequence[Any]) -> bool:
        if any(_digest(weights[index]) != old for index, old in self._digests.items()):
            return False
        addresses = list(map(_address, weights))
        if addresses != self._addresses:  # `Tensor.numpy` moves a weight and writes nothing
            moved = [i for i, (a, b) in enumerate(zip(addresses, self._addresses)) if a != b]
            if any(_digest(weights[index]) != _digest(self._kept[index]) for index in moved):
                return False
            self.settle(weights, moved)
        return True

    def _keep(self, index: int, weight: Any, known: Tensors | None = None) -> Any:
        with torch.inference_mode(weight.is_inference()), torch.no_grad():
            if _is_loaded(weight, self._files):
                _move(weight)
            is_ours = weight.untyped_storage().resizable() and not _may_be_lent(weight, known)
            shared = _lazy_copy(weight) if is_ours else None
            self._digests.pop(index, None)
            if shared is None:
                self._digests[index] = _digest(weight)
            return weight.detach().clone() if shared is None else shared


def _digest(weight: Any) -> bytes:
    return xxh3_128_digest(np.ascontiguousarray(as_array(weight)).reshape(-1).view(np.uint8).data)


def _lazy_copy(weight: Any) -> Any:
    """None if PyTorch did not allocate the memory."""
    try:
        return torch._lazy_clone(weight.detach())
    except RuntimeError:
        return None


def _with_twin(weight: Any) -> list[Any]:
    """safetensors gives each tensor as a view of one just like it."""
    base = weight._base
    is_twin = base is not None and base.dtype == weight.dtype and base.is_set_to(weight)
    return [weight, base] if is_twin else [weight]


def _move(weight: Any) -> None:
    """Into memory that PyTorch allocates."""
    moved = weight.detach().clone()
    for each in _with_twin(weight):
        each.data = moved


def _other_holders(weight: Any) -> int:
    """How many other tensors have its memory, and how often it is held from outside Python."""
    tensors = torch._C._storage_Use_Count(weight.untyped_storage()._cdata) - 1  # its Python object
    return tensors - len(_with_twin(weight)) + weight._use_count() - 1


def _tensors_of_python() -> Tensors:
    """All that Python has, by their storage. It is slow."""
    found: Tensors = defaultdict(list)
    for each in gc.get_objects():
        if type(each) in (torch.Tensor, Parameter) and torch._C._has_storage(each):
            found[torch._C._storage_address(each)].append(each)
    return found


def _may_be_lent(weight: Any, known: Tensors | None) -> bool:
    """Whether DLPack may hold its memory. A state dict or a graph of autograd does no harm."""
    holders = _other_holders(weight)
    if known is None or not holders:
        return bool(holders)
    others = (each for each in known[torch._C._storage_address(weight)] if each is not weight)
    is_plain = [each._use_count() == 1 for each in others]
    return not all(is_plain) if _is_in_a_graph(weight) else holders > sum(is_plain)


def _is_in_a_graph(weight: Any) -> bool:
    """Asking for the node that gathers its gradient makes one, unless a graph has it already."""
    if not (weight.requires_grad and weight.is_leaf) or weight.is_inference():
        return False
    before = weight._use_count()
    with torch.enable_grad():
        _node = weight.view_as(weight).grad_fn.next_functions
    return weight._use_count() == before


def _is_loaded(weight: Any, files: "_MappedFiles") -> bool:
    """Whether it is as `torch.load` or safetensors left it: fixed, but seen by nobody else.

    It can then move to memory that allows copy-on-write.
    """
    if weight.untyped_storage().resizable() or _other_holders(weight):
        return False
    return _lazy_copy(weight) is not None or _address(weight) in files


class _MappedFiles:
    """The addresses at which this process has private views of files."""

    @cached_property
    def _edges(self) -> list[int]:
        maps = Path("/proc/self/maps")
        lines = [each.split() for each in maps.read_bytes().splitlines()] if maps.exists() else []
        spans = [each[0] for each in lines if each[1].endswith(b"p") and each[4] != b"0"]
        return [int(edge, 16) for span in spans for edge in span.split(b"-")]

    def __contains__(self, address: int) -> bool:
        return bisect(self._edges, address) % 2 == 1
