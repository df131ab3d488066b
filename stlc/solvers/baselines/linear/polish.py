"""From HiGHS's answer, which holds only to its tolerances, to inputs that pass the confirmation.

1. Fix the integer variables and the witnesses. What is left is a linear program with no big-M values.
2. Add tangents until the squares in the cost are exact. Take new witnesses for as long as that gains.
3. Until the plan is confirmed: keep further from each edge that leaves room, raise the floors where the
   plan slips between samples, and correct the dynamics by the confirmation's own states.
"""

from collections.abc import Callable

import numpy as np

from stlc.planning.plan import Plan
from stlc.solvers.baselines.linear.encoding import CLEARANCE, FARTHEST, Encoding
from stlc.solvers.baselines.linear.highs import Highs
from stlc.solvers.baselines.linear.program import Affine, Box, Rows

TOLERANCE = 1e-9  # of HiGHS here, in scaled units
BACK_OFFS = (0.0, *(1e-8 * 4.0 ** np.arange(9)))  # from each edge, in one attempt after another
PRICE = 1e4  # of giving up a back-off, against an objective whose largest coefficient is one
ROUGH, FINE = 1e-4, 1e-6  # the shares by which tangents may underrate the cost
FALLING = 1e-5  # the least fall of the objective along a direction of length one
MOST_CUTS = 40  # rounds of tangents
MOST_DESCENTS = 12


class Polisher:
    """Its rows are the equations, the inequalities, the conditional rows, the leaves and the tangents.

    Each leaf has a slack variable, through which it may give up its back-off, and no more.
    """

    def __init__(
        self, encoding: Encoding, confirm: Callable[[np.ndarray], Plan], stop: Callable[[], bool]
    ) -> None:
        self._encoding, self._confirm = encoding, confirm
        program, count = encoding.program, len(encoding.leaves)
        self._size = len(program.low)
        slacks = Affine(self._size + np.arange(count)[:, None], np.ones((count, 1)), np.zeros(count))
        ends = np.cumsum([len(rows) for rows in encoding.gaps])
        leaves = [rows + slacks[end - len(rows) : end] for rows, end in zip(encoding.gaps, ends)]
        conditionals = [rows for rows, _ in program.conditionals]
        matrix = Rows([*program.equations, *program.inequalities, *conditionals, *leaves])
        objective = np.append(encoding.epigraph.objective, np.full(count, PRICE))
        self._solver = Highs(stop, primal_feasibility_tolerance=TOLERANCE, small_matrix_value=1e-12)
        zeros = np.zeros(len(objective))
        self._solver.load(objective, (zeros, zeros), matrix, (0.0, np.inf), zeros > 0)
        self._solver.add(Rows(encoding.epigraph.tangents))
        self._offsets = matrix.offsets
        self._corrections = np.zeros(sum(map(len, program.equations)))
        self.unbounded = False  # whether the cost has no lower bound

    def polish(self, point: np.ndarray) -> tuple[Plan, np.ndarray]:
        """The plan, confirmed if that can be done with these integers, and its point."""
        encoding = self._encoding
        constraints, trajectory = encoding.constraints, encoding.trajectory
        found = self._descend(point)
        if found is None:  # the answer leant on a tolerance
            carried = self._with_witnesses(point)[encoding.indicators.columns[: len(encoding.floors), 0]] > 0
            movable = (
                constraints.reads_state
                & ~constraints.equality
                & constraints.open_leaves(encoding.instance.start)
            )
            encoding.floors[carried & movable] += CLEARANCE
            return self._confirm(trajectory.inputs_at(point)), point

        plan = None
        for attempt, back_off in enumerate(BACK_OFFS):
            if plan is not None:
                self._learn_from(plan, found, 1.5**attempt)
            mended = self._solve(found, back_off, FINE)
            found = found if mended is None else mended
            plan = self._confirm(trajectory.inputs_at(found))
            if plan.confirmed or mended is None:
                break
        assert plan is not None
        is_far = np.abs(found[trajectory.free]).max(initial=0) > FARTHEST / 2
        self.unbounded = plan.confirmed and encoding.epigraph.whole and is_far and self._has_ray(found)
        return plan, found

    def _has_ray(self, point: np.ndarray) -> bool:
        """Whether the cost falls along a direction that no bound or row stops, and that moves no square."""
        program, epigraph = self._encoding.program, self._encoding.epigraph
        (low, high), rows = self._bounds(point, 0.0, (program.low, program.high))
        low, high = np.where(low == -np.inf, -1.0, 0.0), np.where(high == np.inf, 1.0, 0.0)
        low[epigraph.squared] = high[epigraph.squared] = 0
        row_low, row_high = (np.where(np.isfinite(bound), self._offsets, bound) for bound in rows)
        self._solver.set_bounds((low, high), (row_low, row_high))
        answer = self._solver.solve()
        return answer.status == "optimal" and answer.bound < -FALLING

    def _descend(self, point: np.ndarray) -> np.ndarray | None:
        epigraph = self._encoding.epigraph
        best = self._solve(self._with_witnesses(point), 0.0, ROUGH)
        for _ in range(MOST_DESCENTS if best is not None else 0):
            assert best is not None
            named = self._with_witnesses(best)
            tried = None if np.allclose(named, best, 0, 0.5) else self._solve(named, 0.0, ROUGH)
            if tried is None or epigraph.cost(tried) >= epigraph.cost(best) - ROUGH * abs(
                epigraph.cost(best)
            ):
                break
            best = tried
        return best

    def _with_witnesses(self, point: np.ndarray) -> np.ndarray:
        """With whole integers, and with the indicators of just those nodes that carry the mission best."""
        encoding, constraints = self._encoding, self._encoding.constraints
        point = np.where(encoding.program.integer, np.round(point), point)
        room = encoding.gaps_at(point) - self._floors()
        choices = zip(constraints.arrivals, encoding.trajectory.arrivals)
        roots = [constraints.root, *(nodes[chosen.at(point).argmax()] for nodes, chosen in choices)]
        point[encoding.indicators.columns[:, 0]] = constraints.graph.needed(
            roots, constraints.graph.values(room)
        )
        return point

    def _floors(self) -> np.ndarray:
        return np.maximum(self._encoding.floors, BACK_OFFS[1] * self._encoding.constraints.strict)

    def _solve(self, point: np.ndarray, back_off: float, share: float) -> np.ndarray | None:
        """The best point with this one's integers and indicators."""
        self._solver.set_bounds(*self._bounds(point, back_off, self._encoding.limited()))
        found = None
        for _ in range(MOST_CUTS):
            answer = self._solver.solve()
            if answer.status != "optimal" or answer.point is None:
                break
            found = answer.point[: self._size]
            if not (tangents := self._encoding.epigraph.touching(found, share)):
                break
            self._solver.add(Rows(tangents))
        return found

    def _bounds(self, point: np.ndarray, back_off: float, bounds: Box) -> tuple[Box, Box]:
        """Of the variables and of the rows, with a point's integers and indicators fixed."""
        encoding, program, leaves = self._encoding, self._encoding.program, self._encoding.leaves
        fixed = program.integer.copy()
        fixed[encoding.indicators.columns[:, 0]] = True
        low, high = (np.where(fixed, np.round(point), bound) for bound in bounds)
        back_offs = back_off * ~encoding.constraints.equality[leaves]
        box = np.append(low, np.zeros(len(leaves))), np.append(high, back_offs)

        def where_on(indicators: Affine, floors: np.ndarray | float) -> np.ndarray:
            return np.where(indicators.at(point) > 0.5, floors, -np.inf)

        row_low = np.concatenate(
            [
                self._corrections,
                np.zeros(sum(map(len, program.inequalities))),
                *(where_on(indicators, 0.0) for _, indicators in program.conditionals),
                where_on(encoding.indicators[leaves], self._floors()[leaves] + back_offs),
            ]
        )
        row_high = np.append(self._corrections, np.full(len(row_low) - len(self._corrections), np.inf))
        return box, (row_low, row_high)

    def _learn_from(self, plan: Plan, point: np.ndarray, factor: float) -> None:
        encoding, trajectory = self._encoding, self._encoding.trajectory
        carried = encoding.indicators.at(point)[: len(encoding.floors)] > 0.5
        raised = encoding.constraints.raised_floors(
            plan, carried, encoding.gaps_at(point), encoding.scales, factor
        )
        np.maximum(encoding.floors, raised, out=encoding.floors)
        if trajectory.is_integrated and plan.finite:
            defects = Rows(trajectory.defects).at(trajectory.with_states(point, plan.trace))
            self._corrections[: len(defects)] = defects
