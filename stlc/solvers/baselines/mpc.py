"""`mpc`: at each sample, plan the rest of the mission on the model, and apply the first input to the plant.

The horizon shrinks, and the whole past stays in the formula (Raman et al., 2014). A step that is
infeasible takes the least violation (Sadraddini and Belta, 2015).
"""

from collections import deque
from contextlib import suppress
from dataclasses import replace

import numpy as np

from stlc.control.closed_loop import drive, trial
from stlc.ir.expr import ZERO
from stlc.planning.plan import Plan
from stlc.planning.run import Run
from stlc.solvers.baselines.instants import POINTWISE
from stlc.solvers.baselines.ipopt import Interrupted, casadi_session
from stlc.solvers.baselines.nlp import multistart
from stlc.solvers.baselines.nominal import Nominal
from stlc.solvers.baselines.refinement import NEAR, WitnessSolver

RESTARTS = 8  # of the search at the first sample
RECENT = 20  # samples whose prediction errors set the back-off
FEWEST_ERRORS = 5  # from which a drift is told apart from noise


def solve(run: Run) -> None:
    with casadi_session(run):
        controller = ShrinkingHorizon(run)
        closed_loop = run.offer(controller.loop().inputs)
        # Replanning is not mended, so it may slip between samples. With no surprise, the first plan stands.
        if controller.nominal.is_plant and not closed_loop.confirmed:
            run.offer(controller.opening.plan.inputs)
        run.results.statistics |= controller.statistics
        if controller.solves < (steps := run.problem.steps - run.instance.start - 1):
            note = f"it replanned at only {controller.solves} of {steps} samples, following its plan between"
            run.results.notes.append(note)


def trials(run: Run, runs: int) -> tuple[list[bool], float | None]:
    """Whether each of a simulation's noisy runs succeeds, as far as time allows, and the time of a step."""
    outcomes: list[bool] = []
    with casadi_session(run):
        controller = ShrinkingHorizon(run)
        while len(outcomes) < runs:
            plan = controller.loop(len(outcomes))
            if run.over:
                break
            outcomes.append(plan.holds)
        return outcomes, controller.statistics["step_seconds"]
    return outcomes, None


class ShrinkingHorizon:
    """Plans once from the start, and then closes the loop as often as it is asked to."""

    def __init__(self, run: Run) -> None:
        self._run, self.nominal = run, Nominal(run)
        self._solver = WitnessSolver(self.nominal)
        limit, found = run.options.time_limit, []
        with suppress(Interrupted):
            for candidate in multistart(self._solver, RESTARTS if run.options.warm is None else 1):
                found.append(candidate)
                hurried = run.options.first or (limit is not None and run.clock.seconds > limit / 3)
                if hurried and candidate.plan.confirmed:
                    break
        if not found:
            raise Interrupted
        self.opening = min(found, key=lambda candidate: candidate.plan.rank)
        self.solves, self._fallbacks, self._seconds = 0, 0, 0.0

    @property
    def statistics(self) -> dict[str, float | None]:
        step = self._seconds / self.solves if self.solves else None
        return {"step_seconds": step, "replans": self.solves, "least_violation_steps": self._fallbacks}

    def loop(self, number: int | None = None) -> Plan:
        """A simulation's run of that number. With none, it has no noise and replans as time allows."""
        run, form, opening = self._run, self._solver.form, self.opening.refined
        plan, expected, planned_at = opening, form.unpack(opening.z), run.instance.start
        observer = _Observer(self._solver, noisy=number is not None)

        def control(k: int, trace: np.ndarray) -> np.ndarray:
            nonlocal plan, expected, planned_at
            if k == run.instance.start or run.over:
                return expected[form.inputs, k]
            began = run.clock.seconds
            observer.see(trace, k)
            if number is None and not self._can_afford(form.size - k, k - planned_at):
                return expected[form.inputs, k]
            run.report(f"sample {k} of {form.size - 1}")
            floors = opening.asked.floors + observer.back_off
            drift = opening.asked.drift + observer.drift
            asked = replace(opening.asked, floors=floors, drift=drift)
            try:
                found = self._solver.solve(plan.z, asked, past=(observer.trace, k), warm=plan)
            except Interrupted:
                return expected[form.inputs, k]
            if np.isfinite(found.merit) and not run.over:
                plan, expected, planned_at = found, form.unpack(found.z), k
                self.solves += 1
                self._seconds += run.clock.seconds - began
                self._fallbacks += int(found.violation > NEAR)
            return expected[form.inputs, k]

        if number is None:
            return run.at_samples(drive(run.instance, control))
        return trial(run.instance, control, run.options.seed, number)

    def _can_afford(self, samples_left: int, period: int) -> bool:
        """Whether the time that is left allows a replanning every `period` samples."""
        limit = self._run.options.time_limit
        if limit is None or not self.solves:
            return True
        affordable = 0.9 * (limit - self._run.clock.seconds) * self.solves / self._seconds
        return period * affordable >= samples_left


class _Observer:
    """Learns from one-step prediction errors: a `drift` to plan with, and a `back_off` for the rest.

    Its `trace` is the loop so far with the model's rows, since a plant may have other memories.
    """

    def __init__(self, solver: WitnessSolver, noisy: bool) -> None:
        self._form = form = solver.form
        self._noisy, self._is_exact = noisy, solver.nominal.is_plant and not noisy
        atoms = zip(form.graph.atoms, form.constraints.atom_margins)
        self._gaps = [form.gap(atom, margin) if atom.kinds <= POINTWISE else ZERO for atom, margin in atoms]
        self.trace = form.instance.known.copy()
        self.drift = np.zeros(form.states.stop)
        self.back_off = np.zeros(form.graph.leaf_count)
        self._errors: list[np.ndarray] = []
        self._surprises: deque[np.ndarray] = deque(maxlen=RECENT)

    def see(self, plant: np.ndarray, k: int) -> None:
        """Take in the plant's trace up to sample k."""
        form, trace = self._form, self.trace
        if self._is_exact:
            trace[:] = plant
            return
        count, others = len(form.problem.x), len(trace) - form.states.stop
        trace[-others:] = plant[-others:]
        predicted = form.shooting.true_step(trace, k - 1)
        trace[form.states, k] = [*plant[:count, k], *predicted[count:]]
        if self._errors:
            self._update_back_off(predicted + self.drift, k)
        self._errors.append(np.nan_to_num(trace[form.states, k] - predicted, posinf=0, neginf=0))
        if not self._noisy:
            self.drift = self._errors[-1]
        elif len(self._errors) >= FEWEST_ERRORS:
            mean = np.mean(self._errors, axis=0)
            standard_error = np.std(self._errors, axis=0) / len(self._errors) ** 0.5
            self.drift = np.where(np.abs(mean) > 3 * standard_error, mean, 0)

    def _update_back_off(self, expected: np.ndarray, k: int) -> None:
        """Twice the most that each comparison has lately been off its prediction."""
        form = self._form
        both = self.trace[:, [k, k]]
        both[form.states, 1] = expected
        seen, foreseen = form.on_trace(self._gaps, both).T
        self._surprises.append(np.nan_to_num(np.abs(seen - foreseen), posinf=0))
        allowed = 2 * np.max(self._surprises, axis=0)[form.graph.atom] / form.gap_scale
        if self._noisy:  # such a run is judged without margins, so they already are a back-off
            allowed -= form.margins
        self.back_off = np.where(form.constraints.equality | form.hard, 0, allowed.clip(0))
