"""The cost as a linear program can take it."""

from collections.abc import Iterator
from typing import Any

import casadi as ca
import numpy as np

from stlc.ir.expr import Expr, node, substitute
from stlc.ir.system import constants
from stlc.solvers.baselines.affine import Affine
from stlc.solvers.baselines.linear import degree
from stlc.solvers.baselines.transcription import Transcription

LEVELS = 0.5 ** np.arange(7)  # the first tangents of a square, as shares of its range


class Epigraph:
    """The `cost` is linear in `z` and in variables that lie `above` squares and absolute values of `bases`.

    It is `whole` if no term of the mission's cost is left out. `low` and `high` are bounds on `z`.
    """

    def __init__(self, form: Transcription, low: np.ndarray, high: np.ndarray) -> None:
        problem, self.z, self.whole = form.problem, form.z, True
        linear = form.cost if problem.cost is None else ca.MX(0)
        bases, weights, powers = [ca.MX(0, 1)], [], []
        terms = _terms(substitute([problem.cost], constants(problem))[0]) if problem.cost else ()
        for weight, term, summed in terms:
            samples, (base, power, factor) = problem.steps if summed else 1, _as_power(term)
            if degree(term) <= 1:
                linear += weight / form.cost_scale * ca.sum2(form.rows([term])[0][:samples])
            elif weight * factor > 0:
                bases.append(form.rows([base])[0][:samples].T)
                weights += [weight * factor / form.cost_scale] * samples
                powers += [power] * samples
            else:
                self.whole = False
        rows = Affine(ca.vertcat(*bases), form.z)
        reach = np.maximum(rows.highest(low, high), -rows.lowest(low, high))
        usual = np.abs(rows.offsets) + rows.row_sums(np.abs(rows.slopes))
        known = np.isfinite(reach) & (reach > 1e-6 * usual)
        reach = np.where(known, np.minimum(reach, 4 * usual), usual + (usual == 0))
        self.bases, self.powers = ca.vertcat(*bases) / ca.DM(reach), np.array(powers)
        self.above = ca.MX.sym("above", len(reach))
        self.cost = linear + ca.dot(ca.DM(np.array(weights) * reach**self.powers), self.above)
        levels = LEVELS if 2 in powers else LEVELS[:1]
        self.tangents = [self._tangent(np.full(len(reach), at)) for level in levels for at in (-level, level)]

    def touch(self, z: np.ndarray) -> None:
        """Make the cost exact at a plan."""
        self.tangents.append(self._tangent(ca.Function("bases", [self.z], [self.bases])(z).full().ravel()))

    def _tangent(self, at: np.ndarray) -> Any:
        """Rows that must be at least zero."""
        slope = self.powers * np.sign(at) * np.abs(at) ** (self.powers - 1)
        return self.above - np.abs(at) ** self.powers - ca.DM(slope) * (self.bases - at)


def _terms(cost: Expr, weight: float = 1.0, summed: bool = False) -> Iterator[tuple[float, Expr, bool]]:
    """The cost as weighted terms. Each is taken at the first sample, or else `summed` over the steps."""
    stack = [(weight, cost)]
    while stack:
        weight, expr = stack.pop()
        if expr.op in ("add", "sub", "neg"):
            stack.append((weight if expr.op == "add" else -weight, expr.args[-1]))
            stack += [(weight, arg) for arg in expr.args[:-1]]
        elif expr.op in ("mul", "div") and expr.args[1].op == "const" and expr.args[1].data:
            stack.append((weight * expr.args[1].data ** (1 if expr.op == "mul" else -1), expr.args[0]))
        elif expr.op == "integral" and not summed:
            yield from _terms(expr.args[0], weight, True)
        elif expr.op == "final" and not summed:
            for share, term, inner in _terms(expr.args[0], weight):
                yield share, term if inner else _at_end(term), inner
        else:
            yield weight, expr, summed


def _at_end(term: Expr) -> Expr:
    """With `final` moved inside a square or an `abs`, where those can still be seen."""
    if term.op in ("mul", "abs"):
        return node(term.op, tuple(node("final", (arg,)) for arg in term.args))
    return node("final", (term,))


def _as_power(term: Expr) -> tuple[Expr, int, float]:
    """(e, p, c) where the term is c |e|^p for a linear e, and p is 1 or 2. For any other term, c is 0."""
    if term.op == "abs" and degree(term.args[0]) == 1:
        return term.args[0], 1, 1.0
    if term.op == "mul" and degree(term) == 2:
        (left, a), (right, b) = (_factored(arg) for arg in term.args)
        return left, 2, a * b * (left is right)
    return term, 1, 0.0


def _factored(expr: Expr) -> tuple[Expr, float]:
    scaled = expr.op == "mul" and expr.args[1].op == "const"
    return (expr.args[0], expr.args[1].data) if scaled else (expr, 1.0)
