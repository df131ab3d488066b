"""`solve(episodes=…)` on plants that differ from their models. Prints a Markdown table.

python benchmarks/episodes.py [--missions NAME,…] [PLANT ...]

Each cell is the first episode that met every task, margin and limit, then all that were played, the best
one's cost, and the CPU time.
"""

import argparse
import time
from collections import deque
from pathlib import Path

import gymnasium
import numpy as np
from measuring import table

import stlc

SPECS = Path(__file__).parent.parent / "specs"
SUBSTEPS = 8


def unicycle(x, u):
    return np.array([u[0] * np.cos(x[2]), u[0] * np.sin(x[2]), 5 * u[1]])


def swap(x, u):
    return np.concatenate([x[8:], u])


def car(x, u):
    return np.array([x[3] * np.cos(x[2]), x[3] * np.sin(x[2]), x[3] * np.tan(u[1]) / 2.7, u[0]])


# The rates, and the states that a current carries and that drag slows.
MISSIONS = {
    "stay": (lambda x, u: u, [0, 1], [0, 1]),
    "unicycle": (unicycle, [0, 1], [0, 1]),
    "either_or": (lambda x, u: np.concatenate([x[2:], u]), [0, 1], [2, 3]),
    "swap": (swap, [*range(8)], [*range(8, 16)]),
    "overtake": (car, [0, 1], [3]),
}
PLANTS = {
    "30 % less gain": {"gain": 0.7},
    "drag": {"drag": 0.2},
    "a current": {"current": [0.1, -0.06]},
    "a delay": {"delay": 3},
    "a lagging actuator": {"lag": 4},
    "a vortex": {"swirl": 0.1},
    "all, with sensor noise": {
        "gain": 0.85,
        "drag": 0.1,
        "current": [0.05, -0.03],
        "delay": 1,
        "noise": 0.002,
    },
}


def rig(mission, name, gain=1.0, drag=0.0, current=(0.0, 0.0), delay=0, lag=0, swirl=0.0, noise=0.0):
    """Delays and lags count in steps, and are a third as long in discrete time."""
    problem, (rates, carried, slowed) = mission.problem, MISSIONS[name]
    is_discrete, rng = problem.integrator == "discrete", np.random.default_rng(0)
    substeps, shorter = (1, 3) if is_discrete else (SUBSTEPS, 1)

    def true_rates(x, u):
        found = np.array(rates(x, gain * u))
        speeds = found[slowed] if slowed == carried else x[slowed]
        found[slowed] -= (
            drag * speeds * np.linalg.norm(speeds) / (1 + problem.initial[-1] ** 2 * (name == "overtake"))
        )
        found[carried] += np.resize(current, len(carried)) + swirl * np.sin(1.5 * x[carried][::-1]) * (
            name != "overtake"
        )
        return found

    def run(policy):
        x, applied = np.array(problem.initial), np.zeros(len(problem.u))
        waiting, states = deque([applied] * (delay // shorter)), [x]
        for t in problem.times[:-1]:
            waiting.append(policy(t, states[-1]))
            applied = applied + (waiting.popleft() - applied) / (1 + lag / shorter)
            for _ in range(substeps):
                middle = x if is_discrete else x + problem.dt / substeps / 2 * true_rates(x, applied)
                x = x + problem.dt / substeps * true_rates(middle, applied)
            states.append(x + noise * rng.normal(size=len(x)))
        return np.array(states)

    return run


PENDULUM = """horizon 8 step 0.05  state angle = pi  state rate = 0  input torque  limit abs(torque) <= 2
dynamics { angle' = rate  rate' = 10 * sin(angle) + 2 * torque }
task eventually[0, 6] always cos(angle) >= 0.95  margin 0.02  minimize integral(torque^2)"""
MOUNTAIN_CAR = """horizon 150 step 1  state x = -0.5  state v = 0
input push  limit abs(push) <= 1 and x >= -1.15
dynamics { next x = x + v  next v = v + 0.002 * push - 0.002 * cos(3 * x) }
task eventually x >= 0.45  task always x <= 0.58  minimize integral(push^2)"""


def in_gymnasium(mission, name):
    env, problem = gymnasium.make(name).unwrapped, mission.problem

    def run(policy):
        env.reset(seed=0)
        env.state = np.array(problem.initial)
        states = [env.state.copy()]
        for t in problem.times[:-1]:
            env.step(policy(t, states[-1]))
            states.append(np.array(env.state, float))
        return states

    return run


def cell(mission, run):
    verdicts = []

    def progress(run):
        best = run.results.best
        if run.stage.startswith("episode") and best and best.confirmed:
            verdicts.append(int(run.stage.split()[1]))

    began = time.process_time()
    solution = mission.solve(episodes=run, threads=1, progress=progress)
    seconds, played = time.process_time() - began, solution.result["episodes"]
    if solution.status != "satisfied":
        return f"{solution.status.replace('_', ' ')} in {played}, {seconds:.0f} s"
    return f"{verdicts[0]} of {played}, cost {solution.cost:.3g}, {seconds:.0f} s"


def rows(plants, names):
    missions = {name: stlc.load(SPECS / f"bench/{name}.stl") for name in names}
    for plant in plants:
        yield [
            plant,
            *(cell(mission, rig(mission, name, **PLANTS[plant])) for name, mission in missions.items()),
        ]


def gymnasium_rows():
    for name, text in {"Pendulum-v1": PENDULUM, "MountainCarContinuous-v0": MOUNTAIN_CAR}.items():
        mission = stlc.parse(text)
        yield [name, cell(mission, in_gymnasium(mission, name))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plants", nargs="*", metavar="PLANT", default=[*PLANTS, "Gymnasium"])
    parser.add_argument("--missions", default=",".join(MISSIONS))
    options = parser.parse_args()
    names = options.missions.split(",")
    table(["plant", *names], rows([each for each in options.plants if each in PLANTS], names))
    if "Gymnasium" in options.plants:
        table(["Gymnasium's physics", "episodes"], gymnasium_rows())
