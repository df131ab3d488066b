"""Proof that no plan exists, from what is settled already: the start, the history, time and signals."""

import numpy as np

from stlc.codegen.emit import SERIES
from stlc.errors import MissionError
from stlc.ir.expr import ZERO, Expr, kinds, walk
from stlc.ir.formula import (
    TRUE,
    Compare,
    Eventually,
    Formula,
    Temporal,
    Until,
    children,
    comparisons,
    normal_form,
    subformulas,
    transform,
    with_children,
)
from stlc.ir.judging import KNOWN, Judged
from stlc.ir.limits import tolerant
from stlc.ir.problem import Problem, Task
from stlc.ir.semantics import INF, Planned, Robustness
from stlc.ir.system import POINTWISE
from stlc.planning.instance import Instance
from stlc.planning.model import Model
from stlc.planning.run import Run
from stlc.runtime.grid import Grid
from stlc.runtime.program import Program
from stlc.solvers.baselines.instants import DECIDED, Instants


class Hopeful(Planned):
    """The most robustness that any plan could have: whatever is still open, a NaN, goes its way."""

    def compare(self, formula: Compare) -> Expr:
        if not kinds(formula.value) <= POINTWISE:
            return INF
        if kinds(formula.value) <= KNOWN:
            return Judged().compare(formula)
        value = Robustness.compare(self, formula)
        # A branch can hide an open value, so ask of each variable itself.
        for read in walk([value], lambda expr: expr.op == "prev"):
            if kinds(read) & {"state", "input"} and read.op in ("var", "prev"):
                value = value + (read - read)
        return value.below(INF, value, INF)

    def exact(self, body: Formula) -> Expr:
        return self.value(body).below(0, -INF, INF)


def _lenient(part: Formula) -> Formula:
    """A limit's comparison as it is judged. One with zero keeps only the proof's own allowance."""
    if isinstance(part, Compare) and (part.relation == "==" or ZERO not in (part.left, part.right)):
        return tolerant(part)
    return part


def _claims(problem: Problem) -> list[Formula]:
    limits = [
        transform(normal_form(each.as_task()), _lenient) for each in problem.limits if not each.whole_plan
    ]
    return [*(task.formula for task in problem.tasks), *limits]


def _program(model: Model, granted: frozenset[Formula] = frozenset()) -> Program:
    """The most robustness of each task and limit, if the `granted` parts are taken to hold."""
    hopeful = Hopeful(rolled=True)
    outputs = [hopeful.lower(_granting(formula, granted)) for formula in _claims(model.problem)]
    return Program(SERIES, outputs, model.system.leaves, dict.fromkeys(model.given, 0.0))


def _granting(formula: Formula, granted: frozenset[Formula]) -> Formula:
    if not granted:
        return formula
    done: dict[Formula, Formula] = {}
    for part in subformulas(formula := normal_form(formula)):
        done[part] = TRUE if part in granted else with_children(part, [done[each] for each in children(part)])
    return done[formula]


def _between_samples(instance: Instance) -> frozenset[Formula]:
    """The windows that hold no sample, and the conditions of a goal that may hold only within a step."""
    problem, instants = instance.problem, Instants(instance, parts=1)
    parts = subformulas(*(normal_form(task.formula) for task in problem.tasks))
    goals = [children(part)[-1] for part in parts if isinstance(part, Eventually | Until)]
    guards = [part for part in comparisons(*goals) if kinds(part.value) <= DECIDED]
    return frozenset(
        [part for part in parts if isinstance(part, Temporal) and instants.has_no_sample(part.window)]
        + [part for part in guards if instants.switches_within_a_step(part.left - part.right)]
    )


def disproof(run: Run) -> str | None:
    """Why a task or limit must fail, where that follows without a search.

    It is an error if that is only because no sample falls at the right time.
    """
    instance, problem, model = run.instance, run.problem, run.instance.model
    claims = [(f"`{task.name}`", max(task.margin, 0)) for task in problem.tasks]
    claims += [(f"the limit `{each.text}`", -1e-9) for each in problem.limits if not each.whole_plan]
    if not claims:
        return None
    trace = instance.known.copy()
    trace[: model.state_count, instance.start + 1 :] = trace[model.input_columns, instance.start :] = np.nan

    def most(granted: frozenset[Formula]) -> list[float]:
        binding = model.derived(_program, granted).bind(Grid.of(problem), trace)
        binding.scalars[:] = instance.scalars[: len(model.given)]
        return [float(row[0]) for row in binding.run()]

    bounds = most(frozenset())
    failing = [place for place, (_, needed) in enumerate(claims) if bounds[place] < needed]
    if failing and problem.integrator != "discrete" and (granted := _between_samples(instance)):
        bounds = most(granted)
        if failing[0] < len(problem.tasks) and all(bounds[place] >= claims[place][1] for place in failing):
            raise _step_error(problem, problem.tasks[failing[0]])
    given = "history" if instance.start else "start"
    for (name, needed), best in zip(claims, bounds):
        if best == -np.inf:
            return f"no plan can meet {name}, given the {given} and the horizon"
        if best < needed:
            return f"no plan can meet {name}: the {given} leaves it a robustness of at most {best:.3g}"
    return None


def _step_error(problem: Problem, task: Task) -> MissionError:
    message = f"`{task.name}` asks for a time at which the step of {problem.dt:g} puts no sample"
    return problem.error("window", message, task.span, "choose a `step` that divides that time")
