"""A policy's operations as machine code. The same code serves `policy(t, x)` and a simulation's batches.

Outputs that read the same states form a *part*, such as one agent's. Parts of one shape share a kernel, so
a team compiles as quickly as one of its agents.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stlc.codegen.clock import compiling
from stlc.codegen.emit import SERIES
from stlc.codegen.float64 import vectorised
from stlc.codegen.native import Kernel, addresses, build, empty
from stlc.ir.agents import Partition
from stlc.ir.expr import Expr, walk

FEWEST_SHARING = 4  # fewer parts of one shape are not worth a call each
KERNEL, ROWS, SCALARS = range(3)  # the columns of `Frame.jobs`


@dataclass(frozen=True, eq=False)
class _Part:
    outputs: list[Expr]
    states: list[Expr]
    scalars: list[Expr]
    shape: tuple  # equal for parts that differ only in their leaves

    @classmethod
    def of(cls, outputs: list[Expr]) -> _Part:
        places = {expr: place for place, expr in enumerate(walk(outputs))}
        operations = [
            (e.kind == "state" if e.kind else e.data, e.op, *map(places.get, e.args)) for e in places
        ]
        return cls(
            outputs,
            states=[expr for expr in places if expr.kind == "state"],
            scalars=[expr for expr in places if expr.kind not in (None, "state")],
            shape=(*operations, *map(places.get, outputs)),
        )

    def kernel(self) -> Kernel:
        return build(SERIES, self.states, vectorised(self.outputs), self.scalars)


class Evaluator:
    """The kernels, and what each call of one reads and writes. It never changes."""

    def __init__(self, states: Sequence[Expr], scalars: Sequence[Expr], outputs: Sequence[Expr]) -> None:
        distinct = list(dict.fromkeys(outputs))
        self.size = len(states) + len(distinct)  # of a frame, whose first rows are the states
        self.output_rows = {expr: row for row, expr in enumerate(distinct, len(states))}
        with compiling():
            self.calls = _calls(distinct)
        places = {leaf: place for place, leaf in enumerate(scalars)}
        self.rows = [
            [*(leaf.data[1] for leaf in part.states), *(self.output_rows[expr] for expr in part.outputs)]
            for _, part in self.calls
        ]
        # The calls' own scalars lie one after another. This says where each comes from among `scalars`.
        self.sources = np.array([places[leaf] for _, part in self.calls for leaf in part.scalars], np.intp)

    def rows_of(self, outputs: Sequence[Expr]) -> np.ndarray:
        return np.array([self.output_rows[expr] for expr in outputs], np.intp)


class Frame:
    """Memory for some loops: `values` has a row for each state and output, and a column for each loop.

    Each of `jobs` is a kernel's address, its table's address, and the offset in bytes of its scalars.
    """

    def __init__(self, evaluator: Evaluator, loops: int, spare_rows: int = 0) -> None:
        self.values = empty(SERIES, evaluator.size + spare_rows, loops)
        self._evaluator, self._loops = evaluator, loops
        self._scalars = np.zeros(len(evaluator.sources))
        every_row = addresses(self.values)
        self._tables = [every_row[rows] for rows in evaluator.rows]
        self.jobs = np.zeros((len(evaluator.calls), 3), np.int64)
        self._calls = []
        offset = 0
        for job, table, (kernel, part) in zip(self.jobs, self._tables, evaluator.calls):
            job[:] = kernel.address, table.ctypes.data, offset
            self._calls.append((kernel.function, table.ctypes.data, self._scalars.ctypes.data + offset))
            offset += self._scalars.itemsize * len(part.scalars)

    def evaluate(self, scalars: np.ndarray) -> None:
        scalars.take(self._evaluator.sources, out=self._scalars, mode="clip")  # other modes make a copy
        for function, table, own_scalars in self._calls:
            function(table, own_scalars, 0, self._loops)


def _calls(outputs: list[Expr]) -> list[tuple[Kernel, _Part]]:
    by_shape: dict[tuple, list[_Part]] = {}
    for part in map(_Part.of, _connected(outputs)):
        by_shape.setdefault(part.shape, []).append(part)
    calls, others = [], []
    for parts in by_shape.values():
        if len(parts) >= FEWEST_SHARING:
            kernel = parts[0].kernel()
            calls += [(kernel, part) for part in parts]
        else:
            others += [expr for part in parts for expr in part.outputs]
    if others:
        rest = _Part.of(others)
        calls.append((rest.kernel(), rest))
    return calls


def _connected(outputs: list[Expr]) -> list[list[Expr]]:
    """The outputs, grouped by the states that they read."""
    order = walk(outputs)
    partition = Partition([expr] for expr in order if expr.kind == "state")
    a_state: dict[Expr, Expr] = {}  # any one that a node reads
    for expr in order:
        read = [expr] if expr.kind == "state" else [a_state[arg] for arg in expr.args if arg in a_state]
        if read:
            partition.join(read)
            a_state[expr] = read[0]
    groups: dict[int, list[Expr]] = {}
    for expr in outputs:
        key = id(partition.sets_of([a_state[expr]])[0]) if expr in a_state else 0
        groups.setdefault(key, []).append(expr)
    return list(groups.values())
