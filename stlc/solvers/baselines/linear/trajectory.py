"""A plan's states, inputs and totals as variables, and its dynamics as equations.

In continuous time, the matrices of each step come from the confirmation's own integrator, at a tight
tolerance. So they hold for stiff systems, and across a signal's changes between samples.
"""

import math
from typing import Any

import numpy as np

from stlc.ir.expr import Expr, evaluate, variables
from stlc.planning.instance import Instance
from stlc.planning.integrator import NO_LOG
from stlc.runtime import stepping
from stlc.runtime.step_kernels import TOLERANCE
from stlc.solvers.baselines.constraints import Constraints
from stlc.solvers.baselines.linear.piecewise import Choice, Lineariser, Side
from stlc.solvers.baselines.linear.program import Affine, LinearProgram
from stlc.solvers.baselines.linear.scope import input_settings, steps_by_formula

STEP_ERROR = 1e-11  # of a state's travel, in one substep
DIGITS = 12  # to which inputs are rounded, counted from their size
NEGLIGIBLE = 1e-13  # in scaled units: a smaller entry of a step's matrix is rounding


class Trajectory:
    """`at_samples` and `between` give expressions as rows, at the samples and at the other instants.

    `defects` has each state's equations. They are the program's first.
    """

    def __init__(self, program: LinearProgram, constraints: Constraints) -> None:
        self._program, self._instance = program, constraints.instance
        instance, model = self._instance, self._instance.model
        self._size = size = instance.problem.steps + 1
        self._choices: dict[Expr, Choice] = {}
        self.free = np.zeros(0, int)  # the variables that no equation fixes
        self.states = [self._state(row) for row in range(model.state_count)]
        self.inputs = [self._input(leaf) for leaf in instance.problem.u]
        self.arrivals = [self._one_of(size) for _ in model.requirements.arrivals]

        unknown = dict(zip(instance.system.leaves, [*self.states, *self.inputs]))
        everywhere = np.zeros(size, int)
        for leaf, chosen in zip(variables("arrival", len(self.arrivals)), self.arrivals):
            unknown[leaf] = (chosen * instance.problem.times).summed()[everywhere]
        for level in model.requirements.levels if instance.problem.cost is not None else ():
            unknown[level] = self._free(1)[everywhere] * instance.scales.sizes[model.columns[level]]
        known = constraints.scalars | constraints.instants.given(np.arange(size))
        self.at_samples = Lineariser(program, size, unknown, known, self._choices, model.requirements.totals)
        self._nodes = None if steps_by_formula(model) else self._at_nodes()
        self.is_integrated = self._nodes is not None
        self.defects = self._defects()
        program.equations[:0] = self.defects

        steps, shares = constraints.instants.between
        rows = [*self._states_between(steps, shares), *(each[steps] for each in self.inputs)]
        choices = {leaf: [(v, taken[steps]) for v, taken in choice] for leaf, choice in self._choices.items()}
        known = constraints.scalars | constraints.instants.given_between()
        self.between = Lineariser(
            program, len(steps), dict(zip(instance.system.leaves, rows)), known, choices, {}
        )

    def inputs_at(self, point: np.ndarray) -> np.ndarray:
        """A row for each sample. Rounding makes ties exact, such as `power <= 50 * on` with both at zero."""
        instance = self._instance
        sizes = instance.scales.sizes[instance.model.input_columns]
        columns = []
        for leaf, rows, size in zip(instance.problem.u, self.inputs, sizes):
            values = rows.at(point)
            if leaf in self._choices:
                settings = np.array([value for value, _ in self._choices[leaf]])
                columns.append(settings[np.abs(values[:, None] - settings).argmin(axis=1)])
            else:
                columns.append(np.round(values, DIGITS - math.ceil(math.log10(size))) + 0.0)
        return np.array(columns).T

    def with_states(self, point: np.ndarray, trace: np.ndarray) -> np.ndarray:
        """The point, with a trace's states in the place of its own."""
        point = point.copy()
        for rows, values in zip(self.states, trace):
            point[rows.columns[:, 0]] = (values - rows.offsets) / rows.slopes[:, 0]
        return point

    def _state(self, row: int) -> Affine:
        instance = self._instance
        origin, size = instance.known[row, 0], instance.scales.sizes[row]
        low, high = np.full((2, self._size), [[-np.inf], [np.inf]])
        past = slice(instance.start + 1)
        low[past] = high[past] = (instance.known[row, past] - origin) / size
        return self._program.variables(self._size, low, high) * size + origin

    def _input(self, leaf: Expr) -> Affine:
        """The last sample repeats the input before it."""
        instance, steps = self._instance, self._size - 1
        row, held = instance.model.columns[leaf], np.minimum(np.arange(self._size), steps - 1)
        past = instance.known[row, : instance.start]
        settings = input_settings(instance.model).get(leaf)
        if settings is None:
            size, origin = instance.scales.sizes[row], instance.scales.trim[row]
            low, high = np.full((2, steps), [[-np.inf], [np.inf]])
            low[: len(past)] = high[: len(past)] = (past - origin) / size
            return (self._free(steps, low, high) * size + origin)[held]

        # The first setting is taken where no other is. A history may have had any values.
        first, *others = sorted(set(map(float, evaluate(settings, instance.problem.bindings))))
        nothing, free = Affine.known(np.zeros(steps)), np.arange(steps) >= len(past)
        taken = [self._program.binaries(steps) for _ in others]
        taken.insert(0, 1 - sum(taken, nothing))
        self._program.inequalities.append(taken[0])
        self._choices[leaf] = [(value, each[held]) for value, each in zip([first, *others], taken)]
        for value, each in zip(others, taken[1:]):
            was_taken = np.abs(past[:, None] - [first, *others]).min(axis=1) == np.abs(past - value)
            self._program.low[each.columns[~free, 0]] = self._program.high[each.columns[~free, 0]] = was_taken
        chosen = sum((each * (value - first) for value, each in zip(others, taken[1:])), nothing + first)
        return (chosen * free + np.append(past, np.zeros(steps - len(past))))[held]

    def _free(self, count: int, low: Any = -np.inf, high: Any = np.inf) -> Affine:
        added = self._program.variables(count, low, high)
        self.free = np.append(self.free, added.columns)
        return added

    def _one_of(self, count: int) -> Affine:
        chosen = self._program.binaries(count)
        self._program.equations.append(chosen.summed() - 1)
        return chosen

    def _defects(self) -> list[Affine]:
        instance, system = self._instance, self._instance.system
        if self._nodes is None:
            steps = self.at_samples.only(np.arange(self._size - 1))
            reached = [steps.rows(each, Side.EXACT) for each in system.advance()]
        else:
            reached = [rows[instance.mesh.first[1:] - 1] for rows in self._nodes]
        pairs = zip(self.states, reached, instance.scales.sizes)
        return [((state[1:] - value) * (1 / size))[instance.start :] for state, value, size in pairs]

    def _at_nodes(self) -> list[Affine]:
        """Each state at each node of the mesh but the first, from the variables at the sample before."""
        instance, model, mesh = self._instance, self._instance.model, self._instance.mesh
        stepper, centre, reached, jacobians = _step_matrices(instance)
        sizes, variables = instance.scales.sizes, [*self.states, *self.inputs]
        steps = mesh.steps[:-1]
        found = {}
        for members, count in zip(stepper.members, stepper.blocks[:, stepping.SIZE]):
            places = {
                column: place for place, column in enumerate(members[:count]) if column < len(variables)
            }
            for row in (column for column in places if column < model.state_count):
                found[row] = Affine.known(reached[1:, row])
                for column, place in places.items():
                    slopes = jacobians[1:, row, place]
                    if (np.abs(slopes) * sizes[column] > NEGLIGIBLE * sizes[row]).any():
                        found[row] += (variables[column][steps] - centre[column]) * slopes
        return [found[row] for row in range(model.state_count)]

    def _states_between(self, steps: np.ndarray, shares: np.ndarray) -> list[Affine]:
        """On straight lines, or on the parabola through the nodes of a segment."""
        instance, mesh = self._instance, self._instance.mesh
        found = []
        for row, state in enumerate(self.states):
            if self._nodes is None or row >= len(instance.problem.initial):
                moved = shares * instance.model.continuous[row]
                found.append(state[steps] * (1 - moved) + state[steps + 1] * moved)
                continue
            node, s = mesh.locate((steps + shares * (1 - 1e-13)) * instance.problem.dt)
            at_sample = node == mesh.first[steps]
            start = state[steps] * at_sample + self._nodes[row][node - 1] * ~at_sample
            middle, end = self._nodes[row][node], self._nodes[row][node + 1]
            weights = np.round([(1 - s) * (1 - 2 * s), 4 * s * (1 - s), s * (2 * s - 1)], 12)
            found.append(start * weights[0] + middle * weights[1] + end * weights[2])
        return found


def _step_matrices(instance: Instance) -> tuple[stepping.Stepper, np.ndarray, np.ndarray, np.ndarray]:
    """A point, where each step leads from it, and the Jacobians there. Both have a row for each node."""
    model, steps = instance.model, instance.problem.steps
    integrator = instance.integrator()
    integrator.scalars[model.scalars[TOLERANCE]] = STEP_ERROR
    integrator.refresh()
    centre, base = instance.scales.trim, instance.known_path.copy()
    base[:, : model.time_column] = centre[: model.time_column]
    jacobians = np.zeros((*base.shape, integrator.stepper.members.shape[1]))
    # The system is affine, so differences over whole sizes are exact, and round least.
    stepping.linearise(
        integrator.stepper, base, instance.scales.sizes, jacobians, integrator.blocks, (0, steps), NO_LOG
    )
    reached = base.copy()
    for k in reversed(range(steps)):  # last first, so that each starts from the point
        integrator.roll(reached, k, k + 1)
    return integrator.stepper, centre, reached, jacobians
