"""Verdicts and their explanations, against the slow semantics and worked examples."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import reference

import stlc
from stlc.codegen import native
from stlc.ir.formula import Always, Window, comparisons, transform
from stlc.ir.problem import Problem, Signal, Task
from stlc.monitor.checking import Monitor

SIGNALS = Problem(signals=tuple(Signal(name, (), index) for index, name in enumerate("xyz")))
VERDICTS = {-1: "violated", 0: "inconclusive", 1: "satisfied"}


def task(formula, t=None, **columns):
    mission = stlc.parse("".join(f"signal {name} " for name in columns) + f"task {formula}")
    stamps = np.arange(len(next(iter(columns.values())))) if t is None else t
    return mission.check({"t": stamps, **columns}).tasks["task1"]


@pytest.mark.parametrize("seed", range(200))
def test_results_match_the_reference(seed):
    rng = np.random.default_rng(seed)
    body = reference.random_formula(rng, SIGNALS.w, 1 + seed % 3, 0.1)
    named = {}

    def name(part):
        return (
            named.setdefault(str(len(named)), replace(part, text=str(len(named))))
            if [part] == comparisons(part)
            else part
        )

    formula = body = transform(body, name)
    if seed % 4 < 2:
        formula = Always(Window(), body)
    size = int(rng.integers(1, 45))
    stamps = np.cumsum(rng.choice([0.05, 0.1, 0.2], size)) if seed % 2 else np.arange(size) * 0.1
    rows = rng.integers(-4, 5, (3, size)) / 2
    if gaps := seed % 5 == 0:
        rows[rng.random(rows.shape) < 0.1] = np.nan
    slow, trace = reference.Log(stamps, dict(zip(SIGNALS.w, rows))), dict(zip("xyz", rows), t=stamps)
    monitor = Monitor(replace(SIGNALS, tasks=(Task("a", formula),)))
    result = monitor.check(trace)
    found, expected = result.tasks["a"], slow.robustness(formula)
    np.testing.assert_array_equal([found.robustness, monitor.robustness(trace)], expected[0])
    np.testing.assert_array_equal(result.signals()["a"], expected)
    assert found.verdict == VERDICTS[slow.signal(formula, "verdict")[0]]
    assert (found.unknown is not None) == (found.verdict == "inconclusive")
    assert bool(found.intervals) == (found.verdict == "violated")
    times = stamps - stamps[0]
    if math.isfinite(found.robustness) and not gaps:
        cause, sample = named[found.cause.strip("not ()")], np.abs(times - found.time).argmin()
        assert slow.signal(cause)[sample] * (-1 if "not" in found.cause else 1) == found.robustness
    if formula is not body:
        inside = [any(a - 1e-9 <= time <= b + 1e-9 for a, b in found.intervals) for time in times]
        np.testing.assert_array_equal(inside, slow.signal(body, "verdict") < 0)


@pytest.mark.parametrize("operator", ["always", "eventually", "historically", "once"])
def test_windows_of_every_width(operator):
    rng = np.random.default_rng(0)
    x = rng.normal(size=203)
    x[rng.random(203) < 0.1] = np.nan
    fold = reference.least if operator in ("always", "historically") else reference.greatest
    for width in [*range(35), 64, 100, 195, 202, 203, 999]:
        start = int(rng.choice([0, 1, 9, 150]))
        mission = stlc.parse(f"signal x task {operator}[{start}, {start + width}] x > 0")
        way = 1 if operator in ("always", "eventually") else -1
        expected = [fold(x[::way][i + start : i + start + width + 1]) for i in range(203)][::way]
        np.testing.assert_array_equal(
            mission.check({"t": np.arange(203), "x": x}).signals()["task1"], expected
        )


@pytest.mark.parametrize("operator", ["always", "eventually", "historically", "once"])
def test_windows_of_every_width_on_bursts_and_dropouts(operator):
    rng = np.random.default_rng(0)
    stamps, x = (
        np.cumsum(rng.choice([1, 1, 1, 2, 14], 203, p=[0.3, 0.3, 0.2, 0.17, 0.03])),
        rng.normal(size=203),
    )
    x[rng.random(203) < 0.1] = np.nan
    for width in [0, 1, 2, 5, 8, 9, 17, 41, 100, 999, math.inf]:
        start = int(rng.choice([0, 1, 9, 150]))
        mission = stlc.parse(f"signal x task {operator}[{start}, {start + width}] x > 0")
        expected = reference.Trace(stamps, {mission.problem.w[0]: x}).signal(mission.problem.tasks[0].formula)
        np.testing.assert_array_equal(mission.check({"t": stamps, "x": x}).signals()["task1"], expected)


@pytest.mark.parametrize("width", [4, 13, 40, 700])
@pytest.mark.parametrize("shape", ["noise", "walk", "gaps"])
def test_windows_on_a_long_uneven_trace(width, shape):
    rng = np.random.default_rng(width)
    stamps = np.cumsum(rng.choice([1, 2, 3, 30], 3000, p=[0.4, 0.3, 0.295, 0.005])) / 2
    x = rng.normal(size=3000)
    x = {"noise": x, "walk": x.cumsum(), "gaps": np.where(rng.random(3000) < 0.3, np.nan, x)}[shape]
    for operator in (f"always[0, {width}]", f"eventually[2, {2 + width}]", f"once[0, {width}]"):
        mission = stlc.parse(f"signal x task {operator} x > 0")
        formula = mission.problem.tasks[0].formula
        fold = (
            partial(np.fmin.reduce, initial=np.inf)
            if "always" in operator
            else partial(np.fmax.reduce, initial=-np.inf)
        )
        slow = reference.Trace(stamps, {})
        expected = [fold(x[slow.window(i, formula.window)[0]]) for i in range(3000)]
        np.testing.assert_array_equal(mission.check({"t": stamps, "x": x}).signals()["task1"], expected)
        outer = stlc.parse(f"signal x task always[50, 2000] eventually[0, 5] {operator} x > 0")
        assert outer.robustness({"t": stamps, "x": x}) == outer.check({"t": stamps, "x": x}).robustness


def test_a_failure_names_the_comparison_time_values_and_stretches():
    spec = "signal p[2] task always all(p[i] <= 5 for i in range(2))"
    trace = {"t": [10, 11, 12, 13, 14], "p": [[0, 0], [6, 0], [0, 8], [0, 0], [7, 0]]}
    found = stlc.parse(spec).check(trace).tasks["task1"]
    assert (found.robustness, found.time, found.values) == (-3, 2, {"p[1]": 8})
    assert "p[i] <= 5" in found.cause and "i = 1" in found.cause
    assert found.intervals == [[1, 2], [4, 4]] and found.evidence[0].stamp == 12


@pytest.mark.parametrize(
    ("formula", "intervals"),
    [
        ("eventually[1, 3] x > 9", [[1, 3]]),
        ("x > 0 until x > 9", [[2, 2]]),
        ("x > 0 implies always x > 0", [[2, 3]]),
        ("always x < 2 and always x > 0", [[1, 4]]),
        ("always x > 0 and always x > 1", [[0, 0], [2, 3]]),
    ],
)
def test_stretches_of_violation(formula, intervals):
    assert task(formula, x=[1, 2, -1, -2, 3]).intervals == intervals


@pytest.mark.parametrize(
    ("formula", "reason"),
    [
        ("eventually[0, 9] x > 5", "a window reaches t = 9, and the trace ends at t = 6"),
        ("eventually[3, 5] x > 0", "the window [3, 5] at t = 0 holds no sample"),
        ("always sqrt(x - 2) >= 0", "`sqrt(x - 2) >= 0` is not a number at t = 0"),
    ],
)
def test_an_inconclusive_verdict_says_why(formula, reason):
    assert task(formula, t=[0, 1, 2, 6], x=[1, 2, 3, 4]).unknown == reason


def test_a_trigger_counts_only_where_it_matters():
    x = [0, 0, 0, 9]
    assert task("always[0, 2] (x > 5 implies x > 6)", x=x).never_fired == ["x > 5"]
    assert task("always[0, 3] (x > 5 implies x > 6)", x=x).never_fired == []


def test_an_explanation_reads_nothing_that_an_earlier_run_left_in_memory():
    for left_over in (9, -9):
        task("always once[0, 1] x > 0", x=[left_over] * 9)
        assert task("(x > 0 implies x > 5) implies once[3, 5] not x > 0", x=[1] * 9).never_fired == [
            "x > 0 implies x > 5"
        ]


@pytest.mark.parametrize("start", [0, 1_700_000_000.1, -7.3])
def test_t_and_edges_survive_rounding(start):
    stamps = [float(f"{start + i / 10:.1f}") for i in range(8)]
    found = task("always (t <= 0.3 implies x > 0)", t=stamps, x=[1, 1, 1, -1, -1, 1, 1, 1])
    assert found.intervals == [[0.3, 0.3]]
    assert task("eventually[0.3, 0.6] x > 0", t=np.float32(np.arange(8) / 10), x=np.arange(8)).robustness == 6


def test_a_window_narrower_than_the_median_step_is_an_error():
    with pytest.raises(stlc.StlcError, match=r"\[0, 0.9\] of `task1` is narrower.*--time-unit"):
        task("rho(always[0, 0.9] x > 0) > 0", t=[0, 0.1, 1.1, 2.1], x=[1] * 4)
    assert task("always[0, 0.9] x > 0", t=[0, 0.1, 0.2, 99], x=[1] * 4).verdict == "inconclusive"
    assert task("x > 0 until[0.1, 1.1] x > 0", x=[1] * 4).verdict == "satisfied"


PLAN = """horizon 2 step 1 state x = 0 input u dynamics { x' = u }
limit abs(u) <= 0.3 limit final(x) == 0.6 limit integral(u) <= 0.6 task eventually x >= 0.5"""


def test_limits_hold_to_rounding_and_stay_out_of_the_robustness():
    mission, trace = stlc.parse(PLAN), {"t": [0, 1, 2], "x": [0, 0.3, 0.6000001], "u": [0.1 * 3] * 3}
    assert mission.check(trace).verdict == "satisfied"
    result = mission.check(trace | {"u": [0.3, -0.31, 0]})
    assert (result.verdict, result.limits.cause, result.limits.time) == ("violated", "abs(u) <= 0.3", 1)
    assert result.robustness == pytest.approx(0.1, abs=1e-6)
    assert mission.check(trace | {"x": [0, 0.3, 0.61]}).limits.verdict == "violated"


def test_signals_are_of_tasks_or_the_limits():
    result = stlc.parse("signal x limit x < 5 task x > 0").check({"t": [0, 1], "x": [1, 2]})
    assert result.signals("limits", inner=True)["limits"].tolist() == [4, 3]
    with pytest.raises(KeyError):
        result.signals("misspelt")


def test_integral_and_time_to_follow_uneven_stamps():
    trace = {"t": [3, 4, 7, 7.5], "x": [1, 2, 4, 100]}
    assert stlc.parse("signal x limit integral(x) <= 0").check(trace).limits.robustness == -(1 + 6 + 2)
    assert stlc.parse("signal x limit time_to(x >= 3) <= 0").check(trace).limits.robustness == -4


@pytest.mark.parametrize("size", [1, 5, 8, 50])
def test_a_batch_gives_what_each_trace_gives(size):
    rng = np.random.default_rng(size)
    mission = stlc.parse(
        "signal p[2] signal y param c = 0 task always[0, 20] norm(p) > y task y < 3 until p[0] > c"
    )
    batch = {"t": np.arange(size), "p": rng.normal(size=(30, size, 2)), "y": rng.normal(size=size)}
    each = [mission.robustness(batch | {"p": p}, params={"c": 1.5}) for p in batch["p"]]
    np.testing.assert_array_equal(mission.robustness(batch, params={"c": 1.5}), each)
    assert [result.robustness for result in mission.check(batch, params={"c": 1.5})] == each
    listed = [batch | {"p": p} for p in batch["p"]]
    np.testing.assert_array_equal(mission.robustness(listed, params={"c": 1.5}), each)
    assert mission.robustness(batch | {"p": batch["p"][:0]}).shape == (0,)


def test_tasks_of_one_shape_share_their_kernels():
    signals = "".join(f"signal x{k} " for k in range(60))
    tasks = "".join(f"task always[0, {k + 1}] x{k} <= {k + 2.5} " for k in range(60))
    before, trace = len(native._LOADED), {f"x{k}": np.arange(99) for k in range(60)} | {"t": np.arange(99)}
    assert [each.robustness for each in stlc.parse(signals + tasks).check(trace).tasks.values()] == [1.5] * 60
    assert len(native._LOADED) - before <= 3


def test_a_long_conjunction_is_judged_as_a_whole():
    found = task("always all(abs(x - i) >= 0.25 for i in range(100))", x=[0.5, 3.125, 90, 7.5, 40.125])
    assert (found.robustness, found.time, found.intervals) == (-0.25, 2, [[1, 2], [4, 4]])
    assert "i = 90" in found.cause


def test_threads_share_a_mission():
    mission, rows = (
        stlc.parse("signal x task always eventually[0, 50] x > 0"),
        np.random.default_rng(0).normal(size=(40, 20_000)),
    )
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda x: mission.robustness({"t": np.arange(len(x)), "x": x}), rows))
    np.testing.assert_array_equal(found, mission.robustness({"t": np.arange(20_000), "x": rows}))
