"""`lowest` on uneven stamps, from one change of the result to the next.

The least sample of a window stays so until it leaves or a lesser one enters. On noise and on plateaus that is
rare, so few windows' edges need to be found. On a slope every sample is a change, and this scheme gives up.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import float64, int64

from stlc.codegen.jit import ONE_TRACE, inlined, inner, lesser, load, primitive, repeated, shuffled, store
from stlc.runtime.bits import highest_bit, lowest_bit
from stlc.runtime.sliding import EIGHT, eight, everywhere, minimum, read, times

# Work is counted in samples read.
CHANGE = 100  # the work of one change, besides its reading
PATIENCE = 8  # the work that it may do for each result
CREDIT = 4096  # and before the first


def _lanes(test: str) -> Any:
    @primitive(int64(eight, float64))
    def passing(builder: Any, vector: Any, bound: Any) -> Any:
        """A bit for each lane that passes the test."""
        passed = builder.fcmp_ordered(test, vector, repeated(builder, bound, EIGHT))
        return builder.zext(builder.bitcast(passed, ir.IntType(EIGHT)), ir.IntType(64))

    return passing


_below, _equal = _lanes("<"), _lanes("==")


@primitive(float64(eight))
def _least(builder: Any, vector: Any) -> Any:
    for distance in (4, 2, 1):
        vector = minimum(builder, shuffled(builder, vector, [i ^ distance for i in range(EIGHT)]), vector)
    return builder.extract_element(vector, ir.IntType(32)(0))


@inner
def _reaching(stamps: int, shift: float, time: float, guess: float, low: int, high: int) -> int:
    """The first of samples [low, high) whose stamp, with the shift, is at least the time."""
    at = max(min(int64(min(max(guess, low), high)) - EIGHT, high - 2 * EIGHT), low)
    if at + 2 * EIGHT <= high:  # nearly always it lies among the sixteen around the guess
        count = 0
        for k in range(2 * EIGHT):
            count += load(ONE_TRACE, stamps, at + k) + shift < time
        if 0 < count < 2 * EIGHT:
            return at + count
    while low < high:
        middle = (low + high) >> 1
        is_early = load(ONE_TRACE, stamps, middle) + shift < time
        low, high = (middle + 1, high) if is_early else (low, middle)
    return low


@inlined
def _witness(row: int, sign: float, head: int, tail: int) -> tuple[int, float]:
    """The last of the least samples in [head, tail), or -1; and its value."""
    folded = everywhere(np.inf)
    for at in range(head, tail, EIGHT):
        folded = lesser(times(read(row, at, head, tail), sign), folded)
    least = _least(folded)
    for at in range(tail - EIGHT, head - EIGHT, -EIGHT):
        found = _equal(times(read(row, at, head, tail), sign), least)
        if found:
            return at + highest_bit(found), least
    return -1, least


@inlined
def _undercut(row: int, stamps: int, sign: float, least: float, span: tuple[int, int], latest: float) -> int:
    """The first sample in the span that is less than the least, or -1 if there is none up to a time."""
    for at in range(span[0], span[1], EIGHT):
        found = _below(times(read(row, at, span[0], span[1]), sign), least)
        if found:
            return at + lowest_bit(found)
        if load(ONE_TRACE, stamps, at) > latest:
            break
    return -1


@inner
def slide_by_runs(
    rows: tuple[int, int, int],
    span: tuple[int, int],
    reach: tuple[int, int],
    window: tuple[float, float, float],
) -> tuple[int, int]:
    """The sample at which it gave up, or else the span's end; and one before which no later window starts."""
    out, row, stamps = rows
    (start, stop), (head, high) = span, reach
    near, far, sign = window
    if high - head < 2 or load(ONE_TRACE, stamps, high - 1) == load(ONE_TRACE, stamps, head):
        return start, head
    rate = (high - head - 1) / (load(ONE_TRACE, stamps, high - 1) - load(ONE_TRACE, stamps, head))
    i, work = start, -CREDIT - 4 * int64(min((far - near) * rate, high))
    while i < stop and work <= PATIENCE * (i - start):
        now = load(ONE_TRACE, stamps, i)
        head = i if near == 0 else _reaching(stamps, 0.0, now + near, i + near * rate, head, high)
        tail = _reaching(stamps, 0.0, np.nextafter(now + far, np.inf), i + far * rate, head, high)
        witness, least = _witness(row, sign, head, tail)
        work += CHANGE + 2 * (tail - head)
        if witness < 0:
            store(out, i, sign * least)
            i += 1
            continue
        while work <= PATIENCE * (i - start):
            stamp = load(ONE_TRACE, stamps, witness)
            if near == 0:
                leaves = min(witness + 1, stop)
            else:
                leaves = _reaching(stamps, near, np.nextafter(stamp, np.inf), witness - near * rate, i, stop)
            if leaves <= i:
                break
            latest = load(ONE_TRACE, stamps, leaves - 1) + far
            lesser_one = _undercut(row, stamps, sign, least, (tail, high), latest)
            ends = leaves
            if lesser_one >= 0:
                ends = _reaching(
                    stamps, far, load(ONE_TRACE, stamps, lesser_one), lesser_one - far * rate, i, leaves
                )
            for at in range(i, ends):
                store(out, at, sign * least)
            i = ends
            if ends == leaves:
                break
            witness, tail, least = lesser_one, lesser_one + 1, sign * load(ONE_TRACE, row, lesser_one)
            work += CHANGE
    return i, i if near == 0 else head
