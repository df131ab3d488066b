"""Linear models of a step, and the regulator that they give."""

import numpy as np

from stlc.runtime.stepping import Stepper, linearise


def nudges(trace: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Finite-difference steps: longer where values lie far from zero, and so round coarsely."""
    return scales * 1e-7 * np.sqrt(max(1.0, np.max(np.abs(trace[: len(scales), 0]) / scales)))


def jacobians(stepper: Stepper, trace: np.ndarray, scales: np.ndarray, steps: int) -> np.ndarray:
    """Each next state by each state and input, for the first steps of a trace."""
    slopes = np.zeros((steps, stepper.states, len(scales)))
    linearise(stepper, trace, nudges(trace, scales), slopes, np.zeros((2, len(trace), len(scales) + 1)), 0)
    return slopes


def regulator(slopes: np.ndarray, state_weights: np.ndarray, input_weights: np.ndarray) -> np.ndarray:
    """The gains, one matrix a step, that minimise the weighted squares of states and inputs."""
    count = len(state_weights)
    weights, to_go = np.diag([*state_weights, *input_weights]), np.diag(state_weights)
    gains = np.zeros((len(slopes), len(input_weights), count))
    with np.errstate(all="ignore"):
        for k in reversed(range(len(slopes))):
            model = weights + slopes[k].T @ to_go @ slopes[k]
            if not np.abs(model).max() < 1e200:  # a mode that grows, and that no input reaches
                model = weights
            gains[k] = -np.linalg.lstsq(model[count:, count:], model[count:, :count])[0]
            to_go = model[:count, :count] + model[:count, count:] @ gains[k]
            to_go = (to_go + to_go.T) / 2
    return gains
