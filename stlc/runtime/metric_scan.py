"""The `blend` scan: a metric's conjunction of every window, where it cannot be kept as a running fold.

The metric's arithmetic is two generated kernels, which this loop calls. A program reaches the loop as it
would any kernel, by its address, so that missions with no such scan never compile it.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from stlc.codegen.emit import LANES, SCALAR, Layout
from stlc.codegen.jit import ONE_TRACE, SIXTEEN, below, call, inner, load, load_index, splat, store
from stlc.codegen.native import addresses, build, empty
from stlc.errors import StlcError
from stlc.ir.expr import Expr, variables
from stlc.runtime.grid import Grid
from stlc.runtime.jobs import address_of

MOST_TERMS = 2e9  # for one trace: about half a minute

# A job is a row of int64. Its first entries are the two kernels' table: the operands, then rows of its own.
OPERANDS, LEAST, WEIGHTED, WEIGHTS, RESULT, PAIR, REACHED = range(7)
TERMS, FINISH, BYTES, OUT, LEFT, RIGHT, EDGES, PAST, START, STOP, SIZE = range(7, 18)


@inner
def _conjunction(like: Any, job: int, row: int, first: int, count: int) -> Any:
    least, weighted, weights = splat(like, np.inf), splat(like, 0.0), splat(like, 0.0)
    for i in range(first, first + count):
        least = below(load(like, row, i), least, load(like, row, i), least)
    for i in range(max(count, 1)):
        store(load_index(job, LEAST), i, least)
    store(job, OPERANDS, row + first * load_index(job, BYTES))
    call(load_index(job, TERMS), job, 0, 0, count)
    for i in range(count):
        weighted = weighted + load(like, load_index(job, WEIGHTED), i)
        weights = weights + load(like, load_index(job, WEIGHTS), i)
    store(load_index(job, WEIGHTED), 0, weighted)
    store(load_index(job, WEIGHTS), 0, weights)
    call(load_index(job, FINISH), job + 8 * LEAST, 0, 0, 1)
    return load(like, load_index(job, RESULT), 0)


@inner
def _blend(like: Any, table: int, job: int) -> None:
    out, left = load_index(table, load_index(job, OUT)), load_index(table, load_index(job, LEFT))
    pair, reached, edges = load_index(job, PAIR), load_index(job, REACHED), load_index(job, EDGES)
    past, size = load_index(job, PAST), load_index(job, SIZE)
    zero, never = splat(like, 0.0), splat(like, -np.inf)
    for now in range(load_index(job, START), load_index(job, STOP)):
        i = size - 1 - now if past else now  # the edges of a past window are those of the mirrored trace
        near, far = load_index(edges, 2 * i), load_index(edges, 2 * i + 1)
        count = max(far - near, 0)
        if load_index(job, RIGHT) < 0:
            store(out, now, _conjunction(like, job, left, size - far if past else near, count))
            continue
        for s in range(near, far):
            goal = load(like, load_index(table, load_index(job, RIGHT)), size - 1 - s if past else s)
            store(pair, 0, below(never, goal, goal, never))
            store(pair, 1, _conjunction(like, job, left, size - s if past else i, s - i))
            store(reached, s - near, zero - _conjunction(like, job, pair, np.int64(0), np.int64(2)))
        store(out, now, zero - _conjunction(like, job, reached, np.int64(0), count))


def _on_one_trace(table: int, scalars: int, job: int, unused: int) -> None:
    _blend(ONE_TRACE, table, job)


def _on_lanes(table: int, scalars: int, job: int, unused: int) -> None:
    _blend(SIXTEEN, table, job)


class Job:
    """One scan of a binding, with its memory. `places` are the rows of the binding's table."""

    def __init__(
        self, layout: Layout, scan: Expr, grid: Grid, places: Mapping[Expr, int], start: int, stop: int
    ) -> None:
        layout, window, until = layout if layout is LANES else SCALAR, scan.data, len(scan.args) == 2
        self._edges = grid.edges(window)
        samples = np.arange(grid.size)[:: -1 if window.past else 1][start:stop]
        near, far = self._edges[samples].T
        if np.sum((far - near) * ((far + near) / 2 - samples + 3 if until else 1.0)) > MOST_TERMS:
            raise StlcError(
                f"the `{window.metric.name}` metric would take over {MOST_TERMS:.0e} terms for the window "
                f"[{window.start:g}, {window.end:g}] on {grid.size} samples: use a narrower window"
            )
        value, least, weighted, weights = variables("row", 4)
        terms = build(layout, [value, least], window.metric.terms(value, least))
        finish = build(layout, [least, weighted, weights], [window.metric.finish(weighted, weights, least)])
        self._memory = empty(layout, REACHED, int(np.max(far - samples)) + 2)
        self._kernels = terms, finish  # kept alive for their addresses
        own = [0, *addresses(self._memory), terms.address, finish.address, self._memory.strides[1]]
        rows = [places[scan], places[scan.args[0]], places[scan.args[1]] if until else -1]
        span = [self._edges.ctypes.data, window.past, start, stop, grid.size]
        self._job = np.array([*own, *rows, *span], np.int64)
        self.kernel, self.address = (
            address_of(_on_lanes if layout is LANES else _on_one_trace),
            self._job.ctypes.data,
        )
