"""Relax and round: solve as if each input could lie between its settings, and search from that plan."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from stlc.planning.instance import Instance
from stlc.planning.plan import Plan
from stlc.planning.run import Run
from stlc.solvers.auto.options import Tuning
from stlc.solvers.auto.settings.annealing import Annealer
from stlc.solvers.auto.settings.finding import Settings
from stlc.solvers.auto.settings.rounding import schedules
from stlc.solvers.auto.settings.switches import Fitted, Switcher

ITERATIONS, LEAST_ITERATIONS = 8, 500  # of a first cooling: for each step of each input, and besides
RELAXING = 1.5  # the most effort for the relaxed mission
ANNEALING = 5.0  # likewise for all coolings
SWITCHING = 3.0  # and for refinement
REFINED = 4  # chains whose best schedules are refined after a cooling
GAIN = 2e-3  # the share of the cost that counts as a gain
IDLE_ROUNDS = 2  # with no gain, after which a search ends. With no plan yet, it takes twice as many.


def relax_and_round(run: Run, settings: Settings, tuning: Tuning, solve: Callable[[Run], None]) -> None:
    relaxed = _relaxed_inputs(run, settings.relaxed, tuning, solve)
    starts = [run.results.best.inputs[:-1]] if run.results.best and run.results.best.finite else []
    for schedule in schedules(relaxed[:, settings.places], settings.values):
        starts.append(relaxed.copy())
        starts[-1][:, settings.places] = schedule
    run.report("switching")
    search = _Search(run, settings, tuning)
    can_refine = run.instance.model.requirements.is_smooth and not settings.are_all
    if len(settings.places) == len(run.problem.u) or not can_refine:
        starts = search.anneal(starts)
    if can_refine:
        search.anneal_and_refine(starts, Switcher(run, settings, tuning))


def _relaxed_inputs(run: Run, relaxed: Instance, tuning: Tuning, solve: Callable[[Run], None]) -> np.ndarray:
    """Rounding will spoil its last digits, so the search is short, and takes a third of the time at most."""
    run.report("relaxing")
    other = run.briefly(relaxed)
    other.soft_limit = other.give_up_at = (other.give_up_at + 2 * run.clock.seconds) / 3
    brief = replace(tuning, most_effort=min(RELAXING, tuning.most_effort), least_effort=0.1, patience=0.2)
    other.options = replace(other.options, tuning=brief)
    solve(other)
    run.results.rollouts += other.results.rollouts
    return np.nan_to_num((other.results.best or other.offer_rest()).inputs[:-1])


def _has_gained(before: Plan | None, after: Plan | None) -> bool:
    if not (before and before.confirmed and after):
        return after is not before
    return after.objective < before.objective - GAIN * abs(before.objective)


class _Search:
    def __init__(self, run: Run, settings: Settings, tuning: Tuning) -> None:
        self._annealing = min(ANNEALING, tuning.most_effort)
        self._switching = min(SWITCHING, tuning.most_effort)
        self._run, self._annealer = run, Annealer(settings)
        self._rng = np.random.default_rng(run.options.seed)
        self._offered: set[bytes] = set()
        decisions = len(settings.places) * (run.problem.steps - run.instance.start)
        affordable = int(self._annealing / 4 / self._annealer.iteration_effort)
        self._iterations = min(ITERATIONS * decisions + LEAST_ITERATIONS, affordable)

    def anneal(self, starts: list[np.ndarray]) -> list[np.ndarray]:
        """Each cooling is twice as slow as the last. Returns the starts, after the best that it has found."""
        run, iterations, idle = self._run, self._iterations, 0
        left = self._annealing / self._annealer.iteration_effort
        while not run.over and iterations <= left and idle < IDLE_ROUNDS * (1 if run.has_plan else 2):
            before = run.results.best
            found = self._cooled(starts, iterations)
            run.offer(found[0])
            idle = 0 if _has_gained(before, run.results.best) else idle + 1
            starts, left, iterations = [*found, *starts], left - iterations, 2 * iterations + 1
        return starts

    def anneal_and_refine(self, starts: list[np.ndarray], switcher: Switcher) -> None:
        """Annealing mends the logic, and refinement the other inputs. Each round climbs anew."""
        run, refiner, idle = self._run, switcher.refiner, 0
        best: Fitted | None = None
        while not run.over and refiner.effort < self._switching and idle < IDLE_ROUNDS:
            tried = [*self._cooled(starts, self._iterations), *starts]
            fitted = [found for inputs in tried if not run.over and (found := switcher.fit(inputs))]
            if not fitted:
                break
            found = min(fitted, key=lambda each: each.rank)
            switcher.offer(found)
            found = switcher.improve(found, self._rng, self._switching - refiner.effort)
            if best is None or found.rank < best.rank:
                best, idle = found, 0
                starts = [switcher.inputs_of(best), *starts]
            else:
                idle += 1
        if best and not run.over:
            switcher.offer(best, polished=True)

    def _cooled(self, starts: list[np.ndarray], iterations: int) -> list[np.ndarray]:
        """The best inputs of one cooling. What looks better on the way is offered at once."""
        run, annealer = self._run, self._annealer
        for _ in annealer.stages(starts, iterations, self._rng):
            for chain, cost in annealer.satisfied():
                best = run.results.best
                if run.over or (best and best.confirmed and cost >= best.objective):
                    break
                self._offer_once(annealer.inputs_of(chain))
            if run.over:
                break
        run.results.rollouts += iterations * len(annealer.ranking)
        return [annealer.inputs_of(chain) for chain in annealer.ranking[:REFINED]]

    def _offer_once(self, inputs: np.ndarray) -> None:
        if inputs.tobytes() not in self._offered:
            self._offered.add(inputs.tobytes())
            self._run.offer(inputs)
