"""The words that look back along a trace: `rate`, `delay`, `initial`, and totals over a window.

Each sample holds until the next, and a window is cut at the trace's start. On a log each word is a scan, in
`runtime/look_back.py`.
"""

import math
from dataclasses import dataclass

from stlc.ir import semantics
from stlc.ir.expr import ONE, ZERO, Expr, node
from stlc.ir.formula import Exact, Formula, is_temporal

TOTALS = ("area", "mean", "duration", "count")  # `area` is `integral` with a window
WORDS = ("rate", "delay", "initial", *TOTALS)


@dataclass(frozen=True)
class Word:
    """The data of a word's node."""

    width: float = math.inf  # of its window, or its delay
    text: str = ""  # as the user wrote it
    key: int | None = None  # tells apart the totals that a live stream carries on


def word(op: str, operand: Expr, width: float = math.inf, text: str = "") -> Expr:
    return node(op, (operand,), Word(width, text))


def indicator(formula: Formula) -> Expr:
    """1 where a formula holds, 0 where it fails, and NaN where it is unknown."""
    if not is_temporal(formula):
        return semantics.choose(formula, ONE, ZERO)
    truth = semantics.rho(Exact(formula))
    return ZERO.below(truth, 1, truth.below(0, 0, math.nan))


def is_known(value: Expr) -> Expr:
    """1 where it is not NaN, and 0 where it is."""
    return (-ONE).below(value.apply("abs"), 1, 0)


def bit(value: Expr, place: int) -> Expr:
    """1 or 0, in two's complement. It is NaN past 2⁵³, where a float has lost the lowest bits."""
    shifted = (value / 2.0**place).apply("floor")
    return value.apply("abs").below(2.0**53, shifted - 2 * (shifted / 2).apply("floor"), math.nan)
