"""Can a spec be met at all? Signals become free inputs, and `auto` looks for a trace that satisfies it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import permutations
from typing import Literal

from stlc import compiler
from stlc.ir.expr import TIME, ZERO, Expr, kinds, node, rewrite, var, walk
from stlc.ir.formula import (
    Always,
    Compare,
    Formula,
    Temporal,
    children,
    comparisons,
    normal_form,
    subformulas,
    transform,
    with_children,
)
from stlc.ir.problem import Problem, Settings, Task, Variable

MOST_STEPS = 400  # of the trace made up for a spec with no horizon
MOST_FINE_STEPS = 20_000  # where a window would otherwise hold no sample
SECONDS = 10.0  # for each search
LEDGE = 0.6  # the stretch of a free input that gives a value which its signal is tested for, such as a gear


@dataclass(frozen=True)
class Feasibility:
    """`not_found` is a search's answer, and `infeasible` a proof's."""

    status: Literal["satisfiable", "not_found", "infeasible"]
    conflict: tuple[str, ...] = ()  # tasks that were not met together, though the rest were without any one
    reason: str | None = None

    def __str__(self) -> str:
        if self.status == "satisfiable":
            return "can be met"
        if self.reason:
            return f"cannot be met: {self.reason}"
        names = [f"`{name}`" for name in self.conflict]
        if len(names) < 2:
            return f"found no way to meet {names[0] if names else 'the limits'}"
        return f"{', '.join(names[:-1])} and {names[-1]} conflict: found no way to meet them together"


def feasibility(problem: Problem, threads: int) -> Feasibility:
    free = _with_free_signals(problem)

    @cache
    def attempt(tasks: tuple[Task, ...]) -> tuple[bool, str | None]:
        run = compiler.solve(replace(free, tasks=tasks), first=True, time_limit=SECONDS, threads=threads)
        if run.interrupted:
            raise KeyboardInterrupt
        return bool(run.best and run.best.confirmed), run.proof

    def met(tasks: tuple[Task, ...]) -> bool:
        return attempt(tasks)[0]

    if met(free.tasks):
        return Feasibility("satisfiable")
    conflict = _conflict(met, (), free.tasks) if met(()) else ()
    # A made-up horizon proves nothing about longer traces.
    proof = attempt(conflict)[1] if problem.steps else None
    names = tuple(task.name for task in free.tasks if task in conflict)
    return Feasibility("infeasible" if proof else "not_found", names, proof)


def _conflict(
    met: Callable[[tuple[Task, ...]], bool], kept: tuple[Task, ...], tasks: tuple[Task, ...]
) -> tuple[Task, ...]:
    """A minimal part of `tasks` that fails together with `kept`, by Junker's QuickXplain."""
    if len(tasks) == 1:
        return tasks
    left, right = tasks[: len(tasks) // 2], tasks[len(tasks) // 2 :]
    from_right = _conflict(met, kept + left, right) if met(kept + left) else ()
    return (_conflict(met, kept + from_right, left) if met(kept + from_right) else ()) + from_right


def _staircase(free: Expr, values: set[float]) -> Expr:
    """It takes every value, and stays at each of `values` along a ledge."""
    signal = free + LEDGE / 2 * bool(values)
    for below, value in enumerate(sorted(values)):
        past = free - (below + 0.5) * LEDGE
        signal = past.below(value - LEDGE, signal, past.at_least(value))
    return signal


def _with_free_signals(problem: Problem) -> Problem:
    count, tested = len(problem.u), {signal: set[float]() for signal in problem.w}
    for part in comparisons(*problem.formulas):
        for signal, value in permutations((part.left, part.right)):
            if part.relation in ("==", "!=") and signal in tested and value.op == "const":
                tested[signal].add(value.data)
    stand_ins = {w: _staircase(var("input", count + w.data[1]), values) for w, values in tested.items()}

    def leaf(expr: Expr) -> Expr | None:
        return node(expr.op, data=freed(expr.data)) if expr.op in ("rho", "time_to") else stand_ins.get(expr)

    def comparison(part: Formula) -> Formula:
        if not isinstance(part, Compare):
            return part
        left, right = rewrite([part.left, part.right], leaf)
        return replace(part, left=left, right=right)

    def freed(formula: Formula) -> Formula:
        return transform(formula, comparison)

    free_problem = replace(
        problem,
        inputs=(*problem.inputs, Variable("signals", (max(len(problem.w), not count),), count)),
        signals=(),
        dynamics=tuple(rewrite(problem.dynamics, leaf)),
        plant=problem.plant and tuple(rewrite(problem.plant, leaf)),
        noise=(0.0,) * len(problem.noise),
        tasks=tuple(replace(task, formula=freed(task.formula)) for task in problem.tasks),
        limits=tuple(replace(limit, formula=freed(limit.formula)) for limit in problem.limits),
        cost=ZERO,
        settings=Settings(),
    )
    if not problem.dynamics:
        still = replace(free_problem, states=(Variable("still", (), 0),), initial=(0.0,), noise=(0.0,))
        free_problem = replace(still, start=(ZERO,), dynamics=(ZERO,), integrator="discrete")
    return free_problem if problem.steps else _with_a_horizon(free_problem)


def _with_a_horizon(problem: Problem) -> Problem:
    """Long enough for every window, twice over. An endless `always` leaves room for its body."""
    formulas = [normal_form(task.formula) for task in problem.tasks]
    inside = [e.data for e in walk(part.value for part in comparisons(*formulas)) if e.op == "rho"]
    windows = [part.window for part in subformulas(*formulas, *inside) if isinstance(part, Temporal)]
    lengths = [x for w in windows for x in (w.start, w.end - w.start) if 0 < x < math.inf] or [1.0]

    @cache
    def depth(formula: Formula) -> float:
        own = 0.0
        if isinstance(formula, Temporal) and not formula.window.past:
            own = formula.window.end if formula.window.end < math.inf else formula.window.start
        return own + max(map(depth, children(formula)), default=0.0)

    tests = comparisons(*formulas)
    sides = [pair for test in tests for pair in permutations((test.left, test.right))]
    dates = [date.data for side, date in sides if side is TIME and date.op == "const"]
    horizon = 2 * max([*map(depth, formulas), 5 * min(lengths), *lengths, *filter(math.isfinite, dates)])
    dt = min(lengths) / 2
    if "prev" in kinds(*(test.value for test in tests)):  # a bound on each sample's change needs many samples
        dt /= max(MOST_STEPS // math.ceil(horizon / dt), 1)
    narrow = any(window.start > 0 and window.end - window.start < horizon / MOST_STEPS for window in windows)
    dt *= math.ceil(horizon / dt / (MOST_FINE_STEPS if narrow else MOST_STEPS))
    steps = math.ceil(horizon / dt)

    def bounded(formula: Formula) -> Formula:
        if not isinstance(formula, Temporal):
            return with_children(formula, map(bounded, children(formula)))
        window, body = formula.window, depth(children(formula)[0])
        if isinstance(formula, Always) and window.end == math.inf and not window.past and body:
            return replace(formula, window=replace(window, end=max(steps * dt - body, window.start)))
        return formula

    tasks = tuple(replace(task, formula=bounded(formula)) for task, formula in zip(problem.tasks, formulas))
    return replace(problem, steps=steps, dt=dt, tasks=tasks)
