"""Problem to plan. A method is a function of a `Run`; adding one is a line in `METHODS`."""

from dataclasses import replace

from stlc.errors import StlcError
from stlc.ir.problem import Problem

METHODS = {
    "auto": "stlc.solvers.auto:solve",
    "pi2": "stlc.solvers.pi2:solve",
    "gpi2": "stlc.solvers.pi2:solve",
    "agpi2": "stlc.solvers.pi2:solve",
    "nlp": "stlc.solvers.baselines.nlp:solve",
    "milp": "stlc.solvers.baselines.milp:solve",
    "mpc": "stlc.solvers.baselines.mpc:solve",
}


def with_method(problem: Problem, method: str | None) -> Problem:
    """In place of the mission's own, if one is given."""
    method = method or problem.settings.method
    if method not in METHODS:
        raise StlcError(f"there is no method `{method}`; choose from {', '.join(METHODS)}")
    if method == problem.settings.method:
        return problem
    return replace(problem, settings=replace(problem.settings, method=method))
