"""No output replaces an input, and no failure replaces a confirmed plan."""

import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import stlc
from stlc.cli import main
from stlc.solution import Solution

SYSTEM = "horizon 4 step 1 state x = 0 input u limit abs(u) <= 1 dynamics { x' = u }\n"
MISSION = SYSTEM + "param goal = 2 task eventually x >= goal minimize integral(u^2)"
WITH_DATA = SYSTEM + "signal w task eventually x >= w"
DATA = "t,w,x\n0,1,0\n1,1,1\n2,1,1\n3,1,1\n4,1,1\n"
FAIL = "--set goal=9 --time-limit 0.05"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Solution, "_page", lambda self: self.status)
    Path("m.stl").write_text(MISSION)
    Path("w.stl").write_text(WITH_DATA)
    Path("data.csv").write_text(DATA)


def run(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def kept(before):
    return all(path.read_bytes() == content for path, content in before.items())


def link(name, target, make=os.symlink):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    make(Path(target).resolve(), name)


@pytest.mark.parametrize(
    "worst",
    [
        "w.stl",
        "data.csv",
        "absent/../data.csv",
        "soft",
        "hard",
        "here/w.stl",
        "out/policy.npz",
        "out/trajectory.csv",
        "other/trajectory.csv",
    ],
)
def test_the_worst_run_replaces_no_input_and_no_plan(worst):
    stlc.load("w.stl").solve(data="data.csv", first=True).save("out")
    shutil.copytree("out", "other")
    link("soft", "data.csv")
    link("hard", "w.stl", os.link)
    link("here", ".")
    before = {path: path.read_bytes() for path in [Path("w.stl"), Path("data.csv"), *Path().glob("o*/*")]}
    done = run(f"simulate w.stl out --data data.csv --runs 2 --worst {worst}")
    assert done.exit_code == 2 and "choose another place" in done.stderr and kept(before)
    assert run("simulate w.stl out --runs 2 --worst out/worst.csv").exit_code == 0


@pytest.mark.parametrize(
    ("line", "output", "target"),
    [
        ("solve w.stl --data data.csv --out out", "out/trajectory.csv", "data.csv"),
        ("solve w.stl --data data.csv --out out", "out/attempt/report.html", "w.stl"),
        ("solve m.stl --guide data.csv --out out", "out/policy.npz", "data.csv"),
        ("compare w.stl --data data.csv --out out", "out/nlp/trajectory.csv", "data.csv"),
        ("compare m.stl --out out", "out/result.json", "m.stl"),
        ("sweep w.stl --data data.csv --out out", "out/runs.csv", "data.csv"),
        ("sweep m.stl --out out", "out/sweep.png", "m.stl"),
        ("train w.stl --data data.csv --out guide.npz", "guide.npz", "data.csv"),
        ("train m.stl --out guide.npz", "guide.partial.npz", "m.stl"),
        ("apprentice m.stl data.csv --out out", "out/trajectory.csv", "data.csv"),
    ],
)
def test_a_command_refuses_to_replace_its_input(line, output, target):
    link(output, target)
    before = contents()
    done = run(line)
    assert done.exit_code == 2 and f"{output} is an input" in done.stderr and contents() == before


def test_python_refuses_to_replace_an_input_even_from_another_folder(monkeypatch):
    mission = stlc.load("w.stl")
    solution = mission.solve(data="data.csv", first=True)
    sweep = mission.sweep(data="data.csv", first=True, workers=1)
    comparison = mission.compare("auto", runs=2, data="data.csv")
    guide = mission.train(data="data.csv", problems=1)
    learned = stlc.load("m.stl").apprentice(["data.csv"], cycles=0)
    for name in ("trajectory.csv", "runs.csv", "plot.png", "auto/policy.npz"):
        link(f"out/{name}", "data.csv")
    monkeypatch.chdir("out")
    attempts = [
        *(
            (each.save, ".")
            for each in (solution, pickle.loads(pickle.dumps(solution)), sweep, comparison, learned)
        ),
        (solution.plot, "plot.png"),
        (solution.plot, "plot"),
        (sweep.plot, "plot.png"),
        (guide.save, "../w.stl"),
    ]
    for write, path in attempts:
        with pytest.raises(stlc.StlcError, match="is an input"):
            write(path)
    assert Path("../data.csv").read_text() == DATA and Path("../w.stl").read_text() == WITH_DATA


def test_a_stored_solution_may_be_saved_again_and_improved_in_place():
    mission = stlc.load("m.stl")
    mission.solve(first=True).save("out")
    assert stlc.load_solution("out").save("out") == Path("out")
    assert mission.solve(warm=stlc.load_solution("out")).save("out") == Path("out")


@pytest.mark.parametrize(
    ("succeeds", "fails"),
    [
        ("solve m.stl --first", f"solve m.stl {FAIL}"),
        ("solve m.stl --first", "apprentice m.stl data.csv --cycles 0 --set goal=9"),
        ("apprentice m.stl data.csv --cycles 1", f"solve m.stl {FAIL}"),
        ("compare m.stl --methods auto --runs 2", f"compare m.stl --methods auto --runs 2 {FAIL}"),
        ("sweep m.stl --first", f"sweep m.stl {FAIL}"),
    ],
)
def test_a_failure_goes_beside_the_confirmed_plan_of_any_mission(succeeds, fails):
    assert run(f"{succeeds} --out out").exit_code == 0
    before = contents("out")
    Path("m.stl").write_text(f"# changed\n{MISSION}")
    assert run(f"{fails} --out out").exit_code == 1
    assert kept(before) and list(Path("out/attempt").glob("*.json"))


@pytest.mark.parametrize("change", [{"status": "unreliable"}, {"success_rate": 0.5, "target": 0.98}])
def test_a_plan_that_is_not_reliable_is_a_failure(change):
    solution = stlc.load("m.stl").solve(first=True)
    solution.save("out")
    solution.result |= change
    assert solution.save("out") == Path("out/attempt")


def test_an_interrupted_plan_is_safe_from_a_failure_too():
    solution = stlc.load("m.stl").solve(first=True)
    solution.save("out")
    solution.result["interrupted"] = True
    assert [solution.save("out") for _ in range(2)] == [Path("out/attempt")] * 2
    solution.result["status"] = "not_found"
    assert [solution.save("out") for _ in range(2)] == [Path("out/attempt/attempt")] * 2


def test_a_plan_from_a_newer_stlc_is_kept():
    path = stlc.load("m.stl").solve(first=True).save("out") / "policy.npz"
    np.savez(path, **dict(np.load(path)) | {"format": 99})
    before = contents("out")
    assert run(f"solve m.stl {FAIL} --out out").exit_code == 1 and kept(before)


@pytest.mark.parametrize("line", ["compare m.stl --out out", "train m.stl --out out/policy.npz"])
def test_other_results_do_not_replace_a_confirmed_plan(line):
    stlc.load("m.stl").solve(first=True).save("out")
    before = contents()
    done = run(line)
    assert done.exit_code == 2 and "belongs to a confirmed plan" in done.stderr and contents() == before


def test_a_sweep_keeps_a_run_whose_table_was_deleted():
    run("sweep m.stl --first --out out")
    before = contents("out/runs")
    next(Path("out/runs").glob("*.csv")).unlink()
    assert json.loads(run("sweep m.stl --first --out out --json").stdout)["resumed"] == 1
    assert contents("out/runs") == before


@pytest.mark.parametrize("options", [{}, {"method": "gpi2"}, {"plant": lambda t, x, u: x + 0.9 * u}])
def test_a_solution_pickles_whole(options):
    solution = stlc.load("m.stl").solve(first=True, **options)
    assert solution.problem.steps == 4
    copy = pickle.loads(pickle.dumps(solution))
    assert copy.result == solution.result and np.array_equal(copy.states, solution.states)
    assert copy.policy(1, [0.3]) == solution.policy(1, [0.3])
    stored = stlc.load_solution(copy.save("out"))
    assert pickle.loads(pickle.dumps(stored)).problem.steps == 4
