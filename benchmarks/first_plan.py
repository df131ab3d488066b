"""Time to the first confirmed plan on one core: stlc, stljax and PyTeLo on HiGHS. Prints a Markdown table.

uv pip install --group peers
python benchmarks/first_plan.py [--seeds N] [MISSION ...]

Compilation is left out on every side. stlc's time is a whole warmed call, with all its set-up
and its confirmation.
A peer's plan must pass the same confirmation, which is not on the peer's clock.
"""

import argparse
import math
import os
import time
from pathlib import Path
from statistics import geometric_mean, median

if hasattr(os, "sched_setaffinity"):  # before any library starts its threads
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import numpy as np
from peers import TIME_LIMIT, Unsupported, pytelo_highs, stljax_adam

import stlc
from stlc.planning.run import Run

HERE = Path(__file__).parent
TUNED_ON = "either_or narrow_passage many_targets stepping_stones doors_2 swap patrol stay"
GROUPS = {
    "specs/bench": [HERE.parent / f"specs/bench/{name}.stl" for name in TUNED_ON.split()],
    "benchmarks/peers/missions": sorted(HERE.glob("peers/missions/*.stl")),
}
PEERS = {"stljax": stljax_adam, "PyTeLo on HiGHS": pytelo_highs}


def with_stlc(mission, seeds, params=lambda: None):
    def first_plan(seed):
        values = params()
        began = time.perf_counter()
        solution = mission.solve(seed=seed, params=values, first=True, threads=1, time_limit=TIME_LIMIT)
        return time.perf_counter() - began if solution.status == "satisfied" else math.inf

    for seed in seeds:  # any seed may be the first to need a kernel
        first_plan(seed)
    return median(map(first_plan, seeds))


def with_new_params(mission, seeds):
    """Each call has values that no other has had. They differ so little that the mission is as hard."""
    usual, rng = mission.solve(first=True).result["params"], np.random.default_rng(0)

    def params():
        return {name: value + rng.normal(0, 1e-9, np.shape(value)) for name, value in usual.items()}

    return with_stlc(mission, seeds, params) if usual else ""


def with_peer(peer, mission, seeds):
    """The median seconds, or why the peer is not run."""
    try:
        first_plan = peer.planner(mission.problem)
    except Unsupported as reason:
        return str(reason)
    run = Run(mission.instance())
    return median(first_plan(seed, lambda inputs: run.confirm(inputs).confirmed) for seed in seeds)


def cell(seconds):
    if isinstance(seconds, str):
        return seconds
    return "none" if seconds == math.inf else f"{seconds * 1e3:,.{2 if seconds < 0.01 else 0}f}"


def compare(path, seeds):
    """Print a mission's row, and return stlc's lead. A planner with no plan is given the time limit."""
    mission = stlc.load(path)
    own, theirs = with_stlc(mission, seeds), [with_peer(peer, mission, seeds) for peer in PEERS.values()]
    timed = [min(seconds, TIME_LIMIT) for seconds in theirs if not isinstance(seconds, str)]
    lead = min(timed) / min(own, TIME_LIMIT) if timed else None
    cells = [
        path.stem,
        *map(cell, [own, with_new_params(mission, seeds), *theirs]),
        f"{lead:,.1f}" if lead else "",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return lead


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("missions", nargs="*", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    times = " | ".join(f"{name}, ms" for name in ["stlc", "with new params", *PEERS])
    print(f"| mission | {times} | faster peer / stlc |")
    print("| --- |" + " ---: |" * (len(PEERS) + 3))
    for name, paths in ({"given": options.missions} if options.missions else GROUPS).items():
        if leads := [lead for path in paths if (lead := compare(path, range(options.seeds)))]:
            print(
                f"| **geometric mean, {name}** |{' |' * (len(PEERS) + 2)} **{geometric_mean(leads):,.1f}** |"
            )
    print(f"\nMedians of {options.seeds} seeds. `none`: no confirmed plan in {TIME_LIMIT:g} s.")


if __name__ == "__main__":
    main()
