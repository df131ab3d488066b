"""A channel's messages as objects, and their fields by paths such as `pose.position.x` or `ranges[3]`."""

import json
import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from operator import attrgetter, itemgetter
from typing import Any

from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_idl, get_types_from_msg, get_typestore
from rosbags.typesys.base import normalize_fieldname
from rosbags.typesys.msg import normalize_msgtype
from rosbags.typesys.store import Typestore

from stlc.traces.formats.channels import Channel

INDEX = re.compile(r"\[(\d+)]")
_TYPE_NAME = re.compile(r"[A-Za-z]\w*(/[A-Za-z]\w*)+", re.ASCII)  # rosbags puts it in generated code
_IDL_PART = re.compile(r"={80}\nIDL: .*\n")


class Undecodable(Exception):
    """Says why a channel's messages cannot be read."""


def decoder(channel: Channel) -> Callable[[bytes], Any]:
    if channel.encoding == "json":
        return json.loads
    store = _typestore(channel)
    deserialize = store.deserialize_cdr if channel.encoding == "cdr" else store.deserialize_ros1
    return partial(deserialize, typename=normalize_msgtype(channel.type))


def paths_in_type(channel: Channel) -> list[str]:
    """Of every number, truth and text. Element 0 stands for all of an array's."""
    types = _typestore(channel).fielddefs

    def paths(path: str, kind: Nodetype, details: Any) -> Iterator[str]:
        if kind == Nodetype.BASE:
            yield path
        elif kind == Nodetype.NAME:
            for name, description in types[details][1]:
                yield from paths(f"{path}.{name}", *description)
        else:
            yield from paths(f"{path}[0]", *details[0])

    return [path[1:] for path in paths("", Nodetype.NAME, normalize_msgtype(channel.type))]


def paths_in_json(value: Any, path: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, part in value.items():
            yield from paths_in_json(part, f"{path}.{name}" if path else name)
    elif isinstance(value, list):
        yield from paths_in_json(value[0] if value else None, f"{path}[0]")
    else:
        yield path


def getter(channel: Channel, path: str) -> Callable[[Any], Any]:
    """It gives None where a message lacks the field, as when an array is too short."""
    is_json = channel.encoding == "json"
    if not is_json and not INDEX.search(path):
        return attrgetter(".".join(map(normalize_fieldname, path.split("."))))
    steps: list[Callable[[Any], Any]] = []
    for index, name in re.findall(r"\[(\d+)]|([^.\[]+)", path):
        if index:
            steps.append(itemgetter(int(index)))
        else:
            steps.append(itemgetter(name) if is_json else attrgetter(normalize_fieldname(name)))

    def get(value: Any) -> Any:
        try:
            for step in steps:
                value = step(value)
        except LookupError, TypeError:
            return None
        return value

    return get


def _typestore(channel: Channel) -> Typestore:
    if channel.encoding not in ("cdr", "ros1"):
        raise Undecodable(f"its messages are in {channel.encoding}, and stlc reads those of ROS and JSON")
    if not _TYPE_NAME.fullmatch(channel.type):
        raise Undecodable("it has no valid type")
    if channel.definition:
        return _defined(channel.type, channel.definition, channel.is_idl)
    if channel.type not in _standard().fielddefs:
        raise Undecodable(
            f"the bag does not define its type, {channel.type}, which is not a standard one; "
            "convert it to MCAP with `ros2 bag convert`, on a machine that has the type"
        )
    return _standard()


@lru_cache(256)
def _defined(name: str, definition: str, is_idl: bool) -> Typestore:
    """A store for each type: only the topics that are read are parsed, and their types cannot clash."""
    types = {}
    if is_idl:
        for part in filter(str.strip, _IDL_PART.split(definition)):
            types.update(get_types_from_idl(part))
    else:
        types = get_types_from_msg(definition, name)
    store = get_typestore(Stores.EMPTY)
    store.register(types)
    return store


@cache
def _standard() -> Typestore:
    """Humble is the last long-term release whose bags hold no definitions."""
    return get_typestore(Stores.ROS2_HUMBLE)
