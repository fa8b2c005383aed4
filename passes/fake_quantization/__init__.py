"""`fake-quantization-to-integer`: a quantised model in Relay's `qnn` ops.

Each `qnn.dequantize` moves toward the outputs, and each `qnn.quantize` toward the inputs, and the
ops that they pass become ops on integers. Where the two meet, they are a `qnn.requantize`:

    q(relu(conv2d(dq(x), dq(w)) + b)) = clip(requantize(bias_add(qnn.conv2d(x, w), b')))

An op with no integer form stays on floats, between its pairs. Relay's ops round in their own way,
so the result of one may be a step from that of the floats.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from xrelay.backend.target import Target
from xrelay.dialects.builder.driver import drive
from xrelay.dialects.ops import get_definition
from xrelay.dialects.ops.quantization import Dequantize, Quantize
from xrelay.passes.fake_quantization import products, requantizing, selecting
from xrelay.passes.legalize.offer import Offer
from xrelay.passes.legalize.units import constants, operator_form
from xrelay.passes.recognize import Recognize
from xrelay.passes.rewriting import RelayPass, RuleSet
from xrelay.passes.simplify.dead_code import remove_dead_code
from xrelay.passes.simplify.subexpressions import merge_subexpressions


@dataclass(frozen=True)
class FakeQuantizationToInteger(RelayPass):
    """Write a quantised model in Relay's `qnn` ops.

    `optional_qnn_ops` may name `nn.softmax` and `nn.avg_pool2d`, whose twins are coarse.
    """

    name = "fake-quantization-to-integer"

    optional_qnn_ops: tuple[str, ...] = ()

    def run(self, module: ModuleOp) -> None:
        optional = set(map(get_definition, self.optional_qnn_ops))
        offer = Offer(module, Target("qnn", ["*"], quantized="int8"))
        if offer.present.isdisjoint((Quantize, Dequantize)):
            return
        drive([operator_form.rules(offer)], module)
        offer.forget()
        drive([constants.folding_rules(offer)], module)
        Recognize(ops=("nn.hard_swish",)).run(module)
        rules = RuleSet((*products.RULES, requantizing.rules(optional), *selecting.RULES))
        while drive([rules], module):
            remove_dead_code(module)  # which may leave a value with one reader
        merge_subexpressions(module)
        remove_dead_code(module)
