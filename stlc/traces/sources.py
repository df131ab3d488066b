"""Files, mappings and data frames, each as a `Table`."""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from stlc.errors import StlcError
from stlc.traces.tables import Kind, Table
from stlc.traces.units import time_columns

IN_MEMORY = "the trace"


def open_table(source: Any, signals: Collection[str], time: str | None) -> Table:
    """A text file's header is told from its title rows by the names of the `signals` and of the `time`."""
    if isinstance(source, str | os.PathLike):
        return _file(Path(source), signals, time)
    if hasattr(source, "collect_schema"):
        return _polars(source.lazy())
    if hasattr(source, "reset_index") and hasattr(source, "columns"):
        return _pandas(source)
    if isinstance(source, np.ndarray) and source.dtype.names:
        source = {name: source[name] for name in source.dtype.names}
    if not isinstance(source, Mapping):
        raise StlcError(
            f"a trace is a path, a mapping of arrays or a data frame, not {type(source).__name__}"
        )
    keys = list(source)

    def load(kinds: Mapping[int, Kind]) -> list[Any]:
        return [source[keys[position]] for position in kinds]

    return Table(IN_MEMORY, list(map(str, keys)), load, is_mapping=True)


def _file(path: Path, signals: Collection[str], time: str | None) -> Table:
    from stlc.traces.delimited import Delimited, open_bytes

    try:
        content = path if path.is_file() else path.read_bytes()  # a pipe can be read only once
        with open_bytes(content) as file:
            if file.read(4) == b"PAR1":
                return _parquet(str(path), content)
        return Delimited(str(path), content, signals, time)
    except OSError as error:
        raise StlcError(f"{path}: {error.strerror}") from None


def _parquet(name: str, content: Path | bytes) -> Table:
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    from stlc.traces.delimited import open_bytes

    with _blaming(name, pa.ArrowException, OSError, ValueError), open_bytes(content) as file:
        header = ParquetFile(file).schema_arrow.names

    def load(kinds: Mapping[int, Kind]) -> list[Any]:
        titles = [header[position] for position in kinds]
        with _blaming(name, pa.ArrowException, OSError, ValueError), open_bytes(content) as file:
            table = ParquetFile(file, pre_buffer=False).read(titles, use_threads=False)
        return [table[title] for title in titles]

    return Table(name, header, load)


def _polars(frame: Any) -> Table:
    import polars as pl

    with _blaming(IN_MEMORY, pl.exceptions.PolarsError):
        header = frame.collect_schema().names()

    def load(kinds: Mapping[int, Kind]) -> list[Any]:
        with _blaming(IN_MEMORY, pl.exceptions.PolarsError):
            return frame.select(pl.nth(list(kinds))).collect().get_columns()

    return Table(IN_MEMORY, header, load)


def _pandas(frame: Any) -> Table:
    """The index is a column too, if it has a name or holds times."""
    header = list(map(str, frame.columns))
    index = frame.index
    if index.name is not None and str(index.name) not in header:
        header.append(str(index.name))
    elif index.dtype.kind in "mM" and not any(header[found] != "T" for found in time_columns(header)):
        header.append("time")

    def column(position: int) -> Any:
        cells = (frame.iloc[:, position] if position < len(frame.columns) else index).array
        if getattr(cells, "tz", None) is None:
            return np.asarray(cells)
        import pyarrow as pa

        return pa.array(cells)

    return Table(IN_MEMORY, header, lambda kinds: list(map(column, kinds)))


@contextmanager
def _blaming(name: str, *failures: type[Exception]) -> Iterator[None]:
    """Turn a library's failure into an error that names the source."""
    try:
        yield
    except failures as error:
        raise StlcError(f"{name}: {str(error).splitlines()[0]}") from None
