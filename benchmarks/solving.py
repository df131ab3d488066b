"""How well `auto` solves the missions in specs/ and random ones, and what its stages add, as tables.

python benchmarks/solving.py [--seeds N] [bench] [fields] [hard] [generated] [stages]
"""

import argparse
import math
import os
import re
from pathlib import Path
from statistics import geometric_mean, median

from generators.kinds import KINDS, generate
from measuring import table

import stlc
from stlc import compiler
from stlc.codegen.clock import compile_clock
from stlc.planning.run import Clock, Options
from stlc.solution import Solution
from stlc.solvers.auto.options import Tuning

SPECS = Path(__file__).parents[1] / "specs"
ABLATIONS = {
    "nothing": Tuning(),
    "the planner": Tuning(routing=False),
    "moves": Tuning(most_events=0, plain_crossings=0),
    "all but the first starts": Tuning(least_effort=0, patience=0, idle_starts=0, finds=0),
}


def best_known(folder):
    readme = (SPECS / folder / "README.md").read_text()
    rows = re.findall(r"^\| (\w+) \|.*\|[^|\d-]*(-?[\d.]+) \|$", readme, re.M)
    return {SPECS / folder / f"{name}.stl": float(cost) for name, cost in rows}


def solved(mission, seed, data=None, **options):
    with compile_clock() as compiling:
        clock = Clock(compiling)
        return Solution.of(compiler.solve(mission.instance(data=data), Options(seed, **options), clock))


def ratio(solution, best):
    """Its cost as a multiple of the best known."""
    if solution.status != "satisfied":
        return math.inf
    return best / solution.robustness if solution.cost is None else 1 + (solution.cost - best) / abs(best)


def runs(path, best, seeds, **options):
    mission, data = stlc.load(path), path.with_suffix(".csv")
    data = data if mission.problem.signals else None
    found = [solved(mission, seed, data, **options) for seed in range(seeds)]
    return [(ratio(each, best), each.result["seconds"]) for each in found]


def summary(name, measured):
    ratios, times = zip(*measured)
    seconds, firsts = (
        [each["solve"] for each in times],
        [each["first_satisfying"] or math.inf for each in times],
    )
    return [
        name,
        f"{sum(map(math.isfinite, ratios))}/{len(ratios)}",
        f"{median(ratios):.3f}",
        f"{max(ratios):.3f}",
        f"{median(firsts):.2g}",
        f"{median(seconds):.1f}",
        f"{max(seconds):.1f}",
    ]


def quality(folder, seeds):
    for path, best in best_known(folder).items():
        yield summary(path.stem, runs(path, best, seeds, threads=os.cpu_count()))


def generated(seeds, missions=3, first=1000):
    """No optimum is known for these, so each run is set against the best of its mission's runs."""
    for place, kind in enumerate(KINDS):
        measured = []
        for number in range(missions):
            mission = stlc.parse(generate(kind, first + place * missions + number).text)
            found = [solved(mission, seed, threads=os.cpu_count()) for seed in range(seeds)]
            best = min((each.cost for each in found if each.status == "satisfied"), default=1)
            measured += [(ratio(each, best), each.result["seconds"]) for each in found]
        yield summary(kind.__name__, measured)


def stages(seeds):
    for name, tuning in ABLATIONS.items():
        options = {"time_limit": 0.5, "threads": 1, "tuning": tuning}
        missions = best_known("bench").items()
        ratios = [ratio for path, best in missions for ratio, _ in runs(path, best, seeds, **options)]
        finite, near = list(filter(math.isfinite, ratios)), sum(ratio <= 1.02 for ratio in ratios)
        yield [name, f"{len(finite)}/{len(ratios)}", f"{near}/{len(ratios)}", f"{geometric_mean(finite):.3f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["bench", "fields", "hard", "generated", "stages"])
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    columns = ["satisfied", "median cost / best", "worst", "first plan, s", "median s", "longest s"]
    for part in options.parts:
        if part == "stages":
            table(["left out", "satisfied", "within 2 %", "mean cost / best known"], stages(options.seeds))
        elif part == "generated":
            table([part, *columns], generated(options.seeds))
        else:
            table([part, *columns], quality(part, options.seeds))
