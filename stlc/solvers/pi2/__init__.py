"""PI², G-PI² and AG-PI² (Varnai, 2019, algorithms 1 and 3): policy improvement with path integrals.

The policy is a guidance law plus a feedforward, which is the running sum of its parameters θ. Each iteration:

1. AG-PI² only: move the funnels towards the mean rollout's robustness.
2. Draw samples of θ from a normal distribution, and roll each one out.
3. Score each by J = cost + λ × shortfall³, and weigh it by exp(-J / η).
4. Take the samples' weighted mean and covariance for the next distribution.

predicates   which predicates guidance can push on
crowds       many obstacles, as the nearest few
guidance     the feedback laws
funnels      their bounds over time, and adaptation
scores       what is measured of a rollout
objective    J and the weights
rollouts     the policy as kernels
population   steps 2 and 4 in machine code, on several threads
learner      the policy's state, and the steps that change it
loop         the four steps in turn
means        the best of the iterations
tuning       the settings and scales that a mission leaves out

Where a mission gives no funnels:

tracks       where its bodies are to be, from the discrete planner
tubes        a funnel around each body's track
following    the funnels and gains for a track
splines      the loop on a few knots
starts       a race between tracks
"""

from dataclasses import replace
from typing import Any

import numpy as np

from stlc.planning.run import Run
from stlc.solvers.pi2.following import Follower
from stlc.solvers.pi2.funnels import GivenFunnels
from stlc.solvers.pi2.learner import Exploration, Learner
from stlc.solvers.pi2.loop import iterations
from stlc.solvers.pi2.means import BestMeans
from stlc.solvers.pi2.rollouts import rollouts_for
from stlc.solvers.pi2.starts import Race
from stlc.solvers.pi2.tracks import Track
from stlc.solvers.pi2.tuning import in_clause_sizes, in_measured_units, pilot, prepare, with_defaults


def solve(run: Run) -> None:
    stated = run.problem.settings
    settings: Any = with_defaults(stated, run.problem.steps)
    exploration = Exploration(settings.samples, settings.covariance, settings.min_covariance)
    with Learner(run, rollouts_for(run.instance, run.options.guide), exploration) as learner:
        objective = prepare(learner, settings)
        given = GivenFunnels(run.instance, learner.rollouts.predicates, learner.margins)
        is_derived, warm = _lacks_guidance(learner, given), _warm_track(run)
        if is_derived or not stated.penalty:
            pilot_scores, pilot_states = pilot(learner)
        if not stated.penalty:
            objective = in_measured_units(objective, pilot_scores)
            objective = in_clause_sizes(objective, run.instance) if is_derived else objective
        means, finished = BestMeans(learner, objective, final_penalty=settings.penalty[1]), False
        try:
            if is_derived:
                run.report("deriving funnels")
                race = Race(learner, Follower(learner, given, pilot_states), means, settings)
                spread = race.run(warm or (Track.resting(run.instance) if given.complete else None))
                settings = _going_on(learner, settings, spread)
            elif warm and warm.inputs is not None:
                learner.match(warm.states, warm.inputs)
            run.report("learning")
            for mean in iterations(learner, lambda: means.objective, settings, cosine=bool(stated.penalty)):
                means.see(mean)
            finished = not run.over
        finally:
            means.hand_in(finished)


def _lacks_guidance(learner: Learner, given: GivenFunnels) -> bool:
    """Whether the mission leaves out a funnel, or the scale of the predicates' rates."""
    run, predicates = learner.run, learner.rollouts.predicates
    needs_rates = run.problem.settings.regularization is None or any(each.looks for each in predicates)
    return bool(predicates) and (not given.complete or (needs_rates and not run.options.guide))


def _warm_track(run: Run) -> Track | None:
    if run.options.warm is None:
        return None
    plan = run.confirm(run.options.warm.inputs)
    return Track(np.nan_to_num(plan.states.T), inputs=plan.inputs.T)


def _going_on(learner: Learner, settings: Any, spread: float) -> Any:
    """After the race, keep its last spread and penalty, unless the mission gives its own."""
    stated, steps = learner.run.problem.settings, learner.run.problem.steps
    covariance = stated.covariance or min(spread**2 / steps, settings.covariance)
    learner.restart(covariance, floor=settings.min_covariance * covariance / settings.covariance)
    return replace(settings, penalty=stated.penalty or (settings.penalty[1], settings.penalty[1]))
