"""Excel workbooks, with a table for each sheet that has a time column.

polars reads them with the same engine, calamine. But it gives each column one type, so that a number
under a row of units would keep only nine decimals.
"""

import csv
import io
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum

from stlc.traces import arrow
from stlc.traces.header import TITLE_ROWS, UNIT_ROWS, checked_header, stated_unit
from stlc.traces.tables import Kind, Table, blaming, quoted

USUAL_TITLE_ROWS = 30  # are tried first, since spelling a row as text is slow


class Sheet(Table):
    separator = ","
    is_sheet = True

    def __init__(self, source: str, sheet: CalamineSheet, signals: Collection[str], time: str | None) -> None:
        self._sheet = sheet
        name = f"{source}, sheet {quoted(sheet.name)}"
        empty = ["\n"] * (sheet.start[0] if sheet.start else 0)  # the library leaves out these first rows
        for rows in (USUAL_TITLE_ROWS, TITLE_ROWS):
            lines = [*empty, *map(_line, sheet.to_python(nrows=rows))]
            self._header = checked_header(name, lines, signals, time, self.separator)
            if self._header.has_data and self._header.end + UNIT_ROWS < len(lines):
                break
        super().__init__(name, self._header.titles, self._load)
        self.source = source
        self.topic = sheet.name
        self.time_unit, self.notes = stated_unit(self._header)

    @property
    def has_data(self) -> bool:
        return self._header.has_data

    def place(self, row: int) -> str:
        return f"row {self._header.end + row + 1}"

    def _load(self, kinds: Mapping[int, Kind]) -> list[Any]:
        rows = islice(self._sheet.iter_rows(), self._header.end, None)
        pick = itemgetter(*kinds, 0)  # of one position it would give a cell, and not a tuple
        cells = [cell for row in rows for cell in pick(row)]
        return [_column(cells[index :: len(kinds) + 1]) for index in range(len(kinds))]


@contextmanager
def open_tables(
    name: str, content: Path | bytes, signals: Collection[str], time: str | None
) -> Iterator[Sequence[Table]]:
    data = content.read_bytes() if isinstance(content, Path) else content
    with blaming(name, Exception), CalamineWorkbook.from_filelike(io.BytesIO(data)) as book:
        titles = [each.name for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
        sheets = [book.get_sheet_by_name(title, load_merged_cells=False) for title in titles]
    tables = [Sheet(name, sheet, signals, time) for sheet in sheets if sheet.start]
    yield [table for table in tables if table.has_data] or tables[:1]  # the first, to say what it lacks


def _column(cells: list[Any]) -> Any:
    """Numbers and empty cells stay as they are. Anything else is read as it would be from a CSV file."""
    types = set(map(type, cells))
    if types <= {float, int}:
        return np.array(cells, float)
    if types <= {float, int, str} and not any(cell for cell in cells if type(cell) is str):
        return arrow.from_numbers(np.array([np.nan if cell == "" else cell for cell in cells], float))
    return arrow.from_texts(list(map(_spelling, cells)))


def _spelling(cell: Any) -> str:
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    return str(cell)


def _line(row: Sequence[Any]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(" ".join(_spelling(cell).splitlines()) for cell in row)
    return text.getvalue()
