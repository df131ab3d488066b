"""The guidance laws of Varnai (2019, chapter 4), as expressions. Each adds to a feedforward.

Predicate i has a depth ξᵢ in its funnel, a gain κᵢ = S(ξᵢ), a direction vᵢ in the inputs, and a weight
αᵢ = ξᵢ / Σξ.

    simple      u = Σ αᵢ κᵢ vᵢ / (|vᵢ|² + Δ)               eq. 4.19
    improved    (Σ αᵢ vᵢ vᵢᵀ + Δ I) u = Σ αᵢ κᵢ vᵢ         eq. 4.30
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from stlc.ir.calculus import gradient
from stlc.ir.expr import ONE, ZERO, Expr, Operand, dot, substitute, total, var, variables
from stlc.ir.polynomials import horner
from stlc.ir.problem import Problem
from stlc.ir.saturation import saturated
from stlc.solvers.pi2.predicates import ControlAffine, Predicate, memoryless

KNEE = 0.8  # ξs: where the gain turns from linear to exponential
GROWTH = 14.5915  # of that exponential, such that the gain is 2 at the funnel's lower edge
DEFERENCE = 5.0  # ν of eq. 4.46
LEAST_AUTHORITY, AUTHORITY_WIDTH = 0.1, 0.8  # v_min and α of the augmented task, eq. 4.10
DAMPING = var("damping")  # the regularization Δ
TURNING = var("turning")  # the time that a steering input is given to act, in scaled units
_TINY = 1e-12
_EXPONENTIAL = [(GROWTH / 4) ** k / math.factorial(k) for k in range(7)]


class LearnedGuidance(Protocol):
    """A learned law, which sees the state and the coming lower bounds of some predicates' funnels."""

    @property
    def predicates(self) -> Sequence[str]: ...

    @property
    def ahead(self) -> Sequence[float]: ...

    def __hash__(self) -> int: ...

    def check(self, problem: Problem) -> None: ...

    def expressions(self, problem: Problem, values: Sequence[Expr], bounds: Sequence[Expr]) -> list[Expr]:
        """The inputs. `bounds` has every predicate's at the first time `ahead`, then at the next."""


def coming(lower: np.ndarray, ahead: Sequence[float], dt: float) -> np.ndarray:
    """The rows that a network sees. Past the horizon a bound keeps its last value."""
    samples = np.arange(lower.shape[1])
    return np.vstack([lower[:, np.minimum(samples + round(lead / dt), samples[-1])] for lead in ahead])


def gain(depth: Expr) -> Expr:
    """S(ξ) of eq. A.1, for ξ >= 0: linear, exponential from the knee, and linear again from 1."""
    bend = (depth - KNEE).at_least(0).at_most(1 - KNEE)
    rise = horner(bend, _EXPONENTIAL) ** 4  # over so short a range, cheaper than `exp`
    return depth.at_most(KNEE) + (rise - 1) * (1 / GROWTH) + rise * (depth - 1).at_least(0)


class Pushed(NamedTuple):
    """A predicate in its funnel."""

    predicate: Predicate
    upper: Expr  # Γ
    steepness: Expr  # 1 / (Γ - γ)
    rate: Expr  # the unit of the predicate's rate

    @property
    def depth(self) -> Expr:
        return ZERO.at_least((self.upper - self.predicate.height) * self.steepness)


@dataclass(frozen=True)
class FunnelLaw:
    """The simple or the improved combination. If `scaled`, inputs count in units of their "size"."""

    dynamics: ControlAffine
    improved: bool
    scaled: bool
    augmented: bool = False  # steer by eq. 4.17, and not by eq. 4.43

    def added_to(self, inputs: list[Expr], pushed: Sequence[Pushed]) -> list[Expr]:
        depths, directions = [each.depth for each in pushed], [each.predicate.input_gains for each in pushed]
        inputs = self._combined(inputs, pushed, directions, depths, depths)
        # An input that no predicate's rate shows may steer those that do, as a unicycle's turn does.
        direct = [any(row[j] is not ZERO for row in directions) for j in range(len(inputs))]
        if all(direct):
            return inputs
        problem = self.dynamics.problem
        known = {leaf: value if acts else ZERO for leaf, value, acts in zip(problem.u, inputs, direct)}
        held = dict(zip(problem.u, substitute(memoryless(saturated(problem)), known)))
        columns = [[] if acts else substitute(c, held) for c, acts in zip(self.dynamics.columns, direct)]
        steer = self._augmented if self.augmented else self._practical
        by_state, weights, steered = zip(*(steer(each, held) for each in pushed))
        turning = TURNING if self.scaled else ONE
        directions = [[dot(row, column) * turning for column in columns] for row in by_state]
        return self._combined(inputs, pushed, directions, weights, steered)

    def _practical(self, pushed: Pushed, held: dict[Expr, Expr]) -> tuple[list[Expr], Expr, Expr]:
        """Equations 4.43 and 4.46: turn so that the other inputs, as they are, gain more.

        Gives the gradient of what is steered, its weight, and its depth.
        """
        problem = self.dynamics.problem
        progress = dot(pushed.predicate.input_gains, problem.u)
        progress, *by_state = substitute([progress, *gradient(progress, problem.x)], held)
        deference = (progress * (-DEFERENCE / pushed.rate)).at_most(20).apply("exp")
        return by_state, pushed.depth * deference, pushed.depth

    def _augmented(self, pushed: Pushed, held: dict[Expr, Expr]) -> tuple[list[Expr], Expr, Expr]:
        """Equations 4.10, 4.15 and 4.17: turn so that |v(x)| stays in a funnel of its own, above zero."""
        gains = [gain * size for gain, size in zip(pushed.predicate.input_gains, self._sizes)]
        authority = (dot(gains, gains) + _TINY).apply("sqrt")
        depth = ZERO.at_least((LEAST_AUTHORITY + AUTHORITY_WIDTH - authority / pushed.rate) / AUTHORITY_WIDTH)
        # Outside the predicate's own region of interest there is nothing to keep authority for.
        return gradient(authority, self.dynamics.problem.x), pushed.depth, depth * pushed.depth.at_most(1)

    @property
    def _sizes(self) -> list[Expr]:
        count = len(self.dynamics.problem.u)
        return variables("size", count) if self.scaled else [ONE] * count

    def _combined(
        self,
        inputs: list[Expr],
        pushed: Sequence[Pushed],
        directions: list[list[Expr]],
        weights: Sequence[Expr],
        depths: Sequence[Expr],
    ) -> list[Expr]:
        sizes, combine = self._sizes, _improved if self.improved else _simple
        directions = [
            [v * (size / each.rate) for v, size in zip(row, sizes)] for row, each in zip(directions, pushed)
        ]
        actions = combine(directions, list(weights), [gain(depth) for depth in depths], len(inputs))
        return [before + _finite(action) * size for before, action, size in zip(inputs, actions, sizes)]


def linear(dynamics: ControlAffine) -> list[Expr]:
    """The baseline -K x, plus the feedforward. x counts from the start; K = I for x' = u and T = 10."""
    problem = dynamics.problem
    away = [state - origin for state, origin in zip(problem.x, variables("origin", len(problem.x)))]
    rate = min(10 / problem.steps, 1) / var("step")
    return [
        forward - dot(column, away) * (rate / dot(column, column).at_least(1e-30))
        for forward, column in zip(variables("feedforward", len(problem.u)), dynamics.columns_at_rest)
    ]


def _finite(action: Expr) -> Expr:
    """Where a predicate has no value or no gradient, the feedforward acts alone."""
    return action if action is ZERO else action.apply("abs").below(1e30, action, 0)


def _simple(directions: list[list[Expr]], weights: list[Expr], gains: list[Expr], inputs: int) -> list[Expr]:
    """Equation 4.19."""
    share = 1 / total(weights).at_least(_TINY)
    pushes = [w * k / (dot(v, v) + DAMPING) for v, w, k in zip(directions, weights, gains)]
    return [dot(pushes, [v[j] for v in directions]) * share for j in range(inputs)]


def _improved(
    directions: list[list[Expr]], weights: list[Expr], gains: list[Expr], inputs: int
) -> list[Expr]:
    """Equation 4.30, with both sides multiplied by the sum of the weights."""
    columns = [[v[j] for v in directions] for j in range(inputs)]
    weighted = [[w * v for w, v in zip(weights, column)] for column in columns]
    ridge = total(weights).at_least(_TINY) * DAMPING
    lower = [[dot(weighted[i], columns[j]) + ridge * (i == j) for j in range(i + 1)] for i in range(inputs)]
    return _solve(lower, [dot(row, gains) for row in weighted])


def _solve(lower: list[list[Expr]], right: list[Expr]) -> list[Expr]:
    """By LDLᵀ elimination, given the lower triangle of a positive definite matrix. Zeros cost nothing."""
    size, ratios = len(right), {}
    inverses: list[Operand] = []
    for k in range(size):
        inverses.append(1 / lower[k][k])
        for i in range(k + 1, size):
            ratios[i, k] = ratio = lower[i][k] * inverses[k]
            if ratio is not ZERO:
                right[i] -= ratio * right[k]
                for j in range(k + 1, i + 1):
                    lower[i][j] -= ratio * lower[j][k]
    for k in reversed(range(size)):
        right[k] *= inverses[k]
        for i in reversed(range(k + 1, size)):
            right[k] -= ratios[i, k] * right[i]
    return right
