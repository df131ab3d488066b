"""A mission's input limits as conditions on the present and the past, which is all that a policy knows."""

import math
from collections.abc import Iterator

from stlc.ir.expr import ONE, TIME, ZERO, Expr, const, kinds
from stlc.ir.formula import (
    FALSE,
    TRUE,
    Always,
    And,
    Compare,
    Eventually,
    Exact,
    Formula,
    Or,
    Previous,
    Window,
    comparisons,
    conjuncts,
    normal_form,
    transform,
    with_children,
)
from stlc.ir.problem import Problem
from stlc.ir.semantics import FIRST, prev
from stlc.ir.system import POINTWISE

LONGEST_WINDOW = 64  # steps that a condition may look back, each of which takes a memory


def input_conditions(problem: Problem) -> list[Formula]:
    """Formulas of `and`, `or` and comparisons that must hold at every sample. They may use `prev`."""
    limits = [limit.formula for limit in problem.limits if not limit.whole_plan]
    parts = [part for limit in limits for part in conjuncts(normal_form(limit)) if reads_input(part)]
    return [_pointwise(form, problem.dt) for part in parts for form in _looking_back(part)]


def reads(formula: Formula) -> set[str]:
    """The kinds of variable in a formula."""
    return kinds(*(side for part in comparisons(formula) for side in (part.left, part.right)))


def reads_input(formula: Formula) -> bool:
    return "input" in reads(formula)


def _looking_back(formula: Formula) -> Iterator[Formula]:
    """At every sample, `a or always[w] b` says what `b or historically[w] a` does."""
    options = formula.parts if isinstance(formula, Or) else (formula,)
    promises = [each for each in options if isinstance(each, Always) and not each.window.past]
    if len(promises) != 1:
        yield formula
        return
    (promise,) = promises
    start, others = promise.window.start, tuple(each for each in options if each is not promise)
    excused: Formula = Compare(TIME, "<", const(start * (1 - 1e-12)))
    if others:
        excused = Always(Window(start, promise.window.end, past=True), Or(others))
    for part in conjuncts(promise.body):
        yield Or((part, excused))


def _pointwise(formula: Formula, dt: float) -> Formula:
    """What hangs on the future, or on a long past, counts as true: no input now is sure to break it."""
    match formula:
        case Compare():
            return formula if reads(formula) <= POINTWISE else TRUE
        case And(parts) | Or(parts):
            return with_children(formula, [_pointwise(part, dt) for part in parts])
        case Exact(body):
            return _pointwise(body, dt)
        case Previous(body, initially):
            return _ago(1, _pointwise(body, dt), initially)
        case Always(window, body) | Eventually(window, body) if window.past:
            return _over_the_past(window, _pointwise(body, dt), dt, isinstance(formula, Always))
    return TRUE


def _over_the_past(window: Window, body: Formula, dt: float, throughout: bool) -> Formula:
    """`historically` is an `and` over the samples of its window, and `once` an `or`."""
    if window.end / dt > LONGEST_WINDOW + 1e-6 and not throughout:
        return TRUE
    lags = range(math.ceil(window.start / dt - 1e-6), int(min(window.end / dt + 1e-6, LONGEST_WINDOW)) + 1)
    samples = [_ago(lag, body, initially=throughout) for lag in lags]
    return And((TRUE, *samples)) if throughout else Or((FALSE, *samples))


def _ago(lag: int, formula: Formula, initially: bool) -> Formula:
    """A formula so many samples ago. Before the first sample, it is `initially`."""
    if not lag:
        return formula

    def delayed(part: Formula) -> Formula:
        if not isinstance(part, Compare):
            return part
        return Compare(_delayed(part.left, lag), part.relation, _delayed(part.right, lag))

    too_early = _delayed(FIRST, lag - 1)
    if initially:
        return Or((Compare(too_early, ">", ZERO), transform(formula, delayed)))
    return And((Compare(too_early, "<", ONE), transform(formula, delayed)))


def _delayed(value: Expr, lag: int) -> Expr:
    for _ in range(lag):
        value = prev(value)
    return value
