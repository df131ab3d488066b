"""One way to meet a mission: a choice of each `or` and each visit's time, and so when predicates hold."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from stlc.ir.formula import Always, Eventually, Formula, Or, Release, Until, Window, children
from stlc.ir.problem import Problem
from stlc.ir.windows import Period, operands
from stlc.solvers.pi2.predicates import GuidedFormulas

MOST_PARTS = 2000  # that are followed, so that nested windows cannot take long

Pick = Callable[[Hashable], float]  # makes each free choice, as a number from 0 to 1


class Booking(NamedTuple):
    """A predicate, by its place, is to hold from `first` to `last`."""

    predicate: int
    first: float
    last: float


def timetable(formulas: GuidedFormulas, problem: Problem, pick: Pick) -> list[Booking]:
    found = []
    pending: list[tuple[Formula, Period, Hashable]] = [
        (root, Period(), key) for key, root in enumerate(formulas.roots)
    ]
    for _ in range(MOST_PARTS):
        if not pending:
            break
        formula, period, key = pending.pop()
        if formula not in formulas.leaves:
            parts = _parts(formula, period, problem, _under(key, pick))
            pending += [
                (part, own, (key, index)) for index, (part, own) in enumerate(parts) if own.start <= own.end
            ]
        elif (place := formulas.leaves[formula]) is not None:
            found.append(Booking(place, *period))
    return found


def _under(key: Hashable, pick: Pick) -> Pick:
    """Each part of a formula has choices of its own."""
    return lambda what: pick((key, "choice", what))


def _parts(formula: Formula, period: Period, problem: Problem, pick: Pick) -> list[tuple[Formula, Period]]:
    """What must hold, and when, for a formula to hold throughout a period."""
    match formula:
        case Or(parts):
            return [(parts[min(int(pick(0) * len(parts)), len(parts) - 1)], period)]
        case Always() | Release():
            body, seen, _ = operands(formula, period)[-1]
            return [(body, seen.within(problem.steps * problem.dt))]
        case Eventually(window, body):
            return [(body, Period(time, time)) for time in _visits(window, period, problem, pick)]
        case Until(window, left, right):
            visits = _visits(window, period, problem, pick)
            kept = Period(visits[0], period.end) if window.past else Period(period.start, visits[-1])
            return [(left, kept), *((right, Period(time, time)) for time in visits)]
    return [(part, period) for part in children(formula)]


def _visits(window: Window, period: Period, problem: Problem, pick: Pick) -> list[float]:
    """Times such that each window that opens within the period holds one."""
    horizon = problem.steps * problem.dt
    earliest, latest = Period(period.start, period.start).through(window).within(horizon)
    last_opens = min(Period(period.end, period.end).through(window).start, horizon)
    visits = [earliest + pick("time") * (latest - earliest)]
    while visits[-1] < last_opens and len(visits) < MOST_PARTS:
        missing = last_opens - visits[-1]
        if missing <= latest - visits[0] and pick("delay") > 0.5:  # delaying them all spares a visit
            return [time + missing for time in visits]
        gap = max((window.end - window.start) * min(0.5 + 0.75 * pick("period"), 1), problem.dt)
        visits.append(min(visits[-1] + gap, horizon))
    return visits


def ramps(
    bookings: Sequence[Booking],
    slopes: Sequence[float],
    deepest: np.ndarray,
    times: np.ndarray,
) -> np.ndarray:
    """How far under its margin each predicate may be: more, the further from a time when it must hold."""
    depths = deepest.repeat(len(times), axis=1)
    for (index, first, last), slope in zip(bookings, slopes):
        away = np.maximum(np.maximum(first - times, times - last), 0)
        depths[index] = np.minimum(depths[index], slope * away)
    return depths
