"""Which job to run next, and when to stop: new routes take turns with moves on the best ones."""

from functools import partial

import numpy as np

from stlc.planning.run import Run
from stlc.solvers.auto.crew import Crew, Worker
from stlc.solvers.auto.findings import Candidate, Findings
from stlc.solvers.auto.proof import disproof
from stlc.solvers.auto.refine import POLISH, REPAIR
from stlc.solvers.auto.tactics import Tactics

ROUND = 4  # jobs planned at once; fixed, so that the thread count does not change the plan
LEAST_EFFORT, PATIENCE, MOST_EFFORT = 1.0, 3.0, 36.0  # a unit takes about half a second on one core
WORTH_A_THREAD = 3e-3  # of effort in a route
PROMISING = 0.04  # optima within this share of the best get every move


class Campaign:
    def __init__(self, run: Run) -> None:
        self.run, self.crew = run, Crew(run)
        self.tactics, self.found = Tactics(run, self.crew.lead.searcher.search), Findings(run, self.crew.lead)
        self.routes = 0
        self.moving = 0.0  # the part of the effort that went into moves

    def first_plan(self) -> None:
        run, lead, found = self.run, self.crew.lead, self.found
        run.report("searching")
        for group in self.tactics.openings():
            outcomes = []
            for attempt in group:
                outcomes.append(lead.search(attempt))
                found.take(outcomes[-1], optimal=False)
                if found.solved or run.over:
                    return
            if outcomes:
                closest = min(outcomes, key=lambda outcome: outcome.shortfall).trace
                assert closest is not None
                found.take(lead.refine(closest, found.fine, REPAIR), optimal=False)
            if found.solved or run.over:
                return
        run.offer_rest()
        run.proof = None if found.solved else disproof(run)

    def resume(self, trace: np.ndarray) -> None:
        """Start from a path that the plant may not follow: an earlier plan, or one made on the model."""
        self.run.report("refining")
        self.found.take(self.crew.lead.refine(trace, self.found.fine, detached=True))

    def improve(self, new_routes: bool = True) -> None:
        found, advances, since = self.found, -1, (0.0, 0)
        while not self.run.over:
            if found.advances > advances:
                advances, since = found.advances, (found.effort, self.routes)
            if self._enough(found.effort - since[0], self.routes - since[1]):
                return
            unfinished = self._unfinished()
            if unfinished and (2 * self.moving <= found.effort or not new_routes):
                self._move(unfinished[: ROUND // 2])
            elif found.closest and not found.solved and self.routes >= 12 and 3 * self.moving <= found.effort:
                self._move_closest()
            elif new_routes:
                self._search()
            else:
                return

    def polish(self) -> None:
        found = self.found
        if found.optima and not self.run.over:
            self.run.report("polishing")
            found.take(self.crew.lead.settle(found.optima[0].local, found.fine, POLISH))
            self.run.offer_rest()

    def _enough(self, idle: float, routes: int) -> bool:
        """Given the effort and the routes since the last advance."""
        found = self.found
        if found.effort > MOST_EFFORT:
            return True
        if not found.optima:
            if self.run.proof or found.solved:
                return routes >= 8 and (found.effort > 0.2 if self.run.proof else idle > LEAST_EFFORT)
            return (idle > 5 * PATIENCE and routes >= 48) or (idle > PATIENCE and routes >= 1000)
        best = found.optima[0]
        only_one = best.finds >= max(0.65 * self.routes, 24)
        often_found = best.finds >= 4 and routes >= 32 and found.effort > LEAST_EFFORT
        stale = idle > max(PATIENCE, found.effort / 3) and routes >= 24 and best.depth > 0
        return stale or (best.depth == 2 and (only_one or often_found))

    def _unfinished(self) -> list[Candidate]:
        optima = self.found.optima
        promising = optima[0].local.cost + PROMISING * abs(optima[0].local.cost) if optima else 0
        return [each for each in optima if each.depth < (2 if each.local.cost <= promising else 1)]

    @property
    def _threaded(self) -> bool:
        return self.found.effort - self.moving > WORTH_A_THREAD * self.routes > 0

    @property
    def _allowance(self) -> float:
        return max(0.05, self.found.effort / 5)

    def _search(self) -> None:
        self.run.report("searching")
        jobs = [self.tactics.route(self.found.solved, self.found.fine) for _ in range(ROUND)]
        for outcome in self.crew.do(jobs, self.found.fine, self._threaded):
            self.routes += 1
            self.found.take(outcome)

    def _move(self, chosen: list[Candidate]) -> None:
        self.run.report("refining")
        found, move = self.found, partial(Worker.improve, effort=self._allowance)
        jobs = [partial(move, local=c.local, key=self.tactics.key(), thorough=c.depth > 0) for c in chosen]
        for candidate, outcome in zip(chosen, self.crew.do(jobs, found.fine, self._threaded)):
            self.moving, found.effort = self.moving + outcome.effort, found.effort + outcome.effort
            if outcome.local and candidate in found.optima:
                found.replace(candidate, outcome.local, candidate.depth + outcome.exhausted)

    def _move_closest(self) -> None:
        closest, self.found.closest = self.found.closest, None
        assert closest
        outcome = self.crew.lead.improve(closest, self.tactics.key(), self._allowance, thorough=False)
        self.moving += outcome.effort
        self.found.take(outcome)
