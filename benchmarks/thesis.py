"""The experiments of the thesis's chapters 5 to 8 (Varnai 2019), from specs/. Prints Markdown tables.

python benchmarks/thesis.py [--seeds N] [--problems N] [CHAPTER ...]

Figures are medians over the seeds, with the 10th and 90th percentiles in brackets. `derived` is one more
chapter: AG-PI² with no funnels or settings.
"""

import argparse
import math
import re
import time
from pathlib import Path

import numpy as np

import stlc

SPECS = Path(__file__).parent.parent / "specs"
STARTS = {"p": ([0, 0], [5, 4])}


def load(name, *edits):
    """A file of specs/thesis, with some of its settings replaced."""
    text = (SPECS / f"thesis/{name}.stl").read_text()
    for old, new in edits:
        assert old in text, f"{name}.stl has no `{old}`"
        text = text.replace(old, new)
    return stlc.parse(text)


def solve(mission, **options):
    return [mission.solve(seed=seed, **options) for seed in range(ARGS.seeds)]


def band(values, digits=2):
    middle, low, high = np.percentile(values, [50, 10, 90], method="nearest")
    return f"{middle:.{digits}f} [{low:.{digits}f}, {high:.{digits}f}]".replace("inf", "never")


def figures(solutions):
    return band([each.cost for each in solutions]), band([each.robustness for each in solutions], 3)


def first_iteration(solution, holds):
    """The learning curve starts with a point for each iteration's mean."""
    found = np.flatnonzero(holds(*solution.curve[:, 2:].T))
    return found[0] if len(found) else math.inf


def chapter_5():
    yield "case", "thesis", "cost", "robustness", "spread of robustness"
    guided = ("guidance = simple", "guidance = linear")
    yield "reach, guidance alone", "8.85, 0.034", *figures(solve(load("reach", ("= 25", "= 0")))), ""
    yield "reach, G-PI²", "4.50, 0.052", *figures(solve(load("reach"))), ""
    yield "reach, PI²", "", *figures(solve(load("reach", guided), method="pi2")), ""
    held = 0.2 * math.sqrt(0.05)
    for noise, level, iterations in (
        ("noise 0.2", 0.2, 25),
        ("noise 0.2 held over a step", held, 25),
        ("the same, 100 iterations", held, 100),
    ):
        for name, edits, published in (
            ("G-PI²", [], "4.55, 0.054, 0.018"),
            ("PI²", [guided], "4.70, 0.104, 0.070"),
        ):
            mission = load("reach_noisy", ("iterations = 25", f"iterations = {iterations}"), *edits)
            solutions = solve(mission, params={"disturbance": level})
            runs = [mission.simulate(each, 300) for each in solutions]
            costs, robustness = (
                np.array([getattr(run, part) for run in runs]) for part in ("costs", "robustness")
            )
            found = band(costs.mean(1)), band(robustness.mean(1), 3), band(robustness.std(1), 3)
            yield f"reach, {noise}, {name}", published, *found
    simple = ("improved  regularization = 0.2", "simple  regularization = 0.05")
    yield "convoy, G-PI², simple", "7.61, 0.006", *figures(solve(load("convoy", simple))), ""
    yield "convoy, G-PI², improved", "about 7.6", *figures(solve(load("convoy"))), ""
    baseline = load(
        "convoy", ("improved", "linear"), ("iterations = 50", "iterations = 200"), ("10000", "500")
    )
    yield "convoy, PI²", "10.07, -0.061", *figures(solve(baseline, method="pi2")), ""


def chapter_6():
    yield "case", "thesis", "cost", "robustness", "T*"
    for name, method, published in (
        ("stay", "agpi2", "T* 4.90"),
        ("stay", "gpi2", "T* 9.82"),
        ("unicycle", "agpi2", "similar"),
        ("unicycle", "gpi2", ""),
    ):
        solutions = solve(load(name), method=method)
        yield f"{name}, {method}", published, *figures(solutions), band([*map(settled, solutions)])
    solutions = solve(load("unicycle", ("guidance = improved", "guidance = improved steering = aug")))
    yield "unicycle, agpi2, aug", "", *figures(solutions), band([*map(settled, solutions)])
    for haste in (0.25, 0.64):
        speed = max(4.418 / 10, min(1, math.sqrt(haste)))
        solutions = solve(load("stay"), params={"haste": haste})
        optimum = f"optimum {4.418 * (haste / speed + speed):.2f}"
        yield f"stay, agpi2, haste {haste}", optimum, *figures(solutions), band([*map(settled, solutions)])
    first = solve(load("convoy_flat"))
    yield "convoy from flat funnels, agpi2", "", *figures(first), ""
    yield "then a second stage, gpi2", "about 7.7", *figures([*map(second_stage, first)]), ""
    afresh = [second_stage(each, keeps_feedforward=False) for each in first]
    yield "the same with no feedforward", "", *figures(afresh), ""
    yield (
        "convoy from flat funnels, gpi2",
        "task not met",
        *figures(solve(load("convoy_flat"), method="gpi2")),
        "",
    )


def settled(solution):
    """T*: the time from which the robot stays in the goal."""
    outside = np.linalg.norm(solution.trajectory["p"] - [1, 3.5], axis=1) > 0.2
    return math.inf if outside[-1] else solution.trajectory["t"][np.flatnonzero(outside)[-1] + 1]


def second_stage(solution, keeps_feedforward=True):
    """G-PI² with fresh exploration, from the plan and in the funnels that adaptation ended with."""
    lines = (SPECS / "thesis/convoy.stl").read_text().splitlines()
    times = solution.trajectory["t"][::20].round(6).tolist()
    funnels = [
        f"funnel {name} {{ lower = interp(t, {times}, {lower[::20].tolist()}) upper = {upper[0]} }}"
        for name, (lower, upper) in solution.funnels.items()
    ]
    mission = stlc.parse("\n".join([line for line in lines if not line.startswith("funnel")] + funnels))
    return mission.solve(seed=solution.result["seed"], warm=solution if keeps_feedforward else None)


def chapter_7():
    yield "case", "guidance", "first cost", "cost", "robustness", "iterations to within 5 %"

    def trained(mission, **options):
        began = time.perf_counter()
        network = mission.train(STARTS, problems=ARGS.problems, **options)
        return {"analytic": None, f"network ({time.perf_counter() - began:.0f} s)": network}

    def rows(case, mission, guides, best=None, **options):
        for name, guide in guides.items():
            solutions = solve(mission, guide=guide, **options)
            near = best and [
                first_iteration(s, lambda c, r: (c <= 1.05 * best) & (r >= 0)) for s in solutions
            ]
            yield (
                case,
                name,
                f"{solutions[0].curve[0, 2]:.2f}",
                *figures(solutions),
                band(near, 0) if near else "",
            )

    tasks = {"7.4a": load("obstacles_reach"), "7.4b": load("obstacles_stay")}
    for cost, energy, bests in (("7.5a", 1, (1.415, 2.359)), ("7.5b", 0, (None, None))):
        guides = trained(tasks["7.4a"], params={"energy": energy})
        for (task, mission), best in zip(tasks.items(), bests):
            yield from rows(f"task {task}, cost {cost}", mission, guides, best, params={"energy": energy})
    rising = ("lower = -5", "lower = interp(t, [0, 6], [-5, 0.05])")
    stay = load(
        "stay", rising, ("agpi2", "gpi2"), ("haste = 1.2", "haste = 0"), ("iterations = 50", "iterations = 5")
    )
    yield from rows("stay, five iterations", stay, trained(stay))


def chapter_8():
    yield "metric", "guidance", "thesis: feasible", "feasible", "iterations to feasible", "cost"
    published = {"traditional": (88, 100, 100), "ag": (40, 16, 88), "smooth": (64, 100, 100)}
    for metric, shares in published.items():
        mission = load("patrol", ("metric = smooth", f"metric = {metric}"))
        for (guidance, swing), share in zip({"none": 0, "weak": 0.3, "strong": 1.5}.items(), shares):
            feasible = [each for each in solve(mission, params={"swing": swing}) if each.robustness >= 0]
            reached = [first_iteration(each, lambda _, robustness: robustness >= 0) for each in feasible]
            found = (band(reached, 0), figures(feasible)[0]) if feasible else ("", "")
            yield metric, guidance, f"{share} %", f"{100 * len(feasible) / ARGS.seeds:.0f} %", *found


def derived():
    yield "specs/bench", "median, over the best known", "worst", "satisfied"
    for name, best in re.findall(
        r"^\| (\w+) \|.* ([\d.]+) \|$", (SPECS / "bench/README.md").read_text(), re.M
    ):
        solutions = solve(stlc.load(SPECS / f"bench/{name}.stl"), method="agpi2")
        ratios = [each.cost / float(best) for each in solutions]
        satisfied = sum(each.status == "satisfied" for each in solutions)
        yield name, f"{np.median(ratios):.2f}", f"{max(ratios):.2f}", f"{satisfied} of {ARGS.seeds}"


CHAPTERS = {"5": chapter_5, "6": chapter_6, "7": chapter_7, "8": chapter_8, "derived": derived}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chapters", nargs="*", metavar="CHAPTER", help=", ".join(CHAPTERS))
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--problems", type=int, default=1000, help="to train each network on")
    ARGS = parser.parse_args()
    for chapter in ARGS.chapters or CHAPTERS:
        for index, row in enumerate(CHAPTERS[chapter]()):
            print(f"| {' | '.join(row)} |" + f"\n|{' --- |' * len(row)}" * (index == 0), flush=True)
        print()
