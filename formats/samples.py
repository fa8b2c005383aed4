"""Samples of a model's inputs, read one at a time from .npz and .npy files."""

import io
import math
import os
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np

from xrelay.dialects.dims import Shape
from xrelay.dialects.dtypes import Array
from xrelay.dialects.errors import Error
from xrelay.formats import registry
from xrelay.formats.access import accessing
from xrelay.formats.arrays import as_inputs, reading_arrays
from xrelay.runtime.arguments import Signature


def sample_files(path: Path) -> list[Path]:
    """The file itself, or the files of arrays in the folder."""
    if not os.path.isdir(path):
        return [path]
    kinds = (registry.ARRAYS, registry.ARRAY)
    files = sorted(each for each in path.glob("[!.]*") if registry.format_of(each) in kinds)
    if not files:
        raise Error(f"the folder {path} has no .npz or .npy file")
    return files


def read_samples(path: Path, signature: Signature) -> Iterator[dict[str, Array]]:
    """The samples that lie along axis 0 of a file's arrays. An array of just one serves for all."""
    shapes = {n: getattr(t, "shape", ()) for n, t in zip(signature.names, signature.types)}
    shapes = {f"arr_{index}": shape for index, shape in enumerate(shapes.values())} | shapes
    with reading_arrays(path), accessing(path, "read"), ExitStack() as stack:
        if zipfile.is_zipfile(path):
            archive = stack.enter_context(zipfile.ZipFile(path))
            streams = {name: stack.enter_context(archive.open(name)) for name in archive.namelist()}
        else:
            streams = {"arr_0": stack.enter_context(path.open("rb"))}
        named = {name.removesuffix(".npy"): stream for name, stream in streams.items()}
        arrays = {name: _Stored(stream, shapes.get(name)) for name, stream in named.items()}
        counts = {name: each.count for name, each in arrays.items() if each.count != 1}
        if len(set(counts.values())) > 1:
            listing = ", ".join(f"{count} of '{name}'" for name, count in counts.items())
            raise Error(f"{path}: the inputs have different numbers of samples: {listing}")
        single = {name: each.take() for name, each in arrays.items() if name not in counts}
        for _ in range(max(counts.values(), default=1)):
            yield as_inputs(
                path, single | {name: arrays[name].take() for name in counts}, signature
            )


class _Stored:
    """An array in the .npy format, cut into samples for an input of shape `expected`."""

    def __init__(self, stream: IO[bytes], expected: Shape | None) -> None:
        npy = np.lib.format
        is_first_version = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, by_column, self._dtype = read_header(stream)
        self._stream, self._left = stream, math.prod(shape)
        if by_column:  # no sample is in one piece
            columns = np.frombuffer(stream.read(), self._dtype).reshape(shape, order="F")
            self._stream = io.BytesIO(columns.tobytes())
        self.count, self._shape = _cut(shape, expected)

    def take(self) -> Array:
        """The last batch repeats its samples, if they are too few."""
        count = min(math.prod(self._shape), self._left)
        self._left -= count
        data = np.frombuffer(self._stream.read(count * self._dtype.itemsize), self._dtype, count)
        return np.resize(data, self._shape)


def _cut(shape: tuple[int, ...], expected: Shape | None) -> tuple[int, tuple[int, ...]]:
    """The number of samples, and the shape of each."""
    if expected is None or len(shape) == len(expected) == 0:
        return 1, shape
    if len(shape) < len(expected):
        return 1, (1, *shape)
    if len(shape) > len(expected):
        return shape[0], shape[1:]
    batch = expected[0] if isinstance(expected[0], int) and expected[0] else 1
    return (-(-shape[0] // batch), (batch, *shape[1:])) if not 0 < shape[0] < batch else (1, shape)
