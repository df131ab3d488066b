"""A table: titled columns that load on demand. Each file format and kind of frame is an adapter to it."""

import io
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, Literal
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
    fault = ""  # why its columns are not known, if they are not
    is_mapping = False
    is_sheet = False  # of a workbook, whose other sheets may be other logs
    has_empty_cells = True  # if not, a NaN is always a logged value, which `hold` does not fill
    aliases: Sequence[str] = ()  # a topic that has these is found by no other name
    short_name = ""  # the alias to show, for a topic whose columns are known by their topic too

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
        self.source = name  # the file, which may hold other tables too
        self.header = header
        self._loader = load
        self.time_unit = time_unit
        self.is_mapping = is_mapping

    @cached_property
    def topic(self) -> str:
        return Path(self.name).stem

    @cached_property
    def _alike(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for position, title in enumerate(self.header):
            found.setdefault(loosely(title), []).append(position)
        return found

    def load(self, kinds: Mapping[int, Kind]) -> Sequence[Any]:
        return self._loader(kinds)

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


def open_bytes(content: Path | bytes) -> BinaryIO:
    return io.BytesIO(content) if isinstance(content, bytes) else content.open("rb")


@contextmanager
def blaming(name: str, *failures: type[Exception]) -> Iterator[None]:
    """Turn a library's failure into an error that names the source."""
    try:
        yield
    except StlcError:
        raise
    except failures as error:
        reason = str(error).partition("\n")[0] or type(error).__name__
        if Exception in failures:  # its library fails in any way on a bad file, and seldom says so
            reason = f"it cannot be read, and may be damaged or cut short ({reason[:200]})"
        raise StlcError(f"{name}: {reason}") from None


def cut_short(end: str) -> str:
    return f"the file is cut short, so the log ends with {end}"


def loosely(name: str) -> str:
    """A name without its case and its spacing."""
    return " ".join(normalize("NFKC", name).casefold().split())


def quoted(text: object, letters: int = SHOWN_LETTERS) -> str:
    """A cell or a name in a message: short, and on one line."""
    whole = str(text)
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in whole[:letters])
    return f"`{shown}`" if len(whole) <= letters else f"`{shown}...`"


def listed(names: Sequence[str]) -> str:
    rest = ", ..." if len(names) > SHOWN_TITLES else ""
    return ", ".join(map(quoted, names[:SHOWN_TITLES])) + rest


def listing(header: Sequence[str]) -> str:
    return f"the columns are {listed(header)}"
