"""Files, mappings and data frames as one kind of table, whose columns load on demand."""

import os
from codecs import BOM_UTF8
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np

from stlc.errors import StlcError

TIME_NAMES = ("t", "time", "timestamp")
HEAD = 1 << 20  # a file's header lies within this many bytes

# From {position: "time", "number", "boolean" or "text"} to those columns, as arrays or polars Series.
Loader = Callable[[Mapping[int, str]], Sequence[Any]]


class Table:
    separator = ""  # of a CSV file
    decimal_marks: Collection[str] = ()  # those that its first rows use beyond doubt

    def __init__(self, name: str, header: Sequence[str], load: Loader, is_mapping: bool = False) -> None:
        self.name, self.header, self.load, self.is_mapping = name, header, load, is_mapping
        self.alike: dict[str, list[int]] = {}  # the positions of each title, `loosely` spelled
        for position, title in enumerate(header):
            self.alike.setdefault(loosely(title), []).append(position)

    def place(self, row: int) -> str:
        return f"row {row + 1}"

    def error(self, message: str, row: int | None = None, column: int | None = None) -> StlcError:
        where = [self.name]
        if row is not None:
            where.append(self.place(int(row)))
        if column is not None:
            where.append(f"column {quoted(self.header[column].strip())}")
        return StlcError(f"{', '.join(where)}: {message}")

    def find(self, name: str) -> int | None:
        """The column with this exact name, or else the only one that differs by case or spaces."""
        alike = self.alike.get(loosely(name), [])
        found = [position for position in alike if self.header[position] == name] or alike
        if len(found) > 1:
            numbers = " and ".join(str(position + 1) for position in found)
            raise self.error(f"{quoted(name)} is ambiguous: it matches columns {numbers}")
        return found[0] if found else None


def loosely(name: str) -> str:
    return normalize("NFKC", name).strip().casefold()


def quoted(text: object) -> str:
    """A cell or a name in a message: short, and on one line."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text)[:61])
    return f"`{shown}`" if len(str(text)) <= 60 else f"`{shown}...`"


def open_table(source: Any, wanted: Sequence[str]) -> Table:
    """`wanted` names the columns by which a CSV file's header is told from its title rows."""
    if isinstance(source, str | os.PathLike):
        return _file(Path(source), wanted)
    if hasattr(source, "collect_schema"):
        return _polars("the trace", source.lazy())
    if hasattr(source, "reset_index") and hasattr(source, "columns"):
        return _pandas(source)
    if isinstance(source, np.ndarray) and source.dtype.names:
        source = {name: source[name] for name in source.dtype.names}
    if not isinstance(source, Mapping):
        raise StlcError(
            f"a trace is a path, a mapping of arrays or a data frame, not {type(source).__name__}"
        )
    keys = list(source)
    return Table("the trace", list(map(str, keys)), lambda kinds: [source[keys[i]] for i in kinds], True)


def _pandas(frame: Any) -> Table:
    """The index is a column too, if it has a name or holds times."""
    header, index = list(map(str, frame.columns)), frame.index
    if index.name is not None and str(index.name) not in header:
        header.append(str(index.name))
    elif index.dtype.kind in "mM" and not any(loosely(title) in TIME_NAMES for title in header):
        header.append("time")

    def column(position: int) -> Any:
        cells = (frame.iloc[:, position] if position < len(frame.columns) else index).array
        if getattr(cells, "tz", None) is None:
            return np.asarray(cells)
        import polars as pl

        return pl.Series(np.asarray(cells.tz_convert(None).as_unit("ns"))).dt.replace_time_zone("UTC")

    return Table("the trace", header, lambda kinds: list(map(column, kinds)))


def _polars(name: str, frame: Any) -> Table:
    import polars as pl

    def attempt(action: Callable[[], Any]) -> Any:
        try:
            return action()
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise StlcError(f"{name}: {str(error).splitlines()[0]}") from None

    def load(kinds: Mapping[int, str]) -> list[pl.Series]:
        return attempt(frame.select(pl.nth(list(kinds))).collect).get_columns()

    return Table(name, attempt(frame.collect_schema).names(), load)


def _file(path: Path, wanted: Sequence[str]) -> Table:
    import polars as pl

    from stlc.traces.delimited import Delimited

    try:
        with path.open("rb") as file:
            head = file.read(HEAD)
            if head.startswith(b"x^"):  # polars would take a first column `x^2` for the mark of zlib
                content: Path | bytes = BOM_UTF8 + head + file.read()
            else:  # A pipe can be read only once. An absolute path is never taken for a URL.
                content = path.absolute() if path.is_file() else head + file.read()
    except OSError as error:
        raise StlcError(f"{path}: {error.strerror}") from None
    if head.startswith(b"PAR1"):
        return _polars(str(path), pl.scan_parquet(content, glob=False, hive_partitioning=False))
    return Delimited(str(path), content, head, wanted)
