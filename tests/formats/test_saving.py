"""A save loses nothing: neither a copy's weights, nor a link, nor a mode."""

import os
import stat
from pathlib import Path

import numpy as np
import pytest

import xrelay
from xrelay import relay
from xrelay.formats.onnx.writer import write_onnx

both_formats = pytest.mark.parametrize("name", ["m.mlir", "m.onnx"])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(first, path):
    """A model in two files, whose weights start with `first`."""
    module = relay.trace(lambda x: x + np.arange(first, 100, dtype=np.float32), x=relay.tensor())
    if str(path).endswith(".onnx"):
        write_onnx(module, path, external_data=True)
    else:
        xrelay.save(module, path)


def first_weight(path):
    return xrelay.interpret(xrelay.load(path), 0)[0]


def modes():
    return {stat.S_IMODE(each.stat().st_mode) for each in Path().iterdir()}


@both_formats
def test_every_earlier_version_can_be_restored(name):
    copies = []
    for version in (0, 1, 2, 0, 2):
        save(version, name)
        copies.append((version, Path(name).read_bytes()))
    assert len(os.listdir()) == 4  # equal weights are stored once
    for version, contents in copies:
        Path(name).write_bytes(contents)
        assert first_weight(name) == version


@both_formats
def test_a_link_loads_and_saves_its_target(name):
    os.mkdir("store")
    target, link = Path("store", f"v1.{name}"), Path(name)
    link.symlink_to(target)
    for version, path in enumerate((link, target, link)):
        save(version, path)
        assert first_weight(link) == first_weight(target) == version
    assert link.is_symlink()
    assert sorted(os.listdir()) == [name, "store"]


@both_formats
@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o600), (0o077, 0o664)])
def test_both_files_follow_the_umask_and_then_the_old_mode(name, umask, mode):
    before = os.umask(umask)
    try:
        save(0, name)
        assert modes() == {0o666 & ~umask}
        for each in set(os.listdir()) - {name}:
            os.remove(each)
        os.chmod(name, mode)
        save(1, name)
        assert modes() == {mode}
    finally:
        os.umask(before)


def test_no_format_is_written_under_the_extension_of_another():
    module = relay.trace(relay.negative, x=relay.tensor())
    Path("link.mlir").symlink_to("m.onnx")
    for write, name in ((write_onnx, "m.mlir"), (write_onnx, "m.RLY"), (xrelay.save, "link.mlir")):
        with pytest.raises(xrelay.Error, match="is the extension of"):
            write(module, name)
    assert os.listdir() == ["link.mlir"]


@pytest.mark.parametrize("stem", ["a\0b", "a\ud800b", "a" * 300])
def test_a_path_that_the_system_refuses_is_named(stem):
    module = relay.trace(relay.negative, x=relay.tensor())
    executable = xrelay.compile(module, targets=[])
    uses = {
        ".onnx .onnxtxt .tflite .pt2 .rly .mlir": xrelay.load,
        ".onnx .mlir": lambda path: xrelay.save(module, path),
        ".params": lambda path: xrelay.load("m.onnx", params=path),
        ".toml .py": lambda path: xrelay.compile(module, targets=[path]),
        ".xrx": executable.save,
        ".XRX": xrelay.load_executable,
    }
    for extensions, use in uses.items():
        for extension in extensions.split():
            with pytest.raises(xrelay.Error, match=r"cannot (read|write|make the folder) '?a"):
                use(stem + extension)
    assert not os.listdir()
