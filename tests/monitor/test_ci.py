"""Folders of logs, and what `check` writes for a CI server."""

import json
import re
import shutil
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest
import recorders
from click.testing import CliRunner

import stlc
from stlc._util import sharing
from stlc.cli import main

SPEC = 'signal x signal m limit x < 99 task low = always x < 5 task named = always m != "\x1b<b>"'
FIXTURES = Path(__file__).parents[1] / "fixtures"


def check(*arguments):
    return CliRunner().invoke(main, ["check", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.stl").write_text(SPEC)
    files = {
        "a.csv": "t,x,m\n0,1,a\n1,2,a\n",
        "day 2/b<i>.CSV": "t,x,m\n0,1,a\n1,7,\x1b<b>\n2,8,a\n3,1,a\n",
        "day 2/c.csv": "t,x,m\n0,1,a\n1,,a\n",
        ".hidden/d.csv": "",
        "notes.txt": "",
    }
    for name, text in files.items():
        (file := Path("logs", name)).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)


def test_a_folder_stands_for_its_logs_at_any_depth():
    run = check("m.stl", "logs", "--json")
    verdicts = ["satisfied", "violated", "inconclusive"]
    assert [trace["verdict"] for trace in json.loads(run.stdout)["traces"]] == verdicts
    assert run.exit_code == 1 and "not checked, since the suffix is not a log's: notes.txt\n" in run.stderr
    assert [result.verdict for result in stlc.load("m.stl").check("logs")] == verdicts


def test_a_folder_with_no_log_does_not_pass():
    Path("empty").mkdir()
    run = check("m.stl", "empty")
    assert run.exit_code == 2 and "no log is in this folder" in run.stderr


def test_a_ros_2_bag_in_a_folder_is_one_log():
    Path("bags").mkdir()
    recorders.bag(Path("bags/run"), {"gps": ([0, 1], [3.0, 4.0])}, "SQLITE3")
    assert stlc.parse("signal x task always x > 0").robustness("bags").tolist() == [3]
    Path("m.stl").write_text("signal x task always x > 0")
    assert "is an input" in check("m.stl", "bags", "--junit", "bags/run/metadata.yaml").stderr


def test_task_chooses_tasks_and_reads_only_their_signals():
    Path("x.csv").write_text("t,x\n0,1\n")
    (found,) = json.loads(check("m.stl", "x.csv", "--task", "low", "--json").stdout)["traces"]
    assert (list(found["tasks"]), found["limits"]) == (["low"], None)
    assert [name for name, _ in stlc.load("m.stl").check("x.csv", tasks=["limits"]).parts] == ["limits"]
    run = check("m.stl", "x.csv", "--task", "lo")
    assert run.exit_code == 2 and "did you mean `low`" in run.stderr


def test_junit_has_a_case_for_each_log_and_task():
    Path("logs/z.csv").write_text("t,y\n0,1\n")
    assert check("m.stl", "logs", "--junit", "out/junit.xml").exit_code == 2
    root = ElementTree.parse("out/junit.xml").getroot()
    assert [root.get(name) for name in ("tests", "failures", "errors")] == ["10", "4", "1"]
    kinds = [[[each.get("type") for each in case] for case in suite] for suite in root]
    assert kinds[1:3] == [[["violated"], ["violated"], [None]], [["inconclusive"], [None], ["inconclusive"]]]
    assert "`x < 5` fails at t = 2, where x = 8" in root[1][0][0].get("message")


def test_a_lone_unreadable_log_replaces_an_older_junit_file():
    check("m.stl", "logs/a.csv", "--junit", "junit.xml")
    assert check("m.stl", "absent.csv", "--junit", "junit.xml").exit_code == 2
    assert ElementTree.parse("junit.xml").getroot().get("errors") == "1"


def test_the_page_links_each_failure_to_its_charts():
    run = check("m.stl", "logs", "--out", "out", "--json")
    assert json.loads(Path("out/result.json").read_text()) == json.loads(run.stdout)
    page = Path("out/report.html").read_text("utf-8")
    targets = re.findall(r'href="([^"]*)"', page)
    articles = dict(re.findall(r'<article id="([^"]*)">(.*?)</article>', page))
    assert len(targets) == 4 and [target[1:] for target in targets] == list(articles)
    assert all(article.count("<figure>") == 2 for article in articles.values())
    assert "violated at t = 1 to 2" in articles["log0-0"] and "</svg>violated" in articles["log0-0"]
    assert "b<i>" not in page and "src=" not in page


def test_outputs_replace_neither_a_log_nor_a_plan():
    assert "is an input" in check("m.stl", "logs", "--junit", "logs/a.csv").stderr
    shutil.copytree(FIXTURES / "solution-1", "plan")
    assert "confirmed plan" in check("m.stl", "logs", "--out", "plan").stderr


def test_workers_give_the_results_of_one_process(monkeypatch):
    for number in range(200):
        Path(f"logs/{number}.csv").write_text(f"t,x,m\n0,{number % 9},a\n")
    alone = check("m.stl", "logs", "--json", "--out", "out", "--threads", "1")
    monkeypatch.setattr(sharing, "WORTH_A_WORKER", 1e-6)
    assert check("m.stl", "logs", "--json", "--out", "out", "--threads", "2").output == alone.output


class Slow:
    """Takes its time in the first process, until another has had a turn. That one dies if `fatal`."""

    def __init__(self, fatal):
        self.fatal = fatal

    def __reduce__(self):
        source = f"lambda item: (open('joined', 'w').close(), {'1 / 0' if self.fatal else '-item'})[1]"
        return eval, (source,)

    def __call__(self, item):
        time.sleep(0 if Path("joined").exists() else 0.05)
        return item


@pytest.mark.parametrize("fatal", [False, True])
def test_a_second_process_takes_a_share_and_its_failure_loses_nothing(fatal):
    found = list(sharing.shared_map(Slow(fatal), range(1, 1000), 2))
    assert list(map(abs, found)) == list(range(1, 1000))
    assert Path("joined").exists() and (min(found) < 0) != fatal
