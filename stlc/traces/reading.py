"""Reading what a mission needs of a log: one source, or several that are its topics."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any
from unicodedata import normalize

import numpy as np

from stlc.errors import StlcError
from stlc.ir.expr import Expr
from stlc.ir.problem import Problem
from stlc.runtime.grid import Grid
from stlc.traces.columns import Field, by_own_name, fields, is_trajectory, locate, log_name, possible_titles
from stlc.traces.extent import DAY, Outline, lone_extent, merged_extent
from stlc.traces.log import Log
from stlc.traces.recordings import TIME, TopicTable
from stlc.traces.sources import open_tables
from stlc.traces.stamps import Clock, digits
from stlc.traces.tables import Table, loosely, quoted
from stlc.traces.timing import TimeOptions
from stlc.traces.topics import Topic, read_topic

TOO_LATE = 1e11  # seconds since 1970: the year 5138


def read_log(
    problem: Problem, source: Any, needed: Iterable[Expr], every_topic: bool = False, **options: Any
) -> Log:
    """Read the `needed` variables. The options are those of `TimeOptions`.

    `source` is a path, a mapping or a data frame, or a list of them: the topics of one log. Topics
    that hold nothing that is needed are dropped, unless the stamps of `every_topic` are wanted.
    """
    timing = TimeOptions(**options)
    known = fields(problem)
    wanted = [known[leaf] for leaf in dict.fromkeys(needed)]
    titles = possible_titles(wanted)
    merged = isinstance(source, list | tuple)
    with ExitStack() as stack:
        sources = source if merged else [source]
        tables = [table for each in sources for table in open_tables(each, titles, timing.time, stack)]
        if not tables:
            raise StlcError("there is no trace to read")
        if tables[0].is_sheet and not merged:
            tables = [_only_sheet(tables, wanted)]
        return _read_tables(problem, tables, known.values(), wanted, every_topic, timing)


def _only_sheet(sheets: Sequence[Table], wanted: Sequence[Field]) -> Table:
    """The one that the signals are in. Another sheet may be another run, which must not lengthen this one."""
    owners = sorted({locate(sheets, field, [])[0] for field in wanted}) or [0]
    if len(owners) > 1:
        titles = " and ".join(quoted(sheets[owner].topic) for owner in owners)
        advice = "if they are topics of one log, give --merge"
        raise StlcError(f"{sheets[0].source}: the signals are in the sheets {titles}; {advice}")
    return sheets[owners[0]]


def _read_tables(
    problem: Problem,
    tables: Sequence[Table],
    known: Collection[Field],
    wanted: Sequence[Field],
    every_topic: bool,
    timing: TimeOptions,
) -> Log:
    if is_trajectory(tables[0], problem, known):
        wanted = list(map(by_own_name, wanted))
    notes = [note for table in tables for note in table.notes]
    places: list[dict[Field, int]] = [{} for _ in tables]
    for field in wanted:
        owner, position = locate(tables, field, notes)
        places[owner][field] = position
    for table, found in zip(tables, places):
        if isinstance(table, TopicTable):
            notes += _unused_options(table, timing)
            if found or every_topic or len(tables) == 1:
                table.expect(set(found.values()))

    codes = text_codes(problem)
    name = log_name(tables)
    if len(tables) == 1:
        step = _implied_step(problem, tables[0], known)
        placed = _place_one(read_topic(tables[0], places[0], codes, timing, step))
    else:
        placed = _place_many(name, tables, places, codes, timing, every_topic)
    return _assembled(problem, name, placed, wanted, codes, notes)


def log_of(problem: Problem, topic: Topic, wanted: Sequence[Field], codes: Mapping[str, int]) -> Log:
    """Of one topic that has been read."""
    return _assembled(problem, topic.name, _place_one(topic), wanted, codes, [])


def text_codes(problem: Problem) -> dict[str, int]:
    """Those of the spec. Reading adds the log's other texts."""
    return {normalize("NFC", text): code for code, text in enumerate(problem.texts)}


def _assembled(
    problem: Problem,
    name: str,
    placed: _Placed,
    wanted: Sequence[Field],
    codes: Mapping[str, int],
    notes: list[str],
) -> Log:
    if len({len(row) for topic in placed.topics for row in topic.rows.values() if row.ndim > 1}) > 1:
        raise StlcError(f"{name}: the arrays hold batches of different sizes")
    notes = list(dict.fromkeys([*notes, *placed.notes, *_doubts(problem, placed.topics, codes)]))
    labelled = {field.label: field for field in wanted}
    return Log(name, placed.topics, labelled, list(codes), notes, placed.rows, placed.duration, placed.steps)


@dataclass(frozen=True, eq=False)
class Trace:
    """Variables that are sampled together."""

    name: str
    clock: Clock
    grid: Grid
    rows: Mapping[Expr, np.ndarray]  # NaN where there is no value; 2-D where a batch's traces differ
    notes: Sequence[str] = ()

    @cached_property
    def times(self) -> np.ndarray:
        """Seconds since the log's start."""
        return self.clock.seconds()

    @property
    def batch(self) -> int | None:
        return next((len(row) for row in self.rows.values() if row.ndim > 1), None)


def read_trace(problem: Problem, source: Any, needed: Iterable[Expr], **options: Any) -> Trace:
    """One source's rows as they are, with no regard to silences."""
    if isinstance(source, list | tuple):
        raise StlcError("this takes one trace, not a list")
    known = fields(problem)
    labels = {leaf: known[leaf].label for leaf in needed}
    log = read_log(problem, source, labels, **options)
    topic = log.only_topic()
    rows = {leaf: topic.rows[label] for leaf, label in labels.items()}
    grid = Grid.uneven(topic.times, topic.error)
    return Trace(log.name, topic.clock, grid, rows, log.notes)


@dataclass(frozen=True)
class _Placed:
    """Topics whose times count from their log's start."""

    topics: Sequence[Topic]
    rows: int
    duration: float
    steps: Sequence[float] = ()
    notes: Sequence[str] = ()


def _place_one(topic: Topic) -> _Placed:
    clock = topic.clock
    rows = len(clock.stamps)
    duration = float(clock.seconds(slice(-1, None))[0])
    if duration <= DAY or topic.spacing.steady:  # too short or too regular for a stray stamp
        return _Placed([topic], rows, duration)
    outline = Outline.of(clock, with_step=False)
    extent = lone_extent(outline)
    if extent == (outline.first, outline.last):
        return _Placed([topic], rows, duration)
    return _place([topic], [outline], *extent)


def _place_many(
    name: str,
    tables: Sequence[Table],
    places: Sequence[Mapping[Field, int]],
    codes: dict[str, int],
    timing: TimeOptions,
    every_topic: bool,
) -> _Placed:
    """Topics are read one by one, and only an outline is kept of those that hold no needed column."""
    topics, outlines, forms, notes = [], [], set(), []
    in_order = replace(timing, sort=True)
    for table, found in zip(tables, places):
        try:
            if isinstance(table, TopicTable):
                if found or (every_topic and table.rows):
                    topics.append(read_topic(table, found, codes, timing if found else in_order))
                if table.rows:
                    outlines.append(table.outline())
                    forms.add("numbers")
                continue
            topic = read_topic(table, found, codes, timing if found else in_order)
        except StlcError as error:
            if found:
                raise
            notes.append(f"a topic that no task reads has no say in the log's start and end: {error}")
            continue
        outlines.append(Outline.of(topic.clock))
        forms.add(f"times on {quoted(topic.clock.day)}" if topic.clock.day else topic.clock.form)
        if found or every_topic:
            topics.append(topic)
    if not topics:
        raise StlcError(f"{name}: no topic has time stamps")
    if len(forms) > 1:
        raise StlcError(
            f"{name}: the topics' times cannot be compared: they are {' and '.join(sorted(forms))}"
        )
    placed = _place(topics, outlines, *merged_extent(outlines))
    steps = [outline.step for outline in outlines if outline.step] or [0.0]
    return replace(placed, steps=steps, notes=[*notes, *placed.notes])


def _place(topics: Sequence[Topic], outlines: Sequence[Outline], start: Fraction, end: Fraction) -> _Placed:
    duration = float(end - start)
    error = 0.0
    if any(
        outline.floats for outline in outlines
    ):  # all are then rounded alike, so that equal stamps stay so
        error = 2 * math.ulp(max(abs(start), abs(end)))
        duration = round(duration, digits(error)) if start else duration
    placed, notes = [], []
    for topic in topics:
        clock = topic.clock
        where = f" in {topic.name}" if len(topics) > 1 else ""
        if clock.instant(0) < start:
            notes.append(
                f"the stamp {clock.logged(0)}{where} lies before the log, so its row counts at t = 0"
            )
        if clock.instant(-1) > end:
            notes.append(f"the stamp {clock.logged(-1)}{where} lies after the log, and does not extend it")
        placed.append(replace(topic, clock=clock.starting(start, error)))
    return _Placed(placed, sum(outline.rows for outline in outlines), duration, notes=notes)


def _unused_options(table: TopicTable, timing: TimeOptions) -> Iterator[str]:
    """They may be meant for other logs in the same run."""
    if timing.time_unit not in (None, table.time_unit) or (timing.time and timing.time != table.header[TIME]):
        yield "this format has stamps of its own, so --time and --time-unit do not apply"


def _implied_step(problem: Problem, table: Table, known: Iterable[Field]) -> float:
    """A mapping of nothing but a mission's own variables needs no time stamps. Zero for any other table."""
    if not (table.is_mapping and problem.dt):
        return 0.0
    own = {name for field in known for name in (field.whole, field.column)}
    return problem.dt if own.issuperset(table.header) else 0.0


def _doubts(problem: Problem, topics: Sequence[Topic], codes: Mapping[str, int]) -> Iterator[str]:
    clocks = [topic.clock for topic in topics if topic.clock.basis == "assumed"]
    if any(clock.stamps[(len(clock.stamps) - 1) // 2] > TOO_LATE for clock in clocks):
        yield "the time stamps are too large for seconds since 1970; is --time-unit needed?"
    expected = {loosely(text).rstrip("."): text for text in problem.texts}
    for text in list(codes)[len(problem.texts) :]:
        if (near := expected.get(loosely(text).rstrip("."))) is not None:
            yield f"the trace has the text {quoted(text)}, which is not equal to the spec's {quoted(near)}"
