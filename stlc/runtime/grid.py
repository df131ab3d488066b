"""Sample times, and which samples a window holds."""

import math
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from stlc.codegen.jit import compiled
from stlc.ir.formula import Window
from stlc.ir.problem import Problem
from stlc.runtime.scans import find_edges

BLOCK = 4096  # stamps


@dataclass(frozen=True, eq=False)
class Grid:
    size: int
    step: float  # between samples; a typical one, where there are `stamps`
    stamps: np.ndarray | None = None  # only where they are uneven
    rounding: float = 0.0  # how far the difference of two stamps may be off
    stride: int = 1  # the samples that `prev` looks back
    overhang: float = 0.0  # how long a log goes on after the last of these samples
    # On a live stream that has dropped rows: the time from which a total goes on, and its two parts there.
    carried: Mapping[int | None, tuple[float, float, float]] = field(default_factory=dict)
    _edges: dict[Window, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, problem: Problem, finer: int = 1) -> Grid:
        """A plan's samples, with each step cut into `finer` parts."""
        return cls(problem.steps * finer + 1, problem.dt / finer, stride=finer)

    @classmethod
    def uneven(cls, stamps: np.ndarray, rounding: float) -> Grid:
        """Of rising stamps. The typical step is the median of about a thousand."""
        every = max(1, len(stamps) // 1000)
        steps = stamps[1::every] - stamps[:-1:every]
        typical = float(np.partition(steps, len(steps) // 2)[len(steps) // 2]) if len(steps) else 1.0
        latest = stamps[-2] if len(stamps) > 2 else stamps[-1]  # the last may be a stray, far in the future
        return cls(len(stamps), typical, stamps, max(rounding, 4 * math.ulp(latest)))

    @property
    def times(self) -> np.ndarray:
        """Since the first sample."""
        return np.arange(self.size) * self.step if self.stamps is None else self.stamps - self.stamps[0]

    def slack(self, bound: float) -> float:
        """How far off an edge a sample may lie and still be on it."""
        return min(self.rounding + 1e-9 * max(bound, self.step), self.step / 4)

    def limits(self, window: Window) -> tuple[float, float]:
        """The window as a half-open range of delays, with rounding settled."""
        end = window.end - self.slack(window.end) if window.open_end else window.end + self.slack(window.end)
        return window.start - self.slack(window.start), end

    def offsets(self, window: Window) -> tuple[int, int]:
        """On even stamps, sample i's window is [i + near, i + far), counted the way the window looks."""
        near, far = (math.ceil(min(delay / self.step, self.size)) for delay in self.limits(window))
        return near, far

    def edges(self, window: Window) -> np.ndarray:
        """Each sample's window as a half-open range. For a past window the trace is mirrored."""
        if window not in self._edges:
            if self.stamps is None:
                found = np.minimum(np.arange(self.size)[:, None] + self.offsets(window), self.size)
            else:
                found = find_edges(-self.stamps[::-1] if window.past else self.stamps, *self.limits(window))
            self._edges[window] = found
        return self._edges[window]

    def delays(self, window: Window) -> tuple[float, float]:
        """The same as `limits`, but negative for a past window."""
        near, far = self.limits(window)
        near, after = max(near, 0.0), math.nextafter
        return (after(-far, math.inf), after(-near, math.inf)) if window.past else (near, far)

    def counts(self, window: Window) -> bool:
        """Whether `offsets` says it all."""
        return self.stamps is None or (window.start == 0 and window.end == math.inf)

    def reach(self, window: Window, start: int, stop: int) -> tuple[int, int]:
        """The samples that the windows of samples [start, stop) hold between them."""
        if (stamps := self.stamps) is not None:
            near, far = self.delays(window)
            low = bisect_left(stamps, near, key=lambda stamp: stamp - stamps[start])
            return low, bisect_left(stamps, far, key=lambda stamp: stamp - stamps[stop - 1])
        if window.past:
            start, stop = self.size - stop, self.size - start
        near, far = self.offsets(window)
        low, high = min(start + near, self.size), min(stop - 1 + far, self.size)
        return (self.size - high, self.size - low) if window.past else (low, high)

    def table(self, window: Window) -> int:
        """The address of `edges`, or 0 where `offsets` says it all."""
        return 0 if self.counts(window) else self.edges(window).ctypes.data

    def unknown(self, window: Window) -> np.ndarray:
        """Where a window needs the future past the trace, or lies inside it and holds no sample."""
        unknown = self.empty(window)
        if not window.past:
            bound = window.start if window.end == math.inf else window.end
            unknown[self._reaching_past_end(bound) :] = True
        return unknown

    def empty(self, window: Window) -> np.ndarray:
        """Where a window starts inside the trace and holds no sample."""
        if window.start == 0 and not window.open_end:
            return np.zeros(self.size, bool)
        if self.stamps is None:
            near, far = self.offsets(window)
            empty = np.full(self.size, near >= far)
            if not window.past:
                empty[max(self.size - near, 0) :] = True
            return self._inside(window, empty)
        if self.size > 1 and np.diff(self.stamps).max() <= window.end - window.start:
            empty = np.zeros(self.size, bool)
            if not window.past:
                last = self.stamps[-1] - window.start + self.slack(window.start)
                empty[self.stamps.searchsorted(last, "right") :] = True
            return self._inside(window, empty)
        near_edge, far_edge = self.edges(window)[:: -1 if window.past else 1].T
        return self._inside(window, near_edge >= far_edge)

    def lacks(self, window: Window, chosen: np.ndarray) -> np.ndarray:
        """Where a window starts inside the trace and holds none of the `chosen` samples."""
        way = -1 if window.past else 1
        so_far = np.append(0, np.cumsum(chosen[::way]))
        near_edge, far_edge = self.edges(window)[::way].T
        return self._inside(window, so_far[near_edge] >= so_far[far_edge])

    def _inside(self, window: Window, flags: np.ndarray) -> np.ndarray:
        """The flags, cleared where all of a window lies before the trace's start or after its end."""
        if not window.past:
            flags[self._reaching_past_end(window.start) :] = False
            return flags
        delay = window.start - self.slack(window.start)
        if self.stamps is None:
            flags[: math.ceil(min(delay / self.step, self.size))] = False
        else:
            flags[: self.stamps.searchsorted(self.stamps[0] + delay)] = False
        return flags

    def _reaching_past_end(self, delay: float) -> int:
        """The first sample from which this delay leads past the end of the trace."""
        if delay == 0:
            return self.size
        beyond = delay - self.slack(delay) - self.overhang
        if self.stamps is None:
            return self.size - math.ceil(min(max(beyond, 0.0) / self.step, self.size))
        return int(self.stamps.searchsorted(self.stamps[-1] - beyond, "right"))


@dataclass(frozen=True)
class Survey:
    """What one pass over a log's stamps shows."""

    rising: bool  # strictly
    even: bool  # on a line, or with steps equal to nine digits
    steady: bool  # no step is over `longest`, and the median step is at least half the mean


def survey(stamps: np.ndarray, step: float, rounding: float, longest: float) -> Survey:
    """`step` is the mean."""
    stamps = stamps.view()
    stamps.flags.writeable = False  # so that numba compiles one version
    falls, off_line, off_step, short, long = _count_steps(
        stamps, float(step), float(rounding), float(longest)
    )
    rising = falls == 0
    even = rising and (off_line == 0 or off_step == 0)
    return Survey(rising, even, steady=rising and long == 0 and 2 * short < max(len(stamps) - 1, 1))


@compiled
def _count_steps(stamps: np.ndarray, step: float, rounding: float, longest: float) -> tuple[int, ...]:
    """A block at a time, so that what is settled for it, or for all, need not be counted."""
    falls = off_line = off_step = short = long = 0
    for start in range(1, len(stamps), BLOCK):
        now, before = stamps[start : start + BLOCK], stamps[start - 1 :]
        if not off_line:
            for i in range(len(now)):  # AVX2 can turn only 32-bit whole numbers into floats
                off_line += not abs(now[i] - stamps[0] - (start + np.float64(np.int32(i))) * step) <= rounding
        odd = 0
        for i in range(len(now)):
            odd += not abs(now[i] - before[i] - step) <= 5e-10 * step
        off_step += odd
        if odd or not step > 0:
            for i in range(len(now)):
                falls += not now[i] > before[i]
                short += now[i] - before[i] < step / 2
                long += now[i] - before[i] > longest
    return falls, off_line, off_step, short, long
