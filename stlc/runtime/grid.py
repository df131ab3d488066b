"""Sample times, and which samples a window holds."""

import math
from bisect import bisect_left
from dataclasses import dataclass, field

import numpy as np

from stlc.codegen.jit import compiled
from stlc.ir.formula import Window
from stlc.ir.problem import Problem
from stlc.runtime.scans import find_edges


@dataclass(frozen=True, eq=False)
class Grid:
    size: int
    step: float  # between samples; a typical one, where there are `stamps`
    stamps: np.ndarray | None = None  # only where they are uneven
    rounding: float = 0.0  # how far the difference of two stamps may be off
    stride: int = 1  # the samples that `prev` looks back
    _edges: dict[Window, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, problem: Problem, finer: int = 1) -> "Grid":
        """A plan's samples, with each step cut into `finer` parts."""
        return cls(problem.steps * finer + 1, problem.dt / finer, stride=finer)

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
        if self.stamps is None or window.start == 0:
            near, far = self.offsets(window)
            unknown = np.full(self.size, near >= far)
        else:
            near_edge, far_edge = self.edges(window)[:: -1 if window.past else 1].T
            unknown = near_edge >= far_edge
        # A window is cut at the start of the trace, and runs into the unknown at its end.
        bound = window.start if window.past or window.end == math.inf else window.end
        delay = bound - self.slack(bound)
        if self.stamps is None:
            cut = math.ceil(min(delay / self.step, self.size))
        elif window.past:
            cut = int(self.stamps.searchsorted(self.stamps[0] + delay))
        else:
            cut = self.size - int(self.stamps.searchsorted(self.stamps[-1] - delay, "right"))
        unknown[slice(cut) if window.past else slice(self.size - cut, None)] = not window.past
        return unknown


def survey(stamps: np.ndarray, step: float, rounding: float) -> tuple[bool, bool]:
    """Whether stamps rise, and whether they are even: on a line, or with steps equal to nine digits."""
    stamps = stamps.view()
    stamps.flags.writeable = False  # so that numba compiles one version
    return _survey(stamps, step, rounding)


@compiled
def _survey(stamps: np.ndarray, step: float, rounding: float) -> tuple[bool, bool]:
    falls = off_line = off_step = 0
    for i in range(1, len(stamps)):
        falls += not stamps[i] > stamps[i - 1]
        off_line += not abs(stamps[i] - stamps[0] - i * step) <= rounding
        off_step += not abs(stamps[i] - stamps[i - 1] - step) <= 5e-10 * step
    return falls == 0, off_line == 0 or off_step == 0
