"""HiGHS (Huangfu and Hall, 2018), on one thread, in a way that Ctrl-C and a time limit can stop."""

from collections.abc import Callable
from threading import Event
from typing import Any, Literal, NamedTuple

import highspy
import numpy as np

from stlc._util.background import BackgroundCall
from stlc.solvers.baselines.linear.program import Box, Rows

GRACE = 0.3  # seconds that it gets to stop and give its best point


class Answer(NamedTuple):
    status: Literal["optimal", "infeasible", "unfinished"]
    point: np.ndarray | None = None  # the best, if it has one
    bound: float = -np.inf  # on the objective
    detail: str = "stopped"  # in HiGHS's words


class Highs:
    """One program, which can be changed and solved again from where it ended. `options` are HiGHS's own."""

    def __init__(self, stop: Callable[[], bool], **options: Any) -> None:
        self._stop = stop
        self._solver: Any = highspy.Highs()
        self._stopping = stopping = Event()
        self._offsets, self._is_mixed = np.zeros(0), False
        for name, value in {"output_flag": False, "threads": 1, **options}.items():
            self._solver.setOptionValue(name, value)
        for event in (
            self._solver.cbSimplexInterrupt,
            self._solver.cbIpmInterrupt,
            self._solver.cbMipInterrupt,
        ):
            event.subscribe(lambda call: call.interrupt(stopping.is_set()))

    def load(
        self, objective: np.ndarray, box: Box, rows: Rows, row_bounds: tuple[Any, Any], integer: np.ndarray
    ) -> None:
        self._solver.addVars(len(objective), *box)
        columns = np.arange(len(objective), dtype=np.int32)
        self._solver.changeColsCost(len(columns), columns, objective)
        self._is_mixed = bool(integer.any())
        if self._is_mixed:
            self._solver.changeColsIntegrality(len(columns), columns, integer.astype(np.uint8))
        self.add(rows, row_bounds)

    def add(self, rows: Rows, bounds: tuple[Any, Any] = (0.0, np.inf)) -> None:
        low, high = (bound - rows.offsets for bound in bounds)
        starts = np.searchsorted(rows.rows, np.arange(len(rows))).astype(np.int32)
        self._solver.addRows(
            len(rows), low, high, len(rows.slopes), starts, rows.columns.astype(np.int32), rows.slopes
        )
        self._offsets = np.append(self._offsets, rows.offsets)

    def set_bounds(self, box: Box, row_bounds: Box) -> None:
        """Of all variables, and of the first rows."""
        columns, rows = (np.arange(len(low), dtype=np.int32) for low, _ in (box, row_bounds))
        self._solver.changeColsBounds(len(columns), columns, *box)
        low, high = (bound - self._offsets[rows] for bound in row_bounds)
        self._solver.changeRowsBounds(len(rows), rows, low, high)

    def start_from(self, point: np.ndarray) -> None:
        self._solver.setSolution(len(point), np.arange(len(point), dtype=np.int32), point)

    def solve(self) -> Answer:
        if self._stopping.is_set():
            return Answer("unfinished")
        call = BackgroundCall(self._run)
        try:
            call.finishes(self._stop)
        finally:
            if call.is_alive():
                self._stopping.set()
                call.join(GRACE)
        return Answer("unfinished") if call.is_alive() else call.result()

    def _run(self) -> Answer:
        solver, kinds = self._solver, highspy.HighsModelStatus
        solver.run()
        status, info = solver.getModelStatus(), solver.getInfo()
        detail = solver.modelStatusToString(status).lower()
        if status == kinds.kInfeasible:
            return Answer("infeasible", detail=detail)
        feasible = status == kinds.kOptimal or info.primal_solution_status == highspy.kSolutionStatusFeasible
        point = np.array(solver.getSolution().col_value) if feasible else None
        if status != kinds.kOptimal:
            return Answer("unfinished", point, info.mip_dual_bound if self._is_mixed else -np.inf, detail)
        return Answer(
            "optimal", point, info.mip_dual_bound if self._is_mixed else info.objective_function_value, detail
        )
