"""What a baseline may know of a run: the model and not the plant, and the sizes of things."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from stlc.control.tracking import tracking_law
from stlc.ir.expr import Expr
from stlc.ir.formula import comparisons
from stlc.ir.system import constants
from stlc.planning import model as core
from stlc.planning.curves import curve_of, resampled
from stlc.planning.instance import Instance
from stlc.planning.plan import Plan
from stlc.planning.run import NotApplicable, Run

LARGEST = 300_000  # samples times variables and comparisons
PROBES = 12
WAYPOINTS = 4


class Model:
    """Plans are judged on the model, and only one that is better there is offered to the run."""

    def __init__(self, run: Run) -> None:
        problem = run.problem
        size = (problem.steps + 1) * (len(problem.x) + len(problem.u) + len(comparisons(*problem.formulas)))
        if size > LARGEST:
            raise NotApplicable(
                f"`{problem.settings.method}` would need {size:,} variables and constraints, "
                f"and takes {LARGEST:,} at most; use a longer step, or `auto`"
            )
        self.run = self.judge = run
        self.is_plant = problem.plant is None and run.instance.plant is None
        if not self.is_plant:
            given = run.instance
            nominal = given.model.derived(_without_plant) if problem.plant else given.model
            self.judge = Run(Instance(nominal, replace(problem, plant=None), given.forecast, given.history))
        instance = self.judge.instance
        self.problem, self.system = instance.problem, instance.system
        self.between_samples = instance.between_samples
        self.states = slice(len(self.system.x))  # rows of a trace
        self.inputs = instance.model.input_columns
        self.known = instance.known
        self.best: Plan | None = None

        scales, rng = instance.scales, np.random.default_rng(0)
        self.origin, self.scale = scales.trim[: self.inputs.stop], scales.sizes[: self.inputs.stop]
        self.advance = self.system.advance(scales.substeps)
        self.probes = [self.random_trace(rng) for _ in range(PROBES)]

    def rollout(self, inputs: np.ndarray) -> Plan:
        """The model's verdict on some inputs."""
        self.run.results.rollouts += 1
        return self.judge.confirm(inputs)

    def within_steps(self, plan: Plan, points: int) -> np.ndarray:
        """A trace with so many columns for each step, from the plan's curve."""
        instance = self.judge.instance
        integrator, path = instance.integrator(), instance.path_of(plan.trace)
        integrator.roll(path, instance.start)
        curve = curve_of(instance, integrator, path)
        times = np.arange(self.problem.steps * points + 1) / points
        return resampled(curve.times, curve.controls, times)[..., 0].T

    def random_trace(self, rng: np.random.Generator, strength: float = 1.0) -> np.ndarray:
        """Through random waypoints, with no regard for the dynamics."""
        trace, times = self.known.copy(), self.problem.times
        for row, origin, scale in zip(trace, self.origin, self.scale):
            waypoints = origin + scale * strength * np.array([0, *rng.uniform(-1, 1, WAYPOINTS)])
            row[:] = np.interp(times, np.linspace(0, times[-1], len(waypoints)), waypoints)
        return trace

    def on_trace(self, roots: list[Expr], trace: np.ndarray) -> np.ndarray:
        return self.system.on_trace(roots, trace, constants(self.problem))

    def offer(self, plan: Plan) -> Plan:
        """Returns the best on the model so far."""
        if self.best is None or plan.rank < self.best.rank:
            self.best, judged = plan, self.run.offer(plan.inputs)
            # Feedback holds a plan that the plant confirms, and otherwise the plan as it was meant.
            if judged is self.run.results.best and not (judged.confirmed or self.is_plant):
                self.run.results.law = tracking_law(self.judge.instance, np.nan_to_num(plan.trace))
        return self.best


def _without_plant(model: core.Model) -> core.Model:
    return core.Model(replace(model.problem, plant=None))


def typical(rows: Iterable[np.ndarray]) -> np.ndarray:
    """The median size of each row's values that are neither zero nor lost, or else 1."""
    kept = (np.abs(row[np.isfinite(row) & (row != 0)]) for row in rows)
    return np.array([np.median(row) if len(row) else 1.0 for row in kept])
