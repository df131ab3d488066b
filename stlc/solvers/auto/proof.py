"""Proof that no plan exists, from what is settled already: the start, the history, time and signals."""

import numpy as np

from stlc.codegen.emit import SERIES
from stlc.ir.expr import ZERO, Expr, kinds, walk
from stlc.ir.formula import Compare, Formula, normal_form, transform
from stlc.ir.judging import KNOWN, Judged
from stlc.ir.limits import tolerant
from stlc.ir.semantics import INF, Planned, Robustness
from stlc.ir.system import POINTWISE
from stlc.planning.model import Model
from stlc.planning.run import Run
from stlc.runtime.grid import Grid
from stlc.runtime.program import Program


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


def _program(model: Model) -> Program:
    problem, hopeful = model.problem, Hopeful(rolled=True)
    limits = [
        transform(normal_form(each.as_task()), _lenient) for each in problem.limits if not each.whole_plan
    ]
    outputs = [hopeful.lower(formula) for formula in [*(task.formula for task in problem.tasks), *limits]]
    return Program(SERIES, outputs, model.system.leaves, dict.fromkeys(model.given, 0.0))


def disproof(run: Run) -> str | None:
    """Why a task or limit must fail, where that follows without a search."""
    instance, problem, model = run.instance, run.problem, run.instance.model
    claims = [(f"`{task.name}`", max(task.margin, 0)) for task in problem.tasks]
    claims += [(f"the limit `{each.text}`", -1e-9) for each in problem.limits if not each.whole_plan]
    if not claims:
        return None
    trace = instance.known.copy()
    trace[: model.state_count, instance.start + 1 :] = trace[model.input_columns, instance.start :] = np.nan
    binding = model.derived(_program).bind(Grid.of(problem), trace)
    binding.scalars[:] = instance.scalars[: len(model.given)]
    given = "history" if instance.start else "start"
    for (name, needed), (best, *_) in zip(claims, binding.run()):
        if best == -np.inf:
            return f"no plan can meet {name}, given the {given} and the horizon"
        if best < needed:
            return f"no plan can meet {name}: the {given} leaves it a robustness of at most {best:.3g}"
    return None
