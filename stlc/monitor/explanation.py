"""Why a formula came out as it did: a walk down from its first sample, over the values of one run."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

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
from stlc.ir.words import WORDS
from stlc.monitor.evaluation import Evaluation
from stlc.monitor.results import Evidence, union
from stlc.monitor.rewriting import MASK, View
from stlc.monitor.semantics import Robustness, Verdict, lowered
from stlc.monitor.timeline import Timeline

Moment = tuple[Compare, int]
Measure = Callable[[Formula], Expr]  # the value by which one part decides over another
Range = tuple[int, int]
ALTERNATIVES = 3  # the most comparisons shown for one verdict


@dataclass(frozen=True)
class Explainer:
    """Its formulas are in normal form, except those of `idle_triggers`."""

    run: Evaluation
    robustness: Robustness
    verdict: Verdict
    timeline: Timeline
    labels: Mapping[Expr, str]

    def evidence(self, formula: Formula) -> list[Evidence]:
        """The comparison that the robustness comes from, and then the other sides of a violated `or`."""
        return [
            Evidence(compare.text, self._time(at), self.timeline.stamp(at), self._values(compare, at))
            for compare, at in self._deciding(formula, 0, self.robustness.value)
        ]

    def stretches(self, formula: Formula) -> np.ndarray:
        """The first and last time of each stretch in which a violated formula fails."""
        found = [self.timeline.clock.seconds(samples) for samples in self._failing(formula)]
        return found[0] if len(found) == 1 else union(found, self.timeline.times)

    def unknown(self, formula: Formula, at: int) -> str:
        """What the verdict of an inconclusive formula hangs on."""
        if isinstance(formula, Compare):
            return self._gap(formula, at)
        if isinstance(formula, Temporal) and self.run.grid.unknown(formula.window)[at]:
            return self._unseen(formula.window, at)
        for part, (low, high) in self._below(formula, at, at + 1):
            unknown = np.flatnonzero(self._truths([part], low, high)[0] == 0)
            if len(unknown):
                return self.unknown(part, low + int(unknown[0]))
        raise AssertionError("an unknown verdict has an unknown part")

    def idle_triggers(self, root: Formula) -> list[str]:
        """The left sides of `implies` that are true at none of the samples that matter."""
        needs: dict[tuple[Formula, bool], Range] = {(root, True): (0, 1)}
        idle = []
        for formula in reversed(subformulas(root)):
            for positive in (True, False):
                wanted = needs.get((formula, positive))
                if wanted is None:
                    continue
                if positive and isinstance(formula, Implies):
                    quiet = self.run.values([self.verdict.lower(Not(formula.left))], *wanted)
                    if quiet.min() >= 0:
                        idle.append(formula.text)
                for part, (low, high) in self._below(formula, *wanted):
                    is_trigger = isinstance(formula, Implies) and part is formula.left
                    key = part, positive != (is_trigger or isinstance(formula, Not))
                    if low < high:
                        before = needs.get(key, (low, high))
                        needs[key] = min(low, before[0]), max(high, before[1])
        return list(dict.fromkeys(idle))

    def _deciding(self, formula: Formula, at: int, measure: Measure) -> list[Moment]:
        if measure == self.robustness.value and not isinstance(formula, And | Or):
            measure = self.robustness.operand
        match formula:
            case Compare():
                return [] if MASK in formula.text else [(formula, at)]
            case Exact(body):
                return self._deciding(body, at, self.verdict.value)
            case Previous(body):
                return self._deciding(body, at - 1, measure) if at else []
            case And(parts) if parts:
                values, truths = self._measured(parts, at, at + 1, measure)
                return self._deciding(parts[_extreme(values[:, 0], truths[:, 0], lowest=True)], at, measure)
            case Or(parts) if parts:
                return self._deciding_or(parts, at, measure)
            case Always(window, body) | Eventually(window, body):
                low, high = self._reach(window, at)
                if low < high:
                    (values,), (truths,) = self._measured([body], low, high, measure)
                    sample = low + _extreme(values, truths, lowest=isinstance(formula, Always))
                    return self._deciding(body, sample, measure)
            case Until() | Release():
                return self._deciding_until(formula, at, measure)
        return []

    def _deciding_or(self, parts: Sequence[Formula], at: int, measure: Measure) -> list[Moment]:
        parts = parts[::-1]  # at a tie, a consequence says more than its trigger
        values, truths = self._measured(parts, at, at + 1, measure)
        chosen = parts[_extreme(values[:, 0], truths[:, 0], lowest=False)]
        found = self._deciding(chosen, at, measure)
        if truths.max() < 0:
            for part in parts:
                if part is not chosen and len(found) < ALTERNATIVES:
                    found += self._deciding(part, at, measure)[:1]
        return found

    def _deciding_until(self, formula: Until | Release, at: int, measure: Measure) -> list[Moment]:
        """The best sample to reach, unless the left side is worse on the way there."""
        window = formula.window
        reachable = len(range(*self._reach(window, at)))
        if not reachable:
            return []
        low, high = self._reach(window.from_now, at)
        way = -1 if window.past else 1
        sign = 1 if isinstance(formula, Until) else -1  # a release is a negated `until`
        samples = range(low, high)[::way]
        measured = self._measured([formula.left, formula.right], low, high, measure)
        values, truths = (sign * rows[:, ::way] for rows in measured)

        def scores(keep: np.ndarray, goal: np.ndarray) -> np.ndarray:
            kept_so_far = np.fmin.accumulate(np.append(np.inf, keep[:-1]))
            return np.minimum(goal, kept_so_far)[-reachable:]

        best = len(samples) - reachable + _extreme(scores(*values), scores(*truths), lowest=False)
        keep, goal = values
        if (keep[:best] < goal[best]).any():
            worst = _extreme(keep[:best], truths[0, :best], lowest=True)
            return self._deciding(formula.left, samples[worst], measure)
        return self._deciding(formula.right, samples[best], measure)

    def _failing(self, formula: Formula) -> list[np.ndarray]:
        """Arrays of stretches, each as its first and last sample."""
        match formula:
            case Always(window, body):
                low, high = self._reach(window, 0)
                failing = self._truths([body], low, high)[0] < 0
                if not isinstance(window, View):
                    return [low + _runs(failing)]
                seen = np.flatnonzero(self.timeline.masks[window.key][low:high])
                return [low + seen[_runs(failing[seen])]]
            case And() | Or() | Exact():
                parts = children(formula)
                failed = [part for part, truth in zip(parts, self._truths(parts, 0, 1)) if truth < 0]
                if not isinstance(formula, And):  # in `p implies always q` it is q that fails
                    failed = [part for part in failed if not isinstance(part, Compare)] or failed[:1]
                if failed:
                    return [found for part in dict.fromkeys(failed) for found in self._failing(part)]
            case Eventually(window) | Until(window):
                low, high = self._reach(window, 0)
                if isinstance(formula, Until):
                    _, farthest = self._reach(window.from_now, 0)
                    broken = np.flatnonzero(self._truths([formula.left], 0, farthest) < 0)
                    if len(broken):
                        return [np.array([[broken[0], broken[0]]])]
                if low < high:
                    return [np.array([[low, high - 1]])]
        at = next((sample for _, sample in self._deciding(formula, 0, self.robustness.value)), 0)
        return [np.array([[at, at]])]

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
            if expr.op in WORDS and (value := self.run.stored(lowered(expr), sample)) is not None:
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

    def _below(self, formula: Formula, start: int, stop: int) -> Iterator[tuple[Formula, Range]]:
        """Each subformula, with the samples of it that these samples of the formula depend on."""
        match formula:
            case Always(window, body) | Eventually(window, body):
                yield body, self.run.grid.reach(window, start, stop)
            case Until(window, left, right) | Release(window, left, right):
                yield right, self.run.grid.reach(window, start, stop)
                yield left, self.run.grid.reach(window.from_now, start, stop)
            case Previous(body):
                yield body, (max(start - 1, 0), stop - 1)
            case _:
                yield from ((part, (start, stop)) for part in children(formula))

    def _reach(self, window: Window, at: int) -> Range:
        return self.run.grid.reach(window, at, at + 1)

    def _truths(self, formulas: Sequence[Formula], start: int, stop: int) -> np.ndarray:
        return self.run.values([self.verdict.value(each) for each in formulas], start, stop)

    def _measured(
        self, formulas: Sequence[Formula], start: int, stop: int, measure: Measure
    ) -> tuple[np.ndarray, np.ndarray]:
        """Their values and their truths, a row a formula."""
        return self.run.values(list(map(measure, formulas)), start, stop), self._truths(formulas, start, stop)


def _runs(flags: np.ndarray) -> np.ndarray:
    """The first and last index of each run of true flags."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return edges.reshape(-1, 2) - (0, 1)


def _extreme(values: np.ndarray, truths: np.ndarray, lowest: bool) -> int:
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
