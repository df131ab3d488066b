"""What a method finds: a plan, with the confirmation's findings on it."""

import math
from dataclasses import dataclass

import numpy as np

from stlc.ir.expr import Expr, variables


@dataclass(frozen=True, eq=False)
class Law:
    """Each input as an expression of states, time, signals, params and `var("table", j)`.

    `table[j, k]` holds from sample k to the next.
    """

    inputs: list[Expr]
    table: np.ndarray

    @property
    def columns(self) -> list[Expr]:
        return variables("table", len(self.table))


@dataclass(frozen=True)
class Slip:
    """A task or a limit that holds at the samples, and fails between them."""

    kind: str
    index: int
    clause: int
    time: float
    value: float  # of the clause there, in units of its size; NaN where no one clause is to blame


@dataclass(frozen=True, eq=False)
class Plan:
    trace: np.ndarray  # a row for each of `System.leaves`
    states: np.ndarray  # (N + 1, states)
    inputs: np.ndarray  # (N + 1, inputs); the last row repeats the one before
    cost: float | None  # None where the mission has no cost
    tasks: dict[str, float]  # each task's robustness
    margins: dict[str, float]
    broken_limits: tuple[int, ...] = ()  # by their place in the mission
    excess: float = 0.0  # by how much they are broken at the samples, in all
    slipped: tuple[str, ...] = ()  # the tasks that fail between samples
    slips: tuple[Slip, ...] = ()
    inaccurate: tuple[str, ...] = ()  # the states that could not be integrated accurately
    unbounded: tuple[int, ...] = ()  # the clauses that could not be bounded between samples
    arrives: bool = True  # every `time_to` does
    finite: bool = True
    reliable: bool = True  # under noise: whether a trial of its policy went well

    @property
    def robustness(self) -> float:
        return min(self.tasks.values(), default=math.inf)

    @property
    def unmet(self) -> list[str]:
        short = [name for name in self.tasks if self.tasks[name] < self.margins[name] or name in self.slipped]
        return short + ["limits"] * bool(self.broken_limits)

    @property
    def holds(self) -> bool:
        """Whether all but the margins is in order."""
        sound = self.finite and not (self.broken_limits or self.slipped or self.inaccurate)
        return sound and self.robustness >= 0

    @property
    def confirmed(self) -> bool:
        return self.holds and self.arrives and not self.unmet

    @property
    def status(self) -> str:
        return "satisfied" if self.confirmed else "below_margin" if self.holds and self.unmet else "not_found"

    @property
    def objective(self) -> float:
        """What is minimised."""
        return -self.robustness if self.cost is None else self.cost

    @property
    def rank(self) -> tuple[float, ...]:
        """Lower is better: a confirmed plan by its cost, an attempt by how much it leaves unmet."""
        shortfall = sum(min(max(self.margins[name] - value, 0), 1e30) for name, value in self.tasks.items())
        faults = not self.confirmed, not self.finite, bool(self.broken_limits), not self.holds
        amounts = len(self.unmet), self.excess, shortfall, len(self.inaccurate)
        return *faults, *amounts, not self.arrives, not self.reliable, self.objective
