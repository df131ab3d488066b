"""The float64 pass that alone can call a plan satisfied. It trusts nothing but the plan's inputs.

1. It integrates the inputs, within their limits, and checks the integration's error over the whole plan.
2. It judges the tasks, margins, limits and cost at the samples, on the mission's own formulas.
3. In continuous time, it proves with interval arithmetic that tasks and limits hold between them too.
"""

from dataclasses import replace
from functools import cached_property
from itertools import compress

import numpy as np

from stlc.codegen.emit import SERIES
from stlc.codegen.native import empty
from stlc.ir.limits import ROUNDING
from stlc.ir.problem import labels
from stlc.ir.requirements import Kind
from stlc.planning.continuous import ContinuousCheck, obligations
from stlc.planning.curves import Curve, curve_of
from stlc.planning.instance import Instance
from stlc.planning.integrator import Integrator
from stlc.planning.plan import Plan
from stlc.runtime.grid import Grid
from stlc.runtime.step_kernels import TOLERANCE

ACCURACY = 1e-4  # of a state's range: what the steps' errors may add up to
RETRIES, TIGHTER = 2, 32  # of an integration that misses it, each time with so much less tolerance


class Confirmer:
    """One thread's memory for confirming plans of one instance."""

    def __init__(self, instance: Instance) -> None:
        model, problem = instance.model, instance.problem
        self._instance, self._problem = instance, problem
        self._trace = empty(SERIES, len(model.system.leaves), problem.steps + 1)
        self._judge = model.judge.bind_blocks(Grid.of(problem), [self._trace])
        self._judge.scalars[:] = model.values(problem)[: len(model.given)]
        self._margins = {task.name: max(task.margin, 0) for task in problem.tasks}

    @cached_property
    def _integrator(self) -> Integrator:
        return self._instance.integrator()

    @cached_property
    def _continuous(self) -> ContinuousCheck:
        return ContinuousCheck(self._instance)

    def refresh(self) -> None:
        """Take up the values of an instance that has moved, on the same mesh."""
        given = len(self._judge.scalars)
        self._judge.scalars[:] = self._integrator.scalars[:given] = self._instance.scalars[:given]
        self._integrator.refresh()
        vars(self).pop("_continuous", None)

    def confirm(self, inputs: np.ndarray) -> Plan:
        """Judge some inputs, a row a step. Those before the instance's `start` are its history's."""
        instance, integrator = self._instance, self._integrator
        model = instance.model
        for _ in range(RETRIES + 1):
            path = instance.known_path.copy()
            path[instance.mesh.first[instance.start : -1], model.input_columns] = inputs[
                instance.start : integrator.steps
            ]
            integrator.roll(path, instance.start, saturate=True)
            plan = self.at_samples(instance.trace_of(path))
            nothing_between = model.system.is_exact and not model.derived(obligations)
            if not (instance.between_samples and plan.finite) or nothing_between:
                return plan
            curve = curve_of(instance, integrator, path)
            inaccurate = self._inaccurate(curve)
            if not inaccurate:
                break
            integrator = self._tightened(integrator, curve)
        if not model.derived(obligations):
            return replace(plan, inaccurate=inaccurate)

        failed: set[tuple[Kind, int]] = {
            ("task", i) for i, value in enumerate(plan.tasks.values()) if not value >= 0
        }
        found = self._continuous.check(curve, failed | {("limit", index) for index in plan.broken_limits})
        tasks, limits = (
            sorted({slip.index for slip in found.slips if slip.kind == kind}) for kind in ("task", "limit")
        )
        return replace(
            plan,
            slips=found.slips,
            slipped=tuple(self._problem.tasks[index].name for index in tasks),
            broken_limits=tuple(sorted([*plan.broken_limits, *limits])),
            inaccurate=inaccurate,
            unbounded=found.unbounded,
        )

    def at_samples(self, trace: np.ndarray) -> Plan:
        """A finished trace, such as a closed loop's, judged at its samples alone."""
        problem, model = self._problem, self._instance.model
        self._trace[:, : problem.steps + 1] = trace
        values = [float(row[0]) for row in self._judge.run()]
        tasks, limits = len(problem.tasks), len(problem.limits)
        of_limits = values[tasks : tasks + limits]
        return Plan(
            trace,
            trace[: len(problem.initial)].T.copy(),
            trace[model.input_columns].T.copy(),
            cost=None if problem.cost is None else values[-1],
            tasks=dict(zip(self._margins, values)),
            margins=self._margins,
            broken_limits=tuple(index for index, value in enumerate(of_limits) if not value >= 0),
            excess=sum(min(max(-value, 0), 1e30) for value in of_limits),
            arrives=all(value >= 0 for value in values[tasks + limits : -1]),
            finite=bool(np.isfinite(trace[: model.time_column]).all() and np.isfinite(values[-1])),
        )

    def _inaccurate(self, curve: Curve) -> tuple[str, ...]:
        """The states whose errors add up to too much."""
        if not curve.errors.any():
            return ()
        low, high = _extremes(curve)
        sizes = self._instance.scales.sizes[: len(low)]
        accurate = curve.errors <= np.maximum(
            ACCURACY * (high - low), ROUNDING * (np.maximum(high, -low) + sizes)
        )
        return () if accurate.all() else tuple(compress(labels(self._problem.states), ~accurate))

    def _tightened(self, integrator: Integrator, curve: Curve) -> Integrator:
        model, tighter = self._instance.model, self._instance.integrator()
        low, high = _extremes(curve)
        floors = model.places("floor", len(low))
        tighter.scalars[floors] = np.clip(
            0.1 * (high - low), 1e-6 * tighter.scalars[floors], tighter.scalars[floors]
        )
        tighter.scalars[model.scalars[TOLERANCE]] = integrator.scalars[model.scalars[TOLERANCE]] / TIGHTER
        tighter.stepper = tighter.stepper._replace(least=integrator.stepper.least / 8)
        tighter.refresh()
        return tighter


def _extremes(curve: Curve) -> tuple[np.ndarray, np.ndarray]:
    """Of each state, over the ends of the curve's pieces."""
    states = curve.controls[:, : len(curve.errors), 0]
    return states.min(axis=0), states.max(axis=0)
