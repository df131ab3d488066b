"""`stlc check` with no trace, on specs whose answer is plain to see."""

import pytest

import stlc
from stlc.studies import feasibility

RAMP = "task a = x <= 0 task b = always abs(x - prev(x)) <= 0.1 task c = eventually x >= {}"
PATROL = "task high = always eventually[0, 5] x > 1 task low = always eventually[0, 5] x < 0"


def answer(tasks):
    return stlc.parse(f"signal x signal y signal alarm {tasks}").feasibility()


@pytest.mark.parametrize(
    "tasks",
    [
        RAMP.format(100),
        "task always (t > 0 implies x == prev(x) + 1)",
        "task always (t > 0 implies x > prev(x))",
        "task always x == 2 * y + 1 task eventually y > 3",
        "task always (x > 1 implies eventually[1, 3] alarm) task eventually x > 2",
        "task eventually[3, 3] x > 1 task eventually[5, 5] x < 0 task eventually (t == 7 and x > 4)",
        "task all(eventually[0, 1] x == i for i in range(5))",
        "param k = 3 task always x == k",
    ],
)
def test_a_spec_that_some_trace_satisfies_can_be_met(tasks):
    assert str(answer(tasks)) == "can be met"


@pytest.mark.parametrize(
    ("tasks", "conflict"),
    [
        (
            "task respond = always (x > 100 implies eventually[0, 5] alarm) "
            "task silent = always not alarm task hot = eventually x > 100",
            ("respond", "silent", "hot"),
        ),
        ("task a = always (x >= 1 and eventually[0, 5] y >= 0) task b = eventually x <= 0", ("a", "b")),
    ],
)
def test_a_conflict_cannot_hide_at_the_end_of_the_trace(tasks, conflict):
    found = answer(tasks)
    assert found.conflict == conflict and "conflict" in str(found)


def test_a_ramp_too_long_to_find_is_called_no_conflict(monkeypatch):
    monkeypatch.setattr(feasibility, "LONGER", 2)
    found = answer(RAMP.format(1e6))
    assert (found.status, found.conflict, found.unmet) == ("not_found", (), ("a", "b", "c"))
    assert str(found) == "found no trace within a horizon of 20 that meets `a`, `b` and `c`"


@pytest.mark.parametrize("tasks", [PATROL, "task always always[0, 2] x > 1"])
def test_tasks_that_are_inconclusive_on_every_trace_neither_conflict_nor_can_be_met(tasks):
    found = answer(tasks)
    assert found.status == "not_found" and found.inconclusive and not found.conflict


def test_the_monitor_has_the_last_word(monkeypatch):
    usual = feasibility.FreeSignals.traces

    def spoiled(*args):
        return [trace | {"x": trace["x"] * 0} for trace in usual(*args)]

    monkeypatch.setattr(feasibility.FreeSignals, "traces", spoiled)
    assert answer("task always x > 1").status == "not_found"
