"""ASAM MDF files. Each channel group is a topic, and its master channel is the time."""

import gc
import io
import logging
import math
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from asammdf import MDF
from asammdf.blocks.v4_constants import SYNC_TYPE_TIME

from stlc.errors import StlcError
from stlc.traces.extent import Outline
from stlc.traces.recordings import TIME, TopicTable
from stlc.traces.tables import Kind, blaming


class Group(TopicTable):
    def __init__(self, source: str, topic: str, file: Any, index: int) -> None:
        self._file = file
        self._index = index
        self._loaded: np.ndarray | None = None  # its stamps
        self._group = file.groups[index]
        super().__init__(source, topic, self._group.channel_group.cycles_nr, "s")
        master = file.masters_db.get(index)
        self._channels = [number for number in range(len(self._group.channels)) if number != master]
        self._master = None if master is None else self._group.channels[master]

    @property
    def is_timed(self) -> bool:
        """A group may also go by an angle or a distance, or by nothing."""
        remote = getattr(self._group.channel_group, "cg_master_index", None)
        master = self._master if remote is None else Group("", "", self._file, remote)._master
        return master is not None and getattr(master, "sync_type", SYNC_TYPE_TIME) == SYNC_TYPE_TIME

    @cached_property
    def header(self) -> Sequence[str]:  # type: ignore[override]
        names = [self._group.channels[number].name for number in self._channels]
        return [self._master.name if self._master else "time", *names]

    def find(self, name: str) -> int | None:
        """Tools add the device to a channel's name, as in `Speed\\XCP:1`. It may be left out."""
        found = super().find(name)
        if found is None and (full := [title for title in self.header if title.startswith(name + "\\")]):
            return super().find(full[0]) if len(full) == 1 else None
        return found

    def outline(self) -> Outline:
        """From its first and last two stamps. Reading any record unpacks its whole block."""
        stamps = self._loaded
        if stamps is None and len(self._group.data_blocks) > 1 and self.rows >= 4:
            stamps = np.append(self._stamps(0, 2), self._stamps(self.rows - 2, 2))
        elif stamps is None:
            stamps = self._stamps()
        ends = sorted([*stamps[:2].tolist(), *stamps[-2:].tolist()])
        if len(stamps) < min(self.rows, 4) or not all(map(math.isfinite, ends)):
            raise self.error("its time stamps are damaged or cut short")
        if self.rows < 4:
            return self.outline_of(stamps)
        first, second, last_but_one, last = map(Fraction, ends)
        step = (ends[2] - ends[1]) / (self.rows - 3) or None
        return Outline(first, second, last_but_one, last, self.rows, floats=True, step=step)

    def load(self, kinds: Mapping[int, Kind]) -> list[np.ndarray]:
        wanted = [position for position in kinds if position != TIME]
        with _reading(self.name):
            chosen = [(None, self._index, self._channels[position - 1]) for position in wanted]
            signals = dict(zip(wanted, self._file.select(chosen, raw=True, copy_master=False)))
            stamps = signals[wanted[0]].timestamps if wanted else self._stamps()
            columns = {position: _values(signal, kinds[position]) for position, signal in signals.items()}
        if len(stamps) < self.rows:
            raise self.error(f"the file is cut short, and holds {len(stamps):,} of {self.rows:,} samples")
        self._loaded = stamps
        return [stamps if position == TIME else columns[position] for position in kinds]

    def _stamps(self, first: int = 0, count: int | None = None) -> np.ndarray:
        with _reading(self.name):
            return self._file.get_master(self._index, record_offset=first, record_count=count)


@contextmanager
def open_tables(name: str, content: Path | bytes) -> Iterator[Sequence[TopicTable]]:
    with _open(name, content if isinstance(content, Path) else io.BytesIO(content)) as file:
        titles = [getattr(group.channel_group, "acq_name", "") for group in file.groups]
        counts = Counter(titles)
        topics = [title if title and counts[title] == 1 else f"group{i}" for i, title in enumerate(titles)]
        groups = [Group(name, topic, file, index) for index, topic in enumerate(topics)]
        yield [group for group in groups if group.is_timed]


def _open(name: str, source: Path | io.BytesIO) -> Any:
    try:
        with _reading(name):
            return MDF(source, process_bus_logging=False)
    except StlcError as error:
        message = str(error)
        usual_hook = sys.unraisablehook
        sys.unraisablehook = lambda _: None  # a half-made MDF prints a traceback as it is collected
    try:
        gc.collect()
    finally:
        sys.unraisablehook = usual_hook
    raise StlcError(message)


def _values(signal: Any, kind: Kind) -> np.ndarray:
    """A table of texts for a channel's values is used only if the spec compares it with text."""
    physical = signal.physical(copy=False, ignore_value2text_conversions=kind != "text")
    values = physical.samples
    if values.dtype.names:  # an array, beside its axes
        values = values[values.dtype.names[0]]
    if values.dtype.kind == "S":
        values = np.char.decode(values, physical.encoding or "utf-8", "replace")
    if signal.invalidation_bits is None or not signal.invalidation_bits.any():
        return values
    is_number = values.dtype.kind in "biuf"
    values = values.astype(float if is_number else object)
    values[np.asarray(signal.invalidation_bits)] = np.nan
    return values


@contextmanager
def _reading(name: str) -> Iterator[None]:
    """asammdf prints and logs what it finds wrong, beside raising it."""
    logger = logging.getLogger("asammdf")
    was_disabled = logger.disabled
    logger.disabled = True
    try:
        with blaming(name, Exception), redirect_stdout(io.StringIO()):
            yield
    finally:
        logger.disabled = was_disabled
