"""The outer loop of refinement: the method of multipliers (Hestenes, 1969; Powell, 1969).

Each round minimises the merit, updates the multipliers, stiffens the penalties of constraints that have
not improved, and shrinks the duality gap. Between rounds the witnesses are chosen again, so that they
follow the path as it moves.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from stlc.ir.corners import SOFT_CONSTRAINT, SOFT_COST
from stlc.planning.instance import Instance
from stlc.solvers.auto.ilqr.active_set import ActiveSet, Lister, Overrides, Rigour
from stlc.solvers.auto.ilqr.descent import Anchor, Descent, Outcome, Point, Subproblem
from stlc.solvers.auto.ilqr.merit import Duals
from stlc.solvers.auto.ilqr.witnesses import Ban, Choice, Selector
from stlc.solvers.auto.options import Schedule, Tuning

FEASIBLE = 1e-13  # the violation that counts as none, in units of a constraint's size
EQUALITY_WEIGHT = 5e-6  # an equality cannot hold exactly, so its violation counts for less
NEARLY_FEASIBLE = 1e-4
PATIENT_ROUNDS = 8  # before which only a high bound or a gross violation lets a stall count
OVERTIME = 10  # more rounds for a first plan that is nearly feasible
GAP_FACTOR = 5  # by which the duality gap shrinks in each round
PENALTY_FACTOR, SUFFICIENT_PROGRESS = 8, 0.1  # a penalty rises unless its violation has fallen to this share
MOST_PENALTY, LEAST_DAMPING, FIRST_DAMPING = 1e10, 1e-7, 1e-2  # in units of the cost
MOST_RELISTINGS = 40  # in one round, as the path leaves its skin


@dataclass(frozen=True, eq=False)
class Optimum:
    """Where a refinement ended."""

    path: np.ndarray
    cost: float
    violation: float
    active: ActiveSet
    multipliers: np.ndarray
    point: Point
    rigour: Rigour

    @property
    def feasible(self) -> bool:
        return self.violation <= FEASIBLE

    @property
    def arrivals(self) -> tuple[int, ...]:
        return self.active.choice.arrivals

    def beats(self, other: Optimum, gain: float = 0.0) -> bool:
        """By cost if both are feasible, and otherwise by violation. `gain` is the share that it must save."""
        if self.feasible and other.feasible:
            return self.cost < other.cost - gain * abs(other.cost)
        return self.violation < other.violation * (1 - 100 * gain)


@dataclass(frozen=True, eq=False)
class Start:
    """Where a refinement begins."""

    path: np.ndarray
    choice: Choice
    rigour: Rigour
    overrides: Overrides = Overrides()  # its faces are held for as long as the witnesses are
    near: Optimum | None = None  # whose multipliers to begin with
    detached: bool = False  # the plant does not follow `path`
    cutoff: float = np.inf  # give up once the cost is sure to pass this
    anchor: Anchor | None = None  # a further cost
    cost_weight: float = 1.0  # of the mission's own
    eased: np.ndarray | None = None  # a mask of clauses whose penalties start soft, as the schedule says
    steps: tuple[int, int] | None = None  # move only the inputs of these steps


class Refiner:
    """One thread's memory for refining."""

    def __init__(
        self, instance: Instance, tuning: Tuning, stopped: Callable[[], bool] = lambda: False
    ) -> None:
        model = instance.model
        self.instance, self.tuning, self._is_over = instance, tuning, stopped
        self.budget = np.inf  # the effort that a job may take
        self.integrator = instance.integrator().impatient(instance.scales.substeps)
        self._scalars = self.integrator.scalars
        self.table = model.clauses.table(self._scalars)
        self.selector = Selector(instance, self.table)
        self.lister = Lister(instance, self.table, self.selector.trees, tuning)
        self.descent = Descent(instance, self.integrator, self.table, tuning, stopped)
        self._arrivals = model.places("arrival", len(model.requirements.arrivals))
        self._softness = [model.scalars[SOFT_COST], model.scalars[SOFT_CONSTRAINT]]
        self._least_cost = instance.scales.cost * (0.1 if model.requirements.levels else 1e-4)

    @property
    def effort(self) -> float:
        """Its work so far, in seconds on a typical core. It is counted, so no result depends on the clock."""
        return self.descent.effort + self.lister.effort + self.selector.effort

    def stopped(self) -> bool:
        return self.effort > self.budget or self._is_over()

    def restarted(self) -> Refiner:
        """Begin a job. Nothing of the last may stay, since which job that was depends on the threads."""
        self.descent.effort = self.lister.effort = self.selector.effort = 0.0
        self.descent.forget_prices()
        return self

    def refresh(self) -> None:
        """Take up the values of an instance that has moved, on the same mesh."""
        given = len(self.instance.model.given)
        self._scalars[:given] = self.instance.scalars[:given]
        self.integrator.refresh()
        self.lister.refresh()
        self.descent.newton.forget_jacobians()

    def choose(
        self, path: np.ndarray, arrivals: tuple[int, ...] | None = None, ban: Ban | None = None
    ) -> Choice:
        self._set_arrivals(arrivals or ())
        self.soften(0.0)
        return self.selector.choose(path, arrivals, ban)

    def refine(self, start: Start, schedule: Schedule) -> Optimum | None:
        """The best round's result. None if the path was lost, or the cost passed the cutoff at once."""
        self._set_arrivals(start.choice.arrivals)
        return _Rounds(self, start, schedule).run()

    def track_freely(self, path: np.ndarray, anchor: Anchor) -> np.ndarray:
        """The path that minimises an anchor's cost alone, on linear dynamics, in one Newton step."""
        path = path.copy()
        self.integrator.roll(path, self.instance.start)
        return self.descent.least_squares(path, anchor, (self.instance.start, self.instance.problem.steps))

    def soften(self, gap: float) -> None:
        """Corners are rounded less as the duality gap shrinks."""
        self._scalars[self._softness] = max(gap, 1e-5), max(gap * 0.02, 1e-7)
        if self.instance.model.requirements.totals:
            self.integrator.refresh()

    def size_of(self, cost: float) -> float:
        return max(abs(cost), self._least_cost)

    def _set_arrivals(self, arrivals: tuple[int, ...]) -> None:
        self._scalars[self._arrivals] = np.multiply(arrivals, self.instance.problem.dt) if arrivals else 0


class _Stalls:
    """Counts the rounds in a row that leave both the worst violation and their sum much as they were."""

    def __init__(self, worst: float) -> None:
        self.count, self._worst, self._total = 0, worst, np.inf

    def observe(self, violations: np.ndarray, counts: bool) -> None:
        worst, total = float(violations.max(initial=0)), float(np.maximum(violations, 0).sum())
        has_stalled = worst > max(0.7 * self._worst, NEARLY_FEASIBLE) and total > 0.8 * self._total
        self.count = self.count + 1 if has_stalled and counts else 0
        self._worst, self._total = worst, total


class _Rounds:
    def __init__(self, refiner: Refiner, start: Start, schedule: Schedule) -> None:
        self.refiner, self.start, self.schedule = refiner, start, schedule
        self.descent, self.instance = refiner.descent, refiner.instance
        self.gap, self.size = schedule.first_gap, 1.0
        self.overrides = start.overrides
        self.ease = 1.0 if start.eased is None else schedule.ease
        self.steps = start.steps or (self.instance.start, self.instance.problem.steps)

    def run(self) -> Optimum | None:
        schedule, start = self.schedule, self.start
        self._begin()
        best: Optimum | None = None
        best_cost = earlier_cost = np.inf
        violation = float(self._violations().max(initial=0))
        watch = _Stalls(violation)
        for turn in range(schedule.rounds + OVERTIME):
            is_due = turn < schedule.rounds or (schedule.any_plan and violation < NEARLY_FEASIBLE)
            if not (is_due and self.size + violation + self.point.merit < np.inf):
                break
            outcome = self._minimise(rejoin=start.detached and turn == 0)
            cost, multipliers = self._objective(), self.point.multipliers
            bound = cost - 2 * outcome.expected - _dot(multipliers, self.point.rooms)  # the Lagrangian's
            if self._is_cut_off(bound, turn):
                break
            is_violated = self._update_duals(outcome, multipliers) > FEASIBLE
            self._resize(cost)
            is_stuck = watch.count > 1 and start.near is None
            keeps_witnesses = start.steps is not None or (schedule.hold and is_violated and not is_stuck)
            violation = self._relist(choose=not keeps_witnesses)

            feasible = violation <= FEASIBLE
            if not best or best.violation > max(violation, FEASIBLE) or (feasible and cost < best_cost):
                best, best_cost = self._optimum(violation), cost
            has_settled = schedule.any_plan or earlier_cost - cost < self.gap * self.size
            if feasible and has_settled and self.gap <= schedule.last_gap:
                break
            self.ease = min(self.ease * schedule.hardening, 1.0)
            looks_infeasible = bound > cost + 2 * self.size or violation > 1 or turn > PATIENT_ROUNDS
            watch.observe(self._violations(), counts=looks_infeasible and self.ease == 1)
            if watch.count > schedule.stalls or self.refiner.stopped():
                break
            earlier_cost = cost if violation < NEARLY_FEASIBLE else np.inf
            self._tighten(max(self.gap / GAP_FACTOR, schedule.last_gap))
        return best

    def _is_cut_off(self, bound: float, turn: int) -> bool:
        """The first round's bound is rougher, and means nothing after a detached start."""
        if turn:
            return bound > self.start.cutoff
        return bound > self.start.cutoff + self.gap * self.size and not self.start.detached

    def _optimum(self, violation: float) -> Optimum:
        point, active, multipliers = self.point, self.problem.active, self.problem.duals.multipliers.copy()
        return Optimum(point.path, point.cost, violation, active, multipliers, point, self.start.rigour)

    def _objective(self) -> float:
        cost = self.start.cost_weight * self.point.cost
        if anchor := self.start.anchor:
            cost += (
                float(
                    (anchor.weights * (self.point.path[self.instance.mesh.first] - anchor.targets) ** 2).sum()
                )
                / 2
            )
        return cost

    def _begin(self) -> None:
        """List the constraints, and give them their first multipliers and penalties."""
        start, refiner, path = self.start, self.refiner, self.start.path
        self._soften()
        if not start.detached:
            path = self._rolled(path)
        active = refiner.lister.constraints(path, start.choice, start.rigour, self.overrides, self.steps)
        duals = Duals(np.zeros(len(active.keys)), np.ones(len(active.keys)))
        steps = self.steps
        self.problem = Subproblem(
            active, duals, 1.0, 0.0, steps, start.anchor, start.cost_weight, self.schedule.conjugations
        )
        self.point = self.descent.evaluate(self.problem, path)
        self.size = refiner.size_of(self._objective())
        duals.penalties[:] = self.schedule.penalty * self.size
        if start.near and start.near.feasible:
            _carry(start.near.active.keys, active.keys, (start.near.multipliers, duals.multipliers))
        if not start.near:
            # Far from feasible, a stiff penalty would drown the cost and stall Newton's method.
            squares = float(np.sum(np.minimum(self.point.rooms, 0) ** 2))
            duals.penalties[:] /= max(1, squares / refiner.tuning.stiff_start)
        self.missed = np.full(len(active.keys), np.inf)  # each constraint's violation a round ago
        self.descent.damping = FIRST_DAMPING * self.size / (steps[1] + 1)
        self._reweigh()

    def _rolled(self, path: np.ndarray) -> np.ndarray:
        """With the nodes between samples, and the totals, as the inputs give them."""
        if self.start.near and path is self.start.near.path and not self.instance.model.requirements.totals:
            return path
        path = path.copy()
        self.refiner.integrator.roll(path, self.instance.start)
        return path

    def _soften(self) -> None:
        """A start near an optimum keeps that optimum's sharp corners."""
        self.refiner.soften(min(self.gap, self.refiner.tuning.move.last_gap) if self.start.near else self.gap)

    def _reweigh(self) -> None:
        """The barrier raises the cost by at most the gap. Aiming a little inside, a round ends feasible."""
        if self.ease < 1:
            assert self.start.eased is not None
            eased = self.start.eased[self.problem.active.clauses]
            self.problem.duals.penalties[eased] = self.ease * self.schedule.penalty * self.size
        barrier = self.gap * self.size / max(len(self.problem.active.keys), 1)
        self.problem = replace(self.problem, barrier=barrier, back_off=0.02 * self.gap)
        self.point = self.descent.weigh(self.problem, self.point.path, self.point.items, self.point.crossings)

    def _tighten(self, gap: float) -> None:
        if gap != self.gap:
            self.gap = gap
            self._soften()
            path = (
                self._rolled(self.point.path) if self.instance.model.requirements.totals else self.point.path
            )
            self.point = self.descent.evaluate(self.problem, path)
        self._reweigh()

    @property
    def _tolerance(self) -> float:
        """A smaller decrease is not worth a step."""
        return 0.03 * self.gap * self.size

    def _minimise(self, rejoin: bool) -> Outcome:
        least_damping = LEAST_DAMPING * self.size / (self.problem.steps[1] + 1)
        if rejoin:
            self.point = self.descent.rejoin(self.problem, self.point)
            self._relist(choose=False)
        for _ in range(MOST_RELISTINGS):
            limits = self.schedule.iterations, self._tolerance, least_damping
            outcome = self.descent.run(self.problem, self.point, *limits, firm=self.schedule.firm)
            self.point = outcome.point
            if not outcome.left_skin or self.refiner.stopped():
                break
            self._relist(choose=False)
        return outcome

    def _violations(self) -> np.ndarray:
        rooms = self.point.rooms
        return np.where(
            self.problem.active.is_equality, np.abs(rooms) * EQUALITY_WEIGHT, -np.fmax(rooms, -np.inf)
        )

    def _update_duals(self, outcome: Outcome, multipliers: np.ndarray) -> float:
        """Only once the inner problem has converged are its multipliers any good. Returns the violation."""
        violations, duals = self._violations(), self.problem.duals
        penalised = _dot(duals.penalties, np.minimum(self.point.rooms, 0) ** 2)
        if outcome.expected < 30 * self._tolerance + 0.05 * penalised:
            duals.multipliers[:] = multipliers
            lagging = violations > np.maximum(FEASIBLE, SUFFICIENT_PROGRESS * self.missed)
            duals.penalties[lagging] = np.minimum(
                PENALTY_FACTOR * duals.penalties[lagging], MOST_PENALTY * self.size
            )
            self.missed = np.maximum(violations, 0)
        return float(violations.max(initial=0))

    def _resize(self, cost: float) -> None:
        """Follow the cost's size, unless it has only fallen a little. The penalties fall with it."""
        size = self.refiner.size_of(cost)
        if size < self.size / 2:
            self.problem.duals.penalties[:] *= size / self.size
        if not self.size / 2 <= size <= self.size:
            self.size = size

    def _relist(self, choose: bool) -> float:
        """List the constraints on the present path, with new witnesses if asked. Returns the violation."""
        refiner, old, path = self.refiner, self.problem.active, self.point.path
        choice = old.choice
        if choose:
            self.overrides = replace(self.overrides, faces_of=None)
            choice = refiner.selector.choose(path, choice.arrivals)
        same = (choice is old.choice or np.array_equal(choice.needed, old.choice.needed)) and not (
            choose and old.holds_faces
        )
        if not same or refiner.lister.culls or self.start.rigour.between:
            active = refiner.lister.constraints(path, choice, self.start.rigour, self.overrides, self.steps)
            count, before = len(active.keys), self.problem.duals
            duals = Duals(np.zeros(count), np.full(count, self.schedule.penalty * self.size))
            missed = np.full(count, np.inf)
            _carry(old.keys, active.keys, *zip(before, duals), (self.missed, missed))
            self.problem, self.missed = replace(self.problem, active=active, duals=duals), missed
            self.point = self.descent.evaluate(self.problem, path)
        return float(self._violations().max(initial=0))


def _dot(left: np.ndarray, right: np.ndarray) -> float:
    """BLAS would wake its threads for a long one, which takes far longer than the sum."""
    return float(np.einsum("i,i", left, right))


def _carry(old_keys: np.ndarray, new_keys: np.ndarray, *pairs: tuple[np.ndarray, np.ndarray]) -> None:
    """For each pair of arrays, copy the entries of the constraints that are in both lists."""
    if len(old_keys):
        places = np.minimum(np.searchsorted(old_keys, new_keys), len(old_keys) - 1)
        kept = old_keys[places] == new_keys
        for source, target in pairs:
            target[kept] = source[places[kept]]
