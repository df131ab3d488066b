"""Bounds on expressions, and on their rates of change, where each leaf lies in an interval."""

import math
from collections.abc import Iterable, Mapping

from stlc.ir import intervals
from stlc.ir.expr import ZERO, Expr, const, lift, rebuild, walk
from stlc.ir.operators import LOOKUP_SLOPES, OPERATORS

Interval = tuple[Expr, Expr]
ANYTHING = const(-math.inf), const(math.inf)
STILL = ZERO, ZERO


class Enclosure:
    """The natural interval extension. A leaf outside `boxes` is `otherwise`, or else stands for itself."""

    def __init__(self, boxes: Mapping[Expr, Interval], otherwise: Interval | None = None) -> None:
        # Each node has a pair of its own, so that a rule can tell x × x from x × y.
        self._found = {leaf: (low, high) for leaf, (low, high) in boxes.items()}
        self._otherwise = otherwise

    def of(self, root: Expr) -> Interval:
        if root not in self._found:
            for expr in walk([root], lambda e: e in self._found or e.op not in OPERATORS):
                if expr not in self._found:
                    low, high = self._bound(expr)
                    self._found[expr] = low, high
        return self._found[root]

    def _bound(self, expr: Expr) -> Interval:
        if expr.op in ("const", "data"):
            return expr, expr
        if expr.op not in OPERATORS:
            return self._otherwise or (expr, expr)
        args = [self._found[arg] for arg in expr.args]
        if all(low is high for low, high in args):
            value = rebuild(expr, [low for low, _ in args])
            return value, value
        return OPERATORS[expr.op].interval(*args)

    def rates(self, roots: Iterable[Expr], leaf_rates: Mapping[Expr, Interval]) -> list[Interval]:
        """Bounds on each root's derivative along a path, by the chain rule. A jump makes them infinite."""
        roots, found = list(roots), dict(leaf_rates)
        for expr in walk(roots, lambda e: e.op not in OPERATORS):
            if expr.op in OPERATORS and any(arg in found for arg in expr.args):
                found[expr] = self._rate(expr, [found.get(arg, STILL) for arg in expr.args])
        return [found.get(root, STILL) for root in roots]

    def _rate(self, expr: Expr, rates: list[Interval]) -> Interval:
        if expr.op == "select":  # the branch not taken may have no value
            low, high = intervals.branches(self.of(expr.args[0]), self.of(expr.args[1]), *rates[2:])
        elif expr.op == "mul" and expr.args[0] is expr.args[1]:
            low, high = (2 * end for end in intervals.multiply(self.of(expr.args[0]), rates[0]))
        else:
            partials = OPERATORS[expr.op].partials(expr, *expr.args)
            low, high = STILL
            for partial, rate in zip(map(lift, partials), rates):
                if rate != STILL and partial is not ZERO:
                    least, most = self._product(partial, rate)
                    low, high = low + least, high + most
        jump = self._may_jump(expr)
        return ZERO.below(jump, -math.inf, low), ZERO.below(jump, math.inf, high)

    def _product(self, partial: Expr, rate: Interval) -> Interval:
        if partial.op != "const":
            return intervals.multiply(self.of(partial), rate)
        low, high = rate if partial.data > 0 else rate[::-1]
        return low * partial, high * partial

    def _may_jump(self, expr: Expr) -> Expr:
        """Above zero where the operator may be discontinuous within the boxes."""
        low, high = self.of(expr)
        if expr.op == "select" and not is_continuous_select(expr):
            a, b = map(self.of, expr.args[:2])
            return a[1].below(b[0], 0, a[0].below(b[1], 1, 0))
        if expr.op in ("floor", "sign", *LOOKUP_SLOPES):
            return high - low
        if expr.op in ("div", "pow", "tan"):  # at a pole
            return (high - low).below(math.inf, 0, 1)
        return high - low - math.pi if expr.op == "atan2" else ZERO


def is_continuous_select(expr: Expr) -> bool:
    """Whether it only picks the greater or the lesser of what it compares."""
    return set(expr.args[:2]) == set(expr.args[2:])


def jumps(roots: Iterable[Expr]) -> list[Expr]:
    """The expressions at whose zeros, or whole values, the roots may be discontinuous."""
    found = []
    for expr in walk(roots):
        if expr.op == "select" and not is_continuous_select(expr):
            found.append(expr.args[0] - expr.args[1])
        elif expr.op in ("floor", "sign"):
            found.append(expr.args[0])
    return found
