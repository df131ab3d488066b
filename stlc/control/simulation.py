"""The outcome of a Monte Carlo simulation, as users see it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

Z_95 = 1.959964  # the standard normal's 97.5th percentile


@dataclass(frozen=True, eq=False)
class Simulation:
    """A run succeeds if it satisfies every task and limit at the samples. Margins do not count."""

    tasks: dict[str, np.ndarray]  # each task's robustness, a value a run
    limits: np.ndarray  # likewise, with a row for each limit
    finite: np.ndarray  # false where a run diverged
    costs: np.ndarray | None
    state_mean: np.ndarray  # (N + 1, states), over the runs that are finite
    state_spread: np.ndarray  # their standard deviation
    input_spread: np.ndarray
    _replay: Callable[[int], dict[str, np.ndarray]]
    params: dict[str, np.ndarray] = field(default_factory=dict)  # those that were drawn, a value a run

    def __repr__(self) -> str:
        return f"<Simulation of {self.runs} runs, {self.success_rate:.1%} succeed>"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"worst": self.worst, "_replay": None}  # kernels do not travel

    @property
    def runs(self) -> int:
        return len(self.finite)

    @cached_property
    def within_limits(self) -> np.ndarray:
        """False also where a run diverged."""
        return self.finite & (self.limits >= 0).all(axis=0)

    @cached_property
    def robustness(self) -> np.ndarray:
        """Of all tasks together, a value a run."""
        return np.min([np.full(self.runs, np.inf), *self.tasks.values()], axis=0)

    @property
    def succeeded(self) -> np.ndarray:
        return self.within_limits & (self.robustness >= 0)

    @cached_property
    def worst_run(self) -> int:
        """Of the runs that fail, if any do, the least robust."""
        return int(np.lexsort((self.robustness, self.succeeded))[0])

    @cached_property
    def worst(self) -> dict[str, np.ndarray]:
        """The trace of `worst_run`, as `Solution.trajectory`."""
        return self._replay(self.worst_run)

    @property
    def success_rate(self) -> float:
        return float(self.succeeded.mean())

    @property
    def interval(self) -> tuple[float, float]:
        return wilson(self.success_rate, self.runs)

    @property
    def failures(self) -> dict[str, int]:
        """How many runs fail each task, and the `limits`."""
        counts = {name: int((values < 0).sum()) for name, values in self.tasks.items()}
        return counts | {"limits": int((~self.within_limits).sum())}

    @property
    def result(self) -> dict[str, Any]:
        """What `stlc simulate --json` prints."""
        worst = self.worst_run
        return {
            "format": 1,
            "runs": self.runs,
            "success_rate": self.success_rate,
            "interval": self.interval,
            "failures": self.failures,
            "median_robustness": {name: _median(values) for name, values in self.tasks.items()},
            "median_cost": None if self.costs is None else _median(self.costs),
            "worst": {
                "run": worst,
                "robustness": float(self.robustness[worst]),
                "tasks": {name: float(values[worst]) for name, values in self.tasks.items()},
                "within_limits": bool(self.within_limits[worst]),
                "params": {name: values[worst].tolist() for name, values in self.params.items()},
            },
        }


def tally(succeeded: Any) -> dict[str, Any]:
    """The figures that a result gives for some runs, from whether each succeeded."""
    rate, runs = float(np.mean(succeeded)), len(succeeded)
    return {"success_rate": rate, "interval": wilson(rate, runs), "runs": runs}


def wilson(rate: float, runs: int) -> tuple[float, float]:
    """Wilson's (1927) 95 % score interval for a share of `runs`."""
    pull = Z_95**2 / runs
    centre = (rate + pull / 2) / (1 + pull)
    half_width = Z_95 * math.sqrt((rate * (1 - rate) + pull / 4) / runs) / (1 + pull)
    low = centre - half_width if rate > 0 else 0.0
    high = centre + half_width if rate < 1 else 1.0
    return low, high


def _median(values: np.ndarray) -> float:
    """One of the values, since the mean of two infinite ones may be no number."""
    return float(np.sort(values)[len(values) // 2])
