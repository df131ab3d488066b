"""`lowest` and `highest` on one trace with even stamps, eight samples at a time.

It is van Herk's scheme again: neighbouring windows share a core, and each adds its own two fringes.
`highest` is `lowest` with a `sign` of -1, and only the samples within `bounds` are read.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import float64, int64, types
from numba.core import cgutils
from numba.extending import overload

from stlc.codegen.jit import INNER, Vector, lesser, pointer, primitive, repeated, shuffled, store

EIGHT = 8  # rows need this much room past their end
NARROW = 12  # a window of fewer samples is quicker to fold directly
eight = Vector(ir.VectorType(ir.DoubleType(), EIGHT))
_NOTHING = eight.code([np.inf] * EIGHT)


def minimum(builder: Any, value: Any, other: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", value, other), value, other)


@primitive(eight(float64))
def everywhere(builder: Any, value: Any) -> Any:
    return repeated(builder, value, EIGHT)


@primitive(eight(eight, float64))
def times(builder: Any, vector: Any, factor: Any) -> Any:
    return builder.fmul(vector, repeated(builder, factor, EIGHT))


@primitive(eight(*[int64] * 4))
def read(builder: Any, row: Any, at: Any, low: Any, high: Any) -> Any:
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

        vector = minimum(builder, vector, _NOTHING)
        for distance in (1, 2, 4):
            vector = minimum(builder, vector, moved(vector, distance))
        results = [minimum(builder, each, carry) for each in (vector, moved(vector, -EIGHT))]
        return cgutils.pack_array(builder, results)

    return fold


prefixes, suffixes = _running(1), _running(-1)


def slide_one_trace(like: Any, rows: Any, sign: float, span: Any, window: Any, bounds: Any) -> None:
    """For compiled code. Lanes never slide, so for them there is nothing to compile."""


@overload(slide_one_trace, jit_options=INNER, strict=False)
def _for_type(like: Any, *_: Any) -> Any:
    return _slide if like == float64 else slide_one_trace


def _slide(like: Any, rows: Any, sign: float, span: Any, window: Any, bounds: Any) -> None:
    """Over row[i + near : i + far]. The fringes are running folds within a register."""
    (out, row), (start, stop), (near, far), (low, high) = rows, span, window, bounds
    if far - near < NARROW:
        for i in range(start, stop, EIGHT):
            folded = everywhere(np.inf)
            for at in range(i + near, i + far):
                folded = lesser(times(read(row, at, low, high), sign), folded)
            store(out + 8 * i, 0, times(folded, sign))
        return
    first = start
    while first < stop:
        last = first + (min(far - near, stop - first + EIGHT - 1) & -EIGHT)
        carry, core_end = everywhere(np.inf), min(first + far, high)
        for at in range(max(last + near, low), core_end, EIGHT):
            carry = lesser(times(read(row, at, low, core_end), sign), carry)
        _, carry = prefixes(carry, everywhere(np.inf))
        for i in range(last - EIGHT, first - EIGHT, -EIGHT):
            folded, carry = suffixes(times(read(row, i + near, low, high), sign), carry)
            store(out + 8 * i, 0, folded)
        carry = everywhere(np.inf)
        for i in range(first, last, EIGHT):
            folded, carry = prefixes(times(read(row, i + far - 1, low, high), sign), carry)
            store(out + 8 * i, 0, times(lesser(read(out, i, i, i + EIGHT), folded), sign))
        first = last
