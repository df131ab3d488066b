"""Tasks and limits in one form: formulas whose comparisons all ask that a value be at least zero."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

from stlc.ir.expr import ZERO, Expr, kinds, var
from stlc.ir.formula import And, Compare, Exact, Formula, Not, children, comparisons, conjuncts, with_children
from stlc.ir.limits import STATIC, rounding, smooth_parts
from stlc.ir.problem import Problem
from stlc.ir.semantics import INF, MARGIN, worst_if_nan
from stlc.ir.system import POINTWISE

AHEAD = var("ahead")  # 1 where margins count: at the samples still to come, and not between them
DECISIVE = var("decisive")  # by how much a comparison that no plan can change holds or fails
STEADY = {"param", "margin", "ahead", "decisive"}  # the kinds of scalar that demands read


@dataclass(frozen=True, eq=False)
class Demand:
    formula: Formula
    kind: Literal["task", "limit", "whole plan"]


def scalars_of(problem: Problem) -> dict[Expr, float]:
    """What demands read besides the mission's constants: mostly the margins of tasks that have their own."""
    own = {index: task.margin for index, task in enumerate(problem.tasks, 1) if task.margin != problem.margin}
    return {var("margin", index): margin for index, margin in own.items()} | {DECISIVE: 1e3}


def demands(problem: Problem) -> list[Demand]:
    found, own = [], scalars_of(problem)
    for index, task in enumerate(problem.tasks, 1):
        margin = var("margin", index) if var("margin", index) in own else MARGIN
        parts = conjuncts(at_least(task.formula, margin.at_least(0) * AHEAD))
        found += [Demand(part, "task") for part in parts]
    for limit in problem.limits:
        for part in conjuncts(at_least(limit.formula, ZERO, limit=True)):
            found.append(Demand(limit.as_task(part), "whole plan" if limit.whole_plan else "limit"))
    return found


def at_least(formula: Formula, level: Expr, limit: bool = False) -> Formula:
    """A formula that holds where this one's robustness reaches `level`. A `limit` keeps its equalities."""

    @cache
    def shift(part: Formula, level: Expr) -> Formula:
        match part:
            case Exact(body):
                return shift(body, ZERO)
            case Compare() if kinds(part.value, level) <= STEADY | POINTWISE - {"state", "input"}:
                return replace(part, left=_decided(part, level, limit), relation=">=", right=ZERO)
            case Compare(left, "==", right) if limit:
                return replace(part, left=left - right, right=ZERO)
            case Compare(left, "==", right):
                return And(tuple(shift(replace(part, relation=side), level) for side in (">=", "<=")))
            case Compare(left, relation, right) if left.op == "rho" and kinds(right) <= STATIC:
                if relation[0] == ">":
                    return at_least(left.data, right + level)
                return at_least(Not(left.data), level - right)
            case Compare():
                return replace(part, left=part.value - level, relation=">=", right=ZERO)
        return with_children(part, [shift(child, level) for child in children(part)])

    return shift(smooth_parts(formula, factored=limit), level)


def _decided(part: Compare, level: Expr, limit: bool) -> Expr:
    """A near miss, as of `t < 5` at t = 5, would draw the search away from what a plan can mend."""
    slack = rounding(part.left, part.right) if limit and not part.strict else ZERO
    value = worst_if_nan(part.value - level + slack.below(INF, slack, 0))
    tie = ZERO.below(level.apply("abs"), 1, -1) if part.strict else 1
    return DECISIVE * value.below(0, -1, ZERO.below(value, 1, tie))


def atoms(found: list[Demand]) -> list[Expr]:
    """The distinct values that must reach zero."""
    return list(dict.fromkeys(part.left for part in comparisons(*(demand.formula for demand in found))))
