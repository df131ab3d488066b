"""Expressions on a trace: one compiled program, and afterwards the value of any node in it."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache

import numpy as np

from stlc.codegen.emit import SERIES, Layout
from stlc.codegen.native import empty
from stlc.ir.expr import ONE, TIME, Expr, const, evaluate, node, rewrite, substitute, var, variables, walk
from stlc.ir.operators import OPERATORS
from stlc.ir.problem import Problem
from stlc.ir.semantics import MARGIN, STEP
from stlc.ir.shapes import Family
from stlc.ir.words import WORDS
from stlc.monitor.rewriting import RECORDED
from stlc.monitor.semantics import TIE
from stlc.runtime.grid import Grid
from stlc.runtime.program import Binding, Program
from stlc.traces.reading import Trace

# The kinds of variable that change from sample to sample.
ROWS = (*RECORDED, "earlier", "visible", "empty", "rows of")
GAP = var("gap")  # a sample's time to the next
INDEX = var("index")  # its number
LIFTED = 64  # a formula with more numbers keeps them in its code, which compiles faster
CHUNK = 1 << 16  # the samples that NumPy works on at once
KEPT = 1 << 23  # the float64s of working memory that a thread keeps between runs


class Evaluator:
    """Numbers are passed in as scalars and signals by position, so formulas of one shape share kernels."""

    def __init__(self, problem: Problem, outputs: Sequence[Expr]) -> None:
        nodes = walk(outputs)
        timed = rewrite(nodes, lambda expr: by_the_clock(expr) or _with_values(expr, problem))
        leaves = [expr for expr in walk(timed) if expr.op in ("var", "const")]
        self.values = problem.bindings | {STEP: 1.0, MARGIN: problem.margin}
        self.reads = [leaf for leaf in leaves if leaf.kind in ROWS or leaf in (TIME, GAP, INDEX)]

        self.given = [leaf for leaf in leaves if leaf.kind == "given"]
        scalars = [leaf for leaf in leaves if leaf in self.values]
        numbers = list(filter(_is_a_quantity, leaves))
        if len(numbers) <= LIFTED:
            scalars += numbers
        self.scalars = [self.values.get(leaf, leaf.data) for leaf in scalars]
        scalars += self.given

        places = [*variables("row", len(self.reads)), *variables("scalar", len(scalars))]
        self.generic = dict(zip(nodes, substitute(timed, dict(zip([*self.reads, *scalars], places)))))
        self.program = _program(tuple(self.generic[each] for each in outputs), len(self.reads), len(scalars))

    def first(self, trace: Trace) -> np.ndarray:
        """The first output at the first sample, of each trace in a batch."""
        traces = trace.batch
        binding = self._bind(trace, 1, {})
        binding.overwrite()
        return binding.run_batch(self._rows(trace, binding.grid), 1 if traces is None else traces)[0]

    def run(self, trace: Trace, length: int = 1, given: Mapping[Expr, float] = frozendict()) -> Evaluation:
        """The outputs' first `length` samples. They last until this thread's next run."""
        binding = self._bind(trace, length, given)
        binding.feed(self._rows(trace, binding.grid))
        binding.run()
        return Evaluation(self, binding, given)

    def _bind(self, trace: Trace, length: int, given: Mapping[Expr, float]) -> Binding:
        # A grid remembers its windows' edges, which would add up over many tasks.
        binding = self.program.bind(replace(trace.grid, _edges={}), (), length, _Scratch().take)
        binding.scalars[:] = [*self.scalars, *(given[leaf] for leaf in self.given)]
        return binding

    def _rows(self, trace: Trace, grid: Grid) -> list[np.ndarray]:
        def row(leaf: Expr) -> np.ndarray:
            if leaf is GAP:
                return np.diff(trace.times, append=trace.times[-1])
            if leaf is INDEX:
                return np.arange(grid.size, dtype=float)
            if leaf.kind == "empty":
                found = np.zeros(grid.size)  # its pages cost nothing until they are written
                found[grid.empty(leaf.data[1])] = 1
                return found
            return trace.rows[leaf] if leaf in trace.rows else trace.times

        return list(map(row, self.reads))


class Evaluation:
    """A finished run. It knows every node at the samples that the outputs depend on."""

    def __init__(self, evaluator: Evaluator, binding: Binding, given: Mapping[Expr, float]) -> None:
        self.grid = binding.grid
        self.outputs = binding.outputs
        self._binding = binding  # owns the rows
        self._scalars = {**evaluator.values, **given}
        self._generic = evaluator.generic

    def stored(self, scan: Expr, sample: int) -> float | None:
        """None if the formula was simplified so that it does not read this scan."""
        return float(self.values([scan], sample, sample + 1)[0, 0]) if scan in self._generic else None

    def of_members(self, value: Expr, family: Family, sample: int) -> np.ndarray:
        """An expression of a family's slots, for each member at one sample."""
        leaves = list({leaf: None for member in family.leaves for leaf in member})
        rows = [leaf for leaf in leaves if leaf.op != "const" and leaf not in self._scalars]
        known = self._scalars | dict(zip(rows, self.values(rows, sample, sample + 1)[:, 0]))
        table = np.array([[known.get(leaf, leaf.data) for leaf in member] for member in family.leaves])
        return np.broadcast_to(evaluate([value], dict(zip(family.slots, table.T)))[0], len(family.members))

    def values(self, exprs: Sequence[Expr], start: int, stop: int) -> np.ndarray:
        """One row an expression, for samples [start, stop)."""
        rows: dict[Expr, np.ndarray] = {}

        def is_stored(expr: Expr) -> bool:
            """A pointwise value that the run needed only at other samples is computed again."""
            generic = self._generic.get(expr)
            if generic is None or (row := self._binding.row(generic)) is None:
                return False
            low, high = self._binding.computed.get(generic, (start, stop))
            if expr.op not in OPERATORS or (low <= start and stop <= high):
                rows[expr] = row
            return expr in rows

        if len(exprs) == 1 and is_stored(exprs[0]):
            return rows[exprs[0]][None, start:stop]
        leaves = [
            expr
            for expr in walk(exprs, is_stored)
            if expr.op != "const" and (expr in rows or is_stored(expr))
        ]
        found = np.empty((len(exprs), stop - start))
        for low in range(start, stop, CHUNK):
            high = min(low + CHUNK, stop)
            known = {leaf: rows[leaf][low:high] for leaf in leaves}
            for row, values in zip(found, evaluate(exprs, {**self._scalars, **known})):
                row[low - start : high - start] = values
        return found


class _Scratch:
    """Hands out rows from memory that the thread keeps: fresh pages cost more than the work done on them."""

    _thread = threading.local()

    def __init__(self) -> None:
        if not hasattr(self._thread, "arenas"):
            self._thread.arenas = [empty(SERIES, 1, KEPT)[0]]
        self.free = list(self._thread.arenas)

    def take(self, layout: Layout, rows: int, samples: int) -> np.ndarray:
        samples = (samples | 7) + 1  # whole vectors
        size = rows * samples
        if size > max(map(len, self.free)):
            self._thread.arenas.append(
                empty(SERIES, 1, size + size // 64)[0]
            )  # the next may be a little longer
            self.free.append(self._thread.arenas[-1])
        index = next(index for index, arena in enumerate(self.free) if size <= len(arena))
        block, self.free[index] = self.free[index][:size], self.free[index][size:]
        return block.reshape(rows, samples)


@contextmanager
def sharing_memory() -> Iterator[None]:
    """The runs on a long log use the same memory, which is given back afterwards."""
    try:
        yield
    finally:
        del getattr(_Scratch._thread, "arenas", [])[1:]


@lru_cache(256)
def _program(outputs: tuple[Expr, ...], rows: int, scalars: int) -> Program:
    return Program(SERIES, outputs, variables("row", rows), dict.fromkeys(variables("scalar", scalars), 0.0))


def _is_a_quantity(leaf: Expr) -> bool:
    """Zero, a tie, one and infinity stay in the code, since the semantics is made of them."""
    return leaf.op == "const" and 2 * TIE < abs(leaf.data) < np.inf and abs(leaf.data) != 1


def _with_values(loop: Expr, problem: Problem) -> Expr | None:
    """A loop's table with numbers for its params. They are data, so its kernel does not depend on them."""
    if loop.op != "fold":
        return None
    values = problem.bindings
    table = tuple(
        tuple(const(values[each]) if each in values else each for each in row) for row in loop.data.scalars
    )
    return node("fold", loop.args, replace(loop.data, scalars=table))


def by_the_clock(expr: Expr) -> Expr | None:
    """`integral` and `time_to` weigh each sample by its own step, so they suit uneven stamps."""
    if expr.op in WORDS:
        values, marks = (*expr.args, ONE)[:2]
        return node(expr.op, (values, TIME, marks), replace(expr.data, text=""))
    if expr.op == "arrival":
        return node("integral", (INDEX.below(expr, GAP, 0),))
    return node("integral", (expr.args[0] * GAP,)) if expr.op == "integral" else None
