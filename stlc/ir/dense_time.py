"""Boolean STL in continuous time, on sets of intervals (Maler and Nickovic, 2004).

A set is a sorted list of closed intervals that do not touch. As at the samples, the future past the
horizon counts against a formula, and a window that looks back is cut at the start.
"""

import math
from collections.abc import Callable, Iterable

from stlc.ir.formula import Always, And, Compare, Eventually, Formula, Or, Previous, Release, Until, Window

Times = list[tuple[float, float]]
ROUNDING = 1e-8  # of a step


class DenseTime:
    """Times count in steps of `dt`. `leaf(comparison)` gives the times at which a leaf holds."""

    def __init__(self, steps: int, dt: float, leaf: Callable[[Compare], Times]) -> None:
        self._end, self._dt, self._leaf = float(steps), dt, leaf
        self._found: dict[Formula, Times] = {}

    def holds(self, formula: Formula, time: float = 0.0) -> bool:
        return any(start - ROUNDING <= time <= end + ROUNDING for start, end in self.times(formula))

    def times(self, formula: Formula) -> Times:
        """Where a formula in normal form holds."""
        if formula not in self._found:
            self._found[formula] = self._times(formula)
        return self._found[formula]

    def _times(self, formula: Formula) -> Times:
        match formula:
            case Compare():
                return self._leaf(formula)
            case And(parts):
                found = [(0.0, self._end)]
                for part in parts:
                    found = found and intersection(found, self.times(part))
                return found
            case Or(parts):
                return self.union(each for part in parts for each in self.times(part))
            case Previous(body, initially):
                later = [(start + 1, end + 1) for start, end in self.times(body)]
                return self.union([(0.0, 1.0)] * initially + later)
            case Eventually(window, body):
                return self._sometime(window, self.times(body))
            case Always(window, body):
                return self._throughout(window, self.times(body))
            case Until(window, left, right):
                return self._until(window, self.times(left), self.times(right))
            case Release(window, left, right):
                freed, kept = self.times(left), self.times(right)
                broken = self._until(window, self.complement(freed), self.complement(kept))
                seen = self._throughout(window, [(0.0, self._end)])
                return intersection(
                    self.complement(broken), self.union(seen + self._sometime(window.from_now, freed))
                )
        raise TypeError(f"{type(formula).__name__} is not in normal form")

    def _delays(self, window: Window) -> tuple[float, float]:
        """The least and the greatest time from now to a time in the window."""
        near, far = window.start / self._dt, window.end / self._dt
        return (-far, -near) if window.past else (near, far)

    def _sometime(self, window: Window, times: Times) -> Times:
        least, most = self._delays(window)
        return self.union((start - most, end - least) for start, end in times)

    def _throughout(self, window: Window, times: Times) -> Times:
        least, most = self._delays(window)
        if window.past:  # nothing fails before the start
            times = _joined([(-math.inf, -2 * ROUNDING), *times], 3 * ROUNDING)
            return self.union((start - least if start > -math.inf else 0, end - most) for start, end in times)
        if most < math.inf:
            return self.union((start - least, end - most) for start, end in times)
        return self.union((start - least, end - least) for start, end in times if end >= self._end - ROUNDING)

    def _until(self, window: Window, kept: Times, goal: Times) -> Times:
        found = goal.copy() if window.start == 0 else []
        for stretch in kept:
            found += intersection([stretch], self._sometime(window, intersection([stretch], goal)))
        return self.union(found)

    def union(self, intervals: Iterable[tuple[float, float]]) -> Times:
        """A set from any intervals, cut to the horizon. One that is empty only by rounding is an instant."""
        cut = [(max(start, 0.0), min(end, self._end)) for start, end in intervals]
        return _joined([(min(start, end), end) for start, end in cut if start <= end + ROUNDING], ROUNDING)

    def complement(self, times: Times) -> Times:
        """Its closure, and nothing where the set reaches an end of the horizon."""
        edges = [0.0, *(edge for interval in times for edge in interval), self._end]
        return [(start, end) for start, end in zip(edges[::2], edges[1::2]) if start < end]


def _joined(intervals: Times, gap: float) -> Times:
    joined: Times = []
    for start, end in sorted(intervals):
        if joined and start <= joined[-1][1] + gap:
            joined[-1] = joined[-1][0], max(joined[-1][1], end)
        else:
            joined.append((start, end))
    return joined


def intersection(left: Times, right: Times) -> Times:
    found, i, j = [], 0, 0
    while i < len(left) and j < len(right):
        start, end = max(left[i][0], right[j][0]), min(left[i][1], right[j][1])
        if start <= end + ROUNDING:
            found.append((min(start, end), end))
        i, j = (i + 1, j) if left[i][1] < right[j][1] else (i, j + 1)
    return found
