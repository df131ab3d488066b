"""How far inside its tasks and limits a plan keeps, so that the real system meets them too."""

from dataclasses import replace

import numpy as np

from stlc.ir.clauses import number_of
from stlc.ir.expr import Expr, evaluate, kinds, variables
from stlc.ir.formula import Compare, Formula, comparisons, normal_form, transform
from stlc.ir.problem import Limit, Problem, Variable
from stlc.ir.requirements import Invariant, Requirement
from stlc.planning.instance import Instance
from stlc.planning.plan import Plan

LEAST = 3e-4  # of a requirement's size
SAFETY = 1.5  # times what an episode lost against its plan
FADING = 0.3  # of the room, after an episode that did not need it


class Room:
    """`amounts` has an entry for each task, each limit, and the `time_to`s together, in their own units."""

    def __init__(self, instance: Instance) -> None:
        self._problem = problem = instance.problem
        self._tasks, self._limits = len(problem.tasks), len(problem.limits)
        self._least = LEAST * _sizes(instance)
        self.amounts = self._least.copy()
        self._tightened: dict[int, tuple[Limit, ...]] = {}

    def around(self, problem: Problem, share: np.ndarray | float) -> Problem:
        """A corrected mission that asks for a share of each amount."""
        amounts, first = (self.amounts * share).tolist(), len(problem.param_values)
        if first not in self._tightened:
            leaves = variables("param", first + self._limits)[first:]
            self._tightened[first] = tuple(map(self._tighter, problem.limits, leaves))
        return replace(
            problem,
            tasks=tuple(
                replace(task, margin=task.margin + more) for task, more in zip(problem.tasks, amounts)
            ),
            limits=self._tightened[first],
            margin=problem.margin + amounts[-1],
            params=(*problem.params, Variable("room", (self._limits,), first)),
            param_values=(*problem.param_values, *amounts[self._tasks : -1]),
        )

    def _tighter(self, limit: Limit, room: Expr) -> Limit:
        """Limits on the inputs stay as they are, since the policy keeps them. No bound passes the start."""
        problem = self._problem

        def rule(part: Formula) -> Formula:
            if not isinstance(part, Compare) or part.relation in ("==", "!="):
                return part
            reads = kinds(part.value)
            if not (limit.whole_plan or "state" in reads):
                return part
            own = room
            if reads <= {"state", "param"}:
                (at_start,) = evaluate([part.value], problem.bindings | dict(zip(problem.x, problem.initial)))
                own = room.at_most(float(at_start) / 2) if at_start >= 0 else room
            return replace(part, right=part.right + (own if part.relation[0] == ">" else -own))

        return replace(limit, formula=transform(normal_form(limit.formula), rule))

    def to_blame(self, attempt: Plan) -> np.ndarray:
        """A mask of the amounts that may have kept a search from a plan."""
        tasks = [task.name in attempt.unmet for task in self._problem.tasks]
        limits = [index in attempt.broken_limits for index in range(self._limits)]
        blamed = np.array([*tasks, *limits, not attempt.arrives])
        return blamed if blamed.any() else ~blamed

    def learn(self, planned: Plan, real: Plan) -> None:
        lost = [planned.tasks[name] - value for name, value in real.tasks.items()]
        for index, amount in enumerate(self.amounts[self._tasks : -1]):
            lost.append(amount + real.excess if index in real.broken_limits else amount / 2)
        lost.append(max(lost[: self._tasks], default=0) + self.amounts[-1] * (not real.arrives))
        wanted = SAFETY * np.nan_to_num(lost, posinf=0, neginf=0)
        self.amounts = np.max([wanted, FADING * self.amounts, self._least], axis=0)


def _sizes(instance: Instance) -> np.ndarray:
    """Of the smallest comparison of each."""
    problem, requirements, table = instance.problem, instance.model.requirements, instance.model.clauses
    sizes = np.full(len(problem.tasks) + len(problem.limits) + 1, np.inf)
    clauses: list[tuple[Invariant | Requirement, tuple[int, ...]]]
    clauses = [(each, each.clauses) for each in requirements.invariants]
    clauses += [(each, tuple(map(number_of, comparisons(each.tree)))) for each in requirements.trees]
    for each, numbers in clauses:
        if each.kind != "level":
            offset = 0 if each.kind == "task" else len(problem.tasks)
            place = -1 if each.kind == "arrival" else offset + each.index
            weight = instance.scales.weights[table.first_faces[list(numbers)]].max(initial=1e-300)
            sizes[place] = min(sizes[place], 1 / weight)
    return np.where(sizes < 1e290, sizes, 0)
