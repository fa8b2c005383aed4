"""The code that fills in a table, and runs it on persistent threads in one call.

The caller's thread walks the table. For a step of several tasks it deals each thread a range of
them. A thread takes tasks from the front of its own range, then from the back of the others', and
the step ends when all tasks are done. So nobody waits for a thread that is asleep or descheduled.
A worker spins for a moment after its last task, then sleeps on a lock. While another call has the
workers, a step runs on its caller's thread alone.

Python runs signal handlers only between its own instructions. So a long call pauses between two
steps every few hundredths of a second, and its caller carries on unless a handler raises.
"""

from xrelay.targets.native.llvm.atomics import fence, publish, read, replace, spin_hint, update
from xrelay.targets.native.llvm.code import Code
from xrelay.targets.native.llvm.cpu import Cpu
from xrelay.targets.native.llvm.values import Int, Pointer, Value
from xrelay.targets.native.run.table import (
    WAIT,
    WAKE,
    Base,
    Frame,
    Header,
    Row,
    Seat,
    Shared,
    Status,
)

_SPINS = 1 << 14
"""Polls before a waiting thread gives up its processor: some hundreds of microseconds."""
_NAP_MICROSECONDS = 20
_REACH = 8
"""The ranges that a worker takes from, with its own. The caller takes from all."""
_LOW_HALF = (1 << 32) - 1


def runner_functions(cpu: Cpu) -> dict[str, Code]:
    """By the names that they call each other by. All but `run_tuple` serve any host."""
    return {
        "prepare": _prepare(Code(cpu, "int64", "pointer", "pointer", "pointer", "int64")),
        "run": _run(Code(cpu, "pointer", "pointer", "pointer")),
        "run_tuple": _run_tuple(Code(cpu, "pointer", "pointer", "pointer")),
        "worker": _worker(Code(cpu, "pointer")),
    }


def _wait(lock: Pointer, microseconds: int = -1) -> None:
    lock.code.call_void(WAIT, lock.load(), microseconds, lock.code.constant(0, "int32"))


def _seat(pool: Pointer, number: Int) -> Pointer:
    return pool + (number * Seat.SIZE.value + Shared.SEATS.value)


def _has_tasks(span: Value) -> Value:
    return (span & _LOW_HALF) < (span >> 32)


def _run_task(step: Pointer, bases: Pointer, task: Value, scratch_offset: Int) -> None:
    scratch = step.code.pointer((bases + Base.SCRATCH.value).load() + scratch_offset, "int8")
    step.code.call(step.load(), bases, step + Row.ARGUMENTS, task, scratch)


def _work(code: Code, seat: Pointer, me: Int, own: Value) -> Value:
    """Run a seat's tasks until none is left, and count them.

    The step cannot change while one that we took is not counted as done.
    """
    finished = code.variable(0)
    with code.forever() as emptied:
        span = read(seat + Seat.RANGE)
        with code.when(~_has_tasks(span)):
            code.jump(emptied)
        with code.when(replace(seat + Seat.RANGE, span, span + own.select(1, -(1 << 32)))):
            step = code.pointer((seat + Seat.STEP).load(), "int64")
            bases = code.pointer((seat + Seat.BASES).load(), "int64")
            task = own.select(span & _LOW_HALF, (span >> 32) - 1)
            _run_task(step, bases, task, (seat + Seat.SCRATCH_BYTES).load() * me)
            finished.value += 1
    return finished.value


def _worker(code: Code) -> Code:
    """The life of a worker, whose parameter is its seat."""
    seat = Pointer(code.parameters[0], "int64")
    me = (seat + Seat.NUMBER).load()
    pool = seat + (-me * Seat.SIZE.value - Shared.SEATS.value)
    with code.forever():
        with code.block() as called:
            with code.loop(0, _SPINS):
                with code.when(_has_tasks(read(seat + Seat.RANGE))):
                    code.jump(called)
                spin_hint(code)
            # A caller that clears the flag releases the lock. If we clear it first, we stay awake.
            update(seat + Seat.ASLEEP, "xchg", 1)
            with code.when(_has_tasks(read(seat + Seat.RANGE))):  # noqa: SIM117
                with code.when(update(seat + Seat.ASLEEP, "xchg", 0).equals(1)):
                    code.jump(called)
            _wait(seat + Seat.LOCK)
            with code.when(read(pool + Shared.CLOSING).differs(0)):
                code.leave()
        threads = (pool + Shared.THREADS).load()
        with code.loop(0, threads.at_most(_REACH)) as distance:
            finished = _work(code, _seat(pool, (distance + me) % threads), me, distance.equals(0))
            with code.when(finished > 0):
                update(pool + Shared.DONE, "add", finished)
    return code


def _deal(code: Code, pool: Pointer, step: Pointer, bases: Pointer, scratch_bytes: Value) -> None:
    """By plain stores, so that the misses on the seats overlap."""
    threads, tasks = (pool + Shared.THREADS).load(), (step + Row.TASKS).load()
    with code.loop(0, threads) as number:
        seat = _seat(pool, number)
        first, end = ((tasks * n + threads - 1) // threads for n in (number, number + 1))
        with code.when(first < end):
            (seat + Seat.STEP).store(step.as_integer())
            (seat + Seat.BASES).store(bases.as_integer())
            (seat + Seat.SCRATCH_BYTES).store(scratch_bytes)
            publish(seat + Seat.RANGE, first | (end << 32))
    fence(code)  # a worker that dozes off now sees its range, or we see its flag
    with code.loop(1, threads) as number:
        seat = _seat(pool, number)
        is_needed = read(seat + Seat.ASLEEP).equals(1) & _has_tasks(read(seat + Seat.RANGE))
        with code.when(is_needed), code.when(update(seat + Seat.ASLEEP, "xchg", 0).equals(1)):
            code.call_void(WAKE, (seat + Seat.LOCK).load())


def _share(code: Code, pool: Pointer, step: Pointer, bases: Pointer, scratch_bytes: Value) -> None:
    """Each cache line that passes between cores delays the step, so few do."""
    goal = code.variable(read(pool + Shared.DONE) + (step + Row.TASKS).load())
    _deal(code, pool, step, bases, scratch_bytes)
    with code.block() as done:

        def leave_if_done() -> None:
            with code.when(read(pool + Shared.DONE).equals(goal.value)):
                code.jump(done)

        with code.loop(0, (pool + Shared.THREADS).load()) as number:
            goal.value -= _work(code, _seat(pool, number), 0, number.equals(0))
            leave_if_done()
        with code.forever():
            with code.loop(0, _SPINS):
                leave_if_done()
                spin_hint(code)
            _wait(pool + Shared.NAP_LOCK, _NAP_MICROSECONDS)


def _ticks(code: Code) -> Value:
    return code.call("llvm.readcyclecounter")


def _ticks_between_pauses(code: Code) -> int:
    """x86 counts some billions in a second, and AArch64 from 24 million to a billion."""
    return 1 << 27 if code.cpu.is_x86 else 1 << 22


def _prepare(code: Code) -> Code:
    """Takes the sizing function, the sizes, a copy of the table, the patches and their count.

    Returns what the sizing function does. If that is 0, the table is ready to run.
    """
    sizing, sizes, table, patches, count = code.parameters
    refused = code.call(sizing, sizes)
    with code.loop(0, count) as index:
        pair = Pointer(patches, "int32") + index * 2
        word, place = ((pair + at).load().cast("int64") for at in (0, 1))
        target = Pointer(table, "int64") + word
        target.store(target.load() + (Pointer(sizes, "int64") + place).load())
    code.leave(refused)
    return code


def _words(code: Code, count: Value) -> Pointer:
    return Pointer(code.assign("pointer", 1, f"alloca i64, {count}"), "int64")


def _run_tuple(code: Code) -> Code:
    """`run` for a Python tuple of arrays, whose addresses it reads from the objects."""
    pool, table, arrays = (Pointer(each, "int64") for each in code.parameters)
    count = (table + Header.ARRAYS).load()
    items = (arrays.view("int8") + (pool + Shared.FIRST_ITEM).load()).view("int64")
    addresses = _words(code, count)
    with code.loop(0, count) as index:
        data = (items + index).load() + (pool + Shared.ARRAY_DATA).load()
        (addresses + index).store(code.pointer(data, "int64").load())
    code.leave(code.call("run", pool, table, addresses))
    return code


def _run(code: Code) -> Code:
    """Takes the pool, a table, and the addresses of the call's arrays. Returns a `Status`."""
    pool, table, addresses = (Pointer(each, "int64") for each in code.parameters)
    count = (table + Header.ARRAYS).load()
    bases = _words(code, count + (Base.WORKSPACE - Base.SCRATCH)) + -Base.SCRATCH
    (bases + Base.SCRATCH.value).store(code.constant(0, lanes=Base.WORKSPACE - Base.SCRATCH))
    with code.loop(0, count) as index:
        (bases + (index + Base.WORKSPACE.value)).store((addresses + index).load())
    position, clock = code.variable((table + Header.START).load()), (table + Header.CLOCK).load()
    rows, began = _own_rows(code, table, addresses.load()), _ticks(code)
    with code.forever():
        with code.when(position.value >= (table + Header.LENGTH).load()):
            code.leave(Status.DONE.value)
        step, start = rows + position.value, _ticks(code)
        is_due = (start - began >= _ticks_between_pauses(code)) & clock.equals(0)
        has_begun = position.value.differs((table + Header.START).load())
        with code.when(is_due & has_begun & (table + Header.PAUSES).load().differs(0)):
            code.leave(position.value)
        scratch = addresses.load() + (rows + Header.SCRATCH_START).load()
        with code.when((bases + Base.SCRATCH.value).load().differs(scratch)):  # workers read it
            (bases + Base.SCRATCH.value).store(scratch)
        _run_step(code, pool, step, bases, (rows + Header.SCRATCH_BYTES).load(), position.value)
        with code.when(clock.differs(0)):
            counter = code.pointer(clock, "int64") + (step + Row.COUNTER).load()
            counter.store(counter.load() + _ticks(code) - start)
        position.value = (step + Row.NEXT).load()
    return code


def _own_rows(code: Code, table: Pointer, workspace: Value) -> Pointer:
    """The table, or the call's copy of it. No row leads back to the first, so there it begins."""
    frame, place = code.pointer(workspace, "int64"), (table + Header.COPY).load()
    with code.when(place.differs(0) & (table + Header.START).load().equals(len(Header))):
        with code.loop(Frame.NEEDED.value, place) as word:
            (frame + word).store(code.constant(0))
        code.call_void("memcpy", frame + place, table, (table + Header.LENGTH).load() * 8)
    return Pointer(place.equals(0).select(table.address, (frame + place).address), "int64")


def _run_step(
    code: Code, pool: Pointer, step: Pointer, bases: Pointer, scratch: Value, position: Value
) -> None:
    """A shared step that fails runs again on one thread, so that the first fault is reported."""
    tasks, failed = (step + Row.TASKS).load(), bases + Base.FAILED.value
    with code.block() as ran:
        shareable = (tasks > 1) & (tasks < 1 << 31) & ((pool + Shared.THREADS).load() > 1)
        with code.when(shareable), code.when(update(pool + Shared.BUSY, "xchg", 1).equals(0)):
            _share(code, pool, step, bases, scratch)
            update(pool + Shared.BUSY, "xchg", 0)
            with code.when(failed.load().equals(0)):
                code.jump(ran)
            failed.store(code.constant(0))
        with code.loop(0, tasks) as task:
            _run_task(step, bases, task, 0)
            with code.when(failed.load().differs(0)):
                with code.when(failed.load() < 0):
                    code.leave(position)
                report = code.pointer((bases + Base.WORKSPACE).load(), "int64")
                report.store(failed.load() + (step + Row.MESSAGES).load())
                (report + 1).store((bases + Base.REPORTED.value).load(2))
                code.leave(Status.FAILED.value)
