"""The most robustness that a formula can have, by interval arithmetic. It errs only upwards."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from stlc.errors import Span
from stlc.ir.enclosure import ANYTHING, Enclosure
from stlc.ir.expr import Expr, const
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

    def __init__(self, known: Mapping[Expr, float], elsewhere: Bounds | None = None) -> None:
        boxes = {variable: (const(value), const(value)) for variable, value in known.items()}
        self._enclosure = Enclosure(boxes, otherwise=ANYTHING)
        self._ceilings: dict[Formula, Ceiling] = {}
        self._elsewhere = elsewhere or self

    def interval(self, root: Expr) -> tuple[float, float]:
        low, high = (end.data for end in self._enclosure.of(root))
        return (low, high) if low <= high else (-math.inf, math.inf)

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
