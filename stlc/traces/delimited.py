"""CSV as loggers and spreadsheets write it. This finds the header; polars reads the rows."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from stlc.errors import StlcError
from stlc.traces.cells import GROUPED
from stlc.traces.tables import Table, loosely, quoted

TITLE_ROWS = 1000  # the most lines above the header
SAMPLE = 20  # the rows that show how numbers are written
BLOCK = 1 << 16
COMMENT = "# "
_DECIMAL = re.compile(r"[+-]?\d+([.,])\d+([eE][+-]?\d+)?")


class Delimited(Table):
    """`head` is the start of the content, and `wanted` tells its header from its title rows."""

    def __init__(self, name: str, content: Path | bytes, head: bytes, wanted: Sequence[str]) -> None:
        if b"\0" in head[:16] or head.startswith((b"PK\3\4", b"\x1f\x8b")):
            raise StlcError(
                f"{name}: this is neither UTF-8 text nor Parquet; unpack it, or save it as CSV in UTF-8"
            )
        self.content, self.newline = content, "\r" if b"\r" in head and b"\n" not in head else "\n"
        lines = head.decode("utf-8-sig", "replace").split(self.newline, TITLE_ROWS)[:TITLE_ROWS]
        self.skip, self.separator, header = _find_header(lines, set(map(loosely, wanted)))
        super().__init__(name, header, self._load)
        if not header:
            raise self.error("the file is empty")
        self.sample = [_split(text, self.separator) for _, text in islice(self._rows(), SAMPLE)]
        decimals = filter(None, (_DECIMAL.fullmatch(cell.strip()) for row in self.sample for cell in row))
        self.decimal_marks = {number[1] for number in decimals if not re.search(GROUPED, number[0])}
        with self._open() as file:
            file.seek(max(file.seek(0, io.SEEK_END) - BLOCK, 0))
            tail = file.read().decode(errors="replace")
        self.unfinished = tail.rpartition(self.newline)[2]  # what follows the last line end
        self.ends_in_quotes = tail.rpartition('"')[0].endswith((self.separator, self.newline))

    def place(self, row: int) -> str:
        line, _ = next(islice(self._rows(), row, None), (self.skip + row + 1, ""))
        return f"line {line}"

    def _load(self, kinds: Mapping[int, str]) -> list[pl.Series]:
        """As guessed, or else as text. Rows that polars would take, though they are damaged, are refused."""
        guesses = {position: self._guess(position, kind) for position, kind in kinds.items()}
        for types in (guesses, dict.fromkeys(kinds, pl.String)):
            try:
                *columns, overflow = self._read(types)
                break
            except pl.exceptions.PolarsError as error:
                failure = str(error).partition("\n")[0]
        else:
            self._check_quotes(joining=False)
            raise self.error(failure)
        if self._joins_lines(len(overflow)):
            self._check_quotes(joining=True)
        self._check_widths(overflow)
        return columns

    def _guess(self, position: int, kind: str) -> Any:
        """Plain numbers are parsed as they are read. Whole time stamps may not fit a float."""
        # Of a number that the file ends in before its closing quote, polars drops a digit, or it panics.
        if kind == "text" or self.ends_in_quotes:
            return pl.String
        cells = [row[position].strip() for row in self.sample if position < len(row)]
        if kind == "time" and all(re.fullmatch(r"-?\d*", cell) for cell in cells):
            return pl.Int64
        points = self.decimal_marks == {"."} if self.decimal_marks else self.separator != ";"
        numeric = all(re.fullmatch(r"[+-]?[\d.]*([eE][+-]?\d+)?|nan|NaN", cell) for cell in cells)
        return pl.Float64 if points and numeric else pl.String

    def _read(self, types: Mapping[int, Any]) -> list[pl.Series]:
        """The columns asked for, then whether each row has a cell past the header's last."""
        width = len(self.header)
        scan = pl.scan_csv(
            self.content,
            has_header=False,
            separator=self.separator,
            eol_char=self.newline,
            skip_lines=self.skip,
            comment_prefix=COMMENT,
            schema={str(position): types.get(position, pl.String) for position in range(width + 1)},
            missing_columns="insert",
            extra_columns="ignore",
            encoding="utf8-lossy",
            glob=False,
        )
        overflow = pl.col(str(width)).str.contains(r"\S")
        return scan.select(*map(str, types), overflow).collect(engine="streaming").get_columns()

    def _joins_lines(self, rows: int) -> bool:
        """Whether quotes may have made one row of several lines."""
        if not any(b'"' in block for block in self._blocks()):
            return False
        ends = sum(block.count(self.newline.encode()) for block in self._blocks())
        return ends + bool(self.unfinished) > self.skip + rows

    def _check_quotes(self, joining: bool) -> None:
        """Quotes must enclose whole cells: in every row, or if `joining` in those of several lines."""
        cell = f'(?:"(?:[^"]|"")*+"|[^"{self.separator}]*+)'
        sound = re.compile(f"{cell}(?:{self.separator}{cell})*+")
        for row, (_, text) in enumerate(self._rows()):
            if (self.newline in text or not joining) and not sound.fullmatch(text):
                raise self.error("a quote is left open, or stands inside a cell", row)

    def _check_widths(self, overflow: pl.Series) -> None:
        if overflow.any():
            advice = f"a cell that holds {quoted(self.separator)} must be in quotes"
            raise self.error(
                f"more cells than the header's {len(self.header)}; {advice}", overflow.arg_true()[0]
            )
        named = max(position for position, title in enumerate(self.header, 1) if title.strip())
        last = self.unfinished.strip("\0\x1a \r")
        if re.match(r"[-+.\d]", last) and '"' not in last and last.count(self.separator) + 1 < named:
            raise self.error("the file ends in the middle of this row; remove it", len(overflow) - 1)
        if len(overflow) and all(len(_split(text, self.separator)) < named for _, text in self._rows()):
            raise self.error(
                f"every row has fewer cells than the header's {named}, so columns may be shifted", 0
            )

    def _rows(self) -> Iterator[tuple[int, str]]:
        """Each row as polars counts them, with its line. Slow: for a sample, and to place an error."""
        with io.TextIOWrapper(self._open(), "utf-8", errors="replace", newline=self.newline) as file:
            lines = islice(enumerate(file, 1), self.skip, None)
            for number, line in lines:
                if not line.startswith(COMMENT):
                    parts, quotes = [line], line.count('"')
                    while quotes % 2 and (more := next(lines, None)):
                        parts.append(more[1])
                        quotes += more[1].count('"')
                    yield number, "".join(parts).rstrip("\r\n")

    def _blocks(self) -> Iterator[bytes]:
        with self._open() as file:
            yield from iter(lambda: file.read(BLOCK), b"")

    def _open(self) -> BinaryIO:
        return io.BytesIO(self.content) if isinstance(self.content, bytes) else self.content.open("rb")


def _find_header(lines: Sequence[str], wanted: set[str]) -> tuple[int, str, list[str]]:
    """The first line, and the separator, that give the most wanted names, and then the most cells."""
    best: tuple[int, str, list[str]] = (0, ",", [])
    top, rows_of_numbers = (0, 0), 0
    for number, line in enumerate(lines, 1):
        for separator in ",;\t":
            names = _split(re.sub(r"^(# ?|%)", "", line), separator)  # NumPy and ROS mark the header so
            score = len(wanted.intersection(map(loosely, names))), sum(bool(n.strip()) for n in names)
            if score > top:
                top, best = score, (number, separator, names)
        rows_of_numbers += bool(re.match(r'\s*"?[+-]?\d', line))
        if top[0] and rows_of_numbers > SAMPLE:
            break
    return best


def _split(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line.rstrip("\r\n")], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return [line]
