"""No false success, and a failure says what is wrong."""

import numpy as np
import pytest

import stlc
from stlc.planning.run import Run

LINE = "horizon 2 step 0.1 state x = 0 input u limit abs(u) <= 1 "
PLAIN = LINE + "dynamics { x' = u } "
FAILURES = {
    "out of reach": (
        PLAIN + "task far = eventually x >= 5",
        "not_found",
        "`far` is 3 short of its margin, at t = 2",
    ),
    "a long dwell": (PLAIN + "task eventually always[0, 5] x >= 0.5", "infeasible", "past the horizon"),
    "a broken start": (PLAIN + "task always x >= 1", "infeasible", "at most -1"),
    "a wall": (PLAIN + "task always not (0.52 <= x <= 0.57) and eventually x >= 1", "not_found", "`task1`"),
    "NaN": (LINE + "dynamics { x' = sqrt(-1 - x^2) + u } task always x < 5", "not_found", "no finite number"),
    "never arriving": (PLAIN + "minimize time_to(x >= 7)", "not_found", "never arrives"),
    "too stiff": (LINE + "dynamics { x' = 1e8 * (u - x) } task eventually x >= 0.5", "not_found", "65,536"),
    "a margin": (PLAIN + "task eventually x >= 1.9 margin 0.5", "below_margin", "0.4 short"),
    "a limit": (PLAIN + "limit final(x) >= 3", "not_found", "the limit `final(x) >= 3` is broken by 1"),
}


@pytest.mark.parametrize("name", FAILURES)
def test_a_failure_is_reported_with_its_cause(name):
    text, status, reason = FAILURES[name]
    solution = stlc.parse(text).solve(time_limit=0.5)
    assert solution.status == status
    assert reason in " ".join(solution.result["reasons"])


def confirm(text, value):
    instance = stlc.parse(text).instance()
    return Run(instance).confirm(np.full((instance.problem.steps, 1), value, float))


def test_a_wall_between_two_samples_is_seen():
    plan = confirm(PLAIN + "task wall = always not (0.52 <= x <= 0.57)", 1)
    assert plan.robustness > 0 and plan.slipped == ("wall",) and plan.status == "not_found"
    assert confirm(PLAIN + "limit x <= 0.52 or x >= 0.57", 1).unmet == ["limits"]


def test_a_tie_fails_only_a_strict_comparison():
    assert confirm(PLAIN + "task always x >= 0", 0).confirmed
    assert not confirm(PLAIN + "task always x > 0", 0).confirmed


def test_an_equality_holds_to_a_millionth_of_the_range():
    assert confirm(PLAIN + "limit final(x) == 1", 0.5 + 2e-7).confirmed
    assert not confirm(PLAIN + "limit final(x) == 1", 0.5 + 2e-6).confirmed


def test_inputs_are_brought_within_their_limits():
    text = "horizon 1 step 1 state p = [0, 0] input u[2] limit dot(u, u) <= 25 dynamics { next p = p + u }"
    plan = Run(stlc.parse(text).instance()).confirm(np.array([[30.0, 40.0]]))
    np.testing.assert_allclose(plan.states[1], [3, 4])


def test_the_plant_decides_and_not_the_model():
    plan = confirm(PLAIN + "plant { x' = u / 2 } task eventually x >= 1.5", 1)
    assert plan.robustness == pytest.approx(-0.5)


@pytest.mark.parametrize("step", [2, 0.5, 0.05])
def test_the_states_are_accurate_whatever_the_step(step):
    text = f"horizon 2 step {step} state x = 1 input u dynamics {{ x' = cos(t) * x + u }}"
    assert confirm(text, 0).states[-1, 0] == pytest.approx(np.exp(np.sin(2)), abs=1e-4)


def test_dynamics_that_are_faster_than_the_step_are_solved():
    text = LINE + "dynamics { x' = 26 * (u - x) } task eventually x >= 0.5"
    solution = stlc.parse(text).solve(first=True)
    x, u = solution.trajectory["x"], solution.trajectory["u"]
    assert solution.status == "satisfied"
    np.testing.assert_allclose(x[1:], (u + (x - u) * np.exp(-2.6))[:-1], atol=1e-4)


@pytest.mark.parametrize(
    ("text", "status", "conflict"),
    [
        (
            "signal x signal y task a = always x > 5 task b = eventually y > 1e3 "
            "task c = eventually[0, 3] x < 3",
            "not_found",
            ("a", "c"),
        ),
        (
            'signal mode signal z task eventually mode == "RTL" '
            'task always (mode == "RTL" implies always[0, 5] z > 30)',
            "satisfiable",
            (),
        ),
        (
            "signal x task eventually x == 0 task eventually x == 0.25 task eventually 0.1 < x < 0.2",
            "satisfiable",
            (),
        ),
        ("signal x task eventually[0.1, 0.2] x > 0 task always[0, 100] x < 5", "satisfiable", ()),
        (PLAIN + "task fine = eventually x >= 1 task broken = always x >= 0.5", "infeasible", ("broken",)),
    ],
)
def test_a_spec_on_its_own_names_the_tasks_that_conflict(text, status, conflict):
    found = stlc.parse(text).feasibility()
    assert (found.status, found.conflict) == (status, conflict)
