"""Multistart: which job to run next, and when to stop. New starts take turns with moves on optima."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from stlc.planning.run import Run
from stlc.solvers.auto.incumbents import Incumbent, Incumbents
from stlc.solvers.auto.options import Tuning
from stlc.solvers.auto.pool import Pool, Worker
from stlc.solvers.auto.proof import disproof
from stlc.solvers.auto.reroutes import Reroutes
from stlc.solvers.auto.restarts import Restarts

ROUND = 4  # jobs planned at once; fixed, so that the thread count does not change the plan
OPENINGS = 3  # routes that are tried for a first plan
HEAVY = 0.5  # effort in a job, past which a round has half as many
WORTH_A_THREAD = 5e-3  # of effort in a job


@dataclass(eq=False)
class Arm:
    """One kind of start, and how it has done."""

    effort: float = 0.0
    starts: int = 0
    cost: float = np.inf  # of its best optimum
    is_needed: bool = False


class Multistart:
    def __init__(self, run: Run, tuning: Tuning) -> None:
        self._run, self._tuning, self.pool = run, tuning, Pool(run, tuning)
        self.incumbents, self._restarts = Incumbents(run, self.pool.lead), Restarts(run, self.pool.lead)
        size = run.instance.model.clauses.faces * (run.problem.steps - run.instance.start)
        self._is_large = size > tuning.large
        self._sampled, self._routed = Arm(effort=1e-5 * size * self._is_large), Arm(is_needed=self._is_large)
        self._starts = 0
        self._moving = 0.0  # the part of the effort that went into moves

    @cached_property
    def _reroutes(self) -> Reroutes:
        return Reroutes(self._run, self._tuning)

    def first_plan(self) -> None:
        """Sampling finds one soonest on a small mission, and the planner on a large one."""
        run, found = self._run, self.incumbents
        if self._is_large and self._reroutes.applies:
            run.results.proof = disproof(run) if not self._open_with_routes() else None
            return
        self._open_with_samples()
        if not (found.solved or run.over):
            run.offer_rest()
            run.results.proof = None if found.solved else disproof(run)
        if not (found.solved or run.over or run.results.proof):
            self._routed.is_needed = True
            self._open_with_routes()

    def _open_with_routes(self) -> bool:
        """Returns whether there is a plan."""
        run, lead, found, reroutes = self._run, self.pool.lead, self.incumbents, self._reroutes
        for attempt in range(OPENINGS):
            if found.solved or run.over or not reroutes.applies:
                break
            run.report("routing")
            seed, style = reroutes.opening(attempt)
            found.effort += reroutes.spent()
            if seed:
                tracked = lead.track(seed, style)
                found.take(tracked, optimal=False)
                if not (found.solved or run.over):
                    assert tracked.seed
                    outcome = lead.follow(tracked.seed, style, found.rigour, tracked.path, any_plan=True)
                    reroutes.learn(outcome)
                    found.take(outcome, optimal=False)
        return found.solved

    def _open_with_samples(self) -> None:
        run, lead, found = self._run, self.pool.lead, self.incumbents
        run.report("searching")
        for attempt in self._restarts.openings():
            outcome = lead.search(attempt)
            found.take(outcome, optimal=False)
            if not (found.solved or run.over):
                assert outcome.path is not None
                found.take(lead.refine(outcome.path, found.rigour, self._tuning.repair), optimal=False)
            if found.solved or run.over:
                return

    def resume(self, path: np.ndarray) -> None:
        """Start from a path that the plant may not follow: an earlier plan, or one made on the model."""
        self._run.report("refining")
        found = self.incumbents
        found.take(self.pool.lead.refine(path, found.rigour, self._tuning.fresh, detached=True))

    def improve(self, new_starts: bool = True) -> None:
        found, advances, since = self.incumbents, -1, (0.0, 0)
        while not self._run.over:
            if found.advances > advances:
                advances, since = found.advances, (found.effort, self._starts)
            if self._is_enough(found.effort - since[0], self._starts - since[1]):
                return
            unfinished = self._unfinished()
            if unfinished and ((4 if self._is_large else 2) * self._moving <= found.effort or not new_starts):
                self._move(unfinished[: ROUND // 2])
            elif (
                found.closest and not found.solved and self._starts >= 12 and 3 * self._moving <= found.effort
            ):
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

    def _is_enough(self, idle: float, starts: int) -> bool:
        """Given the effort and the starts since the last advance."""
        found, tuning, run = self.incumbents, self._tuning, self._run
        if not found.solved and not run.results.proof and run.options.time_limit is not None:
            return False
        if found.effort > tuning.most_effort:
            return True
        if not found.optima:
            if run.results.proof or found.solved:
                return starts >= 8 and (
                    found.effort > 0.1 if run.results.proof else idle > tuning.least_effort
                )
            return (idle > 5 * tuning.patience and starts >= 48) or (
                idle > tuning.patience and starts >= 1000
            )
        best = found.optima[0]
        only_one = best.finds >= max(0.65 * self._starts, 24)
        often_found = best.finds >= 4 and starts >= 32 and found.effort > tuning.least_effort
        stale = idle > max(tuning.patience, found.effort / 3) and starts >= 24 and best.depth > 0
        stale |= idle > max(3 * tuning.patience, found.effort / 2)
        return stale or (best.depth == 2 and (only_one or often_found))

    def _unfinished(self) -> list[Incumbent]:
        optima = self.incumbents.optima
        promising = optima[0].cost + self._tuning.promising * abs(optima[0].cost) if optima else 0
        return [each for each in optima if each.depth < (2 if each.cost <= promising else 1)]

    @property
    def _threaded(self) -> bool:
        return self._is_large or self.incumbents.effort - self._moving > WORTH_A_THREAD * self._starts > 0

    @property
    def _allowance(self) -> float:
        return max(0.03, self.incumbents.effort / 5)

    def _start_anew(self) -> None:
        found, arm = self.incumbents, self._next_arm()
        count = ROUND // 2 if found.effort > HEAVY * (self._starts + 1) else ROUND
        before = found.effort
        if arm is self._routed:
            self._run.report("routing")
            drawn = [self._reroutes.draw(found.rigour, self._allowance / 2) for _ in range(count)]
            jobs = [job for job in drawn if job]
            found.effort += self._reroutes.spent()
        else:
            self._run.report("searching")
            jobs = [self._restarts.draw(found.solved, found.rigour) for _ in range(count)]
        for outcome in self.pool.run(jobs, self._threaded):
            found.take(outcome)
            if outcome.optimum and outcome.optimum.feasible:
                arm.cost = min(arm.cost, outcome.optimum.cost)
            if outcome.seed:
                self._reroutes.learn(outcome)
        self._starts += count
        arm.starts += count
        arm.effort += found.effort - before

    def _next_arm(self) -> Arm:
        """Effort is shared out by how near each kind of start has come to the best."""
        reroutes, arms = self._reroutes, (self._routed, self._sampled)
        if not (reroutes.has_choices or (self._routed.is_needed and reroutes.applies)):
            return self._sampled
        best = min(arm.cost for arm in arms)

        def share(arm: Arm) -> float:
            if arm.cost <= best + self._tuning.same_cost * abs(best):
                return 1.0
            return 0.3 if arm.cost <= best + self._tuning.promising * abs(best) else 0.1

        return min(arms, key=lambda arm: arm.effort / share(arm))

    def _move(self, chosen: list[Incumbent]) -> None:
        self._run.report("refining")
        found, move = self.incumbents, partial(Worker.improve, effort=self._allowance)
        jobs = [
            partial(move, optimum=each.optimum, key=self._restarts.key(), thorough=each.depth > 0)
            for each in chosen
        ]
        for incumbent, outcome in zip(chosen, self.pool.run(jobs, self._threaded)):
            self._moving += outcome.effort
            found.effort += outcome.effort
            if outcome.optimum and incumbent in found.optima:
                incumbent.depth += outcome.exhausted
                if outcome.optimum is not incumbent.optimum:
                    found.admit(Incumbent(outcome.optimum, incumbent.depth, incumbent.finds), incumbent)

    def _move_closest(self) -> None:
        closest, self.incumbents.closest = self.incumbents.closest, None
        assert closest
        outcome = self.pool.lead.improve(closest, self._restarts.key(), self._allowance, thorough=False)
        self._moving += outcome.effort
        self.incumbents.take(outcome)
