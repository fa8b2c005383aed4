"""Exported programs, in memory and from files, against eager mode."""

from functools import partial

import numpy as np
import pytest
import torch
import torch.ao.quantization.fx._decomposed
import torch.nn.functional as F
from torch import nn, randn
from torch._higher_order_ops.scan import scan
from torch.export import Dim
from torch_support import Module, assert_same, both_ways, check, export, op_names

import xrelay

pytestmark = pytest.mark.torch
aten, quantized = torch.ops.aten, torch.ops.quantized_decomposed
ANY = Dim.DYNAMIC


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_every_core_op_has_a_way_in():
    from xrelay.formats.torch import graph, site, tracing

    names = (n[6:] for n in torch._C._dispatch_get_all_op_names() if n.startswith("aten::"))
    ops = [
        getattr(getattr(aten, n), o or "default") for n, _, o in (e.partition(".") for e in names)
    ]
    core = [op for op in ops if torch.Tag.core in op.tags and "backward" not in str(op)]
    converted = site.CONVERTERS.keys() | site.COMPLEX_CONVERTERS.keys()
    assert len(core) > 180
    assert not [
        op
        for op in core
        if graph._without_write(str(op.overloadpacket)) not in converted
        and tracing._decomposition(op) is None
    ]


INDEX = torch.tensor([[0, 2, 2, 1], [1, 1, 0, 0]])
OPS = {
    "promotion": lambda x: (
        x.int() + 0.5,
        x.to(torch.uint8).abs() + x.to(torch.int8),
        x.long() / 2,
        x.int() > 0.5,
        x.half() * 1e5 * 1e-5,
        x + x.sum().double(),
        (x > 0) + (x < 1),
        (x > 0).sum(),
        torch.where(x > 0, 1, x),
    ),
    "distances": lambda x: (torch.cdist(x, x[:2], 1.5), F.pdist(x), torch.atan2(x, x.flip(0))),
    "scatters": lambda x: [
        x.scatter_reduce(0, INDEX, x * 2, how, include_self=own)
        for how in ("sum", "prod", "mean", "amin")
        for own in (True, False)
    ],
    "bags": lambda x: [
        F.embedding_bag(INDEX.flatten(), x, torch.tensor([0, 3, 3]), mode=mode, padding_idx=1)
        for mode in ("sum", "mean", "max")
    ],
    "indexing": lambda x: (
        x.expand(2, 3, 4)[INDEX % 2, :, INDEX],
        x.expand(2, 3, 4)[:, INDEX, INDEX],
        x.index_put((INDEX[0],), x[0], accumulate=True),
        x.masked_scatter(x > 0, x.T),
        x.T[1:].as_strided((2, 2), (1, 4)),
    ),
    "pools": lambda x: (
        F.avg_pool2d(x[None], 2, 2, 1, True, divisor_override=3),
        F.avg_pool2d((x[None] * 9).long(), (2, 2), divisor_override=-2),
        F.max_pool2d(x.expand(2, 3, 4), 2, 1, return_indices=True),
        F.interpolate(x[None, None], scale_factor=1.7, mode="bicubic"),
        F.interpolate(x[None, None], size=(7, 46), mode="nearest"),
    ),
    "norms": lambda x: (
        aten.native_layer_norm(x, [4], x[0], None, 1e-3),
        aten.native_group_norm(x, None, None, 3, 4, 1, 2, 1e-3),
        aten._native_batch_norm_legit(x, None, None, True, 0.1, 1e-3),
        x.var(0, correction=0.5),
        F.elu(x),
    ),
    "complex": lambda x: (
        torch.fft.irfft2(torch.fft.rfft2(x, norm="ortho") * 2j, s=(3, 4)),
        torch.view_as_real(torch.view_as_complex(x.view(3, 2, 2)) * torch.polar(x[0], x[1])[:2]),
        torch.stft(x.flatten(), 4, window=torch.hann_window(4), return_complex=True).abs(),
    ),
}


@pytest.mark.parametrize("name", OPS)
def test_ops(name, tmp_path):
    check(OPS[name], [randn(3, 4)], tmp_path, tolerance=1e-4)


def test_only_square_brackets_count_from_the_end(tmp_path):
    readers = (
        lambda x, i: F.embedding(i, x),
        lambda x, i: F.embedding_bag(i[None], x),
        lambda x, i: x.index_select(1, i),
        lambda x, i: x[0].gather(0, i),
        lambda x, i: x[0].scatter(0, i, 2.0),
        lambda x, i: x.index_add(1, i, x, alpha=2),
        lambda x, i: x.index_copy(0, i, x),
        lambda x, i: F.max_unpool1d(x[None, :1], i[None, None], 2),
    )

    def program(x, indices):
        return x[indices[-1]], *(read(x, i) for read, i in zip(readers, indices.unbind()))

    x, good = torch.randn(3, 3), torch.tensor([[2, 0, 1]] * len(readers) + [[-1, 0, -3]])
    module = check(program, (x, good), tmp_path)
    exe = xrelay.compile(module)
    xrelay.save(module, tmp_path / "model.onnx")
    exported = xrelay.load(tmp_path / "model.onnx")
    for row in range(len(readers)):
        wrong = good.numpy().copy()
        wrong[row, 1] = -1
        for run in exe, partial(xrelay.interpret, module):
            with pytest.raises(xrelay.Error, match="index -1 is out of range"):
                run(x.numpy(), wrong)
        with pytest.raises(xrelay.Error, match="out of range"):
            xrelay.interpret(exported, x.numpy(), wrong)


def test_random_ops_have_their_distributions():
    program = export(
        lambda x: (torch.randperm(50), torch.rand(500), torch.randn_like(x)), [randn(500)]
    )
    order, uniform, normal = xrelay.interpret(xrelay.load(program), np.zeros(500, np.float32))
    assert sorted(order) == list(range(50)) != list(order)
    assert 0 <= uniform.min() < 0.1 < 0.9 < uniform.max() < 1 and 0.7 < normal.std() < 1.3


def test_layers_stay_whole_and_keep_their_places(tmp_path):
    def forward(self, x):
        heads = self.block(x).view(-1, 5, 2, 4).transpose(1, 2)
        return F.scaled_dot_product_attention(heads, heads, heads, is_causal=True)

    block = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.RMSNorm(8), nn.GroupNorm(1, 5))
    model = Module(forward, block=block)
    module = check(model, [randn(2, 5, 8)], tmp_path, [{0: ANY}], [[randn(1, 5, 8)]])
    layers = [name[3:] for name in op_names(module) if name.startswith("nn.")]
    assert layers == ["dense", "layer_norm", "rms_norm", "group_norm", "attention"]
    place = f"block.0/linear (test_torch_programs.py:{forward.__code__.co_firstlineno + 1})"
    for each in (module, xrelay.load(tmp_path / "model.pt2")):
        assert place in str(xrelay.partition(each, [xrelay.Target("npu", ["nn.layer_norm"])]))


@pytest.mark.parametrize(
    "layer, op",
    [
        (lambda: nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True), "nn.lstm"),
        (lambda: nn.GRU(3, 4, 2), "nn.gru"),
        (lambda: nn.RNN(3, 4, 2, bias=False, nonlinearity="relu"), "nn.rnn"),
    ],
)
def test_recurrent_layers(layer, op, tmp_path):
    module = check(Module(lambda self, x: self.rnn(x), rnn=layer()), [randn(2, 5, 3)], tmp_path)
    assert op_names(module).count(op) == 2


def test_a_decomposed_program(tmp_path):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    model, x = Module(lambda self, x: self.layer(x), layer=layer), randn(3, 4, 8)
    program = export(model, [randn(2, 5, 8)], [{0: ANY, 1: ANY}]).run_decompositions()
    for module in both_ways(program, tmp_path):
        assert_same(xrelay.interpret(module, x.numpy()), model(x))


def test_writes_reach_every_view_and_no_copy(tmp_path):
    def forward(x):
        y = x + 1
        row, flat, copy, same = y[1], y.reshape(-1), y.T.reshape(-1), y.contiguous()
        before = row * 1
        y[:, 1:3] += 2
        y.T[::2].mul_(3)
        y.diagonal().zero_()
        torch.einsum("ij->ji", y)[3].sub_(1)
        y.chunk(2, 1)[1].neg_()
        y.narrow(0, 0, 1).lerp_(x[:1], 0.3)
        y[y > 2] = 7
        torch.add(x[0], 1, out=y[2])
        F.elu(flat, inplace=True)
        x.relu_()
        return y, row, flat, copy, same, before, x, y.clone().unsqueeze_(0).add_(x.double())

    check(forward, [randn(3, 4)], tmp_path)


@pytest.mark.parametrize("functional", [False, True])
def test_a_changed_buffer_is_a_state(functional, tmp_path):
    def forward(self, x):
        self.cache[self.count] = x
        self.count += 1
        return self.cache.sum(0)

    model = Module(forward, cache=torch.ones(4, 2), count=torch.zeros(1, dtype=torch.int64))
    program = export(model, [randn(2)])
    modules = both_ways(program.run_decompositions({}) if functional else program, tmp_path)
    sessions = [xrelay.compile(each).session() for each in modules]
    for x in randn(3, 2):
        expected = model(x)
        for session in sessions:
            assert_same(session(x.numpy()), expected)
    assert sessions[1].state["count"] == [3]


def test_ranges_and_assumptions_are_guards(tmp_path):
    n = Dim("n", min=3, max=8)
    inputs, shapes = [randn(8), randn(5), randn(6)], [{0: 2 * n}, {0: n + 1}, {0: Dim.AUTO}]

    def forward(x, y, z):
        return x[::2] + y[1:], z * (2 if z.shape[0] > 4 else 3), x.shape[0] * 2

    check(forward, inputs, tmp_path, shapes, [[randn(6), randn(4), randn(9)]])
    program = torch.export.load(tmp_path / "model.pt2")
    for module in both_ways(program, tmp_path):
        for sizes in ((4, 3, 6), (18, 10, 6), (9, 5, 6), (8, 6, 6), (8, 5, 3)):
            with pytest.raises(xrelay.Error, match=r"needs that|must have shape"):
                xrelay.interpret(module, *(np.zeros(each, np.float32) for each in sizes))
    with pytest.raises(xrelay.Error, match="in its range"):
        xrelay.load(program, shapes={"inputs_0": (20,), "inputs_1": (11,)})


@pytest.mark.parametrize("strict", [False, True])
def test_every_assumption_is_a_guard(strict, tmp_path):
    class Branching(nn.Module):
        def forward(self, flag, input, Batch, n, C, D):
            a, b, c, d = (e.shape[0] for e in (input, Batch["a-b"][0], C, D))
            holds = a % 3 == 0 and b / a > 1.3 and n % 2 and int((c - 2) * 0.5) == 3 and d**0.5 > 2
            return input + (1 if holds else 2)

    size = {0: Dim.AUTO}
    shapes = {"flag": None, "input": size, "Batch": {"a-b": [size]}, "n": Dim.AUTO}
    given = (True, randn(6), {"a-b": [randn(10)]}, 5), {"C": randn(8), "D": randn(7)}
    shapes |= {"C": size, "D": size}
    program = torch.export.export(Branching(), *given, dynamic_shapes=shapes, strict=strict)

    def run(module, a=9, b=12, n=7, c=9, d=7):
        a, b, c, d = (np.zeros(each, np.float32) for each in (a, b, c, d))
        numbers = [] if strict else [np.array(n)]  # strict export makes it a constant
        return xrelay.interpret(module, a, b, *numbers, c, d)

    for module in both_ways(program, tmp_path):
        assert run(module).tolist() == [1] * 9
        for other in [{"n": 4}, {"a": 8}, {"b": 11}, {"c": 10}, {"d": 3}][strict:]:
            with pytest.raises(xrelay.Error, match="the path that was traced"):
                run(module, **other)
    with pytest.raises(xrelay.Error, match="the path that was traced"):
        xrelay.load(program, shapes={"d": (3,)})


def test_resizing_dynamic_images_picks_the_same_pixels(tmp_path):
    def forward(x):
        ways = {"size": (3, 46)}, {"scale_factor": 2}, {"scale_factor": 1.5, "mode": "bilinear"}
        return [F.interpolate(x, **each) for each in ways]

    others = [[randn(1, 1, 4, 26)], [randn(1, 1, 5, 14)]]
    module = check(forward, [randn(1, 1, 6, 8)], tmp_path, [{2: ANY, 3: ANY}], others)
    assert op_names(module).count("image.resize") == 2


def test_decompositions_with_symbolic_dims(tmp_path):
    def forward(x):
        return (
            F.softplus(x),
            x.logsumexp(1),
            F.normalize(x),
            x.narrow(0, 1, x.shape[0] - 1) / len(x[0]),
        )

    check(forward, [randn(3, 4)], tmp_path, [{0: ANY}], [[randn(7, 4)], [randn(1, 4)]])


def test_sizes_that_the_data_decides(tmp_path):
    def forward(x, n):
        count = n.item()
        torch._check(count >= 0)
        torch._check(count <= 4)
        picked = x[x > 0]
        return (
            F.softplus(picked),
            picked.shape[0],
            x[:count],
            F.leaky_relu(x * x.max().item(), x.min().item()),
            x.repeat_interleave(n),
        )

    others = [[-torch.ones(4), torch.tensor(0)]]
    module = check(forward, [randn(4), torch.tensor(3)], tmp_path, others=others)
    with pytest.raises(xrelay.Error, match="the model's check"):
        xrelay.compile(module)(np.ones(4, np.float32), np.array(5))


def test_an_integer_input(tmp_path):
    check(lambda x, n: x.repeat(n) + n, [randn(2), 3], tmp_path, [None, ANY], [[randn(2), 5]])


def test_control_flow(tmp_path):
    def forward(self, x):
        y = torch.cond(x.sum() > 0, lambda a: self.fc(a).relu_(), lambda a: a[:1] * 2, (x,))
        count, z = torch.while_loop(
            lambda i, a: a.abs().sum() < 50, lambda i, a: (i + 1, a * 2), (torch.tensor(0), x)
        )
        with torch.no_grad():
            rows = scan(lambda total, row: (total + row, total * row), x[0] * 0, x)
        return y, count, z, rows

    others = [[torch.ones(4, 3)], [-torch.ones(2, 3)], [torch.full((2, 3), 99.0)]]
    module = check(Module(forward, fc=nn.Linear(3, 3)), [randn(3, 3)], tmp_path, [{0: ANY}], others)
    assert (op_names(module).count("if"), op_names(module).count("loop")) == (1, 2)


def test_vmap(tmp_path):
    x = randn(3, 4)
    program = export(lambda x: torch.vmap(torch.dot)(x, x), [x])
    assert_same(xrelay.interpret(xrelay.load(program), x.numpy()), (x * x).sum(1))
    with pytest.raises(xrelay.Error, match="run_decompositions"):
        both_ways(program, tmp_path)


def test_autocast(tmp_path):
    def forward(self, x):
        with torch.autocast("cpu"):
            y = self.fc(x)
        return y.float() + 1

    model = Module(forward, fc=nn.Linear(3, 3))
    assert "bf16" in str(check(model, [randn(4, 3)], tmp_path, tolerance=0.02))


def test_pt2e_ops_make_quantised_units(tmp_path):
    def rounded(x, scale, point):
        how = scale, point, -128, 127, torch.int8
        return quantized.dequantize_per_tensor(quantized.quantize_per_tensor(x, *how), *how)

    def forward(self, x):
        how = self.scales, self.points, 0, -127, 127, torch.int8
        y = F.conv2d(
            rounded(x, 0.03, 2), quantized.dequantize_per_channel(self.codes, *how), self.bias
        )
        return rounded(y.relu_(), 0.05, -128)

    codes = torch.randint(-127, 127, (4, 2, 3, 3), dtype=torch.int8)
    parameters = {"scales": torch.rand(4) / 99, "points": torch.zeros(4, dtype=torch.int64)}
    model = Module(forward, codes=codes, bias=randn(4), **parameters)
    module = check(model, [randn(1, 2, 6, 6)], tmp_path, tolerance=0.051)
    npu = xrelay.Target("npu", ["nn.conv2d", "nn.bias_add", "nn.relu"], quantized="int8")
    assert "nn.conv2d" not in str(xrelay.compile(module, [npu]).report.fallbacks)


def test_other_grains_of_quantisation(tmp_path):
    def forward(x):
        scales, points = x[:, :2].abs() / 9 + 0.01, torch.ones(3, 2, dtype=torch.int8)
        group = scales, points, -8, 7, torch.int8, 2
        token = *quantized.choose_qparams_per_token_asymmetric(x, torch.int8), -128, 127, torch.int8
        whole = *quantized.choose_qparams(x, 0, 127, 1e-6, torch.uint8), 0, 127, torch.uint8
        return (
            quantized.dequantize_per_channel_group(
                quantized.quantize_per_channel_group(x, *group), *group, torch.float32
            ),
            quantized.dequantize_per_token(
                quantized.quantize_per_token(x, *token), *token, torch.float32
            ),
            quantized.dequantize_per_tensor(quantized.quantize_per_tensor(x, *whole), *whole),
            quantized.choose_qparams_symmetric(x, -127, 127, 1e-6, torch.int8)[0].double(),
            quantized.quantize_per_tensor(x, 0.01, 3, 0, 127, torch.uint8),
        )

    check(forward, [randn(3, 4)], tmp_path)


def test_unknown_ops_are_listed_together():
    program = export(lambda x: x.lgamma().lgamma() + torch.linalg.qr(x)[0].median(), [randn(3, 3)])
    with pytest.raises(xrelay.Error, match=r"aten.lgamma \(2 nodes.*linalg_qr \(1 .*median \(1 "):
        xrelay.load(program)


def test_a_tensor_that_numpy_cannot_read():
    exe = xrelay.compile(xrelay.load(export(lambda x: -x, [randn(2)])))
    for x in (randn(2, requires_grad=True), randn(2).bfloat16()):
        with pytest.raises(xrelay.Error, match="input 'inputs_0' cannot be read as a numpy array"):
            exe(x)


def test_the_module_has_its_own_weights():
    model, x = Module(lambda self, x: self.fc(x), fc=nn.Linear(20, 20)), randn(20)
    module, expected = xrelay.load(export(model, [x])), model(x)
    model.fc.weight.data.zero_()
    assert_same(xrelay.interpret(module, x.numpy()), expected)


def test_a_sample_of_opinfo():
    import opinfo

    verdicts = [(info.full_name, v) for info, _, v, _ in opinfo.sweep(opinfo.op_db[::9], 0, 1)]
    assert [name for name, verdict in verdicts if verdict == "wrong"] == []
    assert sum(verdict == "right" for _, verdict in verdicts) >= 50
