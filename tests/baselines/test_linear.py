"""The mixed-integer program behind `milp` and `auto`, against enumeration and closed forms."""

import subprocess
import sys
from itertools import product

import numpy as np
import pytest

import stlc
from stlc.planning.run import Run
from stlc.solvers.baselines.linear.scope import applies, input_settings
from stlc.solvers.baselines.linear.search import BranchAndBound, Budget

LINE = "horizon 2 step 0.25 state x = 0 input u limit abs(u) <= 1 dynamics { x' = u } "
PLANE = "horizon 2 step 0.5 state p = [0, 0] input u[2] limit abs(u) <= 3 dynamics { p' = u } "
GENERATORS = """horizon 6 step 1 state e = 0 input on[2] in {0, 1} input g[2]
    limit [50, 30] * on <= g <= [250, 120] * on
    dynamics { next e = e + sum(g) }
    task always sum(g) >= 150
    minimize integral(dot([20, 45], g) + dot([100, 250], on))"""
DYNAMICS = [
    "next x = 0.8 * x + u  next y = y + 0.5 * x",
    "next x = 0.9 * x + max(u, 0) + 0.5 * min(u, 0)  next y = abs(x) - 0.3 * y + prev(u)",
    "next x = x + u * (1 - 0.3 * y)  next y = 0.5 * y + 0.2 * x",
    "x' = u - 0.4 * x  y' = 0.7 * x",
    "x' = y  y' = u - 2 * x",
]


@np.errstate(all="ignore")
def linear_plan(instance):
    """The inputs of the cheapest confirmed plan, if there is one."""
    search = BranchAndBound(instance, Run(instance).confirm, Budget())
    plans = [plan for plan in search.plans(proving=False) if plan.confirmed]
    return min(plans, key=lambda plan: plan.objective).inputs if plans else None


def random_mission(rng):
    """One input with three settings, over five steps, so that every plan can be tried."""

    def value(depth):
        if depth == 0:
            term = f"{rng.uniform(-1, 1):.2f} * {rng.choice(['x', 'y', 'u', 'prev(x)'])}"
            return f"{term} + {rng.uniform(-1, 1):.2f}"
        a, b = value(depth - 1), value(rng.integers(depth))
        return rng.choice([f"abs({a})", f"min({a}, {b})", f"max({a}, {b})", f"{a} - ({b})", f"u * ({a})"])

    def test():
        return f"{value(rng.integers(3))} {rng.choice(['<=', '>', '>='])} {rng.uniform(-0.5, 0.5):.3f}1"

    task = rng.choice(
        [
            f"always[1, 4] ({test()} or {test()})",
            f"eventually[1, 5] ({test()} and {test()})",
            f"{test()} until[1, 4] {test()}",
            f"always[0, 3] ({test()} implies eventually[0, 2] {test()})",
        ]
    )
    dynamics = rng.choice(DYNAMICS)
    limit = rng.choice(["", f"limit abs(integral({value(1)})) <= 3", "limit abs(u - prev(u)) <= 2"])
    text = f"""horizon 5 step 1 state x = 0.1 state y = 0 input u in {{-1, 0, 1.5}} {limit}
        dynamics {{ {dynamics} }} task {task} margin {rng.choice([0, 0.05])}
        minimize integral({value(2)} + {rng.integers(2)} * (x - 1)^2) + final({value(1)})"""
    return text, "next" in dynamics


@pytest.mark.parametrize("seed", range(25))
def test_against_every_plan_of_a_random_mission(seed):
    text, is_discrete = random_mission(np.random.default_rng(seed))
    mission = stlc.parse(text)
    run = Run(mission.instance())
    plans = [run.confirm(np.array(inputs)[:, None]) for inputs in product((-1, 0, 1.5), repeat=5)]
    best = min((plan.cost for plan in plans if plan.confirmed), default=None)
    solution = mission.solve(method="milp")
    if best is None:
        assert solution.status == "infeasible" or not is_discrete, text
    elif is_discrete:
        assert solution.status == "satisfied", text
        assert solution.cost == pytest.approx(best, rel=0.01 if "1 * (x - 1)^2" in text else 1e-6), text
    else:
        assert solution.status != "infeasible", text


@pytest.mark.parametrize(
    ("text", "optimum"),
    [
        (GENERATORS, 18_600),
        (LINE + "minimize -final(abs(x - 0.5))", -2.5),
        (LINE + "minimize final(min(abs(x - 1) + 0.3, abs(x + 0.5))) + 0.1 * integral(abs(u))", 0.05),
        (LINE + "task eventually x >= 1 minimize integral(max(u - 0.25, 0)^2)", 0.125),
        (LINE + "limit integral(abs(u)) >= 1.5 minimize final(abs(x)) + integral(abs(u))", 1.5),
        (LINE + "task always x <= 5 minimize integral(u^2) - rho(eventually x >= 0)", -0.5),
        (LINE + "limit final(x) == 1 minimize integral(if(t < 1, 1, 3) * u^2)", 0.75),
        (PLANE + "limit final(p) == [1, 2] minimize integral(u[0]^2 + u[0] * u[1] + 2 * u[1] * u[1])", 5.5),
        (PLANE + "task eventually abs(p[0]) + 2 * abs(p[1]) >= 2 minimize integral(dot(u, u))", 0.4),
    ],
)
def test_the_inputs_pass_the_confirmation_as_they_are_and_cost_the_least(text, optimum):
    instance = stlc.parse(text).instance()
    inputs = linear_plan(instance)
    plan = Run(instance).confirm(inputs)
    assert plan.confirmed and np.array_equal(plan.inputs, inputs)
    assert plan.cost == pytest.approx(optimum, rel=1e-4)
    assert np.array_equal(linear_plan(instance), inputs)


def test_ties_are_exact():
    assert stlc.parse(GENERATORS).solve(method="milp").cost == 18_600


def test_a_switched_heater_keeps_its_band_between_samples():
    mission = stlc.parse("""horizon 12 step 0.5 state room = 20.6 state coil = 25 input on in {0, 1}
        dynamics { coil' = 2 * (room - coil) + 22 * on  room' = 0.9 * (coil - room) + 0.3 * (5 - room) }
        task always 20 <= room <= 22.5 minimize integral(on)""")
    inputs = linear_plan(mission.instance())[:-1, 0]
    assert set(inputs) == {0, 1}
    room, coil, rooms = 20.6, 25, []
    for on in inputs.repeat(5000):
        room, coil = (
            room + 1e-4 * (0.9 * (coil - room) + 0.3 * (5 - room)),
            coil + 1e-4 * (2 * (room - coil) + 22 * on),
        )
        rooms.append(room)
    assert min(rooms) >= 20 - 1e-3 and max(rooms) <= 22.5 + 1e-3


def test_an_unstable_system_ends_on_its_equality():
    mission = stlc.parse("""horizon 3 step 0.1 state x = 0.1 state v = 0 input u limit abs(u) <= 5
        dynamics { x' = v  v' = 16 * x + u } limit final(x) == 0.2 task always x <= 0.25
        minimize integral(abs(u))""")
    assert linear_plan(mission.instance()) is not None


def test_a_mission_with_no_plan_gives_none():
    assert linear_plan(stlc.parse(LINE + "task eventually x >= 3").instance()) is None


def test_a_cost_with_no_lower_bound():
    free = LINE.replace("limit abs(u) <= 1", "")
    assert stlc.parse(free + "minimize -final(x)").solve(method="milp").status == "unbounded"
    far = stlc.parse(free + "minimize integral(u^2 - 2000 * u)").solve(method="milp")
    assert far.status == "satisfied" and far.cost == pytest.approx(-2e6, rel=1e-4)


def test_a_cost_that_it_cannot_encode_still_counts_in_the_end():
    solution = stlc.parse(LINE + "task eventually x >= 1 minimize integral(exp(u))").solve(method="milp")
    assert solution.cost == pytest.approx(2 * np.exp(0.5), rel=1e-3)
    assert "left out" in solution.result["notes"][0]


@pytest.mark.parametrize(
    ("rest", "data"),
    [
        ("task always (t >= 1 implies x >= 0.4) margin 0.5", None),  # a margin does not widen the guard
        ("limit final(x) == 2.0000015 minimize integral(u^2)", None),  # within the equality's slack
        ("limit final(x) + 1000 * final(t) == 2002.001 minimize integral(u^2)", None),
        ("task eventually (1.05 <= t <= 1.2 and x >= 0.5)", None),
        ("task eventually (t == 1.1 and x >= 0.5)", None),
        ("signal w task eventually (w >= 1 and x >= 0.5)", {"t": [0, 1.05, 1.06, 2], "w": [0, 1, 0, 0]}),
    ],
)
def test_no_proof_rests_on_less_than_the_confirmation_allows(rest, data):
    assert stlc.parse(LINE + rest).solve(method="milp", data=data).status != "infeasible"


def test_a_proof_counts_data_that_changes_between_samples():
    mission = stlc.parse("signal w " + LINE.replace("x' = u", "x' = u + w") + "task eventually x >= 2.5")
    gust = {"t": [0, 1.05, 1.15, 2], "w": [0, 6, 0, 0]}
    assert mission.solve(method="milp", data=gust).robustness == pytest.approx(0.1)
    assert mission.solve(method="milp", data=gust | {"w": [0, 4, 0, 0]}).status == "infeasible"


def test_which_missions_it_applies_to():
    def model(text):
        return stlc.parse(text).instance().model

    assert applies(model(GENERATORS)) and len(input_settings(model(GENERATORS))) == 2
    assert applies(model(LINE + "minimize integral(exp(u))")) and not input_settings(
        model(LINE + "task x <= 1")
    )
    for rest in ("task eventually x * u >= 1", "limit integral(u^2) <= 1", "task eventually sign(x) >= 1"):
        assert not applies(model(LINE + rest))


def test_it_imports_no_casadi():
    code = f"""import sys, stlc
from stlc.solvers.baselines.linear.scope import applies
mission = stlc.parse({GENERATORS!r})
assert applies(mission.instance().model) and "highspy" not in sys.modules
assert mission.solve(method="milp").status == "satisfied" and "casadi" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code], check=True)
