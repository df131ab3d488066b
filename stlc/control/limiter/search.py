"""Feasible inputs near the request, for groups whose active sets cannot be enumerated or solved exactly.

1. Alternating projections move the request onto one condition after another. They leave alone the inputs
   that are at a bound, which is the variable-fixing method (Bitran and Hax, 1981) for a shared budget.
2. The anchors get a few such sweeps too. The plan's input keeps every limit that reads no state and no
   memory, and the previous input keeps a rate limit.
3. Where the request's sweeps fail, bisection finds a feasible point between their result and an anchor.
4. Settings and bands defeat both, so there coordinate descent changes one input at a time.
"""

from stlc.control.limiter.constraint import Constraint, Point
from stlc.control.limiter.groups import SMALLEST, Group, inputs_of, nearest_feasible
from stlc.ir.expr import ZERO, Expr, substitute, total, walk
from stlc.ir.formula import And, Compare, Formula, Or, comparisons, conjuncts, subformulas
from stlc.ir.integrators import is_affine

# The length of each sweep's moves. Those past a boundary end inside it, where exact ones only come closer.
OVERSHOOTS = (1.0,) * 6 + (1.5, 1.5, 2.0, 2.0)
ANCHOR_OVERSHOOTS = (1.0, 1.0, 1.5)
BISECTIONS, FEW_BISECTIONS = 16, 5  # for groups up to `SMALL` inputs, and for larger ones
SMALL = 8
OWN_WEIGHT = 1e12  # in coordinate descent, an input's own conditions come before those that it shares
MOST_DESCENT = 150_000  # inputs times the cost of checking a point


def search(group: Group, anchors: list[Point]) -> list[Point]:
    """Candidates, of which `Group.best` takes one."""
    swept = _swept(group, group.request, OVERSHOOTS)
    safe = group.best([*anchors, *(_swept(group, anchor, ANCHOR_OVERSHOOTS) for anchor in anchors)])
    candidates = [swept, _bisected(group, safe, swept)]
    if not all(each.is_affine or each.hessian for each in group.constraints.values()):
        candidates.append(_bisected(group, safe, group.clipped(group.request)))  # Newton's method may stray
    is_small = len(group.inputs) * len(walk([group.total_violation])) <= MOST_DESCENT
    if _has_choices(group) and is_small:
        candidates += [_descended(group, start) for start in (_snapped(group, group.request), safe)]
    return candidates


def _swept(group: Group, point: Point, overshoots: tuple[float, ...]) -> Point:
    parts = sorted(group.beyond_bounds, key=lambda part: -len(inputs_of(part)))  # an input's own come last
    point = group.clipped(point)
    for overshoot in overshoots:
        for part in parts:
            point = _projected(group, part, point, overshoot)
    return point


def _snapped(group: Group, point: Point) -> Point:
    """With each input within its own conditions."""
    point = group.clipped(point)
    for part in group.beyond_bounds:
        if len(inputs_of(part)) == 1:
            point = _projected(group, part, point, 1.0)
    return point


def _projected(group: Group, formula: Formula, point: Point, overshoot: float) -> Point:
    if isinstance(formula, And):
        for part in formula.parts:
            point = _projected(group, part, point, overshoot)
        return point
    if isinstance(formula, Or):
        options = [_projected(group, part, point, overshoot) for part in formula.parts]
        target = {leaf: point[leaf] for leaf in inputs_of(formula)}
        return nearest_feasible(options, target, group.violation(formula)) if target else point
    assert isinstance(formula, Compare)
    constraint = group.constraints.get(formula)
    return _moved(group, constraint, point, overshoot) if constraint else point


def _moved(group: Group, constraint: Constraint, point: Point, overshoot: float) -> Point:
    """Towards a constraint's boundary if it is broken, and within the box."""
    gap, violation = substitute([constraint.gap, constraint.violation], point)
    if constraint.is_bound:
        (leaf,) = constraint.inputs
        reached = point | {leaf: constraint.root(leaf, point)}
    else:
        way = -gap.apply("sign") if constraint.is_equality else 1
        normal = constraint.normal(point)
        direction = {leaf: _if_free(group, point, leaf, rate, way * rate) for leaf, rate in normal.items()}
        reached = constraint.boundary(point, direction)
        if overshoot != 1 and not constraint.is_equality:
            reached |= {leaf: point[leaf] + overshoot * (reached[leaf] - point[leaf]) for leaf in direction}
    reached = group.clipped({leaf: reached[leaf] for leaf in constraint.inputs})
    return point | {leaf: ZERO.below(violation, value, point[leaf]) for leaf, value in reached.items()}


def _if_free(group: Group, point: Point, leaf: Expr, value: Expr, heading: Expr) -> Expr:
    """`value`, or zero where a bound stops the input from moving as it is heading."""
    upwards = point[leaf].below(group.high[leaf], value, 0) if leaf in group.high else value
    downwards = group.low[leaf].below(point[leaf], value, 0) if leaf in group.low else value
    return ZERO.below(heading, upwards, downwards)


def _bisected(group: Group, inside: Point, outside: Point) -> Point:
    """It stays at `inside` unless it finds a feasible point."""
    best, share = inside, ZERO
    for depth in range(1, (BISECTIONS if len(inside) <= SMALL else FEW_BISECTIONS) + 1):
        tried = share + 0.5**depth
        point = {leaf: inside[leaf] + tried * (outside[leaf] - inside[leaf]) for leaf in inside}
        (violation,) = substitute([group.total_violation], point)
        share = violation.below(SMALLEST, tried, share)
        best = {leaf: violation.below(SMALLEST, point[leaf], best[leaf]) for leaf in inside}
    return best


def _has_choices(group: Group) -> bool:
    options = [part.parts for part in subformulas(group.formula) if isinstance(part, Or)]
    return any(sum(bool(inputs_of(option)) for option in each) > 1 for each in options)


def _descended(group: Group, point: Point) -> Point:
    """Each input in turn takes the value that breaks least, and of equals the nearest to its request."""
    parts = {part: inputs_of(part) for part in conjuncts(group.formula)}
    with_choices = inputs_of(*(part for part in group.beyond_bounds if len(parts[part]) == 1))
    for leaf in sorted(group.inputs, key=with_choices.__contains__):  # continuous inputs give way first
        own = [part for part, inputs in parts.items() if leaf in inputs]
        violation = total(
            group.violation(part) * (OWN_WEIGHT if parts[part] == [leaf] else 1) for part in own
        )
        constraints = [group.constraints[each] for each in comparisons(*own) if each in group.constraints]
        roots = [
            each.root(leaf, point)
            for each in constraints
            if leaf in each.inputs and is_affine([each.gap], {leaf})
        ]
        candidates = [point | {leaf: value} for value in dict.fromkeys([point[leaf], leaf, *roots])]
        point = nearest_feasible(candidates, {leaf: leaf}, violation)
    return point
