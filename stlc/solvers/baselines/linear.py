"""A mission's algebra, for `milp`: what is linear, and how the cost splits."""

import math
from collections.abc import Iterator

from stlc.ir.expr import Expr, node, walk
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


def terms(cost: Expr, weight: float = 1.0, summed: bool = False) -> Iterator[tuple[float, Expr, bool]]:
    """The cost as weighted terms. Each is taken at the first sample, or else `summed` over the steps."""
    stack = [(weight, cost)]
    while stack:
        weight, expr = stack.pop()
        if expr.op in ("add", "sub", "neg"):
            stack.append((weight if expr.op == "add" else -weight, expr.args[-1]))
            stack += [(weight, arg) for arg in expr.args[:-1]]
        elif expr.op in ("mul", "div") and expr.args[1].op == "const" and expr.args[1].data:
            stack.append((weight * expr.args[1].data ** (1 if expr.op == "mul" else -1), expr.args[0]))
        elif expr.op == "integral" and not summed:
            yield from terms(expr.args[0], weight, True)
        elif expr.op == "final" and not summed:
            for share, term, inner in terms(expr.args[0], weight):
                yield share, term if inner else _at_end(term), inner
        else:
            yield weight, expr, summed


def _at_end(term: Expr) -> Expr:
    """With `final` moved inside a square or an `abs`, where those can still be seen."""
    if term.op in ("mul", "abs"):
        return node(term.op, tuple(node("final", (arg,)) for arg in term.args))
    return node("final", (term,))


def as_power(term: Expr) -> tuple[Expr, int, float] | None:
    """(e, p, c) where the term is c |e|^p for a linear e, and p is 1 or 2."""
    if term.op == "abs" and degree(term.args[0]) == 1:
        return term.args[0], 1, 1.0
    if term.op == "mul" and degree(term) == 2:
        (left, a), (right, b) = map(_unscaled, term.args)
        return (left, 2, a * b) if left is right else None
    return None


def _unscaled(expr: Expr) -> tuple[Expr, float]:
    return (
        (expr.args[0], expr.args[1].data) if expr.op == "mul" and expr.args[1].op == "const" else (expr, 1.0)
    )
