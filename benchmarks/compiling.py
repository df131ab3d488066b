"""How long a new mission takes, as a whole process and in units. Prints a Markdown table.

python benchmarks/compiling.py [MISSION ...]

The README's first solve starts from an empty cache. Every other row starts from a copy of the cache that it
left, and runs `stlc solve --time-limit 0.5`. Each scene is also made ten times smaller.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measuring import STLC, UNIT, process, table

README = Path(__file__).parent.parent / "specs/bench/stay.stl"
ROVER = """horizon 40 step 0.5
state p = [0, 0]
input u[2]
limit norm(u) <= 5
dynamics { p' = u }
task arrive = eventually norm(p - [100, 100]) <= 1
"""
EFFORT = "minimize integral(dot(u, u))\n"


def listed(array):
    return str(np.round(array, 3).tolist())


def obstacles(count):
    centres = np.random.default_rng(0).uniform(4, 96, (count, 2))
    clear = f"all(norm(p - centres[i]) >= {20 / count**0.5:.3f} for i in range({count}))"
    return f"{ROVER}let centres = {listed(centres)}\ntask clear = always {clear}\n{EFFORT}"


def vertices(count):
    angles = np.arange(count) * 2 * np.pi / count
    outline = 50 + (25 + 4 * np.sin(9 * angles))[:, None] * np.c_[np.cos(angles), np.sin(angles)]
    return f"{ROVER}task clear = always not inside(p, {listed(outline)})\n{EFFORT}"


def table_points(count):
    xs = np.linspace(-10, 110, count)
    floor = f"interp(p[0], {listed(xs)}, {listed(0.9 * xs - 8 + 15 * np.sin(xs / 32) ** 8 + np.sin(xs))})"
    return f"{ROVER}task above = always p[1] >= {floor}\n{EFFORT}"


def agents(count):
    angles = np.arange(count) * 2 * np.pi / count
    starts = 10 * np.c_[np.cos(angles), np.sin(angles)]
    return f"""horizon 20 step 0.5
let starts = {listed(starts)}
state p = starts
input u[{count}, 2]
limit all(norm(u[i]) <= 2 for i in range({count}))
dynamics {{ p' = u }}
task swap = all(eventually norm(p[i] + starts[i]) <= 0.3 for i in range({count}))
task apart = always all(norm(p[i] - p[j]) >= 0.4 for i in range({count}) for j in range(i))
minimize integral(sum(u^2))
"""


SCENES = {obstacles: 2000, vertices: 1000, table_points: 2000, agents: 48}


def row(path, cache, unit, *options):
    command, began = [*STLC, "solve", str(path), "--json", *options], time.perf_counter()
    with subprocess.Popen(
        command, env=os.environ | {"STLC_CACHE": str(cache)}, stdout=subprocess.PIPE
    ) as child:
        result = json.load(child.stdout)
        megabytes = os.wait4(child.pid, 0)[2].ru_maxrss / 1024
    seconds = time.perf_counter() - began
    parts = [f"{result['seconds'][part]:.2f}" for part in ("compile", "solve")]
    return [path.stem, result["status"], *parts, f"{seconds / unit:.1f}", f"{megabytes:.0f}"]


def rows(folder, missions):
    unit, _ = process(UNIT, repeats=5)
    print(f"A unit is {unit:.2f} s.\n", file=sys.stderr)
    (first := folder / "first").mkdir()
    yield row(README, first, unit)
    for write, count in SCENES.items():
        for size in (round(count / 10), count):
            missions.append(folder / f"{size} {write.__name__.replace('_', ' ')}.stl")
            missions[-1].write_text(write(size))
    for number, path in enumerate(missions):
        yield row(path, shutil.copytree(first, folder / str(number)), unit, "--time-limit", "0.5")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        header = ["mission", "status", "compile, s", "solve, s", "units", "peak MB"]
        table(header, rows(Path(scratch), [*map(Path, sys.argv[1:])]))
