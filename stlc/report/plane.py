"""A plane in which some points move, and the regions of it that a mission's demands describe."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from stlc.ir import formula as f
from stlc.ir.expr import ZERO, Expr, rewrite, walk
from stlc.ir.semantics import Number
from stlc.report.demands import TimedDemand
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
                is_leaf = expr.kind not in (None, "param", "step") or not is_pointwise(expr)
                own = frozenset([expr] if is_leaf else [])
                self[expr] = own.union(*(self[arg] for arg in expr.args))
        return self[root]

    def of(self, formula: f.Formula) -> frozenset[Expr]:
        if isinstance(formula, f.Compare):
            return self[formula.left] | self[formula.right]
        return frozenset().union(*map(self.of, f.children(formula)))

    def controlled(self, expr: Expr) -> set[Expr]:
        """Those of its leaves that a plan can change."""
        return {leaf for leaf in self[expr] if leaf.kind not in ("time", "signal")}

    def is_flat(self, compare: f.Compare, point: Iterable[Expr]) -> bool:
        """Whether its boundary is made of straight lines right across the plane."""
        read = self.of(compare).intersection(point)
        if len(read) < 2:
            return True
        for expr in walk([compare.left, compare.right], read.__contains__):
            varying = [arg for arg in expr.args if not read.isdisjoint(self[arg])]
            if len(varying) > LINEAR.get(expr.op, 0) and expr not in read:
                return False
        return True


@dataclass(frozen=True, eq=False)
class Region:
    """Where `field`, a function of `point`, is at least zero."""

    field: Expr
    point: Point
    demand: TimedDemand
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

    def regions(self, demands: Sequence[TimedDemand]) -> Iterator[Region]:
        semantics = Number()
        for demand in demands:
            parts = {part: self.reads.of(part) for part in f.conjuncts(demand.parts)}
            for point in self.points:
                own = f.And(tuple(part for part, read in parts.items() if not read.isdisjoint(point)))
                restricted = self._restricted(own, point)
                if restricted is None:
                    continue
                for shape, optional in self._shapes(restricted, point, optional=False):
                    field = semantics.value(shape)
                    if self.hidden & self.reads[field]:
                        (field,) = rewrite([field], self._projected)
                    others = self.reads[field] - set(point)
                    if all(map(is_pointwise, others)):
                        yield Region(field, point, demand, optional, others)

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
        parts = f.children(formula)
        is_choice = isinstance(formula, f.Or)
        edges = []
        for part in parts:
            reads_one_axis = len(self.reads.of(part).intersection(point)) < 2
            if reads_one_axis or (isinstance(part, f.Compare) and self.reads.is_flat(part, point)):
                edges.append(part)
            else:
                yield from self._shapes(part, point, optional or is_choice)
        if edges:
            yield f.with_children(formula, edges), optional or (is_choice and len(edges) < len(parts))

    def _projected(self, expr: Expr) -> Expr | None:
        """Project a ball to its disc, by dropping the square of the hidden coordinate."""
        return ZERO if is_square(expr) and self.reads[expr] & self.hidden else None


def is_square(expr: Expr) -> bool:
    return expr.op == "mul" and expr.args[0] is expr.args[1]
