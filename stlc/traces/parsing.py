"""Columns of text as numbers. What is unclear is an error."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stlc.errors import StlcError
from stlc.traces import arrow
from stlc.traces.tables import Table, quoted

GROUPED = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"  # a decimal, or a whole number in thousands
TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, "on": 1.0, "off": 0.0}
_GAPS = {"", "na", "n/a", "#n/a", "null", "none", "-"}
_DECIMAL = r"^-?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_OTHER_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)", re.ASCII)
_HEXADECIMAL = re.compile(r"[+-]?0x[0-9a-f]{1,32}")
_SPACING = " \t\r\n\0\xa0\x1a"


class Text:
    """A column's cells without their surrounding spaces. `error` places a message at a row."""

    def __init__(self, cells: pa.Array, error: Callable[[str, int], StlcError]) -> None:
        self.cells = pc.utf8_trim(cells, _SPACING)
        self.error = error

    def refuse(self, wrong: np.ndarray, complaint: str) -> None:
        if wrong.any():
            row = int(wrong.argmax())
            raise self.error(f"{quoted(self.cells[row].as_py())} {complaint}", row)

    def empty(self) -> np.ndarray:
        return arrow.nulls(self.cells) | (arrow.values(pc.binary_length(self.cells)) == 0)


def whole_numbers(text: Text) -> tuple[np.ndarray, np.ndarray] | None:
    """The values and which cells are empty, if all the others are whole numbers."""
    empty = text.empty()
    values = np.zeros(len(empty), np.int64)
    try:
        filled = arrow.select(text.cells, ~empty)
        filled[:1].cast(pa.int64())  # fails at once on a column of dates or decimals
        values[~empty] = arrow.values(filled.cast(pa.int64()))
    except pa.ArrowInvalid:
        return None
    return values, empty


def numbers(
    text: Text, table: Table, words: dict[str, float], expected: str
) -> tuple[np.ndarray, np.ndarray]:
    """The values and which cells are gaps. Some cells may be `words`."""
    cells = _with_points(text, table)
    plain = arrow.matching(cells, _DECIMAL)
    values = np.full(len(cells), np.nan)
    values[plain] = arrow.values(arrow.select(cells, plain).cast(pa.float64()))

    others, index = arrow.distinct(arrow.select(cells, ~plain))
    others = [word.lower().replace("\u2212", "-") for word in others]
    meanings = [_meaning(word, words) for word in others]
    values[~plain] = np.array(meanings, float)[index]
    gaps = np.zeros(len(cells), bool)
    gaps[~plain] = np.array([word in _GAPS for word in others], bool)[index]
    unread = np.zeros(len(cells), bool)
    unread[~plain] = np.array([meaning is None for meaning in meanings], bool)[index]
    text.refuse(unread & ~gaps, f"is not {expected}")
    return values, gaps


def _meaning(word: str, words: dict[str, float]) -> float | None:
    if _HEXADECIMAL.fullmatch(word):
        return float(int(word, 16))
    return float(word) if _OTHER_NUMBER.fullmatch(word) else words.get(word)


def _with_points(text: Text, table: Table) -> pa.Array:
    """`1,234` and `1.234` are read as decimals only where the rest of the table leaves no doubt."""
    commas = arrow.flags(pc.match_substring(text.cells, ","))
    points = arrow.flags(pc.match_substring(text.cells, "."))
    if points.any():
        text.refuse(commas, "has a comma, while its column has points; remove thousands separators")
    mark, marked = (",", commas) if commas.any() else (".", points)
    if table.decimal_marks:
        usual = mark in table.decimal_marks
    elif table.separator == ";":
        usual = mark == "," or bool((marked | text.empty()).all())
    else:
        usual = mark == "."
    if not usual and arrow.matching(arrow.select(text.cells, marked), GROUPED).all():
        text.refuse(marked, "may be a decimal or a number in thousands; write it without that doubt")
    return pc.replace_substring(text.cells, ",", ".") if mark == "," else text.cells
