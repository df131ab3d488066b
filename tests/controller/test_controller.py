"""Closed loops in NumPy, whose logs `check` judges."""

import gc
import sys

import numpy as np
import pytest

import stlc

LINE = "horizon 4 step 0.2 state x = 0 input u limit abs(u) <= 1 dynamics { x' = u } margin 0.02 "
EFFORT = " minimize integral(u^2)"
PLANE = """horizon 6 step 0.2 param rock = [9, 9] param drift = [0, 0] state p = [0, 0] input u[2]
limit norm(u) <= 1.5 dynamics { p' = u } task go = eventually norm(p - [5, 0]) <= 0.3
task clear = always norm(p - rock - drift * t) >= 0.6 margin 0.05 minimize integral(dot(u, u))"""


def loop(controller, steps, x=(0.0,), noise=0.0, each=lambda k: {}):
    """The log of x' = u, with the status of each call."""
    rng, states, inputs, statuses = np.random.default_rng(0), [np.array(x, float)], [], []
    for k in range(steps):
        inputs.append(controller.step(states[-1], **each(k)))
        statuses.append(controller.status)
        states.append(states[-1] + 0.2 * inputs[-1] + rng.normal(0, noise, len(x)))
    x, u = np.squeeze(states[:-1]), np.squeeze(inputs)
    return {"t": 0.2 * np.arange(steps), "x": x, "p": x, "u": u}, statuses


@pytest.mark.parametrize(
    "text",
    [
        "task always[6, 7] x >= 1.5 task eventually[9, 11] x <= -0.5",
        "task eventually (x >= 1 and eventually x <= -0.5)",
        "task eventually[0, 3] x >= 3.5 or eventually[0, 3] x <= -1",
        "task always[0, 8] eventually[0, 5] always[0, 0.6] x > 0.5 task always[0, 8] eventually[0, 5] x < 0",
        "task x <= 0.3 until[0, 9] x <= -0.5 task eventually[10, 12] x >= 1",
        "task always[0, 9] (sin(t) > 0.95 implies eventually[1, 2] x >= 1) task eventually[4, 6] x <= 0",
        "task always (x >= 1 implies once[0.4, 3] x <= -0.2) task eventually[5, 6] x >= 1",
        "limit abs(u - prev(u)) <= 0.2 task eventually[0, 3] x >= 1 task eventually[4, 7] x <= 0",
        "task always mean(u, 2) <= 0.3 and x - initial(x) <= 1.1 task eventually[0, 6] x >= 1",
    ],
    ids=["late", "in order", "either", "dwell", "until", "response", "past", "rate", "words"],
)
def test_tasks_count_from_the_first_call(text):
    mission = stlc.parse(LINE + text + EFFORT)
    controller = mission.controller()
    log, statuses = loop(controller, 72, noise=0.001)
    assert mission.check(log).verdict == "satisfied" and set(statuses) == {"satisfied"}
    assert "violated" not in controller.tasks.values()
    assert "prev" not in text or np.abs(np.diff(log["u"])).max() <= 0.2 + 1e-9


def test_a_budget_and_a_deadline_keep_running():
    text = "limit time_to(x >= 1) <= 2 limit integral(abs(u)) <= 1.5 minimize integral(u^2 + x^2)"
    log, _ = loop(stlc.parse(LINE + text).controller(), 40)
    assert log["x"][:11].max() >= 1 and 1.4 < 0.2 * np.abs(log["u"]).sum() <= 1.5


def test_a_patrol_under_noise_keeps_its_period_and_its_memory():
    text = (
        LINE + "noise x = 0.05 task always eventually[0, 5] x >= 0.6 task always eventually[0, 5] x <= -0.6"
    )
    controller, blocks = stlc.parse(text + EFFORT).controller(), np.zeros(3)

    x, shakes = np.zeros(851), np.random.default_rng(0).normal(0, 0.05 * 0.2**0.5, 850)
    for k in range(850):
        if k in (149, 499, 849):
            gc.collect()
            blocks[k // 350] = sys.getallocatedblocks()
        x[k + 1] = x[k] + 0.2 * controller.step([x[k]])[0] + shakes[k]
    log = {"t": 0.2 * np.arange(851), "x": x, "u": 0 * x}
    assert stlc.parse(text.replace("always", "always[0, 164]")).check(log).verdict == "satisfied"
    # A leak grows in both stretches. The rest of the process may take some blocks in one.
    assert np.diff(blocks).min() < 300  # less than one a step


def test_a_late_obstacle_is_avoided_and_a_goal_that_is_met_stays_met():
    controller = stlc.parse(PLANE).controller()
    late = {"rock": [2.5, 1.1], "drift": [0, -0.35]}
    log, statuses = loop(controller, 45, (0, 0), each=lambda k: {"params": late} if k == 6 else {})
    rock = late["rock"] + np.outer(log["t"], late["drift"])
    assert np.linalg.norm(log["p"] - rock, axis=1).min() == pytest.approx(0.65, abs=0.02)
    assert set(statuses) == {"satisfied"} and controller.tasks == {"go": "satisfied", "clear": "inconclusive"}
    assert np.abs(controller.step([0, 0])).max() < 1e-3
    assert controller.trajectory["t"][0] == pytest.approx(9) and controller.time == pytest.approx(9.2)


def test_with_no_time_it_follows_the_last_plans_policy_and_says_so():
    mission = stlc.parse(PLANE)
    controller = mission.controller(deadline=1e-9)
    log, statuses = loop(controller, 33, (0, 0), noise=0.005)
    assert (
        statuses == ["satisfied", *["fallback"] * 29, *["not_found"] * 3]
        and "in time" in controller.reasons[0]
    )
    assert np.abs(log["p"][:31] - mission.solve().states).max() < 0.04
    assert np.linalg.norm(log["u"], axis=1).max() <= 1.5


def test_a_state_outside_a_limit_is_steered_back_and_reported():
    controller = stlc.parse(LINE + "limit x <= 1 task always x >= -1" + EFFORT).controller()
    log, statuses = loop(controller, 8, x=[1.7])
    assert statuses == ["recovering"] * 4 + ["satisfied"] * 4 and log["x"][4:].max() <= 1
    assert np.abs(log["u"]).max() <= 1
    controller.step([-1.1])
    assert controller.reasons == ["the state fails `task1`"]
    controller.step([-0.9])
    assert controller.status == "violated" and controller.tasks == {"task1": "violated"}


def test_with_no_way_to_the_goal_it_stays_safe():
    mission = stlc.parse(LINE + "param wall = 9 task always x <= wall task eventually x >= 2" + EFFORT)
    log, statuses = loop(
        mission.controller(), 45, each=lambda k: {"params": {"wall": 1.5 if 3 <= k < 20 else 9}}
    )
    assert statuses == ["satisfied"] * 3 + ["not_found"] * 17 + ["satisfied"] * 25
    assert 0.9 < log["x"][:21].max() <= 1.5 and log["x"].max() >= 2


def test_data_counts_from_the_first_call_and_may_change():
    mission = stlc.parse(LINE + "signal floor hold task always x >= floor" + EFFORT)
    given = {0: {"floor": -1}, 5: {"t": [1, 3.1, 6], "floor": [-1, 1, 2]}}
    controller = mission.controller()
    log, statuses = loop(controller, 35, each=lambda k: {"data": given.get(k)})
    assert set(statuses) == {"satisfied"} and np.abs(log["x"][:6]).max() < 0.05
    assert log["x"][15:17].mean() >= 1 and 2 <= log["x"][30] < 2.1
    with pytest.raises(stlc.StlcError, match="first call"):
        controller.step([2], data={"t": [20, 21], "floor": [0, 0]})


def test_bad_arguments_raise_and_change_nothing():
    controller = stlc.parse(LINE + "param end = 2 task eventually[0, end] x >= 1" + EFFORT).controller()
    controller.step([0])
    for x, params, message in [
        ([np.nan], None, "finite"),
        ([0, 0], None, "shape"),
        ([0], {"ned": 1}, "ned"),
        ([0], {"end": 3}, "window"),
    ]:
        with pytest.raises(stlc.StlcError, match=message):
            controller.step(x, params)
    assert controller.time == 0.2 and controller.step([0.1]) == pytest.approx(0.51, abs=0.01)
    with pytest.raises(stlc.StlcError, match="looks back too far"):
        stlc.parse(LINE + "task always delay(x, 9) <= 4").controller()
    with pytest.raises(stlc.StlcError, match="deadline"):
        stlc.parse(LINE).controller(deadline=0)


def test_compare_gives_it_the_runs_that_the_others_get():
    """No feedback can answer the one step's noise and gain, so the same runs fail."""
    text = """horizon 1 step 1 param gain = 1 in [0.8, 1.2] state x = 0 input u limit abs(u) <= 1
    noise x = 0.1 dynamics { x' = gain * u } task always[1, 1] x >= 0.95 minimize final(-x)"""
    rows = stlc.parse(text).compare("mpc,controller", runs=12, time_limit=None, seed=3).methods
    mission = stlc.parse(text)
    simulated = mission.simulate(mission.solve(method="nlp"), 12, seed=3).success_rate
    assert {(row["status"], row["success_rate"]) for row in rows.values()} == {("unreliable", simulated)}
