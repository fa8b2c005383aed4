"""Loading and saving modules, in the format that the file's extension names."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from xrelay.dialects.errors import Error
from xrelay.dialects.functions import require_module
from xrelay.dialects.ir.dropped_weights import making_weights
from xrelay.dialects.process import nesting_room, paused_collector
from xrelay.formats.registry import TFLITE, format_of, reader_of, writer_of
from xrelay.passes.infer_shapes.inputs import Shapes
from xrelay.plugins import with_plugins

Params = Mapping[str, Any] | str | os.PathLike[str]


@making_weights("load")
@paused_collector()
def load(
    source: Any,
    *,
    shapes: Shapes | None = None,
    params: Params | None = None,
    signature: str | None = None,
) -> ModuleOp:
    """Read a path (.onnx, .onnxtxt, .tflite, .pt2, .rly or .mlir), op for op.

    It also takes an `onnx.ModelProto` or a `torch.export.ExportedProgram`.
    `shapes` pins the shapes of inputs by name. `params` makes constants of inputs: it is a
    mapping from name to array, or the path of a `.params` file. `signature` chooses among those of
    a TFLite model.
    """
    if isinstance(source, str | os.PathLike):
        source = Path(source)
    read = reader_of(source)
    if signature is not None:
        if not isinstance(source, Path) or format_of(source) is not TFLITE:
            raise Error("only a TFLite model has signatures to choose from")
        read = partial(read, signature=signature)  # type: ignore[call-arg]
    if not isinstance(shapes, Mapping | None):
        raise Error(f"'shapes' must map names of inputs to shapes, got {type(shapes).__name__}")
    arrays = _named_arrays(params)
    with nesting_room():
        return with_plugins(lambda: read(source, shapes or {}, arrays))


def _named_arrays(params: Params | None) -> Mapping[str, Any]:
    if params is None or isinstance(params, Mapping):
        return params or {}
    if not isinstance(params, str | os.PathLike):
        raise Error(f"'params' must be a mapping or a path, got {type(params).__name__}")
    from xrelay.formats.relay_text.params import read_params

    return read_params(Path(params))


def read_program(text: str, name: str, params: Params | None = None) -> ModuleOp:
    """Read Relay text."""
    from xrelay.formats.relay_text.reader import read_relay

    return read_relay(text, name, _named_arrays(params))


@nesting_room()
def save(module: ModuleOp, path: str | os.PathLike[str]) -> None:
    """Write .mlir, with large constants in a file beside it, or .onnx. Nothing is half written."""
    require_module(module)
    with paused_collector():
        writer_of(Path(path))(module, Path(path))
