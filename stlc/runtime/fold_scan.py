"""The `fold` scan: one kernel, run over the same samples for each member of a family.

So a thousand obstacles make no more machine code than one. A program reaches this loop as it would
any kernel, by its address, and a mission with no such scan never compiles it.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from stlc.codegen.emit import Layout
from stlc.codegen.jit import ONE_TRACE, address_of, by_address, call, load, load_index, store
from stlc.codegen.native import build
from stlc.ir.expr import Expr
from stlc.ir.shapes import ACCUMULATED

CHUNK = 1024  # samples; the rows of one chunk stay in the processor's cache while the members pass

# A job is a row of int64: numbers, and the addresses of its arrays.
KERNEL, COPY, MEMBERS, ROW_COUNT, ROWS, SCALAR_COUNT, SCALARS, CONSTANTS = range(8)
OWN_TABLE, OWN_SCALARS, OUT, INITIAL, START, STOP = range(8, 14)


@by_address
def run_fold(table: int, scalars: int, job: int, unused: int) -> None:
    own_table, own_scalars = load_index(job, OWN_TABLE), load_index(job, OWN_SCALARS)
    row_count, scalar_count = load_index(job, ROW_COUNT), load_index(job, SCALAR_COUNT)
    out = load_index(table, load_index(job, OUT))
    store(own_table, 0, load_index(table, load_index(job, INITIAL)))
    store(own_table, 1, out)
    call(load_index(job, COPY), own_table, 0, load_index(job, START), load_index(job, STOP))
    store(own_table, 0, out)
    store(own_table, row_count + 1, out)
    for start in range(load_index(job, START), load_index(job, STOP), CHUNK):
        stop = min(start + CHUNK, load_index(job, STOP))
        for member in range(load_index(job, MEMBERS)):
            for slot in range(row_count):
                row = load_index(load_index(job, ROWS), member * row_count + slot)
                store(own_table, slot + 1, load_index(table, row))
            for slot in range(scalar_count):
                place = load_index(load_index(job, SCALARS), member * scalar_count + slot)
                source = scalars if place >= 0 else load_index(job, CONSTANTS)
                store(own_scalars, slot, load(ONE_TRACE, source, place if place >= 0 else ~place))
            call(load_index(job, KERNEL), own_table, own_scalars, start, stop)


class FoldScan:
    """The kernel and tables of one fold in a program. `places` are the rows of the program's table.

    A kernel may pass over a trace's last samples twice, so on one trace the body must be idempotent.
    """

    span = 8 * START  # the byte of a job at which its first and its last sample stand

    def __init__(
        self, layout: Layout, scan: Expr, places: Mapping[Expr, int], scalars: Iterable[Expr]
    ) -> None:
        loop = scan.data
        self._kernel = build(layout, [ACCUMULATED, *loop.row_slots], [loop.body], loop.scalar_slots)
        self._copy = build(layout, [ACCUMULATED], [ACCUMULATED])
        arguments = np.array([places[arg] for arg in scan.args])
        self._rows = arguments[np.array(loop.rows, np.int64)]
        self._ends = places[scan], places[scan.args[0]]

        # A constant is told from one of the program's scalars by its place, which is complemented.
        constants = list({leaf: None for member in loop.scalars for leaf in member if leaf.op == "const"})
        where = {leaf: place for place, leaf in enumerate(scalars)}
        where |= {leaf: ~place for place, leaf in enumerate(constants)}
        self._scalars = np.array([[where[leaf] for leaf in member] for member in loop.scalars], np.int64)
        self._constants = np.array([leaf.data for leaf in constants])
        self.address: int = address_of(run_fold)

    def job(self, start: int, stop: int) -> list[np.ndarray]:
        """The job for some samples, followed by the memory that it points to."""
        members, row_count = self._rows.shape
        scalar_count = self._scalars.shape[1]
        own_table, own_scalars = np.zeros(row_count + 2, np.int64), np.zeros(scalar_count)
        job = [self._kernel.address, self._copy.address, members]
        job += [row_count, self._rows.ctypes.data, scalar_count, self._scalars.ctypes.data]
        job += [self._constants.ctypes.data, own_table.ctypes.data, own_scalars.ctypes.data]
        return [np.array([*job, *self._ends, start, stop], np.int64), own_table, own_scalars]
