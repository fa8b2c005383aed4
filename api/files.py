"""Loading and saving modules, in the format that the file's extension names."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from xrelay.dialects.errors import Error
from xrelay.dialects.functions import get_function
from xrelay.dialects.limits import nesting_room
from xrelay.dialects.verify import verify
from xrelay.formats.atomic import read_text
from xrelay.passes.infer_shapes import infer_shapes, refine_inputs
from xrelay.passes.infer_shapes_inputs import Shapes
from xrelay.passes.rewriting import paused_collector

FORMATS = ("onnx", "onnxtxt", "rly", "mlir")
Params = Mapping[str, Any] | str | os.PathLike[str]


def load(source: Any, *, shapes: Shapes | None = None, params: Params | None = None) -> ModuleOp:
    """Read a path (.onnx, .onnxtxt, .rly or .mlir) or an `onnx.ModelProto`, op for op.

    `shapes` pins the shapes of inputs by name. `params` gives constants for a Relay program: a
    mapping from name to array, or the path of a `.params` file.
    """
    if isinstance(source, str | os.PathLike):
        source = Path(source)
        kind = source.suffix.lower().removeprefix(".")
        if kind not in FORMATS:
            raise Error(f"cannot read {source}: the extension must be .{', .'.join(FORMATS)}")
    elif type(source).__name__ == "ModelProto":
        kind = "onnx"
    else:
        raise Error(f"load takes a path or an onnx.ModelProto, got {type(source).__name__}")
    if params is not None and kind != "rly":
        raise Error("'params' applies to Relay text (.rly) only")
    with paused_collector(), nesting_room():
        if kind.startswith("onnx"):
            from xrelay.formats.onnx.reader import read_onnx

            module = read_onnx(source, shapes)
            refine_inputs(module)
            return module
        if kind == "rly":
            module = read_program(read_text(source), str(source), params)
        else:
            from xrelay.formats.ir_text import parse_ir

            module = parse_ir(read_text(source), str(source))
            verify(module)
        try:
            get_function(module)
        except Error as error:
            raise Error(f"{source}: {error}") from None
        if shapes or kind == "mlir":
            infer_shapes(module, shapes)
        else:
            refine_inputs(module)
        return module


def read_program(text: str, name: str, params: Params | None = None) -> ModuleOp:
    """Read Relay text."""
    from xrelay.formats.relay_text.params import read_params
    from xrelay.formats.relay_text.reader import read_relay

    given = read_params(Path(params)) if isinstance(params, str | os.PathLike) else params
    return read_relay(text, name, given)


def save(module: ModuleOp, path: str | os.PathLike[str]) -> None:
    """Write .mlir, with large constants in a file beside it, or .onnx. Nothing is half written."""
    path = Path(path)
    if path.suffix.lower() == ".mlir":
        from xrelay.formats.ir_text import save_ir

        save_ir(module, path)
    elif path.suffix.lower() == ".onnx":
        from xrelay.formats.onnx.writer import write_onnx

        write_onnx(module, path)
    else:
        raise Error(f"cannot write {path}: the extension must be .mlir or .onnx")
