"""Sweeps in real worker processes, and on a real Dask scheduler at the loopback address."""

import json
import logging
import math
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

import stlc
from stlc._util.processes import Child
from stlc.cli import main
from stlc.ir.forecast import Forecast

# The least energy to come within 0.25 of the goal in 2 s is (distance - 0.25)² / 2.
MISSION = """mission "Go $x^$ \x1b[31m"
horizon 2 step 0.1
param goal = [1, 0]
param cost = 1
state p = [0, 0]
input u[2]
limit abs(u) <= 2
dynamics { p' = u }
task arrive = eventually norm(p - goal) <= 0.3
margin 0.05
minimize cost * integral(dot(u, u))
"""
GRID = {"goal": [[1, 0], [0, 2]], "cost": [1, 3]}
# Workers load this as they start. It makes some seeds fail, each in its own way.
FAULTS = """
import os, pathlib
from stlc import compiler
mark = pathlib.Path("died")
def solve(instance, options, clock, usual=compiler.solve):
    print("chatter")
    if options.seed == 101:
        raise ZeroDivisionError("a fault")
    if options.seed == 102 and not mark.exists():
        mark.touch()
        os._exit(9)
    if options.seed == 103:
        os._exit(9)
    return usual(instance, options, clock)
compiler.solve = solve
"""


@pytest.fixture(scope="module")
def mission():
    return stlc.parse(MISSION)


@pytest.fixture(scope="module")
def local(mission):
    return mission.sweep(GRID, seeds=2, workers=2)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "go.stl").write_text(MISSION)
    return tmp_path / "go.stl"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Two workers that nothing restarts, and a scheduler that gives up on a lost worker's jobs at once."""
    distributed = pytest.importorskip("distributed")
    folder = tmp_path_factory.mktemp("cluster")
    (folder / "faults.py").write_text(FAULTS)
    settings = os.environ | {"DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0"}
    shared = "--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0 --scheduler-file at.json"
    worker = "dask_worker --nthreads 1 --no-nanny --preload faults.py"
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", *f"distributed.cli.{command} {shared}".split()], cwd=folder, env=settings
        )
        for command in ("dask_scheduler --port 0", worker, worker)
    ]
    try:
        deadline, note = time.monotonic() + 60, folder / "at.json"
        while not (note.exists() and note.read_text().endswith("}")):
            assert time.monotonic() < deadline, "the scheduler did not start"
            time.sleep(0.1)
        address = json.loads(note.read_text())["address"]
        with distributed.Client(address) as client:
            client.wait_for_workers(2, timeout=60)
        yield address, processes[0]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def command(*arguments):
    done = CliRunner().invoke(main, ["sweep", *map(str, arguments)], catch_exceptions=False)
    logging.disable(logging.NOTSET)  # as a new process would have it
    return done


def never_waiting(line):
    assert "waiting" not in line


def statuses(sweep):
    return [run["status"] for run in sweep.runs]


def same_plans(left, right):
    return all(np.array_equal(a["u"], b["u"]) for a, b in zip(left, right, strict=True))


def test_runs_cover_the_grid_in_order_and_reach_the_closed_form(local):
    frame = local.frame()
    settings = frame.select("params.goal[0]", "params.goal[1]", "params.cost", "seed").rows()
    assert settings == [(*goal, cost, seed) for goal in GRID["goal"] for cost in (1, 3) for seed in (0, 1)]
    best = [cost * (np.hypot(x, y) - 0.25) ** 2 / 2 for x, y, cost, _ in settings]
    assert frame["cost"].to_list() == pytest.approx(best, rel=0.02)


def test_a_run_is_the_plan_that_solve_gives_for_its_seed(local):
    alone = stlc.parse(MISSION).solve(seed=1, params={"goal": [0, 2], "cost": 3})
    assert same_plans(local.trajectories[-1:], [alone.trajectory])


def test_the_plot_draws_the_medians(local, tmp_path):
    by_cost = local.plot(tmp_path / "sweep.png").axes[2]
    assert by_cost.get_xlabel() == "cost"
    medians = np.median(np.reshape([run["cost"] for run in local.runs], (2, 2, 2)), axis=2)
    assert np.allclose([line.get_ydata() for line in by_cost.lines], medians)


def test_an_interrupted_sweep_resumes_and_solves_only_what_is_missing(mission, local, tmp_path):
    def interrupt(line):
        if line.startswith("[3/"):
            raise KeyboardInterrupt

    begun = mission.sweep(GRID, seeds=2, workers=1, out=tmp_path, progress=interrupt)
    assert begun.result["interrupted"] and len(pl.read_csv(tmp_path / "runs.csv")) == 3
    next(tmp_path.glob("runs/*.npz")).write_bytes(b"damaged")
    lines = []
    ended = mission.sweep(GRID, seeds=2, workers=1, out=tmp_path, progress=lines.append)
    assert ended.result["resumed"] == 2 and sum(line.startswith("[") for line in lines) == 6
    assert not ended.result["interrupted"] and same_plans(ended.trajectories, local.trajectories)


def test_only_the_same_text_options_and_data_are_resumed(tmp_path, monkeypatch):
    text = MISSION.replace("dynamics { p' = u }", "signal wind\ndynamics { p' = u + wind }")
    usual = {"data": {"t": [0, 2], "wind": [0.1, 0.1]}, "out": tmp_path}
    stlc.parse(text).sweep(**usual)
    monkeypatch.setattr("stlc.studies.sweep.locally", lambda jobs, count: (outcome for outcome in ()))
    assert stlc.parse(text).sweep(seeds=2, **usual).result["resumed"] == 1
    assert stlc.parse(text.replace("0.3", "0.4")).sweep(**usual).result["resumed"] == 0
    changes = {"first": True, "method": "nlp", "time_limit": 9, "params": {"cost": 2}, "seeds": [7]}
    for name, value in (changes | {"data": {"t": [0, 2], "wind": [0.2, 0.1]}}).items():
        assert stlc.parse(text).sweep(**usual | {name: value}).result["resumed"] == 0, name


def test_a_sweep_of_0_1_1_resumes_with_the_runs_that_are_confirmed_again(tmp_path):
    """0.1.1 called both runs satisfied. With a wall 5 mm thick, its plan went through between two points."""
    stored = Path(__file__).parent / "fixtures/sweep-1"
    shutil.copytree(stored, tmp_path, dirs_exist_ok=True)
    options = {"data": {"t": [0, 2], "wind": [0.1, 0.1]}, "first": True, "out": tmp_path, "workers": 1}
    mission, before = stlc.load(stored / "mission.stl"), json.loads((stored / "sweep.json").read_text())
    sweep = mission.sweep({"wall": [-1, 0.513]}, time_limit=2, **options)
    assert [run["status"] for run in before["runs"]] == ["satisfied"] * 2
    assert sweep.result["resumed"] == 1 and statuses(sweep) == ["satisfied", "not_found"]
    assert sweep.runs[0]["cost"] == pytest.approx(before["runs"][0]["cost"], rel=1e-12)
    assert sweep.runs[0]["seconds"] == before["runs"][0]["seconds"]
    for path in stored.glob("runs/*"):
        assert (tmp_path / "runs" / path.name).read_bytes() == path.read_bytes()


def test_a_failed_run_or_a_lost_process_loses_no_other_result(mission, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(FAULTS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    sweep = mission.sweep(seeds=[103, 102, 101, 0], first=True, workers=2, out=tmp_path / "out")
    assert statuses(sweep) == ["error", "satisfied", "error", "satisfied"]
    assert "died" in sweep.runs[0]["error"] and "a fault" in sweep.runs[2]["error"]
    assert len(list(tmp_path.glob("out/runs/*.npz"))) == 2  # so the failed runs are tried again


def test_new_values_and_seeds_compile_no_new_kernels():
    from stlc.codegen import native
    from stlc.studies.workers import SweepJob, solve

    source = stlc.parse(MISSION).source
    solve(SweepJob(source, {"goal": [1, 0], "cost": 1}, "auto", 0))
    loaded = set(native._LOADED)
    outcome = solve(SweepJob(source, {"goal": [0.5, 1.5], "cost": 3}, "auto", 1))
    assert outcome.result["status"] == "satisfied" and set(native._LOADED) == loaded


def test_a_worker_keeps_no_scales_from_other_signals():
    from stlc.studies.workers import SweepJob, solve

    text = MISSION.replace("dynamics { p' = u }", "signal gain\ndynamics { p' = gain * u }")
    for gain in (1000.0, 1.0):
        forecast = Forecast(np.zeros(1), np.full((1, 1), gain))
        outcome = solve(SweepJob(stlc.parse(text).source, {}, "auto", 0, forecast=forecast))
    alone = stlc.parse(text).solve(data={"t": [0, 2], "gain": [1, 1]})
    assert same_plans([outcome.trajectory], [alone.trajectory])


def test_a_cluster_gives_the_same_plans_and_outlives_a_worker(mission, local, cluster):
    scheduler, process = cluster
    assert same_plans(mission.sweep(GRID, seeds=2, cluster=scheduler).trajectories, local.trajectories)
    sweep = mission.sweep(seeds=[101, 102, 0, 1, 2], first=True, cluster=scheduler, progress=never_waiting)
    assert statuses(sweep) == ["error", *["satisfied"] * 4]
    with sys.modules["distributed"].Client(scheduler) as client:
        assert len(client.nthreads()) == 1

    sweep = mission.sweep(seeds=100, cluster=scheduler, progress=lambda line: process.kill())
    assert "was lost" in sweep.result["error"] and statuses(sweep)[0] == "satisfied"


@pytest.mark.parametrize("seeds", [0, 2.0, [-1], "12"])
def test_seeds_are_a_count_or_whole_numbers(mission, seeds):
    with pytest.raises(stlc.StlcError, match="`seeds` must be"):
        mission.sweep(seeds=seeds)


def test_no_scheduler_is_a_clear_error(path, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("stlc.studies.workers.CONNECTING", 0.3)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        done = command(path, "--cluster", f"tcp://127.0.0.1:{deaf.getsockname()[1]}")
    assert done.exit_code == 2 and "cannot reach a Dask scheduler" in done.stderr


def test_a_missing_extra_says_what_to_install(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    done = command(path, "--cluster", "unused")
    assert done.exit_code == 2 and "stlc[cluster]" in done.stderr


def test_the_command_writes_files_that_load_and_check(mission, path, tmp_path):
    arguments = path, "--over", "goal=[1,0],[9,0]", "--set", "cost=2", "--out", tmp_path / "out"
    arguments += "--first", "--time-limit", 1
    done = command(*arguments, "--workers", 1, "--json")
    result = json.loads(done.stdout)
    assert done.exit_code == 1 and result == json.loads((tmp_path / "out/sweep.json").read_text())
    assert [run["params"] for run in result["runs"]] == [{"goal": [x, 0], "cost": 2} for x in (1, 9)]
    table = pl.read_csv(tmp_path / "out/runs.csv")
    verdicts = [mission.check(tmp_path / "out" / file).verdict for file in table["trajectory"]]
    assert verdicts[0] == "satisfied" and table["status"][0] == "satisfied" != table["status"][1]
    text = command(*arguments).stdout
    assert "1 of 2 runs satisfied" in text and "\x1b" not in text
    assert text.splitlines()[4].split()[2:4] == ["0/1", "-"]  # a plan that fails has no cost to show


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--over gaol=1,2", "did you mean `goal`"),
        ("--over goal=1,2", "cannot be set to"),
        ("--over cost=1,two", "the sweep over `cost`"),
        ("--over cost=1,2 --set cost=3", "both swept and set"),
        ("--over cost=1,2 --seeds 99999999999", "at most 100,000 runs"),
    ],
)
def test_bad_options_are_refused_before_any_run(path, tmp_path, arguments, message):
    done = command(path, *arguments.split(), "--out", tmp_path / "out")
    assert done.exit_code == 2 and message in done.stderr and not (tmp_path / "out").exists()


def test_a_worker_imports_nothing_from_the_current_folder_and_gives_its_own_status(tmp_path, monkeypatch):
    (tmp_path / "signal.py").write_text("raise SystemExit(7)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", ["", *sys.path])
    with closing(Child(math.sqrt, lambda: False)) as root:
        assert root(4) == 2
        with pytest.raises(ChildProcessError, match="^1$"):
            root(-1)
