"""Both programs, as a user meets them: results, help and errors."""

import pkgutil
from pathlib import Path

import numpy as np
import pytest

import xrelay
from xrelay.formats.arrays import write_arrays
from xrelay.tools import commands, opt
from xrelay.tools.main import main

COMMANDS = [found.name for found in pkgutil.iter_modules(commands.__path__)]
MODEL = """
<ir_version: 8, opset_import: ["" : 18]>
g (float[n,3] x, float[m,3] file) => (float[?,3] y) { [sum] y = Add(x, file) }
"""
ONES = np.ones((2, 3), np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.onnxtxt").write_text(MODEL)
    Path("npu.toml").write_text('name = "npu"\nops = ["add"]\n')


def error_of(program, arguments, capsys):
    before = set(Path().iterdir())
    assert program(arguments) == 1
    assert set(Path().iterdir()) == before
    error = capsys.readouterr().err
    assert error.count("error:") == 1
    return error


def test_run_reads_and_writes_arrays_by_name():
    write_arrays("in.npz", {"x": ONES, "file": 2 * ONES})
    assert main(["run", "m.onnxtxt", "--inputs", "in.npz", "--outputs", "out.npz"]) == 0
    np.testing.assert_array_equal(np.load("out.npz")["y"], 3 * ONES)


def test_run_says_that_it_made_inputs_that_fit_the_guards(capsys):
    assert main(["run", "m.onnxtxt", "--dim", "n=5", "--accelerator", "npu.toml"]) == 0
    output = capsys.readouterr().out
    assert "random inputs (seed 0, n=5" in output
    assert "y: float32[5, 3]" in output


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": ONES}, "missing input 'file'"),
        ({"x": ONES, "fiel": ONES}, "did you mean 'file'"),
        ({"x": ONES, "file": ONES.astype(float)}, "'file' must be float32, got float64"),
        ({"x": ONES.T, "file": ONES}, "'x' must have shape [n, 3], got [3, 2]"),
        ({"x": ONES, "file": np.ones((5, 3), np.float32)}, "add at node 'sum' needs"),
    ],
)
def test_run_names_a_bad_input(arrays, message, capsys):
    write_arrays("in.npz", arrays)
    arguments = ["run", "m.onnxtxt", "--inputs", "in.npz", "--outputs", "out.npz"]
    assert message in error_of(main, arguments, capsys)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--dim", "n"], "such as n=4"),
        (["--dim", "k=2"], "no dim 'k'"),
        (["--inputs", "none.npz"], "none.npz"),
        (["--inputs", "npu.toml"], "not a readable .npz"),
        (["--outputs", "none/out.npz"], "cannot write none/out.npz"),
        (["--accelerator", "nativ"], "did you mean 'native'"),
        (["--threads", "0"], "threads"),
    ],
)
def test_run_names_a_bad_option(arguments, message, capsys):
    assert message in error_of(main, ["run", "m.onnxtxt", *arguments], capsys)


@pytest.mark.parametrize("name", ["none.onnx", "cut.onnx", "cut.mlir", "cut.rly", "m.txt"])
@pytest.mark.parametrize("command", [*COMMANDS, None])
def test_every_command_names_a_bad_file(command, name, capsys):
    module = xrelay.load("m.onnxtxt")
    for suffix in ("onnx", "mlir"):
        xrelay.save(module, f"cut.{suffix}")
        Path(f"cut.{suffix}").write_bytes(Path(f"cut.{suffix}").read_bytes()[:-40])
    Path("cut.rly").write_text("def @main(%x: int32) { add(%x, ")
    Path("m.txt").write_text(MODEL)
    extra = ["--accelerator", "npu.toml"] if command == "partition" else []
    program, arguments = (main, [command, name, *extra]) if command else (opt.main, [name])
    assert name in error_of(program, arguments, capsys)


@pytest.mark.parametrize("command", [*COMMANDS, None])
def test_help_has_an_example(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"]) if command else opt.main(["--help"])
    example = capsys.readouterr().out.partition("example:")[2]
    assert f"xrelay {command}" in example if command else "xrelay-opt" in example


def test_opt_saves_what_load_reads_and_times_its_passes(capsys):
    passes = "simplify,annotate-target,merge-compiler-regions,partition-graph"
    arguments = ["m.onnxtxt", "-p", passes, "--accelerator", "npu.toml", "--time-passes"]
    assert opt.main([*arguments, "-o", "out.mlir"]) == 0
    assert "Pass partition-graph took" in capsys.readouterr().err
    assert 'relay.compiler = "npu"' in Path("out.mlir").read_text()
    np.testing.assert_array_equal(xrelay.interpret(xrelay.load("out.mlir"), ONES, ONES), 2 * ONES)


@pytest.mark.parametrize(
    ("passes", "message"),
    [("simplfy", "did you mean 'simplify'"), ("simplify{x=1}", "simplify"), ("a{", "pipeline")],
)
def test_opt_names_a_bad_pipeline(passes, message, capsys):
    assert message in error_of(opt.main, ["m.onnxtxt", "-p", passes, "-o", "out.mlir"], capsys)
