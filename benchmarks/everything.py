"""Every command and Python call, cold and warm, on small and large inputs. Prints Markdown tables.

python benchmarks/everything.py [commands] [calls] [growth] [peers]

A unit is the time of a process that imports numba and compiles `lambda x: x + 1`.
`peers` runs first_plan.py, kernels.py, monitor.py and live.py, and needs `uv pip install --group peers`.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measuring import STLC, UNIT, process, table

import stlc

HERE = Path(__file__).parent
SPECS = HERE.parent / "specs"
STAY, NARROW, CONVOY = (SPECS / "bench" / f"{name}.stl" for name in ("stay", "narrow_passage", "convoy"))


def field(steps=100, obstacles=2):
    """A point mass crosses a square with round obstacles, which cover the same share however many."""
    centres = np.random.default_rng(0).uniform(2, 18, (obstacles, 2)).round(2).tolist()
    return f"""horizon 40 step {40 / steps} param centres = {centres}
    state p = [0, 0] state v = [0, 0] input a[2] limit abs(a) <= 1 dynamics {{ p' = v  v' = a }}
    task always all(norm(p - c) >= {3 / obstacles**0.5:.3f} for c in centres)
    task eventually norm(p - [20, 20]) <= 0.3 margin 0.05 minimize integral(dot(a, a))"""


def crowd(agents):
    """Point masses cross from one row to places drawn at random in another."""
    places = np.random.default_rng(0).permutation(agents).tolist()
    return f"""horizon 10 step 0.2 param goals = {[[place, 8] for place in places]}
    state p = {[[i, 0] for i in range(agents)]} state v = zeros({agents}, 2) input a[{agents}, 2]
    limit abs(a) <= 2 dynamics {{ p' = v  v' = a }}
    task all(eventually[0, 9] always norm(p[i] - goals[i]) <= 0.2 for i in range({agents}))
    task always all(norm(p[i] - p[j]) >= 0.5 for i in range({agents}) for j in range(i))
    margin 0.05 minimize integral(sum(a^2))"""


def commands(folder):
    edited, noisy, log = folder / "edited.stl", folder / "noisy.stl", folder / "out" / "trajectory.csv"
    edited.write_text(NARROW.read_text().replace("v + a", "v + 0.99 * a"))
    noisy.write_text(STAY.read_text() + "noise p = 0.05\n")
    demonstrations = sorted(SPECS.glob("apprentice/point/*.csv"))
    jobs = {
        "`--help`": ["--help"],
        "`lint` convoy": ["lint", CONVOY],
        "`fmt --check` convoy": ["fmt", "--check", CONVOY],
        "`solve --first` narrow_passage, from an empty cache": ["solve", "--first", NARROW],
        "the same after an edit to its dynamics": ["solve", "--first", edited],
        "`solve` narrow_passage": ["solve", NARROW],
        "`solve --out` stay with noise": ["solve", noisy, "--out", folder / "out"],
        "`solve` the thesis's convoy": ["solve", SPECS / "thesis" / "convoy.stl"],
        "`check` 501 rows": ["check", noisy, log],
        "`check` with no trace": ["check", SPECS / "monitor" / "drone.stl"],
        "`simulate` 10,000 runs": ["simulate", noisy, folder / "out", "--runs", "10000"],
        "`compare` auto and nlp": ["compare", NARROW, "--methods", "auto,nlp"],
        "`sweep` 4 seeds": ["sweep", NARROW, "--seeds", "4"],
        "`apprentice` point": [
            "apprentice",
            SPECS / "apprentice/point.stl",
            *demonstrations,
            "--range",
            "p=[0,0]:[1,4]",
        ],
    }
    unit, _ = process(UNIT, 5)
    for name, arguments in jobs.items():
        first, _ = process([*STLC, *arguments])
        again, megabytes = process([*STLC, *arguments], 3 if first < 1 else 1)
        yield [
            name,
            f"{first:.2f}",
            f"{first / unit:.1f}",
            f"{again:.2f}",
            f"{again / unit:.2f}",
            f"{megabytes:.0f}",
        ]
    arguments = ["train", SPECS / "thesis/stay.stl", "--problems", "100", "--out", folder / "guide.npz"]
    first, megabytes = process([*STLC, *arguments])
    yield ["`train` 100 problems", f"{first:.2f}", f"{first / unit:.1f}", "", "", f"{megabytes:.0f}"]


def calls(folder):
    mission = stlc.parse(STAY.read_text() + "noise p = 0.05")
    plain, solution = stlc.load(STAY), mission.solve()
    so_far = {name: values[:100] for name, values in solution.trajectory.items()}
    jobs = {
        "`load` convoy": lambda: stlc.load(CONVOY),
        "`solve(first=True)` stay": lambda: plain.solve(first=True),
        "the same with a new `params`": lambda: plain.solve(first=True, params={"haste": np.random.rand()}),
        "`solve(history=, warm=)` stay": lambda: plain.solve(history=so_far, warm=solution),
        "`policy(t, x)`": lambda: solution.policy(1.0, solution.states[50]),
        "`check` 501 rows": lambda: mission.check(solution.trajectory),
        "`robustness` 501 rows": lambda: mission.robustness(solution.trajectory),
        "`simulate` 10,000 runs": lambda: mission.simulate(solution, 10_000),
        "`save`": lambda: solution.save(folder / "saved"),
        "`load_solution`": lambda: stlc.load_solution(folder / "saved"),
        "`plot`": lambda: solution.plot(folder / "plot.png"),
    }
    for name, job in jobs.items():
        seconds = []
        for _ in range(6):
            began = time.perf_counter()
            job()
            seconds.append(time.perf_counter() - began)
        yield [name, f"{1e3 * seconds[0]:,.2f}", f"{1e3 * np.median(seconds[1:]):,.3f}"]


def growth(folder):
    missions = {f"{steps:,} steps": field(steps=steps) for steps in (50, 100, 1000, 10_000)}
    missions |= {f"{count} obstacles": field(obstacles=count) for count in (20, 200)}
    missions |= {f"{count} agents": crowd(count) for count in (1, 2, 6, 20)}
    for index, (name, text) in enumerate(missions.items()):
        path, out = folder / f"{index}.stl", folder / str(index)
        path.write_text(text)
        _, megabytes = process([*STLC, "solve", path, "--out", out])
        result = json.loads((out / "result.json").read_text())
        seconds = result["seconds"]
        first = "none" if seconds["first_satisfying"] is None else f"{1e3 * seconds['first_satisfying']:,.1f}"
        times = [f"{seconds['compile']:.1f}", first, f"{seconds['solve']:.1f}"]
        yield [name, result["status"], f"{result['cost']:.5g}", *times, f"{megabytes:.0f}"]


PARTS = {
    "commands": (commands, ["command", "first run, s", "units", "run before, s", "units", "peak MB"]),
    "calls": (calls, ["call", "first, ms", "again, ms"]),
    "growth": (growth, ["input", "status", "cost", "compile, s", "first plan, ms", "solve, s", "peak MB"]),
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["STLC_CACHE"] = str(Path(scratch) / "cache")
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        for part in sys.argv[1:] or [*PARTS, "peers"]:
            if part == "peers":
                for script in ("first_plan", "kernels", "monitor", "live"):
                    subprocess.run([sys.executable, HERE / f"{script}.py"], check=True)
            else:
                table(PARTS[part][1], PARTS[part][0](Path(scratch)))
