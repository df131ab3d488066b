"""One episode on the real system: what the policy was asked, and what came of it."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np

from stlc.control.policy import Policy
from stlc.errors import StlcError
from stlc.planning.instance import Instance

Play = Callable[[Policy], Any]


class Episode(NamedTuple):
    """Each has a row for each sample. They are NaN from where the episode was cut short."""

    states: np.ndarray
    inputs: np.ndarray

    def trace(self, instance: Instance) -> np.ndarray:
        model, trace = instance.model, instance.known.copy()
        trace[: self.states.shape[1]], trace[model.input_columns] = self.states.T, self.inputs.T
        model.system.remember(trace, instance.problem)
        return trace


class _Recorder(Policy):
    """It notes the inputs that it gives, since a rig may measure other states than it logs."""

    given: dict[int, list[np.ndarray]]

    def __call__(self, t: float, x: Any) -> np.ndarray:
        inputs, sample = super().__call__(t, x), self.moment(float(t)).sample
        if sample < max(self.given, default=0):  # the episode starts again
            self.given.clear()
        self.given.setdefault(sample, []).append(inputs.ravel().copy())
        return inputs

    def copy(self) -> Policy:
        return Policy(**_parts(self))


def _parts(policy: Policy) -> dict[str, Any]:
    return {field.name: getattr(policy, field.name) for field in fields(Policy)}


def played(play: Play, policy: Policy, steps: int) -> Episode:
    recorder = _Recorder(**_parts(policy))
    recorder.given = {}
    states = _as_states(play(recorder), (steps + 1, policy.states))
    states[~np.logical_and.accumulate(np.isfinite(states).all(axis=1))] = np.nan
    inputs, again = np.full((steps + 1, policy.inputs), np.nan), policy.copy()
    for sample in np.flatnonzero(np.isfinite(states[:-1, 0])).tolist():
        # A policy that ran in another process was not recorded, and gives the same inputs here.
        replayed = again(sample * policy.dt, states[sample])
        given = np.array(recorder.given.get(sample, [replayed]))
        mean = given[0] + (given - given[0]).mean(axis=0)  # exact where every call in a step agrees
        inputs[sample] = mean if mean.shape == replayed.shape else replayed
    inputs[-1] = inputs[-2]
    return Episode(states, inputs)


def _as_states(returned: Any, shape: tuple[int, int]) -> np.ndarray:
    wanted = f"`episodes` must return the states at every sample, of shape {shape}"
    try:
        states = np.array(returned, float)
    except (TypeError, ValueError) as error:
        raise StlcError(f"{wanted}: {error}") from None
    if states.shape == shape[:1] and shape[1] == 1:
        return states[:, None]
    if states.shape != shape:
        found = "None" if returned is None else f"shape {states.shape}"
        raise StlcError(f"{wanted}, and returned {found}; fill an episode that ends early with NaN")
    return states
