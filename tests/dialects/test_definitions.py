"""Defining ops, and editing their uses."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import xrelay
from xrelay import relay
from xrelay.dialects.definition import OpDef
from xrelay.dialects.functions import get_function
from xrelay.dialects.ir.attributes import LiteralAttr


def test_an_edit_of_properties_is_seen_everywhere():
    module = relay.trace(lambda x: relay.nn.softmax(x, axis=0), x=relay.tensor((2, 4)))
    op, x = get_function(module).body.block.first_op, np.zeros((2, 4), np.float32)

    def answers():
        return {xrelay.interpret(module, x)[0, 0], xrelay.compile(module)(x)[0, 0]}

    assert answers() == {0.5}
    op.properties["axis"] = LiteralAttr(1)
    assert answers() == {0.25}
    op.properties = {"axis": LiteralAttr(0)}
    assert answers() == {0.5}
    del op.properties["axis"]
    assert answers() == {0.25}
    with pytest.raises(xrelay.Error, match="set_spec"):
        op.spec.axis = 0


@pytest.mark.parametrize("edit", ["property", "spec", "operand"])
def test_an_edit_that_changes_a_type_is_refused_until_the_types_are_inferred(edit, tmp_path):
    types = {"x": relay.tensor(("n", 4)), "y": relay.tensor((4, 3))}
    module = relay.trace(lambda x, y: relay.sum(x, axis=1), **types)
    block, x = get_function(module).body.block, np.ones((3, 4), np.float32)
    op, inputs = block.first_op, (x, x.T)
    if edit == "property":
        op.properties["axis"] = LiteralAttr((0,))
    elif edit == "spec":
        op.set_spec(op.spec.replace(axis=0))
    else:
        op.operands[0] = block.args[1]
    for use in (
        xrelay.compile,
        xrelay.shape_function,
        lambda module: xrelay.interpret(module, *inputs),
        lambda module: xrelay.partition(module, ["native"]),
        *(partial(xrelay.save, path=tmp_path / name) for name in ("a.onnx", "a.mlir")),
        *(partial(xrelay.apply, passes=name) for name in ("simplify", "partial-eval")),
        partial(xrelay.apply, passes="convert-relay-to-linalg"),
    ):
        with pytest.raises(xrelay.Error, match=r"declares float32\[n\], but its operands give"):
            use(module)
    assert not list(tmp_path.iterdir())
    xrelay.apply(module, "infer-shapes")
    assert xrelay.compile(module)(*inputs).tolist() == [3] * 4


@pytest.mark.parametrize("name", ["add", "nn.lrn", "call", "tuple"])
def test_a_user_cannot_take_the_name_of_our_op(name):
    with pytest.raises(xrelay.Error, match=f"Mine cannot be named '{name}'"):

        class Mine(OpDef, name=name):
            pass


def test_a_name_is_taken_before_our_ops_are_loaded():
    program = "from xrelay.dialects.definition import OpDef\nclass Mine(OpDef, name='add'): pass"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "Mine cannot be named 'add'" in result.stderr


def test_a_user_can_define_their_op_again(own_ops):
    for factor in (2, 3):

        class Scale(OpDef, name="my.scale"):
            def decompose(self, relay, data, factor=factor):
                return data * factor

        module = relay.trace(lambda x: relay.my.scale(x), x=relay.tensor(()))
        assert xrelay.interpret(module, np.float32(1)) == factor
    with pytest.raises(xrelay.Error, match=r"which is the op test_definitions\.Scale"):
        type("Other", (OpDef,), {"__module__": "elsewhere"}, name="my.scale")


def test_a_users_op_is_held_to_its_types(own_ops):
    class Summing(OpDef, name="test.summing"):
        forgets_type: bool = False

        def infer(self, rules, data):
            return data.shape if self.forgets_type else data

        def compute(self, data):
            return data.sum(0)

    rows = relay.tensor(("n", 3))
    with pytest.raises(xrelay.Error, match="'infer' must give types"):
        relay.trace(lambda x: relay.test.summing(x, forgets_type=True), x=rows)
    module = relay.trace(lambda x: relay.test.summing(x), x=rows)
    with pytest.raises(xrelay.Error, match=r"'compute' gives float32\[3\], but .*\[n, 3\]"):
        xrelay.interpret(module, np.ones((2, 3), np.float32))
