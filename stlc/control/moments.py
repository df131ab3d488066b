"""The mean and standard deviation of many traces, in one pass and with no loss of digits far from zero."""

from dataclasses import dataclass

import numpy as np

from stlc.codegen.jit import loop


@dataclass(eq=False)
class Moments:
    """Arrays are [variable, sample]."""

    count: int
    mean: np.ndarray
    squares: np.ndarray  # the sum of squared distances from the mean

    @classmethod
    def of_none(cls, variables: int, samples: int) -> Moments:
        return cls(0, np.zeros((variables, samples)), np.zeros((variables, samples)))

    @property
    def deviation(self) -> np.ndarray:
        return np.sqrt(self.squares / max(self.count, 1))

    def add(self, traces: np.ndarray, runs: int) -> np.ndarray:
        """Add the first `runs` of [variable, run, sample]. Returns which are finite: only those count."""
        finite = np.empty(runs, bool)
        self.count = _welford(traces, finite, self.count, self.mean, self.squares)
        return finite

    @np.errstate(all="ignore")  # a run may be finite and still have a square that is not
    def merge(self, other: Moments) -> None:
        """By the formula of Chan, Golub and LeVeque (1979)."""
        share = other.count / max(self.count + other.count, 1)
        shift = other.mean - self.mean
        self.squares += other.squares + (self.count * share) * shift * shift
        self.mean += share * shift
        self.count += other.count


@loop
def _welford(
    traces: np.ndarray, finite: np.ndarray, count: int, mean: np.ndarray, squares: np.ndarray
) -> int:
    """Welford's (1962) update, for each run that is finite. Returns the new count."""
    variables, samples = mean.shape
    for run in range(len(finite)):
        lost = 0
        for variable in range(variables):
            values = traces[variable, run]
            for k in range(samples):
                lost += not abs(values[k]) < np.inf
        finite[run] = lost == 0
        if lost:
            continue
        count += 1
        share = 1 / count
        for variable in range(variables):
            values, means, sums = traces[variable, run], mean[variable], squares[variable]
            for k in range(samples):
                distance = values[k] - means[k]
                means[k] += share * distance
                sums[k] += distance * (values[k] - means[k])
    return count
