"""Conditions in groups that share no input, each of which can be met by itself.

All that no input changes is wrapped as a *given* value, so a group is small whatever its guards read.
A part that reads no input becomes one *guard*: a given that is above zero where the part holds.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, reduce

from stlc.control.limiter.constraint import Constraint, Point
from stlc.ir.agents import Partition
from stlc.ir.calculus import derivatives
from stlc.ir.corners import smooth_parts, split_side
from stlc.ir.expr import ZERO, Expr, node, substitute, total, walk, without
from stlc.ir.formula import And, Compare, Formula, Or, comparisons, conjuncts, transform
from stlc.ir.integrators import is_affine
from stlc.ir.semantics import INF, worst_if_nan

GUARD_ROUNDING = 1e-15  # of a guard's sides, so that t <= 0.3 holds at 3 * 0.1
BROKEN_GUARD = 1e30  # the violation of a guard, which no input can mend
SMALLEST = 1e-300


def grouped(conditions: Iterable[Formula]) -> list[And]:
    """Conditions in normal form and with no `prev`, as groups. Guards that stand alone are left out."""
    parts = [part for each in conditions for part in _spread(_smooth(each)) if inputs_of(part)]
    partition = Partition([leaf] for leaf in inputs_of(*parts))
    for part in parts:
        partition.join(inputs_of(part))
    groups: dict[int, list[Formula]] = {}
    for part in parts:
        (members,) = partition.sets_of(inputs_of(part))
        groups.setdefault(id(members), []).append(part)
    return [And(tuple(group)) for group in groups.values()]


def inputs_of(*formulas: Formula) -> list[Expr]:
    sides = [side for part in comparisons(*formulas) for side in (part.left, part.right)]
    return [expr for expr in walk(sides, lambda e: e.op == "given") if expr.kind == "input"]


def unwrapped(leaf: Expr) -> Expr:
    return leaf.args[0] if leaf.op == "given" else leaf


def violation_of(condition: Formula) -> Expr:
    """Zero where a condition holds, to rounding."""
    smooth = _smooth(condition)
    return without("given", [Group(smooth).violation(smooth)])[0]


def truth(guard: Formula) -> Expr:
    """Above zero where a formula holds. A NaN makes a comparison false."""
    if isinstance(guard, Compare):
        if guard.strict:
            return worst_if_nan(guard.value)
        rounding = GUARD_ROUNDING * (guard.left.apply("abs") + guard.right.apply("abs")) + SMALLEST
        return worst_if_nan(guard.value + rounding)
    assert isinstance(guard, And | Or)
    return reduce(Expr.at_most if isinstance(guard, And) else Expr.at_least, map(truth, guard.parts))


def largest_without(roots: Sequence[Expr], is_excluded: Callable[[Expr], bool]) -> list[Expr]:
    """The largest subexpressions that read no excluded leaf. Constants and data do not count."""
    tainted: set[Expr] = set()
    for expr in walk(roots):
        if is_excluded(expr) or not tainted.isdisjoint(expr.args):
            tainted.add(expr)
    frontier = walk(roots, lambda expr: expr not in tainted)
    return [expr for expr in frontier if expr not in tainted and expr.op not in ("const", "data")]


def _smooth(condition: Formula) -> Formula:
    """With its givens wrapped, and the corners of `abs`, `min` and `max` turned into logic."""

    def wrapped(part: Formula) -> Formula:
        if not inputs_of(part):
            return _guard(truth(part))
        if isinstance(part, And | Or):
            guards = tuple(each for each in part.parts if not inputs_of(each))
            others = [each for each in part.parts if each not in guards]
            joined = [replace(part, parts=guards)] if guards else []
            return replace(part, parts=tuple(map(wrapped, [*joined, *others])))
        assert isinstance(part, Compare)
        sides = [part.left, part.right]
        fixed = largest_without(sides, lambda expr: expr.kind == "input")
        left, right = substitute(sides, {expr: node("given", (expr,)) for expr in fixed})
        at_least, at_most = Compare(left, ">=", right), Compare(left, "<=", right)
        if part.relation == "==" and split_side(at_least):  # such as abs(u) == 1
            return And((at_least, at_most))
        return Compare(left, part.relation, right)

    return transform(smooth_parts(wrapped(condition), factored=True, nested=True), _without_idle_inputs)


def _guard(value: Expr) -> Compare:
    return Compare(value if value.op == "const" else node("given", (value,)), ">", ZERO)


def _without_idle_inputs(part: Formula) -> Formula:
    """A comparison whose inputs cancel, as in u - u <= 1, is a guard."""
    inputs = inputs_of(part) if isinstance(part, Compare) else []
    if not isinstance(part, Compare) or not inputs:
        return part
    gap = part.left - part.right
    if not is_affine([gap], set(inputs)) or not derivatives(gap).keys().isdisjoint(inputs):
        return part
    left, right = without("given", substitute([part.left, part.right], dict.fromkeys(inputs, 0)))
    return _guard(truth(Compare(left, part.relation, right)))


def _spread(formula: Formula) -> list[Formula]:
    """Its conjuncts, where `guard or (a and b)` gives `guard or a` and `guard or b`."""
    if isinstance(formula, And):
        return [found for part in formula.parts for found in _spread(part)]
    guards, options = _alternatives(formula)
    if len(options) != 1 or not isinstance(options[0], And):
        return [Or((*guards, *options))] if isinstance(formula, Or) else [formula]
    return [found for part in options[0].parts for found in _spread(Or((*guards, part)))]


def _alternatives(formula: Formula) -> tuple[list[Formula], list[Formula]]:
    """The parts of the outermost `or`s: the guards, and those that read inputs."""
    if not isinstance(formula, Or):
        return ([], [formula]) if inputs_of(formula) else ([formula], [])
    found = [_alternatives(part) for part in formula.parts]
    return [each for guards, _ in found for each in guards], [each for _, own in found for each in own]


class Group:
    """Conditions that share inputs. The inputs' own variables stand for the request.

    Bounds on one input, with or without a guard, are merged into a box from `low` to `high`.
    """

    def __init__(self, formula: Formula) -> None:
        self.formula = formula
        self.inputs = inputs_of(formula)
        self.request: Point = {leaf: leaf for leaf in self.inputs}
        self.constraints = {part: Constraint(part) for part in comparisons(formula) if inputs_of(part)}
        self.low: Point = {}
        self.high: Point = {}
        self.beyond_bounds: list[Formula] = []
        for part in conjuncts(formula):
            guards, options = _alternatives(part)
            only = options[0] if len(options) == 1 else None
            if isinstance(only, Compare) and self.constraints[only].is_bound:
                self._add_bound(self.constraints[only], guards)
            else:
                self.beyond_bounds.append(part)

    def _add_bound(self, bound: Constraint, guards: list[Formula]) -> None:
        (leaf,) = bound.inputs
        root, rate = bound.root(leaf, {}), bound.gradient[leaf]
        lapsed = truth(Or(tuple(guards))) if guards else ZERO
        if bound.is_equality:
            low, high = (ZERO.below(rate.apply("abs"), root, free) for free in (-INF, INF))
        else:
            low, high = ZERO.below(rate, root, -INF), rate.below(0, root, INF)
        low, high = ZERO.below(lapsed, -INF, low), ZERO.below(lapsed, INF, high)
        if low is not -INF:
            self.low[leaf] = self.low[leaf].apply("fmax", low) if leaf in self.low else low
        if high is not INF:
            self.high[leaf] = self.high[leaf].apply("fmin", high) if leaf in self.high else high

    def clipped(self, point: Point) -> Point:
        """Some of the inputs, within the box."""
        result = {}
        for leaf, value in point.items():
            value = value.at_least(self.low[leaf]) if leaf in self.low else value
            result[leaf] = value.at_most(self.high[leaf]) if leaf in self.high else value
        return result

    def violation(self, formula: Formula) -> Expr:
        """Of a part of the group, at the request."""
        if isinstance(formula, Compare):
            if formula in self.constraints:
                return self.constraints[formula].violation
            return ZERO.below(formula.left, 0, BROKEN_GUARD)
        assert isinstance(formula, And | Or)
        values = map(self.violation, formula.parts)
        return total(values) if isinstance(formula, And) else reduce(lambda a, b: a.apply("fmin", b), values)

    @cached_property
    def total_violation(self) -> Expr:
        return self.violation(self.formula)

    def best(self, candidates: Sequence[Point]) -> Point:
        """Of those that keep every condition, the nearest to the request; or else the least broken."""
        return nearest_feasible(candidates, self.request, self.total_violation)


def nearest_feasible(candidates: Sequence[Point], target: Point, violation: Expr) -> Point:
    """Of the candidates with no `violation`, the nearest to the target; or else the one with the least."""
    best, least = candidates[0], INF
    for point in candidates:
        (broken,) = substitute([violation], point)
        distance = total((point[leaf] - aim) ** 2 for leaf, aim in target.items() if point[leaf] is not aim)
        score = broken.below(SMALLEST, -1 / (distance + SMALLEST), broken)  # negative only where feasible
        score = distance.below(INF, score, INF)
        best = best | {leaf: score.below(least, point[leaf], best[leaf]) for leaf in target}
        least = score.below(least, score, least)
    return best
