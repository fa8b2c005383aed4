"""Checks the programs with the seeds from FIRST up to END. The seed decides the kind of each.

It prints each failing seed, and exits with status 1 if there is one.
"""

import argparse
import os
import random
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
TESTS = Path(__file__).resolve().parents[1]
sys.path[:1] = [str(TESTS), str(TESTS / "native")]

from fuzz.kinds import KINDS  # noqa: E402
from fuzz.workers import outcomes  # noqa: E402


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
