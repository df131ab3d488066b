"""`stlc lint`, `stlc fmt` and what all commands share, as a user runs them."""

import json
import os
import re
import struct
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from stlc.cli import common, main
from stlc.errors import Source, StlcError
from stlc.frontend.formatter import format_source

ROOT = Path(__file__).parents[2]
STLC = [sys.executable, "-c", "from stlc.cli import main; main()"]
SOUND, WARNED, WRONG = (
    "signal x\ntask always x > 0\n",
    "signal x\ntask x > 0\n",
    "signal x\ntask always y > 0\n",
)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, text=None):
        if text is not None:
            Path("m.stl").write_bytes(text.encode() if isinstance(text, str) else text)
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    return invoke


@pytest.mark.parametrize(("text", "plain", "strict"), [(SOUND, 0, 0), (WARNED, 0, 1), (WRONG, 1, 1)])
def test_lint_exit_status(run, text, plain, strict):
    assert run("lint", "m.stl", text=text).exit_code == plain
    assert run("lint", ".", "--strict").exit_code == strict
    missing = run("lint", "absent.stl", "m.stl")
    assert missing.exit_code == 2 and "absent.stl" in missing.stderr


def test_lint_formats(run):
    (found,) = json.loads(run("lint", "m.stl", "--format", "json", text=WRONG).stdout)["diagnostics"]
    message = "`y` is not declared"
    place = {"path": "m.stl", "line": 2, "column": 13}
    assert found == place | {"severity": "error", "code": "unknown-name", "message": message, "help": None}
    assert (
        run("lint", "m.stl", "--format", "concise").stdout == f"m.stl:2:13: error[unknown-name]: {message}\n"
    )
    Path("m.stl").rename("a,b.stl")
    annotation = f"::error file=a%2Cb.stl,line=2,col=13,title=stlc (unknown-name)::{message}\n"
    assert run("lint", "a,b.stl", "--format", "github").stdout == annotation


def test_a_binary_mesh_is_told_apart_in_one_line(run):
    mesh = b"solid".ljust(80) + struct.pack("<I", 30_000) + bytes(50 * 30_000)
    for command, status in (("lint", 1), ("fmt", 2)):
        result = run(command, "m.stl", text=mesh)
        assert result.exit_code == status and result.output.count("\n") == 1 and "3D mesh" in result.output
    assert Path("m.stl").read_bytes() == mesh


def test_encodings(run):
    assert run("lint", "m.stl", text=SOUND.replace("\n", "\r\n").encode("utf-8-sig")).exit_code == 0
    assert "m.stl:3:4" in run("lint", "m.stl", text=(SOUND + "# 5°").encode("cp1252")).stdout
    assert "UTF-8" in run("lint", "m.stl", text=SOUND.encode("utf-16")).stdout


def test_text_stays_text_in_the_terminal(run):
    assert run("lint", "m.stl", text='task "\x1b]0;x\x07" \x1b').output.replace("\n", "").isprintable()


def test_a_signal_compared_only_with_itself_says_how_to_read_text(run):
    Path("log.csv").write_text("t,mode\n0,A\n1,A\n2,B\n")
    spec = "signal mode task always (mode != prev(mode) implies t >= 2)"
    refused = run("check", "m.stl", "log.csv", text=spec)
    assert refused.exit_code == 2 and "read as text only if the spec compares it" in refused.stderr
    assert run("check", "m.stl", "log.csv", text=spec + ' let _text = mode == "RTL"').exit_code == 0


def test_fmt_checks_shows_and_rewrites(run):
    untidy = b"signal   x\r\ntask always x>0"
    assert run("fmt", "--check", "m.stl", text=untidy).exit_code == 1
    assert "+task always x > 0\n" in run("fmt", "--diff", "m.stl").stdout
    assert Path("m.stl").read_bytes() == untidy
    Path("m.stl").chmod(0o640)
    Path("link.stl").symlink_to("m.stl")
    assert run("fmt", "link.stl").exit_code == 0
    assert Path("m.stl").read_bytes() == SOUND.replace("\n", "\r\n").encode()
    assert Path("link.stl").is_symlink() and Path("m.stl").stat().st_mode & 0o777 == 0o640
    assert run("fmt", "--check", ".").exit_code == 0


def test_fmt_leaves_a_broken_file_and_goes_on(run):
    Path("z.stl").write_text("signal   x")
    result = run("fmt", ".", text="task  (")
    assert result.exit_code == 2 and "never closed" in result.stderr
    assert (Path("m.stl").read_text(), Path("z.stl").read_text()) == ("task  (", "signal x\n")


def test_the_layout():
    untidy, tidy = (Path(__file__).with_name("layout") / name for name in ("untidy.stl", "tidy.stl"))
    for path in (untidy, tidy):
        assert format_source(Source(path.read_text("utf-8"))) == tidy.read_text("utf-8")


def test_the_hooks_pass_the_published_missions(run):
    entries = re.findall(r"entry: stlc (.*)", (ROOT / ".pre-commit-hooks.yaml").read_text())
    assert [entry.split()[0] for entry in entries] == ["fmt", "lint"]
    folders = [str(ROOT / "specs" / folder) for folder in ("thesis", "bench")]
    assert run(*entries[0].split(), "--check", *folders).exit_code == 0
    assert run(*entries[1].split(), *folders).exit_code == 0


@pytest.mark.parametrize(
    "arguments", [["--help"], ["lint", "specs/bench"], ["fmt", "--check", "specs/bench"]]
)
def test_quick_commands_import_nothing_heavy(arguments):
    env = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    result = subprocess.run(
        [*STLC, *arguments], cwd=ROOT, env=env, capture_output=True, text=True, check=True
    )
    imported = set(re.findall(r"\| +(\w+)", result.stderr))
    assert "click" in imported and not imported & {
        "numba",
        "llvmlite",
        "casadi",
        "polars",
        "matplotlib",
        "rich",
    }


@pytest.mark.parametrize("command", [["lint"], ["fmt", "--diff"]])
def test_a_closed_pipe_is_quiet(tmp_path, command):
    (tmp_path / "m.stl").write_text("signal   x")
    reading, writing = os.pipe()
    os.close(reading)
    result = subprocess.run([*STLC, *command, str(tmp_path)], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.mark.parametrize(
    ("error", "status", "message"), [(KeyboardInterrupt, 130, "interrupted"), (MemoryError, 2, "memory")]
)
def test_what_stops_a_command_is_a_message(run, monkeypatch, error, status, message):
    def stop(path):
        raise error

    monkeypatch.setattr("stlc.cli.lint.read_source", stop)
    result = run("lint", "m.stl")
    assert result.exit_code == status and message in result.stderr


def test_a_misspelt_command_gets_a_suggestion(run):
    result = run("lnit")
    assert result.exit_code == 2 and "Did you mean 'lint'?" in result.stderr


def test_shared_options():
    @click.command()
    @common.params
    @common.ranges
    def command(params, ranges):
        return params, {name: [end.tolist() for end in ends] for name, ends in ranges.items()}

    def given(*arguments):
        return command(arguments, standalone_mode=False)

    assert given("--set", "a = [1, 2]", "--range", "p=[0,-1]:[5,4]") == (
        {"a": "[1, 2]"},
        {"p": [[0, -1], [5, 4]]},
    )
    for bad in (
        "--set=a",
        "--range=p=1",
        "--range=p=2:1",
        "--range=p=0:[1,2]",
        "--range=p=0:inf",
        "--range=p=a:b",
    ):
        with pytest.raises((click.BadParameter, StlcError)):
            given(bad)
    with pytest.raises(StlcError, match=r"stlc\[lsp\]"):
        common.require_extra("lsp", "a_module_that_is_absent")
