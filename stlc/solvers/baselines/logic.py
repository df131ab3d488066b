"""Trees of clauses unrolled over the samples, into one graph of `all` and `any` over comparisons.

The graph is read three ways: as smooth robustness, as binary variables, and for its witnesses.
Each temporal operator adds a few nodes a sample, whatever its window.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate

import numpy as np

from stlc.ir.clauses import Clause, number_of
from stlc.ir.expr import substitute
from stlc.ir.formula import (
    Always,
    And,
    Compare,
    Eventually,
    Formula,
    Or,
    Previous,
    Release,
    Until,
    Window,
    comparisons,
)
from stlc.ir.shapes import is_propositional
from stlc.ir.windows import Period, periods
from stlc.runtime.grid import Grid
from stlc.solvers.baselines.graph import ALL, ANY, FALSE, TRUE, GraphBuilder
from stlc.solvers.baselines.instants import DECIDED, NEAR, Atom, Instants, Stretch


class Unroller:
    """Adds the nodes of some trees to a builder. They are all limits, or none is.

    If `bridged`, what must hold over a stretch of time holds all through each step for one reason, so
    that a plan cuts no corner between samples. If `lenient`, it asks no more than the confirmation does
    at the samples. If `as_number`, the graph gives robustness, in which nothing is plainly true or false.
    """

    def __init__(
        self,
        builder: GraphBuilder,
        instants: Instants,
        clauses: Sequence[Clause],
        *,
        is_limit: bool = False,
        bridged: bool = False,
        lenient: bool = False,
        as_number: bool = False,
    ) -> None:
        self._builder, self._instants, self._clauses = builder, instants, clauses
        self._is_limit, self._bridged = is_limit, bridged
        self._lenient, self._as_number = lenient, as_number
        self._join = builder.join
        self._grid = Grid(instants.size, instants.instance.problem.dt * instants.stride)
        self._bindings = instants.instance.problem.bindings
        self._options: dict[int, list[list[Atom]]] = {}
        self._periods: dict[Formula, Period] = {}
        self._at_knots: dict[Formula, list[int]] = {}
        self._over_steps: dict[Formula, list[int]] = {}

    def unroll(self, tree: Formula, period: Period) -> list[int]:
        """A tree's node at each knot. Only those within the period mean anything."""
        self._periods = periods([(tree, period)], self._grid.step, padding=self._grid.step)
        self._at_knots, self._over_steps = {}, {}
        return self._at(tree)

    def invariant(self, body: Formula, window: Window) -> int:
        """The node of `always` at the start. Unlike a nested one, its window may end within a step."""
        grid, window = self._grid, self._on_knots(window)
        if grid.unknown(window)[0]:
            return FALSE
        near, far = grid.offsets(window)
        nodes = self.unroll(body, Period().through(window))[near:far]
        if self._bridged:
            start, end = window.start / grid.step, min(window.end / grid.step, grid.size - 1)
            stretches = [
                Stretch(step, _snapped(start - step), _snapped(end - step))
                for step in range(math.floor(start + NEAR), math.ceil(end - NEAR))
            ]
            nodes += self._throughout(body, stretches)
        return self._join(ALL, *nodes)

    def _at(self, formula: Formula) -> list[int]:
        if formula not in self._at_knots:
            self._at_knots[formula] = self._new_at(formula)
        return self._at_knots[formula]

    def _new_at(self, formula: Formula) -> list[int]:
        match formula:
            case Compare():
                leaves = partial(self._leaves, self._knots_of(formula))
                return self._clause(formula, leaves, self._grid.size)
            case And(parts) | Or(parts):
                return self._each(_operator(formula), map(self._at, parts), self._grid.size)
            case Previous(body, initially):
                return [TRUE if initially else FALSE, *self._at(body)[:-1]]
            case Always() | Eventually():
                return self._unary(formula)
        assert isinstance(formula, Until | Release)
        return self._binary(formula)

    def _unary(self, formula: Always | Eventually) -> list[int]:
        window = self._on_knots(formula.window)
        way = -1 if window.past else 1
        body = self._at(formula.body)[::way]
        if isinstance(formula, Eventually):
            return self._slide(ANY, body, *self._grid.offsets(window))[::way]
        found = self._slide(ALL, body, *self._grid.offsets(window))
        if self._bridged:
            near, far = self._grid.offsets(self._rounded(window, math.floor, math.ceil))
            found = self._pairs(ALL, found, self._slide(ALL, self._over(formula.body)[::way], near, far - 1))
        return [FALSE if cut else node for node, cut in zip(found[::way], self._unknown(window))]

    def _binary(self, formula: Until | Release) -> list[int]:
        """Donzé, Ferrère and Maler (2013): a bounded `until` is an unbounded one and an `eventually`."""
        window, size = self._on_knots(formula.window), self._grid.size
        way = -1 if window.past else 1
        near, far = self._grid.offsets(window)
        keep, reach = (ALL, ANY) if isinstance(formula, Until) else (ANY, ALL)
        left, right = self._at(formula.left)[::way], self._at(formula.right)[::way]
        if keep == ALL and self._bridged:
            left = self._pairs(ALL, left, [*self._over(formula.left)[::way], TRUE])
        unbounded = [self._join(reach)] * (size + near + 1)
        for k in reversed(range(size)):
            unbounded[k] = self._join(reach, right[k], self._join(keep, left[k], unbounded[k + 1]))
        found = self._pairs(keep, self._slide(keep, left, 0, near), unbounded[near:])
        if far < size:
            found = self._pairs(keep, found, self._slide(reach, right, near, far))
        if keep == ANY:  # a window that runs past the horizon must be released within it
            freed = zip(self._slide(ANY, left, 0, far), self._unknown(window)[::way])
            found = self._pairs(ALL, found, [node if cut else TRUE for node, cut in freed])
        return found[::way]

    def _over(self, formula: Formula) -> list[int]:
        """A node for each step: that the formula holds all through it."""
        if formula not in self._over_steps:
            self._over_steps[formula] = self._new_over(formula)
        return self._over_steps[formula]

    def _new_over(self, formula: Formula) -> list[int]:
        grid, count = self._grid, self._grid.size - 1
        if is_propositional(formula):
            knots = self._knots_of(formula)
            steps = range(knots.start, min(knots.stop, count))
            found = dict(zip(steps, self._throughout(formula, [Stretch(step) for step in steps])))
            return [found.get(step, FALSE) for step in range(count)]
        match formula:
            case And(parts) | Or(parts):
                return self._each(_operator(formula), map(self._over, parts), count)
            case Eventually(window, body) if not window.past and window.end - window.start >= grid.step:
                near, far = grid.offsets(window)
                return self._slide(ANY, self._at(body), near + 1, far)[:-1]
            case Always(window, body) if not window.past:  # it stops short of the next sample's own end
                window = self._on_knots(window)
                near, far = grid.offsets(self._rounded(window, math.floor, math.ceil))
                held = self._pairs(ALL, self._at(formula), self._slide(ALL, self._over(body), near, far))
                return [FALSE if cut else node for node, cut in zip(held, self._unknown(window)[1:])]
        nodes = self._at(formula)
        return self._pairs(ALL, nodes, nodes[1:])

    def _throughout(self, formula: Formula, stretches: list[Stretch]) -> list[int]:
        """A propositional formula over each stretch. Its reason may change where a signal does."""
        atoms = [atom for leaf in comparisons(formula) for option in self._atoms(leaf) for atom in option]
        if not (stretches and any("signal" in atom.kinds for atom in atoms)):
            return self._along(formula, stretches)
        pieces = [self._instants.split(stretch) for stretch in stretches]
        nodes = iter(self._along(formula, [piece for group in pieces for piece in group]))
        return [self._join(ALL, *[next(nodes) for _ in group]) for group in pieces]

    def _along(self, formula: Formula, stretches: list[Stretch]) -> list[int]:
        if not stretches:
            return []
        if isinstance(formula, Compare):
            return self._clause(formula, partial(self._stretched, stretches), len(stretches))
        assert isinstance(formula, And | Or)
        parts = (self._along(part, stretches) for part in formula.parts)
        return self._each(_operator(formula), parts, len(stretches))

    def _clause(self, leaf: Compare, nodes_of: Callable[[Atom], list[int]], count: int) -> list[int]:
        options = (self._each(ALL, map(nodes_of, option), count) for option in self._atoms(leaf))
        return self._each(ANY, options, count)

    def _atoms(self, leaf: Compare) -> list[list[Atom]]:
        """For each face of a clause, its atom, or the two of an equality."""
        number = number_of(leaf)
        if number not in self._options:
            self._options[number] = []
            for face in self._clauses[number].faces:
                (gap,) = substitute([face.gap], self._bindings)
                atom = Atom(gap, face.margin, self._is_limit, face.strict, face.equality)
                self._options[number].append([atom, replace(atom, gap=-gap)] if face.equality else [atom])
        return self._options[number]

    def _leaves(self, knots: range, atom: Atom) -> list[int]:
        size = self._grid.size
        if (constant := self._constant(atom)) is not None:
            return [constant] * size
        if atom.kinds <= DECIDED and not self._as_number:
            return [TRUE if holds else FALSE for holds in self._instants.truth(atom, self._lenient)]
        number = self._builder.number(atom)
        return [self._builder.leaf(number, k) if k in knots else FALSE for k in range(size)]

    def _stretched(self, stretches: list[Stretch], atom: Atom) -> list[int]:
        if (constant := self._constant(atom)) is not None:
            return [constant] * len(stretches)
        if atom.kinds <= DECIDED:
            return [TRUE if holds else FALSE for holds in self._instants.holds_over(atom, stretches)]
        number, along = self._builder.number(atom), self._instants.along
        return [self._builder.bridge(number, stretch, along(atom, stretch)) for stretch in stretches]

    def _constant(self, atom: Atom) -> int | None:
        """The node of an atom with an infinite side, or of a limit that has no meaning on sparse knots."""
        if self._instants.stride > 1 and atom.is_limit and atom.kinds & {"at first sample", "arrival"}:
            return TRUE
        gap = atom.gap
        signs = {"add": (1, 1), "sub": (1, -1), "const": (1,)}.get(gap.op, ())
        for side, sign in zip(gap.args or (gap,), signs):
            if side.op == "const" and math.isinf(side.data):
                return TRUE if sign * side.data > 0 else FALSE
        return None

    def _knots_of(self, formula: Formula) -> range:
        """At which a formula can matter."""
        step, last = self._grid.step, self._grid.size - 1
        start, end = self._periods[formula].within(last * step)
        return range(math.floor(min(start / step, last)), min(math.ceil(max(end / step, 0)), last) + 1)

    def _each(self, op: str, rows: Iterable[list[int]], count: int) -> list[int]:
        return [self._join(op, *parts) for parts in zip([self._join(op)] * count, *rows)]

    def _pairs(self, op: str, left: list[int], right: list[int]) -> list[int]:
        return [self._join(op, *pair) for pair in zip(left, right)]

    def _slide(self, op: str, items: list[int], near: int, far: int) -> list[int]:
        """Join items[k + near : k + far] for each k, by van Herk's (1992) scheme.

        With blocks as wide as the window, that is a suffix of one block and a prefix of the next.
        """
        items, width, found = items[near:], far - near, []
        neutral = self._join(op)
        for first in range(0, len(items), width) if width > 0 else ():
            block, following = items[first : first + width], items[first + width : first + 2 * width]
            suffixes = list(accumulate(block[::-1], lambda rest, item: self._join(op, item, rest)))[::-1]
            prefixes = list(accumulate(following, partial(self._join, op), initial=neutral))
            found += [self._join(op, end, prefixes[min(i, len(following))]) for i, end in enumerate(suffixes)]
        return found + [neutral] * (self._grid.size - len(found))

    def _unknown(self, window: Window) -> np.ndarray:
        return self._grid.unknown(window) & (not self._as_number)

    def _on_knots(self, window: Window) -> Window:
        return self._rounded(window, round, round) if self._instants.stride > 1 else window

    def _rounded(self, window: Window, down: Callable[[float], int], up: Callable[[float], int]) -> Window:
        step = self._grid.step
        end = up(window.end / step - 1e-6) * step if window.end < math.inf else math.inf
        start = down(window.start / step + 1e-6) * step
        return replace(window, start=min(start, end), end=end)


def _operator(formula: And | Or) -> str:
    return ALL if isinstance(formula, And) else ANY


def _snapped(share: float) -> float:
    return 0.0 if share < NEAR else 1.0 if share > 1 - NEAR else share
