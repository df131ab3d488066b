"""The most robustness that a formula can have, by interval arithmetic. It errs only upwards."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from stlc.errors import Span
from stlc.ir.expr import Expr, walk
from stlc.ir.formula import (
    Always,
    And,
    Compare,
    Eventually,
    Exact,
    Formula,
    Or,
    Release,
    Until,
    Window,
    conjuncts,
)
from stlc.ir.operators import OPERATORS

Interval = tuple[float, float]
ANYTHING = (-math.inf, math.inf)
# Operators whose extremes lie at the corners of their arguments' intervals.
_MONOTONE = ("add", "sub", "mul", "neg", "min", "max", "exp", "tanh", "atan", "floor", "sign")
_RANGES = {"sin": (-1.0, 1.0), "cos": (-1.0, 1.0), "sqrt": (0.0, math.inf), "atan2": (-math.pi, math.pi)}


@dataclass(frozen=True, order=True)
class Ceiling:
    value: float = math.inf
    causes: tuple[Compare, ...] = field(default=(), compare=False)

    def __str__(self) -> str:
        return f"{self.value if abs(self.value) > math.ulp(0) else 0:.6g}"

    def misses(self, margin: float) -> bool:
        return bool(self.causes) and self.value < margin and not math.isclose(self.value, margin)

    @property
    def blamed(self) -> tuple[Span, str]:
        return self.causes[0].span, f"`{' and '.join(cause.text for cause in self.causes)}`"


class Bounds:
    """Ceilings of formulas in normal form, at a sample where the `known` variables have those values.

    `elsewhere` bounds the other samples; without it, what is known holds at all of them.
    """

    def __init__(self, known: Mapping[Expr, float], elsewhere: "Bounds | None" = None) -> None:
        self._intervals = {variable: (value, value) for variable, value in known.items()}
        self._ceilings: dict[Formula, Ceiling] = {}
        self._elsewhere = elsewhere or self

    def interval(self, root: Expr) -> Interval:
        with np.errstate(all="ignore"):
            for expr in walk([root], self._intervals.__contains__):
                if expr not in self._intervals:
                    low, high = _apply(expr, [self._intervals[arg] for arg in expr.args])
                    self._intervals[expr] = (float(low), float(high)) if low <= high else ANYTHING
        return self._intervals[root]

    def ceiling(self, formula: Formula) -> Ceiling:
        if formula not in self._ceilings:
            self._ceilings[formula] = self._find(formula)
        return self._ceilings[formula]

    def _find(self, formula: Formula) -> Ceiling:
        match formula:
            case Compare():
                value = self.interval(formula.value)[1]
                return Ceiling(-math.ulp(0) if value == 0 and formula.strict else value, (formula,))
            case And():
                parts = conjuncts(formula)
                return min([*map(self.ceiling, parts), *self._bands(parts)], default=Ceiling())
            case Or(parts):
                return max(map(self.ceiling, parts))
            case Exact(body) if (inner := self.ceiling(body)).value < 0:
                return Ceiling(-math.inf, inner.causes)
            case Always(Window(start=0), body):
                return self.ceiling(body)
            case Always(Window(past=False), body) | Eventually(_, body):
                return self._elsewhere.ceiling(body)
            case Until(window, left, right):
                later = min(self.ceiling(left), self._elsewhere.ceiling(right))
                return max(later, self.ceiling(right)) if window.start == 0 else later
            case Release(Window(start=0), _, right):
                return self.ceiling(right)
        return Ceiling()

    def _bands(self, parts: list[Formula]) -> list[Ceiling]:
        """A quantity held from both sides is at best halfway between them."""
        tightest: dict[tuple[Expr, int], Ceiling] = {}
        for part in parts:
            if isinstance(part, Compare):
                core, sign, offset = self.peel(part.value)
                tightest[core, sign] = min(Ceiling(offset, (part,)), tightest.get((core, sign), Ceiling()))
        pairs = [(low, tightest.get((core, -1))) for (core, sign), low in tightest.items() if sign > 0]
        halves = [
            Ceiling((low.value + high.value) / 2, low.causes + high.causes) for low, high in pairs if high
        ]
        return [half for half in halves if math.isfinite(half.value)]

    def peel(self, expr: Expr) -> tuple[Expr, int, float]:
        """The expression as sign * core + offset."""
        sign, offset = 1, 0.0
        while expr.op in ("add", "sub", "neg"):
            signs = {"add": (1, 1), "sub": (1, -1), "neg": (-1,)}[expr.op]
            terms = [(arg, sign * factor, *self.interval(arg)) for arg, factor in zip(expr.args, signs)]
            varying = [(arg, factor) for arg, factor, low, high in terms if low != high]
            if len(varying) != 1:
                break
            offset += sum(factor * low for _, factor, low, high in terms if low == high)
            expr, sign = varying[0]
        return expr, sign, offset


def _apply(expr: Expr, args: list[Interval]) -> Interval:
    if expr.op == "const":
        return expr.data, expr.data
    if expr.op not in OPERATORS:
        return ANYTHING
    function = OPERATORS[expr.op].value
    if all(low == high for low, high in args):
        value = function(*(np.float64(low) for low, _ in args))
        return value, value
    low, high = args[0]
    if expr.op == "abs" or (expr.op == "mul" and expr.args[0] is expr.args[1]):
        least, most = max(low, -high, 0), max(-low, high)
        return (least, most) if expr.op == "abs" else (least * least, most * most)
    if expr.op == "select":
        return min(args[2][0], args[3][0]), max(args[2][1], args[3][1])
    if expr.op in _MONOTONE or (expr.op == "div" and args[1][0] * args[1][1] > 0):
        corners = function(*np.ix_(*args))
        return corners.min(), corners.max()
    return _RANGES.get(expr.op, ANYTHING)
