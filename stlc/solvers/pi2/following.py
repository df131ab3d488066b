"""The guidance for a track: a tube for each body, and funnels for the mission's own predicates."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from stlc.ir.expr import evaluate, variables
from stlc.solvers.pi2.funnels import GivenFunnels
from stlc.solvers.pi2.guidance import TURNING
from stlc.solvers.pi2.learner import Learner
from stlc.solvers.pi2.predicates import LOOK
from stlc.solvers.pi2.tracks import Track
from stlc.solvers.pi2.tuning import typical_rates

ALIKE = 1e3  # a body's axes whose sizes differ by less are taken to have one unit


@dataclass(frozen=True)
class Manner:
    """How a track is followed."""

    softness: float  # from 0, the quickest response that the step allows, to 1, a third of the horizon
    has_tubes: bool = True
    funnels: Literal["none", "kept", "all"] = "kept"  # "kept" are those that hold all along the track
    slack: float = 0.0  # the share of its width by which a funnel is lowered, to push softly at the margin

    @classmethod
    def draw(cls, rng: np.random.Generator, stiffest: float, softest: float, has_tubes: bool) -> Manner:
        softness, slack, choice = rng.uniform(stiffest, softest), rng.random(), rng.random()
        if choice < 0.15 or not has_tubes:
            return cls(softness, False, "all", slack)
        return cls(softness, True, "none" if choice < 0.6 else "kept" if choice < 0.78 else "all", slack)


class Follower:
    """`pilot` has the states of some unguided rollouts: [state, sample, rollout]."""

    def __init__(self, learner: Learner, given: GivenFunnels, pilot: np.ndarray) -> None:
        self._learner, self._given, self._problem = learner, given, learner.run.problem
        self._rest = learner.feedforward.copy()
        rollouts, sizes = learner.rollouts, learner.run.instance.scales.sizes
        for tube in rollouts.tubes:
            lengths = sizes[tube.columns]
            is_alike = lengths.max() < ALIKE * lengths.min()
            learner.set(dict(zip(tube.units, np.full(len(lengths), lengths.max()) if is_alike else lengths)))
        learner.track_by(pilot[..., 0], lead=0)
        predicates = [*rollouts.predicates, *(tube.predicate for tube in rollouts.tubes)]
        self._horizon = self._problem.steps * self._problem.dt
        self._usual_look = math.sqrt(self._problem.dt * self._horizon)  # at which `_rates` are measured
        self._rates = typical_rates(learner, predicates, pilot, self._usual_look)
        self._looks = np.array([predicate.looks for predicate in predicates])

    def follow(self, track: Track, manner: Manner) -> None:
        """Give the learner the policy for it."""
        learner, count = self._learner, len(self._learner.rollouts.predicates)
        quickest = max(2 * self._problem.dt, self._horizon / 100)
        response = quickest * max(self._horizon / 3 / quickest, 1.3) ** manner.softness
        rates = self._rates * (response / self._usual_look) ** self._looks
        # What has a higher relative degree is read `response` ahead, and is well damped at twice the gain.
        widths = rates * response / np.maximum(2 * self._looks, 1)
        learner.set({LOOK: response, TURNING: response, **dict(zip(variables("rate", count), rates))})
        for tube, rate, width in zip(learner.rollouts.tubes, rates[count:], widths[count:]):
            is_led = manner.has_tubes and (track.bodies is None or tube.body in track.bodies)
            learner.set({tube.rate: rate, tube.steepness: is_led / width})
        learner.track_by(track.states, lead=response)
        learner.watch_nearest(track.states)
        self._set_funnels(
            track, manner, widths[:count, None], deepest=10 * self._horizon * rates[:count, None]
        )
        learner.feedforward[:] = self._rest
        if track.inputs is not None and not learner.rollouts.network:
            learner.match(track.states, track.inputs)

    def _set_funnels(self, track: Track, manner: Manner, widths: np.ndarray, deepest: np.ndarray) -> None:
        """A predicate's lower bound is its robustness along the track, up to its margin."""
        learner = self._learner
        leaves = learner.leaves_at(track.states, slice(self._problem.steps + 1))
        values = evaluate([each.value for each in learner.rollouts.predicates], leaves)
        heights = np.nan_to_num(np.array(np.broadcast_arrays(*values, track.states[0]))[:-1])
        depths = np.clip(learner.margins - heights, 0, deepest)
        is_kept = (depths < widths).all(axis=1, keepdims=True)
        depths = np.where(is_kept, 0, depths)
        is_pushed = {"none": False, "kept": is_kept, "all": True}[manner.funnels]
        tops = learner.margins - np.where(is_pushed, widths * manner.slack, deepest)
        learner.guide_by(
            self._given.filled(tops, depths, widths + depths, give=np.where(is_kept, 0, deepest))
        )
