"""One closed loop on the plant, for controllers that are called from Python."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stlc.planning.instance import Instance


def drive(
    instance: Instance, control: Callable[[int, np.ndarray], Any], noise: np.ndarray | None = None
) -> np.ndarray:
    """The trace that results where `control(k, trace)` gives each input, which `Run.at_samples` can judge.

    The inputs are saturated, as a plan's are. `noise` has a row for each step, which is added to the states.
    """
    model, first = instance.model, instance.mesh.first
    integrator = instance.integrator()
    path = instance.known_path.copy()
    trace = instance.known.copy()
    for k in range(instance.start, instance.problem.steps):
        path[first[k], model.input_columns] = control(k, trace)
        integrator.roll(path, k, k + 1, saturate=True)
        if noise is not None:
            path[first[k + 1], : noise.shape[1]] += noise[k]
        trace[:, k : k + 2] = path[first[k : k + 2], : len(trace)].T
    return trace
