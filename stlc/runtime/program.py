"""Expressions with window scans, as layers: a generated kernel, the scans that read it, and so on.

The search, the confirmation and the monitor all evaluate formulas through this one class.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np

from stlc.codegen.emit import LANES, Layout
from stlc.codegen.jit import ONE_TRACE, SIXTEEN
from stlc.codegen.native import Kernel, addresses, build_on, empty
from stlc.ir.expr import TIME, Expr, walk
from stlc.ir.formula import Window
from stlc.ir.operators import OPERATORS
from stlc.ir.semantics import FIRST
from stlc.ir.words import TOTALS
from stlc.runtime import look_back, scans, sliding_by_time
from stlc.runtime.grid import Grid
from stlc.runtime.sliding import EIGHT

SCANS = {*scans.KINDS, *look_back.KINDS}

Range = tuple[int, int]
Rows = Iterable[np.ndarray]
Allocate = Callable[[Layout, int, int], np.ndarray]  # as `native.empty`


@dataclass(frozen=True)
class Layer:
    kernel: Kernel
    reads: list[Expr]
    writes: list[Expr]


class Program:
    """Computes `outputs` from rows. `reads` differ by lane; `shared` rows and `scalars` are float64.

    `scalars` maps each to the value that a binding starts with.
    """

    def __init__(
        self,
        layout: Layout,
        outputs: Sequence[Expr],
        reads: Sequence[Expr],
        scalars: Mapping[Expr, float] | None = None,
        shared: Sequence[Expr] = (),
    ) -> None:
        self.layout, self.outputs, self.scalars = layout, list(outputs), scalars or {}
        order = walk(outputs)
        self.timing = [e for e in order if (e in (TIME, FIRST) and e not in reads) or e.op == "unknown"]
        common = [*shared, *self.timing]
        self.rows = {leaf: row for row, leaf in enumerate([*reads, *common])}
        shared_rows = {leaf: self.rows[leaf] for leaf in common}
        self.stored: dict[Expr, int] = {}  # the row of each value that a step writes or a scan reads

        depth: dict[Expr, int] = {}
        found: dict[int, list[Expr]] = {}
        for expr in order:
            depth[expr] = max((depth[arg] for arg in expr.args), default=0) + (expr.op in SCANS)
            if expr.op in SCANS:
                found.setdefault(depth[expr], []).append(expr)
                self.stored[expr] = len(self.rows) + len(self.stored)
        readable = {leaf: self.rows[leaf] for leaf in reads} | self.stored
        wanted = [*outputs, *(arg for group in found.values() for expr in group for arg in expr.args)]
        pending: dict[int, list[Expr]] = {}
        for expr in dict.fromkeys(wanted):
            if expr not in self.stored and (expr not in readable or expr in self.outputs):
                pending.setdefault(depth[expr], []).append(expr)

        self.steps: list[Layer | Expr] = []
        for level in sorted({*found, *pending}):
            self.steps += found.get(level, [])
            if writes := pending.get(level):
                rows = dict(enumerate(writes, len(self.rows) + len(self.stored)))
                self.stored |= {expr: row for row, expr in rows.items()}
                used = [e for e in walk(writes, lambda e: e.op not in OPERATORS) if e.op in SCANS]
                kernel = build_on(layout, readable, shared_rows, self.scalars, rows)
                self.steps.append(Layer(kernel, used, writes))
        self._originals: dict[tuple[float, ...], Binding] = {}
        self.folds = {expr: self._fold(expr) for expr in order if expr.op == "fold"}

    def _fold(self, scan: Expr) -> Any:
        from stlc.runtime.fold_scan import FoldScan

        return FoldScan(self.layout, scan, self.rows | self.stored, self.scalars)

    @cached_property
    def in_place(self) -> list[Expr]:
        """The slides that could overwrite their operand: they look ahead, and nothing else reads it."""
        readers = Counter(arg for expr in walk(self.outputs) for arg in expr.args)
        readers.update(self.outputs)
        return [
            step
            for step in self.steps
            if isinstance(step, Expr) and step.op in ("lowest", "highest") and step not in self.outputs
            if step.data.start == 0 and not step.data.past and not step.data.open_end
            if step.args[0] in self.stored and readers[step.args[0]] == 1
        ]

    def bind(
        self, grid: Grid, rows: Rows = (), lengths: int | Sequence[int] = 1, allocate: Allocate = empty
    ) -> Binding:
        """Set aside memory for a grid, to read `rows` and compute each output's first `lengths` samples."""
        binding = Binding(self, grid, np.broadcast_to(lengths, len(self.outputs)).tolist(), allocate)
        binding.feed(rows)
        return binding

    def bind_blocks(self, grid: Grid, blocks: Sequence[np.ndarray], length: int = 1) -> Binding:
        """The same for an even grid and blocks of rows. Each solve does it, so it copies a first binding."""
        key = grid.size, grid.step, grid.stride, length
        if key not in self._originals:
            self._originals[key] = self.bind(grid, lengths=length)
        return self._originals[key].copy(blocks) or self.bind(grid, chain(*blocks), length)


class Binding:
    """A program with memory of its own, for one thread. `feed` it rows, `run` it, read `outputs`."""

    def __init__(self, program: Program, grid: Grid, lengths: Sequence[int], allocate: Allocate) -> None:
        self.grid, self.layout, self._places = grid, program.layout, program.rows | program.stored
        self.like = SIXTEEN if self.layout is LANES else ONE_TRACE
        self.scalars = np.array(list(program.scalars.values()), float)
        self.table = np.zeros(len(program.rows) + len(program.stored), np.int64)
        self._held: dict[int, np.ndarray] = {}
        self.computed: dict[Expr, Range] = {}  # the samples at which each stored row is right
        self._jobs: list[Any] = []
        self._resumed: dict[int, list[int]] = {}  # by job: its row of `resumable`
        self._blocks: Sequence[np.ndarray] = ()  # that a copy reads
        self._program = program  # keeps its kernels loaded
        for leaf in program.timing:
            self.feed([_timing(leaf, grid)], program.rows[leaf])

        needs: dict[Expr, Range] = {}
        for output, length in zip(program.outputs, lengths):
            _widen(needs, output, (0, length))
        steps, spare, places = [], 1, self._places
        room = 0 if self.layout is LANES else EIGHT
        for step in reversed(program.steps):
            writes = step.writes if isinstance(step, Layer) else [step]
            ranges = [needs[expr] for expr in writes if expr in needs] or [(0, 0)]
            start, stop = min(low for low, _ in ranges), max(high for _, high in ranges)
            if writes[0].op in look_back.KINDS:
                start = 0
            rows = allocate(self.layout, len(writes), stop + room)
            self.feed(rows[:, : max(stop, room)], program.stored[writes[0]])
            self.computed |= dict.fromkeys(writes, (start, stop))
            if start >= stop:
                continue
            if isinstance(step, Layer):
                steps.append([scans.KERNEL, start, stop, 0, step.kernel.address, 0, 0, 0, 0, 0])
                for expr in step.reads:
                    _widen(needs, expr, (start, stop))
                continue
            reach = _reach(step, grid, start, stop)
            for arg in step.args:
                _widen(needs, arg, reach)
            out, left, right = program.stored[step], places[step.args[0]], places[step.args[-1]]
            if step.op == "fold":
                loop = program.folds[step]
                self._jobs.append(memory := loop.job(start, stop))
                address = memory[0].ctypes.data
                self._resumed[address] = [loop.address, address, address + loop.span]
                steps.append([scans.KERNEL, address, 0, 0, loop.address, 0, 0, 0, 0, 0])
                continue
            if step.op == "blend":
                from stlc.runtime.metric_scan import Job

                steps.append(self._by_address(Job(self.layout, step, grid, places, start, stop)))
            elif step.op in look_back.KINDS:
                own = allocate(self.layout, 1, 2 * stop if step.op in TOTALS else 0)
                operands = [places[arg] for arg in step.args]
                job = look_back.Job(step, grid, [out, *operands], stop, own)
                self._resumed[job.address] = [job.resume, job.address, job.span]
                steps.append(self._by_address(job))
            elif self.layout is not LANES and step.op in ("lowest", "highest") and not grid.counts(step.data):
                own = allocate(self.layout, 1, reach[1] - reach[0] + sliding_by_time.SIXTEEN)
                steps.append(
                    self._by_address(sliding_by_time.Job(step, grid, (out, left), (start, stop), own))
                )
            elif self.layout is not LANES and step.op in ("lowest", "highest"):
                steps.append([scans.SLIDE, start, stop, out, left, *_slide(step, grid), *reach])
            else:
                kind = scans.KINDS.index(step.op)
                steps.append([kind, start, stop, out, left, right, *_window(step, grid)])
            if steps[-1][0] > scans.KERNEL:
                spare = max(spare, len(step.args) * (reach[1] - reach[0]))

        self.outputs = [self._held[program.stored[output]] for output in program.outputs]
        self._results = [program.stored[output] for output in program.outputs]
        self._steps = np.array(steps[::-1], np.int64)
        self._spare = allocate(self.layout, 1, spare)[0]
        self._write_header()

    def _write_header(self) -> None:
        arrays = [array.ctypes.data for array in (self._steps, self.table, self.scalars, self._spare)]
        self._header = np.array([*arrays, len(self._steps), self.grid.size], np.int64)
        self.address: int = self._header.ctypes.data  # what `scans.run_steps` takes

    def copy(self, blocks: Sequence[np.ndarray]) -> Binding | None:
        """With memory of its own, and reading blocks of rows. None if any scan has a job."""
        if self._jobs:
            return None
        places, ends = self._arena
        memory, twin = empty(self.layout, 1, ends[-1])[0], copy(self)
        *rows, twin._spare = (memory[start:stop] for start, stop in pairwise(ends))
        twin._held, twin._blocks = self._held | dict(zip(places, rows)), blocks
        twin.outputs = [twin._held[place] for place in self._results]
        twin.table, twin.scalars = self.table.copy(), self.scalars.copy()
        first, stride, fed = memory.ctypes.data, memory.strides[0], addresses(*blocks)
        twin.table[places] = [first + start * stride for start in ends[:-2]]
        twin.table[: len(fed)] = fed
        twin._write_header()
        return twin

    @cached_property
    def _arena(self) -> tuple[list[int], list[int]]:
        """The stored rows, and where each would start in one array, with the spare row last."""
        places = list(self._program.stored.values())
        lengths = [len(row) for row in (*map(self._held.__getitem__, places), self._spare)]
        room = 0 if self.layout is LANES else EIGHT  # past a row's end, where a slide may write
        return places, [0, *accumulate(length + -length % EIGHT + room for length in lengths)]

    def _by_address(self, job: Any) -> list[int]:
        """The step of a scan that runs as a kernel does: see `jobs`."""
        self._jobs.append(job)
        return [scans.KERNEL, job.address, 0, 0, job.kernel, 0, 0, 0, 0, 0]

    def feed(self, rows: Rows, first: int = 0) -> None:
        """Point the table at contiguous rows, from the program's `reads` on through its `shared`."""
        for index, row in enumerate(rows, first):
            if self.layout is not LANES and len(row) < self.layout.width:
                row = np.resize(row, self.layout.width)
            self._held[index], self.table[index] = row, row.ctypes.data

    def resumable(self) -> np.ndarray:
        """For running it on new samples alone, if all its scans look back and can resume.

        A row for each step: its function; and for a scan its job, and where in that the samples are named.
        """
        steps = self._steps[:, [scans.START, scans.LEFT]].tolist()
        return np.array([self._resumed.get(first, [kernel, 0, 0]) for first, kernel in steps], np.int64)

    def overwrite(self) -> None:
        """Let rows share memory, so that more of it stays in the cache. Only `outputs` are then right."""
        for scan in self._program.in_place:
            if not self.grid.counts(scan.data):
                self.feed([self._held[self._places[scan.args[0]]]], self._places[scan])

    def run(self) -> list[np.ndarray]:
        scans.run(self.like, self.address, 1, 0, 0)
        return self.outputs

    def run_batch(self, rows: Sequence[np.ndarray], traces: int) -> np.ndarray:
        """The first sample of each output for each trace. A 2-D row holds a batch; a 1-D one is shared."""
        moves, usual = np.zeros_like(self.table), self.table.copy()
        if self.grid.size < EIGHT:
            rows = [np.concatenate([row, np.zeros((*row.shape[:-1], EIGHT))], -1) for row in rows]
        # An output may be computed for all samples, along with others that later scans read.
        results = np.empty((len(self._results), traces + self.grid.size + 2 * EIGHT))
        for index, row in enumerate(rows):
            self.table[index], moves[index] = row.ctypes.data, row.strides[0] * (row.ndim - 1)
        for index, result in zip(self._results, results):
            self.table[index], moves[index] = result.ctypes.data, result.itemsize
        scans.run(self.like, self.address, traces, moves.ctypes.data, len(moves))
        self.table[:] = usual
        return results[:, :traces]

    def row(self, expr: Expr) -> np.ndarray | None:
        """What was read or stored for a node, if anything. See `computed`."""
        return self._held.get(self._places.get(expr, -1))


def _timing(leaf: Expr, grid: Grid) -> np.ndarray:
    if leaf is TIME:
        return grid.times
    return (np.arange(grid.size) < grid.stride if leaf is FIRST else grid.unknown(leaf.data)).astype(float)


def _reach(scan: Expr, grid: Grid, start: int, stop: int) -> Range:
    """The samples that a scan reads."""
    if scan.op == "fold":
        return start, stop
    if scan.op in look_back.KINDS:
        return 0, 1 if scan.op == "initial" else stop
    if scan.op == "prev":
        return max(start - grid.stride, 0), stop
    if scan.op == "blend" and len(scan.args) == 2:  # its `until` keeps the left side from now on
        return grid.reach(Window(0, scan.data.end, scan.data.past), start, stop)
    return (0, grid.size) if scan.data is None else grid.reach(scan.data, start, stop)


def _window(scan: Expr, grid: Grid) -> list[int]:
    """The last four columns of its step."""
    if scan.data is None:
        return [grid.stride, 0, 0, 0]
    return [*grid.offsets(scan.data), grid.table(scan.data), scan.data.past]


def _slide(scan: Expr, grid: Grid) -> list[int]:
    """A slide's sign, and its window as it looks forwards."""
    near, far = grid.offsets(scan.data)
    return [1 if scan.op == "lowest" else -1, *((1 - far, 1 - near) if scan.data.past else (near, far))]


def _widen(needs: dict[Expr, Range], expr: Expr, wanted: Range) -> None:
    if wanted[0] < wanted[1]:
        low, high = needs.get(expr, wanted)
        needs[expr] = min(low, wanted[0]), max(high, wanted[1])
