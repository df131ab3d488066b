"""The alarm rings at the first row at which a clause may be decided. It never gives a verdict itself.

A clause's comparisons run in the kernels that `check` uses. Its operators become a `runtime/circuit.py`,
once for the clause and once for its negation. The circuit knows nothing of silences, so it may ring in vain.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from stlc.codegen.emit import Layout
from stlc.codegen.native import empty
from stlc.ir.expr import ONE, TIME, Expr, node, rewrite, walk
from stlc.ir.formula import (
    Always,
    And,
    Eventually,
    Exact,
    Formula,
    Not,
    Or,
    Previous,
    Temporal,
    Until,
    Window,
    children,
    comparisons,
    normal_form,
)
from stlc.ir.semantics import lead_in
from stlc.ir.shapes import is_propositional
from stlc.ir.words import Word
from stlc.monitor.evaluation import Evaluator
from stlc.monitor.live import reach
from stlc.monitor.live.bridging import LiveClause, Unfinished
from stlc.monitor.rewriting import leaves_of, needs_starts, windows
from stlc.runtime import circuit
from stlc.runtime.grid import Grid
from stlc.runtime.program import Binding

Gate = int | None  # a node's number. None never fails.


@dataclass(frozen=True)
class Node:
    kind: int
    left: int = 0
    right: int = 0
    window: Window = Window(0, 0)
    initially: bool = False  # whether it has failed before the first sample
    held: bool = False  # whether its window sees the value held at its start
    leaf: tuple[LiveClause, Evaluator] | None = None


class Alarm:
    def __init__(self, clauses: Sequence[LiveClause]) -> None:
        self._nodes: list[Node] = []
        self._watches: dict[LiveClause, list[int]] = {}
        self.unwatched = [clause for clause in clauses if not _can_watch(clause)]
        for clause in clauses:
            if clause not in self.unwatched:
                self._watches[clause] = _Wiring(self._nodes, clause).watches()
        self._leaves = {index: each.leaf for index, each in enumerate(self._nodes) if each.leaf}

        self.table = np.zeros((len(self._nodes), circuit.NODE), np.int64)
        for row, each in zip(self.table, self._nodes):
            window = each.window
            row[[circuit.KIND, circuit.PAST, circuit.OPEN_END]] = each.kind, window.past, window.open_end
            row[[circuit.INITIALLY, circuit.HOLDS, circuit.ARMED]] = each.initially, each.held, True
            row[[circuit.LEFT, circuit.RIGHT]] = self._address(each.left), self._address(each.right)
            row.view(float)[[circuit.NEAR, circuit.FAR]] = window.start, window.end
        self._bits = np.zeros((len(self._nodes), 1), np.int64)
        self._bindings: list[Binding] = []
        self._blocks: list[np.ndarray] = []  # their memory
        self.steps = np.empty((0, 5), np.int64)

    @property
    def rows(self) -> int:
        """How many rows of numbers its kernels keep."""
        return sum(len(evaluator.program.stored) for _, evaluator in self._leaves.values())

    def rung(self) -> dict[LiveClause, bool]:
        """Since the last call, each with whether it cannot ring again. If it can, it must first be armed."""
        rang = self.table[:, circuit.RANG]
        once = rang & (self.table[:, circuit.KIND] == circuit.WATCH_FIRST)
        found = {clause: bool(once[own].any()) for clause, own in self._watches.items() if rang[own].any()}
        rang[:] = 0
        return found

    def arm(self, clause: LiveClause) -> None:
        self.table[self._watches.get(clause, []), circuit.ARMED] = True

    def move(self, dropped: range, grid: Grid, rows: Mapping[Expr, np.ndarray]) -> None:
        """Follow the rows to where they are now. `rows` has the times too."""
        capacity = grid.size
        flags = np.unpackbits(self._bits.view(np.uint8), axis=1, bitorder="little")
        flags = np.hstack([flags[:, : dropped.start], flags[:, dropped.stop :]])
        kept = np.packbits(flags[:, :capacity], axis=1, bitorder="little")
        self._bits = np.zeros((len(self._nodes), capacity // 64 + 2), np.int64)
        self._bits.view(np.uint8)[:, : kept.shape[1]] = kept
        self.table[:, circuit.BITS] = [row.ctypes.data for row in self._bits]
        closed = self.table[:, circuit.CLOSED]
        closed -= np.clip(closed - dropped.start, 0, len(dropped))

        spare, self._blocks = iter(self._blocks), []

        def allocate(layout: Layout, count: int, samples: int) -> np.ndarray:
            """The last binding's memory if it fits: fresh pages cost more than the work done on them."""
            old = next(spare, None)
            fits = old is not None and old.shape == (count, samples)
            self._blocks.append(old if fits else empty(layout, count, samples))  # type: ignore[arg-type]
            return self._blocks[-1]

        self._bindings, steps = [], []
        for index, (clause, evaluator) in self._leaves.items():
            reads = [rows[leaf] for leaf in evaluator.reads]
            binding = evaluator.program.bind(
                replace(grid, carried=clause.bridge.totals), reads, capacity, allocate
            )
            binding.scalars[:] = evaluator.scalars
            self._bindings.append(binding)
            self.table[index, circuit.LEFT] = binding.outputs[0].ctypes.data
            steps += [
                [binding.table.ctypes.data, binding.scalars.ctypes.data, *each]
                for each in binding.resumable()
            ]
        self.steps = np.array(steps, np.int64)

    def _address(self, index: int) -> int:
        return self.table.ctypes.data + index * self.table.strides[0]


def _can_watch(clause: LiveClause) -> bool:
    """Not the robustness of a window as a number, nor windows that are read between the rows."""
    for compare in comparisons(clause.plain):
        numbers = (term for term in reach.terms(compare) if isinstance(term, Expr))
        if reach.horizon(compare) < math.inf and any(number.op == "rho" for number in numbers):
            return False
    between = [each for each in windows(clause.plain) if needs_starts(each, clause.held)]
    bounded = all(each.window.end < math.inf or each is clause.plain for each in between)
    return bounded and all(
        isinstance(each, Always | Eventually) and _is_steady(each.body) for each in between
    )


def _is_steady(formula: Formula) -> bool:
    """Whether it keeps its value from one row to the next."""
    reads_others = any(isinstance(term, Expr | Temporal | Previous) for term in reach.terms(formula))
    return not reads_others and TIME not in leaves_of(formula)


class _Wiring:
    """Adds one clause's nodes. Each stands for where a formula in normal form has failed."""

    def __init__(self, nodes: list[Node], clause: LiveClause) -> None:
        self._nodes, self._clause = nodes, clause
        self._gates: dict[Formula, Gate] = {}

    def watches(self) -> list[int]:
        plain = self._clause.plain
        found = []
        for formula in (normal_form(plain), normal_form(Not(plain))):
            kind, first = circuit.WATCH_FIRST, len(self._nodes)
            if isinstance(formula, Always) and not formula.window.past:
                kind, formula = circuit.WATCH_ANY, formula.body
            if (gate := self._gate(formula)) is None:
                del self._nodes[first:]
            else:
                found.append(self._add(Node(kind, gate, gate)))
            self._gates.clear()
        return found

    def _add(self, new: Node) -> int:
        self._nodes.append(new)
        return len(self._nodes) - 1

    def _gate(self, formula: Formula) -> Gate:
        if formula not in self._gates:
            self._gates[formula] = self._wire(formula)
        return self._gates[formula]

    def _wire(self, formula: Formula) -> Gate:
        if is_propositional(formula):
            truth = rewrite([Unfinished().value(formula)], _on_one_topic)
            # Every step runs on every row, so those that `initial` reads need room for all too.
            starts = [expr.args[0] for expr in walk(truth) if expr.op == "initial"]
            evaluator = Evaluator(self._clause.problem, [*truth, *starts])
            return self._add(Node(circuit.LEAF, leaf=(self._clause, evaluator)))
        held = needs_starts(formula, self._clause.held)
        match formula:
            case And(parts):
                return reduce(self._either, map(self._gate, parts))
            case Or(parts):
                return reduce(self._both, map(self._gate, parts))
            case Exact(body):
                return self._gate(body)
            case Previous(body, initially):
                return self._shift(self._gate(body), past=True, initially=not initially)
            case Always(window, body) if window.end < math.inf:
                return self._over(circuit.SOME, window, self._gate(body), held)
            case Eventually(window, body) if window.end < math.inf:
                return self._over(circuit.EVERY, window, self._gate(body), held)
            case Always(window, body):
                return self._release(window, self._add(Node(circuit.SURELY)), self._gate(body))
            case Eventually(window, body):
                return self._until(window, None, self._gate(body)) if window.past else None
        assert isinstance(formula, Temporal)
        left, right = map(self._gate, children(formula))
        return (self._until if isinstance(formula, Until) else self._release)(formula.window, left, right)

    def _until(self, window: Window, left: Gate, right: Gate) -> Gate:
        """A bounded `until` is an endless one and an `eventually` (Donzé, Ferrère and Maler, 2013)."""
        found = self._chain(self._both(left, right), right, window.past, initially=window.past)
        if window.start > 0:
            onward = self._either(left, self._shift(found, window.past, initially=window.past))
            found = self._over(circuit.SOME, lead_in(window), onward)
        if window.end == math.inf:
            return found
        return self._either(found, self._over(circuit.EVERY, window, right))

    def _release(self, window: Window, left: Gate, right: Gate) -> Gate:
        found = self._chain(right, left, window.past, initially=False)
        if window.start > 0:
            onward = self._both(left, self._shift(found, window.past, initially=False))
            found = self._over(circuit.EVERY, lead_in(window), onward)
        if window.end == math.inf:
            return found
        return self._both(found, self._over(circuit.SOME, window, right))

    def _both(self, left: Gate, right: Gate) -> Gate:
        return None if left is None or right is None else self._add(Node(circuit.BOTH, left, right))

    def _either(self, left: Gate, right: Gate) -> Gate:
        if left is None or right is None:
            return right if left is None else left
        return self._add(Node(circuit.EITHER, left, right))

    def _shift(self, operand: Gate, past: bool, initially: bool) -> Gate:
        return self._unary(Node(circuit.SHIFT, window=Window(0, 0, past), initially=initially), operand)

    def _over(self, kind: int, window: Window, operand: Gate, held: bool = False) -> Gate:
        """A window that ends before the first sample has failed throughout, whatever its operand."""
        initially = kind == circuit.EVERY and window.past and window.start > 0
        return self._unary(Node(kind, window=window, initially=initially, held=held), operand)

    def _unary(self, new: Node, operand: Gate) -> Gate:
        if operand is None and not new.initially:
            return None
        operand = self._number(operand)
        return self._add(replace(new, left=operand, right=operand))

    def _chain(self, own: Gate, passing: Gate, past: bool, initially: bool) -> Gate:
        if passing is None or (own is None and not initially):
            return own
        return self._add(Node(circuit.CHAIN, self._number(own), passing, Window(0, 0, past), initially))

    def _number(self, gate: Gate) -> int:
        return self._add(Node(circuit.NEVER)) if gate is None else gate


def _on_one_topic(expr: Expr) -> Expr | None:
    """Every sample is a row, and `prev` is a scan that can resume."""
    if expr.kind == "rows of":
        return ONE
    if expr.op == "prev":
        return _before(expr.args[0])
    if expr.kind == "earlier":
        return reduce(lambda value, _: _before(value), range(expr.data[1].samples), expr.data[1].leaf)
    return None


def _before(value: Expr) -> Expr:
    return node("before", (value, TIME, ONE), Word())
