"""Taking a solution to a mission that may differ from its own, say by a `plant` or `noise`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stlc.control.uncertainty import Ranges, ends_of
from stlc.errors import StlcError
from stlc.frontend import Template, analyse
from stlc.ir.forecast import Forecast
from stlc.ir.problem import Problem, Variable
from stlc.solution import Solution, identity


@dataclass(frozen=True, eq=False)
class Transfer:
    """What a solution brings to a mission."""

    problem: Problem  # with the params that were replaced for the solve
    forecast: Forecast | None  # what it was planned for, if that has all the mission's signals


def transfer(solution: Solution, mission: Template, params: Mapping[str, Any], ranges: Ranges) -> Transfer:
    """`params` come on top of the solution's, and are then certain. Raises if the policy does not fit."""
    if not isinstance(solution, Solution):
        raise StlcError("`simulate` takes a `Solution`: open a saved one with `stlc.load_solution`")
    is_own = solution.source.sha256 == mission.problem.source.sha256
    own, replaced = _as_solved(solution, mission if is_own else Template(analyse(solution.source)))
    shared = {param.name: replaced[param.name] for param in mission.problem.params if param.name in replaced}
    wanted = shared | dict(params)
    problem = mission.with_params(wanted) if wanted else mission.problem
    _check_fit(solution, own, problem)
    for param in problem.params:
        if param.name in ranges:
            _check_drawable(mission, wanted, problem, param, ranges[param.name])
        elif param.name in params:
            ends = {
                slot: each
                for slot, each in problem.ranges.items()
                if not 0 <= slot - param.offset < param.size
            }
            problem = replace(problem, ranges=ends)
    return Transfer(problem, _forecast(solution, own, problem))


def _check_drawable(
    mission: Template, params: dict[str, Any], problem: Problem, param: Variable, given: Any
) -> None:
    for end in ends_of(param, given):
        other = mission.with_params(params | {param.name: end.reshape(param.shape)})
        if not other.shares_structure(problem) or other.noise != problem.noise:
            raise StlcError(
                f"`{param.name}` fixes a size, a window, a shape or the noise, which all runs share: "
                "give it one value at a time with `--set`"
            )


def _as_solved(solution: Solution, template: Template) -> tuple[Problem, dict[str, Any]]:
    """The solution's own problem, and the params that had to be replaced to get it."""
    problem, replaced = template.problem, {}
    usual = identity(problem)["params"]
    for name, value in solution.result["params"].items():
        stored = np.array(value, float)  # JSON has an infinity as text
        if name in usual and not np.array_equal(usual[name], stored):
            replaced[name] = stored  # one at a time, so that a param defined by another still follows it
            problem = template.with_params(replaced)
            usual = identity(problem)["params"]
    return problem, replaced


def _check_fit(solution: Solution, own: Problem, problem: Problem) -> None:
    path = problem.source.path
    if not (problem.steps and problem.dynamics):
        raise StlcError(f"{path} has no `horizon` or no `dynamics`, so there is nothing to simulate")
    for kind in ("states", "inputs"):
        made, wanted = (", ".join(map(_declared, getattr(each, kind))) or "none" for each in (own, problem))
        if made != wanted:
            raise StlcError(f"the solution is for the {kind} {made}, but {path} has {wanted}")
    if (solution.policy.states, solution.policy.inputs) != (len(problem.x), len(problem.u)):
        raise StlcError("the policy is for an environment whose observations or actions are not the spec's")


def _forecast(solution: Solution, own: Problem, problem: Problem) -> Forecast | None:
    stored = {_declared(signal): signal for signal in own.signals}
    if not problem.signals or not all(_declared(signal) in stored for signal in problem.signals):
        return None
    if own.texts != problem.texts and any(signal.type == "text" for signal in problem.signals):
        return None  # only the texts that a mission tests are stored
    forecast = solution._forecast
    if forecast is None:  # stlc 0.1 kept the signals at the samples alone
        rows = [own.numbers(solution.trajectory[signal.name]).T for signal in own.signals]
        forecast = Forecast(own.times, np.vstack(rows))
    rows = [forecast.values[stored[_declared(signal)].slots] for signal in problem.signals]

    # A change that falls on one of this mission's samples must be exactly on it.
    nearest = np.round(forecast.times / problem.dt) * problem.dt
    times = np.where(np.abs(forecast.times - nearest) <= 1e-9 * problem.dt, nearest, forecast.times)
    within = times <= problem.times[-1]
    return Forecast(times[within], np.vstack(rows)[:, within])


def _declared(variable: Variable) -> str:
    return f"`{variable.name}{list(variable.shape) or ''}`"
