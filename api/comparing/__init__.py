"""`xrelay.compare`: where two versions of a model part, layer by layer."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from xrelay.comparing.deviation import Deviation
from xrelay.comparing.layers import Layer, Model, is_product, recoded
from xrelay.comparing.pairing import Pair, pair_layers, run_on_reference, stems
from xrelay.comparing.report import Comparison, LayerError
from xrelay.dialects.dtypes import Array, dtype_name
from xrelay.dialects.errors import Error, short_name
from xrelay.dialects.ir.dropped_weights import making_weights
from xrelay.dialects.locations import node_name
from xrelay.dialects.process import nesting_room
from xrelay.runtime.samples import sample_inputs

Inputs = Mapping[str, Any]


@making_weights("compare")
@nesting_room()
def compare(
    reference: ModuleOp,
    other: ModuleOp,
    inputs: Inputs | Iterable[Inputs] | None = None,
    *,
    on_sample: Callable[[int], None] = lambda count: None,
) -> Comparison:
    """The error of `other` against `reference`, at the outputs and at each layer that both have.

    `inputs` is one sample, `{input name: array}`, or an iterable of them, which is read once; the
    default is a seeded one. Both modules run on the interpreter, and are untouched.
    """
    run = _Run(Model(reference, whole_nodes=False), Model(other, whole_nodes=True))
    samples: Any = sample_inputs(reference)[0] if inputs is None else inputs
    for sample in samples if _is_stream(samples) else [samples]:
        if not isinstance(sample, Mapping):
            found = type(sample).__name__
            raise Error(f"'inputs' must be a dict of arrays by name, or several, got {found}")
        run.add(sample)
        on_sample(run.samples)
    if not run.samples:
        raise Error("'inputs' holds no sample")
    return run.report()


def _is_stream(given: object) -> bool:
    return isinstance(given, Iterable) and not isinstance(given, Mapping | str | np.ndarray)


def _matching(kind: str, ours: Sequence[str], theirs: Sequence[str]) -> dict[str, str]:
    """The other's name for each of the reference's: the same, or else that in the same place."""
    if len(ours) != len(theirs) and not (kind == "output" and set(ours) & set(theirs)):
        raise Error(
            f"the models' {kind}s do not match: ({', '.join(ours)}) and ({', '.join(theirs)})"
        )
    if len(ours) == len(theirs) and set(ours) != set(theirs):
        return dict(zip(ours, theirs))
    return {name: name for name in ours if name in theirs}


class _Run:
    """The sums so far. Only one sample's values are held at a time."""

    def __init__(self, reference: Model, other: Model) -> None:
        self.reference, self.other, self.samples = reference, other, 0
        self.input_names = _matching("input", reference.signature.names, other.signature.names)
        self.output_names = _matching("output", reference.output_names, other.output_names)
        self.pairs: dict[Layer, Pair] = {}
        self.own = defaultdict[Layer, Deviation](Deviation)
        self.accumulated = defaultdict[Layer, Deviation](Deviation)
        self.outputs = defaultdict[str, Deviation](Deviation)

    def add(self, sample: Inputs) -> None:
        expected: dict[Layer, Array] = {}
        paired = {pair.counterpart for pair in self.pairs.values()}

        def keep(layer: Layer, values: Array) -> None:
            if layer in paired or not self.samples:
                expected[layer] = values

        def measure(layer: Layer, found: Array) -> None:
            if layer in factors:
                wanted = expected[self.pairs[layer].counterpart]
                if (aligned := self.pairs[layer].aligned(found, wanted)) is not None:
                    self.accumulated[layer].add(wanted, aligned / factors[layer])

        ours = dict(zip(self.reference.output_names, self.reference.run(sample, keep)))
        renamed = {
            theirs: recoded(sample[name], self.reference.inputs[name], self.other.inputs[theirs])
            for name, theirs in self.input_names.items()
            if name in sample
        }
        try:
            if not self.samples:
                self.pairs = pair_layers(self.reference, self.other, renamed, expected)
            factors = run_on_reference(self.other, renamed, expected, self.pairs, self.own)
            theirs = dict(zip(self.other.output_names, self.other.run(renamed, measure)))
        except Error as error:
            raise Error(f"the other model: {error}") from None
        for name, their_name in self.output_names.items():
            a, b = ours[name], theirs[their_name]
            if _is_numbers(a) and _is_numbers(b) and a.shape == b.shape:
                self.outputs[name].add(a, b)
        self.samples += 1

    def report(self) -> Comparison:
        judged: dict[Layer, Layer] = {}
        for layer, pair in self.pairs.items():
            if layer in self.accumulated:
                judged.setdefault(pair.counterpart, layer)
        layers = [self._row(layer, end, judged) for end, layer in judged.items()]
        covered = {name for row in layers for name in (row.name, *row.includes)}
        theirs = [
            layer.name
            for layer in self.other.layers.values()
            if not (layer in self.accumulated or layer.only_moves_data)
            and covered.isdisjoint(stems(layer.name))
        ]
        ours = [layer.name for layer in self.reference.layers.values() if layer.name not in covered]
        unpaired = {
            "outputs": [name for name in self.reference.output_names if name not in self.outputs],
            "reference": list(dict.fromkeys(ours)),
            "other": list(dict.fromkeys(theirs)),
        }
        layers.sort(key=lambda row: row.own.snr)
        return Comparison(self.samples, dict(self.outputs), layers, unpaired)

    def _row(self, layer: Layer, end: Layer, judged: Mapping[Layer, Layer]) -> LayerError:
        """It includes the reference's nodes between the paired ones before it and `end`."""
        names = [stem for op in layer.ops for stem in stems(node_name(op))]
        follows_pairs = all(x in self.accumulated or x.only_moves_data for x in layer.sources)
        parts = [end]
        for part in parts:
            parts += [
                source
                for source in part.sources
                if source not in judged
                and source not in parts
                and (follows_pairs or source.name in names)
            ]
        parts.sort(key=lambda part: part.index)
        own_names = list(dict.fromkeys(part.name for part in parts))
        same_op = (part.name for part in parts if part.ops[0].name == layer.ops[0].name)
        name = next((each for each in names if each in own_names), None) or next(same_op, end.name)
        node = [part for part in reversed(parts) if part.name == name]
        main = max(node, key=lambda part: (is_product(part.ops[0]), not part.only_moves_data))
        return LayerError(
            name,
            short_name(main.ops[0]),
            tuple(each for each in own_names if each != name),
            layer.index,
            self.own[layer],
            self.accumulated[layer],
            layer.input_scale,
            self.pairs[layer].rescaled_axis is not None,
        )


def _is_numbers(result: object) -> bool:
    return isinstance(result, np.ndarray) and dtype_name(result.dtype) != "string"
