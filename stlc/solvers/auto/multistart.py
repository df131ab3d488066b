"""Multistart: which job to run next. Starts from sampling and from the planner take turns with moves."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from stlc.planning.run import Run
from stlc.solvers.auto.incumbents import Incumbent, Incumbents
from stlc.solvers.auto.options import Tuning
from stlc.solvers.auto.pool import Job, Pool, Worker
from stlc.solvers.auto.proof import disproof
from stlc.solvers.auto.reroutes import Reroutes
from stlc.solvers.auto.restarts import Restarts
from stlc.solvers.auto.stopping import Patience

ROUND = 4  # jobs planned at once; fixed, so that the thread count does not change the plan
REPAIRS = 2  # of the opening searches, those nearest to a plan
OPENINGS = 3  # routes that are tried for a first plan
SAMPLING_EFFORT = 1e-5  # of a sampled start, for each face at each step


@dataclass(eq=False)
class Source:
    """One kind of start, and how it has done."""

    effort: float = 0.0
    cost: float = np.inf  # of its best optimum


class Multistart:
    def __init__(self, run: Run, tuning: Tuning) -> None:
        self._run, self._tuning, self.pool = run, tuning, Pool(run, tuning)
        self.incumbents, self._restarts = Incumbents(run, self.pool.lead), Restarts(run, self.pool.lead)
        self._size = run.instance.model.clauses.faces * (run.problem.steps - run.instance.start)
        self._sampled, self._routed = Source(), Source()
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
            self._open_with_routes(range(self._is_for_planner, OPENINGS))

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
            found.take(tracked, optimal=False)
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
        found, patience = self.incumbents, Patience(self._run, self.incumbents, self._tuning)
        while not (self._run.over or patience.is_spent(self._starts)):
            unfinished, share = self._unfinished(), self._moving / max(found.effort, 1e-300)
            has_tried = self._starts >= 12 or (self._starts >= 2 and found.effort > self._tuning.patience)
            if unfinished and (share <= self._share_of_moves or not new_starts):
                self._move(unfinished[: ROUND // 2])
            elif found.closest and not found.solved and has_tried and share <= 1 / 3:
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

    @property
    def _share_of_moves(self) -> float:
        """Once a route is retimed, other moves gain little on it."""
        is_retimed = self._is_for_planner and not any(each.followed for each in self._unfinished()[:1])
        return 0.25 if is_retimed else 0.5

    def _unfinished(self) -> list[Incumbent]:
        """The best optimum gets every move, and those near it the plain ones."""
        if not self.incumbents.optima:
            return []
        best, *others = self.incumbents.optima
        bar = best.cost + self._tuning.promising * abs(best.cost)
        return [best] * (not best.is_exhausted) + [
            each for each in others if not each.depth and each.cost <= bar
        ]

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
        return max(0.03, self.incumbents.effort / 5)

    def _start_anew(self) -> None:
        found, source, before = self.incumbents, self._next_source(), self.incumbents.effort
        count = ROUND // 2 if self._effort_of_a_start > self._tuning.heavy else ROUND
        for outcome in self.pool.run(self._draw(source, count), self._is_threaded, self._budget):
            found.take(outcome)
            if outcome.optimum and outcome.optimum.feasible:
                source.cost = min(source.cost, outcome.optimum.cost)
            if outcome.seed and outcome.path is not None and (best := self._run.results.best):
                source.cost = best.objective if best.confirmed else source.cost  # it was only tracked
            if outcome.seed:
                self._reroutes.learn(outcome)
        self._starts += count
        source.effort += found.effort - before

    def _draw(self, source: Source, count: int) -> list[Job]:
        found = self.incumbents
        if source is self._sampled:
            self._run.report("searching")
            return [self._restarts.draw(found.solved, found.rigour) for _ in range(count)]
        self._run.report("routing")
        drawn = [self._reroutes.draw(found.rigour, self._allowance / 2) for _ in range(count)]
        found.effort += self._reroutes.spent()
        jobs = [job for job in drawn if job]
        if found.optima and found.optima[0].cost >= source.cost - self._tuning.same_cost * abs(source.cost):
            found.optima[0].finds += 0.5 * (count - len(jobs))  # the planner knows nothing better
        return jobs

    def _next_source(self) -> Source:
        """Effort is shared out by how near each kind of start has come to the best."""
        is_wanted = self._has_failed or self._size > self._tuning.large
        if not (self._reroutes.has_choices or (is_wanted and self._reroutes.applies)):
            return self._sampled
        best = min(self._sampled.cost, self._routed.cost)

        def share(source: Source) -> float:
            if source.cost <= best + self._tuning.same_cost * abs(best):
                return 1.0
            return 0.3 if source.cost <= best + 0.05 * abs(best) else 0.1

        return min(self._routed, self._sampled, key=lambda source: source.effort / share(source))

    def _move(self, chosen: list[Incumbent]) -> None:
        self._run.report("refining")
        found, jobs = self.incumbents, [self._moves_on(each) for each in chosen]
        for incumbent, outcome in zip(chosen, self.pool.run(jobs, self._is_threaded, self._budget)):
            self._moving += outcome.effort
            found.effort += outcome.effort
            if not (outcome.optimum and incumbent in found.optima):
                continue
            has_gained = outcome.optimum.cost < incumbent.cost
            if not incumbent.followed:  # a long try that gains nothing counts as one that ran out of moves
                incumbent.depth += outcome.exhausted or (
                    outcome.effort > self._tuning.heavy and not has_gained
                )
            incumbent.followed = outcome.followed
            if has_gained:
                found.admit(replace(incumbent, optimum=outcome.optimum), incumbent)

    def _moves_on(self, incumbent: Incumbent) -> Job:
        if incumbent.followed:
            effort = max(self._allowance, 4 * self._effort_of_a_start, self._tuning.least_effort)
            return partial(Worker.retime, followed=incumbent.followed, effort=effort)
        key, thorough = self._restarts.key(), incumbent.depth > 0
        return partial(
            Worker.improve, optimum=incumbent.optimum, key=key, effort=self._allowance, thorough=thorough
        )

    def _move_closest(self) -> None:
        closest, self.incumbents.closest = self.incumbents.closest, None
        assert closest
        outcome = self.pool.lead.improve(closest, self._restarts.key(), self._allowance, thorough=False)
        self._moving += outcome.effort
        self.incumbents.take(outcome)
