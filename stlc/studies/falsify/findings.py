"""The runs that a falsification has seen. The monitor has the last word on each."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from stlc.errors import StlcError
from stlc.ir.problem import Problem, named
from stlc.monitor.checking import Monitor
from stlc.studies.falsify.result import Falsification

Columns = dict[str, np.ndarray]
Rebind = Callable[[dict[str, Any]], Problem]  # the spec, with these values of its uncertain params


class Findings:
    """Counts the simulations, and keeps the first counterexample or else the nearest miss."""

    def __init__(self, problem: Problem, rebind: Rebind) -> None:
        if not problem.tasks:
            raise StlcError(f"{problem.source.path}: there is no `task` to falsify")
        self.problem, self.rebind = problem, rebind
        self.simulations = 0
        self.best: Falsification | None = None

    @property
    def is_falsified(self) -> bool:
        return self.best is not None and self.best.status == "falsified"

    def params(self, values: np.ndarray) -> dict[str, Any]:
        """By name, from the values of the uncertain slots."""
        problem, flat = self.problem, np.array(self.problem.param_values)
        flat[sorted(problem.ranges)] = values
        uncertain = tuple(param for param in problem.params if param.offset in problem.ranges)
        found = named(uncertain, flat[None])
        return {name: value[0] if value.ndim > 1 else float(value[0]) for name, value in found.items()}

    def judge(
        self, inputs: np.ndarray, params: dict[str, Any], trace: Columns, is_sound: bool = True
    ) -> None:
        """A run that is not `is_sound` cannot be a counterexample."""
        problem = self.rebind(params)
        check = replace(Monitor(problem).check(trace), path="the run")
        is_allowed = check.limits is None or check.limits.verdict == "satisfied"
        is_violated = any(task.verdict == "violated" for task in check.tasks.values())
        status = "falsified" if is_sound and is_allowed and is_violated else "not_found"
        found = Falsification(status, 0, named(problem.inputs, inputs), params, trace, check, problem)
        self.best = min(self.best or found, found, key=_rank)

    def result(self, search: Callable[[], None]) -> Falsification:
        """Ctrl-C ends the search with the nearest miss so far."""
        interrupted = False
        try:
            with np.errstate(all="ignore"):
                search()
        except KeyboardInterrupt:
            if self.best is None:
                raise
            interrupted = True
        assert self.best
        return replace(self.best, simulations=self.simulations, interrupted=interrupted)


def _rank(found: Falsification) -> tuple[bool, bool, float]:
    breaks_limits = found.check.limits is not None and found.check.limits.verdict != "satisfied"
    return found.status != "falsified", breaks_limits, np.nan_to_num(found.robustness, nan=np.inf)
