"""Demonstrations and rollouts, each with the monitor's findings on it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stlc.errors import StlcError
from stlc.ir.expr import Expr, kinds
from stlc.ir.formula import (
    TRUE,
    And,
    Eventually,
    Formula,
    Until,
    comparisons,
    conjuncts,
    normal_form,
    subformulas,
)
from stlc.ir.problem import Problem, Task
from stlc.ir.system import mentioned
from stlc.monitor.checking import Monitor
from stlc.monitor.results import CheckResult, TaskResult
from stlc.traces.columns import fields
from stlc.traces.reading import read_trace


@dataclass(frozen=True, eq=False)
class Episode:
    name: str
    times: np.ndarray
    states: np.ndarray  # (samples, size): the flat state or observation
    inputs: np.ndarray  # (samples, inputs), NaN where they were not recorded
    check: CheckResult
    failed: list[str]  # tasks, and `limits`
    blamed: np.ndarray  # the samples that break a task which forbids something

    @property
    def robustness(self) -> np.ndarray:
        return np.array([task.robustness for task in self.check.tasks.values()])


def reads(formula: Formula) -> set[str]:
    """The kinds of variable in a formula."""
    return kinds(*(part.value for part in comparisons(formula)))


class Judge:
    """`columns` places each of the spec's variables in a flat state of `size` numbers."""

    def __init__(self, problem: Problem, columns: Mapping[Expr, int], size: int) -> None:
        if not problem.tasks:
            raise StlcError(f"{problem.source.path}: there is no `task` to learn")
        self.problem = problem
        self.columns = columns
        self.size = size
        self.fields = fields(problem)
        self.monitor = Monitor(problem)
        parts = [part for task in problem.tasks for part in conjuncts(normal_form(task.formula))]
        forbidding = Task("forbidding", And((TRUE, *filter(_forbids, parts))))
        limits = tuple(limit for limit in problem.limits if not limit.whole_plan)
        self.blame = Monitor(replace(problem, tasks=(forbidding,), limits=limits))
        self.notes: list[str] = []

    def read(self, source: Any, place: int, **options: Any) -> Episode:
        """A demonstration, from a path, a mapping of arrays or a data frame. Its inputs are optional."""
        name = str(source) if isinstance(source, str | os.PathLike) else f"demonstration {place}"
        trace = read_trace(self.problem, source, self.columns, **options)
        try:
            trace = read_trace(self.problem, source, [*self.columns, *self.problem.u], **options)
        except StlcError as error:
            if "input" in kinds(*mentioned(replace(self.problem, cost=None))):
                raise
            self.notes.append(f"the inputs of {name} are not used: {error}")
        self.notes += [f"{name}: {note}" for note in trace.notes]
        if trace.batch is not None:
            raise StlcError(f"{name} is a batch of traces: give a list of demonstrations instead")
        states = np.zeros((len(trace.times), self.size))
        inputs = np.full((len(states), len(self.problem.u)), np.nan)
        for leaf, row in trace.rows.items():
            if leaf.kind == "input":
                inputs[:, leaf.data[1]] = row
            else:
                states[:, self.columns[leaf]] = row
        whole = np.isfinite(states).all(1)
        if whole.sum() < 2:
            raise StlcError(f"{name}: a demonstration needs at least two samples with no value missing")
        return self(name, trace.times[whole], states[whole], inputs[whole])

    def table(self, states: np.ndarray, inputs: np.ndarray) -> dict[str, np.ndarray]:
        """The columns that the spec reads."""
        rows = {leaf: states[:, at] for leaf, at in self.columns.items()}
        rows |= dict(zip(self.problem.u, inputs.T))
        return {self.fields[leaf].column: row for leaf, row in rows.items()}

    def __call__(self, name: str, times: np.ndarray, states: np.ndarray, inputs: np.ndarray) -> Episode:
        trace = {"t": times, **self.table(states, inputs)}
        check = self.monitor.check(trace, time="t")
        failed = [task for task, result in check.parts if _fails(result)]
        blamed = self._blamed(trace) if failed else np.zeros(len(times), bool)
        return Episode(name, times, states, inputs, check.without_samples(), failed, blamed)

    def _blamed(self, trace: dict[str, np.ndarray]) -> np.ndarray:
        """The samples at which something forbidden happens."""
        times = trace["t"]
        blamed = np.zeros(len(times), bool)
        for _, result in self.blame.check(trace, time="t").parts:
            for start, end in result.stretches + times[0]:
                blamed |= (start <= times * (1 + 1e-9)) & (times * (1 - 1e-9) <= end)
        return blamed


def _fails(result: TaskResult) -> bool:
    """An episode has no future: where a window runs past its end, what was seen decides."""
    return result.verdict == "violated" or (result.verdict == "inconclusive" and not result.robustness > 0)


def _forbids(formula: Formula) -> bool:
    """Whether particular states are to blame when it fails. No state is for a missed goal or deadline."""
    waits = any(isinstance(part, Eventually | Until) for part in subformulas(formula))
    return not waits and bool(reads(formula) & {"state", "signal"})
