"""Plans hold for the real system, at every instant and on the data as given."""

import numpy as np
import pytest
from replay import faults_of

import stlc

CRANE = """horizon 60 step 0.5  state angle = 0.2  state rate = 0  input accel  limit abs(accel) <= 0.5
    dynamics { angle' = rate  rate' = -4.905 * sin(angle) - 0.5 * accel * cos(angle) }
    task calm = always[55, 60] abs(angle) <= 0.08  margin 0.005  minimize integral(accel^2)"""
VALVE = """horizon 2 step 0.1  state x = 0  state flow = 0  input valve  limit abs(valve) <= 2
    dynamics { x' = flow  flow' = (valve - flow) / 0.002 }
    task filled = eventually x >= 1  minimize integral(valve^2)"""
OPEN_WALL = """horizon 20 step 1  state p = [0, 0]  input u[2]  limit norm(u) <= 2  dynamics { p' = u }
    task arrive = eventually norm(p - [10, 0]) <= 0.3
    task clear = always not inside(p, [[5, -30], [5.1, -30], [5.1, 8], [5, 8]])
    minimize integral(dot(u, u))"""
SEALED_WALL = """horizon 10 step 0.5  state p = [0, 0]  input u[2]  limit norm(u) <= 2 and abs(p[1]) <= 2
    dynamics { p' = u }
    task wall = always not inside(p, [[3, -5], [3.05, -5], [3.05, 5], [3, 5]])
    task go = eventually norm(p - [6, 0]) <= 0.3  margin 0.1  minimize integral(dot(u, u))"""
ROOM = """horizon 6 step 0.25  signal outside  state room = 20.5  input heat  limit 0 <= heat <= 1
    dynamics { room' = 0.3 * (outside - room) + 10 * heat }
    task always 20 <= room <= 23  margin 0.1  minimize integral(heat)"""
COLD = [12, 8, 3, 0, -3, -5]


@pytest.mark.parametrize("text", [CRANE, OPEN_WALL], ids=["undamped swing", "thin wall"])
def test_what_a_coarse_step_would_miss_is_planned_for(text):
    solution = stlc.parse(text).solve(first=True)
    assert solution.status == "satisfied" and faults_of(solution) == []
    assert solution.result["checked"] == "continuous"


def test_a_fast_actuator_under_a_slow_controller_just_solves():
    solution = stlc.parse(VALVE).solve()
    assert solution.status == "satisfied" and faults_of(solution) == []
    assert solution.cost == pytest.approx(0.500992, 1e-3)


def test_no_plan_steps_over_a_sealed_wall():
    assert stlc.parse(SEALED_WALL).solve(time_limit=0.5).status in ("not_found", "infeasible")


def forecast(folder, times, outside, title="outside"):
    path = folder / "forecast.csv"
    np.savetxt(path, np.c_[times, outside], delimiter=",", header=f"t,{title}", comments="")
    return path


@pytest.mark.parametrize(
    ("times", "outside"),
    [
        (range(6), COLD),
        (range(-3, 7), [15, 14, 13, *COLD, -5]),
        ([0, 1.05, 1.2, 3, 6], [12, -30, 12, 12, 12]),
    ],
    ids=["hours", "lead-in", "a spike between samples"],
)
def test_a_plan_holds_on_the_forecast_as_given(times, outside, tmp_path):
    solution = stlc.parse(ROOM).solve(data=forecast(tmp_path, times, outside), first=True)

    def signals(at):
        return [np.array(outside)[np.searchsorted(times, at, "right") - 1]]

    assert solution.status == "satisfied" and faults_of(solution, signals) == []
    assert faults_of(solution, lambda at: [12 + 0 * at])


@pytest.mark.parametrize(
    ("times", "cause"), [(range(0, 360, 60), "unit of time is the likely cause"), ([0, 2], "outside hold")]
)
def test_a_forecast_that_does_not_fit_the_horizon_is_refused(times, cause, tmp_path):
    with pytest.raises(stlc.StlcError, match=cause):
        stlc.parse(ROOM).solve(data=forecast(tmp_path, times, COLD[: len(times)]))


def test_check_reads_the_trajectory_of_a_solve_with_a_named_column(tmp_path):
    mission = stlc.parse(ROOM.replace("signal outside", 'signal outside from "Outside (C)"'))
    solution = mission.solve(data=forecast(tmp_path, range(6), COLD, "Outside (C)"), first=True)
    assert mission.check(solution.save(tmp_path / "out") / "trajectory.csv").verdict == "satisfied"
