"""The linear-quadratic problem along a path, block by block, by the Riccati recursion.

    minimise    the sum over samples k of  g[k]·z + z·H[k]·z / 2,   with z = (δx, δu) at sample k
    subject to  δx at k + 1 = J[k]·z,   and δx = 0 at the first sample, except for levels

`factorise` is the backward pass on the matrices. It eliminates a step's inputs one at a time, last
first, so an input's gains are on the states and on the inputs before it. `solve` is the backward
pass on the gradients and then the linear forward pass. Time grows in proportion to the horizon.
"""

from typing import NamedTuple

import numpy as np

from stlc.codegen.jit import loop
from stlc.codegen.signatures import Floats1, Floats2, Floats3, Ints1
from stlc.runtime.stepping import FREE, SIZE, STATES, Stepper

NO_DOUBTS = np.zeros(0)


class Quadratic(NamedTuple):
    """Arrays are indexed by sample or node, then by a variable's column, then by place within its block."""

    jacobians: Floats3
    hessians: Floats3
    gains: Floats3
    pivots: Floats2  # [sample, column]: minus one over the curvature at each eliminated variable
    costates: Floats2  # [sample, column]: the gradient of the cost to go, as the last `solve` found it
    scratch: Floats3  # three square matrices of a block's size

    @classmethod
    def zeros(cls, stepper: Stepper) -> Quadratic:
        samples, columns, size = len(stepper.first), len(stepper.continuous), stepper.members.shape[1]
        return cls(
            jacobians=np.zeros((stepper.first[-1] + 1, columns, size)),
            hessians=np.zeros((samples, columns, size)),
            gains=np.zeros((samples, columns, size)),
            pivots=np.zeros((samples, columns)),
            costates=np.zeros((samples, columns)),
            scratch=np.zeros((3, size, size)),
        )


@loop
def factorise(
    stepper: Stepper,
    problem: Quadratic,
    damping: Floats1,
    blocks: Ints1,
    steps: tuple[int, int],
    doubts: Floats1,
) -> bool:
    """Fill in the gains and pivots, with `damping` added to each input's curvature. False if not convex."""
    jacobians, hessians, gains, pivots, _, scratch = problem
    q, to_go, product = scratch[0], scratch[1], scratch[2]
    for block in blocks:
        states, size, members = (
            stepper.blocks[block, STATES],
            stepper.blocks[block, SIZE],
            stepper.members[block],
        )
        for i in range(states):
            for j in range(states):
                to_go[i, j] = hessians[steps[1], members[i], j]
        for k in range(steps[1] - 1, steps[0] - 1, -1):
            # Q = H + Jᵀ P J, in its lower triangle. Most Jacobians are sparse.
            jacobian = jacobians[stepper.first[k + 1]]
            for i in range(size):
                for j in range(size):
                    product[i, j] = 0.0
                    q[i, j] = hessians[k, members[i], j]
            for i in range(states):
                for j in range(size):
                    entry = jacobian[members[i], j]
                    for other in range(states if entry != 0 else 0):
                        product[j, other] += entry * to_go[i, other]
            for i in range(states):
                for j in range(size):
                    entry = jacobian[members[i], j]
                    for other in range(j, size if entry != 0 else 0):
                        q[other, j] += entry * product[other, i]
            # Noise that multiplies the inputs' effect on each state, by its `doubts`, adds curvature.
            for a in range(states if len(doubts) else 0):
                for i in range(states, size):
                    effect = doubts[members[a]] * jacobian[members[a], i]
                    for b in range(states if effect != 0 else 0):
                        for j in range(states, i + 1):
                            q[i, j] += effect * to_go[a, b] * doubts[members[b]] * jacobian[members[b], j]

            last = stepper.blocks[block, FREE] if k == steps[0] else states
            for pivot in range(size - 1, last - 1, -1):
                column = members[pivot]
                curvature = q[pivot, pivot] + damping[column]
                if not curvature > 0:
                    return False
                pivots[k, column] = -1 / curvature
                for i in range(pivot):
                    gain = gains[k, column, i] = q[pivot, i] * pivots[k, column]
                    for j in range(i + 1 if gain != 0 else 0):
                        q[i, j] += gain * q[pivot, j]
            for i in range(states):
                for j in range(i + 1):
                    to_go[i, j] = to_go[j, i] = q[i, j]
    return True


@loop
def solve(
    stepper: Stepper,
    problem: Quadratic,
    gradients: Floats2,
    direction: Floats2,
    blocks: Ints1,
    steps: tuple[int, int],
) -> float:
    """Write the minimiser into `direction`, a row a sample. Returns by how much it lowers the quadratic."""
    jacobians, _, gains, pivots, costates, scratch = problem
    q, to_go, decrease = scratch[0, 0], scratch[1, 0], 0.0
    for block in blocks:
        states, size, members = (
            stepper.blocks[block, STATES],
            stepper.blocks[block, SIZE],
            stepper.members[block],
        )
        free = stepper.blocks[block, FREE]
        for i in range(states):
            to_go[i] = gradients[steps[1], members[i]]
        for k in range(steps[1] - 1, steps[0] - 1, -1):
            jacobian = jacobians[stepper.first[k + 1]]
            for i in range(states):
                costates[k + 1, members[i]] = to_go[i]
            for j in range(size):
                q[j] = gradients[k, members[j]]
                for i in range(states):
                    q[j] += jacobian[members[i], j] * to_go[i]
            for pivot in range(size - 1, (free if k == steps[0] else states) - 1, -1):
                column = members[pivot]
                direction[k, column] = q[pivot] * pivots[k, column]
                decrease -= q[pivot] * direction[k, column] / 2
                for i in range(pivot):
                    q[i] += gains[k, column, i] * q[pivot]
            for i in range(states):
                to_go[i] = q[i]

        for k in range(steps[0], steps[1]):
            for j in range(free if k == steps[0] else states, size):
                for i in range(j):
                    direction[k, members[j]] += gains[k, members[j], i] * direction[k, members[i]]
            jacobian = jacobians[stepper.first[k + 1]]
            for i in range(states):
                change = 0.0
                for j in range(size):
                    change += jacobian[members[i], j] * direction[k, members[j]]
                direction[k + 1, members[i]] = change
    return decrease


def add_to_diagonal(stepper: Stepper, problem: Quadratic, weights: np.ndarray) -> None:
    """`weights` has an entry for each column, or a row of them for each sample."""
    blocks, places = (np.arange(stepper.members.shape[1]) < stepper.blocks[:, [SIZE]]).nonzero()
    columns = stepper.members[blocks, places]
    problem.hessians[:, columns, places] += weights[..., columns]


def state_gains(stepper: Stepper, gains: np.ndarray) -> np.ndarray:
    """Gains on the states alone: [step, input's column, state's column]."""
    width = gains.shape[1]
    found = np.zeros((len(gains), width, width))
    for members, row in zip(stepper.members, stepper.blocks):
        states, inputs = members[: row[STATES]], members[row[STATES] : row[SIZE]]
        own = gains[:, inputs]
        total = own[..., : len(states)]
        for j in range(len(inputs) - 1):  # each input also acts through the gains that later ones have on it
            total[:, j + 1 :] += own[:, j + 1 :, len(states) + j, None] * total[:, j, None]
        found[:, inputs[:, None], states] = total
    return np.where(np.isfinite(found), found, 0)
