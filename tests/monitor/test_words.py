"""The words for requirements, against the slow semantics and worked examples."""

import numpy as np
import pytest
import reference

import stlc

NUMBERS = ["rate({})", "delay({}, {})", "initial({})", "integral({}, {})", "mean({}, {})", "mean({})"]
TRUTHS = ["duration({} > 0, {})", "duration({} > 0)", "count({} > 0, {})", "count(rise({} > 0))"]
TRUTHS += ["duration(once[0, 0.3] {} > 1, {})"]


def values(expression, signals="signal x", **trace):
    return stlc.parse(f"{signals} task {expression} >= 0").check(trace).signals()["task1"]


def task(formula, t=None, **columns):
    mission = stlc.parse("".join(f"signal {name} " for name in columns) + f"task {formula}")
    stamps = np.arange(len(next(iter(columns.values())))) if t is None else t
    return mission.check({"t": stamps, **columns}).tasks["task1"]


@pytest.mark.parametrize("seed", range(66))
def test_words_match_the_reference(seed):
    rng = np.random.default_rng(seed)
    form = [*NUMBERS, *TRUTHS][seed % 11]
    inner = "x" if seed < 44 or form in TRUTHS else rng.choice(NUMBERS[1:]).format("x", 0.3)
    size = int(rng.integers(1, 90))
    steps = [[0.1], [0.05, 0.1, 0.2], [0, 0.1, 0.1, 0.13]][seed % 3 if "once" not in form else seed % 2]
    stamps = np.cumsum(rng.choice(steps, size))
    x = rng.normal(size=size)
    if seed % 4 == 0 and "once" not in form:
        x[rng.random(size) < 0.05] = np.nan
    for width in (0, 0.07, 0.1, 0.5, 1.33, 99):
        mission = stlc.parse(f"signal x task {form.format(inner, width)} >= 0")
        expression = mission.problem.tasks[0].formula.left
        expected = reference.Trace(stamps, {mission.problem.w[0]: x}).number(expression)
        found = mission.check({"t": stamps, "x": x}).signals()["task1"]
        np.testing.assert_allclose(found, expected, 1e-9, 1e-9)


@pytest.mark.parametrize("start", [0, 1234.5, 1.7e9])
def test_rounding_breaks_no_bound_that_is_just_met(start):
    t = start + np.arange(5000) / 10
    for formula in (
        "mean(x, 2) == 0.7",
        "mean(x) == 0.7",
        "integral(x, 2) <= 1.4",
        "duration(x > 0, 2.3) <= 2.3",
    ):
        assert task(f"always {formula}", t, x=np.full(5000, 0.7)).verdict == "satisfied"
    assert task("always duration(x > 0, 10) <= 2", t, x=np.arange(5000) % 100 < 20).verdict == "satisfied"


@pytest.mark.parametrize("spike", [1e300, np.inf, np.nan])
def test_a_spike_leaves_no_trace_once_the_window_has_passed(spike):
    found = values("mean(x, 3)", t=np.arange(10), x=[1, spike, *[0.1] * 8])
    np.testing.assert_allclose(found[2:5], [spike / 2, spike / 3, spike / 3])
    assert found[5:].tolist() == [0.1] * 5


def test_a_batch_starts_each_trace_afresh():
    mission = stlc.parse("signal x task always mean(x) + integral(rate(x), 4) + delay(x, 2) > 0")
    t, x = np.arange(20), np.random.default_rng(0).normal(size=(5, 20))
    assert mission.robustness({"t": t, "x": x}).tolist() == [
        mission.robustness({"t": t, "x": row}) for row in x
    ]


def test_rate_and_count_go_by_their_own_topics_rows():
    topics = [{"t": [0, 1, 2, 3], "x": [0, 1, 3, 6]}, {"t": np.arange(7) / 2, "y": np.zeros(7)}]
    found = stlc.parse("signal x signal y task rate(x) > y task count(x > 0) > y").check(topics, merge=True)
    assert found.signals()["task1"].tolist() == [0, 0, 1, 1, 2, 2, 3]
    assert found.signals()["task2"].tolist() == [0, 0, 1, 1, 2, 2, 3]


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("always[0, 10] mean(x, 5) > 0", "satisfied"),
        ("always[3600, 3604] mean(x, 5) > 0", "inconclusive"),
        ("always[3605, 3610] mean(x, 5) > 0", "satisfied"),
        ("always[3600, 3610] count(x < 0) == 0", "inconclusive"),
        ("always[3600, 3604] delay(x, 5) > 0", "inconclusive"),
        ("integral(x) > 0", "inconclusive"),
        ("always known(x)", "violated"),
        ("always (known(x) implies x > 0)", "satisfied"),
        ("time_to(t >= 3605 and x > 0) <= 3606", "satisfied"),
        ("time_to(x < 0) >= 100", "inconclusive"),
    ],
)
def test_a_word_does_not_see_through_a_silence(formula, expected):
    assert task(formula, [*range(11), *range(3600, 3611)], x=[1] * 22).verdict == expected


@pytest.mark.parametrize(
    ("formula", "robustness"),
    [
        ("time_to(x >= 3) <= 5", 3),
        ("time_to(x >= 9) <= 5", -np.inf),
        ("always x <= final(x) + 2", 0),
        ("always x in {1, 2, 3, 5}", -1),
        ("always x not in {0, 6}", 1),
        ("always ([x, x + 1] in {1, 2, 3, 4, 5})", 0),
        ("always (x > 2.5 iff t > 1.25)", -0.5),
        ("always[0, 0.05min] x < 0.001h + 1500ms - 1s", 0.1),
    ],
)
def test_worked_examples(formula, robustness):
    assert task(formula, x=[1, 2, 4, 2]).robustness == pytest.approx(robustness)


def test_bits():
    flags = [0, 4, 7, 8, -1, -5, 2**40 + 4, 2.0**60, np.nan]
    found = stlc.parse("signal x task bit(x, 2)").check({"t": range(9), "x": flags}).signals()["task1"]
    np.testing.assert_array_equal(np.sign(found), [-1, 1, 1, -1, 1, -1, 1, np.nan, np.nan])


def test_texts_and_truths_look_back_too():
    found = task('always (m == initial(m) or m == "b" and delay(on, 1))', m=["a", "b", "b"], on=[1, 0, 0])
    assert (found.verdict, found.time) == ("violated", 2)
    assert {"initial(m)": "a", "m": "b"} in [each.values for each in found.evidence]


def test_a_failure_gives_the_words_value():
    assert task("always mean(x, 2) <= 5", x=[2, 8, 6, 0, 0]).values == {"mean(x, 2)": 7, "x": 0}


def test_a_since_that_starts_later_is_explained_at_the_last_sample():
    found = task("always[3, inf] (x < 5 since[1, 3] delay(x, 1) > 0)", x=[1] * 20 + [9])
    assert (found.time, found.cause) == (20, "x < 5")
