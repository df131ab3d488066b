"""Random missions, with every claim of `solve` put to SciPy's integrator and the slow semantics.

STLC_FUZZ sets how many there are of each kind.
"""

import os
import random

import numpy as np
import pytest
from replay import ROUNDING, Rules, faults_of

import stlc

COUNT = int(os.environ.get("STLC_FUZZ", 12))


class Writer:
    """Writes a random well-formed mission."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.steps, self.dt = self.pick(1, 2, 3, 5, 6, 8, 8, 12), self.pick(0.1, 0.25, 0.5, 1)
        self.states = ["x", "y", "z"][: self.pick(1, 2, 2, 3)]
        self.inputs = ["u", "v"][: self.pick(1, 2)]

    def pick(self, *options):
        return self.rng.choice(options)

    def fill(self, depth, *templates):
        """One of the templates, with each {letter} replaced by a random part of that kind."""
        parts = {
            "x": lambda: self.pick(*self.states),
            "u": lambda: self.pick(*self.inputs),
            "c": lambda: self.pick("0", "0.5", "1", "(-1)", "0.3", "(-0.2)", "2", "k"),
            "r": lambda: self.pick(">=", "<=", ">=", "<=", ">", "<"),
            "w": self.window,
            "e": lambda: self.number(depth - 1),
            "p": lambda: self.predicate(depth - 1),
            "f": lambda: self.formula(depth - 1),
        }
        head, *rest = self.pick(*templates).split("{")
        return head + "".join(parts[piece[0]]() + piece[2:] for piece in rest)

    def window(self):
        start = self.pick(0, 0, 0, 1, 2, self.steps // 2)
        end = start + self.pick(0, 1, 2, self.steps // 2, self.steps - min(start, self.steps), 1.5, np.inf)
        return self.pick("", *[f"[{start * self.dt:g}, {end * self.dt:g}]"] * 2)

    def number(self, depth):
        if depth <= 0 or self.rng.random() < 0.4:
            return self.fill(0, *["{x}"] * 6, "{u}", "{u}", "t", "{c}")
        unary = self.pick(*"sin cos tan asin acos atan tanh exp log sqrt abs abs sign floor".split())  # noqa: SIM905
        return self.fill(
            depth,
            *("({e} + {e})", "({e} - {e})", "({c} * {e})", "({e} * {e})", "({e} / ({x} + 3))", "({e}^2)"),
            *(unary + "({e} + {x} / 4)", unary + "({x})", "atan2({e}, {e})", "mod({e}, 1.5)", "prev({e})"),
            *("min({e}, {e})", "max({e}, {e})", "clip({e}, -1, 1)", "norm([{e}, {e}] - {c})"),
            *("if({p}, {e}, {e})", "interp({e}, [-1, 0, 2], [1, 0, 3])", "({e} - prev({e}))"),
        )

    def predicate(self, depth):
        return self.fill(
            depth + 1,
            *["{e} {r} {c}"] * 6,
            *("{e} {r} {e}", "{e} {r} {e}", "-1 <= {e} < 2", "abs({e} - {c}) <= 0.3", "{x} != {c}"),
            *(
                "inside([{x}, {e}], [[-1, -1], [2, 0], [0.5, 0.5], [0, 2]])",
                "{x} == {c}",
                "true",
                "k {r} {c}",
            ),
        )

    def formula(self, depth):
        if depth <= 0:
            return f"({self.predicate(self.pick(0, 1, 2))})"
        return self.fill(
            depth,
            *["(always{w} {f})", "(eventually{w} {f})"] * 4,
            *("({f} until{w} {f})", "({f} until{w} {f})", "({f} since{w} {f})", "(not {f})", "exact({f})"),
            *("(once{w} {f})", "(historically{w} {f})", "rise({f})", "fall({f})", "(rho({f}) {r} {c})"),
            *("({f} and {f})", "({f} or {f})", "({f} implies {f})"),
        )

    def equations(self, discrete):
        rates = ("{u}", "{u}", "{u} - 0.5 * {x}", "{x} + {u}", "{x}", "{u} + 0.3 * {e}", "{u} * cos({x})")
        return "  ".join(
            (f"next {x} = {x} + {self.dt} * " if discrete else f"{x}' = ") + f"({self.fill(2, *rates)})"
            for x in self.states
        )

    def mission(self):
        time, chance = self.pick("discrete", "euler", "rk4"), self.rng.random
        lines = [f"horizon {self.steps * self.dt:g} step {self.dt}" + " using euler" * (time == "euler")]
        lines += ["param k = 0.7", *(f"state {x} = {self.pick(0, 0, 0.4, -1, 1.5)}" for x in self.states)]
        lines += [f"input {u}" for u in self.inputs]
        lines += [f"limit abs({u}) <= {self.pick(1, 2, 5)}" for u in self.inputs if chance() < 0.8]
        for block in ("dynamics", "plant")[: 1 + (chance() < 0.1)]:
            lines.append(f"{block} {{ {self.equations(time == 'discrete')} }}")
        limits = (
            *("abs({x}) <= 3", "abs({u} - prev({u})) <= 0.5", "norm([{u}, {u}]) <= 1.5", "{p}", "{p} or {p}"),
            *("final({x}) == {c}", "final({e}) {r} {c}", "integral({e}^2) <= 2", "time_to({f}) <= 2"),
        )
        lines += [f"limit {self.fill(2, *limits)}" for _ in range(self.pick(0, 0, 0, 1, 1, 2))]
        lines += [
            f"task {self.formula(self.pick(0, 1, 1, 2, 2, 3))}" for _ in range(self.pick(0, 1, 1, 1, 2))
        ]
        costs = (
            *("integral({u}^2)", "integral({u}^2 + {e}^2)", "final({e}) + integral(abs({u}))", "{c}"),
            *("time_to({f}) + 0.1 * integral({u}^2)", "integral({u}^2) - rho({f})", "integral({e})"),
        )
        optional = {
            f"margin {self.pick(0, 0.01, 0.1, 0.5)}": 0.6,
            f"minimize {self.fill(2, *costs)}": 0.7,
            "noise x = 0.02": 0.1,
            f"solver {{ method = {self.pick('pi2', 'gpi2', 'agpi2')}  iterations = 5 }}": 0.1,
        }
        return "\n".join(lines + [line for line, share in optional.items() if chance() < share]) + "\n"


def hazardous_mission(seed):
    """A vehicle among obstacles that are thinner than its steps, with dynamics that are faster than them."""
    rng = random.Random(seed)
    steps, dt = rng.choice([6, 10, 16, 24]), rng.choice([0.1, 0.25, 0.5, 1])
    horizon = steps * dt
    speed = rng.choice([10, 16, 30]) / horizon
    lag, swing = dt / rng.choice([5, 50, 200]), rng.choice([2, 7, 15]) / dt
    dynamics = rng.choice(
        [
            f"p' = {speed} * u  v' = -v",
            f"p' = v  v' = {4 * speed / horizon} * u",
            f"p' = v  v' = ({speed} * u - v) / {lag}",
            f"p' = {speed} * u + [0, v[0]]  v' = {swing} * [v[1], {speed / 4} * u[0] - v[0]]",
            f"p' = {speed} * u + [0, {speed / 2} * sin({swing} * t)]  v' = -v",
            f"p' = {speed} * u[0] * [cos(v[0]), sin(v[0])]  v' = [{2 / dt} * u[1], 0]",
            f"p' = v  v' = ({speed} * u - v * sqrt(dot(v, v) + 1) / {speed}) / {10 * lag}",
        ]
    )

    def obstacle():
        x, y, thin = round(rng.uniform(1, 5), 2), round(rng.uniform(-1, 1), 2), rng.choice([0.002, 0.02, 0.1])
        return rng.choice(
            [
                f"not inside(p, [[{x}, -9], [{x + thin}, -9], [{x + thin}, {y}], [{x}, {y}]])",
                f"not inside(p, [[{x}, {y - 1}], [{x + thin}, {y - 1}], [{x + 0.5}, {y + 1}]])",
                f"(abs(p[0] - {x}) >= {thin} or abs(p[1] - {y}) <= 0.2)",
                f"norm(p - [{x}, {y / 4}]) >= {rng.choice([thin, 0.5])}",
                f"norm(p - [{x}, {y} + sin({swing} * t)]) >= 0.3",
                f"abs(v[{rng.randrange(2)}]) <= {speed * rng.choice([0.3, 0.8])}",
            ]
        )

    clear = " and ".join(obstacle() for _ in range(rng.choice([1, 2, 4, 14])))
    goal = f"norm(p - [6, {rng.choice([0, 0.5, -1])}]) <= {rng.choice([0.1, 0.4])}"
    demands = [
        f"task eventually {goal}\ntask always ({clear})",
        f"task eventually {goal}\nlimit {clear}",
        f"task ({clear}) until {goal}",
        f"task eventually always[0, {1.5 * dt}] {goal} and always[{dt / 2}, {horizon - dt / 2}] ({clear})",
        f"task eventually {goal} and always (({clear}) or eventually[0, {1.5 * dt}] p[1] >= 1)",
    ]
    lines = [
        f"horizon {horizon:g} step {dt}\nstate p = [0, 0]\nstate v = [0, 0]\ninput u[2]\nlimit norm(u) <= 1",
        f"dynamics {{ {dynamics} }}",
        rng.choice(demands),
        f"margin {rng.choice([0, 0, 0, 0.02])}",
        rng.choice(["minimize integral(dot(u, u))"] * 3 + [f"minimize time_to({goal})", ""]),
    ]
    return "\n".join(lines) + "\n"


def random_inputs(problem, rng, size):
    inputs = size * rng.uniform(-1, 1, (len(problem.u), problem.steps)).round(rng.choice([0, 3]))
    return np.hstack([inputs, inputs[:, -1:]])


def turned_towards(inputs, rules):
    """With `not` before each task that these inputs violate, so that a false `infeasible` is found out."""
    with np.errstate(all="ignore"):
        trace = rules.trace(rules.rollout(inputs), inputs)
    head, *rest = rules.problem.source.text.split("\ntask ")
    wrong = [int(trace.signal(task.formula, "verdict")[0] < 0) for task in rules.problem.tasks]
    return "\ntask ".join([head, *("not " * turn + piece for turn, piece in zip(wrong, rest))])


@pytest.mark.parametrize("seed", range(COUNT))
def test_every_claim_about_a_random_mission_is_true(seed, record_property):
    text, rng = Writer(seed).mission(), np.random.default_rng(seed)
    problem = stlc.parse(text).problem
    probes = [random_inputs(problem, rng, size) for size in [0.2, 0, 1, 1, 2, 5] * 5]
    print(text := turned_towards(probes[0], Rules(problem)) if seed % 3 else text)
    solution = stlc.parse(text).solve(seed=seed, time_limit=0.1, threads=1)
    record_property("status", solution.status)
    problem, states, inputs = solution.problem, solution.states.T, solution.inputs.T
    rules = Rules(problem)
    with np.errstate(all="ignore"):
        if solution.status == "satisfied":
            assert rules.faults(states, inputs) == []
            trace = rules.trace(states, inputs)
            robustness = {task.name: trace.signal(task.formula, "planned")[0] for task in problem.tasks}
            cost = problem.cost and pytest.approx(trace.number(problem.cost)[0], ROUNDING, ROUNDING)
            assert solution.tasks == pytest.approx(robustness, ROUNDING, ROUNDING)
            assert solution.cost == cost
            assert np.isfinite(solution.policy(0, states[:, 0])).all()
        else:
            assert solution.result["reasons"]
        for tried in probes * (solution.status == "infeasible"):
            assert any(rules.at_samples(rules.trace(rules.rollout(tried), tried))), tried


@pytest.mark.parametrize("seed", range(COUNT))
def test_a_plan_among_thin_obstacles_holds_at_every_instant(seed, record_property):
    print(text := hazardous_mission(seed))
    solution = stlc.parse(text).solve(seed=seed, first=seed % 3 == 0, time_limit=0.3, threads=1)
    record_property("status", solution.status)
    assert solution.status != "satisfied" or faults_of(solution) == []


@pytest.mark.parametrize(
    ("rate", "demand", "fault"),
    [
        ("u", "limit final(x) == 2.001", "limit final(x) == 2.001"),
        ("0", "task eventually x > 0", "task1 is not satisfied"),
        ("u", "task eventually x >= 1.9 margin 0.2", "task1 misses its margin"),
        ("u", "task always abs(x - 0.5) >= 0.1", "task1 fails between samples"),
        ("u", "limit abs(x - 0.5) >= 0.1", "limit abs(x - 0.5) >= 0.1 between samples"),
        ("u", "task (abs(x - 0.5) >= 0.01) until x >= 1", "task1 fails between samples"),
        ("u", "task not eventually abs(x - 1.5) <= 0.01", "task1 fails between samples"),
        ("u + cos(20 * t)", "task always[0, 1] x <= t + 0.048", "task1 fails between samples"),
    ],
)
def test_the_rules_catch_a_bad_plan(rate, demand, fault):
    text = f"horizon 2 step 1 state x = 0 input u dynamics {{ x' = {rate} }} {demand}"
    rules, inputs = Rules(stlc.parse(text).problem), np.ones((1, 3))
    assert rules.faults(rules.rollout(inputs), inputs) == [fault]
    assert "the states are not the plant's" in rules.faults(rules.rollout(inputs) + 0.001, inputs)
