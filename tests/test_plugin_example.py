"""The package in examples/plugin does what its guide says, once its entry point is known."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PLUGIN = ROOT / "examples/plugin"
GUIDE = (ROOT / "docs/guides/extending.md").read_text()
*EXCERPTS, USE = re.findall(r"^```(?:py|toml|mlir)\n(.*?)^```", GUIDE, re.MULTILINE | re.DOTALL)


@pytest.fixture
def run(tmp_path):
    """Runs a command in a copy of the package, with the files that pip would write for it."""
    shutil.copytree(PLUGIN, tmp_path, dirs_exist_ok=True)
    project = tomllib.loads((PLUGIN / "pyproject.toml").read_text())["project"]
    ((group, entries),) = project["entry-points"].items()
    lines = [f"[{group}]", *(f"{name} = {value}" for name, value in entries.items())]
    (record := tmp_path / "shrinkage-0.1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: shrinkage\nVersion: 0.1\n")
    (record / "entry_points.txt").write_text("\n".join(lines))
    with (tmp_path / "lit_tests/lit.cfg.py").open("a") as config:
        config.write(f"config.environment['PYTHONPATH'] = {str(tmp_path)!r}\n")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = os.environ | {"PYTHONPATH": str(tmp_path), "PATH": path}
    return lambda *command: subprocess.run(
        command, cwd=tmp_path, env=variables, capture_output=True, text=True
    )


def test_the_guide_quotes_the_files():
    files = ("shrinkage.py", "pyproject.toml", "lit_tests/merge_shrinks.mlir")
    text = "".join((PLUGIN / name).read_text() for name in files)
    assert len(EXCERPTS) == 4 and all(each in text for each in EXCERPTS)


def test_the_lit_test_passes(run):
    done = run("lit", "-v", "lit_tests")
    assert done.returncode == 0 and "PASS: shrinkage" in done.stdout, done.stdout


def test_the_guide_runs_and_a_misspelt_pass_is_guessed(run):
    done = run(sys.executable, "-c", USE + "xrelay.apply(module, 'merge-shrink')")
    assert done.stderr.endswith("did you mean 'merge-shrinks'?\n"), done.stderr
