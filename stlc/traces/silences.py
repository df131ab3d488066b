"""Silences: times in which a topic has no row for so long that its signals are unknown."""

from dataclasses import dataclass

import numpy as np

LONG = 100  # median steps: a longer wait is a silence in any log
SHORT = 5  # median steps: a longer wait is a silence if it is also over `SHARE` of the log
SHARE = 0.05


@dataclass(frozen=True, eq=False)
class Silences:
    after: np.ndarray  # the row that each one follows, and -1 for one before the first row
    spans: np.ndarray  # a row for each: the times at which it starts and ends
    step: float  # the topic's median step


def shortest_silence(step: float, duration: float) -> float:
    """A wait is a silence if it is longer than this."""
    return min(LONG * step, max(SHORT * step, SHARE * duration))


def median_step(times: np.ndarray) -> float | None:
    """Rows that share a stamp count as one. None if all do."""
    steps = np.diff(times)
    steps = steps[steps > 0]
    return float(np.median(steps)) if len(steps) else None


def find_silences(times: np.ndarray, duration: float, usual_step: float, error: float) -> Silences:
    """In a log that lasts from 0 to `duration`. A topic with only one stamp takes the log's `usual_step`."""
    inside = times[: np.searchsorted(times, duration + error, "right")]
    return silences_by(median_step(inside) or usual_step, inside, duration, error)


def silences_by(
    step: float, inside: np.ndarray, duration: float, error: float, span: float | None = None
) -> Silences:
    """Between the times `inside` a log of known median step. `span` is how long it will last in the end."""
    edges = np.concatenate([[0.0], inside, [duration]])
    longest_wait = shortest_silence(step, span or duration) * (1 + 1e-9) + LONG * error
    found = np.flatnonzero(np.diff(edges) > longest_wait)
    return Silences(found - 1, np.stack([edges[found], edges[found + 1]], axis=1), step)
