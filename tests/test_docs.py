"""The manual's examples run, its links lead somewhere, and its generated parts are current."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def name_of(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=name_of(page), marks=[pytest.mark.torch] * ("import torch" in code))
        for page in PAGES
        if (code := "".join(EXAMPLE.findall(page.read_text())))
    ],
)
def test_examples_run(page, tmp_path):
    """In a process of their own, since an example may define an op or a pass."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    text, lines = page.read_text(), []
    for block in EXAMPLE.finditer(text):  # each at its own line, for the traceback
        lines += [""] * (text.count("\n", 0, block.start(1)) - len(lines)) + block[1].splitlines()
    (tmp_path / "page.py").write_text("\n".join(lines))
    result = subprocess.run(
        [sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors_of(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links_of(page):
    """The file and the anchor, if any, of each link within the repository."""
    text = re.sub(r"`[^`]*`", "", prose_of(page))
    links = re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", text)
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in links]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_links_lead_to_files_and_headings(page):
    for file, anchor in links_of(page):
        assert file.exists()
        assert not anchor or anchor in anchors_of(file), file


def test_the_readme_links_to_every_page():
    readme, *others = PAGES
    assert {page.resolve() for page in others} <= {file for file, _ in links_of(readme)}


def test_the_readme_shows_what_xrelay_opt_prints():
    blocks = r"```mlir\n(.*?)```.*?```sh\n(.*?)```.*?```mlir\n(.*?)```"
    before, command, after = re.search(blocks, PAGES[0].read_text(), re.DOTALL).groups()
    program, file, *options = shlex.split(command.replace("\\\n", ""))
    assert before == (ROOT / file).read_text()
    command = [Path(sys.executable).with_name(program), file, *options]
    assert subprocess.check_output(command, cwd=ROOT, text=True).strip() == after.strip()


def test_the_tables_of_ops_are_current(tmp_path):
    """In a process of its own, since other tests define ops and converters."""
    subprocess.run([sys.executable, ROOT / "docs/op_tables.py", tmp_path], check=True)
    for name in ("ops.md", "imported-ops.md"):
        is_current = (tmp_path / name).read_text() == (ROOT / "docs/reference" / name).read_text()
        assert is_current, f"{name} is stale: run `make docs`"
