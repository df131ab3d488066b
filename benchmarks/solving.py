"""How well `auto` solves the missions in specs/, and what each of its stages adds. Prints Markdown tables.

python benchmarks/solving.py [--seeds N] [bench] [fields] [stages]
"""

import argparse
import math
import os
import re
from pathlib import Path
from statistics import geometric_mean, median

from measuring import table

import stlc
from stlc import compiler
from stlc.codegen.clock import compile_clock
from stlc.planning.run import Clock, Options
from stlc.solution import Solution
from stlc.solvers.auto.options import Tuning

SPECS = Path(__file__).parents[1] / "specs"
ABLATIONS = {
    "nothing": {},
    "moves of events": {"most_events": 0},
    "restarts after the first optimum": {"least_effort": 0.0, "patience": 0.0},
}


def best_known(folder):
    rows = re.findall(
        r"^\| (\w+) \|.*\|[^|\d]*([\d.]+) \|$", (SPECS / folder / "README.md").read_text(), re.M
    )
    return {SPECS / folder / f"{name}.stl": float(cost) for name, cost in rows}


def solutions(path, best, seeds, **options):
    """Each seed's result, with its cost as a multiple of the best known."""
    mission, data = stlc.load(path), path.with_suffix(".csv")
    for seed in range(seeds):
        with compile_clock() as compiling:
            clock = Clock(compiling)
            instance = mission.instance(data=data if data.exists() else None)
            found = Solution.of(compiler.solve(instance, Options(seed, **options), clock))
        ratio = best / found.robustness if found.cost is None else found.cost / best
        yield (ratio if found.status == "satisfied" else math.inf), found.result["seconds"]


def quality(folder, seeds):
    for path, best in best_known(folder).items():
        ratios, times = zip(*solutions(path, best, seeds, threads=os.cpu_count()))
        seconds = [each["solve"] for each in times]
        solved = f"{sum(map(math.isfinite, ratios))}/{seeds}"
        yield [
            path.stem,
            solved,
            f"{median(ratios):.4f}",
            f"{max(ratios):.4f}",
            f"{median(seconds):.1f}",
            f"{max(seconds):.1f}",
        ]


def stages(seeds):
    for name, changes in ABLATIONS.items():
        options = {"time_limit": 0.5, "threads": 1, "tuning": Tuning(**changes)}
        missions = best_known("bench").items()
        runs = [run for path, best in missions for run in solutions(path, best, seeds, **options)]
        ratios, first = [ratio for ratio, _ in runs], [times["first_satisfying"] or 0.5 for _, times in runs]
        solved = list(filter(math.isfinite, ratios))
        near = sum(ratio <= 1.02 for ratio in ratios)
        yield [
            name,
            f"{len(solved)}/{len(ratios)}",
            f"{near}/{len(ratios)}",
            f"{geometric_mean(solved):.3f}",
            f"{1e3 * geometric_mean(first):.1f}",
        ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["bench", "fields", "stages"])
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    for part in options.parts:
        if part == "stages":
            table(
                ["left out", "satisfied", "within 2 %", "mean cost / best known", "first plan, ms"],
                stages(options.seeds),
            )
        else:
            header = [part, "satisfied", "median cost / best known", "worst", "median s", "longest s"]
            table(header, quality(part, options.seeds))
