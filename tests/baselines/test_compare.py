"""`stlc compare` and `Mission.compare`."""

import json

import pytest
from click.testing import CliRunner

import stlc
from stlc.cli import main
from stlc.solvers import METHODS

NOISY = """
mission "Dock"
horizon 2 step 0.25
state x = 0
input u
limit abs(u) <= 1
dynamics { x' = u }
noise x = 0.1
task always[2, 2] (x - 1)^2 <= 0.01
margin 0.009
minimize integral(u^2)
solver { success = 0.6 }
"""


def broken(run):
    raise ZeroDivisionError("no luck")


def pressed(run):
    raise KeyboardInterrupt


def compare(tmp_path, *options):
    (tmp_path / "m.stl").write_text(NOISY.replace("x = 0.1", "x = 0.02"))
    return CliRunner().invoke(main, ["compare", str(tmp_path / "m.stl"), "--runs", "20", *options])


def test_every_method_that_applies_is_run_and_saved(tmp_path):
    result = compare(tmp_path, "--json", "--out", str(tmp_path / "out"))
    printed = json.loads(result.stdout)
    assert result.exit_code == 0 and printed == json.loads((tmp_path / "out/result.json").read_text())
    assert {*printed["methods"]} == {*METHODS, "controller"} - {"milp"}
    assert "not linear" in printed["skipped"]["milp"]
    for name, row in printed["methods"].items():
        assert name == "controller" or stlc.load_solution(tmp_path / "out" / name).cost == row["cost"]
        assert row["runs"] == 20 and 0 <= row["success_rate"] <= 1 and row["step_seconds"] > 0
    assert "mpc" in (tmp_path / "out/report.html").read_text()


def test_mpc_meets_the_noise_that_policies_do():
    """No feedback can answer the last step's noise, so the same runs fail."""
    one_step = stlc.parse(NOISY.replace("step 0.25", "step 2"))
    rows = one_step.compare("nlp,mpc", runs=200, seed=5).methods
    assert 0.3 < rows["mpc"]["success_rate"] == rows["nlp"]["success_rate"] < 0.7


def test_mpc_says_how_many_runs_it_had_time_for():
    row = stlc.parse(NOISY).compare("mpc", runs=10**6, time_limit=1).methods["mpc"]
    assert row["runs"] < 10**6 and f"allowed {row['runs']} of the 1,000,000" in row["notes"][-1]


def test_a_failure_or_ctrl_c_loses_no_other_method(tmp_path, monkeypatch):
    monkeypatch.setitem(METHODS, "broken", f"{__name__}:broken")
    monkeypatch.setitem(METHODS, "pressed", f"{__name__}:pressed")
    result = compare(tmp_path, "--methods", "broken,milp,nlp,pressed,mpc")
    rows = [line.split()[:2] for line in result.stdout.splitlines()[3:8]]
    assert rows == [["broken", "error"], ["milp", "not"], ["nlp", "satisfied"], ["pressed", "not"], []]
    assert "no luck" in result.stdout and result.exit_code == 0
    assert compare(tmp_path, "--methods", "broken").exit_code == 1


@pytest.mark.parametrize("options", [["--methods", "nlp,magic"], ["--methods", ","], ["--set", "k=1"]])
def test_bad_options_stop_it_at_once(tmp_path, options):
    assert compare(tmp_path, *options).exit_code == 2
