"""A live stream: rows in, and each verdict as soon as no future can change it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from stlc.errors import StlcError
from stlc.ir.formula import Always, Eventually
from stlc.ir.problem import Problem
from stlc.monitor.checking import Monitor, Requirement, with_windows_checked
from stlc.monitor.evaluation import sharing_memory
from stlc.monitor.live import reach
from stlc.monitor.live.bridging import BridgedExplainer, LiveClause
from stlc.monitor.live.intake import Intake
from stlc.monitor.results import VERDICTS, CheckResult, Evidence, Verdict
from stlc.monitor.timeline import Timeline
from stlc.runtime import circuit
from stlc.traces.log import Log
from stlc.traces.silences import LONG, SHARE
from stlc.traces.timing import TimeOptions


class Standing(str):
    """A task's verdict so far, as that text. A violated one has the `evidence` that made it certain."""

    evidence: Sequence[Evidence] = ()

    @classmethod
    def of(cls, verdict: str, evidence: Sequence[Evidence] = ()) -> Self:
        standing = cls(verdict)
        standing.evidence = evidence
        return standing

    @property
    def verdict(self) -> str:
        return str(self)

    @property
    def time(self) -> float | None:
        return self.evidence[0].time if self.evidence else None

    @property
    def cause(self) -> str | None:
        return self.evidence[0].comparison if self.evidence else None


OPEN = Standing("inconclusive")


@dataclass(frozen=True)
class Violation:
    """A stretch in which a task fails, as it first became certain."""

    task: str
    evidence: Sequence[Evidence]


class _LiveMonitor(Monitor):
    clause = LiveClause


class Stream(Intake):
    """What `Mission.monitor` returns. It belongs to one thread at a time."""

    def __init__(
        self, problem: Problem, timing: TimeOptions, on_violation: Callable[[Violation], None] | None = None
    ) -> None:
        self._monitor = _LiveMonitor(problem)
        self._owners: dict[LiveClause, Requirement] = {
            clause: requirement  # type: ignore[misc]
            for requirement in self._monitor.requirements
            for clause in requirement.clauses
        }
        super().__init__(problem, list(self._owners), timing)
        self._on_violation = on_violation
        self._standings = dict.fromkeys(self._owners, OPEN)
        self._verdict: Verdict = "inconclusive"
        self._result: CheckResult | None = None
        self._due: dict[LiveClause, float] = {}  # to be looked at for each new row, up to a time
        self._asleep: dict[LiveClause, float] = {}  # to be looked at from a time on
        self._decided_at: dict[LiveClause, float] = {}
        self._reported: dict[LiveClause, np.ndarray] = {}  # its latest stretches of violation
        self._looked_at = 0  # the rows that there were
        self._head = 0
        self._expect(self._alarm.unwatched, math.inf)
        self._wake_at(0)

    @property
    def verdict(self) -> Verdict:
        """Of all tasks and limits. It is "inconclusive" as long as the future can change it."""
        if self._due:
            self._look()
        return self._verdict

    @property
    def tasks(self) -> dict[str, Standing]:
        """Each task's verdict so far."""
        if self._result:
            return {
                name: Standing.of(task.verdict, task.evidence) for name, task in self._result.tasks.items()
            }
        self._look()
        return {
            name: min(map(self._standings.__getitem__, task.clauses), key=VERDICTS.index)  # type: ignore[arg-type]
            for name, task in self._monitor.tasks.items()
        }

    @sharing_memory()
    def close(self) -> CheckResult:
        """End the stream. The result is the one that `check` gives for the same rows."""
        if self._result is None:
            if not self._memory.size:
                raise StlcError("the stream has had no rows")
            log = with_windows_checked(self._memory.log(), self._monitor.requirements)
            result = self._monitor.judge(log)
            self._result = replace(result, log=None, signals=_gone) if self._memory.dropped else result
            self._verdict = result.verdict
            self._due.clear()
            self._shut()
        return self._result

    def _attend(self, events: int) -> None:
        now = self._now
        if events & circuit.ALARM:
            for clause, for_good in self._alarm.rung().items():
                # An alarm on the first sample rings only once, so if it is early, the looking must go on.
                self._expect([clause], reach.horizon(clause.plain) if for_good else 0)
        if events & circuit.LONG_WAIT:
            self._expect(self._open(), 0)
        if events & circuit.SHARED_STAMP:
            self._reopen()
        if events & circuit.AWAKE:
            self._expect([clause for clause, time in self._asleep.items() if time <= now], 0)
            self._asleep = {clause: time for clause, time in self._asleep.items() if time > now}
            self._wake_at(min(self._asleep.values(), default=math.inf))
        if self._on_violation:
            self._look()
            if self._due:
                self._wake_at(0)

    def _open(self) -> list[LiveClause]:
        return [clause for clause, standing in self._standings.items() if standing is OPEN]

    def _expect(self, clauses: Sequence[LiveClause], until: float) -> None:
        for clause in clauses:
            self._due[clause] = max(until, self._due.get(clause, 0))

    def _reopen(self) -> None:
        """A window was taken to end with the first row at its last stamp, but that stamp has come again."""
        times = self._memory.times[: self._memory.size]
        first = times[(np.diff(times) == 0).argmax()]
        for clause, time in self._decided_at.items():
            if time == first:
                self._standings[clause] = OPEN
                self._expect([clause], time)

    @sharing_memory()
    def _look(self) -> None:
        """Judge the clauses that are due, on the rows so far."""
        memory = self._memory
        if not self._due or self._looked_at == memory.size + memory.dropped:
            return
        self._looked_at = memory.size + memory.dropped
        log = memory.log()
        timelines = self._timelines(log)
        # A wait may be a silence only because the log is still short. Then both readings must agree.
        lasting = memory.lasting(log)
        later = self._timelines(lasting) if lasting else None
        found = []
        for clause in list(self._due):
            readings = [each[clause] for each in filter(None, [later, timelines])]
            found += self._judge(clause, readings)
            self._plan(clause, log if later else None)
        self._verdict = min(map(str, self._standings.values()), key=VERDICTS.index)  # type: ignore[arg-type]
        for violation in sorted(found, key=lambda each: [evidence.time for evidence in each.evidence[:1]]):
            if self._on_violation:
                self._on_violation(violation)

    def _judge(self, clause: LiveClause, readings: Sequence[Timeline]) -> list[Violation]:
        """Update its standing. Returns its violations that are new."""
        truths = set()
        for timeline in readings:
            why = clause.so_far(timeline, self._shares_stamps)
            truths.add(int(np.sign(why.run.outputs[1][0])))
        if len(truths) > 1 or not (truth := truths.pop()):
            return []
        is_new = self._standings[clause] is OPEN
        if is_new:
            evidence = why.evidence(clause.normal) if truth < 0 else ()
            self._standings[clause] = Standing.of(VERDICTS[truth + 1], evidence)
            self._decided_at[clause] = self._now
        if truth > 0 or not self._on_violation:
            return []
        name = self._owners[clause].name
        if _is_invariant(clause):
            return [Violation(name, evidence) for evidence in self._new_stretches(clause, why)]
        return [Violation(name, self._standings[clause].evidence)] * is_new

    def _new_stretches(self, clause: LiveClause, why: BridgedExplainer) -> list[list[Evidence]]:
        """The evidence at the start of each stretch that overlaps none that was reported."""
        formula = clause.normal
        assert isinstance(formula, Always)
        start, stop = why.reach(formula.window, 0)
        low, high = why.hole(formula)
        runs = np.vstack(
            [why.failing_samples(formula, start, low), why.failing_samples(formula, max(start, high), stop)]
        )
        spans = why.timeline.stretches(runs)
        known = self._reported.get(clause, np.empty((0, 3)))
        overlaps = known[:, 0].searchsorted(spans[:, 1], "right") > known[:, 1].searchsorted(spans[:, 0])
        self._reported[clause] = spans
        return [why.deciding(formula.body, first, clause.robustness) for first in runs[~overlaps, 0].tolist()]

    def _plan(self, clause: LiveClause, short: Log | None) -> None:
        """When to look at it next. `short` is the log, if it has silences that a longer one would not."""
        now, until = self._now, self._due.pop(clause)
        standing = self._standings[clause]
        if standing is not OPEN and not (self._on_violation and _is_invariant(clause)):
            return
        if short and (silences := short.silences(short.topics[0])):
            until = max(until, min(np.diff(silences.spans).max(), LONG * silences.step) / SHARE)
        elif now > reach.horizon(clause.plain):
            return
        if (
            isinstance(clause.normal, Always | Eventually)
            and not clause.normal.window.past
            and now < clause.normal.window.start
        ):
            self._asleep[clause] = clause.normal.window.start * (1 - 1e-9) - self._memory.error
            self._wake_at(min(self._asleep.values()))
            if self._asleep[clause] > now and not until:
                return
        if now <= until:
            self._expect([clause], until)
        self._alarm.arm(clause)

    def _timelines(self, log: Log) -> dict[LiveClause, Timeline]:
        found = dict(self._monitor.timelines(log, self._monitor.requirements))
        return {clause: found[owner] for clause, owner in self._owners.items()}

    @sharing_memory()
    def _droppable(self) -> range:
        """Rows that no clause needs once it has bridged them. None, unless that is half of all."""
        memory, clauses = self._memory, list(self._owners)
        if not all(clause.can_drop_rows for clause in clauses):
            return range(0)
        self._look()
        log = memory.log()
        topic = log.topics[0]
        if memory.lasting(log) or not self._find_head(topic.times, topic.error):
            return range(0)
        for share in (64, 8, 3):  # of the rows: how many to leave unsettled
            reaches = [reach.Reach(topic.times, topic.error) for _ in clauses]
            row = memory.size - memory.size // share
            dropped = range(self._head, min(each.tail(c.plain, row) for each, c in zip(reaches, clauses)))
            if 2 * len(dropped) >= memory.size:
                break
        else:
            return range(0)
        timelines = self._timelines(log)
        bridges = [
            clause.widened(timelines[clause], {key: topic.times[end] for key, end in each.ends.items()})
            for clause, each in zip(clauses, reaches)
        ]
        for clause, bridge in zip(clauses, bridges):
            clause.bridge = bridge
        return dropped

    def _find_head(self, times: np.ndarray, error: float) -> bool:
        """Whether the first rows that the clauses need have all come."""
        if not self._head:
            reaches = {clause: reach.Reach(times, error) for clause in self._owners}
            head = max(each.head(clause.plain) for clause, each in reaches.items())
            if head >= len(times):
                return False
            self._head = head
            for clause, each in reaches.items():
                clause.starts = {hole: times[row] for hole, row in each.starts.items()}
        return True


def _is_invariant(clause: LiveClause) -> bool:
    """Whether it is an `always`, which can fail again and again."""
    return isinstance(clause.normal, Always) and not clause.normal.window.past


def _gone(*_: Any, **__: Any) -> dict[str, np.ndarray]:
    raise StlcError("a long stream does not keep its rows, so it has no robustness at every sample")
