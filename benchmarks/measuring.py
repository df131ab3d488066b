"""What the benchmarks share: whole-process timing, and Markdown tables."""

import subprocess
import sys
import time

import numpy as np

UNIT = [sys.executable, "-c", "import numba; numba.njit(lambda x: x + 1)(1)"]
STLC = [sys.executable, "-c", "from stlc.cli import main; main()"]


def table(header, rows):
    print(f"| {' | '.join(header)} |\n|{' --- |' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
    print()


def process(command, repeats=1):
    """Wall seconds and peak megabytes. A helper reports the peak, so that this process's does not count."""
    helper = "import resource, subprocess, sys, time; t = time.perf_counter(); "
    helper += "code = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode; assert code < 2; "
    helper += "print(time.perf_counter() - t, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
    runs = [
        subprocess.check_output([sys.executable, "-c", helper, *map(str, command)]) for _ in range(repeats)
    ]
    return min(tuple(map(float, run.split())) for run in runs)


def least_times(*actions, repeats=7):
    """CPU seconds, with the actions taking turns."""
    seconds = np.empty((repeats, len(actions)))
    for row, column in np.ndindex(seconds.shape):
        began = time.process_time()
        actions[column]()
        seconds[row, column] = time.process_time() - began
    return seconds.min(axis=0)
