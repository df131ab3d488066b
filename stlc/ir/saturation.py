"""How a rollout or a plan is kept within its input limits, at a cost that every step of a search can bear.

It makes one move for each comparison, and snaps settings. Limits with other logic are left to the solvers,
which must know what a guard costs them. A policy has the thorough `control.limiter` in its place.
"""

from stlc.ir.calculus import derivatives
from stlc.ir.corners import smooth_parts
from stlc.ir.expr import ZERO, Expr, is_sum_of_squares, kinds, substitute, total, walk
from stlc.ir.formula import Compare, Formula, Or, conjuncts
from stlc.ir.integrators import is_affine
from stlc.ir.limits import STATIC
from stlc.ir.operators import TINY
from stlc.ir.problem import Problem
from stlc.ir.semantics import INF


def saturated(problem: Problem, fixed: tuple[Expr, ...] = ()) -> list[Expr]:
    """The inputs, moved to the edge of each limit that they break. Any that keep them stay as they are.

    One move can undo another, so plain bounds come last, and are exact. The `fixed` inputs never move.
    """
    limits = [limit.formula for limit in problem.limits if not limit.whole_plan]
    parts = [part for limit in limits for part in conjuncts(smooth_parts(limit, factored=True))]
    current = {leaf: leaf for leaf in problem.u if leaf not in fixed}
    bounds = []
    for part in parts:
        if not isinstance(part, Compare) or kinds(part.value) & {"rho", "first", "final", "integral"}:
            continue
        gap = _gap(part)
        gradient = {leaf: rate for leaf, rate in derivatives(gap).items() if leaf in current}
        is_flat = len(gradient) == 1 and is_affine([gap], set(gradient))
        if is_flat and kinds(part.value) <= {"input", "param"}:
            bounds.append((gap, gradient, part.relation == "=="))
        elif gradient:
            _project(gap, gradient, part.relation == "==", current)
    for gap, gradient, is_equality in bounds:
        _clip(gap, gradient, is_equality, current)
    for part in parts:
        if isinstance(part, Or):
            _snap(part.parts, current)
    return [current.get(leaf, leaf) for leaf in problem.u]


def _gap(part: Compare) -> Expr:
    """At least zero where an inequality holds. On a norm, unlike its square, one move lands on the edge."""
    small, large = (part.left, part.right) if part.relation[0] == "<" else (part.right, part.left)
    return large.apply("sqrt") - small.apply("sqrt") if is_sum_of_squares(small) else large - small


def _project(gap: Expr, gradient: dict[Expr, Expr], is_equality: bool, current: dict[Expr, Expr]) -> None:
    """One step of Newton's method along the gradient."""
    gap, *direction = substitute([gap, *gradient.values()], current | _earlier(gap))
    shortfall = gap if is_equality else gap.at_most(0)
    step_size = shortfall / total(component * component for component in direction).at_least(TINY)
    for leaf, component in zip(gradient, direction):
        current[leaf] = current[leaf] - step_size * component


def _earlier(gap: Expr) -> dict[Expr, Expr]:
    """Keeps a substitution out of each `prev`."""
    return {expr: expr for expr in walk([gap]) if expr.op == "prev"}


def _clip(gap: Expr, gradient: dict[Expr, Expr], is_equality: bool, current: dict[Expr, Expr]) -> None:
    ((leaf, rate),) = gradient.items()
    edge, value = -substitute([gap], {leaf: 0})[0] / rate, current[leaf]
    clipped = ZERO.below(rate, value.at_least(edge), rate.below(0, value.at_most(edge), value))
    current[leaf] = edge if is_equality else clipped


def _snap(options: tuple[Formula, ...], current: dict[Expr, Expr]) -> None:
    """Take the nearest setting, if the options read `u == a or v == b or …`."""
    settings = [
        (option.left, option.right)
        for option in options
        if isinstance(option, Compare)
        and option.relation == "=="
        and option.left in current
        and kinds(option.right) <= STATIC
    ]
    if len(settings) < len(options):
        return
    given = {leaf: current[leaf] for leaf, _ in settings}
    least = INF
    for leaf, setting in settings:
        distance = (given[leaf] - setting).apply("abs")
        for other, value in given.items():
            current[other] = distance.below(least, setting if other is leaf else value, current[other])
        least = distance.at_most(least)
