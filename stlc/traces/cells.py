"""A column's cells as numbers, truths, texts or time stamps.

Arrow is imported only for a column that needs it, which a NumPy array of numbers does not.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from unicodedata import normalize

import numpy as np

from stlc.errors import StlcError
from stlc.traces.stamps import Form
from stlc.traces.tables import Table, quoted

if TYPE_CHECKING:
    from stlc.traces.parsing import Text

_TEXT_ADVICE = 'a column is read as text only if the spec compares it with some, as in `mode == "RTL"`'
_WHOLE = re.compile(r"-?\d+")
_WHOLE_AS_FLOAT = re.compile(r"(-?\d+)\.0+")


@dataclass(frozen=True)
class Cells:
    values: np.ndarray
    empty: np.ndarray | None = None  # None where the source can only mark an empty cell by a NaN
    form: Form = "numbers"  # of time stamps


class Column:
    def __init__(self, table: Table, position: int, raw: Any) -> None:
        """`raw` is an Arrow array, a polars Series, or anything that NumPy makes an array of."""
        self.table = table
        self.position = position
        self.raw = raw
        self._empty: np.ndarray | None = None
        self._zoned = False
        if hasattr(raw, "is_null"):
            self._unpack()

    def numbers(self) -> Cells:
        data = self._array()
        if data is None:
            from stlc.traces import parsing

            return Cells(
                *parsing.numbers(self.text(), self.table, parsing.TRUTHS, f"a number ({_TEXT_ADVICE})")
            )
        if data.dtype.kind in "mM":
            raise self.error("holds dates, where the spec needs numbers")
        values = data.astype(float, copy=False)
        if self._empty is not None and self._empty.any():
            values = np.where(self._empty, math.nan, values)
        return Cells(values, self._empty)

    def truths(self) -> Cells:
        cells = self.numbers()
        wrong = np.nonzero((cells.values != 0) & (cells.values != 1) & ~np.isnan(cells.values))
        if len(wrong[0]):
            found = f"{cells.values[wrong][0]:g}"
            raise self.error(
                f"`{found}` is not true, false, 1 or 0; compare a number with something", wrong[-1][0]
            )
        return cells

    def texts(self, codes: dict[str, int]) -> Cells:
        """Each text as its code. New texts are added to `codes`."""
        from stlc.traces import arrow

        text = self.text()
        words, index = arrow.distinct(text.cells)
        words = [normalize("NFC", word) for word in words]
        garbled = self._garbled(words, codes)
        text.refuse(garbled[index], "is not UTF-8; save the file in that encoding")
        # pandas turns whole numbers into floats beside a gap, so the code "17" may be saved as 17.0.
        # Among texts in memory that spell whole numbers without a point, the point is meant.
        if self.table.separator or not any(map(_WHOLE.fullmatch, words)):
            words = [word if word in codes else _without_point(word) for word in words]
        values = np.array([codes.setdefault(word, len(codes)) if word else math.nan for word in words], float)
        shape = (-1,) if _is_arrow(self.raw) else np.asarray(self.raw, object).shape
        return Cells(values[index].reshape(shape))

    def stamps(self, beside_date: bool) -> Cells:
        """Whole numbers and dates stay in int64, since a float cannot hold nanoseconds since 1970."""
        data = self._array()
        if data is None:
            return self._parse_stamps(beside_date)
        kind = data.dtype.kind
        if kind not in "mM":  # a float keeps its type, which sets its rounding
            return Cells(data if kind == "f" else data.astype(np.int64, copy=False), self._empty)
        empty = np.isnat(data) if self._empty is None else self._empty
        fine = f"{kind}8[ns]"
        most = 2**63 // max(np.array(1, data.dtype).astype(fine).item(), 1)  # NumPy would wrap round past it
        far = (abs(data.view(np.int64)) > most) & ~empty
        if far.any():
            raise self.error(f"{quoted(data[far][0])} is too far from 1970", int(far.argmax()))
        form: Form = "durations" if kind == "m" else "UTC dates" if self._zoned else "local dates"
        return Cells(data.astype(fine, copy=False).view(np.int64), empty, form)

    def text(self) -> Text:
        from stlc.traces import arrow, parsing

        if _is_arrow(self.raw):
            return parsing.Text(self.raw, self.error)
        is_date = isinstance(self.raw, np.ndarray) and self.raw.dtype.kind == "M"
        cells = np.asarray(self.raw.astype(str) if is_date else self.raw, object).ravel()
        if self._empty is not None:
            cells = np.where(self._empty, None, cells)  # type: ignore[call-overload]
        return parsing.Text(arrow.from_texts(list(map(_spelling, cells.tolist()))), self.error)

    def error(self, message: str, row: int | None = None) -> StlcError:
        return self.table.error(message, row, self.position)

    def _unpack(self) -> None:
        """Text stays in Arrow. Numbers and times move to NumPy, and the rest to lists."""
        import pyarrow as pa

        from stlc.traces import arrow

        if str(getattr(self.raw, "dtype", "")) in (
            "Object",
            "Int128",
            "UInt128",
        ):  # polars has them, Arrow not
            self.raw = self.raw.to_list()
            return
        cells = pa.chunked_array(self.raw).combine_chunks()
        kind = cells.type
        if pa.types.is_dictionary(kind):
            cells = cells.dictionary.cast(pa.large_string()).take(cells.indices)
        elif pa.types.is_decimal(kind):
            cells = cells.cast(pa.large_string())
        elif pa.types.is_date(kind):
            cells = cells.cast(pa.timestamp("s"))
        kind = cells.type
        if kind in (pa.string(), pa.large_string(), pa.string_view()):
            self.raw = cells.cast(pa.large_string())
        elif pa.types.is_primitive(kind) and not pa.types.is_null(kind) and not pa.types.is_interval(kind):
            self._empty = arrow.nulls(cells)
            self._zoned = bool(getattr(kind, "tz", None))
            self.raw = arrow.flags(cells) if pa.types.is_boolean(kind) else arrow.values(cells)
            if pa.types.is_temporal(kind):
                letter = "M" if pa.types.is_timestamp(kind) else "m"
                self.raw = self.raw.astype(np.int64, copy=False).view(f"{letter}8[{kind.unit}]")
        else:
            self.raw = cells.to_pylist()

    def _array(self) -> np.ndarray | None:
        """A NumPy array of numbers or times, or None if the cells are text."""
        data = self.raw
        if _is_arrow(data):
            return None
        try:
            array = np.asarray(data)
            if array.dtype == object and array.size and np.ndim(array.flat[0]):
                array = np.array(array.tolist(), float)
            if hasattr(data, "filled") and data.mask.any():
                array = data.astype(float).filled(math.nan)
            if array.ndim != 1 and array.dtype.kind in "OUST":
                array = array.astype(float)
        except ValueError, TypeError:
            raise self.error("must be an array of numbers, with rows of one length") from None
        if array.dtype.kind in "OUST":
            return None
        if array.ndim == 0 or array.dtype.kind not in "biufmM":
            found = array.dtype if array.ndim else "just one"
            raise self.error(f"must hold a number for each sample, not {found}")
        return array

    def _parse_stamps(self, beside_date: bool) -> Cells:
        from stlc.traces import dates, parsing

        text = self.text()
        if whole := parsing.whole_numbers(text):
            return Cells(*whole)
        if dated := dates.stamps(text, beside_date):
            stamps, form = dated
            return Cells(stamps, text.empty(), form)
        return Cells(*parsing.numbers(text, self.table, {}, dates.EXPECTED))

    def _garbled(self, words: list[str], expected: Iterable[str]) -> np.ndarray:
        """Which words were misread. An expected text that the encoding lacks points to another code page."""
        encoding = self.table.encoding
        foreign = any(text.encode(encoding, "ignore").decode(encoding) != text for text in expected)
        return np.array(["\ufffd" in word or (foreign and not word.isascii()) for word in words], bool)


def _is_arrow(cells: Any) -> bool:
    return hasattr(cells, "is_null")


def _spelling(cell: object) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    return "" if str(cell) in ("None", "nan", "<NA>", "NaT") else str(cell)


def _without_point(word: str) -> str:
    found = _WHOLE_AS_FLOAT.fullmatch(word)
    return found[1] if found else word
