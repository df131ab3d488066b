"""Expressions on a trace: one compiled program, and afterwards the value of any node in it."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from stlc.codegen.emit import SERIES, Layout
from stlc.codegen.native import empty
from stlc.ir.expr import TIME, Expr, evaluate, node, rewrite, substitute, var, variables, walk
from stlc.ir.problem import Problem
from stlc.ir.semantics import MARGIN, STEP
from stlc.monitor.rewriting import RECORDED
from stlc.monitor.semantics import TIE
from stlc.runtime.grid import Grid
from stlc.runtime.program import Binding, Program
from stlc.traces.reading import Trace

ROWS = (*RECORDED, "earlier", "visible", "empty")  # the kinds of variable that change from sample to sample
GAP = var("gap")  # a sample's time to the next
INDEX = var("index")  # its number
LIFTED = 64  # a formula with more numbers keeps them in its code, which compiles faster
CHUNK = 1 << 16  # the samples that NumPy works on at once
KEPT = 1 << 23  # the float64s of working memory that a thread keeps between runs


class Evaluator:
    """Numbers are passed in as scalars and signals by position, so formulas of one shape share kernels."""

    def __init__(self, problem: Problem, outputs: Sequence[Expr]) -> None:
        nodes = walk(outputs)
        timed = rewrite(nodes, _by_the_clock)
        leaves = [expr for expr in walk(timed) if expr.op in ("var", "const")]
        self.values = problem.bindings | {STEP: 1.0, MARGIN: problem.margin}
        self.reads = [leaf for leaf in leaves if leaf.kind in ROWS or leaf in (TIME, GAP, INDEX)]

        scalars = [leaf for leaf in leaves if leaf in self.values]
        numbers = list(filter(_is_a_quantity, leaves))
        if len(numbers) <= LIFTED:
            scalars += numbers
        self.scalars = [self.values.get(leaf, leaf.data) for leaf in scalars]

        places = [*variables("row", len(self.reads)), *variables("scalar", len(scalars))]
        self.generic = dict(zip(nodes, substitute(timed, dict(zip([*self.reads, *scalars], places)))))
        self.program = _program(tuple(self.generic[each] for each in outputs), len(self.reads), len(scalars))

    def first(self, trace: Trace) -> np.ndarray:
        """The first output at the first sample, of each trace in a batch."""
        traces = trace.batch
        binding = self._bind(trace, 1)
        return binding.run_batch(self._rows(trace, binding.grid), 1 if traces is None else traces)[0]

    def run(self, trace: Trace, length: int = 1) -> "Evaluation":
        """The outputs' first `length` samples. They last until this thread's next run."""
        binding = self._bind(trace, length)
        binding.feed(self._rows(trace, binding.grid))
        binding.run()
        return Evaluation(self, binding)

    def _bind(self, trace: Trace, length: int) -> Binding:
        # A grid remembers its windows' edges, which would add up over many tasks.
        binding = self.program.bind(replace(trace.grid, _edges={}), (), length, _Scratch().take)
        binding.scalars[:] = self.scalars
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
            return trace.times if leaf is TIME else trace.rows[leaf]

        return list(map(row, self.reads))


class Evaluation:
    """A finished run. It knows every node at the samples that the outputs depend on."""

    def __init__(self, evaluator: Evaluator, binding: Binding) -> None:
        self.grid = binding.grid
        self.outputs = binding.outputs
        self._binding = binding  # owns the rows
        self._scalars: Mapping[Expr, float] = evaluator.values
        rows = {
            expr: binding.row(generic) for expr, generic in evaluator.generic.items() if expr.op != "const"
        }
        self._rows = {expr: row for expr, row in rows.items() if row is not None}

    def values(self, exprs: Sequence[Expr], start: int, stop: int) -> np.ndarray:
        """One row an expression, for samples [start, stop)."""
        if len(exprs) == 1 and exprs[0] in self._rows:
            return self._rows[exprs[0]][None, start:stop]
        leaves = [expr for expr in walk(exprs, self._rows.__contains__) if expr in self._rows]
        found = np.empty((len(exprs), stop - start))
        for low in range(start, stop, CHUNK):
            high = min(low + CHUNK, stop)
            known = {leaf: self._rows[leaf][low:high] for leaf in leaves}
            for row, values in zip(found, evaluate(exprs, {**self._scalars, **known})):
                row[low - start : high - start] = values
        return found


class _Scratch:
    """Hands out rows from memory that the thread keeps: fresh pages cost more than the work done on them."""

    _thread = threading.local()

    def __init__(self) -> None:
        if not hasattr(self._thread, "memory"):
            self._thread.memory = empty(SERIES, 1, KEPT)[0]
        self.free = self._thread.memory

    def take(self, layout: Layout, rows: int, samples: int) -> np.ndarray:
        samples = (samples | 7) + 1  # whole vectors
        if rows * samples > len(self.free):
            return empty(layout, rows, samples)
        block = self.free[: rows * samples]
        self.free = self.free[rows * samples :]
        return block.reshape(rows, samples)


@lru_cache(256)
def _program(outputs: tuple[Expr, ...], rows: int, scalars: int) -> Program:
    return Program(SERIES, outputs, variables("row", rows), dict.fromkeys(variables("scalar", scalars), 0.0))


def _is_a_quantity(leaf: Expr) -> bool:
    """Zero, a tie, one and infinity stay in the code, since the semantics is made of them."""
    return leaf.op == "const" and 2 * TIE < abs(leaf.data) < np.inf and abs(leaf.data) != 1


def _by_the_clock(expr: Expr) -> Expr | None:
    """`integral` and `time_to` weigh each sample by its own step, so they suit uneven stamps."""
    if expr.op == "arrival":
        return node("integral", (INDEX.below(expr, GAP, 0),))
    return node("integral", (expr.args[0] * GAP,)) if expr.op == "integral" else None
