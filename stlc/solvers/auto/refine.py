"""Stage 3: with the witnesses fixed, descend to the local optimum and the exact margin."""

from dataclasses import dataclass

import numpy as np

from stlc.planning.linear import nudges
from stlc.planning.run import Run
from stlc.runtime.grid import Grid
from stlc.runtime.stepping import FINER, INTEGRATED, RAW, linearise, subdivide
from stlc.solvers.auto.logic import Logic, Selector
from stlc.solvers.auto.newton import (
    DAMPING,
    FEASIBLE,
    MULTIPLIER,
    NUDGE,
    PENALTY,
    STEERED,
    WEIGHT,
    descend,
    evaluate,
    gather,
)

PYTHON_STEP = 5000  # the effort of calling a Python plant, in constraints


@dataclass(frozen=True)
class Schedule:
    """The barrier's pull on the cost falls from `first_gap` to `last_gap`, as shares of the cost."""

    first_gap: float
    last_gap: float
    penalty: float  # at first, in costs for a squared size
    rounds: int = 30
    iterations: int = 12  # of Newton's method, in a round
    hold: bool = False  # keep the witnesses until they are met, in place of following the plan as it moves


REPAIR = Schedule(0.1, 0.1, 1e3, rounds=14, iterations=6)
FRESH = Schedule(0.03, 1e-3, 1e3)
MOVE = Schedule(5e-3, 1e-3, 1e3, rounds=16, hold=True)
STRAIN = 0.02  # a start with more squared violation than this gets a softer penalty
STALLS = 3  # rounds in a row that leave the violation much as it was
POLISH = Schedule(2e-4, 1e-6, 1e4, iterations=40, hold=True)


@dataclass(frozen=True, eq=False)
class Local:
    """Where a descent ended."""

    trace: np.ndarray
    inputs: np.ndarray  # a row a sample
    cost: float
    violation: float
    arrivals: tuple[int, ...]
    constraints: np.ndarray  # the term and column of each
    multipliers: np.ndarray
    fine: bool

    def beats(self, other: "Local", gain: float = 0.0) -> bool:
        """By cost if both are feasible, and otherwise by violation. `gain` is the share that it must save."""
        if self.feasible and other.feasible:
            return self.cost < other.cost - gain * abs(other.cost)
        return self.violation < other.violation * (1 - 100 * gain)

    @property
    def feasible(self) -> bool:
        return self.violation <= FEASIBLE


class Refiner:
    """One thread's memory for refining, on the samples alone or with the fine grid too."""

    def __init__(self, run: Run, logic: Logic, fine: bool) -> None:
        terms, steps = logic.terms, run.problem.steps
        self.terms, self.fine, self.samples, self.stepper = terms, fine, steps + 1, terms.stepper.copy()
        self._run: Run | None = None
        if run.plant:
            self.stepper = run.plant.stepper(self.stepper, terms.system)
        self.work, self.tables = terms.workspace(fine)
        rows, values = len(terms.system.leaves), self.work.values
        self.trace = self.work.points[:rows, : steps + 1]
        self.selectors = [Selector(logic, Grid.of(run.problem), values, 0)]
        if fine:
            self.selectors.append(Selector(logic, Grid.of(run.problem, FINER), values, steps + 1))
            self._substeps, self._spare = np.zeros((rows, FINER * steps + 1)), np.zeros((2, rows, steps + 1))
        sweeping = 10 + len(self.work.model) ** 2 / 12
        evaluating = (1 + FINER * fine) * (len(values) + terms.derivative_count) / 20
        stepping = terms.operations * (0.1 + len(terms.variable_sizes) * (not terms.linear) / 15)
        self._stage_effort = sweeping + evaluating + (stepping + PYTHON_STEP * bool(run.plant))

    def prepare(self, run: Run) -> None:
        """Start a job. The first of a run takes in its signals and history."""
        self.effort = 0.0
        if run is self._run:
            return
        self._run, self.start, work, sizes = run, run.start, self.work, self.terms.variable_sizes
        self.trace[:], work.points[-1, : self.samples], work.floors[:] = self.widened(run.known), run.ahead, 0
        self._settled = (np.arange(run.start + 1) < run.start) | (self.terms.table[:, [STEERED]] == 0)
        self._settled[: len(self._settled) - len(self.terms.comparisons)] = False
        work.scales[NUDGE, : len(sizes)] = sizes if self.terms.linear else nudges(self.trace, sizes)
        if self.terms.linear:
            linearise(self.stepper, work.points, work.scales[NUDGE], work.slopes, work.spare, run.start)

    @property
    def stopped(self) -> bool:
        return self._run is None or self._run.over

    def widened(self, trace: np.ndarray) -> np.ndarray:
        """A trace of the mission's own system, with this one's further states."""
        added, wide = self.terms.integrals + self.terms.levels, np.zeros_like(self.trace)
        own = self.stepper.states - added
        wide[:own], wide[own + added :] = trace[:own, : self.samples], trace[own:, : self.samples]
        return wide

    def choose(
        self, trace: np.ndarray, arrivals: tuple[int, ...] | None = None, ban: tuple[int, slice] | None = None
    ) -> tuple[int, ...]:
        """Take the witnesses of any path, even one that the plant cannot follow. `ban` rules out a term."""
        self._load(trace, arrivals or ())
        self._soften(MOVE.last_gap)
        evaluate(self.stepper, self.work)
        if ban:
            self.work.values[ban] = -1e3 * self.terms.sizes[ban[0]]
        self.arrivals = self.selectors[0].first_arrivals() if arrivals is None else arrivals
        self._mark()
        return self.arrivals

    def refine(
        self,
        trace: np.ndarray,
        schedule: Schedule,
        near: Local | None = None,
        cutoff: float = np.inf,
        detached: bool = False,
    ) -> Local | None:
        """Descend from a trace with the witnesses last chosen. Gives up if the cost must pass `cutoff`.

        It starts from the multipliers of `near`. A `detached` trace is one that the plant would not follow.
        """
        work, stepper, start = self.work, self.stepper, self.start
        self._load(trace, self.arrivals)
        gap, softest = schedule.first_gap, MOVE.last_gap if near else np.inf
        self._soften(min(gap, softest))
        size = self._size(evaluate(stepper, work) if detached else self._refresh())
        count, violation = self._first_constraints(schedule.penalty * size, near)
        best, was, stalls, work.controls[DAMPING] = None, np.inf, 0, 1e-2 * size / self.samples
        for turn in range(schedule.rounds):
            if not size + violation < np.inf:
                break
            work.tune(gap, size, count)
            before, astray = violation, detached and not turn
            cost, bound, violation, passes = descend(stepper, work, start, count, schedule.iterations, astray)
            self.effort += passes * (count + self.samples * self._stage_effort) * 5e-9 + 4e-5
            if bound > cutoff and turn:
                break
            size, constraints = self._resized(size, cost), work.active[:count, :2].copy()
            free = not schedule.hold or violation <= FEASIBLE or (stalls > 1 and not near)
            if free or self.fine:
                self._refresh()
                if free:
                    self._mark()
                count, violation = gather(stepper, work, start, schedule.penalty * size)
            feasible = violation <= FEASIBLE
            if not best or best.violation > max(violation, FEASIBLE) or (feasible and cost < best.cost):
                best = self._local(cost, violation, constraints)
            settled = gap <= schedule.last_gap and (was - cost < gap * size or gap >= REPAIR.last_gap)
            stalled = violation > max(0.7 * before, 1e-4) and (bound > cost + 2 * size or turn > 8)
            stalls = stalls + 1 if stalled else 0
            if (feasible and settled) or stalls > STALLS or self.stopped:
                break
            was, gap = cost if violation < 1e-4 else np.inf, max(gap / 5, schedule.last_gap)
            self._soften(min(gap, softest))
            if self.terms.integrals:
                self._refresh()
        return best

    def _first_constraints(self, penalty: float, near: Local | None) -> tuple[int, float]:
        """Set the multipliers and penalties. Gives the constraints' count and worst violation."""
        work = self.work
        work.duals[:] = 0
        if near and near.feasible:
            work.duals[(*near.constraints.T, MULTIPLIER)] = near.multipliers
        count, violation = gather(self.stepper, work, self.start, penalty)
        if not near:  # far from feasible, a stiff penalty would drown the cost and stall Newton's method
            term, column = work.active[:count, :2].T
            strain = np.sum(np.minimum(work.values[term, column] * work.scales[WEIGHT, term], 0) ** 2)
            work.duals[..., PENALTY] /= max(1, strain / STRAIN)
        return count, violation

    def _resized(self, size: float, cost: float) -> float:
        """Follow the cost's size, unless it has only fallen a little. The penalties fall with it."""
        new = self._size(cost)
        if new < size / 2:
            self.work.duals[..., PENALTY] *= new / size
        return size if size / 2 <= new <= size else new

    def _local(self, cost: float, violation: float, constraints: np.ndarray) -> Local:
        trace, multipliers = self.trace.copy(), self.work.duals[(*constraints.T, MULTIPLIER)]
        inputs = trace[self.stepper.input_rows].T
        return Local(trace, inputs, cost, violation, self.arrivals, constraints, multipliers, self.fine)

    def _load(self, trace: np.ndarray, arrivals: tuple[int, ...]) -> None:
        """Nothing of the last job may stay: which job that was depends on the threads."""
        stepper = self.stepper
        self.trace[:], self.work.accepted[:] = trace, 0
        times = stepper.scalars[:, 2 : 2 + len(self.terms.arrivals)]
        times[:] = trace[stepper.time_row, list(arrivals)] if arrivals else 0

    def _size(self, cost: float) -> float:
        return max(abs(cost), self.terms.cost_size * (0.1 if self.terms.levels else 1e-4))

    def _soften(self, gap: float) -> None:
        self.stepper.scalars[:, :2] = max(gap, 1e-5), max(gap * 0.02, 1e-7)

    def _mark(self) -> None:
        self.work.need[:] = False
        # What has failed already cannot be mended, so any other witness is better.
        settled = self.work.values[:, : self.start + 1]
        settled[(settled < 0) & self._settled] = -1e100
        for selector in self.selectors:
            selector.mark(self.work.need, self.arrivals)

    def _refresh(self) -> float:
        """Simulate the inputs, and note how far the fine grid lies from straight lines."""
        work, stepper = self.work, self.stepper
        if self.terms.integrals:
            stepper.roll(work.points, self.start, RAW)
        if self.fine and stepper.between[0] == INTEGRATED:
            evaluate(stepper, work)
            subdivide(stepper, work.points[:-1], self._substeps, self._spare, self.start)
            work.accepted[:, self.samples :] += self._substeps - work.points[:-1, self.samples :]
        return evaluate(stepper, work)
