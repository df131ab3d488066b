"""What a check finds. Times are seconds since the log's start."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, Literal

import numpy as np

from stlc.traces.log import Log

Verdict = Literal["violated", "inconclusive", "satisfied"]
VERDICTS: tuple[Verdict, ...] = ("violated", "inconclusive", "satisfied")  # in the order of Kleene's `and`


@dataclass(frozen=True)
class Evidence:
    """A comparison at a sample."""

    comparison: str
    time: float
    stamp: float | str  # as the log has it
    values: Mapping[str, float | bool | str | None]  # of the signals that it reads
    following: float = field(default=math.inf, repr=False, compare=False)  # the time of the next sample

    @property
    def as_written(self) -> str:
        """The comparison without a `not` around it."""
        negated = self.comparison.startswith("not (") and self.comparison.endswith(")")
        return self.comparison.removeprefix("not (")[:-1] if negated else self.comparison


@dataclass(frozen=True, eq=False)
class TaskResult:
    verdict: Verdict
    robustness: float
    evidence: Sequence[Evidence]  # what decides the robustness, then alternatives that failed too
    # A row for each stretch of violation: the times of its first and last sample, and of the one after it.
    spans: np.ndarray
    unknown: str | None  # what an inconclusive verdict hangs on
    never_fired: Sequence[str]  # the triggers of implications that held for lack of them

    @property
    def stretches(self) -> np.ndarray:
        return self.spans[:, :2]

    @property
    def intervals(self) -> list[list[float]]:
        return self.stretches.tolist()

    @property
    def time(self) -> float | None:
        return self.evidence[0].time if self.evidence else None

    @property
    def cause(self) -> str | None:
        return self.evidence[0].comparison if self.evidence else None

    @property
    def values(self) -> Mapping[str, Any]:
        return self.evidence[0].values if self.evidence else {}

    def as_json(self) -> dict[str, Any]:
        names = ("verdict", "robustness", "time", "cause", "values", "intervals", "unknown", "never_fired")
        stamp = self.evidence[0].stamp if self.evidence else None
        return {name: getattr(self, name) for name in names} | {"stamp": stamp}


@dataclass(frozen=True)
class CheckResult:
    """The verdict covers tasks and limits; the robustness, tasks only."""

    path: str
    tasks: Mapping[str, TaskResult]
    limits: TaskResult | None
    rows: int  # of all the log's topics
    duration: float  # in seconds
    notes: Sequence[str] = ()
    log: Log | None = field(default=None, repr=False, compare=False)
    # Call it for `t`, and each task's robustness at every sample.
    signals: Callable[..., dict[str, np.ndarray]] = field(default=dict, repr=False, compare=False)

    @property
    def parts(self) -> list[tuple[str, TaskResult]]:
        return [*self.tasks.items(), *([("limits", self.limits)] if self.limits else [])]

    @property
    def verdict(self) -> Verdict:
        return min((part.verdict for _, part in self.parts), key=VERDICTS.index, default="satisfied")

    @property
    def robustness(self) -> float:
        return least([task.robustness for task in self.tasks.values()])

    def without_samples(self) -> CheckResult:
        """The findings alone, so that many results do not keep many traces in memory."""
        return replace(self, log=None, signals=dict)

    def as_json(self) -> dict[str, Any]:
        return {
            "path": self.path,
            "verdict": self.verdict,
            "robustness": self.robustness,
            "rows": self.rows,
            "duration": self.duration,
            "tasks": {name: task.as_json() for name, task in self.tasks.items()},
            "limits": self.limits and self.limits.as_json(),
            "notes": self.notes,
        }


@dataclass(frozen=True)
class Unreadable:
    """Stands among results for a log that could not be checked."""

    path: str
    error: str
    verdict: None = None

    def as_json(self) -> dict[str, Any]:
        return {"path": self.path, "verdict": None, "robustness": None, "tasks": {}, "error": self.error}


def least(values: Sequence[float]) -> float:
    """A NaN is left out, unless there is nothing else."""
    return float(reduce(np.fmin, values or [np.inf])) + 0.0


def conjunction(parts: Sequence[TaskResult]) -> TaskResult:
    """The result of the parts' `and`."""
    worst = min(parts, key=lambda part: VERDICTS.index(part.verdict))
    deciding = min(parts, key=lambda p: (p.verdict != "violated", np.isnan(p.robustness), p.robustness))
    return TaskResult(
        verdict=worst.verdict,
        robustness=least([part.robustness for part in parts]),
        evidence=deciding.evidence,
        spans=union([part.spans for part in parts]),
        unknown=worst.unknown,
        never_fired=list(dict.fromkeys(trigger for part in parts for trigger in part.never_fired)),
    )


def union(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Of some arrays of `spans`, each in order. Those with no sample between them are joined."""
    spans = np.sort(np.concatenate(parts), axis=0)
    breaks = np.flatnonzero(spans[:-1, 2] < spans[1:, 0])
    starts = np.append(spans[:1, 0], spans[breaks + 1, 0])
    return np.column_stack([starts, np.concatenate([spans[breaks, 1:], spans[-1:, 1:]])])
