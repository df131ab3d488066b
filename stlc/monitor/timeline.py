"""The samples that a clause is judged on.

They are the rows of its task's topics, each topic keeping its values until its next row. Samples are
added at the log's start, within silences, where the silent signals are NaN, and at the starts of
windows that see a held value.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from stlc.ir.expr import TIME, Expr
from stlc.ir.formula import Formula, Temporal, Window
from stlc.monitor.rewriting import View, operands
from stlc.runtime.grid import Grid
from stlc.traces.log import Log
from stlc.traces.reading import Trace
from stlc.traces.silences import Silences
from stlc.traces.stamps import Clock
from stlc.traces.topics import Topic

FILL = 20_000  # a topic's silences get this many samples, or as many as it has rows, at most


@dataclass(frozen=True, eq=False)
class ViewedGrid(Grid):
    masks: Mapping[int | None, np.ndarray] = field(default_factory=dict)  # the samples that each view sees

    def empty(self, window: Window) -> np.ndarray:
        return (
            self.lacks(window, self.masks[window.key]) if isinstance(window, View) else super().empty(window)
        )


@dataclass(frozen=True, eq=False)
class Timeline:
    log: Log
    topics: Sequence[Topic]
    clock: Clock
    grid: Grid
    # Where each topic's rows stand among the samples. Empty if the samples are one topic's rows.
    places: Mapping[Topic, np.ndarray] = field(default_factory=dict)
    _rows: dict[tuple[str, int], np.ndarray] = field(default_factory=dict)
    _latest: dict[Topic, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(
        cls, log: Log, topics: Sequence[Topic], sampled: Collection[Topic], held: Collection[Topic]
    ) -> Timeline:
        """Of the `held` topics only `hold` signals are read, and of the `sampled` ones others too."""
        added = [np.zeros(1)]
        for topic in topics:
            if (topic in sampled or topic in held) and (silences := log.silences(topic)):
                added.append(_fill(log, topic, silences, at_start_only=topic in held))
        first = topics[0]
        alone = len(topics) == 1 and first.spacing.rising and first.clock.starts_log
        if alone and not any(map(len, added[1:])):
            overhang = log.duration - float(first.clock.seconds(slice(-1, None))[0])
            grid = replace(first.grid, overhang=overhang) if overhang else first.grid
            return cls(log, topics, first.clock, grid)
        error = _error(log, topics)
        times, places = interleave([topic.times for topic in topics], added, error)
        return cls(log, topics, Clock(times), _grid(log, times, error), dict(zip(topics, places)))

    @cached_property
    def times(self) -> np.ndarray:
        return self.clock.stamps if self.places else self.topics[0].times

    @cached_property
    def logged(self) -> np.ndarray:
        """Which samples are rows of the log."""
        return self._rows_of(self.topics)

    @property
    def masks(self) -> Mapping[int | None, np.ndarray]:
        return self.grid.masks if isinstance(self.grid, ViewedGrid) else {}

    def with_starts(self, formula: Formula, everywhere: bool = False) -> Timeline:
        """With samples where the formula's views start, as it is evaluated at time 0, or `everywhere`."""
        starts = _starts(formula, self.times, everywhere, self.log.duration)
        error = _error(self.log, self.topics)
        times, (own, *added) = interleave([self.times], list(starts.values()), error)
        masks = {}
        for key, places in [(None, own), *zip(starts, added)]:
            masks[key] = np.zeros(len(times), bool)
            masks[key][own] = masks[key][places] = True
        grid = _grid(self.log, times, error)
        viewed = ViewedGrid(
            grid.size, grid.step, grid.stamps, grid.rounding, overhang=grid.overhang, masks=masks
        )
        rows = {topic: own[places] for topic, places in self.places.items()} or {self.topics[0]: own}
        return Timeline(self.log, self.topics, Clock(times), viewed, rows)

    def trace(self, leaves: Iterable[Expr], labels: Mapping[Expr, str]) -> Trace:
        """With a row for each of these variables: recorded ones, and those of `rewriting`."""
        rows = {}
        for leaf in leaves:
            if leaf is TIME:
                rows[leaf] = self.times
            elif leaf in labels:
                rows[leaf] = self.row(labels[leaf])
            elif leaf.kind == "visible":
                rows[leaf] = np.where(self.masks[leaf.data[1]], math.inf, -math.inf)
            elif leaf.kind == "rows of":
                owners = {self.log.owners[labels[each]] for each in leaf.data[1]}
                rows[leaf] = self._rows_of(owners or self.topics).astype(float)
            elif leaf.kind == "earlier":
                earlier = leaf.data[1]
                if earlier.leaf is TIME:
                    rows[leaf] = self._earlier_times(earlier.samples)
                else:
                    rows[leaf] = self.row(labels[earlier.leaf], earlier.samples)
        return Trace(self.log.name, self.clock, self.grid, rows)

    def row(self, label: str, back: int = 0) -> np.ndarray:
        """A variable at every sample, or its value so many of its own rows `back`."""
        topic = self.log.owners[label]
        row = topic.rows[label]
        if not self.places:
            if not back:
                return row
            first = np.repeat(row[..., :1], min(back, row.shape[-1]), axis=-1)
            return np.concatenate([first, row[..., :-back]], axis=-1)
        if (label, back) not in self._rows:
            self._rows[label, back] = self._gather(topic, label, back)
        return self._rows[label, back]

    def silence(self, label: str, sample: int) -> Sequence[float] | None:
        """The start and end of the silence that a variable is in at a sample."""
        topic = self.log.owners[label]
        silences = self.log.silences(topic)
        if not (self.places and silences and self._silent(topic, label)[sample]):
            return None
        return silences.spans[silences.after.searchsorted(self.latest(topic)[sample])].tolist()

    def stamp(self, sample: int) -> float | str:
        """To look for in the log: that of the sample's row, or of the row that it holds values from."""
        if not self.places:
            return self.clock.logged(sample)
        rows = {topic: max(int(self.latest(topic)[sample]), 0) for topic in self.topics}
        nearest = min(rows, key=lambda topic: abs(self.places[topic][rows[topic]] - sample))
        return nearest.clock.logged(rows[nearest])

    def stretches(self, samples: np.ndarray) -> np.ndarray:
        """From rows of a first and a last sample, to their times and then that of the log's next sample."""
        times = self.clock.seconds(samples)
        if not self.places:
            following = np.minimum(samples[:, 1] + 1, self.grid.size - 1)
            return np.column_stack(
                [times, np.where(following > samples[:, 1], self.clock.seconds(following), np.inf)]
            )
        own = np.append(self.times[self.masks.get(None, slice(None))], np.inf)
        return np.column_stack([times, own[own.searchsorted(times[:, 1], "right")]])

    def latest(self, topic: Topic) -> np.ndarray:
        """For each sample, the topic's last row so far, or -1."""
        if topic not in self._latest:
            is_row = np.zeros(self.grid.size, bool)
            is_row[self.places[topic]] = True
            self._latest[topic] = np.cumsum(is_row) - 1
        return self._latest[topic]

    def _rows_of(self, topics: Iterable[Topic]) -> np.ndarray:
        found = np.full(self.grid.size, not self.places)
        for topic in topics if self.places else ():
            found[self.places[topic]] = True
        return found

    def _gather(self, topic: Topic, label: str, back: int) -> np.ndarray:
        rows = self.latest(topic)
        if back and self.masks and self.log.fields[label].signal.hold:
            rows = np.where(self.masks[None], rows - back, rows)  # at a window's start, nothing has changed
        elif back:
            rows = rows - back
        # A topic's first row also stands for the short wait before it.
        found = topic.rows[label].take(rows, axis=-1, mode="clip")
        if self.log.silences(topic):
            found[..., self._silent(topic, label)] = math.nan
        return found

    def _silent(self, topic: Topic, label: str) -> np.ndarray:
        silences = self.log.silences(topic)
        assert silences is not None
        after = silences.after
        if self.log.fields[label].signal.hold:
            after = after[after < 0]
        latest = self.latest(topic)
        begins = np.full(
            len(topic.times) + 1, math.inf
        )  # by row. The last entry is for -1, before the first.
        begins[after] = np.where(after < 0, -math.inf, topic.times[after] + _error(self.log, self.topics))
        return self.times > begins[latest]

    def _earlier_times(self, back: int) -> np.ndarray:
        """Of the task's own rows, so that `t - prev(t)` measures a drop-out."""
        own = self.times[self.logged]
        found = self.times.copy()
        found[self.logged] = own.take(np.arange(len(own)) - back, mode="clip")
        filled = ~self.logged & self.masks.get(None, True)
        filled[0] = False
        found[filled] = math.nan
        return found


def interleave(
    rows: Sequence[np.ndarray], moments: Sequence[np.ndarray], error: float
) -> tuple[np.ndarray, list[np.ndarray]]:
    """One rising axis for several, and the places on it of each of `rows` and then of `moments`.

    Times within `error` are one stamp. Each of `rows` is in order, and those of its rows that share a
    stamp stay separate samples, the k-th beside the other topics' k-th. Equal `moments` are one sample.
    """
    together = np.concatenate([*rows, *moments])
    order = np.argsort(together, kind="stable")
    ordered = together[order]
    is_new = np.append(True, np.diff(ordered) > error)
    stamp_of = np.empty(len(together), np.int64)
    stamp_of[order] = np.cumsum(is_new) - 1
    parts = np.split(stamp_of, np.cumsum([len(each) for each in (*rows, *moments)])[:-1])
    stamps = ordered[is_new]
    if not any((part[1:] == part[:-1]).any() for part in parts[: len(rows)]):
        return stamps, parts

    ranks = [_ranks(part) for part in parts[: len(rows)]]
    samples = np.ones(len(stamps), np.int64)  # at each stamp
    for part, rank in zip(parts, ranks):
        np.maximum.at(samples, part, rank + 1)
    firsts = np.cumsum(samples) - samples
    places = [firsts[part] + rank for part, rank in zip(parts, ranks)]
    return stamps.repeat(samples), places + [firsts[part] for part in parts[len(rows) :]]


def _ranks(rising: np.ndarray) -> np.ndarray:
    """For each value, how many equal ones stand before it."""
    index = np.arange(len(rising))
    is_first = np.append(True, rising[1:] != rising[:-1])
    return index - np.maximum.accumulate(index * is_first)


def _error(log: Log, topics: Sequence[Topic]) -> float:
    return max(2 * math.ulp(log.duration), *(topic.error for topic in topics))


def _grid(log: Log, times: np.ndarray, error: float) -> Grid:
    """Samples that share a stamp are moved apart by rounding, so that a window keeps to their order."""
    overhang = log.duration - times[-1]
    if (times[1:] == times[:-1]).any():
        ranks = _ranks(times)
        distinct = Grid.uneven(times[ranks == 0], error)
        moved = times + 2 * ranks * np.spacing(np.maximum(times, log.duration or 1.0))
        rounding = distinct.rounding + 2 * ranks.max() * math.ulp(log.duration or 1.0)
        return Grid(len(times), distinct.step, np.maximum.accumulate(moved), rounding, overhang=overhang)
    return replace(Grid.uneven(times, error), overhang=overhang)


def _fill(log: Log, topic: Topic, silences: Silences, at_start_only: bool) -> np.ndarray:
    """Times within the silences: just inside both ends, and where the topic's rows would have been."""
    spans = silences.spans[silences.after < 0] if at_start_only else silences.spans
    if not len(spans):
        return np.empty(0)
    starts, ends = spans.T
    lengths = ends - starts
    step = max(silences.step, lengths.sum() / max(FILL, len(topic.times)))
    counts = np.maximum(np.ceil(lengths / step - 0.5).astype(int) - 1, 0)
    silence = np.repeat(np.arange(len(spans)), counts)
    within = starts[silence] + (_ranks(silence) + 1) * step if len(silence) else np.empty(0)
    # Farther inside than a window's edge may be off by rounding.
    inset = np.minimum(max(1e-6 * step, 4e-9 * log.duration + 4 * topic.error), lengths / 4)
    return np.concatenate([starts + inset, within, ends - inset, ends[ends == log.duration]])


def _starts(root: Formula, times: np.ndarray, everywhere: bool, end: float) -> dict[int, np.ndarray]:
    """By view, the added samples that it sees. Each view passes its own on to the views inside it."""
    # For each formula: whether it is evaluated at all of `times`, and under which views.
    broadly = {root: everywhere}
    under: dict[Formula, set[int]] = {root: set()}
    starts: dict[int, np.ndarray] = {}
    for formula in _parents_first(root):
        views, wide = under[formula], broadly[formula]
        if isinstance(formula, Temporal) and isinstance(view := formula.window, View):
            added = np.concatenate([np.empty(0), *(starts[key] for key in views)])
            delay = -view.end if view.past else view.start
            seen = [added] if view.start == 0 else []  # its window holds the sample that it is evaluated at
            if view.held and delay:
                shifted = np.concatenate([times if wide else times[:1], added]) + delay
                seen.append(shifted[(shifted >= 0) & (shifted <= end)])
            starts[view.key] = np.concatenate([starts.get(view.key, np.empty(0)), *seen])
            views, wide = {view.key}, True
        for part in operands(formula):
            under[part] = under.get(part, set()) | views
            broadly[part] = broadly.get(part, False) or wide
    return starts


def _parents_first(root: Formula) -> list[Formula]:
    order: dict[Formula, None] = {}

    def visit(formula: Formula) -> None:
        if formula not in order:
            for part in operands(formula):
                visit(part)
            order[formula] = None

    visit(root)
    return list(reversed(order))
