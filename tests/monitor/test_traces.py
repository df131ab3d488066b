"""The trace reader: every way to write a log gives the same rows, or an error that names the cause."""

import csv
import gzip
import io
import os
import threading
from contextlib import suppress
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

import stlc
from stlc.traces import rows
from stlc.traces.columns import fields
from stlc.traces.history import read_history
from stlc.traces.reading import read_log

X = stlc.parse("signal x task x > 0").problem
MIXED = stlc.parse('signal x signal on signal m task x > 0 and on and m == "é"').problem
NAN = np.nan


class Read:
    """Every variable of a problem, from one source."""

    def __init__(self, problem, source, **options):
        found = read_log(problem, source, fields(problem), **options)
        (topic,) = found.topics
        self.times, self.rows, self.notes = topic.times, topic.rows, found.notes

    def __getitem__(self, label):
        return self.rows[label]


@pytest.fixture
def log(tmp_path):
    def write(content, name="log.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "content",
    [
        "t,x\n0,1.5\n0.5,-2",
        "t,x\r0,1.5\r0.5,-2\r",
        "\ufeffTime ; X \r\n0;1,5\r\n\r\n0,5;-2\r\n;\r\n",
        "sep=\t\nTIMESTAMP\tx\t\n0\t1,5\t\n0,5\t\u22122\t\n",
        'Run "7\ntime,12:00\nx,metres\n\n"t","note","x"\n"0","a,\nb","1.5"\n  \n"0.5","","-2"\n',
        "# t, x\n0, 15e-1\n# paused\n0.5 , -2 \n",
        't,x\n0,"1,5"\n"0,5",-2\n',
        "t,x\n\n0,1.5,\n0.5,-2,\n",
        "time,T,X,x\n0,9,9,1.5\n0.5,8,9,-2\n",
        b"t,x,\xb0C\n0,1.5,\xe9\n0.5,-2,\n",
        "t,x\n2025-03-30T01:59:59.5+01:00,1.5\n2025-03-30 03:00:00+0200,-2\n",
        "t;x\n2025-03-01T23:59:59,5;1,5\n2025-03-02T00:00;-2\n",
        "t,x\n20250301T100000Z,1.5\n20250301T100000.5Z,-2\n",
        "t,x\n09:59:59.5,1.5\n10:00:00,-2\n",
        "t,x\n0,1.5\n0.5,-2\n".encode("utf-16"),
        "t;x;Prüfer\r\n0;1,5;Müller\r\n0,5;-2;Müller\r\n".encode("cp1252"),
        "t|x\n0|1.5\n0.5|-0x2\n",
        "# t and x, as logged\n#   t [s]\t x\n    0.0    1.5 \n\n\t0.5\t-2\n",
        "date time x\n2025-05-04 23:59:59.5 1.5\n2025-05-05 00:00:00 -2\n",
        "Datum;Time;x\n04.05.2025;23:59:59,5;1,5\n05.05.2025;00:00:00;-2\n",
        "Date,Time,x\n01/02/2025,10:00:00,1.5\n01/02/2025,10:00:00.5,-2\n",
        "Date,Time,x\n31-Dec-2025,11:59:59.5 PM,1.5\n01-Jan-2026,12:00:00 AM,-2\n",
        "Date,Time,Operator\n2025-01-01,10:00:00,B\nt,x,y\n0,1.5,0\n0.5,-2,0\n",
        't, note, x\n0, "a, b", 1.5\n0.5, "c", -2\n',
        't,x,n\n0,1.5,5" pipe\n0.5,-2,6" pipe\n',
        't,"a\n(m)",x\n0,0,1.5\n0.5,0,-2\n',
        "car,t,x\n# 5,0,1.5\n# paused, at 0.2, for a while\n# 5,0.5,-2\n",
        "t,x\n0,1.5\nt,x\n0.5,-2\n",
        "t,x\n0,1.5\nx,rpm,t\n-2,9,0.5\n",
        "# t,x,y\n0,1.5,9\n# t,y,x\n0.5,9,-2\n",
        "time,x,y\n10:00:00,1.5,9\ntime,y,x\n10:00:00.5,9,-2\n",
        "t,x\n0,1.5\n0.5,-2\n\0\0\0\0",
        "# t x\n# ms m\n0 1.5\n500 -2\n",
        "Day,Time,x\n1/31/25,23:59:59.5,1.5\n2/1/25,00:00,-2\n",
        "Time (ms),x\n0,1.5\n500,-2\n",
        "T,TimeUS,x\n20,7000000,1.5\n20,7500000,-2\n",
        "time,x\n[msec],[m]\n,Avg\n0,1.5\n500,-2\n",
        "#timestamp [ns],x\n0,1.5\n500000000,-2\n",
        "time,x\n1735000000000.0,1.5\n1735000000500.0,-2\n",
        "x^2,t,x\n2.25,0,1.5\n4,0.5,-2\n",
    ],
)
def test_dialects(content, log):
    trace = Read(X, log(content, "a [1] é*.CSV"))
    assert (trace.times.tolist(), trace["x"].tolist()) == ([0, 0.5], [1.5, -2])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("t,x\n", "no samples"),
        ("t,x\n0,1\n1,2,5\n", "line 3: more cells"),
        ('title\n\nt,n,x\n0,"a\nb",1\n\n# c\n1,,oops\n', "line 8, column `x`: `oops` is not a number"),
        ("t,x\n0,1\n\n-1,2\n", "line 4, column `t`: time must rise, but -1 comes after 0; --sort"),
        ("Zeit,x\n0,1\n", "name one with --time; the columns are `Zeit`, `x`"),
        ("Time (ticks),x\n0,1\n", "`ticks` is none of the units"),
        ("Time (ms),x\ns,m\n0,1\n", "the title and the row of units, `s`, differ"),
        ("t,x\ns,m\noops,2\n0,1\n", "line 3, column `t`: `oops` is not a number or an ISO 8601 date"),
        ("0,180\n1,2\nt,x\n2,1\n", "line 1: this looks like data, but the header comes later, in line 3"),
        ("t,y\n0,1\n1,1\nt,y,x\n2,1,1\n", "no column `x`"),
        ("t x y\n0 1 2\n1  2\n2 3 4\n", "line 3: fewer cells"),
        ('t,x,n\n0,1,"cut\n1,-2,\n2,1,x"\n', "line 2: a quote is left open, and takes in the rows below"),
        ("Date,Time,x\n2025-01-01,10:00:00,1\n,10:00:01,1\n", "line 3, column `Date`: the date is missing"),
        ("Date,Time,x\n01/02/2025,10:00:00,1\n02/02/2025,10:00:01,1\n", "day or its month first"),
        ("Date,Time,x\n2025-01-01,36000,1\n2025-01-05,36010,1\n", "the dates span more than the 10 s"),
        (b"\x89LOG\0\1\n# the time of a message\n\2\3", "a binary file"),
        (bytes(range(256)) * 4, "a binary file"),
        (gzip.compress(b"t,x\n0,1\n"), "a binary file"),
        ("t,x\n0,1\n,2\n", "line 3, column `t`: the time is missing"),
        ("t,x\n0,1\nnan,2\n", "line 3, column `t`: the time is missing"),
        ("t,x\n0,1\ninf,2\n", "line 3, column `t`: the time is infinite"),
        ("t,x\nfalse,1\ntrue,2\n", "line 2, column `t`"),
        ('t,x\n0,"1,234"\n1,999\n', "line 2, column `x`: `1,234` may be a decimal or"),
        ("t;x\n0,5;1.234\n1;2.345\n", "line 2, column `x`: `1.234` may be a decimal or"),
        ("t;x\n0;1.234\n1;999\n", "line 2, column `x`: `1.234` may be a decimal or"),
        ('t,x\n0,"1,234.5"\n', "thousands separators"),
        ("t,x\n01/02/2025 10:00,1\n", "day or its month first: write ISO 8601"),
        ("t,x\n10:00,1\n10:01,1\n", "line 2, column `t`: `10:00` may be hours or minutes"),
        ("t,x\n23:59:59,1\n00:00:00,1\n", "past midnight"),
        ("t,x\n30.02.2025 10:00,1\n", "line 2"),
        ("t,x\n2025-01-01T10:00Z,1\n2025-01-01T11:00,1\n", "line 3"),
        ("t,x\n2025-01-01,1\n9999-01-01,1\n", "line 3"),
        ("t,x,x\n0,1,2\n", "ambiguous"),
        ("t,time,x\n0,1,2\n", "choose one with --time"),
        ("t,x (m)\n0,1\n", "no column `x`; did you mean `x (m)`?"),
        ('t,x,n\n0,1,"open\n1,-2,\n2,1,\n', "line 2: "),
        ('t,x,n\n0,1,"cut\n1,-2,\n2,1,"cut\n3,1,\n', "line 2: a quote is left open"),
        ("t,speed, km/h,x,y\n0,1,2,3\n", "line 2: every row has fewer cells"),
        ("t,x,y\n0,12.5,1\n1,1", "line 3: the file ends in the middle"),
        ('t,x\n"0","12.5"\n"1","644', "line 3: a quote is left open"),
        ('t,x\n"0","12.5"\n"1","', "line 3: a quote is left open"),
        ('t,n,x\n0,"a\nb","', "line 2: a quote is left open"),
        ('t,x\r"0","12.5"\r"1","\r', "line 3: a quote is left open"),
    ],
)
def test_errors_name_the_cause_and_place(content, message, log):
    with pytest.raises(stlc.StlcError, match="log.csv") as error:
        Read(X, log(content))
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("31.01.2025 23:59:30", "01.02.2025 00:01:00"),
        ("31.1.2025, 23:59:30,0", "1.2.2025, 0:01:00,0"),
        ("2025/01/31 23:59:30", "2025/02/01 00:01:00"),
        ("31/01/2025 23:59:30", "01/02/2025 00:01"),
        ("1/31/2025 11:59:30 PM", "2/1/2025 12:01 AM"),
        ("11:59:30 AM", "12:01:00 PM"),
    ],
)
def test_other_spellings_of_a_date_read_the_same(first, second, log):
    assert Read(X, log(f"time;x\n{first};1\n{second};2\n")).times.tolist() == [0, 90]


def test_a_whole_number_that_pandas_made_a_float_is_still_its_text():
    spec = stlc.parse('signal gear hold task always gear == "1"')
    assert spec.check({"t": [0, 1, 2], "gear": np.array([1, np.nan, 1])}).verdict == "satisfied"
    assert spec.check({"t": [0, 1], "gear": ["1", "1.0"]}).verdict == "violated"


def test_a_late_decimal_or_word_is_not_lost(log):
    rows = "".join(f"{i},1\n" for i in range(5000))
    trace = Read(X, log(f"t,x\n{rows}5000.5,0.25\n5001,N/A\n"))
    np.testing.assert_array_equal([trace.times[-2:], trace["x"][-2:]], [[5000.5, 5001], [0.25, NAN]])


def test_nanoseconds_since_1970_lose_nothing(log):
    stamps = 1_700_000_000_000_000_001 + np.array([0, 1, 3])
    text = "t,x\n" + "".join(f"{stamp},1\n" for stamp in stamps)
    for source in (log(text), log(text.replace(",", " ;"), "b.csv"), {"t": stamps, "x": [1] * 3}):
        assert Read(X, source, time_unit="ns").times.tolist() == [0, 1e-9, 3e-9]
        assert Read(X, source).times.tolist() == [0, 1e-9, 3e-9]
    assert "--time-unit" in Read(X, log("t,x\n500000000000,1\n500000000001,1\n")).notes[0]


@pytest.mark.parametrize(
    ("title", "seconds"),
    {
        "t [min]": 60,
        "time_us": 1e-6,
        "Time (µs)": 1e-6,
        "t/h": 3600,
        "Time in Seconds": 1,
        "timeMs": 1e-3,
    }.items(),
)
def test_the_titles_unit_is_used_unless_one_is_given(title, seconds, log):
    for source in (log(f"{title},x\n1,0\n3,0\n"), {title: [1, 3], "x": [0, 0]}):
        assert Read(X, source).times.tolist() == [0, 2 * seconds]
        assert Read(X, source, time_unit="ms").times.tolist() == [0, 0.002]


def test_sorting_keeps_the_order_of_rows_that_share_a_stamp(log):
    trace = Read(X, log("t,x\n2,1\n1,2\n\n2,3\n1,4\n"), sort=True)
    assert (trace.times.tolist(), trace["x"].tolist()) == ([0, 0, 1, 1], [2, 4, 1, 3])


def test_a_letter_beyond_ascii_may_come_late(log):
    rows = "".join(f"{i},1,1,a\n" for i in range(30_000))
    for encoding in ("utf-8", "cp1252", "utf-16"):
        assert Read(MIXED, log(f"t,x,on,m\n{rows}30000,1,1,é\n".encode(encoding)))["m"][-1] == 0


def test_dates_may_span_centuries_but_must_fit_in_nanoseconds(log):
    days = (datetime(2020, 1, 1) - datetime(1700, 1, 1)).days
    assert Read(X, log("t,x\n1700-01-01,1\n2020-01-01,2\n")).times.tolist() == [0, days * 86400]
    far = {"t": np.array(["2000-01-01", "2600-01-01"], "M8[D]"), "x": [1, 2]}
    for source in (far, pd.DataFrame(far), pl.DataFrame(far)):
        with pytest.raises(stlc.StlcError, match="row 2, column `t`: `2600-01-01.*too far"):
            Read(X, source)


def test_every_kind_of_source_gives_the_same_rows(log, tmp_path):
    times = [datetime(2025, 1, 1) + timedelta(seconds=s) for s in (0, 0.5, 2)]
    columns = {"t": times, "x": [1, None, 3], "on": [True, False, None], "m": ["e\u0301", None, "B"]}
    frame = pd.DataFrame(columns)
    pl.DataFrame(columns).write_parquet(tmp_path / "log.parquet")
    sources = [
        columns,
        pl.DataFrame(columns).with_columns(
            pl.col("m").cast(pl.Categorical), pl.col("t").dt.replace_time_zone("Asia/Tokyo")
        ),
        pl.LazyFrame(columns).with_columns(pl.col("t") - times[0]),
        tmp_path / "log.parquet",
        frame,
        frame.convert_dtypes().set_index("t").tz_localize("UTC").rename_axis(None),
        log("t,x,on,m\n0,1,TRUE, é \n0.5,,0,\n2,3,,B\n"),
    ]
    for source in sources:
        trace = Read(MIXED, source)
        found = [trace.times, trace["x"], trace["on"], trace["m"]]
        np.testing.assert_array_equal(found, [[0, 0.5, 2], [1, NAN, 3], [1, 0, NAN], [0, NAN, 1]])


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=["t,x\n0,4\n"], daemon=True).start()
    assert Read(X, pipe)["x"].tolist() == [4]


def test_truths_and_texts_are_not_guessed(log):
    with pytest.raises(stlc.StlcError, match="line 2, column `on`: `2` is not true"):
        Read(MIXED, log("t,x,on,m\n0,1,2,a\n"))
    with pytest.raises(stlc.StlcError, match="column `m`.*not UTF-8"):
        stlc.parse('signal m task m != "сбой"').check(log("t,m\n0,сбой\n".encode("cp1251")))
    assert "`É`, which is not equal to the spec's `é`" in Read(MIXED, log("t,x,on,m\n0,1,1,É\n")).notes[0]


def test_a_column_may_be_both_a_text_and_a_number(log):
    spec = 'signal a from "m" signal b from "m" signal c from "t" task a == "1" and b > 0 and c == "0"'
    assert stlc.parse(spec).check(log("t,m\n0,1\n0.5,2\n")).verdict == "satisfied"


@pytest.mark.parametrize(("m", "message"), [([b"a", b"\xff"], "not UTF-8"), ([[1, 2, 3]] * 2, "has shape")])
def test_cells_that_are_no_texts_are_refused(m, message):
    with pytest.raises(stlc.StlcError, match=f"column `m`.*{message}"):
        Read(MIXED, pl.DataFrame({"t": [0, 1], "x": [1, 1], "on": [1, 1], "m": m}))


def test_arrays_come_whole_or_by_element(log):
    problem, a = stlc.parse("signal a[2, 2] task a > 0").problem, np.arange(12.0).reshape(3, 2, 2)
    elements = {f"a[{i}][{j}]": a[:, i, j] for i, j in np.ndindex(2, 2)}
    text = pl.DataFrame({"t": [0, 1, 2]} | elements).write_csv()
    for source in ({"t": [0, 1, 2], "a": a}, pl.DataFrame({"t": [0, 1, 2], "a": a.tolist()}), log(text)):
        np.testing.assert_array_equal(list(Read(problem, source).rows.values()), a.reshape(3, 4).T)
    with pytest.raises(stlc.StlcError, match=r"no column `a\[1\]\[1\]`"):
        Read(problem, log(text.replace("a[1][1]", "b")))


@pytest.mark.parametrize(
    "x", [[1, 2], 5, None, [[1, 2, 3], [1]], np.ones((3, 2)), [1j, 2, 3], ["a", "b", "c"]]
)
def test_wrong_arrays_are_refused(x):
    with pytest.raises(stlc.StlcError, match="column `x`"):
        Read(X, {"t": [0, 1, 2], "x": x})


def test_the_time_is_not_taken_for_a_temperature():
    with pytest.raises(stlc.StlcError, match="no column `T`"):
        Read(stlc.parse("signal T task T > 0").problem, {"t": [0, 1]})


def test_only_a_missions_own_arrays_may_leave_out_the_time():
    problem = stlc.parse("horizon 1 step 0.5 state x = 0 input u dynamics { x' = u } task x > 0").problem
    assert Read(problem, {"x": [0, 1], "u": [2, 2]}).times.tolist() == [0, 0.5]
    with pytest.raises(stlc.StlcError, match="--time"):
        Read(problem, {"seconds": [0, 9], "x": [0, 1], "u": [2, 2]})


@pytest.mark.parametrize(
    "history", [{"x": 0.0, "u": [[0, 0]]}, {"x": [0, 1], "u": 1.0}, {"x": [0, 1], "u": [[1, 2, 3]]}]
)
def test_a_history_of_the_wrong_shape_is_refused(history):
    problem = stlc.parse("horizon 2 step 1 state x = 0 input u[2] dynamics { x' = u[0] } task x > 0").problem
    with pytest.raises(stlc.StlcError, match="column `[xu]`"):
        read_history(problem, history)


def test_masked_samples_are_unknown():
    trace = Read(X, {"t": [0, 1], "x": np.ma.array([1, 2], mask=[False, True])})
    np.testing.assert_array_equal(trace["x"], [1, NAN])


def test_hold_fills_empty_cells_but_not_a_logged_nan(log):
    problem = stlc.parse("signal x hold task x > 0").problem
    found = Read(problem, log("t,x\n0,\n1,4\n2,\n3,NaN\n4,\n5,6\n"))["x"]
    np.testing.assert_array_equal(found, [NAN, 4, 4, NAN, NAN, 6])


def test_merged_batches_must_be_of_one_size():
    topics = [{"t": [0, 1], "x": np.ones((500, 2))}, {"t": [0, 1], "y": np.zeros((3, 2))}]
    with pytest.raises(stlc.StlcError, match="batches of different sizes"):
        stlc.parse("signal x signal y task x > y").robustness(topics, merge=True)


def random_log(rng):
    """Some rows, and the file that a spreadsheet might save them as."""
    times, x = (
        np.cumsum(rng.integers(1, 9, 6)) / 4,
        (rng.normal(size=6) * 10.0 ** rng.integers(-2, 5)).round(2),
    )
    separator, newline = str(rng.choice(list(",;\t"))), str(rng.choice(["\n", "\r\n"]))
    mark, order = str(rng.choice(list(".,"))), rng.permutation(3)
    notes = rng.choice(["", "ok", "a,b;c", 'say "hi"', "two\nlines", "é"], 6)
    rows = [
        ["Time", "x", "note"],
        *([str(a).replace(".", mark), str(b).replace(".", mark), c] for a, b, c in zip(times, x, notes)),
    ]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=newline, quoting=int(rng.integers(2)))
    writer.writerows([["Export 7", "v1.2"], []][: rng.integers(3)])
    for row in rows:
        writer.writerows([[row[i] for i in order], *[[""] * 3] * (rng.random() < 0.2)])
    return times - times[0], x, ("\ufeff" * rng.integers(2) + text.getvalue()).encode()


def test_a_log_cut_anywhere_gives_no_wrong_number(log):
    content = '"t","x"\n"0.5","12.5"\n"1.5","-644.25"\n"2.5","7.75"\n'
    for size in range(len(content)):
        with suppress(stlc.StlcError):
            found = Read(X, log(content[:size]))["x"]
            assert set(found[~np.isnan(found)]) <= {12.5, -644.25, 7.75}


def test_fuzzed_logs_are_read_right_or_refused(log):
    rng, refused = np.random.default_rng(0), 0
    for _ in range(int(os.environ.get("STLC_FUZZ", 250))):
        times, x, content = random_log(rng)
        trace = Read(X, log(content))
        np.testing.assert_array_equal([trace.times, trace["x"]], [times, x], err_msg=repr(content))
        at = rng.integers(len(content))
        damage = bytes(rng.choice(list(b'",;\t\n\r\0\xff#e-. '), rng.integers(3)).tolist())
        damaged = content[:at] + damage + content[at + rng.integers(2) :]
        try:
            trace = Read(X, log(damaged))
        except stlc.StlcError as error:
            refused += "log.csv" in str(error)
        else:  # damage in one place may change one row, and must leave the others
            assert np.isin(x, trace["x"]).sum() >= len(x) - 1, damaged
    assert refused


def test_arrow_reads_a_block_only_as_the_parser_would(log, monkeypatch):
    def outcome(path):
        try:
            trace = Read(X, path)
        except stlc.StlcError:
            return "refused"
        return repr([trace.times.tolist(), trace["x"].tolist()])

    rng = np.random.default_rng(1)
    for _ in range(int(os.environ.get("STLC_FUZZ", 250))):
        *_, content = random_log(rng)
        at = rng.integers(len(content))
        path = log(
            content[:at] + bytes(rng.choice(list(b'",;\t\n#e-. '), rng.integers(3)).tolist()) + content[at:]
        )
        with monkeypatch.context() as patch:
            patch.setattr(rows, "BLOCK", int(rng.choice([1, 30, 1000])))
            found = outcome(path)
            patch.setattr(rows.RowReader, "_read_plain", lambda *_: None)
            assert found == outcome(path), path.read_bytes()
