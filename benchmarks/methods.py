"""`auto` against the baselines, on specs/bench and then under noise. Prints Markdown tables.

python benchmarks/methods.py [--time-limit S] [MISSION ...]

Every method gets one thread and the same time limit. All fourteen missions take about ten minutes.
"""

import argparse
import time
from pathlib import Path

import numpy as np

import stlc
from stlc.report.summary import duration

BENCH = Path(__file__).parent.parent / "specs/bench"
METHODS = ["auto", "nlp", "milp", "mpc"]
WIND, NOISE = [0.1, -0.05], 0.05


def show(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells):
    show(*cells)
    show(*["---"] * len(cells))


def costs(names, time_limit):
    heading("mission", *METHODS)
    for name in names:
        rows = stlc.load(BENCH / f"{name}.stl").compare(METHODS, 1, time_limit=time_limit, threads=1).methods
        best = min((row["cost"] for row in rows.values() if row["status"] == "satisfied"), default=0)
        cells = []
        for row in rows.values():
            if row["status"] != "satisfied":
                cells.append(
                    {"not_applicable": "not linear"}.get(row["status"], row["status"].replace("_", " "))
                )
                continue
            mark = "**" * (row["cost"] <= best + 1e-3 * abs(best))
            cells.append(f"{mark}{row['cost']:.4g}{mark} in {row['seconds']:.2g} s")
        show(name, *cells)


def plain_numpy(policy, runs):
    """The success rate on windy `stay`, with none of stlc but the policy."""
    rng, p = np.random.default_rng(1), np.tile([3.5, 0.3], (runs, 1))
    clear = np.ones(runs, bool)
    for k in range(500):
        u = policy(0.02 * k, p)
        p = p + 0.02 * (u + WIND) + NOISE * 0.02**0.5 * rng.normal(size=p.shape)
        clear &= (np.hypot(*(p - [2.5, 2]).T) >= 1.2) & (np.hypot(*u.T) <= 1 + 1e-9)
    return np.mean(clear & (np.hypot(*(p - [1, 3.5]).T) <= 0.2))  # `eventually always` needs only the end


def under_noise(time_limit):
    windy = stlc.parse((BENCH / "stay.stl").read_text() + f"plant {{ p' = u + {WIND} }} noise p = {NOISE}")
    comparison = windy.compare(["auto", "agpi2", "nlp", "mpc"], 10_000, time_limit=time_limit, threads=1)
    heading("method", "status", "cost", "control step", "success", "in NumPy, of 2,000")
    for name, row in comparison.methods.items():
        rate = f"{row['success_rate']:.1%} of {row['runs']:,}" if row["runs"] else "no run finished"
        again = "" if name == "mpc" else f"{plain_numpy(comparison.solutions[name].policy, 2000):.1%}"
        step = duration(row["step_seconds"]) if row["step_seconds"] else ""
        show(name, row["status"].replace("_", " "), f"{row['cost']:.4g}", step, rate, again)
    began = time.perf_counter()
    windy.simulate(comparison.solutions["auto"], 10_000, threads=1)
    print(f"\n`Mission.simulate`: 10,000 runs in {duration(time.perf_counter() - began)}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("missions", nargs="*", default=sorted(path.stem for path in BENCH.glob("*.stl")))
    parser.add_argument("--time-limit", type=float, default=15)
    options = parser.parse_args()
    costs(options.missions, options.time_limit)
    print()
    under_noise(4 * options.time_limit)
