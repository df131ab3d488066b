"""A mission as the variables, equations and inequalities of a nonlinear program, by multiple shooting."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np

from stlc.ir.clauses import ClauseSet, Demand
from stlc.ir.even_steps import lags
from stlc.ir.expr import Expr, kinds, node, rewrite, substitute, variables
from stlc.ir.requirements import AT_FIRST_SAMPLE
from stlc.ir.semantics import FIRST
from stlc.ir.system import POINTWISE, constants
from stlc.ir.windows import EVER
from stlc.solvers.baselines.constraints import Constraints
from stlc.solvers.baselines.graph import GraphBuilder, LogicGraph
from stlc.solvers.baselines.instants import Atom
from stlc.solvers.baselines.logic import Unroller
from stlc.solvers.baselines.shooting import Shooting
from stlc.solvers.baselines.translate import smooth, translate

SHARPNESS = 300  # of a `rho` inside an expression, against its comparisons' spread
PROBES, WAYPOINTS = 12, 4  # random plans that show how large things are, and the corners of each
MOST_SURPLUS = 1e3  # in scaled units


@dataclass(frozen=True, eq=False)
class Freedom:
    """What the past leaves open."""

    low: np.ndarray  # the bounds on `z`
    high: np.ndarray
    steps: np.ndarray  # which defects
    leaves: np.ndarray  # which of the graph's leaves

    def bounds(self, slacks: int, floors: np.ndarray, drift: Any = 0.0) -> dict[str, np.ndarray]:
        """For IPOPT, whose variables are `z` and slacks, and whose rows are the defects and floored ones."""
        return {
            "lbx": np.append(self.low, np.zeros(slacks)),
            "ubx": np.append(self.high, np.full(slacks, np.inf)),
            "lbg": np.append(np.where(self.steps, drift, -np.inf), floors),
            "ubg": np.append(np.where(self.steps, drift, np.inf), np.full(len(floors), np.inf)),
        }


class Transcription:
    """`z` holds scaled states and inputs by knot, then the time of each `time_to`, then the surplus.

    A plan has zero `defects`, and `gaps` of zero or more at the graph's leaves that carry it. Between knots,
    states are taken to move in straight lines. With no cost, the surplus over the margins is maximised,
    and `lifted` is the gaps less the surplus.
    """

    def __init__(self, constraints: Constraints, shooting: Shooting) -> None:
        self.constraints, self.graph, self.shooting = constraints, constraints.graph, shooting
        self.instance = instance = constraints.instance
        self.problem, instants = instance.problem, constraints.instants
        self.size, self.knots, self.stride = instants.size, instants.knots, instants.stride
        self.states, self.inputs = slice(instance.model.state_count), instance.model.input_columns
        count, width = self.states.stop, self.inputs.stop
        self.origin, self.scale = instance.scales.trim[:width], instance.scales.sizes[:width]
        rng = np.random.default_rng(0)
        self._probes = [self.random_trace(rng) for _ in range(PROBES)]

        arrivals = len(constraints.arrivals)
        self.z = ca.MX.sym("z", width * self.size + arrivals + 1)
        self.places = np.arange(width * self.size).reshape(self.size, width).T  # in z, by row and knot
        self.places[count:, -1] = self.places[count:, -2]  # the last input repeats
        self.times = width * self.size + np.arange(arrivals)  # as shares of the horizon
        scaled = [self.z[row.tolist()].T for row in self.places]
        free = [origin + scale * row for origin, scale, row in zip(self.origin, self.scale, scaled)]
        self._at_knots = self._rows_at_knots(free)
        self._between = self._rows_between(free)

        states, inputs = ca.vertcat(*free[:count]), ca.vertcat(*free[count:])
        reached = shooting.reached(states[:, :-1], inputs[:, :-1], self.knots[:-1], self.stride)
        self.defects = ca.vec((states[:, 1:] - reached) / ca.repmat(self.scale[:count], 1, self.size - 1))

        gaps = self._gaps()
        self.gap_scale = self._spread(gaps, self.graph.atom, len(self.graph.atoms))[self.graph.atom]
        self.gaps = gaps / self.gap_scale
        self._gaps_at = ca.Function("gaps", [self.z], [self.gaps])
        self.margins = constraints.margins / self.gap_scale
        # A limit on inputs alone can always be kept, so it gets no slack.
        self.hard = constraints.is_limit & constraints.pointwise & ~constraints.reads_state
        rises = constraints.rises & ~constraints.equality
        surplus_scale = np.median(self.gap_scale[rises]) if rises.any() else 1.0
        self.lifted = self.gaps - self.z[-1] * ca.sparsify(ca.DM(rises * surplus_scale / self.gap_scale))
        self._maximises = bool(rises.any())
        if self.problem.cost is None:
            self.cost = -self.z[-1]
        else:
            cost = self._rows(instance.system.causal([self._softened(self.problem.cost)]))[0][0]
            self.cost = cost / self._spread(cost, np.zeros(1, int), 1)[0]

    def gaps_at(self, z: np.ndarray) -> np.ndarray:
        return self._gaps_at(z).full().ravel()

    def random_trace(self, rng: np.random.Generator, strength: float = 1.0) -> np.ndarray:
        """Through random waypoints, with no regard for the dynamics."""
        trace, times = self.instance.known.copy(), self.problem.times
        for row, origin, scale in zip(trace, self.origin, self.scale):
            waypoints = origin + scale * strength * np.array([0, *rng.uniform(-1, 1, WAYPOINTS)])
            row[:] = np.interp(times, np.linspace(0, times[-1], len(waypoints)), waypoints)
        return trace

    def pack(self, trace: np.ndarray) -> np.ndarray:
        z = np.zeros(self.z.numel())
        rows = (trace[: len(self.scale), self.knots].T - self.origin) / self.scale
        z[: rows.size] = np.nan_to_num(rows, posinf=0, neginf=0).ravel()
        return z

    def unpack(self, z: np.ndarray) -> np.ndarray:
        """The trace, with states on straight lines between knots and inputs held."""
        trace, samples = self.instance.known.copy(), np.arange(self.problem.steps + 1)
        rows = (self.origin + self.scale * z[self.places].T).T
        trace[self.states] = [np.interp(samples, self.knots, row) for row in rows[self.states]]
        trace[self.inputs] = rows[self.inputs][:, samples // self.stride]
        return trace

    def freedom(self, past: tuple[np.ndarray, int] | None = None) -> Freedom:
        """Fix a trace up to a sample: by default, the run's history."""
        trace, start = past or (self.instance.known, self.instance.start)
        now, count = min(math.ceil(start / self.stride), self.size - 2), self.states.stop
        z = self.pack(trace[:, np.minimum(np.arange(trace.shape[1]), start)])
        fixed = np.arange(len(z)) < self.places[count, now]
        fixed[self.places[count:, -1] + len(self.places)] = True  # the inputs after the last step
        low, high = np.where(fixed, z, -np.inf), np.where(fixed, z, np.inf)
        low[self.times], high[self.times] = 0, 1
        low[-1], high[-1] = 0, MOST_SURPLUS if self._maximises else 0
        steps = np.repeat(np.arange(self.size - 1) >= now, count)
        return Freedom(low, high, steps, self.constraints.open_leaves(now))

    def on_trace(self, roots: list[Expr], trace: np.ndarray) -> np.ndarray:
        return self.instance.system.on_trace(roots, trace, constants(self.problem) | {AT_FIRST_SAMPLE: 0.0})

    def gap(self, atom: Atom, margin: float) -> Expr:
        """Zero where the atom just reaches a margin. The tip of a norm's cone is rounded off."""
        large, small = atom.gap.args if atom.gap.op == "sub" else (atom.gap, atom.gap)
        maximised = atom.margin.kind == "task margin" and self.problem.cost is None
        for cone, other, sign in ((small, large, 1), (large, small, -1)):
            if cone.op == "sqrt" and other.op == "const" and (radius := other.data - sign * margin) > 0:
                blunt = (radius / (1000 if maximised else 2)) ** 2
                return sign * (math.sqrt(radius**2 + blunt) - (cone.args[0] + blunt).apply("sqrt"))
        return atom.gap - margin

    def _gaps(self) -> Any:
        """Each leaf's. Those between samples have no margin."""
        graph, constraints = self.graph, self.constraints
        if not graph.leaf_count:
            return ca.MX(0, 1)
        totals = self.instance.model.requirements.totals
        sums = {total: node("integral", (integrand,)) for total, integrand in totals.items()}
        sums |= self.instance.model.requirements.sums
        pairs = zip(graph.atoms, constraints.atom_margins)
        rows = self._rows(substitute([self.gap(atom, margin) for atom, margin in pairs], sums))
        places = graph.atom * self.size + graph.instant

        between = ~constraints.at_knot
        used, ranks = np.unique(graph.atom[between], return_inverse=True)
        count = len(constraints.instants.between[0])
        places[between] = len(rows) * self.size + ranks * count + graph.instant[between] - self.size
        others = translate([self.gap(graph.atoms[number], 0.0) for number in used], self._between)
        return ca.horzcat(*rows, *(_widened(row, count) for row in others)).T[places.tolist()]

    def _rows(self, roots: list[Expr]) -> list[Any]:
        """Each expression at each knot, in terms of `z`."""
        return [_widened(row, self.size) for row in translate(roots, self._at_knots, self._scan)]

    def _rows_at_knots(self, free: list[Any]) -> dict[Expr, Any]:
        rows = self._known_rows(self.constraints.instants.given(self.knots))
        rows |= zip(self.instance.system.leaves, free)
        arrivals, horizon = self.instance.model.requirements.arrivals, self.problem.times[-1]
        for time_to, arrival, place in zip(arrivals, variables("arrival", len(arrivals)), self.times):
            rows[time_to] = rows[arrival] = self.z[int(place)] * horizon
        return rows

    def _rows_between(self, free: list[Any]) -> dict[Expr, Any]:
        instants = self.constraints.instants
        steps, shares = instants.between
        rows = self._known_rows(instants.given_between())
        for leaf, row, moves in zip(self.instance.system.leaves, free, self.instance.model.continuous):
            before, after = row[:, steps.tolist()], row[:, (steps + 1).tolist()]
            rows[leaf] = before + ca.DM(shares).T * (after - before) if moves and len(steps) else before
        return rows

    def _known_rows(self, given: dict[Expr, np.ndarray]) -> dict[Expr, Any]:
        return {leaf: ca.DM(value).T for leaf, value in (self.constraints.scalars | given).items()}

    def _scan(self, expr: Expr, *args: Any) -> Any:
        """An operator that reads other samples."""
        if expr.op == "rho":
            return self._smooth_robustness(expr)
        if expr is FIRST:
            return ca.DM(self.knots == 0).T
        row = _widened(args[0], self.size)
        if expr.op == "total":
            near, far = lags(expr, self.instance.problem.dt)
            ago, steps = self.knots - self.knots[:, None], np.diff(self.knots, append=self.knots[-1] + 1)
            return ca.mtimes(row, ca.sparsify(ca.DM(((near <= ago) & (ago <= far)) * steps[:, None])))
        if expr.op == "prev":
            return ca.horzcat(row[0], row[:-1])
        return row[-1] if expr.op == "final" else ca.mtimes(row[:-1], ca.DM(np.diff(self.knots)))

    def _smooth_robustness(self, rho: Expr) -> Any:
        clause_set, builder = ClauseSet(), GraphBuilder()
        (tree,) = clause_set.lower([Demand(rho.data)])
        unroller = Unroller(builder, self.constraints.instants, clause_set.clauses, as_number=True)
        graph = LogicGraph(builder, unroller.unroll(tree, EVER))
        rows = self._rows(self.instance.system.causal([atom.gap for atom in graph.atoms]))
        places = (graph.atom * self.size + graph.instant).tolist()
        leaves = ca.horzcat(*rows).T[places] if places else ca.MX(0, 1)
        sharpness = SHARPNESS / self._spread(leaves, np.zeros_like(graph.atom), 1)[0]
        return smooth(graph, graph.roots)(leaves, sharpness).T

    def _spread(self, values: Any, groups: np.ndarray, count: int) -> np.ndarray:
        """How much each group of values differs between random plans."""
        points = np.array([self.pack(probe) for probe in self._probes])
        points[:, self.times] = np.linspace(0, 1, len(points))[:, None]
        found = ca.Function("values", [self.z], [values]).map(len(points))(points.T).full()
        with np.errstate(invalid="ignore"):
            return _typical(np.diff(found[groups == group]).ravel() for group in range(count))

    def _softened(self, cost: Expr) -> Expr:
        """With the corners rounded, where Newton's method would stall on them."""
        probes = np.hstack(self._probes)

        def rule(expr: Expr) -> Expr | None:
            if expr.op not in ("abs", "sqrt", "min", "max") or not kinds(expr) <= POINTWISE:
                return None
            a, b = expr.args[0], expr.args[-1]
            square = {"sqrt": a, "abs": a * a}.get(expr.op, (a - b) * (a - b))
            size = (square + 1e-5 * _typical(self.on_trace([square], probes))[0]).apply("sqrt")
            return {"min": (a + b - size) / 2, "max": (a + b + size) / 2}.get(expr.op, size)

        return rewrite([cost], rule)[0]


def _widened(value: Any, count: int) -> Any:
    """A row, from a row or a single value."""
    return ca.repmat(ca.MX(value), 1, count // value.numel())


def _typical(rows: Iterable[np.ndarray]) -> np.ndarray:
    """The median size of each row's values that are neither zero nor lost, or else 1."""
    kept = (np.abs(row[np.isfinite(row) & (row != 0)]) for row in rows)
    return np.array([np.median(row) if len(row) else 1.0 for row in kept])
