"""Damaged copies of our own files either load or raise `xrelay.Error`."""

import os
import random
import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import xrelay
from xrelay import relay
from xrelay.target_lookup import resolve_targets

ROOT = Path(__file__).parent.parent.parent
TRIALS = int(os.environ.get("XRELAY_FUZZ_TRIALS", 60))
TOKEN = re.compile(rb"[\w.]+|\s+|.", re.DOTALL)
ODD = [
    b"-1",
    b"0",
    b"1" + b"0" * 30,
    b"none",
    b"[]",
    b'""',
    b"1.5",
    b"true",
    b"?7",
    b"\xff",
    b"[[",
    b"n",
]


def damage(data, rng):
    tokens = TOKEN.findall(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.choice([i for i, token in enumerate(tokens) if token.strip()] or [0])
        kind = rng.randrange(6)
        if kind < 4:
            tokens[at : at + 1] = [rng.choice(ODD if kind < 2 else tokens or ODD)]
        else:
            del tokens[at : at + rng.choice([1, 2, 10**6 if kind == 5 else 8])]
    return b"".join(tokens)


def survive(path, read):
    original = path.read_bytes()
    for seed in range(TRIALS):
        path.write_bytes(damage(original, random.Random(seed)))
        try:
            with suppress(xrelay.Error):
                read()
        except Exception as error:
            error.add_note(f"seed {seed}:\n{path.read_text(errors='replace')[:4000]}")
            raise


def tensor_program():
    def function(x, c, s):
        y = relay.nn.relu(relay.nn.conv2d(x, np.ones((4, 2, 3, 3), np.float32), padding=(1, 1)))
        z = relay.if_(c, lambda: relay.reshape(y, s), lambda: relay.sum(y, axis=(2, 3)) * 2)
        return relay.full(1.0, relay.shape_of(z)), relay.strided_slice(y, [1], [5])

    types = {"x": relay.tensor(("n", 2, "h", 4)), "c": relay.tensor((), "bool")}
    module = relay.trace(function, **types, s=relay.tensor((2,), "int64"))
    xrelay.partition(module, [xrelay.Target("npu", ["nn.conv2d", "nn.relu"])])
    return module


PROGRAMS = {
    "tensors": tensor_program,
    "closures": lambda: xrelay.load(ROOT / "tests/cases/local-recursion-called-twice.rly"),
    "generic": lambda: xrelay.load(ROOT / "tests/cases/polymorphic-at-three-types.rly"),
    "data": lambda: xrelay.load(ROOT / "tests/formats/stored/language.mlir"),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_damaged_text(name, tmp_path):
    path = tmp_path / "m.mlir"
    xrelay.save(PROGRAMS[name](), path)
    path.write_text(re.sub(r" loc\([^)]*\)", "", path.read_text()))
    survive(path, lambda: xrelay.apply(xrelay.load(path), "simplify"))


def test_damaged_weights(tmp_path):
    xrelay.save(tensor_program(), tmp_path / "m.mlir")
    survive(next(tmp_path.glob("*.safetensors")), lambda: xrelay.load(tmp_path / "m.mlir"))


def test_damaged_target(tmp_path):
    path = tmp_path / "npu.toml"
    path.write_text(re.sub(r"#.*", "", (ROOT / "examples/npu.toml").read_text()))
    model = xrelay.load(ROOT / "examples/convnet.onnxtxt")
    survive(path, lambda: str(xrelay.partition(model.clone(), resolve_targets(path))))
