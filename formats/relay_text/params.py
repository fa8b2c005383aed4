"""TVM's binary tensors: the records in a text's metadata, and `.params` files of named records."""

import math
import struct
from os import PathLike
from pathlib import Path

import numpy as np

from xrelay.dialects.dtypes import Array, numpy_dtype
from xrelay.dialects.errors import Error
from xrelay.formats.atomic import read_bytes

TENSOR_MAGIC = 0xDD5E40F096B4A13F
PARAMS_MAGIC = 0xF7E58D4F05049CB7
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat"}
_BOOLS = {(1, 1), (6, 8)}
MAX_RANK = 64


class _Cursor:
    """Reads from the front of some bytes. No stated length is trusted, and nothing is copied."""

    def __init__(self, data: bytes) -> None:
        self.rest = memoryview(data)

    def take(self, count: int) -> memoryview:
        if not 0 <= count <= len(self.rest):
            raise Error("the data ends too early")
        taken, self.rest = self.rest[:count], self.rest[count:]
        return taken

    def unpack(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(f"<{layout}", self.take(struct.calcsize(f"<{layout}")))

    def count(self) -> int:
        return self.unpack("Q")[0]

    def tensor(self) -> Array:
        magic, _, _, _, rank, code, bits, lanes = self.unpack("QQiiiBBH")
        if magic != TENSOR_MAGIC or not 0 <= rank <= MAX_RANK:
            raise Error("it is not a TVM tensor record")
        is_bool = (code, bits) in _BOOLS
        if lanes != 1 or not (is_bool or (code in _KINDS and bits >= 8)):
            raise Error(f"its dtype (code {code}, {bits} bits, {lanes} lanes) is not supported")
        dtype = numpy_dtype("uint8" if is_bool else f"{_KINDS[code]}{bits}")
        shape, size = self.unpack(f"{rank}q"), self.count()
        possible = all(dim >= 0 for dim in shape) and math.prod(filter(None, shape)) < 2**59
        if not possible or size != math.prod(shape) * dtype.itemsize:
            raise Error(f"its {size} bytes do not fit the shape {list(shape)}")
        array = np.frombuffer(self.take(size), dtype).reshape(shape)
        return np.asarray(array != 0) if is_bool else np.require(array, requirements="A")


def read_tensor(record: bytes) -> Array:
    return _Cursor(record).tensor()


def read_params(path: str | PathLike[str]) -> dict[str, Array]:
    """The arrays in a file that `relay.save_param_dict` wrote."""
    cursor, place = _Cursor(read_bytes(Path(path))), str(path)
    try:
        if len(cursor.rest) < 16 or cursor.unpack("QQ")[0] != PARAMS_MAGIC:
            raise Error("it is not a TVM .params file")
        names = [str(cursor.take(cursor.count()), "utf-8") for _ in range(cursor.count())]
        if (count := cursor.count()) != len(names):
            raise Error(f"it has {len(names)} names, but {count} tensors")
        arrays = {}
        for name in names:
            place = f"{path}: tensor {name!r}"
            if name in arrays:
                raise Error("the name appears twice")
            arrays[name] = cursor.tensor()
        return arrays
    except UnicodeDecodeError:
        raise Error(f"{place}: a name is not valid UTF-8") from None
    except Error as error:
        raise Error(f"{place}: {error}") from None
