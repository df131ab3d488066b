"""A topic's time stamps as they were logged, and the seconds that they stand for."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache
from typing import Literal, TypeVar

import numpy as np

from stlc.traces.units import UNITS

# All but numbers are in nanoseconds. A time of day without a zone is a duration since midnight.
Form = Literal["numbers", "durations", "UTC times", "local dates", "UTC dates"]
DAY = 86_400 * 10**9
Ticks = TypeVar("Ticks", float, np.ndarray)
_INT64 = np.iinfo(np.int64)


@dataclass(frozen=True, eq=False)
class Clock:
    stamps: np.ndarray  # int64 or float64, never falling
    unit: str = "s"  # a key of `UNITS`
    error: float = 0.0  # by which the difference of two stamps may be off, in that unit
    form: Form = "numbers"
    basis: Literal["stated", "since 1970", "assumed"] = "assumed"  # how the unit is known
    day: str = ""  # of times of day, where the log spells it unclearly
    zero: int | float | None = None  # the stamp that times count from, if not the first
    lead: float = 0.0  # the seconds by which the log starts after `zero`, where no stamp is exactly there

    @property
    def starts_log(self) -> bool:
        return self.zero is None or (self.zero == self.stamps[0] and not self.lead)

    def seconds(self, samples: slice | np.ndarray = slice(None)) -> np.ndarray:
        """Since the log's start, without the digits that a late start turns into noise."""
        elapsed = self.elapsed(samples)
        if not self._has_noise:
            return elapsed
        if self.zero is not None:  # the topics of a log are all rounded alike
            return elapsed.round(digits(self.in_seconds(self.error)))
        # Each time goes by its own stamp, since a live stream has yet to see the later ones.
        stamps = self.stamps[samples]
        if not (isinstance(samples, slice) and len(stamps) > 1 and stamps[0] >= 0):
            scales = self._decimals(stamps)
            return np.rint(elapsed * scales) / scales
        # Rising stamps change their scale only at powers of two.
        powers = 2.0 ** np.arange(math.frexp(stamps[0] or abs(self.stamps[0]))[1], math.frexp(stamps[-1])[1])
        starts = np.unique(np.r_[0, stamps.searchsorted(powers)])
        for part, scale in zip(np.split(elapsed, starts[1:]), self._decimals(stamps[starts])):
            np.divide(np.rint(np.multiply(part, scale, out=part), out=part), scale, out=part)
        return elapsed

    def decimal_scale(self) -> float:
        """`seconds` rounds the last time to a whole number over this. 0 if it does not round."""
        return float(self._decimals(self.stamps[-1:])[0]) if self._has_noise else 0.0

    @property
    def _has_noise(self) -> bool:
        """Whether its stamps are float64 that do not start at zero."""
        zero = self.stamps[0] if self.zero is None else self.zero
        return bool(zero) and 0 < self.error < 1e-12 * max(abs(zero), abs(self.stamps[-1]))

    def _decimals(self, stamps: np.ndarray) -> np.ndarray:
        _, exponents = np.frexp(np.maximum(abs(stamps), abs(self.stamps[0])))
        return _decimal_scales(self.unit)[exponents]

    def elapsed(self, samples: slice | np.ndarray = slice(None)) -> np.ndarray:
        """A stray stamp before the log's start counts as that start."""
        stamps = self.stamps[samples]
        ticks = stamps - self.stamps[0] if self.zero is None else np.maximum(stamps, self.zero) - self.zero
        if ticks.dtype != float:  # past 292 years, nanoseconds overflow into the sign
            ticks = ticks.view(np.uint64).astype(float)
        seconds = self.in_seconds(ticks)
        return np.maximum(seconds - self.lead, 0.0) if self.lead else seconds

    def in_seconds(self, ticks: Ticks) -> Ticks:
        size = UNITS[self.unit]
        if size.denominator > 1:
            return ticks / size.denominator
        return ticks * size.numerator if size.numerator > 1 else ticks

    def instant(self, sample: int) -> Fraction:
        """A stamp in seconds, exactly, to compare with another topic's."""
        return Fraction(self.stamps[sample].item()) * UNITS[self.unit]

    def starting(self, start: Fraction, error: float) -> Clock:
        """The same stamps in a log that starts at this instant, and whose float stamps have this `error`."""
        ticks = start / UNITS[self.unit]
        if self.stamps.dtype == float:
            return replace(self, zero=float(ticks), error=max(self.error, error / UNITS[self.unit]))
        zero = min(max(math.floor(ticks), _INT64.min), _INT64.max)
        return replace(self, zero=zero, lead=self.in_seconds(float(ticks - zero)))

    def logged(self, sample: int) -> float | str:
        """A sample's stamp, to look for in the log."""
        stamp = self.stamps[sample].item()
        if self.form == "numbers":
            return stamp
        if not self.form.endswith("dates"):
            return self.in_seconds(stamp)
        spelled = str(np.datetime64(stamp, "ns")).rstrip("0").rstrip(".")
        return f"{spelled}Z" if self.form == "UTC dates" else spelled


def digits(error: float) -> int:
    """The decimals that an error leaves alone."""
    return -math.ceil(math.log10(error))


@cache
def _decimal_scales(unit: str) -> np.ndarray:
    """By the binary exponent of a float64 stamp: ten to the `digits` of a difference of two such."""
    exponents = np.r_[0:1100, -1100:0]  # so that a negative one counts from the end
    decimals = -np.ceil((exponents - 52) * math.log10(2) + math.log10(UNITS[unit]))
    return 10.0 ** decimals.clip(-290, 290)


def rounding(stamps: np.ndarray) -> float:
    """How far the difference of two rising stamps may be off, by the precision of their type."""
    if stamps.dtype.kind != "f":
        return 0.0
    last = abs(stamps[-1])
    if len(stamps) > 2 and last > 1000 * abs(stamps[-2]):  # a stray stamp must not blur the others
        last = abs(stamps[-2])
    largest = max(abs(stamps[0]), last)
    return 2 * float(np.spacing(largest)) if np.isfinite(largest) else 0.0
