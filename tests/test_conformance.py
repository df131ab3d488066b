"""What every method must do. Plans are checked here by hand, not by the confirmation."""

import numpy as np
import pytest

import stlc
from stlc.solvers import METHODS

pytestmark = pytest.mark.parametrize("method", METHODS)

CART = """
horizon 3 step 0.25
state x = 0
input u
limit abs(u) <= 1
dynamics { x' = u }
minimize integral(u^2)
margin 0.02
"""
VISIT = stlc.parse(CART + "task visit = eventually[0, 2] x >= 1  task fence = always x <= 1.5")


def assert_sound(solution, wind=0.0):
    """The states are the plant's for the inputs, which keep their limit, and the cost is theirs."""
    x, u = solution.trajectory["x"], solution.trajectory["u"]
    assert np.diff(x) == pytest.approx(0.25 * (u[:-1] + wind), abs=1e-12)
    assert np.abs(u).max() <= 1
    assert solution.cost == pytest.approx(0.25 * (u[:-1] ** 2).sum())


def test_finds_a_plan_silently_and_reports_it_truly(method, capfd):
    solution = VISIT.solve(method=method)
    x = solution.trajectory["x"]
    assert_sound(solution)
    assert solution.tasks == pytest.approx({"visit": x[:9].max() - 1, "fence": 1.5 - x.max()})
    assert solution.status == "satisfied" and solution.robustness >= 0.02
    assert 1.02**2 / 2 <= solution.cost < 1.5 * 1.02**2 / 2
    assert solution.result["method"] == method
    assert capfd.readouterr() == ("", "")


def test_the_seed_decides_the_plan(method):
    one, two = (VISIT.solve(method=method, seed=3, threads=threads) for threads in (1, 2))
    assert np.array_equal(one.inputs, two.inputs)


def test_the_policy_repeats_the_plan_and_keeps_the_limit(method):
    solution = VISIT.solve(method=method, first=True)
    along = [solution.policy(t, x) for t, x in zip(solution.trajectory["t"][:-1], solution.states)]
    assert np.array(along) == pytest.approx(solution.inputs[:-1], abs=1e-4)
    assert all(abs(solution.policy(1.0, [far])[0]) <= 1 for far in (-50, 50))


def test_an_impossible_mission_is_never_satisfied(method):
    solution = stlc.parse(CART + "task far = eventually x >= 4").solve(method=method, time_limit=0.5)
    assert solution.status in ("not_found", "infeasible") and solution.unmet == ["far"]
    assert_sound(solution)


def test_the_plan_is_judged_on_the_plant(method):
    windy = stlc.parse(CART + "plant { x' = u - 0.3 } task eventually[0, 2] x >= 1")
    solution = windy.solve(method=method)
    assert_sound(solution, wind=-0.3)
    assert (solution.status == "satisfied") == (solution.trajectory["x"][:9].max() - 1 >= 0.02)
    assert solution.status != "infeasible"


def test_signals(method):
    mission = stlc.parse(CART + "signal floor task always x >= floor")
    solution = mission.solve(method=method, data={"t": [0, 2, 3], "floor": [-1, 0.5, 0.5]})
    assert solution.status == "satisfied" and solution.trajectory["x"][8:].min() >= 0.52


def test_history_is_kept(method):
    history = {"t": [0, 0.25, 0.5], "x": [0, -0.05, -0.1], "u": [-0.2, -0.2, 0]}
    solution = VISIT.solve(method=method, history=history)
    assert_sound(solution)
    assert solution.trajectory["x"][:3] == pytest.approx(history["x"])
    assert solution.status == "satisfied"


def test_no_time_still_gives_an_attempt(method):
    assert_sound(VISIT.solve(method=method, time_limit=1e-9))


def fine_states(solution, rates, points):
    """By the midpoint rule, with so many points a step."""
    state, states = solution.states[0], []
    span = (solution.trajectory["t"][1] - solution.trajectory["t"][0]) / points
    for (applied,) in solution.inputs[:-1].repeat(points, axis=0):
        state = state + span * np.array(
            rates(*(state + span / 2 * np.array(rates(*state, applied))), applied)
        )
        states.append(state)
    return np.array(states)


def test_a_swing_that_only_a_coarse_integrator_damps(method):
    if method == "milp":
        pytest.skip("the crane is not linear")
    solution = stlc.parse("""horizon 60 step 0.5 state angle = 0.2 state rate = 0 input accel
        limit abs(accel) <= 0.5
        dynamics { angle' = rate  rate' = -4.905 * sin(angle) - 0.5 * accel * cos(angle) }
        task always[55, 60] abs(angle) <= 0.08 margin 0.005 minimize integral(accel^2)""").solve(
        method=method
    )
    swing = fine_states(solution, lambda q, w, a: (w, -4.905 * np.sin(q) - 0.5 * a * np.cos(q)), 200)
    assert solution.status == "satisfied" and np.abs(swing[110 * 200 :, 0]).max() <= 0.0801


def test_an_actuator_fifty_times_faster_than_the_step(method):
    solution = stlc.parse("""horizon 2 step 0.1 state x = 0 state flow = 0 input valve limit abs(valve) <= 2
        dynamics { x' = flow  flow' = (valve - flow) / 0.002 }
        task eventually x >= 1 minimize integral(valve^2)""").solve(method=method)
    filled = fine_states(solution, lambda x, flow, valve: (flow, (valve - flow) / 0.002), 500)
    assert solution.status == "satisfied" and filled[:, 0].max() >= 1 - 1e-6
    assert solution.cost == pytest.approx(0.500992, rel=0.1 if "pi2" in method else 1e-3)


def test_a_thin_wall_with_no_way_round(method):
    solution = stlc.parse(CART + "task eventually x >= 1 and always not (0.51 <= x <= 0.52)").solve(
        method=method, time_limit=0.5
    )
    assert solution.status == "not_found"


def test_a_margin_does_not_widen_a_guard_on_the_clock(method):
    text = CART.replace("margin 0.02", "margin 0.3") + "task always (t >= 1 implies x >= 0.5)"
    solution = stlc.parse(text).solve(method=method)
    assert solution.status == "satisfied" and solution.trajectory["x"][4:].min() >= 0.8
