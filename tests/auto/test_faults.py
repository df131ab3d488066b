"""Faults that a review found: in the policy, the proof, the judging of limits, and `check` with no trace."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import stlc

PLANE = """horizon 6 step 0.2  state p = [0, 0]  input u[2]  dynamics { p' = u - 0.1 * p }
task eventually always norm(p - [2, 1]) <= 0.3  margin 0.05  minimize integral(dot(u, u)) """
LINE = "horizon 4 step 0.5  input u  limit abs(u) <= 1  state x = {}  dynamics {{ x' = u }} "


@pytest.mark.parametrize(
    ("limits", "excess"),
    [
        ("u >= 0 and sum(u) <= 1", lambda u: [-u, u.sum(1) - 1]),
        ("sum(abs(u)) <= 1", lambda u: [abs(u).sum(1) - 1]),
        ("u[0]^2 + 4 * u[1]^2 <= 1", lambda u: [u**2 @ [1, 4] - 1]),
        (
            "norm(u) <= 1 and abs(u - prev(u)) <= 0.2",
            lambda u: [np.linalg.norm(u, axis=1) - 1, abs(np.diff(u, axis=0)) - 0.2],
        ),
        ("abs(u - 2 * prev(u) + prev(prev(u))) <= 0.2", lambda u: [abs(np.diff(u, 2, axis=0)) - 0.2]),
    ],
)
def test_a_policy_keeps_limits_that_share_inputs(limits, excess):
    solution = stlc.parse(f"{PLANE} limit {limits}").solve(first=True)
    for states in solution.states[:-1] + np.random.default_rng(0).normal(0, 0.3, (10, 30, 2)):
        inputs = np.array([solution.policy(0.2 * k, x) for k, x in enumerate(states)])
        assert max(part.max() for part in excess(inputs)) < 1e-9


def test_one_missing_measurement_does_not_spoil_later_inputs():
    solution = stlc.parse(PLANE + "limit abs(u - prev(u)) <= 0.2").solve(first=True)
    with pytest.raises(stlc.StlcError, match="finite states"):
        solution.policy(0.2, [np.nan, 0])
    assert solution.policy(0.4, solution.states[2]) == pytest.approx(solution.inputs[2])


def test_threads_can_share_a_policy():
    policy = stlc.parse(PLANE).solve(first=True).policy
    states = np.random.default_rng(0).normal(size=(4, 10_000, 2))
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda batch: policy(1.0, batch), states))
    assert np.array_equal(together, [policy(1.0, batch) for batch in states])


def test_a_first_call_of_an_earlier_policy_leaves_a_running_solve_alone():
    mission = stlc.parse(PLANE)
    earlier, undisturbed = mission.solve(first=True), mission.solve(first=True, seed=1)
    disturbed = mission.solve(first=True, seed=1, progress=lambda run: earlier.policy(0.0, [3, 3]))
    np.testing.assert_array_equal(disturbed.states, undisturbed.states)


def test_ctrl_c_in_a_plant_leaves_a_policy_with_feedback():
    runs, stopped = [], []

    def plant(t, x, u):
        if runs and runs[-1].results.first_satisfying is not None and not stopped:
            stopped.append(t)
            raise KeyboardInterrupt
        return x + 0.18 * u

    solution = stlc.parse(PLANE).solve(plant=plant, progress=runs.append)
    assert solution.status == "satisfied" and solution.result["interrupted"]
    assert (solution.policy(1.0, solution.states[5] + 0.1) < solution.inputs[5] - 0.01).all()


def test_a_huge_value_elsewhere_does_not_excuse_a_broken_limit():
    mission = stlc.parse(LINE.format(0) + "limit exp(20 * x) - 2 >= 0  task eventually x >= 3")
    assert mission.solve(time_limit=0.2).unmet == ["limits"]


def test_rounding_in_a_limit_proves_nothing():
    mission = stlc.parse(LINE.format("0.1 * 3 * 1e8") + "limit x <= 3e7  task eventually x <= 3e7 - 100")
    assert mission.solve(time_limit=0.5).status == "not_found"


def test_a_tie_is_called_a_tie():
    solution = stlc.parse(LINE.format(0) + "task always x > 0").solve(time_limit=0.2)
    assert "only ties" in solution.result["reasons"][0]


@pytest.mark.parametrize(
    "tasks",
    [
        "task x < 1 and eventually[0, 5] x > 30  task always abs(x - prev(x)) <= 1",
        "task eventually (t > 1000 and x < 2)",
    ],
)
def test_a_made_up_horizon_has_room_for_rates_and_dates(tasks):
    assert stlc.parse(f"signal x {tasks}").feasibility().status == "satisfiable"


def test_warm_says_what_it_takes():
    with pytest.raises(stlc.StlcError, match="load_solution"):
        stlc.parse(PLANE).solve(warm="out")


@pytest.mark.parametrize("total", ["<= 1", "== 0.8"])
def test_a_policy_far_from_its_plan_stays_on_a_simplex(total):
    text = f"""horizon 2 step 0.2 state x = zeros(5) input u[5] dynamics {{ x' = u }}
    limit u >= 0 and sum(u) {total} task eventually x >= 0.2 minimize integral(dot(u, u))"""
    inputs = stlc.parse(text).solve().policy(1.0, np.random.default_rng(0).normal(0, 3, (200, 5)))
    assert inputs.min() >= 0 and inputs.sum(1).max() <= float(total[3:]) + 1e-9
    assert "<" in total or inputs.sum(1).min() >= 0.8 - 1e-9


def test_a_nan_inside_rho_fails_the_plan():
    text = "horizon 1 step 0.1 state x = 0 input u dynamics { x' = u } task rho(always sqrt(x - 1) >= 0) >= 0"
    assert stlc.parse(text).solve(time_limit=0.3).status == "not_found"


@pytest.mark.parametrize("seed", range(3))
def test_inputs_that_exclude_each_other(seed):
    text = """horizon 8 step 1 state store = 0 input buy input sell
    dynamics { next store = store + buy - sell }
    limit 0 <= [buy, sell] <= 1 and buy * sell == 0 and 0 <= store <= 2
    minimize integral((buy - 0.9 * sell) * if(mod(t, 4) < 2, 1, 3))"""
    assert stlc.parse(text).solve(seed=seed).cost == pytest.approx(4 * (1 - 2.7), rel=0.01)


@pytest.mark.parametrize(
    "options", [{"seed": 1.5}, {"plant": 3}, {"threads": 0}, {"params": {"k": [[1], [1, 2]]}}]
)
def test_a_wrong_argument_gets_a_message(options):
    with pytest.raises(stlc.StlcError):
        stlc.parse(f"param k = 1 {PLANE}").solve(**options)


def test_a_policy_gives_its_plan_back_where_the_plant_has_a_memory_of_its_own():
    text = """horizon 2 step 0.25 state x = 0 input u[2] dynamics { x' = u[0] }
    plant { x' = u[0] + 0.1 * prev(x) } limit abs(u - prev(u)) <= 0.1 limit u >= -1 limit sum(u) <= 1
    task eventually x >= 1 minimize integral(dot(u, u))"""
    solution = stlc.parse(text).solve()
    for k in (6, 4, 1, 2, 3):  # a call for an earlier time starts again from the plan
        assert solution.policy(0.25 * k, solution.states[k]) == pytest.approx(solution.inputs[k], abs=1e-6)


def test_a_policy_takes_batches_unless_a_limit_needs_a_memory():
    solution = stlc.parse(PLANE + " task always norm(p - prev(p)) <= 9").solve(first=True)
    assert solution.policy(0.0, np.zeros((3, 2))).shape == (3, 2)


def test_a_plan_with_a_text_signal_passes_its_own_check(tmp_path):
    text = (
        LINE.format(0)
        + """signal mode task always (mode == "=A, B" implies u <= 0.1)
    task eventually mode == "=A, B" task eventually x >= 1.5 task eventually mode != prev(mode)"""
    )
    mission = stlc.parse(text)
    solution = mission.solve(data={"t": [0, 2, 4], "mode": ["=A, B", "fast", "idle"]}, first=True)
    table = solution.save(tmp_path) / "trajectory.csv"
    worst = mission.simulate(stlc.load_solution(tmp_path), 1).worst
    assert [mission.check(each).verdict for each in (table, solution.trajectory, worst)] == ["satisfied"] * 3
    assert '"=A' not in table.read_text() and "<svg" in (tmp_path / "report.html").read_text()


def test_the_attempt_that_breaks_a_limit_least_is_kept():
    solution = stlc.parse(LINE.format(0) + "limit final(x) == 4.1 minimize integral(u^2)").solve(time_limit=1)
    assert solution.status == "not_found" and solution.states[-1, 0] == pytest.approx(4, abs=0.01)
