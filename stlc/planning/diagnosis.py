"""Why the best attempt is not a solution: what falls short, by how much, and when."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stlc.ir.expr import TIME
from stlc.ir.formula import comparisons
from stlc.ir.judging import JUST_UNDER
from stlc.ir.problem import Problem, labels
from stlc.monitor.checking import Monitor
from stlc.monitor.results import CheckResult, TaskResult
from stlc.planning.instance import Instance
from stlc.planning.integrator import SHORTEST_SUBSTEP
from stlc.planning.plan import Plan

NOT_A_NUMBER = "is there a root of a negative, or x / 0?"
LONGEST_TEXT = 3  # comparisons of one clause that a message quotes


def shortfalls(instance: Instance, plan: Plan) -> Iterator[str]:
    problem = instance.problem
    if not plan.finite:
        yield _lost(instance, plan)
        return
    for index, task in enumerate(problem.tasks):
        value = plan.tasks[task.name]
        if task.name in plan.slipped:
            yield f"`{task.name}` fails between samples{_slip(instance, plan, 'task', index)}"
        elif task.name in plan.unmet:
            result = _check(instance, plan, replace(problem, tasks=(task,), limits=())).tasks[task.name]
            if value == -np.inf and result.verdict == "violated" and result.robustness > value:
                yield f"`{task.name}` is false, whatever the plan{_where(result)}"
            elif result.robustness > value + 1e-12 and value == -np.inf:
                yield f"`{task.name}` needs time past the horizon, or has a comparison that is not a number"
            elif value == -JUST_UNDER and not plan.margins[task.name]:
                yield f"`{task.name}` only ties in a strict comparison{_where(result)}"
            else:
                short = plan.margins[task.name] - value
                yield f"`{task.name}` is {short:.3g} short of its margin{_where(result)}"
    for index in plan.broken_limits:
        limit = problem.limits[index]
        if any((slip.kind, slip.index) == ("limit", index) for slip in plan.slips):
            yield f"the limit `{limit.text}` is broken between samples{_slip(instance, plan, 'limit', index)}"
        elif found := _check(instance, plan, replace(problem, tasks=(), limits=(limit,))).limits:
            place = "" if limit.whole_plan else _where(found)
            yield f"the limit `{limit.text}` is broken by {abs(found.robustness):.3g}{place}"
    yield from _curved_equalities(instance)
    if instance.between_samples and instance.start < problem.steps and _cannot_move(instance):
        yield f"other inputs give no finite number even for the first step: {_causes(instance)}"
    if plan.inaccurate:
        names = ", ".join(f"`{label}`" for label in plan.inaccurate)
        yield f"the dynamics of {names} could not be integrated to a ten-thousandth of their range"
    if not plan.arrives:
        yield "a `time_to` never arrives"


def text_of(instance: Instance, clause: int) -> str:
    """The comparisons that a clause came from, as the user wrote them."""
    texts = list(
        dict.fromkeys(part.text for part in comparisons(instance.model.requirements.sources[clause]))
    )
    return " or ".join(texts[:LONGEST_TEXT]) + (" or …" if len(texts) > LONGEST_TEXT else "")


def _curved_equalities(instance: Instance) -> Iterator[str]:
    """Inputs are held through a step, so only the dynamics can keep a state on a curved surface."""
    table = instance.model.clauses
    always = [number for each in instance.model.requirements.invariants for number in each.clauses]
    curved = [n for n in always if table.is_equality[n] and table.varies[n] and not table.is_affine[n]]
    if curved and instance.between_samples:
        yield (
            f"`{text_of(instance, curved[0])}` must hold between samples too, while the inputs are held: "
            "unless the dynamics keep it, allow a band around it, or write them with `next`"
        )


def _lost(instance: Instance, plan: Plan) -> str:
    broken = ~np.isfinite(np.hstack([plan.states, plan.inputs])).all(axis=1)
    what = f"the states at t = {instance.problem.times[broken.argmax()]:g}" if broken.any() else "the cost"
    causes = _causes(instance) if broken.any() else NOT_A_NUMBER
    return f"the best attempt gives no finite number for {what}: {causes}"


def _causes(instance: Instance) -> str:
    if instance.model.system.is_exact:
        return NOT_A_NUMBER
    most = round(1 / SHORTEST_SUBSTEP)
    return (
        f"{NOT_A_NUMBER} Or does a step need over {most:,} substeps, as where it is very stiff or blows up?"
    )


def _cannot_move(instance: Instance) -> bool:
    """A system that is too stiff to integrate may still rest, and that is then the best attempt."""
    model, scales, path = instance.model, instance.scales, instance.known_path.copy()
    path[:, model.input_columns] = (scales.trim + scales.sizes / 2)[model.input_columns]
    instance.integrator().roll(path, instance.start, instance.start + 1, saturate=True)
    return not np.isfinite(path[instance.mesh.first[instance.start + 1], : model.state_count]).all()


def _slip(instance: Instance, plan: Plan, kind: str, index: int) -> str:
    slip = min(
        (slip for slip in plan.slips if (slip.kind, slip.index) == (kind, index)), key=lambda slip: slip.time
    )
    return f", at t = {slip.time:.6g}, where `{text_of(instance, slip.clause)}` decides"


def _check(instance: Instance, plan: Plan, problem: Problem) -> CheckResult:
    rows = dict(zip(instance.model.system.leaves, plan.trace))
    names = "t", *labels([*problem.states, *problem.inputs, *problem.signals])
    columns = dict(zip(names, map(rows.get, [TIME, *problem.x, *problem.u, *problem.w])))
    plain = tuple(replace(signal, column=None, type="number") for signal in problem.signals)
    result = Monitor(replace(problem, signals=plain)).check(columns, time="t")
    assert isinstance(result, CheckResult)
    return result


def _where(result: TaskResult) -> str:
    return "" if result.time is None else f", at t = {result.time:g}, where `{result.cause}` decides"
