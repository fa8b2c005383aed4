"""Builds the ops of a view: none for a constant, and none inside a quantised unit."""

from collections.abc import Callable
from functools import cache

from xdsl.ir import Block, Operation, SSAValue

from xrelay.dialects import dims
from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.definition import OpDef
from xrelay.dialects.dims import Shape
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ir.weights import WeightsAttr
from xrelay.dialects.layouts import Axes
from xrelay.dialects.ops.movement import Transpose
from xrelay.dialects.ops.quantization import Dequantize
from xrelay.dialects.ops.reshape import Reshape
from xrelay.passes.legalize.views import View
from xrelay.passes.neighbours import producer
from xrelay.passes.simplify.folding import folded_array


class ViewBuilder:
    """Knows which values are views of others, and builds each view once in a block."""

    def __init__(self, builder: Builder, is_open: Callable[[Operation], bool]) -> None:
        self.builder, self._is_open = builder, is_open
        self.views: dict[SSAValue, View] = {}
        self._built: dict[tuple[Block, View], SSAValue] = {}
        self._array = cache(folded_array)

    def view_of(self, value: SSAValue) -> View:
        return self.views.get(value) or View.of(value)

    def transposed(self, value: SSAValue, axes: Axes) -> View:
        """A view of the value's source, or else of the value, which is then built."""
        view = self.view_of(value)
        found = view.transposed(axes) or View.of(self.build(view)).transposed(axes)
        assert found is not None
        return found

    def is_weight(self, value: SSAValue) -> bool:
        """Whether any view of it costs nothing when the program runs."""
        source = self.view_of(value).source
        dequantize = self.dequantize_of(source)
        return self._array(dequantize.inputs[0] if dequantize else source) is not None

    def is_free(self, view: View) -> bool:
        """Whether no elements are reordered for it when the program runs."""
        if view.keeps_order or self.is_weight(view.source):
            return True
        op = self.dequantize_of(view.source)
        return op is not None and self._of_integers(view, op).keeps_order

    def dequantize_of(self, value: SSAValue) -> TensorOp | None:
        op = producer(value, Dequantize)
        return op if op and self._is_open(op) else None

    def build(self, view: View, on_integers: bool = True) -> SSAValue:
        """`on_integers` moves the integers of a dequantised source, and dequantises those."""
        if view.keeps_order and view.shape == tensor_type(view.source).shape:
            return view.source
        if on_integers and (value := self._dequantized(view)):
            return value
        if (key := (self.builder.block, view)) not in self._built:
            self._built[key] = self._moved(view)
        return self._built[key]

    def _moved(self, view: View) -> SSAValue:
        value = view.source
        if (array := self._array(value)) is not None:
            pieces, shape = ([dims.evaluate(d, {}) for d in x] for x in (view.pieces, view.shape))
            moved = array.reshape(pieces).transpose(view.order).reshape(shape)
            return self.builder.constant(WeightsAttr(moved))
        if not view.keeps_order:
            view = view.shortest()
            value = self.builder.emit(Transpose(axes=view.order), self._shaped(value, view.pieces))
        return self._shaped(value, view.shape)

    def _shaped(self, value: SSAValue, shape: Shape) -> SSAValue:
        if tensor_type(value).shape == shape:
            return value
        may_be_empty = not dims.is_static(shape) or 0 in shape
        return self.builder.emit(Reshape(newshape=shape, allowzero=may_be_empty), value)

    def _dequantized(self, view: View) -> SSAValue | None:
        """Each reader gets a dequantise of its own, which then belongs to its unit."""
        if (op := self.dequantize_of(view.source)) is None:
            return None
        spec, parameters = op.spec_as(Dequantize), op.inputs[1:]
        if any(tensor_type(each).size != 1 for each in parameters):
            axis = view.place_of(spec.axis % tensor_type(view.source).rank)
            if axis is None or spec.block_size > 0:
                return None
            spec = spec.replace(axis=axis)
        return self.restate(op, spec, self.build(self._of_integers(view, op)), *parameters)[0]

    def _of_integers(self, view: View, dequantize: TensorOp) -> View:
        integers = dequantize.inputs[0]
        whole = self.view_of(integers).reshaped(view.pieces).transposed(view.order)
        return whole.reshaped(view.shape) if whole else view._replace(source=integers)

    def restate(self, op: TensorOp, spec: OpDef, *inputs: SSAValue) -> list[SSAValue]:
        """Build an op that stands for `op`, under its names."""
        new = TensorOp.of(spec, inputs)
        new.location = op.location
        new.attributes.update(op.attributes)
        for old, result in zip(op.results, self.builder.add(new).results):
            result.name_hint = old.name_hint
        return list(new.results)
