"""What the jobs have found so far. Each better plan goes from here to the confirmation."""

from dataclasses import dataclass

import numpy as np

from stlc.planning.plan import Plan
from stlc.planning.run import Run
from stlc.planning.scales import scales_of
from stlc.solvers.auto.crew import Outcome, Worker
from stlc.solvers.auto.refine import FRESH, Local

SAME = 2e-3  # costs this close are taken for one optimum
KEPT = 40


@dataclass(eq=False)
class Candidate:
    local: Local
    depth: int = 0  # 0 as refined, 1 after the plain moves, 2 after all of them
    finds: float = 1  # the evidence of the routes that led here


class Findings:
    def __init__(self, run: Run, worker: Worker) -> None:
        self.run, self._worker = run, worker
        self.optima: list[Candidate] = []  # feasible, and cheapest first
        self.closest: Local | None = None  # the least violating of the rest, until moves are tried on it
        self.fine = False  # a plan has failed between samples, so the fine grid counts from now on
        self.advances = 0  # how often the best has got clearly better
        self.effort = 0.0
        self._least_violation = self._least_cost = np.inf

    @property
    def solved(self) -> bool:
        return bool(self.optima or (self.run.best and self.run.best.confirmed))

    def take(self, outcome: Outcome, optimal: bool = True) -> None:
        """A repair only reaches feasibility, and is not `optimal`."""
        local = outcome.local
        self.effort += outcome.effort
        self.run.rollouts += outcome.rollouts
        met = outcome.shortfall == 0
        if outcome.trace is not None and not self.optima and (met or (optimal and not self.solved)):
            self._offer(outcome.trace[self.run.confirmer.stepper.input_rows].T, met)
        if not local:
            return
        if local.feasible and optimal:
            self.admit(Candidate(local, finds=outcome.evidence))
        elif not self.optima or local.violation < 1e-6:
            self._offer(local.inputs, local.feasible)
            if not local.feasible and not self.optima and local.violation < 0.9 * self._least_violation:
                self.closest, self._least_violation = local, local.violation
                self.advances += 1

    def admit(self, new: Candidate) -> None:
        if self.fine and not new.local.fine:
            self.take(self._worker.settle(new.local, True, FRESH))
            return
        cost, best = new.local.cost, self.optima[0].local.cost if self.optima else np.inf
        if cost < best:
            if not self._stands(new.local):
                if self.fine and not new.local.fine:
                    self.admit(new)
                return
            self.advances += cost < self._least_cost - SAME * abs(cost)
            self._least_cost = min(cost, self._least_cost)
        for twin in self.optima:
            if abs(twin.local.cost - cost) <= SAME * max(abs(cost), 1e-3 * scales_of(self.run).cost):
                twin.finds, twin.depth = twin.finds + new.finds, max(twin.depth, new.depth)
                twin.local = min(twin.local, new.local, key=lambda local: local.cost)
                return
        self.optima = sorted([*self.optima, new], key=lambda each: each.local.cost)[:KEPT]

    def replace(self, old: Candidate, local: Local, depth: int) -> None:
        """What moves made of a candidate takes its place, unless it is the same or fails the confirmation."""
        old.depth = depth
        if local is old.local:
            return
        if local.cost >= self.optima[0].local.cost or self._stands(local) or self.fine > local.fine:
            self.optima = [each for each in self.optima if each is not old]
            self.admit(Candidate(local, depth, old.finds))

    def _stands(self, local: Local) -> bool:
        """Whether it is confirmed, or fails only by what a history has spoilt."""
        plan = self._offer(local.inputs, True)
        spoilt = self.run.start and plan.finite and not plan.drifting and self.fine == local.fine
        return plan.confirmed or bool(spoilt)

    def _offer(self, inputs: np.ndarray, expected: bool) -> Plan:
        """A plan that was `expected` to hold, and fails between samples, brings in the fine grid."""
        run, before = self.run, self.run.best
        plan = run.offer(inputs)
        slipped = run.confirmer.between_samples and (plan.slipped or plan.broken_limits)
        if expected and slipped and not self.fine:
            earlier, self.optima = self.optima[:2], []
            self.fine, self.closest = True, None
            self._least_violation = self._least_cost = np.inf
            for candidate in earlier:
                self.admit(candidate)
        elif plan.confirmed and before and not self.optima:
            self.advances += plan.objective < before.objective - SAME * abs(plan.objective)
        return plan
