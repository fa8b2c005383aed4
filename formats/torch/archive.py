"""Reads a .pt2 file: a zip of JSON and raw tensors. Nothing in it is unpickled or evaluated."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim
from xrelay.dialects.dtypes import Array, numpy_dtype
from xrelay.dialects.errors import Error
from xrelay.formats.access import accessing
from xrelay.formats.importing import MALFORMED
from xrelay.formats.torch.program import (
    COMPLEX,
    Graph,
    Meta,
    Node,
    Program,
    Ref,
    leaves,
    place_of,
    split_target,
)
from xrelay.formats.torch.sizes import parse_size

_SCHEMA = 8
_STRIDED = 7
_DTYPES = {
    **dict(enumerate(("uint8", "int8", "int16", "int32", "int64", "float16", "float32"), 1)),
    **dict(enumerate(("float64", *COMPLEX, "bool", "bfloat16"), 8)),
    **dict(enumerate(("uint16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz"), 28)),
    **dict(enumerate(("float8_e5m2fnuz", "float8_e8m0fnu", "uint32", "uint64"), 32)),
}
_NUMBERS = {"sym_int_values": "int64", "sym_bool_values": "bool", "sym_float_values": "float64"}
_PLAIN = {"as_int": int, "as_float": float, "as_bool": bool, "as_string": str, "as_name": Ref}
_WRAPPERS = ("as_sym_int", "as_sym_bool", "as_sym_float", "as_optional_tensor")
_LISTS = {
    **{f"{kind}s": kind for kind in (*_PLAIN, *_WRAPPERS, "as_tensor")},
    **{"as_int_lists": "as_ints", "as_float_lists": "as_floats", "as_nested_tensors": "as_tensors"},
}
_STORED = {
    "parameter": "parameter_name",
    "buffer": "buffer_name",
    "tensor_constant": "tensor_constant_name",
}
_DAMAGE = (*MALFORMED, AttributeError, RuntimeError, EOFError, OSError, BadZipFile, zlib.error)


@contextmanager
def open_program(path: Path) -> Iterator[Program]:
    """Its constants can be read while it is open."""
    with accessing(path, "read"):
        file = path.open("rb")
    with file:
        with _reading(path):
            program = _Archive(path, ZipFile(file)).program()
        yield program


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise Error(f"{path} is damaged, or is not from torch.export.save ({cause})") from error


class _Archive:
    def __init__(self, path: Path, archive: ZipFile) -> None:
        self.path, self.archive = path, archive
        self.entries = {each.filename.partition("/")[2]: each for each in archive.infolist()}
        self.hints: dict[Dim, int] = {}
        self.storages: dict[str, bytes] = {}

    def read(self, name: str) -> bytes:
        if self.entries[name].compress_size > self.path.stat().st_size:
            raise ValueError(f"{name} is larger than the file")
        return self.archive.read(self.entries[name])

    def model_name(self) -> str:
        names = [Path(each).stem for each in self.entries if Path(each).match("models/*.json")]
        if len(names) > 1 and "model" not in names:
            raise Error(f"{self.path} holds {len(names)} programs; save one by torch.export.save")
        name = names[0] if len(names) == 1 else "model"
        pickles = ("data.pkl", f"data/weights/{name}.pt", "serialized_state_dict.pt")
        if any(Path(each.filename).match(p) for each in self.archive.infolist() for p in pickles):
            raise Error(
                f"{self.path} keeps its weights in a pickle, which could run code; "
                "write it with torch.export.save of PyTorch 2.9 or later"
            )
        return name

    def program(self) -> Program:
        name = self.model_name()
        model = json.loads(self.read(f"models/{name}.json"))
        if (version := model["schema_version"]["major"]) != _SCHEMA:
            raise Error(f"{self.path} is of schema {version}, but only schema {_SCHEMA} is known")
        if "byteorder" in self.entries and self.read("byteorder") != b"little":
            raise Error(f"{self.path} was not written on a little-endian machine")
        payloads = {
            key: (f"data/{folder}", entry)
            for folder in ("weights", "constants")
            if (config := f"data/{folder}/{name}_{folder}_config.json") in self.entries
            for key, entry in json.loads(self.read(config))["config"].items()
        }
        graph = self.graph(model["graph_module"]["graph"])
        signature, titles = model["graph_module"]["signature"], {}
        for kind, spec in map(_only_item, signature["input_specs"]):
            if kind in _STORED:
                key = str(spec["arg"]["name"])
                titles[key] = title = str(spec[_STORED[kind]])
                graph.constants[key] = partial(self.tensor, title, *payloads[title])
            elif kind not in ("user_input", "constant_input"):
                raise Error(f"{self.path} has an input of the unsupported kind '{kind}'")
        given = map(self.argument, model["graph_module"]["graph"]["inputs"])
        names = [each.name if isinstance(each, Ref) else "" for each in given]
        arguments = [name for name in names if name not in titles]
        graph.inputs = list(filter(None, arguments))
        outputs = list(zip(map(_only_item, signature["output_specs"]), graph.outputs, strict=True))
        graph.outputs = [value for (kind, _), value in outputs if kind.endswith("_output")]
        keys = {title: key for key, title in titles.items()}
        graph.updates = {
            keys[spec[_STORED[stored]]]: value
            for (kind, spec), value in outputs
            if (stored := kind.removesuffix("_mutation")) in _STORED
        }
        ranges = {
            name: (_bound(each["min_val"]), _bound(each["max_val"]))
            for name, each in model["range_constraints"].items()
        }
        guards = list(map(str, model.get("guards_code", ())))
        return Program(graph, self.hints, ranges, guards, titles, arguments)

    def tensor(self, title: str, folder: str, payload: Any) -> Array:
        """A view of the file's bytes, so that it cannot take more memory than they do."""
        with _reading(self.path):
            if payload["use_pickle"]:
                raise Error(f"'{title}' is a pickled object, and loading it could run code")
            meta, name = self.meta(payload["tensor_meta"]), f"{folder}/{payload['path_name']}"
            if name not in self.storages:
                self.storages[name] = self.read(name)
            shape: Any = meta.shape
            steps: Any = (meta.offset, *meta.strides)
            if meta.dtype in COMPLEX:
                shape, steps = (*shape, 2), (*(2 * each for each in steps), 1)
            dtype, data = numpy_dtype(COMPLEX.get(meta.dtype, meta.dtype)), self.storages[name]
            if 0 in shape:
                return np.zeros(shape, dtype)
            offset, *strides = (each * dtype.itemsize for each in steps)
            end = offset + sum((size - 1) * stride for size, stride in zip(shape, strides))
            if min(*shape, offset, *strides, 0) < 0 or end + dtype.itemsize > len(data):
                raise ValueError(f"'{title}' of shape {list(shape)} has only {len(data)} bytes")
            return np.ndarray(shape, dtype, data, offset, strides)

    def graph(self, graph: Any) -> Graph:
        metas = {name: self.meta(each) for name, each in graph["tensor_values"].items()}
        for table, dtype in _NUMBERS.items():
            metas.update(dict.fromkeys(graph.get(table, ()), Meta(dtype)))
        given = list(map(self.argument, graph["inputs"]))
        inputs = [each.name for each in given if isinstance(each, Ref)]
        for name in graph["sym_int_values"].keys() & inputs:
            metas[name] = Meta("int64", size=self.size(graph["sym_int_values"][name]))
        nodes = list(map(self.node, graph["nodes"]))
        return Graph(inputs, nodes, list(map(self.argument, graph["outputs"])), metas)

    def node(self, node: Any) -> Node:
        op, overload = split_target(node["target"])
        arguments = [(each["name"], self.argument(each["arg"])) for each in node["inputs"]]
        named = dict(arguments) if overload else {}
        args = [] if overload else [value for _, value in arguments]
        outputs = leaves(list(map(self.argument, node["outputs"])))
        results = [each.name if isinstance(each, Ref) else None for each in outputs]
        notes = node["metadata"]
        modules = notes.get("nn_module_stack", ",").rpartition(";")[2].split(",")
        name = node.get("name") or next(filter(None, results), op)
        place = place_of(name, "".join(modules[1:2]), notes.get("stack_trace", ""))
        return Node(op, overload, args, named, results, place)

    def argument(self, union: Any) -> Any:
        return self.decode(*_only_item(union))

    def decode(self, kind: str, value: Any) -> Any:
        if kind in _PLAIN:
            return _PLAIN[kind](str(value) if kind == "as_name" else value)
        if kind in _LISTS:
            return [self.decode(_LISTS[kind], each) for each in value]
        if kind in _WRAPPERS:
            return self.argument(value)
        match kind:
            case "as_tensor":
                return Ref(str(value["name"]))
            case "as_scalar_type":
                return _DTYPES[value]
            case "as_graph":
                return self.graph(value["graph"])
            case "as_complex":
                return complex(float(value["real"]), float(value["imag"]))
        return None

    def meta(self, meta: Any) -> Meta:
        if meta["layout"] != _STRIDED:
            raise Error(f"{self.path} has a tensor that is not dense")
        shape, strides = (tuple(map(self.size, meta[key])) for key in ("sizes", "strides"))
        if len(shape) != len(strides):
            raise ValueError("a tensor lacks a stride for each axis")
        return Meta(_DTYPES[meta["dtype"]], shape, strides, self.size(meta["storage_offset"]))

    def size(self, size: Any) -> Dim:
        if "as_int" in size:
            return int(size["as_int"])
        dim, hint = parse_size(size["as_expr"]["expr_str"]), size["as_expr"].get("hint")
        if hint and dim not in self.hints and not dims.is_opaque(dim):
            self.hints[dim] = int(hint["as_int"])
        return dim


def _only_item(union: Any) -> tuple[str, Any]:
    (item,) = union.items()
    return item


def _bound(number: Any) -> int | None:
    return None if number is None else int(number)
