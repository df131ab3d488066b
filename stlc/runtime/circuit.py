"""A circuit that follows, row by row, the samples at which each part of a formula has surely failed.

A node keeps one bit a sample, and a bit is only ever set. Each call takes in some new rows, and each node
then looks again only at the samples that the changes in its operands can reach. So a row costs about the same
however wide the windows are. `monitor/live/alarm.py` builds the circuit.
"""

from functools import cache
from typing import Any

import numpy as np
from numba import boolean, int64

from stlc.codegen.jit import ONE_TRACE, call, compiled, inlined, inner, load, load_index, primitive, store
from stlc.runtime.bits import highest_bit, lowest_bit

# The kinds of node, by the samples at which each has failed.
LEAF = 0  # its row of verdicts is below zero
SURELY, NEVER = 1, 2  # all, and none
BOTH, EITHER = 3, 4
SHIFT = 5  # its operand has, at the next sample
CHAIN = 6  # the left has; or the right has, and the node itself at the next sample
SOME, EVERY = 7, 8  # its operand has, somewhere in a window or throughout it
WATCH_FIRST, WATCH_ANY = 9, 10  # these ring if their operand fails at the first sample, or anew at any

# The places in a node. In one that is `PAST`, the next sample is the earlier one.
KIND, LEFT, RIGHT, BITS, PAST, INITIALLY, ARMED, RANG = range(8)
LOW, HIGH = 8, 9  # the samples that changed in this call lie between these
NEAR, FAR, OPEN_END = 10, 11, 12  # its window, of which the first two are floats
HOLDS = 13  # whether the window sees the row before it, which still holds at its start
CLOSED = 14  # the samples whose windows have ended, or for `SOME` begun
CURSOR, NODE = 15, 21  # where each of its searches ended last time, and the size of a node

# The places in the header. Those from `SECONDS` on hold floats.
SIZE, STAMPS, TIMES, WHOLE, SHARED = range(5)
COLUMNS, COLUMN_COUNT, STEPS, STEP_COUNT, NODES, NODE_COUNT = range(5, 11)
SECONDS, PER_SECONDS, DECIMALS, PRECISION = range(11, 15)  # from stamps to times, as `Clock` goes
STEP, LONG = 15, 16  # the usual wait, or 0 if unknown; and how many of those make one that is reported
WAKE, HEADER = 17, 18  # a time that is reported

# What a call reports, as bits. If rows are refused, nothing has changed.
REFUSED, ALARM, LONG_WAIT, SHARED_STAMP, AWAKE = 1, 2, 4, 8, 16
HELD, TRUTH = 1, 2  # what a column holds


@primitive(int64(int64, int64, boolean))
def _moved(builder: Any, word: Any, places: Any, later: Any) -> Any:
    return builder.select(later, builder.shl(word, places), builder.lshr(word, places))


@inlined
def _between(index: int, start: int, stop: int) -> int:
    """The bits of a word that stand for samples [start, stop), of which it holds some."""
    return (-1 << max(start - 64 * index, 0)) & _moved(-1, max(64 * index + 64 - stop, 0), False)


@inlined
def _word(node: int, index: int) -> int:
    return load_index(load_index(node, BITS), index)


@inlined
def _fail(node: int, index: int, bits: int) -> bool:
    """Set some bits of a word, and say whether any was new."""
    new = bits & ~_word(node, index)
    if new:
        store(load_index(node, BITS), index, _word(node, index) | new)
        store(node, LOW, min(load_index(node, LOW), 64 * index + lowest_bit(new)))
        store(node, HIGH, max(load_index(node, HIGH), 64 * index + highest_bit(new) + 1))
    return new != 0


@inlined
def _words(start: int, stop: int) -> range:
    return range(start >> 6, (stop + 63) >> 6 if start < stop else 0)


@inner
def _fail_all(node: int, start: int, stop: int) -> None:
    for index in _words(start, stop):
        _fail(node, index, _between(index, start, stop))


@inlined
def _first(node: int, flip: int, start: int, stop: int) -> int:
    """The first failed sample, or with a `flip` of -1 the first other one. `stop` if there is none."""
    for index in _words(start, stop):
        found = (_word(node, index) ^ flip) & _between(index, start, stop)
        if found:
            return 64 * index + lowest_bit(found)
    return stop


@inlined
def _last(node: int, flip: int, start: int, stop: int) -> int:
    """As `_first`, from the other end. -1 if there is none."""
    if start < stop:
        for index in range((stop - 1) >> 6, (start >> 6) - 1, -1):
            found = (_word(node, index) ^ flip) & _between(index, start, stop)
            if found:
                return 64 * index + highest_bit(found)
    return -1


@inner
def _seek(node: int, search: int, times: int, size: int, time: float) -> int:
    """The first sample at or after a time. It gallops from where this search of the node ended last."""
    high = min(load_index(node, CURSOR + search), size)
    low, stride = high - 1, 1
    while high < size and load(ONE_TRACE, times, high) < time:
        low, high, stride = high, min(high + stride, size), 2 * stride
    while low >= 0 and load(ONE_TRACE, times, low) >= time:
        low, high, stride = max(low - stride, -1), low, 2 * stride
    while high - low > 1:
        middle = (low + high) >> 1
        if load(ONE_TRACE, times, middle) < time:
            low = middle
        else:
            high = middle
    store(node, CURSOR + search, high)
    return high


@inner
def _window(node: int, header: int, start: int, size: int, changed: tuple[int, int], error: float) -> None:
    """One sample of the operand is a witness for every window that holds it, so those are passed over."""
    operand, times, past = load_index(node, LEFT), load_index(header, TIMES), load_index(node, PAST)
    every = load_index(node, KIND) == EVERY
    end = load(ONE_TRACE, node, FAR)
    slack = error + 1e-9 * end
    holds = load_index(node, HOLDS)
    near, far = load(ONE_TRACE, node, NEAR) - slack, end + (-slack if load_index(node, OPEN_END) else slack)
    if past:
        near, far = -far, -near

    at, stop = (start if past else size), size
    if (every or holds) and not past:
        # Once some rows have shared a stamp, more may come with the latest.
        wait = (end + slack if load_index(header, SHARED) else end - slack) if every else near
        ended = load(ONE_TRACE, times, size - 1) - wait
        at, stop = load_index(node, CLOSED), _seek(node, 0, times, size, ended)
        store(node, CLOSED, stop)
    if changed[0] < changed[1]:
        at = min(at, _seek(node, 1, times, size, load(ONE_TRACE, times, changed[0]) - far))

    flip = -1 if every else 0
    while at < stop:
        now = load(ONE_TRACE, times, at)
        low, high = _seek(node, 2, times, size, now + near), _seek(node, 3, times, size, now + far)
        low, high = (low, min(high, at + 1)) if past else (max(low, at), high)
        if holds and low and (low == size or load(ONE_TRACE, times, low) > now + near + 2 * slack):
            low -= 1
        witness = _last(operand, flip, low, high)
        if witness >= 0 and holds:
            ends = load(ONE_TRACE, times, min(witness + 1, size - 1))
            beyond = _seek(node, 4, times, size, ends - near - 2 * slack)
        elif witness >= 0:
            beyond = _seek(node, 4, times, size, load(ONE_TRACE, times, witness) - near)
            beyond = beyond if past else min(beyond, witness + 1)
        elif low >= high and high > 0:  # an empty window is unknown
            at += 1
            continue
        else:
            beyond = _first(operand, flip, high, size)
            if beyond < size:
                beyond = _seek(node, 5, times, size, load(ONE_TRACE, times, beyond) - far)
        beyond = min(max(beyond, at + 1), stop)
        if (witness >= 0) != every:
            _fail_all(node, at, beyond)
        at = beyond


@inlined
def _next_bit(node: int, source: int, index: int, past: bool) -> int:
    """What a word takes over from its neighbour in `source`, in the place where it enters."""
    if not past:
        return _word(source, index + 1) << 63
    return _moved(_word(source, index - 1), 63, False) if index else load_index(node, INITIALLY)


@inner
def _recur(node: int, start: int, size: int, changed: tuple[int, int]) -> None:
    """A `SHIFT` or a `CHAIN`. A chain crosses a word in six doublings (Kogge and Stone, 1973)."""
    left, right, past = load_index(node, LEFT), load_index(node, RIGHT), load_index(node, PAST) != 0
    low, high = (min(changed[0], start), size) if past else changed
    if low >= high:
        return
    index = low >> 6 if past else (high - 1) >> 6
    while 0 <= 64 * index < size:
        if load_index(node, KIND) == SHIFT:
            bits = _moved(_word(left, index), 1, past) | _next_bit(node, left, index, past)
        else:
            passes = _word(right, index)
            bits = _word(left, index) | (passes & _next_bit(node, node, index, past))
            for power in range(6):
                bits |= passes & _moved(bits, 1 << power, past)
                passes &= _moved(passes, 1 << power, past)
        if not _fail(node, index, bits & _between(index, 0, size)) and 64 * index < low and not past:
            return
        index += 1 if past else -1


@inlined
def _update(node: int, header: int, start: int, size: int, error: float) -> int:
    kind, left, right = load_index(node, KIND), load_index(node, LEFT), load_index(node, RIGHT)
    store(node, LOW, size)
    store(node, HIGH, 0)
    if kind == LEAF:
        for index in _words(start, size):
            bits = 0
            for sample in range(max(start, 64 * index), min(size, 64 * index + 64)):
                bits |= int64(load(ONE_TRACE, left, sample) < 0) << (sample & 63)
            _fail(node, index, bits)
        return 0
    if kind <= NEVER:
        _fail_all(node, start, size if kind == SURELY else start)
        return 0
    low = min(load_index(left, LOW), load_index(right, LOW))
    high = max(load_index(left, HIGH), load_index(right, HIGH))
    if kind <= EITHER:
        for index in _words(low, high):
            first, second = _word(left, index), _word(right, index)
            _fail(node, index, first & second if kind == BOTH else first | second)
    elif kind <= CHAIN:
        _recur(node, start, size, (low, high))
    elif kind <= EVERY:
        _window(node, header, start, size, (low, high), error)
    elif load_index(node, ARMED) and low < high and (kind == WATCH_ANY or low == 0):
        store(node, ARMED, 0)
        store(node, RANG, 1)
        return ALARM
    return 0


@inlined
def _take_stamps(header: int, start: int, size: int) -> int:
    stamps, times = load_index(header, STAMPS), load_index(header, TIMES)
    seconds, per = load(ONE_TRACE, header, SECONDS), load(ONE_TRACE, header, PER_SECONDS)
    falls = shared = long = False
    if load_index(header, WHOLE):
        for i in range(start, size):
            stamp, before = load_index(stamps, i), load_index(stamps, max(i - 1, 0))
            store(times, i, (stamp - load_index(stamps, 0)) * seconds / per)
            falls |= stamp < before
            shared |= (stamp == before) & (i > 0)
    else:
        zero, decimals = load(ONE_TRACE, stamps, 0), load(ONE_TRACE, header, DECIMALS)
        for i in range(start, size):
            time = (load(ONE_TRACE, stamps, i) - zero) * seconds / per
            store(times, i, np.rint(time * decimals) / decimals if decimals else time)
        for i in range(max(start, 1), size):
            wait = load(ONE_TRACE, stamps, i) - load(ONE_TRACE, stamps, i - 1)
            falls |= not wait >= 0
            shared |= wait == 0
    if not load(ONE_TRACE, header, STEP) and not falls:
        store(header, STEP, load(ONE_TRACE, times, size - 1) / max(size - 1, 1))
    longest = load(ONE_TRACE, header, LONG) * load(ONE_TRACE, header, STEP)
    for i in range(max(start, 1), size):
        long |= load(ONE_TRACE, times, i) - load(ONE_TRACE, times, i - 1) > longest
    if falls or not load(ONE_TRACE, times, size - 1) < np.inf:
        return REFUSED
    return LONG_WAIT * long | SHARED_STAMP * (shared and not load_index(header, SHARED))


@inlined
def _take_values(header: int, start: int, size: int) -> int:
    """As a table in memory is read: a truth is 0 or 1, and in a held column NaN keeps the last value."""
    columns = load_index(header, COLUMNS)
    for column in range(load_index(header, COLUMN_COUNT)):
        row, holds = load_index(columns, 2 * column), load_index(columns, 2 * column + 1)
        for i in range(start, size):
            value = load(ONE_TRACE, row, i)
            if np.isnan(value):
                if holds & HELD and i:
                    store(row, i, load(ONE_TRACE, row, i - 1))
            elif holds & TRUTH and value != 0 and value != 1:
                return REFUSED
    return 0


@inlined
def _compute_leaves(header: int, start: int, size: int) -> None:
    """Each step is its table and its scalars, and then a row of `Binding.resumable`."""
    steps = load_index(header, STEPS)
    for step in range(steps, steps + 40 * load_index(header, STEP_COUNT), 40):
        job, span = load_index(step, 3), load_index(step, 4)
        if job:
            store(span, 0, start)
            store(span, 1, size)
        call(load_index(step, 2), load_index(step, 0), load_index(step, 1), job or start, size)


def _advance(header: int, size: int, raw: int) -> int:
    """Take in the rows up to `size`. Values that are not `raw` have been read as a table."""
    start = load_index(header, SIZE)
    if size == start:  # after rows have moved, the leaves' scans must catch up
        _compute_leaves(header, 0, size)
        return 0
    events = _take_stamps(header, start, size)
    if events == REFUSED or (raw and _take_values(header, start, size)):
        return REFUSED
    store(header, SIZE, size)
    if events & SHARED_STAMP:
        store(header, SHARED, 1)
    _compute_leaves(header, start, size)

    latest = load(ONE_TRACE, load_index(header, TIMES), size - 1)
    error = 1e-15 * latest
    if not load_index(header, WHOLE):
        stamps = load_index(header, STAMPS)
        largest = max(abs(load(ONE_TRACE, stamps, 0)), abs(load(ONE_TRACE, stamps, size - 1)))
        error += largest * load(ONE_TRACE, header, PRECISION)
    nodes = load_index(header, NODES)
    for node in range(nodes, nodes + 8 * NODE * load_index(header, NODE_COUNT), 8 * NODE):
        events |= _update(node, header, start, size, error)
    return events | AWAKE * (latest >= load(ONE_TRACE, header, WAKE))


@cache
def advance() -> Any:
    """`_advance` as machine code. Called once a row, it cannot afford numba's dispatch or to free the GIL."""
    return compiled(_advance, nogil=False, _nrt=False).compile(int64(int64, int64, int64))
