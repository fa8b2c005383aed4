from pathlib import Path

from xrelay.formats.onnx.op_table import op_table


def test_the_manual_has_the_current_table():
    """`python -m xrelay.formats.onnx.op_table` prints it."""
    assert op_table() in (Path(__file__).parents[3] / "docs/reference/onnx.md").read_text()
