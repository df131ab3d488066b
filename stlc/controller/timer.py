"""A call's deadline. Work cannot be stopped at just any moment, so it stops while there is time to finish."""

import math
from collections import deque
from statistics import median
from time import perf_counter

SPARE = 0.15  # of a deadline, for what no measurement foresees
REMEMBERED = 9  # calls. Their median is not moved by one pause of the machine.


class Timer:
    def __init__(self, deadline: float | None) -> None:
        self.deadline = deadline
        self.finishing = 0.0  # seconds to confirm a plan, and then to fall back on a policy
        self.searching = 0.0  # to prepare a search, and to make its first try
        self.switching = 0.0  # to search the settings of inputs that have them
        self._strides: deque[float] = deque(
            [0.0], maxlen=REMEMBERED
        )  # each call's longest time between checks
        self._end = self._checked = math.inf

    def start(self, began: float, is_timed: bool) -> None:
        self._end, self._checked = math.inf, began
        if self.deadline is not None and is_timed:
            reserve = min(self.finishing + median(self._strides), self.deadline / 2)
            self._end = began + (1 - SPARE) * self.deadline - reserve
            self._strides.append(0.0)

    def is_up(self) -> bool:
        now = perf_counter()
        if self._end < math.inf:
            self._strides[-1], self._checked = max(self._strides[-1], now - self._checked), now
        return now + self._strides[-1] / 2 >= self._end

    def left(self) -> float:
        return self._end - perf_counter()
