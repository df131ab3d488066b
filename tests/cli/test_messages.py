"""What commands say besides their results: warnings, internal errors and odd file names."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from stlc.cli import common, main

SYSTEM = "horizon 4 step 1 param start = 0 state x = start input u limit abs(u) <= 1 dynamics { x' = u }\n"
SCOPED = "task eventually x >= 2 and x <= 3"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(main, arguments, catch_exceptions=False, color=True)


def warnings_for(text, capsys, **params):
    Path("m.stl").write_text(text)
    common.load_and_warn(Path("m.stl"), params)
    return capsys.readouterr().err.splitlines()


def test_solve_shows_the_warnings_of_lint_on_standard_error(run):
    Path("m.stl").write_text(SYSTEM + SCOPED)
    done = run("solve", "m.stl", "--first", "--json")
    assert done.exit_code == 0 and json.loads(done.stdout)["status"] == "satisfied"
    assert "operator-scope" in done.stderr
    assert done.stderr == run("lint", "m.stl", "--format", "concise").stdout


def test_warnings_follow_comments_and_the_params_that_run(run, capsys):
    assert warnings_for(SYSTEM + SCOPED + " # stlc: ignore[operator-scope]", capsys) == []
    assert "bad-start" in warnings_for(SYSTEM + "task always x >= 1", capsys)[0]
    assert warnings_for(SYSTEM + "task always x >= 1", capsys, start="2") == []


def test_a_large_mission_gets_the_quick_warnings_and_no_flood(run, capsys):
    large = "task always all(x >= 1 + i / 9000 for i in range(3000))\n"
    (warning,) = warnings_for(SYSTEM + large + SCOPED, capsys)
    assert "operator-scope" in warning
    lines = warnings_for(SYSTEM + "task x < 1\n" * 25, capsys)
    assert len(lines) == 11 and "15 more" in lines[-1]


@pytest.mark.parametrize("kind", ["KeyError", "EOFError", "BaseException"])
def test_an_internal_error_exits_with_2_and_a_short_message(kind):
    script = f"""if True:
        import stlc.cli, stlc.cli.lint
        def fail(path):
            raise {kind}("\\x1b[2J" + "long " * 999)
        stlc.cli.lint.read_source = fail
        stlc.cli.main(["lint", "m.stl"])
    """
    variables = os.environ | {"STLC_TRACEBACK": ""}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=variables)
    assert done.returncode == 2 and done.stderr.startswith(f"internal error: {kind}")
    assert len(done.stderr) < 400 and "\x1b" not in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
@pytest.mark.parametrize("name", [os.fsdecode(b"caf\xe9"), "\x1b]0;title\x07\x1b[2J"])
def test_odd_file_names_work_and_reach_no_terminal(name, run):
    trace = name.encode(errors="ignore").decode()  # polars takes only UTF-8 names
    mission, data, out = f"{name}.stl", f"{trace}.csv", f"{name} out"
    Path(mission).write_text(SYSTEM + "signal w task eventually x >= w task x < 9")
    Path(data).write_text("t,w\n0,1\n")
    Path(f"{name} spec.stl").write_text(SYSTEM + "task eventually x >= 1")
    Path(f"{trace} demo.csv").write_text("t,x,u\n0,0,1\n1,1,1\n2,2,2\n")
    expected = [
        (0, "solve", mission, "--data", data, "--first", "--out", out),
        (0, "simulate", mission, out, "--runs", "2", "--worst", f"{name} worst.csv"),
        (0, "compare", mission, "--data", data, "--methods", "auto", "--runs", "2", "--out", f"{name} both"),
        (0, "sweep", mission, "--data", data, "--first", "--out", f"{name} sweep"),
        (0, "train", mission, "--data", data, "--problems", "1", "--out", f"{name}.npz"),
        (
            0,
            "apprentice",
            f"{name} spec.stl",
            f"{trace} demo.csv",
            "--cycles",
            "1",
            "--out",
            f"{name} policy",
        ),
        (1, "check", f"{name} spec.stl", f"{trace} demo.csv"),
        (0, "lint", mission),
        (0, "lint", mission, "--format", "github"),
        (1, "fmt", mission, "--diff"),
        (0, "fmt", mission),
        (2, "example", "stay", mission),
        (2, "solve", f"{name} absent.stl"),
        (2, "solve", mission, "--data", f"{name} absent.csv"),
        (2, "solve", mission, f"{name} extra"),
        (2, "solve", out),
        (2, "simulate", mission, f"{name} absent"),
    ]
    for status, *arguments in expected:
        done = run(*arguments)
        assert done.exit_code == status, (arguments, done.output)
        assert "\x1b]" not in done.output and "\x1b[2J" not in done.output and "\x07" not in done.output
        assert "not drawn" not in done.output
