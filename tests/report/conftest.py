import time

import numpy as np
import pytest

import stlc
from stlc.planning.run import Run
from stlc.solution import Solution


@pytest.fixture(scope="session")
def driven():
    """The solution that given inputs make of a mission, with no search."""

    def drive(text, inputs):
        problem = stlc.parse(text).problem
        run = Run(problem)
        run.offer(np.broadcast_to(inputs, (problem.steps + 1, len(problem.u))))
        return Solution.of(run, time.perf_counter())

    return drive
