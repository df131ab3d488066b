"""Why a formula came out as it did: a walk down from its first sample, over the values of one run."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from stlc.ir import semantics
from stlc.ir.expr import walk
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
    Until,
    Window,
    children,
    subformulas,
)
from stlc.ir.operators import OPERATORS
from stlc.monitor.evaluation import Evaluation
from stlc.traces.reading import Trace

Moment = tuple[Compare, int]
Range = tuple[int, int]
ALTERNATIVES = 3  # the most comparisons shown for one verdict


@dataclass(frozen=True)
class Explainer:
    """Its formulas are in normal form, except those of `idle_triggers`."""

    run: Evaluation
    robustness: semantics.Robustness
    verdict: semantics.Verdict
    trace: Trace

    def deciding(self, formula: Formula, at: int) -> list[Moment]:
        """The comparison that the robustness comes from, and then the other sides of a violated `or`."""
        match formula:
            case Compare():
                return [(formula, at)]
            case Exact(body):
                return replace(self, robustness=self.verdict).deciding(body, at)
            case Previous(body):
                return self.deciding(body, at - 1) if at else []
            case And(parts) | Or(parts) if parts:
                lowest = isinstance(formula, And)
                parts = parts if lowest else parts[::-1]  # at a tie, a consequence says more than its trigger
                values, truths = (rows[:, 0] for rows in self._both(parts, at, at + 1))
                chosen = parts[_extreme(values, truths, lowest)]
                found = self.deciding(chosen, at)
                for part in parts if not lowest and truths.max() < 0 else ():
                    if part is not chosen and len(found) < ALTERNATIVES:
                        found += self.deciding(part, at)[:1]
                return found
            case Always(window, body) | Eventually(window, body):
                low, high = self._reach(window, at)
                if low < high:
                    (values,), (truths,) = self._both([body], low, high)
                    return self.deciding(body, low + _extreme(values, truths, isinstance(formula, Always)))
            case Until() | Release():
                return self._deciding_until(formula, at)
        return []

    def _deciding_until(self, formula: Until | Release, at: int) -> list[Moment]:
        """The best sample to reach, unless the left side is worse on the way there."""
        window, sign = formula.window, 1 if isinstance(formula, Until) else -1
        low, high = self._reach(window.from_now, at)
        way, held = -1 if window.past else 1, len(range(*self._reach(window, at)))
        if not held:
            return []
        samples = range(low, high)[::way]
        values, truths = (
            sign * rows[:, ::way] for rows in self._both([formula.left, formula.right], low, high)
        )
        options = [
            np.minimum(goal, np.fmin.accumulate(np.append(np.inf, keep[:-1])))[-held:]
            for keep, goal in (values, truths)
        ]
        best = len(samples) - held + _extreme(options[0], options[1], lowest=False)
        keep, goal = values
        if (keep[:best] < goal[best]).any():
            return self.deciding(formula.left, samples[_extreme(keep[:best], truths[0, :best], lowest=True)])
        return self.deciding(formula.right, samples[best])

    def stretches(self, formula: Formula) -> list[np.ndarray]:
        """The first and last sample of each stretch in which a violated formula fails."""
        match formula:
            case Always(window, body):
                low, high = self._reach(window, 0)
                failing = self._truths([body], low, high)[0] < 0
                edges = np.flatnonzero(np.diff(failing, prepend=False, append=False))
                return [low + edges.reshape(-1, 2) - (0, 1)]
            case And() | Or() | Exact():
                parts = children(formula)
                failed = [part for part, truth in zip(parts, self._truths(parts, 0, 1)) if truth < 0]
                # In `p implies always q` it is q that fails.
                timed = [part for part in failed if isinstance(formula, And) or not isinstance(part, Compare)]
                return [
                    found for part in dict.fromkeys(timed or failed[:1]) for found in self.stretches(part)
                ]
            case Eventually(window) | Until(window):
                low, high = self._reach(window, 0)
                if isinstance(formula, Until):
                    broken = np.flatnonzero(
                        self._truths([formula.left], 0, self._reach(window.from_now, 0)[1]) < 0
                    )
                    low, high = (broken[0], broken[0] + 1) if len(broken) else (low, high)
                if low < high:
                    return [np.array([[low, high - 1]])]
        at = next((sample for _, sample in self.deciding(formula, 0)), 0)
        return [np.array([[at, at]])]

    def unknown(self, formula: Formula, at: int) -> str:
        """What the verdict of an inconclusive formula hangs on."""
        now = self.time(at)
        match formula:
            case Compare():
                for sample in range(at, max(at - 2, -1), -1):  # `prev` may be the cause
                    for label in (k for k, value in self.values(formula, sample).items() if value is None):
                        return f"`{label}` has no value at t = {self.time(sample):.12g}"
                return f"`{formula.text}` is not a number at t = {now:.12g}"
            case Previous(body):
                return self.unknown(body, at - 1)
            case Always(window) | Eventually(window) | Until(window) | Release(window):
                if self.run.grid.unknown(window)[at]:
                    bound = window.start if window.end == math.inf else window.end
                    end = self.time(self.run.grid.size - 1)
                    if not window.past and now + bound > end:
                        return (
                            f"a window reaches t = {now + bound:.12g}, and the trace ends at t = {end:.12g}"
                        )
                    return f"the window [{window.start:g}, {window.end:g}] at t = {now:.12g} holds no sample"
        for part, (low, high) in self._below(formula, at, at + 1):
            for sample in np.flatnonzero(self._truths([part], low, high)[0] == 0)[:1]:
                return self.unknown(part, low + int(sample))
        raise AssertionError("an unknown verdict has an unknown part")

    def idle_triggers(self, root: Formula) -> list[str]:
        """The left sides of `implies` that are true at none of the samples that matter."""
        needs: dict[tuple[Formula, bool], Range] = {(root, True): (0, 1)}
        idle = []
        for formula in reversed(subformulas(root)):
            for positive in (True, False):
                if (wanted := needs.get((formula, positive))) is None:
                    continue
                if positive and isinstance(formula, Implies):
                    quiet = self.run.values([self.verdict.lower(Not(formula.left))], *wanted)
                    idle += [formula.text] if quiet.min() >= 0 else []
                for part, (low, high) in self._below(formula, *wanted):
                    flips = isinstance(formula, Not) or (
                        isinstance(formula, Implies) and part is formula.left
                    )
                    if low < high:
                        before = needs.get((part, positive != flips), (low, high))
                        needs[part, positive != flips] = min(low, before[0]), max(high, before[1])
        return list(dict.fromkeys(idle))

    def time(self, sample: int) -> float:
        return float(self.trace.clock.seconds(slice(sample, sample + 1))[0])

    def values(self, compare: Compare, sample: int) -> dict[str, float | bool | str | None]:
        """The signals that a comparison reads at a sample, and not as part of a window or an integral."""
        found: dict[str, float | bool | str | None] = {}
        nearby = walk([compare.left, compare.right], lambda e: e.op not in OPERATORS and e.op != "prev")
        for leaf in sorted((e for e in nearby if e.kind), key=lambda e: e.data):
            if leaf in self.trace.rows:
                field, value = self.trace.fields[leaf], float(self.trace.rows[leaf][sample])
                if math.isnan(value):
                    found[field.label] = None
                elif field.signal.type == "text":
                    found[field.label] = self.trace.texts[int(value)]
                else:
                    found[field.label] = bool(value) if field.signal.type == "boolean" else value
        return found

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

    def _both(self, formulas: Sequence[Formula], start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        values = self.run.values([self.robustness.value(each) for each in formulas], start, stop)
        return values, self._truths(formulas, start, stop)


def _extreme(values: np.ndarray, truths: np.ndarray, lowest: bool) -> int:
    """Where the least or greatest value is, among those that settle the verdict if any do."""
    settling = truths < 0 if lowest else truths > 0
    candidates = np.flatnonzero(settling) if settling.any() else None
    values = values if candidates is None else values[candidates]
    index = int(np.argmax(values == (np.fmin if lowest else np.fmax).reduce(values)))
    return index if candidates is None else int(candidates[index])
