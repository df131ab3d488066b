"""A user's Python simulator in the place of the compiled plant, behind the same kernel signature."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from stlc.codegen.native import Kernel, Signature
from stlc.errors import StlcError
from stlc.ir.system import System
from stlc.runtime.rollout import Block
from stlc.runtime.stepping import Stepper

Step = Callable[[float, np.ndarray, np.ndarray], Any]


class PythonPlant:
    """Runs a compiled kernel for the law and the limits, then overwrites the states that it predicted.

    An exception cannot cross compiled code, so it waits in `error` and the states turn NaN.
    """

    def __init__(self, step: Step) -> None:
        self.step = step
        self.error: BaseException | None = None
        self._callbacks: list[Any] = []

    def stepper(self, stepper: Stepper, system: System) -> Stepper:
        model, count, rows = Signature(stepper.kernel), len(system.problem.x), len(system.leaves)

        def kernel(table: int, scalars: int, start: int, stop: int) -> None:
            model(table, scalars, start, stop)
            places = (ctypes.c_int64 * len(stepper.table)).from_address(table)
            columns = ctypes.c_double * (stop - start)
            views = [columns.from_address(place + 8 * start) for place in places]
            x, u = np.array(views[:count]).T, np.array(views[stepper.input_rows]).T
            for view, values in zip(views[rows:], self._advance(views[stepper.time_row][0], x, u).T):
                view[:] = values.tolist()

        return stepper._replace(kernel=self._compiled(kernel).address)

    def drive(self, block: Block) -> None:
        """Make a block roll out on this plant."""
        model, problem = block.kernel.function, block.system.problem
        origin, count = np.array(problem.initial), len(problem.x)

        def kernel(table: int, scalars: int, start: int, stop: int) -> None:
            for k in range(start, stop):
                model(table, scalars, k, k + 1)
                x, u = block.states[:count, k].T + origin, block.inputs[:, k].T.astype(float)
                block.states[:count, k + 1] = (self._advance(k * problem.dt, x, u) - origin).T

        block.kernel = self._compiled(kernel)

    def _compiled(self, kernel: Callable[..., None]) -> Kernel:
        def guarded(*args: int) -> None:
            try:
                with np.errstate(all="ignore"):
                    kernel(*args)
            except BaseException as error:
                self.error = self.error or error

        self._callbacks.append(Signature(guarded))
        return Kernel(self._callbacks[-1], ctypes.cast(self._callbacks[-1], ctypes.c_void_p).value or 0)

    def _advance(self, time: float, x: np.ndarray, u: np.ndarray) -> np.ndarray:
        """The simulator sees only finite rows."""
        result = np.full(x.shape, np.nan)
        finite = np.isfinite(x).all(axis=1) & np.isfinite(u).all(axis=1)
        if self.error is None and finite.any():
            wanted = x[finite].shape
            reached = np.asarray(self.step(time, x[finite], u[finite]), float)
            if reached.shape != wanted:
                raise StlcError(f"`plant` returned shape {reached.shape} for states of shape {wanted}")
            result[finite] = reached
        return result
