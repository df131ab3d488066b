"""The dynamics of multiple shooting (Bock and Plitt, 1984): from each knot to the next, by fixed substeps.

The substeps are as many as RK4 needs to be stable and close. What error is left, `errors` measures against
the confirmation's integrator, so that a refinement can correct for it.
"""

from typing import Any

import casadi as ca
import numpy as np

from stlc.ir.expr import TIME, Expr
from stlc.ir.integrators import SPAN
from stlc.ir.system import constants
from stlc.planning.instance import Instance
from stlc.solvers.baselines.translate import translate

MOST_WRITTEN_OUT = (
    64  # substeps between two knots. More stay a loop, which is slower to run but quick to build.
)
MOST_SUBSTEPS = 4096


class Shooting:
    def __init__(self, instance: Instance) -> None:
        self.instance = instance
        self.substeps = min(instance.scales.fixed_substeps, MOST_SUBSTEPS)
        self._step = self._step_function()
        self._given = self._given_by_step()
        self._integrator, self._path = instance.integrator(), instance.known_path.copy()

    def reached(self, states: Any, inputs: Any, knots: np.ndarray, stride: int) -> Any:
        """The states `stride` steps after some knots, with the inputs held. Each knot has a column."""
        function = self._step.fold(stride) if stride > 1 else self._step
        if stride * self.substeps <= MOST_WRITTEN_OUT:
            function = function.expand()
        steps = np.minimum(knots[:, None] + np.arange(stride), self.instance.problem.steps - 1).ravel()
        held = inputs[:, np.arange(len(knots)).repeat(stride).tolist()]
        return function.map(len(knots))(states, held, self._given[:, steps])

    def errors(self, trace: np.ndarray) -> np.ndarray:
        """By how much each true step from a trace's samples ends beyond the transcribed one: a row a step."""
        model, steps = self.instance.model, self.instance.problem.steps
        states, inputs = trace[: model.state_count, :-1], trace[model.input_columns, :-1]
        transcribed = self._step.map(steps)(states, inputs, self._given).full().T
        true = np.array([self.true_step(trace, k) for k in range(steps)])
        return np.nan_to_num(true - transcribed, posinf=0, neginf=0)

    def true_step(self, trace: np.ndarray, k: int) -> np.ndarray:
        """The states after step k, from a trace's sample k."""
        model, first = self.instance.model, self.instance.mesh.first
        self._path[first[k], : model.time_column] = trace[: model.time_column, k]
        self._integrator.roll(self._path, k, k + 1)
        return self._path[first[k + 1], : model.state_count].copy()

    def _step_function(self) -> Any:
        """From the states, the inputs and a column of `_given`, to the next states."""
        system, problem = self.instance.system, self.instance.problem
        count, rows = len(problem.x), 1 + len(problem.w)
        states, inputs = ca.MX.sym("states", len(system.x)), ca.MX.sym("inputs", len(problem.u))
        given = ca.MX.sym("given", rows * (1 + self.substeps))
        at_sample = [states, inputs, given[:rows]]
        held = self._function(system.held)(*at_sample)
        following = self._function(system.remembered)(*at_sample)
        substep = self._function([*system.substep, *system.x[count:]])
        by_substep = ca.reshape(given[rows:], rows, self.substeps)
        reached = substep.fold(self.substeps)(ca.vertcat(states[:count], held), inputs, by_substep)
        return ca.Function("step", [states, inputs, given], [ca.vertcat(reached[:count], following)])

    def _function(self, roots: list[Expr]) -> Any:
        """Of the states, the inputs, and the time with the signals."""
        system, problem = self.instance.system, self.instance.problem
        groups = [system.x, problem.u, [TIME, *problem.w]]
        symbols = [ca.SX.sym("group", len(group)) for group in groups]
        values = {leaf: ca.DM(value) for leaf, value in constants(problem).items()}
        values[SPAN] = ca.DM(problem.dt / self.substeps)
        for group, symbol in zip(groups, symbols):
            values |= zip(group, ca.vertsplit(symbol))
        return ca.Function("pointwise", symbols, [ca.vertcat(ca.SX(0, 1), *translate(roots, values))])

    def _given_by_step(self) -> np.ndarray:
        """A column for each step: the time and the signals at its sample, and then in each substep."""
        instance, problem = self.instance, self.instance.problem
        at_samples = instance.known[instance.model.time_column :, :-1]
        by_substep = np.repeat(at_samples[:, :, None], self.substeps, axis=2)
        edges = np.arange(problem.steps * self.substeps + 1) / self.substeps * problem.dt
        by_substep[0].flat = edges[:-1]
        if instance.forecast is not None and problem.integrator == "rk4":
            changes = np.append(instance.forecast.times, 2 * edges[-1])
            for row, values in zip(by_substep[1:], instance.forecast.values):
                areas = np.append(0, np.cumsum(values * np.diff(changes)))
                means = np.diff(np.interp(edges, changes, areas)) / np.diff(edges)
                # A signal that stays the same keeps its exact value, since the dynamics may compare it.
                row.flat = np.where(np.isclose(means, row.ravel(), 1e-9, 0), row.ravel(), means)
        return np.vstack([at_samples, by_substep.transpose(2, 0, 1).reshape(-1, problem.steps)])
