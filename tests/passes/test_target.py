"""Targets: their description, their TOML form, and what is asked of a back end."""

import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest

import xrelay
from xrelay import relay
from xrelay.patterns import is_op, wildcard
from xrelay.profiling import profile
from xrelay.target_lookup import resolve_targets

EXAMPLES = Path(__file__).parents[2] / "examples"
X = np.float32([[1, -2, 3], [-4, 5, -6]])


def absolute():
    return relay.trace(relay.abs, data=relay.tensor(("n", 3), "float32"))


def from_toml(tmp_path, text):
    path = tmp_path / "npu.toml"
    path.write_text(text)
    return resolve_targets([path])[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ops": ["relu"]}, "unknown op 'relu'; did you mean 'nn.relu'"),
        ({"ops": {"nn.conv2": None}}, "unknown op 'nn.conv2'; did you mean 'nn.conv2d'"),
        ({"ops": "add"}, "'ops' must be a list"),
        ({"ops": {"add": 3}}, "the predicate of add must be a function"),
        ({"pattern": {}}, "unknown option 'pattern'; did you mean 'patterns'"),
        ({"patterns": {"p": 3}}, "pattern 'p' must be a pattern"),
        ({"min_ops": -1}, "'min_ops' must be a count"),
        ({"build": "x"}, "'build' must be a function"),
    ],
)
def test_bad_description(arguments, message):
    with pytest.raises(xrelay.Error, match=f"target 'npu': {message}"):
        xrelay.Target("npu", **arguments)


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        (["nativ"], "unknown target 'nativ'.*did you mean 'native'"),
        (["absent.toml"], "cannot read absent.toml"),
        ([3], "a target must be a Target"),
        ([xrelay.Target("a"), xrelay.Target("a")], "two targets are named 'a'"),
    ],
)
def test_bad_list_of_targets(targets, message):
    with pytest.raises(xrelay.Error, match=message):
        resolve_targets(targets)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ops": {"abs": lambda op: 1 / 0}}, "the predicate failed on abs.*ZeroDivisionError"),
        ({"ops": {"abs": lambda op: None}}, "the predicate of abs must return True, False or a"),
        ({"ops": ["abs"], "cost": lambda work: 1 / 0}, "the cost callback failed"),
        ({"ops": ["abs"], "cost": lambda work: True}, "the cost callback must return a number"),
    ],
)
def test_failing_hook_leaves_the_module_unmarked(arguments, message):
    module = absolute()
    with pytest.raises(xrelay.Error, match=f"target 'npu': {message}"):
        xrelay.partition(module, [xrelay.Target("npu", **arguments)])
    assert str(module) == str(absolute())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda region: {}["driver"], "the build hook failed: KeyError: 'driver'"),
        (lambda region: None, "the build hook must return a callable"),
        (lambda region: lambda x: 1 / 0, "ZeroDivisionError"),
        (lambda region: lambda x: (x, x), "must return 1 arrays, got 2"),
        (lambda region: lambda x: None, "result 0 must be an array, got NoneType"),
        (lambda region: lambda x: x.T, r"result 0 must be float32\[2, 3\], got float32\[3, 2\]"),
        (lambda region: lambda x: x.astype(float), r"result 0 must be float32.*got float64"),
    ],
)
def test_faulty_back_end(build, message):
    with pytest.raises(xrelay.Error, match=f"target 'npu', region @npu_0: {message}"):
        xrelay.compile(absolute(), targets=[xrelay.Target("npu", ["abs"], build=build)])(X)


def test_results_are_checked_on_every_call():
    stale = xrelay.Target("npu", ["abs"], build=lambda region: lambda x: np.abs(X))
    run = xrelay.compile(absolute(), targets=[stale])
    np.testing.assert_equal(run(X), np.abs(X))
    with pytest.raises(xrelay.Error, match=r"must be float32\[1, 3\]"):
        run(X[:1])


def test_what_a_build_hook_gets():
    weight, seen = np.ones((4, 3), np.float32), []

    def build(region):
        assert (region.name, region.options["threads"]) == ("npu_0", 1)
        assert [step.name for step in region.steps] == ["nn.dense", "npu.abs"]
        (own,) = (op.array for op in module.walk() if op.name == "relay.constant")
        assert np.shares_memory(*region.constants.values(), own)
        xrelay.apply(region.module, "inline")

        def run(x, dims):
            seen.append((dims, region.output_shapes([x], dims)))
            return xrelay.interpret(region.module, x)

        return run

    module = relay.trace(
        lambda x: relay.abs(relay.nn.dense(x, weight)), x=relay.tensor(("n", 3), "float32")
    )
    npu = xrelay.Target("npu", ["nn.dense"], {"abs": is_op("abs")(wildcard())}, build)
    run = xrelay.compile(module, targets=[npu], threads=1)
    np.testing.assert_equal(run(X), np.abs(X @ weight.T))
    assert seen == [({"n": 2}, [(2, 4)])]
    assert "relay.composite" in str(run.module)


class Binding:
    """A back end with both optional hooks, which reuses its buffer if it may."""

    def __init__(self, reuses):
        self.reuses, self.log = reuses, []

    def __call__(self, x):
        self.log.append("general")
        return np.abs(x)

    def bind_shapes(self, arrays, dims):
        self.log.append(dict(dims))
        buffer = np.empty_like(arrays[0]) if self.reuses else None

        def run(x):
            self.log.append("bound")
            return np.abs(x, out=buffer) if x.any() else 1 / 0

        return run

    def profile(self, arrays, dims):
        return [("load", 1.0, 0), ("abs", 2.0, arrays[0].size)]


@pytest.mark.parametrize("isolate", [True, False])
def test_optional_hooks(isolate):
    back_end = Binding(reuses=isolate)
    npu = xrelay.Target("npu", ["abs"], build=lambda region: back_end, isolate=isolate)
    run = xrelay.compile(absolute(), [npu])
    inputs = X, 2 * X, 3 * X, X[:1]
    for found, given in zip([run(each) for each in inputs], inputs):
        assert type(found) is np.ndarray
        np.testing.assert_equal(found, np.abs(given))
    assert back_end.log == ["general", {"n": 2}, "bound", "bound", "general", {"n": 1}]
    assert profile(run, {"data": X}) == [("load", 1.0, 0), ("abs", 2.0, 6)]
    with pytest.raises(xrelay.Error, match="target 'npu', region @npu_0: ZeroDivisionError"):
        run(0 * X)


def test_faulty_optional_hooks():
    back_end = Binding(reuses=False)
    back_end.bind_shapes = back_end.profile = lambda arrays, dims: 3
    run = xrelay.compile(absolute(), [xrelay.Target("npu", ["abs"], build=lambda _: back_end)])
    with pytest.raises(xrelay.Error, match="@npu_0: bind_shapes must return a callable, got 3"):
        run(X)
    with pytest.raises(xrelay.Error, match="@npu_0: profile must return a list"):
        profile(run, {"data": X})


@pytest.mark.parametrize(
    ("given", "regions", "on_host"),
    [
        (["native"], ["native"], []),
        ([], [], ["abs", "negative", "tanh"]),
        (["npu"], ["npu"], ["tanh"]),
    ],
)
def test_compile_offers_the_regions_of_an_absent_target(given, regions, on_host):
    npu = xrelay.Target("npu", ["negative"], {"abs": "abs(x)"})
    module = relay.trace(lambda x: relay.tanh(-abs(x)), x=relay.tensor(("n", 3)))
    xrelay.partition(module, [npu])
    text, targets = str(module), [npu if name == "npu" else name for name in given]
    run = xrelay.compile(module, targets)
    np.testing.assert_allclose(run(X), np.tanh(-abs(X)), rtol=1e-5)
    assert [region.target for region in run.report.regions] == regions
    assert [each.op for each in run.report.fallbacks] == on_host
    assert ("@npu" in str(run.module)) == (given == ["npu"])
    steps = []
    assert xrelay.check(module, targets, on_step=steps.append) is None
    assert ("region @native_0" in steps) == (given == ["native"])
    assert str(module) == text


def test_a_recursive_region_needs_its_target(tmp_path):
    (path := tmp_path / "m.mlir").write_text("""
        !v = !relay.tensor<[2], f32>
        func.func @main(%x: !v) -> !v {
          %y = relay.call @again(%x) : !v
          func.return %y : !v
        }
        func.func private @again(%x: !v) -> !v attributes {relay.compiler = "npu"} {
          %y = relay.call @again(%x) : !v
          func.return %y : !v
        }""")
    with pytest.raises(xrelay.Error, match="@again is a recursive region of target 'npu'"):
        xrelay.compile(xrelay.load(path))


def test_pretend_npu(capsys):
    runpy.run_path(str(EXAMPLES / "npu.py"), run_name="__main__")
    assert "rows of 100, npu allows up to 64" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("limits", "reason"),
    [
        ("kernel_size = { max = 3 }", "kernel 5x3, npu allows up to 3x3"),
        ("kernel_size = { max = [5, 3] }", None),
        ("kernel_size = { min = 4 }", "kernel 5x3, npu allows 4x4 or more"),
        ("strides = { one_of = [1, [2, 1]] }", "strides 2x2, npu allows 1x1 or 2x1"),
        ("strides = 2\ngroups = 1\npadding = 0\ndilation = [1, 1]\ndata_layout = 'NCHW'", None),
        ("channels = { max = 3 }", "channels 4, npu allows up to 3"),
        ("data_layout = 'NHWC'", "data_layout NCHW, npu allows NHWC"),
        ("dtypes = ['int8', 'float16']", "dtype float32, npu allows int8 or float16"),
        ("max_rank = 3", "rank 4, npu allows up to 3"),
        ("min_rank = 5", "rank 4, npu allows 5 or more"),
        ("static_shapes = true", "shape [n, 2, 9, 9], npu allows static shapes only"),
    ],
)
def test_toml_limits(tmp_path, limits, reason):
    weight = np.ones((4, 2, 5, 3), np.float32)
    module = relay.trace(
        lambda x: relay.nn.conv2d(x, weight, strides=(2, 2)),
        x=relay.tensor(("n", 2, 9, 9), "float32"),
    )
    pattern = "[patterns]\nconv = 'nn.conv2d(x, w)'"  # the limits hold inside patterns too
    target = from_toml(tmp_path, f"ops = ['nn.conv2d']\n{pattern}\n[limits.nn.conv2d]\n{limits}")
    report = xrelay.partition(module, [target])
    assert [each.reason for each in report.fallbacks] == ([reason] if reason else [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("op = []", "unknown key 'op'; did you mean 'ops'"),
        ("ops = ['sigmod']", "did you mean 'sigmoid'"),
        ("ops = 'add'", "'ops' must be a list of op names"),
        ("ops = [[]]", "'ops' must be a list of op names"),
        ("ops = [", "Invalid value"),
        ("dtypes = ['flaot32']", "did you mean 'float32'"),
        ("max_rank = 'x'", "'max_rank' must be an integer"),
        ("[limits.nn.conv2]\ngroups = 1", "did you mean 'nn.conv2d'"),
        ("[limits.nn.conv2d]\nstride = 1", "did you mean 'strides'"),
        ("[limits.nn.conv2d]\ngroups = { maxx = 1 }", "did you mean 'max'"),
        ("[limits.nn.conv2d]\ngroups = { max = 'a' }", "must be a number"),
        ("[limits.nn.conv2d]\ngroups = 1", "has limits, but is in neither"),
        ("[limits]\nadd = 1", "the limits of add must be a table"),
        ("[patterns]\np = 'nn.rellu(x)'", "pattern 'p': .*did you mean 'nn.relu'"),
        ("[patterns]\np = 1", "pattern 'p' must be a string"),
    ],
)
def test_bad_toml(tmp_path, text, message):
    with pytest.raises(xrelay.Error, match=f"npu.toml: .*{message}"):
        from_toml(tmp_path, text)


def test_toml_target_pickles():
    target = pickle.loads(pickle.dumps(resolve_targets(EXAMPLES / "npu.toml")[0]))
    report = xrelay.partition(xrelay.load(EXAMPLES / "convnet.onnxtxt"), [target])
    assert [region.composites for region in report.regions[:2]] == [{"npu.conv_relu": 1}] * 2


def test_static_shapes_hold_for_ops_and_patterns_and_the_report_says_what_to_do():
    npu = xrelay.Target("npu", ["exp"], {"relu": "nn.relu(x)"}, static_shapes=True)
    for shape, regions in [(("n",), 0), ((2,), 1)]:
        module = relay.trace(lambda x: relay.nn.relu(relay.exp(x)), x=relay.tensor(shape))
        report = xrelay.partition(module, npu)
        assert len(report.regions) == regions
        assert ("pin the inputs with shapes=" in str(report)) == (not regions)


@pytest.mark.parametrize(
    ("given", "meant"), [("CONV_2D", "nn.conv2d"), ("Conv", "nn.conv2d"), ("Relu", "nn.relu")]
)
def test_another_frameworks_name_gets_ours_as_a_hint(given, meant):
    with pytest.raises(xrelay.Error, match=f"did you mean '{meant}'"):
        xrelay.Target("npu", [given])
