"""Checks programs in other processes, so that a crash or a hang is one more fault."""

import gc
import multiprocessing
import os
import resource
import signal
import time
import traceback
from multiprocessing.connection import wait

from fuzz import stages
from fuzz.kinds import KINDS
from xrelay.targets.native.llvm import jit

PATIENCE = 300
"""The seconds after which a program counts as hung."""


def serve(connection, verbose):
    os.setpgrp()  # so that a compiler which hangs can be ended with it
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30,) * 2)  # an outlier may be taken for a size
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


def outcomes(jobs, count, verbose=False):
    """For each kind and seed: those, the fault or "", what it reached, and its seconds."""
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
