"""What formulas mean: each semantics lowers a formula to an expression with window scans.

The scans are `lowest`, `highest` and `total` of a window; `until` and `until_total`, the best
sample of a window to reach its second argument while keeping its first; `unknown`, 1 where a
window runs past the trace or holds no sample; `first`, 1 at the first sample; and `arrival`, the
index of the first sample to reach zero, or else of the closest. A `fold` is a loop over parts of
one shape: see `shapes.py`.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce

from stlc.ir.expr import ONE, ZERO, Expr, const, node, rewrite, var
from stlc.ir.formula import (
    Always,
    And,
    Compare,
    Eventually,
    Exact,
    Formula,
    Or,
    Previous,
    Release,
    Temporal,
    Until,
    Window,
    children,
    is_temporal,
    normal_form,
)
from stlc.ir.shapes import ACCUMULATED, families, fold, is_propositional

MANY = 12  # parts of one shape, from which on a loop is worth its overhead
INF = const(math.inf)
FIRST = node("first")
STEP, MARGIN = var("step"), var("margin")  # the mission's dt, and the margin of `time_to`


def scan(op: str, window: Window, *args: Expr) -> Expr:
    return node(op, args, window)


def prev(value: Expr) -> Expr:
    return value if value.op == "const" else node("prev", (value,))


def integral(value: Expr) -> Expr:
    return node("integral", (value,)) * STEP


def final(value: Expr) -> Expr:
    return node("final", (value,))


def time_to(formula: Formula) -> Expr:
    return node("time_to", data=formula)


def rho(formula: Formula) -> Expr:
    """A formula's robustness as a number. A temporal one stays whole, for solvers to look into."""
    return node("rho", data=formula) if is_temporal(formula) else Number().lower(formula)


def choose(condition: Formula, then: Expr, otherwise: Expr) -> Expr:
    """`if(condition, then, otherwise)`, which is NaN where the condition is unknown."""
    truth = Verdict().lower(condition)
    return ZERO.below(truth, then, truth.below(0, otherwise, math.nan))


def expand(roots: Iterable[Expr], planned: Planned | None = None) -> list[Expr]:
    """Lower `rho` and `time_to` to scans. `planned` is the semantics in which a `time_to` arrives."""

    def rule(expr: Expr) -> Expr | None:
        if expr.op == "time_to":
            return node("arrival", ((planned or Planned()).lower(expr.data) - MARGIN,)) * STEP
        return Number().lower(expr.data) if expr.op == "rho" else None

    return rewrite(roots, rule)


class Robustness:
    """Traditional robustness. The other semantics change a few parts."""

    meaning = ""  # tells apart the values that a live stream carries for each semantics
    true = INF
    false = -INF
    unknown: Expr | None = None  # the value of what the trace does not show; None leaves it out
    over_window = "lowest"
    reaching = "until"

    def __init__(self, rolled: bool = False) -> None:
        """If `rolled`, many parts of one shape become a `fold`, which only a `Program` can compute."""
        self._rolled = rolled
        self._values: dict[Formula, Expr] = {}

    def lower(self, formula: Formula) -> Expr:
        return self.value(normal_form(formula))

    def value(self, formula: Formula) -> Expr:
        """The value at every sample of a formula in normal form."""
        if formula not in self._values:
            self._values[formula] = self._lower(formula)
        return self._values[formula]

    def operand(self, formula: Formula) -> Expr:
        """The value of a formula under a temporal operator."""
        return self.value(formula)

    def operands(self, formula: Temporal) -> list[Expr]:
        """What its scans read."""
        return [self.operand(part) for part in children(formula)]

    def unseen(self, window: Window) -> Expr | None:
        """Above zero where part of a window counts as `unknown`, or None if it never does."""
        return None if _always_seen(window) else scan("unknown", window)

    def compare(self, formula: Compare) -> Expr:
        return expand([formula.value])[0]

    def both(self, left: Expr, right: Expr) -> Expr:
        return left.apply("fmin", right)

    def either(self, left: Expr, right: Expr) -> Expr:
        return left.apply("fmax", right)

    def exact(self, body: Formula) -> Expr:
        truth = Verdict().value(body)
        return ZERO.below(truth, self.true, truth.below(0, self.false, self.unknown or math.nan))

    def _lower(self, formula: Formula) -> Expr:
        match formula:
            case Compare():
                return self.compare(formula)
            case And(parts):
                return self._joined(self.both, parts) if parts else self.true
            case Or(parts):
                return self._joined(self.either, parts) if parts else self.false
            case Exact(body):
                return self.exact(body)
            case Previous(body, initially):
                return ZERO.below(FIRST, self.true if initially else self.false, prev(self.value(body)))
            case Always(window):
                return self._also(
                    window, scan(self.over_window, window, *self.operands(formula)), self.unknown
                )
            case Eventually(window):
                return self._or_else(window, scan("highest", window, *self.operands(formula)), self.unknown)
            case Until(window):
                keep, goal = self.operands(formula)
                found = scan(self.reaching, window, keep, goal)
                if window.start > 0:
                    found = self.both(found, scan(self.over_window, lead_in(window), keep))
                unseen = self.unknown and self.both(self.unknown, scan("lowest", window.from_now, keep))
                return self._or_else(window, found, unseen)
            case Release(window):
                free, hold = self.operands(formula)
                kept = (-scan("until", window, -free, -hold)).at_most(self.true)
                if window.start > 0:
                    kept = self.either(kept, scan("highest", lead_in(window), free))
                unseen = self.unknown and self.either(self.unknown, scan("highest", window.from_now, free))
                return self._also(window, kept, unseen)
        raise TypeError(f"{type(formula).__name__} is not in normal form")

    def can_roll(self, formula: Formula) -> bool:
        return True

    def _joined(self, join: Callable[[Expr, Expr], Expr], parts: Sequence[Formula]) -> Expr:
        if not self._rolled or len(parts) <= MANY:
            return reduce(join, map(self.value, parts))
        # The first part stays out of any loop, to give the loops a value to start from.
        found = families(filter(is_propositional, parts[1:]))
        many = [each for each in found if len(each.members) >= MANY and self.can_roll(each.template)]
        looped = {member for family in many for member in family.members}
        result = reduce(join, (self.value(part) for part in parts if part not in looped or part is parts[0]))
        for family in many:
            result = fold(join(ACCUMULATED, self.value(family.template)), result, family.slots, family.leaves)
            result = node(result.op, (result.args[0], *expand(result.args[1:])), result.data)
        return result

    def _also(self, window: Window, seen: Expr, unseen: Expr | None) -> Expr:
        if unseen is None or (where := self.unseen(window)) is None:
            return seen
        return ZERO.below(where, self.both(seen, unseen), seen)

    def _or_else(self, window: Window, seen: Expr, unseen: Expr | None) -> Expr:
        if unseen is None or self.unknown is self.false or (where := self.unseen(window)) is None:
            return seen
        return ZERO.below(where, self.either(seen, unseen), seen)


class Number(Robustness):
    """Robustness inside an expression, where a NaN must reach the comparison around it."""

    def both(self, left: Expr, right: Expr) -> Expr:
        return left.apply("min", right)

    def either(self, left: Expr, right: Expr) -> Expr:
        return left.apply("max", right)


class Verdict(Robustness):
    """Kleene's logic: above zero is true, below it false, and zero unknown."""

    true = ONE
    false = -ONE
    unknown: Expr | None = ZERO

    def compare(self, formula: Compare) -> Expr:
        value = super().compare(formula)
        left, right = expand([formula.left, formula.right])
        if formula.strict:
            return ZERO.below(value, 1, _unless_missing(left, right, -ONE))
        return value.below(0, -1, _unless_missing(left, right, ONE))

    def both(self, left: Expr, right: Expr) -> Expr:
        return left.at_most(right)

    def either(self, left: Expr, right: Expr) -> Expr:
        return left.at_least(right)

    def exact(self, body: Formula) -> Expr:
        return self.value(body)


class Planned(Verdict):
    """Robustness as `solve` reports it: a NaN, and the future past the horizon, count against it."""

    true = INF
    false = unknown = -INF

    def compare(self, formula: Compare) -> Expr:
        return worst_if_nan(Robustness.compare(self, formula))

    def exact(self, body: Formula) -> Expr:
        return Robustness.exact(self, body)


def worst_if_nan(value: Expr) -> Expr:
    return (-INF).at_least(value)


def _unless_missing(left: Expr, right: Expr, known: Expr) -> Expr:
    """`known`, or zero where a side is NaN. Infinite sides are known."""
    for side in (left, right):
        known = (-ONE).below(side.apply("abs"), known, 0)
    return known


def _always_seen(window: Window) -> bool:
    return window.start == 0 and (window.past or window.end == math.inf)


def lead_in(window: Window) -> Window:
    return Window(0.0, window.start, window.past, open_end=True)
