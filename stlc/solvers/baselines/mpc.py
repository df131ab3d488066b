"""`mpc`: at each sample, plan the rest of the mission on the model, and apply the first input to the plant.

The horizon shrinks, and the whole past stays in the formula (Raman et al., 2014). A step that is
infeasible takes the least violation (Sadraddini and Belta, 2015).
"""

from collections import deque

import numpy as np

from stlc.control.closed_loop import drive
from stlc.control.monte_carlo import disturbances
from stlc.ir.expr import ZERO, kinds
from stlc.ir.system import POINTWISE
from stlc.planning.plan import Plan
from stlc.planning.run import Run
from stlc.solvers.baselines import nlp
from stlc.solvers.baselines.refinement import NEAR, Refiner, refining

RESTARTS = 8  # of the search at the first sample
RECENT = 20  # samples whose prediction errors set the back-off


def solve(run: Run) -> None:
    with refining(run) as refiner:
        controller = Controller(refiner)
        run.offer(controller.loop().inputs)
    run.results.statistics |= controller.statistics
    if controller.solves < (steps := run.problem.steps - run.instance.start - 1):
        run.results.notes.append(
            f"it replanned at only {controller.solves} of {steps} samples, following its plan between"
        )


def trials(run: Run, runs: int) -> tuple[list[bool], float | None]:
    """Whether each of a simulation's noisy runs succeeds, as far as time allows, and the time of a step."""
    outcomes: list[bool] = []
    with refining(run) as refiner:
        controller = Controller(refiner)
        while len(outcomes) < runs:
            plan = controller.loop(disturbances(run.problem, run.options.seed, len(outcomes)))
            if run.over:
                break
            outcomes.append(plan.holds)
    return outcomes, controller.statistics["step_seconds"]


class Controller:
    """Plans once from the start, and then closes the loop as often as it is asked to."""

    def __init__(self, refiner: Refiner) -> None:
        self.refiner, run, found = refiner, refiner.model.run, []
        for result in nlp.search(refiner, RESTARTS if run.options.warm is None else 1):
            found.append(result)
            hurried = run.options.first or (
                run.options.time_limit is not None and run.clock.seconds > run.options.time_limit / 3
            )
            if hurried and result.plan.confirmed:
                break
        self.opening = min(found, key=lambda result: result.plan.rank).iterate
        self.solves, self.fallbacks, self.seconds = 0, 0, 0.0

    @property
    def statistics(self) -> dict[str, float | None]:
        step = self.seconds / self.solves if self.solves else None
        return {"step_seconds": step, "replans": self.solves, "least_violation_steps": self.fallbacks}

    def loop(self, noise: np.ndarray | None = None) -> Plan:
        """One closed loop on the plant. Without noise, it replans only as often as the time limit allows."""
        refiner, opening = self.refiner, self.opening
        model, form, run = refiner.model, refiner.form, refiner.model.run
        plan, expected, planned_at = opening, form.unpack(opening.z), run.instance.start
        observer = _Observer(refiner, noisy=noise is not None)

        def control(k: int, trace: np.ndarray) -> np.ndarray:
            nonlocal plan, expected, planned_at
            if k == run.instance.start or run.over:
                return expected[model.inputs, k]
            began = run.clock.seconds
            observer.see(trace, k)
            if noise is None and run.options.time_limit is not None and self.solves:
                affordable = 0.9 * (run.options.time_limit - began) * self.solves / self.seconds
                if (k - planned_at) * affordable < form.size - k:
                    return expected[model.inputs, k]
            run.report(f"sample {k} of {form.size - 1}")
            floors, past = opening.floors + observer.back_off, (observer.trace, k)
            found = refiner.solve(plan.z, floors, past=past, drift=observer.drift, warm=plan)
            if np.isfinite(found.merit) and not run.over:
                plan, expected, planned_at = found, form.unpack(found.z), k
                self.solves, self.seconds = self.solves + 1, self.seconds + run.clock.seconds - began
                self.fallbacks += int(found.violation > NEAR)
            return expected[model.inputs, k]

        return run.at_samples(drive(run.instance, control, noise))


class _Observer:
    """Learns from one-step prediction errors: a `drift` to plan with, and a `back_off` for the rest.

    Its `trace` is the loop so far with the model's rows, since a plant may have other memories.
    """

    def __init__(self, refiner: Refiner, noisy: bool) -> None:
        self.form, self.model, self.noisy = refiner.form, refiner.model, noisy
        self.gaps = [self.form.gap(atom) for atom in self.form.graph.atoms]
        self.trace = self.model.known.copy()
        self.drift = np.zeros(self.model.states.stop)
        self.back_off = np.zeros(len(refiner.floors))
        self._errors: list[np.ndarray] = []
        self._surprises: deque[np.ndarray] = deque(maxlen=RECENT)

    def see(self, plant: np.ndarray, k: int) -> None:
        """Take in the plant's trace up to sample k."""
        form, model, trace = self.form, self.model, self.trace
        if model.is_plant and not self.noisy:
            trace[:] = plant[:, : form.size]
            return
        states, count, rest = model.states, len(model.problem.x), len(trace) - model.states.stop
        trace[-rest:] = plant[-rest:, : form.size]
        predicted = model.on_trace(model.advance, trace[:, k - 1 : k])[:, 0]
        trace[states, k] = [*plant[:count, k], *predicted[count:]]
        both = trace[:, [k, k]]
        both[states, 1] = predicted + self.drift
        if self._errors:
            values = model.on_trace([gap if kinds(gap) <= POINTWISE else ZERO for gap in self.gaps], both)
            self._surprises.append(np.nan_to_num(np.abs(values[:, 0] - values[:, 1]), posinf=0))
            allowed = 2 * np.max(self._surprises, axis=0)[form.graph.atom] / form.gap_scale
            # A noisy run is judged without margins, so they already are a back-off.
            self.back_off = (allowed - form.margins * self.noisy).clip(0) * ~form.equality * ~form.hard
        self._errors.append(np.nan_to_num(trace[states, k] - predicted, posinf=0, neginf=0))
        if not self.noisy:
            self.drift = self._errors[-1]
        elif len(self._errors) >= 5:
            mean, error = np.mean(self._errors, 0), np.std(self._errors, 0) / len(self._errors) ** 0.5
            self.drift = np.where(np.abs(mean) > 3 * error, mean, 0)
