"""The merit function: the cost, plus an augmented Lagrangian with a logarithmic barrier.

Each inequality c >= 0 has a slack s, a multiplier λ and a penalty ρ, and adds

    the least over s > 0 of   -μ log s  -  λ (c - s)  +  ρ (c - s)² / 2,

which has a closed form. It accepts an infeasible start, as a penalty does, and ends strictly inside, as
an interior-point method does. An equality has no slack. (Gill, Kungurtsev and Robinson, 2020.)
"""

from typing import NamedTuple

import numpy as np

from stlc.codegen.jit import loop
from stlc.codegen.signatures import Flags1, Floats1, Floats2

# The rows of a point's weights, by which each item's derivatives enter the quadratic model.
GRADIENT, OUTER_PRODUCT, HESSIAN = range(3)


class Duals(NamedTuple):
    """An entry for each constraint, in units of its size."""

    multipliers: Floats1
    penalties: Floats1


@loop
def augment(
    values: Floats1,
    is_equality: Flags1,
    duals: Duals,
    barrier: float,
    back_off: float,
    weights: Floats2,
) -> float:
    """What the constraints add to the merit. Fills the last columns of `weights`, one for each.

    Minus a constraint's `GRADIENT` weight is its next multiplier. Inequalities aim `back_off` inside.
    """
    first = weights.shape[1] - len(values)
    total, product = 0.0, 1.0
    for index in range(len(values)):
        multiplier, penalty = duals.multipliers[index], duals.penalties[index]
        estimate, stiffness = multiplier - penalty * values[index], penalty
        if not is_equality[index]:
            shifted = estimate + penalty * back_off
            root = np.sqrt(shifted * shifted + 4 * penalty * barrier)
            # Two forms of one root of a quadratic, each free of cancellation on its own side.
            estimate = (shifted + root) / 2 if shifted > 0 else 2 * penalty * barrier / (root - shifted)
            stiffness = penalty * estimate / root
            product *= estimate
            if not 1e-150 < product < 1e150:  # one logarithm serves many constraints
                total, product = total + barrier * np.log(product), 1.0
        total += (estimate - multiplier) * (estimate + multiplier) / (2 * penalty)
        weights[GRADIENT, first + index] = -estimate
        weights[OUTER_PRODUCT, first + index] = stiffness
        weights[HESSIAN, first + index] = 0.0 if is_equality[index] else estimate
    return total + barrier * np.log(product)
