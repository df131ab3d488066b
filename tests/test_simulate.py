"""Monte Carlo on the kernels, against a simulation written in plain NumPy."""

import json
import pickle

import numpy as np
import pytest
from click.testing import CliRunner

import stlc
from stlc.cli import main
from stlc.control.monte_carlo import disturbances, wilson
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
    assert simulation.tasks["arrive"] == pytest.approx(arrive, abs=1e-5)
    assert simulation.tasks["lane"] == pytest.approx(lane, abs=1e-5)
    assert simulation.state_spread == pytest.approx(paths.std(axis=0), abs=1e-5)
    assert simulation.worst_run == np.minimum(arrive, lane).argmin()
    assert simulation.worst["p"] == pytest.approx(paths[simulation.worst_run], abs=1e-5)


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
    assert simulation.worst["p"][-1] == pytest.approx(x, abs=1e-4)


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
    assert checked == pytest.approx(result["worst"]["robustness"], abs=1e-5)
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
    assert checked.robustness == pytest.approx(simulation.robustness.min(), abs=1e-5)
