"""A trace as a mission needs it: time stamps, and one float64 row for each variable that it reads."""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import length_hint
from typing import Any
from unicodedata import normalize

import numpy as np

from stlc.errors import StlcError
from stlc.ir.expr import Expr
from stlc.ir.problem import Problem
from stlc.runtime.grid import Grid
from stlc.traces.cells import Cells, Column
from stlc.traces.columns import Field, fields, implied_step, listing, locate, time_column
from stlc.traces.stamps import TICKS, Clock, clock
from stlc.traces.tables import TIME_NAMES, Table, loosely, open_table, quoted

Places = dict[Expr, tuple[Field, int]]  # each variable's field, and its column in a table


@dataclass(frozen=True, eq=False)
class Trace:
    name: str
    clock: Clock
    grid: Grid
    rows: Mapping[Expr, np.ndarray]  # NaN where there is no value; 2-D where a batch's traces differ
    fields: Mapping[Expr, Field] = dataclasses.field(default_factory=dict)
    texts: Sequence[str] = ()  # what the values of a text signal stand for
    notes: Sequence[str] = ()  # what looks wrong, though it could be read

    def __getitem__(self, label: str) -> np.ndarray:
        """The row of an element, such as `x` or `p[0]`."""
        return {field.label: self.rows[leaf] for leaf, field in self.fields.items()}[label]

    @cached_property
    def times(self) -> np.ndarray:
        """Seconds since the first sample."""
        return self.clock.seconds()

    @property
    def batch(self) -> int | None:
        return next((len(row) for row in self.rows.values() if row.ndim > 1), None)

    def member(self, index: int) -> "Trace":
        rows = {leaf: row[index] if row.ndim > 1 else row for leaf, row in self.rows.items()}
        return replace(self, name=f"trace {index}", rows=rows)


def read_trace(
    problem: Problem,
    source: Any,
    needed: Iterable[Expr] | None = None,
    *,
    time: str | None = None,
    time_unit: str | None = None,
) -> Trace:
    """Read the `needed` variables, or every state, input and signal.

    `source` is a path, a mapping or a data frame, or a list of them: topics of one log, to merge.
    """
    if time_unit not in (None, *TICKS):
        raise StlcError(f"the time unit is one of {', '.join(TICKS)}, not {quoted(time_unit)}")
    known = fields(problem)
    wanted = known if needed is None else {leaf: known[leaf] for leaf in needed}
    names = [
        name for field in wanted.values() for name in (field.column, field.column.partition(".")[2]) if name
    ]
    sources = source if isinstance(source, list | tuple) else [source]
    tables = [open_table(each, [*([time] if time else TIME_NAMES), *names]) for each in sources]
    if not tables:
        raise StlcError("there is no trace to read")
    places: list[Places] = [{} for _ in tables]
    for leaf, field in wanted.items():
        owner, position = locate(tables, field)
        places[owner][leaf] = field, position
    codes = {normalize("NFC", text): code for code, text in enumerate(problem.texts)}
    topics = [
        _read(table, found, codes, time, time_unit, implied_step(problem, table, known))
        for table, found in zip(tables, places)
        if found or not wanted
    ]
    trace = topics[0] if len(topics) == 1 else _merge(topics)
    name = " + ".join(table.name for table in tables)
    if len({len(row) for row in trace.rows.values() if row.ndim > 1}) > 1:
        raise StlcError(f"{name}: the arrays hold batches of different sizes")
    notes = list(_doubts(problem, trace, codes, time_unit))
    return replace(trace, name=name, fields=wanted, texts=list(codes), notes=notes)


def _read(
    table: Table, places: Places, codes: dict[str, int], time: str | None, unit: str | None, dt: float
) -> Trace:
    columns, at = _columns(table, places, time, timeless=bool(dt and places))
    stamps = (
        Cells(np.arange(length_hint(columns[min(columns)].raw)) * dt) if at is None else columns[at].stamps()
    )
    if stamps.values.ndim != 1:
        advice = "pass a list of traces instead"
        raise table.error(f"the time has one axis, which a batch's traces share; {advice}", column=at)
    size, converted, rows = len(stamps.values), {}, {}
    blank = stamps.empty if stamps.empty is not None and stamps.empty.any() else None
    kept = slice(None) if blank is None else np.flatnonzero(~blank)
    for leaf, (field, position) in places.items():
        if (key := (position, field.signal)) not in converted:
            converted[key] = _values(columns[position], field, codes, size)
        cells = converted[key]
        row = cells.values[..., field.index % cells.values.shape[-1]]
        if blank is not None and (undated := blank & ~np.isnan(row)).any():
            raise table.error("the time is missing", undated.argmax() % size, at)
        rows[leaf] = np.ascontiguousarray((_held(row, cells.empty) if field.signal.hold else row)[..., kept])
    if not len(logged := stamps.values[kept]):
        raise table.error("there are no samples")
    times = clock(logged, stamps.form, unit)
    grid = times.grid(lambda message, sample: table.error(message, np.arange(size)[kept][sample], at))
    return Trace(table.name, times, grid, rows)


def _columns(
    table: Table, places: Places, time: str | None, timeless: bool
) -> tuple[dict[int, Column], int | None]:
    """The columns by their position, and which is the time. Only a `timeless` table may have none."""
    kinds: dict[int, str] = {position: field.signal.type for field, position in places.values()}
    if (at := time_column(table, time, kinds)) is not None:
        kinds[at] = "time"
    elif not timeless:
        advice = "rename it, or for `check` name one with --time"
        raise table.error(f"no column `t`, `time` or `timestamp`: {advice}; {listing(table.header)}")
    for field, position in places.values():
        if position == at and field.column == "T" != table.header[at]:
            raise table.error("no column `T`, other than the time")
        if field.signal.type == "text":  # numbers can be read from a text, but not its spelling from them
            kinds[position] = "text"
    return {position: Column(table, position, raw) for position, raw in zip(kinds, table.load(kinds))}, at


def _values(column: Column, field: Field, codes: dict[str, int], size: int) -> Cells:
    """With axes (batch, if any; samples; elements)."""
    kind = field.signal.type
    cells = (
        column.texts(codes) if kind == "text" else column.truths() if kind == "boolean" else column.numbers()
    )
    whole = not loosely(column.table.header[column.position]).endswith("]") or field.whole.endswith("]")
    shape, found = (size, *(field.signal.shape if whole else ())), cells.values.shape
    if shape not in (found, found[1:]):
        raise column.error(f"has shape {found}, where {size} samples need {shape}, or a batch of those")
    return Cells(cells.values.reshape(*found[: -len(shape)], size, math.prod(shape[1:])), cells.empty)


def _held(row: np.ndarray, empty: np.ndarray | None) -> np.ndarray:
    """Each empty cell takes the last value before it. A logged NaN is a value."""
    empty = np.isnan(row) if empty is None else empty
    latest = np.maximum.accumulate(np.where(empty, 0, np.arange(empty.shape[-1])), axis=-1)
    return np.take_along_axis(row, latest, -1)


def _merge(topics: Sequence[Trace]) -> Trace:
    """Every topic's stamps. A topic keeps its values until its next row, and has none before its first."""
    clocks, name = [topic.clock for topic in topics], " + ".join(topic.name for topic in topics)
    if len(forms := sorted({each.form for each in clocks})) > 1:
        raise StlcError(f"{name}: the topics' times cannot be compared: they are {' and '.join(forms)}")
    error, stamps = max(each.error for each in clocks), np.unique(np.concatenate([c.stamps for c in clocks]))
    stamps = stamps[np.append(np.diff(stamps) > error, True)]
    rows: dict[Expr, np.ndarray] = {}
    for topic in topics:
        latest = np.searchsorted(topic.clock.stamps, stamps, "right") - 1
        rows |= {leaf: np.where(latest < 0, np.nan, row[..., latest]) for leaf, row in topic.rows.items()}
    merged = replace(clocks[0], stamps=stamps, error=error)
    return Trace(name, merged, merged.grid(lambda message, _: StlcError(f"{name}: {message}")), rows)


def _doubts(problem: Problem, trace: Trace, codes: Mapping[str, int], unit: str | None) -> Iterable[str]:
    if unit is None and trace.clock.ticks == 1 and trace.clock.stamps[0] > 1e11:
        yield "the time stamps are too large for seconds since 1970; is --time-unit needed?"
    expected = {loosely(text).rstrip("."): text for text in problem.texts}
    for text in list(codes)[len(problem.texts) :]:
        if (near := expected.get(loosely(text).rstrip("."))) is not None:
            yield f"the trace has the text {quoted(text)}, which is not equal to the spec's {quoted(near)}"
