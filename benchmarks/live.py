"""A live stream against sentil's `OnlineMonitor`. Prints a Markdown table.

uv pip install --group peers
python benchmarks/live.py
"""

import numpy as np
import sentil
from measuring import least_times, table
from monitor import FORMULAS, noise, spec

import stlc

ROWS, CHUNK, CHUNKS = 300_000, 2000, 1000


def row_by_row(mission, rows):
    monitor = mission.monitor()
    for t, x, y in rows:
        monitor.update(t, {"x": x, "y": y})
        verdict = monitor.verdict
    assert verdict == "inconclusive"
    return monitor.close()


def in_chunks(mission, trace):
    monitor = mission.monitor()
    t, x, y = trace.values()
    for start in range(0, len(t), CHUNK):
        chunk = slice(start, start + CHUNK)
        monitor.update(t[chunk], {"x": x[chunk], "y": y[chunk]})
        verdict = monitor.verdict
    assert verdict == "inconclusive"
    return monitor.close()


def with_sentil(formula, rows):
    monitor = sentil.OnlineMonitor(formula)
    for t, x, y in rows:
        verdict = monitor.update(t, {"x": x, "y": y}).satisfied
    return verdict


def compare(formula, even):
    """The time includes starting and closing the stream. It is never violated, so it stays watched."""
    trace = noise(CHUNK * CHUNKS, even)
    trace["x"] = np.where(
        np.arange(len(trace["x"])) % 800 < 120, abs(trace["x"]) + 0.1, trace["x"].clip(-2.9)
    )
    rows = list(zip(*(row[:ROWS].tolist() for row in trace.values())))
    mission = stlc.parse(spec(formula))
    assert in_chunks(mission, trace).as_json() == mission.check(trace).as_json()
    seconds = least_times(
        lambda: with_sentil(f"always ({formula})", rows),
        lambda: row_by_row(mission, rows),
        lambda: in_chunks(mission, trace),
        repeats=3,
    )
    theirs, single, chunked = 1e9 * seconds / (ROWS, ROWS, CHUNK * CHUNKS)
    figures = [
        f"{theirs:.0f}",
        f"{single:.0f}",
        f"{theirs / single:.1f}x",
        f"{chunked:.1f}",
        f"{theirs / chunked:.0f}x",
    ]
    return [f"`{formula}`", "even" if even else "uneven", *figures]


if __name__ == "__main__":
    table(
        [
            "`always` of",
            "stamps",
            "sentil, ns a row",
            "stlc, row by row",
            "lead",
            "stlc, chunks of 2,000",
            "lead",
        ],
        (compare(formula, even) for even in (True, False) for formula in FORMULAS),
    )
