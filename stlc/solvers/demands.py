"""Tasks and limits in one form: formulas whose comparisons all ask that a value be at least zero."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

from stlc.ir.expr import ZERO, Expr, kinds, var
from stlc.ir.formula import (
    Always,
    And,
    Compare,
    Exact,
    Formula,
    Not,
    Window,
    children,
    comparisons,
    conjuncts,
    with_children,
)
from stlc.ir.limits import STATIC, smooth_parts
from stlc.ir.problem import Problem
from stlc.ir.semantics import MARGIN

AHEAD = var("ahead")  # 1 where margins count: at the samples still to come, and not between them


@dataclass(frozen=True, eq=False)
class Demand:
    formula: Formula
    kind: Literal["task", "limit", "whole plan"]


def margins(problem: Problem) -> dict[Expr, float]:
    """The scalars of the tasks that have a margin of their own."""
    own = {index: task.margin for index, task in enumerate(problem.tasks, 1) if task.margin != problem.margin}
    return {var("margin", index): margin for index, margin in own.items()}


def demands(problem: Problem) -> list[Demand]:
    found, own = [], margins(problem)
    for index, task in enumerate(problem.tasks, 1):
        margin = var("margin", index) if var("margin", index) in own else MARGIN
        parts = conjuncts(at_least(task.formula, margin.at_least(0) * AHEAD))
        found += [Demand(part, "task") for part in parts]
    for limit in problem.limits:
        for part in conjuncts(at_least(limit.formula, ZERO, equalities=True)):
            throughout = Demand(Always(Window(), part), "limit")
            found.append(Demand(part, "whole plan") if limit.whole_plan else throughout)
    return found


def at_least(formula: Formula, level: Expr, equalities: bool = False) -> Formula:
    """A formula that holds where this one's robustness reaches `level`."""

    @cache
    def shift(part: Formula, level: Expr) -> Formula:
        match part:
            case Exact(body):
                return shift(body, ZERO)
            case Compare(left, "==", right) if equalities:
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

    return shift(smooth_parts(formula, factored=equalities), level)


def atoms(found: list[Demand]) -> list[Expr]:
    """The distinct values that must reach zero."""
    return list(dict.fromkeys(part.left for part in comparisons(*(demand.formula for demand in found))))
