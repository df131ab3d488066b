"""Time stamps as a grid: in seconds, rising, and even if they are so up to rounding."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from stlc.errors import StlcError
from stlc.runtime.grid import Grid, survey

Form = Literal["numbers", "durations", "local dates", "UTC dates"]  # all but numbers are in nanoseconds
TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


@dataclass(frozen=True, eq=False)
class Clock:
    """A trace's stamps as they were logged."""

    stamps: np.ndarray  # int64 or float64
    ticks: int = 1  # in a second
    error: float = 0.0  # by which the difference of two stamps may be off, in ticks
    form: Form = "numbers"

    def seconds(self, samples: slice | np.ndarray = slice(None)) -> np.ndarray:
        """Since the first sample, without the digits that a late start turns into noise."""
        elapsed = self._elapsed(samples)
        if self.stamps[0] and 0 < self.error < 1e-12 * max(abs(self.stamps[0]), abs(self.stamps[-1])):
            return elapsed.round(-math.ceil(math.log10(self.error / self.ticks)))
        return elapsed

    def logged(self, sample: int) -> float | str:
        """A sample's stamp, to look for in the log."""
        stamp = self.stamps[sample].item()
        if not self.form.endswith("dates"):
            return stamp if self.form == "numbers" else stamp / self.ticks
        return str(np.datetime64(stamp, "ns")).rstrip("0").rstrip(".") + "Z" * (self.form == "UTC dates")

    def grid(self, fault: Callable[[str, int], StlcError]) -> Grid:
        """`fault` makes the error for a sample that is out of order."""
        stamps, size = self.stamps, len(self.stamps)
        step = (stamps[-1].item() - stamps[0].item()) / (size - 1) if size > 1 else self.ticks
        rounding = self.error / self.ticks
        rising, even = survey(stamps, float(step), min(self.error, step / 4))
        if not (rising and math.isfinite(step) and math.isfinite(stamps[0])):
            raise fault(*self._disorder())
        if even:
            return Grid(size, step / self.ticks, rounding=rounding)
        seconds = stamps if self.ticks == 1 and stamps.dtype == float else self._elapsed(slice(None))
        every = max(1, size // 1000)
        typical = np.median(seconds[1::every] - seconds[:-1:every])
        return Grid(size, float(typical), seconds, max(rounding, 2 * math.ulp(seconds[-1])))

    def _elapsed(self, samples: slice | np.ndarray) -> np.ndarray:
        ticks = self.stamps[samples] - self.stamps[0]
        # Past 292 years, nanoseconds overflow into the sign.
        return (ticks if ticks.dtype == float else ticks.view(np.uint64)) / self.ticks

    def _disorder(self) -> tuple[str, int]:
        if not (finite := np.isfinite(self.stamps)).all():
            sample = int(finite.argmin())
            return f"the time is {'missing' if np.isnan(self.stamps[sample]) else 'infinite'}", sample
        sample = int((self.stamps[1:] > self.stamps[:-1]).argmin()) + 1
        before, now = self.logged(sample - 1), self.logged(sample)
        if now == before:
            return f"time must rise, but {now} is repeated", sample
        advice = "; past midnight, a time of day needs its date in the same cell" * (self.form == "durations")
        return f"time must rise, but {now} comes after {before}{advice}", sample


def clock(stamps: np.ndarray, form: Form, unit: str | None) -> Clock:
    ticks = TICKS[unit or "s"] if form == "numbers" else TICKS["ns"]
    if stamps.dtype.kind != "f":
        return Clock(np.ascontiguousarray(stamps), ticks, 0.0, form)
    largest = np.maximum(abs(stamps[0]), abs(stamps[-1]))
    error = 2 * float(np.spacing(largest)) if np.isfinite(largest) else 0.0
    return Clock(np.ascontiguousarray(stamps, float), ticks, error)
