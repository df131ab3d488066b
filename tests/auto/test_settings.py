"""Inputs with settings, against brute force and against the optimum that HiGHS proves."""

import itertools

import numpy as np
import pytest
from auto import switched

import stlc
from stlc.solvers.auto.settings import linear
from stlc.solvers.auto.settings.finding import Settings
from stlc.solvers.auto.settings.rounding import sum_up_rounding

COUNTER = """horizon 30 step 1 state x = 0 input on {} dynamics {{ next x = x + on - 0.4 }}
task level = always abs(x) <= 1.1 minimize integral(on)"""
ON_OR_OFF = [
    "in {0, 1}",
    "limit on == 0 or 1 == on",
    "limit on * (1 - on) == 0",
    "limit on != 0 implies on == 1",
    "limit abs(2 * on - 1) == 1",
    "limit 0 <= on <= 1 and (on <= 0 or on >= 1)",
    "limit 0 <= on <= 1 limit floor(on) == on",
    "task always on^2 == on",
]


@pytest.fixture
def without_highs(monkeypatch):
    return lambda: monkeypatch.setattr(linear, "suits", lambda instance: False)


@pytest.mark.parametrize("spelling", ON_OR_OFF)
def test_any_spelling_of_on_or_off_is_solved(spelling):
    solution = stlc.parse(COUNTER.format(spelling)).solve()
    assert solution.status == "satisfied"
    assert set(solution.trajectory["on"]) == {0, 1} and solution.cost == 11


@pytest.mark.parametrize(
    ("spelling", "values"),
    [
        ("in {0, 1e-3, 2500.5}", [0, 1e-3, 2500.5]),
        ("limit on^2 - 0.7 * on + 0.1 == 0", [0.2, 0.5]),
        ("limit abs(on) <= 0.6 and mod(on, 0.25) == 0", [-0.5, -0.25, 0, 0.25, 0.5]),
        ("limit on == 0 or 0.5 <= on <= 1", [0, 0.5, 0.75, 1]),
        ("limit on^2 <= 1", []),
        ("limit on == 0 or on >= 1", []),
    ],
)
def test_settings_are_found_by_what_a_limit_means(spelling, values):
    found = Settings(stlc.parse(COUNTER.format(spelling)).instance()).values
    assert [value for each in found for value in each] == pytest.approx(values)


def test_sum_up_rounding_keeps_within_half_a_step_of_the_relaxed_sum():
    wanted = np.random.default_rng(0).uniform(0, 1, 200)
    assert np.abs(np.cumsum(sum_up_rounding(wanted, np.array([0.0, 1.0])) - wanted)).max() <= 0.5


def test_a_linear_commitment_gets_the_optimum_and_relaxing_comes_near_it(without_highs):
    mission = stlc.parse(switched.commitment(0, units=3, hours=12))
    proved = mission.solve(method="milp")
    assert proved.cost == pytest.approx(proved.result["encoding_bound"], rel=1e-5)
    assert mission.solve().cost == pytest.approx(proved.cost, rel=1e-6)
    without_highs()
    relaxed = mission.solve()
    assert relaxed.status == "satisfied" and relaxed.cost <= 1.02 * proved.cost


def test_a_thermostat_keeps_its_least_times_at_the_optimum():
    mission = stlc.parse(switched.thermostat(0, steps=24))
    solution = mission.solve()
    runs = [len(list(run)) for on, run in itertools.groupby(solution.trajectory["heat"][:-3]) if on]
    assert solution.status == "satisfied" and min(runs[1:-1], default=3) >= 3
    assert solution.cost == pytest.approx(mission.solve(method="milp").cost, rel=1e-6)


@pytest.mark.parametrize("seed", range(2))
def test_pumps_get_the_best_of_all_schedules(seed):
    steps = 8
    mission = stlc.parse(switched.pumps(seed, steps))
    first, second, phase = switched.pump_numbers(seed)
    pump = np.array(list(itertools.product([0.0, 1.0], repeat=2 * steps))).reshape(-1, steps, 2)
    upper = lower = np.full(len(pump), 2.0)
    holds, cost = True, 0.1 * np.abs(np.diff(pump, axis=1)).sum(axis=(1, 2))
    for t in range(steps):
        flow, drain = 0.25 * np.sqrt(upper.clip(0)), (0.36 + 0.1 * np.sin(t / 3)) * np.sqrt(lower.clip(0))
        upper, lower = upper + first * pump[:, t, 0] - flow, lower + second * pump[:, t, 1] + flow - drain
        holds &= (np.minimum(upper, lower) >= 1) & (np.maximum(upper, lower) <= 3.5)
        cost += pump[:, t] @ [1, 0.7] * (1 + 0.6 * np.sin(t / 4 + phase))
    assert mission.solve().cost == pytest.approx(cost[holds & (lower >= 2)].min())


def test_gears_beat_every_fixed_gear_and_one_seed_gives_one_plan():
    text = switched.gears(0, steps=15)
    solution = stlc.parse(text).solve(threads=1)
    assert solution.status == "satisfied" and set(solution.trajectory["ratio"]) <= {3.2, 1.9, 1.1}
    np.testing.assert_array_equal(stlc.parse(text).solve(threads=2).inputs, solution.inputs)
    for ratio in (1.9, 1.1):  # the lowest gear cannot go far enough
        fixed = stlc.parse(text.replace("input ratio in {3.2, 1.9, 1.1}", f"param ratio = {ratio}"))
        other = fixed.solve(time_limit=0.5)
        assert other.status != "satisfied" or solution.cost < other.cost


def test_a_burner_with_a_least_flame_is_refined_within_its_range(without_highs):
    mission = stlc.parse("""horizon 8 step 1 state room = 19 input heat limit heat == 0 or 0.5 <= heat <= 1
    dynamics { room' = 0.2 * (8 - room) + 5 * heat } task always 18 <= room <= 22
    minimize integral(heat * (1 + 0.5 * sin(t)))""")
    best = mission.solve().cost
    assert best == pytest.approx(mission.solve(method="milp").cost, rel=1e-6)
    without_highs()
    assert mission.solve().cost == pytest.approx(best, rel=0.01)


def test_a_history_is_kept_and_the_rest_is_the_best():
    history = {"t": [0, 1, 2], "x": [0, 0.6, 0.2], "on": [1, 0, 0]}
    solution = stlc.parse(COUNTER.format("in {0, 1}")).solve(history=history)
    assert solution.inputs[:2, 0].tolist() == [1, 0] and solution.cost == 11


def test_settings_that_cannot_do_are_proved_so():
    solution = stlc.parse(COUNTER.format("in {0, 3}")).solve()
    assert solution.status == "infeasible" and "HiGHS proved" in solution.result["reasons"][0]
    assert solution.result["reasons"][1].startswith("`level` and the limit `on in {0, 3}` conflict")


def test_a_proof_by_highs_is_followed_by_the_conflict():
    text = switched.commitment(0, units=2, hours=6) + " limit integral(sum(on)) <= 3"
    reasons = stlc.parse(text).solve().result["reasons"]
    assert "`supply`" in reasons[1] and "`integral(sum(on)) <= 3`" in reasons[1] and "least" not in reasons[1]
