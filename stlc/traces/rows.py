"""The rows of a text file, a block at a time. Every line is a row, a comment or a header, or an error.

`header.records` says how a line splits. Arrow is ten times faster, and reads the blocks that it must
split the same way: those in which each line is one row of the header's width, with sound quotes.
"""

import csv
import io
import re
from array import array
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from stlc.errors import StlcError
from stlc.traces import arrow
from stlc.traces.header import COMMENT, STAMP, Header, as_titles, first_record, records, unmarked
from stlc.traces.tables import loosely, quoted

BLOCK = 1 << 22  # characters
ARROW_BLOCK = 1 << 19  # bytes, for each of its threads
TEXT = pa.large_string()
PADDING = "\0\x1a \t"  # what a logger that lost power, or DOS, leaves at the end
_MARKED_LINE = re.compile(r"#.*\n?")


class RowReader:
    """Reads the columns of `types`, each as that type where all its cells allow it, or else as text."""

    def __init__(self, name: str, header: Header, types: Mapping[int, pa.DataType], mark: str) -> None:
        self.name = name
        self.header = header
        self.types = list(types.values())
        self.mark = mark  # of decimals
        self.wanted = list(types)  # positions under the first header
        self.line = header.end  # the lines read so far
        self.has_full_row = False
        # A logger that restarts writes a header again, maybe another one. These follow the latest.
        self.titles = header.titles
        self.places: Sequence[int | None] = self.wanted
        self.time = header.time or 0

    def read(self, file: TextIO) -> tuple[list[pa.ChunkedArray], list[Sequence[int]]]:
        """The columns, and for each block the lines of its rows."""
        for _ in islice(file, self.header.end):
            pass
        return self.read_on(file)

    def read_on(self, file: TextIO) -> tuple[list[pa.ChunkedArray], list[Sequence[int]]]:
        """As `read`, from lines that follow those read so far."""
        chunks: list[list[pa.Array]] = [[] for _ in self.wanted]
        lines = []
        while block := file.read(BLOCK) + file.readline():
            columns, numbers = self._read_plain(block) or self._read_any(block, file)
            for found, column in zip(chunks, columns):
                found += column.chunks
            lines.append(numbers)
        first = next((numbers[0] for numbers in lines if len(numbers)), None)
        if first and not self.has_full_row:
            problem = (
                f"every row has fewer cells than the header's {self._named()}, so columns may be shifted"
            )
            raise self._error(first, problem)
        return [_joined(column, self.mark) for column in chunks], lines

    def _read_plain(self, block: str) -> tuple[list[pa.ChunkedArray], Sequence[int]] | None:
        """With Arrow, or None if the block is not plain."""
        separator = self.header.separator
        comments: list[int] = []
        if "#" in block:
            block, comments = self._without_comments(block)
        if separator == " ":
            block = _squeezed(block)
        data = block.encode()
        marked = b"#" in data and (data.startswith(b"#") or b"\n#" in data)
        if marked or not data or None in self.places or not _quotes_are_sound(data, separator):
            return None
        width = len(first_record([block[: block.find("\n") + 1] or block], separator)[0])
        if width < self._named():
            return None
        for types in (self.types, [TEXT] * len(self.types)):
            if (table := self._arrow(data, width, types)) is not None:
                break
        else:
            return None
        stamps = table[str(self.time)]
        if stamps.type == TEXT and not arrow.matching(stamps.combine_chunks(), rf"{STAMP}|^\s*$").all():
            return None  # there may be a header among the rows
        self.has_full_row = True
        lines: Any = range(self.line + 1, self.line + 1 + len(table) + len(comments))
        self.line += len(lines)
        if comments:
            lines = np.delete(np.arange(lines.start, lines.stop), comments)
        return [table[str(place)] for place in self.places], lines

    def _without_comments(self, block: str) -> tuple[str, list[int]]:
        """And which of its lines they were. Those that might be a header or a row stay."""
        kept, comments = [], []
        lines = end = 0  # of the block, up to the last comment
        time_title = self._time_title()
        for found in _MARKED_LINE.finditer(block):
            line = found[0]
            starts_line = found.start() == 0 or block[found.start() - 1] == "\n"
            if (
                starts_line
                and self._is_comment(line)
                and not self._is_header(self._marked_titles(line), time_title)
            ):
                kept.append(block[end : found.start()])
                lines += kept[-1].count("\n") + 1
                comments.append(lines - 1)
                end = found.end()
        return "".join([*kept, block[end:]]), comments

    def _arrow(self, data: bytes, width: int, types: Sequence[pa.DataType]) -> pa.Table | None:
        wanted = {str(self.time): TEXT} | dict(zip(map(str, self.places), types))
        wanted |= {str(extra): pa.null() for extra in range(len(self.titles), width)}  # must be empty
        names = list(map(str, range(width)))
        try:
            return pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    column_names=names, block_size=ARROW_BLOCK, use_threads=len(data) > ARROW_BLOCK
                ),
                pyarrow.csv.ParseOptions(delimiter=self.header.separator, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(
                    column_types=wanted,
                    include_columns=list(wanted),
                    null_values=[""],
                    decimal_point=self.mark,
                ),
            )
        except pa.ArrowInvalid, pa.ArrowKeyError:
            return None

    def _read_any(self, block: str, rest: TextIO) -> tuple[list[pa.ChunkedArray], Sequence[int]]:
        columns: list[list[str]] = [[] for _ in self.wanted]
        numbers = array("q")
        for number, cells in self._rows(block, rest):
            numbers.append(number)
            for column, place in zip(columns, self.places):
                column.append("" if place is None else cells[place])
        return [pa.chunked_array([arrow.from_texts(column)]) for column in columns], numbers

    def _rows(self, block: str, rest: TextIO) -> Iterator[tuple[int, list[str]]]:
        """Each row's first line, and its cells. A quoted cell may run on into the `rest` of the file."""
        lines: list[str] = []  # of the row that is being parsed

        def feed() -> Iterator[str]:
            for line in io.StringIO(block, newline="\n"):
                self.line += 1
                if lines or not (line[0] in "#%\ufeff" and self._skips(line)):
                    lines.append(line)
                    yield line
            while lines and (line := rest.readline()):
                self.line += 1
                lines.append(line)
                yield line

        time_title = self._time_title()
        try:
            for cells in records(feed(), self.header.separator):
                number = self.line - len(lines) + 1
                ordinary = len(cells) == len(self.titles) and len(lines) == 1
                if ordinary and cells[self.time][:1].isdigit():
                    self.has_full_row = True
                    yield number, cells
                elif "".join(cells).strip(PADDING) and not self._restarts(cells, time_title):
                    yield number, self._checked(cells, lines, number)
                lines.clear()
        except csv.Error:
            problem = "a quote is left open, or a cell goes on after its closing quote"
            raise self._error(self.line - len(lines) + 1, problem) from None

    def _skips(self, line: str) -> bool:
        """Whether a line with a mark in front is a header or a comment."""
        return self._restarts(self._marked_titles(line), self._time_title()) or self._is_comment(line)

    def _marked_titles(self, line: str) -> list[str]:
        return first_record([unmarked(line.removeprefix("\ufeff"))], self.header.separator)[0]

    def _is_comment(self, line: str) -> bool:
        """A row may begin `# 5,` too."""
        if not COMMENT.match(line):
            return False
        if self.header.separator == " " or self.time == 0:
            return True
        cells, _ = first_record([line], self.header.separator)
        return not (self.header.dates(cells) and len(cells) == len(self.titles))

    def _is_header(self, cells: Sequence[str], time_title: str) -> bool:
        names = list(map(loosely, as_titles(cells, self.header.separator)))
        if time_title not in names:
            return False
        known = list(map(loosely, self.header.titles))
        return 2 * len(set(known).intersection(names)) > min(len(known), len(names))

    def _restarts(self, cells: Sequence[str], time_title: str) -> bool:
        """Whether a row is a header, which the rows below then follow. A column that it lacks has gaps."""
        if not self._is_header(cells, time_title):
            return False
        titles = as_titles(cells, self.header.separator)
        names = list(map(loosely, titles))
        known = list(map(loosely, self.header.titles))
        if names == known:
            self.places = self.wanted
        else:
            self.places = [self._place(titles, self.header.titles[position]) for position in self.wanted]
        self.titles = titles
        self.time = names.index(time_title)
        return True

    def _place(self, titles: Sequence[str], title: str) -> int | None:
        alike = [position for position, other in enumerate(titles) if loosely(other) == loosely(title)]
        found = [position for position in alike if titles[position] == title] or alike
        if len(found) > 1:
            raise self._error(self.line, f"this header has {quoted(title)} more than once")
        return found[0] if found else None

    def _checked(self, cells: list[str], lines: Sequence[str], number: int) -> list[str]:
        """A row with as many cells as the header. One that lacks its last cells has gaps there."""
        separator = self.header.separator
        width = len(self.titles)
        if "".join(cells[width:]).strip(PADDING):
            advice = f"a cell that holds {quoted(separator)} must be in quotes"
            raise self._error(number, f"more cells than the header's {width}; {advice}")
        unquoted = (line.split(separator) for line in lines)
        if sum(len(row) >= width and self.header.dates(row) for row in unquoted) > 1:
            raise self._error(number, "a quote is left open, and takes in the rows below it")
        if len(cells) >= self._named():
            self.has_full_row = True
        elif not lines[-1].endswith("\n") and self.header.dates(cells):
            raise self._error(number, "the file ends in the middle of this row; remove it")
        elif separator == " ":
            raise self._error(number, f"fewer cells than the header's {width}, and spaces do not show which")
        return cells + [""] * (width - len(cells))

    def _named(self) -> int:
        """The columns up to the last that has a title."""
        return max((count for count, title in enumerate(self.titles, 1) if title.strip()), default=0)

    def _time_title(self) -> str:
        return loosely(self.titles[self.time])

    def _error(self, line: int, message: str) -> StlcError:
        return StlcError(f"{self.name}, line {line}: {message}")


def _squeezed(block: str) -> str:
    """With one space between cells, and none around a line. A block with quotes stays as it is."""
    if '"' in block:
        return block
    block = block.replace("\t", " ")
    while "  " in block:
        block = block.replace("  ", " ")
    return block.replace("\n ", "\n").replace(" \n", "\n").strip(" ")


def _quotes_are_sound(data: bytes, separator: str) -> bool:
    """Whether each pair of quotes encloses a whole cell within a line, or is doubled inside one."""
    if b'"' not in data:
        return True
    text = np.frombuffer(b"\n" + data + b"\n", np.uint8)
    quotes = np.flatnonzero(text == ord('"'))
    if len(quotes) % 2 or separator == " ":
        return False
    neighbours = np.concatenate([text[quotes[::2] - 1], text[quotes[1::2] + 1]])
    quotes_before_line_ends = np.searchsorted(quotes, np.flatnonzero(text == ord("\n")))
    at_edges = np.isin(neighbours, list(f'{separator}\n"'.encode()))
    return bool(at_edges.all() and not (quotes_before_line_ends % 2).any())


def _joined(chunks: Sequence[pa.Array], mark: str) -> pa.ChunkedArray:
    """Some blocks may have come as numbers, and others as text."""
    numeric = next((chunk.type for chunk in chunks if chunk.type != TEXT), None)
    if numeric is None:
        return pa.chunked_array(chunks or [arrow.from_texts([])])
    if mark == ".":
        with suppress(pa.ArrowInvalid):
            return pa.chunked_array([chunk.cast(numeric) for chunk in chunks])
    if all(chunk.type == numeric for chunk in chunks):
        return pa.chunked_array(chunks)
    spelled = (
        each if each.type == TEXT else pc.replace_substring(each.cast(TEXT), ".", mark) for each in chunks
    )
    return pa.chunked_array(list(spelled))
