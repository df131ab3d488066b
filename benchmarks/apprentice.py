"""Apprenticeship from five demonstrations, against cloning them and against robustness alone.

python benchmarks/apprentice.py [--seeds N] [TASK...]. `panda` takes minutes, and runs only if named.
"""

import argparse
import runpy
import time
from functools import partial
from pathlib import Path

import numpy as np
import polars

import stlc
from stlc.solvers.networks.network import Network

SPECS = Path(__file__).parents[1] / "specs" / "apprentice"
ranges = runpy.run_path(str(SPECS / "demonstrate.py"))["ranges"]
TASKS = ["lake4", "lake8", "point", "needle", "navigation", "pick_place", "door", "drawer"]
WAYS = {
    "whole method": {},
    "without the reward": {"without": ["reward"]},
    "without cloning": {"without": ["cloning"]},
    "robustness alone": {"without": ["cloning", "reward"]},
    "cloning alone": {"cycles": 0},
}


def demonstrations(name):
    return sorted((SPECS / name).glob("*.csv"))


def environment(name):
    import gymnasium

    if name == "panda":
        return gymnasium.make("panda_gym:PandaReach-v3")
    return gymnasium.make("FrozenLake-v1", map_name=f"{name[-1]}x{name[-1]}", is_slippery=False)


def own_verdict(name, env, control):
    """The share of new episodes that succeed by the environment's own report, and in time."""
    from stlc.apprentice.observations import flatten

    wins, limit = [], {"lake4": 9, "lake8": 19, "panda": 49}[name]
    for seed in range(10**6, 10**6 + (1000 if name == "panda" else 1)):
        observation, _ = env.reset(seed=seed)
        for _ in range(limit):
            action = control(flatten(env.observation_space, observation))
            observation, reward, ended, _, info = env.step(action if name == "panda" else int(action[0]))
            if ended:
                break
        wins.append(info.get("is_success", reward == 1))
    return np.mean(wins)


def clone(name, seed):
    """A policy fitted to the actions of the demonstrations that satisfy the spec."""
    mission, rng = stlc.load(SPECS / f"{name}.stl"), np.random.default_rng(seed)
    good = [path for path in demonstrations(name) if mission.check(path).verdict == "satisfied"]
    rows = polars.concat(polars.read_csv(path)[:-1] for path in good)
    actions, seen = rows.select("^action.*$").to_numpy(), rows.drop("t", "^action.*$").to_numpy()
    if name == "panda":
        return Network.random(seen, actions, (64, 64), rng).fit(seen, actions, rng)
    return lambda x: rng.choice(actions[seen[:, 0] == x[0]])


def measure(name, way, seed):
    """The success rate, the steps, the CPU seconds, and how far the last weights are from equal."""
    learn = partial(stlc.load(SPECS / f"{name}.stl").apprentice, demonstrations(name), seed=seed)
    began = time.process_time()
    if ranges(name):
        learned = learn(ranges=ranges(name), **{"cycles": 20} | WAYS[way])
        rate, seconds = learned.success_rate, time.process_time() - began
    else:
        with environment(name) as env:
            if way == "cloning alone":
                return own_verdict(name, env, clone(name, seed)), 0, 0, 0
            learned = learn(env=env, cycles=10, **WAYS[way])
            seconds = time.process_time() - began
            rate = own_verdict(name, env, partial(learned.policy, 0))
    return rate, learned.result["steps"], seconds, np.ptp(list(learned.weights.values()))


def amount(steps):
    return f"{steps / 1e6:.0f} M" if steps >= 1e6 else f"{steps / 1e3:.0f} k"


def row(name, seeds):
    cells = []
    for way in WAYS:
        if way.startswith("without") and not ranges(name):
            cells.append("–")  # an environment's agent is never cloned, so these two repeat other columns
        else:
            count = 20 if name.startswith("lake") and way == "whole method" else seeds
            rates, steps, seconds, uneven = np.transpose([measure(name, way, seed) for seed in range(count)])
            cells.append(f"{rates.mean():.1%}" + f" ({amount(np.median(steps))})" * (way != "cloning alone"))
            if way == "whole method":
                detail = [
                    str(count),
                    f"{rates.min():.1%}",
                    f"{seconds.max():.1f} s",
                    f"{(uneven == 0).sum()}",
                ]
    return [name, *detail, *cells]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=TASKS)
    parser.add_argument("--seeds", type=int, default=2)
    arguments = parser.parse_args()
    header = ["task", "seeds", "worst seed", "most CPU", "seeds with equal weights", *WAYS]
    print("| " + " | ".join(header) + " |\n" + "| --- " * len(header) + "|")
    for task in arguments.tasks:
        print("| " + " | ".join(row(task, arguments.seeds)) + " |", flush=True)
