"""A topic: one table's stamps, and a float64 row for each variable that is read from it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from operator import length_hint

import numpy as np

from stlc.runtime.grid import Grid, Survey, survey
from stlc.traces import timing
from stlc.traces.cells import Cells, Column
from stlc.traces.columns import Field
from stlc.traces.recordings import TopicTable
from stlc.traces.silences import shortest_silence
from stlc.traces.stamps import Clock
from stlc.traces.tables import Kind, Table, loosely

Places = Mapping[Field, int]  # each field's column


@dataclass(frozen=True, eq=False)
class Topic:
    name: str
    clock: Clock
    rows: Mapping[str, np.ndarray]  # by label. NaN where there is no value; 2-D where a batch's traces differ
    spacing: Survey

    @cached_property
    def times(self) -> np.ndarray:
        """Seconds since the log's start."""
        return self.clock.seconds()

    @cached_property
    def error(self) -> float:
        """By which the difference of two times may be off."""
        return self.clock.in_seconds(self.clock.error)

    @cached_property
    def grid(self) -> Grid:
        """Only for stamps that rise strictly."""
        clock = self.clock
        size = len(clock.stamps)
        if self.spacing.even:
            return Grid(size, clock.in_seconds(_mean_step(clock.stamps)), rounding=self.error)
        in_seconds = clock.unit == "s" and clock.stamps.dtype == float
        return Grid.uneven(clock.stamps if in_seconds else clock.elapsed(), self.error)


def read_topic(
    table: Table,
    places: Places,
    codes: dict[str, int],
    options: timing.TimeOptions,
    step: float = 0.0,
    earlier: Mapping[str, float] | None = None,
) -> Topic:
    """`codes` gains the texts that are new. Only a table with a `step` may have no time column.

    `earlier` has the values in the row before these, by label, if they go on with a live stream.
    """
    columns, time, date = _load(table, places, options.time, timeless=bool(step and places))
    if time is None:
        stamps, day = Cells(np.arange(length_hint(next(iter(columns.values())).raw)) * step), ""
    else:
        stamps, day = timing.read_stamps(time, date)
    size = len(stamps.values)
    kept = _kept_rows(stamps, options.sort)
    values = {}
    for field, cells in _convert(columns, codes, size).items():
        row = cells.values[..., field.index % cells.values.shape[-1]]
        if time is not None and stamps.empty is not None and stamps.empty.any():
            undated = stamps.empty & ~np.isnan(row)
            if undated.any():
                raise time.error("the time is missing", undated.argmax() % size)
        row = row[..., kept]
        if field.signal.hold and table.has_empty_cells:
            row = _held(
                row, None if cells.empty is None else cells.empty[kept], (earlier or {}).get(field.label)
            )
        values[field.label] = np.ascontiguousarray(row)

    logged = stamps.values[kept]
    if not len(logged):
        raise table.error("there are no samples")
    clock = timing.make_clock(logged, stamps, time, options.time_unit)
    spacing = spacing_of(clock)
    if not spacing.rising and (fault := timing.disorder(clock)):
        message, sample = fault
        raise table.error(message, np.arange(size)[kept][sample], time.position if time else None)
    if date is not None and clock.form == "numbers":
        timing.check_days(date, clock, kept)
    return Topic(table.name, replace(clock, day=day) if day else clock, values, spacing)


def _load(
    table: Table, places: Places, title: str | None, timeless: bool
) -> tuple[dict[Field, Column], Column | None, Column | None]:
    """The column of each field, and those of the time and of its date."""
    kinds: dict[int, Kind] = {position: field.signal.type for field, position in places.items()}
    time, date = timing.time_and_date(table, title, kinds)
    if time is not None:
        kinds[time] = "time"
    elif not timeless:
        raise timing.no_time_column(table)
    if date is not None:
        kinds[date] = "date"
    for field, position in places.items():
        if position == time and field.column == "T" != table.header[time]:
            raise table.error("no column `T`, other than the time")
        if field.signal.type == "text":  # numbers can be read from a text, but not its spelling from them
            kinds[position] = "text"
    columns = {position: Column(table, position, raw) for position, raw in zip(kinds, table.load(kinds))}
    found = {field: columns[position] for field, position in places.items()}
    for field, position in places.items():
        if isinstance(table, TopicTable) and kinds[position] == "text" != field.signal.type:
            (raw,) = table.load({position: field.signal.type})  # MDF has both a number and a text for a value
            found[field] = Column(table, position, raw)
    return found, None if time is None else columns[time], None if date is None else columns[date]


def _kept_rows(stamps: Cells, sort: bool) -> slice | np.ndarray:
    """Those with a stamp, in the order to use. The others are blank."""
    blank = stamps.empty is not None and stamps.empty.any()
    if not (blank or sort):
        return slice(None)
    kept = np.arange(len(stamps.values)) if stamps.empty is None else np.flatnonzero(~stamps.empty)
    return kept[np.argsort(stamps.values[kept], kind="stable")] if sort else kept


def _convert(columns: Mapping[Field, Column], codes: dict[str, int], size: int) -> dict[Field, Cells]:
    """Each field's column, with axes (batch, if any; samples; elements). An array's is converted once."""
    converted: dict[tuple[int, str], Cells] = {}
    found = {}
    for field, column in columns.items():
        key = column.position, field.signal.name
        if key not in converted:
            converted[key] = _cells(column, field, codes, size)
        found[field] = converted[key]
    return found


def _cells(column: Column, field: Field, codes: dict[str, int], size: int) -> Cells:
    match field.signal.type:
        case "text":
            cells = column.texts(codes)
        case "boolean":
            cells = column.truths()
        case _:
            cells = column.numbers()
    is_element = loosely(column.table.header[column.position]).endswith("]") and not field.whole.endswith("]")
    shape = (size,) if is_element else (size, *field.signal.shape)
    found = cells.values.shape
    if shape not in (found, found[1:]):
        raise column.error(f"has shape {found}, where {size} samples need {shape}, or a batch of those")
    batch = found[: -len(shape)]
    return Cells(cells.values.reshape(*batch, size, math.prod(shape[1:])), cells.empty)


def _held(row: np.ndarray, empty: np.ndarray | None, earlier: float | None) -> np.ndarray:
    """Each empty cell takes the last value before it. A logged NaN is a value."""
    empty = np.isnan(row) if empty is None else empty
    if not empty.any():
        return row
    if earlier is not None and row.ndim == 1 and empty[0]:
        row = np.append(earlier, row[1:])
    latest = np.maximum.accumulate(np.where(empty, 0, np.arange(empty.shape[-1])), axis=-1)
    return np.take_along_axis(row, latest, -1)


def _mean_step(stamps: np.ndarray) -> float:
    return (stamps[-1].item() - stamps[0].item()) / (len(stamps) - 1) if len(stamps) > 1 else 1.0


def spacing_of(clock: Clock) -> Survey:
    stamps = clock.stamps
    step = _mean_step(stamps)
    if not (math.isfinite(step) and math.isfinite(stamps[0])):
        return Survey(rising=False, even=False, steady=False)
    longest = shortest_silence(step / 2, step * (len(stamps) - 1))
    return survey(stamps, step, min(clock.error, step / 4), longest)
