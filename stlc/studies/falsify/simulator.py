"""Falsifying a system that can only be run."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from stlc.errors import Span, StlcError
from stlc.ir.problem import Problem, named
from stlc.studies.falsify.findings import Columns, Findings, Rebind
from stlc.studies.falsify.result import Falsification
from stlc.studies.falsify.search import Search
from stlc.traces.reading import read_trace

Simulate = Callable[[Columns, dict[str, Any]], Any]


def falsify_simulator(
    problem: Problem, rebind: Rebind, simulate: Simulate, budget: int, seed: int
) -> Falsification:
    if not problem.steps or not (problem.inputs or problem.ranges):
        needed = "an `input` or an uncertain param" if problem.steps else "a `horizon`"
        raise problem.error("not-solvable", f"falsifying needs {needed}", Span())
    findings, search = Findings(problem, rebind), Search(problem, seed)

    def explore() -> None:
        while findings.simulations < budget and not findings.is_falsified:
            stimulus = search.propose()
            inputs = search.space.inputs(stimulus.levels[0])
            params = findings.params(search.space.param_values(stimulus.params[0]))
            given = (
                named(problem.inputs, inputs.copy()),
                {name: value + 0.0 for name, value in params.items()},
            )
            columns = _with_inputs(problem, simulate(*given), inputs)
            findings.simulations += 1
            if search.record(stimulus, columns):
                findings.judge(inputs, params, columns)

    return findings.result(explore)


def _with_inputs(problem: Problem, trace: Any, inputs: np.ndarray) -> Columns:
    """A copy of what `simulate` returned, with the inputs held at its stamps."""
    names = trace if isinstance(trace, Mapping) else getattr(trace, "columns", None)
    if names is None:
        kind = type(trace).__name__
        raise StlcError(f"`simulate` must return a mapping of arrays or a data frame, and returned {kind}")
    columns = {name: np.array(trace[name]) for name in names}
    try:
        times = read_trace(problem, columns, []).times
    except StlcError as error:
        if "t" in columns:
            raise
        if {len(values) for values in columns.values() if values.ndim} != {problem.steps + 1}:
            advice = f"return {problem.steps + 1:,} samples, or add their times as `t`"
            raise StlcError(f"`simulate` must {advice} ({error})") from None
        times = problem.times
        columns = {"t": times, **columns}
    samples = np.clip((times / problem.dt + 1e-9).astype(int), 0, problem.steps)
    return columns | {
        name: values for name, values in named(problem.inputs, inputs[samples]).items() if name not in columns
    }
