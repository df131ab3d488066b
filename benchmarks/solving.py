"""How well `auto` solves the missions in specs/, and what each of its stages adds. Prints Markdown tables.

python benchmarks/solving.py [--seeds N] [bench] [fields] [stages]
"""

import argparse
import math
import re
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean, median
from unittest.mock import patch

from measuring import table

import stlc
from stlc.solvers.auto import campaign, crew, guides, tactics

SPECS = Path(__file__).parents[1] / "specs"


def best_known(folder):
    rows = re.findall(
        r"^\| (\w+) \|.*\|[^|\d]*([\d.]+) \|$", (SPECS / folder / "README.md").read_text(), re.M
    )
    return {SPECS / folder / f"{name}.stl": float(cost) for name, cost in rows}


def solutions(path, best, seeds, **options):
    """Each seed's result, with its cost as a multiple of the best known."""
    mission, data = stlc.load(path), path.with_suffix(".csv")
    for seed in range(seeds):
        found = mission.solve(seed=seed, data=data if data.exists() else None, **options)
        ratio = best / found.robustness if found.cost is None else found.cost / best
        yield (ratio if found.status == "satisfied" else math.inf), found.result["seconds"]


def quality(folder, seeds):
    for path, best in best_known(folder).items():
        ratios, times = zip(*solutions(path, best, seeds))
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
    derive, search = guides.derive, crew.Worker.search
    left_out = {
        "nothing": [],
        "feedback in the search": [
            (guides, "derive", lambda *a: [g for g in derive(*a) if not g.gains.any()][:1])
        ],
        "learning in the search": [
            (crew.Worker, "search", lambda w, attempt: search(w, replace(attempt, generations=1)))
        ],
        "itineraries": [(tactics.Tactics, "_toured", lambda *_: None)],
        "moves": [(crew, "improve", lambda refiner, local, *_: (local, True))],
        "refinement and moves": [(crew.Worker, "refiner", lambda *_: None)],
        "all after the first plan": [
            (campaign.Campaign, "_enough", lambda self, *_: self.found.solved or self.found.effort > 24)
        ],
    }
    for name, patches in left_out.items():
        with ExitStack() as stack:
            for each in patches:
                stack.enter_context(patch.object(*each))
            missions = best_known("bench").items()
            runs = [
                run
                for path, best in missions
                for run in solutions(path, best, seeds, time_limit=0.5, threads=1)
            ]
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
