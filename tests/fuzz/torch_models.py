"""Seeded PyTorch models with a dynamic batch, and their results in eager mode.

A step is kept if PyTorch runs it. Masks come from the input, so that rounding cannot move them.
"""

import random
from contextlib import suppress

import torch
from torch.nn import functional as F


def written(x, change):
    """A copy that is changed in place through a view."""
    change(x := x.clone())
    return x


def random_step(rng, x):
    """A function of the last value and of the mask."""
    pick, last, channels = rng.choice, x.shape[-1], x.shape[1]
    a, b = (pick([axis, axis - x.ndim]) for axis in rng.choices(range(1, x.ndim), k=2))
    flag, small, number = pick([False, True]), pick([1, 2, 3]), pick([2, 0.5, -1.5, True])
    rank, width = min(max(x.ndim - 2, 1), 3), pick([1, 4, 17])
    matrix, vector = torch.randn(width, last) / 2, torch.randn(last)
    groups = pick([1, channels])
    kernel = torch.randn(channels, channels // groups, *[small] * rank) / 2
    window = {"stride": pick([1, 2]), "padding": pick([0, small // 2])}
    dtype = pick([torch.float32, torch.float32, torch.float64, torch.float16])
    unary = pick([F.relu, F.gelu, F.silu, F.elu, F.mish, F.softplus, F.hardswish, F.logsigmoid])
    binary = pick([torch.add, torch.sub, torch.mul, torch.maximum, torch.hypot, torch.logaddexp])
    fold = pick([torch.sum, torch.mean, torch.amax, torch.logsumexp, torch.nansum])
    along = pick([torch.softmax, torch.log_softmax, torch.cumsum, torch.unsqueeze, F.glu])
    convolve = getattr(F, f"conv{pick(['', '_transpose'])}{rank}d")
    pool = getattr(F, f"{pick(['max', 'avg'])}_pool{rank}d")
    adaptive = getattr(F, f"adaptive_{pick(['max', 'avg'])}_pool{rank}d")
    resize = pick(["nearest", "nearest-exact", "area", "linear", "bilinear", "bicubic"])
    padding, factor = pick(["constant", "reflect", "replicate", "circular"]), pick([0.7, 1.5, 2])

    def mask(m):
        return m[:, :1].reshape(-1, *[1] * (x.ndim - 1))

    return pick(
        [
            lambda x, m: unary(x),
            lambda x, m: binary(x, vector.to(dtype)),
            lambda x, m: x * number + mask(m),
            lambda x, m: torch.add(x, mask(m).long(), alpha=small) / x.shape[0],
            lambda x, m: x.to(dtype),
            lambda x, m: x.masked_fill(mask(m), number),
            lambda x, m: torch.where(mask(m), x, vector),
            lambda x, m: x.clamp(-1, number),
            lambda x, m: fold(x, a, keepdim=flag),
            lambda x, m: x.var(a, correction=0, keepdim=flag),
            lambda x, m: along(x, a),
            lambda x, m: x.sort(a, descending=flag).values,
            lambda x, m: x.topk(small, a).values,
            lambda x, m: F.linear(x, matrix),
            lambda x, m: torch.einsum("...i,ji->...j", x, matrix),
            lambda x, m: F.scaled_dot_product_attention(x, x.tanh(), x, is_causal=flag),
            lambda x, m: F.scaled_dot_product_attention(x, x, x, mask(m)),
            lambda x, m: F.layer_norm(x, [last], vector, eps=0.1),
            lambda x, m: F.rms_norm(x, [last], eps=0.1),
            lambda x, m: F.group_norm(x, groups, eps=0.1),
            lambda x, m: F.normalize(x, small, a, eps=0.1),
            lambda x, m: convolve(x, kernel, groups=groups, **window),
            lambda x, m: pool(x, small, ceil_mode=flag, **window),
            lambda x, m: adaptive(x, small),
            lambda x, m: F.interpolate(x, scale_factor=factor, mode=resize),
            lambda x, m: F.pad(x, [small, -flag] * rank, padding),
            lambda x, m: x.transpose(a, b),
            lambda x, m: x.flatten(a),
            lambda x, m: x.flip(a).roll(small, b),
            lambda x, m: x.unfold(a, small, 2),
            lambda x, m: x.repeat_interleave(small, a),
            lambda x, m: x.diagonal(flag * 1, a, b),
            lambda x, m: x.triu(small - 2),
            lambda x, m: torch.cat([*x.chunk(small, a)[::-1], x.to(dtype)], a),
            lambda x, m: x[..., -small::2],
            lambda x, m: x[:, torch.tensor([0, -1, 0])],
            lambda x, m: written(x, lambda y: y.transpose(a, b)[..., ::2].mul_(number)),
            lambda x, m: written(x, lambda y: y.select(a, -1).copy_(y.select(a, 0) + 1)),
        ]
    )


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.steps = []

    def forward(self, x, mask):
        for step in self.steps:
            x = step(x, mask)
        return x


def random_exported(seed):
    """The exported program, and for two batch sizes its inputs and its results."""
    rng, model = random.Random(seed), Model()
    torch.manual_seed(seed)
    shape = [rng.choice([1, 2, 3, 4, 6, 9]) for _ in range(rng.randint(1, 3))]
    calls = [(torch.randn(n, *shape), torch.rand(n, 2) < 0.6) for n in (5, rng.choice([2, 7]))]
    x, wanted = calls[0][0], rng.randint(2, 8)
    for _ in range(40):
        if len(model.steps) < wanted:
            with suppress(RuntimeError, ValueError, IndexError, AssertionError):
                y = (step := random_step(rng, x))(x, calls[0][1])
                if 2 <= y.ndim <= 5 and 0 < y.numel() < 20_000 and (y.abs() < 500).all():
                    x = y
                    model.steps.append(step)
    batch = {0: torch.export.Dim.AUTO}
    program = torch.export.export(model, calls[0], dynamic_shapes=(batch, batch))
    arrays = [[x.numpy() for x in call] for call in calls]
    return program, arrays, [model(*call).numpy() for call in calls]
