"""A compiled region as plain data, which holds no address of any process."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from xrelay.dialects.dtypes import Array
from xrelay.dialects.errors import Error
from xrelay.targets.native.run.machine_code import LinkedCode

VERSION = 1
"""The version of all that an image and its loader agree on: this file and `table.py`."""
SIZING = "sizing"
"""The name of the sizing function in an image's code."""


class Outline(NamedTuple):
    """What a caller must know. A *place* is an index into the sizes."""

    architecture: str
    cpu: str
    extensions: Sequence[str]
    dims: Sequence[str]
    inputs: Sequence[tuple[str, str, Sequence[int | str]]]
    """The name, dtype and shape of each."""
    outputs: Sequence[tuple[str, str, Sequence[int | str]]]
    result_places: Sequence[Sequence[int]]
    """The place of each axis of each output."""
    size_count: int
    messages: Sequence[Sequence[str | int]]
    """Each is text, and places whose sizes are filled in."""
    steps: Sequence[tuple[str, int]]
    """The label of each, and the place of its FLOPs."""
    grows: bool = False
    """Whether a call may ask for a larger workspace: see `table.Frame`."""
    decided: Sequence[tuple[int, int]] = ()
    """The outputs whose shapes the data decides. They are left in the workspace, and for each the
    pair is its number and the word of the workspace that has its offset, before its shape."""


class Image(NamedTuple):
    outline: Outline
    code: LinkedCode
    """The kernels, the choosers and the sizing function."""
    runner: LinkedCode
    """The code of the thread pool."""
    table: Array
    patches: Array
    """Pairs of int32: a word of the table, and the place of the size that is added to it."""
    memories: Sequence[Array]
    """The bytes of the weights."""

    def buffers(self) -> dict[str, Array]:
        head = {
            "version": VERSION,
            "outline": self.outline._asdict(),
            "code": self.code[1:],
            "runner": self.runner[1:],
            "memories": len(self.memories),
        }
        texts = {"head": json.dumps(head).encode(), "code": self.code[0], "runner": self.runner[0]}
        return {
            **{name: np.frombuffer(text, np.uint8) for name, text in texts.items()},
            "table": self.table.view(np.uint8),
            "patches": self.patches.reshape(-1).view(np.uint8),
            **{f"memory{index}": memory for index, memory in enumerate(self.memories)},
        }

    @staticmethod
    def of(buffers: Mapping[str, Array]) -> "Image":
        """The inverse of `buffers`. The weights stay where they are."""
        head = json.loads(buffers["head"].tobytes())
        if head["version"] != VERSION:
            raise Error(
                f"its native code has version {head['version']}, but this xrelay runs "
                f"version {VERSION}; build it again"
            )
        return Image(
            Outline(**head["outline"]),
            LinkedCode(buffers["code"].tobytes(), *head["code"]),
            LinkedCode(buffers["runner"].tobytes(), *head["runner"]),
            buffers["table"].view(np.int64),
            buffers["patches"].view(np.int32).reshape(-1, 2),
            [buffers[f"memory{index}"] for index in range(head["memories"])],
        )
