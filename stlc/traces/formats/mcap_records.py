"""MCAP files that rosbags refuses, read record by record: those that are cut short, or not of ROS 2."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from mcap import records
from mcap.stream_reader import StreamReader

from stlc.traces.formats.channels import Bag, Channel, Message
from stlc.traces.tables import cut_short

MAGIC = b"\x89MCAP0\r\n"  # at both ends of a whole file
FOOTER = 0x02


def scan(path: Path) -> Bag:
    """Its summary may be missing, so this takes a pass over the file."""
    whole, is_complete = _whole_part(path)
    counts: Counter[Channel] = Counter()
    start, end = 2**63, 0
    for channel, stamp, _ in _messages(path, whole):
        counts[channel] += 1
        start = min(start, stamp)
        end = max(end, stamp)

    def messages(wanted: Collection[Channel]) -> list[Message]:
        found = [message for message in _messages(path, whole) if message[0] in wanted]
        return sorted(found, key=lambda message: message[1])  # as a reader with the index would

    return Bag(counts, start, end, messages, [] if is_complete else [cut_short("its last whole chunk")])


def _whole_part(path: Path) -> tuple[int, bool]:
    """How many bytes the whole records take, and whether the footer is among them."""
    size = path.stat().st_size
    end = len(MAGIC)
    with path.open("rb") as file:
        while True:
            file.seek(end)
            head = file.read(9)  # the record's kind, and its length
            following = end + 9 + int.from_bytes(head[1:], "little")
            if following > size or not head[0]:
                return end, False
            if head[0] == FOOTER:
                return end, True
            end = following


def _messages(path: Path, end: int) -> Iterator[Message]:
    schemas: dict[int, records.Schema] = {}
    channels: dict[int, Channel] = {}
    with path.open("rb") as file, suppress(_End):
        for record in StreamReader(_Head(file, end), validate_crcs=True).records:  # type: ignore[arg-type]
            if isinstance(record, records.Message):
                yield channels[record.channel_id], record.log_time, record.data
            elif isinstance(record, records.Schema):
                schemas[record.id] = record
            elif isinstance(record, records.Channel):
                channels[record.id] = _channel(record, schemas.get(record.schema_id))


def _channel(record: records.Channel, schema: records.Schema | None) -> Channel:
    if schema is None:
        return Channel(record.topic, "", record.message_encoding, "")
    definition = schema.data.decode(errors="replace")
    return Channel(record.topic, schema.name, record.message_encoding, definition, "idl" in schema.encoding)


class _End(Exception):
    """The whole records are over. The library's `EndOfFile` would not tell that from a damaged chunk."""


class _Head:
    """A file up to `end`."""

    def __init__(self, file: BinaryIO, end: int) -> None:
        self._file = file
        self._left = end

    def read(self, size: int) -> bytes:
        if size and self._left <= 0:
            raise _End
        self._left -= size
        return self._file.read(size)
