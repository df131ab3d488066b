"""Rollouts and Jacobians of one instance, for one thread."""

import numpy as np

from stlc.codegen.emit import SCALAR, Layout
from stlc.planning.mesh import Mesh
from stlc.planning.model import Model
from stlc.runtime import stepping
from stlc.runtime.python_plant import PythonPlant
from stlc.runtime.stepping import ADAPTIVE, SIGNALS, STEP_KERNEL, SWITCHES, Feedback, Stepper

NO_LOG, NO_GAINS = np.zeros((0, 0)), np.zeros((0, 0, 0))
SHORTEST_SUBSTEP = 2.0**-16  # of a segment. Stiffer dynamics are refused.
DIVERGED = 16  # times the usual substeps
SHORTEST_CHATTER = 2.0**-10  # the same where the dynamics switch, since a sliding mode uses up any allowance


class Integrator:
    def __init__(
        self,
        model: Model,
        mesh: Mesh,
        scalars: np.ndarray,
        plant: PythonPlant | None = None,
        layout: Layout = SCALAR,
        rollouts: int = 0,
    ) -> None:
        """`scalars` are the model's; call `refresh` after changing them. `rollouts` sizes the frame."""
        self.dynamics = dynamics = model.dynamics(layout, whole=plant is not None)
        self.scalars, self.steps = scalars, len(mesh.first) - 1
        self.blocks = np.arange(len(dynamics.blocks))
        self._saturation = model.saturation.address, np.zeros(len(model.columns), np.int64), scalars
        self._no_saturation = 0, *self._saturation[1:]
        self._model = model  # keeps the kernels loaded

        size, signals = dynamics.members.shape[1], len(model.problem.w)
        columns = max(size + 1, rollouts, layout.width)
        frame = np.zeros((8 * size + 1, columns))
        blocks = dynamics.blocks
        if plant:
            self._plant_kernel = plant.step_kernel(len(model.problem.initial), len(model.problem.u), size)
            blocks = blocks.copy()
            blocks[0, [STEP_KERNEL, ADAPTIVE]] = self._plant_kernel.address, False
        longest = 2 if len(mesh.spans) == self.steps else int(np.diff(mesh.first).max())
        self.stepper = Stepper(
            blocks=blocks,
            members=dynamics.members,
            scalars=np.zeros((len(blocks), SIGNALS + signals + dynamics.scalars.shape[1])),
            first=mesh.first,
            spans=mesh.spans,
            continuous=model.continuous,
            frame=frame,
            table=frame.ctypes.data + frame.strides[0] * np.arange(len(frame)),
            reached=np.zeros((longest + 1, size, columns)),
            time_column=model.time_column,
            signals=signals,
            dt=float(model.problem.dt),
            least=SHORTEST_CHATTER if blocks[:, SWITCHES].any() else SHORTEST_SUBSTEP,
        )
        self.refresh()

    def impatient(self, substeps: int) -> Integrator:
        """From now on a rollout that needs far more than the usual `substeps` is lost: it has diverged."""
        self.stepper = self.stepper._replace(least=max(self.stepper.least, 1 / (DIVERGED * substeps)))
        return self

    def refresh(self) -> None:
        self.stepper.scalars[:, SIGNALS + self.stepper.signals :] = self.scalars[self.dynamics.scalars]

    def roll(
        self,
        path: np.ndarray,
        start: int = 0,
        stop: int | None = None,
        *,
        feedback: Feedback | None = None,
        saturate: bool = False,
        blocks: np.ndarray | None = None,
        log: np.ndarray = NO_LOG,
    ) -> None:
        """Fill in a path from sample `start`. With no feedback, the inputs are those at its samples."""
        stepping.roll(
            self.stepper,
            path,
            feedback or Feedback(path, NO_GAINS),
            self._saturation if saturate else self._no_saturation,
            self.blocks if blocks is None else blocks,
            (start, self.steps if stop is None else stop),
            log,
        )

    def linearise(
        self,
        path: np.ndarray,
        sizes: np.ndarray,
        jacobians: np.ndarray,
        steps: tuple[int, int],
        blocks: np.ndarray,
    ) -> None:
        """`sizes` gives each column's scale. Values far from zero round coarsely, and get longer steps."""
        distance = max(1.0, np.abs(path[0] / sizes).max())
        stepping.linearise(
            self.stepper, path, sizes * (1e-7 * distance**0.5), jacobians, blocks, steps, NO_LOG
        )
