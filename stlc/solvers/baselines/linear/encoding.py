"""A mission as a mixed-integer linear program.

Each node of the logic's graph has an indicator, and only the parts of an `any` need binary ones
(Raman et al., 2014). Big-M values come from carrying the limits through the dynamics.
"""

from typing import Literal

import numpy as np

from stlc.ir.limits import EQUALITY
from stlc.planning.instance import Instance
from stlc.solvers.baselines.constraints import Constraints
from stlc.solvers.baselines.graph import ALL, ANY
from stlc.solvers.baselines.instants import Instants
from stlc.solvers.baselines.linear.cost import CostTerms, Epigraph
from stlc.solvers.baselines.linear.highs import Highs
from stlc.solvers.baselines.linear.piecewise import Side
from stlc.solvers.baselines.linear.program import Affine, Box, LinearProgram, Rows, normalised
from stlc.solvers.baselines.linear.trajectory import Trajectory

# All in scaled units.
CLEARANCE = 1e-4  # of a strict comparison: well above HiGHS's tolerance, times a usual big-M value
LOOSENING = 2e-5  # of every comparison, in a relaxation
GUESS = 100.0  # the big-M value where the limits bound nothing
LARGEST = 1e5  # a larger one would drown in the tolerance on binaries
SMALLEST = 2e-9  # HiGHS drops a coefficient of half this, which matters if its variable can be huge
FARTHEST = 1e6  # that a variable may go for the sake of the cost
MOST_PARTS = 8  # of a step, at whose ends a curved comparison is required

# whole: all that the mission asks.    ahead: the same, with no margins in a history.
# relaxed: less than any plan that the confirmation passes, so that having no solution is a proof.
Rigour = Literal["whole", "ahead", "relaxed"]


class Encoding:
    """`gaps` has a row for each of the graph's `leaves`: its value over its margin, in units of `scales`.

    A leaf that carries the mission must reach its `floors`, which rise when a plan slips between samples.
    Unless it is `bounded`, a guessed big-M value may cut off solutions.
    """

    def __init__(self, instance: Instance, rigour: Rigour) -> None:
        self.instance, self.is_relaxed = instance, rigour == "relaxed"
        instants = Instants(instance, parts=min(2 * instance.scales.parts, MOST_PARTS))
        self.constraints = constraints = Constraints(
            instants,
            bridged=instance.between_samples and not self.is_relaxed,
            lenient=self.is_relaxed,
            levels=instance.problem.cost is not None and not self.is_relaxed,
        )
        self.program = program = LinearProgram()
        self.trajectory = Trajectory(program, constraints)
        graph = constraints.graph
        self._required = graph.needed([constraints.root])
        self.indicators = program.variables(len(self._required), self._required, 1.0, self._binary_nodes())

        self.floors, self.scales = np.zeros(graph.leaf_count), np.ones(graph.leaf_count)
        self._margins = constraints.margins * (instance.ahead[constraints.step] | (rigour == "whole"))
        self._parts = self._leaf_rows()
        self.leaves = np.concatenate([np.zeros(0, int), *(leaves for leaves, _ in self._parts)])
        self.gaps = [rows for _, rows in self._parts]
        terms = CostTerms(instance, self.trajectory.at_samples)
        if constraints.rises.any():
            terms.linear.append(-self._robustness())

        self._allowances = np.zeros(graph.leaf_count)
        sides = self._equalities_sides() if self.is_relaxed else []
        box = self._box()
        # What must always hold cannot, whatever the big-M values. HiGHS will say so.
        self._hopeless = box is None
        self._bounds = box or (program.low, program.high)
        for leaves, rows in sides:
            self._allowances[leaves] += EQUALITY * _spread(rows, self._bounds) / self.scales[leaves]
        self.bounded = True
        self.epigraph = Epigraph(program, terms, self._bounds)

    def gaps_at(self, point: np.ndarray) -> np.ndarray:
        found = np.empty(len(self.leaves))
        for leaves, rows in self._parts:
            found[leaves] = rows.at(point)
        return found

    def load(self, solver: Highs, with_cost: bool) -> None:
        """Give HiGHS the program, with the floors and the tangents as they are now."""
        program, floors = self.program, self._effective_floors()
        self.bounded = bool(np.isfinite(floors).all() or self._hopeless)
        floors = np.maximum(floors, -GUESS)
        rows = [*program.inequalities, *self._logic()]
        for leaves, gaps in self._parts:
            certain = self._required[leaves]
            rows.append((gaps - floors[leaves])[certain])
            rows.append(self._big_m((gaps - floors[leaves])[~certain], self.indicators[leaves[~certain]]))
        rows += [self._big_m(*each) for each in program.conditionals]
        matrix = Rows([*program.equations, *rows, *(self.epigraph.tangents if with_cost else ())])
        self.bounded &= self._hopeless or not self._loses_entries(matrix)
        is_equation = np.arange(len(matrix)) < sum(map(len, program.equations))
        objective = self.epigraph.objective * with_cost
        box = self.limited() if with_cost else (program.low, program.high)
        solver.load(objective, box, matrix, (0.0, np.where(is_equation, 0, np.inf)), program.integer)

    def limited(self) -> Box:
        """The variables' bounds, with the inputs and the levels kept finite so that the cost is."""
        low, high = self.program.low.copy(), self.program.high.copy()
        low[self.trajectory.free] = low[self.trajectory.free].clip(-FARTHEST)
        high[self.trajectory.free] = high[self.trajectory.free].clip(max=FARTHEST)
        return low, high

    def _effective_floors(self) -> np.ndarray:
        if self.is_relaxed:
            return -LOOSENING - self._allowances
        return np.maximum(self.floors, CLEARANCE * self.constraints.strict)

    def _leaf_rows(self) -> list[tuple[np.ndarray, Affine]]:
        """Each atom's leaves at the samples, and those between them, with their rows. Sets the scales."""
        constraints, trajectory = self.constraints, self.trajectory
        graph, parts = constraints.graph, []
        groups = 2 * graph.atom + ~constraints.at_knot
        order = np.lexsort((graph.instant, groups))
        for leaves in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1) if len(order) else ():
            instants = graph.instant[leaves]
            if constraints.at_knot[leaves[0]]:
                at = trajectory.at_samples.only(instants)
            else:
                at = trajectory.between.only(instants - constraints.instants.size)
            gap = graph.atoms[graph.atom[leaves[0]]].gap
            rows, self.scales[leaves] = normalised(_valued(at.rows(gap, Side.BELOW) - self._margins[leaves]))
            parts.append((leaves, rows))
        return parts

    def _robustness(self) -> Affine:
        """With no cost, this is maximised. It is at most each leaf of a task that carries the mission."""
        rises, program = self.constraints.rises & ~self.constraints.equality, self.program
        size = np.median(self.scales[rises]) if rises.any() else 1.0
        level = program.variables(1, -LOOSENING, GUESS * rises.any()) * size
        for leaves, rows in self._parts:
            over = rows + (self._margins[leaves] - level[np.zeros(len(leaves), int)]) * (
                1 / self.scales[leaves]
            )
            if not self.is_relaxed:
                program.conditionals.append((over[rises[leaves]], self.indicators[leaves[rises[leaves]]]))
        return level

    def _equalities_sides(self) -> list[tuple[np.ndarray, Affine]]:
        """An equality may be off by a share of how much its sides vary over the whole plan."""
        graph, found = self.constraints.graph, []
        for leaves, _ in self._parts:
            atom = graph.atoms[graph.atom[leaves[0]]]
            gap = atom.gap.args[0] if atom.gap.op == "neg" else atom.gap
            for side in () if not atom.equality else gap.args if gap.op in ("add", "sub") else [gap]:
                found.append((leaves, self.trajectory.at_samples.rows(side, Side.EXACT)))
        return found

    def _box(self) -> Box | None:
        certain = self._required[: len(self.floors)] & ~(self.constraints.equality & self.is_relaxed)
        rows = [(gaps + LOOSENING)[certain[leaves]] for leaves, gaps in self._parts]
        return self.program.box(rows, 2 * self.constraints.instants.size + 10)

    def _big_m(self, rows: Affine, indicators: Affine) -> Affine:
        """Rows that are at least zero wherever their indicators are zero."""
        depth = -Rows([rows]).bounds(*self._bounds)[0]
        self.bounded &= self._hopeless or bool((depth < LARGEST).all())
        return rows + (1 - indicators) * np.where(depth < LARGEST, depth.clip(0), GUESS)

    def _loses_entries(self, matrix: Rows) -> bool:
        reach = np.abs(self._bounds).max(axis=0)
        small = (np.abs(matrix.slopes) < SMALLEST) & (matrix.columns < len(reach))
        return bool((reach[matrix.columns[small]] > 1e3).any())

    def _binary_nodes(self) -> np.ndarray:
        graph = self.constraints.graph
        binary = np.zeros(len(self._required), bool)
        for op, parts in graph.gates:
            for part in parts if op == ANY else ():
                binary[part] = part < graph.leaf_count or graph.gates[part - graph.leaf_count][0] == ALL
        return binary

    def _logic(self) -> list[Affine]:
        """Rows that are at least zero where a node holds only if its parts do."""
        graph, indicators = self.constraints.graph, self.indicators
        by_width: dict[int, list[list[int]]] = {}
        for node, (op, parts) in enumerate(graph.gates, graph.leaf_count):
            for group in [[part] for part in parts] if op == ALL else [parts]:
                by_width.setdefault(len(group), []).append([node, *group])
        rows = []
        for width, nodes in by_width.items():
            signs = np.tile([-1.0] + [1.0] * width, (len(nodes), 1))
            rows.append(Affine(indicators.columns[nodes, 0], signs, np.zeros(len(nodes))))
        for goals, chosen in zip(self.constraints.arrivals, self.trajectory.arrivals):
            rows.append(indicators[goals] - chosen)
        return rows


def _valued(rows: Affine) -> Affine:
    """A row that is not a number is false, and an infinite one is plainly true or false."""
    finite = np.isfinite(rows.offsets) & np.isfinite(rows.slopes).all(axis=1)
    offsets = np.where(finite, rows.offsets, np.where(rows.offsets == np.inf, 1.0, -1.0))
    return Affine(rows.columns, np.where(finite[:, None], rows.slopes, 0), offsets)


def _spread(side: Affine, box: Box) -> float:
    """At least how much an expression can vary over a plan, or any of its variables can move it."""
    rows = Rows([side])
    if not len(rows.columns):
        return float(np.ptp(side.offsets))
    reach = np.abs(box).max(axis=0)[rows.columns].max()
    return 2 * reach * rows.row_sums(np.abs(rows.slopes)).max() + np.ptp(side.offsets)
