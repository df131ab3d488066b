"""Elementary functions to float64 accuracy, as arithmetic that stays in vector registers.

The maths library takes one number at a time, which makes it some twenty times slower on a batch. These
agree with it to about 1e-15: absolutely for `sin`, `cos` and `tanh`, and relatively for `exp`.
"""

import math
from collections.abc import Iterable

from stlc.ir.expr import Expr, rewrite
from stlc.ir.polynomials import horner

# Taylor series, for a quarter turn and for half a factor of two either way.
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(11)]
_COSINE = [(-1) ** k / math.factorial(2 * k) for k in range(11)]
_EXPONENTIAL = [1 / math.factorial(k) for k in range(14)]
_HYPERBOLIC = [1, -1 / 3, 2 / 15, -17 / 315]

# Cody and Waite (1980): the first parts have so few bits that their multiples are exact.
_PI = (3.1415926218032837, 3.1786509424591713e-08, 1.2246467991473532e-16)
_LOG_2 = (0.6931471803691238, 1.9082149292705877e-10)


def vectorised(roots: Iterable[Expr]) -> list[Expr]:
    """With `sin`, `cos`, `tan`, `exp` and `tanh` written out."""
    return rewrite(roots, lambda expr: _FORMS[expr.op](*expr.args) if expr.op in _FORMS else None)


def _reduced(x: Expr, period: tuple[float, ...]) -> tuple[Expr, Expr]:
    """The nearest whole number of periods, and what is left."""
    whole = (x * (1 / sum(period)) + 0.5).apply("floor")
    for part in period:
        x = x - whole * part
    return whole, x


def _half_turns(x: Expr) -> tuple[Expr, Expr]:
    """The sign that whole half turns give a sine or a cosine, and the angle that is left."""
    whole, rest = _reduced(x, _PI)
    parity = whole - 2 * (whole * 0.5).apply("floor")
    return 1 - 2 * parity, rest.at_least(-1.6).at_most(1.6)  # past 1e16, rounding could leave any amount


def _sin(x: Expr) -> Expr:
    sign, rest = _half_turns(x)
    return sign * (rest * horner(rest * rest, _SINE)).at_least(-1).at_most(1)


def _cos(x: Expr) -> Expr:
    sign, rest = _half_turns(x)
    return sign * horner(rest * rest, _COSINE)


def _exp(x: Expr) -> Expr:
    whole, rest = _reduced(x.at_least(-746).at_most(710), _LOG_2)
    half = (whole * 0.5).apply("floor")  # two factors reach zero and infinity, where one would not
    return horner(rest, _EXPONENTIAL) * half.apply("exp2") * (whole - half).apply("exp2")


def _tanh(x: Expr) -> Expr:
    return x.apply("abs").below(0.01, x * horner(x * x, _HYPERBOLIC), 1 - 2 / (_exp(2 * x) + 1))


_FORMS = {"sin": _sin, "cos": _cos, "tan": lambda x: _sin(x) / _cos(x), "exp": _exp, "tanh": _tanh}
