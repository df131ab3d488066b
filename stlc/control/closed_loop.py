"""One closed loop on the plant, for controllers that are called from Python."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stlc.control.disturbances import disturbances
from stlc.control.policy import Policy
from stlc.control.uncertainty import Draws
from stlc.errors import StlcError
from stlc.planning.confirm import Confirmer
from stlc.planning.instance import Instance
from stlc.planning.plan import Plan


def drive(
    instance: Instance,
    control: Callable[[int, np.ndarray], Any],
    noise: np.ndarray | None = None,
    saturate: bool = True,
) -> np.ndarray:
    """The trace that results where `control(k, trace)` gives each input, which `Run.at_samples` can judge.

    `noise` has a row for each step, which is added to the states. A plan's inputs are saturated, so by
    default these are too.
    """
    model, first = instance.model, instance.mesh.first
    integrator = instance.integrator()
    path = instance.known_path.copy()
    trace = instance.known.copy()
    for k in range(instance.start, instance.problem.steps):
        path[first[k], model.input_columns] = control(k, trace)
        integrator.roll(path, k, k + 1, saturate=saturate)
        if noise is not None:
            path[first[k + 1], : noise.shape[1]] += noise[k]
        trace[:, k : k + 2] = path[first[k : k + 2], : len(trace)].T
    return trace


def trial(instance: Instance, control: Callable[[int, np.ndarray], Any], seed: int, run: int) -> Plan:
    """A simulation's run of that seed and number, with its noise and params, under another controller."""
    drawn = Draws.of(instance, {}).of_run(instance, seed, run)
    noise = disturbances(instance.problem, seed, run) if any(instance.problem.noise) else None
    return Confirmer(drawn).at_samples(drive(drawn, control, noise))


def followed(instance: Instance, policy: Policy) -> np.ndarray:
    """The trace of a policy's one run without noise. It is NaN from where the policy refuses the states."""
    problem, own = instance.problem, policy.copy()

    def control(k: int, trace: np.ndarray) -> np.ndarray | float:
        try:
            return own(k * problem.dt, trace[: policy.states, k])
        except StlcError:
            return np.nan

    return drive(instance, control, saturate=False)
