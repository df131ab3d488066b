"""Every pointwise operator, defined once: its value, derivative, machine code and CasADi form."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from stlc.ir import polynomials as fast

if TYPE_CHECKING:
    from stlc.ir.expr import Expr

TINY = 1e-30  # keeps the slope of `sqrt`, and so of `norm`, finite at zero


@dataclass(frozen=True)
class Operator:
    value: Callable[..., Any]  # on NumPy scalars and arrays
    partials: Callable[..., tuple[Expr | float, ...]]  # (result, *arguments) -> one slope an argument
    code: str  # an LLVM instruction, `llvm.` intrinsic or `libm.` function
    casadi: str  # the name of its function in CasADi
    fast: Callable[..., Expr] | None = None  # a float32 form that stays in vector registers
    arity: int = 1
    public: bool = True  # missions may call it by name


def _flat(*_: Expr) -> tuple[float, ...]:
    return (0.0,)


def _choice(left: Expr, right: Expr) -> tuple[Expr, Expr]:
    return left.below(right, 1, 0), left.below(right, 0, 1)


_internal = partial(Operator, arity=2, public=False)

OPERATORS: dict[str, Operator] = {
    "add": _internal(np.add, lambda y, a, b: (1, 1), "fadd", "plus"),
    "sub": _internal(np.subtract, lambda y, a, b: (1, -1), "fsub", "minus"),
    "mul": _internal(np.multiply, lambda y, a, b: (b, a), "fmul", "times"),
    "div": _internal(np.divide, lambda y, a, b: (1 / b, -y / b), "fdiv", "rdivide"),
    "neg": _internal(np.negative, lambda y, a: (-1,), "fneg", "", arity=1),
    "pow": _internal(
        np.power, lambda y, a, b: (b * a ** (b - 1), y * a.apply("log")), "libm.pow", "power", fast.power
    ),
    # select(a, b, x, y) is x where a < b and otherwise y, so y where either is NaN.
    "select": _internal(
        lambda a, b, x, y: np.where(a < b, x, y),
        lambda r, a, b, x, y: (0, 0, *_choice(a, b)),
        "select",
        "",
        arity=4,
    ),
    # `min` and `max` pass a NaN on; `fmin` and `fmax` leave it out.
    "min": _internal(np.minimum, lambda y, a, b: _choice(a, b), "llvm.minimum", "fmin"),
    "max": _internal(np.maximum, lambda y, a, b: _choice(b, a), "llvm.maximum", "fmax"),
    "fmin": _internal(np.fmin, lambda y, a, b: _choice(a, b), "llvm.minnum", "fmin"),
    "fmax": _internal(np.fmax, lambda y, a, b: _choice(b, a), "llvm.maxnum", "fmax"),
    # Its argument, which derivatives treat as a constant.
    "frozen": _internal(np.positive, _flat, "frozen", "", arity=1),
    # 2^a for a whole a, and its inverse, floor(log2 a): both are shifts of a float's bits.
    "exp2": _internal(np.exp2, _flat, "exp2", "", arity=1),
    "exponent": _internal(lambda a: np.frexp(a)[1] - 1.0, _flat, "exponent", "", arity=1),
    "abs": Operator(np.abs, lambda y, a: (a.apply("sign"),), "llvm.fabs", "fabs"),
    "sign": Operator(np.sign, _flat, "sign", "sign"),
    "floor": Operator(np.floor, _flat, "llvm.floor", "floor"),
    "sqrt": Operator(np.sqrt, lambda y, a: (0.5 / y.at_least(TINY),), "llvm.sqrt", "sqrt"),
    "exp": Operator(np.exp, lambda y, a: (y,), "libm.exp", "exp", fast.exp),
    "log": Operator(np.log, lambda y, a: (1 / a,), "libm.log", "log", fast.log),
    "sin": Operator(np.sin, lambda y, a: (a.apply("cos"),), "libm.sin", "sin", fast.sin),
    "cos": Operator(np.cos, lambda y, a: (-a.apply("sin"),), "libm.cos", "cos", fast.cos),
    "tan": Operator(np.tan, lambda y, a: (1 + y * y,), "libm.tan", "tan", fast.tan),
    "tanh": Operator(np.tanh, lambda y, a: (1 - y * y,), "libm.tanh", "tanh", fast.tanh),
    "asin": Operator(np.arcsin, lambda y, a: ((1 - a * a) ** -0.5,), "libm.asin", "asin", fast.asin),
    "acos": Operator(np.arccos, lambda y, a: (-((1 - a * a) ** -0.5),), "libm.acos", "acos", fast.acos),
    "atan": Operator(np.arctan, lambda y, a: (1 / (1 + a * a),), "libm.atan", "atan", fast.atan),
    "atan2": Operator(
        np.arctan2,
        lambda y, a, b: (b / (a * a + b * b).at_least(TINY), -a / (a * a + b * b).at_least(TINY)),
        "libm.atan2",
        "atan2",
        fast.atan2,
        arity=2,
    ),
}
