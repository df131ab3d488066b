"""Why the best attempt is not a solution: what falls short, by how much, and when."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stlc.ir.expr import TIME
from stlc.ir.problem import Problem, labels
from stlc.monitor.checking import Monitor
from stlc.monitor.results import CheckResult, TaskResult
from stlc.planning.confirm import JUST_UNDER
from stlc.planning.run import Run
from stlc.runtime.stepping import FINER


def shortfalls(run: Run) -> Iterator[str]:
    problem, plan = run.problem, run.best
    assert plan is not None
    if not plan.finite:
        broken = ~np.isfinite(np.hstack([plan.states, plan.inputs])).all(axis=1)
        what = f"the states at t = {problem.times[broken.argmax()]:g}" if broken.any() else "the cost"
        yield f"the best attempt gives no finite number for {what}: is there a root of a negative, or x / 0?"
        return
    run.confirm(plan.inputs)  # for its fine grid
    for task in problem.tasks:
        value, alone = plan.tasks[task.name], replace(problem, tasks=(task,), limits=())
        if task.name in plan.slipped:
            result = _check(run, alone, fine=True).tasks[task.name]
            yield f"`{task.name}` fails between samples{_where(result)}"
        elif task.name in plan.unmet:
            result = _check(run, alone).tasks[task.name]
            if result.robustness > value + 1e-12 and value == -np.inf:
                yield f"`{task.name}` needs time past the horizon, or has a comparison that is not a number"
            elif value == -JUST_UNDER and not plan.margins[task.name]:
                yield f"`{task.name}` only ties in a strict comparison{_where(result)}"
            else:
                short = plan.margins[task.name] - value
                yield f"`{task.name}` is {short:.3g} short of its margin{_where(result)}"
    for index in plan.broken_limits:
        limit = problem.limits[index]
        alone = replace(problem, tasks=(), limits=(limit,))
        found = _check(run, alone).limits
        if found and found.verdict == "satisfied" and run.confirmer.between_samples:
            found = _check(run, alone, fine=True).limits
        if found:
            place = "" if limit.whole_plan else _where(found)
            yield f"the limit `{limit.text}` is broken by {abs(found.robustness):.3g}{place}"
    if plan.drifting:
        names = ", ".join(f"`{label}`" for label in plan.drifting)
        yield f"the step {problem.dt:g} is too coarse for the dynamics of {names}: use a smaller one"
    if not plan.arrives:
        yield "a `time_to` never arrives"


def _check(run: Run, problem: Problem, fine: bool = False) -> CheckResult:
    confirmer = run.confirmer
    assert run.best
    trace, samples = (confirmer.fine, FINER) if fine else (run.best.trace, 1)
    rows = dict(zip(confirmer.system.leaves, trace[:, : samples * problem.steps + 1]))
    names = "t", *labels([*problem.states, *problem.inputs, *problem.signals])
    columns = dict(zip(names, map(rows.get, [TIME, *problem.x, *problem.u, *problem.w])))
    plain = tuple(replace(signal, column=None, type="number") for signal in problem.signals)
    result = Monitor(replace(problem, signals=plain)).check(columns, time="t")
    assert isinstance(result, CheckResult)
    return result


def _where(result: TaskResult) -> str:
    return "" if result.time is None else f", at t = {result.time:g}, where `{result.cause}` decides"
