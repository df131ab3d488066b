"""A user's Python simulator in the place of the compiled plant, behind the same kernel signature."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from stlc.codegen.native import Kernel, Signature
from stlc.errors import StlcError
from stlc.runtime.rollout import Block

Step = Callable[[float, np.ndarray, np.ndarray], Any]


class PythonPlant:
    """An exception cannot cross compiled code, so it waits in `error` and the states turn NaN."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.error: BaseException | None = None

    def step_kernel(self, states: int, inputs: int, size: int) -> Kernel:
        """In the place of `step_kernels.step_kernel`, for one block of `size` variables in discrete time."""

        def kernel(table: int, scalars: int, start: int, stop: int) -> None:
            addresses = (ctypes.c_int64 * (size + 1 + states)).from_address(table)
            rows = [(ctypes.c_double * stop).from_address(address) for address in addresses]
            for row in rows[size + 1 :]:
                row[:] = [np.nan] * stop  # what stays if the simulator raises
            x, u = np.array(rows[:states]).T, np.array(rows[size - inputs : size]).T
            time = ctypes.c_double.from_address(scalars).value
            for row, values in zip(rows[size + 1 :], self._advance(time, x, u).T):
                row[:] = values.tolist()

        return self._compiled(kernel)

    def drive(self, block: Block) -> None:
        """Make a block roll out on this plant: its own kernel gives the inputs, and this the states."""
        model, problem = block.kernel.function, block.problem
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

        callback = Signature(guarded)
        return Kernel(callback, ctypes.cast(callback, ctypes.c_void_p).value or 0)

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
