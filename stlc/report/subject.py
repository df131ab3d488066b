"""What a report reads of a solution. `Solution` imports the reports, so they cannot import it."""

from typing import Any, Protocol

import numpy as np

from stlc.ir.problem import Problem


class Subject(Protocol):
    result: dict[str, Any]
    trajectory: dict[str, np.ndarray]
    states: np.ndarray
    inputs: np.ndarray
    curve: np.ndarray
    funnels: dict[str, np.ndarray]

    @property
    def problem(self) -> Problem: ...

    @property
    def status(self) -> str: ...

    @property
    def cost(self) -> float | None: ...

    @property
    def robustness(self) -> float: ...

    @property
    def tasks(self) -> dict[str, float]: ...

    @property
    def unmet(self) -> list[str]: ...
