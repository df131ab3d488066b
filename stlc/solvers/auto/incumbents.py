"""The best optima so far. Each better one goes from here to the confirmation."""

import math
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from stlc.ir.clauses import number_of
from stlc.ir.formula import comparisons
from stlc.planning.plan import Plan
from stlc.planning.run import Run
from stlc.solvers.auto.following.follower import Followed
from stlc.solvers.auto.ilqr.active_set import Rigour
from stlc.solvers.auto.ilqr.refine import Optimum
from stlc.solvers.auto.options import Schedule
from stlc.solvers.auto.pool import Outcome, Worker

KEPT = 40
REPAIRS = 6  # of one optimum that slips between samples
LEAST_PAD, PAD_FACTOR = 1e-6, 1.3  # a pad grows by this many times the slip
MISSED_DIP = 0.01  # a slip this deep, in sizes, is no matter of interpolation


class Moves(IntEnum):
    """Which have run out on an optimum."""

    NONE, PLAIN, ALL = range(3)


@dataclass(eq=False)
class Incumbent:
    optimum: Optimum
    tried: Moves = Moves.NONE
    finds: float = 1  # the evidence of the starts that led here
    followed: Followed | None = None  # its route, until retiming is done with it

    @property
    def cost(self) -> float:
        return self.optimum.cost


class Incumbents:
    def __init__(self, run: Run, worker: Worker) -> None:
        self._run, self._worker, self._tuning = run, worker, worker.tuning
        self.optima: list[Incumbent] = []  # feasible, and cheapest first
        self.closest: Optimum | None = None  # the least violating of the rest, until moves are tried on it
        self.rigour = Rigour()  # for new starts
        self.advances = 0  # how often the best has got clearly better
        self.effort = 0.0
        self._least_violation = self._least_cost = np.inf

    @property
    def solved(self) -> bool:
        best = self._run.results.best
        return bool(self.optima or (best and best.confirmed))

    def take(self, outcome: Outcome, optimal: bool = True) -> None:
        """A repair only reaches feasibility, and is not `optimal`."""
        optimum = outcome.optimum
        self.effort += outcome.effort
        self._run.results.rollouts += outcome.rollouts
        if outcome.path is not None and not self.optima:
            is_met = outcome.shortfall == 0
            if is_met or (optimal and not self.solved):
                self._offer(outcome.path, expected=is_met)
        if optimum:
            self._take_optimum(optimum, outcome, optimal)

    def take_track(self, outcome: Outcome) -> Plan:
        """A path that tracks a route may be a plan as it is."""
        assert outcome.path is not None
        self.effort += outcome.effort
        return self._offer(outcome.path, expected=True)

    def _take_optimum(self, optimum: Optimum, outcome: Outcome, optimal: bool) -> None:
        if optimum.feasible and optimal:
            self.admit(Incumbent(optimum, finds=outcome.evidence, followed=outcome.followed))
        elif optimum.feasible:
            self._confirmed(optimum, self._tuning.repair)
        elif not self.optima or optimum.violation < 1e-6:
            self._offer(optimum.path, expected=False)
            if not self.optima and optimum.violation < 0.9 * self._least_violation:
                self.closest, self._least_violation = optimum, optimum.violation
                self.advances += 1

    def admit(self, new: Incumbent, old: Incumbent | None = None) -> None:
        """Add an optimum, in place of the `old` one that it came from. The best must be confirmed."""
        if not self.optima or new.cost < self.optima[0].cost:
            optimum = self._confirmed(new.optimum, self._tuning.move)
            replaces_best = bool(self.optima) and old is self.optima[0]
            if optimum is None or (replaces_best and optimum.cost >= self.optima[0].cost):
                return
            new.optimum = optimum
            self.advances += new.cost < self._least_cost - self._tuning.same_cost * abs(new.cost)
            self._least_cost = min(new.cost, self._least_cost)
        self.optima = [each for each in self.optima if each is not old]
        apart = self._tuning.same_cost * max(abs(new.cost), 1e-3 * self._run.instance.scales.cost)
        for twin in self.optima:
            if abs(twin.cost - new.cost) <= apart:
                twin.finds += new.finds
                twin.tried = max(twin.tried, new.tried)
                twin.optimum = min(twin.optimum, new.optimum, key=lambda optimum: optimum.cost)
                return
        self.optima = sorted([*self.optima, new], key=lambda each: each.cost)[:KEPT]

    def _confirmed(self, optimum: Optimum, schedule: Schedule) -> Optimum | None:
        """The optimum if it stands, or else what it becomes with more room where it slips between samples."""
        for _ in range(REPAIRS):
            plan = self._offer(optimum.path, expected=True)
            if plan.confirmed or self._is_spoilt_by_history(plan):
                return optimum
            if not plan.slips or self._run.over:
                return None
            outcome = self._worker.settle(optimum, self._stricter(optimum.rigour, plan), schedule)
            self.effort += outcome.effort
            if not (outcome.optimum and outcome.optimum.feasible):
                return None
            optimum = outcome.optimum
            if self.optima and optimum.cost > self.optima[0].cost:
                return optimum
        return None

    def _is_spoilt_by_history(self, plan: Plan) -> bool:
        instance = self._run.instance
        later = any(slip.time > instance.start * instance.problem.dt for slip in plan.slips)
        return bool(instance.start) and plan.finite and not plan.inaccurate and not later

    def _stricter(self, rigour: Rigour, plan: Plan) -> Rigour:
        if not rigour.between:
            return self.rigour
        if rigour.parts == 1 and any(slip.value < -MISSED_DIP for slip in plan.slips):
            self.rigour = replace(self.rigour, parts=4)
            return replace(rigour, parts=4)
        pads, depths = dict(rigour.pads), dict[int, float]()
        for slip in plan.slips:
            if math.isnan(slip.value):
                trees = self._run.instance.model.requirements.trees
                own = [each.tree for each in trees if (each.kind, each.index) == (slip.kind, slip.index)]
                depths |= {
                    number_of(leaf): 1e-4 + 3 * pads.get(number_of(leaf), 0) for leaf in comparisons(*own)
                }
            else:
                depths[slip.clause] = max(depths.get(slip.clause, 0), min(-slip.value, 1))
        for clause, depth in depths.items():
            pads[clause] = pads.get(clause, 0) * PAD_FACTOR + depth * PAD_FACTOR + LEAST_PAD
        return replace(rigour, pads=tuple(pads.items()))

    def _offer(self, path: np.ndarray, expected: bool) -> Plan:
        """Once a plan that was `expected` to hold slips between samples, all new starts heed those times."""
        run, before = self._run, self._run.results.best
        plan = run.offer(path[run.instance.mesh.first, run.instance.model.input_columns])
        if expected and plan.slips and not self.rigour.between:
            self.rigour = replace(self.rigour, between=True)
            self.closest, self._least_violation = None, np.inf
            self.optima = self.optima[:1]  # the others were never confirmed
        elif plan.confirmed and before and not self.optima:
            self.advances += plan.objective < before.objective - self._tuning.same_cost * abs(plan.objective)
        return plan
