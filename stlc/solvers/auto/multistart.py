"""Multistart: which job to run next, and when to stop. New starts take turns with moves on the best optima."""

from functools import partial

import numpy as np

from stlc.planning.run import Run
from stlc.solvers.auto.incumbents import Incumbent, Incumbents
from stlc.solvers.auto.options import Tuning
from stlc.solvers.auto.pool import Pool, Worker
from stlc.solvers.auto.proof import disproof
from stlc.solvers.auto.restarts import Restarts

ROUND = 4  # jobs planned at once; fixed, so that the thread count does not change the plan
WORTH_A_THREAD = 5e-3  # of effort in a job


class Multistart:
    def __init__(self, run: Run, tuning: Tuning) -> None:
        self._run, self._tuning, self.pool = run, tuning, Pool(run, tuning)
        self.incumbents, self._restarts = Incumbents(run, self.pool.lead), Restarts(run, self.pool.lead)
        self._starts = 0
        self._moving = 0.0  # the part of the effort that went into moves

    def first_plan(self) -> None:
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
        run.offer_rest()
        run.results.proof = None if found.solved else disproof(run)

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
            if unfinished and (2 * self._moving <= found.effort or not new_starts):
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
        return stale or (best.depth == 2 and (only_one or often_found))

    def _unfinished(self) -> list[Incumbent]:
        optima = self.incumbents.optima
        promising = optima[0].cost + self._tuning.promising * abs(optima[0].cost) if optima else 0
        return [each for each in optima if each.depth < (2 if each.cost <= promising else 1)]

    @property
    def _threaded(self) -> bool:
        return self.incumbents.effort - self._moving > WORTH_A_THREAD * self._starts > 0

    @property
    def _allowance(self) -> float:
        return max(0.03, self.incumbents.effort / 5)

    def _start_anew(self) -> None:
        self._run.report("searching")
        found = self.incumbents
        jobs = [self._restarts.draw(found.solved, found.rigour) for _ in range(ROUND)]
        for outcome in self.pool.run(jobs, self._threaded):
            self._starts += 1
            found.take(outcome)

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
