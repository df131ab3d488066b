"""Folders of programs. Each in bad/ and warned/ has its diagnostics beside it; STLC_BLESS=1 rewrites them."""

import json
import os
import re
from pathlib import Path

import pytest
from lark import Lark

import stlc
from stlc.errors import Source
from stlc.frontend import parser, render
from stlc.frontend.analysis import analyse
from stlc.frontend.lint import lint
from stlc.frontend.rules import RULES, rule
from stlc.frontend.syntax import RESERVED

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
SOUND = sorted([*HERE.glob("good/*.stl"), *ROOT.glob("specs/**/*.stl")])
FAULTY = sorted([*HERE.glob("bad/*.stl"), *HERE.glob("warned/*.stl")])


def diagnostics(text, name="m.stl"):
    return lint(analyse(Source(text, name)))


def label(path):
    return f"{path.parent.name}/{path.name}"


@pytest.mark.parametrize("path", SOUND, ids=label)
def test_a_sound_program_has_no_diagnostic(path):
    source = Source(path.read_text("utf-8"), path.name, folder=str(path.parent))
    assert [str(found) for found in lint(analyse(source))] == []


@pytest.mark.parametrize("path", FAULTY, ids=label)
def test_a_faulty_program_has_its_diagnostics(path):
    found = diagnostics(path.read_text("utf-8"), path.name)
    text = "\n\n".join(map(render.full, found)) + "\n"
    if os.environ.get("STLC_BLESS"):
        path.with_suffix(".txt").write_text(text, "utf-8")
    assert {diagnostic.severity for diagnostic in found} == {
        "error" if path.parent.name == "bad" else "warning"
    }
    assert text == path.with_suffix(".txt").read_text("utf-8")


def test_the_grammar_has_no_conflict_and_stands_alone():
    strict = Lark(parser.GRAMMAR.read_text("utf-8"), parser="lalr", lexer="basic", strict=True)
    for path in SOUND:
        text = path.read_text("utf-8")
        assert len(strict.parse(text).children) == len(parser.parse(text).statements)


@pytest.mark.parametrize("word", RESERVED)
def test_reserved_words_are_reserved_only_whole(word):
    assert [found.code for found in diagnostics(f"signal {word}")] == ["reserved-word"]
    assert diagnostics(f"signal {word}x signal x{word}[1] task always {word}x > x{word}[0]") == []


def test_the_editor_grammar_colours_every_reserved_word_and_no_longer_name():
    patterns = json.loads((ROOT / "grammar" / "stl.tmLanguage.json").read_text("utf-8"))["patterns"]

    def scope(text):
        return next(pattern.get("name") for pattern in patterns if re.match(pattern["match"], text))

    for word in RESERVED:
        assert scope(word).startswith(("keyword", "constant"))
        assert scope(word + "x").startswith("variable")


def test_the_page_of_rules_has_an_example_that_fires_each():
    page = (ROOT / "docs" / "lint.md").read_text("utf-8")
    examples = dict(re.findall(r"^### `([\w-]+)`\n.*?```stl\n(.*?)```", page, re.MULTILINE | re.DOTALL))
    assert set(examples) == {*RULES, "unknown-rule"}
    for code, example in examples.items():
        assert {found.code for found in diagnostics(example)} == {code}
        if code in RULES:
            assert diagnostics(example.replace("\n", f"  # stlc: ignore[{code}]\n")) == []
    codes = re.findall(r'Mistake\(\s*"([\w-]+)"', (ROOT / "stlc/frontend/diagnostics.py").read_text("utf-8"))
    assert set(re.findall(r"^\| `([\w-]+)` \|", page.split("## Errors")[1], re.MULTILINE)) == set(codes)


def test_a_comment_silences_only_its_own_line_and_code():
    text = "signal a  # stlc: ignore[bad-start]\nsignal b  # stlc: ignore\n# stlc: ignore\nsignal c"
    assert [found.line for found in diagnostics(text)] == [1, 4]


def test_a_comment_with_many_codes_covers_a_line_of_many_statements():
    codes = ", ".join([*(f"c{i}" for i in range(5000)), "unused-name"])
    found = diagnostics(" ".join(f"signal a{i}" for i in range(5000)) + f"  # stlc: ignore[{codes}]")
    assert [each.code for each in found] == ["unknown-rule"] * 500


def test_a_new_rule_is_one_definition(monkeypatch):
    monkeypatch.setitem(RULES, "no-title", None)  # so that it is removed afterwards

    @rule
    def no_title(mission):
        yield mission.problem.tasks[0].span, "there is no title", "add one"

    assert [found.code for found in diagnostics("task always true")] == ["no-title"]
    assert diagnostics("task always true  # stlc: ignore[no-title]") == []


@pytest.mark.parametrize("damage", ["none", "cut", "changed", "binary", "blocked"])
def test_the_parser_survives_its_cache(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("STLC_CACHE", str(tmp_path))
    parser._lark.__wrapped__()
    (path,) = tmp_path.glob("*/*")
    tables = path.read_bytes()
    if damage == "blocked":
        monkeypatch.setenv("STLC_CACHE", str(path / "under a file"))
    path.write_bytes(
        {"cut": tables[:999], "changed": tables.replace(b"signal", b"signet"), "binary": b"\xff"}.get(
            damage, tables
        )
    )
    assert parser._lark.__wrapped__().parse("signal x", "statement").kind == "signal"


@pytest.mark.parametrize(
    ("text", "advice"), [("input u in [-1, 1]", "as a limit"), ("input u limit abs(u') <= 1", "u - prev")]
)
def test_bounds_and_rates_written_as_elsewhere_get_advice(text, advice):
    with pytest.raises(stlc.MissionError, match=advice):
        stlc.parse(text)
