"""The corners of `abs`, `min`, `max` and `norm`: turned into logic where that is exact, or else rounded."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from stlc.ir.calculus import derivatives
from stlc.ir.expr import ONE, ZERO, Expr, is_sum_of_squares, kinds, operands, rewrite, total, var
from stlc.ir.formula import And, Compare, Formula, Or, normal_form, transform

STEERABLE = {"state", "input", "total", "level"}  # the kinds of variable that a plan decides
DEEPEST = 8  # corners inside each other
SOFT_COST, SOFT_CONSTRAINT = var("softness", 0), var("softness", 1)
MOST_SUMMED = 3  # absolute values in one sum: each doubles the number of comparisons


def smooth_parts(formula: Formula, factored: bool = False, nested: bool = False) -> Formula:
    """The normal form, with the corners of `abs`, `min` and `max` turned into `and` and `or`.

    `abs(u) <= 1` becomes `u <= 1 and -u <= 1`. Robustness is unchanged, unless `factored` also turns
    `a * b == 0` into `a == 0 or b == 0`. If `nested`, corners inside a sum are split too.
    """

    def split(part: Formula, depth: int = 0) -> Formula:
        if not isinstance(part, Compare) or depth > DEEPEST:
            return part
        if part.relation == "==":
            if factored and part.left.op == "mul" and part.right is ZERO:
                return Or(tuple(split(replace(part, left=factor), depth + 1) for factor in part.left.args))
            return part
        if part.relation == "!=":
            return Or((replace(part, relation=">"), replace(part, relation="<")))
        joined = split_side(part) or (_split_sum(part) if nested else None)
        return replace(joined, parts=tuple(split(arm, depth + 1) for arm in joined.parts)) if joined else part

    return transform(normal_form(formula), split)


def split_side(part: Compare) -> And | Or | None:
    """An inequality with a corner for one of its sides, as one inequality for each arm."""
    for on_left, corner in ((True, part.left), (False, part.right)):
        if part.relation not in ("==", "!=") and _is_corner(corner):
            arms = _arms(corner)
            parts = tuple(replace(part, left=arm) if on_left else replace(part, right=arm) for arm in arms)
            return _joined(corner, rising=on_left == (part.relation[0] == ">"), parts=parts)
    return None


def _split_sum(part: Compare) -> And | Or | None:
    terms = summands(part.value, lambda factor: factor.op == "const")
    corners = [term for term in terms if _is_corner(term)]
    few = len(corners) == 1 or (len(corners) <= MOST_SUMMED and all(term.op == "abs" for term in corners))
    if not corners or not few:
        return None
    corner = corners[0]
    rest = total(factor * term for term, factor in terms.items() if term is not corner)
    gaps = [rest + terms[corner] * arm for arm in _arms(corner)]
    parts = tuple(replace(part, left=gap, relation=">" if part.strict else ">=", right=ZERO) for gap in gaps)
    return _joined(corner, rising=terms[corner].data > 0, parts=parts)


def _is_corner(expr: Expr) -> bool:
    return expr.op in ("abs", "min", "max") and bool(kinds(expr) & STEERABLE)


def _arms(corner: Expr) -> list[Expr]:
    return [corner.args[0], -corner.args[0]] if corner.op == "abs" else operands(corner.op, corner)


def _joined(corner: Expr, rising: bool, parts: tuple[Formula, ...]) -> And | Or:
    """`rising` says that the comparison's robustness rises with the corner's value."""
    return And(parts) if rising == (corner.op == "min") else Or(parts)


def summands(root: Expr, is_factor: Callable[[Expr], bool]) -> dict[Expr, Expr]:
    """The root as a sum: each term, with the product of the factors that scale it."""
    found: dict[Expr, Expr] = {}
    stack, budget = [(root, ONE)], 100_000  # a graph that shares its sums can hold far more terms than nodes
    while stack:
        expr, scale = stack.pop()
        budget -= 1
        if budget < 0:
            return {root: ONE}
        if expr.op in ("add", "sub"):
            stack += [(expr.args[1], scale if expr.op == "add" else -scale), (expr.args[0], scale)]
        elif expr.op == "neg":
            stack.append((expr.args[0], -scale))
        elif expr.op in ("mul", "div") and is_factor(expr.args[1]):
            stack.append((expr.args[0], scale.apply(expr.op, expr.args[1])))
        elif expr.op == "mul" and is_factor(expr.args[0]):
            stack.append((expr.args[1], scale * expr.args[0]))
        else:
            found[expr] = found.get(expr, ZERO) + scale
    return found


def rounded(roots: Iterable[Expr], softness: Expr, sizes: Mapping[Expr, Expr]) -> list[Expr]:
    """With |a| as sqrt(a² + r²), and likewise `min`, `max` and `norm`.

    The radius r is the share `softness` of how much a changes when its variables change by their `sizes`.
    """

    def radius(inside: Expr) -> Expr:
        partials = derivatives(inside).items()
        changes = [partial.apply("frozen") * sizes[leaf] for leaf, partial in partials if leaf in sizes]
        return softness**2 * total(change**2 for change in changes)

    def rule(expr: Expr) -> Expr | None:
        if expr.op not in ("abs", "min", "max", "sqrt") or not kinds(expr) & STEERABLE:
            return None
        inside = expr.args[0]
        if expr.op == "sqrt":
            if not is_sum_of_squares(inside):
                return None
            return (inside + radius(operands("add", inside)[0].args[0])).apply("sqrt")
        if expr.op == "abs":
            return (inside**2 + radius(inside)).apply("sqrt")
        left, right = expr.args
        gap = ((left - right) ** 2 + radius(left - right)).apply("sqrt")
        return (left + right + (gap if expr.op == "max" else -gap)) * 0.5

    return rewrite(roots, rule)
