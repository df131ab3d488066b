"""The inner loop of refinement: Gauss-Newton steps on the merit, with the multipliers fixed.

Each step is followed by a forward pass on the true dynamics under the step's feedback gains, and a
backtracking line search with Armijo's condition. Levenberg-Marquardt damping shortens the steps where
the quadratic model is poor.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stlc.planning.instance import Instance
from stlc.planning.integrator import Integrator
from stlc.runtime import clause_values, lqr
from stlc.runtime.clause_values import CLAUSE, Items, Table
from stlc.runtime.stepping import SIZE, Feedback
from stlc.solvers.auto.ilqr.active_set import ActiveSet
from stlc.solvers.auto.ilqr.merit import GRADIENT, HESSIAN, Duals, augment
from stlc.solvers.auto.ilqr.newton import Newton
from stlc.solvers.auto.options import Tuning

ARMIJO = 1e-3  # the share of the expected decrease that a step must achieve
SHORT_STEP = 0.05  # one that may pass a wall's middle, to get out of a wall that the path is in
BACKTRACK, SHORTEST_STEP = 0.4, 1e-3
REJOINING_STEP = 0.01  # from a path that the plant does not follow: hardly more than the feedback alone
DAMPING_ATTEMPTS = 12
PYTHON_CALL = 3e-5  # seconds for one step of a Python plant


@dataclass(frozen=True, eq=False)
class Subproblem:
    """What one run of the inner loop minimises."""

    active: ActiveSet
    duals: Duals
    barrier: float
    back_off: float
    steps: tuple[int, int]
    anchor: Anchor | None = None
    cost_weight: float = 1.0
    conjugations: int = 30


@dataclass(frozen=True, eq=False)
class Anchor:
    """A further cost: each column's weight times half its squared distance from a target, at each sample."""

    targets: np.ndarray  # [sample, column]
    weights: np.ndarray  # likewise, or by column


@dataclass(frozen=True, eq=False)
class Point:
    """A path, with every item evaluated on it."""

    path: np.ndarray
    items: Items
    rooms: np.ndarray  # each constraint's value, less its pad
    weights: np.ndarray  # see `merit`
    cost: float
    merit: float
    crossings: int  # stretches that go right through a wall

    @property
    def multipliers(self) -> np.ndarray:
        """The first-order estimates."""
        return -self.weights[GRADIENT, len(self.items.rows) - len(self.rooms) :]


@dataclass(frozen=True, eq=False)
class Outcome:
    point: Point
    expected: float  # the decrease that one more step promises
    left_skin: bool  # it stopped early, since obstacles must be listed again


class Descent:
    """One thread's memory for the inner loop. `effort` adds up its work, in seconds on a typical core."""

    def __init__(
        self,
        instance: Instance,
        integrator: Integrator,
        table: Table,
        tuning: Tuning,
        stopped: Callable[[], bool],
    ) -> None:
        model, mesh = instance.model, instance.mesh
        self._model, self._integrator, self._table, self._tuning = model, integrator, table, tuning
        self.newton = Newton(integrator, table, mesh.steps, instance.known_path)
        self._samples, self._stopped = mesh.samples, stopped
        self._is_linear = integrator.dynamics.linear & (instance.plant is None)
        self._inverse_squares = table.sizes**-2.0
        self._totals = [model.columns[total] for total in model.requirements.totals]
        self._prices = np.zeros(model.clauses.count)  # by integrand: the merit's derivative by its total
        self._integrands = len(self._totals) * integrator.steps  # the first items
        self.damping, self.effort = 0.0, 0.0

        size = float(integrator.stepper.blocks[:, SIZE].mean())
        substeps = (
            len(mesh.spans) / integrator.steps * max(instance.scales.substeps / instance.scales.parts, 1)
        )
        evaluating = integrator.dynamics.operations * 1e-9 * substeps * (1 if model.system.is_exact else 2)
        self._roll_effort = 5e-8 + evaluating + PYTHON_CALL * bool(instance.plant)  # for a step of a block
        self._linearise_effort = self._roll_effort + (size + 1) * (evaluating * 0.6 + size * 4e-9)
        self._solve_effort, self._factorise_effort = (
            3e-8 + size**2 * 1.5e-9,
            5e-8 + size**2 * 4e-9 + size**3 * 1e-10,
        )

    def forget_prices(self) -> None:
        self._prices.fill(0)
        self.newton.model.costates.fill(0)

    def evaluate(self, problem: Subproblem, path: np.ndarray) -> Point:
        active = problem.active
        items = self._model.clauses.with_memory(
            active.items.rows, active.items.shares.copy(), len(active.items.records)
        )
        crossings = clause_values.evaluate(self._table, items, path)
        self.effort += 1.2e-5 + (len(items.rows) + 3 * active.stretches) * 5e-8
        return self.weigh(problem, path, items, crossings)

    def weigh(self, problem: Subproblem, path: np.ndarray, items: Items, crossings: int) -> Point:
        """The merit of items that are evaluated already."""
        active = problem.active
        weights = np.zeros((3, len(items.rows)))
        integrands = self._integrands
        weights[::HESSIAN, integrands : active.costs] = problem.cost_weight
        rooms = items.values[active.costs :] - active.pads
        cost = float(items.values[integrands : active.costs].sum())
        merit = problem.cost_weight * cost
        merit += augment(rooms, active.is_equality, problem.duals, problem.barrier, problem.back_off, weights)
        if anchor := problem.anchor:
            merit += float((anchor.weights * (path[self._samples] - anchor.targets) ** 2).sum()) / 2
        return Point(path, items, rooms, weights, cost, merit, crossings)

    def run(
        self,
        problem: Subproblem,
        point: Point,
        iterations: int,
        tolerance: float,
        least_damping: float,
        firm: bool,
    ) -> Outcome:
        """Descend until a step promises less than `tolerance`. If `firm`, no step may pass through a wall."""
        expected = 0.0
        for iteration in range(iterations):
            direction, expected = self._direction(problem, point)
            if not expected < np.inf or (iteration and expected < tolerance):
                break
            longest = self._longest_step(problem.active, point, direction) if firm else 1.0
            step_size = longest
            while step_size > SHORTEST_STEP * longest:
                trial = self._forward_pass(problem, point, step_size * direction)
                lower = trial.merit <= point.merit - ARMIJO * step_size * expected
                tunnels = firm and trial.crossings > point.crossings and step_size > SHORT_STEP * longest
                if lower and not tunnels:
                    point = trial
                    break
                step_size *= BACKTRACK
            if expected < tolerance or self._stopped():
                break
            if step_size == longest < 1:
                return Outcome(point, expected, left_skin=True)
            taken = step_size / longest
            self.damping *= 0.2 if taken == 1 else 1.0 if taken > 0.1 else 0.5 / taken**0.5
            self.damping = max(self.damping, least_damping)
        return Outcome(point, expected, left_skin=False)

    def rejoin(self, problem: Subproblem, point: Point) -> Point:
        """The path that the plant takes when it tracks one that it cannot follow exactly."""
        direction, expected = self._direction(problem, point)
        if not expected < np.inf:
            self.newton.model.gains.fill(0)
            direction = np.zeros(direction.shape)
        return self._forward_pass(problem, point, REJOINING_STEP * direction)

    def least_squares(self, path: np.ndarray, anchor: Anchor, steps: tuple[int, int]) -> np.ndarray:
        newton, stepper = self.newton, self._integrator.stepper
        newton.linearise(path, steps, self._is_linear)
        newton.expand(self._model.clauses.items(np.zeros(0, np.int64), 0), np.zeros((3, 0)))
        newton.into.gradients[:] = anchor.weights * (path[self._samples] - anchor.targets)
        lqr.add_to_diagonal(stepper, newton.model, anchor.weights)
        direction, _ = newton.direction(1e-300 + 0 * self._inverse_squares, steps, 0.0, 0)
        reference = path.copy()
        reference[self._samples] += direction
        path = reference.copy()
        self._integrator.roll(path, *steps, feedback=Feedback(reference, newton.model.gains))
        self.effort += 1e-4 + (steps[1] - steps[0]) * len(newton.blocks) * (
            self._factorise_effort + 2 * self._roll_effort
        )
        return path

    def _direction(self, problem: Subproblem, point: Point) -> tuple[np.ndarray, float]:
        newton, tuning, weights = self.newton, self._tuning, point.weights
        length = problem.steps[1] - problem.steps[0]
        linearised = newton.linearise(point.path, problem.steps, self._is_linear)
        if (
            self._totals
        ):  # an integrand's curvature counts at the price that the last step found for its total
            count = self._integrands
            weights[HESSIAN, :count] = self._prices[point.items.rows[:count, CLAUSE]]
        newton.expand(point.items, weights)
        if self._totals:
            prices = newton.into.gradients[:, self._totals].sum(axis=0)
            self._prices[list(self._model.requirements.integrands)] = np.maximum(prices, 0)
        if anchor := problem.anchor:
            newton.into.gradients[:] += anchor.weights * (point.path[self._samples] - anchor.targets)
            lqr.add_to_diagonal(self._integrator.stepper, newton.model, anchor.weights)
        solves = newton.solves
        for _ in range(DAMPING_ATTEMPTS):
            damping = self.damping * self._inverse_squares
            direction, expected = newton.direction(
                damping, problem.steps, tuning.cg_tolerance, problem.conjugations
            )
            self.effort += length * len(newton.blocks) * self._factorise_effort
            if expected < np.inf:
                break
            self.damping *= 10
        each_solve = 1e-5 + length * len(newton.blocks) * self._solve_effort + newton.couplings * 2e-9
        self.effort += (newton.solves - solves) * each_solve + length * linearised * self._linearise_effort
        self.effort += 2e-5 + len(point.items.rows) * 2.5e-8 + newton.model.hessians.size * 2e-10
        return direction, expected

    def _longest_step(self, active: ActiveSet, point: Point, direction: np.ndarray) -> float:
        """The share of a step that keeps the path within the skin of its list of obstacles."""
        if active.skin is None:
            return 1.0
        columns = active.skin > 0
        moved = (point.path[self._samples] - active.centre[self._samples])[:, columns]
        room = active.skin[columns] - moved * np.sign(direction[:, columns])
        share = float((room / (np.abs(direction[:, columns]) + 1e-300)).min())
        return min(max(share, 1e-6), 1.0)

    def _forward_pass(self, problem: Subproblem, point: Point, step: np.ndarray) -> Point:
        reference = point.path.copy()
        reference[self._samples] += step
        path, blocks = reference.copy(), self.newton.blocks
        self._integrator.roll(path, *problem.steps, feedback=Feedback(reference, self.newton.model.gains))
        self.effort += (
            1e-5 + (problem.steps[1] - problem.steps[0]) * len(blocks) * self._roll_effort + path.size * 1e-9
        )
        return self.evaluate(problem, path)
