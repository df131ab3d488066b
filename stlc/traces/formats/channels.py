"""What a bag holds, whichever library reads it."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple


class Channel(NamedTuple):
    """The messages of one type on one topic."""

    topic: str
    type: str  # such as `nav_msgs/msg/Odometry`
    encoding: str  # such as `cdr`, `ros1` or `json`
    definition: str  # of the type, or empty if the bag does not hold it
    is_idl: bool = False  # whether that is in IDL, and not a .msg file


Message = tuple[Channel, int, bytes]  # with its time of recording, in nanoseconds


@dataclass(frozen=True)
class Bag:
    counts: dict[Channel, int]  # of messages
    start: int  # the stamps of the first and the last message
    end: int
    messages: Callable[[Collection[Channel]], Iterable[Message]]
    notes: Sequence[str] = ()
