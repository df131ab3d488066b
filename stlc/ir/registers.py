"""Sums over past windows as states that change from sample to sample, so that an optimiser can see them.

A sum since the start is one total. A window of k steps takes a shift register of k totals as well, whose last
says what leaves the window.
"""

import math
from collections.abc import Callable, Iterable

from stlc.ir.even_steps import LONGEST, at_the_start, lags, sum_back
from stlc.ir.expr import Expr, kinds, rewrite, substitute, var, walk
from stlc.ir.operators import OPERATORS
from stlc.ir.problem import Problem
from stlc.ir.system import POINTWISE


class Registers:
    def __init__(self, problem: Problem, causal: Callable[[Expr], Expr]) -> None:
        """`causal` reads each `prev` from its memory."""
        self._problem, self._causal = problem, causal
        self.increments: dict[Expr, Expr] = {}  # by total: what a step adds to it
        self.terms: dict[Expr, Expr] = {}  # by total: what it sums
        self.sums: dict[Expr, Expr] = {}  # by total: the scan that it stands for
        self._totals: dict[Expr, Expr] = {}  # by scan

    def read(self, roots: Iterable[Expr]) -> list[Expr]:
        """With each sum that has a state-space form read from totals."""
        return rewrite(roots, self._read)

    def _read(self, expr: Expr) -> Expr | None:
        if expr.op == "prev":  # a total has no memory
            return self._as_scans(expr)
        if expr.op != "total":
            return None
        if (start := at_the_start(expr, self._problem)) is not None:
            return start
        term, (near, far) = expr.args[0], lags(expr, self._problem.dt)
        if LONGEST < far < math.inf or not _is_causal(term):
            return self._as_scans(expr)
        if near > 0:
            return self._total(term, near, far)
        return term + self._total(term, 1, far) if far else term

    def _as_scans(self, expr: Expr) -> Expr:
        return substitute([expr], self.sums)[0]

    def _total(self, term: Expr, near: int, far: float) -> Expr:
        key = sum_back(term, near, far, self._problem.dt)
        if key not in self._totals:
            entering = self._causal(term) if near == 1 else self._total(term, near - 1, near - 1)
            leaving = self._total(term, int(far), far) if near < far < math.inf else None
            state = self._totals[key] = var("total", len(self.increments))
            if far == math.inf:
                self.increments[state] = entering
            else:
                self.increments[state] = entering - (leaving or state)
            self.terms[state], self.sums[state] = self._causal(term), self._as_scans(key)
        return self._totals[key]


def _is_causal(term: Expr) -> bool:
    """Whether it reads only variables and their memories."""
    return all(
        expr.op in OPERATORS or expr.op in ("var", "const", "data") or kinds(expr) <= POINTWISE
        for expr in walk([term], lambda each: each.op not in OPERATORS)
    )
