"""The top of a text file: its title rows, its header, its rows of units, and what parts its cells.

A general sniffer does not know which names are wanted. DuckDB's misreads a quarter of our test files.
"""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from stlc.errors import StlcError
from stlc.traces.tables import loosely, quoted
from stlc.traces.units import time_columns, unit_named

SEPARATORS = ",;\t| "  # in the order of preference. A space stands for any run of spaces and tabs.
TITLE_ROWS = 1000  # the header starts within this many lines
HEADER_LINES = 100  # the most that a header takes, through line breaks in quoted titles
UNIT_ROWS = 3  # the most rows between a header and its data
COMMENT = re.compile(r"#(\s|#|$)")  # `#N/A` and `#3` are cells
STAMP = r"^\s*[+-]?[.,]?\d"  # how a number, a date or a time of day begins
_STAMP = re.compile(STAMP)
_NUMBER = re.compile(r"(?i)\s*[+\u2212-]?([\d.,]*\d[.,]?(e[+-]?\d+)?|0x[\da-f]+|nan|inf)\s*")
_DATE_FORMAT = re.compile(r"(?i)mm|utc|^ts$")
_HEADER_MARK = re.compile(r"^(#+ ?|%)")  # NumPy, gnuplot and ROS put one before the header


def records(lines: Iterable[str], separator: str) -> Any:
    """The parser of headers and of rows: a `csv.reader`."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)


def first_record(lines: Iterable[str], separator: str) -> tuple[list[str], int]:
    """Its cells, or none if its quotes are unsound; and how many lines it takes."""
    reader = records(lines, separator)
    try:
        return next(reader, []), max(reader.line_num, 1)
    except csv.Error:
        return [], 1


def as_titles(cells: Sequence[str], separator: str) -> list[str]:
    """Where spaces part the cells, a unit in brackets still belongs to the name before it."""
    titles: list[str] = []
    for cell in cells:
        if titles and separator == " " and cell.startswith(("(", "[")):
            titles[-1] += f" {cell}"
        else:
            titles.append(cell)
    return titles


def unmarked(line: str) -> str:
    return _HEADER_MARK.sub("", line)


@dataclass(frozen=True)
class Header:
    titles: Sequence[str]
    separator: str
    time: int | None  # the position of the likeliest time column
    start: int  # the lines above it
    end: int  # the lines above its data
    signals: int  # how many of the wanted names it has
    has_data: bool = False  # whether stamps were found below it
    units: Sequence[Sequence[str]] = ()  # the rows between it and its data

    def dates(self, cells: Sequence[str]) -> bool:
        """Whether a row has a stamp under the time's title, and so is data."""
        if self.time is None or self.time >= len(cells):
            return False
        return bool(_STAMP.match(cells[self.time]))

    def rows(self, lines: Sequence[str], start: int) -> Iterator[tuple[list[str], int]]:
        """The rows from a line on that are neither blank nor comments, each with the lines up to its end."""
        while start < len(lines):
            cells, taken = first_record(islice(lines, start, None), self.separator)
            comment = COMMENT.match(lines[start])
            start += 1 if comment else taken
            if not comment and any(map(str.strip, cells)):
                yield cells, start


def checked_header(
    name: str, lines: Sequence[str], signals: Collection[str], time: str | None, separators: str = SEPARATORS
) -> Header:
    """Of the file with this `name`. Data above it is an error, since that would be skipped."""
    header = _find_header(lines, signals, time, separators)
    if line := _data_above(header, lines):
        raise StlcError(
            f"{name}, line {line}: this looks like data, but the header comes later, in line "
            f"{header.start + 1}; put a header above it, or remove it"
        )
    return header


def stated_unit(header: Header) -> tuple[str | None, list[str]]:
    """What the rows of units say of the time, and a note if that is neither a unit nor a format of dates."""
    time = header.time
    cells = [row[time].strip() for row in header.units if time is not None and time < len(row)]
    spellings = [cell for cell in cells if cell.strip("-")]
    unit = max(spellings, key=lambda spelling: bool(unit_named(spelling)), default=None)
    if unit and not unit_named(unit) and not _DATE_FORMAT.search(unit):
        return unit, [f"the row under the header, with the time {quoted(unit)}, is read as units"]
    return unit, []


def _find_header(lines: Sequence[str], signals: Collection[str], time: str | None, separators: str) -> Header:
    """The first line with a time column that has data below it.

    If there is none, the line that looks most like a header, so that an error can list its titles.
    """
    wanted = set(map(loosely, signals))
    seen: list[Header] = []
    rows_below: dict[int, int] = {}  # for each of `seen` with a time column: the data rows in a run
    for number, line in enumerate(lines):
        if line.strip() and not COMMENT.match(line):
            in_use = {seen[index].separator for index in rows_below}
            split = {each: first_record(islice(lines, number, None), each)[0] for each in in_use}
            for index in rows_below:
                header = seen[index]
                cells = split[header.separator]
                aligned = header.separator != " " or len(cells) == len(header.titles)
                rows_below[index] = rows_below[index] + 1 if aligned and header.dates(cells) else 0
            # One row is not enough under a line without signals: that may be a table of metadata.
            proven = [seen[i] for i, rows in rows_below.items() if rows >= (1 if seen[i].signals else 2)]
            if proven:
                best = max(proven, key=lambda header: _merit(header, lines, split))
                return _with_units(replace(best, has_data=True), lines)
        for header in _readings(lines, number, wanted, time, separators):
            if header.time is not None:
                rows_below[len(seen)] = 0
            seen.append(header)
    best = max(seen, key=_resemblance, default=Header([], ",", None, 0, 0, 0))
    return _with_units(best, lines)


def _data_above(header: Header, lines: Sequence[str]) -> int | None:
    """The number of a line above the header that has the shape of its data, as a title row would not."""
    model, _ = next(header.rows(lines, header.end), ([], 0))
    for number, line in enumerate(lines[: header.start], 1):
        cells, _ = first_record([line], header.separator)
        pairs = [(cell, other) for cell, other in zip(cells, model) if cell.strip() and other.strip()]
        alike = all(_is_number(cell) == _is_number(other) for cell, other in pairs)
        if len(pairs) > 1 and alike and header.dates(cells) and not COMMENT.match(line):
            return number
    return None


def _readings(
    lines: Sequence[str], number: int, wanted: set[str], time: str | None, separators: str
) -> Iterator[Header]:
    """A line as a header, with each separator that it may have."""
    line = unmarked(lines[number])
    if not line.strip():
        return
    for separator in separators:
        if separator in line or separator == "," or '"' in line or (separator == " " and "\t" in line):
            cells, taken = first_record([line, *lines[number + 1 : number + HEADER_LINES]], separator)
            titles = as_titles(cells, separator)
            names = list(map(loosely, titles))
            if time is None:
                times = time_columns(titles)
            else:
                times = [position for position, name in enumerate(names) if name == loosely(time)]
            position = times[0] if times else None
            yield Header(titles, separator, position, number, number + taken, len(wanted.intersection(names)))


def _merit(header: Header, lines: Sequence[str], row: dict[str, list[str]]) -> tuple[int, ...]:
    """Among the lines that one row could be the data of."""
    fits = len(row[header.separator]) == len(header.titles)
    uncommented = not COMMENT.match(lines[header.start])
    return header.signals, fits, uncommented, header.start, header.separator != " ", len(header.titles)


def _resemblance(header: Header) -> tuple[int, ...]:
    named = sum(bool(title.strip()) and not _STAMP.match(title) for title in header.titles)
    parted = named > 1 and header.separator != " "
    return header.signals + (header.time is not None), parted, named


def _with_units(header: Header, lines: Sequence[str]) -> Header:
    """Move the header's end past its rows of units."""
    if header.time is None:
        return header
    if header.end < len(lines) and COMMENT.match(lines[header.end]):  # units may be in a comment too
        cells, _ = first_record([unmarked(lines[header.end])], header.separator)
        if header.time < len(cells) <= len(header.titles) and unit_named(cells[header.time]):
            header = replace(header, end=header.end + 1, units=[cells])
    rows = header.rows(lines, header.end)
    above = []
    for cells, end in islice(rows, UNIT_ROWS + 1):
        if header.dates(cells):
            break
        above.append((cells, end))
    else:
        return header
    for units, end in above:
        if not _is_units(units, cells, header):
            break
        header = replace(header, end=end, units=[*header.units, units])
    return header


def _is_units(cells: Sequence[str], data: Sequence[str], header: Header) -> bool:
    """It names a unit of time; or it has no number, and has words where the data has numbers or stamps."""
    assert header.time is not None
    if header.time < len(cells) and unit_named(cells[header.time]):
        return True
    worded = any(cell.strip() and _STAMP.match(below) for cell, below in zip(cells, data))
    return worded and not any(map(_is_number, cells))


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))
