"""One trace in float64: following a feedback law, filling in the fine grid, and linearising.

A trace has a row for each of `System.leaves`, and a column for each sample.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from stlc.codegen.emit import SCALAR
from stlc.codegen.jit import call, compiled, inner
from stlc.codegen.native import build
from stlc.ir.expr import ZERO, Expr, kinds, substitute, var
from stlc.ir.system import SPAN, System

FINER = 10  # substeps of the fine grid
RAW, CLIPPED, SUBSTEP = range(3)  # the rows of `Stepper.scalars`
INTEGRATED, STRAIGHT, HELD = range(3)  # what a row does between samples
_CLIP = var("clip")


class Stepper(NamedTuple):
    kernel: int
    scalars: np.ndarray
    table: np.ndarray
    between: np.ndarray
    states: int
    inputs: int
    steps: int

    @property
    def input_rows(self) -> slice:
        return slice(self.states, self.time_row)

    @property
    def time_row(self) -> int:
        return self.states + self.inputs

    def copy(self) -> "Stepper":
        """For another thread."""
        return self._replace(table=self.table.copy(), scalars=self.scalars.copy())

    def roll(self, trace: np.ndarray, start: int = 0, mode: int = CLIPPED) -> None:
        """Fill in the states that a trace's inputs give."""
        follow(self, mode, trace, trace, np.empty((0, 0, 0)), 0.0, start)


def make_stepper(system: System, scalars: Mapping[Expr, float]) -> Stepper:
    """Its scalars start with `scalars`, in order."""
    problem, leaves = system.problem, system.leaves
    applied = [ZERO.below(_CLIP, limited, raw) for limited, raw in zip(system.saturated, problem.u)]
    advance = substitute(system.advance, dict(zip(problem.u, applied)))
    kernel = build(SCALAR, leaves, [*advance, *applied], [*scalars, _CLIP])
    values = np.array([[*scalars.values(), mode == CLIPPED] for mode in (RAW, CLIPPED, SUBSTEP)], float)
    values[SUBSTEP, list(scalars).index(SPAN)] /= FINER
    between = np.full(len(leaves), HELD)
    between[: len(problem.x)] = INTEGRATED if problem.integrator == "rk4" else STRAIGHT
    between[len(advance) + len(applied)] = STRAIGHT  # time
    for value, memory in system.memories.items():
        between[memory.data[1]] = STRAIGHT if "state" in kinds(value) else HELD
    table = np.zeros(len(leaves) + len(advance) + len(applied), np.int64)
    address = kernel.address_for(between)  # every copy of the stepper shares this array
    return Stepper(address, values, table, between, len(advance), len(applied), problem.steps)


@inner
def _aim(stepper: Stepper, source: np.ndarray, target: np.ndarray, shift: int) -> None:
    """Have the kernel read `source`, clip its inputs, and write states to `target` from column `shift`."""
    rows, table = len(stepper.between), stepper.table
    for row in range(rows):
        table[row] = source.ctypes.data + row * source.strides[0]
    for row in range(stepper.states):
        table[rows + row] = target.ctypes.data + row * target.strides[0] + 8 * shift
    for row in range(stepper.states, stepper.states + stepper.inputs):
        table[rows + row] = table[row]


@inner
def _step(stepper: Stepper, mode: int, start: int, stop: int) -> None:
    scalars = stepper.scalars.ctypes.data + mode * stepper.scalars.strides[0]
    call(stepper.kernel, stepper.table.ctypes.data, scalars, start, stop)


@compiled
def follow(
    stepper: Stepper,
    mode: int,
    trace: np.ndarray,
    reference: np.ndarray,
    gains: np.ndarray,
    share: float,
    start: int,
) -> None:
    """Roll out from sample `start`. Each input is the reference's, plus feedback on the rows above it.

    `gains[k, j]` has a gain for each state and input, then a feedforward of which `share` is used.
    Its extra first rows, if any, set the last states at `start`. With no gains the loop is open.
    """
    size = stepper.states + stepper.inputs
    free = size - gains.shape[1]
    _aim(stepper, trace, trace, 1)
    for k in range(start, stepper.steps):
        for row in range(min(free, stepper.states) if k == start else stepper.states, size):
            value = reference[row, k]
            if row >= free:
                value += share * gains[k, row - free, size]
                for other in range(row):
                    value += gains[k, row - free, other] * (trace[other, k] - reference[other, k])
            trace[row, k] = value
        _step(stepper, mode, k, k + 1)
    for row in range(stepper.states, size):
        trace[row, stepper.steps] = trace[row, stepper.steps - 1]


@compiled
def subdivide(stepper: Stepper, trace: np.ndarray, fine: np.ndarray, spare: np.ndarray, start: int) -> None:
    """Write the fine grid. `spare` is two traces, and its first ends with where the substeps arrive."""
    steps, here, there = stepper.steps, spare[0], spare[1]
    for part in range(FINER + 1):
        for row in range(len(stepper.between)):
            kind = stepper.between[row]
            for k in range(steps):
                value = trace[row, k]
                if kind == INTEGRATED and part > 0 and k >= start:
                    value = there[row, k]
                elif kind != HELD:
                    value += (trace[row, k + 1] - value) * (part / FINER)
                here[row, k] = value
                if part < FINER:
                    fine[row, FINER * k + part] = value
            fine[row, FINER * steps] = trace[row, steps]
        if part < FINER and stepper.between[0] == INTEGRATED:
            _aim(stepper, here, there, 0)
            _step(stepper, SUBSTEP, start, steps)


@compiled
def linearise(
    stepper: Stepper, trace: np.ndarray, nudges: np.ndarray, slopes: np.ndarray, spare: np.ndarray, start: int
) -> None:
    """Each step's Jacobian, from one batch of nudged samples: a plant is never looked into."""
    size, here, there = stepper.states + stepper.inputs, spare[0], spare[1]
    _aim(stepper, here, there, 0)
    for k in range(start, len(slopes)):
        for row in range(len(stepper.between)):
            for column in range(size + 1):
                here[row, column] = trace[row, k]
        for row in range(size):
            here[row, row] += nudges[row]
        _step(stepper, RAW, 0, size + 1)
        for column in range(size):
            scale = 1 / (here[column, column] - here[column, size])
            for row in range(stepper.states):
                slope = (there[row, column] - there[row, size]) * scale
                slopes[k, row, column] = slope if abs(slope) < np.inf else 0.0
