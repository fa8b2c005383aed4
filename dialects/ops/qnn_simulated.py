"""Relay's simulated quantisation, in which the integers are floats and an operand names a dtype."""

from xrelay.dialects.decomposition import Ops, Term
from xrelay.dialects.definition import Example, Fusion, OpDef, Operand
from xrelay.dialects.dtypes import FLOAT, extremes, numpy_dtype
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.ops.fixed_point import INT32
from xrelay.dialects.ops.qnn_arithmetic import spread
from xrelay.dialects.ops.quantization import Scaled

DTYPE_CODES = {"disable": 0, "int8": 1, "uint8": 2, "int32": 3}


class Simulated(OpDef, fusion=Fusion.BROADCAST):
    """With a code that names no dtype, the result is the data."""

    operands = (
        *(Operand("data", FLOAT), Operand("dtype", INT32)),
        *(Operand("scale", FLOAT), Operand("zero_point", INT32)),
    )
    examples = (
        Example("f32[n, 3]", "i32[] in 0..3", "f32[3] in 1..2", "i32[1]", result="f32[n, 3]"),
    )
    axis: int = -1

    def infer(
        self, rules: ShapeRules, data: TensorType, code: TensorType, *parameters: TensorType
    ) -> TensorType:
        rules.equal(code.size, 1, "there is one code for the dtype")
        Scaled(axis=self.axis).check(rules, data, *parameters)
        return data

    def converted(self, relay: Ops, data: Term, scale: Term, zero_point: Term, dtype: str) -> Term:
        raise NotImplementedError

    def decompose(self, relay: Ops, data: Term, code: Term, *parameters: Term) -> Term:
        scale, zero_point = (spread(x, self.axis, data).astype(data.dtype) for x in parameters)
        result = data
        for dtype, number in list(DTYPE_CODES.items())[1:]:
            converted = self.converted(relay, data, scale, zero_point, dtype)
            result = relay.where(relay.equal(code.reshape(()), number), converted, result)
        return result


class SimulatedQuantize(Simulated, name="qnn.simulated_quantize"):
    """`qnn.quantize`, whose integers are held as floats."""

    def converted(self, relay: Ops, data: Term, scale: Term, zero_point: Term, dtype: str) -> Term:
        limits = map(float, extremes(numpy_dtype(dtype)))
        return relay.clip(relay.round(data / scale) + zero_point, *limits)


class SimulatedDequantize(Simulated, name="qnn.simulated_dequantize"):
    """`qnn.dequantize` of integers that are held as floats."""

    def converted(self, relay: Ops, data: Term, scale: Term, zero_point: Term, dtype: str) -> Term:
        return (data - zero_point) * scale
