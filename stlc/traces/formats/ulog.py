"""PX4's ULog files. The format is described at https://docs.px4.io/main/en/dev_log/ulog_file_format.

pyulog gives either every topic in full, or nothing at all of the topics that it skips. But their stamps say
when the log starts and ends. So it is shown only each topic's first message, from which it tells the layout,
and the wanted fields are then gathered from the file. A damaged file it reads whole, to find what is sound.
"""

import io
import re
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pyulog import ULog

from stlc.traces.recordings import TopicTable
from stlc.traces.tables import Kind, blaming, cut_short

FILE_HEADER = 16  # bytes
MESSAGE_HEADER = 3  # its size in two bytes, and its kind
DATA_HEADER = 5  # and then the number of its topic, in two more
KINDS = list(b"ABCDFILMOPQRS")
DEFINITIONS = list(b"AF")  # of topics and of their formats
DATA = ord("D")


class ULogTopic(TopicTable):
    def __init__(self, source: str, layout: ULog.Data, rows: int, field: Callable[[str], np.ndarray]) -> None:
        """`field` gives the values of a field by its name."""
        super().__init__(source, f"{layout.name}_{layout.multi_id}", rows, "us", [layout.name])
        self.short_name = layout.name
        self._layout = layout
        self._field = field

    @cached_property
    def _parts(self) -> dict[str, list[str]]:
        """The fields of each column. An array of characters is one text."""
        parts: dict[str, list[str]] = {"timestamp": ["timestamp"]}
        for field in self._layout.field_data:
            name = field.field_name
            if field.type_str == "char" and name.endswith("]"):
                parts.setdefault(re.sub(r"\[\d+]$", "", name), []).append(name)
            elif "_padding" not in name:
                parts[name] = [name]
        return parts

    @cached_property
    def header(self) -> Sequence[str]:  # type: ignore[override]
        return list(self._parts)

    def load(self, kinds: Mapping[int, Kind]) -> list[np.ndarray]:
        return [self._column(self.header[position] if position else "timestamp") for position in kinds]

    def _column(self, title: str) -> np.ndarray:
        if title in self._layout.data:
            return self._field(title)
        letters = np.stack([self._field(name) for name in self._parts[title]], axis=1)
        return np.array([row.tobytes().partition(b"\0")[0] for row in letters], object)


@contextmanager
def open_tables(name: str, content: Path | bytes) -> Iterator[Sequence[TopicTable]]:
    data = content.read_bytes() if isinstance(content, Path) else content
    bounds = _message_bounds(data)
    tables = _indexed(name, data, bounds)
    notes = []
    if tables is None:
        log = _parse(name, data)
        tables = [_whole(name, topic) for topic in log.data_list if "timestamp" in topic.data]
        if log.file_corruption:
            notes.append("the file is damaged, so some of its messages are missing")
    elif bounds[-1] < len(data):
        notes.append(cut_short("its last whole message"))
    for table in tables:
        table.notes = notes
    yield tables


def _message_bounds(data: bytes) -> np.ndarray:
    """Where each whole message starts, and where the last one ends."""
    bounds = array("q")
    at = FILE_HEADER
    last = len(data) - MESSAGE_HEADER
    while at <= last:
        bounds.append(at)
        at += MESSAGE_HEADER + data[at] + (data[at + 1] << 8)
    if at <= len(data) or not bounds:
        bounds.append(at)
    return np.frombuffer(bounds, np.int64)


def _indexed(name: str, data: bytes, bounds: np.ndarray) -> list[ULogTopic] | None:
    """None if the messages do not follow each other soundly."""
    raw = np.frombuffer(data, np.uint8)
    starts, sizes = bounds[:-1], np.diff(bounds)
    kinds = raw[starts + 2]
    is_data = kinds == DATA
    if not (np.isin(kinds, KINDS).all() and is_data.any() and (sizes[is_data] > DATA_HEADER).all()):
        return None
    if data[FILE_HEADER + 2] == ord("B") and any(data[FILE_HEADER + 11 : FILE_HEADER + 19]):
        return None  # its flags of incompatibility: more was appended after a crash, or the format is newer

    messages = np.flatnonzero(is_data)
    numbers = _gather(raw, starts[messages] + MESSAGE_HEADER, np.dtype("<u2"))
    order = np.argsort(numbers, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)
    by_topic = {int(numbers[group[0]]): messages[group] for group in groups}

    shown = np.isin(kinds, DEFINITIONS)
    shown[[own[0] for own in by_topic.values()]] = True
    excerpts = [data[bounds[index] : bounds[index + 1]] for index in np.flatnonzero(shown)]
    log = _parse(name, b"".join([data[:FILE_HEADER], *excerpts]))
    if log.file_corruption or len(log.data_list) != len(by_topic):
        return None
    tables = []
    for layout in log.data_list:
        own = by_topic[layout.msg_id]
        if (sizes[own] != sizes[own[0]]).any():
            return None
        if "timestamp" in layout.data:
            field = partial(_field, raw, starts[own] + DATA_HEADER, layout)
            tables.append(ULogTopic(name, layout, len(own), field))
    return tables


def _whole(name: str, topic: ULog.Data) -> ULogTopic:
    return ULogTopic(name, topic, len(topic.data["timestamp"]), topic.data.__getitem__)


def _field(raw: np.ndarray, payloads: np.ndarray, layout: ULog.Data, name: str) -> np.ndarray:
    """pyulog's columns are views of an array of records, whose type says where each field lies."""
    kind, offset = layout.data[name].base.dtype.fields[name]
    return _gather(raw, payloads + offset, kind)


def _gather(raw: np.ndarray, places: np.ndarray, kind: np.dtype) -> np.ndarray:
    return sliding_window_view(raw, kind.itemsize).view(kind)[places, 0]


def _parse(name: str, data: bytes) -> ULog:
    with blaming(name, Exception), redirect_stdout(io.StringIO()):  # it prints what it finds wrong
        return ULog(io.BytesIO(data))
