"""Checking a native log, against what its library needs to read the same topics. Prints a Markdown table.

python benchmarks/logs.py
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from asammdf import MDF
from measuring import least_times, table
from python_calamine import CalamineWorkbook
from pyulog import ULog
from rosbags.highlevel import AnyReader

import stlc

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import recorders

SECONDS = 600
RATES = {"gps": 50, "battery": 5, "imu": 200, **{f"other{k}": 10 for k in range(20)}}
TASKS = "task always x < 9  task always (v > 1 implies eventually[0, 2] x > 0)"
RNG = np.random.default_rng(0)


def topics():
    for name, rate in RATES.items():
        stamps = np.cumsum(RNG.uniform(0.9, 1.1, SECONDS * rate)) / rate
        yield name, (stamps.round(6), RNG.normal(size=len(stamps)))


def with_pyulog(path):
    return ULog(str(path), ["gps", "battery"])


def with_rosbags(path):
    with AnyReader([path]) as reader:
        chosen = [each for each in reader.connections if each.topic in ("/gps", "/battery")]
        return [(t, reader.deserialize(data, each.msgtype).x) for each, t, data in reader.messages(chosen)]


def with_asammdf(path):
    with MDF(path) as file:
        return file.select([("x", 0), ("x", 1)])


def with_calamine(path):
    return CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()


def compare(title, path, library, spec):
    ours, theirs = least_times(lambda: spec.check(path), lambda: library(path))
    return [
        title,
        f"{spec.check(path).rows:,}",
        f"{1e3 * ours:.1f}",
        f"{1e3 * theirs:.1f}",
        f"{ours / theirs:.2f}",
    ]


def formats(folder):
    log = dict(topics())
    spec = stlc.parse(f'signal x from "gps.x"  signal v from "battery.x"  {TASKS}')
    yield compare("ULog", recorders.ulog(folder / "log.ulg", log), with_pyulog, spec)
    yield compare("ROS 1 bag", recorders.bag(folder / "log.bag", log), with_rosbags, spec)
    yield compare("ROS 2 bag, SQLite", recorders.bag(folder / "bag", log, "SQLITE3"), with_rosbags, spec)
    yield compare("MCAP", recorders.mcap(folder / "log.mcap", log), with_rosbags, spec)
    yield compare("MDF 4", recorders.mdf(folder / "log.mf4", log), with_asammdf, spec)
    yield compare(
        "MDF 4, compressed", recorders.mdf(folder / "zip.mf4", log, compression=2), with_asammdf, spec
    )
    cells = np.column_stack([log["gps"][0], RNG.normal(size=(SECONDS * RATES["gps"], 7))]).tolist()
    book = recorders.workbook(folder / "log.xlsx", {"Data": [list("txvabcde"), *cells]})
    yield compare("xlsx", book, with_calamine, stlc.parse(f"signal x  signal v  {TASKS}"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        table(["format", "rows", "`check`, ms", "its library alone", "ratio"], formats(Path(scratch)))
