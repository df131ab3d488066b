"""The states and inputs so far, for planning on from them."""

from contextlib import suppress
from operator import length_hint
from typing import Any

import numpy as np

from stlc.errors import StlcError
from stlc.ir.problem import Problem
from stlc.traces.reading import read_trace


def read_history(problem: Problem, source: Any) -> tuple[np.ndarray, np.ndarray]:
    """States at samples 0 to k, and inputs before k. The input at k is ignored, and may be left out."""
    if isinstance(source, dict):
        source = dict(source)
        samples = max(map(length_hint, source.values()), default=0)
        for variable in problem.inputs:
            if length_hint(given := source.get(variable.name, ())) == samples - 1:
                with suppress(ValueError):  # the reader says what is wrong with its shape
                    source[variable.name] = np.append(given, np.zeros(variable.size)).reshape(
                        -1, *variable.shape
                    )
    trace = read_trace(problem, source, [*problem.x, *problem.u])
    times = trace.times
    if trace.batch is not None or len(times) > problem.steps:
        raise StlcError(f"`history` must be one trace that ends before the horizon, {problem.times[-1]:g}")
    if np.abs(times - problem.times[: len(times)]).max() > problem.dt / 100:
        raise StlcError(f"`history` must hold every sample so far, {problem.dt:g} apart")
    states, inputs = (np.array([trace.rows[leaf] for leaf in leaves]).T for leaves in (problem.x, problem.u))
    if not (np.isfinite(states).all() and np.isfinite(inputs[:-1]).all()):
        raise StlcError("`history` has a missing or infinite value")
    return states, inputs[:-1]
