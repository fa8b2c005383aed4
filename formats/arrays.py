"""Named arrays in numpy's .npz files."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from xrelay.dialects.dtypes import Array
from xrelay.dialects.errors import Error
from xrelay.formats.atomic import atomic_path, read_bytes


def read_arrays(path: Path | str) -> dict[str, Array]:
    data = read_bytes(path)
    try:
        if not zipfile.is_zipfile(io.BytesIO(data)):
            raise ValueError("write it with numpy.savez(file, name=array, ...)")
        with np.load(io.BytesIO(data)) as archive:
            return {name: np.asarray(archive[name]) for name in archive.files}
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise Error(f"{path} is not a readable .npz file: {error}") from None


def write_arrays(path: Path | str, arrays: Mapping[str, Array]) -> None:
    """Unlike `numpy.savez`, this takes any name, and never pickles."""
    with atomic_path(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, _storable(array), allow_pickle=False)


def _storable(array: Array) -> Array:
    """The format has no objects and none of ml_dtypes' types, which widen without loss."""
    if array.dtype == object:
        return array.astype(str)
    if array.dtype.isbuiltin == 2:
        return array.astype(np.int8 if "int" in array.dtype.name else np.float32)
    return array
