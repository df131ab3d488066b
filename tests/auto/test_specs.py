"""Every mission in specs/ is solved with no settings, near its best known cost."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from reference import Trace
from replay import Rules

import stlc

SPECS = Path(__file__).parents[2] / "specs"
CASES = json.loads(Path(__file__).with_name("missions.json").read_text())


def best_known(folder):
    rows = re.findall(
        r"^\| `?(\w+)`? \|.*\|[^|\d]*([\d.]+) \|$", (SPECS / folder / "README.md").read_text(), re.M
    )
    assert {name for name, _ in rows} == {path.stem for path in (SPECS / folder).glob("*.stl")}
    return [pytest.param(SPECS / folder / f"{name}.stl", float(cost), id=name) for name, cost in rows]


@pytest.mark.parametrize(("path", "best"), best_known("bench") + best_known("fields"))
def test_the_plan_is_near_the_best_known(path, best):
    mission, data = stlc.load(path), path.with_suffix(".csv")
    solution = mission.solve(data=data if data.exists() else None, threads=1)
    assert solution.status == "satisfied"
    problem = mission.problem
    rules = Rules(problem, solution._forecast.at) if problem.signals else Rules(problem)
    assert list(rules.between_samples(solution.states.T, solution.inputs.T)) == []
    if problem.cost is None:
        assert solution.robustness >= 0.98 * best
    else:
        assert solution.cost <= 1.02 * best
    if problem.steps <= 200 and not problem.signals:
        values = dict(zip([*problem.x, *problem.u], np.hstack([solution.states, solution.inputs]).T))
        trace = Trace(problem.times, values | problem.bindings, margin=problem.margin)
        for task in problem.tasks:
            assert trace.signal(task.formula, "planned")[0] == pytest.approx(
                solution.tasks[task.name], abs=1e-12
            )
        if problem.cost:
            assert trace.number(problem.cost)[0] == pytest.approx(solution.cost)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_cases_with_known_answers(case):
    solution = stlc.parse(case["mission"]).solve(time_limit=None if case["satisfied"] else 0.5)
    assert (solution.status == "satisfied") == case["satisfied"]
    if "cost" in case:
        assert solution.cost == pytest.approx(case["cost"], rel=0.01, abs=1e-6)
    if "names" in case:
        assert solution.unmet == [case["names"]]
