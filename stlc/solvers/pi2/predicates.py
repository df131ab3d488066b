"""Which predicates guidance can push on (Varnai, 2019, section 4.1).

They are the mission's own, and not its clauses: a funnel or a trained network may name a whole `and`.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from stlc.ir.calculus import gradient
from stlc.ir.corners import smooth_parts
from stlc.ir.expr import TIME, ZERO, Expr, dot, kinds, substitute, var, walk, without
from stlc.ir.formula import (
    And,
    Eventually,
    Exact,
    Formula,
    Window,
    children,
    comparisons,
    is_temporal,
    normal_form,
)
from stlc.ir.problem import Funnel, Problem
from stlc.ir.requirements import task_margin
from stlc.ir.semantics import FIRST, MARGIN, STEP, Number
from stlc.ir.system import formulas_in
from stlc.solvers.pi2.crowds import Crowd, thinned

LOOK = var("look")  # how far ahead in time a predicate of higher relative degree is read
MOST_LOOKS = 3  # so relative degree four
_OF_THE_STATE = {"state", "signal", "param", "time", "obstacle"}


@dataclass(frozen=True)
class Predicate:
    value: Expr  # its robustness
    height: Expr  # what its funnel bounds: `value`, at the state that the drift leads to if `looks` > 0
    looks: int  # its relative degree, less one
    input_gains: list[Expr]  # the thesis's v(x): what each input adds to the height's rate
    name: str | None
    label: str  # its name, or else its text
    funnel: Funnel
    margins: set[Expr] = field(default_factory=set)  # of the tasks that use it


class ControlAffine:
    """The dynamics as guidance sees them: x' = f(x) + g(x) u, with no memory."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        rates = memoryless(problem.dynamics)
        if problem.integrator == "discrete":
            rates = [(following - state) / STEP for state, following in zip(problem.x, rates)]
        rest = dict.fromkeys(problem.u, ZERO)
        self.drift = substitute(rates, rest)
        self.columns = [list(column) for column in zip(*(gradient(rate, problem.u) for rate in rates))]
        self.columns_at_rest = [substitute(column, rest) for column in self.columns]

    def input_gains(self, height: Expr) -> list[Expr]:
        """Equation 4.3."""
        by_state = gradient(height, self.problem.x)
        return [dot(by_state, column) for column in self.columns_at_rest]

    def looked_ahead(self, value: Expr) -> tuple[Expr, int] | None:
        """A predicate as far along the drift as it takes for an input to show, and how many looks that is."""
        ahead = {state: state + LOOK * rate for state, rate in zip(self.problem.x, self.drift)}
        for looks in range(MOST_LOOKS + 1):
            acting = [gain is not ZERO for gain in self.input_gains(value)]
            if any(acting) and (looks or not self._is_sampled_chain(value, acting)):
                return value, looks
            (value,) = substitute([value], ahead | {TIME: TIME + LOOK})
        return None

    def _is_sampled_chain(self, value: Expr, acting: list[bool]) -> bool:
        """A sampled double integrator's input shows in the position at once, but acts by the velocity."""
        if self.problem.integrator != "discrete":
            return False
        read = {expr for expr in walk([value]) if expr.kind == "state"}
        behind = {e for e in walk(self.drift[state.data[1]] for state in read) if e.kind == "state"} - read
        columns = [column for column, acts in zip(self.columns_at_rest, acting) if acts]
        return any(column[state.data[1]] is not ZERO for column in columns for state in behind)


def memoryless(roots: Iterable[Expr]) -> list[Expr]:
    return substitute(without("prev", roots), {FIRST: 0})


class GuidedFormulas:
    """The mission's formulas as `roots`, cut at the parts that guidance works on.

    `leaves` gives each such part's place among the `predicates`, or None if no input can move it.
    """

    def __init__(self, dynamics: ControlAffine, with_crowds: bool) -> None:
        problem, self._dynamics, self._number = dynamics.problem, dynamics, Number()
        self._names = {self._number.lower(named): named.name for named in problem.predicates}
        funnels = problem.funnels
        self._funnels = {value: funnels[name] for value, name in self._names.items() if name in funnels}
        self.predicates: list[Predicate] = []
        self.leaves: dict[Formula, int | None] = {}
        self._places: dict[Expr, int | None] = {}

        roots = [(normal_form(task.formula), task_margin(index)) for index, task in enumerate(problem.tasks)]
        roots += [
            (normal_form(Eventually(Window(), goal)), MARGIN) for goal in formulas_in(problem, "time_to")
        ]
        roots += [(smooth_parts(limit.as_task()), ZERO) for limit in problem.limits if not limit.whole_plan]
        self.roots = [formula for formula, _ in roots]
        crowds: list[Crowd] = []
        if with_crowds:
            self.roots, crowds = thinned(self.roots, self._has_funnel)
        for root, (_, margin) in zip(self.roots, roots):
            self._collect(root, margin, set())
        for value in self._funnels:
            if value not in self._places:
                self._add(value, MARGIN)
        # Each crowd that an input can move, with the height of its first stand-in.
        self.crowds = {
            crowd: self.predicates[place].height
            for crowd in crowds
            if (place := self.leaves.get(crowd.stand_ins[0])) is not None
        }

    def margins(self, scalars: Mapping[Expr, float]) -> np.ndarray:
        """What each predicate must reach, as a column."""
        found = [max(scalars.get(margin, 0.0) for margin in each.margins) for each in self.predicates]
        return np.array(found).reshape(-1, 1)

    def _has_funnel(self, formula: Formula) -> bool:
        return bool(self._funnels) and self._number.value(formula) in self._funnels

    def _collect(self, formula: Formula, margin: Expr, seen: set[Formula]) -> None:
        if formula in seen:
            return
        seen.add(formula)
        if not is_temporal(formula) and (self._has_funnel(formula) or not isinstance(formula, And | Exact)):
            text = " or ".join(part.text for part in comparisons(formula))
            self.leaves[formula] = self._add(self._number.value(formula), margin, text)
            return
        for part in children(formula):
            self._collect(part, margin, seen)

    def _add(self, value: Expr, margin: Expr, text: str = "") -> int | None:
        if value not in self._places:
            self._places[value] = None
            finite = all(math.isfinite(expr.data) for expr in walk([value]) if expr.op == "const")
            if finite and kinds(value) <= _OF_THE_STATE and (found := self._dynamics.looked_ahead(value)):
                height, looks = found
                name, funnel = self._names.get(value), self._funnels.get(value, Funnel())
                gains = self._dynamics.input_gains(height)
                self._places[value] = len(self.predicates)
                self.predicates.append(Predicate(value, height, looks, gains, name, name or text, funnel))
        place = self._places[value]
        if place is not None:
            self.predicates[place].margins.add(margin)
        return place
