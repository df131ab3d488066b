"""New values of params give the problem that lowering the text again gives, and reuse what they can."""

import math

import pytest

import stlc
from stlc.frontend import compile_problem
from stlc.ir.expr import evaluate

TEXT = """param gain = 2  param home = [1, 2]  param twice = 2 * gain  param root = sqrt(twice)
param spread = 0.1  param room = 0.2  param length = 3  param deadline = length - 1  param axis = 0
horizon length step 0.5
state p = home * twice  state z = 5  input u[2]
dynamics { p' = gain * u  z' = root }  noise p = spread
task a = eventually[0, deadline] p[axis] > 1  task b = always z > 0
margin room  margin b = 2 * room
limit abs(u) <= twice  minimize integral(dot(u, u))"""


def numbers(problem):
    margins = [problem.margin, *(task.margin for task in problem.tasks)]
    window = problem.tasks[0].formula.window
    return (
        problem.param_values,
        problem.derived,
        problem.initial,
        problem.noise,
        margins,
        problem.steps,
        window,
    )


@pytest.mark.parametrize(
    ("params", "shared"),
    [
        ({"gain": 8}, True),
        ({"gain": 8, "twice": 1}, True),
        ({"twice": 4}, True),
        ({"home": "[pi, 0]", "spread": 0, "room": -1}, True),
        ({"length": 3, "axis": 0}, True),
        ({"length": 4}, False),
        ({"deadline": 1}, False),
        ({"axis": 1, "gain": 3}, False),
    ],
)
def test_new_values_agree_with_a_new_lowering(params, shared):
    mission = stlc.parse(TEXT)
    problem = mission.with_params(params)
    assert numbers(problem) == numbers(compile_problem(mission.source, params))
    assert problem.shares_structure(mission.problem) == shared
    assert tuple(evaluate(problem.start, problem.bindings)) == problem.initial


def test_derived_params_follow_unless_they_are_set():
    mission = stlc.parse(TEXT)
    assert mission.with_params({"gain": 8}).param_values[:5] == (8, 1, 2, 16, 4)
    problem = mission.with_params({"twice": 9})
    assert problem.param_values[:5] == (2, 1, 2, 9, 3)
    assert list(problem.derived) == [4, 8]


def test_a_small_table_and_a_matrix_stay_variables_but_are_still_checked():
    mission = stlc.parse("param k = 1 task interp(t, [0, k], solve([[1, 2], [k, 4]], [1, 0])) > 0")
    assert mission.with_params({"k": 3}).shares_structure(mission.problem)
    for value, message in ((0, "strictly rising"), (2, "invertible")):
        with pytest.raises(stlc.MissionError, match=message):
            mission.with_params({"k": value})


def test_the_latest_structure_is_reused_and_forgets_its_other_values():
    mission = stlc.parse(TEXT)
    first, second = mission.with_params({"length": 4, "gain": 8}), mission.with_params({"length": 4})
    assert second.shares_structure(first)
    assert numbers(second) == numbers(compile_problem(mission.source, {"length": 4}))


@pytest.mark.parametrize(
    "params",
    [
        {"gian": 1},
        {"home": 1},
        {"home": [1, math.inf]},
        {"gain": -1},
        {"gain": -1, "root": 1},
        {"gain": "fast"},
        {"spread": -1},
        {"room": math.inf},
        {"axis": 2},
    ],
)
def test_wrong_values_get_the_errors_of_a_new_lowering(params):
    mission = stlc.parse(TEXT)
    with pytest.raises(stlc.StlcError) as expected:
        compile_problem(mission.source, params)
    with pytest.raises(stlc.StlcError) as found:
        mission.with_params(params)
    assert str(found.value) == str(expected.value)
