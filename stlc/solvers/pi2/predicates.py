"""Which predicates guidance can push on, and when a mission needs each of them to hold."""

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass

from stlc.ir.calculus import gradient
from stlc.ir.corners import smooth_parts
from stlc.ir.expr import TIME, ZERO, Expr, dot, kinds, substitute, var, walk, without
from stlc.ir.formula import (
    Always,
    And,
    Eventually,
    Exact,
    Formula,
    Or,
    Release,
    Until,
    Window,
    children,
    comparisons,
    is_temporal,
    normal_form,
)
from stlc.ir.problem import Funnel, Problem
from stlc.ir.semantics import FIRST, STEP, Number
from stlc.ir.system import formulas_in

LOOK = var("look")  # how far ahead in time a predicate of higher relative degree is read
DEEPEST = 3  # look-aheads, so relative degree four
MOST_DEMANDS = 2000
_OF_THE_STATE = {"state", "signal", "param", "time"}

Pick = Callable[[Hashable], float]  # makes each free choice, as a number from 0 to 1
Stretch = tuple[Formula, float, float]  # it must hold from the first time to the last


@dataclass(frozen=True)
class Predicate:
    value: Expr  # its robustness
    height: Expr  # what its funnel bounds: `value`, at the state that the drift leads to if `depth` > 0
    depth: int  # its relative degree, less one
    slopes: list[Expr]  # the thesis's v(x): what each input adds to the height's rate
    margin: float
    name: str | None
    label: str  # its name, or else its text
    funnel: Funnel


class Model:
    """The model as guidance sees it: x' = f(x) + g(x) u, with no memory."""

    def __init__(self, problem: Problem) -> None:
        self.problem, x, u = problem, problem.x, problem.u
        rates = memoryless(problem.dynamics)
        if problem.integrator == "discrete":
            rates = [(following - state) / STEP for state, following in zip(x, rates)]
        self.rest = dict.fromkeys(u, ZERO)
        self.drift = substitute(rates, self.rest)
        self.columns = [list(column) for column in zip(*(gradient(rate, u) for rate in rates))]
        self.columns_at_rest = [substitute(column, self.rest) for column in self.columns]

    def slopes(self, height: Expr) -> list[Expr]:
        """Equation 4.3."""
        by_state = gradient(height, self.problem.x)
        return [dot(by_state, column) for column in self.columns_at_rest]

    def reach(self, value: Expr) -> tuple[Expr, int] | None:
        """A predicate as far along the drift as it takes for an input to show, and how far that is."""
        ahead = {state: state + LOOK * rate for state, rate in zip(self.problem.x, self.drift)}
        for depth in range(DEEPEST + 1):
            acting = [slope is not ZERO for slope in self.slopes(value)]
            if any(acting) and (depth or not self._sampled_chain(value, acting)):
                return value, depth
            (value,) = substitute([value], ahead | {TIME: TIME + LOOK})
        return None

    def _sampled_chain(self, value: Expr, acting: list[bool]) -> bool:
        """A sampled double integrator's input shows in the position at once, but acts by the velocity."""
        if self.problem.integrator != "discrete":
            return False
        read = {expr for expr in walk([value]) if expr.kind == "state"}
        behind = {e for e in walk(self.drift[state.data[1]] for state in read) if e.kind == "state"} - read
        columns = [column for column, acts in zip(self.columns_at_rest, acting) if acts]
        return any(column[state.data[1]] is not ZERO for column in columns for state in behind)


def memoryless(roots: Iterable[Expr]) -> list[Expr]:
    return substitute(without("prev", roots), {FIRST: 0})


class Demands:
    """The mission's formulas, cut at the predicates that guidance works on."""

    def __init__(self, model: Model) -> None:
        problem, self._model, self._number = model.problem, model, Number()
        self._names = {self._number.lower(named): named.name for named in problem.predicates}
        funnels = problem.funnels
        self._given = {value: funnels[name] for value, name in self._names.items() if name in funnels}
        self._found: dict[Expr, Predicate | None] = {}
        self._leaves: dict[Formula, Expr] = {}
        self._horizon, self._dt = problem.steps * problem.dt, problem.dt
        goals = [Eventually(Window(), goal) for goal in formulas_in(problem, "time_to")]
        roots = [(normal_form(task.formula), task.margin) for task in problem.tasks]
        roots += [(normal_form(goal), problem.margin) for goal in goals]
        roots += [(smooth_parts(limit.as_task()), 0.0) for limit in problem.limits if not limit.whole_plan]
        self._roots = [formula for formula, _ in roots]
        seen: set[Formula] = set()
        for formula, margin in sorted(roots, key=lambda root: -root[1]):
            self._collect(formula, margin, seen)
        for value in self._given:
            self._add(value, problem.margin)
        self.predicates = [predicate for predicate in self._found.values() if predicate]
        self._places = {predicate.value: index for index, predicate in enumerate(self.predicates)}

    def _collect(self, formula: Formula, margin: float, seen: set[Formula]) -> None:
        if formula in seen:
            return
        seen.add(formula)
        if not is_temporal(formula):
            value = self._number.value(formula)
            if value in self._given or not isinstance(formula, And | Exact):
                self._leaves[formula] = value
                self._add(value, margin, " or ".join(part.text for part in comparisons(formula)))
                return
        for part in children(formula):
            self._collect(part, margin, seen)

    def _add(self, value: Expr, margin: float, text: str = "") -> None:
        if value in self._found:
            return
        self._found[value] = None
        finite = all(math.isfinite(expr.data) for expr in walk([value]) if expr.op == "const")
        if finite and kinds(value) <= _OF_THE_STATE and (reached := self._model.reach(value)):
            name, funnel = self._names.get(value), self._given.get(value, Funnel())
            slopes = self._model.slopes(reached[0])
            self._found[value] = Predicate(value, *reached, slopes, margin, name, name or text, funnel)

    def schedule(self, pick: Pick) -> list[tuple[int, float, float]]:
        """One way to meet the mission: predicates, each with the times from and to which it holds."""
        found: list[tuple[int, float, float]] = []
        pending: list[tuple[*Stretch, Hashable]] = [(root, 0, 0, key) for key, root in enumerate(self._roots)]
        for _ in range(MOST_DEMANDS):
            if not pending:
                break
            formula, first, last, key = pending.pop()
            if formula not in self._leaves:
                parts = self._parts(formula, first, last, pick, key)
                pending += [(*part, (key, index)) for index, part in enumerate(parts) if part[1] <= part[2]]
            elif self._leaves[formula] in self._places:
                found.append((self._places[self._leaves[formula]], first, last))
        return found

    def _parts(self, formula: Formula, first: float, last: float, pick: Pick, key: Hashable) -> list[Stretch]:
        """What must hold, and when, for a formula to hold from `first` to `last`."""

        def choose(what: Hashable) -> float:
            return pick((key, "choice", what))

        match formula:
            case Or(parts):
                return [(parts[min(int(choose(0) * len(parts)), len(parts) - 1)], first, last)]
            case Always(window, body) | Release(window, _, body):
                near, far = self._delays(window)
                return [(body, max(first + near, 0), min(last + far, self._horizon))]
            case Eventually(window, body):
                return [(body, time, time) for time in self._visits(window, first, last, choose)]
            case Until(window, left, right):
                visits = self._visits(window, first, last, choose)
                kept = (visits[0], last) if window.past else (first, visits[-1])
                return [(left, *kept), *((right, time, time) for time in visits)]
        return [(part, first, last) for part in children(formula)]

    def _delays(self, window: Window) -> tuple[float, float]:
        return (-window.end, -window.start) if window.past else (window.start, window.end)

    def _visits(self, window: Window, first: float, last: float, pick: Pick) -> list[float]:
        """Times such that each window that opens from `first` to `last` holds one."""
        near, far = self._delays(window)
        earliest, latest = max(first + near, 0), min(first + far, self._horizon)
        visits, end = [earliest + pick("time") * (latest - earliest)], min(last + near, self._horizon)
        while visits[-1] < end and len(visits) < MOST_DEMANDS:
            if end - visits[-1] <= latest - visits[0] and pick("delay") > 0.5:  # spares a visit
                return [time + end - visits[-1] for time in visits]
            gap = max((far - near) * min(0.5 + 0.75 * pick("period"), 1), self._dt)
            visits.append(min(visits[-1] + gap, self._horizon))
        return visits
