"""One comparison that reads inputs: how far a point breaks it, and the way from there to its boundary."""

from functools import cached_property

import numpy as np

from stlc.ir.calculus import derivatives
from stlc.ir.corners import summands
from stlc.ir.expr import MINUS_ONE, ONE, ZERO, Expr, dot, evaluate, kinds, substitute, total, walk
from stlc.ir.formula import Compare
from stlc.ir.integrators import is_affine
from stlc.ir.operators import TINY

Point = dict[Expr, Expr]  # an expression for each input

# Shares of the size of a comparison's terms.
TOLERANCE = 2e-13  # by which it may be broken: a fifth of what a limit is allowed when it is judged
INSET = 4e-15  # a move aims this far inside, so that it does not round to the wrong side
STRICTNESS = 1e-9  # the room that a strict comparison keeps
LEAST_STRICT_ROOM = 1e-12  # where it has no terms but inputs, as in `u > 0`


class Constraint:
    """`gap >= 0`, or `gap == 0`. A norm is squared, so that a ball's gap is a quadratic."""

    def __init__(self, compare: Compare) -> None:
        self.is_equality = compare.relation == "=="
        gap = compare.left - compare.right if self.is_equality else compare.value
        if compare.strict:
            gap = gap - (STRICTNESS * _fixed_size(gap) + LEAST_STRICT_ROOM)
        self.gap = _squared(gap)
        self.gradient = {leaf: rate for leaf, rate in derivatives(self.gap).items() if leaf.kind == "input"}
        self.inputs = list(self.gradient)
        self.is_affine = is_affine([self.gap], set(self.inputs))

    @property
    def is_bound(self) -> bool:
        """Whether it is a bound on one input, or fixes it."""
        return self.is_affine and len(self.inputs) == 1

    @cached_property
    def violation(self) -> Expr:
        """Zero where it holds."""
        excess = self.gap.apply("abs") if self.is_equality else -self.gap
        return (excess - TOLERANCE * self._size).at_least(0)

    @cached_property
    def _size(self) -> Expr:
        moving = total((rate * leaf).apply("abs") for leaf, rate in self.gradient.items())
        return _fixed_size(self.gap) + moving

    @cached_property
    def _inset(self) -> Expr:
        """An input that is compared with one value can be set to it exactly."""
        is_plain = self.is_bound and self.gradient[self.inputs[0]] in (ONE, MINUS_ONE)
        if self.is_equality or (is_plain and len(_terms(self.gap)) <= 2):
            return ZERO
        return INSET * self._size

    @cached_property
    def hessian(self) -> dict[tuple[Expr, Expr], Expr]:
        """Of the gap, if the boundary is an ellipsoid. Otherwise it is empty."""
        if self.is_affine or not is_affine(list(self.gradient.values()), set(self.inputs)):
            return {}
        rows = {leaf: derivatives(rate) for leaf, rate in self.gradient.items()}
        entries = {(a, b): rows[a][b] for a in rows for b in rows[a] if b in rows}
        matrix = generic([entries.get((a, b), ZERO) for a in rows for b in rows])
        eigenvalues = np.linalg.eigvalsh(matrix.reshape(len(rows), -1))
        is_definite = eigenvalues[0] * eigenvalues[-1] > 1e-9 * np.abs(eigenvalues).max() ** 2
        return entries if is_definite else {}

    @property
    def is_sphere(self) -> bool:
        return all(a is b for a, b in self.hessian) and len(set(self.hessian.values())) == 1

    @property
    def is_convex(self) -> bool:
        """Whether it is known to keep the inputs inside an ellipsoid."""
        diagonal = [entry for (a, b), entry in self.hessian.items() if a is b]
        is_concave = bool(diagonal) and all(entry.op == "const" and entry.data < 0 for entry in diagonal)
        return is_concave and not self.is_equality

    def root(self, leaf: Expr, point: Point) -> Expr:
        """The value of one input that puts a point on the boundary. The gap must be affine in it."""
        room, rate = substitute([self.gap - self._inset, self.gradient[leaf]], point | {leaf: ZERO})
        return (ZERO - room) / rate

    def normal(self, point: Point) -> Point:
        """The gradient. At an ellipsoid's centre it is nudged, since any direction will do there."""
        rates = substitute(self.gradient.values(), point)
        return {leaf: rate + TINY if self.hessian else rate for leaf, rate in zip(self.inputs, rates)}

    def boundary(self, point: Point, direction: Point, inset: bool = True, far: bool = False) -> Point:
        """Where a line meets the boundary. Its `direction` is a projection of the point's `normal`.

        That is exact for a plane or an ellipsoid, which a line meets on the near side and the `far` one.
        For any other boundary it is one step of Newton's method.
        """
        (aim,) = substitute([self._inset if inset else ZERO], point)
        slope = dot(direction.values(), direction.values())
        if not self.hessian:
            (gap,) = substitute([self.gap], point)
            return moved(point, direction, (aim - gap) / slope.at_least(TINY))

        # Along the line the gap is a parabola. Going by its vertex loses no digits for a far point.
        pairs = [(a, b) for a, b in self.hessian if a in direction and b in direction]
        curvature = total(self.hessian[a, b] * (direction[a] * direction[b]) for a, b in pairs)
        vertex = moved(point, direction, -slope / curvature)
        (height,) = substitute([self.gap], vertex)
        half_chord = (2 * (aim - height) / curvature).at_least(0).apply("sqrt")
        towards_point = curvature.apply("sign") * half_chord
        return moved(vertex, direction, -towards_point if far else towards_point)


def moved(point: Point, direction: Point, length: Expr) -> Point:
    return point | {leaf: point[leaf] + length * component for leaf, component in direction.items()}


def is_fixed(expr: Expr) -> bool:
    """Whether no input changes it."""
    return "input" not in kinds(expr)


def generic(roots: list[Expr]) -> np.ndarray:
    """Values at a point with nothing special about it, which show a matrix's rank at almost every point."""
    leaves = [expr for expr in walk(roots) if expr.op == "var"]
    values = {leaf: 1 + 0.5 * np.sin(1 + leaf.data[1] ** 2) for leaf in leaves}
    return np.nan_to_num(np.array(evaluate(roots, values), float), nan=1, posinf=1, neginf=-1)


def _terms(gap: Expr) -> dict[Expr, Expr]:
    return {term: factor for term, factor in summands(gap, is_fixed).items() if term is not ZERO}


def _fixed_size(gap: Expr) -> Expr:
    return total((factor * term).apply("abs") for term, factor in _terms(gap).items() if is_fixed(term))


def _squared(gap: Expr) -> Expr:
    """a √e + b has the sign of a |a| e + b |b|."""
    terms = _terms(gap)
    moving = [term for term in terms if not is_fixed(term)]
    if len(moving) != 1 or moving[0].op != "sqrt" or is_affine(moving[0].args, set(_inputs(gap))):
        return gap
    factor = terms.pop(moving[0])
    rest = total(scale * term for term, scale in terms.items())
    return factor * factor.apply("abs") * moving[0].args[0] + rest * rest.apply("abs")


def _inputs(expr: Expr) -> list[Expr]:
    return [leaf for leaf in walk([expr]) if leaf.kind == "input"]
