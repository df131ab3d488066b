"""Uncertain params, and gains that bear what no model shows."""

import numpy as np
import pytest

import stlc

HOVER = """horizon 3 step 0.02 param m = 1 in [0.7, 1.3] state z = 0 state v = 0 input f limit 0 <= f <= 20
dynamics { z' = v  v' = f / m - 9.81 } task always[2, 3] abs(z - 1) <= 0.1  task always z <= 1.15
margin 0.02 minimize integral((f - 9.81)^2)"""
DRIFT = """horizon 2 step 1 param a = 0 in [-1, 3] param twice = 2 * a param gain = 1 param end = 2
state x = twice state y = 0 input u limit u == 0
dynamics { next x = x + u  next y = y + gain * twice } task low = always[0, end] x <= 4"""


def lifted(policy, masses, delay=0):
    """Each mass's heights and forces, in NumPy."""
    z, v, heights, forces = 0 * masses, 0 * masses, [], []
    for k in range(150):
        forces.append(policy(0.02 * k, np.c_[z, v])[:, 0])
        a = forces[max(k - delay, 0)] / masses - 9.81
        z, v = z + 0.02 * v + 0.0002 * a, v + 0.02 * a
        heights.append(z)
    return np.array(heights), np.array(forces)


def test_a_plan_succeeds_across_the_range():
    solution = stlc.parse(HOVER).solve()
    heights, _ = lifted(solution.policy, np.linspace(0.7, 1.3, 200))
    succeeds = (np.abs(heights[99:] - 1) <= 0.1).all(axis=0) & (heights <= 1.15).all(axis=0)
    assert solution.status == "satisfied" and succeeds.mean() >= 0.99


def test_default_gains_bear_a_delay_and_an_error_of_a_fifth():
    policy = stlc.parse(HOVER.replace(" in [0.7, 1.3]", "")).solve().policy
    heights, forces = lifted(policy, np.array([1 / 0.8, 1, 1 / 1.2]), delay=1)
    assert np.abs(np.diff(forces[30:], axis=0)).max() < 0.3 and np.abs(heights[120] - 1).max() < 0.2


def test_a_draw_reaches_the_start_the_dynamics_and_the_params_defined_from_it():
    mission = stlc.parse(DRIFT)
    solution = mission.solve()
    simulation = mission.simulate(solution, 2000, ranges={"gain": (1, 2)})
    a, gain, worst = simulation.params["a"], simulation.params["gain"], simulation.worst_run
    assert solution.status == "unreliable" and solution.result["success_rate"] == pytest.approx(
        0.75, abs=0.05
    )
    assert simulation.tasks["low"] == pytest.approx(4 - 2 * a)
    assert simulation.worst["y"][-1] == pytest.approx(4 * a[worst] * gain[worst])
    assert simulation.result["worst"]["params"] == {"a": a.max(), "gain": gain[worst]}
    assert mission.simulate(solution, 10, params={"a": 2.5}).tasks["low"] == pytest.approx(-1)
    with pytest.raises(stlc.StlcError, match="`end` fixes"):
        mission.simulate(solution, ranges={"end": (1, 2)})


@pytest.mark.parametrize("growth", [1.2, 2, 5])
def test_soft_gains_still_hold_an_unstable_plant(growth):
    text = f"horizon 12 step 1 state x = 0 input u dynamics {{ next x = {growth} * x + u }} "
    policy, x = stlc.parse(text + "task always abs(x) <= 1 minimize integral(u^2)").solve().policy, 0.1
    for k in range(8):
        x = growth * x + policy(k, [x])[0]
    assert abs(x) < 0.002
