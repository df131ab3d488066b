"""Text files as loggers and spreadsheets write them, as a `Table`."""

import io
import math
import re
from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from itertools import islice
from pathlib import Path

import pyarrow as pa
from charset_normalizer import from_bytes

from stlc.traces.header import TITLE_ROWS, checked_header, stated_unit
from stlc.traces.parsing import GROUPED
from stlc.traces.rows import RowReader
from stlc.traces.tables import Kind, Table, open_bytes

HEAD = 1 << 18  # the header starts within this many bytes
SAMPLE = 20  # the rows that show how numbers are written
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # more would be confused with these in a file of mostly digits
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19]")
_DECIMAL = re.compile(r"[+-]?\d+([.,])\d+([eE][+-]?\d+)?")
_WHOLE = re.compile(r"-?\d*")
_PLAIN_NUMBER = re.compile(r"[+-]?[\d.,]*([eE][+-]?\d+)?|nan|NaN")


class Delimited(Table):
    def __init__(self, name: str, content: Path | bytes, signals: Collection[str], time: str | None) -> None:
        self._content = content
        lines = self._first_lines()
        self._header = header = checked_header(name, lines, signals, time)
        super().__init__(name, header.titles, self._load)
        if not header.has_data and _CONTROL.search("".join(lines)):
            raise self.error("this is a binary file in an unknown format; unpack it, or export it as CSV")
        if not header.titles:
            raise self.error("the file is empty")
        self.separator = header.separator
        self._sample = [cells for cells, _ in islice(header.rows(lines, header.end), SAMPLE)]
        self.decimal_marks = _decimal_marks(self._sample)
        self.time_unit, self.notes = stated_unit(header)
        self._lines: list[Sequence[int]] = []  # of each block's rows

    def place(self, row: int) -> str:
        starts = [0]
        for lines in self._lines:
            starts.append(starts[-1] + len(lines))
        block = bisect_right(starts, row) - 1
        return f"line {self._lines[block][row - starts[block]]}"

    def _first_lines(self) -> list[str]:
        with open_bytes(self._content) as file:
            head = file.read(HEAD) + file.readline()
            if file.read(1):  # end on a whole character: a line end has two bytes in UTF-16
                head = head[: len(head) // 2 * 2]
        self.encoding = encoding_of(head)
        text = io.TextIOWrapper(io.BytesIO(head), self.encoding, "replace")
        lines = list(islice(text, TITLE_ROWS))
        return [lines[0].removeprefix("\ufeff"), *lines[1:]] if lines else []

    def _load(self, kinds: Mapping[int, Kind]) -> list[pa.ChunkedArray]:
        reader = self._row_reader(kinds)
        with open_bytes(self._content) as file:
            if "text" in kinds.values():  # its first letter beyond ASCII may come at any point
                self.encoding = encoding_of(file.read())
                file.seek(0)
            with io.TextIOWrapper(file, self.encoding, "replace") as text:
                columns, self._lines = reader.read(text)
        return columns

    def _row_reader(self, kinds: Mapping[int, Kind]) -> RowReader:
        types = {position: self._guess(position, kind) for position, kind in kinds.items()}
        return RowReader(self.name, self._header, types, "," if self.decimal_marks == {","} else ".")

    def _guess(self, position: int, kind: Kind) -> pa.DataType:
        """Plain numbers are parsed as they are read. Whole time stamps may not fit a float."""
        cells = [row[position].strip() for row in self._sample if position < len(row)]
        if kind in ("text", "date"):
            return pa.large_string()
        if kind == "time" and all(map(_WHOLE.fullmatch, cells)):
            return pa.int64()
        one_mark = len(self.decimal_marks) == 1 if self.decimal_marks else self.separator != ";"
        numeric = one_mark and all(map(_PLAIN_NUMBER.fullmatch, cells))
        return pa.float64() if numeric else pa.large_string()


def encoding_of(content: bytes) -> str:
    """The first of `ENCODINGS` that fits. The library's own ranking is for prose, and misjudges tables."""
    fits = from_bytes(content, cp_isolation=ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    return min((fit.encoding for fit in fits), key=ENCODINGS.index, default="utf_8")


def _decimal_marks(rows: Sequence[Sequence[str]]) -> set[str]:
    numbers = (_DECIMAL.fullmatch(cell.strip()) for row in rows for cell in row)
    return {number[1] for number in numbers if number and not re.search(GROUPED, number[0])}
