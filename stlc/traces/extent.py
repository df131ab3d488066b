"""Where a log starts and ends. All instants are exact, in seconds.

That is at its first and last stamp, unless those stray: a logger stamps a row 0 before its clock is
set, repeats an old message as it starts, or gets a stamp from another clock.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from statistics import median_low

import numpy as np

from stlc.traces.silences import LONG, SHORT, median_step, shortest_silence
from stlc.traces.stamps import Clock

QUORUM = 5  # among this many topics, the majority says when the log runs
DAY = 86_400
DECADE = 3653 * DAY
FAR = 1000  # times the span of the other rows
ENOUGH_ROWS = 10  # to tell that one more lies apart from them


@dataclass(frozen=True)
class Outline:
    """All that is kept of a topic that no task reads."""

    first: Fraction
    second: Fraction  # of its different stamps, if there is more than one
    last_but_one: Fraction
    last: Fraction
    rows: int
    floats: bool  # whether its stamps are rounded
    step: float | None  # the median

    @classmethod
    def of(cls, clock: Clock, with_step: bool = True) -> Outline:
        stamps = clock.stamps
        second = min(int(stamps.searchsorted(stamps[0], "right")), len(stamps) - 1)
        last_but_one = max(int(stamps.searchsorted(stamps[-1])) - 1, 0)
        ends = [0, second, last_but_one, -1]
        step = None
        if with_step:
            inner = stamps[second : last_but_one + 1]  # so that a stray stamp does not count
            steps = np.diff(stamps[ends])
            step = median_step(inner) or min((float(each) for each in steps if each > 0), default=None)
        first, after, before, last = map(clock.instant, ends)
        return cls(
            first, after, before, last, len(stamps), stamps.dtype == float, step and clock.in_seconds(step)
        )

    @classmethod
    def evenly(cls, first: Fraction, last: Fraction, rows: int) -> Outline:
        """Of so many rows, taken to be evenly spread."""
        step = (last - first) / max(rows - 1, 1)
        return cls(
            first, first + step, last - step, last, rows, False, float(step) if rows > 1 and step else None
        )

    @property
    def steady(self) -> bool:
        """Whether it has three different stamps, and so a rate."""
        return self.second < self.last

    @property
    def starts_apart(self) -> bool:
        return not self.steady or self.second - self.first > SHORT * (self.step or 0)

    @property
    def ends_apart(self) -> bool:
        return not self.steady or self.last - self.last_but_one > SHORT * (self.step or 0)


def lone_extent(topic: Outline) -> tuple[Fraction, Fraction]:
    """With no other topic to go by, only a stamp that is absurdly far off is a stray, and not a silence."""
    if not topic.steady:
        return topic.first, topic.last

    def strays(gap: Fraction, rest: Fraction) -> bool:
        if gap > DECADE:
            return gap > LONG * rest
        return topic.rows > ENOUGH_ROWS and gap > DAY and gap > FAR * rest

    inner = topic.last_but_one - topic.second
    early = strays(topic.second - topic.first, inner or topic.last - topic.second)
    late = strays(topic.last - topic.last_but_one, inner or topic.second - topic.first)
    return topic.second if early else topic.first, topic.last_but_one if late else topic.last


def merged_extent(topics: Sequence[Outline]) -> tuple[Fraction, Fraction]:
    """A lone row may stray from the *body*: the time in which some topic runs at its rate."""
    steady = [topic for topic in topics if topic.steady]
    if not steady:
        return min(topic.first for topic in topics), max(topic.last for topic in topics)
    body_start = min(topic.second if topic.starts_apart else topic.first for topic in steady)
    body_end = max(topic.last_but_one if topic.ends_apart else topic.last for topic in steady)
    span = float(body_end - body_start)
    patience = min(shortest_silence(topic.step or 0.0, span) for topic in steady)  # makes no topic silent

    def stays(topic: Outline, stamp: Fraction, distance: Fraction) -> bool:
        alone = topic.first == topic.last
        return distance <= patience or not (alone or stamp == 0 or distance > span or len(steady) >= QUORUM)

    if len(steady) >= QUORUM:
        running = min(median_low(topic.first for topic in steady), *(topic.second for topic in steady))
        start = min([running, *(topic.first for topic in topics if running - topic.first <= patience / 2)])
    elif all(topic.starts_apart for topic in steady):  # then the whole log was silent
        start = min(first for first, _ in map(lone_extent, steady))
    else:
        early = ((topic, stamp) for topic in topics for stamp in (topic.first, topic.second))
        start = min(stamp for topic, stamp in early if stays(topic, stamp, body_start - stamp))
    if all(topic.ends_apart for topic in steady):
        return start, max(last for _, last in map(lone_extent, steady))
    late = ((topic, stamp) for topic in topics for stamp in (topic.last, topic.last_but_one))
    return start, max(stamp for topic, stamp in late if stays(topic, stamp, stamp - body_end))
