"""The arrays of int64 that generated code and its callers share."""

from enum import IntEnum


class Given(IntEnum):
    """The start of a plan's sizes, which the caller fills in.

    After the address of each memory come the dims, and then each axis of each input.
    """

    REPORTED = 0
    """Two numbers from a kernel that failed, for its message."""
    THREADS = 2
    CODE = 3
    MEMORIES = 4


class Header(IntEnum):
    """The start of a table. Its rows follow."""

    LENGTH = 0
    ARRAYS = 1
    """How many a call passes: the workspace, the inputs and the outputs."""
    WORKSPACE_BYTES = 2
    SCRATCH_START = 3
    SCRATCH_BYTES = 4
    """The bytes that each thread has to itself."""
    CLOCK = 5
    """0, or the address of a counter of ticks for each step, and of one for all other rows."""
    START = 6
    """Where the first row to run is."""
    PAUSES = 7
    """Whether a long call pauses. One that is being timed never does."""
    COPY = 8
    """0, or the word of the workspace where a call has a copy of the table, for rows to change."""


class Row(IntEnum):
    """A step in a table."""

    CODE = 0
    TASKS = 1
    NEXT = 2
    """Where the row to run after this one is."""
    MESSAGES = 3
    """How many of the image's messages come before this step's."""
    COUNTER = 4
    """Which of the clock's counters is this step's."""
    ARGUMENTS = 5


class Frame(IntEnum):
    """The first words of the workspace, where the data decides sizes or which rows run.

    If a call pauses and needs more bytes than its capacity, the host must move the contents to a
    larger workspace, and say so here, before it carries on.
    """

    CAPACITY = 3
    NEEDED = 4
    VARIABLES = 5
    """Dims, and the places of memory whose size they decide. All start as 0."""


class Base(IntEnum):
    """The words of a call in progress. An address is one of those from `ZERO` on, plus bytes."""

    SCRATCH = -4
    FAILED = -3
    """0, or the number from 1 of the cause that a kernel found, or -1 to pause and try again."""
    REPORTED = -2
    ZERO = 0
    WORKSPACE = 1
    PASSED = 2


class Status(IntEnum):
    """What running a table returns. Any other number is the row before which it paused."""

    DONE = 0
    FAILED = 1
    """The workspace then starts with the message's number from 1, and the two reported numbers."""


class Shared(IntEnum):
    """The words of a pool. Those that different threads write are far apart."""

    THREADS = 0
    NAP_LOCK = 1
    FIRST_ITEM = 2
    """The bytes from the start of a Python tuple to its items."""
    ARRAY_DATA = 3
    """The bytes from the start of a numpy array to the address of its data."""
    CLOSING = 4
    """Once it is set, a worker that is woken ends."""
    BUSY = 16
    DONE = 48
    """How many tasks the workers have ever finished."""
    SEATS = 64


class Seat(IntEnum):
    """The words of a pool that belong to one thread."""

    RANGE = 0
    """The next task in the low half, and the end in the high half."""
    ASLEEP = 1
    LOCK = 2
    NUMBER = 3
    STEP = 4
    """The step of the range. It shares a cache line with that, as do the next two words."""
    BASES = 5
    SCRATCH_BYTES = 6
    SIZE = 16


WAIT, WAKE = "xrelay_wait", "xrelay_wake"
"""All that generated code asks of the system for its threads. The host supplies both.

`xrelay_wait(lock, int64 microseconds, int32 0)` takes a lock, or gives up after that time unless it
is negative. `xrelay_wake(lock)` releases one. The host also makes the locks, held, and the threads.
"""
