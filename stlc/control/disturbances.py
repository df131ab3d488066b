"""What sets a simulation's runs apart: their noise and their starts.

Both are functions of the seed and the run's number alone. So run i meets the same whatever the policy, the
number of runs or the number of threads.
"""

import math
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from stlc.codegen.emit import KEY, LANES
from stlc.codegen.float32 import normals
from stlc.codegen.native import Kernel, addresses, build, empty
from stlc.errors import StlcError
from stlc.ir.problem import Problem

Ranges = Mapping[str, tuple[Any, Any]]  # the lowest and highest start of some states
GROUP = LANES.width  # the runs whose noise is drawn at once


class Noise:
    """One thread's memory for the noise of some runs. The draws are float32, which is finer than matters."""

    def __init__(self, problem: Problem, runs: int) -> None:
        self.states = np.flatnonzero(problem.noise)  # those that are shaken
        span = 1 if problem.integrator == "discrete" else math.sqrt(problem.dt)
        self.deviations = np.array(problem.noise)[self.states] * span
        half = math.ceil(problem.steps * len(self.states) / 2)  # the draws come in pairs
        groups = math.ceil(runs / GROUP)
        halves = empty(LANES, 2 * groups, half)
        self._tables = addresses(halves).reshape(groups, 2)
        self._half = half
        self.draws = halves.reshape(
            groups, 2 * half, GROUP
        )  # [group, step * states + state, run of the group]

    def draw(self, seed: int, first_run: int) -> None:
        """`first_run` starts a group."""
        first_key = (int(seed) * 0x9E3779B97F4A7C15 >> 11) % 2**52 + first_run // GROUP
        for key, table in enumerate(self._tables, first_key):
            _normal_pairs()(table, np.array([float(key)]), 0, self._half)


@cache
def _normal_pairs() -> Kernel:
    return build(LANES, [], normals(2), [KEY])


def disturbances(problem: Problem, seed: int, run: int) -> np.ndarray:
    """What a simulation adds to each state at each step of one run: (N, states)."""
    noise = Noise(problem, GROUP)
    noise.draw(seed, run - run % GROUP)
    draws = noise.draws[0, : problem.steps * len(noise.states), run % GROUP]
    result = np.zeros((problem.steps, len(problem.x)))
    result[:, noise.states] = draws.reshape(problem.steps, -1) * noise.deviations
    return result


def starts(box: np.ndarray, seed: int, first_run: int, runs: int) -> np.ndarray:
    """Uniform between the two rows of a `box`, with a row for each run."""
    low, high = box
    bits = np.random.PCG64(seed)
    bits.advance(first_run * len(low))  # a number takes one draw
    return np.random.Generator(bits).uniform(low, high, (runs, len(low)))


def start_offsets(problem: Problem, ranges: Ranges) -> np.ndarray:
    """The lowest and highest start of each state, as offsets from the mission's."""
    states = {state.name: state for state in problem.states}
    ends = np.array([problem.initial] * 2)
    for name, given in ranges.items():
        if name not in states:
            raise StlcError(f"a range is given for `{name}`, but the states are {', '.join(states)}")
        state = states[name]
        if not np.iterable(given) or len(given) != 2:
            raise StlcError(f"the range of `{name}` must be a pair: its lowest and its highest start")
        if any(np.shape(end) not in ((), state.shape) for end in given):
            raise StlcError(f"each end of the range of `{name}` must have its shape, {state.shape}")
        ends[:, state.slots] = [np.broadcast_to(end, state.shape).ravel() for end in given]
        if not (np.isfinite(ends).all() and (ends[0] <= ends[1]).all()):
            raise StlcError(f"the ends of the range of `{name}` must be finite, and low before high")
    return ends - problem.initial
