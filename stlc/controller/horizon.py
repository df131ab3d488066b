"""What a plan over one horizon must show of a task that goes on beyond it.

Each temporal operator has a *slot*: the same operator over the whole horizon, with its window in two params.
All of its terms that a plan is to meet merge into that one window. What lies past the horizon is left to
later plans: a goal is planned for once its deadline is in sight.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from stlc.controller.past import looks_ahead, operands
from stlc.controller.progress import Term
from stlc.ir.expr import TIME, ZERO, Expr
from stlc.ir.formula import (
    TRUE,
    Always,
    And,
    Compare,
    Eventually,
    Exact,
    Formula,
    Or,
    Release,
    Temporal,
    Until,
    Window,
    children,
    conjuncts,
    normal_form,
    subformulas,
    transform,
    with_children,
)

IDLE = (-2.0, -1.0)  # the window of a slot that asks for nothing


def has_goal(formula: Formula) -> bool:
    return any(isinstance(part, Eventually | Until) and not part.window.past for part in subformulas(formula))


class Horizon:
    def __init__(self, steps: int, dt: float) -> None:
        self.steps, self.dt, self.length = steps, dt, steps * dt
        self.repeated: set[Formula] = set()  # the operators that start again at each sample of another

    def prepared(self, task: Formula) -> Formula:
        """The same task, in the form that progression and the slots need. No operator occurs twice in it."""
        if not looks_ahead(task):
            return Always(Window(0.0, 0.0), task)
        if isinstance(task, And | Or | Exact):
            parts = tuple(map(self.prepared, children(task)))
            return Or(parts) if isinstance(task, Or) else And(parts)
        return self._copy(task, is_repeated=False)

    def _copy(self, formula: Formula, is_repeated: bool) -> Formula:
        if not looks_ahead(formula):
            return formula
        if (
            isinstance(formula, Always)
            and looks_ahead(formula.body)
            and len(parts := conjuncts(formula.body)) > 1
        ):
            return And(tuple(self._copy(replace(formula, body=part), is_repeated) for part in parts))
        if is_repeated and isinstance(formula, Eventually | Until) and formula.window.start > 0:
            return self._copy(self._delayed(formula), is_repeated)
        repeats = {Always: [True], Until: [True, False], Release: [False, True]}.get(type(formula))
        own = children(formula)
        copy = with_children(
            formula,
            [
                self._copy(child, is_repeated or again)
                for child, again in zip(own, repeats or [False] * len(own))
            ],
        )
        if is_repeated:
            self.repeated.add(copy)
        return copy

    def _delayed(self, goal: Eventually | Until) -> Formula:
        """Only goals whose windows start now can merge. So any other becomes one of those, later."""
        delay = math.ceil(goal.window.start / self.dt - 1e-6) * self.dt
        later = Always(
            Window(delay, delay), replace(goal, window=Window(0.0, max(goal.window.end - delay, 0)))
        )
        if isinstance(goal, Until):
            return And((Always(Window(0.0, delay - self.dt), goal.left), later))
        return later

    def in_sight(self, formula: Formula) -> Formula:
        """With each window that is longer than the horizon cut in the plan's favour."""

        def rule(part: Formula) -> Formula:
            if not isinstance(part, Temporal) or part.window.past or not self._outlasts(part.window):
                return part
            if isinstance(part, Until):
                return Or((replace(part, window=Window(part.window.start)), Always(Window(), part.left)))
            if isinstance(part, Eventually) or part.window.start > self.length:
                return TRUE
            return replace(part, window=Window(part.window.start))

        return transform(formula, rule)

    def _outlasts(self, window: Window) -> bool:
        return self.length * (1 + 1e-9) < (window.end if window.end < math.inf else window.start)

    def reach(self, formula: Formula, hurried: bool = False) -> float:
        """The steps that a formula in sight looks ahead. If `hurried`, its goals are met at once."""
        inner = max((self.reach(child, hurried) for child in children(formula)), default=0)
        if not isinstance(formula, Temporal) or formula.window.past:
            return inner
        is_goal, window = isinstance(formula, Eventually | Until), formula.window
        is_open = window.end == math.inf
        own = window.start if (hurried if is_goal else is_open) else min(window.end, self.length)
        return inner + round(own / self.dt, 6)

    def sustained(self, node: Always | Release) -> Formula:
        """From the mission's start, over the samples at which a plan can show its operand."""
        seen = cast(Temporal, with_children(node, map(self.in_sight, children(node))))
        reach = self.reach(operands(seen)[1])
        last = max(self.steps - reach, 0) * self.dt
        if node.window.start > last:
            return TRUE
        if node.window.end <= last:
            return seen
        return replace(seen, window=Window(node.window.start, last if reach else math.inf))

    def opening(self, task: Formula) -> Formula:
        """A task as an ordinary mission's, for the first plan. One that fits the horizon stays as it is."""
        normal = normal_form(task)
        if self.reach(normal) <= self.steps and not any(map(self._goes_on, subformulas(normal))):
            return task
        if isinstance(normal, Always | Release) and not normal.window.past:
            if isinstance(normal, Always) and len(parts := conjuncts(normal.body)) > 1:
                return And(tuple(self.sustained(replace(normal, body=part)) for part in parts))
            return self.sustained(normal)
        if isinstance(normal, And | Or):
            return with_children(normal, map(self.opening, normal.parts))
        return self.in_sight(normal)

    def _goes_on(self, part: Formula) -> bool:
        if not isinstance(part, Temporal) or part.window.past:
            return False
        is_lasting = isinstance(part, Always | Release) and part.window.end == math.inf
        return self._outlasts(part.window) or (is_lasting and self.reach(operands(part)[1]) > 0)

    def slot(self, node: Temporal, param: Callable[[float], Expr]) -> Slot:
        start, end = map(param, IDLE)
        left, right = map(self.in_sight, operands(node))
        is_idle = Compare(end, "<", ZERO)
        formula: Formula
        if isinstance(node, Always | Release):
            kept = Or((Compare(TIME, "<", start), Compare(TIME, ">", end), right))
            formula = Always(Window(), kept) if isinstance(node, Always) else Release(Window(), left, kept)
            reach = self.reach(right)
        else:
            guards = [Compare(TIME, ">=", start)] * (node.window.start > 0) + [Compare(TIME, "<=", end)]
            goal = And((*guards, right))
            formula = (
                Eventually(Window(), goal) if isinstance(node, Eventually) else Until(Window(), left, goal)
            )
            if isinstance(node, Until) and self._outlasts(node.window):
                waits = And((Compare(end, ">", ZERO + self.length), Always(Window(), left)))
                formula = Or((formula, waits))
            formula, reach = Or((is_idle, formula)), self.reach(right, hurried=True)
        return Slot(node, formula, right, start.data[1], max(self.steps - reach, 0), self.steps)


@dataclass(frozen=True, eq=False)
class Slot:
    node: Temporal
    formula: Formula
    operand: Formula  # in sight
    place: int  # among the params, of its window's start. The end follows.
    last: float  # the last sample at which a plan can show the operand
    steps: int

    @cached_property
    def has_goal(self) -> bool:
        return has_goal(self.node)

    def window(self, terms: Sequence[Term]) -> tuple[float, float]:
        """In steps. It asks for all the terms, as far as they are in sight."""
        start = min(term.start for term in terms)
        if not terms[0].is_goal:
            return start, min(max(term.end for term in terms), self.last)
        end = min(term.end for term in terms)
        if start > self.last or self.steps < end < math.inf:
            return (start, self.steps + 1) if isinstance(self.node, Until) and end > self.steps else IDLE
        return start, end

    def robustness(self, term: Term, operand: np.ndarray) -> float:
        """Roughly, from the operand's along a plan. It is zero for a goal that is out of sight."""
        start, end = self.window([term])
        seen = operand[max(math.ceil(start), 0) : max(math.floor(min(end, self.steps)) + 1, 0)]
        return float(seen.max() if len(seen) else 0) if term.is_goal else float(seen.min(initial=np.inf))
