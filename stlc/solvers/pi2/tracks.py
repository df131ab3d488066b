"""Tracks for guidance to follow: where each body is to be at each sample. None is refined.

They come from the discrete planner's routes. It sees a body as a point with a top speed among walls that
stand still, so further tracks come from `auto`'s path-integral search, which can swing a pendulum or pass a
lorry.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np

from stlc.planning.instance import Instance
from stlc.planning.run import Run
from stlc.solvers.auto.options import Tuning
from stlc.solvers.auto.restarts import log_uniform
from stlc.solvers.auto.routing.bodies import find_bodies
from stlc.solvers.auto.routing.chart import Terrain
from stlc.solvers.auto.routing.planner import Planner, Request
from stlc.solvers.auto.routing.tour import Variation
from stlc.solvers.auto.sampling.guides import Guides
from stlc.solvers.auto.sampling.search import Attempt, Searcher

TOUR_EFFORT = 0.02
UNION_ROADMAP = 5000  # nodes. A safe set that is a union may be in pieces, which no roadmap joins.
HOPELESS = 2  # requests in a row that give no route, after which the planner is left alone
GENERATIONS = 100  # of a path-integral search


@dataclass(frozen=True, eq=False)
class Track:
    states: np.ndarray  # [state, sample]. On a route, all but the bodies' positions stay as they start.
    bodies: Collection[int] | None = None  # those that it leads, if not all
    inputs: np.ndarray | None = None  # where the plant is known to follow it

    @classmethod
    def resting(cls, instance: Instance) -> Track:
        """Any history, and from there on no move."""
        states = instance.known[: len(instance.problem.x)].copy()
        states[:, instance.start :] = states[:, [instance.start]]
        return cls(states)

    def smoothed(self, start: int, steps: float) -> Track:
        """With its corners rounded over about so many steps, by a Gaussian filter."""
        reach = int(3 * steps) + 1
        kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) / steps) ** 2)
        padded = np.pad(self.states[:, start:], ((0, 0), (reach, reach)), "edge")
        states = self.states.copy()
        states[:, start:] = [np.convolve(row, kernel / kernel.sum(), "valid") for row in padded]
        return replace(self, states=states)


def routed(run: Run, rng: np.random.Generator, effort: float) -> Iterator[Track]:
    """The shortest route, and then others: with other tours, further from walls, or round the other side."""
    instance = run.instance
    bodies = instance.model.derived(find_bodies)
    if not (len(bodies) and instance.model.requirements.is_smooth):
        return
    tuning = Tuning(largest_roadmap=UNION_ROADMAP) if any(body.enclosures for body in bodies) else Tuning()
    planner, failures = Planner(instance, tuning, lambda: run.over), 0
    request = Request(_key(rng), TOUR_EFFORT, coordinated=True)
    while failures < HOPELESS and not run.over:
        seed = planner.seed(request) or planner.seed(replace(request, coordinated=False))
        failures = 0 if seed else failures + 1
        if seed:
            states = Track.resting(instance).states
            for body, track in seed.tracks.items():
                states[list(bodies[body].columns), instance.start :] = track[instance.start :].T
            yield Track(states, tuple(seed.tracks))
        if planner.space.effort > effort:
            return
        is_noisy, is_wary, is_rough, is_apart = (rng.random(4) < 0.5).tolist()
        variation = Variation(log_uniform(rng, 0.03, 0.4) * is_noisy, rng.random(), rng.uniform(0.6, 1))
        terrain = Terrain(
            log_uniform(rng, 0.3, 5) * is_wary, log_uniform(rng, 0.05, 0.6) * is_rough, _key(rng)
        )
        request = Request(_key(rng), TOUR_EFFORT, variation, terrain, is_apart)


def sampled(run: Run, rng: np.random.Generator, effort: float) -> Iterator[Track]:
    """Each from a search with settings drawn at random."""
    instance = run.instance
    searcher = Searcher(instance)
    guides = Guides(instance, searcher.integrator.stepper)
    generations = int(np.clip(effort / (4 * 64 * searcher.rollout_effort()), 4, GENERATIONS))
    while True:
        guide, knots = guides[int(rng.integers(len(guides)))], int(log_uniform(rng, 5, 28))
        weight = log_uniform(rng, 0.03, 3) / instance.scales.cost
        attempt = Attempt(guide, _key(rng), knots, generations, spread=0.7, cost_weight=weight)
        found = searcher.search(replace(attempt, between=instance.between_samples and rng.random() < 0.3))
        run.results.rollouts += found.rollouts
        trace = np.nan_to_num(instance.trace_of(found.path))
        yield Track(trace[: len(run.problem.x)], inputs=trace[instance.model.input_columns])
        effort -= found.effort
        if effort <= 0 or run.over:
            return


def _key(rng: np.random.Generator) -> int:
    return int(rng.integers(2**52))
