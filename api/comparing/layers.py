"""A model as the values at which it can be compared, each with its name in the source."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, OpResult, SSAValue

from xrelay.analysis.quantized import (
    ACTIVATIONS,
    DEQUANTIZE,
    QUANTIZE,
    Quantization,
    is_float,
    parameters_of,
    quantization_of,
    selected_operands,
    sole_reader,
    unit_ending_at,
)
from xrelay.analysis.uses import live_ops, reads
from xrelay.backend.target import Target
from xrelay.dialects import functions
from xrelay.dialects.dtypes import Array, numpy_dtype, widen
from xrelay.dialects.errors import short_name
from xrelay.dialects.ir.core import constant_array
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.locations import node_name
from xrelay.dialects.ops.convolution import Convolving
from xrelay.dialects.ops.matmul import MatrixProduct
from xrelay.dialects.ops.quantization import Dequantize, Quantize
from xrelay.dialects.state import own_output_names
from xrelay.passes.inline import Inline
from xrelay.passes.legalize.offer import Offer
from xrelay.passes.legalize.units import operator_form
from xrelay.passes.rewriting import rewrite_to_fixpoint
from xrelay.pipeline import apply
from xrelay.runtime.arguments import Signature
from xrelay.runtime.interpreter import Program

_FINISHING = ("relay.add", "relay.nn.bias_add", *ACTIVATIONS)


@dataclass(eq=False)
class Layer:
    """A value that depends on the inputs and stands for real numbers."""

    ops: Sequence[Operation]
    """The ops that make it, a weight product first."""
    quantization: Quantization | None
    sources: list["Layer"]
    """The nearest layers that it is computed from."""
    index: int
    readers: list["Layer"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return node_name(self.ops[0]) or f"{short_name(self.ops[0])} #{self.index}"

    @property
    def only_moves_data(self) -> bool:
        return all(selected_operands(op) or op.name == "relay.copy" for op in self.ops)

    @property
    def input_scale(self) -> float | None:
        """The coarsest step of what it reads, constants aside."""
        operands = (value for op in self.ops for value in op.operands)
        read = (x for x in operands if isinstance(x, OpResult) and x.op.name == DEQUANTIZE)
        varying = [x for x in read if constant_array(x.op.operands[0]) is None]
        found = list(map(quantization_of, varying or self.ops[0].operands[:1]))
        if varying and all(map(_counts_steps, found)):
            found = [_coding(x.op.operands[0]) for x in varying]
        return max((float(abs(each.scale).max()) for each in found if each), default=None)

    def stored(self, real: Array, like: Array) -> Array:
        """Real numbers as this value holds them."""
        return _stored_numbers(real, self.quantization).astype(like.dtype, copy=False)


def _stored_numbers(real: Array, found: Quantization | None) -> Array:
    if found is None:
        return np.asarray(real)
    spec = Quantize(out_dtype=found.dtype, **_granularity(found))
    return np.asarray(spec.compute(real, found.scale, found.zero_point))


def real_numbers(stored: Array, found: Quantization | None) -> Array:
    if found is None:
        return widen(stored)
    spec = Dequantize(**_granularity(found))
    return np.asarray(spec.compute(stored, found.scale, found.zero_point))


def _granularity(found: Quantization) -> dict[str, Any]:
    return {"axis": found.axis or 0, "block_size": found.block_size}


Visit = Callable[[Layer, Array], Array | None]
"""Sees a layer's real numbers, and may give others to go on with."""


class Model:
    """With `whole_nodes`, a layer is a node with its bias, activation and quantiser, else an op."""

    def __init__(self, module: ModuleOp, whole_nodes: bool) -> None:
        functions.get_function(module)
        self.module = module.clone()
        apply(self.module, [Inline()])
        # An integer product hides the scale of its result, which a unit shows.
        taking_units = Offer(self.module, Target("compare", ["*"], quantized="int8"))
        rewrite_to_fixpoint(operator_form.rules(taking_units), self.module)
        self.main = functions.get_function(self.module)
        self.signature = Signature(self.main)
        self.inputs = dict(zip(self.signature.names, self.main.body.block.args))
        self.output_names = own_output_names(self.main)
        self.layers = _layers(self.main, whole_nodes)
        self._program = Program(self.module, watch=self._watch)
        self._visit: Visit | None = None

    def _watch(self, op: TensorOp, _: Sequence[Array], results: Sequence[Array]) -> list[Array]:
        arrays = list(results)
        for index, layer in enumerate(map(self.layers.get, op.results)):
            if layer and self._visit:
                given = self._visit(layer, real_numbers(arrays[index], layer.quantization))
                if given is not None:
                    arrays[index] = layer.stored(given, arrays[index])
        return arrays

    def run(self, inputs: Mapping[str, Any], visit: Visit) -> list[Any]:
        """The outputs, as real numbers where they are quantised."""
        self._visit = visit
        results = self._program.run(self.main, *self.signature.bind((), inputs))
        self._visit = None  # it holds a sample's values
        returned = functions.returned(self.main.body.block)
        return [
            real_numbers(result, found) if (found := _coding(value)) else result
            for value, result in zip(returned, results)
        ]


def recoded(given: Any, source: SSAValue, target: SSAValue) -> Any:
    """One model's input for another, if one takes integers for what the other takes as floats."""
    found, wanted = _coding(source), _coding(target)
    if not ((found and is_float(target)) or (wanted and is_float(source))):
        return given
    stored = _stored_numbers(real_numbers(np.asarray(given), found), wanted)
    return stored.astype(numpy_dtype(tensor_type(target).dtype))


def _coding(value: SSAValue) -> Quantization | None:
    """What the value's elements stand for, unless they are plain numbers."""
    if isinstance(op := value.owner, TensorOp) and op.name == QUANTIZE:
        return _kept_coding(op) or parameters_of(op)
    return None if is_float(value) else quantization_of(value)


def _kept_coding(quantize: TensorOp) -> Quantization | None:
    """That of its input, for a unit that computes on the stored integers, as TFLite's pools do."""
    unit = unit_ending_at(quantize)
    if unit is None or len(unit.dequantizers) != 1:
        return None
    (dequantize,) = unit.dequantizers
    if not (_counts_steps(parameters_of(dequantize)) and _counts_steps(parameters_of(quantize))):
        return None
    sides = quantization_of(quantize.results[0], made=False), _coding(dequantize.operands[0])
    return next((each for each in sides if each and not _counts_steps(each)), None)


def _counts_steps(found: Quantization | None) -> bool:
    return found is not None and np.allclose(found.scale, 1) and not found.zero_point.any()


def _layers(main: FuncOp, whole_nodes: bool) -> dict[SSAValue, Layer]:
    layers: dict[SSAValue, Layer] = {}
    nearest: dict[SSAValue, list[Layer]] = {arg: [] for arg in main.body.block.args}
    """For each value that depends on the inputs, the layers that it is or is computed from."""
    begun: dict[SSAValue, list[Operation]] = {}
    """The ops so far of each layer that goes on after this value."""
    body, variable = live_ops(main.body.block)[:-1], set(nearest)
    for op in body:
        variable.update(() if variable.isdisjoint(reads(op)) else op.results)
    for op in body:
        if not (varying := [value for value in reads(op) if value in variable]):
            continue
        sources = list(dict.fromkeys(layer for value in varying for layer in nearest[value]))
        ops = [each for value in varying for each in begun.get(value, ())]
        if op.name == QUANTIZE and not ops and (made := layers.get(op.operands[0])):
            ops = list(made.ops)
        elif op.name not in (QUANTIZE, DEQUANTIZE):
            ops = sorted(dict.fromkeys((*ops, op)), key=lambda each: not is_product(each))
        for value in op.results:
            nearest[value], quantization = sources, _coding(value)
            if not ops or op.name == DEQUANTIZE:
                continue
            if whole_nodes and _goes_on(value, ops, variable):
                begun[value] = ops
            elif quantization or (is_float(value) and op.name != QUANTIZE):
                layers[value] = Layer(ops, quantization, sources, len(layers))
                nearest[value] = [layers[value]]
                for source in sources:
                    source.readers.append(layers[value])
    return layers


def is_product(op: Operation) -> bool:
    return isinstance(op, TensorOp) and isinstance(op.spec, MatrixProduct | Convolving)


def _goes_on(value: SSAValue, ops: Sequence[Operation], varying: Container[SSAValue]) -> bool:
    """Whether a quantiser, a product's bias or activation, or more of the same node follows."""
    readers = [use.operation for use in value.uses]
    if all(reader.name == QUANTIZE and parameters_of(reader) for reader in readers):
        return True
    if is_product(ops[0]) and (reader := sole_reader(value)) and reader.name in _FINISHING:
        return all(x is value or x not in varying for x in reader.operands)
    name = node_name(ops[-1])
    for reader in readers:
        if reader.name in (QUANTIZE, DEQUANTIZE):
            readers += [use.operation for use in reader.results[0].uses]
        elif name and node_name(reader) == name and not selected_operands(reader):
            return True
    return False
