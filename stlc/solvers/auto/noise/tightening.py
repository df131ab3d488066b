"""Constraint tightening: under noise, trade cost for a success rate.

1. Simulate the plan's policy. Each task or limit that fails too often must keep more standard deviations
   clear (see `back_off`). Refine the plan with that room, and repeat.
2. If that is not enough, try stiffer and softer feedback, and then the next best routes.
3. Refinement cannot switch an input on or off at other times, so last come new searches with wider margins.

The result is the cheapest plan that succeeds often enough, or else the one that succeeds most often.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from stlc.control.reliability import Trials
from stlc.control.simulation import Simulation
from stlc.control.tracking import Firmness, tracking_law
from stlc.ir.formula import Or, subformulas
from stlc.planning.instance import Instance
from stlc.planning.plan import Law, Plan
from stlc.planning.run import Run
from stlc.solvers.auto.ilqr.refine import Optimum, Start
from stlc.solvers.auto.local_search import improve
from stlc.solvers.auto.multistart import Multistart
from stlc.solvers.auto.noise.back_off import BackOff
from stlc.solvers.margins import OTHER_FEEDBACK, allowed_failures, widened

SolveAside = Callable[[Run, Instance, int], Plan | None]  # the number is added to the seed


def solve_with_room(run: Run, search: Multistart, plan: Callable[[], None], solve_aside: SolveAside) -> None:
    """`plan` does all that `auto` would without noise. It is cut short if tightening needs the time."""
    options, tuning = run.options, search.pool.lead.tuning
    tightening = _Tightening(run, search, solve_aside)
    run.screen = lambda *_: False  # a plan counts as reliable once its trial here says so

    def planned_by(work: Callable[[], None], at_once: bool) -> None:
        now = run.clock.seconds
        if at_once:
            run.soft_limit = now
        elif options.time_limit is not None:
            run.soft_limit = now + tuning.nominal_share * (options.time_limit - now)
        work()
        run.soft_limit = np.inf

    planned_by(plan, at_once=options.first)
    tightening.tighten()
    if options.first and not run.over:  # the first route had no room, but another may have
        planned_by(search.improve, at_once=False)
        tightening.tighten()
    tightening.search_again()
    tightening.note_the_price()


@dataclass(frozen=True, eq=False)
class _Tried:
    """A plan with its feedback, and how they fared."""

    plan: Plan
    optimum: Optimum | None  # None where the plan is not refinement's
    firmness: Firmness
    law: Law
    trial: Simulation

    @property
    def failures(self) -> np.ndarray:
        """The share of runs that fail each task, and then each limit."""
        robustness = np.vstack([*self.trial.tasks.values(), self.trial.limits])
        return (robustness < 0).mean(axis=1)


class _Tightening:
    def __init__(self, run: Run, search: Multistart, solve_aside: SolveAside) -> None:
        self._run, self._instance, self._solve_aside = run, run.instance, solve_aside
        self._incumbents, self._worker, self._tuning = (
            search.incumbents,
            search.pool.lead,
            search.pool.lead.tuning,
        )
        self._trials = Trials(run)
        self._allowed = allowed_failures(run.instance)
        self._cheapest: Plan | None = None
        self._best: _Tried | None = None

    @property
    def _is_done(self) -> bool:
        return self._run.over or self._best is None or 1 - self._best.trial.success_rate <= self._allowed

    @property
    def _is_safe(self) -> bool:
        return self._best is not None and self._trials.is_safe(self._best.trial)

    def tighten(self) -> None:
        run, nominal = self._run, self._run.results.best
        # After a history that dipped under a margin, no plan is confirmed, but the rest still needs its room.
        if not nominal or not (nominal.holds if self._instance.start else nominal.confirmed) or run.over:
            return
        run.report("allowing for noise")
        self._cheapest = min(nominal, self._cheapest or nominal, key=lambda plan: plan.objective)
        optima = [each.optimum for each in self._incumbents.optima[: self._tuning.routes]]
        self._make_room(self._tried(nominal, optima[0] if optima else None, Firmness()))
        for optimum in optima[1:]:
            if not (self._is_done or self._is_safe) and (other := self._tried_optimum(optimum, Firmness())):
                self._make_room(other)

    def _make_room(self, tried: _Tried) -> None:
        """On one route. Room is the safer cure, but other feedback takes far less time to try."""
        options = self._run.options
        is_hurried = options.first or options.time_limit is not None
        if not is_hurried:
            tried = self._backed_off(tried)
        best = tried
        for firmness in OTHER_FEEDBACK:
            if not self._is_done:
                other = self._tried(tried.plan, tried.optimum, firmness)
                best = max(best, other, key=lambda each: each.trial.success_rate)
        if is_hurried or best is not tried:
            self._backed_off(best)

    def _backed_off(self, tried: _Tried) -> _Tried:
        """The most reliable of some rounds, each of which asks for more room where the last failed."""
        best, deviations = tried, np.zeros(len(tried.failures))
        for _ in range(self._tuning.tightenings if self._worker.can_refine else 0):
            if self._is_done or not tried.failures.any():
                break
            path = tried.optimum.path if tried.optimum else self._instance.path_of(tried.plan.trace)
            back_off = BackOff(self._worker.refiner, path, tried.trial)
            kept = back_off.deviations_kept(tried.optimum.active) if tried.optimum else deviations
            deviations = self._raised(tried, deviations, np.maximum(kept, deviations))
            optimum = self._with_room(tried, path, back_off, deviations)
            roomier = optimum and self._tried_optimum(optimum, tried.firmness)
            # One round may gain nothing, as where the failures move to another task.
            if not roomier or (tried is not best and roomier.trial.success_rate <= best.trial.success_rate):
                break
            tried = roomier
            best = max(best, tried, key=lambda each: each.trial.success_rate)
        return best

    def _raised(self, tried: _Tried, asked: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """Each task's and limit's next z, given what it was `asked` to keep and what it has `kept`.

        A Gaussian's tail falls as exp(-z² / 2), which says how far z must rise for the failures to be few.
        """
        failures = tried.failures
        aim = max(self._allowed, 1 / tried.trial.runs) / (2 * np.count_nonzero(failures))
        needed = np.sqrt(kept**2 + 2 * np.log(np.maximum(failures / aim, 1)))
        raised = np.maximum(needed, kept + self._tuning.least_rise)
        # The others hold on to as much as the aim needs, or the new plan would take their room.
        held = np.maximum(asked, np.minimum(kept, np.sqrt(-2 * np.log(aim))))
        return np.where(failures > aim, raised, held)

    def _with_room(
        self, tried: _Tried, path: np.ndarray, back_off: BackOff, deviations: np.ndarray
    ) -> Optimum | None:
        """With all the room that is wanted; or with no headroom for the inputs; or with as much as fits."""
        found = None
        for with_headroom in (True, False):
            floors = back_off.floors(deviations, with_headroom)
            found = self._refined(tried, path, floors)
            if found and found.feasible:
                return found
        # The refinement that failed came as near as it could, which shows how much room there is.
        if found:
            floors = BackOff(self._worker.refiner, found.path, tried.trial).capped(floors, found.active)
        for share in self._tuning.room_shares:
            found = self._refined(tried, path, share * floors)
            if found and found.feasible:
                return found
        return None

    def _refined(self, tried: _Tried, path: np.ndarray, floors: np.ndarray) -> Optimum | None:
        """With more room to keep, a `time_to` may have to come later."""
        refiner, tuning, steps = self._worker.refiner.restarted(), self._tuning, self._instance.problem.steps
        rigour = tried.optimum.rigour if tried.optimum else self._incumbents.rigour
        rigour = replace(rigour, between=self._instance.between_samples)
        arrivals = tried.optimum.arrivals if tried.optimum else refiner.choose(path).arrivals
        found, refiner.lister.floors = None, floors
        for delay in tuning.delays if arrivals else (0,):
            if not (self._run.over or (found and found.feasible)):
                later = tuple(min(each + round(delay * steps), steps) for each in arrivals)
                start = Start(path, refiner.choose(path, later), rigour, near=tried.optimum)
                found = refiner.refine(start, tuning.tightened)
        if found and found.feasible:
            rng = np.random.default_rng(self._run.options.seed)
            found, _ = improve(refiner, found, rng, tuning.tightened_moves, thorough=False)
        refiner.lister.floors = None
        return found

    def search_again(self) -> None:
        """With a time limit, an unreliable plan is no reason to stop before it."""
        run = self._run
        limits = subformulas(*(limit.formula for limit in run.problem.limits))
        switches = not self._worker.can_refine or any(isinstance(part, Or) for part in limits)
        gaining = switches or bool(run.problem.ranges)  # a comparison may read the param itself
        for number in count():
            if self._is_done or not self._best:
                return
            persists = run.options.time_limit is not None and not self._is_safe
            if not (persists or (gaining and number < self._tuning.wider_searches)):
                return
            before, share = (
                self._best,
                1.0 if gaining else self._tuning.room_shares[number % len(self._tuning.room_shares)],
            )
            found = self._solve_aside(run, widened(self._instance, before.plan, before.trial, share), number)
            if found and self._stands(plan := run.confirm(found.inputs)):
                self._tried(plan, None, before.firmness)
            gaining = self._best is not before

    def note_the_price(self) -> None:
        best, cheapest = self._run.results.best, self._cheapest
        if best and cheapest and best.cost is not None and best.objective > cheapest.objective:
            self._run.results.notes.append(f"room for the noise raised the cost from {cheapest.cost:.6g}")

    def _stands(self, plan: Plan) -> bool:
        return plan.confirmed or bool(self._cheapest and plan.status == self._cheapest.status)

    def _tried_optimum(self, optimum: Optimum, firmness: Firmness) -> _Tried | None:
        instance = self._instance
        plan = self._run.confirm(optimum.path[instance.mesh.first, instance.model.input_columns])
        return self._tried(plan, optimum, firmness) if self._stands(plan) else None

    def _tried(self, plan: Plan, optimum: Optimum | None, firmness: Firmness) -> _Tried:
        """Simulate a plan, and make it the run's own if it is the best so far."""
        law = tracking_law(self._instance, plan.trace, firmness)
        tried = _Tried(plan, optimum, firmness, law, self._trials.simulate(plan, law))
        if self._best is None or self._rank(tried) < self._rank(self._best):
            self._best = tried
        if self._run.results.law is not self._best.law:  # also where a search has put a cheaper plan there
            self._run.keep(replace(self._best.plan, reliable=self._is_safe), self._best.law)
        return tried

    def _rank(self, tried: _Tried) -> tuple[float, float]:
        return max(1 - tried.trial.success_rate, self._allowed), tried.plan.objective
