"""Native logs give what the same rows give as arrays, or an error that names the cause."""

import json
import sqlite3
import sys
from contextlib import closing
from datetime import date, datetime, time, timedelta
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import recorders
from click.testing import CliRunner

import stlc
from stlc.cli import main

SHARED = Path(__file__).parents[3] / "shared" / "logs"
RNG = np.random.default_rng(0)
TOPICS = {
    "gps": (np.arange(3000) / 50, RNG.integers(-99, 99, 3000) / 8),
    "battery": (0.125 + np.arange(120) / 2, RNG.integers(-99, 99, 120) / 8),
    "early": (np.arange(200) / 10, np.ones(200)),
}
WRITERS = {
    "log.ulg": recorders.ulog,
    "log.bag": recorders.bag,
    "sqlite": partial(recorders.bag, storage="SQLITE3"),
    "folder": partial(recorders.bag, storage="MCAP"),
    "ros2.mcap": partial(recorders.mcap, chunk_size=4000),
    "ros1.mcap": partial(recorders.mcap, encoding="ros1"),
    "json.mcap": partial(recorders.mcap, encoding="json"),
    "log.mf4": recorders.mdf,
    "zipped.mf4": partial(recorders.mdf, compression=2),
}
SPEC = """signal x from "gps.x"  signal twice from "gps.more[1]"  signal v from "battery.x"
signal mode from "battery.mode"  signal on from "battery.on"  signal e from "early.x"
task always[0, 50] eventually[0, 2] x > v
task always twice == 2 * x
task always (mode == "RTL" implies on and v > 0.3)
task always e > 0"""
GPS = stlc.parse('signal x from "gps.x" task always x > -20')


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    return {name: write(folder / name, TOPICS) for name, write in WRITERS.items()}


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize("name", WRITERS)
def test_a_format_gives_what_its_rows_give(name, logs):
    arrays = [
        {"t": t, f"{topic}.x": x, f"{topic}.more[1]": 2 * x, f"{topic}.on": x > 0}
        | {f"{topic}.mode": list(map(recorders.mode, x))}
        for topic, (t, x) in TOPICS.items()
    ]
    spec = stlc.parse(SPEC)
    expected, found = spec.check(arrays, merge=True), spec.check(logs[name])
    assert [task.verdict for task in found.tasks.values()][1:] == ["satisfied", "violated", "inconclusive"]
    for task, other in zip(found.tasks.values(), expected.tasks.values()):
        assert task.as_json() | {"stamp": 0} == other.as_json() | {"stamp": 0}
    assert (found.path, found.rows, found.duration, found.notes) == (str(logs[name]), 3320, 59.98, [])


@pytest.mark.parametrize("name", WRITERS)
def test_a_topic_that_is_not_read_still_sets_the_logs_end(name, logs):
    result = stlc.parse('signal e from "early.x" task always e > 0').check(logs[name])
    assert "`e` is silent from t = 19.9 to 59.98" in result.tasks["task1"].unknown


@pytest.mark.parametrize("name", WRITERS)
def test_every_listed_signal_can_be_read_and_a_wrong_name_suggests_one(name, logs):
    names = json.loads(run("signals", logs[name], "--json").stdout)["signals"]
    assert run("signals", logs[name]).stdout.splitlines() == names
    numbers = [each for each in names if "mode" not in each]
    spec = "".join(f'signal s{k} from "{each}" task s{k} < inf\n' for k, each in enumerate(numbers))
    assert len(numbers) >= 9 and stlc.parse(spec).check(logs[name]).verdict == "satisfied"
    with pytest.raises(stlc.StlcError, match=r"did you mean `/?battery.x`\? `stlc signals`"):
        stlc.parse('signal v from "batery.x" task v > 0').check(logs[name])
    with pytest.raises(stlc.StlcError, match="no signal `ps.x`"):
        stlc.parse('signal v from "ps.x" task v > 0').check(logs[name])


@pytest.mark.parametrize("name", [name for name in WRITERS if "." in name])
def test_a_truncated_log_says_so(name, logs, tmp_path):
    whole = logs[name].read_bytes()
    for size in [20, 100, *np.linspace(200, len(whole) - 30, 12, dtype=int)]:
        (cut := tmp_path / name).write_bytes(whole[:size])
        try:
            said = " ".join(GPS.check(cut).notes)
        except stlc.StlcError as error:
            said = str(error)
        assert "cut short" in said, size


@pytest.mark.parametrize("name", ["log.ulg", "ros2.mcap"])
def test_a_truncated_log_gives_what_is_whole(name, logs, tmp_path):
    whole = logs[name].read_bytes()
    (cut := tmp_path / name).write_bytes(whole[: len(whole) // 2 + 1])
    found = GPS.check(cut).log.topics[0].rows["x"]
    assert len(found) > 1000 and (found == TOPICS["gps"][1][: len(found)]).all()


@pytest.mark.parametrize("name", [name for name in WRITERS if "." in name])
def test_damage_gives_a_result_or_a_message(name, logs, tmp_path, capfd):
    rng = np.random.default_rng(0)
    whole = np.frombuffer(logs[name].read_bytes(), np.uint8)
    for _ in range(6):
        damaged = whole.copy()
        damaged[rng.integers(40, len(whole), 8)] = 255
        (log := tmp_path / name).write_bytes(damaged.tobytes())
        try:
            assert GPS.check(log).rows > 0
        except stlc.StlcError as error:
            assert str(log) in str(error)
    assert capfd.readouterr() == ("", "")


def test_a_damaged_ulog_keeps_its_sound_messages(logs, tmp_path):
    whole = logs["log.ulg"].read_bytes()
    (log := tmp_path / "log.ulg").write_bytes(whole[:-36] + bytes(50) + whole[-36:])
    result = GPS.check(log)
    assert result.rows >= 3319 and "damaged" in result.notes[0]


@pytest.mark.parametrize("name", ["log.ulg", "log.bag", "log.mf4"])
def test_a_stray_stamp_does_not_move_a_logs_end(name, tmp_path):
    log = WRITERS[name](tmp_path / name, TOPICS | {"stray": ([10**6], [1.0])})
    assert (GPS.check(log).verdict, GPS.check(log).duration) == ("satisfied", 59.98)


def test_a_logged_nan_is_unknown_also_with_hold(tmp_path):
    log = recorders.ulog(tmp_path / "log.ulg", {"gps": ([0, 1, 2], [1, np.nan, 1])})
    assert stlc.parse("signal x hold task always x > 0").check(log).verdict == "inconclusive"


def test_instances_of_a_ulog_topic(tmp_path):
    log = recorders.ulog(tmp_path / "log.ulg", {"gps": ([0, 1], [1, 1]), "gps#1": ([0, 1], [2, 2])})
    assert (GPS.check(log).robustness, GPS.check(log).notes) == (
        21,
        ["`x` is read from `gps_0`, of 2 instances"],
    )
    assert stlc.parse('signal x from "gps_1.x" task x > 0').robustness(log) == 2


def test_arrays_in_a_message(logs):
    spec = stlc.parse('signal a[2] from "/gps.more" signal b from "/gps.more[7]" task a[1] > a[0] task b > 0')
    first, absent = spec.check(logs["log.bag"]).tasks.values()
    assert (first.robustness, absent.verdict) == (TOPICS["gps"][1][0], "inconclusive")


def test_only_the_topics_that_are_read_are_decoded(tmp_path):
    from rosbags.rosbag2 import Writer
    from rosbags.typesys import Stores, get_typestore

    store = get_typestore(Stores.ROS2_HUMBLE)
    with Writer(bag := tmp_path / "bag", version=8) as writer:
        good, bad = (
            writer.add_connection(name, "std_msgs/msg/Float64", typestore=store) for name in ("/a", "/b")
        )
        for stamp in range(1, 9):
            writer.write(good, stamp, store.serialize_cdr(store.types[good.msgtype](2.5), good.msgtype))
            writer.write(bad, stamp, b"no message")
    with closing(sqlite3.connect(bag / "bag.db3")) as database, database:
        database.execute("DELETE FROM message_definitions")  # as before ROS 2 Iron
    assert stlc.parse('signal x from "/a.data" task x > 0').robustness(bag) == 2.5
    with pytest.raises(stlc.StlcError, match="may be damaged"):
        stlc.parse('signal x from "/b.data" task x > 0').robustness(bag)
    with closing(sqlite3.connect(bag / "bag.db3")) as database, database:
        database.execute("UPDATE topics SET type = 'own/msg/Thing' WHERE name = '/b'")
    with pytest.raises(stlc.StlcError, match="does not define its type, own/msg/Thing"):
        stlc.parse('signal x from "/b.data" task x > 0').robustness(bag / "bag.db3")


def test_an_encoding_that_is_not_read_is_named(tmp_path):
    with pytest.raises(stlc.StlcError, match="topic `/gps`: its messages are in protobuf"):
        GPS.check(recorders.mcap(tmp_path / "log.mcap", TOPICS, "protobuf"))


@pytest.mark.parametrize("version", ["3.30", "4.10", "4.20"])
def test_mdf_channels(version, tmp_path):
    from asammdf import MDF, Signal

    t = np.arange(4.0)
    signals = [
        Signal(np.uint8([1, 2, 3, 4]), t, name="Speed\\XCP:1", conversion={"a": 0.5, "b": 10}),
        Signal(
            np.uint8([0, 1, 1, 0]),
            t,
            name="Gear",
            conversion={"val_0": 0, "text_0": b"P", "val_1": 1, "text_1": b"D"},
        ),
        Signal(np.array([b"ok", b"ok", b"bad", b"ok"]), t, name="Note", encoding="latin-1"),
    ]
    with MDF(version=version) as file:
        file.append(signals)
        file.append([Signal(t, t, name="Valid", invalidation_bits=t == 2)])
        log = file.save(tmp_path / "log.mf4")
    spec = """signal Speed signal Gear signal number from "Gear" signal Note signal Valid
        task always Speed > 0  task always Gear == "P"  task always number < 3  task always Note == "ok"
        task always Valid < 9"""
    speed, gear, number, note, valid = stlc.parse(spec).check(log).tasks.values()
    assert (speed.robustness, gear.intervals, number.robustness, note.intervals) == (
        10.5,
        [[1, 2]],
        2,
        [[2, 2]],
    )
    assert valid.verdict == ("satisfied" if version == "3.30" else "inconclusive")  # it has no such bits


@pytest.mark.parametrize(
    "rows",
    [
        [["t", "x"], [0, 1e-12], [60, 1 / 3]],
        [
            [],
            [None, "Rig 7"],
            [None, "Time", "X"],
            [None, "min", "V"],
            [None, 0, 1e-12],
            [],
            [None, 1, 1 / 3],
        ],
        [["Time (ms)", "note", "x"], [0, "a,\nb", "1e-12"], [60_000, None, 1 / 3]],
        [["timestamp", "x"], [datetime(2025, 1, 1), 1e-12], [datetime(2025, 1, 1, 0, 1), 1 / 3]],
        [
            ["Date", "Time", "x"],
            [date(2025, 1, 1), time(23, 59, 30), 1e-12],
            [date(2025, 1, 2), time(0, 0, 30), 1 / 3],
        ],
        [["t", "x"], [timedelta(seconds=5), 1e-12], [timedelta(seconds=65), 1 / 3]],
    ],
)
def test_a_sheet_is_read_as_a_csv_file_is(rows, tmp_path):
    log = recorders.workbook(tmp_path / "log.xlsx", {"About": [["Made by us"]], "Data": rows})
    found = stlc.parse("signal x task x > 0").check(log).signals()
    assert [row.tolist() for row in found.values()] == [[0, 60], [1e-12, 1 / 3]]


def test_sheets_are_separate_logs_unless_they_are_merged(tmp_path):
    sheets = {"One": [["t", "x"], [0, 1], [1, 1]], "Two": [["t", "x", "y"], [0, 2, 5], [9, 2, "high"]]}
    log = recorders.workbook(tmp_path / "log.xlsx", sheets)
    result = stlc.parse('signal x from "One.x" task always x > 0').check(log)
    assert (result.robustness, result.duration) == (1, 1)
    both = stlc.parse('signal a from "One.x" signal b from "Two.x" task b > a')
    assert both.robustness([log], merge=True) == 1
    for spec, message in [
        (both, "--merge"),
        (stlc.parse("signal x task x > 0"), 'from "One.x"'),
        (stlc.parse("signal y task y > 0"), "sheet `Two`, row 3, column `y`: `high` is not a number"),
    ]:
        with pytest.raises(stlc.StlcError, match=message):
            spec.check(log)


@pytest.mark.parametrize(
    ("name", "library", "adapter", "extra"),
    [
        ("log.ulg", "pyulog", "ulog", "ulog"),
        ("sqlite", "rosbags", "bags", "ros"),
        ("log.mf4", "asammdf", "mdf", "mdf"),
    ],
)
def test_a_missing_extra_says_what_to_install(name, library, adapter, extra, logs, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"stlc.traces.formats.{adapter}", raising=False)
    with pytest.raises(stlc.StlcError, match=rf'needs {library}.*pip install "\.\[{extra}]"'):
        GPS.check(logs[name])


@pytest.mark.skipif(not SHARED.is_dir(), reason="../shared/logs is absent")
def test_real_logs_give_their_known_answers():
    flight = stlc.parse(
        """signal z from "vehicle_local_position.z" signal v from "battery_status.voltage_v"
        task always z > 0 task always v > 0"""
    ).check(SHARED / "sample_log_small.ulg")
    assert [task.robustness for task in flight.tasks.values()] == pytest.approx([-1.1831071, 23.336191])
    assert flight.tasks["task2"].verdict == "satisfied"
    spec = stlc.parse('signal v from "/odom.twist.twist.linear.x" task always v <= 1')
    drive = spec.check(SHARED / "nav2_turtlebot.mcap")
    assert (drive.verdict, len(drive.signals()["t"])) == ("satisfied", 2639)
    assert drive.robustness == pytest.approx(0.5)
