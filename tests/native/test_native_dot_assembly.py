"""The real dot-product instructions compile to clean loops, for processors that are not here."""

import re

import numpy as np
import pytest
from emulated_dots import assemble
from native_helpers import floats, trace

from xrelay import relay


def layer(reach, zero=3, depth=32):
    w = np.linspace(-reach, reach, depth * 128).reshape(depth, 128).astype(np.int8)
    zeros = np.int32(zero), np.int8(0)
    return trace(lambda x: relay.qnn.matmul(x, w, *zeros), ("n", depth), dtype="uint8")


def busiest_loop(listings, instruction):
    loops = re.findall(r"^(\.LBB\w+):\n((?:\t.*\n)*?)\t\S+\t\1$", "".join(listings), re.MULTILINE)
    return max((body for _, body in loops), key=lambda body: body.count(instruction))


@pytest.mark.parametrize(
    ("name", "module", "instruction", "count"),
    [
        ("znver5", lambda: layer(127), "vpdpbusd", 24),
        ("znver5", lambda: layer(127, zero=300), "vpdpwssd", 24),
        ("znver5", lambda: trace(lambda x: x @ floats(64, 128), ("n", 64)), "vdpbf16ps", 24),
        ("alderlake", lambda: layer(127), "{vex}\tvpdpbusd", 12),
        ("skylake-avx512", lambda: layer(64, depth=8), "vpmaddubsw", 24),
        ("haswell", lambda: layer(64, depth=8), "vpmaddubsw", 10),
        ("haswell", lambda: layer(65, depth=8), "vpmaddwd", 24),
        ("skylake-avx512", lambda: layer(127, zero=0), "vpmaddubsw", 48),
        ("skylake-avx512", lambda: layer(127), "vpmaddubsw", 48),
        ("haswell", lambda: layer(127, zero=0), "vpmaddubsw", 48),
        ("haswell", lambda: layer(127), "vpmaddubsw", 48),
        ("neoverse-n1", lambda: layer(127), "sdot", 24),
    ],
)
def test_the_tile_stays_in_registers(name, module, instruction, count, monkeypatch):
    listings = assemble(name, module(), monkeypatch, "bf16")
    loop = busiest_loop(listings, instruction)
    assert loop.count(instruction) == count
    assert not re.search(r"%rsp|\bsp\b", loop)


@pytest.mark.parametrize(
    ("name", "instruction"), [("znver5", "vpdpbusd"), ("haswell", "vpmaddubsw")]
)
def test_the_unsigned_operand_is_the_data(name, instruction, monkeypatch):
    """The data is what is broadcast. The unsigned source is the middle one."""
    listings = assemble(name, layer(64, depth=8), monkeypatch)
    last_writer, sources = {}, []
    for line in busiest_loop(listings, instruction).splitlines():
        mnemonic, *operands = line.split()
        if mnemonic == instruction:
            sources.append(last_writer[operands[1].rstrip(",")])
        last_writer[operands[-1]] = mnemonic
    assert set(sources) == {"vpbroadcastd"}


@pytest.mark.parametrize(("name", "instruction"), [("cortex-a72", "smull"), ("x86-64", "pmaddwd")])
def test_older_processors_multiply_pairs(name, instruction, monkeypatch):
    listings = assemble(name, layer(127), monkeypatch)
    assert instruction in busiest_loop(listings, instruction)
