"""Taking a solution to a mission that may differ from its own, say by a `plant` or `noise`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from stlc.errors import Source, StlcError
from stlc.frontend import compile_problem
from stlc.ir.forecast import Forecast
from stlc.ir.problem import Problem, Variable
from stlc.solution import Solution, identity


def problem_for(solution: Solution, source: Source, params: Mapping[str, Any] | None) -> Problem:
    """The mission with the params that were replaced for the solve, then `params`. It must fit the policy."""
    if not isinstance(solution, Solution):
        raise StlcError("`simulate` takes a `Solution`: open a saved one with `stlc.load_solution`")
    own = solution.problem
    usual = _params(solution.source, {})
    replaced: dict[str, Any] = {}
    for name, value in identity(own)["params"].items():
        if usual[name] != value:  # one at a time, so that a param defined by another still follows it
            replaced[name] = value
            usual = _params(solution.source, replaced)
    shared = replaced.keys() & _params(source, {}).keys()
    problem = compile_problem(source, {name: replaced[name] for name in shared} | dict(params or {}))
    if not (problem.steps and problem.dynamics):
        raise StlcError(f"{source.path} has no `horizon` or no `dynamics`, so there is nothing to simulate")
    for kind in ("states", "inputs"):
        made, wanted = (", ".join(map(_declared, getattr(each, kind))) or "none" for each in (own, problem))
        if made != wanted:
            raise StlcError(f"the solution is for the {kind} {made}, but {source.path} has {wanted}")
    if (solution.policy.states, len(solution.policy.law.inputs)) != (len(problem.x), len(problem.u)):
        raise StlcError("the policy is for an environment whose observations or actions are not the spec's")
    return problem


def stored_forecast(solution: Solution, problem: Problem) -> Forecast | None:
    """The signals that the solution was planned for, if they are all that the mission reads."""
    own = solution.problem
    if not {*map(_declared, problem.signals)} <= {*map(_declared, own.signals)}:
        return None
    samples = np.minimum(problem.times / own.dt + 1e-6, own.steps).astype(int)
    rows = [np.empty((0, len(samples)))]
    for signal in problem.signals:
        if signal.type == "text" and own.texts != problem.texts:  # only the texts that it tests are stored
            return None
        rows.append(own.numbers(solution.trajectory[signal.name])[samples].T)
    return Forecast(problem.times, np.vstack(rows))


def _params(source: Source, replaced: Mapping[str, Any]) -> dict[str, Any]:
    return identity(compile_problem(source, replaced))["params"]


def _declared(variable: Variable) -> str:
    return f"`{variable.name}{list(variable.shape) or ''}`"
