"""The rows that a stream keeps, in arrays that the circuit reads, and as a log for `check`'s semantics."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stlc.ir.problem import Problem
from stlc.traces.columns import Field, by_own_name, fields, is_trajectory, locate
from stlc.traces.log import Log
from stlc.traces.reading import log_of, text_codes
from stlc.traces.silences import LONG, median_step, silences_by
from stlc.traces.stamps import Clock, rounding
from stlc.traces.tables import Table
from stlc.traces.timing import TimeOptions
from stlc.traces.topics import Topic, read_topic, spacing_of


class Memory:
    """It holds the stream's head and then its tail. Until rows are dropped, the head is all there is."""

    def __init__(self, problem: Problem, wanted: Sequence[Field], timing: TimeOptions) -> None:
        self._problem, self._timing = problem, timing
        self.wanted = wanted
        self.codes = text_codes(problem)
        self.columns: dict[Field, str] = {}  # the title that each field was last found under
        self.notes: dict[str, None] = {}
        self.name = ""
        self.clock = Clock(np.empty(0))  # the first rows', which says what all stamps stand for
        self.precision: np.dtype = np.dtype(float)  # the type in which float stamps came
        self.stamps = np.empty(0)
        self.times = np.empty(0)  # written by the circuit
        self.rows = np.empty((len(wanted), 0))
        self.size = 0
        self.head = 0
        self.dropped = 0
        self._step: float | None = None  # the median, fixed when rows are first dropped

    def read(self, table: Table) -> Topic:
        """More rows, as `check` reads a table. They are not yet kept."""
        wanted, notes = self.wanted, list(table.notes)
        if is_trajectory(table, self._problem, fields(self._problem).values()):
            wanted = list(map(by_own_name, wanted))
        places = {field: locate([table], field, notes)[1] for field in wanted}
        latest = {field.label: row[self.size - 1] for field, row in zip(wanted, self.rows) if self.size}
        topic = read_topic(table, places, self.codes, self._timing, earlier=latest)
        if any(row.ndim > 1 for row in topic.rows.values()):
            raise table.error("a stream is one trace, not a batch")
        if self.size:
            self._check_follows(table, topic.clock)
        else:
            self.name, self.clock = table.name, topic.clock
            self.stamps = self.stamps.astype(topic.clock.stamps.dtype)
            self._timing = replace(self._timing, time_unit=topic.clock.unit)
        if topic.clock.error > rounding(topic.clock.stamps):
            self.precision = np.dtype(np.float32)
        self.columns = {field: table.header[place] for field, place in zip(self.wanted, places.values())}
        self.notes |= dict.fromkeys(notes)
        return topic

    def _check_follows(self, table: Table, clock: Clock) -> None:
        so_far = replace(self.clock, stamps=self.stamps[: self.size])
        if (clock.form, clock.day) != (so_far.form, so_far.day):
            raise table.error(
                f"the times were {so_far.day or so_far.form}, and are now {clock.day or clock.form}", 0
            )
        if clock.stamps[0] < so_far.stamps[-1]:
            raise table.error(f"time must rise, but {clock.logged(0)} comes after {so_far.logged(-1)}", 0)

    def write(self, stamps: np.ndarray, rows: Sequence[np.ndarray]) -> int:
        """Put rows after the last, as many as there is room for. Returns the size that they would make."""
        count = min(len(stamps), len(self.stamps) - self.size)
        self.stamps[self.size : self.size + count] = stamps[:count]
        for row, values in zip(self.rows, rows):
            row[self.size : self.size + count] = values[:count]
        return self.size + count

    def move(self, dropped: range, capacity: int, kind: Any = None) -> None:
        """Drop some rows, make room for so many in all, and keep the stamps as another `kind` of number."""
        if dropped:
            self._step, self.head = self.step, dropped.start
            self.dropped += len(dropped)
        kept = self.size - len(dropped)

        def moved(old: np.ndarray, kind: Any) -> np.ndarray:
            same = old.shape[-1] == capacity and old.dtype == kind
            new = old if same else np.zeros((*old.shape[:-1], capacity), kind)
            new[..., : dropped.start] = old[..., : dropped.start]
            new[..., dropped.start : kept] = old[..., dropped.stop : self.size]
            return new

        self.stamps = moved(self.stamps, kind or self.stamps.dtype)
        self.times, self.rows = moved(self.times, float), moved(self.rows, float)
        self.size = kept

    @property
    def step(self) -> float:
        """The median step, or 0 while there is one stamp."""
        return self._step or median_step(self.times[: self.size]) or 0.0

    @property
    def error(self) -> float:
        """By which the difference of two times may be off."""
        return self.clock.in_seconds(self.kept_clock().error)

    def kept_clock(self) -> Clock:
        if not self.size:
            return self.clock
        stamps = self.stamps[: self.size]
        ends = np.r_[stamps[:1], stamps[-2:]] if self.size > 2 else stamps
        return replace(
            self.clock,
            stamps=stamps,
            error=rounding(ends.astype(self.precision)) if stamps.dtype == float else 0.0,
        )

    def log(self) -> Log:
        """It shares this memory, and so lasts until rows move."""
        clock = self.kept_clock()
        rows: Mapping[str, np.ndarray] = {
            field.label: row[: self.size] for field, row in zip(self.wanted, self.rows)
        }
        log = log_of(self._problem, Topic(self.name, clock, rows, spacing_of(clock)), self.wanted, self.codes)
        log = replace(log, rows=self.size + self.dropped, notes=[*self.notes, *log.notes])
        return self._with_silences(log, None) if self.dropped else log

    def lasting(self, log: Log) -> Log | None:
        """The log with only the silences that a log of any length has. None if that is no different."""
        silences = log.silences(log.topics[0])
        if not silences or np.diff(silences.spans).min() > LONG * silences.step * (1 + 1e-6):
            return None
        return self._with_silences(log, np.inf)

    def _with_silences(self, log: Log, span: float | None) -> Log:
        """Those of a log that lasts for `span`. The wait from the head to the tail is none."""
        topic = log.topics[0]
        found = silences_by(self.step, topic.times, log.duration, topic.error, span)
        real = (found.after != self.head - 1) | (not self.dropped)
        found = replace(found, after=found.after[real], spans=found.spans[real])
        return replace(log, _silences={topic: found if real.any() else None})
