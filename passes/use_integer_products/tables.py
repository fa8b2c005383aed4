"""A costly function from int8 to int8, such as a quantised SiLU, becomes a `qnn.lookup`."""

from xdsl.dialects.builtin import ModuleOp

from xrelay.backend.target import Target
from xrelay.dialects.ir.tensor_op import spec_of
from xrelay.dialects.ops.elementwise import Elementwise
from xrelay.passes.legalize.offer import Offer
from xrelay.passes.legalize.units.lookup import make_lookups

_CHEAP = "add", "subtract", "multiply", "maximum", "minimum", "clip", "nn.relu", "cast"


def look_up_costly_functions(module: ModuleOp) -> None:
    specs = (spec_of(op, Elementwise) for op in module.walk())
    if any(spec and spec.name not in _CHEAP for spec in specs):
        make_lookups(module, Offer(module, Target("arithmetic", (*_CHEAP, "qnn.lookup"))))
