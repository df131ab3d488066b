"""The words that look back, on a plan's even steps: each becomes `prev` or a sum over a past window.

They have the values that `words.py` gives them on a log with those stamps.
"""

import math
from dataclasses import dataclass, field, replace
from functools import lru_cache, reduce
from typing import Any, Never

from stlc.ir.expr import TIME, ZERO, Expr, kinds, rewrite, substitute, total, walk
from stlc.ir.formula import Window
from stlc.ir.problem import Problem
from stlc.ir.rewriting import Rewriter
from stlc.ir.semantics import FIRST, prev, scan
from stlc.ir.system import mentioned
from stlc.ir.words import WORDS

LONGEST = 64  # steps. A task that looks back farther has no state-space form, and is only searched.
LONGEST_IN_EQUATIONS = 200
ON_A_STEP = 1e-9  # of a step


@dataclass(frozen=True)
class _Structure:
    """Problems of one structure share their formulas and equations, and must still do so afterwards."""

    parts: tuple[Any, ...]
    problem: Problem = field(compare=False)


def on_even_steps(problem: Problem) -> Problem:
    """The same problem, with no word left in it."""
    parts = problem.dynamics, problem.plant, problem.cost, *problem.formulas
    done = _rewritten(_Structure((*parts, problem.dt, problem.steps, problem.start), problem))
    if done is None:
        return problem
    return replace(
        problem,
        dynamics=done.dynamics,
        plant=done.plant,
        cost=done.cost,
        tasks=tuple(replace(own, formula=new.formula) for own, new in zip(problem.tasks, done.tasks)),
        limits=tuple(replace(own, formula=new.formula) for own, new in zip(problem.limits, done.limits)),
    )


def sum_back(value: Expr, near: int, far: float, dt: float) -> Expr:
    """Over the samples from so many steps ago to so many. Those before the first count as zero."""
    return scan("total", Window(near * dt, far * dt, past=True), value) if near <= far else ZERO


def lags(summed: Expr, dt: float) -> tuple[int, float]:
    """The `near` and `far` of a `sum_back`."""
    window = summed.data
    return round(window.start / dt), window.end if window.end == math.inf else round(window.end / dt)


def at_the_start(summed: Expr, problem: Problem) -> Expr | None:
    """A sum that stands for `initial` of states, in terms of params. None for any other sum."""
    term = summed.args[0]
    if term.op != "select" or term.args[:2] != (ZERO, FIRST) or term.args[3] is not ZERO:
        return None
    if lags(summed, problem.dt) != (0, math.inf) or not kinds(term.args[2]) <= {"state", "param", "time"}:
        return None
    if len(problem.start) != len(problem.x):
        return None
    return substitute([term.args[2]], {TIME: ZERO, **dict(zip(problem.x, problem.start))})[0]


@lru_cache(16)
def _rewritten(structure: _Structure) -> Problem | None:
    problem = structure.problem
    equations = [*problem.dynamics, *(problem.plant or ())]
    if not problem.steps or not any(expr.op in WORDS for expr in walk([*equations, *mentioned(problem)])):
        return None
    done = Rewriter(_Words(problem).in_task).problem(replace(problem, dynamics=(), plant=None))
    in_equation = _Words(problem).in_equation
    return replace(
        done,
        dynamics=tuple(rewrite(problem.dynamics, in_equation)),
        plant=problem.plant and tuple(rewrite(problem.plant, in_equation)),
    )


class _Words:
    def __init__(self, problem: Problem) -> None:
        self._problem, self._dt = problem, problem.dt
        self._sample = (TIME / problem.dt + ON_A_STEP).apply("floor")  # its number, also within a step

    def in_task(self, word: Expr) -> Expr | None:
        if word.op not in WORDS:
            return None
        value, width = word.args[0], word.data.width
        if word.op == "rate":
            return (value - prev(value)) / self._dt
        if word.op == "initial":
            return self._initial(value)
        if word.op == "delay":
            steps = self._steps(width, math.ceil)
            if steps <= LONGEST:
                return _earlier(value, int(steps))
            early = self._initial(value)
            return (
                early
                if steps == math.inf
                else self._sample.below(steps, early, self._sum(value, steps, steps))
            )
        if word.op == "count":
            return self._sum(value, 0, self._steps(width, math.floor))
        area = self._area(value, width)
        if word.op == "duration":  # to the nanosecond
            return (area * 1e9 + 0.5).apply("floor") / 1e9
        if word.op == "area":
            return area
        length = (self._sample.at_least(1) * self._dt).at_most(width)
        return self._sample.below(1, value, area / length) if width else value

    def in_equation(self, word: Expr) -> Expr | None:
        """A state's rate can read only memories, so each sum is written out."""
        if word.op not in WORDS:
            return None
        steps = min(self._steps(word.data.width, math.ceil), self._problem.steps)
        if word.op == "delay" and steps <= LONGEST_IN_EQUATIONS:
            return _earlier(word.args[0], int(steps))

        def written_out(summed: Expr) -> Expr | None:
            if summed.op != "total":
                return None
            near, far = lags(summed, self._dt)
            if (start := at_the_start(summed, self._problem)) is not None:
                return start
            if (far := min(far, self._problem.steps)) > LONGEST_IN_EQUATIONS:
                self._refuse(word)
            back = range(near, int(far) + 1)
            return total(self._sample.below(lag, 0, _earlier(summed.args[0], lag)) for lag in back)

        return rewrite([self.in_task(word) or word], written_out)[0]

    def _refuse(self, word: Expr) -> Never:
        message = (
            f"an equation can look back {LONGEST_IN_EQUATIONS} steps, and `{word.data.text}` goes farther"
        )
        advice = "keep the value in a state of its own, or use a longer step"
        raise self._problem.error("too-large", message, self._problem.horizon_span, advice)

    def _steps(self, width: float, rounding: Any) -> float:
        """Infinite if that is the whole plan."""
        steps = width / self._dt
        if steps >= self._problem.steps:
            return math.inf
        return round(steps) if abs(steps - round(steps)) <= ON_A_STEP * max(steps, 1) else rounding(steps)

    def _sum(self, value: Expr, near: float, far: float) -> Expr:
        return sum_back(value, int(near), far, self._dt)

    def _initial(self, value: Expr) -> Expr:
        return self._sum(ZERO.below(FIRST, value, 0), 0, math.inf)

    def _area(self, value: Expr, width: float) -> Expr:
        """Each sample holds for a step, and the window may start within one."""
        whole, reached = self._steps(width, math.floor), self._steps(width, math.ceil)
        area = self._sum(value, 1, whole) * self._dt
        if reached == whole:
            return area
        return area + self._sum(value, reached, reached) * (width - whole * self._dt)


def _earlier(value: Expr, steps: int) -> Expr:
    return reduce(lambda later, _: prev(later), range(steps), value)
