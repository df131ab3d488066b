"""Why there is no plan: the fewest tasks and limits that conflict, and how far each would have to give.

Each question is a small mission of its own, which `auto` solves briefly. Whatever is said to be possible
has a confirmed plan behind it. That some requirements conflict is only a search's finding.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

from stlc._util.conflicts import minimal_conflict
from stlc.ir.expr import ZERO, Expr, node
from stlc.ir.formula import And, Compare, Formula, Or, normal_form
from stlc.ir.problem import Limit, Task
from stlc.planning.instance import Instance
from stlc.planning.model import Model
from stlc.planning.plan import Plan
from stlc.planning.run import Run
from stlc.solvers.auto.options import Tuning

TEST, MEASURE = 0.15, 0.3  # the most effort for a search: for any plan, and for how near a plan can come
BUILDING = 2e-5  # the effort of setting a mission up, for each face at each step
MOST_EFFORT = 12.0  # for all of them
MOST_MEASURED = 5  # members of a conflict
SAME = 0.02  # amounts that differ by a smaller share are one

Requirement = Task | Limit
Some = tuple[Requirement, ...]


def conflicts(run: Run, tuning: Tuning, solve: Callable[[Run], None]) -> list[str]:
    """Sentences for a run that has no plan. There are none unless a conflict is found in time."""
    plan, problem = run.results.best or run.offer_rest(), run.problem
    if not plan.finite or run.instance.plant or len(problem.formulas) < 2:
        return []
    search, reasons = _Search(run, tuning, solve), []
    try:
        conflict = search.conflict(plan)
        if conflict:
            reasons.append(_conflict_text(conflict))
            reasons += search.remedies(conflict)
    except _OutOfTime:
        pass
    except _NoConflict:
        return []
    return reasons


class _OutOfTime(Exception):
    """Or out of effort."""


class _NoConflict(Exception):
    """A longer search has met what a short one could not, so the short ones are not to be trusted."""


class _Search:
    def __init__(self, run: Run, tuning: Tuning, solve: Callable[[Run], None]) -> None:
        self._run, self._tuning, self._solve = run, tuning, solve
        self.everything: Some = (*run.problem.tasks, *run.problem.limits)
        self._met: list[set[Requirement]] = [set()]  # each by one plan
        self._effort = 0.0
        self._building = BUILDING * run.instance.model.clauses.faces * run.problem.steps

    def conflict(self, attempt: Plan) -> Some:
        """What the best attempt leaves unmet is suspected first, and then the limits."""
        met = self._met_by(attempt)
        if len(met) == len(self.everything):  # it fails in some other way
            return ()
        self._met.append(met)
        suspects = sorted(self.everything, key=lambda each: (each in met, isinstance(each, Task)))
        found = minimal_conflict(self._can_meet, tuple(suspects))
        return tuple(each for each in self.everything if each in found)

    def remedies(self, conflict: Some) -> Iterable[str]:
        """For each member: what is enough for the conflict, and what for the whole mission. Limits first."""
        for member in sorted(conflict, key=lambda each: isinstance(each, Task))[:MOST_MEASURED]:
            within = self._give(member, conflict)
            if within is None:
                continue
            text = f"{_name(member)} would have to give by {within:.3g}"
            if len(conflict) == len(self.everything):
                yield text
                continue
            whole = self._give(member, self.everything)
            if whole is None:
                yield f"{text}, and more would still have to give for the whole mission"
            elif whole > (1 + SAME) * within:
                yield f"{text}, or by {whole:.3g} for the whole mission to be met"
            else:
                yield f"{_name(member)} would have to give by {whole:.3g}, and the whole mission is then met"

    def _can_meet(self, some: Some) -> bool:
        if not any(met.issuperset(some) for met in self._met):
            self._plan(some, ZERO, TEST, first=True)
        return any(met.issuperset(some) for met in self._met)

    def _give(self, member: Requirement, among: Some) -> float | None:
        """The least by which it falls short, in its own units, in a plan that meets the others."""
        robustness = _robustness(member)
        if robustness is None:
            return None
        margin = max(member.margin, 0) if isinstance(member, Task) else 0.0
        others = tuple(each for each in among if each is not member)
        plan = self._plan(others, -robustness, MEASURE, first=False)
        if any(met.issuperset(among) for met in self._met):
            raise _NoConflict
        if plan is None or plan.cost is None or plan.cost + margin <= 0:  # it may fail between samples alone
            return None
        return plan.cost + margin

    def _plan(self, some: Some, cost: Expr, effort: float, first: bool) -> Plan | None:
        """A confirmed plan for just these requirements."""
        run, instance = self._run, self._run.instance
        self._effort += effort + self._building
        if run.over or run.has_plan or self._effort > MOST_EFFORT:
            raise _NoConflict if run.has_plan else _OutOfTime
        problem = replace(
            run.problem,
            tasks=tuple(each for each in run.problem.tasks if each in some),
            limits=tuple(each for each in run.problem.limits if each in some),
            cost=cost,
            noise=(0.0,) * len(run.problem.noise),
            ranges={},
        )
        part = run.briefly(Instance(Model(problem), problem, instance.forecast, instance.history))
        tuning = replace(self._tuning, most_effort=effort, least_effort=0.05, patience=effort / 2)
        part.options = replace(part.options, first=first, tuning=tuning)
        self._solve(part)
        plan = part.results.best
        if plan is None or not plan.confirmed:
            if run.over:
                raise _OutOfTime
            return None
        self._met += [set(some), self._met_by(run.offer(plan.inputs))]
        return plan

    def _met_by(self, plan: Plan) -> set[Requirement]:
        problem = self._run.problem
        if not plan.finite or plan.inaccurate:
            return set()
        tasks = {task for task in problem.tasks if task.name not in plan.unmet}
        return tasks | {each for index, each in enumerate(problem.limits) if index not in plan.broken_limits}


def _robustness(requirement: Requirement) -> Expr | None:
    """As a cost may read it."""
    if isinstance(requirement, Task):
        return node("rho", data=requirement.formula)
    if not requirement.whole_plan:
        return node("rho", data=requirement.as_task())
    return _of_whole_plan(normal_form(requirement.formula))


def _of_whole_plan(formula: Formula) -> Expr | None:
    if isinstance(formula, Compare):
        return formula.value
    if not isinstance(formula, And | Or):
        return None
    parts = [_of_whole_plan(part) for part in formula.parts]
    result, *others = parts
    for other in others:
        result = result and other and result.apply("min" if isinstance(formula, And) else "max", other)
    return result


def _name(requirement: Requirement) -> str:
    return f"`{requirement.name}`" if isinstance(requirement, Task) else f"the limit `{requirement.text}`"


def _conflict_text(conflict: Some) -> str:
    *others, last = map(_name, conflict)
    if not others:
        return f"no plan was found that meets {last}, even with no other task or limit"
    return f"{', '.join(others)} and {last} conflict: no plan was found that meets them together"
