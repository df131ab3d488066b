"""One instance of a model: its params and start, its signals, and any history."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from stlc.codegen.emit import SCALAR, Layout
from stlc.ir.even_steps import lags, on_even_steps
from stlc.ir.forecast import Forecast
from stlc.ir.problem import Problem
from stlc.ir.system import System
from stlc.planning.clause_table import View
from stlc.planning.integrator import Integrator
from stlc.planning.mesh import Mesh, mesh_of
from stlc.planning.model import Model
from stlc.planning.scales import Scales, derive_scales
from stlc.runtime.clause_values import evaluate
from stlc.runtime.python_plant import PythonPlant
from stlc.runtime.step_kernels import TOLERANCE

SUBSTEP_ERROR = 2e-7  # of a state's travel
SUMMED_ERROR = 3e-5  # the same over a whole plan, which is well within what the confirmation allows
LEAST_TRAVEL = 1e-2  # of a state's size: what its error is measured against before it has moved


class Instance:
    """It never changes. A path has a row for each node; a trace has a column for each sample."""

    def __init__(
        self,
        model: Model,
        problem: Problem | None = None,
        forecast: Forecast | None = None,
        history: tuple[np.ndarray, np.ndarray] | None = None,
        plant: PythonPlant | None = None,
    ) -> None:
        """`problem` has the model's structure. `history` holds k + 1 rows of states and k of inputs."""
        self.model, self.problem = model, on_even_steps(problem) if problem else model.problem
        self.forecast, self.history, self.plant = forecast, history, plant
        self.start = len(history[1]) if history else 0  # the first sample whose input is free
        self.between_samples = self.problem.integrator != "discrete" and plant is None

    @property
    def is_random(self) -> bool:
        """Whether its runs differ, by noise or by uncertain params. A Python plant reads no params."""
        return any(self.problem.noise) or bool(self.problem.ranges and not self.plant)

    @cached_property
    def system(self) -> System:
        """The model's, for code that takes the values from it."""
        return replace(self.model.system, problem=self.problem)

    @cached_property
    def scales(self) -> Scales:
        """They come from the start, whatever the history, and from the mission's equations."""
        model, scalars = self.model, self.model.values(self.problem)
        mesh = mesh_of(model, self.problem, self.forecast)
        return derive_scales(model, Integrator(model, mesh, scalars, self.plant), self._blank(mesh))

    @cached_property
    def mesh(self) -> Mesh:
        return mesh_of(self.model, self.problem, self.forecast, self.scales.parts)

    @cached_property
    def scalars(self) -> np.ndarray:
        """The model's scalars, with the sizes and weights. Whoever changes them takes a copy."""
        model, scales = self.model, self.scales
        scalars, width = model.values(self.problem), len(model.columns)
        scalars[model.places("size", width)] = scales.sizes
        scalars[model.places("floor", width)] = LEAST_TRAVEL * scales.sizes
        scalars[model.scalars[TOLERANCE]] = min(SUBSTEP_ERROR, SUMMED_ERROR / self.problem.steps)
        scalars[len(model.scalars) :] = scales.weights
        return scalars

    @property
    def trace_view(self) -> View:
        """For points that have a trace's rows for their columns."""
        return View.first(len(self.model.system.leaves), len(self.model.columns), self.scalars)

    def integrator(self, layout: Layout = SCALAR, rollouts: int = 0) -> Integrator:
        """A new one, with scalars of its own."""
        return Integrator(self.model, self.mesh, self.scalars.copy(), self.plant, layout, rollouts)

    def _blank(self, mesh: Mesh) -> np.ndarray:
        model = self.model
        path = np.zeros((len(mesh.times), len(model.columns)))
        path[0, : model.state_count] = model.system.initial(self.problem)
        path[:, model.time_column] = mesh.times
        if self.forecast is not None:
            path[:, model.time_column + 1 : len(model.system.leaves)] = self.forecast.at(mesh.times).T
        return path

    @cached_property
    def known_path(self) -> np.ndarray:
        """The time and the signals, and all else up to sample `start`. Whoever changes it takes a copy."""
        path = self._blank(self.mesh)
        if self.history:
            model, (states, inputs) = self.model, self.history
            past = self.trace_of(path)[:, : self.start + 1]
            past[: states.shape[1]] = states.T
            past[model.input_columns, :-1] = inputs.T
            model.system.remember(past, self.problem)
            self._hold(past, path)
            self._add_totals(path)
        return path

    def _add_totals(self, path: np.ndarray) -> None:
        model, samples = self.model, self.mesh.first[: self.start + 1]
        table = model.clauses.table(self.scalars.copy())
        for total, integrand in zip(model.requirements.totals, model.requirements.integrands):
            items = model.clauses.items(np.full(self.start, integrand), samples[:-1])
            evaluate(table, items, path)
            summed = model.requirements.sums.get(total)
            near, far = lags(summed, self.problem.dt) if summed else (1, np.inf)
            so_far, now = np.r_[0, items.values.cumsum()], np.arange(len(samples))
            newest, oldest = (np.maximum(now - lag, 0).astype(int) for lag in (near - 1, far))
            path[samples, model.columns[total]] = so_far[newest] - so_far[oldest]

    def _hold(self, trace: np.ndarray, path: np.ndarray) -> None:
        """Write a trace's states and inputs into a path, each held until the next sample."""
        columns, nodes = self.model.time_column, self.mesh.first[trace.shape[1] - 1] + 1
        path[:nodes, :columns] = trace[:columns, self.mesh.steps[:nodes]].T

    @cached_property
    def known(self) -> np.ndarray:
        """`known_path` as a trace."""
        return self.trace_of(self.known_path)

    @property
    def signals(self) -> np.ndarray:
        """A row for each, at the samples."""
        return self.known[self.model.time_column + 1 :]

    @property
    def ahead(self) -> np.ndarray:
        """The samples at which margins count: all, or those after a history."""
        return np.arange(self.problem.steps + 1) > (self.start or -1)

    def trace_of(self, path: np.ndarray) -> np.ndarray:
        """A row for each of `System.leaves`."""
        return np.ascontiguousarray(path[self.mesh.first, : len(self.model.system.leaves)].T)

    def path_of(self, trace: np.ndarray) -> np.ndarray:
        """What is known, and from there on a trace's states and inputs, with straight lines between them."""
        mesh, model, path = self.mesh, self.model, self.known_path.copy()
        here, columns, steps = mesh.first[self.start], model.time_column, mesh.steps
        values = trace[:columns].T.copy()
        values[self.start, : model.state_count] = path[here, : model.state_count]
        rises = np.diff(values, axis=0, append=values[-1:]) * model.continuous[:columns]
        shares = mesh.times / self.problem.dt - steps
        shares[mesh.first] = 0
        path[here:, :columns] = (values[steps] + shares[:, None] * rises[steps])[here:]
        return path
