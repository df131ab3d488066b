"""What a baseline may know of a run: the mission's `dynamics`, and not its plant."""

from dataclasses import replace

import numpy as np

from stlc.control.closed_loop import drive
from stlc.control.tracking import tracking_law
from stlc.ir.system import constants
from stlc.planning.instance import Instance
from stlc.planning.model import Model
from stlc.planning.plan import Plan
from stlc.planning.run import NotApplicable, Run
from stlc.solvers.baselines.linear.scope import LARGEST, size_of


class Nominal:
    """The run's `instance` without its plant. Plans are judged on it, and only a better one is offered."""

    def __init__(self, run: Run) -> None:
        problem, given = run.problem, run.instance
        if (size := size_of(given.model)) > LARGEST:
            raise NotApplicable(
                f"`{problem.settings.method}` would need {size:,} variables and constraints, "
                f"and takes {LARGEST:,} at most; use a longer step, or `auto`"
            )
        self.run = self._judge = run
        self.is_plant = problem.plant is None and given.plant is None
        if not self.is_plant:
            model = given.model.derived(_without_plant) if problem.plant else given.model
            self._judge = Run(Instance(model, replace(problem, plant=None), given.forecast, given.history))
        self.instance = self._judge.instance
        self._best: Plan | None = None

    def confirm(self, inputs: np.ndarray) -> Plan:
        self.run.results.rollouts += 1
        return self._judge.confirm(inputs)

    def tracked(self, trace: np.ndarray) -> np.ndarray:
        """The inputs with which feedback follows a trace. An unstable system would magnify any error."""
        instance = self.instance
        law, given = tracking_law(instance, trace), constants(instance.problem)

        def control(k: int, so_far: np.ndarray) -> np.ndarray:
            scalars = given | dict(zip(law.columns, law.table[:, k]))
            return instance.system.on_trace(law.inputs, so_far[:, k : k + 1], scalars)[:, 0]

        return drive(instance, control)[instance.model.input_columns].T

    def offer(self, plan: Plan) -> None:
        if self._best is not None and plan.rank >= self._best.rank:
            return
        self._best, results = plan, self.run.results
        on_plant = self.run.offer(plan.inputs)
        # Feedback holds a plan that the plant confirms, and otherwise the plan as it was meant.
        if on_plant is results.best and not (on_plant.confirmed or self.is_plant):
            results.law = tracking_law(self.instance, np.nan_to_num(plan.trace))

    def add_note(self) -> None:
        if self.run.results.law:
            self.run.results.notes.append(
                "the plan was made on the `dynamics`, and misses on the plant: the trajectory is of its "
                "inputs alone, while the policy steers back to the plan and may do better"
            )


def _without_plant(model: Model) -> Model:
    return Model(replace(model.problem, plant=None))
