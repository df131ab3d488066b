"""Piecewise-linear expressions as affine rows, with more variables (Williams, "Model Building", chapter 9).

Every corner comes down to a positive part, y = max(e, 0). The rows y >= e and y >= 0 suffice where a larger y
can only hurt, as in a convex cost. Elsewhere a binary variable picks which of the two is tight.
"""

from collections.abc import Mapping
from enum import Flag
from typing import Any

import numpy as np

from stlc.ir.enclosure import is_continuous_select
from stlc.ir.expr import Expr, evaluate, walk
from stlc.ir.operators import OPERATORS
from stlc.solvers.baselines.linear.program import Affine, Box, LinearProgram, normalised

Choice = list[tuple[float, Affine]]  # an input's settings, each with the indicator that it is taken


class Side(Flag):
    """On which side of the true value a result must lie."""

    BELOW = 1  # for what must be large enough
    ABOVE = 2  # for what is minimised
    EXACT = BELOW | ABOVE

    def times(self, factors: Any) -> Side:
        """What that asks of a value which is multiplied by these."""
        if self is Side.EXACT or np.all(factors >= 0):
            return self
        return ~self if np.all(factors <= 0) else Side.EXACT


class Lineariser:
    """Expressions at `count` instants. `unknown` has each variable's rows, and `known` all other leaves.

    `totals` has the integrand of each total, which is summed over all instants but the last.
    """

    def __init__(
        self,
        program: LinearProgram,
        count: int,
        unknown: Mapping[Expr, Affine],
        known: Mapping[Expr, Any],
        choices: Mapping[Expr, Choice],
        totals: Mapping[Expr, Expr],
    ) -> None:
        self._program, self.count, self._choices = program, count, choices
        self.unknown, self._totals = unknown, totals
        self._given, self._known = known, dict(known)
        self._rows: dict[tuple[Expr, Side], Affine] = {}
        self._parts: dict[bytes, Lineariser] = {}
        self._whole = self

    def only(self, instants: np.ndarray) -> Lineariser:
        """The same at some of the instants, so that no variable is added for the others."""
        key = instants.tobytes()
        if key not in self._parts:
            unknown = {leaf: rows[instants] for leaf, rows in self.unknown.items()}
            known = {leaf: row[instants] if np.ndim(row) else row for leaf, row in self._given.items()}
            choices = {
                leaf: [(value, taken[instants]) for value, taken in choice]
                for leaf, choice in self._choices.items()
            }
            self._parts[key] = Lineariser(self._program, len(instants), unknown, known, choices, self._totals)
            self._parts[key]._whole = self
        return self._parts[key]

    def rows(self, root: Expr, side: Side) -> Affine:
        """A row for each instant. With the right choice of the added variables, it is the true value."""
        order = self._unknown_nodes(root)
        sides = {root: side}
        for expr in reversed(order):
            for arg, wanted in self._asked_of_arguments(expr, sides[expr]):
                sides[arg] = sides.get(arg, wanted) | wanted
        found: dict[Expr, Affine] = {}
        for expr in order:
            if (expr, sides[expr]) not in self._rows:
                args = [found[arg] if arg in found else self._known[arg] for arg in expr.args]
                self._rows[expr, sides[expr]] = self._applied(expr, args, sides[expr])
            found[expr] = self._rows[expr, sides[expr]]
        return found[root] if found else self._wide(self._known[root])

    def known(self, root: Expr) -> np.ndarray | None:
        """Its value at each instant, unless a plan can change that."""
        return None if self._unknown_nodes(root) else np.broadcast_to(self._known[root], self.count)

    def _unknown_nodes(self, root: Expr) -> list[Expr]:
        """Arguments first. The other nodes are evaluated on the way."""
        order, known = [], self._known
        for expr in walk([root], known.__contains__):
            if expr in known:
                continue
            is_computable = expr.op in OPERATORS or expr.op in ("const", "data")
            if not is_computable or any(arg not in known for arg in expr.args):
                order.append(expr)
            else:
                known[expr] = evaluate([expr], known)[0]
        return order

    def _asked_of_arguments(self, expr: Expr, side: Side) -> list[tuple[Expr, Side]]:
        args, known = expr.args, self._known
        if expr.op in ("mul", "div"):
            pairs = zip(args, args[::-1])
            return [(arg, side.times(known[other]) if other in known else Side.EXACT) for arg, other in pairs]
        if expr.op == "abs":
            return [(args[0], Side.EXACT)]
        if expr.op in ("sub", "neg"):
            return [*((arg, side) for arg in args[:-1]), (args[-1], side.times(-1))]
        return [(arg, side) for arg in args]

    def _applied(self, expr: Expr, args: list[Any], side: Side) -> Affine:
        match expr.op, args:
            case "var", _:
                return self._total(expr, side) if expr in self._totals else self.unknown[expr]
            case "add", (a, b):
                return a + b
            case "sub", (a, b):
                return a - b
            case "neg", (a,):
                return -a
            case "div", (a, b):
                return a * (1 / b)
            case "mul", (Affine() as a, Affine() as b):
                left, right = expr.args
                if left in self._choices:
                    return self._switched(self._choices[left], b)
                return self._switched(self._choices[right], a)
            case "mul", (a, b):
                return a * b
            case "abs", (a,):
                return 2 * self._positive_part(a, side) - a
            case "select", (a, b, then, otherwise) if not (isinstance(a, Affine) or isinstance(b, Affine)):
                return self._chosen(
                    np.broadcast_to(a < b, self.count), self._wide(then), self._wide(otherwise)
                )
        a, b = args[:2]
        picks_greater = expr.args[2] is expr.args[1] if expr.op == "select" else expr.op.endswith("max")
        assert expr.op != "select" or is_continuous_select(expr)
        if picks_greater:
            return b + self._positive_part(a - b, side)
        return a - self._positive_part(a - b, side.times(-1))

    def _total(self, total: Expr, side: Side) -> Affine:
        steps = self._whole.only(np.arange(self._whole.count - 1))
        summed, size = normalised(steps.rows(self._totals[total], side).summed())
        variable = self._program.variables(1)
        self._program.equations.append(variable - summed)
        return (variable * size)[np.zeros(self.count, int)]

    def _positive_part(self, rows: Affine, side: Side) -> Affine:
        program = self._program
        rows, sizes = normalised(rows)
        part = program.defined(rows, lambda low, high: (low.clip(0), high.clip(0)))
        program.inequalities += [part, part - rows]
        if Side.BELOW in side:
            is_positive = program.binaries(len(rows))
            program.conditionals += [(rows - part, is_positive), (-part, 1 - is_positive)]
        return part * sizes

    def _switched(self, choice: Choice, rows: Affine) -> Affine:
        """The product of an input that has settings and some rows."""
        largest = max(abs(value) for value, _ in choice) or 1.0
        shares = np.array([value for value, _ in choice])[:, None] / largest
        rows, sizes = normalised(rows)

        def bounds(low: np.ndarray, high: np.ndarray) -> Box:
            products = np.nan_to_num([*shares * low, *shares * high], posinf=np.inf, neginf=-np.inf)
            return products.min(axis=0), products.max(axis=0)

        product = self._program.defined(rows, bounds)
        for share, (_, taken) in zip(shares, choice):
            self._program.conditionals += [(product - share * rows, taken), (share * rows - product, taken)]
        return product * (sizes * largest)

    @staticmethod
    def _chosen(condition: np.ndarray, then: Affine, otherwise: Affine) -> Affine:
        """The branch that is not taken may have no value."""

        def only(rows: Affine, where: np.ndarray) -> Affine:
            return Affine(
                rows.columns, np.where(where[:, None], rows.slopes, 0), np.where(where, rows.offsets, 0)
            )

        return only(then, condition) + only(otherwise, ~condition)

    def _wide(self, value: Any) -> Affine:
        return value if isinstance(value, Affine) else Affine.known(np.broadcast_to(value, self.count))
