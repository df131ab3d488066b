"""One rule, applied to every expression of a problem."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache

from stlc.ir.expr import Expr, node, rewrite
from stlc.ir.formula import Compare, Formula, transform
from stlc.ir.problem import Problem


class Rewriter:
    """`expr.rewrite`, which also reaches into formulas, and into those of `rho` and `time_to`."""

    def __init__(self, rule: Callable[[Expr], Expr | None]) -> None:
        self._rule = rule
        self.formula = cache(self._formula)  # a formula that is shared stays so

    def exprs(self, roots: Iterable[Expr]) -> tuple[Expr, ...]:
        return tuple(rewrite(roots, self._expr))

    def problem(self, problem: Problem) -> Problem:
        """Its equations, tasks, limits and cost."""
        return replace(
            problem,
            dynamics=self.exprs(problem.dynamics),
            plant=problem.plant and self.exprs(problem.plant),
            tasks=tuple(replace(task, formula=self.formula(task.formula)) for task in problem.tasks),
            limits=tuple(replace(limit, formula=self.formula(limit.formula)) for limit in problem.limits),
            cost=problem.cost and self.exprs([problem.cost])[0],
        )

    def _expr(self, expr: Expr) -> Expr:
        if expr.op in ("rho", "time_to"):
            expr = node(expr.op, data=self.formula(expr.data))
        return self._rule(expr) or expr

    def _formula(self, formula: Formula) -> Formula:
        return transform(formula, self._comparison)

    def _comparison(self, part: Formula) -> Formula:
        if not isinstance(part, Compare):
            return part
        left, right = self.exprs([part.left, part.right])
        return replace(part, left=left, right=right)
