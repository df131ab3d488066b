"""`lowest` and `highest` on one trace, eight samples at a time.

It is van Herk's scheme again: neighbouring windows share a core, and each adds its own two fringes.
`highest` is `lowest` with a `sign` of -1, and only the samples within `bounds` are read.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import float64, int64, types
from numba.core import cgutils

from stlc.codegen.jit import Vector, inner, lesser, load, pointer, primitive, repeated, shuffled, store

EIGHT = 8  # rows need this much room past their end
NARROW = 12  # a window of fewer samples is quicker to fold directly
eight = Vector(ir.VectorType(ir.DoubleType(), EIGHT))
_NOTHING = eight.code([np.inf] * EIGHT)


def _minimum(builder: Any, value: Any, other: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", value, other), value, other)


@primitive(eight(float64))
def _all(builder: Any, value: Any) -> Any:
    return repeated(builder, value, EIGHT)


@primitive(eight(eight, float64))
def _times(builder: Any, vector: Any, factor: Any) -> Any:
    return builder.fmul(vector, repeated(builder, factor, EIGHT))


@primitive(eight(eight, float64, float64, eight, float64, float64))
def _within(builder: Any, folded: Any, value: Any, stamp: Any, now: Any, near: Any, far: Any) -> Any:
    """Fold one sample into those of eight windows that hold it."""
    value, stamp, near, far = (repeated(builder, each, EIGHT) for each in (value, stamp, near, far))
    delay = builder.fsub(stamp, now)
    inside = builder.and_(builder.fcmp_ordered(">=", delay, near), builder.fcmp_ordered("<", delay, far))
    return _minimum(builder, builder.select(inside, value, _NOTHING), folded)


@primitive(eight(*[int64] * 4))
def _read(builder: Any, row: Any, at: Any, low: Any, high: Any) -> Any:
    """Eight samples from `at` on, with NaN for those outside [low, high)."""
    place = builder.bitcast(pointer(builder, ir.DoubleType(), row, at), eight.code.as_pointer())
    result, end = cgutils.alloca_once(builder, eight.code), builder.add(at, at.type(EIGHT))
    inside = builder.and_(builder.icmp_signed(">=", at, low), builder.icmp_signed("<=", end, high))
    with builder.if_else(inside, likely=True) as (whole, cut):
        with whole:
            builder.store(builder.load(place, align=8), result)
        with cut:
            at, low, high = (repeated(builder, each, EIGHT) for each in (at, low, high))
            at = builder.add(at, at.type(list(range(EIGHT))))
            mask = builder.and_(builder.icmp_signed(">=", at, low), builder.icmp_signed("<", at, high))
            given = [place, ir.IntType(32)(8), mask, eight.code([np.nan] * EIGHT)]
            kind = ir.FunctionType(eight.code, [value.type for value in given])
            masked = cgutils.get_or_insert_function(builder.module, kind, "llvm.masked.load.v8f64.p0")
            builder.store(builder.call(masked, given), result)
    return builder.load(result)


def _running(way: int) -> Any:
    @primitive(types.UniTuple(eight, 2)(eight, eight))
    def fold(builder: Any, vector: Any, carry: Any) -> Any:
        """The running minimum from `carry` on, and the carry for the next eight. A NaN is left out."""

        def moved(value: Any, by: int) -> Any:
            return shuffled(builder, value, [min(max(i - way * by, 0), EIGHT - 1) for i in range(EIGHT)])

        vector = _minimum(builder, vector, _NOTHING)
        for distance in (1, 2, 4):
            vector = _minimum(builder, vector, moved(vector, distance))
        results = [_minimum(builder, each, carry) for each in (vector, moved(vector, -EIGHT))]
        return cgutils.pack_array(builder, results)

    return fold


_prefixes, _suffixes = _running(1), _running(-1)


@inner
def slide(out: int, row: int, sign: float, span: Any, window: Any, bounds: Any) -> None:
    """Over row[i + near : i + far]. The fringes are running folds within a register."""
    (start, stop), (near, far), (low, high) = span, window, bounds
    if far - near < NARROW:
        for i in range(start, stop, EIGHT):
            folded = _all(np.inf)
            for at in range(i + near, i + far):
                folded = lesser(_times(_read(row, at, low, high), sign), folded)
            store(out + 8 * i, 0, _times(folded, sign))
        return
    first = start
    while first < stop:
        last = first + (min(far - near, stop - first + EIGHT - 1) & -EIGHT)
        carry, core_end = _all(np.inf), min(first + far, high)
        for at in range(max(last + near, low), core_end, EIGHT):
            carry = lesser(_times(_read(row, at, low, core_end), sign), carry)
        _, carry = _prefixes(carry, _all(np.inf))
        for i in range(last - EIGHT, first - EIGHT, -EIGHT):
            folded, carry = _suffixes(_times(_read(row, i + near, low, high), sign), carry)
            store(out + 8 * i, 0, folded)
        carry = _all(np.inf)
        for i in range(first, last, EIGHT):
            folded, carry = _prefixes(_times(_read(row, i + far - 1, low, high), sign), carry)
            store(out + 8 * i, 0, _times(lesser(_read(out, i, i, i + EIGHT), folded), sign))
        first = last


@inner
def slide_by_time(
    out: int, row: int, sign: float, span: Any, window: Any, bounds: Any, stamps: int, spare: int
) -> None:
    """Over the samples whose delay is in [near, far). A fringe is folded in sample by sample."""
    (start, stop), (near, far), (low, high) = span, window, bounds
    # The last window so far is [head, tail). `spare` covers [first, middle), and `rest` [middle, tail).
    first = head = middle = tail = low
    rest = np.inf
    for i in range(start, stop, EIGHT):
        now, last = _read(stamps, i, i, stop), load(sign, stamps, min(i + EIGHT, stop) - 1)
        leaving, core = _all(np.inf), np.inf
        while head < high and load(sign, stamps, head) - last < near:
            leaving = _within(leaving, sign * load(sign, row, head), load(sign, stamps, head), now, near, far)
            head += 1
        if head < tail:
            if head >= middle:
                for at in range(tail - 1, head - 1, -1):
                    core = lesser(sign * load(sign, row, at), core)
                    store(spare, at - head, core)
                first, middle, rest = head, tail, np.inf
            core = lesser(load(sign, spare, head - first), rest)
        entering, tail = _all(core), max(head, tail)
        while tail < high and load(sign, stamps, tail) - last < far:
            value = sign * load(sign, row, tail)
            entering = _within(entering, value, load(sign, stamps, tail), now, near, far)
            rest = lesser(value, rest)
            tail += 1
        store(out + 8 * i, 0, _times(lesser(leaving, entering), sign))
