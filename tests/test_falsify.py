"""`stlc falsify` and `Mission.falsify`. Counterexamples are replayed in plain NumPy."""

import json

import numpy as np
import polars
import pytest
from click.testing import CliRunner

import stlc
from stlc.cli import main

SPEC = "horizon 20 step 0.5  input u  limit abs(u) <= 1  signal x  "
MISSION = """horizon 10 step 0.25  param k = 1 in [0.6, 1.5]  state x = 0  input u  limit abs(u) <= 1
dynamics { x' = k * u - x }  task low = always x >= -2  task high = always x <= TOP"""


def spring(inputs, params):
    """Only pushing in time with it for most of the horizon takes it past 3.5. It returns finer samples."""
    x, v, rows = 0.0, 0.0, [0.0]
    for push in np.repeat(inputs["u"][:-1], 5):
        v += 0.1 * (params.get("gain", 1) * push - 4 * x - 0.05 * v)
        x += 0.1 * v
        rows.append(x)
    return {"t": np.arange(201) * 0.1, "x": np.array(rows)}


def counted(simulate):
    def run(inputs, params):
        run.calls.append((inputs, params))
        return simulate(inputs, params)

    run.calls = []
    return run


def test_a_resonance_is_found_in_a_few_simulations():
    spec, simulate = stlc.parse(SPEC + "task calm = always abs(x) <= 4"), counted(spring)
    found = spec.falsify(simulate)
    assert found.status == "falsified" and found.simulations == len(simulate.calls) <= 15
    assert np.abs(spring(found.inputs, {})["x"]).max() > 4 and found.result["violated"] == ["calm"]
    assert spec.check(found.trace).verdict == "violated" and "abs(x) <= 4" in found.check.tasks["calm"].cause
    np.testing.assert_array_equal(spec.falsify(spring).inputs["u"], found.inputs["u"])


def test_uncertain_params_are_searched_and_tasks_read_them():
    spec = stlc.parse("param gain = 1 in [0.5, 2]  param top = 9 in [8, 10]" + SPEC + "task always x <= top")
    found = spec.falsify(spring)
    assert found.status == "falsified" and 0.5 <= found.params["gain"] <= 2 and 8 <= found.params["top"] <= 10
    assert spring(found.inputs, found.params)["x"].max() > found.params["top"]


def test_params_alone_and_a_data_frame():
    spec = stlc.parse("horizon 1 step 0.5 param c = [0, 0] in [-1, 1] signal y task always y <= 1.9")
    found = spec.falsify(
        lambda _, params: polars.DataFrame({"t": [0.0, 0.5, 1.0], "y": [params["c"] @ [1, -1]] * 3})
    )
    assert found.status == "falsified" and found.params["c"] @ [1, -1] > 1.9


def test_every_input_that_is_tried_keeps_the_limits():
    limits = "input on in {0, 1}  limit abs(u - prev(u)) <= 0.4  limit integral(abs(u)) <= 6  "
    simulate = counted(spring)
    found = stlc.parse(SPEC + limits + "task always x <= 100").falsify(simulate, budget=4)
    assert found.status == "not_found" and found.simulations == len(simulate.calls) == 4
    for inputs, _ in simulate.calls:
        u = inputs["u"]
        assert u.shape == (41,) and np.abs(u).max() <= 1 and np.abs(np.diff(u)).max() <= 0.4 + 1e-9
        assert 0.5 * np.abs(u[:-1]).sum() <= 6 + 1e-9 and set(inputs["on"]) <= {0, 1}


@pytest.mark.parametrize(
    "text",
    ["task eventually[0, 25] x >= 100", "limit x <= 0.5  task always x <= 1"],
    ids=["unknown", "assumed away"],
)
def test_what_is_no_violation(text):
    assert stlc.parse(SPEC + text).falsify(spring, budget=5).status == "not_found"


def test_ctrl_c_gives_the_nearest_miss():
    def simulate(inputs, params):
        if len(run.calls) == 3:
            raise KeyboardInterrupt
        return spring(inputs, params)

    run = counted(simulate)
    found = stlc.parse(SPEC + "task always x <= 100").falsify(run)
    assert found.interrupted and found.simulations == 2 and found.status == "not_found"


@pytest.mark.parametrize(
    ("text", "simulate", "message"),
    [
        (SPEC, spring, "no `task`"),
        ("input u signal x task x >= 0", spring, "horizon"),
        ("horizon 1 step 1 input u limit u >= 0 signal x task x >= 0", spring, "`u` has no range"),
        (SPEC + "task x >= 0", lambda *_: np.zeros(41), "mapping of arrays"),
        (SPEC + "task x >= 0", lambda *_: {"x": np.zeros(400)}, "add their times"),
        (SPEC + "task x >= 0", lambda *_: {"t": [0, 1], "y": [0, 0]}, "x"),
        (SPEC + "task x >= 0", None, "no `dynamics`"),
    ],
)
def test_misuse_is_named(text, simulate, message):
    with pytest.raises(stlc.StlcError, match=message):
        stlc.parse(text).falsify(simulate)


def falsify(tmp_path, top, *options):
    (tmp_path / "m.stl").write_text(MISSION.replace("TOP", str(top)))
    arguments = ["falsify", str(tmp_path / "m.stl"), "--out", str(tmp_path / "out"), "--threads", "1"]
    return CliRunner().invoke(main, [*arguments, "--budget", "40", *options])


def test_the_command_finds_what_needs_a_param_and_never_claims_a_proof(tmp_path):
    found = falsify(tmp_path, 1.4, "--json")
    result = json.loads(found.stdout)
    assert found.exit_code == 1 and result["status"] == "falsified" and result["violated"] == ["high"]
    run, x = polars.read_csv(tmp_path / "out/trajectory.csv"), [0.0]
    for u in run["u"][:-1]:
        x.append(result["params"]["k"] * u + (x[-1] - result["params"]["k"] * u) * np.exp(-0.25))
    np.testing.assert_allclose(run["x"], x, atol=1e-4)
    assert max(x) > 1.4 and run["u"].abs().max() <= 1 and result["params"]["k"] <= 1.5

    missed = falsify(tmp_path, 1.6, "--task", "high", "--time-limit", "0.1", "--budget", "3")
    assert missed.exit_code == 0 and "no proof" in missed.stdout
    statuses = [
        json.loads((tmp_path / folder / "result.json").read_text())["status"]
        for folder in ("out", "out/attempt")
    ]
    assert statuses == ["falsified", "not_found"]


def test_a_closed_loop_with_no_input_is_falsified_by_its_start():
    found = stlc.parse("""horizon 2 step 0.25  param x0 = 0 in [-1, 1]  state x = x0  dynamics { x' = x }
        task always x <= 7""").falsify()
    assert found.status == "falsified" and 7 < found.params["x0"] * np.exp(2) <= np.exp(2)


def test_the_command_spares_a_confirmed_plan(tmp_path):
    stlc.parse(MISSION.replace("TOP", "3").replace(" in [0.6, 1.5]", "")).solve(first=True).save(
        tmp_path / "out"
    )
    refused = falsify(tmp_path, 0.5)
    assert refused.exit_code == 2 and "confirmed plan" in refused.stderr
