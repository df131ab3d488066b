"""A policy keeps its input limits whatever their logic. Python evaluates them, and a grid searches them."""

import itertools
import os

import numpy as np
import pytest

import stlc
from stlc.control.assembly import assemble
from stlc.ir.expr import evaluate
from stlc.ir.system import constants
from stlc.planning.plan import Law
from stlc.planning.run import Run

MISSIONS = int(os.environ.get("STLC_RANDOM_LIMITS", 24))
STEPS = 12
SLACK = 1e-9


def obedient(limits, count, data=None, plan=None, head=""):
    """A policy whose law requests the first states, so that the caller chooses what the limiter gets."""
    text = f"""horizon {STEPS} step 1 state r = zeros({count}) state x = 0 input u[{count}] {head}
    dynamics {{ r' = 0 * u  x' = 0 }} """ + " ".join(f"limit {each}" for each in limits)
    instance = stlc.parse(text).instance(data=data)
    trace = None if plan is None else Run(instance).confirm(np.tile(plan, (STEPS, 1))).trace
    return assemble(instance, Law(instance.problem.x[:count], np.zeros((0, 1))), trace), instance


class Random:
    """Limits as text, each with a function that says where it holds. `u` has an input in each row.

    A comparison of inputs may be off by `slack`, which is negative to ask for room.
    """

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.count = int(self.rng.choice([1, 1, 2, 2, 2, 3]))

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def number(self, low, high):
        return self.rng.integers(low * 8, high * 8 + 1) / 8

    def guard(self):
        a, b = sorted([self.number(0, STEPS), self.number(0, STEPS)])
        level = self.number(-1, 1)
        return self.pick(
            (f"{a} <= t <= {b}", lambda at, slack: a <= at["t"] <= b),
            (f"t < {a}", lambda at, slack: at["t"] < a),
            (f"x > {level}", lambda at, slack: at["x"] > level),
            (f"abs(x) <= {abs(level)}", lambda at, slack: abs(at["x"]) <= abs(level)),
            ("w >= 0.5", lambda at, slack: at["w"] >= 0.5),
            ("w == 1", lambda at, slack: at["w"] == 1),
        )

    def comparison(self):
        i, j = self.rng.integers(self.count, size=2)
        c, size = self.number(-1, 1), self.number(0.25, 1.5)
        a, b = self.pick(1, -1, 2, 0.3), self.pick(1, -1, 0.5)
        gaps = [
            (f"u[{i}] <= {c}", lambda at: c - at["u"][i]),
            (f"u[{i}] > {c}", lambda at: at["u"][i] - c),
            (f"abs(u[{i}]) <= {size}", lambda at: size - abs(at["u"][i])),
            (f"abs(u[{i}]) >= {size}", lambda at: abs(at["u"][i]) - size),
            (f"u[{i}]^2 >= {size}", lambda at: at["u"][i] ** 2 - size),
            (f"u[{i}] <= w + 0.5 * x", lambda at: at["w"] + 0.5 * at["x"] - at["u"][i]),
            (f"u[{i}] * x <= {c}", lambda at: c - at["u"][i] * at["x"]),
            (f"{a} * u[{i}] + {b} * u[{j}] <= {c}", lambda at: c - a * at["u"][i] - b * at["u"][j]),
            (f"sum(u) >= {c}", lambda at: at["u"].sum(0) - c),
            (f"sum(abs(u)) <= {size}", lambda at: size - abs(at["u"]).sum(0)),
            (f"norm(u) <= {size}", lambda at: size - np.linalg.norm(at["u"], axis=0)),
            (f"norm(u) >= {size}", lambda at: np.linalg.norm(at["u"], axis=0) - size),
            (f"max(u) >= {c}", lambda at: at["u"].max(0) - c),
            (
                f"abs(u[{i}] - prev(u[{i}])) <= {size}",
                lambda at: size - abs(at["u"][i] - (at["u"] if at["before"] is None else at["before"])[i]),
            ),
        ]
        equalities = [
            (f"u[{i}] == {c}", lambda at: at["u"][i] - c),
            (f"u[{i}] == 0", lambda at: at["u"][i]),
            (f"sum(u) == {c}", lambda at: at["u"].sum(0) - c),
            (f"u[{i}] * u[{j}] == 0", lambda at: at["u"][i] * at["u"][j]),
        ]
        if self.rng.random() < 0.3:
            text, gap = self.pick(*equalities)
            return text, lambda at, slack: abs(gap(at)) <= abs(slack)
        text, gap = self.pick(*gaps)
        return text, lambda at, slack: gap(at) > 0 if " > " in text else gap(at) >= -slack

    def formula(self, depth):
        kind = self.pick("plain", "or", "or", "guarded", "guarded", "and", "triggered") if depth else "plain"
        if kind == "plain":
            return self.comparison()
        if kind == "triggered":
            i, c = self.rng.integers(self.count), self.number(-1, 1)
            left, holds = f"u[{i}] >= {c}", lambda at, slack: at["u"][i] >= c
        else:
            left, holds = self.guard() if kind == "guarded" else self.formula(depth - 1)
        right, also = self.formula(depth - 1)
        if kind == "and":
            return f"({left}) and ({right})", lambda at, slack: holds(at, slack) & also(at, slack)
        if kind == "or":
            return f"({left}) or ({right})", lambda at, slack: holds(at, slack) | also(at, slack)
        return (
            f"({left}) implies ({right})",
            lambda at, slack: np.logical_not(holds(at, slack)) | also(at, slack),
        )

    def limits(self):
        box = "abs(u) <= 2", lambda at, slack: abs(at["u"]).max(0) <= 2
        return [box, *(self.formula(self.pick(1, 1, 2)) for _ in range(self.rng.integers(1, 4)))]


def holds(limits, at, slack):
    return np.all(np.broadcast_arrays(*(check(at, slack) for _, check in limits)), axis=0)


@pytest.mark.parametrize("seed", range(MISSIONS))
def test_random_limits_are_kept_wherever_an_input_keeps_them(seed):
    random = Random(seed)
    limits, count, rng = random.limits(), random.count, random.rng
    changes = np.append(0, np.sort(rng.uniform(0.01, STEPS, 20)))
    data = {"t": changes, "w": rng.choice([0, 0.25, 1], len(changes))}
    policy, _ = obedient([text for text, _ in limits], count, data, head="signal w hold")
    grid = np.array(list(itertools.product(np.arange(-2, 2.01, 1 / 8), repeat=count))).T
    is_timeless = not any(word in text for text, _ in limits for word in ("t <", "w "))
    for _ in range(6):
        before = None
        for k in range(STEPS):
            t = k + (rng.choice([0, rng.uniform(-0.05, 0.9)]) if k else 0)
            x, request = rng.uniform(-1.5, 1.5), rng.normal(size=count) * rng.choice([0.3, 1, 1, 1e6])
            u = policy(t, [*request, x])
            at = {"t": t, "x": x, "w": data["w"][changes.searchsorted(t, "right") - 1], "before": before}
            feasible = grid[:, holds(limits, at | {"u": grid}, 0)]
            story = [text for text, _ in limits], at, request, u
            assert abs(u).max() <= 2, story
            if feasible.size:
                assert holds(limits, at | {"u": u}, SLACK), story
            if feasible.size and is_timeless:  # otherwise it also keeps them for the rest of the step
                nearest = np.linalg.norm(feasible.T - request, axis=1).min()
                assert np.linalg.norm(u - request) <= (nearest + 1e-6 if count < 3 else nearest + 0.5), story
            before = u


@pytest.mark.parametrize("seed", range(MISSIONS))
def test_the_confirmation_leaves_alone_any_input_that_keeps_the_limits(seed):
    random = Random(seed)
    limits, count = random.limits(), random.count
    _, instance = obedient([text for text, _ in limits], count, {"t": [0], "w": [1]}, head="signal w")
    system, problem = instance.system, instance.problem
    grid = np.array(list(itertools.product(np.arange(-2, 2.01, 1 / 8), repeat=count))).T
    for before in random.rng.permuted(grid, axis=1).T[:8]:
        at = {"t": 3.0, "x": random.number(-1, 1), "w": 1.0, "before": before}
        feasible = grid[:, holds(limits, at | {"u": grid}, 0)]
        values = dict(zip(system.leaves, [0.0] * count + [at["x"]] + [0.0] * 99))
        values |= dict(zip(problem.u, feasible)) | dict(zip(system.leaves[-2:], (at["t"], at["w"])))
        values |= {memory: before[value.data[1]] for value, memory in system.memories.items()}
        for saturated, given in zip(evaluate(system.saturated, constants(problem) | values), feasible):
            assert saturated == pytest.approx(given, abs=1e-15)


def on_off(u):
    return np.minimum(abs(u), abs(u - 1))


UNITS = "all(u[i] == 0 or u[i] == 1 for i in range(6)) and 2 * u[:6] <= u[6:] <= 5 * u[:6]"
LARGE = {
    "a budget for a hundred": (
        ["0 <= u <= 1", "sum(u) <= 10 + x"],
        np.zeros(100),
        lambda u, x, before: [-u, u - 1, u.sum() - 10 - x],
    ),
    "a total that follows the state": (
        ["0 <= u <= 1", "sum(u) == 5 + x"],
        np.full(12, 5 / 12),
        lambda u, x, before: [-u, u - 1, abs(u.sum() - 5 - x)],
    ),
    "three pumps of twelve": (
        ["all(each == 0 or each == 1 for each in u)", "sum(u) == 3", "x > 0 implies u[0] == 0"],
        np.arange(12) < 3,
        lambda u, x, before: [on_off(u), abs(u.sum() - 3), u[0] * (x > 0)],
    ),
    "generators": (
        [UNITS, "sum(u[6:]) <= 12 + x"],
        np.array([1, 1, 0, 0, 0, 0, 5, 5, 0, 0, 0, 0]),
        lambda u, x, before: [on_off(u[:6]), 2 * u[:6] - u[6:], u[6:] - 5 * u[:6], u[6:].sum() - 12 - x],
    ),
    "a ball and a ball of rates": (
        ["norm(u) <= 1", "norm(u - prev(u)) <= 0.3"],
        np.zeros(3),
        lambda u, x, before: [np.linalg.norm(u) - 1, np.linalg.norm(u - before) - 0.3],
    ),
    "a diamond in six dimensions": (
        ["sum(abs(u)) <= 2 + x"],
        np.zeros(6),
        lambda u, x, before: [abs(u).sum() - 2 - x],
    ),
    "a thrust cone": (
        ["norm(u[:2]) <= 0.5 * u[2]", "1 <= norm(u) <= 3"],
        np.array([0, 0, 2]),
        lambda u, x, before: [np.linalg.norm(u[:2]) - 0.5 * u[2], abs(np.linalg.norm(u) - 2) - 1],
    ),
    "a cubic": (
        ["abs(u) <= 3", "u[0]^3 + u[0] <= x", "tanh(u[1]) >= 0.5 * x"],
        np.zeros(2),
        lambda u, x, before: [u[0] ** 3 + u[0] - x, 0.5 * x - np.tanh(u[1])],
    ),
    "whole numbers": (
        ["u == floor(u)", "0 <= u <= 4.5 + x"],
        np.zeros(1),
        lambda u, x, before: [u - np.floor(u), -u, u - 4.5 - x],
    ),
}


@pytest.mark.parametrize("name", LARGE)
def test_large_and_curved_limits_are_kept_and_still_give_way_to_the_law(name):
    limits, plan, excess = LARGE[name]
    policy, _ = obedient(limits, len(plan), plan=plan)
    rng, moved = np.random.default_rng(0), []
    for _ in range(10):
        before = None
        for k in range(STEPS):
            x, request = rng.uniform(-1.5, 1.5), plan + rng.normal(size=len(plan)) * rng.choice([0.3, 1, 10])
            u = policy(k, [*request, x])
            assert max(map(np.max, excess(u, x, u if before is None else before))) <= SLACK, (x, request, u)
            moved.append(np.linalg.norm(u - request) < np.linalg.norm(plan - request))
            before = u
    assert np.mean(moved) > 0.2


def test_where_no_input_keeps_every_limit_the_inputs_own_range_holds():
    policy, _ = obedient(["norm(u) <= 1", "u[0] >= x"], 2)
    assert np.linalg.norm(policy(0, [5, 5, 3])) == pytest.approx(1)


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        ("rise(u[0] > 0.5) implies always[0, 2] u[0] == 1", [0, 1, 1, 1, 0, 0, 1, 1]),
        ("once[1, 2] u[0] > 0.5 implies u[0] == 0", [0, 1, 0, 0, 0, 0, 1, 0]),
        ("fall(u[0] > 0.5) implies x > 0", [0, 1, 1, 1, 1, 1, 1, 1]),
        ("always[4, inf] u[0] == 0", [0, 1, 0, 0, 0, 0, 0, 0]),
    ],
)
def test_limits_that_look_a_few_steps_back_or_ahead(limit, expected):
    policy, _ = obedient(["u[0] == 0 or u[0] == 1", limit], 1)
    requests = [0, 1, 0, 0, 0, 0, 1, 0 if "rise" in limit else 1]
    assert [policy(k, [request, 0])[0] for k, request in enumerate(requests)] == expected


def test_an_input_keeps_its_limits_for_as_long_as_it_is_held():
    data = {"t": [0, 2.4, 2.6], "w": [1, 0.2, 1]}
    policy, _ = obedient(
        ["0 <= u[0] <= w", "5.3 <= t <= 5.4 implies u[0] == 0"], 1, data, head="signal w hold"
    )
    assert [policy(t, [9, 0])[0] for t in (1, 2, 2.5, 3, 4, 5, 6)] == [1, 0.2, 0.2, 1, 1, 0, 1]


def test_a_team_shares_one_kernel_whatever_its_agents_own_numbers():
    speeds = 1 + np.arange(20) / 10
    limits = [f"norm(u[{2 * i}:{2 * i + 2}]) <= speed[{i}]" for i in range(20)]
    policy, _ = obedient(limits, 40, head=f"param speed = {speeds.tolist()}")
    assert np.linalg.norm(policy(0, np.full(41, 9.0)).reshape(20, 2), axis=1) == pytest.approx(speeds)
    assert len({kernel.address for kernel, _ in policy.graph.evaluator.calls}) == 1
