"""ONNX's element types, and its tensors as numpy arrays."""

import math
from functools import cache
from pathlib import Path

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from xrelay.dialects.dtypes import Array, bit_width, dtype_name, numpy_dtype
from xrelay.dialects.errors import Error
from xrelay.formats.atomic import protect
from xrelay.formats.onnx.memory import Blocks

LARGEST_SPARSE = 2**28
"""The most elements of a sparse tensor, whose dense form the file's size does not bound."""


@cache
def element_dtype(code: int) -> str:
    """Our name for one of ONNX's element types."""
    try:
        return dtype_name(helper.tensor_dtype_to_np_dtype(code))
    except (KeyError, TypeError):
        raise Error(f"{code} is not an element type") from None


def element_code(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(numpy_dtype(dtype))


class TensorReader:
    """Reads the tensors of one model, whose external data must lie under the folder of its file.

    If that file is a link, the data may lie beside either end of it, as in Hugging Face's cache.
    Data is read and not mapped, so that nothing done to its file can reach the module.
    """

    def __init__(self, model: Path | None = None) -> None:
        self._folders = (model.resolve().parent, model.parent.resolve()) if model else ()
        self._files: dict[str, Path] = {}
        self._parts: dict[tuple[str, int, int], Array] = {}
        self._blocks = Blocks()

    def __call__(self, tensor: TensorProto, raw: Array | None = None) -> Array:
        """`raw` are the tensor's bytes, if they were taken out of the message."""
        try:
            return self._read(tensor, raw)
        except (Error, ValueError, TypeError, OverflowError) as error:
            raise Error(f"tensor '{tensor.name}': {error}") from None

    def _read(self, tensor: TensorProto, raw: Array | None) -> Array:
        dtype, shape = element_dtype(tensor.data_type), tuple(tensor.dims[:])
        if min(shape, default=0) < 0:
            raise Error(f"the shape {list(shape)} has a negative dim")
        count = math.prod(shape)
        bits = bit_width(dtype)
        length = -(-count * bits // 8)
        if tensor.data_location == TensorProto.EXTERNAL:
            raw = self._external(tensor, length)
        elif raw is None and tensor.HasField("raw_data"):
            raw = np.frombuffer(tensor.raw_data, np.uint8)
        if raw is None or dtype == "string":
            field = getattr(tensor, helper.tensor_dtype_to_field(tensor.data_type))
            if count > 4 * len(field):
                raise Error(f"the shape {list(shape)} needs {count} elements, got {len(field)}")
            return numpy_helper.to_array(tensor)
        if len(raw) != length:
            raise Error(f"{dtype}{list(shape)} needs {length} bytes, got {len(raw)}")
        if bits < 8:
            packed = TensorProto(data_type=tensor.data_type, dims=shape, raw_data=raw.tobytes())
            return numpy_helper.to_array(packed)
        array = raw.view(numpy_dtype(dtype)).reshape(shape)
        return array if array.flags.aligned else array.copy()

    def _external(self, tensor: TensorProto, expected: int) -> Array:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        offset, length = int(entries.get("offset") or 0), int(entries.get("length") or expected)
        if (part := (location, offset, length)) not in self._parts:
            try:
                self._parts[part] = self._read_part(*part)
            except (OSError, RuntimeError) as error:
                raise Error(f"cannot read its data file '{location}': {error}") from None
        return self._parts[part]

    def _read_part(self, location: str, offset: int, length: int) -> Array:
        if location not in self._files:
            self._files[location] = self._find(location)
        path = self._files[location]
        size = path.stat().st_size
        if not 0 <= offset <= offset + length <= size:
            raise Error(f"'{location}' has {size} bytes, so no {length} at offset {offset}")
        array = self._blocks.take(length, size - offset)
        with path.open("rb") as file:
            file.seek(offset)
            return array[: file.readinto(array.data)]

    def _find(self, location: str) -> Path:
        if not self._folders:
            raise Error(f"its data is in the file '{location}', so load the model by its path")
        relative = Path(location)
        paths = [(folder / relative).resolve() for folder in self._folders]
        path = next((each for each in paths if each.is_file()), paths[0])
        inside = any(map(path.is_relative_to, self._folders))
        if relative.is_absolute() or ".." in relative.parts or not inside:
            raise Error(f"its data file '{location}' is outside the model's folder")
        if not path.is_file():
            raise Error(f"its data file '{location}' is missing")
        protect(path)
        return path

    def densify(self, sparse: SparseTensorProto) -> Array:
        values, indices, shape = self(sparse.values), self(sparse.indices), tuple(sparse.dims)
        try:
            if math.prod(shape) > LARGEST_SPARSE:
                raise ValueError(f"the shape {list(shape)} is too large")
            is_text = values.dtype == object
            dense = np.full(shape, "", object) if is_text else np.zeros(shape, values.dtype)
            places = indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), shape)
            np.put(dense, places, values)
        except (ValueError, TypeError, IndexError) as error:
            raise Error(f"sparse tensor '{sparse.values.name}': {error}") from None
        return dense
