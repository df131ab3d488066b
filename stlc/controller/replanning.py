"""From the last plan to the next, in ever dearer ways until one is confirmed or the time is up.

1. Shift the plan, its multipliers and its gains by a step, and refine it with its witnesses held. That is
   the real-time iteration (Diehl, Bock and Schlöder, 2005), continued until the plan is feasible.
2. Refine it with the witnesses free to move.
3. Search afresh, from random starts.
"""

import math
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from time import perf_counter

import numpy as np

from stlc.controller.room import DEVIATIONS, at_least, floors
from stlc.controller.sliding import MovingInstance
from stlc.controller.timer import Timer
from stlc.ir.clauses import number_of
from stlc.ir.formula import Eventually, Until, children, comparisons, subformulas
from stlc.planning.confirm import ACCURACY, Confirmer
from stlc.planning.model import Model
from stlc.planning.plan import Plan
from stlc.planning.run import Options, Run
from stlc.runtime.stepping import Feedback
from stlc.solvers import auto
from stlc.solvers.auto.ilqr.active_set import KINDS, Rigour
from stlc.solvers.auto.ilqr.descent import Anchor
from stlc.solvers.auto.ilqr.refine import Optimum, Refiner, Start
from stlc.solvers.auto.ilqr.witnesses import RULED_OUT, Choice
from stlc.solvers.auto.local_search import improve
from stlc.solvers.auto.multistart import Multistart
from stlc.solvers.auto.options import Schedule, Tuning
from stlc.solvers.auto.pool import Worker
from stlc.solvers.auto.restarts import Restarts
from stlc.solvers.auto.settings.finding import Settings
from stlc.solvers.auto.settings.search import search_settings

SHIFTED = Schedule(1e-3, 1e-3, 1e4, rounds=6, iterations=4, firm=True, any_plan=True)
FREE = Schedule(0.01, 0.01, 1e3, rounds=10, iterations=5, any_plan=True)
RECOVERING = Schedule(1e-3, 1e-3, 1e5, rounds=3, iterations=5, any_plan=True)
RESTARTS = 16  # in one call
MOVES = 0.01  # effort for local search, once a plan has changed much
SURPRISE = 0.2  # the share by which a plan's cost must rise for that
ROOMY = 1e-3  # in sizes: a plan that lacks no more of its margins and its room has them
LEAST_MISS, MOST_MISS = 1e-6, 1e-2  # likewise, by which a plan that has not converged may miss a witness


@dataclass(frozen=True, eq=False)
class Candidate:
    plan: Plan
    samples: np.ndarray  # the path's rows there
    optimum: Optimum | None = None
    has_margins: bool = False  # where there is no optimum to tell

    @property
    def is_confirmed(self) -> bool:
        """Margins are there to be used up, and the first sample may have done so."""
        return self.plan.holds and self.plan.arrives

    @property
    def lack(self) -> float:
        return self.optimum.violation if self.optimum else 0.0 if self.has_margins else np.inf

    @property
    def is_roomy(self) -> bool:
        return self.is_confirmed and self.lack <= ROOMY

    @cached_property
    def accuracy(self) -> np.ndarray:
        """Of each state: the error that the confirmation allows its integration."""
        return ACCURACY * np.ptp(self.plan.states, axis=0)

    @property
    def rank(self) -> tuple[float, ...]:
        return not self.is_confirmed, not self.plan.finite, max(self.lack, ROOMY), *self.plan.rank


class Replanner:
    def __init__(self, instance: MovingInstance, timer: Timer, seed: int) -> None:
        self._instance, self._timer, self._tuning = instance, timer, Tuning()
        self._rng = np.random.default_rng(seed)
        self._steps, self._can_refine = instance.problem.steps, instance.model.requirements.is_smooth
        self._has_settings = bool(Settings(instance))
        self._careful = 0  # the calls for which the times between samples are still constrained
        self._shift = 0  # the steps since the last plan
        self._room: np.ndarray | None = None
        self._pads: tuple[tuple[int, float], ...] = ()
        self._floors: np.ndarray | None = None
        self._build()

    def _build(self) -> None:
        self._mesh = self._instance.mesh
        self._refiner = Refiner(self._instance, self._tuning, self._timer.is_up)
        self._confirmer = Confirmer(self._instance)

    def refresh(self) -> None:
        """After the instance has moved."""
        if self._mesh is not self._instance.mesh:
            gains = self._gains
            self._build()
            self._gains[:] = gains
        self._refiner.refresh()
        self._refiner.lister.floors = self._floors
        self._confirmer.refresh()

    @property
    def _gains(self) -> np.ndarray:
        return self._refiner.descent.newton.model.gains

    @property
    def _rigour(self) -> Rigour:
        return Rigour(between=True, pads=self._pads) if self._careful > 0 else Rigour()

    def shift(self, steps: int) -> None:
        self._gains[: -1 - steps] = self._gains[steps:-1]
        self._careful -= steps
        self._shift = steps

    def path_of(self, samples: np.ndarray) -> np.ndarray:
        """From the measured state, but not yet as the plant would go on from it."""
        path, levels = self._instance.path_of(samples.T), len(self._instance.model.requirements.levels)
        if levels:
            path[:, -levels:] = samples[0, -levels:]
        return path

    def followed(self, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """An earlier plan as a path, and the path that tracks it with its last refinement's gains."""
        path, states = self.path_of(samples), self._instance.model.state_count
        planned, reference = path.copy(), path.copy()
        reference[0, :states] = samples[0, :states]
        self._refiner.integrator.roll(path, feedback=Feedback(reference, self._gains), saturate=True)
        return planned, path if np.isfinite(path).all() else planned

    def shifted(self, planned: np.ndarray, path: np.ndarray, last: Candidate | None) -> Candidate:
        """From what `followed` gives."""
        before = last.optimum if last else None
        near = before and self._with_later_keys(before, path)
        start = Start(path, self._witnesses(planned, before), self._rigour, near=near, steps=(0, self._steps))
        found = self._refined(start, SHIFTED)
        is_usual = before and found.optimum and not _has_risen(before, found.optimum)
        return found if is_usual else self._improved(found)

    def freed(self, path: np.ndarray, best: Candidate) -> Candidate:
        if not (best.is_confirmed or self._timer.is_up()):
            best = _better(best, self.confirmed(path))
        return best if self._timer.is_up() else _better(best, self._improved(self._freely(path)))

    def switched(self, path: np.ndarray, best: Candidate) -> Candidate:
        """No gradient leads from one setting of an input to another, so those have a search of their own."""
        left = self._timer.left()
        if not self._has_settings or left < self._timer.switching:
            return best
        limit = min(left, self._timer.deadline or math.inf) / 2
        options = Options(int(self._rng.integers(2**52)), time_limit=limit if limit < math.inf else None)
        run = Run(self._instance, options)
        run.offer(path[self._mesh.first, self._instance.model.input_columns])
        search_settings(run, self._tuning, auto.solve)
        assert run.results.best
        plan = run.results.best
        return _better(
            best,
            Candidate(plan, self._instance.path_of(plan.trace)[self._mesh.first], has_margins=plan.confirmed),
        )

    def search(self, best: Candidate | None, at_most: int = RESTARTS) -> Candidate | None:
        for path in self._starts(at_most):
            found = self._freely(path)
            if not found.is_confirmed:  # refinement cannot keep an input to its settings
                found = _better(found, self.confirmed(path))
            best = _better(best, found) if best else found
            if best.is_confirmed:
                return self._improved(best)
        return best

    def recover(self, path: np.ndarray) -> Candidate:
        """No plan can be confirmed from a state that fails already. This one fails least."""
        return self._refined(Start(path, self._refiner.choose(path), Rigour()), RECOVERING, mend=False)

    def near_to(self, attempt: Candidate, path: np.ndarray) -> Candidate:
        """A plan that keeps as near to an attempt as the instance, which now asks for less, allows."""
        sizes, states = self._instance.scales.sizes, len(self._instance.problem.x)
        weights = (np.arange(len(sizes)) < states) * self._instance.scales.cost / sizes**2
        anchor = Anchor(attempt.samples, weights)
        start = Start(path, self._refiner.choose(path), self._rigour, anchor=anchor)
        return self._refined(start, replace(FREE, firm=True))

    def make_room(self, first: Candidate, spread: np.ndarray | None) -> Candidate:
        """Settle how much room to keep from now on, and give the first plan with it."""
        path, spread = self.path_of(first.samples), at_least(spread, self._instance)
        for deviations in DEVIATIONS:
            self._room = deviations * spread
            self.measure_room(path)
            if not first.is_confirmed:  # which says nothing of the room that later plans have
                return first
            found = self._refined(
                Start(path, self._refiner.choose(path), self._rigour), self._tuning.tightened
            )
            if found.is_confirmed and found.optimum and found.optimum.feasible:
                return self._improved(found)
        self._room = self._floors = self._refiner.lister.floors = None
        self._pads = ()
        return first

    def measure_room(self, path: np.ndarray) -> None:
        if self._room is not None:
            self._floors = self._refiner.lister.floors = floors(self._refiner, path, self._room)
            self._pads = tuple(enumerate(self._floors[:, 1].clip(max=ROOMY / 2).tolist()))

    def rehearse(self, path: np.ndarray) -> None:
        """Run all that a later call may need, so that none has to compile."""
        gains, careful, rng = self._gains.copy(), self._careful, deepcopy(self._rng)
        self._careful = int(self._instance.between_samples)
        self._improved(self._freely(path))
        for _ in range(2):  # the second is timed
            self._timer.searching = 0.0
            self.search(None, at_most=1)
            self._timer.switching, began = 0.0, perf_counter()
            self.switched(path, self.confirmed(path))
            self._timer.switching = perf_counter() - began
        self._gains[:], self._careful, self._rng = gains, careful, rng

    def robustness(self, path: np.ndarray) -> float:
        return self._confirmer.at_samples(self._instance.trace_of(path)).robustness

    def confirmed(self, path: np.ndarray, optimum: Optimum | None = None) -> Candidate:
        samples = path[self._mesh.first]
        plan = self._confirmer.confirm(samples[:, self._instance.model.input_columns])
        if optimum is None or plan.holds:
            samples[:, : len(plan.trace)] = plan.trace.T
        return Candidate(plan, samples, optimum)

    def _refined(self, start: Start, schedule: Schedule, mend: bool = True) -> Candidate:
        optimum = self._refiner.restarted().refine(start, schedule) if self._can_refine else None
        found = self.confirmed(optimum.path if optimum else start.path, optimum)
        if mend and optimum and found.plan.slips and not start.rigour.between:
            self._careful = self._steps
            if not self._timer.is_up():  # from the start again, which may not have been through a wall yet
                return _better(self._refined(replace(start, rigour=self._rigour), schedule), found)
        return found

    def _freely(self, path: np.ndarray) -> Candidate:
        return self._refined(Start(path, self._refiner.choose(path), self._rigour), FREE)

    def _improved(self, found: Candidate) -> Candidate:
        """Refinement does not move the times of events, and local search does."""
        if not (found.is_confirmed and found.optimum and found.optimum.feasible) or self._timer.is_up():
            return found
        gains = self._gains.copy()
        effort = min(MOVES, self._timer.left() / 4)
        optimum, _ = improve(self._refiner.restarted(), found.optimum, self._rng, effort, thorough=False)
        self._gains[:] = gains  # and not those of a move that lost
        if optimum is found.optimum:
            return found
        better = self.confirmed(optimum.path, optimum)
        return better if better.is_confirmed else found

    def _starts(self, count: int) -> Iterator[np.ndarray]:
        """Paths from `auto`'s sampling, and with no deadline from its route planner too."""
        if self._timer.left() < self._timer.searching:
            return
        began = perf_counter()
        run = Run(self._instance, Options(seed=int(self._rng.integers(2**52))))
        worker = Worker(run, self._tuning)
        restarts = Restarts(run, worker)
        for _ in range(count):
            path = worker.search(restarts.quick()).path
            assert path is not None
            self._timer.searching = self._timer.searching or perf_counter() - began
            if self._timer.is_up():
                return
            yield path
            if self._timer.is_up():
                return
        if self._timer.deadline is None:
            Multistart(run, self._tuning).first_plan()
            if run.results.best:
                yield self._instance.path_of(run.results.best.trace)

    def _with_later_keys(self, optimum: Optimum, path: np.ndarray) -> Optimum:
        """Its multipliers, under their constraints' keys now. The last sample's also stay there."""
        a_node, keys = KINDS * self._instance.model.clauses.count, optimum.active.keys
        last = np.searchsorted(keys, self._mesh.first[-1] * a_node)
        keys = np.concatenate([keys - self._mesh.first[self._shift] * a_node, keys[last:]])
        return replace(
            optimum,
            path=path,
            active=replace(optimum.active, keys=keys),
            multipliers=np.concatenate([optimum.multipliers, optimum.multipliers[last:]]),
            violation=optimum.violation * (optimum.violation > ROOMY),
        )

    def _witnesses(self, reference: np.ndarray, before: Optimum | None) -> Choice:
        """Each goal's is the latest sample at which the last plan meets it, or else the latest allowed.

        The nearest miss would be the sample after a visit, and a patrol would then never leave its post.
        """
        selector = self._refiner.selector
        trees = selector.trees
        goals = self._instance.model.derived(_goals)[trees.read]

        met = -min(max(2 * before.violation if before else 0, LEAST_MISS), MOST_MISS)

        def prefer_late(cells: np.ndarray) -> None:
            values = cells[goals]
            if self._floors is not None:
                values[:, :: trees.stride] -= self._floors[trees.read[goals]]
            lateness = np.arange(-cells.shape[1], 0) / cells.shape[1]
            cells[goals] = np.where(values >= met, 0, np.where(values > RULED_OUT, lateness, values))

        return selector.choose(reference, reweigh=prefer_late)


def _goals(model: Model) -> np.ndarray:
    """Whether each clause is part of what an `eventually` or an `until` must reach."""
    parts = subformulas(*(each.tree for each in model.requirements.trees))
    reached = [children(part)[-1] for part in parts if isinstance(part, Eventually | Until)]
    numbers = [number_of(leaf) for leaf in comparisons(*reached)]
    return np.isin(np.arange(model.clauses.count), numbers) & ~model.clauses.is_decided


def _has_risen(before: Optimum, after: Optimum) -> bool:
    return after.cost > before.cost + SURPRISE * abs(before.cost) and bool(after.active.choice.needed.any())


def _better(first: Candidate, second: Candidate) -> Candidate:
    return min(first, second, key=lambda each: each.rank)
