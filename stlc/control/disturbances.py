"""The noise of a simulation's runs.

It is a function of the seed and the run's number alone. So run i meets the same whatever the policy, the
number of runs or the number of threads.
"""

import math
from functools import cache

import numpy as np

from stlc.codegen.emit import KEY, LANES
from stlc.codegen.float32 import normals
from stlc.codegen.native import Kernel, addresses, build, empty
from stlc.ir.problem import Problem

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
        # [group, step * states + state, run of the group]
        self.draws = halves.reshape(groups, 2 * half, GROUP)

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
