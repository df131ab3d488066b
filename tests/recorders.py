"""Writers of logs in each native format, for tests and benchmarks.

A log is given as topics: a mapping from a topic's name to its stamps, in seconds, and its values.
"""

import json
import struct

import numpy as np

EPOCH = 1_700_000_000 * 10**9
READING = "float64 x\nfloat32[] more\nstring mode\nbool on"  # the ROS type of every topic


def in_order(topics):
    """Each row as its stamp in nanoseconds, its topic and its value."""
    rows = [(round(t * 1e9), name, x) for name, (ts, xs) in topics.items() for t, x in zip(ts, xs)]
    return sorted(rows, key=lambda row: row[0])


def mode(x):
    return "RTL" if x > 0 else "LAND"


def ulog(path, topics):
    """pyulog can only write a log that it has read. A name such as `gps#1` is a second instance."""

    def message(kind, payload):
        return struct.pack("<HB", len(payload), ord(kind)) + payload

    parts = [b"ULog\x01\x125\x01" + struct.pack("<Q", 0), message("B", bytes(40))]
    fields = "uint64_t timestamp;double x;float[2] more;char[6] mode;bool on;uint8_t[1] _padding0;"
    parts += [message("F", f"{name}:{fields}".encode()) for name in topics if "#" not in name]
    numbers = {name: number for number, name in enumerate(topics)}
    for name, number in numbers.items():
        base, _, instance = name.partition("#")
        parts.append(message("A", struct.pack("<BH", int(instance or 0), number) + base.encode()))
    for stamp, name, x in in_order(topics):
        row = numbers[name], stamp // 1000 + 5_000_000, x, x, 2 * x, mode(x).encode(), x > 0
        parts.append(message("D", struct.pack("<HQd2f6s?", *row)))
    path.write_bytes(b"".join(parts))
    return path


def _ros_messages(topics, is_ros1):
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    store = get_typestore(Stores.EMPTY)
    store.register(get_types_from_msg(READING, "test/msg/Reading"))
    serialize = store.serialize_ros1 if is_ros1 else store.serialize_cdr
    reading = store.types["test/msg/Reading"]
    rows = (
        (EPOCH + stamp, name, reading(x, np.float32([x, 2 * x]), mode(x), x > 0))
        for stamp, name, x in in_order(topics)
    )
    return store, ((stamp, name, bytes(serialize(each, "test/msg/Reading"))) for stamp, name, each in rows)


def bag(path, topics, storage="ros1"):
    """`storage` is `ros1`, or that of a ROS 2 bag: `SQLITE3` or `MCAP`."""
    from rosbags import rosbag1, rosbag2

    store, messages = _ros_messages(topics, storage == "ros1")
    if storage == "ros1":
        writer = rosbag1.Writer(path)
    else:
        writer = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[storage])
    with writer:
        connections = {
            name: writer.add_connection(f"/{name}", "test/msg/Reading", typestore=store) for name in topics
        }
        for stamp, name, data in messages:
            writer.write(connections[name], stamp, data)
    return path


def mcap(path, topics, encoding="cdr", chunk_size=1 << 20):
    from mcap.writer import Writer

    if encoding in ("cdr", "ros1"):
        _, messages = _ros_messages(topics, encoding == "ros1")
    else:
        messages = (
            (
                EPOCH + stamp,
                name,
                json.dumps({"x": x, "more": [x, 2 * x], "mode": mode(x), "on": bool(x > 0)}).encode(),
            )
            for stamp, name, x in in_order(topics)
        )
    profile = {"cdr": "ros2", "ros1": "ros1"}.get(encoding, "")
    with path.open("wb") as file:
        writer = Writer(file, chunk_size=chunk_size)
        writer.start(profile)
        kind = "test/Reading" if encoding == "ros1" else "test/msg/Reading"
        schema = writer.register_schema(kind, f"{profile}msg", READING.encode()) if profile else 0
        channels = {name: writer.register_channel(f"/{name}", encoding, schema) for name in topics}
        for stamp, name, data in messages:
            writer.add_message(channels[name], stamp, data, stamp)
        writer.finish()
    return path


def mdf(path, topics, version="4.10", compression=0):
    from asammdf import MDF, Signal

    texts = {"val_0": 0, "text_0": b"LAND", "val_1": 1, "text_1": b"RTL"}
    with MDF(version=version) as file:
        for name, (stamps, x) in topics.items():
            stamps, x = np.asarray(stamps, float), np.asarray(x, float)
            signals = [
                Signal(x, stamps, name="x"),
                Signal(2 * x, stamps, name="more[1]"),
                Signal(np.uint8(x > 0), stamps, name="mode", conversion=dict(texts)),
                Signal(np.uint8(x > 0), stamps, name="on"),
            ]
            file.append(signals, acq_name=name)
        return file.save(path, compression=compression)


def workbook(path, sheets):
    """`sheets` has each one's rows of cells."""
    from xlsxwriter import Workbook

    with Workbook(path, {"default_date_format": "yyyy-mm-dd hh:mm:ss"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return path
