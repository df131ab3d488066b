"""Integrating a plan in float64, with adaptive substeps: rollouts and their Jacobians.

A *path* has a row for each node of a mesh, and a column for each variable. The mesh cuts each control
step into segments, at least wherever a signal changes, and a segment has a node at each end and one in
its middle. Within a segment, substeps are halved until Dormand and Prince's error estimate allows them.
A step's result depends on its start and its inputs alone, so every rollout of a plan agrees to the bit.
"""

from typing import NamedTuple

import numpy as np

from stlc.codegen.jit import call, inlined, loop
from stlc.codegen.signatures import Flags1, Floats1, Floats2, Floats3, Ints1, Ints2

# The columns of `Stepper.blocks`. Of a block's variables, the first INTEGRATED are the mission's states,
# the first STATES include memories, and the rest up to SIZE are inputs. The states from FREE on are levels.
STEP_KERNEL, MEMORY_KERNEL, INTEGRATED, FREE, STATES, SIZE, ADAPTIVE, SWITCHES = range(8)
TIME, SPAN, SIGNALS = range(3)  # the first of a block's scalars
LOG_HEADER = 3  # of a logged substep: its block, its start, and whether its error was over the tolerance
PATIENCE = 100  # substeps that may be of any length, to pin down a switch in the dynamics
SHORTEST = 2.0**-32  # of a segment


class Stepper(NamedTuple):
    """One thread's tables and scratch memory."""

    blocks: Ints2
    members: Ints2  # by block: the column of each of its variables
    scalars: Floats2  # by block
    first: Ints1  # the node of each sample
    spans: Floats1  # the length of each segment
    continuous: Flags1  # by column: whether it changes between samples
    frame: Floats2  # what the kernels read and write: a row a value, a column a rollout
    table: Ints1  # the addresses of its rows
    reached: Floats3  # the states after `advance`: [node of the step, state, rollout]
    time_column: int  # the signals follow it
    signals: int
    dt: float
    least: float  # the shortest substep after `PATIENCE`, as a share of a segment


@inlined
def _set_time(stepper: Stepper, block: int, path: np.ndarray, node: int) -> None:
    stepper.scalars[block, TIME] = path[node, stepper.time_column]
    for signal in range(stepper.signals):
        stepper.scalars[block, SIGNALS + signal] = path[node, stepper.time_column + 1 + signal]


@inlined
def _integrate(stepper: Stepper, block: int, span: float, node: int, rollouts: int, log: np.ndarray) -> None:
    """One segment, from the states in the frame. Fills `reached` at the two nodes after `node`."""
    frame, scalars = stepper.frame, stepper.scalars
    count, ratios = stepper.blocks[block, INTEGRATED], stepper.blocks[block, SIZE]
    ends, start = ratios + 1, scalars[block, TIME]
    kernel, own_scalars = stepper.blocks[block, STEP_KERNEL], scalars.ctypes.data + block * scalars.strides[0]
    done, share, attempts = 0.0, 1.0, 0
    while done < 1:
        scalars[block, TIME], scalars[block, SPAN] = start + done * span, share * span
        call(kernel, stepper.table.ctypes.data, own_scalars, 0, rollouts)
        attempts += 1
        worst = 0.0
        for rollout in range(rollouts):
            worst = max(worst, frame[ratios, rollout])
        shortest = SHORTEST if attempts < PATIENCE else stepper.least
        if worst > 1 and share > shortest:
            share /= 2 if worst < 32 else 4 if worst < 1024 else 8  # the error is of fifth order
            continue

        if len(log):
            log[0, 0] += 1
            entry = min(int(log[0, 0]), len(log) - 1)
            log[entry, 0], log[entry, 1], log[entry, 2] = block, start + done * span, worst > 1
            for state in range(count):
                log[entry, LOG_HEADER + 7 * state] = frame[state, 0]
                for group in range(6):
                    log[entry, LOG_HEADER + 7 * state + 1 + group] = frame[ends + group * count + state, 0]
        done += share
        # A sliding mode chatters at the shortest substep, and stays accurate. Smooth dynamics are lost there.
        allowed = np.inf if stepper.blocks[block, SWITCHES] else 1.0
        for state in range(count):
            for rollout in range(rollouts):
                value = frame[ends + state, rollout] if frame[ratios, rollout] <= allowed else np.nan
                frame[state, rollout] = stepper.reached[node + 2, state, rollout] = value
                if done == 0.5:
                    stepper.reached[node + 1, state, rollout] = value
                elif share == 1:
                    stepper.reached[node + 1, state, rollout] = frame[ends + count + state, rollout]
        if done < 1 and (worst < 0.02 or share < shortest) and done % (2 * share) == 0:
            share *= 2


@inlined
def advance(stepper: Stepper, block: int, path: np.ndarray, k: int, rollouts: int, log: np.ndarray) -> None:
    """Take the variables in the frame's first columns through step k, into `reached`.

    `path` gives the time and the signals. If `log` has rows, it gets each substep of the first rollout.
    """
    frame, reached = stepper.frame, stepper.reached
    count, states = stepper.blocks[block, INTEGRATED], stepper.blocks[block, STATES]
    ends, first = stepper.blocks[block, SIZE] + 1, stepper.first[k]
    nodes = stepper.first[k + 1] - first
    own_scalars = stepper.scalars.ctypes.data + block * stepper.scalars.strides[0]
    _set_time(stepper, block, path, first)
    if states > count:
        call(stepper.blocks[block, MEMORY_KERNEL], stepper.table.ctypes.data, own_scalars, 0, rollouts)
    integrated = 0
    if stepper.blocks[block, ADAPTIVE]:
        integrated = count
        for node in range(0, nodes, 2):
            _set_time(stepper, block, path, first + node)
            _integrate(stepper, block, stepper.spans[(first + node) // 2], node, rollouts, log)
    else:
        stepper.scalars[block, SPAN] = stepper.dt
        call(stepper.blocks[block, STEP_KERNEL], stepper.table.ctypes.data, own_scalars, 0, rollouts)

    # All other states go to their next values in a straight line, or in a jump at the step's end.
    for node in range(1, nodes + 1 if integrated < states else 0):
        elapsed = (path[first + node, stepper.time_column] - path[first, stepper.time_column]) / stepper.dt
        for state in range(integrated, states):
            target = ends + state if state < count else ends + 5 * count + state
            share = elapsed if stepper.continuous[stepper.members[block, state]] else 0.0
            for rollout in range(rollouts):
                now, then = frame[state, rollout], frame[target, rollout]
                reached[node, state, rollout] = then if node == nodes else now + share * (then - now)


@loop
def advance_all(
    stepper: Stepper, block: int, path: np.ndarray, k: int, rollouts: int, log: np.ndarray
) -> None:
    """`advance`, for callers in Python."""
    advance(stepper, block, path, k, rollouts, log)


class Feedback(NamedTuple):
    """Each input is the reference's, plus its gains times the deviations of the block's earlier variables."""

    reference: Floats2  # a path
    gains: Floats3  # [step, column, variable of the block]; with no steps, the loop is open


@loop
def roll(
    stepper: Stepper,
    path: Floats2,
    feedback: Feedback,
    saturation: tuple[int, Ints1, Floats1],
    blocks: Ints1,
    steps: tuple[int, int],
    log: Floats2,
) -> None:
    """Fill in some blocks of a path over a range of steps.

    `saturation` is a kernel with its table and scalars, which brings one node's inputs within their limits.
    """
    reference, gains = feedback
    members, frame = stepper.members, stepper.frame
    saturate, rows, scalars = saturation
    for column in range(len(rows)):
        rows[column] = path.ctypes.data + 8 * column
    for k in range(steps[0], steps[1]):
        here, there = stepper.first[k], stepper.first[k + 1]
        for block in blocks:
            for j in range(stepper.blocks[block, STATES], stepper.blocks[block, SIZE]):
                column = members[block, j]
                value = reference[here, column]
                for i in range(j if len(gains) else 0):
                    other = members[block, i]
                    value += gains[k, column, i] * (path[here, other] - reference[here, other])
                path[here, column] = value
        if saturate:
            call(saturate, rows.ctypes.data, scalars.ctypes.data, here * len(rows), here * len(rows) + 1)
        for block in blocks:
            states, size = stepper.blocks[block, STATES], stepper.blocks[block, SIZE]
            for j in range(size):
                frame[j, 0] = path[here, members[block, j]]
            advance(stepper, block, path, k, np.int64(1), log)
            # The last sample repeats the inputs. At any other, the next step overwrites them.
            last = there if there == len(path) - 1 else there - 1
            for node in range(here + 1, there + 1):
                for j in range(size if node <= last else states):
                    path[node, members[block, j]] = (
                        stepper.reached[node - here, j, 0] if j < states else frame[j, 0]
                    )


@loop
def linearise(
    stepper: Stepper,
    path: Floats2,
    fd_steps: Floats1,
    jacobians: Floats3,
    blocks: Ints1,
    steps: tuple[int, int],
    log: Floats2,
) -> None:
    """Fill `jacobians[node, column, j]`: a state at a node, by its block's variable j at the sample before.

    They are forward differences over shared substeps, so a plant is sampled and never looked into.
    """
    members, frame, reached = stepper.members, stepper.frame, stepper.reached
    for block in blocks:
        states, size = stepper.blocks[block, STATES], stepper.blocks[block, SIZE]
        for k in range(steps[0], steps[1]):
            here = stepper.first[k]
            for j in range(size):
                for rollout in range(size + 1):
                    frame[j, rollout] = path[here, members[block, j]]
                frame[j, j] += fd_steps[members[block, j]]
            advance(stepper, block, path, k, size + 1, log)
            for j in range(size):
                value = path[here, members[block, j]]
                scale = 1 / ((value + fd_steps[members[block, j]]) - value)
                for node in range(1, stepper.first[k + 1] - here + 1):
                    for i in range(states):
                        quotient = (reached[node, i, j] - reached[node, i, size]) * scale
                        jacobians[here + node, members[block, i], j] = (
                            quotient if abs(quotient) < np.inf else 0.0
                        )
