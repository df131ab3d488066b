"""Arrays of numbers from CSV and `.npy` files."""

import csv
import io
import re
from tokenize import TokenError

import numpy as np

from stlc.frontend.files.folder import BadFile, text_of
from stlc.frontend.resource_limits import MAX_AXES, MAX_NODES

Row = tuple[int, list[str]]  # a line's number, and its cells

_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?)", re.IGNORECASE | re.ASCII)
_DATUM = re.compile(
    r"[-+−.,]*\d[^a-z]*(e[+-]?\d+)?|[+-]?inf|nan?|null|none|#?n/a|#[a-z/0]+[!?]", re.IGNORECASE
)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def read_array(name: str, content: bytes) -> np.ndarray:
    is_binary = name.lower().endswith(".npy") or content.startswith(b"\x93NUMPY")
    numbers = _from_npy(content) if is_binary else _from_csv(text_of(content))
    if not numbers.size:
        raise BadFile("holds no numbers")
    return numbers


def _too_many() -> BadFile:
    return BadFile(f"holds more than {MAX_NODES:,} numbers", too_large=True)


def _from_npy(content: bytes) -> np.ndarray:
    try:
        array = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    except ValueError, TypeError, OverflowError, MemoryError, SyntaxError, TokenError:
        raise BadFile("is damaged, or is not an array of numbers that `numpy.save` wrote") from None
    if array.dtype.kind not in "biuf":
        raise BadFile(f"holds values of the type {array.dtype.name}, and not real numbers")
    if array.size > MAX_NODES:
        raise _too_many()
    if array.ndim > MAX_AXES:
        raise BadFile(f"has more than {MAX_AXES} axes", too_large=True)
    if np.isnan(array).any():
        raise BadFile(f"has a NaN at {np.argwhere(np.isnan(array))[0].tolist()}")
    return array.astype(float)


def _from_csv(text: str) -> np.ndarray:
    """One column is a vector, and several are a matrix."""
    if sum(map(text.count, ",;\t\n")) > 4 * MAX_NODES:
        raise _too_many()
    lines = [(number, line) for number, line in enumerate(re.split(r"\r*\n|\r", text), 1) if line[:2] != "# "]
    last = next((line for _, line in reversed(lines) if line.strip()), "")
    delimiter = _delimiter(last.strip(" "), text)
    table = [(number, _cells(number, line, delimiter)) for number, line in lines]
    start = next((index for index, (_, cells) in enumerate(table) if any(map(_DATUM.fullmatch, cells))), None)
    if start is None:
        raise BadFile("holds no numbers")
    rows = [(number, cells) for number, cells in table[start:] if cells]
    above = next((index for index in reversed(range(start)) if table[index][1]), None)
    header = [] if above is None else table[above][1]
    _check_shape(rows, header if delimiter != " " else [])  # names may hold spaces
    if len(rows[0][1]) == 1:
        _check_no_gap(table[start if above is None else above :], rows[-1][0])
    if len(rows) * len(rows[0][1]) > MAX_NODES:
        raise _too_many()
    numbers = _numbers(rows, delimiter)
    return numbers[:, 0] if numbers.shape[1] == 1 else numbers


def _delimiter(line: str, text: str) -> str:
    """The last line's, since the first may be a title. Under `;` and tabs, a comma is a decimal one."""
    unquoted = re.sub(r'"[^"]*"', "0", line)
    return next((mark for mark in ";\t, " if mark in unquoted), "," if "," in text else " ")


def _cells(number: int, line: str, delimiter: str) -> list[str]:
    """Without the empty ones at its end."""
    try:
        reader = csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True)
        cells = [cell.strip() for cell in next(reader, [])]
    except csv.Error:
        raise BadFile(f"has a cell that is too long on line {number}") from None
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _check_shape(rows: list[Row], header: list[str]) -> None:
    first, width = rows[0][0], len(rows[0][1])
    for number, cells in rows:
        if len(cells) != width:
            raise BadFile(f"has {len(cells)} cells on line {number}, and {width} on line {first}")
    if len(header) == width and not header[0]:
        raise BadFile("has a first column with no name, as an index has", "name it, or leave it out")
    if len(header) == 1 and width == 2:
        advice = "name both columns, or write decimals with a point"
        raise BadFile(f"has one name for the two cells on line {first}", advice)
    if len(header) > width:
        raise BadFile(f"has {len(header)} names, but only {width} cells on line {first}")


def _check_no_gap(lines: list[Row], last: int) -> None:
    """In a single column, an empty line is an empty cell."""
    for number, cells in lines:
        if not cells and number < last:
            raise BadFile(f"has no number on line {number}", "fill it in, or remove the line")


def _numbers(rows: list[Row], delimiter: str) -> np.ndarray:
    cells = [cell.replace("−", "-") for _, row in rows for cell in row]
    commas = [cell for cell in cells if "," in cell]
    maybe_thousands = delimiter != ";" and all(map(_THOUSANDS.fullmatch, commas))
    if commas and not maybe_thousands and not any("." in cell for cell in cells):
        cells = [cell.replace(",", ".") for cell in cells]
    for index, cell in enumerate(cells):
        if not _NUMBER.fullmatch(cell):
            row, column = divmod(index, len(rows[0][1]))
            number, written = rows[row][0], rows[row][1][column]
            found = f"`{written[:40]}`" if written else "an empty cell"
            advice = "write decimals with a point, and no thousands separator" if "," in written else None
            raise BadFile(f"has {found} in place of a number on line {number}, column {column + 1}", advice)
    return np.array(cells, float).reshape(len(rows), -1)
