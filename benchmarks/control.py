"""The figures of docs/robot.md: `python benchmarks/control.py [replanning] [patrol] [export] [--cpu]`.

With `--cpu`, for a busy machine, the calls and the controller's deadline are timed by the thread's own clock.
"""

import ctypes
import gc
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import casadi
import numpy as np
from measuring import table

import stlc

ROOT = Path(__file__).parent.parent
OBSTACLES = """
horizon 6 step 0.2
param obs = [[3, 3], [4, -3], [9, 9]]
param vel = [[0, 0], [0, 0], [0, 0]]
let goal = [5, 0]
state x = [0, 0, 0, 0]
input u[2]
limit abs(u) <= [1.5, 2]
limit -0.3 <= x[3] <= 1.5
dynamics { x' = [x[3] * cos(x[2]), x[3] * sin(x[2]), u[1], u[0]] }
task avoid = always all(norm(x[0:2] - obs[i] - vel[i] * t) >= 0.7 for i in range(3))
task go = eventually norm(x[0:2] - goal) <= 0.4
margin 0.05
minimize integral(dot(u, u) + 0.5 * dot(x[0:2] - goal, x[0:2] - goal))
"""
PATROL = """
horizon 12 step 0.2
param posts = [[0, 0], [3, 0], [1.5, 2.5]]
state p = [1.5, 0.8]
input u[2]
limit norm(u) <= 1.5
dynamics { p' = u }
noise p = 0.05
task patrol = all(always eventually[0, 10] norm(p - posts[i]) <= 0.5 for i in range(3))
margin 0.05
minimize integral(dot(u, u))
"""
STEP, STEPS, GOAL, DEADLINE = 0.2, 30, np.array([5.0, 0.0]), 0.02
EPISODES, EPISODE_STEPS = 30, 30


def unicycle(substeps):
    x, u, h = casadi.SX.sym("x", 4), casadi.SX.sym("u", 2), STEP / substeps

    def rate(x):
        return casadi.vertcat(x[3] * casadi.cos(x[2]), x[3] * casadi.sin(x[2]), u[1], u[0])

    end = x
    for _ in range(substeps):
        a = rate(end)
        b = rate(end + h / 2 * a)
        c = rate(end + h / 2 * b)
        end = end + h / 6 * (a + 2 * b + 2 * c + rate(end + h * c))
    return casadi.Function("step", [x, u], [end])


class CasadiMpc:
    """Multiple shooting, expanded to scalar operations, and started from its last solution, shifted.

    It keeps clear at the samples alone, and leaves reaching the goal to the cost.
    """

    def __init__(self, solver):
        step, given = unicycle(1), casadi.SX.sym("given", 16)
        states = [casadi.SX.sym("x", 4) for _ in range(STEPS + 1)]
        variables, cost, rows, is_equality = [], 0, [], []
        for k, x in enumerate(states):
            variables.append(x)
            if k < STEPS:
                variables.append(u := casadi.SX.sym("u", 2))
                cost += STEP * (casadi.sumsqr(u) + 0.5 * casadi.sumsqr(x[:2] - GOAL))
                rows.append(states[k + 1] - step(x, u))
                is_equality += [True] * 4
            centres = [
                given[4 + 2 * i : 6 + 2 * i] + k * STEP * given[10 + 2 * i : 12 + 2 * i] for i in range(3)
            ]
            rows += [casadi.sumsqr(x[:2] - centre) - 0.75**2 for centre in centres] if k else [x - given[:4]]
            is_equality += [False] * 3 if k else [True] * 4
        options = {"print_level": 0, "tol": 1e-4, "mu_init": 1e-3}
        if solver == "ipopt":
            options = {"ipopt": options | {"sb": "yes", "warm_start_init_point": "yes"}}
        else:
            options = {"fatrop": options, "structure_detection": "auto", "equality": is_equality}
        problem = {"x": casadi.vertcat(*variables), "p": given, "f": cost, "g": casadi.vertcat(*rows)}
        self._solve = casadi.nlpsol("mpc", solver, problem, options | {"print_time": False})
        high = np.tile([np.inf, np.inf, np.inf, 1.5, 1.5, 2], STEPS + 1)[:-2]
        low = np.tile([-np.inf, -np.inf, -np.inf, -0.3, -1.5, -2], STEPS + 1)[:-2]
        low[3], high[3] = -np.inf, np.inf
        self._bounds = {"lbx": low, "ubx": high, "lbg": 0, "ubg": np.where(is_equality, 0, np.inf)}
        self._bounds = {name: casadi.DM(value) for name, value in self._bounds.items()}
        self.reset()

    def reset(self):
        self._guess, self._time = {}, 0.0

    def step(self, x, params):
        given = np.r_[x, (params["obs"] + params["vel"] * self._time).ravel(), params["vel"].ravel()]
        found = self._solve(p=given, **self._guess, **self._bounds)
        z, of_bounds, of_rows = (found[key].full().ravel() for key in ("x", "lam_x", "lam_g"))
        self._guess = {
            "x0": np.r_[z[6:], z[-6:]],
            "lam_x0": np.r_[of_bounds[6:], of_bounds[-6:]],
            "lam_g0": np.r_[of_rows[8:12], of_rows[4:8], of_rows[15:-3], of_rows[-10:]],
        }
        self._time += STEP
        return z[4:6]


def episode(controller, seed, plant, noise):
    """Each obstacle appears late, near the robot's path. Gives the calls' seconds, cost and clearance."""
    rng, x, seconds, cost, clearance = np.random.default_rng(seed), np.zeros(4), [], 0.0, np.inf
    obs, vel = np.array([[3.0, 3], [4, -3], [9, 9]]), np.zeros((3, 2))
    controller.reset()
    for k in range(EPISODE_STEPS):
        for index, (appears, ahead) in enumerate([(3, 2.0), (8, 3.6), (12, 5.0)]):
            if k == appears:
                side = rng.choice([-1, 1])
                vel[index] = [rng.uniform(-0.2, 0.2), -side * rng.uniform(0.2, 0.6)]
                obs[index] = [ahead, side * rng.uniform(0.3, 1.2)] - vel[index] * k * STEP
        began = time.perf_counter()
        u = controller.step(x, {"obs": obs, "vel": vel})
        seconds.append(time.perf_counter() - began)
        cost += STEP * (u @ u + 0.5 * np.sum((x[:2] - GOAL) ** 2))
        x = plant(x, u).full().ravel() + rng.normal(0, noise, 4)
        clearance = min(clearance, np.linalg.norm(x[:2] - obs - vel * (k + 1) * STEP, axis=1).min())
    return seconds[1:], cost, clearance


def replanning():
    controllers = {"stlc": stlc.parse(OBSTACLES).controller(DEADLINE)}
    controllers |= {name: CasadiMpc(name) for name in ("fatrop", "ipopt")}
    plant, results, rows = unicycle(8), {}, []
    for noise, seed, name in product((0, 0.005), range(EPISODES), controllers):
        results.setdefault((noise, name), []).append(episode(controllers[name], seed, plant, noise))
    for (noise, name), episodes in results.items():
        seconds, costs, clearances = map(np.array, zip(*episodes))
        times = [f"{1e3 * each:.2f}" for each in np.percentile(seconds, [50, 99])]
        rows.append([f"{noise}", name, *times, f"{np.mean(seconds <= DEADLINE):.1%}", f"{costs.mean():.2f}"])
        rows[-1].append(f"{np.count_nonzero(clearances < 0.7)}")
    table(
        [
            "noise",
            "controller",
            "median, ms",
            "99th percentile, ms",
            "within 20 ms",
            "mean cost",
            "collisions",
        ],
        rows,
    )


def patrol(steps=10_000):
    mission, rng = stlc.parse(PATROL), np.random.default_rng(0)
    controller, path, seconds = (
        mission.controller(DEADLINE),
        np.tile([1.5, 0.8], (steps + 1, 1)),
        np.zeros(steps),
    )
    blocks, fallbacks = [], 0
    for k in range(steps):
        if k in (500, steps - 1):
            gc.collect()
            blocks.append(sys.getallocatedblocks())
        began = time.perf_counter()
        u = controller.step(path[k])
        seconds[k] = time.perf_counter() - began
        fallbacks += controller.status != "satisfied"
        path[k + 1] = path[k] + STEP * u + rng.normal(0, 0.05 * STEP**0.5, 2)
    spec = stlc.parse(PATROL.replace("always", f"always[0, {steps * STEP - 10}]"))
    result = spec.check({"t": STEP * np.arange(steps + 1), "p": path, "u": 0 * path})
    cells = [f"{steps:,}", result.verdict, f"{result.robustness:.3f}", f"{1e3 * np.median(seconds):.2f}"]
    header = ["steps", "verdict", "robustness", "median call, ms", "not `satisfied`", "allocated blocks"]
    table(header, [[*cells, f"{fallbacks}", " to ".join(map("{:,}".format, blocks))]])


def export():
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-O2", "-shared", "-fPIC"]
    rng, rows = np.random.default_rng(0), []
    for path in sorted(ROOT.glob("specs/*/*.stl")):
        mission = stlc.load(path)
        if not (mission.problem.steps and mission.problem.dynamics and mission.problem.inputs):
            continue
        data = path.with_suffix(".csv") if mission.problem.signals else None
        solution = mission.solve(first=True, time_limit=5, data=data)
        with tempfile.TemporaryDirectory() as folder:
            solution.export_c(folder)
            subprocess.run(["gcc", *flags, "policy.c", "-o", "policy.so", "-lm"], cwd=folder, check=True)
            in_c = ctypes.CDLL(f"{folder}/policy.so").stlc_policy
        memory, u, error = np.zeros(10_000), np.zeros(solution.policy.inputs), 0.0
        for t, x in zip(solution.trajectory["t"], solution.states):
            x = x + rng.normal(0, 0.1, len(x)) * np.ptp(solution.states, axis=0)
            assert in_c(memory.ctypes, ctypes.c_double(t), x.ctypes, u.ctypes) == 0
            error = max(error, np.abs(u - solution.policy(t, x)).max())
        rows.append([f"{path.parent.name}/{path.stem}", f"{error:.1e}"])
    table(["mission", "largest difference from Python"], rows)


if __name__ == "__main__":
    if "--cpu" in sys.argv:
        sys.argv.remove("--cpu")
        time.perf_counter = time.thread_time  # before stlc imports its controller
    for name in sys.argv[1:] or ["replanning", "patrol", "export"]:
        {"replanning": replanning, "patrol": patrol, "export": export}[name]()
