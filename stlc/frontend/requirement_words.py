"""The built-in functions that read other samples, or ask whether a sample has a value."""

import math
from typing import Any

import numpy as np

from stlc.frontend import diagnostics
from stlc.frontend.functions import builtin
from stlc.frontend.traits import Trait
from stlc.frontend.values import Array, Value, boxed, join, signal_of
from stlc.ir import semantics, words
from stlc.ir.expr import ZERO, Expr, const, node
from stlc.ir.formula import FALSE, And, Compare, Exact, Formula, Not, Or, Previous

HIGHEST_BIT = 52  # that a float holds with all below it


@builtin
def _rise(call: Value, formula: Value) -> Formula:
    """Holds where the formula holds, and did not one sample earlier."""
    body = formula.formula()
    return And((body, Previous(Not(body))))


@builtin
def _fall(call: Value, formula: Value) -> Formula:
    """Holds where the formula does not hold, and did one sample earlier."""
    body = formula.formula()
    return And((Not(body), Previous(body)))


@builtin
def _prev(call: Value, e: Value) -> Any:
    """e one sample earlier, and e itself at the first sample."""
    if e.has_formula:
        body = e.formula()
        return Or((Previous(body), And((Previous(FALSE, initially=True), body))))
    values = _numbers_or_texts(e)
    e.forbid(Trait.WHOLE_PLAN, "`prev`")
    return call.each(lambda x: semantics.prev(x) if call.context.traits.of([x]) else x, values)


@builtin(over_samples=True)
def _rate(call: Value, e: Value) -> Array:
    """The change of e since the previous sample, over the time between them. It is 0 at the first sample."""
    return _word("rate", call, e, e.numbers())


@builtin(over_samples=True)
def _delay(call: Value, e: Value, d: Value) -> Any:
    """e at the last sample at least d ago, or else at the first sample."""
    delay = _width(d, "a delay")
    return _of_another_sample("delay", call, e, delay) if delay else e.array


@builtin(over_samples=True)
def _initial(call: Value, e: Value) -> Any:
    """e at the first sample."""
    return _of_another_sample("initial", call, e, math.inf)


@builtin(over_samples=True)
def _integral(call: Value, e: Value, w: Value | None = None) -> Array:
    """Over the whole plan or log, or over the last w of time. Each sample of e holds until the next."""
    if w is not None:
        return _word("area", call, e, e.numbers(), _width(w))
    terms = e.numbers()
    e.forbid(Trait.WHOLE_PLAN, "`integral`")
    return call.each(semantics.integral, terms)


@builtin(over_samples=True)
def _mean(call: Value, e: Value, w: Value | None = None) -> Array:
    """The mean of e over the last w of time, or since the start. Over no time, it is e itself."""
    return _word("mean", call, e, e.numbers(), _width(w))


@builtin(over_samples=True)
def _duration(call: Value, formula: Value, w: Value | None = None) -> Array:
    """For how long the formula has held, in total, over the last w of time or since the start."""
    return _word("duration", call, formula, boxed(words.indicator(formula.formula())), _width(w))


@builtin(over_samples=True)
def _count(call: Value, formula: Value, w: Value | None = None) -> Array:
    """The samples at which the formula holds, from w ago up to now, or since the start."""
    return _word("count", call, formula, boxed(words.indicator(formula.formula())), _width(w))


@builtin
def _known(call: Value, e: Value) -> Formula:
    """Holds where e has a value: no gap, silence or NaN. Its robustness is ±inf."""
    values = [words.indicator(e.formula())] if e.has_formula else _numbers_or_texts(e).flat
    return join(And, (_is_set(call, words.is_known(value)) for value in values))


@builtin
def _bit(call: Value, x: Value, k: Value) -> Any:
    """Holds where bit k of x is set, counted from 0 at the lowest. Its robustness is ±inf."""
    place = k.whole("the number of a bit")
    if not 0 <= place <= HIGHEST_BIT:
        raise diagnostics.bad_value(k.span, "the number of a bit", f"from 0 to {HIGHEST_BIT}")
    return call.each(lambda value: _is_set(call, words.bit(value, place)), x.numbers())


@builtin(over_samples=True)
def _rho(call: Value, formula: Value) -> Expr:
    """The formula's robustness, as a number."""
    body, traits = formula.formula(), formula.traits
    if Trait.TEMPORAL in traits or (call.context.in_cost and traits & Trait.VARYING):
        formula.forbid(Trait.WHOLE_PLAN, "`rho`")
        return node("rho", data=body)
    return semantics.rho(body)


@builtin(over_samples=True)
def _final(call: Value, e: Value) -> Array:
    """e at the last sample."""
    terms = e.numbers()
    e.forbid(Trait.WHOLE_PLAN, "`final`")
    return call.each(semantics.final, terms)


@builtin(over_samples=True)
def _time_to(call: Value, formula: Value) -> Expr:
    """The first time at which the formula's robustness reaches the margin."""
    body = formula.formula()
    formula.forbid(Trait.WHOLE_PLAN, "`time_to`")
    return semantics.time_to(body)


def _numbers_or_texts(e: Value) -> Array:
    """Only signals may hold text."""
    return e.numbers() if None in map(signal_of, e.array.flat) else e.array


def _width(value: Value | None, what: str = "a window") -> float:
    width = math.inf if value is None else value.scalar(what, finite=False)
    if value is not None and width < 0:
        raise diagnostics.bad_value(value.span, what, "at least 0")
    return width


def _of_another_sample(op: str, call: Value, e: Value, width: float) -> Any:
    if e.has_formula:
        return _is_set(call, _word(op, call, e, boxed(words.indicator(e.formula())), width).item())
    return _word(op, call, e, _numbers_or_texts(e), width)


def _word(op: str, call: Value, operand: Value, values: Array, width: float = math.inf) -> Array:
    """A word of each element."""
    operand.forbid(Trait.WHOLE_PLAN, f"`{call.node.parts[0].word}`")
    call.spend(values.size)
    result = np.empty(values.shape, object)
    for index, value in np.ndenumerate(values):
        if op in ("rate", "delay", "initial", "mean") and not call.context.traits.of([value]):
            result[index] = ZERO if op == "rate" else value
        else:
            result[index] = words.word(op, value, width, call.text + "".join(f"[{i}]" for i in index))
    return result


def _is_set(call: Value, flag: Expr) -> Formula:
    return Exact(Compare(flag, ">=", const(0.5), call.context.label(call.text), call.span))
