"""A task as clauses: the parts of its outermost `and`. Each runs alone, so that memory stays small."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from stlc.ir.expr import Expr
from stlc.ir.formula import (
    Always,
    And,
    Compare,
    Eventually,
    Formula,
    Implies,
    Window,
    comparisons,
    conjuncts,
    is_temporal,
    normal_form,
    subformulas,
)
from stlc.ir.limits import tolerant
from stlc.ir.problem import Problem
from stlc.ir.shapes import families, is_propositional
from stlc.monitor import rewriting
from stlc.monitor.evaluation import Evaluator
from stlc.monitor.explanation import Explainer
from stlc.monitor.results import VERDICTS, TaskResult
from stlc.monitor.semantics import TIE, Robustness, Verdict, can_roll
from stlc.monitor.timeline import Timeline

GROUP = 16  # comparisons to a clause: a long `and` then compiles one small kernel, not a huge one


class ToRounding(Verdict):
    """The verdict of a limit."""

    meaning = "limit"

    def can_roll(self, formula: Formula) -> bool:
        """Its slack may be a scan, which no loop can hold."""
        return False

    def compare(self, formula: Compare) -> Expr:
        return Verdict().lower(tolerant(formula))


class Clause:
    def __init__(
        self,
        problem: Problem,
        formula: Formula,
        verdict: Verdict,
        labels: Mapping[Expr, str],
        held: Collection[Expr],
    ) -> None:
        """`labels` names the recorded variables, and `held` are those that are `hold`."""
        self.problem = problem
        self.labels = labels
        self.held = held
        self.formula = rewriting.with_held_starts(formula, held)
        self.has_starts = self.formula is not formula
        self.normal = normal_form(self.formula)
        self.robustness = Robustness()
        self.verdict = verdict

    @cached_property
    def alone(self) -> Evaluator:
        """Robustness, and nothing else."""
        return Evaluator(self.problem, [self.robustness.value(self.normal)])

    @cached_property
    def ordered(self) -> Evaluator:
        """One pass shorter than `alone`, and the same for an `always` or `eventually` that is known."""
        return Evaluator(self.problem, [self.robustness.ordered.value(self.normal)])

    @cached_property
    def judged(self) -> Evaluator:
        return Evaluator(self.problem, [self.robustness.value(self.normal), self.verdict.value(self.normal)])

    @cached_property
    def narrowest(self) -> dict[bool, Window]:
        """Of its windows that are more than an instant: over `hold` signals (True), and over others."""
        found: dict[bool, Window] = {}
        for part in rewriting.windows(self.formula):
            window = part.window
            held = bool(self.held) and rewriting.reads_held(part, self.held)
            known = found.get(held, Window())
            if 0 < window.end - window.start < known.end - known.start:
                found[held] = window
        return found

    def first(self, timeline: Timeline) -> np.ndarray:
        """Its robustness at time 0, for each trace of a batch."""
        timeline = self._own(timeline)
        if isinstance(self.normal, Always | Eventually):
            found = self.ordered.first(timeline.trace(self.ordered.reads, self.labels))
            if found.all():
                return np.where(abs(found) > TIE, found, 0.0)
        return self.alone.first(timeline.trace(self.alone.reads, self.labels))

    def signal(self, timeline: Timeline, inner: bool) -> np.ndarray:
        """Its robustness at every row of the log; if `inner`, that of its outer operator's body."""
        evaluator = self.alone
        if inner and isinstance(self.normal, Always | Eventually):
            evaluator = Evaluator(self.problem, [self.robustness.operand(self.normal.body)])
        timeline = self._own(timeline, everywhere=True)
        size = timeline.grid.size
        run = evaluator.run(timeline.trace(evaluator.reads, self.labels), size)
        return run.outputs[0][:size][timeline.logged]

    def check(self, timeline: Timeline) -> TaskResult:
        why = self.explainer(timeline)
        robustness, truth = (float(row[0]) + 0.0 for row in why.run.outputs)
        fired = why.triggers(self.formula, {(self.formula, True, 0): (0, 1)}) if self.implications else {}
        return TaskResult(
            verdict=VERDICTS[int(np.sign(truth)) + 1],
            robustness=robustness,
            evidence=why.evidence(self.normal),
            spans=why.stretches(self.normal) if truth < 0 else np.empty((0, 3)),
            unknown=why.unknown(self.normal, 0) if truth == 0 else None,
            never_fired=list(
                dict.fromkeys(each.text for each in self.implications if fired.get(each) is False)
            ),
        )

    def explainer(self, timeline: Timeline) -> Explainer:
        """Of a run at time 0."""
        timeline = self._own(timeline)
        run = self.judged.run(timeline.trace(self.judged.reads, self.labels))
        return Explainer(run, self.robustness, self.verdict, timeline, self.labels)

    @cached_property
    def implications(self) -> list[Implies]:
        return [part for part in reversed(subformulas(self.formula)) if isinstance(part, Implies)]

    def _own(self, timeline: Timeline, everywhere: bool = False) -> Timeline:
        return timeline.with_starts(self.formula, everywhere) if self.has_starts else timeline


def split(formula: Formula) -> list[Formula]:
    """Parts whose `and` is the formula. Those with no temporal operator go in groups."""
    if isinstance(formula, Always):
        # Apart, the known sides of an `and` that is unknown would count in the robustness. So only a large
        # body is split, where that can lower the robustness of an inconclusive task and changes no other.
        parts = split(formula.body) if len(comparisons(formula)) > GROUP else []
        return [replace(formula, body=part) for part in parts] if len(parts) > 1 else [formula]
    parts = _merged(conjuncts(formula))
    timed = [part for part in parts if is_temporal(part)]
    plain = [part for part in parts if not is_temporal(part)]
    size = len(plain) if _will_roll(plain) else GROUP
    if not timed and len(plain) <= size:
        return [formula]
    if len(parts) == 1 and parts[0] is formula:
        return [formula]
    groups = [And(tuple(plain[first : first + size])) for first in range(0, len(plain), size)]
    return [*groups, *(piece for part in timed for piece in split(part))]


def _merged(parts: list[Formula]) -> list[Formula]:
    """An `always` for each of many obstacles becomes one for them all."""
    groups: dict[Window, list[Always]] = {}
    for part in parts:
        if isinstance(part, Always):
            groups.setdefault(part.window, []).append(part)
    for first, *others in groups.values():
        bodies = tuple(each.body for each in (first, *others))
        if _will_roll(bodies):
            gone = set(others)
            parts = [
                replace(first, body=And(bodies)) if each is first else each
                for each in parts
                if each not in gone
            ]
    return parts


def _will_roll(parts: Sequence[Formula]) -> bool:
    """Whether they are many of a few shapes, and so become loops. It goes by a sample of them."""
    if len(parts) <= 4 * GROUP:
        return False
    sample = [normal_form(part) for part in parts[:: len(parts) // (2 * GROUP)]]
    if not all(map(is_propositional, sample)):
        return False
    shapes = families(sample)
    return 4 * len(shapes) <= len(sample) and all(can_roll(each.template) for each in shapes)
