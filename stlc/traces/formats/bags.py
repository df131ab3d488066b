"""ROS 1 bags, ROS 2 bags and MCAP files. A message's stamp is the time at which it was recorded."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.interfaces import Connection, MessageDefinitionFormat

from stlc.errors import StlcError
from stlc.traces.extent import DAY, Outline
from stlc.traces.formats import mcap_records, messages
from stlc.traces.formats.channels import Bag, Channel, Message
from stlc.traces.recordings import TIME, TopicTable
from stlc.traces.tables import Kind, blaming

JSON_SAMPLE = 100  # the messages that show which fields a topic in JSON has
ROS1_MAGIC = b"#ROSBAG"


class BagTopic(TopicTable):
    def __init__(self, source: str, channel: Channel, reader: _Reader) -> None:
        aliases = [channel.topic.removeprefix("/"), "/" + channel.topic.removeprefix("/")]
        super().__init__(source, channel.topic, reader.bag.counts[channel], "ns", aliases)
        self.short_name = channel.topic
        self.channel = channel
        self._reader = reader

    @cached_property
    def header(self) -> list[str]:  # type: ignore[override]
        """It gains a title for each further element of an array that `find` is asked for."""
        try:
            return ["log_time", *self._paths()]
        except Exception as error:  # only a spec that reads the topic should fail by it
            self.fault = str(error).splitlines()[0] if str(error) else "its definition cannot be read"
            return ["log_time"]

    def find(self, name: str) -> int | None:
        if name not in self.header and messages.INDEX.sub("[0]", name) in self.header:
            self.header.append(name)
        return self.header.index(name) if name in self.header else super().find(name)

    def outline(self) -> Outline:
        """The index has only the bag's first and last stamp. If one may be a stray, all stamps are read."""
        bag = self._reader.bag
        if bag.start == 0 or bag.end - bag.start > DAY * 10**9:
            return self.outline_of(self._reader.stamps(self.channel))
        return Outline.evenly(Fraction(bag.start, 10**9), Fraction(bag.end, 10**9), self.rows)

    def expect(self, positions: Collection[int]) -> None:
        self._reader.wanted[self.channel] = [self.header[each] for each in positions if each != TIME]

    def load(self, kinds: Mapping[int, Kind]) -> list[Any]:
        stamps, fields = self._reader.decoded[self.channel]
        columns: list[Any] = []
        for position, kind in kinds.items():
            if position == TIME:
                columns.append(stamps)
                continue
            values = fields[self.header[position]]
            is_text = kind == "text" or not set(map(type, values)).isdisjoint((str, list, dict))
            columns.append(np.fromiter(values, object) if is_text else np.array(values, float))
        return columns

    def _paths(self) -> list[str]:
        if self.channel.encoding != "json":
            return messages.paths_in_type(self.channel)
        decode = messages.decoder(self.channel)
        sample = islice(self._reader.bag.messages([self.channel]), JSON_SAMPLE)
        return list({path: None for *_, data in sample for path in messages.paths_in_json(decode(data))})


class _Reader:
    """Decodes all that the topics of a bag expect, in one pass."""

    def __init__(self, name: str, bag: Bag) -> None:
        self.name = name
        self.bag = bag
        self.wanted: dict[Channel, list[str]] = {}

    @cached_property
    def decoded(self) -> dict[Channel, tuple[np.ndarray, dict[str, list[Any]]]]:
        """Each channel's stamps, and its values by their path."""
        return self._read(self.wanted)

    def stamps(self, channel: Channel) -> np.ndarray:
        return self._undecoded[channel][0]

    @cached_property
    def _undecoded(self) -> dict[Channel, tuple[np.ndarray, dict[str, list[Any]]]]:
        return self._read({channel: [] for channel in self.bag.counts})

    def _read(self, wanted: Mapping[Channel, Sequence[str]]) -> Any:
        stamps: dict[Channel, list[int]] = {channel: [] for channel in wanted}
        values: dict[Channel, dict[str, list[Any]]] = {
            channel: {path: [] for path in paths} for channel, paths in wanted.items()
        }
        with blaming(self.name, Exception):
            jobs = {}
            for channel, columns in values.items():
                fields = [(messages.getter(channel, path), cells.append) for path, cells in columns.items()]
                jobs[channel] = stamps[channel].append, fields and messages.decoder(channel), fields
            for channel, stamp, data in self.bag.messages(wanted):
                add_stamp, decode, fields = jobs[channel]
                add_stamp(stamp)
                if decode:
                    message = decode(data)
                    for get, add in fields:
                        add(get(message))
            return {channel: (np.array(stamps[channel], np.int64), values[channel]) for channel in wanted}


@contextmanager
def open_tables(name: str, content: Path | bytes) -> Iterator[Sequence[TopicTable]]:
    if not isinstance(content, Path):
        raise StlcError(f"{name}: a bag cannot be read from a pipe; save it as a file")
    with ExitStack() as stack:
        bag = _open(name, content, stack)
        reader = _Reader(name, bag)
        tables = [BagTopic(name, channel, reader) for channel in bag.counts]
        for table in tables:
            table.notes = bag.notes
        yield tables


def _open(name: str, path: Path, stack: ExitStack) -> Bag:
    magic = b""
    if path.is_file():
        with path.open("rb") as file:
            magic = file.read(len(mcap_records.MAGIC))
    is_ros1 = magic.startswith(ROS1_MAGIC)
    try:
        reader: Any = rosbag1.Reader(path) if is_ros1 else rosbag2.Reader(path)
        return _indexed(stack.enter_context(reader))
    except Exception as error:
        if magic != mcap_records.MAGIC:
            mend = "rosbag reindex" if is_ros1 else "ros2 bag reindex"
            reason = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
            raise StlcError(
                f"{name}: this bag cannot be read ({reason}); if it was cut short, try `{mend}`"
            ) from None
    with blaming(name, Exception):
        return mcap_records.scan(path)


def _indexed(reader: rosbag1.Reader | rosbag2.Reader) -> Bag:
    """In ROS 1, each node that publishes on a topic has a connection of its own."""
    channels: dict[int, Channel] = {}
    first: dict[tuple[str, str], Channel] = {}
    counts: Counter[Channel] = Counter()
    for connection in reader.connections:
        channel = first.setdefault((connection.topic, connection.msgtype), _channel(connection))
        channels[connection.id] = channel
        counts[channel] += connection.msgcount

    def read(wanted: Collection[Channel]) -> Iterator[Message]:
        chosen = [each for each in reader.connections if channels[each.id] in wanted]
        return ((channels[connection.id], stamp, data) for connection, stamp, data in reader.messages(chosen))

    return Bag(counts, reader.start_time, reader.end_time - 1, read)


def _channel(connection: Connection) -> Channel:
    encoding = getattr(connection.ext, "serialization_format", "ros1")
    is_idl = connection.msgdef.format == MessageDefinitionFormat.IDL
    return Channel(connection.topic, connection.msgtype, encoding, connection.msgdef.data, is_idl)
