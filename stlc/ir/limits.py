"""How much rounding a limit, and an equality, is allowed."""

from dataclasses import replace

from stlc.ir.calculus import derivatives
from stlc.ir.expr import ZERO, Expr, kinds, total, walk, without
from stlc.ir.formula import Compare, Formula, Window, normal_form, transform
from stlc.ir.semantics import scan

ROUNDING = 1e-12  # relative to the values compared
EQUALITY = 1e-6  # relative to the comparison's scale
STATIC = {"param"}


def tolerant(formula: Formula) -> Formula:
    """A limit as it is judged: inequalities hold to rounding, equalities to a millionth of their scale."""

    def loosen(part: Formula) -> Formula:
        if not isinstance(part, Compare) or part.relation == "!=":
            return part
        return replace(part, left=part.value, relation=">=", right=-slack(part))

    return transform(normal_form(formula), loosen)


def slack(part: Compare) -> Expr:
    """How far below zero a comparison's robustness may be. It reads the whole plan."""
    sides: tuple[Expr, ...] = part.left, part.right
    if part.relation != "==" and ZERO in sides:  # `e - 2 >= 0` is judged as `e >= 2` is
        side = part.left if part.right is ZERO else part.right
        if side.op in ("add", "sub") and any(kinds(arg) <= STATIC for arg in side.args):
            sides = side.args
    if part.relation == "==" or ZERO in sides:  # a zero says nothing of the size of the rounding
        allowed = ROUNDING * total(high.at_least(-low) for low, high in map(_extremes, sides))
    else:
        allowed = ROUNDING * total(side.apply("abs") for side in sides)
    if part.relation == "==":
        allowed = allowed.at_least(EQUALITY * _scale(part))
    return allowed.below(1e290, allowed, 0)


def _scale(part: Compare) -> Expr:
    """The range of either side over the plan, or else what the range of one state would move it by.

    The second serves an equality that the dynamics keep, such as a quaternion's length.
    """
    ranges = [high - low for low, high in map(_extremes, (part.left, part.right))]
    for leaf, partial in derivatives(part.left - part.right).items():
        if leaf.kind == "state":
            low, high = _extremes(leaf)
            ranges.append(partial.apply("abs") * (high - low))
    scale = ranges[0]
    for other in ranges[1:]:
        scale = scale.at_least(other)
    return scale


def rounding(*sides: Expr) -> Expr:
    """About how far rounding may have moved a comparison, judged at one sample."""
    return ROUNDING * total(e.apply("abs") for e in walk(sides) if not e.args or e in sides)


def _extremes(side: Expr) -> tuple[Expr, Expr]:
    """The least and greatest that a side has been over the plan. An integral starts from zero."""
    if kinds(side) <= STATIC:
        return side, side
    if "integral" in kinds(side):
        return side.at_most(0), side.at_least(0)
    windows, running = (Window(), Window(past=True)), without("final", [side])
    low, high = ([scan(op, window, *running) for window in windows] for op in ("lowest", "highest"))
    return Expr.at_most(*low), Expr.at_least(*high)
