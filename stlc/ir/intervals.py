"""Interval arithmetic (Moore, 1966): each rule bounds an operator, given bounds on its arguments.

An interval is a pair of expressions, so one rule gives machine code, and on constants it gives numbers.
An interval whose ends are the same expression is a single value. A NaN end bounds nothing.
"""

import math
from collections.abc import Callable
from functools import reduce

from stlc.ir.symbolic import E

Interval = tuple[E, E]
INF = math.inf


def rising(op: str) -> Callable[..., Interval]:
    """For an operator that does not fall as any of its arguments rises."""

    def rule(first: Interval, *others: Interval) -> Interval:
        low = first[0].apply(op, *(other[0] for other in others))
        high = first[1].apply(op, *(other[1] for other in others))
        return low, high

    return rule


def subtract(a: Interval, b: Interval) -> Interval:
    return a[0] - b[1], a[1] - b[0]


def negate(a: Interval) -> Interval:
    return -a[1], -a[0]


def _hull(values: list[E]) -> Interval:
    """A NaN, as from zero times infinity, is left out: another corner holds the extreme."""
    low = reduce(lambda a, b: a.apply("fmin", b), values)
    high = reduce(lambda a, b: a.apply("fmax", b), values)
    return low, high


def multiply(a: Interval, b: Interval) -> Interval:
    if a is b:  # one quantity, squared
        least, most = absolute(a)
        return least * least, most * most
    return _hull(list(dict.fromkeys(x * y for x in a for y in b)))


def divide(a: Interval, b: Interval) -> Interval:
    low, high = _hull(list(dict.fromkeys(x / y for x in a for y in b)))
    clearance, _ = absolute(b)
    return (-clearance).below(0, low, -INF), (-clearance).below(0, high, INF)


def absolute(a: Interval) -> Interval:
    low, high = a
    return low.at_least(-high).at_least(0), high.at_least(-low)


def power(base: Interval, exponent: Interval) -> Interval:
    """The extremes lie at the corners, or at a base of zero."""
    nearest_zero = base[0].at_least(0).at_most(base[1])
    corners = [x.apply("pow", y) for x in (*base, nearest_zero) for y in exponent]
    low, high = _hull(list(dict.fromkeys(corners)))
    # A negative base has a pole at zero under a negative exponent, and no order under a changing one.
    wild = exponent[0].below(exponent[1], 1, exponent[0].below(0, base[1].below(0, 0, 1), 0))
    wild = base[0].below(0, wild, 0)
    return wild.below(0.5, low, -INF), wild.below(0.5, high, INF)


def select(a: Interval, b: Interval, then: Interval, otherwise: Interval) -> Interval:
    if then is b and otherwise is a:  # the greater of the two
        return a[0].at_least(b[0]), a[1].at_least(b[1])
    if then is a and otherwise is b:
        return b[0].at_most(a[0]), b[1].at_most(a[1])
    return branches(a, b, then, otherwise)


def branches(a: Interval, b: Interval, then: Interval, otherwise: Interval) -> Interval:
    """One branch where a < b is settled, and otherwise both."""
    both = then[0].apply("min", otherwise[0]), then[1].apply("max", otherwise[1])
    low, high = (a[1].below(b[0], then[end], a[0].below(b[1], both[end], otherwise[end])) for end in (0, 1))
    return low, high


def within_domain(op: str, least: float, most: float = INF) -> Callable[[Interval], Interval]:
    """For a rising function that has no value outside a range."""
    return lambda a: (a[0].at_least(least).apply(op), a[1].at_most(most).apply(op))


def arccosine(a: Interval) -> Interval:
    return a[1].at_most(1).apply("acos"), a[0].at_least(-1).apply("acos")


def _passes(a: Interval, phase: float, period: float, then: float, otherwise: E) -> E:
    """`then` where the interval holds phase + k × period for some whole k."""
    first, last = (((end - phase) / period).apply("floor") for end in a)
    return first.below(last, then, otherwise)


def wave(op: str, crest: float) -> Callable[[Interval], Interval]:
    """For the sine and the cosine."""

    def rule(a: Interval) -> Interval:
        low, high = _hull([end.apply(op) for end in a])
        return _passes(a, crest + math.pi, math.tau, -1, low), _passes(a, crest, math.tau, 1, high)

    return rule


def tangent(a: Interval) -> Interval:
    low, high = (end.apply("tan") for end in a)
    return _passes(a, math.pi / 2, math.pi, -INF, low), _passes(a, math.pi / 2, math.pi, INF, high)


def angle(y: Interval, x: Interval) -> Interval:
    """The extremes of atan2 lie at the corners, unless the box meets the cut along the negative x axis."""
    low, high = _hull([rise.apply("atan2", run) for rise in y for run in x])
    cut = (-x[0]).below(0, 0, y[1].below(0, 0, y[0].below(0, 1, 0)))
    return cut.below(0.5, low, -math.pi), cut.below(0.5, high, math.pi)


def looked_up(op: str) -> Callable[[Interval, Interval, Interval], Interval]:
    """For a function of x and y whose data can bound it over a box."""
    return lambda data, x, y: (data[0].apply(f"{op}_low", *x, *y), data[0].apply(f"{op}_high", *x, *y))


def unbounded(first: Interval, *_: Interval) -> Interval:
    return first[0].constant(-INF), first[0].constant(INF)
