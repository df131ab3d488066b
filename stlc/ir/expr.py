"""The scalar expression graph. Equal expressions are one object, simplified as they are built.

A node is a constant, a variable, the data of a lookup, a pointwise operator from `OPERATORS`, or one of the
operators that read other samples: `prev`, `integral`, `final`, `rho` and `time_to` from missions, and the
window scans of `semantics.py`.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from stlc.ir.fields.field import Field
from stlc.ir.operators import OPERATORS

_NODES: WeakValueDictionary[Hashable, Expr] = WeakValueDictionary()
_LOCK = threading.Lock()


class Expr:
    """A node. Build one with `const`, `var`, `apply` or arithmetic, and compare with `is`."""

    __slots__ = ("__weakref__", "args", "data", "op")
    op: str
    args: tuple[Expr, ...]
    data: Any  # a constant's value, a variable's (kind, index), a scan's window, a formula or a `Field`

    def __repr__(self) -> str:
        return f"<{self.op}{'' if self.data is None else f' {self.data}'}>"

    def __add__(self, other: Operand) -> Expr:
        return apply("add", self, other)

    def __radd__(self, other: float) -> Expr:
        return apply("add", other, self)

    def __sub__(self, other: Operand) -> Expr:
        # A mission's own `0 - x` goes through `apply`, and stays: at x = 0 it is 0, where -x is -0.
        return -lift(other) if self is ZERO else apply("sub", self, other)

    def __rsub__(self, other: float) -> Expr:
        return lift(other) - self

    def __mul__(self, other: Operand) -> Expr:
        return apply("mul", self, other)

    def __rmul__(self, other: float) -> Expr:
        return apply("mul", other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return apply("div", self, other)

    def __rtruediv__(self, other: float) -> Expr:
        return apply("div", other, self)

    def __pow__(self, other: Operand) -> Expr:
        return apply("pow", self, other)

    def __neg__(self) -> Expr:
        return apply("neg", self)

    def apply(self, op: str, *others: Operand) -> Expr:
        return apply(op, self, *others)

    def below(self, bound: Operand, then: Operand, otherwise: Operand) -> Expr:
        """`then` where this is less than `bound`, and `otherwise` elsewhere or at a NaN."""
        return apply("select", self, bound, then, otherwise)

    def at_least(self, bound: Operand) -> Expr:
        """The larger of the two, in one instruction. Only this side's NaN is passed on."""
        return apply("select", self, bound, bound, self)

    def at_most(self, bound: Operand) -> Expr:
        return apply("select", bound, self, bound, self)

    @staticmethod
    def constant(value: float) -> Expr:
        return const(value)

    @property
    def kind(self) -> str | None:
        """What a variable stands for, such as "state"; None for any other node."""
        return self.data[0] if self.op == "var" else None


Operand = Expr | float


def node(op: str, args: tuple[Expr, ...] = (), data: Any = None) -> Expr:
    """The one node with these parts, with no simplification."""
    key = (op, args, data.hex() if op == "const" else data)
    with _LOCK:
        found = _NODES.get(key)
        if found is None:
            found = _NODES[key] = Expr()
            found.op, found.args, found.data = op, args, data
    return found


def const(value: float) -> Expr:
    return node("const", data=float(value) + 0.0)


def data(field: Field) -> Expr:
    """The leaf that holds a table, a polygon or a map. It stands only as the first argument of a lookup."""
    return node("data", data=field)


def var(kind: str, index: int = 0) -> Expr:
    """A variable. Missions use the kinds "state", "input", "signal", "param" and "time"."""
    return node("var", data=(kind, index))


def variables(kind: str, count: int) -> list[Expr]:
    return [var(kind, index) for index in range(count)]


def lift(value: Operand) -> Expr:
    return value if isinstance(value, Expr) else const(value)


ZERO, ONE, MINUS_ONE, TIME = const(0), const(1), const(-1), var("time")


def apply(op: str, *operands: Operand) -> Expr:
    """A pointwise operator on its operands, simplified without changing how it rounds."""
    args = tuple([each if isinstance(each, Expr) else const(each) for each in operands])
    if args[0].op == "const" and all(arg.op == "const" for arg in args):
        with np.errstate(all="ignore"):
            return const(OPERATORS[op].value(*(np.float64(arg.data) for arg in args)))
    return _simplified(op, *args) or node(op, args)


def _simplified(op: str, a: Expr, b: Expr = ZERO, *rest: Expr) -> Expr | None:
    match op:
        case "add" | "mul" if a.op == "const":
            return apply(op, b, a)
        case "add" | "sub" if b is ZERO:
            return a
        case "add" | "sub" if b.op == "neg":
            return apply("sub" if op == "add" else "add", a, b.args[0])
        case "mul" if b is ZERO:
            return ZERO
        case "mul" | "div" if b is ONE:
            return a
        case "mul" | "div" if b is MINUS_ONE:
            return -a
        case "neg" if a.op == "neg":
            return a.args[0]
        case "pow" if b.op == "const":
            return _constant_power(a, b.data)
        case "min" | "max" | "fmin" | "fmax" if a is b:
            return a
        case "select" if a.op == b.op == "const":
            return rest[0] if a.data < b.data else rest[1]
        case "select" if rest[0] is rest[1]:
            return rest[0]
        case _ if OPERATORS[op].lookup and all(arg.op == "const" for arg in (b, *rest)):
            return const(OPERATORS[op].value(a.data, *(arg.data for arg in (b, *rest))))
    return None


def _constant_power(base: Expr, exponent: float) -> Expr | None:
    if exponent in (-0.5, -1, -2):
        return 1 / base**-exponent
    if exponent == 0.5:
        return base.apply("sqrt")
    if exponent in (0, 1):
        return base if exponent else ONE
    if exponent in (2, 3, 4):
        return base ** (exponent // 2) * base ** (exponent - exponent // 2)
    return None


def total(terms: Iterable[Operand]) -> Expr:
    return lift(sum(terms, ZERO))


def dot(left: Iterable[Operand], right: Iterable[Operand]) -> Expr:
    return total(apply("mul", a, b) for a, b in zip(left, right))


def repeated(count: Expr, initial: Sequence[Expr], following: Sequence[Expr]) -> list[Expr]:
    """Where a loop of `count` passes ends. `following` reads its values so far as `var("carried", i)`."""
    loop = node("loop", (count, *initial, *following), len(initial))
    return [node("result", (loop,), index) for index in range(len(initial))]


def walk(roots: Iterable[Expr], stop: Callable[[Expr], bool] | None = None) -> list[Expr]:
    """Every node under the roots, each once and after its arguments. `stop` marks leaves."""
    order: dict[Expr, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        expr, expanded = stack.pop()
        if expr in order:
            continue
        if expanded or not expr.args or (stop and stop(expr)):
            order[expr] = None
        else:
            stack.append((expr, True))
            stack.extend((arg, False) for arg in reversed(expr.args))
    return list(order)


def kinds(*roots: Expr) -> set[str]:
    """What the roots depend on: kinds of variable, and operators that are not pointwise."""
    return {e.kind or e.op for e in walk(roots) if e.op not in OPERATORS and e.op not in ("const", "data")}


def rebuild(expr: Expr, args: Sequence[Expr]) -> Expr:
    """The same operator on other arguments."""
    if all(new is old for new, old in zip(args, expr.args)):
        return expr
    return apply(expr.op, *args) if expr.op in OPERATORS else node(expr.op, tuple(args), expr.data)


def rewrite(roots: Iterable[Expr], rule: Callable[[Expr], Expr | None]) -> list[Expr]:
    """Rebuild from the leaves up. `rule` sees each rebuilt node, and may return a replacement."""
    roots = list(roots)
    done: dict[Expr, Expr] = {}
    for expr in walk(roots):
        rebuilt = rebuild(expr, [done[arg] for arg in expr.args])
        done[expr] = rule(rebuilt) or rebuilt
    return [done[root] for root in roots]


def without(op: str, roots: Iterable[Expr]) -> list[Expr]:
    """With an operator such as `prev` replaced by its argument."""
    return rewrite(roots, lambda expr: expr.args[0] if expr.op == op else None)


def operands(op: str, chain: Expr) -> list[Expr]:
    """The distinct leaves of a chain of one operator."""
    return [expr for expr in walk([chain], lambda e: e.op != op) if expr.op != op]


def is_sum_of_squares(expr: Expr) -> bool:
    return all(term.op == "mul" and term.args[0] is term.args[1] for term in operands("add", expr))


def substitute(roots: Iterable[Expr], replacements: Mapping[Expr, Operand]) -> list[Expr]:
    """Replace nodes all at once; a replacement is not searched again."""
    roots = list(roots)
    done: dict[Expr, Expr] = {}
    for expr in walk(roots, replacements.__contains__):
        if expr in replacements:
            done[expr] = lift(replacements[expr])
        else:
            done[expr] = rebuild(expr, [done[arg] for arg in expr.args])
    return [done[root] for root in roots]


def evaluate(roots: Iterable[Expr], values: Mapping[Expr, Any]) -> list[Any]:
    """Pointwise expressions on NumPy values: for constants, lint and pictures, not for hot loops."""
    roots = list(roots)
    done: dict[Expr, Any] = {}
    with np.errstate(all="ignore"):
        for expr in walk(roots, values.__contains__):
            if expr.op == "const":
                done[expr] = np.float64(expr.data)
            elif expr.op == "data":
                done[expr] = expr.data
            elif expr in values:
                done[expr] = values[expr]
            else:
                done[expr] = OPERATORS[expr.op].value(*(done[arg] for arg in expr.args))
    return [done[root] for root in roots]
