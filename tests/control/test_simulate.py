"""Monte Carlo on the kernels, against a simulation written in plain NumPy."""

import json
import pickle
from itertools import pairwise

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.integrate import solve_ivp
from scipy.stats import kstest

import stlc
from stlc.cli import main
from stlc.codegen.emit import SERIES
from stlc.codegen.float64 import vectorised
from stlc.codegen.native import addresses, build
from stlc.control.disturbances import disturbances
from stlc.control.simulation import wilson
from stlc.ir.expr import var
from stlc.planning.run import Run
from stlc.solution import Solution

MODEL = """
horizon 4 step 0.1
param reach = 0.1
param slack = 2 * reach
state p = [0, 0]
input u[2]
limit norm(u) <= 1
dynamics { p' = u }
task arrive = always[3.5, 4] norm(p - [2, 0]) <= reach
task lane = always abs(p[1]) <= slack
minimize integral(dot(u, u))
"""
WINDY = MODEL + "plant { p' = u + [0.1, -0.05] }\nnoise p = 0.11"
DASH = [[1.0, 0]] * 20 + [[0, 0]] * 20


def planned(text, inputs, data=None, params=None):
    """The solution with these inputs, so that no method is needed."""
    run = Run(stlc.parse(text).instance(params, data))
    run.offer(np.array(inputs, float))
    return Solution.of(run)


@pytest.fixture(scope="module")
def solution():
    return planned(MODEL, DASH)


def by_hand(policy, noise):
    """WINDY's states and each task's robustness, for one run's disturbances."""
    path = [np.zeros(2)]
    for k, kick in enumerate(noise):
        path.append(path[-1] + 0.1 * (policy(0.1 * k, path[-1]) + [0.1, -0.05]) + kick)
    path = np.array(path)
    return path, 0.1 - np.linalg.norm(path[35:] - [2, 0], axis=1).max(), 0.2 - np.abs(path[:, 1]).max()


def test_rate_and_spread_agree_with_numpy(solution):
    noise = np.random.default_rng(0).normal(0, 0.11 * 0.1**0.5, (1000, 40, 2))
    paths, arrive, lane = map(np.array, zip(*(by_hand(solution.policy, each) for each in noise)))
    rate = np.mean((arrive >= 0) & (lane >= 0))
    simulation = stlc.parse(WINDY).simulate(solution, 8000)
    assert 0.2 < rate < 0.98  # so that agreement means something
    assert simulation.success_rate == pytest.approx(rate, abs=4 * (rate * (1 - rate) / 1000) ** 0.5)
    assert simulation.state_spread == pytest.approx(paths.std(axis=0), rel=0.12, abs=1e-6)
    assert simulation.failures["limits"] == 0  # though the input is saturated for half of each run


def test_each_run_is_the_float64_loop_on_the_same_noise(solution):
    mission = stlc.parse(WINDY)
    simulation = mission.simulate(solution, 40, seed=7)
    runs = [by_hand(solution.policy, disturbances(mission.problem, 7, run)) for run in range(40)]
    paths, arrive, lane = map(np.array, zip(*runs))
    assert simulation.tasks["arrive"] == pytest.approx(arrive, abs=1e-12)
    assert simulation.tasks["lane"] == pytest.approx(lane, abs=1e-12)
    assert simulation.state_spread == pytest.approx(paths.std(axis=0), abs=1e-12)
    assert simulation.worst_run == np.minimum(arrive, lane).argmin()
    assert simulation.worst["p"] == pytest.approx(paths[simulation.worst_run], abs=1e-12)


def test_threads_change_nothing_and_the_seed_does(solution):
    mission = stlc.parse(WINDY)
    one, three, other = (
        mission.simulate(solution, 1000, threads=threads, seed=seed)
        for threads, seed in ((1, 0), (3, 0), (1, 1))
    )
    assert one.result == three.result != other.result
    assert np.array_equal(one.input_spread, three.input_spread)


def test_a_seed_may_be_a_numpy_integer(solution):
    mission = stlc.parse(WINDY)
    assert mission.simulate(solution, seed=np.int64(3)).result == mission.simulate(solution, seed=3).result


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"runs": 1e3}, "whole numbers"),
        ({"threads": -1}, "not negative"),
        ({"ranges": {"p": 1}}, "a pair"),
        ({"ranges": {"p": (0, 1, 2)}}, "a pair"),
        ({"solution": "out"}, "load_solution"),
    ],
)
def test_bad_arguments_get_a_message(solution, options, message):
    with pytest.raises(stlc.StlcError, match=message):
        stlc.parse(WINDY).simulate(**{"solution": solution} | options)


def test_range_of_starts():
    text = "horizon 1 step 0.5 state x = 5e6 input u limit u == 0 dynamics { x' = u }"
    text += " task always x >= 5e6 + 0.25"
    simulation = stlc.parse(text).simulate(planned(text, [[0], [0]]), 4000, ranges={"x": (5e6, 5e6 + 1)})
    assert simulation.success_rate == pytest.approx(0.75, abs=0.03)
    assert simulation.state_spread[0] == pytest.approx(12**-0.5, rel=0.05)


def test_a_broken_limit_or_a_divergence_fails_a_run():
    base = "horizon 1 step 1 state x = 0 state y = 0 input u noise x = 1 task always t >= 0 "
    for rest in (
        "dynamics { next x = x + u  next y = 0 } limit x <= 0",
        "dynamics { next x = x + u  next y = sqrt(-x) }",
    ):
        text = (base + rest).replace("horizon 1", "horizon 1" if "limit" in rest else "horizon 2")
        simulation = stlc.parse(text).simulate(planned(text, [[0], [0]]), 2000)
        assert simulation.failures["task1"] == 0
        assert simulation.success_rate == pytest.approx(0.5, abs=0.05)
        assert np.isfinite(simulation.state_spread).all()


def test_a_rate_limit_is_kept_under_noise():
    text = MODEL + "limit abs(u - prev(u)) <= 0.05 noise p = 0.05"
    mission, steady = stlc.parse(text), planned(text, [[0.53, 0]] * 40)
    simulation = mission.simulate(steady, 200)
    assert simulation.failures["limits"] == 0
    assert np.abs(np.diff(simulation.worst["u"], axis=0)).max() == pytest.approx(0.05, abs=1e-6)
    x, noise = np.zeros(2), disturbances(mission.problem, 0, simulation.worst_run)
    for k in range(40):
        x = x + 0.1 * steady.policy(0.1 * k, x) + noise[k]
    assert simulation.worst["p"][-1] == pytest.approx(x, abs=1e-12)


def test_without_noise_a_plan_with_no_margin_succeeds():
    text = (
        "horizon 1 step 0.1 state x = 0 input u dynamics { x' = u } task always[1, 1] abs(x - 0.7) <= 1e-10"
    )
    assert stlc.parse(text).simulate(planned(text, [[0.7]] * 10), 50).success_rate == 1


def test_signals_default_to_the_solutions():
    text = "horizon 2 step 1 signal cap state x = 0 input u dynamics { next x = u }"
    text += " noise x = 0.01 task always x <= cap"
    mission, saved = stlc.parse(text), planned(text, [[0], [0]], data={"t": [0], "cap": [1]})
    assert mission.simulate(saved, 50).success_rate == 1
    assert mission.simulate(saved, 50, data={"t": [0, 1, 2], "cap": [1, 1, -1]}).success_rate == 0


def test_params_replaced_for_the_solve_carry_over():
    mission, loose = stlc.parse(MODEL), planned(MODEL, DASH, params={"reach": 0.5})
    assert mission.simulate(loose, 1).result["median_robustness"] == pytest.approx({"arrive": 0.5, "lane": 1})
    tight = mission.simulate(loose, 1, params={"reach": 0.2})
    assert tight.result["median_robustness"] == pytest.approx({"arrive": 0.2, "lane": 0.4})


def test_wilson_interval():
    assert wilson(81 / 263, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)  # Newcombe (1998), table II
    assert wilson(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)


def test_command(solution, tmp_path):
    def simulate(text, *options):
        (tmp_path / "m.stl").write_text(text)
        return CliRunner().invoke(
            main, ["simulate", str(tmp_path / "m.stl"), str(tmp_path / "out"), *options]
        )

    solution.save(tmp_path / "out")
    result = json.loads(simulate(WINDY, "--json", "--runs", "500", "--worst", str(tmp_path / "w.csv")).stdout)
    assert result["runs"] == 500 and result["interval"][0] < result["success_rate"] < result["interval"][1]
    checked = stlc.parse(WINDY).robustness(tmp_path / "w.csv")
    assert checked == pytest.approx(result["worst"]["robustness"], abs=1e-12)
    assert "of 1,000 runs succeed" in simulate(WINDY).stdout
    assert simulate(WINDY, "--require", "0.999").exit_code == 1
    assert simulate(MODEL).exit_code == 0
    for text, options, message in (
        (MODEL.replace("input u[2]", "input u[2] input brake"), [], "is for the inputs `u[2]`"),
        (WINDY, ["--range", "q=0:1"], "the states are p"),
        (WINDY, ["--range", "p=[0,0,0]:[1,1,1]"], "shape"),
        (WINDY, ["--runs", "1000000000"], "10,000,000"),
    ):
        refused = simulate(text, *options)
        assert refused.exit_code == 2 and message in refused.stderr


SERVO = """horizon 2 step 0.02 state angle = 0 state rate = 0 input torque noise rate = 0.05
limit abs(torque - prev(torque)) <= 0.3 dynamics { angle' = rate  rate' = torque }
task always[1.5, 2] abs(angle - 1) <= 0.02 minimize integral(torque^2)"""


def test_a_replan_leaves_room_for_noise_and_counts_successes_from_its_history():
    mission, rng = stlc.parse(SERVO), np.random.default_rng(0)
    first = mission.solve()
    history = {name: values[:31].copy() for name, values in first.trajectory.items()}
    history["angle"][-1] -= 0.05
    again, successes = mission.solve(history=history, warm=first), 0
    for _ in range(100):
        path = [again.states[30]]
        for k in range(30, 100):
            (angle, rate), (torque,) = path[-1], again.policy(0.02 * k, path[-1])
            path.append([angle + 0.02 * rate + 2e-4 * torque, rate + 0.02 * torque + rng.normal(0, 0.007071)])
        successes += np.abs(np.array(path)[45:, 0] - 1).max() <= 0.02
    assert successes >= 95 and again.result["success_rate"] >= 0.98


def test_an_input_that_is_on_or_off_gets_room_for_noise_too():
    text = """horizon 12 step 0.25 state T = 20 input on limit on == 0 or on == 1 noise T = 0.1
    dynamics { T' = 0.2 * (5 - T) + 6 * on } task always 18.5 <= T <= 22 minimize integral(on)"""
    assert stlc.parse(text).solve().result["success_rate"] >= 0.95


def test_a_simulation_can_be_sent_to_another_process():
    mission = stlc.parse(SERVO)
    simulation = mission.simulate(mission.solve(first=True), 32)
    copy = pickle.loads(pickle.dumps(simulation))
    assert copy.result == simulation.result and np.array_equal(copy.worst["angle"], simulation.worst["angle"])


def test_check_agrees_that_the_worst_run_keeps_its_limits():
    mission = stlc.parse(SERVO)
    simulation = mission.simulate(mission.solve(first=True), 200)
    checked = mission.check(simulation.worst)
    assert simulation.within_limits.all() and checked.limits.verdict == "satisfied"
    assert checked.robustness == pytest.approx(simulation.robustness.min(), abs=1e-12)


def test_a_run_is_the_same_whatever_the_number_of_runs(solution):
    mission, ranges = stlc.parse(WINDY), {"p": (-0.1, 0.1)}
    few, many = (mission.simulate(solution, runs, ranges=ranges, threads=2) for runs in (37, 700))
    assert np.array_equal(few.tasks["arrive"], many.tasks["arrive"][:37])
    assert len(np.unique(many.tasks["arrive"])) == 700


def test_the_noise_is_normal_and_independent():
    problem = stlc.parse(WINDY).problem
    draws = (
        np.array([disturbances(problem, 0, run) for run in range(1000)]).reshape(1000, -1) / 0.11 / 0.1**0.5
    )
    assert kstest(draws.ravel(), "norm").pvalue > 0.001
    for rows in (draws.T, draws[:100]):  # between steps and states, and between runs
        correlations = np.corrcoef(rows) - np.eye(len(rows))
        assert np.abs(correlations).max() < 4.8 / rows.shape[1] ** 0.5


def test_map_coordinates_lose_no_digits():
    text = """horizon 3000 step 5 state x = -400000 state v = 0 input a limit abs(a) <= 1
    dynamics { x' = v  v' = a } noise v = 0.0002 task dock = always[2900, 3000] abs(x) <= 0.1"""
    push = 400000 / 1400**2
    mission, approach = stlc.parse(text), planned(text, [[push]] * 280 + [[-push]] * 280 + [[0]] * 40)
    noise = np.array([disturbances(mission.problem, 0, run) for run in range(48)])
    states, farthest = np.tile([-400000.0, 0], (48, 1)), 0
    for k in range(600):
        states = states @ [[1, 0], [5, 1]] + approach.policy(5 * k, states) * [12.5, 5] + noise[:, k]
        farthest = np.maximum(farthest, abs(states[:, 0]) * (k >= 579))
    assert mission.simulate(approach, 48).tasks["dock"] == pytest.approx(0.1 - farthest, abs=1e-8)


def test_the_simulator_clips_nothing_that_the_policy_does_not():
    text = """horizon 10 step 0.1 signal avail state x = 0 input u limit 0 <= u <= avail dynamics { x' = u }
    task always[9.5, 10] x >= 3 """
    saved = planned(text, [[0.32]] * 100, data={"t": [0, 10], "avail": [1, 1]})
    cut = {"t": [0, 2, 4, 10], "avail": [1, 0.1, 1, 1]}
    for mission in (stlc.parse(text), stlc.parse(text + "noise x = 0.02")):
        assert mission.simulate(saved, 100).failures["limits"] == 0
        simulation = mission.simulate(saved, 100, data=cut)
        assert simulation.failures["limits"] == 100 and simulation.worst["u"][20:40].max() > 0.3


def test_fast_dynamics_and_a_saved_forecasts_changes_between_samples_are_followed(tmp_path):
    text = """horizon 2 step 0.25 signal gust hold state x = 0 state lag = 0 input u limit abs(u) <= 2
    dynamics { x' = lag - sin(3 * x) + gust  lag' = 200 * (tanh(u) - lag) }
    noise x = 0.05 task always x <= 9"""
    changes, gusts = [0, 0.6, 0.65, 1.3], [0, 8, 0, -1]
    saved = stlc.load_solution(planned(text, [[1]] * 8, data={"t": changes, "gust": gusts}).save(tmp_path))
    mission = stlc.parse(text)
    simulation = mission.simulate(saved, 20)
    state, noise = np.zeros(2), disturbances(mission.problem, 0, simulation.worst_run)

    def rates(t, state, u, gust):
        return [state[1] - np.sin(3 * state[0]) + gust, 200 * (np.tanh(u) - state[1])]

    for k in range(8):
        (u,) = saved.policy(k / 4, state)
        edges = [k / 4, *(t for t in changes if k / 4 < t < (k + 1) / 4), (k + 1) / 4]
        for span in pairwise(edges):
            gust = gusts[np.searchsorted(changes, span[0], "right") - 1]
            state = solve_ivp(rates, span, state, args=(u, gust), rtol=1e-10, atol=1e-12).y[:, -1]
        state = state + noise[k]
        assert simulation.worst["x"][k + 1] == pytest.approx(state[0], abs=1e-6)


@pytest.mark.parametrize("step", [0.05, 0.3])
def test_a_mission_with_another_step_calls_the_policy_on_its_own_clock(step):
    text = MODEL + "limit abs(u - prev(u)) <= 0.05 noise p = 0.05"
    steady = planned(text, [[0.53, 0]] * 40)
    mission = stlc.parse(text.replace("horizon 4 step 0.1", f"horizon 3.9 step {step}"))
    worst = mission.simulate(steady, 20).worst
    again = [steady.policy(t, p) for t, p in zip(worst["t"][:-1], worst["p"])]
    assert np.array_equal(again, worst["u"][:-1])


def test_a_mission_that_outlasts_the_policy_is_refused(solution):
    with pytest.raises(stlc.StlcError, match="planned up to t = 4"):
        stlc.parse(WINDY.replace("horizon 4", "horizon 5")).simulate(solution)


def test_a_team_among_many_obstacles_is_judged_as_numpy_judges_it():
    obstacles = np.random.default_rng(0).uniform(-3, 3, (300, 2)).round(2)
    text = f"""horizon 1 step 0.1 param obstacles = {obstacles.tolist()} state p = zeros(20, 2) input u[20, 2]
    limit all(norm(each) <= 1 for each in u) dynamics {{ p' = u }} noise p = 0.1
    task always all(norm(each - obstacle) >= 0.1 for each in p for obstacle in obstacles)"""
    simulation = stlc.parse(text).simulate(planned(text, [np.linspace(-0.6, 0.6, 40)] * 10), 50)
    distances = np.linalg.norm(simulation.worst["p"][:, :, None] - obstacles, axis=-1)
    assert simulation.robustness.min() == pytest.approx(distances.min() - 0.1, abs=1e-12)


@pytest.mark.parametrize("name", ["sin", "cos", "tan", "exp", "tanh"])
def test_the_vector_forms_of_functions_are_as_exact_as_the_maths_librarys(name):
    rng, x = np.random.default_rng(0), var("state")
    edges = [0, 1e-300, np.pi / 2, np.pi, 709.7, 710, -745, -800, np.inf, -np.inf, np.nan]
    rows = np.zeros((2, 4000 + len(edges)))
    rows[0] = [*rng.normal(size=4000) * 10 ** rng.uniform(-4, 5, 4000), *edges]
    build(SERIES, [x], vectorised([x.apply(name)]))(addresses(rows), np.zeros(0), 0, rows.shape[1])
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(rows[0])
    if name == "tan":  # as an angle, since it is steep without bound
        rows[1], expected = np.abs(np.arctan(rows[1])), np.abs(np.arctan(expected))
    np.testing.assert_allclose(rows[1], expected, rtol=1e-15, atol=1e-320 if name == "exp" else 1e-15)
