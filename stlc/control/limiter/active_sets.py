"""The nearest feasible input, exactly, by enumerating active sets.

Whatever the logic, the nearest point of the feasible set is the request itself, or the request's projection
onto the boundaries of some independent constraints: an *active set*. So it is enough to project onto each
such set, and to keep the nearest projection that is feasible. This is how explicit MPC lists its regions
(Gupta, Bhartiya and Nataraj, 2011).
"""

import numpy as np

from stlc.control.limiter.constraint import Constraint, Point, generic
from stlc.control.limiter.groups import Group
from stlc.ir.expr import ZERO, Expr, dot, walk
from stlc.ir.formula import And, Compare, Formula, Or
from stlc.ir.integrators import is_affine

ActiveSet = tuple[Constraint, ...]

MOST_OPERATIONS = 80_000  # active sets times the cost of checking one. This many compile in two seconds.
EXACT_PASSES = 2  # the second removes the rounding of the first, which grows with the request's distance
NEWTON_PASSES = 7


def active_sets(group: Group) -> list[ActiveSet] | None:
    """Every set that can be active at the nearest point, or None if there are too many."""
    return _Enumeration(group).sets()


def is_solved_exactly(active: ActiveSet) -> bool:
    """Planes and at most one sphere have a closed form."""
    curved = [each for each in active if not each.is_affine]
    return len(curved) <= 1 and all(each.is_sphere for each in curved)


def projections(active: ActiveSet, request: Point) -> list[Point]:
    """The point on all the boundaries that is nearest to the request, and the farthest if it may matter."""
    point, free, rest = dict(request), list(request), list(active)
    # A constraint with one free input sets it, with no rounding where that matters: 3 * u <= 5 * on gives 0.
    while settable := [(each, leaf) for each in rest for leaf in free if _sets(each, leaf, free)]:
        constraint, leaf = settable[0]
        point[leaf] = constraint.root(leaf, point)
        free.remove(leaf)
        rest.remove(constraint)
    if not rest:
        return [point]

    rest.sort(key=lambda each: not each.is_affine)
    passes = EXACT_PASSES if is_solved_exactly(tuple(rest)) else NEWTON_PASSES
    has_far_side = bool(rest[-1].hessian) and not rest[-1].is_convex
    found = []
    for far in (False, True) if has_far_side else (False,):
        reached = _onto(rest, point, free, inset=False, far=far)
        for _ in range(passes - 1):
            reached = _onto(rest, reached, free, inset=True, far=False)
        found.append(reached)
    return found


def _sets(constraint: Constraint, leaf: Expr, free: list[Expr]) -> bool:
    own = [each for each in constraint.inputs if each in free]
    return own == [leaf] and is_affine([constraint.gap], set(own))


def _onto(constraints: list[Constraint], point: Point, free: list[Expr], inset: bool, far: bool) -> Point:
    """One pass of Brent's method (1973): each move runs along the boundaries that were met before it."""
    directions: list[Point] = []
    for constraint in constraints:
        normal = constraint.normal(point)
        direction = {leaf: normal.get(leaf, ZERO) for leaf in free}
        for earlier in directions:  # Gram-Schmidt
            overlap = dot(direction.values(), earlier.values()) / dot(earlier.values(), earlier.values())
            direction = {leaf: direction[leaf] - overlap * earlier[leaf] for leaf in free}
        directions.append(direction)
        point = constraint.boundary(point, direction, inset, far and constraint is constraints[-1])
    return point


class _TooMany(Exception):
    pass


class _Enumeration:
    """The options of an `or` are never active together, and a plain equality is always active."""

    def __init__(self, group: Group) -> None:
        self._group = group
        self._most = MOST_OPERATIONS // len(walk([group.total_violation]))
        self._normals: dict[Constraint, np.ndarray] = {}

    def sets(self) -> list[ActiveSet] | None:
        group = self._group
        found: list[ActiveSet] = [()]
        try:
            for part in group.beyond_bounds:
                found = self._together(found, self._of(part))
            for leaf in group.inputs:
                sides = [Compare(leaf, ">=", group.low[leaf])] if leaf in group.low else []
                sides += [Compare(leaf, "<=", group.high[leaf])] if leaf in group.high else []
                found = self._together(found, [(), *((Constraint(side),) for side in sides)])
        except _TooMany:
            return None
        return [active for active in found if active]

    def _of(self, formula: Formula) -> list[ActiveSet]:
        if isinstance(formula, Or):
            return list(dict.fromkeys(active for part in formula.parts for active in self._of(part)))
        if isinstance(formula, And):
            found: list[ActiveSet] = [()]
            for part in formula.parts:
                found = self._together(found, self._of(part))
            return found
        assert isinstance(formula, Compare)
        constraint = self._group.constraints.get(formula)
        if constraint is None:
            return [()]
        return [(constraint,)] if _is_always_active(constraint) else [(), (constraint,)]

    def _together(self, left: list[ActiveSet], right: list[ActiveSet]) -> list[ActiveSet]:
        found: dict[frozenset[Constraint], ActiveSet] = {}
        for first in left:
            for second in right:
                active = self._independent((*first, *second))
                if active is not None:
                    found.setdefault(frozenset(active), active)
            if len(found) > self._most:
                raise _TooMany
        return list(found.values())

    def _independent(self, constraints: ActiveSet) -> ActiveSet | None:
        """Without the equalities that repeat others. None if another constraint is dependent."""
        kept: ActiveSet = ()
        for constraint in sorted(constraints, key=lambda each: not _is_always_active(each)):
            if self._is_independent((*kept, constraint)):
                kept = (*kept, constraint)
            elif not _is_always_active(constraint):
                return None
        return kept

    def _is_independent(self, constraints: ActiveSet) -> bool:
        if len(constraints) > len(self._group.inputs):
            return False
        normals = np.array([self._normal(each) for each in constraints])
        return len(normals) == 1 or np.linalg.det(normals @ normals.T) > 1e-14

    def _normal(self, constraint: Constraint) -> np.ndarray:
        if constraint not in self._normals:
            normal = generic([constraint.gradient.get(leaf, ZERO) for leaf in self._group.inputs])
            self._normals[constraint] = normal / (np.linalg.norm(normal) or 1)
        return self._normals[constraint]


def _is_always_active(constraint: Constraint) -> bool:
    """An equality whose normal is not constant may vanish, and then leaves the inputs free."""
    return constraint.is_equality and all(rate.op == "const" for rate in constraint.gradient.values())
