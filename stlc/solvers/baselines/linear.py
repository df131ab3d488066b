"""What `milp` counts as linear."""

import math

from stlc.ir.corners import smooth_parts
from stlc.ir.expr import Expr, walk
from stlc.ir.formula import comparisons
from stlc.ir.problem import Problem, labels
from stlc.ir.system import formulas_in
from stlc.planning.run import NotApplicable

_LINEAR = {"add", "sub", "neg", "prev", "final", "integral"}
_KNOWN = {"div": slice(1, 2), "select": slice(2)}  # linear where these arguments are


def check_linear(problem: Problem) -> None:
    states = zip(labels(problem.states), problem.dynamics)
    faults = [f"the dynamics of `{label}` are" for label, rate in states if degree(rate) > 1]
    parts = comparisons(*map(smooth_parts, problem.formulas + formulas_in(problem, "time_to")))
    faults += [f"`{part.text}` is" for part in parts if degree(part.left - part.right) > 1]
    if faults:
        raise NotApplicable(f"`milp` takes only linear missions, and {faults[0]} not linear")


def degree(root: Expr) -> float:
    """As a polynomial in the states, inputs and arrival times, or inf. Time and signals are known."""
    found: dict[Expr, float] = {}
    for expr in walk([root]):
        args = [found[arg] for arg in expr.args]
        if expr.kind in ("state", "input") or expr.op == "time_to":
            found[expr] = 1
        elif expr.op == "mul":
            found[expr] = sum(args)
        elif expr.op in _LINEAR or (expr.op in _KNOWN and not any(args[_KNOWN[expr.op]])):
            found[expr] = max(args)
        else:
            found[expr] = math.inf if any(args) or expr.op == "rho" else 0
    return found[root]
