"""CSV rows as they arrive, from a pipe or from a file that grows: a table for each batch of whole lines."""

import codecs
import io
import os
import re
import stat
import time
from collections.abc import Collection, Iterator, Mapping
from itertools import chain
from typing import Any, BinaryIO

import pyarrow as pa

from stlc.errors import StlcError
from stlc.traces.delimited import HEAD, SAMPLE, Delimited, encoding_of
from stlc.traces.header import STAMP, TITLE_ROWS, checked_header
from stlc.traces.rows import BLOCK, RowReader
from stlc.traces.tables import Kind

PIECE = 1 << 20  # the most bytes to read at once
PAUSE = 0.05  # seconds between looks at a file that has no more


class NoRows(Exception):
    """A batch of lines holds only comments, blanks or a header."""


class Growing(Delimited):
    """Its header is that of the first lines, and its rows are those of the `latest`."""

    latest = ""
    _reader: RowReader | None = None

    def _load(self, kinds: Mapping[int, Kind]) -> list[pa.ChunkedArray]:
        is_first = self._reader is None
        self._reader = self._reader or self._row_reader(kinds)
        lines = io.StringIO(self.latest, newline="\n")
        columns, self._lines = self._reader.read(lines) if is_first else self._reader.read_on(lines)
        if not any(map(len, self._lines)):
            raise NoRows
        return columns


def tables(
    name: str, file: BinaryIO, waits: bool, signals: Collection[str], time: str | None
) -> Iterator[Growing]:
    """The same table again and again, with new rows. If it `waits`, a file's end is not the stream's."""
    batches, head = _batches(name, file, waits), ""
    for batch in batches:
        head += batch
        if len(head) > HEAD or head.count("\n") > TITLE_ROWS or _has_rows(name, head, signals, time):
            break
    table = Growing(name, head.encode(), signals, time)
    table.latest = head
    yield table
    for table.latest in batches:
        yield table


def _has_rows(name: str, head: str, signals: Collection[str], time: str | None) -> bool:
    """Or else so many lines like rows that the header must lack a time column."""
    lines = head.removeprefix("\ufeff").splitlines(keepends=True)
    numeric = sum(bool(re.match(STAMP, line)) for line in lines)
    return numeric > SAMPLE or checked_header(name, lines, signals, time).has_data


def _batches(name: str, file: BinaryIO, waits: bool) -> Iterator[str]:
    """Whole lines, as soon as they are there."""
    pieces = _pieces(name, file, waits)
    first = next(pieces, b"")
    pieces = chain([first], pieces)
    if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        pieces = (text.encode() for text in codecs.iterdecode(pieces, "utf_16", "replace"))
    rest = b""
    for piece in pieces:
        rest += piece
        end = max(rest.rfind(b"\n"), rest.rfind(b"\r", 0, -1)) + 1  # a last CR may be half of a line's end
        lines, rest = rest[:end], rest[end:]
        if len(rest) > BLOCK:
            raise StlcError(f"{name}: a line has over {BLOCK:,} bytes")
        if lines:
            yield _decoded(lines)
    if rest:
        yield _decoded(rest)


def _decoded(lines: bytes) -> str:
    return io.TextIOWrapper(
        io.BytesIO(lines), "ascii" if lines.isascii() else encoding_of(lines), "replace"
    ).read()


def _pieces(name: str, file: Any, waits: bool) -> Iterator[bytes]:
    while True:
        if data := file.read1(PIECE):
            yield data
        elif not (waits and stat.S_ISREG((status := os.fstat(file.fileno())).st_mode)):
            return
        elif status.st_size < file.tell():
            raise StlcError(f"{name}: the file has become shorter, so it is no longer the same log")
        else:
            time.sleep(PAUSE)
