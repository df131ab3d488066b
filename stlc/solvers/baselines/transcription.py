"""A mission as variables, equations and inequalities, by multiple shooting. All the baselines start here."""

import math
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Any

import casadi as ca
import numpy as np

from stlc.ir.expr import Expr, kinds, rewrite, substitute
from stlc.ir.limits import EQUALITY, rounding
from stlc.ir.semantics import time_to
from stlc.ir.system import POINTWISE, constants, formulas_in
from stlc.runtime.grid import Grid
from stlc.solvers.baselines.logic import ALL, ANY, Atom, Graph, Unroller
from stlc.solvers.baselines.model import Model, typical
from stlc.solvers.baselines.translate import smooth, translate

SHARP = 300  # of a `rho` inside an expression, against its comparisons' spread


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

    There is a knot every `stride` samples. A plan has zero `defects`, and `gaps` of zero or more at
    the graph's leaves that carry it. With no cost, the surplus over the margins is maximised.
    """

    def __init__(self, model: Model, stride: int = 1, bridged: bool = False) -> None:
        problem = self.problem = model.problem
        self.model, self.stride = model, stride
        self.size = math.ceil(problem.steps / stride) + 1
        self.knots = np.minimum(np.arange(self.size) * stride, problem.steps)
        self.grid = Grid(self.size, problem.dt * stride)
        self.goals = formulas_in(problem, "time_to")
        self.graph = graph = self._unroll(bridged)
        self.root, self.unbridged = graph.roots[:2]
        self.arrivals = np.array(graph.roots[2:], int).reshape(-1, self.size)  # each goal's node by knot

        count, width = model.states.stop, model.inputs.stop
        self.z = ca.MX.sym("z", width * self.size + len(self.goals) + 1)
        self.places = np.arange(width * self.size).reshape(self.size, width).T  # in z, by row and knot
        self.places[count:, -1] = self.places[count:, -2]  # the last input repeats
        self.times = width * self.size + np.arange(len(self.goals))  # as shares of the horizon
        scaled = [self.z[row.tolist()].T for row in self.places]
        free = [origin + scale * row for origin, scale, row in zip(model.origin, model.scale, scaled)]
        self._rows = self._rows_at(free, 0)
        horizon = problem.steps * problem.dt
        self._rows |= {time_to(goal): self.z[int(at)] * horizon for goal, at in zip(self.goals, self.times)}

        reached = free[:count]
        for ahead in range(stride):
            reached = translate(
                model.advance,
                self._rows_at([*reached, *free[count:]], ahead),
            )
        misses = [(row[1:] - self._wide(value)[:-1]) / s for row, value, s in zip(free, reached, model.scale)]
        self.defects = ca.vec(ca.vertcat(*misses))

        gaps = self._at_leaves(graph, [self.gap(atom) for atom in graph.atoms])
        self.gap_scale = self._spread(gaps, graph.atom, len(graph.atoms))[graph.atom]
        self.gaps = gaps / self.gap_scale
        self.gaps_at = ca.Function("gaps", [self.z], [self.gaps])
        self.rises = self.by_leaf([atom.role == "task" and problem.cost is None for atom in graph.atoms])
        surplus_scale = np.median(self.gap_scale[self.rises]) if self.rises.any() else 1.0
        self.lifted = self.gaps - self.z[-1] * ca.sparsify(ca.DM(self.rises * surplus_scale / self.gap_scale))
        if problem.cost is None:
            self.cost, self.cost_scale = -self.z[-1], surplus_scale
        else:
            cost = self.rows([self._softened(problem.cost)])[0][0]
            self.cost_scale = self._spread(cost, np.zeros(1, int), 1)[0]
            self.cost = cost / self.cost_scale

        found = [kinds(atom.large, atom.small) for atom in graph.atoms]
        self.pointwise = self.by_leaf([each <= POINTWISE for each in found])
        self.reads_input = self.by_leaf(["input" in each for each in found])
        self.is_limit = self.by_leaf([atom.role == "limit" for atom in graph.atoms])
        self.hard = self.is_limit & self.pointwise & self.by_leaf(["state" not in each for each in found])
        self.equality = self.by_leaf([atom.equality for atom in graph.atoms])
        self.margins = np.array([atom.margin for atom in graph.atoms])[graph.atom] / self.gap_scale

    def by_leaf(self, by_atom: list[bool]) -> np.ndarray:
        return np.array(by_atom, bool)[self.graph.atom]

    def rows(self, roots: list[Expr]) -> list[Any]:
        """Each expression at each knot, in terms of `z`."""
        return [self._wide(row) for row in translate(self.model.system.causal(roots), self._rows, self._scan)]

    def pack(self, trace: np.ndarray) -> np.ndarray:
        model, z = self.model, np.zeros(self.z.numel())
        rows = (trace[: len(model.scale), self.knots].T - model.origin) / model.scale
        z[: rows.size] = np.nan_to_num(rows, posinf=0, neginf=0).ravel()
        return z

    def unpack(self, z: np.ndarray) -> np.ndarray:
        """The trace, with states on straight lines between knots and inputs held."""
        model, trace, samples = self.model, self.model.known.copy(), np.arange(self.problem.steps + 1)
        rows = (model.origin + model.scale * z[self.places].T).T
        trace[model.states] = [np.interp(samples, self.knots, row) for row in rows[model.states]]
        trace[model.inputs] = rows[model.inputs][:, samples // self.stride]
        return trace

    def freedom(self, past: tuple[np.ndarray, int] | None = None) -> Freedom:
        """Fix a trace up to a sample: by default, the run's history."""
        trace, start = past or (self.model.known, self.model.run.instance.start)
        now, count = min(math.ceil(start / self.stride), self.size - 2), self.model.states.stop
        z = self.pack(trace[:, np.minimum(np.arange(trace.shape[1]), start)])
        fixed = np.arange(len(z)) < self.places[count, now]
        fixed[self.places[count:, -1] + len(self.places)] = True  # the inputs after the last step
        fixed[-1] = not self.rises.any()
        low, high = np.where(fixed, z, -np.inf), np.where(fixed, z, np.inf)
        low[self.times], high[self.times], low[-1], high[-1] = 0, 1, 0, min(high[-1], 1e3)
        ahead = self.graph.sample + self.reads_input > now
        return Freedom(low, high, np.repeat(np.arange(self.size - 1) >= now, count), ahead | ~self.pointwise)

    def gap(self, atom: Atom) -> Expr:
        """Zero where the atom just reaches its margin. The tip of a norm's cone is rounded off."""
        large, small = substitute([atom.large, atom.small], self.problem.bindings)
        for cone, other, sign in ((small, large, 1), (large, small, -1)):
            if cone.op == "sqrt" and other.op == "const" and (radius := other.data - sign * atom.margin) > 0:
                blunt = (radius / (1000 if atom.role == "task" and self.problem.cost is None else 2)) ** 2
                return sign * (math.sqrt(radius**2 + blunt) - (cone.args[0] + blunt).apply("sqrt"))
        return large - small - atom.margin

    def _unroll(self, bridged: bool) -> Graph:
        problem, unroller = self.problem, self._unroller()
        goals = [unroller.unroll(goal, problem.margin, "guard") for goal in self.goals]
        arrives = [unroller.join(ANY, *nodes) for nodes in goals]

        @cache
        def root(bridged: bool) -> int:
            needs = [unroller.unroll(t.formula, max(t.margin, 0), "task", bridged)[0] for t in problem.tasks]
            needs += [unroller.unroll(each.as_task(), 0.0, "limit", bridged)[0] for each in problem.limits]
            return unroller.join(ALL, *needs, *arrives)

        unbridged = root(bridged and self.stride > 1)  # only the refinement, on all samples, tries without
        return Graph(unroller, [root(bridged), unbridged, *chain(*goals)])

    def _unroller(self) -> Unroller:
        return Unroller(self.grid, self._settled, rough=self.stride > 1)

    def _settled(self, atom: Atom) -> Any:
        sides = substitute([atom.large, atom.small], self.problem.bindings)
        found = kinds(*sides)
        if self.stride > 1 and atom.role == "limit" and found & {"prev", "time_to"}:
            return [True] * self.size  # it means nothing on knots, and the refinement sees to it
        for side, sign in zip(sides, (1, -1)):
            if side.op == "const" and math.isinf(side.data):
                return [sign * side.data > 0] * self.size
        if not found <= POINTWISE - {"state", "input"} or atom.role == "number":
            return None
        large, small, slack = self.model.on_trace(
            [*sides, rounding(atom.large, atom.small)], self.model.known
        )
        with np.errstate(invalid="ignore"):
            if atom.role == "limit":  # no stricter than the confirmation, or a proof would be false
                slack = slack.max() + EQUALITY * (np.ptp(large) + np.ptp(small)) * atom.equality
                return (large - small >= -np.nan_to_num(slack, posinf=0))[self.knots]
            return ((large - small >= atom.margin) & ((large > small) | (not atom.strict)))[self.knots]

    def _rows_at(self, free: list[Any], ahead: int) -> dict[Expr, Any]:
        given = self.model.known[len(free) :, np.minimum(self.knots + ahead, self.problem.steps)]
        rows = {leaf: ca.DM(value) for leaf, value in constants(self.problem).items()}
        return rows | dict(zip(self.model.system.leaves, [*free, *(ca.DM(row).T for row in given)]))

    def _wide(self, value: Any) -> Any:
        return ca.repmat(ca.MX(value), 1, self.size // value.numel())

    def _scan(self, expr: Expr, *args: Any) -> Any:
        if expr.op == "rho":
            unroller = self._unroller()
            graph = Graph(unroller, unroller.unroll(expr.data, 0.0, "number"))
            leaves = self._at_leaves(graph, [atom.large - atom.small for atom in graph.atoms])
            return smooth(graph, graph.roots)(leaves, SHARP / self._spread(leaves, 0 * graph.atom, 1)[0]).T
        row = self._wide(args[0])
        if expr.op == "prev":
            return ca.horzcat(row[0], row[:-1])
        return row[-1] if expr.op == "final" else ca.mtimes(row[:-1], ca.DM(np.diff(self.knots)))

    def _at_leaves(self, graph: Graph, by_atom: list[Expr]) -> Any:
        places = (graph.atom * self.size + graph.sample).tolist()
        return ca.horzcat(*self.rows(by_atom)).T[places] if places else ca.MX(0, 1)

    def _spread(self, values: Any, groups: np.ndarray, count: int) -> np.ndarray:
        """How much each group of values differs between random plans."""
        points = np.array([self.pack(probe) for probe in self.model.probes])
        points[:, self.times] = np.linspace(0, 1, len(points))[:, None]
        found = ca.Function("values", [self.z], [values]).map(len(points))(points.T).full()
        with np.errstate(invalid="ignore"):
            return typical([np.diff(found[groups == group]).ravel() for group in range(count)])

    def _softened(self, cost: Expr) -> Expr:
        """With the corners rounded, where Newton's method would stall on them."""
        probes = np.hstack(self.model.probes)

        def rule(expr: Expr) -> Expr | None:
            if expr.op not in ("abs", "sqrt", "min", "max") or not kinds(expr) <= POINTWISE:
                return None
            a, b = expr.args[0], expr.args[-1]
            square = {"sqrt": a, "abs": a * a}.get(expr.op, (a - b) * (a - b))
            size = (square + 1e-5 * typical(self.model.on_trace([square], probes))[0]).apply("sqrt")
            return {"min": (a + b - size) / 2, "max": (a + b + size) / 2}.get(expr.op, size)

        return rewrite([cost], rule)[0]
