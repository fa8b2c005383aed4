"""Checks the programs with the seeds from FIRST up to END. The seed decides the kind of each.

It prints each failing seed, and exits with status 1 if there is one.
"""

import argparse
import gc
import multiprocessing
import os
import random
import signal
import sys
import time
import traceback
from collections import Counter, defaultdict
from multiprocessing.connection import wait
from pathlib import Path

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
TESTS = Path(__file__).resolve().parents[1]
sys.path[:1] = [str(TESTS), str(TESTS / "native")]

from fuzz import stages  # noqa: E402
from fuzz.kinds import KINDS  # noqa: E402
from xrelay.targets.native.llvm import jit  # noqa: E402

PATIENCE = 300
"""The seconds after which a program counts as hung."""


def serve(connection, verbose):
    os.setpgrp()  # so that a compiler which hangs can be ended with it
    jit._REMEMBERED = 50_000  # most of the time is LLVM's, and small kernels come again
    gc.freeze()
    gc.set_threshold(100_000)
    for kind, seed in iter(connection.recv, None):
        stages.REACHED.clear()
        try:
            KINDS[kind].check(seed)
            fault = ""
        except Exception as error:
            fault = " ".join(f"{type(error).__name__}: {error}".split())[:400]
            if verbose:
                traceback.print_exc()
        connection.send((fault, stages.REACHED))


class Worker:
    """A process that checks one program at a time. If it dies or hangs, a new one goes on."""

    def __init__(self, verbose):
        self.verbose, self.job = verbose, None
        self.start()

    def start(self):
        context = multiprocessing.get_context("fork")
        self.connection, other = context.Pipe()
        self.process = context.Process(target=serve, args=(other, self.verbose), daemon=True)
        self.process.start()
        other.close()

    def give(self, job):
        self.job, self.began, self.waited = job, time.monotonic(), 0
        self.connection.send(job)

    def outcome(self):
        """The fault or "", and what the program reached. None if it is still at work."""
        if self.connection.poll():
            try:
                return self.connection.recv()
            except EOFError:
                self.process.join()
                fault = f"crashed with status {self.process.exitcode}"
        elif self.waited < PATIENCE:
            return None
        else:
            os.killpg(self.process.pid, signal.SIGKILL)
            fault = "hung"
        self.start()
        return fault, ()


def outcomes(jobs, count, verbose):
    workers = [Worker(verbose) for _ in range(count)]
    for worker in workers:
        worker.give(next(jobs, None))
    while workers := [worker for worker in workers if worker.job]:
        began = time.monotonic()
        wait([worker.connection for worker in workers], 1)
        for worker in workers:
            worker.waited += min(time.monotonic() - began, 1)  # a suspended run has not hung
            if outcome := worker.outcome():
                yield *worker.job, *outcome, time.monotonic() - worker.began
                worker.give(next(jobs, None))


def main():
    parser = argparse.ArgumentParser("python tests/fuzz", description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("end", type=int)
    parser.add_argument("--kind", action="append", choices=KINDS, help="only this; may be repeated")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="the number of processes")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="stop after so long")
    parser.add_argument("--verbose", action="store_true", help="print tracebacks")
    options = parser.parse_args()
    names, began = options.kind or list(KINDS), time.monotonic()
    missing = {name: tool for name in names if (tool := KINDS[name].missing())}
    for name, tool in missing.items():
        print(f"leaving out {name}, which needs {tool}")

    def jobs():
        for seed in range(options.first, options.end):
            if time.monotonic() - began > 60 * options.minutes:
                return
            (name,) = random.Random(f"kind {seed}").choices(names, [KINDS[n].share for n in names])
            if name not in missing:
                yield name, seed

    totals, reached = defaultdict(Counter), Counter()
    for name, seed, fault, steps, seconds in outcomes(jobs(), options.jobs, options.verbose):
        if fault:
            print(f"{name} {seed}: {fault}", flush=True)
        for row in (name, "total"):
            totals[row].update(programs=1, failed=int(bool(fault)), seconds=seconds)
        reached.update(steps)
    print("\nreached:", ", ".join(f"{name} {count}" for name, count in sorted(reached.items())))
    print(f"\n{'kind':12}{'programs':>10}{'failed':>10}{'seconds':>10}")
    for name in (*names, "total"):
        row = totals[name]
        print(f"{name:12}{row['programs']:10}{row['failed']:10}{row['seconds']:10.0f}")
    return int(totals["total"]["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
