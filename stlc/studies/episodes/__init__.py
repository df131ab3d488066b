"""Learning on a system that can only be run from its start, such as a test rig: `solve(episodes=…)`.

Plan on the model, play the plan's policy on the real system, correct the model by what happened, and plan
again. The result is the best real episode, with the policy that played it.

playing      one episode
correction   the model, fitted to the episodes
room         how far inside the tasks and limits to plan
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from stlc import compiler
from stlc.control.policy import Policy
from stlc.control.tracking import Firmness, policy_for, tracking_law
from stlc.errors import StlcError
from stlc.ir.forecast import Forecast
from stlc.ir.problem import Problem
from stlc.planning.instance import Instance
from stlc.planning.model import Model
from stlc.planning.plan import Plan
from stlc.planning.run import Clock, Options, Results, Run, Warm
from stlc.solution import Solution
from stlc.solvers.auto.options import Tuning
from stlc.studies.episodes.correction import Corrector
from stlc.studies.episodes.playing import Episode, Play, played
from stlc.studies.episodes.room import Room

GAIN = 0.01  # of the cost: what a new plan must promise, to be worth an episode once one has succeeded
MOST_AFTER_SUCCESS = 5  # episodes
SHARES = (0.3, 0.08)  # of the room, where a plan with all of it is not found
SOFT, STIFF = Firmness(stiffness=5), Firmness(stiffness=60, doubt=0.5)
FIRMNESSES = (*[Firmness()] * 4, STIFF, STIFF, SOFT, SOFT)  # by the failures so far; then round again
REPLANNING = Tuning(most_effort=0.6)


@dataclass(frozen=True)
class _Attempt:
    """A plan on the corrected model."""

    plan: Plan
    policy: Policy
    results: Results


def learn(
    instance: Instance, play: Play, budget: int, options: Options, clock: Clock, earlier: Solution | None
) -> Solution:
    """`earlier` is a solution to go on from, with any episodes that it holds."""
    if instance.problem.plant:  # the real system takes its place
        problem = replace(instance.problem, plant=None)
        instance = Instance(Model(problem), problem, instance.forecast)
    stored = earlier.episodes if earlier else {}
    known = [Episode(*pair) for pair in zip(stored["states"], stored["inputs"])] if stored else []
    learning = _Learning(Run(instance, options, clock), known)
    run = learning.run
    try:
        with run.interruptible():
            learning.go_on(play, budget)
    except Exception as error:
        if run.results.best is None:
            raise
        run.interrupt()
        note = f"episode {learning.count + 1} ended in {type(error).__name__}: {error}"
        run.results.notes.append(note)
        warnings.warn(f"{note}; pass this solution as `warm` to go on", stacklevel=3)
    return learning.solution()


class _Learning:
    def __init__(self, run: Run, episodes: Sequence[Episode]) -> None:
        self.run, self._episodes = run, list(episodes)
        self.count = 0  # of the episodes that this run has played
        self._corrector, self._room = Corrector(run.instance), Room(run.instance)
        self._models: dict[object, Model] = {}
        self._warm = run.options.warm
        self._best: _Attempt | None = None
        self._failures = 0

    def go_on(self, play: Play, budget: int) -> None:
        run, results = self.run, self.run.results
        while self.count < budget and not (self.count and run.over):
            with np.errstate(all="ignore"):  # an episode may have diverged
                attempt = self._attempt()
            best = results.best
            if best and (run.over or (best.confirmed and not _promises(attempt.plan, best))):
                return
            run.report(f"episode {self.count + 1}")
            episode = played(play, attempt.policy, run.problem.steps)
            with np.errstate(all="ignore"):
                real = self._take(attempt, episode)
            if real.confirmed and not (best and best.confirmed):
                budget = min(budget, self.count + MOST_AFTER_SUCCESS)

    def _take(self, attempt: _Attempt, episode: Episode) -> Plan:
        run, results = self.run, self.run.results
        self._episodes.append(episode)
        self.count += 1
        real = replace(run.at_samples(episode.trace(run.instance)), reliable=not attempt.results.unreliable)
        self._failures += not real.confirmed
        if len(self._episodes) > 1:  # the first one's loss is the model's error, which is about to be mended
            self._room.learn(attempt.plan, real)
        if results.best is None or real.rank < results.best.rank:
            self._best = attempt
            run.keep(real)
        else:
            run.record(real.cost, real.robustness)
        return real

    def _attempt(self) -> _Attempt:
        run, nominal = self.run, self.run.instance
        problem, forecast = (
            self._corrector.fit(self._episodes) if self._episodes else (run.problem, nominal.forecast)
        )
        planned = self._with_most_room(problem, forecast)
        plan = planned.results.best
        assert plan
        if not plan.finite and not self._episodes:
            raise StlcError(
                "found no plan on the model whose states stay finite, so there is nothing to play"
            )
        self._warm = Warm(np.nan_to_num(plan.states), np.nan_to_num(plan.inputs))
        firmness = FIRMNESSES[self._failures % len(FIRMNESSES)]
        law = tracking_law(planned.instance, np.nan_to_num(plan.trace), firmness)
        if (
            planned.instance.is_random and problem.settings.method == "auto"
        ):  # whose success rate was measured
            law = planned.results.law or tracking_law(planned.instance, np.nan_to_num(plan.trace))
        as_nominal = replace(plan, trace=Episode(plan.states, plan.inputs).trace(nominal))
        return _Attempt(plan, policy_for(nominal, as_nominal, law), planned.results)

    def _with_most_room(self, problem: Problem, forecast: Forecast | None) -> Run:
        """Where all of it does not fit, with less in what seems to be to blame."""

        def planned(share: np.ndarray | float) -> tuple[Run, bool]:
            found = self._planned(self._room.around(problem, share), forecast)
            return found, bool(found.results.best and found.results.best.confirmed)

        roomy, is_found = planned(1.0)
        if is_found or self.run.over or not roomy.results.best:
            return roomy
        bare, is_found = planned(0.0)
        blamed = self._room.to_blame(roomy.results.best)
        for share in SHARES if is_found else ():
            between, is_found = planned(np.where(blamed, share, 3 * share))
            if is_found:
                return between
        return bare

    def _planned(self, problem: Problem, forecast: Forecast | None) -> Run:
        run, structure = self.run, (problem.dynamics, len(problem.param_values))
        if structure not in self._models:
            self._models[structure] = Model(problem)
        tuning = REPLANNING if self._warm else None
        options = replace(run.options, first=False, explain=False, warm=self._warm, tuning=tuning)
        planned = compiler.solve(Instance(self._models[structure], problem, forecast), options, run.clock)
        run.results.rollouts += planned.results.rollouts
        if planned.results.interrupted:
            raise KeyboardInterrupt
        return planned

    def solution(self) -> Solution:
        results, best = self.run.results, self._best
        assert best
        results.statistics |= {"checked": "samples", "episodes": self.count}
        if "success_rate" in best.results.statistics:
            results.statistics["success_rate"] = best.results.statistics["success_rate"]
        results.unreliable = best.results.unreliable
        states, inputs = map(np.array, zip(*self._episodes))
        episodes = {"states": states, "inputs": inputs}
        return replace(Solution.of(self.run), _make_policy=best.policy.copy, episodes=episodes)


def _promises(plan: Plan, best: Plan) -> bool:
    return plan.confirmed and plan.objective < best.objective - GAIN * abs(best.objective)
