"""Finds the reference's counterpart of each layer of the other model.

Names propose and values decide. The other model runs on one sample, and each layer that finds its
counterpart hands on the reference's values, so that even in a ruined model the next one is close
to its own. A layer's candidates are the reference's values under its name, less any suffix, and
those of the nodes after them that it may have absorbed. Failing those, it tries the next few.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from xrelay.checking.comparison import arrangements
from xrelay.comparing.deviation import Deviation, channel_factors, snr
from xrelay.comparing.layers import Layer, Model, is_product
from xrelay.dialects.dtypes import Array
from xrelay.dialects.graphs import strong_components
from xrelay.dialects.ir.tensor_op import spec_of
from xrelay.dialects.locations import node_name
from xrelay.dialects.ops.normalization import BatchNorm
from xrelay.dialects.ops.reshape import Reshaping

_ALIKE, _CLOSE = 10.0, 20.0
"""In dB. Values that are alike pair if their names or their ops agree, and close ones always."""
_RESCALED = 3.0
"""In dB: what a factor for each channel must gain to be considered."""
_LEAST_PER_CHANNEL = 8
_MOST_CANDIDATES = 24

Values = Mapping[Layer, Array]


@dataclass(frozen=True)
class Pair:
    counterpart: Layer
    axes: tuple[int, ...]
    """The order of the other's axes that, reshaped, gives the counterpart's."""
    rescaled_axis: int | None = None
    """The counterpart's channels, if a quantiser has moved a factor for each between weights."""

    def aligned(self, found: Array, expected: Array) -> Array | None:
        """None if the data has decided on another size."""
        fits = found.size == expected.size
        return found.transpose(self.axes).reshape(expected.shape) if fits else None

    def restored(self, expected: Array, found: Array) -> Array:
        """The inverse of `aligned`."""
        shape = [found.shape[axis] for axis in self.axes]
        return expected.reshape(shape).transpose(np.argsort(self.axes))

    def factors(self, expected: Array, aligned: Array) -> Array | None:
        """None if each channel has too few values to tell its factor from its error."""
        if (axis := self.rescaled_axis) is None:
            return np.ones((), aligned.dtype)
        is_enough = expected.size >= _LEAST_PER_CHANNEL * expected.shape[axis]
        return channel_factors(expected, aligned, axis) if is_enough else None


def run_on_reference(
    other: Model,
    inputs: Mapping[str, Any],
    expected: Values,
    pair_of: "Mapping[Layer, Pair] | _Search",
    own: Mapping[Layer, Deviation],
) -> dict[Layer, Array]:
    """Run each layer on the reference's inputs, and add to its `own` error. Gives its factors."""
    factors: dict[Layer, Array] = {}

    def visit(layer: Layer, found: Array) -> Array | None:
        pair = pair_of.find(layer, found) if isinstance(pair_of, _Search) else pair_of.get(layer)
        if pair is None:
            return None
        wanted = expected[pair.counterpart]
        aligned = pair.aligned(found, wanted)
        if aligned is None or (factor := pair.factors(wanted, aligned)) is None:
            return None
        factors[layer] = factor
        own[layer].add(wanted, aligned / factor)
        return pair.restored(wanted * factor, found)

    other.run(inputs, visit)
    return factors


def pair_layers(
    reference: Model, other: Model, inputs: Mapping[str, Any], expected: Values
) -> dict[Layer, Pair]:
    search, scaled = _Search(reference, other, expected), defaultdict[Layer, Deviation](Deviation)
    run_on_reference(other, inputs, expected, search, scaled)
    pairs = search.pairs
    suspects = {layer for layer, pair in pairs.items() if pair.rescaled_axis is not None}
    if not suspects:
        return pairs
    # A wrong scale looks like a moved one, but only a moved one is undone by the layers after it.
    unscaled = {layer: replace(pair, rescaled_axis=None) for layer, pair in pairs.items()}
    plain = defaultdict[Layer, Deviation](Deviation)
    run_on_reference(other, inputs, expected, unscaled, plain)
    after = {layer: _next_paired(layer.readers, pairs, "readers") for layer in suspects}
    links = {
        layer: [x for x in (*after[layer], *search.before(layer)) if x in suspects]
        for layer in suspects
    }
    for group in strong_components(links):
        ends = {end for layer in group for end in after[layer]} - suspects
        if not any(scaled[end].snr > plain[end].snr + 1 for end in ends):
            pairs.update((layer, unscaled[layer]) for layer in group)
    return pairs


def _next_paired(first: Sequence[Layer], pairs: Mapping[Layer, Pair], way: str) -> list[Layer]:
    """The paired layers that are reached first, going on by `sources` or by `readers`."""
    reached, seen = list(first), set(first)
    for layer in reached:
        if layer not in pairs:
            fresh = [each for each in getattr(layer, way) if each not in seen]
            seen.update(fresh)
            reached += fresh
    return [layer for layer in reached if layer in pairs]


def stems(name: str | None) -> Iterator[str]:
    """The name, then what it is without each of its suffixes: `conv_quant`, `conv`."""
    while name:
        yield name
        name = name.rpartition("_")[0]


class _Search:
    def __init__(self, reference: Model, other: Model, expected: Values) -> None:
        self.expected, self.pairs = expected, dict[Layer, Pair]()
        self.named: dict[str, list[Layer]] = defaultdict(list)
        for layer in expected:
            self.named[layer.name].append(layer)
        ops = (op for layer in other.layers.values() for op in layer.ops)
        self.kept = {next(self._known(node_name(op)), None) for op in ops}
        """The reference's names that the other model still has."""
        self.first = [layer for layer in reference.layers.values() if not layer.sources]

    def _known(self, name: str | None) -> Iterator[str]:
        return (stem for stem in stems(name) if stem in self.named)

    def before(self, layer: Layer) -> list[Layer]:
        return _next_paired(layer.sources, self.pairs, "sources")

    def find(self, layer: Layer, found: Array) -> Pair | None:
        names = [name for op in layer.ops for name in self._known(node_name(op))]
        namesakes = [each for name in dict.fromkeys(names) for each in self.named[name]]
        named = self._onwards(namesakes, skipping=self.kept)
        is_trusted = any(_is_same_kind(layer, each) for each in namesakes)
        score, pair = self._best(layer, found, named, may_rescale=is_trusted)
        if score < _ALIKE:
            near_score, near_pair = self._best(layer, found, self._near(layer), may_rescale=False)
            is_plausible = near_pair and _is_same_kind(layer, near_pair.counterpart)
            if near_score >= (_ALIKE if is_plausible and not is_trusted else _CLOSE):
                pair = near_pair
            elif not is_trusted:
                pair = None
        if pair is not None:
            self.pairs[layer] = pair
        return pair

    def _near(self, layer: Layer) -> list[Layer]:
        """What follows the counterparts of the layer's inputs, and is no other layer's by name."""
        earlier = [self.pairs[each].counterpart for each in self.before(layer)]
        last = max(earlier, key=lambda each: each.index, default=None)
        onwards = self._onwards(last.readers if last else self.first, skipping=set())
        free = [each for each in onwards if each.name not in self.kept]
        return free + earlier if layer.only_moves_data else free

    def _onwards(self, first: Sequence[Layer], skipping: set[str | None]) -> list[Layer]:
        """These layers, and the next few that follow from them."""
        reached = list(first)
        for layer in islice(reached, _MOST_CANDIDATES):
            reached += [x for x in layer.readers if x.name not in skipping and x not in reached]
        return reached[: len(first) + _MOST_CANDIDATES]

    def _best(
        self, layer: Layer, found: Array, candidates: Iterable[Layer], may_rescale: bool
    ) -> tuple[float, Pair | None]:
        options: list[tuple[float, Pair]] = []
        for candidate in candidates:
            if (wanted := self.expected.get(candidate)) is None:
                continue
            for axes in arrangements(found.shape, wanted.shape):
                aligned = found.transpose(axes).reshape(wanted.shape)
                options.append((snr(wanted, aligned), Pair(candidate, axes)))
                if may_rescale and layer.readers and wanted.ndim > 1:
                    options += _rescalings(wanted, aligned, *options[-1])

        def merit(option: tuple[float, Pair]) -> tuple[float, ...]:
            """Of equals, as when a relu changes nothing in this sample, the last is right."""
            score, pair = option
            is_stored_alike = pair.counterpart.quantization == layer.quantization
            return score, pair.rescaled_axis is None, is_stored_alike, pair.counterpart.index

        return max(options, key=merit, default=(-np.inf, None))


def _rescalings(
    wanted: Array, aligned: Array, plain: float, pair: Pair
) -> Iterator[tuple[float, Pair]]:
    """The pair with a factor for each channel, where that may be what sets the two apart."""
    for axis in {1, wanted.ndim - 1}:
        scaled = replace(pair, rescaled_axis=axis)
        if (factors := scaled.factors(wanted, aligned)) is not None:
            yield snr(wanted, aligned / factors) - _RESCALED, scaled
        elif plain < _CLOSE:
            # Too few values to fit factors to, but those would leave the signs as they are.
            agreeing = float(np.mean(np.sign(wanted) == np.sign(aligned)))
            yield max(plain, _ALIKE * agreeing) + agreeing, scaled


def _is_same_kind(layer: Layer, namesake: Layer) -> bool:
    """Whether the name can be believed, however far apart the values are."""
    theirs = namesake.ops[0]
    if is_product(layer.ops[0]):  # it takes the name of a batch norm that is folded into it
        return is_product(theirs) or spec_of(theirs, BatchNorm) is not None
    if all(spec_of(op, Reshaping) or op.name == "relay.transpose" for op in layer.ops):
        return False  # in another layout, it gives the elements in another order
    return any(op.name in (theirs.name, "relay.qnn.lookup") for op in layer.ops)
