"""What a log does not show: silences, held values, merged topics and stray stamps."""

import multiprocessing
import os
import pickle

import numpy as np
import pandas as pd
import pytest

import stlc

SEEDS = range(int(os.environ.get("STLC_FUZZ", 40)))


def topic(t, **columns):
    return {"t": np.array(t), **{name: np.broadcast_to(row, len(t)) for name, row in columns.items()}}


def check(spec, *topics, **options):
    return stlc.parse(spec).check(list(topics), merge=True, **options)


def verdict(spec, *topics):
    return check(spec, *topics).verdict


@pytest.mark.parametrize(
    ("rows", "missing", "expected"),
    [
        (1500, 7, "satisfied"),  # over 5 steps, but under 5 % of the log
        (40, 4, "satisfied"),  # the reverse
        (40, 5, "inconclusive"),
        (5000, 99, "satisfied"),
        (5000, 100, "inconclusive"),
    ],
)
def test_how_long_a_silence_is(rows, missing, expected):
    stamps = np.delete(np.arange(rows), slice(20, 20 + missing)) / 100
    assert verdict("signal x task always x > 0", topic(stamps, x=1)) == expected


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("always[0, 10] x > 0", "satisfied"),
        ("always[0, 10.1] x > 0", "inconclusive"),
        ("always[3600, 3610] x > 0", "satisfied"),
        ("eventually[0, 50] x < 0", "inconclusive"),
        ("always (t <= 10 implies x > 0)", "satisfied"),
        ("always (500 <= t <= 502 implies x > 0)", "inconclusive"),
        ("always (once[0, 5] x > 0 or eventually[0, 5] x > 0)", "inconclusive"),
        ("rho(always x > 0) > 0", "inconclusive"),
        ("always x < 0", "violated"),
        ("always (t - prev(t) <= 2 and x > 0)", "violated"),
    ],
)
def test_a_verdict_is_inconclusive_only_if_it_hangs_on_the_silence(formula, expected):
    assert verdict(f"signal x task {formula}", topic([*range(11), *range(3600, 3611)], x=1)) == expected


def test_a_silence_is_named_and_stays_out_of_the_robustness():
    log = topic([*range(11), *range(3600, 3611)], x=3)
    result = check("signal x task always[0, 3605] eventually[1, 2] x > 0", log)
    assert (result.robustness, result.rows, result.duration) == (3, 22, 3610)
    assert (
        "`x` is silent from t = 10 to 3600" in check("signal x task always x > 0", log).tasks["task1"].unknown
    )
    assert result.signals()["t"].tolist() == log["t"].tolist()


@pytest.mark.parametrize(
    ("stamps", "declared", "expected"),
    [
        (range(3, 58), "", "satisfied"),
        (range(30), "", "inconclusive"),
        (range(30), "hold", "satisfied"),
        (range(30, 61), "", "inconclusive"),
        (range(30, 61), "hold", "inconclusive"),
        ([0], "", "inconclusive"),
        ([0], "hold", "satisfied"),
    ],
)
def test_a_topic_that_no_task_reads_sets_the_logs_start_and_end(stamps, declared, expected):
    spec = f"signal x {declared} task always[0, 60] x > 0"
    assert verdict(spec, topic(stamps, x=1), topic(range(61), other=0)) == expected


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("eventually[2, 3] open", "satisfied"),
        ("always[2, 3] not open", "violated"),
        ("always[6, 8] not open", "satisfied"),
        ("eventually[2, 3] rise(open)", "violated"),
        ("eventually[2, 3] always[0, 4.2] open", "violated"),
        ("eventually[2, 3] always[0, 3.9] open", "satisfied"),
        ("always (fall(open) implies once[0.5, 1] open)", "satisfied"),
        ("always[10, 10] historically[0, 4.1] not open", "violated"),
        ("always[10, 10] historically[0, 4] not open", "satisfied"),
        ("true until[2, 3] open", "satisfied"),
        ("eventually[11, 12] open", "inconclusive"),
    ],
)
def test_a_window_sees_the_value_held_at_its_start(formula, expected):
    assert verdict(f"signal open hold task {formula}", topic([0, 1.5, 6, 10], open=[0, 1, 0, 0])) == expected


@pytest.mark.parametrize("seed", SEEDS)
def test_windows_over_a_held_signal_match_its_step_function(seed):
    rng = np.random.default_rng(seed)
    stamps = np.append(0, np.cumsum(rng.integers(1, 30, 12)))
    x = rng.normal(size=13)
    start, width = rng.integers(0, 25, 2)
    for operator, fold, way in (("always", min, 1), ("once", max, -1)):
        found = check(f"signal x hold task {operator}[{start}, {start + width}] x > 0", topic(stamps, x=x))
        for now, value in zip(stamps, found.signals()["task1"]):
            moments = [now + way * delay for delay in range(start, start + width + 1)]
            held = [x[stamps.searchsorted(each, "right") - 1] for each in moments if 0 <= each <= stamps[-1]]
            assert value == fold(held, default=way * np.inf)


def test_a_window_over_other_signals_does_not_see_a_held_windows_start():
    spec = "signal h hold signal x task eventually[2.5, 4] h and eventually[2.2, 4] x > 0 or false"
    assert verdict(spec, topic(range(6), h=1, x=[0, 0, 1, 0, 0, 0])) == "violated"


def test_rows_that_share_a_stamp_keep_their_order():
    spec = "signal ask signal answer task always (ask implies eventually[0, 1] answer)"
    stamps = [0, 1, 1, 2, 3, 4]
    assert verdict(spec, topic(stamps, ask=[0, 1, 0, 0, 0, 0], answer=[0, 0, 1, 0, 0, 0])) == "satisfied"
    assert verdict(spec, topic(stamps, ask=[0, 0, 1, 0, 0, 0], answer=[0, 1, 0, 0, 0, 0])) == "violated"
    result = check(
        "signal x signal y task x > y", topic([0, 1, 1], x=[1, 2, 3]), topic([0, 1, 2], y=[0, 1, 2])
    )
    assert [each.tolist() for each in result.signals().values()] == [[0, 1, 1, 2], [1, 1, 2, 1]]


def test_prev_is_a_signals_own_previous_sample():
    slow, fast = topic(range(4), v=[0, 1, 3, 6], on=[0, 1, 1, 0]), topic(np.arange(7) / 2, y=0)
    found = check(
        "signal v signal y signal on task v - prev(v) > y task prev(on) or y > 1", slow, fast
    ).signals()
    assert found["task1"].tolist() == [0, 0, 1, 1, 2, 2, 3]
    assert (found["task2"] > 0).tolist() == [False] * 4 + [True] * 3


def test_a_topic_keeps_its_values_between_its_rows_whatever_their_units():
    fast = {"t": [0, 0.1, 0.1 + 0.2], "x": [1, np.nan, 3]}
    found = check("signal x signal y task x > y", fast, {"time_ms": [50, 300], "y": [7, 8]}).signals()
    np.testing.assert_allclose(list(found.values()), [[0, 0.05, 0.1, 0.3], [-6, -6, np.nan, -5]])
    with pytest.raises(stlc.StlcError, match="cannot be compared"):
        check("signal x task x > 0", fast, {"t": [np.datetime64("2025-01-01")], "y": [1]})


@pytest.mark.parametrize("stray", [0, 4 * 10**15])
@pytest.mark.parametrize("where", ["alone", "read", "unread", "its own topic"])
def test_a_stray_stamp_does_not_move_the_logs_start_or_end(stray, where):
    stamps = 1_735_000_000_000_000 + np.arange(61) * 10**6
    strayed = np.sort([*stamps, stray])
    topics = {
        "alone": [topic(strayed, x=1)],
        "read": [topic(strayed, x=1), topic(stamps, y=0)],
        "unread": [topic(stamps, x=1), topic(strayed, y=0)],
        "its own topic": [topic(stamps, x=1), topic([stray], y=0)],
    }[where]
    result = check("signal x task always x > 0 task always[0, 60] x > 0 task always[0, 61] x > 0", *topics)
    assert [task.verdict for task in result.tasks.values()] == ["satisfied", "satisfied", "inconclusive"]
    assert result.duration == 60
    assert bool(result.notes) == (where in ("alone", "read"))
    if result.notes:
        topics[0]["x"] = np.where(strayed == stray, -1, 1)
        assert verdict("signal x task always x > 0", *topics) == "violated"


def test_rows_that_a_logger_repeats_as_it_starts_make_no_silence():
    fast = [topic(20 + np.arange(1000) / 200, **{f"x{k}": 1}) for k in range(4)]
    old = [topic([19.1, 20.1, 21.1, 22.1], a=0), topic([1.4, 23], b=0), topic([1194], c=0)]
    result = check("signal x0 task always x0 > 0", *fast, *old)
    assert (result.verdict, result.duration) == ("satisfied", pytest.approx(4.995))


def test_many_topics_have_one_short_name_and_are_found_by_their_own(tmp_path):
    names = ["position_0", "local_position_0", "gps_0", "gps_1", "vehicle_status_0"]
    for number, name in enumerate(names):
        (tmp_path / f"log7_{name}.csv").write_text(f"t,z\n0,{number}\n1,{number}\n")
    files = sorted(tmp_path.iterdir())
    for name, number in {"position": 0, "local_position": 1, "gps_1": 3, "status": 4}.items():
        result = check(f'signal z from "{name}.z" task z >= 0', *files)
        assert (result.robustness, result.path) == (number, f"{tmp_path / 'log7_'}* (5 topics)")
    first = check('signal z from "gps.z" task z >= 0', *files)
    assert (first.robustness, first.notes) == (2, ["`z` is read from `gps_0`, of 2 instances"])
    with pytest.raises(stlc.StlcError, match='and 2 more each have a column `z`.*from "gps_0.z"'):
        check("signal z task z >= 0", *files)
    with pytest.raises(stlc.StlcError, match="did you mean `position_0.z`"):
        check('signal z from "positon.z" task z >= 0', *files)


def random_topics(rng):
    """Three, with their own rates, starts, gaps, repeated stamps and silences."""
    topics = []
    for name in "xyz":
        steps = rng.choice([0, 1, 1, 1, 2, 60], rng.integers(5, 60), p=[0.05, 0.3, 0.3, 0.2, 0.13, 0.02])
        stamps = rng.uniform(0, 1) + np.cumsum(steps) * rng.choice([0.1, 0.25, 0.5])
        values = np.where(rng.random(len(stamps)) < 0.02, np.nan, rng.normal(size=len(stamps)))
        topics.append({"t": stamps, name: values})
    return topics


def random_task(rng, depth=2):
    if not depth:
        first, second = rng.choice(list("xyz"), 2)
        return rng.choice(
            [f"{first} > -1.5", f"{first} - prev({first}) < 2", f"{first} < {second} + 2", "t < 5"]
        )
    start = rng.choice([0, 0.7, 3])
    window = rng.choice(["", f"[{start}, {start + 2}]"])
    first, second = random_task(rng, depth - 1), random_task(rng, depth - 1)
    forms = [f"{operator}{window} ({first})" for operator in ("always", "eventually", "once", "historically")]
    forms += [f"({first}) {operator} ({second})" for operator in ("and", "implies", f"until{window}")]
    return rng.choice([*forms, f"eventually rise({first})"])


@pytest.mark.parametrize("merged", [True, False])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_task_gives_the_same_alone_as_beside_any_others(seed, merged):
    rng = np.random.default_rng(seed)
    topics = random_topics(rng)
    if not merged:
        topics = [topics[0] | {name: rng.normal(size=len(topics[0]["t"])) for name in "yz"}]
    signals = "".join(f"signal {name} {rng.choice(['', '', 'hold'])} " for name in "xyz")
    tasks = [f"task t{k} = {random_task(rng)}\n" for k in range(3)]
    together = check(signals + "".join(tasks), *topics)
    assert all(len(row) == len(together.signals()["t"]) for row in together.signals().values())
    for name, task in zip(together.tasks, tasks):
        alone = check(signals + task, *topics)
        assert repr(alone.tasks[name].as_json()) == repr(together.tasks[name].as_json())
        assert (alone.rows, alone.duration) == (together.rows, together.duration)
        np.testing.assert_equal(stlc.parse(signals + task).robustness(topics, merge=True), alone.robustness)


@pytest.mark.parametrize("seed", SEEDS)
def test_cutting_a_long_stretch_from_a_violated_log_never_makes_an_always_satisfied(seed):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(60, 2000))
    stamps = np.cumsum(rng.uniform(0.8, 1.2, size)) if seed % 2 else np.arange(size, dtype=float)
    stamps -= stamps[0]
    length = int(rng.integers(max(8, size // 12), size - 6))
    first = int(rng.choice([1, size - length - 1, rng.integers(1, size - length)]))
    bad = int(rng.integers(first + 3, first + length - 3))
    x = np.where(abs(np.arange(size) - bad) <= 2, -1.0, 1.0)
    spec = f"""signal x signal y
        task always x > 0
        task always[{stamps[bad] - 1}, {stamps[bad] + 1}] x > 0
        task always (y > 0 implies eventually[0, 1.5] x > 0)
        task always (once[0, 1.5] x > 0 or eventually[0, 1.5] x > 0)
        task always (abs(t - {stamps[bad]}) < 1.5 implies x > 0)"""
    kept = np.delete(np.arange(size), slice(first, first + length))
    assert {task.verdict for task in check(spec, topic(stamps, x=x, y=1)).tasks.values()} == {"violated"}
    for topics in (
        [topic(stamps[kept], x=x[kept], y=1)],
        [topic(stamps[kept], x=x[kept]), topic(stamps[kept], y=1)],
        [topic(stamps[kept], x=x[kept]), topic(stamps, y=1)],
    ):
        assert {task.verdict for task in check(spec, *topics).tasks.values()} == {"inconclusive"}


def test_a_batch_shares_its_silences():
    spec = stlc.parse("signal x signal y task always x - prev(x) < y")
    stamps = [*range(11), *range(100, 111)]
    x = np.random.default_rng(0).normal(size=(3, 22))
    topics = [{"t": stamps, "x": x}, topic(range(111), y=9)]
    expected = 9 - np.diff(x).max(axis=1)
    np.testing.assert_allclose(spec.robustness(topics, merge=True), expected)
    found = [(each.verdict, each.robustness) for each in spec.check(topics, merge=True)]
    assert found == [("inconclusive", pytest.approx(each)) for each in expected]


def test_a_result_pickles_with_its_signals():
    spec = stlc.parse("param c = 0 signal x hold task always[1, 2] x > c")
    result = spec.check(topic([0, 3, 4], x=[1, 2, 3]), params={"c": 2})
    copy = pickle.loads(pickle.dumps(result))
    assert copy.as_json() == result.as_json()
    assert copy.signals()["task1"].tolist() == [-1, 1, np.inf]


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_pool_reads_files_after_its_parent_has(tmp_path):
    frame = pd.DataFrame({"t": range(100_000), "x": 2.5})
    frame.to_csv(tmp_path / "log.csv", index=False)
    frame.to_parquet(tmp_path / "log.parquet")
    spec, files = stlc.parse("signal x task always x > 0"), sorted(tmp_path.iterdir())
    assert spec.robustness(files).tolist() == [2.5, 2.5]
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert [each.robustness for each in pool.map_async(spec.check, files).get(60)] == [2.5, 2.5]
