"""Dates and times of day, as loggers and spreadsheets spell them."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import polars as pl

# Other spellings of a day, and the orders that each may be meant in.
_DAYS = {
    r"^(\d{4})[./](\d\d?)[./](\d\d?)": ["$1-$2-$3"],
    r"^(\d\d?)\.(\d\d?)\.(\d{4}),?": ["$3-$2-$1"],
    r"^(\d\d?)[/-](\d\d?)[/-](\d{4}),?": ["$3-$1-$2", "$3-$2-$1"],
}
_FORMS = ["%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%dT%H:%M", "%Y%m%dT%H%M%S%.f"]
_UNZONED = ["%Y-%m-%d", "%Y-%m-%dT%I:%M:%S%.f %p", "%Y-%m-%dT%I:%M %p"]


def readings(text: pl.Series) -> list[pl.Series]:
    """Each way to read a column that is spelled like its first cell, with nulls where a cell does not fit."""
    first = str(text.drop_nulls().first())
    if re.match(r"\d\d?:\d\d:\d\d", first):
        form = "%I:%M:%S%.f %p" if first[-1] in "Mm" else "%H:%M:%S%.f"
        return [text.str.replace(",", ".", literal=True).str.to_time(form, strict=False)]
    for pattern, orders in _DAYS.items():
        if re.match(pattern, first):
            return [_iso(text.str.replace(pattern, order)) for order in orders]
    return [_iso(text)] if re.match(r"\d{4}-\d\d-\d\d|\d{8}T", first) else []


def _iso(text: pl.Series) -> pl.Series:
    import polars as pl

    text = text.str.replace(" ", "T", literal=True).str.replace(",", ".", literal=True)
    zoned = re.search(r"T.*(Z|[+-]\d\d(:?\d\d)?)$", str(text.drop_nulls().first()))
    text = text.set(~text.str.contains(r"^(1[7-9]|2[01])\d\d").fill_null(True), "?")  # fits in int64
    stamps = pl.repeat(None, len(text), dtype=pl.Datetime("ns", "UTC" if zoned else None), eager=True)
    for form in [f"{form}%#z" for form in _FORMS] if zoned else _FORMS + _UNZONED:
        if stamps.null_count() > text.null_count():
            found = text.str.to_datetime(form, time_unit="ns", strict=False, cache=False)
            stamps = stamps.fill_null(found.cast(stamps.dtype))
    return stamps
