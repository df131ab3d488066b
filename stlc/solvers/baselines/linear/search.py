"""Plans for a linear or piecewise-linear mission, by branch and bound.

1. Look for any solution. With none, relax the mission, and having none then is a proof.
2. Polish it. If it still slips between samples, the floors have risen, so look again.
3. Minimise the cost, with the tangents at each plan so far, until the best plan is near the bound.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from stlc.ir.formula import Temporal, subformulas
from stlc.planning.instance import Instance
from stlc.planning.plan import Plan
from stlc.solvers.baselines.instants import Instants
from stlc.solvers.baselines.linear.encoding import Encoding, Rigour
from stlc.solvers.baselines.linear.highs import Answer, Highs
from stlc.solvers.baselines.linear.polish import Polisher

NODES = 3000  # of branch and bound in a round
FIRST_PLAN_NODES = 30  # times as many, while there is no plan
EXACT_GAP = 1e-6  # between the best plan and the bound, at which the search ends
TANGENT_GAP = 0.01  # the same where the cost has squares
ROUNDS = 3  # of minimising, each with more tangents
REPAIRS = 12  # rounds more, for plans that slip between samples
FOR_POLISHING = 0.07  # the share of the time left that HiGHS does not get


@dataclass(frozen=True)
class Budget:
    """With no `seconds_left`, the seed alone decides the plan."""

    seed: int = 0
    nodes: int | None = NODES
    seconds_left: Callable[[], float] | None = None
    stop: Callable[[], bool] = lambda: False  # asked every few hundredths of a second


class BranchAndBound:
    """After `plans`, `answer` is HiGHS's last word on `encoding`, and `bound` is its bound on the cost."""

    encoding: Encoding

    def __init__(self, instance: Instance, confirm: Callable[[np.ndarray], Plan], budget: Budget) -> None:
        self._instance, self._confirm, self._budget = instance, confirm, budget
        self.best: Plan | None = None
        self.answer, self.bound = Answer("unfinished"), -math.inf
        self.unbounded = False

    def plans(self, proving: bool = True) -> Iterator[Plan]:
        """Each attempt. Unless `proving`, a mission that has no solution as it stands is not relaxed."""
        rigours: list[Rigour] = ["whole"]
        if self._instance.history:
            rigours.append("ahead")
        if proving:
            rigours.append("relaxed")
        for rigour in rigours:
            self.encoding = Encoding(self._instance, rigour)
            self.answer = self._ask(with_cost=False)
            if self.answer.status != "infeasible":
                break
        if self.answer.point is not None:
            yield from self._improved(self.answer.point)

    def _improved(self, point: np.ndarray) -> Iterator[Plan]:
        encoding, epigraph = self.encoding, self.encoding.epigraph
        polisher = Polisher(encoding, self._confirm, self._is_overdue)
        rounds, repairs, status = 0, 0, "optimal"
        incumbent = None
        while True:
            floors = encoding.floors.copy()
            plan, polished = polisher.polish(point)
            if self.best is None or plan.rank < self.best.rank:
                self.best, self.unbounded = plan, polisher.unbounded
                incumbent = polished if plan.confirmed else None
            yield plan
            epigraph.tangents += epigraph.touching(polished)
            can_repair = not plan.confirmed and not encoding.is_relaxed and (encoding.floors > floors).any()
            most_rounds = ROUNDS if epigraph.has_squares else int(epigraph.objective.any())
            if self._is_over() or self.unbounded or self.is_close:
                return
            if can_repair and repairs < REPAIRS:
                repairs += 1
            elif (
                rounds < most_rounds and status == "optimal"
            ):  # more tangents would not help one that ran out
                rounds += 1
            else:
                return
            answer = self._ask(with_cost=rounds > 0, start=incumbent)
            status = answer.status
            if rounds:
                self.bound = max(self.bound, answer.bound * epigraph.scale + epigraph.constant)
            if answer.point is None:
                return
            point = answer.point

    def _ask(self, with_cost: bool, start: np.ndarray | None = None) -> Answer:
        budget = self._budget
        gap = TANGENT_GAP / 4 if self.encoding.epigraph.has_squares else EXACT_GAP
        options: dict[str, float] = {"random_seed": budget.seed % 2**31, "mip_rel_gap": gap}
        if budget.nodes is not None:
            options["mip_max_nodes"] = budget.nodes * (1 if with_cost else FIRST_PLAN_NODES)
        if budget.seconds_left:
            options["time_limit"] = max((1 - FOR_POLISHING) * budget.seconds_left(), 1e-3)
        solver = Highs(self._is_overdue, **options)
        self.encoding.load(solver, with_cost)
        if start is not None:
            solver.start_from(start)
        return solver.solve()

    @property
    def proof(self) -> str | None:
        """Why no plan exists, if HiGHS has shown that."""
        encoding = self.encoding
        is_empty = self.best is None and self.answer.status == "infeasible" and encoding.is_relaxed
        if not (is_empty and encoding.bounded) or _has_event_between_samples(self._instance):
            return None
        finding = "no inputs meet every task, margin and limit"
        return f"{finding}: HiGHS proved that a relaxation of the mission has no solution"

    @property
    def is_close(self) -> bool:
        """Whether the best plan is as near to the bound as the search asks."""
        if not (self.best and self.best.confirmed):
            return False
        gap = TANGENT_GAP if self.encoding.epigraph.has_squares else EXACT_GAP
        return self.encoding.epigraph.whole and self.best.objective - self.bound <= gap * abs(
            self.best.objective
        )

    def _is_over(self) -> bool:
        budget = self._budget
        return budget.stop() or bool(budget.seconds_left and budget.seconds_left() <= 0)

    def _is_overdue(self) -> bool:
        """Polishing may run a little past the time, since without it there is no plan."""
        budget = self._budget
        return budget.stop() or bool(budget.seconds_left and budget.seconds_left() < -1)


def _has_event_between_samples(instance: Instance) -> bool:
    """A window that holds no sample, or a guard that switches within a step. Another step may then do."""
    if not instance.between_samples:
        return False
    instants, requirements = Instants(instance, parts=1), instance.model.requirements
    windows = [part.window for part in subformulas(*instance.problem.formulas) if isinstance(part, Temporal)]
    guards = [clause.faces[0].gap for clause in requirements.clauses if clause.template.is_decided]
    return any(map(instants.has_no_sample, windows)) or any(map(instants.switches_within_a_step, guards))
