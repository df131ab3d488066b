"""Differentiation of the expression graph."""

from collections.abc import Sequence

from stlc.ir.expr import ONE, ZERO, Expr, lift, walk
from stlc.ir.operators import OPERATORS


def derivatives(output: Expr) -> dict[Expr, Expr]:
    """The derivative by each leaf that the output depends on, in reverse mode.

    A leaf is a variable, or an operator that is not pointwise, such as `prev`.
    """
    adjoints = {output: ONE}
    found = {}
    for expr in reversed(walk([output], lambda e: e.op not in OPERATORS)):
        adjoint = adjoints.get(expr, ZERO)
        if adjoint is ZERO or expr.op == "const":
            continue
        if expr.op not in OPERATORS:
            found[expr] = adjoint
            continue
        for arg, partial in zip(expr.args, OPERATORS[expr.op].partials(expr, *expr.args)):
            if arg.op != "const":
                adjoints[arg] = adjoints.get(arg, ZERO) + _chain(adjoint, lift(partial))
    return found


def _chain(adjoint: Expr, partial: Expr) -> Expr:
    """The product, except that a branch not taken gives zero even where its own derivative is NaN."""
    if adjoint.op == "select" and ZERO in adjoint.args[2:]:
        left, right, then, otherwise = adjoint.args
        return left.below(right, *(arm if arm is ZERO else _chain(arm, partial) for arm in (then, otherwise)))
    return adjoint * partial


def gradient(output: Expr, leaves: Sequence[Expr]) -> list[Expr]:
    found = derivatives(output)
    return [found.get(leaf, ZERO) for leaf in leaves]


def jacobian(outputs: Sequence[Expr], leaves: Sequence[Expr]) -> list[list[Expr]]:
    return [gradient(output, leaves) for output in outputs]
