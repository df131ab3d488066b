"""A table's time: which columns hold it, in which unit, and that it does not run backwards."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from stlc.errors import StlcError
from stlc.traces.cells import Cells, Column
from stlc.traces.recordings import TIME, TopicTable
from stlc.traces.stamps import DAY, Clock, rounding
from stlc.traces.tables import Table, listing, quoted
from stlc.traces.units import UNITS, date_columns, split_title, time_columns, unit_named, unit_of_epoch


@dataclass(frozen=True)
class TimeOptions:
    time: str | None = None  # the column's title
    time_unit: str | None = None  # overrides what the log says
    sort: bool = False  # put the rows in the order of their stamps

    def __post_init__(self) -> None:
        if self.time_unit not in (None, *UNITS):
            raise StlcError(f"the time unit is one of {', '.join(UNITS)}, not {quoted(self.time_unit)}")


def time_and_date(table: Table, name: str | None, taken: Collection[int]) -> tuple[int | None, int | None]:
    """The positions of the time column, and of the one that may hold its days."""
    if isinstance(table, TopicTable):
        return TIME, None
    time = _time_column(table, name, taken)
    return time, None if time is None else _date_column(table, time)


def _time_column(table: Table, name: str | None, taken: Collection[int]) -> int | None:
    """The column with that name, or else the one whose title says so. `taken` are those that signals read."""
    if name is not None:
        position = table.find(name)
        if position is None:
            raise table.error(f"no time column {quoted(name)}; {listing(table.header)}")
        return position
    found = time_columns(table.header, taken)
    if len(found) > 1:
        options = " and ".join(quoted(table.header[position]) for position in found)
        raise table.error(f"{options} could each be the time; choose one with --time")
    return found[0] if found else None


def _date_column(table: Table, time: int) -> int | None:
    """The column that may hold the days of the time column."""
    found = [position for position in date_columns(table.header) if position != time]
    if len(found) > 1:
        # As in `Start date, Start time, End date, End time`.
        found = [position for position in found if position == time - 1] or found
    return found[0] if found else None


def no_time_column(table: Table) -> StlcError:
    advice = "rename it, or for `check` name one with --time"
    return table.error(f"no column `t`, `time` or `timestamp`: {advice}; {listing(table.header)}")


def read_stamps(time: Column, date: Column | None) -> tuple[Cells, str]:
    """A date and a time of day are one stamp. The text is the log's only day, if its spelling is unclear."""
    stamps = time.stamps(beside_date=date is not None)
    if stamps.values.ndim != 1:
        advice = "pass a list of traces instead"
        raise time.error(f"the time has one axis, which a batch's traces share; {advice}")
    if date is None or stamps.form in ("numbers", "local dates", "UTC dates") or not len(stamps.values):
        return stamps, ""
    from stlc.traces import dates

    text = date.text()
    dated = np.ones(len(stamps.values), bool) if stamps.empty is None else ~stamps.empty
    if len(text.cells) != len(dated):
        raise date.error(f"must have a day for each of the {len(dated)} times")
    undated = text.empty()
    if undated.all():
        return stamps, ""
    if (undated & dated).any():
        raise date.error("the date is missing", int((undated & dated).argmax()))
    days = dates.days(text)
    if days is None:
        return stamps, text.cells[int(undated.argmin())].as_py()
    return Cells(
        days + stamps.values, stamps.empty, "UTC dates" if stamps.form == "UTC times" else "local dates"
    ), ""


def check_days(date: Column, clock: Clock, rows: np.ndarray | slice) -> None:
    """Numbers are the time by themselves. If the dates beside them span more, they count within a day."""
    from stlc.traces import dates

    try:
        text = date.text()
        days = dates.days(text)
    except StlcError:  # then the column is no dates, and nothing reads it
        return
    if days is None or len(days) < len(clock.stamps):
        return
    days = days[rows][~text.empty()[rows]]
    span = float(clock.instant(-1) - clock.instant(0))
    if len(days) and (int(days.max()) - int(days.min())) // DAY - 1 > span / 86_400:
        raise date.error(
            f"the dates span more than the {span:g} s of the time column; "
            "write the time as 10:00:00, so that the two are one stamp, or give its --time-unit"
        )


def make_clock(stamps: np.ndarray, cells: Cells, time: Column | None, unit: str | None) -> Clock:
    """`unit` is the user's. Otherwise it is the log's, or the one that stamps since 1970 give away."""
    kind = float if stamps.dtype.kind == "f" else np.int64
    clock = Clock(np.ascontiguousarray(stamps, kind), "s", rounding(stamps), cells.form)
    if cells.form != "numbers":
        return replace(clock, unit="ns", basis="stated")
    if time and isinstance(time.table, TopicTable):
        unit = time.table.time_unit
    if unit is not None:
        return replace(clock, unit=unit, basis="stated")
    by_size = unit_of_epoch(float(stamps[len(stamps) // 2]))
    stated = _stated_unit(time, must=by_size is None) if time else None
    if by_size is not None and stated in (None, by_size):
        return replace(clock, unit=by_size, basis="since 1970")
    return clock if stated is None else replace(clock, unit=stated, basis="stated")


def disorder(clock: Clock) -> tuple[str, int] | None:
    """What is wrong with the first stamp that is not finite or that falls, and which one it is."""
    stamps = clock.stamps
    finite = np.isfinite(stamps)
    if not finite.all():
        sample = int(finite.argmin())
        return f"the time is {'missing' if np.isnan(stamps[sample]) else 'infinite'}", sample
    if math.isinf(clock.in_seconds(float(stamps[-1].item() - stamps[0].item()))):
        return "the time since the first row is too large for a number", len(stamps) - 1
    falls = stamps[1:] < stamps[:-1]
    if not falls.any():
        return None
    sample = int(falls.argmax()) + 1
    advice = "--sort puts the rows in order"
    if clock.form in ("durations", "UTC times"):
        advice = (
            f"past midnight, a time of day needs its date, in its cell or a column `Date`; or else {advice}"
        )
    return (
        f"time must rise, but {clock.logged(sample)} comes after {clock.logged(sample - 1)}; {advice}",
        sample,
    )


def _stated_unit(time: Column, must: bool) -> str | None:
    """In the title, or in a row of units. One that is not understood is an error if it `must` be."""
    table = time.table
    _, in_title = split_title(table.header[time.position])
    spellings = [each for each in (in_title, table.time_unit) if each and not each.isdigit()]
    units = set(filter(None, map(unit_named, spellings)))
    if len(units) > 1:
        raise time.error(
            f"the title and the row of units, {quoted(table.time_unit)}, differ; give --time-unit"
        )
    if spellings and not units and must:
        raise time.error(
            f"{quoted(spellings[0])} is none of the units {', '.join(UNITS)}; "
            "name one of those there, or for `check` give --time-unit"
        )
    return next(iter(units), None)
