"""Cases with known answers, and the examples in specs/monitor."""

import json
import os
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import stlc
from stlc.cli import main

ROOT = Path(__file__).parents[2]
SPECS = ROOT / "specs" / "monitor"
CASES = [
    case
    for name in ("traces.json", "logs.json", "words.json")
    for case in json.loads(Path(__file__).with_name(name).read_text(encoding="utf-8"))
]


def check(*arguments):
    return CliRunner().invoke(main, ["check", *map(str, arguments)], catch_exceptions=False)


def test_robustness_matches_rtamt_at_every_sample():
    path = ROOT.parent / "shared" / "cases" / "semantics.json"
    if not path.exists():
        pytest.skip("../shared/cases/semantics.json is absent")
    for case in json.loads(path.read_text()):
        signals = "".join(f"signal {name}\n" for name in case["signals"])
        result = stlc.parse(f"{signals}task {case['formula']}").check({"t": case["time"], **case["signals"]})
        expected = np.array(case["robustness"], float)
        np.testing.assert_allclose(result.signals()["task1"], expected, 1e-9, 1e-9, err_msg=case["name"])
        np.testing.assert_allclose(result.robustness, expected[0], 1e-9, 1e-9, err_msg=case["name"])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(case, tmp_path):
    (tmp_path / "m.stl").write_text(case["spec"], encoding="utf-8")
    files = case.get("files") or {"log.csv": case["trace"]}
    for name, text in files.items():
        (tmp_path / name).write_bytes(text.encode(case.get("encoding", "utf-8")))
    run = check(tmp_path / "m.stl", *(tmp_path / name for name in files), "--json", *case.get("flags", []))
    if "verdict" not in case:
        assert (run.exit_code, run.stdout) == (2, "")
        assert case["error_names"] in run.stderr.replace(str(tmp_path), "")
        return
    (trace,) = json.loads(run.stdout)["traces"]
    found = trace["tasks"][case["task"]] if "task" in case else trace
    assert found["verdict"] in np.atleast_1d(case["verdict"])
    if "robustness" in case:
        assert found["robustness"] == pytest.approx(case["robustness"])
    assert run.exit_code == (trace["verdict"] != "satisfied")


def test_many_traces_give_one_table_and_explain_the_failure():
    run = check(SPECS / "cruise.stl", SPECS / "cruise_ok.csv", SPECS / "cruise_late.csv")
    header, good, late = (line.replace(str(SPECS), "").split() for line in run.stdout.splitlines()[:3])
    assert header[:5] == ["trace", "verdict", "robustness", "speed_limit", "distance"]
    assert (header[-2:], good[-3:]) == (["rows", "duration"], ["61", "30", "s"])
    assert (good[1:4], late[1:5]) == (["satisfied", "0.25", "3"], ["violated", "-3.5", "-3.5", "!"])
    assert (
        "`speed <= top_speed` fails at t = 8, where speed = 123.5\n      violated at t = 7 to 11"
        in run.stdout
    )
    assert '`mode == "FAULT"` never fired on 2 of 2 traces' in run.stdout
    assert run.exit_code == 1


def test_set_changes_a_param():
    assert check(SPECS / "cruise.stl", SPECS / "cruise_ok.csv").exit_code == 0
    assert check(SPECS / "cruise.stl", SPECS / "cruise_ok.csv", "--set", "top_speed=110").exit_code == 1


def test_merged_topics_in_microseconds():
    files = [SPECS / name for name in ("drone.stl", "drone_position.csv", "drone_status.csv")]
    (found,) = json.loads(check(*files, "--merge", "--json").stdout)["traces"]
    assert (found["verdict"], found["tasks"]["geofence"]["robustness"]) == ("satisfied", 30 - 22)
    assert "--time-unit" in check(*files, "--merge", "--time-unit", "s").stderr


def test_a_gap_in_a_dated_log_is_named():
    run = check(SPECS / "fridge.stl", SPECS / "fridge.csv")
    assert "inconclusive" in run.stdout and "`temperature` has no value at t = 1798" in run.stdout
    assert run.exit_code == 1


def test_states_and_inputs_are_columns_too(tmp_path):
    (mission := tmp_path / "m.stl").write_text(
        """horizon 2 step 0.1 state p = [0, 0] input u[2] dynamics { p' = u } limit abs(u) <= 1
        task eventually p >= 1"""
    )
    (tmp_path / "trajectory.csv").write_text(
        "t,p[0],p[1],u[0],u[1]\n" + "".join(f"{k * 0.1},{k * 0.1},{k * 0.1},1.0,1.0\n" for k in range(21))
    )
    (found,) = json.loads(check(mission, tmp_path / "trajectory.csv", "--json").stdout)["traces"]
    assert (found["verdict"], found["robustness"], found["limits"]["verdict"]) == (
        "satisfied",
        1,
        "satisfied",
    )


def test_one_bad_file_does_not_hide_the_others(tmp_path):
    run = check(SPECS / "cruise.stl", tmp_path / "absent.csv", SPECS / "cruise_ok.csv", "--json")
    assert [trace["verdict"] for trace in json.loads(run.stdout)["traces"]] == [None, "satisfied"]
    assert run.exit_code == 2 and "absent.csv" in run.stderr


def test_signal_and_plot_files(tmp_path):
    (tmp_path / "m.stl").write_text('signal x signal m task a = once[1, 1] x > 0 task b = x < 9 or m == "$^"')
    (log := tmp_path / "$^$.csv").write_text("t,x,m\n5,1,$^$\n6,,\n7,3,$^\n")
    check(tmp_path / "m.stl", log, "--signal", tmp_path / "s.csv", "--plot", tmp_path / "p.png")
    assert (tmp_path / "s.csv").read_text() == "t,a,b\n0.0,-inf,8.0\n1.0,1.0,\n2.0,-inf,inf\n"
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")
    assert check(tmp_path / "m.stl", log, "--signal", log).exit_code == 2
    assert log.read_text().startswith("t,x,m")


@pytest.mark.filterwarnings("error")
def test_a_plot_takes_any_number_and_any_text(tmp_path):
    (tmp_path / "m.stl").write_text('signal x signal m task always x > 0 task m == "\x1b"')
    (log := tmp_path / "\x1b.csv").write_text("t,x,m\n0,1.7e308,a\n1,-1.7e308,a\n2,1,a\n")
    assert check(tmp_path / "m.stl", log, "--plot", tmp_path / "p.svg").exit_code == 1
    assert ElementTree.parse(tmp_path / "p.svg").getroot().tag.endswith("svg")


def test_a_logs_text_cannot_steer_the_terminal(tmp_path):
    (tmp_path / "m.stl").write_text('signal m task m == "on"')
    (tmp_path / "log.csv").write_text('t,m\n0,"\x1b[2Jo\nff"\n')
    run = CliRunner().invoke(main, ["check", str(tmp_path / "m.stl"), str(tmp_path / "log.csv")], color=True)
    assert "where m = `\\x1b[2Jo\\nff`" in run.stdout


def test_a_trajectory_names_a_signal_without_its_from(tmp_path):
    (mission := tmp_path / "m.stl").write_text(
        """horizon 1 step 1 signal outside from "Outside (C)" state room = 20 input heat
        dynamics { room' = heat } task always room >= outside + 5"""
    )
    (log := tmp_path / "trajectory.csv").write_text("t,room,heat,outside\n0,20,0,12\n1,20,0,8\n")
    assert stlc.load(mission).robustness(log) == 3
    log.write_text("t,room,outside,other\n0,20,12,0\n")
    assert "no column `Outside (C)`" in check(mission, log).stderr


def test_the_summary_counts_unreadable_files(tmp_path):
    (binary := tmp_path / "log.bin").write_bytes(bytes(range(256)))
    run = check(SPECS / "cruise.stl", binary, SPECS / "cruise_ok.csv")
    assert run.stdout.endswith("2 traces: 1 satisfied, 1 unreadable\n")
    assert "a binary file" in run.stderr and "UTF" not in run.stderr
    assert check(SPECS / "cruise.stl", binary, binary).stdout == "2 traces: 2 unreadable\n"


def test_lints_warnings_go_to_standard_error(tmp_path):
    (tmp_path / "m.stl").write_text("signal x task slow = x <= 120")
    (tmp_path / "log.csv").write_text("t,x\n0,1\n1,200\n")
    run = check(tmp_path / "m.stl", tmp_path / "log.csv", "--json")
    assert "warning[no-temporal-operator]" in run.stderr
    assert json.loads(run.stdout)["traces"][0]["rows"] == 2


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file system that takes any name")
@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_files_name_may_be_any_bytes(kind, tmp_path):
    (tmp_path / "m.stl").write_text("signal x task always x > 0")
    log = tmp_path / os.fsdecode(b"\xff\x1b[2J.log")
    with log.open("wb") as file:
        getattr(pd.DataFrame({"t": [0], "x": [1]}), f"to_{kind}")(file)
    for arguments in (
        [log],
        [log, "--json"],
        [log, log, f"{log}.absent"],
        [log, "--plot", tmp_path / "p.svg"],
    ):
        run = CliRunner().invoke(main, ["check", *map(str, [tmp_path / "m.stl", *arguments])], color=True)
        assert "satisfied" in run.stdout and "\x1b[2J" not in run.output
