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
