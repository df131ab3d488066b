"""The built-in functions. Each is one function under `@builtin`, or a public entry of `OPERATORS`."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from stlc.frontend import diagnostics, linear_algebra, lookups
from stlc.frontend.traits import Trait
from stlc.frontend.values import Array, Value, boxed, join, shape_of
from stlc.ir import geometry, semantics
from stlc.ir.expr import ONE, ZERO, Expr, apply, const, dot
from stlc.ir.formula import And, Compare, Exact, Formula, Not, Or
from stlc.ir.operators import OPERATORS

Terms = Value | list[Value]  # the elements of one array, or the turns of `e for i in …`


@dataclass(frozen=True)
class Function:
    lower: Callable[..., Any]  # (the call, *arguments) -> an array, or one element
    counts: tuple[int, float]  # the fewest and the most arguments
    signature: str
    summary: str
    takes_for: bool = False  # its argument is then `Terms`
    over_samples: bool = False  # reads its argument at every sample, even in a cost


FUNCTIONS: dict[str, Function] = {}


def builtin(lower: Any = None, **details: Any) -> Any:
    """Offer a function to missions under its own name, with its own parameters and docstring."""
    if lower is None:
        return partial(builtin, **details)
    name = lower.__name__.strip("_")
    _, *parameters = inspect.signature(lower).parameters.values()
    names = ["…" if p.kind is p.VAR_POSITIONAL else p.name for p in parameters]
    fewest = sum(p.default is p.empty and p.name in names for p in parameters)
    counts = fewest, math.inf if "…" in names else len(names)
    function = Function(lower, counts, f"{name}({', '.join(names)})", lower.__doc__ or "")
    FUNCTIONS[name] = replace(function, **details)
    return lower


def pointwise(op: str, call: Value, *arguments: Value) -> Array:
    return call.each(partial(apply, op), *map(Value.numbers, arguments))


for _name, _operator in OPERATORS.items():
    if _operator.public:
        _signature = f"{_name}({', '.join('abcd'[: _operator.arity])})"
        _counts = (_operator.arity, _operator.arity)
        FUNCTIONS[_name] = Function(partial(pointwise, _name), _counts, _signature, "Element by element.")


def _fold(op: str, nothing: float, call: Value, terms: Terms, *others: Value) -> Any:
    if isinstance(terms, Value):
        if not others:
            call.spend(terms.array.size)
            return reduce(partial(apply, op), list(terms.numbers().flat) or [const(nothing)])
        terms = [terms, *others]
    arrays = [term.numbers() for term in terms] or [boxed(const(nothing))]
    return reduce(partial(call.each, partial(apply, op)), arrays)


def _formulas(terms: Terms) -> list[Formula]:
    return terms.formulas() if isinstance(terms, Value) else [term.formula() for term in terms]


@builtin(takes_for=True)
def _sum(call: Value, array: Terms) -> Any:
    """The sum of all elements, or of `e for i in …`."""
    return _fold("add", 0, call, array)


@builtin(takes_for=True)
def _min(call: Value, a: Terms, *others: Value) -> Any:
    """The least element of one array; element by element for several, or for `e for i in …`."""
    return _fold("min", math.inf, call, a, *others)


@builtin(takes_for=True)
def _max(call: Value, a: Terms, *others: Value) -> Any:
    """The greatest element of one array; element by element for several, or for `e for i in …`."""
    return _fold("max", -math.inf, call, a, *others)


@builtin(takes_for=True)
def _all(call: Value, formulas: Terms) -> Formula:
    """The `and` of `φ for i in …`."""
    return join(And, _formulas(formulas))


@builtin(takes_for=True)
def _any(call: Value, formulas: Terms) -> Formula:
    """The `or` of `φ for i in …`."""
    return join(Or, _formulas(formulas))


@builtin
def _mod(call: Value, a: Value, b: Value) -> Array:
    """The remainder of a / b, with the sign of b."""
    return call.each(lambda a, b: a - b * (a / b).apply("floor"), a.numbers(), b.numbers())


@builtin
def _clip(call: Value, x: Value, low: Value, high: Value) -> Array:
    """x, kept between low and high."""
    return call.each(partial(apply, "min"), pointwise("max", call, x, low), high.numbers())


@builtin
def _norm(call: Value, x: Value) -> Expr:
    """The Euclidean length, over all elements."""
    elements = list(x.numbers().flat)
    call.spend(len(elements))
    return elements[0].apply("abs") if len(elements) == 1 else dot(elements, elements).apply("sqrt")


def matrix_product(call: Value, a: Value, b: Value) -> Any:
    left, right = a.numbers(), b.numbers()
    for side in (a, b):
        if side.array.ndim not in (1, 2):
            raise side.wrong_shape("a vector or a matrix")
    if a.shape[-1] != b.shape[0]:
        raise diagnostics.shapes_differ(call.span, a.shape, b.shape)
    shape = a.shape[:-1] + b.shape[1:]
    call.spend(math.prod(shape) * max(1, len(right)))
    with np.errstate(all="ignore"):
        return left @ right if len(right) else np.full(shape, ZERO)


@builtin
def _dot(call: Value, a: Value, b: Value) -> Any:
    """The inner product of two vectors; `a @ b` for matrices."""
    return matrix_product(call, a, b) if a.shape or b.shape else pointwise("mul", call, a, b)


@builtin
def _cross(call: Value, a: Value, b: Value) -> Any:
    """The cross product: a vector in three dimensions, a number in two."""
    left, right = a.numbers(), b.numbers()
    if a.shape not in ((2,), (3,)):
        raise a.wrong_shape("a vector of 2 or 3 numbers")
    if a.shape != b.shape:
        raise diagnostics.shapes_differ(call.span, a.shape, b.shape)
    if len(left) == 2:
        return geometry.cross(left, right)
    return [geometry.cross(left[pair], right[pair]) for pair in ([1, 2], [2, 0], [0, 1])]


@builtin
def _transpose(call: Value, matrix: Value) -> Array:
    """Rows become columns."""
    return matrix.array.T


@builtin
def _len(call: Value, array: Value) -> Expr:
    """The number of rows."""
    if not array.shape:
        raise array.wrong_shape("an array")
    return const(len(array.array))


def range_of(*bounds: Value) -> range:
    numbers = range(*[bound.whole("a bound of `range`") for bound in bounds])
    bounds[-1].spend(max(0, numbers.stop - numbers.start))  # `len` overflows
    return numbers


@builtin
def _range(call: Value, a: Value, b: Value | None = None) -> list[Expr]:
    """The whole numbers from 0 up to a, or from a up to b. The end is left out."""
    return list(map(const, range_of(a, b) if b else range_of(a)))


@builtin
def _zeros(call: Value, n: Value, m: Value | None = None) -> Array:
    """A vector of n zeros, or a matrix of n by m."""
    shape = shape_of([n, m] if m else [n], least=0)
    call.spend(math.prod(shape))
    return np.full(shape, ZERO)


@builtin
def _eye(call: Value, n: Value) -> Array:
    """The identity matrix of n by n."""
    shape = shape_of([n, n], least=0)
    call.spend(math.prod(shape))
    return np.where(np.eye(shape[0], dtype=bool), boxed(ONE), boxed(ZERO))


@builtin
def _concat(call: Value, a: Value, *others: Value) -> Array:
    """Numbers and vectors one after another, or the rows of matrices."""
    arrays = [np.atleast_1d(part.numbers()) for part in (a, *others)]
    for part, array in zip(others, arrays[1:]):
        if array.shape[1:] != arrays[0].shape[1:]:
            raise diagnostics.shapes_differ(part.span, part.shape, a.shape)
    call.spend(sum(array.size for array in arrays))
    return np.concatenate(arrays)


@builtin
def _solve(call: Value, A: Value, b: Value) -> Array:
    """The x for which A @ x is b. A is square, and b is a vector or a matrix."""
    matrix, right = A.numbers(), b.numbers()
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise A.wrong_shape("a square matrix")
    if right.ndim > 2 or b.shape[:1] != A.shape[:1]:
        raise diagnostics.shapes_differ(call.span, A.shape, b.shape)
    call.spend(2 * len(matrix) * (matrix.size + right.size))
    if not A.traits and not A.passes(linear_algebra.is_regular, "the matrix of `solve`"):
        raise diagnostics.bad_value(A.span, "the matrix of `solve`", "invertible")
    with np.errstate(all="ignore"):
        return linear_algebra.solve(matrix, right)


@builtin(counts=(3, 5), signature="interp(x, xs, ys) or interp(x, y, xs, ys, table)")
def _interp(call: Value, *arguments: Value) -> Array:
    """Straight lines through the points (xs, ys), level outside them. Of two variables, it is bilinear."""
    count = len(arguments) // 2
    if len(arguments) == 4:
        raise diagnostics.wrong_count(call.span, "interp", 3, 5, 4)
    return lookups.interpolate(call, list(arguments[:count]), list(arguments[count:-1]), arguments[-1])


@builtin
def _inside(call: Value, point: Value, vertices: Value) -> Formula:
    """Holds inside a simple polygon. Its robustness is the signed distance to the boundary."""
    depth = lookups.depth_in_polygon(call, point, vertices)
    return Compare(depth, ">=", ZERO, call.context.label(call.text), call.span)


@builtin
def _distance(call: Value, map: Value, point: Value) -> Array:
    """From a point, or each row of points, to the map's nearest occupied cell. It is negative inside one."""
    return lookups.distance_in_map(call, map, point)


@builtin
def _if(call: Value, condition: Value, a: Value, b: Value) -> Any:
    """a where the condition holds, and b elsewhere."""
    test = condition.formula()
    condition.forbid(Trait.TEMPORAL, "the condition of `if`")
    if a.has_formula or b.has_formula:
        return Or((And((Exact(test), a.formula())), And((Not(Exact(test)), b.formula()))))
    return call.each(partial(semantics.choose, test), a.numbers(), b.numbers())


@builtin
def _exact(call: Value, formula: Value) -> Formula:
    """+inf where the formula is true and -inf where it is false. For guards."""
    return Exact(formula.formula())
