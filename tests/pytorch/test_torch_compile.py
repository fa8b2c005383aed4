"""`torch.compile(model, backend="xrelay")`."""

import copy
import ctypes

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import nn, randn
from torch.testing import assert_close

import xrelay
from xrelay.torch_backend import build, weights

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("error:xrelay leaves")]


@pytest.fixture(autouse=True)
def builds(monkeypatch):
    """The executables that the test compiles."""
    made = []

    def noting(*args, **named):
        made.append(xrelay.compile(*args, **named))
        return made[-1]

    monkeypatch.setattr(build, "compile", noting)
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield made


def compiled(model, **named):
    return torch.compile(model, backend="xrelay", **named)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.norm = nn.Linear(12, 12), nn.BatchNorm1d(12)
        self.eval()

    def forward(self, x):
        return F.layer_norm(self.norm(self.fc(x)).relu_(), [12])


EDITS = {
    "in place": lambda net: net.fc.weight.mul_(-1),
    "state dict": lambda net: net.load_state_dict(Net().state_dict()),
    "one element of data": lambda net: net.fc.weight.data[3, 5:6].fill_(9),
    "new data": lambda net: setattr(net.fc.weight, "data", randn(12, 12)),
    "new parameter": lambda net: setattr(net.fc, "bias", nn.Parameter(randn(12))),
    "buffer": lambda net: net.norm.running_mean.data.normal_(),
    "swap": lambda net: torch.utils.swap_tensors(net.fc.bias, nn.Parameter(randn(12))),
    "numpy": lambda net: net.fc.weight.detach().numpy()[0].fill(3),
    "address": lambda net: ctypes.memset(net.norm.weight.data_ptr(), 0, 8),
}


def test_changed_weights_are_seen():
    net, x = Net(), randn(4, 12)
    fast, other = compiled(net), compiled(lambda x: net(x) + 1)
    for name, edit in EDITS.items():
        before = fast(x), other(x)
        edit(net)
        assert not torch.allclose(before[0], net(x)), name
        assert_close((fast(x), other(x)), (net(x), net(x) + 1), msg=name)


def test_memory_that_numpy_holds_is_watched(builds):
    net, x, own = Net(), randn(4, 12), np.ones(12, np.float32)
    net.fc.bias = nn.Parameter(torch.from_numpy(own))
    early, fast = net.fc.weight.detach().numpy(), compiled(net)
    fast(x)
    late = net.norm.weight.detach().numpy()
    fast(x)
    assert len(builds) == 1
    for array in (own, early, late):
        array[::2] += 1
        assert_close(fast(x), net(x))


@pytest.mark.parametrize("is_early", [True, False])
def test_memory_that_dlpack_has_handed_out_is_watched(is_early):
    net, x = Net(), randn(4, 12)
    fast = compiled(net)
    if not is_early:
        fast(x)
    with torch.enable_grad():
        _graph = net.fc.weight.square()
    views = (
        torch.from_dlpack(net.fc.weight.detach()),
        torch.from_dlpack(torch.to_dlpack(net.fc.bias)),
        np.from_dlpack(net.norm.running_mean),
    )
    for view in views:
        before = fast(x)
        view[3:4] += 9
        assert not torch.allclose(before, net(x))
        assert_close(fast(x), net(x))


def test_a_state_dict_or_a_graph_does_not_have_weights_read_on_each_call(monkeypatch):
    net, x = Net(), randn(4, 12)
    with torch.enable_grad():
        _graph = net.fc(x.clone().requires_grad_())
    fast, state = compiled(net), net.state_dict()
    fast(x)
    with monkeypatch.context() as patch:
        patch.delattr(weights, "_digest")
        assert_close(fast(x), net(x))
    state["fc.weight"][0] = 1
    assert_close(fast(x), net(x))


@pytest.mark.parametrize("save, load", [(torch.save, torch.load), (save_file, load_file)])
def test_loaded_weights_are_not_read_on_each_call(save, load, tmp_path, monkeypatch):
    net, x = Net(), randn(4, 12)
    save(Net().state_dict(), tmp_path / "weights")
    net.load_state_dict(load(tmp_path / "weights"), assign=True)
    fast = compiled(net)
    with monkeypatch.context() as patch:
        patch.delattr(weights, "_digest")
        assert_close((fast(x), fast(x)), (net(x), net(x)))
    net.fc.weight.data[0] = 1
    assert_close(fast(x), net(x))


def test_two_instances_keep_their_builds(builds):
    nets, x = [Net(), Net()], randn(4, 12)
    fast = list(map(compiled, nets))
    for _ in range(3):
        assert_close([each(x) for each in fast], [each(x) for each in nets])
    assert [len(each.input_names) for each in builds] == [1, 1]


def test_weights_that_keep_changing_become_inputs(builds):
    net, x = Net(), randn(4, 12)
    fast = compiled(net)
    for _ in range(9):
        net.fc.bias.data.normal_()
        assert_close(fast(x), net(x))
    assert len(builds) == 5 and len(builds[-1].input_names) > 1
    for _ in range(10):
        assert_close(fast(x), net(x))
    assert len(builds) == 6 and len(builds[-1].input_names) == 1


def test_dynamic_shapes_take_one_build(builds):
    net = Net()
    fast = compiled(lambda x, n: (net(x).view(x.shape[0] * 2, -1).T + n, x[1:]), dynamic=True)
    with torch.inference_mode():
        for batch, n in ((3, 5), (7, -4), (20, 9)):
            x = randn(batch, 12)
            assert_close(fast(x, n), (net(x).view(batch * 2, -1).T + n, x[1:]), check_stride=False)
    assert len(builds) <= 2  # Dynamo takes the sign of `n` for granted


def test_floats_that_change(builds):
    def forward(x, slope, scale):
        return F.layer_norm(F.leaky_relu(x, slope / 2), [4], eps=slope) * (scale + 1)

    fast, x = compiled(forward, dynamic=True), randn(3, 4)
    for floats in ((0.1, 2.5), (0.1, 3.5), (0.3, 3.5)):
        assert_close(fast(x, *floats), forward(x, *floats))
    assert len(builds) == 2


def test_the_fast_paths_of_transformer_layers(builds):
    first = nn.TransformerEncoderLayer(8, 2, 12, batch_first=True).eval()
    second = nn.TransformerEncoderLayer(8, 2, 12, 0, "gelu", 0.1, True, norm_first=True).eval()
    for each in (*first.parameters(), *second.parameters()):
        each.add_(randn(each.shape) / 4)

    def forward(x, padding, causal):
        y = second(first(x, src_key_padding_mask=padding), causal, padding)
        attend = first.self_attn
        return y, attend(y, y, y, padding), attend(x, x, x, need_weights=False)[0]

    inputs = randn(2, 3, 8), torch.tensor([[0, 0, 1], [0, 0, 0]]) > 0, torch.ones(3, 3).triu(1) > 0
    assert_close(compiled(forward)(*inputs), forward(*inputs))
    assert len(builds) == 1


def test_data_and_transforms():
    net, x = Net(), randn(4, 12)
    for function in (
        lambda x: x.data * net.fc.bias.data,
        lambda x: torch.vmap(lambda row: row @ row)(x),
        lambda x: torch.func.grad(lambda y: (y * y).sum())(x),
    ):
        assert_close(compiled(function)(x), function(x))


def test_targets_get_the_tensors_own_memory(builds):
    seen = []

    def run(array):
        seen.extend([array, np.negative(array)])
        return seen[-1]

    npu, x = xrelay.Target("npu", ["negative"], build=lambda region: run), randn(3, 4)
    result = compiled(lambda x: -x, options={"targets": [npu]})(x)
    assert_close(result, -x)
    assert seen[0].ctypes.data == x.data_ptr() and x.untyped_storage().resizable()


def test_results_are_not_copied(builds, monkeypatch):
    given, as_tensor = [], build._as_tensor
    monkeypatch.setattr(build, "_as_tensor", lambda a: given.append(a) or as_tensor(a))
    result = compiled(lambda x: (x * 2).T)(randn(3, 4).bfloat16())
    assert result.data_ptr() == given[0].ctypes.data and result.dtype == torch.bfloat16


def test_writes_strides_and_aliases_are_as_in_eager_mode():
    def forward(x, image):
        x[0] += 1
        y = x * 2
        return x[1:].T, y, y[1], F.max_pool2d(image, 2)

    x, image = randn(4, 3).T, randn(2, 3, 4, 4).contiguous(memory_format=torch.channels_last)
    inputs, outcomes = [x.clone(), x.clone()], []
    for function, given in zip((forward, compiled(forward)), inputs):
        outcomes.append(function(given, image))
        outcomes[-1][0].add_(5), outcomes[-1][2].zero_()
    assert_close(*outcomes, check_stride=True)
    assert_close(*inputs)


def test_buffers_are_updated():
    net, x = Net().train(), randn(4, 12)
    twin, fast = copy.deepcopy(net), compiled(net)
    for _ in range(2):
        assert_close(fast(x), twin(x), atol=1e-4, rtol=0)
    assert_close(net.state_dict(), twin.state_dict())


def test_control_flow_and_autocast():
    net, x = Net(), randn(4, 12)

    def forward(x):
        with torch.autocast("cpu"):
            low = net.fc(x)
        return low, torch.cond(x.sum() > 0, net.fc, torch.sin, (x,)), x[x > 0]

    fast = compiled(forward, fullgraph=True)
    for each in (x, -x):
        assert_close(fast(each), forward(each), atol=0.03, rtol=0)


@pytest.mark.parametrize(
    "function, cause",
    [
        (
            lambda x, y: x.lgamma() + y,
            r"aten.lgamma \(1 node, 'lgamma \(test_torch_compile.py:\d+\)",
        ),
        (lambda x, y: F.dropout(x) + y, "random numbers|dropout"),
        (lambda x, y: x + torch.rand_like(y), "random numbers"),
        (lambda x, y: x.add_(1) * y, "shares its memory"),
    ],
)
def test_a_graph_that_is_not_taken_warns_once(function, cause):
    fast, outcomes = compiled(function), []
    with pytest.warns(UserWarning, match=cause) as warned:
        for each in (function, fast, fast):
            torch.manual_seed(0)
            x = randn(8)
            outcomes.append(each(x, x[:]))
    assert len(warned) == 1
    assert_close(outcomes[1:], outcomes[:1] * 2)


def test_gradients_come_from_pytorch(builds):
    net, x = Net(), randn(4, 12)
    fast = compiled(net)
    with torch.enable_grad(), pytest.warns(UserWarning, match="needs gradients") as warned:
        found = [torch.autograd.grad(each(x)[0, 0], net.fc.weight) for each in (fast, fast, net)]
    assert len(warned) == 1 and not builds
    assert_close(found[0], found[2])
    assert_close(fast(x), net(x))
    assert len(builds) == 1


def test_faults_of_the_user():
    with pytest.raises(IndexError):
        compiled(nn.Embedding(3, 2))(torch.tensor([7]))
    with pytest.raises(Exception, match="no option 'target'; did you mean 'targets'"):
        compiled(lambda x: -x, options={"target": []})(randn(1))
