"""One step of an ordinary differential equation, as expressions.

Within a step the inputs and signals are constant, and the step's length is `SPAN`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from stlc.ir.calculus import derivatives
from stlc.ir.expr import ONE, TIME, ZERO, Expr, dot, kinds, substitute, total, var, walk

SPAN = var("span")
DEGREE = 4  # of the polynomial that gives the states within a step
INSIDE = 1e-9  # of a step: stages keep this far from its ends, so `if(t < 2, …)` switches between two steps

# Dormand and Prince (1980), RK5(4)7M: each stage's time and weights. The last stage is at the result.
_STAGES = (
    (0.0, ()),
    (1 / 5, (1 / 5,)),
    (3 / 10, (3 / 40, 9 / 40)),
    (4 / 5, (44 / 45, -56 / 15, 32 / 9)),
    (8 / 9, (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729)),
    (1.0, (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656)),
    (1.0, (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84)),
)
_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
# Shampine's (1986) dense output: a cubic Hermite curve, plus θ²(1 - θ)² times this sum of the stages.
_DENSE = (
    -12715105075 / 11282082432,
    0,
    87487479700 / 32700410799,
    -10690763975 / 1880347072,
    701980252875 / 199316789632,
    -1453857185 / 822651844,
    69997945 / 29380423,
)
_CLASSICAL = ((0.0, ()), (1 / 2, (1 / 2,)), (1 / 2, (0, 1 / 2)), (1.0, (0, 0, 1)))


@dataclass(frozen=True)
class Arc:
    """One state over a step: a Bézier curve, by its control points after the first, and its error."""

    controls: tuple[Expr, ...]
    error: Expr = ZERO

    @property
    def end(self) -> Expr:
        return self.controls[-1]


def straight(x: Sequence[Expr], ends: Sequence[Expr]) -> list[Arc]:
    inner = [index / DEGREE for index in range(1, DEGREE)]
    return [Arc((*(state + share * (end - state) for share in inner), end)) for state, end in zip(x, ends)]


def exact(x: Sequence[Expr], rates: Sequence[Expr]) -> list[Arc] | None:
    """The Taylor series of a linear system whose series ends, such as a chain of integrators."""
    moving = {*x, TIME}
    if not is_affine(rates, moving):
        return None
    velocity = dict(zip(x, rates)) | {TIME: ONE}
    orders = [list(rates)]
    for _ in range(DEGREE):
        by_leaf = [derivatives(each).items() for each in orders[-1]]
        orders.append(
            [total(part * velocity[leaf] for leaf, part in each if leaf in moving) for each in by_leaf]
        )
    if any(each is not ZERO for each in orders.pop()):
        return None
    arcs = []
    for state, series in zip(x, zip(*orders)):
        terms = [each * (SPAN**order / math.factorial(order)) for order, each in enumerate(series, 1)]
        weights = [
            [math.comb(i, k) / math.comb(DEGREE, k) for k in range(1, i + 1)] for i in range(1, DEGREE + 1)
        ]
        arcs.append(Arc(tuple(state + dot(row, terms) for row in weights)))
    return arcs


def is_affine(roots: Sequence[Expr], leaves: set[Expr]) -> bool:
    """Whether the roots are affine in some leaves, whatever they are in the others."""
    reads: set[Expr] = set(leaves)
    for expr in walk(roots):
        reading = [arg in reads for arg in expr.args]
        if not any(reading):
            continue
        scaled = (expr.op == "mul" and not all(reading)) or (expr.op == "div" and not reading[1])
        chosen = expr.op == "select" and not any(reading[:2])
        if not (scaled or chosen or expr.op in ("add", "sub", "neg")):
            return False
        reads.add(expr)
    return True


def dormand_prince(x: Sequence[Expr], rates: Sequence[Expr]) -> list[Arc]:
    """Fifth order, with the error of the embedded fourth-order result."""
    arcs = []
    for state, stages in zip(x, zip(*_stages(x, rates, _STAGES))):
        end = state + SPAN * dot(_STAGES[-1][1], stages)
        leaving, arriving = SPAN * stages[0], SPAN * stages[-1]
        middle = (state + end) / 2 + (leaving - arriving) / 6 + SPAN * dot(_DENSE, stages) / 6
        controls = state + leaving / 4, middle, end - arriving / 4, end
        arcs.append(Arc(controls, (SPAN * dot(_ERROR, stages)).apply("abs")))
    return arcs


def runge_kutta(x: Sequence[Expr], rates: Sequence[Expr]) -> list[Expr]:
    """The next states by the classical fourth-order method, for searches that need no error bound."""
    stages = _stages(x, rates, _CLASSICAL)
    return [state + SPAN / 6 * (a + 2 * b + 2 * c + d) for state, a, b, c, d in zip(x, *stages)]


def _stages(
    x: Sequence[Expr], rates: Sequence[Expr], tableau: Sequence[tuple[float, tuple[float, ...]]]
) -> list[list[Expr]]:
    timed = "time" in kinds(*rates)
    stages: list[list[Expr]] = []
    for share, weights in tableau:
        ahead = {state: state + SPAN * dot(weights, earlier) for state, earlier in zip(x, zip(*stages))}
        if timed:
            ahead[TIME] = TIME + SPAN * min(max(share, INSIDE), 1 - INSIDE)
        stages.append(substitute(rates, ahead))
    return stages
