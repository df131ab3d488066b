"""What `milp` counts as linear."""

import math

from stlc.ir.expr import Expr, walk
from stlc.ir.formula import comparisons
from stlc.ir.limits import smooth_parts
from stlc.ir.problem import Problem
from stlc.ir.system import formulas_in
from stlc.solvers.run import NotApplicable

_LINEAR = {"add", "sub", "neg", "prev", "final", "integral"}


def check_linear(problem: Problem) -> None:
    labels = [label for state in problem.states for label in state.labels]
    faults = [f"the dynamics of `{label}` are" for label, e in zip(labels, problem.dynamics) if degree(e) > 1]
    formulas = [task.formula for task in problem.tasks] + [limit.formula for limit in problem.limits]
    formulas += formulas_in(problem, "time_to")
    parts = comparisons(*map(smooth_parts, formulas))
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
        elif (
            expr.op in _LINEAR
            or (expr.op, any(args[1:])) == ("div", 0)
            or (expr.op, any(args[:2])) == ("select", 0)
        ):
            found[expr] = max(args)
        else:
            found[expr] = math.inf if any(args) or expr.op == "rho" else 0
    return found[root]
