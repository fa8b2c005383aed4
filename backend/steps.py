"""The steps of a region: what a code generator needs to know of each op, composite or unit."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from math import inf
from typing import NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, OpResult, SSAValue

from xrelay.analysis.attributes import full_spec
from xrelay.analysis.lifetimes import Lifetimes
from xrelay.analysis.outlined import composite_of, tensor_ops
from xrelay.analysis.quantized import Quantization, Unit, quantization_of, quantized_units
from xrelay.dialects import functions
from xrelay.dialects.captures import captures_of
from xrelay.dialects.definition import OpDef
from xrelay.dialects.dtypes import Array
from xrelay.dialects.errors import short_name
from xrelay.dialects.ir.call import CallOp
from xrelay.dialects.ir.core import ConstantOp, GuardOp
from xrelay.dialects.ir.tensor_op import TensorOp, spec_of
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ir.xdsl_internals import body_ops, operands_of
from xrelay.dialects.locations import node_name
from xrelay.dialects.ops.normalization import BiasAdd

_NOT_STEPS = frozenset((ConstantOp, GuardOp))


class Activation(NamedTuple):
    """The `nn.relu` or `clip` that ends a unit. Its bounds are real numbers, not quantised ones."""

    name: str
    low: float
    high: float


class Step:
    """An op, a composite or a quantised unit."""

    def __init__(self, work: TensorOp | CallOp | Unit) -> None:
        unit, op = (work, work.core) if isinstance(work, Unit) else (None, work)
        assert isinstance(op, TensorOp | CallOp)
        self.is_unit = unit is not None
        self.op = op
        """In a unit, it is the op that the others only prepare or finish."""
        self.ops: list[Operation] = unit.ops if unit else [op]
        """All that the step stands for."""
        self.name = _name(op)
        """The name of the op or the composite: `nn.relu`, `npu.add_relu`."""
        self.inputs: list[SSAValue] = list(op.args)
        self.outputs: list[SSAValue] = list(op.results)
        self.bias: SSAValue | None = None
        self.bias_axis: int | None = None
        """The result's axis along which the bias lies. Without one, it broadcasts as in `add`."""
        self.activation: Activation | None = None
        self._operands = self.inputs
        self._integers: dict[SSAValue, SSAValue] = {}
        """For a unit's float operands and result, the tensors that stand for them."""
        if unit:
            self._take_unit(unit)

    def _take_unit(self, unit: Unit) -> None:
        integers = self._integers = {op.results[0]: op.operands[0] for op in unit.dequantizers}
        integers[unit.body[-1].results[0]] = unit.result
        bias, activation = unit.bias, unit.activation
        if len(unit.body) > 1 + (bias is not None) + (activation is not None):
            # More than the fields can tell, so it must not pass for the plain op.
            self.name, self._operands = "+".join(map(_name, unit.body)), unit.operands
        else:
            self.bias = None if bias is None else integers.get(bias, bias)
            for op in unit.body:
                if op is not self.op and (spec := spec_of(op, BiasAdd)):
                    self.bias_axis = spec.axis % tensor_type(unit.result).rank
            if isinstance(activation, TensorOp):
                bounds = (
                    getattr(activation.spec, "a_min", 0),
                    getattr(activation.spec, "a_max", inf),
                )
                self.activation = Activation(_name(activation), *map(float, bounds))
        self.inputs = [integers.get(value, value) for value in self._operands]
        self.outputs = [unit.result]

    def __repr__(self) -> str:
        return f"Step({self.name!r}, source={self.source!r})"

    @property
    def source(self) -> str | None:
        """The name of the source model's node, or else the place in its text."""
        return node_name(self.op)

    @property
    def attrs(self) -> OpDef | None:
        """The op's attributes. Those of a composite's ops are found through `captures`."""
        return self.op.spec if isinstance(self.op, TensorOp) else None

    @cached_property
    def captures(self) -> dict[str, SSAValue | list[SSAValue]]:
        """What each name in a composite's pattern bound; a list if it bound several values."""
        if not isinstance(self.op, CallOp):
            return {}
        outer = {inner: self._integers.get(v, v) for inner, v in self._edges(self.op).items()}
        named = {
            name: [value if isinstance(value, OpResult) else outer[value] for value in values]
            for name, values in captures_of(self.op.callee).items()
        }
        return {name: values[0] if len(values) == 1 else values for name, values in named.items()}

    @cached_property
    def constants(self) -> dict[SSAValue, Array]:
        """The array of each input, bias or value inside a composite that is a constant."""
        owners = (value.owner for value in (*self._own_values(), *self._inner_values()))
        return {op.results[0]: op.array for op in owners if isinstance(op, ConstantOp)}

    @cached_property
    def quantization(self) -> dict[SSAValue, Quantization]:
        """The quantisation of each input, bias, output or inner value that has one."""
        pairs = [*self._integers.items()]
        if isinstance(self.op, CallOp):
            pairs += self._edges(self.op).items()
        pairs += ((value, value) for value in (*self._own_values(), *self._inner_values()))
        found: dict[SSAValue, Quantization] = {}
        for witness, value in pairs:
            if value not in found and (parameters := quantization_of(witness)):
                found[value] = parameters
        return found

    @property
    def input_quantization(self) -> list[Quantization | None]:
        """One for each input, since a unit may read one tensor twice, with different scales."""
        return [
            quantization_of(operand)
            if operand in self._integers
            else self.quantization.get(operand)
            for operand in self._operands
        ]

    def _own_values(self) -> list[SSAValue]:
        return [*self.inputs, *([] if self.bias is None else [self.bias]), *self.outputs]

    def _inner_values(self) -> list[SSAValue]:
        ops = self.op.callee.body.ops if isinstance(self.op, CallOp) else ()
        return [value for op in ops for value in op.results]

    @staticmethod
    def _edges(call: CallOp) -> dict[SSAValue, SSAValue]:
        """For each parameter and returned value of the composite, its value in the region."""
        body = call.callee.body.block
        return dict([*zip(functions.returned(body), call.results), *zip(body.args, call.args)])


def _name(op: Operation) -> str:
    return composite_of(op) or short_name(op)


def steps_of(ops: Iterable[Operation], whole_units: bool) -> list[Step]:
    """The tensor ops and composites, in order. With `whole_units`, each unit is one step."""
    own = [op for op in ops if isinstance(op, TensorOp | CallOp)]
    units = {unit.quantize: unit for unit in quantized_units(own if whole_units else ())}
    inner = {op for unit in units.values() for op in unit.ops[:-1]}
    return [Step(units.get(op, op)) for op in own if op not in inner]


def lifetimes_in(region: FuncOp, whole_units: bool) -> Lifetimes:
    """The lifetimes of the values that the region's steps read and write."""
    ops = body_ops(region)
    if whole_units:
        groups = [step.ops for step in steps_of(ops, whole_units)]
    else:  # the same, at less cost to every report
        groups = [(op,) for op in ops[:-1] if type(op) not in _NOT_STEPS]
    return Lifetimes(groups, operands_of(ops[-1]))


def spell_out(steps: Sequence[Step]) -> None:
    """State the implied attributes of the steps' ops, which changes the IR but not its meaning."""
    for op in (inner for step in steps for inner in tensor_ops(step.op)):
        if (spec := full_spec(op)) is not op.spec:
            op.set_spec(spec)
