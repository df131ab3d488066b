"""How a training rollout is scored: much as a simulated run is judged, but in float32."""

from dataclasses import replace

from stlc.ir.calculus import derivatives
from stlc.ir.expr import ZERO, Expr, kinds, rewrite, total, var
from stlc.ir.formula import Always, Compare, Formula, Window, transform
from stlc.ir.limits import tolerant
from stlc.ir.problem import Problem
from stlc.ir.semantics import Planned, expand

SINGLE = 2e-6  # float32's rounding, after a few operations


def scores(problem: Problem) -> list[Expr]:
    """Each task's robustness; the limits and finiteness, which hold at zero or more; the cost."""
    semantics = _Single()
    limits = [semantics.lower(transform(tolerant(limit.as_task()), _forgiving)) for limit in problem.limits]
    size = total(leaf.apply("abs") for leaf in [*problem.x, *problem.u])
    return [
        *(semantics.lower(task.formula) for task in problem.tasks),
        total(limit.at_most(0) for limit in limits),
        semantics.lower(Always(Window(), Compare(size, "<=", ZERO + 1e37))),
        *expand([problem.cost or ZERO]),
    ]


class _Single(Planned):
    """As the confirmation's `Strict`, in a form that float32 does not round away."""

    def compare(self, formula: Compare) -> Expr:
        value = super().compare(formula)
        return ZERO.below(value, value, value.at_most(-1e-37)) if formula.strict else value


def _forgiving(part: Formula) -> Formula:
    """Allow a limit what float32 may have lost of each input, and of each state's offset from its start."""
    if not isinstance(part, Compare) or part.relation != ">=":
        return part

    def at_start(expr: Expr) -> Expr | None:
        if expr.op in ("prev", "final"):
            return expr.args[0]
        if expr.kind == "input" or expr.op in ("integral", "rho", "time_to"):
            return ZERO
        return var("origin", expr.data[1]) if expr.kind == "state" else None

    moving = {
        leaf: slope for leaf, slope in derivatives(part.left).items() if kinds(leaf) & {"state", "input"}
    }
    offsets = [leaf - start for leaf, start in zip(moving, rewrite(moving, at_start))]
    slack = total((slope * offset).apply("abs") for slope, offset in zip(moving.values(), offsets))
    return replace(part, right=part.right - SINGLE * slack.below(1e30, slack, 0))
