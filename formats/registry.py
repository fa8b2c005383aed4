"""The formats of files, by extension. A new format is one more row of `FORMATS`."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from xrelay.dialects.errors import Error
from xrelay.formats.access import accessing

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp

Reader = Callable[[Any, Mapping[str, Any], Mapping[str, Any]], "ModuleOp"]
"""Makes a module from a path or an object, the shapes of some inputs, and the values of some."""
Writer = Callable[["ModuleOp", Path], None]


class Format(NamedTuple):
    title: str
    extensions: tuple[str, ...]
    reader: str = ""
    """Where its `Reader` is under `xrelay.formats`. It is imported on first use."""
    writer: str = ""
    in_memory: str = ""
    """The name of a class whose objects the reader also takes."""


ONNX = Format(
    "an ONNX model", (".onnx",), "onnx.reader:read_onnx", "onnx.writer:write_onnx", "ModelProto"
)
TFLITE = Format("a TFLite model", (".tflite",), "tflite.reader:read_tflite")
RELAY_TEXT = Format("Relay text", (".rly",), "relay_text.reader:read_relay_file")
IR = Format("IR text", (".mlir",), "ir.saved:read_ir", "ir.saved:save_ir")
ARRAYS = Format("named arrays", (".npz",))
ARRAY = Format("one array", (".npy",))
TEXT = Format("plain text", (".txt",))
PICTURE = Format("a picture", (".svg", ".png", ".pdf", ".dot", ".gv"))
PICKLED_TORCH = Format("a PyTorch pickle", (".pt", ".pth"))
EXECUTABLE = Format("an executable", (".xrx",))
FORMATS = (
    ONNX,
    Format("ONNX text", (".onnxtxt",), ONNX.reader),
    TFLITE,
    RELAY_TEXT,
    IR,
    *(ARRAYS, ARRAY, TEXT, PICTURE),
    Format("weights", (".safetensors", ".data", ".onnx_data", ".params")),
    Format("a target", (".toml",)),
    Format("a PyTorch model", (".pt2",), "torch.reader:read_torch", "", "ExportedProgram"),
    PICKLED_TORCH,
    EXECUTABLE,
    Format("another program's data", (".json", ".csv", ".pkl", ".h5")),
    Format("Python", (".py",)),
)
_BY_EXTENSION = {extension: each for each in FORMATS for extension in each.extensions}
READABLE = [extension for extension, each in _BY_EXTENSION.items() if each.reader]
WRITABLE = sorted(extension for extension, each in _BY_EXTENSION.items() if each.writer)


def format_of(path: str | os.PathLike[str]) -> Format | None:
    return _BY_EXTENSION.get(Path(path).suffix.lower())


def listing(extensions: Iterable[str]) -> str:
    *most, last = extensions
    return f"{', '.join(most)} or {last}" if most else last


def reader_of(source: object) -> Reader:
    if isinstance(source, Path):
        found = format_of(source)
        if found is EXECUTABLE:
            raise Error(
                f"cannot read {source} as a model: it is an executable, which is for "
                "xrelay.load_executable, xrelay run and xrelay bench"
            )
        if found is PICKLED_TORCH:
            raise Error(f"cannot read {source}: it is a pickle; write a .pt2 by torch.export.save")
        if found is None or not found.reader:
            raise Error(f"cannot read {source}: the extension must be {listing(READABLE)}")
    else:
        name = type(source).__name__
        found = next((each for each in FORMATS if each.in_memory == name), None)
        if found is None:
            kinds = listing(each.in_memory for each in FORMATS if each.in_memory)
            raise Error(f"load takes a path, a {kinds}, got {name}")
    return resolve_name(f"{__package__}.{found.reader}")


def writer_of(path: Path) -> Writer:
    found = format_of(path)
    if found is None or not found.writer:
        raise Error(f"cannot write {path}: the extension must be {listing(WRITABLE)}")
    return resolve_name(f"{__package__}.{found.writer}")


def require_extension(path: str | os.PathLike[str], *allowed: Format) -> None:
    """Refuse a path, or a link to one, whose extension promises a format that is not `allowed`."""
    with accessing(path, "write"):
        target = os.path.realpath(path)
    for name in (path, target):
        found = format_of(name)
        if found is not None and found not in allowed:
            raise Error(
                f"cannot write {allowed[0].title} to {path}: {Path(name).suffix} is the extension "
                f"of {found.title}; use {allowed[0].extensions[0]}"
            )
