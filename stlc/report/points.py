"""Whether a mission takes place in a plane, and which points move in it. Its tasks' shapes give them away."""

from collections.abc import Iterator, Sequence

from stlc.ir import formula as f
from stlc.ir.expr import ZERO, Expr, walk
from stlc.ir.problem import Problem
from stlc.report.demands import TimedDemand
from stlc.report.plane import Plane, Point, Reads, is_square


def planes(problem: Problem, demands: Sequence[TimedDemand]) -> list[Plane]:
    """None, one, or in three dimensions a view from above and one from the side."""
    vectors = _state_vectors(problem)
    points = _points(problem, [demand for demand in demands if demand.task], vectors)
    heights = {(vector[0], vector[1]): vector[2] for vector in vectors if len(vector) == 3}
    points = [point for point in points if point[1] not in set(heights.values())] or points
    points.sort(key=lambda point: point[0].data[1] if _is_declared(point) else len(problem.x))
    if not points:
        return []
    if not all(point in heights for point in points):
        return [Plane(points)]
    above = Plane(points, hidden=frozenset(heights[point] for point in points))
    side = Plane([(x, heights[x, y]) for x, y in points], hidden=frozenset(y for _, y in points))
    return [above, side]


def skeleton(point: Point) -> list[Point]:
    """The partial sums of a point that is a sum, such as the joints of an arm, back to their base."""
    joints = [point]
    while all(coordinate.op in ("add", "sub") for coordinate in joints[-1]):
        x, y = joints[-1]
        joints.append((x.args[0], y.args[0]))
    if len(joints) > 1 and not _is_declared(joints[-1]):
        joints.append((ZERO, ZERO))
    return joints


def _state_vectors(problem: Problem) -> list[list[Expr]]:
    """Each row of two or three states."""
    x = problem.x
    return [
        x[start : start + state.shape[-1]]
        for state in problem.states
        if state.shape[-1:] in ((2,), (3,))
        for start in range(state.offset, state.slots.stop, state.shape[-1])
    ]


def _points(problem: Problem, demands: list[TimedDemand], vectors: list[list[Expr]]) -> list[Point]:
    """The pairs that the tasks measure a distance from, or enclose, other than angles and velocities."""
    reads = Reads()
    tests = f.comparisons(*(demand.parts for demand in demands))
    nodes = walk(side for test in tests for side in (test.left, test.right))
    measured = [point for expr in nodes if expr.op == "add" for point in _measured(expr, reads)]
    for _, x, y in (expr.args for expr in nodes if expr.op == "distance"):
        measured += _apart(x - 1, y - 1, reads)  # as from any fixed point of the polygon or the map
    enclosed = [point for each in demands for point in _enclosed(each, vectors, reads, curves=not measured)]
    points = list(dict.fromkeys([*measured, *enclosed]))

    # Where a point is computed from angles, the angles are not a place.
    angles = {leaf for expr in nodes if expr.op in ("sin", "cos") for leaf in reads[expr]}
    if not all(map(_is_declared, points)):
        points = [point for point in points if not angles.issuperset(point)] or points

    rates = [reads.controlled(problem.dynamics[x.data[1]]) - {x} for x, _ in filter(_is_declared, points)]
    return [point for point in points if {point[0]} not in rates] or points


def _is_declared(point: Point) -> bool:
    """Whether it is a pair of states, and not computed from them."""
    return point[0].op == "var"


def _unscaled(expr: Expr, reads: Reads) -> Expr:
    """Without factors and divisors that no plan changes."""
    while expr.op in ("mul", "div", "neg"):
        varying = [arg for arg in expr.args if reads.controlled(arg)]
        if len(varying) != 1:
            break
        (expr,) = varying
    return expr


def _measured(total: Expr, reads: Reads) -> list[Point]:
    """The points that a sum of two squares measures a distance from."""
    squares = [_unscaled(term, reads) for term in total.args]
    if not all(map(is_square, squares)):
        return []
    dx, dy = (_unscaled(square.args[0], reads) for square in squares)
    return _apart(dx, dy, reads)


def _apart(dx: Expr, dy: Expr, reads: Reads) -> list[Point]:
    """The moving points that are this far from something."""
    xs, ys = _moving_ends(dx, reads), _moving_ends(dy, reads)
    # If neither has ends, (dx, dy) may be the offset between two computed points, which is no place.
    if not xs and not ys:
        return []
    xs, ys = xs or [dx], ys or [dy]
    if len(xs) != len(ys):
        return []

    def of_states(coordinate: Expr) -> bool:
        return {leaf.kind for leaf in reads.controlled(coordinate)} == {"state"}

    return [(x, y) for x, y in zip(xs, ys) if x is not y and of_states(x) and of_states(y)]


def _moving_ends(difference: Expr, reads: Reads) -> list[Expr]:
    """The states that are its terms, or else the expression from which it takes a fixed centre."""
    terms = walk([difference], lambda expr: expr.op not in ("add", "sub"))
    terms = [term for term in terms if term.op not in ("add", "sub") and reads.controlled(term)]
    if all(term.kind == "state" for term in terms) and len(terms) < 3:
        return terms
    if difference.op != "sub":
        return []
    sides = [arg for arg in difference.args if reads.controlled(arg)]
    return sides if len(sides) == 1 else [side for side in sides if side.kind == "state"]


def _enclosed(demand: TimedDemand, vectors: list[list[Expr]], reads: Reads, curves: bool) -> Iterator[Point]:
    """The pairs of states that a box or a curve lies in. Separate bounds that are all kept make no box."""
    pairs = [(vector[0], vector[1]) for vector in vectors]
    for formula in f.subformulas(demand.parts):
        if isinstance(formula, f.Compare):
            if curves:
                read = reads.of(formula)
                yield from (pair for pair in pairs if read >= set(pair) and not reads.is_flat(formula, pair))
        elif isinstance(formula, f.Or) or (isinstance(formula, f.And) and demand.role != "keep"):
            yield from _boxed(formula, pairs, reads)


def _boxed(formula: f.Formula, pairs: list[Point], reads: Reads) -> Iterator[Point]:
    """A declared pair needs three edges to count, and any other two states need four."""
    edges = [reads.of(part) for part in f.comparisons(formula)]
    states = {leaf for edge in edges for leaf in edge if leaf.kind == "state"}
    candidates = [(pair, 3) for pair in pairs if states >= set(pair)]
    if len(states) == 2:
        x, y = sorted(states, key=lambda state: state.data)
        candidates.append(((x, y), 4))
    for pair, fewest_edges in candidates:
        if len([edge for edge in edges if not edge.isdisjoint(pair)]) >= fewest_edges:
            yield pair
