"""Ops that give their operand back: Relay's markers, and dropout at inference."""

from xrelay.dialects.decomposition import Ops, Term
from xrelay.dialects.definition import Example, Fusion, OpDef, Operand
from xrelay.dialects.dtypes import FLOAT, Array
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.layouts import broadcasting

HOST = "default"
"""Relay's compiler for the code that no external one takes."""


class Marker(OpDef, fusion=Fusion.OPAQUE):
    moves_data = True
    follow_layout = broadcasting

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        return data

    def compute(self, data: Array) -> Array:
        return data

    def decompose(self, relay: Ops, data: Term) -> Term:
        return data


class StopFusion(Marker, name="annotation.stop_fusion"):
    """Gives the data back. No fused group reaches across it."""

    examples = (Example("f32[n]", result="f32[n]"),)


class CompilerMarker(Marker):
    """The edge of a region that is placed by hand."""

    examples = (Example("f32[n]", compiler="npu", result="f32[n]"),)
    compiler: str


class CompilerBegin(CompilerMarker, name="annotation.compiler_begin"):
    """Marks where a region of `compiler` starts, and gives the data back."""


class CompilerEnd(CompilerMarker, name="annotation.compiler_end"):
    """Marks where a region of `compiler` ends, and gives the data back."""


class Dropout(OpDef, name="nn.dropout"):
    """Nothing is dropped: the results are the data and a mask of ones."""

    operands = (Operand("data", FLOAT),)
    examples = (Example("f32[n]", rate=0.1, result=("f32[n]", "f32[n]")),)
    rate: float = 0.5
    follow_layout = broadcasting

    def decompose(self, relay: Ops, data: Term) -> tuple[Term, Term]:
        return data, relay.ones_like(data)
