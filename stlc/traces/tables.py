"""A table: titled columns that load on demand. Each file format and kind of frame is an adapter to it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal
from unicodedata import normalize

from stlc.errors import StlcError

Kind = Literal["time", "date", "number", "boolean", "text"]  # what a column is wanted as

# From the wanted columns' positions to their cells, as Arrow arrays or anything that NumPy takes.
Loader = Callable[[Mapping[int, Kind]], Sequence[Any]]

SHOWN_LETTERS = 60
SHOWN_TITLES = 12


class Table:
    # Only text files set these.
    separator = ""
    encoding = "utf_8"
    decimal_marks: Collection[str] = ()  # those that the first rows use beyond doubt
    notes: Sequence[str] = ()  # what looks wrong, though it could be read

    def __init__(
        self,
        name: str,
        header: Sequence[str],
        load: Loader,
        *,
        time_unit: str | None = None,
        is_mapping: bool = False,
    ) -> None:
        """`time_unit` is one that the source states apart from the time column's title."""
        self.name = name
        self.header = header
        self.load = load
        self.time_unit = time_unit
        self.is_mapping = is_mapping
        self._alike: dict[str, list[int]] = {}
        for position, title in enumerate(header):
            self._alike.setdefault(loosely(title), []).append(position)

    def find(self, name: str) -> int | None:
        """The column with this exact name, or else the only one that differs by case or spaces."""
        alike = self._alike.get(loosely(name), [])
        found = [position for position in alike if self.header[position] == name] or alike
        if len(found) > 1:
            numbers = " and ".join(str(position + 1) for position in found)
            raise self.error(f"{quoted(name)} is ambiguous: it matches columns {numbers}")
        return found[0] if found else None

    def place(self, row: int) -> str:
        return f"row {row + 1}"

    def error(self, message: str, row: int | None = None, column: int | None = None) -> StlcError:
        where = [self.name]
        if row is not None:
            where.append(self.place(int(row)))
        if column is not None:
            where.append(f"column {quoted(self.header[column].strip())}")
        return StlcError(f"{', '.join(where)}: {message}")


def loosely(name: str) -> str:
    """A name without its case and its spacing."""
    return " ".join(normalize("NFKC", name).casefold().split())


def quoted(text: object) -> str:
    """A cell or a name in a message: short, and on one line."""
    whole = str(text)
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in whole[:SHOWN_LETTERS])
    return f"`{shown}`" if len(whole) <= SHOWN_LETTERS else f"`{shown}...`"


def listing(header: Sequence[str]) -> str:
    rest = ", ..." if len(header) > SHOWN_TITLES else ""
    return f"the columns are {', '.join(map(quoted, header[:SHOWN_TITLES]))}{rest}"
