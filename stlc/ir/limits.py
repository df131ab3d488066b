"""When a limit holds, and the smooth parts that it is made of."""

from dataclasses import replace

from stlc.ir.expr import ZERO, Expr, kinds, operands, total, walk, without
from stlc.ir.formula import And, Compare, Formula, Or, Window, normal_form, transform
from stlc.ir.semantics import scan

ROUNDING = 1e-12  # relative to the values compared
EQUALITY = 1e-6  # relative to their range
STATIC = {"param"}


def tolerant(formula: Formula) -> Formula:
    """A limit as it is judged: inequalities hold to rounding, equalities to a millionth of their range."""

    def loosen(part: Formula) -> Formula:
        if not isinstance(part, Compare) or part.relation == "!=":
            return part
        sides: tuple[Expr, ...] = part.left, part.right
        if part.relation != "==" and ZERO in sides:  # `e - 2 >= 0` is judged as `e >= 2` is
            side = part.left if part.right is ZERO else part.right
            if side.op in ("add", "sub") and any(kinds(arg) <= STATIC for arg in side.args):
                sides = side.args
        if part.relation == "==" or ZERO in sides:  # a zero says nothing of the size of the rounding
            ranges = [_extremes(side) for side in sides]
            slack = ROUNDING * total(high.at_least(-low) for low, high in ranges)
            if part.relation == "==":
                slack = slack.at_least(EQUALITY * Expr.at_least(*(high - low for low, high in ranges)))
        else:
            slack = ROUNDING * total(side.apply("abs") for side in sides)
        return replace(part, left=part.value, relation=">=", right=-slack.below(1e290, slack, 0))

    return transform(normal_form(formula), loosen)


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


def smooth_parts(formula: Formula, factored: bool = False) -> Formula:
    """The normal form, with the corners of `abs`, `min` and `max` turned into `and` and `or`.

    `abs(u) <= 1` becomes `u <= 1 and -u <= 1`. Robustness is unchanged, unless `factored`
    also turns `a * b == 0` into `a == 0 or b == 0`.
    """

    def split(part: Formula, depth: int = 0) -> Formula:
        if not isinstance(part, Compare) or depth > 8:
            return part
        if part.relation == "==":
            factors = part.left.args if part.left.op == "mul" and part.right is ZERO and factored else ()
            return Or(tuple(split(replace(part, left=f), depth + 1) for f in factors)) if factors else part
        if part.relation == "!=":
            return Or((replace(part, relation=">"), replace(part, relation="<")))
        for side, corner in (("left", part.left), ("right", part.right)):
            if (op := corner.op) in ("abs", "min", "max") and kinds(corner) & {"state", "input"}:
                arms = operands(op, corner) if op != "abs" else [corner.args[0], -corner.args[0]]
                greater = (side == "left") == (part.relation[0] == ">")
                sides = [(arm, part.right) if side == "left" else (part.left, arm) for arm in arms]
                parts = tuple(split(replace(part, left=a, right=b), depth + 1) for a, b in sides)
                return And(parts) if greater == (op == "min") else Or(parts)
        return part

    return transform(normal_form(formula), split)
