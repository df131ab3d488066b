"""Why a formula came out as it did: a walk down from its first sample, over the values of one run."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from stlc.ir import semantics
from stlc.ir.expr import Expr, walk
from stlc.ir.formula import (
    Always,
    And,
    Compare,
    Eventually,
    Exact,
    Formula,
    Implies,
    Not,
    Or,
    Previous,
    Release,
    Temporal,
    Until,
    Window,
    children,
    subformulas,
)
from stlc.ir.operators import OPERATORS
from stlc.ir.shapes import families, is_propositional
from stlc.ir.words import WORDS
from stlc.monitor.evaluation import Evaluation
from stlc.monitor.results import Evidence, union
from stlc.monitor.rewriting import MASK, View
from stlc.monitor.semantics import Robustness, Verdict, lowered
from stlc.monitor.timeline import Timeline

Measure = semantics.Robustness  # by whose values one part decides over another
Range = tuple[int, int]
Need = tuple[Formula, bool, int]  # a subformula, whether no `not` stands over it, and a region of the samples
ALTERNATIVES = 3  # the most comparisons shown for one verdict


@dataclass(frozen=True)
class Explainer:
    """Its formulas are in normal form, except those of `triggers`. An operand is named by its `side`."""

    run: Evaluation
    robustness: Robustness
    verdict: semantics.Verdict  # any whose sign is the truth
    timeline: Timeline
    labels: Mapping[Expr, str]

    def evidence(self, formula: Formula) -> list[Evidence]:
        """The comparison that the robustness comes from, and then the other sides of a violated `or`."""
        return self.deciding(formula, 0, self.robustness, outermost=True)

    def stretches(self, formula: Formula) -> np.ndarray:
        """Those in which a violated formula fails, as `TaskResult.spans`."""
        found = self._failing(formula)
        return found[0] if len(found) == 1 else union(found)

    def unknown(self, formula: Formula, at: int) -> str:
        """What the verdict of an inconclusive formula hangs on."""
        if isinstance(formula, Compare):
            return self._gap(formula, at)
        if isinstance(formula, Exact):
            return self._under_exact.unknown(formula.body, at)
        if isinstance(formula, Temporal) and self.run.grid.unknown(formula.window)[at]:
            return self._unseen(formula.window, at)
        for side, samples in self._below(formula, at, at + 1):
            if reason := self.first_unknown(formula, side, *samples):
                return reason
        raise AssertionError("an unknown verdict has an unknown part")

    def first_unknown(self, formula: Formula, side: int, start: int, stop: int) -> str | None:
        part = children(formula)[side]
        if isinstance(formula, Temporal):  # the run has stored these
            unknown = self.operand(formula, side, self.verdict, start, max(start, stop)) == 0
        else:
            unknown = self._truths([part], start, max(start, stop))[0] == 0
        return self.unknown(part, start + int(unknown.argmax())) if unknown.any() else None

    def triggers(self, root: Formula, needs: Mapping[Need, Range]) -> dict[Formula, bool]:
        """For each `implies` that the `needs` lead to, whether its left side is true where that matters."""
        pending: dict[Formula, dict[tuple[bool, int], Range]] = defaultdict(dict)
        for (formula, *key), samples in needs.items():
            pending[formula][tuple(key)] = samples  # type: ignore[index]
        fired: dict[Formula, bool] = {}
        for formula in reversed(subformulas(root)):
            for (positive, region), wanted in pending.pop(formula, {}).items():
                if positive and isinstance(formula, Implies) and not fired.get(formula):
                    quiet = self.run.values([self.verdict.lower(Not(formula.left))], *wanted)
                    fired[formula] = bool(quiet.min() < 0)
                for side, reach in self._below(formula, *wanted):
                    negates = isinstance(formula, Not) or (isinstance(formula, Implies) and side == 0)
                    below = pending[children(formula)[side]]
                    for place, (low, high) in self._regions(formula, region, reach):
                        if low < high:
                            before = below.get((positive != negates, place), (low, high))
                            below[positive != negates, place] = min(low, before[0]), max(high, before[1])
        return fired

    def deciding(
        self, formula: Formula, at: int, measure: Measure, outermost: bool = False
    ) -> list[Evidence]:
        match formula:
            case Compare():
                return [] if MASK in formula.text else [self._evidence(formula, at)]
            case Exact(body):
                inner = self._under_exact
                return inner.deciding(body, at, inner.verdict)
            case Previous(body):
                return self.deciding(body, at - 1, measure) if at else []
            case And(parts) if parts:
                values, truths = self._measured(parts, at, measure, outermost)
                return self.deciding(parts[extreme(values, truths, lowest=True)], at, measure, outermost)
            case Or(parts) if parts:
                return self._deciding_or(parts, at, measure, outermost)
            case Always(window) | Eventually(window):
                return self.deciding_over(formula, 0, *self.reach(window, at), measure)
            case Until(window) | Release(window):
                reachable = len(range(*self.reach(window, at)))
                return self.deciding_until(formula, *self.reach(window.from_now, at), reachable, measure)
        return []

    def deciding_over(
        self, formula: Temporal, side: int, start: int, stop: int, measure: Measure
    ) -> list[Evidence]:
        """Of an `always` or an `eventually` on these samples, or of the left side of an `until`."""
        if start >= stop:
            return []
        way = -1 if formula.window.past and len(children(formula)) == 2 else 1
        values, truths = (
            self.operand(formula, side, each, start, stop)[::way] for each in (measure, self.verdict)
        )
        sample = range(start, stop)[::way][extreme(values, truths, isinstance(formula, Always | Until))]
        return self.deciding_under(formula, side, sample, measure)

    def deciding_until(
        self, formula: Until | Release, start: int, stop: int, reachable: int, measure: Measure
    ) -> list[Evidence]:
        """The best of the `reachable` farthest samples, unless the left side is worse on the way there."""
        if not reachable:
            return []
        return self.deciding_under(formula, *self.decisive(formula, start, stop, reachable, measure), measure)

    def decisive(
        self, formula: Until | Release, start: int, stop: int, reachable: int, measure: Measure
    ) -> tuple[int, int]:
        """The side and the sample that `deciding_until` explains."""
        samples = range(start, stop)[:: -1 if formula.window.past else 1]
        keep, goal = self.as_until(formula, measure, start, stop, reachable)
        may_keep, may_reach = self.as_until(formula, self.verdict, start, stop, reachable)
        values, truths = (scores(*rows)[-reachable:] for rows in ((keep, goal), (may_keep, may_reach)))
        best = len(samples) - reachable + extreme(values, truths, lowest=False)
        if self._falls_short(formula, samples[best], measure, keep[:best], goal[best]):
            return 0, samples[extreme(keep[:best], may_keep[:best], lowest=True)]
        return 1, samples[best]

    def _falls_short(
        self, formula: Formula, at: int, measure: Measure, keep: np.ndarray, goal: float
    ) -> bool:
        """Whether the left side of an `until` is worse on the way than its goal at a sample."""
        return bool((keep < goal).any())

    def as_until(
        self, formula: Until | Release, measure: Measure, start: int, stop: int, reachable: int
    ) -> list[np.ndarray]:
        """Its two operands, from the nearest sample to the farthest. A release is a negated `until`.

        The run has the right side only at the `reachable` samples, so it is NaN at the others.
        """
        past = formula.window.past
        way = -1 if past else 1
        keep = self.operand(formula, 0, measure, start, stop)[::way]
        low, high = (start, start + reachable) if past else (stop - reachable, stop)
        goal = self.operand(formula, 1, measure, low, high)[::way]
        if reachable < len(keep):
            goal = np.append(np.full(len(keep) - reachable, np.nan), goal)
        return [keep, goal] if isinstance(formula, Until) else [-keep, -goal]

    def operand(self, formula: Temporal, side: int, measure: Measure, start: int, stop: int) -> np.ndarray:
        return self.run.values([measure.operands(formula)[side]], start, stop)[0]

    def failing_samples(self, formula: Temporal, start: int, stop: int) -> np.ndarray:
        """The first and last sample of each run in which its first operand fails."""
        failing = self.operand(formula, 0, self.verdict, start, max(start, stop)) < 0
        if not isinstance(formula.window, View):
            return start + _runs(failing)
        seen = np.flatnonzero(self.timeline.masks[formula.window.key][start:stop])
        return start + seen[_runs(failing[seen])]

    def reach(self, window: Window, at: int) -> Range:
        return self.run.grid.reach(window, at, at + 1)

    @property
    def _under_exact(self) -> Self:
        """There, a run has only the verdict itself."""
        return self if isinstance(self.verdict, Verdict) else replace(self, verdict=Verdict())

    def deciding_under(self, formula: Temporal, side: int, sample: int, measure: Measure) -> list[Evidence]:
        return self.deciding(children(formula)[side], sample, measure)

    def _deciding_or(
        self, parts: Sequence[Formula], at: int, measure: Measure, outermost: bool
    ) -> list[Evidence]:
        parts = parts[::-1]  # at a tie, a consequence says more than its trigger
        values, truths = self._measured(parts, at, measure, outermost)
        chosen = parts[extreme(values, truths, lowest=False)]
        found = self.deciding(chosen, at, measure, outermost)
        if truths.max() < 0:
            for part in parts:
                if part is not chosen and len(found) < ALTERNATIVES:
                    found = found + self.deciding(part, at, measure, outermost)[:1]
        return found

    def _failing(self, formula: Formula) -> list[np.ndarray]:
        """Arrays of stretches."""
        match formula:
            case Always(window):
                return [self.failing_stretches(formula, *self.reach(window, 0))]
            case And() | Or() | Exact():
                parts = children(formula)
                failed = [part for part, truth in zip(parts, self._truths(parts, 0, 1)) if truth < 0]
                if not isinstance(formula, And):  # in `p implies always q` it is q that fails
                    failed = [part for part in failed if not isinstance(part, Compare)] or failed[:1]
                if failed:
                    return [found for part in dict.fromkeys(failed) for found in self._failing(part)]
            case Eventually(window) | Until(window):
                if isinstance(formula, Until):
                    broken = self.first_broken(formula, 0, self.reach(window.from_now, 0)[1])
                    if len(broken):
                        return [broken]
                low, high = self.reach(window, 0)
                if low < high:
                    return [self.timeline.stretches(np.array([[low, high - 1]]))]
        for evidence in self.evidence(formula):
            return [np.array([[evidence.time, evidence.time, evidence.following]])]
        return [self.timeline.stretches(np.array([[0, 0]]))]

    def failing_stretches(self, formula: Temporal, start: int, stop: int) -> np.ndarray:
        return self.timeline.stretches(self.failing_samples(formula, start, stop))

    def first_broken(self, formula: Until, start: int, stop: int) -> np.ndarray:
        """The first sample at which its left side fails, as one stretch or none."""
        return self.timeline.stretches(self.failing_samples(formula, start, stop)[:1, [0, 0]])

    def _evidence(self, compare: Compare, at: int) -> Evidence:
        time, _, following = self.timeline.stretches(np.array([[at, at]]))[0].tolist()
        return Evidence(compare.text, time, self.timeline.stamp(at), self._values(compare, at), following)

    def _gap(self, compare: Compare, at: int) -> str:
        """Why a comparison is unknown."""
        now = f"t = {self._time(at):.12g}"
        for label, back in self._reads(compare):
            if silence := self.timeline.silence(label, at):
                start, end = silence
                hold = self.timeline.log.fields[label].signal.hold
                advice = "" if hold or not start else "; if it is logged only on change, declare it `hold`"
                return f"`{label}` is silent from t = {start:.12g} to {end:.12g}{advice}"
            if math.isnan(self.timeline.row(label, back)[at]):
                return f"`{label}` has no value {'before' if back else 'at'} {now}"
        for expr in walk([compare.left, compare.right]):
            if expr.op in ("rho", "time_to", "integral", "final", *WORDS):
                return f"`{compare.text}` at {now} hangs on a gap or a silence, or is not a number"
        return f"`{compare.text}` is not a number at {now}"

    def _unseen(self, window: Window, at: int) -> str:
        """Why part of a window is unknown."""
        now = self._time(at)
        reach = now + (window.start if window.end == math.inf else window.end)
        end = self.timeline.log.duration
        if not window.past and reach > end:
            return f"a window reaches t = {reach:.12g}, and the trace ends at t = {end:.12g}"
        return f"the window [{window.start:g}, {window.end:g}] at t = {now:.12g} holds no sample"

    def _time(self, sample: int) -> float:
        return float(self.timeline.clock.seconds(slice(sample, sample + 1))[0])

    def _reads(self, compare: Compare, in_words: bool = False) -> list[tuple[str, int]]:
        """Each signal that it reads, and how many rows back. Not those in a window or an integral."""
        passed = ("prev", *WORDS) if in_words else ("prev",)
        nearby = walk([compare.left, compare.right], lambda e: e.op not in OPERATORS and e.op not in passed)
        found = [(leaf, 0) for leaf in nearby if leaf in self.labels]
        found += [(leaf.data[1].leaf, leaf.data[1].samples) for leaf in nearby if leaf.kind == "earlier"]
        found.sort(key=lambda read: (read[0].data, read[1]))
        return [(self.labels[leaf], back) for leaf, back in found if leaf in self.labels]

    def _values(self, compare: Compare, sample: int) -> dict[str, float | bool | str | None]:
        """Of its words, such as `mean(x, 2)`, and then of its signals."""
        found = {}
        for expr in walk([compare.left, compare.right], lambda e: e.op not in OPERATORS):
            if (
                expr.op in WORDS
                and expr.data.text
                and (value := self.run.stored(lowered(expr), sample)) is not None
            ):
                signal = expr.args[0] if expr.op in ("delay", "initial") else None
                found[expr.data.text] = self._typed(value, self.labels.get(signal))  # type: ignore[arg-type]
        for label, _ in self._reads(compare, in_words=True):
            found[label] = self._typed(float(self.timeline.row(label)[sample]), label)
        return found

    def _typed(self, value: float, label: str | None) -> float | bool | str | None:
        """As a value of the signal with this label."""
        log = self.timeline.log
        kind = log.fields[label].signal.type if label else "number"
        if math.isnan(value):
            return None
        if kind == "text":
            return log.texts[int(value)]
        return bool(value) if kind == "boolean" else value

    def _below(self, formula: Formula, start: int, stop: int) -> Iterator[tuple[int, Range]]:
        """Each operand, with the samples of it that these samples of the formula depend on."""
        match formula:
            case Always(window) | Eventually(window):
                yield 0, self.run.grid.reach(window, start, stop)
            case Until(window) | Release(window):
                yield 1, self.run.grid.reach(window, start, stop)
                yield 0, self.run.grid.reach(window.from_now, start, stop)
            case Previous():
                yield 0, (max(start - 1, 0), stop - 1)
            case _:
                yield from ((side, (start, stop)) for side in range(len(children(formula))))

    def _regions(self, formula: Formula, region: int, samples: Range) -> list[tuple[int, Range]]:
        """A log is one region. A live stream has its first rows and its latest."""
        return [(region, samples)]

    def _truths(self, formulas: Sequence[Formula], start: int, stop: int) -> np.ndarray:
        return self.run.values([self.verdict.value(each) for each in formulas], start, stop)

    def _measured(
        self, formulas: Sequence[Formula], at: int, measure: Measure, outermost: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Their values and their truths at one sample."""
        lower = measure.value if outermost else measure.operand
        return self._at_sample(formulas, at, lower), self._at_sample(formulas, at, self.verdict.value)

    def _at_sample(
        self, formulas: Sequence[Formula], at: int, lower: Callable[[Formula], Expr]
    ) -> np.ndarray:
        """Many of one shape are computed from their template, and never lowered one by one."""
        found: dict[Formula, float] = {}
        if len(formulas) > semantics.MANY:
            for family in families(filter(is_propositional, formulas)):
                if len(family.members) >= semantics.MANY and self.verdict.can_roll(family.template):
                    found |= zip(family.members, self.run.of_members(lower(family.template), family, at))
        rest = [formula for formula in formulas if formula not in found]
        found |= zip(rest, self.run.values(list(map(lower, rest)), at, at + 1)[:, 0])
        return np.array([found[formula] for formula in formulas])


def scores(keep: np.ndarray, goal: np.ndarray) -> np.ndarray:
    """Of an `until` that is met at each sample: the least of its goal there and its left side before."""
    return np.minimum(goal, np.fmin.accumulate(np.append(np.inf, keep[:-1])))


def extreme(values: np.ndarray, truths: np.ndarray, lowest: bool) -> int:
    """Where the least or greatest value is, among those that settle the verdict if any do."""
    fold = np.fmin if lowest else np.fmax
    index = int(np.argmax(values == fold.reduce(values)))
    if truths[index] < 0 if lowest else truths[index] > 0:
        return index
    candidates = np.flatnonzero(truths < 0 if lowest else truths > 0)
    if not len(candidates):
        return index
    values = values[candidates]
    return int(candidates[np.argmax(values == fold.reduce(values))])


def _runs(flags: np.ndarray) -> np.ndarray:
    """The first and last index of each run of true flags."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return edges.reshape(-1, 2) - (0, 1)
