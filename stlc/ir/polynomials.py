"""Elementary functions to float32 accuracy, as arithmetic that stays in vector registers."""

import math
from collections.abc import Sequence

from stlc.ir.symbolic import E

_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(6)]
_EXPONENTIAL = [1 / math.factorial(k) for k in range(8)]
_ARCTANGENT = [(-1) ** k / (2 * k + 1) for k in range(8)]


def horner(x: E, coefficients: Sequence[float]) -> E:
    """The polynomial with these coefficients, lowest power first."""
    result = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        result = result * x + coefficient
    return result


def _nearest(x: E) -> E:
    return (x + 0.5).apply("floor")


def small_sin(x: E) -> E:
    """sin x within a quarter turn of zero."""
    return x * horner(x * x, _SINE)


def _sine_from(x: E, half_turns: E, offset: float) -> E:
    """sin(x - offset π), given the nearest whole number of half turns."""
    whole = half_turns + offset
    rest = x - whole * 3.140625 - whole * (math.pi - 3.140625)  # π in two parts keeps the low bits
    parity = half_turns - 2 * (half_turns * 0.5).apply("floor")
    return small_sin(rest) * (1 - 2 * parity)


def sin(x: E) -> E:
    return _sine_from(x, _nearest(x * (1 / math.pi)), 0)


def cos(x: E) -> E:
    return _sine_from(x, _nearest(x * (1 / math.pi) + 0.5), -0.5)


def tan(x: E) -> E:
    return sin(x) / cos(x)


def exp(x: E) -> E:
    x = x.at_least(-87).at_most(89)
    power = _nearest(x * (1 / math.log(2)))
    return horner(x - power * math.log(2), _EXPONENTIAL) * power.apply("exp2")


def positive_log(x: E) -> E:
    """log x for a finite x above zero."""
    power = (x * math.sqrt(2)).apply("exponent")
    mantissa = x * (-power).apply("exp2")
    s = (mantissa - 1) / (mantissa + 1)
    return power * math.log(2) + s * horner(s * s, [2, 2 / 3, 2 / 5, 2 / 7])


def log(x: E) -> E:
    outside = x.below(0, math.nan, -math.inf)
    return x.below(1e-37, outside, x.below(1e37, positive_log(x), x))


def power(base: E, exponent: E) -> E:
    size = exp(exponent * log(base.apply("abs")))
    parity = exponent - 2 * (exponent * 0.5).apply("floor")
    sign = (parity * (parity - 1)).apply("abs").below(1e-9, 1 - 2 * parity, math.nan)
    return exponent.apply("abs").below(1e-30, 1, base.below(0, sign * size, size))


def tanh(x: E) -> E:
    near_zero = x * horner(x * x, [1, -1 / 3, 2 / 15])
    return x.apply("abs").below(0.1, near_zero, 1 - 2 / (exp(2 * x) + 1))


def atan2(y: E, x: E) -> E:
    rise, run = y.apply("abs"), x.apply("abs")
    slope = rise.below(run, rise, run) / rise.below(run, run, rise).at_least(1e-37)
    knee = math.tan(math.pi / 8)
    reduced = slope.below(knee, slope, (slope - 1) / (slope + 1))
    angle = reduced * horner(reduced * reduced, _ARCTANGENT) + slope.below(knee, 0, math.pi / 4)
    angle = run.below(rise, math.pi / 2 - angle, angle)
    angle = x.below(0, math.pi - angle, angle)
    return y.below(0, -angle, angle)


def atan(x: E) -> E:
    return atan2(x, x.constant(1))


def asin(x: E) -> E:
    return atan2(x, (1 - x * x).apply("sqrt"))


def acos(x: E) -> E:
    return atan2((1 - x * x).apply("sqrt"), x)
