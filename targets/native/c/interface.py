"""What generated code and `templates/model.h` agree on. Every field is a word of 8 bytes."""

from enum import IntEnum

MOST_AXES = 12
MESSAGE_BYTES = 1024
ALIGNMENT = 64
"""The weights and a workspace start at a multiple of so many bytes."""


class Fault(IntEnum):
    """What a function returns, unless it returns 0."""

    ARGUMENT = 1
    DIMS = 2
    DATA = 3
    WORKSPACE = 4
    WEIGHTS = 5
    PROCESSOR = 6
    SYSTEM = 7
    REGION = 8


class TensorField(IntEnum):
    """`xrelay_tensor`."""

    DATA = 0
    BYTES = 1
    NAME = 2
    DTYPE = 3
    RANK = 4
    SHAPE = 5


TENSOR_WORDS = TensorField.SHAPE + MOST_AXES


class ErrorField(IntEnum):
    """`xrelay_error`."""

    WORKSPACE_BYTES = 0
    MESSAGE = 1


class ModelField(IntEnum):
    """A loaded model, which is opaque to C."""

    WEIGHTS = 0
    CONTEXT = 1
    THREADS = 2
    STARTED = 3
    """How many workers there are to stop."""
    POOL = 16
