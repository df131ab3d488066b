"""Under noise, `satisfied` needs a success rate, and `auto` makes the room for it."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import stlc
from stlc.cli import main
from stlc.control.reliability import Trials
from stlc.solvers import METHODS

CURFEW = """horizon 10 step 0.1 state level = 5 input pump noise level = 0.05
limit 0 <= pump <= 1  limit 4 <= t <= 6 implies pump == 0
dynamics { level' = 2 * pump - 0.5 } task always level >= 4 minimize integral(pump^2)"""
# No plan can do better than the last step's noise allows: one standard deviation, or 68 %.
HOPELESS = """horizon 4 step 1 state x = 0 input u limit abs(u) <= 1 dynamics { next x = x + u } noise x = 0.1
task fence = always x <= 9  task dock = always[4, 4] abs(x - 1) <= 0.1  margin 0.09  minimize integral(u^2)
"""


@pytest.mark.parametrize("options", [{}, {"first": True}, {"time_limit": 30}], ids=str)
def test_a_state_is_raised_before_a_stretch_with_no_authority(options):
    solution, rng = stlc.parse(CURFEW).solve(**options), np.random.default_rng(0)
    level, lowest = np.full(2000, 5.0), np.inf
    for k in range(100):
        pump = solution.policy(0.1 * k, level[:, None])[:, 0]
        level = level + 0.1 * (2 * pump - 0.5) + rng.normal(0, 0.05 * 0.1**0.5, len(level))
        lowest = np.minimum(lowest, level)
    assert solution.status == "satisfied" and np.mean(lowest >= 4) >= 0.97
    assert options.get("first") or solution.cost < 0.55  # it is 0.506 without noise


@pytest.mark.parametrize("method", METHODS)
def test_every_method_calls_a_plan_that_often_fails_unreliable(method):
    solution = stlc.parse(HOPELESS).solve(method=method)
    rate = solution.result["success_rate"]
    assert solution.status == "unreliable" and rate < 0.73
    assert solution.result["seconds"]["first_satisfying"] is None
    reason = solution.result["reasons"][-1]
    assert (
        f"{np.floor(1000 * rate) / 10:g}% of 1,024" in reason and "95%" in reason and "`dock` fails" in reason
    )


def test_the_mission_sets_the_rate_and_the_command_exits_by_it(tmp_path):
    def solve(text):
        (tmp_path / "m.stl").write_text(text)
        return CliRunner().invoke(main, ["solve", str(tmp_path / "m.stl"), "--out", str(tmp_path / "out")])

    assert solve(HOPELESS + "solver { success = 0.5 }").exit_code == 0
    done = solve(HOPELESS)
    assert done.exit_code == 1 and "unreliable" in done.stdout and "`dock` fails" in done.stdout
    stored = [json.loads((tmp_path / each / "result.json").read_text()) for each in ("out", "out/attempt")]
    assert [each["status"] for each in stored] == ["satisfied", "unreliable"]


def test_a_high_rate_is_measured_on_enough_runs_and_reached():
    mission = stlc.parse(CURFEW + " solver { success = 0.999 }")
    solution = mission.solve()
    assert solution.status == "satisfied"
    assert solution.result["success_rate"] == mission.simulate(solution, 20_000).success_rate


def test_the_reported_rate_is_of_noise_that_chose_nothing():
    mission, runs = stlc.parse(HOPELESS), []
    solution = mission.solve(seed=3, progress=runs.append)
    reported = mission.simulate(solution, 1024, seed=3)
    trial = Trials(runs[-1]).simulate(runs[-1].results.best, runs[-1].results.law)
    assert solution.result["success_rate"] == reported.success_rate
    assert abs(np.corrcoef(trial.tasks["dock"], reported.tasks["dock"])[0, 1]) < 0.15


@pytest.mark.parametrize("method", METHODS)
def test_first_goes_on_past_a_plan_that_is_unreliable(method):
    text = """horizon 4 step 0.5 state x = 0 input u limit abs(u) <= 1 dynamics { x' = u } noise x = 0.05
    task always[4, 4] x >= 1 minimize integral(u^2)"""
    mission = stlc.parse(text)
    nominal = stlc.parse(text.replace("noise x = 0.05", "")).solve()
    assert mission.simulate(nominal).success_rate < 0.6
    assert mission.solve(first=True, warm=nominal, method=method).status == "satisfied"


def test_a_time_limit_is_used_up_before_an_unreliable_plan_is_given():
    solution = stlc.parse(HOPELESS).solve(time_limit=1)
    assert solution.status == "unreliable" and solution.result["seconds"]["solve"] >= 1


def test_a_wider_way_is_taken_where_the_cheapest_has_no_room():
    text = """horizon 8 step 0.25 state p = [0, 0] input u[2] limit norm(u) <= 2 dynamics { p' = u }
    noise p = 0.06  task eventually p[0] >= 4.5  minimize integral(dot(u, u))
    task always (abs(p[0] - 2) >= 1 or abs(p[1]) <= 0.04 or p[1] >= 1)"""
    solution = stlc.parse(text).solve()
    x, y = solution.trajectory["p"].T
    assert solution.status == "satisfied" and y[abs(x - 2) < 1].min() > 1


def test_a_budget_keeps_room_for_what_feedback_spends():
    text = """horizon 4 step 0.1 state x = 0 input u limit abs(u) <= 2 dynamics { x' = u } noise x = 0.02
    limit integral(u^2) <= 2  task always x >= -1  minimize -final(x)"""
    solution = stlc.parse(text).solve()
    assert solution.status == "satisfied" and -2.83 < solution.cost < -2.5


def test_a_python_plant_is_simulated_too():
    def plant(t, x, u):
        return x + 0.8 * u

    solution = stlc.parse(HOPELESS).solve(plant=plant)
    assert solution.status == "unreliable" and solution.result["success_rate"] == pytest.approx(
        0.68, abs=0.06
    )
    assert stlc.parse(HOPELESS.replace("x = 0.1", "x = 0.01")).solve(plant=plant).status == "satisfied"


def test_a_plan_whose_rate_was_never_measured_is_not_satisfied(monkeypatch):
    def pressed_twice(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("stlc.control.reliability.success", pressed_twice)
    solution = stlc.parse(CURFEW).solve(first=True)
    assert solution.status == "unreliable" and "interrupted" in solution.result["reasons"][-1]
