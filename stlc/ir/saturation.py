"""How inputs are brought within their limits."""

from collections import Counter

from stlc.ir.calculus import derivatives
from stlc.ir.corners import smooth_parts
from stlc.ir.expr import ONE, ZERO, Expr, const, is_sum_of_squares, kinds, substitute, total, walk, without
from stlc.ir.formula import Compare, Formula, Or, conjuncts
from stlc.ir.limits import STATIC
from stlc.ir.operators import TINY
from stlc.ir.problem import Problem
from stlc.ir.semantics import FIRST, INF

LEEWAY = const(2.0**-33)  # the rounding that `retreat` lets pass; a float32 run substitutes its own
# Steps past an edge end inside it, where exact ones only come closer.
OVERSHOOTS = (1.0,) * 6 + (1.5, 1.5, 1.8, 1.8, 2.0, 2.0)


def _parts(problem: Problem) -> list[Formula]:
    limits = [limit.formula for limit in problem.limits if not limit.whole_plan]
    return [part for limit in limits for part in conjuncts(smooth_parts(limit, factored=True))]


def saturated(problem: Problem, thorough: bool = False) -> list[Expr]:
    """The inputs, moved to the edge of each limit that they break. Plain bounds come last, and are exact.

    One move can undo another, or fall short of a curved edge. If `thorough`, such moves are repeated.
    """
    current, parts = dict(zip(problem.u, problem.u)), _parts(problem)
    edges: list[tuple[Expr, dict[Expr, Expr], str]] = []
    bounds = edges.copy()
    for part in parts:
        if not isinstance(part, Compare) or kinds(part.value) & {"rho", "first", "final", "integral"}:
            continue
        small, large = (part.left, part.right) if part.relation[0] == "<" else (part.right, part.left)
        if is_sum_of_squares(small):  # on the norm, one step lands on the edge
            small, large = small.apply("sqrt"), large.apply("sqrt")
        if slope := {leaf: value for leaf, value in derivatives(large - small).items() if leaf in current}:
            flat = len(slope) == 1 and "input" not in kinds(*slope.values())
            plain = flat and kinds(part.value) <= {"input", "param"}
            (bounds if plain else edges).append((large - small, slope, part.relation))

    uses = Counter(leaf for _, slope, _ in edges + bounds for leaf in slope)
    tangled = thorough and not all(_one_move_serves(gap, slope, uses) for gap, slope, _ in edges)
    for overshoot in OVERSHOOTS if tangled else (1.0,):
        for gap, slope, relation in edges:
            held = {e: e for e in walk([gap]) if e.op == "prev"}
            if thorough:  # at the first sample, `prev` is the input as moved so far
                held = {e: ZERO.below(FIRST, substitute(without("prev", [e]), current)[0], e) for e in held}
            gap, *direction = substitute([gap, *slope.values()], current | held)
            lack = gap if relation == "==" else overshoot * gap.at_most(0)
            stride = lack / total(d * d for d in direction).at_least(TINY)
            for leaf, component in zip(slope, direction):
                current[leaf] = current[leaf] - stride * component
        for gap, slope, relation in bounds:
            ((leaf, rate),) = slope.items()
            edge, value = -substitute([gap], {leaf: 0})[0] / rate, current[leaf]
            clipped = ZERO.below(rate, value.at_least(edge), rate.below(0, value.at_most(edge), value))
            current[leaf] = edge if relation == "==" else clipped
    for part in parts:
        if isinstance(part, Or):
            _snap(part.parts, current)
    return list(current.values())


def _one_move_serves(gap: Expr, slope: dict[Expr, Expr], uses: Counter[Expr]) -> bool:
    """A flat edge on one input; or a flat edge or a plain norm, on inputs that no other limit reads."""
    flat = not set(walk(slope.values(), lambda e: e.op == "prev")) & set(slope)
    readers = [e for e in walk([gap]) if set(e.args) & set(slope)]
    ball = all(e.op == "mul" and e.args[0] is e.args[1] for e in readers) and any(
        e.op == "sqrt" and is_sum_of_squares(e.args[0]) for e in gap.args
    )
    return (flat and len(slope) == 1) or ((flat or ball) and all(uses[leaf] == 1 for leaf in slope))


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


def retreat(problem: Problem, inputs: list[Expr], anchor: list[Expr]) -> list[Expr]:
    """Back along the line to inputs that keep the limits, until convex limits that share inputs all hold."""
    share = ONE
    for part in _parts(problem):
        if not isinstance(part, Compare) or not kinds(part.value) <= {"input", "param"}:
            continue
        if len(derivatives(part.value).keys() & problem.u) > 1:
            slack = LEEWAY * total(e.apply("abs") for e in (part.left, part.right, *anchor))
            ends = (dict(zip(problem.u, end)) for end in (inputs, anchor))
            room, spare = (substitute([part.value + slack], end)[0] for end in ends)
            share = room.below(0, share.at_most(spare.at_least(0) / (spare - room).at_least(TINY)), share)
    return [share.below(1, safe + share * (u - safe), u) for u, safe in zip(inputs, anchor)]
