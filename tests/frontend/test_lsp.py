"""The language server, as a process, over the real protocol."""

import json
import subprocess
import sys
import threading

import pytest

URI = "file:///unsaved/m.stl"
DOCUMENT = {"uri": URI}
TEXT = 'mission "🚀" signal p[2]\r\npredicate goal = norm(p)<=1\r\ntask eventually goal\r\n'


class Editor:
    def __init__(self, process):
        self.process = process

    def tell(self, method, params=None, **extra):
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **extra}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.process.stdin.flush()

    def hear(self):
        headers = dict(line.decode().split(": ") for line in iter(self.process.stdout.readline, b"\r\n"))
        return json.loads(self.process.stdout.read(int(headers["Content-Length"])))

    def ask(self, method, params=None):
        self.tell(method, params, id=1)
        return self.hear()["result"]

    def at(self, feature, line, character):
        position = {"line": line, "character": character}
        return self.ask(f"textDocument/{feature}", {"textDocument": DOCUMENT, "position": position})

    def type(self, text):
        change = {"textDocument": DOCUMENT | {"version": 2}, "contentChanges": [{"text": text}]}
        self.tell("textDocument/didChange", change)
        return self.hear()["params"]["diagnostics"]


@pytest.fixture(scope="module")
def editor():
    pytest.importorskip("pygls")
    command = [sys.executable, "-c", "from stlc.cli import main; main()", "lsp"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        watchdog = threading.Timer(120, process.kill)
        watchdog.start()
        try:
            editor = Editor(process)
            assert editor.ask("initialize", {"capabilities": {}})["capabilities"]["hoverProvider"]
            editor.tell("initialized", {})
            opened = DOCUMENT | {"languageId": "stl", "version": 1, "text": TEXT}
            editor.tell("textDocument/didOpen", {"textDocument": opened})
            assert editor.hear()["params"]["diagnostics"] == []
            yield editor
            editor.ask("shutdown")
            editor.tell("exit")
            assert process.wait() == 0
        finally:
            watchdog.cancel()
            process.kill()


def span(line, start, end):
    return {"start": {"line": line, "character": start}, "end": {"line": line, "character": end}}


def test_diagnostics_follow_the_text(editor):
    (error,) = editor.type(TEXT.replace("eventually goal", "eventually gaol"))
    assert (error["code"], error["severity"], error["range"]) == ("unknown-name", 1, span(2, 16, 20))
    assert "did you mean `goal`" in error["message"]
    (warning,) = editor.type(TEXT.replace("eventually", ""))
    assert (warning["code"], warning["severity"]) == ("no-temporal-operator", 2)


def test_hover_and_definition_count_utf16_units(editor):
    editor.type(TEXT + "task always (")
    assert editor.at("hover", 1, 22)["contents"]["value"] == "signal p[2]\nan array of shape [2]"
    assert editor.at("hover", 0, 20)["range"] == span(0, 20, 21)
    assert "Euclidean" in editor.at("hover", 1, 18)["contents"]["value"]
    assert editor.at("hover", 2, 1) is None
    assert editor.at("definition", 1, 22) == {"uri": URI, "range": span(0, 20, 21)}
    assert editor.at("definition", 99, 0) is None


def test_completion_knows_its_place(editor):
    editor.type(TEXT + "solver { ")
    early, late = ({item["label"] for item in editor.at("completion", line, 9)} for line in (1, 3))
    assert {"p", "norm", "always"} <= early and not {"goal", "iterations"} & early
    assert {"goal", "iterations", "gpi2"} <= late


def test_formatting(editor):
    request = {"textDocument": DOCUMENT, "options": {"tabSize": 2, "insertSpaces": True}}
    editor.type(TEXT)
    (edit,) = editor.ask("textDocument/formatting", request)
    assert (
        edit["newText"] == 'mission "🚀"\nsignal p[2]\npredicate goal = norm(p) <= 1\ntask eventually goal\n'
    )
    assert edit["range"]["end"] == {"line": 3, "character": 0}
    editor.type("task (")
    assert editor.ask("textDocument/formatting", request) is None


def test_a_mission_reads_the_files_beside_it(editor, tmp_path):
    document = {"uri": (tmp_path / "m.stl").as_uri()}
    opened = document | {"languageId": "stl", "version": 1, "text": 'map _hall from "hall.map"'}
    editor.tell("textDocument/didOpen", {"textDocument": opened})
    assert [found["code"] for found in editor.hear()["params"]["diagnostics"]] == ["file"]
    (tmp_path / "hall.map").write_text("height 1\nwidth 2\nmap\n.@\n")
    editor.tell("textDocument/didOpen", {"textDocument": opened})
    assert editor.hear()["params"]["diagnostics"] == []
    place = {"textDocument": document, "position": {"line": 0, "character": 6}}
    assert "a map of 2 by 1 cells" in editor.ask("textDocument/hover", place)["contents"]["value"]
