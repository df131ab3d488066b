"""One closed loop on the plant in float64, for controllers that are called from Python."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stlc.planning.plan import Plan
from stlc.planning.run import Run


def drive(run: Run, control: Callable[[int, np.ndarray], Any], noise: np.ndarray | None = None) -> np.ndarray:
    """The trace that results where `control(k, trace)` gives each input. `noise` is added to the states."""
    stepper, trace = run.confirmer.stepper, run.known.copy()
    for k in range(run.start, stepper.steps):
        trace[stepper.input_rows, k] = control(k, trace)
        stepper._replace(steps=k + 1).roll(trace, k)
        if noise is not None:
            trace[: noise.shape[1], k + 1] += noise[k]
    return trace


def judged(run: Run, trace: np.ndarray) -> Plan:
    """A finished trace as the confirmation sees it, at the samples alone."""
    confirmer = run.confirmer
    usual, confirmer.between_samples = confirmer.between_samples, False
    try:
        return confirmer.confirm(np.empty((0, len(run.problem.u))), trace, run.problem.steps)
    finally:
        confirmer.between_samples = usual
