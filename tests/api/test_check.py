"""`xrelay.check` finds a planted faulty rewrite and a planted faulty back end."""

from dataclasses import dataclass

import numpy as np
import pytest
from models import model_inputs, model_path
from onnx import parser

import xrelay
from xrelay import relay
from xrelay.checking.comparison import difference
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ops.elementwise import Relu
from xrelay.dialects.ops.pooling import AvgPool2d, MaxPool2d
from xrelay.passes.rewriting import RelayPass, RuleSet, rewrite_to_fixpoint, rule
from xrelay.passes.simplify import Simplify
from xrelay.tools.main import main

MODEL = """
<ir_version: 8, opset_import: ["" : 18]>
g (float[n,1,6,6] x) => (float[n,1,3,3] y) <float[1,1,1,1] w = {1.5}> {
  [stem] a = Conv(x, w)
  [first] b = Relu(a)
  [mix] c = Add(b, x)
  [pool] d = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(c)
  [squash] e = Tanh(d)
  [last] y = Add(e, d)
}
"""


@rule(MaxPool2d)
def average_for_maximum(op, builder):
    spec = op.spec
    wrong = AvgPool2d(pool_size=spec.pool_size, strides=spec.strides, padding=spec.padding)
    return builder.emit(wrong, *op.inputs)


@dataclass(frozen=True)
class Faulty(RelayPass):
    name = "faulty"

    def run(self, module):
        rewrite_to_fixpoint(RuleSet([average_for_maximum]), module)


def faulty_target():
    def build(region):
        Faulty().run(region.module)
        return lambda *arrays: xrelay.interpret(region.module, *arrays)

    ops = ["nn.conv2d", "nn.bias_add", "nn.relu", "add", "nn.max_pool2d"]
    return xrelay.Target("npu", ops=ops, build=build)


@pytest.fixture(params=["small", pytest.param("resnet50", marks=pytest.mark.models)])
def subject(request):
    if request.param == "small":
        return xrelay.load(parser.parse_model(MODEL)), None
    return xrelay.load(model_path("resnet50")), model_inputs("resnet50", 1)


def assert_reduced_to_the_pool(module, mismatch, tmp_path):
    (pool,) = (op for op in module.walk() if op.name == "relay.nn.max_pool2d")
    assert f"node '{pool.location.desc.data}'" in str(mismatch)
    inputs = dict(np.load(mismatch.save(tmp_path / "r.mlir")))
    reproducer = xrelay.load(tmp_path / "r.mlir")
    assert [op.name for op in reproducer.walk() if isinstance(op, TensorOp)] == [pool.name]
    return reproducer, inputs


def test_a_sound_compilation_passes(subject):
    module, inputs = subject
    assert xrelay.check(module, inputs=inputs) is None


def test_a_faulty_rewrite_is_found(subject, tmp_path):
    module, inputs = subject
    mismatch = xrelay.check(module, inputs=inputs, passes=[Simplify(), Faulty(), Simplify()])
    assert mismatch.culprit == "pass 'faulty'"
    reproducer, inputs = assert_reduced_to_the_pool(module, mismatch, tmp_path)
    assert xrelay.check(reproducer, inputs=inputs, passes=[Faulty()]) is not None


def test_a_fault_inside_a_sequence_is_found():
    text = MODEL.replace("float[n,1,3,3] y", "seq(float[n,1,3,3]) y")
    module = xrelay.load(parser.parse_model(text.replace("Add(e, d)", "SequenceConstruct(e, d)")))
    assert xrelay.check(module, [], passes=["simplify"]) is None
    assert xrelay.check(module, [], passes=["simplify", Faulty()]).culprit == "pass 'faulty'"


def test_a_faulty_back_end_is_found(subject, tmp_path):
    module, inputs = subject
    mismatch = xrelay.check(module, [faulty_target(), "native"], inputs=inputs)
    assert mismatch.culprit.startswith("target 'npu', region @")
    reproducer, inputs = assert_reduced_to_the_pool(module, mismatch, tmp_path)
    assert xrelay.check(reproducer, [faulty_target()], inputs=inputs) is not None


def test_a_fault_that_needs_two_ops_keeps_both():
    @rule(Relu)
    def forget_relu(op, builder):
        return (
            op.inputs[0] if getattr(op.inputs[0].owner, "name", "") == "relay.nn.conv2d" else None
        )

    @dataclass(frozen=True)
    class Forgetful(RelayPass):
        name = "forgetful"

        def run(self, module):
            rewrite_to_fixpoint(RuleSet([forget_relu]), module)

    mismatch = xrelay.check(xrelay.load(parser.parse_model(MODEL)), passes=[Forgetful()])
    ops = [op.definition.name for op in mismatch.case.module.walk() if isinstance(op, TensorOp)]
    assert (ops, mismatch.source) == (["nn.conv2d", "nn.relu"], "nn.relu at node 'first'")


def test_a_back_end_that_raises_is_blamed():
    def build(region):
        raise RuntimeError("no device")

    mismatch = xrelay.check(
        xrelay.load(parser.parse_model(MODEL)), [xrelay.Target("npu", ["tanh"], build=build)]
    )
    assert "no device" in mismatch.cause
    assert mismatch.source == "tanh at node 'squash'"


def test_the_command_prints_a_command_that_reproduces(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.onnxtxt").write_text(MODEL)
    assert main(["check", "m.onnxtxt"]) == 0
    monkeypatch.setattr("xrelay.passes.simplify.RULES", (average_for_maximum,))
    assert main(["check", "m.onnxtxt"]) == 1
    output = capsys.readouterr().out
    assert "pass 'simplify' is wrong" in output
    assert main(output.partition("reproduce: xrelay ")[2].split()) == 1
    assert main(["run", "m.reproducer.mlir"]) == 0


@pytest.mark.parametrize(
    ("found", "same"),
    [
        ([100.005, np.nan, np.inf], True),
        ([100.5, np.nan, np.inf], False),
        ([100, 0, np.inf], False),
        ([100, np.nan, -np.inf], False),
        ([np.nan, np.nan, np.inf], False),
    ],
)
def test_only_rounding_is_no_difference(found, same):
    expected = np.array([100, np.nan, np.inf], np.float32)
    assert (difference(expected, np.array(found, np.float32)) is None) == same


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("tolerance", np.nan),
        ("tolerance", "1"),
        ("threads", 0),
        ("precision", "x"),
        ("inputs", [1]),
    ],
)
def test_a_bad_option_is_refused(name, value):
    with pytest.raises(xrelay.Error, match=f"'{name}' must be"):
        xrelay.check(xrelay.load(parser.parse_model(MODEL)), **{name: value})


def test_a_hook_that_fails_on_every_step_is_reported_once():
    def build(region):
        raise RuntimeError("no device")

    module = relay.trace(lambda x: relay.exp(relay.tanh(x)), x=relay.tensor((2,)))
    (failure,) = xrelay.check(module, [xrelay.Target("npu", ["*"], build=build)]).failures
    assert "no device" in failure.cause


def test_the_command_says_when_a_target_has_nothing_to_check(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.onnxtxt").write_text(MODEL)
    (tmp_path / "npu.toml").write_text('ops = ["tanh"]')
    assert main(["check", "m.onnxtxt", "--accelerator", "npu.toml"]) == 0
    assert "'npu' has no build hook" in capsys.readouterr().out
