"""Files, mappings and data frames, each as a `Table` or as one for each of its topics."""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stlc.errors import StlcError, missing_extra
from stlc.traces.folders import is_bag
from stlc.traces.tables import Kind, Table, blaming, open_bytes
from stlc.traces.units import time_columns

IN_MEMORY = "the trace"


class Format(NamedTuple):
    title: str
    adapter: str  # a module of `formats`
    extra: str


BAG = Format("a ROS bag", "bags", "ros")
WORKBOOK = Format("a workbook", "workbook", "xlsx")
FORMATS = {  # by how a file begins
    b"ULog\x01\x125": Format("a ULog file", "ulog", "ulog"),
    b"#ROSBAG V": BAG,
    b"SQLite format 3\0": BAG,
    b"\x89MCAP": Format("an MCAP file", "bags", "ros"),
    b"MDF     ": Format("an MDF file", "mdf", "mdf"),
    b"UnFinMF ": Format("an MDF file", "mdf", "mdf"),
}


def open_tables(source: Any, signals: Collection[str], time: str | None, stack: ExitStack) -> Sequence[Table]:
    """They can be loaded until the `stack` closes.

    A header is told from the title rows above it by the names of the `signals` and of the `time`.
    """
    if not isinstance(source, str | os.PathLike):
        return [_in_memory(source)]
    path = Path(source)
    try:
        tables = _file(path, signals, time, stack)
    except OSError as error:
        raise StlcError(f"{path}: {error.strerror}") from None
    if not tables:
        raise StlcError(f"{path}: there are no samples; the file may be cut short")
    return tables


def open_rows(t: Any, values: Mapping[str, Any]) -> Table:
    """One row or arrays of many, with the time apart."""
    if not isinstance(values, Mapping):
        raise StlcError(f"the values are a mapping from the signals' names, not {type(values).__name__}")
    columns = {**values, "t": t}
    return _in_memory(columns if np.ndim(t) else {name: [value] for name, value in columns.items()})


def _in_memory(source: Any) -> Table:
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


def _file(path: Path, signals: Collection[str], time: str | None, stack: ExitStack) -> Sequence[Table]:
    name = str(path)
    if is_bag(path):
        return stack.enter_context(_adapter(name, BAG).open_tables(name, path))
    content = path if path.is_file() else path.read_bytes()  # a pipe can be read only once
    with open_bytes(content) as file:
        head = file.read(32)
    if head.startswith(b"PAR1"):
        return [_parquet(name, content)]
    if head.startswith(b"PK\x03\x04") and path.suffix.lower() != ".zip":
        return stack.enter_context(_adapter(name, WORKBOOK).open_tables(name, content, signals, time))
    for magic, format in FORMATS.items():
        if head.startswith(magic):
            return stack.enter_context(_adapter(name, format).open_tables(name, content))
    from stlc.traces.delimited import Delimited

    return [Delimited(name, content, signals, time)]


def _adapter(name: str, format: Format) -> Any:
    try:
        return import_module(f"stlc.traces.formats.{format.adapter}")
    except ModuleNotFoundError as error:
        library = (error.name or "").partition(".")[0]
        raise missing_extra(f"{name}: {format.title} needs {library}", format.extra) from None


def _parquet(name: str, content: Path | bytes) -> Table:
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    with blaming(name, pa.ArrowException, OSError, ValueError), open_bytes(content) as file:
        header = ParquetFile(file).schema_arrow.names

    def load(kinds: Mapping[int, Kind]) -> list[Any]:
        titles = [header[position] for position in kinds]
        with blaming(name, pa.ArrowException, OSError, ValueError), open_bytes(content) as file:
            table = ParquetFile(file, pre_buffer=False).read(titles, use_threads=False)
        return [table[title] for title in titles]

    return Table(name, header, load)


def _polars(frame: Any) -> Table:
    import polars as pl

    with blaming(IN_MEMORY, pl.exceptions.PolarsError):
        header = frame.collect_schema().names()

    def load(kinds: Mapping[int, Kind]) -> list[Any]:
        with blaming(IN_MEMORY, pl.exceptions.PolarsError):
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
