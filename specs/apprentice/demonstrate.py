"""Write five scripted demonstrations, some bad, beside each spec: `python demonstrate.py [NAME...]`."""

import json
import re
import sys
from pathlib import Path

import numpy as np

import stlc
from stlc.control.uncertainty import start_offsets
from stlc.ir.expr import evaluate
from stlc.ir.system import constants, system_of
from stlc.solution import to_csv

HERE = Path(__file__).parent
KINDS = ["good_1", "good_2", "good_3", "careless", "short"]
LAKES = {  # left, down, right, up. Those that arrive are late or barely in time.
    "lake4": {
        "detour": "RRRLDDDR",
        "slow": "RLDUDDRRDR",
        "lost": "RRRLLLDDRRDR",
        "hole": "DDD",
        "short": "RRD",
    },
    "lake8": {
        "detour": "DDRURRRRDRRDDDDUDD",
        "slow": "DDDDRRUUURRRRRDDDDDD",
        "lost": "DDDDUUUURRRRRRRDDDDDDD",
        "hole": "DDRRR",
        "short": "RRRRDDDD",
    },
}


def ranges(name):
    """The starts that a spec's opening comment gives."""
    found = re.findall(r'--range "(\w+)=(.*?):(.*?)"', (HERE / f"{name}.stl").read_text())
    return {state: (json.loads(low), json.loads(high)) for state, low, high in found}


def toward(place, goal, speed, gain=4):
    gap = gain * (np.asarray(goal) - place)
    return gap * min(1, speed / (np.linalg.norm(gap) + 1e-9))


def around(place, goal, obstacles, reach):
    """The way to the goal, bent sideways by each obstacle ahead."""
    ahead = toward(place, goal, 1)
    way, side = ahead.copy(), np.array([-ahead[1], ahead[0]])
    for gap in np.asarray(obstacles) - place:
        if gap @ ahead > -0.1:
            way -= 4 * side * np.sign(gap @ side) * max(1 - np.linalg.norm(gap) / reach, 0)
    return way


def point(x, careless):
    return (
        toward(x, [2.5, 2] if x[0] < 2 else [4.5, 2], 1) if careless else around(x, [4.5, 2], [[2.5, 2]], 1.6)
    )


def needle(x, careless):
    return toward(x[:3], x[6:] - [0, 0, 0.03 * careless], 0.14, 2)


def navigation(x, careless):
    hazards = np.reshape(stlc.load(HERE / "navigation.stl").problem.param_values, (-1, 2))
    way = around(x[:2], hazards[3] if careless and x[0] < 2.6 else x[3:], hazards, 1e-3 if careless else 0.8)
    error = np.angle((way[0] + 1j * way[1]) * np.exp(-1j * x[2]))
    return [0.9 * np.cos(error), 3 * error]


def pick_place(x, careless):
    hand, cube, target = x.reshape(3, 3)
    near = np.linalg.norm(hand - cube) <= 0.04
    move = toward(cube, target, 0.02, 0.5) if near else toward(hand, cube, 0.02, 0.5)
    return [*move, -1 if careless and cube[2] > 0.02 else 1]


def door(x, careless):
    hand, hinge, (angle, latch) = x.reshape(3, 2)
    handle = hinge + 0.7 * np.array([np.cos(angle), -np.sin(angle)])
    if np.linalg.norm(hand - handle) < 0.05 and (latch > 0.6 or angle > 0.05):
        return [-0.25 * np.sin(angle), -0.25 * np.cos(angle), 0.5]
    return [*toward(hand, handle, 0.45), 0 if careless else 1.5]


def drawer(x, careless):
    base, side = x[:2], np.sign(x[0])
    goal = [0, 0.3] if careless or base[1] < 0.95 else [side, 2 if abs(base[0]) < 0.8 else 0.7]
    stretch = [0, -0.4 * (base[1] < 1 and abs(base[0]) < 0.15)]
    return [*toward(base, [0, 0.8] if base[1] < 0.95 and abs(base[0]) > 0.15 else goal, 0.55), *stretch]


def in_dynamics(name, rng):
    """A demonstration ends three steps after it satisfies the spec, so lengths differ."""
    mission = stlc.load(HERE / f"{name}.stl")
    problem, system = mission.problem, system_of(mission.problem)
    for kind in KINDS:
        x, states, inputs = problem.initial + rng.uniform(*start_offsets(problem, ranges(name))), [], []
        for k in range(problem.steps // 3 if kind == "short" else problem.steps + 1):
            wanted = np.array(globals()[name](x, kind == "careless")) * rng.normal(1, 0.1, len(problem.u))
            known = constants(problem) | dict(zip(problem.x, x))
            u = evaluate(
                system.saturated, known | dict(zip(problem.u, wanted * (0.4 if kind == "short" else 1)))
            )
            states.append(x), inputs.append(u)
            x = np.array(evaluate(system.advance(), known | dict(zip(problem.u, u))))
            trace = problem.trajectory(np.array(states), np.array(inputs), np.empty((0, k + 1)))
            trace["t"] = trace["t"][: k + 1]
            if (
                k > 3
                and mission.check({key: rows[:-3] for key, rows in trace.items()}).verdict == "satisfied"
            ):
                break
        yield kind, trace


def on_lake(name, rng):
    import gymnasium

    env = gymnasium.make("FrozenLake-v1", map_name=f"{name[-1]}x{name[-1]}", is_slippery=False)
    for kind, moves in LAKES[name].items():
        actions = ["LDRU".index(move) for move in moves]
        cells = [env.reset(seed=0)[0], *(env.step(action)[0] for action in actions)]
        yield (
            kind,
            {"t": np.arange(len(cells)), "obs": np.array(cells), "action": np.array([*actions, actions[-1]])},
        )


def with_panda(name, rng):
    import gymnasium

    env = gymnasium.make("panda_gym:PandaReach-v3")
    for seed, (kind, speed) in enumerate(
        {"good_1": 0.6, "good_2": 0.3, "slow": 0.15, "aside": 0.3, "short": 0.03}.items()
    ):
        seen, actions, over = [env.reset(seed=seed + 1)[0]], [], [False]
        while not any(over):
            goal = seen[-1]["desired_goal"] + [0, 0.1 * (kind == "aside"), 0]
            actions.append(toward(seen[-1]["achieved_goal"], goal, speed, 10) + rng.normal(0, 0.3 * speed, 3))
            observation, _, *over, _ = env.step(actions[-1])
            seen.append(observation)
        columns = {key: np.array([each[key] for each in seen], float) for key in seen[0]}
        yield kind, {"t": np.arange(len(seen)), **columns, "action": np.array([*actions, actions[-1]])}


if __name__ == "__main__":
    for name in sys.argv[1:] or sorted(path.stem for path in HERE.glob("*.stl")):
        make = on_lake if name in LAKES else with_panda if name == "panda" else in_dynamics
        (HERE / name).mkdir(exist_ok=True)
        for kind, trace in make(name, np.random.default_rng(0)):
            (HERE / name / f"{kind}.csv").write_text(
                to_csv({key: rows.round(5) for key, rows in trace.items()})
            )
