import numpy as np
import pytest

import stlc
from stlc.planning.run import Run
from stlc.solution import Solution


@pytest.fixture(scope="session")
def driven():
    """The solution that given inputs make of a mission, with no search."""

    def drive(text, inputs):
        run = Run(stlc.parse(text).instance())
        problem = run.problem
        run.offer(np.broadcast_to(inputs, (problem.steps + 1, len(problem.u))))
        return Solution.of(run)

    return drive
