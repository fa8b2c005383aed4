"""A costly function from bytes to bytes, such as a quantised SiLU, becomes a `qnn.lookup`."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from xrelay.backend.target import Target
from xrelay.dialects.builder.driver import drive
from xrelay.dialects.ir.tensor_op import spec_of
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops.elementwise import Elementwise
from xrelay.dialects.ops.quantization import Dequantize
from xrelay.passes.legalize.offer import Offer
from xrelay.passes.legalize.units import signed
from xrelay.passes.legalize.units.lookup import make_lookups
from xrelay.passes.neighbours import producer
from xrelay.passes.simplify.dead_code import remove_dead_code

_CHEAP = "add", "subtract", "multiply", "maximum", "minimum", "clip", "nn.relu", "cast"


def look_up_costly_functions(module: ModuleOp) -> None:
    costly = [
        op for op in module.walk() if (spec := spec_of(op, Elementwise)) and spec.name not in _CHEAP
    ]
    if not costly:
        return
    offer = Offer(module, Target("arithmetic", (*_CHEAP, "qnn.lookup")))
    if any(_is_dequantized_uint8(value) for op in costly for value in op.operands):
        drive([signed.rules(offer)], module)  # a table takes only int8
        remove_dead_code(module)
    make_lookups(module, offer)


def _is_dequantized_uint8(value: SSAValue) -> bool:
    op = producer(value, Dequantize)
    return op is not None and tensor_type(op.inputs[0]).dtype == "uint8"
