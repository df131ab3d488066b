"""A plan starts now, and the mission at the first call. Params carry what it reads of the time between.

Each has an update, an expression whose value at a plan's first sample is the param's at the next call.
"""

import math
from dataclasses import replace
from functools import cache

from stlc.ir.expr import ONE, TIME, ZERO, Expr, kinds, node, total, var, walk
from stlc.ir.formula import (
    FALSE,
    TRUE,
    Always,
    And,
    Compare,
    Eventually,
    Formula,
    Or,
    Previous,
    Release,
    Temporal,
    Until,
    Window,
    comparisons,
    normal_form,
    subformulas,
    transform,
)
from stlc.ir.judging import Judged
from stlc.ir.problem import Problem, Signal
from stlc.ir.rewriting import Rewriter
from stlc.ir.semantics import FIRST, prev
from stlc.ir.system import POINTWISE, mentioned
from stlc.ir.words import WORDS
from stlc.planning.run import NotApplicable

LONGEST_LAG = 64  # steps before a past window starts, each of which takes a param
FOR_EVER = 1e30
CARRIED = {*POINTWISE, "total", "integral", "final", "time_to"}  # what a task or a limit may read


def looks_ahead(formula: Formula) -> bool:
    return any(isinstance(part, Temporal) and not part.window.past for part in subformulas(formula))


def check_look_backs(mission: Problem) -> None:
    """A model cuts a word's window at its own horizon, and in an equation also one that has no end."""
    most, in_equations = min(mission.steps - 1, LONGEST_LAG), walk(mission.plant or mission.dynamics)
    for word in walk([*in_equations, *mentioned(mission)]):
        if word.op not in WORDS or word.op == "rate":
            continue
        steps = word.data.width / mission.dt
        if steps > most + 1e-6 and (steps < math.inf or word in in_equations):
            raise NotApplicable(
                f"`{word.data.text}` looks back too far for a controller, which allows {most} steps here: "
                f"less than the horizon, and at most {LONGEST_LAG}"
            )


class Past:
    """`problem` is the mission as a plan from now on sees it. Its formulas are in normal form."""

    def __init__(self, mission: Problem) -> None:
        self._mission, self._dt = mission, mission.dt
        self.values: list[float] = []  # of the params that follow the mission's own, at the first call
        self.updates: dict[Expr, Expr] = {}
        self.now = self.param(0.0)
        # A signal that is 1 in a plan's first step, unless that is also the mission's first.
        self._resumed, self.resumes = var("signal", len(mission.w)), False
        self._carried = cache(self._carry)
        self._formula = cache(self._with_past)

        for part in comparisons(*mission.formulas):
            if unknown := kinds(part.value) - CARRIED:
                what = "what looks back" if "total" in unknown else f"the `{min(unknown)}`"
                raise NotApplicable(f"a controller cannot carry {what} in `{part.text}` along")
        problem, totals = Rewriter(self._carried).problem(mission), Rewriter(cache(self._since_the_start))
        tasks = [replace(each, formula=self._formula(totals.formula(each.formula))) for each in problem.tasks]
        limits = [
            replace(each, formula=self._formula(totals.formula(each.formula))) for each in problem.limits
        ]
        signals = (*problem.signals, *[Signal("(resumed)", (), len(mission.w))] * self.resumes)
        self.problem = replace(problem, tasks=tuple(tasks), limits=tuple(limits), signals=signals)

    def param(self, value: float) -> Expr:
        self.values.append(value)
        return var("param", len(self._mission.param_values) + len(self.values) - 1)

    def _carry(self, expr: Expr) -> Expr | None:
        if expr is TIME:
            return TIME + self.now
        if expr is FIRST:
            return ZERO.below(self.now, 0, FIRST)
        if expr.op == "prev":
            earlier, self.resumes = self.param(0.0), True
            self.updates[earlier] = expr.args[0]
            return ZERO.below(self._resumed, earlier, expr)
        if expr.op == "total":
            return self._summed(expr)
        if expr.op == "time_to":
            goal, has_arrived = self._formula(expr.data), self.param(0.0)
            if not looks_ahead(goal):
                self.updates[has_arrived] = _where(goal, ONE, has_arrived)
            return node("time_to", data=Or((goal, Compare(has_arrived, ">", ZERO))))
        return None

    def _summed(self, scan: Expr) -> Expr:
        """A sum over a past window. Samples before the first call count as zero."""
        (value,), window, dt = scan.args, scan.data, self._dt
        if window.end == math.inf:  # it starts now, or a step ago
            so_far = self.param(0.0)
            self.updates[so_far] = so_far + value
            return scan + so_far
        terms = []
        for lag in range(round(window.end / dt) + 1):
            if lag >= round(window.start / dt):
                terms.append((TIME + self.now).below((lag - 1e-6) * dt, 0, value) if lag else value)
            if lag < round(window.end / dt):
                value = self._carried(prev(value)) or value
        return total(terms)

    def _since_the_start(self, expr: Expr) -> Expr | None:
        """A budget or a deadline counts from the first call. The cost is only of the plan."""
        if expr.op not in ("integral", "time_to"):
            return None
        so_far = self.param(0.0)
        self.updates[so_far] = so_far + (expr.args[0] if expr.args else _where(expr.data, 0, self._dt))
        return expr + so_far

    def _with_past(self, formula: Formula) -> Formula:
        def rule(part: Formula) -> Formula:
            if not (isinstance(part, Previous) or (isinstance(part, Temporal) and part.window.past)):
                return part
            if looks_ahead(part):
                raise NotApplicable("a controller cannot follow a future operator inside a past one")
            return self._previous(part) if isinstance(part, Previous) else self._looking_back(part)

        return transform(normal_form(formula), rule)

    def _previous(self, part: Previous) -> Formula:
        was_true, self.resumes = self.param(0.0), True
        self.updates[was_true] = _where(part.body, 1, 0)
        carried = Compare(self._resumed * was_true, ">", ZERO)
        return Or((carried, And((Compare(self._resumed, "<=", ZERO), part))))

    def _looking_back(self, part: Temporal) -> Formula:
        """One param says for how much longer the latest sample that decides it stays in the window."""
        is_met_once = isinstance(part, Eventually | Until)
        left, right = operands(part)
        same, other = (And, Or) if is_met_once else (Or, And)
        all_along = Always if is_met_once else Eventually
        if lag := math.ceil(part.window.start / self._dt - 1e-6):
            if lag > LONGEST_LAG:
                raise NotApplicable(
                    f"a controller's past windows must start within {LONGEST_LAG} steps of now"
                )
            window = Window(0.0, max(part.window.end - lag * self._dt, 0.0), past=True)
            earlier = self._looking_back(replace(part, window=window))
            for _ in range(lag):
                earlier = same((left, self._previous(Previous(earlier, not is_met_once))))
            return earlier

        lasts, expired = self.param(-self._dt), -self._dt
        renewed = min(part.window.end, FOR_EVER) + self._dt * (1e-6 - 1)
        if is_met_once:
            self.updates[lasts] = _where(right, renewed, _where(left, lasts - self._dt, expired))
        else:
            self.updates[lasts] = _where(right, _where(left, expired, lasts - self._dt), renewed)
        guard = Compare(TIME, "<=" if is_met_once else ">", lasts)
        if isinstance(part, Until | Release):
            return other((part, same((guard, all_along(Window(past=True), left)))))
        return other((part, guard))


def operands(part: Temporal) -> tuple[Formula, Formula]:
    """As those of `until`, for `eventually`, or of `release`, for `always`."""
    if isinstance(part, Until | Release):
        return part.left, part.right
    return TRUE if isinstance(part, Eventually) else FALSE, part.body


def _where(condition: Formula, then: Expr | float, otherwise: Expr | float) -> Expr:
    return Judged().lower(condition).below(0, otherwise, then)
