"""`lowest` and `highest` on one trace with uneven stamps, eight samples at a time.

It is van Herk's scheme: a window is a suffix of one block and a prefix of the next. The edges of eight
neighbouring windows nearly always lie among sixteen stamps, and are found by a binary search within
registers, which has no branch to mispredict. That takes AVX-512: without it, `sliding_by_runs` goes first.
`highest` is `lowest` with a `sign` of -1.
"""

from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import float64, int64

from stlc.codegen.jit import (
    ONE_TRACE,
    Vector,
    inlined,
    lesser,
    load,
    load_index,
    pointer,
    primitive,
    repeated,
    store,
)
from stlc.codegen.object_code import target
from stlc.ir.expr import Expr
from stlc.runtime.grid import Grid
from stlc.runtime.jobs import address_of
from stlc.runtime.sliding import EIGHT, eight, everywhere, minimum, prefixes, read, suffixes, times
from stlc.runtime.sliding_by_runs import slide_by_runs

SIXTEEN = 2 * EIGHT
# The places in a job. The last three hold floats.
OUT, ROW, START, STOP, LOW, HIGH, STAMPS, SPARE, IN_REGISTERS, NEAR, FAR, SIGN = range(12)
ranks = Vector(ir.VectorType(ir.IntType(64), EIGHT))


@primitive(eight(int64, int64))
def _load(builder: Any, row: Any, at: Any) -> Any:
    place = pointer(builder, ir.DoubleType(), row, at)
    return builder.load(builder.bitcast(place, eight.code.as_pointer()), align=8)


@primitive(eight(eight, float64))
def _plus(builder: Any, vector: Any, term: Any) -> Any:
    return builder.fadd(vector, repeated(builder, term, EIGHT))


@primitive(float64(eight))
def _last(builder: Any, vector: Any) -> Any:
    return builder.extract_element(vector, ir.IntType(32)(EIGHT - 1))


def _permuted(builder: Any, vector: Any, places: Any) -> Any:
    """One instruction with AVX-512, and slow without it."""
    places = builder.and_(places, _rank(EIGHT - 1))
    result = eight.code(None)
    for lane in map(ir.IntType(32), range(EIGHT)):
        value = builder.extract_element(vector, builder.extract_element(places, lane))
        result = builder.insert_element(result, value, lane)
    return result


def _rank(value: int) -> Any:
    return ranks.code([value] * EIGHT)


@primitive(eight(eight, eight, ranks))
def _pick(builder: Any, low: Any, high: Any, places: Any) -> Any:
    """From sixteen values."""
    halves = (_permuted(builder, half, places) for half in (low, high))
    return builder.select(builder.icmp_signed("<", places, _rank(EIGHT)), *halves)


def _searches(test: str) -> tuple[Any, Any]:
    """How many of sixteen stamps pass the `test`: against one edge, and against each of eight."""

    @primitive(int64(eight, eight, float64))
    def count(builder: Any, low: Any, high: Any, edge: Any) -> Any:
        passed = (builder.fcmp_ordered(test, half, repeated(builder, edge, EIGHT)) for half in (low, high))
        bits = (builder.zext(builder.bitcast(each, ir.IntType(EIGHT)), ir.IntType(64)) for each in passed)
        return builder.add(*map(builder.ctpop, bits))

    @primitive(ranks(eight, eight, eight))
    def search(builder: Any, low: Any, high: Any, edges: Any) -> Any:
        """First among the eight pairs, by their second stamps, and then within the pair."""
        firsts, seconds = (
            builder.shuffle_vector(low, high, ir.VectorType(ir.IntType(32), EIGHT)([*range(odd, SIXTEEN, 2)]))
            for odd in (0, 1)
        )
        pairs = _rank(0)
        for step in (4, 2, 1):
            probe = _permuted(builder, seconds, builder.add(pairs, _rank(step - 1)))
            passed = builder.fcmp_ordered(test, probe, edges)
            pairs = builder.select(passed, builder.add(pairs, _rank(step)), pairs)
        passed = builder.fcmp_ordered(test, _permuted(builder, firsts, pairs), edges)
        return builder.add(builder.add(pairs, pairs), builder.zext(passed, ranks.code))

    return count, search


_count_before, _search_before = _searches("<")
_count_until, _search_until = _searches("<=")


@primitive(eight(eight, float64, float64, eight, eight))
def _within(builder: Any, folded: Any, value: Any, stamp: Any, opens: Any, closes: Any) -> Any:
    """Fold one sample into those of eight windows that hold it."""
    value, stamp = (repeated(builder, each, EIGHT) for each in (value, stamp))
    inside = builder.and_(builder.fcmp_ordered(">=", stamp, opens), builder.fcmp_ordered("<=", stamp, closes))
    return minimum(builder, builder.select(inside, value, eight.code([np.inf] * EIGHT)), folded)


@inlined
def _fold_suffixes(spare: int, row: int, sign: float, first: int, middle: int) -> None:
    carry = everywhere(np.inf)
    for at in range(first + (middle - first - 1 & -EIGHT), first - 1, -EIGHT):
        folded, carry = suffixes(times(read(row, at, first, middle), sign), carry)
        store(spare + 8 * (at - first), 0, folded)


def _slide(table: int, scalars: int, job: int, unused: int) -> None:
    """Over the samples whose delay is in [near, far]. If `near` is 0, `out` may be `row` itself."""
    out, row = load_index(table, load_index(job, OUT)), load_index(table, load_index(job, ROW))
    stop, high = load_index(job, STOP), load_index(job, HIGH)
    stamps, spare = load_index(job, STAMPS), load_index(job, SPARE)
    near, far, sign = load(ONE_TRACE, job, NEAR), load(ONE_TRACE, job, FAR), load(ONE_TRACE, job, SIGN)
    in_registers = load_index(job, IN_REGISTERS)
    nothing = everywhere(np.inf)
    start, low = load_index(job, START), load_index(job, LOW)
    if not in_registers:
        start, low = slide_by_runs((out, row, stamps), (start, stop), (low, high), (near, far, sign))
    # The last window so far is [head, tail). `spare` has the fold from each of [first, middle) up to
    # `middle`, and `rest` that of [middle, tail).
    first = head = middle = tail = low
    rest = np.inf
    for i in range(start, stop, EIGHT):
        now = read(stamps, i, i, stop)
        opens, closes = _plus(now, near), _plus(now, far)
        last = load(ONE_TRACE, stamps, min(i + EIGHT, stop) - 1)

        if in_registers and head < tail and tail + SIXTEEN <= high and i + EIGHT <= stop:
            if near == 0:  # the usual case: each window starts at its own sample
                leaving = i + EIGHT - 1 - head
            else:
                leaving = _count_before(_load(stamps, head), _load(stamps, head + EIGHT), last + near)
            new = _load(stamps, tail), _load(stamps, tail + EIGHT)
            entering = _count_until(new[0], new[1], last + far)
            if max(leaving, entering) < SIXTEEN and head + leaving < tail:
                if head + leaving >= middle:
                    first, middle, rest = head, tail, np.inf
                    _fold_suffixes(spare, row, sign, first, middle)
                if near == 0:
                    before = _load(spare, i - first)
                else:
                    starts = _search_before(_load(stamps, head), _load(stamps, head + EIGHT), opens)
                    before = _pick(_load(spare, head - first), _load(spare, head - first + EIGHT), starts)
                early, carry = prefixes(times(_load(row, tail - 1), sign), nothing)
                late, _ = prefixes(times(_load(row, tail - 1 + EIGHT), sign), carry)
                after = _pick(early, late, _search_until(new[0], new[1], closes))
                store(out + 8 * i, 0, times(lesser(lesser(before, after), everywhere(rest)), sign))
                rest = lesser(_last(after), rest)
                head += leaving
                tail += entering
                continue

        # The windows are narrow, or their edges far apart: their fringes are folded sample by sample.
        folded = nothing
        while head < high and load(ONE_TRACE, stamps, head) < last + near:
            value = sign * load(ONE_TRACE, row, head)
            folded = _within(folded, value, load(ONE_TRACE, stamps, head), opens, closes)
            head += 1
        if head < tail:
            if head >= middle:
                first, middle, rest = head, tail, np.inf
                _fold_suffixes(spare, row, sign, first, middle)
            folded = lesser(everywhere(lesser(load(ONE_TRACE, spare, head - first), rest)), folded)
        tail = max(head, tail)
        while tail < high and load(ONE_TRACE, stamps, tail) <= last + far:
            value = sign * load(ONE_TRACE, row, tail)
            folded = _within(folded, value, load(ONE_TRACE, stamps, tail), opens, closes)
            rest = lesser(value, rest)
            tail += 1
        store(out + 8 * i, 0, times(folded, sign))


@cache
def _has_avx_512() -> bool:
    features = target().features.split(",")
    return "+avx512f" in features and "-avx" not in features


class Job:
    """One scan of a binding. `rows` are the places of its output and its operand in the table."""

    def __init__(
        self, scan: Expr, grid: Grid, rows: tuple[int, int], span: tuple[int, int], spare: np.ndarray
    ) -> None:
        """`spare` is as long as the samples that it reads, and `SIXTEEN` more."""
        assert grid.stamps is not None
        self._spare = spare
        reach = grid.reach(scan.data, *span)
        floats = np.array([*grid.delays(scan.data), 1 if scan.op == "lowest" else -1], float).view(np.int64)
        arrays = grid.stamps.ctypes.data, spare.ctypes.data
        self._job = np.array([*rows, *span, *reach, *arrays, _has_avx_512(), *floats], np.int64)
        self.address = self._job.ctypes.data
        self.kernel = address_of(_slide)
