"""Whether a mission takes place in a plane: which points move in it, and which regions they meet."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from stlc.ir import formula as f
from stlc.ir.expr import ZERO, Expr, rewrite, walk
from stlc.ir.problem import Problem
from stlc.ir.semantics import Number
from stlc.report.demands import Demand
from stlc.report.playback import is_pointwise

Point = tuple[Expr, Expr]
LINEAR = {"add": 2, "sub": 2, "neg": 1, "mul": 1, "div": 1}  # how many operands may vary


class Reads(dict[Expr, frozenset[Expr]]):
    """What each expression varies with: variables other than params, and `atoms`, which count as leaves."""

    def __init__(self, atoms: Iterable[Expr] = ()) -> None:
        super().__init__({atom: frozenset([atom]) for atom in atoms})

    def __missing__(self, root: Expr) -> frozenset[Expr]:
        for expr in walk([root], self.__contains__):
            if expr not in self:
                leaf = expr.kind not in (None, "param", "step") or not is_pointwise(expr)
                self[expr] = frozenset([expr] * leaf).union(*(self[arg] for arg in expr.args))
        return self[root]

    def of(self, formula: f.Formula) -> frozenset[Expr]:
        if isinstance(formula, f.Compare):
            return self[formula.left] | self[formula.right]
        return frozenset().union(*map(self.of, f.children(formula)))

    def steered(self, expr: Expr) -> set[Expr]:
        return {leaf for leaf in self[expr] if leaf.kind not in ("time", "signal")}

    def is_flat(self, compare: f.Compare, point: Iterable[Expr]) -> bool:
        """Whether its boundary is made of straight lines right across the plane."""
        read = self.of(compare).intersection(point)
        for expr in walk([compare.left, compare.right], read.__contains__) if len(read) > 1 else ():
            varying = sum(not read.isdisjoint(self[arg]) for arg in expr.args)
            if varying > LINEAR.get(expr.op, 0) and expr not in read:
                return False
        return True


@dataclass(frozen=True, eq=False)
class Region:
    """Where `field`, a function of `point`, is at least zero."""

    field: Expr
    point: Point
    demand: Demand
    optional: bool  # one of several that would do
    reads: frozenset[Expr]  # besides the point

    @cached_property
    def size(self) -> int:
        return len(walk([self.field]))


@dataclass(frozen=True, eq=False)
class Plane:
    points: list[Point]
    hidden: frozenset[Expr] = frozenset()  # the third coordinates

    @cached_property
    def reads(self) -> Reads:
        return Reads(coordinate for point in self.points for coordinate in point)

    def regions(self, demands: Sequence[Demand]) -> Iterator[Region]:
        semantics = Number()
        for demand in demands:
            parts = {part: self.reads.of(part) for part in f.conjuncts(demand.parts)}
            for point in self.points:
                own = f.And(tuple(part for part, read in parts.items() if not read.isdisjoint(point)))
                if seen := self._restricted(own, point):
                    for shape, optional in self._shapes(seen, point, False):
                        field = semantics.value(shape)
                        if self.hidden & self.reads[field]:
                            (field,) = rewrite([field], self._projected)
                        if all(map(is_pointwise, self.reads[field] - set(point))):
                            yield Region(field, point, demand, optional, self.reads[field] - set(point))

    def _restricted(self, formula: f.Formula, point: Point) -> f.Formula | None:
        """Without the comparisons that say nothing of the point."""
        if isinstance(formula, f.Compare):
            return None if self.reads.of(formula).isdisjoint(point) else formula
        if isinstance(formula, f.Previous):
            return None
        found = [seen for child in f.children(formula) if (seen := self._restricted(child, point))]
        if len(found) < 2:
            return found[0] if found else None
        flat = (f.children(part) if type(part) is type(formula) else [part] for part in found)
        return f.with_children(formula, (part for parts in flat for part in parts))

    def _shapes(self, formula: f.Formula, point: Point, optional: bool) -> Iterator[tuple[f.Formula, bool]]:
        """Straight edges side by side make one shape. Anything else is a shape, or shapes, of its own."""
        if isinstance(formula, f.Compare):
            yield formula, optional
            return
        edges, parts, choice = [], f.children(formula), isinstance(formula, f.Or)
        for part in parts:
            narrow = len(self.reads.of(part).intersection(point)) < 2
            if narrow or isinstance(part, f.Compare) and self.reads.is_flat(part, point):
                edges.append(part)
            else:
                yield from self._shapes(part, point, optional or choice)
        if edges:
            yield f.with_children(formula, edges), optional or choice and len(edges) < len(parts)

    def _projected(self, expr: Expr) -> Expr | None:
        """A ball's shadow is the disc that is left without the square of the hidden coordinate."""
        return ZERO if _is_square(expr) and self.reads[expr] & self.hidden else None


def planes(problem: Problem, demands: Sequence[Demand]) -> list[Plane]:
    """None, one, or in three dimensions a view from above and one from the side."""
    reads, x, tasks = Reads(), problem.x, [demand for demand in demands if demand.task]
    rows = [
        x[start : start + state.shape[-1]]
        for state in problem.states
        if state.shape[-1:] in ((2,), (3,))
        for start in range(state.offset, state.slots.stop, state.shape[-1])
    ]
    nodes = walk(side for c in f.comparisons(*(d.parts for d in tasks)) for side in (c.left, c.right))
    found = [point for expr in nodes if expr.op == "add" for point in _measured(expr, reads)]
    found += [point for demand in tasks for point in _enclosed(demand, rows, reads, curves=not found)]
    points = list(dict.fromkeys(found))
    # Where a point is computed from angles, the angles are not a place.
    angles = {leaf for expr in nodes if expr.op in ("sin", "cos") for leaf in reads[expr]}
    if not all(angles.issuperset(point) for point in points) and any(p[0].op != "var" for p in points):
        points = [point for point in points if not angles.issuperset(point)]
    # Nor is a velocity.
    rates = [reads.steered(problem.dynamics[p[0].data[1]]) - {p[0]} for p in points if p[0].op == "var"]
    points = [point for point in points if {point[0]} not in rates] or points
    third = {(row[0], row[1]): row[2] for row in rows if len(row) == 3}
    points = [p for p in points if not any(p[1] is z for z in third.values())] or points
    points.sort(key=lambda point: point[0].data[1] if point[0].op == "var" else len(x))
    if points and all(point in third for point in points):
        above = Plane(points, frozenset(third[point] for point in points))
        return [above, Plane([(p[0], third[p]) for p in points], frozenset(p[1] for p in points))]
    return [Plane(points)] * bool(points)


def skeleton(point: Point) -> list[Point]:
    """The partial sums of a point that is a sum, such as the joints of an arm, back to their base."""
    joints = [point]
    while all(coordinate.op in ("add", "sub") for coordinate in joints[-1]):
        joints.append((joints[-1][0].args[0], joints[-1][1].args[0]))
    return joints + [(ZERO, ZERO)] * (len(joints) > 1 and joints[-1][0].op != "var")


def _is_square(expr: Expr) -> bool:
    return expr.op == "mul" and expr.args[0] is expr.args[1]


def _unscaled(expr: Expr, reads: Reads) -> Expr:
    while expr.op in ("mul", "div", "neg") and len(inner := [a for a in expr.args if reads.steered(a)]) == 1:
        expr = inner[0]
    return expr


def _measured(total: Expr, reads: Reads) -> list[Point]:
    """The points that a sum of two squares measures a distance from."""
    squares = [_unscaled(term, reads) for term in total.args]
    if not all(map(_is_square, squares)):
        return []
    gaps = [_unscaled(square.args[0], reads) for square in squares]
    ends = [_ends(gap, reads) for gap in gaps]
    # With no centre in either coordinate, a computed gap may be an offset between two points.
    xs, ys = (end or [gap] * any(ends) for end, gap in zip(ends, gaps))
    pairs = [(x, y) for x, y in zip(xs, ys) if x is not y and len(xs) == len(ys)]
    return [p for p in pairs if all({leaf.kind for leaf in reads.steered(c)} == {"state"} for c in p)]


def _ends(gap: Expr, reads: Reads) -> list[Expr]:
    """The states that are terms of a difference, or else what a centre is taken from."""
    terms = walk([gap], lambda expr: expr.op not in ("add", "sub"))
    terms = [term for term in terms if term.op not in ("add", "sub") and reads.steered(term)]
    if all(term.kind == "state" for term in terms) and len(terms) < 3:
        return terms
    sides = [arg for arg in gap.args if reads.steered(arg)] if gap.op == "sub" else []
    return sides if len(sides) == 1 else [side for side in sides if side.kind == "state"]


def _enclosed(demand: Demand, rows: list[list[Expr]], reads: Reads, curves: bool) -> Iterator[Point]:
    """The pairs of states that a box or a curve lies in. Bounds that merely hold together do not count."""
    for formula in f.subformulas(demand.parts):
        if isinstance(formula, f.Compare):
            read = reads.of(formula)
            pairs = [(a, b) for a, b, *_ in rows if curves and a in read and b in read]
            yield from (pair for pair in pairs if not reads.is_flat(formula, pair))
        elif isinstance(formula, f.Or) or isinstance(formula, f.And) and demand.role != "keep":
            edges = [reads.of(part) for part in f.comparisons(formula)]
            states = sorted({v for read in edges for v in read if v.kind == "state"}, key=lambda v: v.data)
            candidates = [(row[0], row[1], 3) for row in rows]
            for a, b, least in candidates + ([(states[0], states[1], 4)] if len(states) == 2 else []):
                if a in states and b in states and sum(a in read or b in read for read in edges) >= least:
                    yield a, b
