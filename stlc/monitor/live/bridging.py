"""A clause on a log whose middle has been dropped: see `reach.py`. A bridge keeps what each hole held."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from stlc.ir import semantics
from stlc.ir.expr import ONE, ZERO, Expr
from stlc.ir.formula import (
    Always,
    Compare,
    Exact,
    Formula,
    Release,
    Temporal,
    Until,
    Window,
    children,
    is_temporal,
    subformulas,
)
from stlc.ir.problem import Problem
from stlc.ir.words import TOTALS
from stlc.monitor.clauses import Clause, ToRounding
from stlc.monitor.evaluation import Evaluator
from stlc.monitor.explanation import Explainer, Measure, Need, Range, scores
from stlc.monitor.live import reach
from stlc.monitor.results import Evidence
from stlc.monitor.rewriting import View, given, hole_of
from stlc.monitor.semantics import Verdict, carried, lowered
from stlc.monitor.timeline import Timeline
from stlc.runtime import look_back


class Unfinished(Verdict):
    """The verdict while more rows may come. What it calls true or false, no future can change."""

    def unseen(self, window: Window) -> Expr | None:
        return ONE if window.end == math.inf and not window.past else super().unseen(window)

    def compare(self, formula: Compare) -> Expr:
        ahead, truth = reach.horizon(formula), super().compare(formula)
        if not ahead:
            return truth
        return (
            ZERO if ahead == math.inf else ZERO.below(semantics.scan("unknown", Window(0, ahead)), 0, truth)
        )


class UnfinishedLimit(Unfinished, ToRounding):
    pass


class Piece(NamedTuple):
    """The stretches of violation in a range of samples."""

    spans: np.ndarray
    from_start: bool  # whether the first sample fails
    to_end: bool  # and the last


@dataclass
class Bridge:
    holes: dict[int, tuple[float, float]] = field(
        default_factory=dict
    )  # the time at which each starts and ends
    values: dict[Expr, float] = field(default_factory=dict)  # by `semantics.carried`
    totals: dict[int | None, tuple[float, float, float]] = field(default_factory=dict)  # as `Grid.carried`
    # What an explanation would have found in the holes, by operator and side. Evidence is kept for the
    # robustness (True), and for the verdict where that stands under `exact`.
    evidence: dict[tuple[Formula, int, bool], list[Evidence]] = field(default_factory=dict)
    held_back: dict[tuple[Formula, bool], bool] = field(default_factory=dict)  # an `until`, by its left side
    unknown: dict[tuple[Formula, int], str | None] = field(default_factory=dict)
    failing: dict[Formula, list[Piece]] = field(default_factory=dict)
    fired: dict[Formula, bool] = field(default_factory=dict)


@dataclass(frozen=True)
class BridgedExplainer(Explainer):
    """Outside the holes it looks at the rows, and inside it asks the bridge."""

    bridge: Bridge
    settled: Mapping[int, int] = field(
        default_factory=dict
    )  # by hole: the samples that triggers are sought in

    def sample_at(self, time: float) -> int:
        return int(self.timeline.times.searchsorted(time))

    def hole(self, formula: Formula) -> Range:
        """Its samples. One that there is not yet lies before the first."""
        start, end = self.bridge.holes.get(hole_of(formula), (0.0, 0.0))  # type: ignore[arg-type]
        return self.sample_at(start), self.sample_at(end)

    def first_unknown(self, formula: Formula, side: int, start: int, stop: int) -> str | None:
        low, high = self.hole(formula)
        if start >= high or stop <= low:
            return super().first_unknown(formula, side, start, stop)
        return (
            super().first_unknown(formula, side, start, low)
            or self.bridge.unknown.get((formula, side))
            or super().first_unknown(formula, side, high, stop)
        )

    def triggers(self, root: Formula, needs: Mapping[Need, Range]) -> dict[Formula, bool]:
        found, earlier = super().triggers(root, needs), self.bridge.fired
        return earlier | {formula: fired or earlier.get(formula, False) for formula, fired in found.items()}

    def failing_stretches(self, formula: Temporal, start: int, stop: int) -> np.ndarray:
        low, high = self.hole(formula)
        earlier = self.bridge.failing.get(formula, [])
        return _in_a_row(
            [self.piece(formula, start, low), *earlier, self.piece(formula, max(start, high), stop)]
        )

    def first_broken(self, formula: Until, start: int, stop: int) -> np.ndarray:
        return self.failing_stretches(formula, start, stop)[:1]

    def piece(self, formula: Temporal, start: int, stop: int) -> Piece:
        """Of samples outside the hole. Of an `until`, only the first at which its left side fails matters."""
        runs = self.failing_samples(formula, start, stop)
        if isinstance(formula, Until) or not len(runs):
            return Piece(self.timeline.stretches(runs[:1, [0, 0]]), False, False)
        rest = runs[-1, 1] + 1
        if isinstance(formula.window, View):
            to_end = not self.timeline.masks[formula.window.key][rest:stop].any()
        else:
            to_end = rest == stop
        return Piece(self.timeline.stretches(runs), runs[0, 0] == start, to_end)

    def _falls_short(
        self, formula: Formula, at: int, measure: Measure, keep: np.ndarray, goal: float
    ) -> bool:
        if at in range(*self.hole(formula)) and self.bridge.held_back[formula, measure is self.robustness]:
            return bool(
                (keep <= goal).any()
            )  # the hole's value is its left side's, and the first of a tie decides
        return super()._falls_short(formula, at, measure, keep, goal)

    def deciding_under(self, formula: Temporal, side: int, sample: int, measure: Measure) -> list[Evidence]:
        if sample in range(*self.hole(formula)):
            return self.bridge.evidence[formula, side, measure is self.robustness]
        return super().deciding_under(formula, side, sample, measure)

    def _regions(self, formula: Formula, region: int, samples: Range) -> list[tuple[int, Range]]:
        if (hole := hole_of(formula)) is None:
            return [(region, samples)]
        start, stop = samples[0], min(samples[1], self.settled.get(hole, samples[1]))
        low, high = self.hole(formula)
        return [(0, (start, min(stop, low))), (1, (max(start, high), stop))]


class LiveClause(Clause):
    def __init__(
        self,
        problem: Problem,
        formula: Formula,
        verdict: Verdict,
        labels: Mapping[Expr, str],
        held: Collection[Expr],
    ) -> None:
        self.can_drop_rows = reach.can_drop_rows(formula)
        self.plain = reach.with_holes(formula) if self.can_drop_rows else formula  # it has no views
        super().__init__(problem, self.plain, verdict, labels, held)
        self.unfinished = UnfinishedLimit() if isinstance(verdict, ToRounding) else Unfinished()
        self.bridge = Bridge()
        self.starts: dict[int, float] = {}  # of the holes, once the head is known

    @cached_property
    def _so_far(self) -> Evaluator:
        return Evaluator(
            self.problem, [self.robustness.value(self.normal), self.unfinished.value(self.normal)]
        )

    @cached_property
    def _settled(self) -> Evaluator:
        """Away from the log's end, the ordered robustness has the verdict's sign, and needs no more scans."""
        robustness = self.robustness
        return Evaluator(self.problem, [robustness.value(self.normal), robustness.ordered.value(self.normal)])

    @cached_property
    def _has_exact_window(self) -> bool:
        """A run has no robustness of such a window."""
        return any(isinstance(part, Exact) and is_temporal(part) for part in subformulas(self.normal))

    def so_far(self, timeline: Timeline, shared_stamps: bool) -> BridgedExplainer:
        """As an unfinished log. With `shared_stamps`, rows to come may have the latest stamp."""
        timeline = self._own(timeline)
        if shared_stamps:
            sooner = 4 * timeline.grid.slack(timeline.log.duration)
            timeline = replace(timeline, grid=replace(timeline.grid, overhang=-sooner))
        return self._explain(self._so_far, timeline, self.unfinished)

    def explainer(self, timeline: Timeline) -> BridgedExplainer:
        return self._explain(self.judged, self._own(timeline), self.verdict)

    def _explain(
        self, evaluator: Evaluator, timeline: Timeline, verdict: semantics.Verdict
    ) -> BridgedExplainer:
        bridge = self.bridge
        timeline = replace(timeline, grid=replace(timeline.grid, carried=bridge.totals))
        trace = timeline.trace(evaluator.reads, self.labels)
        numbers = self._unset | bridge.values
        for hole, (start, end) in bridge.holes.items():
            numbers |= {given(hole, "start"): start, given(hole, "end"): end}
        run = evaluator.run(trace, given=numbers)
        return BridgedExplainer(run, self.robustness, verdict, timeline, self.labels, bridge)

    @cached_property
    def _unset(self) -> dict[Expr, float]:
        """Before any row is dropped, each hole runs from 0 to 0."""
        found = []
        for formula in self._spanning:
            found += [given(hole_of(formula), "start"), given(hole_of(formula), "end")]
            for measure in (self.robustness, self.robustness.ordered, self.verdict):
                found += [carried(formula, side, measure.meaning) for side in (0, 1)]
        return dict.fromkeys(found, 0.0)

    @cached_property
    def _spanning(self) -> dict[Temporal, list[Measure]]:
        """The operators with a hole, and the measures that explain them: the verdict under `exact`."""
        found: dict[Temporal, list[Measure]] = {}
        seen: set[tuple[Formula, Measure]] = set()
        pending: list[tuple[Formula, Measure]] = [(self.normal, self.robustness)]
        while pending:
            formula, measure = visit = pending.pop()
            if visit not in seen:
                seen.add(visit)
                if isinstance(formula, Temporal) and hole_of(formula) is not None:
                    found.setdefault(formula, []).append(measure)
                inner = self.verdict if isinstance(formula, Exact) else measure
                pending += [(part, inner) for part in children(formula)]
        return found

    def widened(self, timeline: Timeline, ends: Mapping[int, float]) -> Bridge:
        """Its bridge, once each hole or total reaches to its time in `ends`."""
        old = self.bridge
        new = replace(old, **{name: dict(value) for name, value in vars(old).items()})
        if not ends:
            return new
        if isinstance(self.verdict, ToRounding) or self._has_exact_window:
            why = self.explainer(timeline)
        else:
            why = self._explain(self._settled, self._own(timeline), self.robustness.ordered)
        for formula, measures in self._spanning.items():
            if (hole := hole_of(formula)) is not None and hole in ends:
                new.holes[hole] = self.starts[hole], ends[hole]
                start, stop = map(why.sample_at, new.holes[hole])
                self._carry(why, formula, measures, (start, stop), new)
        new.totals |= self._totals(why, ends)
        new.fired |= self._fired(why, ends)
        return new

    def _fired(self, why: BridgedExplainer, ends: Mapping[int, float]) -> dict[Formula, bool]:
        """Of the triggers under its outermost holes. Any other may still change, and its rows are kept."""
        outer = {
            hole: each
            for each in reach.outermost(self.formula)
            if isinstance(each, Temporal) and not each.window.past and (hole := hole_of(each)) is not None
        }
        waiting = set(self.implications).intersection(subformulas(*outer.values()))
        if all(map(self.bridge.fired.get, waiting)):
            return {}
        settled = {hole: why.sample_at(ends[hole]) for hole in outer}
        found = replace(why, settled=settled).triggers(self.formula, {(self.formula, True, 0): (0, 1)})
        return {formula: fired for formula, fired in found.items() if formula in waiting}

    def _carry(
        self, why: BridgedExplainer, formula: Temporal, measures: list[Measure], samples: Range, into: Bridge
    ) -> None:
        """The samples hold the hole so far, so what is found on them stands for that too."""
        ordered = self.robustness.ordered
        nested = [ordered] if carried(formula, 0, ordered.meaning) in self.judged.given else []
        for measure in {why.verdict, *measures, *nested}:
            for side, value in enumerate(_folded(why, formula, measure, *samples)):
                into.values[carried(formula, side, measure.meaning)] = value
                if measure is why.verdict:
                    into.values[carried(formula, side, self.verdict.meaning)] = np.sign(value)
        for measure in measures:
            key = measure is self.robustness
            into.evidence[formula, 0, key] = why.deciding_over(formula, 0, *samples, measure)
            if isinstance(formula, Until | Release):
                count = len(range(*samples))
                side, sample = why.decisive(formula, *samples, count, measure)
                into.evidence[formula, 1, key] = why.deciding_under(formula, side, sample, measure)
                in_hole = sample in range(*why.hole(formula))
                into.held_back[formula, key] = side == 0 or (in_hole and self.bridge.held_back[formula, key])
        for side in range(len(children(formula))):
            if not into.unknown.get((formula, side)):
                into.unknown[formula, side] = why.first_unknown(formula, side, *samples)
        if isinstance(formula, Always | Until) and not formula.window.past:
            fresh = why.piece(formula, max(samples[0], why.hole(formula)[1]), samples[1])
            earlier = into.failing.get(formula, [])
            if len(fresh.spans) and (isinstance(formula, Always) or not earlier):
                into.failing[formula] = [*earlier, fresh]

    def _totals(
        self, why: BridgedExplainer, ends: Mapping[int, float]
    ) -> Iterator[tuple[int, tuple[float, float, float]]]:
        for word in reach.terms(self.formula):
            if isinstance(word, Expr) and word.op in TOTALS and (key := word.data.key) in ends:
                scan = lowered(word)
                if why.run.stored(scan, 0) is not None:
                    since, high, low = self.bridge.totals.get(key, (0.0, 0.0, 0.0))
                    values, marks = (*scan.args, ONE)[:2]
                    rows = why.run.values([values, marks], why.sample_at(since), why.sample_at(ends[key]) + 1)
                    times = why.timeline.times[why.sample_at(since) :]
                    yield key, (ends[key], *look_back.continued((high, low), scan, rows[0], times, rows[1]))


def _folded(why: Explainer, formula: Temporal, measure: Measure, start: int, stop: int) -> list[float]:
    """For each operand, one value that gives the operator the same result as these samples do."""
    if isinstance(formula, Until | Release):
        keep, goal = why.as_until(formula, measure, start, stop, stop - start)
        sign = 1 if isinstance(formula, Until) else -1
        return [sign * np.fmin.reduce(keep), sign * np.fmax.reduce(scores(keep, goal))]
    fold = np.fmin if isinstance(formula, Always) else np.fmax
    return [fold.reduce(why.operand(formula, 0, measure, start, stop))]


def _in_a_row(pieces: list[Piece]) -> np.ndarray:
    """The stretches of ranges that follow each other. One may go on from a range into the next."""
    pieces = [piece for piece in pieces if len(piece.spans)] or pieces[:1]
    spans = np.concatenate([piece.spans for piece in pieces])
    borders = np.cumsum([len(piece.spans) for piece in pieces[:-1]], dtype=int)
    at_once = np.array([one.to_end and other.from_start for one, other in pairwise(pieces)], bool)
    joined = borders[at_once & (spans[borders - 1, 2] == spans[borders, 0])]
    return np.column_stack([np.delete(spans[:, 0], joined), np.delete(spans[:, 1:], joined - 1, axis=0)])
