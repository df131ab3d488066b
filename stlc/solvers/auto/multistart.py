"""Multistart: which job to run next. Starts from sampling and from the planner take turns with moves."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from stlc.planning.run import Run
from stlc.solvers.auto.incumbents import Incumbent, Incumbents, Moves
from stlc.solvers.auto.options import Tuning
from stlc.solvers.auto.pool import Job, Outcome, Pool, Worker
from stlc.solvers.auto.proof import disproof
from stlc.solvers.auto.reroutes import Reroutes
from stlc.solvers.auto.restarts import Restarts
from stlc.solvers.auto.stopping import Patience

ROUND = 4  # jobs planned at once; fixed, so that the thread count does not change the plan
REPAIRS = 2  # of the opening searches, those nearest to a plan
OPENINGS = 3  # routes that are tried for a first plan
FAIR_TRIAL = 12  # starts with no plan, after which moves are tried on the closest
KNOWN_ROUTE = 0.5  # what a route that is not worth following counts for, as a find of the planner's best
SAMPLING_EFFORT = 1e-5  # of a sampled start, for each face at each step


@dataclass(eq=False)
class Source:
    """One kind of start, and how it has done."""

    stage: str  # as the user sees it
    draw: Callable[[int], list[Job]]  # up to so many jobs
    applies: Callable[[], bool]
    effort: float = 0.0
    cost: float = np.inf  # of its best plan


class Multistart:
    def __init__(self, run: Run, tuning: Tuning) -> None:
        self._run, self._tuning, self.pool = run, tuning, Pool(run, tuning)
        self.incumbents, self._restarts = Incumbents(run, self.pool.lead), Restarts(run, self.pool.lead)
        self._size = run.instance.model.clauses.faces * (run.problem.steps - run.instance.start)
        self._routed = Source("routing", self._draw_routes, self._wants_routes)
        self._sampled = Source("searching", self._draw_samples, lambda: True)
        self._sources = [self._routed, self._sampled]
        self._has_failed = False  # sampling, at a first plan
        self._starts = 0
        self._moving = 0.0  # the part of the effort that went into moves

    @cached_property
    def _reroutes(self) -> Reroutes:
        return Reroutes(self._run, self._tuning)

    @cached_property
    def _is_for_planner(self) -> bool:
        is_large = self._size > self._tuning.large or self._run.instance.model.clauses.reads_data.any()
        return bool(is_large) and self._reroutes.has_choices

    @property
    def _is_open(self) -> bool:
        return not (self.incumbents.solved or self._run.over or self._run.results.proof)

    def first_plan(self) -> None:
        """Sampling finds one soonest on a small mission, and the planner on a large one."""
        run = self._run
        if self._is_for_planner:
            self._sampled.effort = SAMPLING_EFFORT * self._size
            self._open_with_routes(range(1))
        else:
            self._open_with_samples()
        if self._is_open:
            run.offer_rest()
        if self._is_open:
            run.results.proof = disproof(run)
        if self._is_open:
            self._has_failed = True
            self._open_with_routes(range(1 if self._is_for_planner else 0, OPENINGS))

    def _open_with_samples(self) -> None:
        lead, found = self.pool.lead, self.incumbents
        self._run.report("searching")
        outcomes = []
        for attempt in self._restarts.openings():
            outcomes.append(lead.search(attempt))
            found.take(outcomes[-1], optimal=False)
            if not self._is_open or outcomes[-1].shortfall == 0:
                break
        # A repair costs about as much as all of the searches.
        for outcome in sorted(outcomes, key=lambda each: each.shortfall)[:REPAIRS]:
            if self._is_open:
                assert outcome.path is not None
                found.take(lead.refine(outcome.path, found.rigour, self._tuning.repair), optimal=False)

    def _open_with_routes(self, attempts: range) -> None:
        lead, found, reroutes = self.pool.lead, self.incumbents, self._reroutes
        for attempt in attempts:
            if not (self._is_open and reroutes.applies):
                return
            self._run.report("routing")
            seed, style = reroutes.opening(attempt)
            found.effort += reroutes.spent()
            if seed is None:
                continue
            tracked = lead.track(seed, style)
            found.take_track(tracked)
            if self._is_open:
                outcome = lead.follow(tracked.seed or seed, style, found.rigour, tracked.path)
                reroutes.learn(outcome)
                found.take(outcome, optimal=False)

    def resume(self, path: np.ndarray) -> None:
        """Start from a path that the plant may not follow: an earlier plan, or one made on the model."""
        self._run.report("refining")
        found = self.incumbents
        found.take(self.pool.lead.refine(path, found.rigour, self._tuning.fresh, detached=True))

    def improve(self, new_starts: bool = True) -> None:
        patience = Patience(self._run, self.incumbents, self._tuning)
        while not (self._run.over or patience.is_spent(self._starts)):
            unfinished = self._unfinished()
            if unfinished and (self._are_moves_due(unfinished[0]) or not new_starts):
                self._move(unfinished[: ROUND // 2])
            elif self._is_closest_due():
                self._move_closest()
            elif new_starts:
                self._start_anew()
            else:
                return

    def polish(self) -> None:
        found = self.incumbents
        if found.optima and not self._run.over:
            self._run.report("polishing")
            best = found.optima[0].optimum
            found.take(self.pool.lead.settle(best, best.rigour, self._tuning.polish))
            self._run.offer_rest()

    def _are_moves_due(self, incumbent: Incumbent) -> bool:
        """Once a route is retimed, other moves gain little on it."""
        is_retimed = self._is_for_planner and not incumbent.followed
        share = self._tuning.moves / 2 if is_retimed else self._tuning.moves
        return self._moving <= share * self.incumbents.effort

    def _is_closest_due(self) -> bool:
        """With no plan, moves on the optimum that comes closest to one."""
        found = self.incumbents
        has_tried = self._starts >= FAIR_TRIAL or (self._starts > 0 and found.effort > self._tuning.patience)
        return bool(found.closest) and not found.solved and has_tried and self._moving <= found.effort / 3

    def _unfinished(self) -> list[Incumbent]:
        """The best optimum gets every move, and those near it the plain ones."""
        if not self.incumbents.optima:
            return []
        best, *others = self.incumbents.optima
        bar = best.cost + self._tuning.promising * abs(best.cost)
        promising = [each for each in others if each.tried == Moves.NONE and each.cost <= bar]
        return promising if best.tried == Moves.ALL else [best, *promising]

    @property
    def _effort_of_a_start(self) -> float:
        return (self.incumbents.effort - self._moving) / (self._starts + 1)

    @property
    def _is_threaded(self) -> bool:
        return self._effort_of_a_start > self._tuning.worth_a_thread

    @property
    def _budget(self) -> float:
        """The most effort for one job, of which two may run at once."""
        most = self._tuning.most_effort
        return max(most - self.incumbents.effort, most / 3) * (0.6 if self.incumbents.solved else 1)

    @property
    def _allowance(self) -> float:
        """The effort that one job may take for its moves."""
        return max(0.03, self._tuning.allowance * self.incumbents.effort)

    def _start_anew(self) -> None:
        found, source, before = self.incumbents, self._next_source(), self.incumbents.effort
        count = ROUND // 2 if self._effort_of_a_start > self._tuning.heavy else ROUND
        self._run.report(source.stage)
        for outcome in self.pool.run(source.draw(count), self._is_threaded, self._budget):
            source.cost = min(source.cost, self._take(outcome))
        self._starts += count
        source.effort += found.effort - before

    def _take(self, outcome: Outcome) -> float:
        """Returns the cost that a start has led to."""
        if outcome.seed and outcome.path is not None:
            plan = self.incumbents.take_track(outcome)
            return plan.objective if plan.confirmed else np.inf
        self.incumbents.take(outcome)
        if outcome.seed:
            self._reroutes.learn(outcome)
        return outcome.optimum.cost if outcome.optimum and outcome.optimum.feasible else np.inf

    def _next_source(self) -> Source:
        """Effort is shared out by how near each kind of start has come to the best."""
        sources, tuning = [source for source in self._sources if source.applies()], self._tuning
        best, (level, near, behind) = min(source.cost for source in sources), tuning.shares

        def share(source: Source) -> float:
            if source.cost <= best + tuning.same_cost * abs(best):
                return level
            return near if source.cost <= best + tuning.near_cost * abs(best) else behind

        return min(sources, key=lambda source: source.effort / share(source))

    def _draw_samples(self, count: int) -> list[Job]:
        return [self._restarts.draw(self.incumbents.solved, self.incumbents.rigour) for _ in range(count)]

    def _wants_routes(self) -> bool:
        is_hard = self._has_failed or self._size > self._tuning.large
        return self._reroutes.has_choices or (is_hard and self._reroutes.applies)

    def _draw_routes(self, count: int) -> list[Job]:
        found, cost = self.incumbents, self._routed.cost
        drawn = [self._reroutes.draw(found.rigour, self._allowance / 2) for _ in range(count)]
        found.effort += self._reroutes.spent()
        jobs = [job for job in drawn if job]
        if found.optima and found.optima[0].cost >= cost - self._tuning.same_cost * abs(cost):
            found.optima[0].finds += KNOWN_ROUTE * (count - len(jobs))
        return jobs

    def _move(self, chosen: list[Incumbent]) -> None:
        self._run.report("refining")
        found, jobs = self.incumbents, [self._moves_on(each) for each in chosen]
        # The outcomes come first in the zip, so that the pool runs to its end.
        for outcome, incumbent in zip(self.pool.run(jobs, self._is_threaded, self._budget), chosen):
            self._moving += outcome.effort
            found.effort += outcome.effort
            if not (outcome.optimum and incumbent in found.optima):
                continue
            has_gained = outcome.optimum.cost < incumbent.cost
            was_long_and_idle = outcome.effort > self._tuning.heavy and not has_gained
            if not incumbent.followed and (outcome.exhausted or was_long_and_idle):
                incumbent.tried = Moves.PLAIN if incumbent.tried == Moves.NONE else Moves.ALL
            incumbent.followed = outcome.followed
            if has_gained:
                found.admit(replace(incumbent, optimum=outcome.optimum), incumbent)

    def _moves_on(self, incumbent: Incumbent) -> Job:
        if incumbent.followed:
            effort = max(self._allowance, 4 * self._effort_of_a_start, self._tuning.least_effort)
            return partial(Worker.retime, followed=incumbent.followed, effort=effort)
        key, thorough = self._restarts.key(), incumbent.tried > Moves.NONE
        return partial(
            Worker.improve, optimum=incumbent.optimum, key=key, effort=self._allowance, thorough=thorough
        )

    def _move_closest(self) -> None:
        closest, self.incumbents.closest = self.incumbents.closest, None
        assert closest
        outcome = self.pool.lead.improve(closest, self._restarts.key(), self._allowance, thorough=False)
        self._moving += outcome.effort
        self.incumbents.take(outcome)
