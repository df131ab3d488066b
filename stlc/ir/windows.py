"""Windows pushed down a formula: given when it is to hold, when each of its operands must, or may."""

import math
from collections.abc import Iterable
from typing import Literal, NamedTuple

from stlc.ir.formula import (
    Always,
    And,
    Eventually,
    Formula,
    Implies,
    Or,
    Previous,
    Release,
    Until,
    Window,
    children,
    subformulas,
)

# throughout: at all of its times.    sometime: within each window.    maybe: as the other operands decide.
Need = Literal["throughout", "sometime", "maybe"]


class Period(NamedTuple):
    """The times from `start` to `end`. They may lie outside the horizon."""

    start: float = 0.0
    end: float = 0.0

    def through(self, window: Window) -> Period:
        """All that a window shows from these times."""
        if window.past:
            return Period(self.start - window.end, self.end - window.start)
        return Period(self.start + window.start, self.end + window.end)

    def hull(self, other: Period) -> Period:
        return Period(min(self.start, other.start), max(self.end, other.end))

    def within(self, horizon: float) -> Period:
        """Cut to the horizon. If nothing is left, it ends before it starts."""
        return Period(max(self.start, 0.0), min(self.end, horizon))


EVER = Period(0.0, math.inf)


class OperandTimes(NamedTuple):
    formula: Formula
    period: Period
    need: Need


def operands(formula: Formula, period: Period, step: float = 0.0, holds: bool = True) -> list[OperandTimes]:
    """What is asked of each operand, where a formula `holds`, or else fails, throughout a period.

    `step` is how far `Previous` looks back.
    """
    match formula:
        case Always(window, body) | Eventually(window, body):
            everywhere = isinstance(formula, Always) == holds
            return [OperandTimes(body, period.through(window), "throughout" if everywhere else "sometime")]
        case Until(window, left, right) | Release(window, left, right):
            seen = period.through(window)
            reaches = isinstance(formula, Until) == holds
            return [
                OperandTimes(left, period.hull(seen), "maybe"),
                OperandTimes(right, seen, "sometime" if reaches else "maybe"),
            ]
        case Previous(body):
            return [OperandTimes(body, period.through(Window(step, step, past=True)), "throughout")]
        case And() | Or() | Implies():
            needs_all = isinstance(formula, And) == holds or len(children(formula)) == 1
            need: Need = "throughout" if needs_all else "maybe"
            return [OperandTimes(part, period, need) for part in children(formula)]
    return [OperandTimes(part, period, "throughout") for part in children(formula)]


def periods(
    roots: Iterable[tuple[Formula, Period]], step: float, padding: float = 0.0
) -> dict[Formula, Period]:
    """For each subformula, the period outside which it cannot matter to the roots.

    Each operator widens it by `padding`, for callers that round windows.
    """
    found: dict[Formula, Period] = {}
    for root, period in roots:
        found[root] = found.get(root, period).hull(period)
    for formula in reversed(subformulas(*found)):
        for operand, (start, end), _ in operands(formula, found[formula], step):
            padded = Period(start - padding, end + padding)
            found[operand] = found.get(operand, padded).hull(padded)
    return found
