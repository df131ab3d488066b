"""The monitor: a mission's tasks and limits, compiled on first use, against any number of logs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import partial, reduce
from typing import Any

import numpy as np

from stlc.errors import StlcError
from stlc.ir.expr import Expr
from stlc.ir.formula import Formula, Window
from stlc.ir.metrics import SHARPNESS, Metric, of_tasks
from stlc.ir.problem import Problem
from stlc.monitor.clauses import Clause, ToRounding, split
from stlc.monitor.evaluation import Evaluator, sharing_memory
from stlc.monitor.results import CheckResult, TaskResult, conjunction
from stlc.monitor.rewriting import recorded, with_own_samples
from stlc.monitor.semantics import Verdict
from stlc.monitor.timeline import Timeline, interleave
from stlc.traces.columns import fields
from stlc.traces.folders import with_folders_opened
from stlc.traces.log import Log
from stlc.traces.reading import read_log
from stlc.traces.silences import LONG
from stlc.traces.tables import listed, quoted


@dataclass(frozen=True, eq=False)
class Requirement:
    """A task, or the limits together."""

    name: str
    clauses: Sequence[Clause]
    leaves: Sequence[Expr]  # the recorded variables that it reads


class Monitor:
    clause: type[Clause] = Clause

    def __init__(self, problem: Problem, compile_again: Callable[[], Problem] | None = None) -> None:
        """A monitor pickles as `compile_again`, which gives the problem in another process."""
        if not problem.tasks and not problem.limits:
            raise StlcError(f"{problem.source.path}: there is no `task` or `limit` to check")
        self.problem = problem
        self._compile_again = compile_again
        known = fields(problem)
        self.labels = {leaf: field.label for leaf, field in known.items()}
        self._held = {leaf for leaf, field in known.items() if field.signal.hold}
        self.tasks = {
            task.name: self._requirement(task.name, split(task.formula), Verdict) for task in problem.tasks
        }
        limits = [limit.as_task() for limit in problem.limits]
        self.limits = self._requirement("limits", limits, ToRounding) if limits else None
        self.requirements = [*self.tasks.values(), *filter(None, [self.limits])]

    def __reduce__(self) -> tuple[Any, ...]:
        if self._compile_again is None:
            return Monitor, (self.problem,)
        return _unpickle, (self._compile_again,)

    @sharing_memory()
    def check(self, source: Any, merge: bool = False, **options: Any) -> Any:
        """A `CheckResult`, or a list of them for a batch or list."""
        source = with_folders_opened(source)
        if isinstance(source, list | tuple) and not merge:
            return [self.check(each, **options) for each in source]
        log = self._read(source, self.requirements, options)
        if log.batch is None:
            return self.judge(log)
        return [self.judge(log.member(index)) for index in range(log.batch)]

    @sharing_memory()
    def robustness(
        self,
        source: Any,
        merge: bool = False,
        metric: str = "traditional",
        sharpness: float = SHARPNESS,
        **options: Any,
    ) -> float | np.ndarray:
        """Of all tasks together: one number, or one for each trace of a batch or list."""
        source = with_folders_opened(source)
        if isinstance(source, list | tuple) and not merge:
            return np.array([self.robustness(each, False, metric, sharpness, **options) for each in source])
        tasks = list(self.tasks.values())
        log = self._read(source, tasks, options)
        if metric == "traditional":
            timelines = self.timelines(log, tasks)
            values = [clause.first(timeline) for task, timeline in timelines for clause in task.clauses]
        else:
            values = [self._blended(log, Metric(metric, sharpness))]
        batch = log.batch
        found = reduce(np.fmin, values or [np.full(1, np.inf)]) + 0.0
        return float(found[0]) if batch is None else np.broadcast_to(found, batch).copy()

    @sharing_memory()
    def signals(self, log: Log, *names: str, inner: bool = False) -> dict[str, np.ndarray]:
        """`t`, and tasks' robustness at every row; if `inner`, that of their outer operator's body.

        Where the tasks read different topics, each keeps its value until its own next row.
        """
        named = {"limits": self.limits or Requirement("limits", (), ())} | self.tasks
        wanted = [named[name] for name in names or self.tasks]
        series = {}
        for requirement, timeline in self.timelines(log, wanted):
            times = timeline.times[timeline.logged]
            values = [clause.signal(timeline, inner) for clause in requirement.clauses]
            series[requirement.name] = times, reduce(np.fmin, values, np.full(len(times), np.nan)) + 0.0
        axes = [times for times, _ in series.values()] or [log.topics[0].times]
        if len(log.topics) == 1:
            return {"t": axes[0]} | {each.name: series[each.name][1] for each in wanted}
        t, places = interleave(axes, [], max(topic.error for topic in log.topics))
        latest = {name: own.searchsorted(np.arange(len(t)), "right") - 1 for name, own in zip(series, places)}
        return {"t": t} | {
            each.name: series[each.name][1].take(latest[each.name], mode="clip") for each in wanted
        }

    def _requirement(self, name: str, parts: Sequence[Formula], verdict: type[Verdict]) -> Requirement:
        parts = list(map(with_own_samples, parts))
        clauses = [self.clause(self.problem, part, verdict(), self.labels, self._held) for part in parts]
        leaves = set[Expr]().union(*map(recorded, parts))
        return Requirement(name, clauses, sorted(leaves, key=lambda leaf: leaf.data))

    def _read(self, source: Any, requirements: Sequence[Requirement], options: Any) -> Log:
        needed = [leaf for requirement in requirements for leaf in requirement.leaves]
        every_topic = not needed or not all(requirement.leaves for requirement in requirements)
        return with_windows_checked(
            read_log(self.problem, source, needed, every_topic, **options), requirements
        )

    def judge(self, log: Log) -> CheckResult:
        results: dict[Requirement, TaskResult] = {}
        for requirement, timeline in self.timelines(log, self.requirements):
            parts = [clause.check(timeline) for clause in requirement.clauses]
            results[requirement] = parts[0] if len(parts) == 1 else conjunction(parts)
        tasks = {name: results[task] for name, task in self.tasks.items()}
        limits = results[self.limits] if self.limits else None
        signals = partial(self.signals, log)
        return CheckResult(log.name, tasks, limits, log.rows, log.duration, log.notes, log, signals)

    def _blended(self, log: Log, metric: Metric) -> np.ndarray:
        """A smooth metric takes all tasks as one formula, and so on one timeline."""
        tasks = tuple(replace(task, formula=with_own_samples(task.formula)) for task in self.problem.tasks)
        evaluator = Evaluator(self.problem, [of_tasks(replace(self.problem, tasks=tasks), metric)])
        leaves = [leaf for task in self.tasks.values() for leaf in task.leaves]
        ((_, timeline),) = self.timelines(log, [Requirement("tasks", (), leaves)])
        return evaluator.first(timeline.trace(evaluator.reads, self.labels))

    def timelines(
        self, log: Log, requirements: Sequence[Requirement]
    ) -> Iterator[tuple[Requirement, Timeline]]:
        """Each with the samples of the topics that it reads. One timeline is in memory at a time."""
        groups: dict[Any, list[Requirement]] = {}
        for requirement in requirements:
            owners = {leaf: log.owners[self.labels[leaf]] for leaf in requirement.leaves}
            read = set(owners.values())
            sampled = {topic for leaf, topic in owners.items() if leaf not in self._held}
            topics = tuple(topic for topic in log.topics if topic in read or not read)
            groups.setdefault((topics, frozenset(sampled), frozenset(read - sampled)), []).append(requirement)
        for (topics, sampled, held), group in groups.items():
            timeline = Timeline.of(log, topics, sampled, held)
            for requirement in group:
                yield requirement, timeline


def only_tasks(problem: Problem, names: Sequence[str]) -> Problem:
    """Without the other tasks. The name `limits` stands for the limits."""
    known = [task.name for task in problem.tasks] + ["limits"] * bool(problem.limits)
    for name in names:
        if name not in known:
            close = get_close_matches(name, known, 1)
            advice = f"did you mean {quoted(close[0])}?" if close else f"there are {listed(known)}"
            raise StlcError(f"{problem.source.path}: there is no task {quoted(name)}; {advice}")
    tasks = tuple(task for task in problem.tasks if task.name in names)
    return replace(problem, tasks=tasks, limits=problem.limits if "limits" in names else ())


def _unpickle(compile_again: Callable[[], Problem]) -> Monitor:
    return Monitor(compile_again(), compile_again)


def with_windows_checked(log: Log, requirements: Sequence[Requirement]) -> Log:
    notes = [note for requirement in requirements for note in _check_windows(log, requirement)]
    return replace(log, notes=[*log.notes, notes[0]]) if notes else log


def _check_windows(log: Log, requirement: Requirement) -> Iterator[str]:
    """A window narrower than the median step would mostly see one sample, or none.

    That is an error, except over a `hold` signal, where it may earn a note.
    """
    for clause in requirement.clauses:
        for held, window in clause.narrowest.items():
            if not _is_narrow(log, window, LONG if held else 1):
                continue
            found = (
                f"the window [{window.start:g}, {window.end:g}] of `{requirement.name}` is narrower "
                f"than the trace's median step of {log.finest_step:g} s"
            )
            clock = log.topics[0].clock
            if not held:
                unit = (
                    "its stamps are in another unit (set --time-unit), or " if clock.form == "numbers" else ""
                )
                raise StlcError(f"{log.name}: {found}: {unit}the trace is sampled too coarsely for it")
            if clock.basis == "assumed":
                yield f"{found}; is --time-unit needed?"


def _is_narrow(log: Log, window: Window, times: float) -> bool:
    """Whether the median step is more than so many `times` the window."""
    topic = log.topics[0]
    width = times * ((window.end - window.start) + 1e-9 * window.end) + topic.error
    if not log.steps and topic.spacing.rising:
        # No median is above twice the mean, which spares most logs a sort.
        mean = log.duration / max(log.rows - 1, 1)
        if topic.spacing.even or width >= 2 * mean:
            return width < mean
    return width < min(log.steps, default=np.inf) and width < log.finest_step
