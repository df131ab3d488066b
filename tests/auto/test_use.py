"""`auto` as programs and people use it: seeds, plants, replanning, noise and the command line."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import stlc
from stlc.cli import main
from stlc.codegen import native

BENCH = Path(__file__).parents[2] / "specs" / "bench"
VISITS = """horizon 6 step 0.2 param far = 2 state x = 0 input u limit abs(u) <= 2 dynamics { x' = u }
task out = eventually[0, 3] x >= far task back = eventually[3, 6] x <= 0 margin 0.1 minimize integral(u^2)"""


@pytest.mark.parametrize("name", ["either_or", "swap"])
def test_a_seed_gives_one_plan_whatever_the_threads_or_earlier_solves(name):
    mission = stlc.load(BENCH / f"{name}.stl")
    alone = mission.solve(seed=3, threads=1)
    mission.solve(seed=4, first=True)
    np.testing.assert_array_equal(mission.solve(seed=3, threads=2).inputs, alone.inputs)


def test_a_new_param_value_compiles_no_kernel():
    mission = stlc.parse(VISITS)
    mission.solve()
    kernels = set(native._LOADED)
    assert mission.solve(params={"far": 2.9}).cost == pytest.approx((3**2 + 3.1**2) / 3, rel=1e-3)
    assert set(native._LOADED) == kernels


def test_a_python_plant_is_sampled_and_has_the_last_word():
    solution = stlc.parse(VISITS).solve(plant=lambda t, x, u: x + 0.1 * u)
    assert solution.status == "satisfied" and solution.result["checked"] == "samples"
    np.testing.assert_allclose(np.diff(solution.trajectory["x"]), 0.1 * solution.trajectory["u"][:-1])
    assert solution.cost == pytest.approx(4 * (2.1**2 + 2.2**2) / 3, rel=1e-2)


def test_a_python_plant_s_own_error_reaches_the_caller():
    mission = stlc.parse(VISITS)
    with pytest.raises(ZeroDivisionError):
        mission.solve(plant=lambda t, x, u: 1 / 0)
    with pytest.raises(stlc.StlcError, match="shape"):
        mission.solve(plant=lambda t, x, u: np.zeros(7))


@pytest.mark.parametrize("warm", [False, True])
def test_a_visit_in_the_history_is_not_made_again(warm):
    mission = stlc.parse(VISITS)
    history = {
        "t": np.arange(11) * 0.2,
        "x": [*np.arange(7) * 0.4, 2, 1.6, 1.2, 0.9],
        "u": [2] * 6 + [-2] * 4,
    }
    solution = mission.solve(history=history, warm=mission.solve() if warm else None)
    assert solution.status == "satisfied"
    np.testing.assert_array_equal(solution.trajectory["x"][:11], history["x"])
    np.testing.assert_allclose(solution.trajectory["u"][10:], -1 / 4, atol=2e-3)


def test_a_deadline_missed_in_the_history_is_proved():
    history = {"t": np.arange(20) * 0.2, "x": np.zeros(20), "u": np.zeros(20)}
    solution = stlc.parse(VISITS).solve(history=history)
    assert (solution.status, solution.unmet) == ("infeasible", ["out"])


def test_ctrl_c_keeps_the_best_plan_so_far():
    def interrupt(run):
        if run.results.first_satisfying is not None and not run.results.interrupted:
            raise KeyboardInterrupt

    solution = stlc.load(BENCH / "doors_2.stl").solve(progress=interrupt)
    assert solution.status == "satisfied" and solution.result["interrupted"]


@pytest.mark.parametrize("margin", ["margin 0.05", ""])
def test_the_saved_policy_holds_under_noise_and_model_error(tmp_path, margin):
    text = (BENCH / "stay.stl").read_text().replace("margin 0.05", margin)
    solution = stlc.parse(text + "plant { p' = u + [0.1, -0.05] } noise p = 0.05").solve()
    policy, rng = stlc.load_solution(solution.save(tmp_path)).policy, np.random.default_rng(0)
    p, clear = np.tile([3.5, 0.3], (200, 1)), True
    for k in range(500):
        u = policy(0.02 * k, p)
        assert np.linalg.norm(u, axis=1).max() <= 1 + 1e-12
        p = p + 0.02 * (u + [0.1, -0.05]) + rng.normal(0, 0.05 * 0.02**0.5, p.shape)
        clear &= np.linalg.norm(p - [2.5, 2], axis=1) >= 1.2
    rate = np.mean(clear & (np.linalg.norm(p - [1, 3.5], axis=1) <= 0.2))
    assert rate >= 0.98 and solution.result["success_rate"] == pytest.approx(rate, abs=0.02)


def test_the_command_writes_what_check_reads(tmp_path):
    path, out = tmp_path / "m.stl", tmp_path / "out"
    path.write_text(VISITS)
    done = CliRunner().invoke(main, ["solve", str(path), "--out", str(out), "--json", "--set", "far=1"])
    result = json.loads(done.stdout)
    assert done.exit_code == 0 and result == json.loads((out / "result.json").read_text())
    assert (
        result["params"] == {"far": 1} and result["seconds"]["first_satisfying"] <= result["seconds"]["solve"]
    )
    checked = stlc.load(path).check(result["files"]["trajectory"], params={"far": 1})
    assert (checked.verdict, checked.robustness) == ("satisfied", result["robustness"])
    failed = CliRunner().invoke(main, ["solve", str(path), "--set", "far=9", "--time-limit", "0.2"])
    assert failed.exit_code == 1 and "not met" in failed.stdout
