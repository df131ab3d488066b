"""The monitor: a mission's tasks and limits, compiled on first use, against any number of traces."""

from dataclasses import replace
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from stlc.errors import StlcError
from stlc.ir import semantics
from stlc.ir.expr import Expr, walk
from stlc.ir.formula import (
    Always,
    And,
    Compare,
    Eventually,
    Formula,
    Window,
    conjuncts,
    is_temporal,
    normal_form,
)
from stlc.ir.limits import tolerant
from stlc.ir.metrics import SHARPNESS, Metric, of_tasks
from stlc.ir.problem import Problem
from stlc.monitor.evaluation import RECORDED, Evaluator
from stlc.monitor.explanation import Explainer
from stlc.monitor.results import VERDICTS, CheckResult, Evidence, TaskResult, conjunction, union
from stlc.traces.reading import Trace, read_trace

GROUP = 16  # comparisons to a clause: a long `and` then compiles one small kernel, not a huge one


class ToRounding(semantics.Verdict):
    """The verdict of a limit."""

    def compare(self, formula: Compare) -> Expr:
        return semantics.Verdict().lower(tolerant(formula))


class Clause:
    """One side of a task's outermost `and`. Each runs on its own, so memory does not grow with a spec."""

    def __init__(self, problem: Problem, owner: str, formula: Formula, verdict: semantics.Verdict) -> None:
        self.problem, self.owner, self.formula, self.normal = problem, owner, formula, normal_form(formula)
        self.robustness, self.verdict = semantics.Robustness(), verdict
        self.value = self.robustness.value(self.normal)

    @cached_property
    def alone(self) -> Evaluator:
        """Robustness, and nothing else."""
        return Evaluator(self.problem, [self.value])

    @cached_property
    def judged(self) -> Evaluator:
        return Evaluator(self.problem, [self.value, self.verdict.value(self.normal)])

    @cached_property
    def narrowest(self) -> Window:
        """Of the windows that the spec spells out and that are more than an instant."""
        windows = (expr.data for expr in walk([self.value]) if isinstance(expr.data, Window))
        spelled = (window for window in windows if window.start < window.end and not window.open_end)
        return min(spelled, key=lambda window: window.end - window.start, default=Window())

    def check(self, trace: Trace) -> TaskResult:
        """Its stretches are still in samples, so that neighbouring ones can be joined."""
        run = self.judged.run(trace)
        robustness, truth = (float(row[0]) + 0.0 for row in run.outputs)
        why = Explainer(run, self.robustness, self.verdict, trace)
        evidence = [
            Evidence(compare.text, why.time(at), trace.clock.logged(at), why.values(compare, at))
            for compare, at in why.deciding(self.normal, 0)
        ]
        stretches = why.stretches(self.normal) if truth < 0 else []
        return TaskResult(
            VERDICTS[int(np.sign(truth)) + 1],
            robustness,
            evidence,
            union(stretches),
            why.unknown(self.normal, 0) if truth == 0 else None,
            why.idle_triggers(self.formula),
        )


class Monitor:
    def __init__(self, problem: Problem) -> None:
        if not problem.tasks and not problem.limits:
            raise StlcError(f"{problem.source.path}: there is no `task` or `limit` to check")
        self.problem = problem
        self.tasks = {
            task.name: [
                Clause(problem, task.name, part, semantics.Verdict()) for part in _split(task.formula)
            ]
            for task in problem.tasks
        }
        self.clauses = [clause for clauses in self.tasks.values() for clause in clauses]
        self.limits = [Clause(problem, "limits", each.as_task(), ToRounding()) for each in problem.limits]

    def robustness(
        self,
        source: Any,
        merge: bool = False,
        metric: str = "traditional",
        sharpness: float = SHARPNESS,
        **options: Any,
    ) -> float | np.ndarray:
        """Of all tasks together: one number, or one for each trace of a batch or list."""
        if isinstance(source, list | tuple) and not merge:
            return np.array([self.robustness(each, False, metric, sharpness, **options) for each in source])
        if metric == "traditional":
            evaluators = [clause.alone for clause in self.clauses]
        else:
            evaluators = [Evaluator(self.problem, [of_tasks(self.problem, Metric(metric, sharpness))])]
        trace = self._read(source, self.clauses, evaluators, options)
        found = reduce(np.fmin, [each.first(trace) for each in evaluators] or [np.full(1, np.inf)]) + 0.0
        return float(found[0]) if trace.batch is None else found

    def check(self, source: Any, merge: bool = False, **options: Any) -> Any:
        """A `CheckResult`, or a list of them for a batch or list."""
        if isinstance(source, list | tuple) and not merge:
            return [self.check(each, **options) for each in source]
        clauses = [*self.clauses, *self.limits]
        trace = self._read(source, clauses, [clause.judged for clause in clauses], options)
        if trace.batch is None:
            return self._check(trace)
        return [self._check(trace.member(index)) for index in range(trace.batch)]

    def signals(self, trace: Trace, *names: str, inner: bool = False) -> dict[str, np.ndarray]:
        """`t`, and tasks' robustness at every sample; if `inner`, that of their outer operator's body."""
        found, parts = {"t": trace.times}, {"limits": self.limits} | self.tasks
        for name in names or self.tasks:
            found[name] = np.full(trace.grid.size, np.nan)
            for clause in parts[name]:
                evaluator = clause.alone
                if inner and isinstance(clause.normal, Always | Eventually):
                    evaluator = Evaluator(self.problem, [clause.robustness.value(clause.normal.body)])
                row = evaluator.run(trace, trace.grid.size).outputs[0][: trace.grid.size]
                found[name] = np.fmin(found[name], row) + 0.0
        return found

    def _check(self, trace: Trace) -> CheckResult:
        def result(clauses: list[Clause]) -> TaskResult:
            found = conjunction([clause.check(trace) for clause in clauses])
            return replace(found, stretches=trace.clock.seconds(found.stretches))

        tasks = {name: result(clauses) for name, clauses in self.tasks.items()}
        limits = result(self.limits) if self.limits else None
        return CheckResult(trace.name, tasks, limits, trace.notes, trace, partial(self.signals, trace))

    def _read(self, source: Any, clauses: list[Clause], evaluators: list[Evaluator], options: Any) -> Trace:
        needed = [leaf for each in evaluators for leaf in each.reads if leaf.kind in RECORDED]
        trace = read_trace(self.problem, source, needed, **options)
        for clause in clauses:
            _check_window(trace, clause)
        return trace


def _split(formula: Formula) -> list[Formula]:
    """Parts whose `and` is the formula. Those with no temporal operator go in groups."""
    if isinstance(formula, Always):
        parts = _split(formula.body)
        return [replace(formula, body=part) for part in parts] if len(parts) > 1 else [formula]
    parts = conjuncts(formula)
    timed, plain = ([part for part in parts if is_temporal(part) == kind] for kind in (True, False))
    if len(parts) < 2 or (not timed and len(plain) <= GROUP):
        return [formula]
    groups = [And(tuple(plain[first : first + GROUP])) for first in range(0, len(plain), GROUP)]
    return [*groups, *(piece for part in timed for piece in _split(part))]


def _check_window(trace: Trace, clause: Clause) -> None:
    """A window narrower than the median step would mostly see one sample, or none."""
    grid, window = trace.grid, clause.narrowest
    width = window.end - window.start + grid.slack(window.end)
    # No median is above twice the mean, which spares most traces a sort.
    if grid.size < 2 or (
        grid.stamps is not None and width >= 2 * (grid.stamps[-1] - grid.stamps[0]) / (grid.size - 1)
    ):
        return
    step = grid.step if grid.stamps is None else np.median(np.diff(grid.stamps))
    if width < step:
        unit = "its stamps are in another unit (set --time-unit), or " * (trace.clock.form == "numbers")
        raise StlcError(
            f"{trace.name}: the window [{window.start:g}, {window.end:g}] of `{clause.owner}` is narrower "
            f"than the trace's median step of {step:g} s: {unit}the trace is sampled too coarsely for it"
        )
