"""The operators that read other samples, and the loop that runs a program's steps.

A window costs the same whatever its width, on even or uneven stamps. It is van Herk's scheme with
moving block edges: fold a block's suffixes once, then join each to a running fold of what follows.
Past windows are future windows on the mirrored trace.
"""

from typing import Any

import numpy as np

from stlc.codegen.jit import (
    below,
    call,
    compiled,
    inlined,
    inner,
    lesser,
    load,
    load_index,
    loop,
    splat,
    store,
)
from stlc.runtime.sliding import slide_one_trace

WINDOWS, WHOLE = ("lowest", "highest", "total", "until", "until_total"), ("integral", "final", "arrival")
KINDS = ("kernel", *WINDOWS, "prev", *WHOLE, "blend", "fold")  # the last two run as kernels
KERNEL, LOWEST, HIGHEST, TOTAL, UNTIL, UNTIL_TOTAL, PREV, INTEGRAL, FINAL, ARRIVAL = range(len(KINDS) - 2)
SLIDE = -1  # `lowest` and `highest` on one trace with even stamps

# The columns of a step. A window is [i + near, i + far) or, if `edges` is not 0, read from that
# address: the near and far edge of each sample in turn. A kernel's address stands in `left`.
# A slide has its sign in `right`, its window as signed offsets, and then its bounds.
KIND, START, STOP, OUT, LEFT, RIGHT, NEAR, FAR, EDGES, PAST, COLUMNS = range(11)


@inlined
def _join(kind: int, value: Any, folded: Any) -> Any:
    """A NaN `value` is left out of a min or max."""
    if kind == LOWEST:
        return lesser(value, folded)
    if kind == HIGHEST:
        return below(folded, value, value, folded)
    return value + folded


@inlined
def _edge(edges: int, i: int, side: int, offset: int, size: int) -> int:
    return load_index(edges, 2 * i + side) if edges else min(i + offset, size)


@inlined
def _window(like: Any, kind: int, goals: bool, rows: Any, span: Any, window: Any) -> None:
    """Fold `left` by `kind`; with `goals`, find the best sample of `right` to reach through that fold."""
    out, left, right, spare = rows
    start, stop, size, origin, way = span
    near, far, edges = window
    nothing = splat(like, 0.0 if kind == TOTAL else np.inf if kind == LOWEST else -np.inf)
    never = splat(like, -np.inf)
    i = start
    while i < stop:
        first, middle = _edge(edges, i, 0, near, size), _edge(edges, i, 1, far, size)
        if first >= middle:
            store(out, origin + way * i, never if goals else nothing)
            i += 1
            continue
        # Only the suffixes that some later window starts in are kept.
        kept, last = min(middle, _edge(edges, stop - 1, 0, near, size) + 1), middle - 1
        folded, reached = nothing, never
        while last >= first:
            value = load(like, left, origin + way * last)
            folded = _join(kind, value, folded)
            if goals:
                reached = _join(HIGHEST, load(like, right, origin + way * last), _join(kind, value, reached))
            if last < kept:
                store(spare, (last - first) << goals, folded)
                if goals:
                    store(spare, 2 * (last - first) + 1, reached)
            last -= 1
        folded, reached, taken, low = nothing, never, middle, first
        while low < middle:
            high = _edge(edges, i, 1, far, size)
            while taken < high:
                if goals:
                    goal = _join(HIGHEST, load(like, right, origin + way * taken), never)
                    reached = _join(HIGHEST, _join(kind, folded, goal), reached)
                folded = _join(kind, load(like, left, origin + way * taken), folded)
                taken += 1
            result = _join(kind, load(like, spare, (low - first) << goals), reached if goals else folded)
            if goals:
                result = _join(HIGHEST, load(like, spare, 2 * (low - first) + 1), result)
            store(out, origin + way * i, result)
            i += 1
            low = _edge(edges, i, 0, near, size) if i < stop else middle


@inlined
def _whole(like: Any, kind: int, row: int, size: int) -> Any:
    """The last sample; the sum of the others; or the first sample to reach zero, or else the nearest."""
    result, zero = load(like, row, size - 1), splat(like, 0.0)
    if kind == INTEGRAL:
        result = zero
        for i in range(size - 1):
            result = result + load(like, row, i)
    elif kind == ARRIVAL:
        result, best = zero, splat(like, -np.inf)
        for i in range(size):
            value = load(like, row, i)
            value = below(zero, value, zero, value)
            result = below(best, value, splat(like, i), result)
            best = below(best, value, value, best)
    return result


@inner
def run_steps(like: Any, plan: int) -> None:
    """`plan` is the address of a header, as `Binding` writes it."""
    steps, table, scalars = load_index(plan, 0), load_index(plan, 1), load_index(plan, 2)
    spare, count, size = load_index(plan, 3), load_index(plan, 4), load_index(plan, 5)
    for step in range(steps, steps + 8 * COLUMNS * count, 8 * COLUMNS):
        kind, start, stop = load_index(step, KIND), load_index(step, START), load_index(step, STOP)
        if kind == KERNEL:
            call(load_index(step, LEFT), table, scalars, start, stop)
            continue
        out, left = load_index(table, load_index(step, OUT)), load_index(table, load_index(step, LEFT))
        window = load_index(step, NEAR), load_index(step, FAR), load_index(step, EDGES)
        if kind == SLIDE:
            sign, bounds = float(load_index(step, RIGHT)), (window[2], load_index(step, PAST))
            slide_one_trace(like, (out, left), sign, (start, stop), window[:2], bounds)
            continue
        rows = out, left, load_index(table, load_index(step, RIGHT)), spare
        mirrored = size - stop, size - start, size, size - 1, -1
        span = mirrored if load_index(step, PAST) else (start, stop, size, 0, 1)
        if kind == LOWEST:
            _window(like, np.int64(LOWEST), np.bool_(False), rows, span, window)
        elif kind == HIGHEST:
            _window(like, np.int64(HIGHEST), np.bool_(False), rows, span, window)
        elif kind == TOTAL:
            _window(like, np.int64(TOTAL), np.bool_(False), rows, span, window)
        elif kind == UNTIL:
            _window(like, np.int64(LOWEST), np.bool_(True), rows, span, window)
        elif kind == UNTIL_TOTAL:
            _window(like, np.int64(TOTAL), np.bool_(True), rows, span, window)
        elif kind == PREV:
            for i in range(start, stop):
                store(out, i, load(like, left, max(i - window[0], 0)))
        else:
            value = _whole(like, kind, left, size)
            for i in range(start, stop):
                store(out, i, value)


@loop
def run(like: float, plan: int, traces: int, moves: int, rows: int) -> None:
    """Run a plan on each trace of a batch. After each, the table's rows move on by the bytes at `moves`."""
    table = load_index(plan, 1)
    for _ in range(traces):
        run_steps(like, plan)
        for row in range(rows):
            store(table, row, load_index(table, row) + load_index(moves, row))


@compiled
def find_edges(stamps: np.ndarray, near: float, far: float) -> np.ndarray:
    """For each sample, the first sample at least `near` later, and the first at least `far` later."""
    edges = np.empty((len(stamps), 2), np.int64)
    low = high = 0
    for i, now in enumerate(stamps):
        low = max(low, i)
        while low < len(stamps) and stamps[low] - now < near:
            low += 1
        while high < len(stamps) and stamps[high] - now < far:
            high += 1
        edges[i, 0], edges[i, 1] = low, high
    return edges
