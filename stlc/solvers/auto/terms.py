"""A mission as a smooth optimal control problem: its terms, their derivatives, and its logic.

Integrals that a limit or a nonlinear cost reads become states. So does a robustness that the cost
rewards: a constant "level", which the formula must reach. `time_to` becomes a given time.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from stlc.codegen.emit import SERIES
from stlc.codegen.native import addresses, build, empty
from stlc.ir.calculus import slopes
from stlc.ir.expr import (
    ZERO,
    Expr,
    evaluate,
    is_sum_of_squares,
    kinds,
    rewrite,
    substitute,
    total,
    var,
    variables,
    walk,
    without,
)
from stlc.ir.formula import And, Compare, Formula, Not, comparisons, transform
from stlc.ir.semantics import MARGIN
from stlc.ir.system import POINTWISE, constants
from stlc.planning.demands import AHEAD, STEADY, at_least, atoms, scalars_of
from stlc.planning.run import Run
from stlc.planning.scales import scales_of
from stlc.runtime.stepping import FINER, make_stepper
from stlc.solvers.auto.newton import INTEGRANDS, SIZE, WEIGHT, Workspace

# Corners are rounded over these shares of their argument's size: in the cost, and in constraints.
SOFT_COST, SOFT_CONSTRAINT = var("soft", 0), var("soft", 1)
CROWD = 12  # round obstacles
_STEERABLE = {"state", "input"}
_SUPPORTED = POINTWISE - {"prev"} | STEADY | {"arrival"}


@dataclass(frozen=True)
class Root:
    """A formula over terms that must hold at one sample: the first, the last, or an arrival's."""

    formula: Formula
    at: Literal["first", "last", "arrival", "level"]  # a level's is the first, but not on the fine grid


class Terms:
    """`smooth` is false where a mission reads other samples in a way that has no such form."""

    def __init__(self, run: Run) -> None:
        self._scales = scales = scales_of(run)
        problem, demands = run.problem, scales.demands
        self.widths: dict[Expr, float] = {}
        system, cost = run.confirmer.system, problem.cost or ZERO
        goals: list[tuple[Formula, Expr]] = []  # each level's formula, and what stands for it in the cost
        if problem.cost is None and problem.tasks:
            cost = -var("robustness")
            goals.append((And(tuple(task.formula for task in problem.tasks)), var("robustness")))
        rates = slopes(cost)
        goals += [(leaf.data, leaf) for leaf in rates if leaf.op == "rho"]
        constant = {leaf: rate for leaf, rate in rates.items() if kinds(rate) <= {"param", "step"}}
        summed = {leaf: rate for leaf, rate in constant.items() if leaf.op == "integral"}
        running = total(rate * leaf.args[0] for leaf, rate in summed.items())
        cost = substitute([cost], dict.fromkeys(summed, 0))[0]

        whole = [cost, *atoms([demand for demand in demands if demand.kind == "whole plan"])]
        integrals = [expr for expr in walk(whole) if expr.op == "integral"]
        self.arrivals = [expr for expr in walk(whole) if expr.op == "time_to"]
        added = variables("state", len(system.x) + len(integrals) + len(goals))[len(system.x) :]
        totals, levels = added[: len(integrals)], added[len(integrals) :]
        times = variables("arrival", len(self.arrivals))
        standing = dict(zip(integrals + self.arrivals, totals + times))
        roots = [Root(at_least(expr.data, MARGIN * AHEAD), "arrival") for expr in self.arrivals]
        for (formula, leaf), level in zip(goals, levels):
            known = kinds(rates[leaf]) <= {"param"}
            lowered = known and evaluate([rates[leaf]], problem.bindings)[0] > 0
            standing[leaf] = -level if lowered else level
            roots.append(Root(at_least(Not(formula) if lowered else formula, level), "level"))
        roots += [Root(each.formula, "last" if each.kind == "whole plan" else "first") for each in demands]

        self._number_terms(roots)
        given = [part.left for part in self.comparisons]
        ending = dict(zip(whole, without("final", substitute(whole, standing))))
        plain = [running, ending[cost], *(integral.args[0] for integral in integrals)]
        pieces = system.causal([*plain, *(ending.get(value, value) for value in given)])
        self.smooth = kinds(*pieces) <= _SUPPORTED
        if not self.smooth:
            return

        first = INTEGRANDS + len(integrals)
        self._unsized = dict.fromkeys([*added, *times, SOFT_COST, SOFT_CONSTRAINT], ZERO)
        values = [*self._rounded(pieces[:first], SOFT_COST), *self._rounded(pieces[first:], SOFT_CONSTRAINT)]
        self.system = system.extended([*map(Expr.__add__, totals, values[INTEGRANDS:]), *levels])
        self.integrals, self.levels = len(integrals), len(levels)
        self.sizes = np.concatenate([np.ones(first), scales.of(substitute(given, self._unsized))])
        level_sizes = [np.median(self.sizes[first:]) if given else 1.0] * len(levels)
        self.variable_sizes = np.r_[scales.states, scales.of(integrals), level_sizes, scales.inputs]
        self.cost_size = scales.cost
        self.linear = not (problem.plant or run.plant) and self._has_linear_dynamics()

        self.scalars = dict.fromkeys([SOFT_COST, SOFT_CONSTRAINT, *times], 0.0)
        self.scalars |= constants(problem) | scalars_of(problem) | self.widths
        reads = [*self.system.leaves, AHEAD]
        self.values = build(SERIES, reads, values, self.scalars)
        # Terms that keep the plan out of a round region, which it may pass on either side.
        self.avoided = np.array([False] * first + [_grows_with_distance(value) for value in pieces[first:]])
        rows = self._differentiate(values, first)
        self.derivatives, self.derivative_count = build(SERIES, reads, rows, self.scalars), len(rows)
        self.operations = len(walk(self.system.advance))  # in a step
        self.stepper = make_stepper(self.system, self.scalars)

    def workspace(self, fine: bool) -> tuple[Workspace, list[np.ndarray]]:
        """One thread's memory for descents, and the row tables that it points to."""
        problem, states = self.system.problem, self.stepper.states
        steps, size, rows = problem.steps, len(self.variable_sizes), len(self.system.leaves)
        columns = max(steps + 1 + fine * (FINER * steps + 1), SERIES.width + 1)
        counts = rows + 1, len(self.table), self.derivative_count
        points, values, derivatives = (empty(SERIES, count, columns) for count in counts)
        tables = [addresses(points, values), addresses(points, derivatives)]
        kernels = self.values.address, tables[0].ctypes.data, self.derivatives.address, tables[1].ctypes.data
        scales = np.ones((3, max(size, len(values))))
        scales[WEIGHT, : len(values)], scales[SIZE, :size] = 1 / self.sizes, self.variable_sizes
        work = Workspace(
            terms=self.table,
            entries=self.entries,
            scales=scales,
            kernels=np.array(kernels),
            points=points,
            accepted=np.zeros((rows, columns)),
            values=values,
            derivatives=derivatives,
            need=np.zeros(values.shape, bool),
            duals=np.zeros((*values.shape, 3)),
            active=np.empty((values.size, 3), np.int64),
            controls=np.zeros(6),
            slopes=np.zeros((steps, states, size)),
            gains=np.zeros((steps, size - states + self.levels, size + 1)),
            model=np.zeros((size + states, size + states + 1)),
            sparse=np.zeros((2 * size, 2)),
            spare=np.zeros((2, rows, size + 1)),
            floors=np.zeros((len(values) * any(problem.noise), steps + 1)),
            integrals=self.integrals,
            levels=self.levels,
            fine=fine,
            linear=self.linear,
        )
        return work, tables

    def _has_linear_dynamics(self) -> bool:
        """No slope, and no jump, depends on a state or an input."""
        advance = self.system.advance
        found = [part for value in advance for leaf, part in slopes(value).items() if leaf.kind in _STEERABLE]
        found += [e.args[0] - e.args[1] for e in walk(advance) if e.op == "select"]
        found += [e for e in walk(advance) if e.op in ("sign", "floor")]
        return not kinds(*found) & _STEERABLE

    def _number_terms(self, roots: list[Root]) -> None:
        """Give each distinct comparison a term, and have the formulas read those."""
        parts = comparisons(*(root.formula for root in roots))
        distinct = {(part.left, part.relation): part for part in parts}
        self.comparisons = list(distinct.values())
        shared = {key: Compare(var("term", index), key[1], ZERO) for index, key in enumerate(distinct)}

        def rule(part: Formula) -> Formula:
            return shared[part.left, part.relation] if isinstance(part, Compare) else part

        self.roots = [Root(transform(root.formula, rule), root.at) for root in roots]

    def _rounded(self, values: Sequence[Expr], softness: Expr) -> list[Expr]:
        """Round the corners of `abs`, `min`, `max` and `norm`."""

        def radius(squares: Expr, inside: Expr) -> Expr:
            width = var("width", len(self.widths))
            self.widths[width] = self._scales.of(substitute([inside], self._unsized))[0]
            self._unsized[width] = ZERO
            return (squares + (width * softness) ** 2).apply("sqrt")

        def rule(expr: Expr) -> Expr | None:
            if expr.op not in ("abs", "min", "max", "sqrt") or not kinds(expr) & _STEERABLE:
                return None
            if expr.op == "sqrt":
                return radius(expr.args[0], expr) if is_sum_of_squares(expr.args[0]) else None
            if expr.op == "abs":
                return radius(expr.args[0] ** 2, expr.args[0])
            left, right = expr.args
            gap = radius((left - right) ** 2, left - right)
            return (left + right + (gap if expr.op == "max" else -gap)) * 0.5

        return rewrite(values, rule)

    def _differentiate(self, values: Sequence[Expr], first: int) -> list[Expr]:
        """Fill `table` and `entries`, and return the distinct derivatives."""
        places = {leaf: index for index, leaf in enumerate([*self.system.x, *self.system.problem.u])}
        rows: dict[Expr, int] = {}
        entries: list[tuple[int, int, int]] = []
        table, crowded = [], self.avoided * (self.avoided.sum() > CROWD)
        for index, value in enumerate(values):
            equality = index >= first and self.comparisons[index - first].relation == "=="
            gradient = {leaf: part for leaf, part in slopes(value).items() if leaf in places}
            begin = len(entries)
            for leaf, part in gradient.items():
                entries.append((places[leaf], -1, rows.setdefault(part, len(rows))))
            convex = _bounding(gradient) if index < first else {a: -part for a, part in gradient.items()}
            for (a, b), part in ({} if equality else _curvature(convex)).items():
                entries.append((places[a], places[b], rows.setdefault(part, len(rows))))
            steered = any(places[leaf] >= len(self.system.x) - self.levels for leaf in gradient)
            table.append((begin, begin + len(gradient), len(entries), equality, steered, crowded[index]))
        self.table, self.entries = np.array(table, np.int64), np.array(entries, np.int64).reshape(-1, 3)
        return list(rows) or [ZERO]


def _grows_with_distance(value: Expr) -> bool:
    while value.op == "sub" and "state" not in kinds(value.args[1]):
        value = value.args[0]
    return "state" in kinds(value) and is_sum_of_squares(value.args[0] if value.op == "sqrt" else value)


def _bounding(gradient: dict[Expr, Expr]) -> dict[Expr, Expr]:
    """Newton's step overshoots a rounded corner. Holding its radius gives a parabola that lies above it."""
    radii = [e for e in walk(gradient.values()) if e.op == "sqrt" and "soft" in kinds(e.args[0])]
    held = {radius: 0.1 * radius.apply("frozen") + 0.9 * radius for radius in radii}
    return dict(zip(gradient, substitute(gradient.values(), held)))


def _curvature(gradient: dict[Expr, Expr]) -> dict[tuple[Expr, Expr], Expr]:
    """The Hessian, trimmed so that no variable, and no pair of them, curves downwards."""
    second = {leaf: slopes(part) for leaf, part in gradient.items()}
    diagonal = {leaf: ZERO.at_least(row[leaf]) for leaf, row in second.items() if leaf in row}
    found = {(leaf, leaf): value for leaf, value in diagonal.items()}
    for a in diagonal:
        for b in [b for b in second[a] if b in diagonal]:
            if (a, b) not in found:
                bound = (diagonal[a] * diagonal[b]).apply("sqrt")
                found[a, b] = found[b, a] = (-bound).at_least(second[a][b]).at_most(bound)
    return found
