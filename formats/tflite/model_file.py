"""Reads a model's flatbuffer into plain records, through the published schema."""

import struct
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from xrelay.dialects.dtypes import Array
from xrelay.dialects.errors import Error
from xrelay.formats.atomic import read_bytes
from xrelay.formats.importing import MALFORMED

try:
    import tflite
    from flatbuffers import number_types
    from flatbuffers.table import Table
except ImportError:
    raise Error("reading TFLite needs its schema: pip install 'xrelay[tflite]'") from None

DAMAGE = (*MALFORMED, AttributeError, struct.error)
"""What reading a flatbuffer raises where an offset or a length is wrong."""


def _names(enumeration: Any) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if isinstance(code, int)}


_OPERATORS = _names(tflite.BuiltinOperator)
_OPTIONS, _MORE_OPTIONS = _names(tflite.BuiltinOptions), _names(tflite.BuiltinOptions2)
_DTYPES = {code: name.lower() for code, name in _names(tflite.TensorType).items()}
_DTYPES |= {19: "int2", 20: "uint4", 21: "float8_e4m3fn", 22: "float8_e5m2"}  # newer than `tflite`
_BLOCKWISE = 2
_INDEX_VECTORS = _names(tflite.SparseIndexVector)


class Scales(NamedTuple):
    scale: Array
    zero_point: Array
    axis: int


class Blocks(NamedTuple):
    """Other tensors hold a scale, and perhaps a zero point, for each block of the last axis."""

    scales: int
    zero_points: int
    size: int


class Level(NamedTuple):
    """One axis of a sparse tensor: dense with a `size`, or else compressed."""

    size: int
    segments: Array | None
    indices: Array | None


class Sparsity(NamedTuple):
    order: list[int]
    block_map: list[int]
    levels: list[Level]


class Tensor(NamedTuple):
    name: str
    dtype: str
    shape: list[int]
    signature: list[int]
    """The shape, with -1 for each dim that may change."""
    data: Array
    """Its bytes, of which a tensor that is computed has none."""
    quantization: Scales | Blocks | None
    sparsity: Sparsity | None
    is_variable: bool


class Operator(NamedTuple):
    kind: str
    """The builtin's name, or the custom one."""
    name: str
    """An operator has no name of its own, so it goes by its first output. That may list all the
    source ops that were fused into it, of which the first will do."""
    inputs: list[int]
    """Positions among the subgraph's tensors. An omitted input is -1."""
    outputs: list[int]
    intermediates: list[int]
    options: Mapping[str, Any]
    """By the names of the schema's accessors, such as `StrideW`."""
    custom_options: bytes


class Subgraph(NamedTuple):
    number: int
    tensors: list[Tensor]
    operators: list[Operator]
    inputs: list[int]
    outputs: list[int]


class Entry(NamedTuple):
    """A signature: a subgraph, with other names for its inputs and outputs."""

    subgraph: int
    inputs: list[tuple[int, str]]
    outputs: list[tuple[int, str]]


class ModelFile:
    """Subgraphs are read when they are asked for. Large constants are views of the file's bytes."""

    def __init__(self, path: Path) -> None:
        self._bytes = read_bytes(path)
        if self._bytes[4:8] != b"TFL3":
            raise Error(f"{path} is not a TFLite model")
        self._model: Any = tflite.Model.GetRootAs(self._bytes)
        self._kinds = list(map(_kind, _items(self._model, "OperatorCodes")))
        self._subgraphs: dict[int, Subgraph] = {}
        self.signatures = {
            _text(each.SignatureKey()): Entry(
                each.SubgraphIndex(), _aliases(each, "Inputs"), _aliases(each, "Outputs")
            )
            for each in _items(self._model, "SignatureDefs")
        }

    def subgraph(self, number: int) -> Subgraph:
        if number not in self._subgraphs:
            table = _item(self._model, "Subgraphs", number)
            tensors = [self._tensor(*each) for each in enumerate(_items(table, "Tensors"))]
            operators = [self._operator(each, tensors) for each in _items(table, "Operators")]
            inputs, outputs = (_positions(table, each, tensors) for each in ("Inputs", "Outputs"))
            self._subgraphs[number] = Subgraph(number, tensors, operators, inputs, outputs)
        return self._subgraphs[number]

    def _tensor(self, position: int, table: Any) -> Tensor:
        name, shape = _text(table.Name()) or f"tensor_{position}", _vector(table, "Shape").tolist()
        signature = _vector(table, "ShapeSignature").tolist()
        sparse, dtype = table.Sparsity(), _DTYPES.get(table.Type(), f"type {table.Type()}")
        return Tensor(
            name,
            dtype,
            shape,
            signature if len(signature) == len(shape) else shape,
            self._buffer(table.Buffer()),
            _quantization(table.Quantization(), name),
            sparse and _sparsity(sparse),
            table.IsVariable(),
        )

    def _buffer(self, number: int) -> Array:
        if number == 0:  # the empty one
            return np.empty(0, np.uint8)
        table = _item(self._model, "Buffers", number)
        if table.Offset() > 1:  # past 2 GB, the data follows the flatbuffer
            return np.frombuffer(self._bytes, np.uint8, table.Size(), table.Offset())
        return _vector(table, "Data").view(np.uint8)

    def _operator(self, table: Any, tensors: list[Tensor]) -> Operator:
        kind, outputs = self._kinds[table.OpcodeIndex()], _positions(table, "Outputs", tensors)
        options = _options(_OPTIONS.get(table.BuiltinOptionsType()), table.BuiltinOptions())
        more = _options(_MORE_OPTIONS.get(table.BuiltinOptions2Type()), table.BuiltinOptions2())
        start, custom = table.LargeCustomOptionsOffset(), _vector(table, "CustomOptions").tobytes()
        if start > 1:
            custom = self._bytes[start : start + table.LargeCustomOptionsSize()]
        name = tensors[outputs[0]].name.partition(";")[0] if outputs else ""
        inputs = _positions(table, "Inputs", tensors, least=-1)
        intermediates = _positions(table, "Intermediates", tensors)
        return Operator(kind, name or kind, inputs, outputs, intermediates, options | more, custom)


def _text(data: bytes | None) -> str:
    return (data or b"").decode(errors="replace")


def _items(table: Any, field: str) -> Iterator[Any]:
    return map(getattr(table, field), range(getattr(table, f"{field}Length")()))


def _item(table: Any, field: str, index: int) -> Any:
    if not 0 <= index < getattr(table, f"{field}Length")():
        raise ValueError(f"there is no entry {index} in its {field.lower()}")
    return getattr(table, field)(index)


def _vector(table: Any, field: str) -> Array:
    found = getattr(table, f"{field}AsNumpy")()
    return found if isinstance(found, np.ndarray) else np.empty(0, np.int32)


def _positions(table: Any, field: str, tensors: list[Tensor], least: int = 0) -> list[int]:
    positions = _vector(table, field).tolist()
    if wrong := [each for each in positions if not least <= each < len(tensors)]:
        raise ValueError(f"there is no tensor {wrong[0]}")
    return positions


def _kind(code: Any) -> str:
    number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
    name = _OPERATORS.get(number, f"builtin {number}")
    return _text(code.CustomCode()) if name == "CUSTOM" else name


def _aliases(signature: Any, field: str) -> list[tuple[int, str]]:
    return [(each.TensorIndex(), _text(each.Name())) for each in _items(signature, field)]


def _as(kind: str, table: Table) -> Any:
    """A member of a union, as its own class."""
    typed = getattr(tflite, kind)()
    typed.Init(table.Bytes, table.Pos)
    return typed


def _options(kind: str | None, table: Table | None) -> dict[str, Any]:
    if table is None or kind in (None, "NONE"):
        return {}
    typed = _as(kind, table)
    return {name: read(typed) for name, read in _fields(type(typed)).items()}


@cache
def _fields(kind: type) -> dict[str, Callable[[Any], Any]]:
    """How to read each number, string and vector of numbers in a table of options."""
    accessors = vars(kind)
    fields: dict[str, Callable[[Any], Any]] = {}
    for name, accessor in accessors.items():
        if f"{name}AsNumpy" in accessors:
            fields[name] = lambda table, name=name: _vector(table, name).tolist()
        elif name[0].isupper() and callable(accessor) and accessor.__code__.co_argcount == 1:
            fields[name] = accessor
    return fields


def _quantization(table: Any, name: str) -> Scales | Blocks | None:
    if table is None:
        return None
    if table.DetailsType() == _BLOCKWISE:  # newer than `tflite`, so read by the fields' slots
        details, int32 = table.Details(), number_types.Int32Flags
        return Blocks(*(details.GetSlot(slot, 0, int32) for slot in (4, 6, 8)))
    if table.DetailsType():
        raise Error(f"tensor '{name}' has a kind of quantisation that is not supported")
    scale, zero_point = _vector(table, "Scale"), _vector(table, "ZeroPoint")
    has_scale = scale.view(np.int32).any()
    return Scales(scale, zero_point, table.QuantizedDimension()) if has_scale else None


def _sparsity(table: Any) -> Sparsity:
    def indices(kind: int, vector: Table) -> Array:
        return _vector(_as(_INDEX_VECTORS[kind], vector), "Values").astype(np.int64)

    levels = [
        Level(each.DenseSize(), None, None)
        if each.Format() == tflite.DimensionType.DENSE
        else Level(
            0,
            indices(each.ArraySegmentsType(), each.ArraySegments()),
            indices(each.ArrayIndicesType(), each.ArrayIndices()),
        )
        for each in _items(table, "DimMetadata")
    ]
    order, block_map = (_vector(table, each).tolist() for each in ("TraversalOrder", "BlockMap"))
    return Sparsity(order, block_map, levels)
