"""The values of a mission's signals over its horizon."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Forecast:
    """Each column holds from its time until the next column's, and the last one to the horizon.

    `times` rise strictly from 0, in the mission's own unit. One that falls on a sample equals
    that entry of `Problem.times` exactly.
    """

    times: np.ndarray  # (changes,)
    values: np.ndarray  # (signals, changes)

    def arrays(self) -> dict[str, np.ndarray]:
        """The stored form."""
        return {"signal_times": self.times, "signal_values": self.values}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Forecast | None:
        """None if they hold none. Raises ValueError or KeyError if they hold a damaged one."""
        if "signal_times" not in arrays:
            return None
        times, values = (np.asarray(arrays[key], float) for key in ("signal_times", "signal_values"))
        if times.ndim != 1 or values.shape[1:] != times.shape or times[:1].tolist() != [0]:
            raise ValueError("a forecast has a column of values for each time, from 0 on")
        return cls(times, values)

    def seen_from(self, sample: int, steps: int, dt: float) -> Forecast:
        """Over so many steps from a later sample, which becomes time 0."""
        first, last = np.searchsorted(self.times, [(sample + 1e-6) * dt, (sample + steps + 1e-6) * dt])
        ahead = self.times[first:last] / dt - sample
        ahead = np.where(np.abs(ahead - ahead.round()) < 1e-6, ahead.round(), ahead)
        return Forecast(np.append(0, ahead * dt), self.values[:, first - 1 : last])

    def at(self, times: np.ndarray) -> np.ndarray:
        """The values in force at some times: a row a signal."""
        columns = np.searchsorted(self.times, times, "right") - 1
        return np.ascontiguousarray(self.values[:, columns])
