"""Every pointwise operator, defined once: its value, derivative, interval, machine code and CasADi form."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from stlc.ir import intervals
from stlc.ir import polynomials as fast
from stlc.ir.fields import bilinear, nearest
from stlc.ir.fields.field import Lookup
from stlc.ir.intervals import rising, within_domain
from stlc.ir.symbolic import E

TINY = 1e-30  # keeps the derivative of `sqrt`, and so of `norm`, finite at zero


@dataclass(frozen=True)
class Operator:
    value: Callable[..., Any]  # on NumPy scalars and arrays
    partials: Callable[..., tuple[Any, ...]]  # (result, *arguments) -> the derivative by each argument
    interval: Callable[..., tuple[Any, Any]]  # each argument's (low, high) -> the result's
    code: str  # an LLVM instruction, `llvm.` intrinsic or `libm.` function, or "lookup"
    casadi: str  # the name of its function in CasADi
    fast: Callable[..., Any] | None = None  # a float32 form that stays in vector registers
    arity: int = 1
    public: bool = True  # missions may call it by name
    lookup: tuple[Lookup, int] | None = None  # reads its first argument's data, and gives one of the results


def _flat(*_: Any) -> tuple[float, ...]:
    return (0.0,)


def _choice(left: E, right: E) -> tuple[E, E]:
    return left.below(right, 1, 0), left.below(right, 0, 1)


def _angle_partials(_: E, y: E, x: E) -> tuple[E, E]:
    squares = (y * y + x * x).at_least(TINY)
    return x / squares, -y / squares


_internal = partial(Operator, arity=2, public=False)


def _lookups(name: str, at: Lookup, over: Lookup) -> dict[str, Operator]:
    """A function of (data, x, y), its derivatives `_dx` and `_dy`, and `_low` and `_high` of each over a box.

    Second derivatives count as zero. In CasADi, `translate` rebuilds the function from its data.
    """

    def entry(lookup: Lookup, result: int, arity: int, partials: Any, interval: Any) -> Operator:
        def value(*arguments: Any) -> Any:
            return lookup(*arguments)[result]

        return _internal(value, partials, interval, "lookup", "", arity=arity, lookup=(lookup, result))

    def gradient(_: E, data: E, x: E, y: E) -> tuple[Any, ...]:
        return 0, data.apply(f"{name}_dx", x, y), data.apply(f"{name}_dy", x, y)

    found = {}
    for result, op in enumerate([name, f"{name}_dx", f"{name}_dy"]):
        found[op] = entry(at, result, 3, _flat if result else gradient, intervals.looked_up(op))
        found[f"{op}_low"] = entry(over, 2 * result, 5, _flat, intervals.unbounded)
        found[f"{op}_high"] = entry(over, 2 * result + 1, 5, _flat, intervals.unbounded)
    return found


LOOKUP_SLOPES = ("interp_dx", "interp_dy", "distance_dx", "distance_dy")  # these jump

OPERATORS: dict[str, Operator] = {
    "add": _internal(np.add, lambda y, a, b: (1, 1), rising("add"), "fadd", "plus"),
    "sub": _internal(np.subtract, lambda y, a, b: (1, -1), intervals.subtract, "fsub", "minus"),
    "mul": _internal(np.multiply, lambda y, a, b: (b, a), intervals.multiply, "fmul", "times"),
    "div": _internal(np.divide, lambda y, a, b: (1 / b, -y / b), intervals.divide, "fdiv", "rdivide"),
    "neg": _internal(np.negative, lambda y, a: (-1,), intervals.negate, "fneg", "", arity=1),
    "pow": _internal(
        np.power,
        lambda y, a, b: (b * a ** (b - 1), y * a.apply("log")),
        intervals.power,
        "libm.pow",
        "power",
        fast.power,
    ),
    # select(a, b, x, y) is x where a < b and otherwise y, so y where either is NaN.
    "select": _internal(
        lambda a, b, x, y: np.where(a < b, x, y),
        lambda r, a, b, x, y: (0, 0, *_choice(a, b)),
        intervals.select,
        "select",
        "",
        arity=4,
    ),
    # `min` and `max` pass a NaN on; `fmin` and `fmax` leave it out.
    "min": _internal(np.minimum, lambda y, a, b: _choice(a, b), rising("min"), "llvm.minimum", "fmin"),
    "max": _internal(np.maximum, lambda y, a, b: _choice(b, a), rising("max"), "llvm.maximum", "fmax"),
    "fmin": _internal(np.fmin, lambda y, a, b: _choice(a, b), rising("fmin"), "llvm.minnum", "fmin"),
    "fmax": _internal(np.fmax, lambda y, a, b: _choice(b, a), rising("fmax"), "llvm.maxnum", "fmax"),
    # Its argument, which derivatives treat as a constant.
    "frozen": _internal(np.positive, _flat, rising("frozen"), "frozen", "", arity=1),
    # 2^a for a whole a, and its inverse, floor(log2 a): both are shifts of a float's bits.
    "exp2": _internal(np.exp2, _flat, rising("exp2"), "exp2", "", arity=1),
    "exponent": _internal(lambda a: np.frexp(a)[1] - 1.0, _flat, rising("exponent"), "exponent", "", arity=1),
    # The number at a constant place in some data's memory.
    "element": _internal(lambda data, i: data.memory[int(i)], _flat, intervals.unbounded, "element", ""),
    "abs": Operator(np.abs, lambda y, a: (a.apply("sign"),), intervals.absolute, "llvm.fabs", "fabs"),
    "sign": Operator(np.sign, _flat, rising("sign"), "sign", "sign"),
    "floor": Operator(np.floor, _flat, rising("floor"), "llvm.floor", "floor"),
    "sqrt": Operator(
        np.sqrt, lambda y, a: (0.5 / y.at_least(TINY),), within_domain("sqrt", 0), "llvm.sqrt", "sqrt"
    ),
    "exp": Operator(np.exp, lambda y, a: (y,), rising("exp"), "libm.exp", "exp", fast.exp),
    "log": Operator(np.log, lambda y, a: (1 / a,), within_domain("log", 0), "libm.log", "log", fast.log),
    "sin": Operator(
        np.sin,
        lambda y, a: (a.apply("cos"),),
        intervals.wave("sin", math.pi / 2),
        "libm.sin",
        "sin",
        fast.sin,
    ),
    "cos": Operator(
        np.cos, lambda y, a: (-a.apply("sin"),), intervals.wave("cos", 0), "libm.cos", "cos", fast.cos
    ),
    "tan": Operator(np.tan, lambda y, a: (1 + y * y,), intervals.tangent, "libm.tan", "tan", fast.tan),
    "tanh": Operator(np.tanh, lambda y, a: (1 - y * y,), rising("tanh"), "libm.tanh", "tanh", fast.tanh),
    "asin": Operator(
        np.arcsin,
        lambda y, a: ((1 - a * a) ** -0.5,),
        within_domain("asin", -1, 1),
        "libm.asin",
        "asin",
        fast.asin,
    ),
    "acos": Operator(
        np.arccos, lambda y, a: (-((1 - a * a) ** -0.5),), intervals.arccosine, "libm.acos", "acos", fast.acos
    ),
    "atan": Operator(
        np.arctan, lambda y, a: (1 / (1 + a * a),), rising("atan"), "libm.atan", "atan", fast.atan
    ),
    "atan2": Operator(
        np.arctan2, _angle_partials, intervals.angle, "libm.atan2", "atan2", fast.atan2, arity=2
    ),
    **_lookups("interp", Lookup(bilinear.table_at, 3), Lookup(bilinear.table_over, 6)),
    **_lookups("distance", Lookup(nearest.distance_at, 3), Lookup(nearest.distance_over, 6)),
}
