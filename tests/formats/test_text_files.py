"""A text file as people save it reads like a clean one, or the message names the cause."""

import re
from pathlib import Path

import pytest

import xrelay
from xrelay import relay
from xrelay.formats.ir.text import print_ir
from xrelay.formats.target_toml import read_target

MODULE = relay.trace(relay.negative, x=relay.tensor((2,)))
TEXTS = {
    "m.mlir": f"// xrelay format version 1\n// café\n{print_ir(MODULE)}",
    "m.rly": "// café\ndef @main(%x: Tensor[(2), float32]) {\n  negative(%x)\n}\n",
    "m.onnxtxt": '# café\n<opset_import: ["" : 18]>\ng (float[2] x) => (float[2] y) { y = Neg(x) }',
    "npu.toml": '# café\nname = "npu"\nops = ["negative"]\n',
}


def read(path: Path):
    return list(read_target(path).ops) if path.suffix == ".toml" else print_ir(xrelay.load(path))


@pytest.mark.parametrize("name", TEXTS)
def test_line_ends_and_a_byte_order_mark_change_nothing(name, tmp_path):
    path, text = tmp_path / name, TEXTS[name]
    path.write_bytes(text.encode())
    clean = read(path)
    for end in ("\r\n", "\r"):
        path.write_bytes(text.replace("\n", end).encode("utf-8-sig"))
        assert read(path) == clean
    for encoding in ("utf-16", "cp1252"):
        path.write_bytes(text.encode(encoding))
        with pytest.raises(xrelay.Error, match="is not UTF-8 text"):
            read(path)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("npu.toml", "name = ", "name =\xa0", "2:7: unexpected character '\\xa0'"),
        ("npu.toml", '"npu"', "“npu”", "2:8: unexpected character '“'"),
        ("npu.toml", '"npu"', "npu", "2:8: Invalid value\n  name = npu"),
        ("m.mlir", "// café", "\x1b[32m", "2:1: unexpected character '\\x1b'"),
    ],
)
def test_a_pasted_character_is_named(name, old, new, message, tmp_path):
    (tmp_path / name).write_bytes(TEXTS[name].replace(old, new).encode())
    with pytest.raises(xrelay.Error, match=re.escape(message)):
        read(tmp_path / name)
