"""Reads and writes a module's two files: its text, and its weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from xrelay.dialects.dtypes import Array
from xrelay.dialects.ir.verify import verify, verify_tensor_ops
from xrelay.dialects.ir.weights import raw_bytes
from xrelay.dialects.ir.weights_file import digest, weights_comment
from xrelay.formats import registry
from xrelay.formats.atomic import atomic_path, read_text, real_path
from xrelay.formats.importing import bind_params, require_main
from xrelay.formats.ir.text import FORMAT_VERSION, parse_ir, print_ir, stored_constants
from xrelay.passes.infer_shapes import infer_shapes
from xrelay.passes.infer_shapes.inputs import Shapes


def read_ir(path: Path, shapes: Shapes, params: Mapping[str, Any]) -> ModuleOp:
    module = parse_ir(read_text(path), str(path))
    verify(module)
    require_main(module, path)
    infer_shapes(module, shapes)
    bind_params(module, params)
    return module


def save_ir(module: ModuleOp, path: Path, **options: Any) -> None:
    """Write the text and its weights so that `path` is whole at every moment.

    The weights file is named after its contents and written first, so replacing the text is the
    one step that switches from the old module to the new. The old weights file stays, since a copy
    of the old text may be anywhere.
    """
    registry.require_extension(path, registry.IR, registry.TEXT)
    verify_tensor_ops(module)  # or the file would not load
    header = f"// xrelay format version {FORMAT_VERSION}\n"
    body = print_ir(module, **{"print_debuginfo": True, **options})
    arrays = {each.key: raw_bytes(each.data) for each in stored_constants(module)}
    with atomic_path(path) as scratch:
        tag, text = digest(" ".join(sorted(arrays)).encode())[:8], real_path(path)
        weights = text.parent / f"{text.stem}.{tag}.safetensors"
        header += weights_comment(weights.name) if arrays else ""
        scratch.write_bytes((header + body).encode(errors="replace"))
        if arrays:
            with atomic_path(weights, like=text) as weights_scratch:
                write_weights(weights_scratch, arrays)


def write_weights(path: Path, arrays: Mapping[str, Array]) -> None:
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    try:
        save_file(dict(arrays), path)
    except SafetensorError as error:
        raise OSError(str(error)) from None
