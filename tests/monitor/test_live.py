"""A live stream against `check` on the same rows."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import stlc
from stlc.cli import main
from stlc.errors import StlcError
from stlc.monitor.live import intake
from stlc.traces import following

SIGNALS = "signal x signal y signal on signal mode hold signal h hold"
ATOMS = ["x > {c}", "y <= {c}", "on", "rise(on)", 'mode == "a"', "h > {c}", "x - prev(x) < 1 + {c}"]
WORDS = ["mean(x, 2.5) > {c}", "count(on) < 99", "duration(y > 0) < 70", "delay(x, 2) > {c}", "rate(y) > {c}"]
WORDS += ["x > initial(y) + {c}", "mean(y) < 0.1", "known(x)", "count(rise(on), 4) < 2"]


def window(rng, endless):
    start = rng.choice([0, 0, 1, 2.5])
    return f"[{start}, {'inf' if rng.random() < endless else start + rng.choice([2, 3.5, 9])}]"


def formula(rng, depth, outermost=False):
    if not depth:
        return (
            f"({rng.choice(WORDS if rng.random() < 0.25 else ATOMS).format(c=rng.choice([-2, -1, 0, 1, 2]))})"
        )
    if rng.random() < (0.2 if outermost else 0.4):
        a, b = (formula(rng, depth - 1, outermost) for _ in range(2))
        return rng.choice(
            [f"({a} and {b})", f"({a} or {b})", f"({a} implies {b})", f"(exact({a}) or not {b})"]
        )
    a, b = formula(rng, depth - 1), formula(rng, int(rng.integers(depth)))
    ahead, back = window(rng, 0.8 if outermost else 0.05), window(rng, 0.3)
    options = [f"always{ahead} {a}", f"always{ahead} {a}", f"eventually{ahead} {a}", f"{a} until{ahead} {b}"]
    if not outermost:
        options += [f"once{back} {a}", f"historically{back} {a}", f"{a} since{back} {b}"]
    return f"({rng.choice(options)})"


def trace(rng, size):
    steps = [[1], [0.5, 1, 1.5], [0.9, 1, 1.1], [0, 1, 1, 1.5]][rng.integers(4)]
    steps = rng.choice(steps, size).astype(float)
    steps[1:3] = steps.min(), 1
    if rng.random() < 0.2:
        steps[rng.integers(10, size)] = 300
    rows = {"t": rng.choice([0, 17.3, 1.7e9]) + np.cumsum(steps) - steps[0]}
    rows |= {name: rng.normal(size=size) for name in "xyh"}
    rows |= {"on": rng.random(size) < 0.5, "mode": rng.choice(["a", "a", "b"], size)}
    rows["h"][1:][rng.random(size - 1) < 0.5] = np.nan
    if rng.random() < 0.3:
        rows["x"][rng.random(size) < 0.02] = np.nan
    return rows


def feed(monitor, rows, start, stop):
    part = {name: row[start] if stop == start + 1 else row[start:stop] for name, row in rows.items()}
    monitor.update(part.pop("t"), part)


def same(found, expected):
    if isinstance(expected, dict):
        return found.keys() == expected.keys() and all(same(found[key], expected[key]) for key in expected)
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(same, found, expected))
    return found == (
        pytest.approx(expected, 1e-12, 1e-5, nan_ok=True) if isinstance(expected, float) else expected
    )


@pytest.fixture
def small_memory(monkeypatch):
    monkeypatch.setattr(intake, "MOST", 64)


@pytest.mark.parametrize("seed", range(40))
def test_a_stream_in_any_pieces_closes_as_check_does_and_takes_nothing_back(seed, small_memory):
    rng = np.random.default_rng(seed)
    spec = stlc.parse(f"{SIGNALS} task {formula(rng, int(rng.integers(1, 4)), outermost=True)}")
    rows = trace(rng, size := int(rng.choice([30, 400, 400])))
    monitor, verdicts, start = spec.monitor(), [], 0
    while start < size:
        stop = min(start + rng.choice([1, 1, 1, 2, 7, 60]), size)
        feed(monitor, rows, start, start := stop)
        verdicts.append(monitor.verdict)
    found, expected = monitor.close().as_json(), spec.check(rows).as_json()
    assert same(found, expected), (spec.source.text, found, expected)
    decided = [verdict != "inconclusive" for verdict in verdicts]
    assert decided == sorted(decided)
    assert set(verdicts) <= {"inconclusive", expected["verdict"]}


@pytest.mark.parametrize("seed", range(100, 125))
def test_the_alarm_misses_no_row_at_which_a_verdict_becomes_certain(seed, small_memory):
    rng = np.random.default_rng(seed)
    spec = stlc.parse(f"{SIGNALS} task {formula(rng, int(rng.integers(1, 4)), outermost=True)}")
    rows = trace(rng, 150)
    alarmed, watchful = spec.monitor(), spec.monitor()
    for row in range(150):
        feed(alarmed, rows, row, row + 1)
        feed(watchful, rows, row, row + 1)
        watchful._expect(watchful._open(), 0)
        assert alarmed.verdict == watchful.verdict, (spec.source.text, row)
        if alarmed.verdict != "inconclusive":
            break


@pytest.mark.parametrize(
    ("task", "x", "verdict", "row"),
    [
        ("always x < 5", [1, 2, 7, 1], "violated", 2),
        ("eventually x > 5", [1, 2, 7, 1], "satisfied", 2),
        ("always[0, 2] x < 5", [1, 2, 3, 9], "satisfied", 2),
        ("always[2, inf] x < 5", [9, 9, 1, 1, 9, 1], "violated", 4),
        ("always (x == 1 implies eventually[0, 3] x == 2)", [1, 2, 1, 0, 0, 0, 2], "violated", 5),
        ("always (x == 1 implies always[0, 9] x < 5)", [0, 1, 0, 7, 0], "violated", 3),
        ("always (x == 1 implies (x < 5 until[0, 9] x == 2))", [1, 2, 1, 0, 7, 2], "violated", 4),
        ("always (x > 0 implies (x < 5 and eventually[0, 9] x < 0))", [1, 1, 7, 0], "violated", 2),
        ("always (x == 2 implies once x == 1)", [0, 0, 2, 1], "violated", 2),
        ("always duration(x > 0) <= 2", [1, 0, 1, 1, 0, 0], "violated", 4),
        ("always rho(eventually[0, 2] x > 0) > 0", [1, 0, 0, 0, 1], "violated", 3),
        ("always (x == 1 implies eventually x == 2)", [1, 0, 0, 0], "inconclusive", 0),
        ("integral(x) <= 1", [5, 5, -10, 0], "inconclusive", 0),
    ],
)
def test_a_verdict_comes_at_the_first_row_that_makes_it_certain(task, x, verdict, row):
    monitor, found = stlc.parse(f"signal x task it = {task}").monitor(), []
    for t, value in enumerate(x):
        monitor.update(t, {"x": value})
        found.append(monitor.verdict)
    assert found == ["inconclusive"] * row + [verdict] * (len(x) - row)
    assert monitor.tasks == {"it": verdict}


def test_a_long_stream_keeps_few_rows_and_reports_each_stretch_once(small_memory):
    spec = stlc.parse(
        "signal x task low = always x < 0.999"
        " task answered = always (x > 0.9 implies eventually[0, 9] x < 0.5)"
        " task energy = integral(x) > 0 limit x <= 1"
    )
    rows = {"t": np.arange(3000), "x": np.random.default_rng(0).random(3000)}
    reported = []
    monitor = spec.monitor(on_violation=reported.append)
    for start in range(0, 3000, 50):
        feed(monitor, rows, start, start + 50)
    assert len(monitor._memory.stamps) <= 128
    found, expected = monitor.close(), spec.check(rows)
    assert same(found.as_json(), expected.as_json())
    starts = [each.evidence[0].time for each in reported if each.task == "low"]
    assert starts == [start for start, _ in expected.tasks["low"].intervals] != []
    with pytest.raises(StlcError, match="does not keep its rows"):
        found.signals()


def test_a_wait_that_may_be_a_silence_decides_nothing_until_the_stream_outgrows_it():
    monitor, found = stlc.parse("signal x task always eventually[0, 20] x > 0").monitor(), {}
    for t in [*range(10), *range(19, 200)]:
        monitor.update(t, {"x": 0 if t < 25 else 1})
        found.setdefault(monitor.verdict, t)
    assert found == {"inconclusive": 0}
    monitor.update(200, {"x": 1})  # the wait of 10 is now 5 % of the stream
    assert monitor.verdict == monitor.close().verdict == "violated"


def test_vectors_nanoseconds_and_whole_stamps_that_turn_fractional():
    spec = stlc.parse("signal p[2] task always norm(p) < 3 task always[0, 1.5] t < 9")
    for stamps in ([0, 1, 1.5, 2], [1_700_000_000 * 10**9 + k * 600_000_001 for k in range(4)]):
        points = [[0, 1], [1, 1], [3, 4], [0, 0]]
        monitor = spec.monitor()
        for t, p in zip(stamps, points):
            monitor.update(t, {"p": p})
        assert monitor.tasks["task1"].cause == "norm(p) < 3"
        assert monitor.close().as_json() == spec.check({"t": stamps, "p": points}).as_json()


@pytest.mark.parametrize(
    ("t", "values", "message"),
    [
        (0.5, {"x": 1, "on": 1}, "time must rise"),
        (np.nan, {"x": 1, "on": 1}, "time is missing"),
        (2.0, {"x": 1}, "no column `on`"),
        (2.0, {"x": "a lot", "on": 1}, "not a number"),
        (2.0, {"x": 1, "on": 2}, "not true, false"),
        (np.array([2.0, 1.5]), {"x": np.ones(2), "on": np.ones(2)}, "time must rise"),
        (np.array([2.0, 3.0]), {"x": np.ones(3), "on": np.ones(2)}, "shape"),
        (2.0, [1, 1], "mapping"),
    ],
)
def test_a_bad_row_is_refused_and_the_stream_goes_on(t, values, message):
    monitor = stlc.parse("signal x signal on task always (on implies x > 0)").monitor()
    for stamp in (0.0, 0.5, 1.0):
        monitor.update(stamp, {"x": 1, "on": True})
    with pytest.raises(StlcError, match=message):
        monitor.update(t, values)
    monitor.update(2.0, {"x": 2, "on": False})
    assert (monitor.close().verdict, monitor.close().rows) == ("satisfied", 4)
    with pytest.raises(StlcError, match="closed"):
        monitor.update(3.0, {"x": 2, "on": False})


CASES = [
    case
    for name in ("traces.json", "logs.json", "words.json")
    for case in json.loads(Path(__file__).with_name(name).read_text(encoding="utf-8"))
    if "trace" in case and "--sort" not in case.get("flags", [])
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_following_a_few_bytes_at_a_time_ends_as_checking_the_file(case, tmp_path, monkeypatch):
    monkeypatch.setattr(following, "PIECE", max(24, len(case["trace"]) // 20))
    (tmp_path / "m.stl").write_text(case["spec"], encoding="utf-8")
    (tmp_path / "log.csv").write_bytes(content := case["trace"].encode(case.get("encoding", "utf-8")))
    command = ["check", str(tmp_path / "m.stl"), "--json", *case.get("flags", [])]
    whole = CliRunner().invoke(main, [*command, str(tmp_path / "log.csv")], catch_exceptions=False)
    followed = CliRunner().invoke(main, [*command, "-", "--follow"], content, catch_exceptions=False)
    assert followed.exit_code == whole.exit_code, followed.stderr
    if whole.exit_code < 2:
        found, expected = (json.loads(run.stdout)["traces"][0] | {"path": ""} for run in (followed, whole))
        assert found == expected


@pytest.mark.skipif(os.name == "nt", reason="sends a signal")
def test_a_growing_file_is_followed_until_the_process_is_ended(tmp_path):
    (tmp_path / "m.stl").write_text("signal x task low = always x < 5")
    log = tmp_path / "log.csv"
    log.write_text("t,x\n0,1\n1,7\n2,")
    command = [sys.executable, "-c", "from stlc.cli import main; main()", "check", tmp_path / "m.stl", log]
    with subprocess.Popen([*command, "--follow"], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "low violated: `x < 5` fails at t = 1, where x = 7\n"
            with log.open("a") as file:
                file.write("1\n3,8\n")
            assert "t = 3, where x = 8" in process.stdout.readline()
        finally:
            process.send_signal(signal.SIGTERM)
        assert "violated, robustness -3 (4 rows, 3 s)" in process.stdout.read()
    assert process.returncode == 1


def test_a_trigger_that_holds_only_so_far_has_not_fired(small_memory):
    spec = stlc.parse("signal x task (always x < 5) implies eventually x > 3")
    rows = {"t": np.arange(400), "x": np.r_[np.zeros(399), 9]}
    monitor = spec.monitor()
    feed(monitor, rows, 0, 400)
    assert monitor.close().tasks["task1"].never_fired == ["always x < 5"]
