"""Recordings: files that hold many topics, such as ULog files and ROS bags. Each topic is a `TopicTable`."""

from collections.abc import Collection, Sequence

import numpy as np

from stlc.traces.extent import Outline
from stlc.traces.stamps import Clock, rounding
from stlc.traces.tables import Table, quoted

TIME = 0  # the position of the stamps


class TopicTable(Table):
    """Its stamps are the format's own. The file's index outlines them, so an unread topic is not decoded."""

    has_empty_cells = False

    def __init__(self, source: str, topic: str, rows: int, unit: str, aliases: Sequence[str] = ()) -> None:
        """`aliases` are other names for the topic."""
        self.name = f"{source}, topic {quoted(topic)}"
        self.source = source
        self.topic = topic
        self.aliases = [topic, *aliases]
        self.rows = rows
        self.time_unit = unit

    def outline(self) -> Outline:
        """Of a topic that has rows."""
        return self.outline_of(self.load({TIME: "time"})[0])

    def outline_of(self, stamps: np.ndarray) -> Outline:
        assert self.time_unit
        stamps = np.sort(stamps.astype(float if stamps.dtype.kind == "f" else np.int64), kind="stable")
        return Outline.of(Clock(stamps, self.time_unit, rounding(stamps)))

    def expect(self, positions: Collection[int]) -> None:
        """Hear which columns will be loaded, so that one pass over the file can serve all topics."""

    def place(self, row: int) -> str:
        return f"sample {row + 1}"
