"""The scans of the words that look back, on one trace with any stamps: see `ir/words.py`.

Each keeps its state in its job, so a live stream can resume it row by row. A window's total is van Herk's
scheme, as in `scans.py`: nothing is ever subtracted, so a huge value or a NaN leaves no trace once the window
has passed it. Totals are kept in double-double arithmetic (Dekker, 1971). The mean of a constant is then that
constant, and a result does not depend on where the trace was cut into blocks.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import float64

from stlc.codegen.jit import ONE_TRACE, call, compiled, inlined, load, load_index, primitive, store
from stlc.ir.expr import Expr
from stlc.runtime.grid import Grid
from stlc.runtime.jobs import address_of

KINDS = ("before", "rate", "delay", "initial", "area", "mean", "duration", "count")  # `before` is `prev`
BEFORE, RATE, DELAY, INITIAL, AREA, MEAN, DURATION, COUNT = range(len(KINDS))

# The places in a job. The first are rows of the table, and those from `WIDTH` on hold floats.
OUT, VALUES, TIMES, MARKS, KIND, START, STOP, SPARE, RESUME = range(9)
HEAD, MIDDLE, TAIL = range(9, 12)  # its state, with `HIGH` and `LOW`
WIDTH, SLACK, CARRIED_AT, CARRIED_HIGH, CARRIED_LOW, HIGH, LOW = range(12, 19)

Sum = tuple[float, float]  # a number, and what rounding took from it
NOTHING = (0.0, 0.0)


@primitive(float64(float64, float64, float64))
def _fused(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """a × b + c, rounded once."""
    return builder.call(builder.module.declare_intrinsic("llvm.fma", [a.type] * 3), [a, b, c])


@inlined
def _exact_sum(a: float, b: float) -> Sum:
    high = a + b
    part = high - a
    return high, (a - (high - part)) + (b - part)


@inlined
def _add(a: Sum, b: Sum) -> Sum:
    high, low = _exact_sum(a[0], b[0])
    return high, low + (a[1] + b[1])


@inlined
def _scaled(value: float, length: Sum) -> Sum:
    """A value that holds for no time counts for nothing, even if it is unknown."""
    high = value * length[0]
    return (high, _fused(value, length[0], -high) + value * length[1]) if length[0] else NOTHING


@inlined
def _rounded(total: Sum) -> float:
    return total[0] + total[1] if abs(total[0]) < np.inf else total[0]


@inlined
def _quotient(total: Sum, length: Sum) -> float:
    first = total[0] / length[0]
    left_over = _fused(-first, length[0], total[0]) + total[1] - first * length[1]
    return _rounded((first, left_over / length[0]))


@inlined
def _term(counts: bool, values: int, times: int, marks: int, j: int) -> Sum:
    """What sample j adds to a total."""
    value = load(ONE_TRACE, values, j)
    if counts:
        return value * load(ONE_TRACE, marks, j), 0.0
    return _scaled(value, _exact_sum(load(ONE_TRACE, times, j + 1), -load(ONE_TRACE, times, j)))


@inlined
def _totals(job: int, kind: int, out: int, values: int, times: int, marks: int) -> None:
    """The window's whole terms are [head, tail). `spare` has the sums from each up to `middle`."""
    head, middle, tail = load_index(job, HEAD), load_index(job, MIDDLE), load_index(job, TAIL)
    width, slack = load(ONE_TRACE, job, WIDTH), load(ONE_TRACE, job, SLACK)
    rest = load(ONE_TRACE, job, HIGH), load(ONE_TRACE, job, LOW)  # of [middle, tail)
    carried_at = load(ONE_TRACE, job, CARRIED_AT)
    spare, counts = load_index(job, SPARE), kind == COUNT
    for i in range(load_index(job, START), load_index(job, STOP)):
        now = load(ONE_TRACE, times, i)
        if now >= carried_at and load(ONE_TRACE, times, i - 1) < carried_at:
            rest, tail = (load(ONE_TRACE, job, CARRIED_HIGH), load(ONE_TRACE, job, CARRIED_LOW)), i
        if tail < i + counts:
            rest = _add(rest, _term(counts, values, times, marks, tail))
            tail += 1
        while now - load(ONE_TRACE, times, head) > width + slack:
            head += 1
        if head > middle:
            rest = NOTHING
            for j in range(tail - 1, head - 1, -1):
                rest = _add(rest, _term(counts, values, times, marks, j))
                store(spare, 2 * j, rest[0])
                store(spare, 2 * j + 1, rest[1])
            middle, rest = tail, NOTHING
        total = rest
        if head < middle:
            total = _add((load(ONE_TRACE, spare, 2 * head), load(ONE_TRACE, spare, 2 * head + 1)), rest)

        # The window starts within the sample before `head`, or else at `head` but for rounding.
        length = _exact_sum(now, -load(ONE_TRACE, times, head))
        missing = _add((width, 0.0), (-length[0], -length[1]))
        missing = _exact_sum(missing[0], missing[1])
        if not counts and (missing[0] <= slack or (head and width < np.inf)):
            total = _add(total, _scaled(load(ONE_TRACE, values, head - (missing[0] > slack)), missing))
            length = width, 0.0
        if kind == MEAN:
            result = _quotient(total, length) if length[0] else load(ONE_TRACE, values, i)
        elif kind == DURATION:  # to the nanosecond, so that twenty steps of 0.1 are 2
            result = np.rint(_rounded(total) * 1e9) / 1e9
        else:
            result = _rounded(total)
        store(out, i, result)
    store(job, HEAD, head)
    store(job, MIDDLE, middle)
    store(job, TAIL, tail)
    store(job, HIGH, rest[0])
    store(job, LOW, rest[1])


@inlined
def _rates(job: int, out: int, values: int, times: int, marks: int) -> None:
    """Between the samples that are marked. The others keep the last rate, unless they have no value."""
    last, rate = load_index(job, HEAD) - 1, load(ONE_TRACE, job, HIGH)
    for i in range(load_index(job, START), load_index(job, STOP)):
        value = load(ONE_TRACE, values, i)
        if load(ONE_TRACE, marks, i):
            if last >= 0:
                change = value - load(ONE_TRACE, values, last)
                rate = change / (load(ONE_TRACE, times, i) - load(ONE_TRACE, times, last)) if change else 0.0
            last = i
        store(out, i, value if np.isnan(value) else rate)
    store(job, HEAD, last + 1)
    store(job, HIGH, rate)


@inlined
def _delays(job: int, out: int, values: int, times: int) -> None:
    source = load_index(job, HEAD)
    delay = load(ONE_TRACE, job, WIDTH) - load(ONE_TRACE, job, SLACK)
    for i in range(load_index(job, START), load_index(job, STOP)):
        while source < i and load(ONE_TRACE, times, i) - load(ONE_TRACE, times, source + 1) >= delay:
            source += 1
        store(out, i, load(ONE_TRACE, values, source))
    store(job, HEAD, source)


def _look_back(table: int, scalars: int, job: int, unused: int) -> None:
    out, values = load_index(table, load_index(job, OUT)), load_index(table, load_index(job, VALUES))
    times, marks = load_index(table, load_index(job, TIMES)), load_index(table, load_index(job, MARKS))
    kind = load_index(job, KIND)
    if kind >= AREA:
        _totals(job, kind, out, values, times, marks)
    elif kind == RATE:
        _rates(job, out, values, times, marks)
    elif kind == DELAY:
        _delays(job, out, values, times)
    else:
        for i in range(load_index(job, START), load_index(job, STOP)):
            store(out, i, load(ONE_TRACE, values, max(i - 1, 0) if kind == BEFORE else 0))


def _afresh(table: int, scalars: int, job: int, unused: int) -> None:
    """For each trace of a batch in turn."""
    for place in (HEAD, MIDDLE, TAIL, HIGH, LOW):
        store(job, place, 0)
    call(load_index(job, RESUME), table, scalars, job, unused)


@compiled
def _continued(total: Sum, counts: bool, values: int, times: int, marks: int, samples: int) -> Sum:
    for j in range(samples):
        total = _add(total, _term(counts, values, times, marks, j))
    return total


def continued(total: Sum, scan: Expr, values: np.ndarray, times: np.ndarray, marks: np.ndarray) -> Sum:
    """A total since the start, after the terms of more samples. The rows have one sample beyond those."""
    rows = values.ctypes.data, times.ctypes.data, marks.ctypes.data
    return _continued(total, scan.op == "count", *rows, len(values) - 1)


class Job:
    """One scan of a binding. Its arguments are the values, the times, and 1 at the samples that count."""

    def __init__(self, scan: Expr, grid: Grid, rows: Sequence[int], stop: int, spare: np.ndarray) -> None:
        """`rows` are the places of its output and its arguments. `spare` holds two numbers a sample."""
        self._spare = spare
        width = scan.data.width
        floats = [width, grid.slack(width) if width < np.inf else 0]
        floats += [*grid.carried.get(scan.data.key, (np.inf, 0, 0)), 0, 0]
        self.resume = address_of(_look_back)  # goes on from where it stopped
        self.kernel = address_of(_afresh)
        job = [*rows, KINDS.index(scan.op), 0, stop, spare.ctypes.data, self.resume, 0, 0, 0]
        self._job = np.array([*job, *np.array(floats, float).view(np.int64)], np.int64)
        self.address = self._job.ctypes.data
        self.span = self.address + 8 * START  # where its first and its last sample stand
