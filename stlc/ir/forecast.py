"""The values of a mission's signals over its horizon."""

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

    def at(self, times: np.ndarray) -> np.ndarray:
        """The values in force at some times: a row a signal."""
        columns = np.searchsorted(self.times, times, "right") - 1
        return np.ascontiguousarray(self.values[:, columns])
