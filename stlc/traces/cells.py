"""A column's cells as numbers, truths, texts or time stamps. What is unclear is an error."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from stlc.errors import StlcError
from stlc.traces import dates
from stlc.traces.stamps import Form
from stlc.traces.tables import Table, quoted

if TYPE_CHECKING:
    import polars as pl

GROUPED = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"  # a decimal, or a whole number in thousands
_EMPTY = ["", "na", "n/a", "#n/a", "null", "none", "-"]
_TRUTHS = {"true": "1", "false": "0", "yes": "1", "no": "0", "on": "1", "off": "0"}
_TEXT_ADVICE = 'a column is read as text only if the spec compares it with some, as in `mode == "RTL"`'


@dataclass(frozen=True)
class Cells:
    values: np.ndarray
    empty: np.ndarray | None = None  # None where the source can only mark an empty cell by a NaN
    form: Form = "numbers"  # of time stamps


class Column:
    def __init__(self, table: Table, position: int, raw: Any) -> None:
        """`raw` is a polars Series, or anything that NumPy makes an array of."""
        nested = _is_series(raw) and raw.dtype.is_nested()
        self.table, self.position, self.raw = table, position, raw.to_list() if nested else raw

    def numbers(self) -> Cells:
        data = self._data("biuf")
        if isinstance(data, np.ndarray):
            return Cells(data.astype(float, copy=False))
        if data.dtype.is_temporal():
            raise self.error("holds dates, where the spec needs numbers")
        if not data.dtype.is_numeric():
            data = self._parse(data, f"a number ({_TEXT_ADVICE})", _TRUTHS)
        return Cells(data.cast(float).to_numpy(), data.is_null().to_numpy())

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
        raw = self.raw if _is_series(self.raw) else np.asarray(self.raw, object)
        text = _stripped(_as_text(raw)).str.normalize("NFC").replace("", None)
        self._refuse(text.str.contains("\ufffd"), text, "is not UTF-8; save the file in that encoding")
        found = text.drop_nulls().unique(maintain_order=True)
        floats = str(getattr(self.raw, "dtype", "")).lower().startswith("float")
        # pandas turns whole numbers into floats beside a gap, so 1.0 in memory may stand for the text "1".
        spelled = {each: each if each in codes or not floats else each.removesuffix(".0") for each in found}
        known = {each: codes.setdefault(word, len(codes)) for each, word in spelled.items()}
        return Cells(text.replace_strict(known, default=None).cast(float).to_numpy().reshape(raw.shape))

    def stamps(self) -> Cells:
        """Whole numbers and dates stay in int64, since a float cannot hold nanoseconds since 1970."""
        data, zoned = self._data("biufmM"), False
        if not isinstance(data, np.ndarray):
            import polars as pl

            if data.dtype == pl.String:
                data = self._parse_stamps(data)
            if data.dtype.is_integer():
                whole = data.cast(pl.Int64, wrap_numerical=True).fill_null(0)
                return Cells(whole.to_numpy(), data.is_null().to_numpy())
            if data.dtype.is_numeric():
                floats = data if data.dtype.is_float() else data.cast(float)  # the type sets the rounding
                return Cells(floats.to_numpy(), data.is_null().to_numpy())
            zoned = bool(getattr(data.dtype, "time_zone", None))
            data = (data.cast(pl.Duration("ns")) if data.dtype == pl.Time else data).to_numpy()
        if (kind := data.dtype.kind) not in "mM":
            return Cells(data if kind == "f" else data.astype(np.int64, copy=False))
        fine = f"{kind}8[ns]"
        most = 2**63 // max(np.array(1, data.dtype).astype(fine).item(), 1)  # NumPy would wrap round past it
        if (far := abs(data.view(np.int64)) > most).any():
            raise self.error(f"{quoted(data[far][0])} is too far from 1970", far.argmax())
        form: Form = "durations" if kind == "m" else "UTC dates" if zoned else "local dates"
        return Cells(data.astype(fine, copy=False).view(np.int64), np.isnat(data), form)

    def error(self, message: str, row: int | None = None) -> StlcError:
        return self.table.error(message, row, self.position)

    def _data(self, kinds: str) -> Any:
        """A NumPy array of one of these `kinds`, or a polars Series of numbers, times or text."""
        data = self.raw
        if _is_series(data):
            return data if data.dtype.is_numeric() or data.dtype.is_temporal() else _as_text(data)
        try:
            array = np.asarray(data)
            if array.dtype == object and array.size and np.ndim(array.flat[0]):
                array = np.array(array.tolist(), float)
            if hasattr(data, "filled") and data.mask.any():
                array = data.astype(float).filled(math.nan)
            if array.ndim != 1 and array.dtype.kind in "OUST":
                array = array.astype(float)
        except (ValueError, TypeError):
            raise self.error("must be an array of numbers, with rows of one length") from None
        if array.dtype.kind in "OUST":
            return _as_text(array)
        if array.ndim == 0 or array.dtype.kind not in kinds:
            found = array.dtype if array.ndim else "just one"
            raise self.error(f"must hold a number for each sample, not {found}")
        return array

    def _parse(self, raw: pl.Series, expected: str, words: dict[str, str]) -> pl.Series:
        """Text as numbers, some of which may be `words`."""
        text = self._with_points(_stripped(raw))
        values = text.cast(float, strict=False)
        if values.null_count() > text.null_count():
            text = text.str.to_lowercase().str.replace("\u2212", "-", literal=True)
            values = text.replace(words).cast(float, strict=False)
            self._refuse(values.is_null() & ~text.is_in(_EMPTY), raw, f"is not {expected}")
        return values

    def _with_points(self, text: pl.Series) -> pl.Series:
        """`1,234` and `1.234` are read as decimals only where the rest of the table leaves no doubt."""
        commas, points = (text.str.contains(mark, literal=True) for mark in ",.")
        if points.any():
            self._refuse(
                commas, text, "has a comma, while its column has points; remove thousands separators"
            )
        mark, marked = (",", commas) if commas.any() else (".", points)
        if self.table.decimal_marks:
            usual = mark in self.table.decimal_marks
        elif self.table.separator == ";":
            usual = mark == "," or marked.all()
        else:
            usual = mark == "."
        if not usual and text.filter(marked).str.contains(GROUPED).all():
            self._refuse(
                marked, text, "may be a decimal or a number in thousands; write it without that doubt"
            )
        return text.str.replace(",", ".", literal=True) if mark == "," else text

    def _parse_stamps(self, raw: pl.Series) -> pl.Series:
        import polars as pl

        text = _stripped(raw).replace("", None)
        if (whole := text.cast(pl.Int64, strict=False)).null_count() == text.null_count():
            return whole
        expected = "a number or an ISO 8601 date from 1700 to 2199, such as 2025-03-01T10:00:00.5Z"
        if not (readings := dates.readings(text)):
            self._refuse(text.str.contains(r"^\d+:\d\d$"), raw, "may be hours or minutes: write 10:00:00")
            return self._parse(raw, expected, {})
        stamps, *others = sorted(readings, key=pl.Series.null_count)
        self._refuse(stamps.is_null() & text.is_not_null(), raw, f"is not {expected}, written like the first")
        if others and others[0].null_count() == stamps.null_count():
            self._refuse(
                stamps != others[0], raw, "may have its day or its month first: write ISO 8601 dates"
            )
        return stamps

    def _refuse(self, wrong: pl.Series, cells: pl.Series, complaint: str) -> None:
        if wrong.any():
            row = wrong.arg_true()[0]
            raise self.error(f"{quoted(cells[row])} {complaint}", row)


def _is_series(cells: Any) -> bool:
    """Without importing polars, which arrays of numbers do not need."""
    return hasattr(cells, "is_null")


def _as_text(cells: np.ndarray | pl.Series) -> pl.Series:
    import polars as pl

    if isinstance(cells, pl.Series) and cells.dtype not in (pl.Object, pl.Binary, pl.Duration):
        return cells.cast(str)
    return pl.Series(list(map(_text, np.ravel(cells).tolist())), dtype=pl.String)


def _text(cell: object) -> str | None:
    if isinstance(cell, str | bytes):
        return cell if isinstance(cell, str) else cell.decode(errors="replace")
    return None if str(cell) in ("None", "nan", "<NA>", "NaT") else str(cell)


def _stripped(text: pl.Series) -> pl.Series:
    return text.str.strip_chars(' \t\r\n"\0\xa0\x1a')
