"""What goes wrong around a solve: sizes, signals, disks, caches, other processes and odd text."""

import csv
import errno
import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
from click.testing import CliRunner

import stlc
from stlc import compiler
from stlc._util import cache
from stlc._util.files import locked, write_whole
from stlc._util.interrupts import uninterrupted
from stlc.cli import main
from stlc.solution import Solution

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses signals, pipes and ulimit")

SYSTEM = "horizon 4 step 1 state x = 0 input u limit abs(u) <= 1 dynamics { x' = u }\n"
MISSION = SYSTEM + "param goal = 2 task eventually x >= goal minimize integral(u^2)"
FILES = ["policy.npz", "report.html", "result.json", "trajectory.csv"]


def run(*args):
    return CliRunner().invoke(main, [str(arg) for arg in args], catch_exceptions=False)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def press_ctrl_c():
    signal.raise_signal(signal.SIGINT)


@pytest.fixture(scope="module")
def solved():
    return stlc.parse(MISSION).solve(first=True)


@pytest.fixture
def mission(tmp_path):
    (tmp_path / "m.stl").write_text(MISSION)
    return tmp_path / "m.stl"


@pytest.fixture
def quick_report(monkeypatch):
    monkeypatch.setattr(Solution, "_page", lambda self: f"seed {self.result['seed']}")


def doubling(first, step, last):
    return "\n".join([SYSTEM, first, *(step.format(i=i, j=i + 1) for i in range(60)), last])


LONG = SYSTEM.replace("horizon 4", "horizon 900000")
OVERSIZED = {
    "source": SYSTEM + "#" * 1_100_000,
    "brackets": SYSTEM + "task " + "(" * 5000 + "x > 0" + ")" * 5000,
    "prefixes": SYSTEM + "task " + "not " * 5000 + "x > 0",
    "functions": doubling("let f0(a) = a", "let f{j}(a) = f{i}(a + 1) * f{i}(2 * a)", "task f60(x) > 0"),
    "formulas": doubling("let a0 = x > 0", "let a{j} = always a{i} or eventually a{i}", "task a60"),
    "elements": SYSTEM + "let a = zeros(50000, 1) + zeros(1, 50000)",
    "steps": SYSTEM.replace("step 1", "step 1e-9"),
    "states": "horizon 9000 step 1 state x = zeros(500) input u[500] dynamics { x' = u }",
    "comparisons": LONG + "task all(eventually x > i for i in range(200))",
    "samples": SYSTEM + "task eventually x > 1 solver { method = pi2 samples = 1e9 }",
}


@pytest.mark.parametrize("name", OVERSIZED)
def test_a_mission_past_a_limit_is_refused_within_caps(name, shell, tmp_path):
    (tmp_path / "m.stl").write_text(OVERSIZED[name])
    done = shell("ulimit -t 30; ulimit -d 2000000; OPENBLAS_NUM_THREADS=1 stlc solve m.stl")
    assert done.returncode == 2 and "error[too-large]" in done.stderr and "m.stl:" in done.stderr
    assert len(done.stderr) < 1000


def test_a_long_horizon_counts_towards_memory(monkeypatch):
    monkeypatch.setattr(compiler, "_memory", lambda: 2e9)
    with pytest.raises(stlc.MissionError, match="GB of memory"):
        stlc.parse(LONG).solve(threads=1)


@pytest.mark.parametrize(("presses", "finishes"), [(1, True), (2, False)])
def test_only_a_second_ctrl_c_cuts_into_guarded_work(presses, finishes):
    finished = False
    with pytest.raises(KeyboardInterrupt), uninterrupted(), uninterrupted():
        for _ in range(presses):
            press_ctrl_c()
        finished = True
    assert finished == finishes and signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.parametrize(
    "place",
    [
        "stlc.solvers.auto.ilqr.refine.Refiner.__init__",
        "stlc.solvers.auto.multistart.Multistart.polish",
        "stlc.control.reliability.success",
        "stlc.control.tracking.tracking_law",
        "stlc.solution.to_csv",
        "stlc.solution.Solution._page",
    ],
)
def test_ctrl_c_at_any_stage_keeps_the_plan(place, mission, tmp_path, monkeypatch, quick_report):
    usual, pressed = resolve_name(place), []

    def interrupted(*args):
        if not pressed:
            pressed.append(True)
            press_ctrl_c()
        return usual(*args)

    if place.endswith("success"):
        mission.write_text(MISSION + " noise x = 0.01")
    monkeypatch.setattr(place, interrupted)
    done = run("solve", mission, "--out", tmp_path / "out", "--threads", 1)
    stored = stlc.load_solution(tmp_path / "out")
    assert pressed and stored.status == "satisfied" and sorted(contents(tmp_path / "out")) == FILES
    assert done.exit_code == (0 if stored.result["interrupted"] else 130)


def test_ctrl_c_while_a_failure_is_explained_keeps_the_attempt(monkeypatch):
    monkeypatch.setattr("stlc.planning.diagnosis.shortfalls", lambda *_: press_ctrl_c())
    solution = stlc.parse(MISSION).solve(params={"goal": 9}, time_limit=0.05)
    assert solution.result["interrupted"] and solution.unmet
    assert "interrupted" in solution.result["reasons"][-1]


def test_a_failed_run_goes_beside_a_confirmed_plan(solved, mission, tmp_path, quick_report):
    before = contents(solved.save(tmp_path / "out"))
    done = run("solve", mission, "--set", "goal=9", "--time-limit", 0.05, "--out", tmp_path / "out")
    assert done.exit_code == 1 and contents(tmp_path / "out") == before
    assert stlc.load_solution(tmp_path / "out" / "attempt").status != "satisfied"


@pytest.mark.parametrize("name", ["trajectory.csv", "policy.npz", "result.json"])
def test_a_full_disk_leaves_the_old_files_and_names_the_new(name, solved, mission, tmp_path, monkeypatch):
    monkeypatch.setattr(Solution, "_page", lambda self: "")
    out, usual = solved.save(tmp_path / "out"), Path.write_bytes
    before, room = contents(out), ["report.html", "policy.npz", "trajectory.csv", "result.json"].index(name)

    def write(path, data):
        if path.parent == out and len(contents(out)) == len(before) + room + 1:
            usual(path, data[:10])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return usual(path, data)

    monkeypatch.setattr(Path, "write_bytes", write)
    done = run("solve", mission, "--first", "--seed", 1, "--out", out)
    assert done.exit_code == 2 and f"{name}: No space left" in done.stderr and contents(out) == before


@pytest.mark.parametrize("moves", range(4))
def test_a_kill_leaves_a_plan_and_no_result_of_other_files(
    moves, solved, tmp_path, monkeypatch, quick_report
):
    other, usual = stlc.parse(MISSION).solve(params={"goal": 3}, first=True), Path.replace
    _ = other.policy
    out, left = solved.save(tmp_path / "out"), []

    def replace(draft, path):
        left.append(shutil.copytree(out, tmp_path / f"killed {len(left)}"))
        return usual(draft, path)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace)
        other.save(out)
    assert stlc.load_solution(left[moves]).status == "satisfied" and "result.json" not in contents(
        left[moves]
    )
    assert sorted(contents(solved.save(left[moves]))) == FILES


def test_a_replaced_file_keeps_its_permissions(solved, tmp_path, quick_report):
    (solved.save(tmp_path) / "policy.npz").chmod(0o600)
    assert (solved.save(tmp_path) / "policy.npz").stat().st_mode & 0o777 == 0o600


def test_writers_to_one_folder_take_turns(solved, tmp_path, quick_report):
    failed = stlc.parse(MISSION).solve(params={"goal": 9}, time_limit=0.05)
    _ = failed.policy, solved.policy
    writer = threading.Thread(target=failed.save, args=[tmp_path])
    with locked(tmp_path):
        writer.start()
        writer.join(0.3)
        assert contents(tmp_path) == {}
        solved._store(tmp_path)
    writer.join()
    assert stlc.load_solution(tmp_path).status == "satisfied"
    assert sorted(contents(tmp_path / "attempt")) == FILES


def test_a_link_or_a_pipe_is_written_through(tmp_path):
    link, pipe, longest = tmp_path / "link", tmp_path / "pipe", tmp_path / ("n" * 255)
    link.symlink_to("file")
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_whole({link: "a", pipe: "b", longest: "c"})
        assert (link.is_symlink(), link.read_text(), reader.read(), pipe.is_fifo()) == (True, "a", "b", True)
    assert longest.read_text() == "c"


def test_a_damaged_or_swapped_cache_entry_is_never_used(tmp_path, monkeypatch):
    monkeypatch.setenv("STLC_CACHE", str(tmp_path))
    cache.keep("kernels", "other", b"wrong")
    (other,) = tmp_path.glob("*/*")
    cache.keep("kernels", "key", b"code")
    (entry,) = set(tmp_path.glob("*/*")) - {other}
    assert cache.recall("kernels", "key") == b"code"
    for damaged in (b"", entry.read_bytes()[:-1], entry.read_bytes()[:-1] + b"?", other.read_bytes()):
        entry.write_bytes(damaged)
        assert cache.recall("kernels", "key") is None
    monkeypatch.setenv("STLC_CACHE", str(entry / "cannot be written"))
    cache.keep("kernels", "key", b"code")
    assert cache.recall("kernels", "key") is None


def test_processes_share_a_cache_and_survive_its_damage(shell, tmp_path):
    (tmp_path / "s.stl").write_text("signal x task always[0, 1] x > 1")
    (tmp_path / "t.csv").write_text("t,x\n0,3\n1,1.5\n2,0\n")
    check = "STLC_CACHE=cache stlc check s.stl t.csv --json > {}.json".format
    shell(f"{check(0)} & {check(1)}; wait")
    entries = list(tmp_path.glob("cache/*/*"))
    assert {entry.parent.name for entry in entries} == {"parser", "kernels", "functions"}
    for entry in entries:
        data = entry.read_bytes()
        entry.write_bytes(data[:1000] + bytes(len(data[1000:2000])) + data[2000:])
    shell(check(2))
    for index in range(3):
        assert json.loads((tmp_path / f"{index}.json").read_text())["traces"][0]["robustness"] == 0.5


@pytest.mark.parametrize("line", ["solve m.stl --first --json", "example stay", "--help", "--version"])
def test_a_closed_pipe_ends_a_command_quietly(line, mission):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(["stlc", *line.split()], cwd=mission.parent, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert done.returncode != 0 and done.stderr == b""


@pytest.mark.parametrize("line", ["{} >&-", "{} 2>&-", "PYTHONIOENCODING=cp1252 {}"])
def test_a_closed_or_narrow_stream_does_not_stop_a_solve(line, mission, shell):
    mission.write_text(MISSION.replace("task", "task θ ="), "utf-8")
    assert shell(line.format("stlc solve m.stl --first")).returncode == 0


def test_odd_paths_titles_and_names_stay_text(tmp_path):
    title = "<script>alert(1)</script> [bold red] $\\frac{ \x1b]0;x\x07 \x9b31m {0} %s"
    text = f'mission "{title}"\n' + re.sub(r"\bu\b", "__import__", re.sub(r"\bx\b", "θ", MISSION))
    path, out = tmp_path / "my mission é [1].stl", tmp_path / "résultats $HOME [a]"
    path.write_text(text, "utf-8")
    commands = [
        ("solve", path, "--first", "--out", out),
        ("check", path, out / "trajectory.csv"),
        ("simulate", path, out, "--runs", 16),
    ]
    for command in commands:
        done = run(*command)
        assert done.exit_code == 0 and not set(done.output) & set("\x1b\x07\x9b"), done.output
    page = (out / "report.html").read_text("utf-8")
    assert "<script>alert" not in page and "&lt;script&gt;alert" in page
    assert next(csv.reader(io.StringIO((out / "trajectory.csv").read_text("utf-8")))) == [
        "t",
        "θ",
        "__import__",
    ]
    assert stlc.load_solution(out).result["mission"]["title"] == title


def damaged_archives(data):
    yield from (b"", b"not an archive", data[:100], data[:-30], data[:200] + bytes(50) + data[250:])
    arrays = dict(np.load(io.BytesIO(data)))
    for key, value in arrays.items():
        others = {name: array for name, array in arrays.items() if name != key}
        wrong = [np.array("{}"), np.array([{}]), np.zeros(()), np.zeros((0, 0)), np.full_like(value, -7)]
        for change in [{}, *({key: array} for array in [*wrong, value.reshape(-1)[1:], value[None]])]:
            np.savez(buffer := io.BytesIO(), **others, **change)
            yield buffer.getvalue()


def test_a_damaged_or_foreign_policy_gives_a_message(solved, mission, tmp_path, quick_report):
    path, refused = solved.save(tmp_path / "out") / "policy.npz", 0
    for data in damaged_archives(path.read_bytes()):
        path.write_bytes(data)
        try:
            stored = stlc.load_solution(path)
        except stlc.StlcError as error:
            refused += str(path) in str(error)
            continue
        assert stored.status == "satisfied" and stored.policy(1, [0.0]).shape == (1,)
        assert run("simulate", mission, path.parent, "--runs", 2).exit_code in (0, 1, 2)
    assert refused > 80


def test_a_solution_of_another_system_or_a_later_format_is_refused(solved, mission, tmp_path, quick_report):
    path = solved.save(tmp_path / "out") / "policy.npz"
    mission.write_text(MISSION.replace("x = 0", "x = [0, 0]").replace("x' = u", "x' = [u, u]"))
    done = run("simulate", mission, path.parent)
    assert done.exit_code == 2 and "the solution is for the states" in done.stderr
    np.savez(path, **dict(np.load(path)) | {"format": 3})
    with pytest.raises(stlc.StlcError, match="newer stlc"):
        stlc.load_solution(path)
