"""A path that the plant follows, close to a seed's tracks and within the limits that are not about position.

It minimises the distance from the tracks plus the effort. On nonlinear dynamics it does so in a window
that slides along the route, as a predictive controller would, so that each start is near its answer.
"""

from dataclasses import replace

import numpy as np

from stlc.solvers.auto.ilqr.active_set import Overrides, Rigour
from stlc.solvers.auto.ilqr.descent import Anchor
from stlc.solvers.auto.ilqr.refine import Refiner, Start
from stlc.solvers.auto.routing.bodies import find_bodies
from stlc.solvers.auto.routing.route import Seed

SHORTEST_WINDOW, MOST_WINDOWS = 30, 20  # steps; windows end to end in a horizon
EXACT = 1e-5  # of a step's reach: the slack of a body whose inputs are its velocity
TIGHT = 0.1  # the slack where a path is only to be retimed
MOST_LAG, SLOWINGS = 2.0, 3  # steps behind a track, from which a leg is slowed; how often
OTHER_STATES = 0.03  # the weight that keeps them near the start, against an input's


class Tracker:
    """`slack` is how far a body may stray from its track, in steps' reach, to save an input of one size."""

    def __init__(self, refiner: Refiner, slack: float) -> None:
        self._refiner, self._instance, self._slack = refiner, refiner.instance, slack
        self._model, self._samples = refiner.instance.model, refiner.instance.mesh.first
        self._bodies = self._model.derived(find_bodies)
        self._is_linear = bool(refiner.integrator.dynamics.linear.all()) and not self._instance.plant

    def track(self, seed: Seed) -> np.ndarray:
        start, steps, anchor = (
            self._instance.start,
            self._instance.problem.steps,
            self._anchor(seed, self._slack),
        )
        if all(map(self._is_exact, seed.tracks)):
            return self._refiner.track_freely(self._resting(), anchor)
        if self._is_linear:
            return self._within_limits(self._resting(), anchor, start, steps)

        run_up = int(max(speed.run_up for speed in seed.route.speeds))
        length = max(SHORTEST_WINDOW, 3 * run_up // 2, (steps - start) // MOST_WINDOWS)
        path, states, samples = self._resting(), slice(self._model.state_count), np.arange(steps + 1)[:, None]
        for first in range(start, steps, length // 2):
            last = min(first + length, steps)
            weights = anchor.weights * ((first <= samples) & (samples <= last))
            path = self._within_limits(path, Anchor(anchor.targets, weights), first, last)
            if last == steps or self._refiner.stopped():
                break
            path[self._samples[last] :, states] = path[self._samples[last], states]
        return path

    def retrace(self, seed: Seed, guess: np.ndarray) -> np.ndarray:
        """From a path on the tracks. It would rather break a limit than cut a corner, and so a wall."""
        if all(map(self._is_exact, seed.tracks)):
            return self.track(seed)
        start, steps, anchor = self._instance.start, self._instance.problem.steps, self._anchor(seed, TIGHT)
        path = self._within_limits(guess, anchor, start, steps, rounds=1)
        return path if path is not guess and self._lags(seed, path).max() < MOST_LAG else self.track(seed)

    def with_enough_time(self, seed: Seed, is_timed: bool) -> tuple[Seed, np.ndarray]:
        """The seed, with more time for each leg on which its body falls behind, and a path that tracks it."""
        path, route = self.track(seed), seed.route
        for _ in range(0 if seed.is_coordinated else SLOWINGS):
            lags = self._lags(seed, path)
            if lags.max() < MOST_LAG or self._refiner.stopped():
                break
            durations = seed.times - route.departures(seed.times)
            more = np.minimum(1.5 * lags + 0.1 * durations, durations + 2) * (lags >= MOST_LAG)
            times = route.with_durations(durations + np.ceil(more), is_timed)
            if np.array_equal(times, seed.times):
                break
            seed = replace(seed, times=times, tracks=route.tracks(times))
            path = self.track(seed)
        return seed, path

    def _lags(self, seed: Seed, path: np.ndarray) -> np.ndarray:
        """For each leg, the furthest that the path is from the track, in steps at full speed."""
        route, lags = seed.route, np.zeros(len(seed.times))
        for body, track in seed.tracks.items():
            offsets = path[np.ix_(self._samples, self._bodies[body].columns)] - track
            steps = np.nan_to_num(route.speeds[body].steps(offsets), nan=route.horizon)
            for stop in route.stops_of(body):
                lags[stop] = steps[route.departures(seed.times)[stop] : seed.times[stop] + 1].max()
        return lags

    def _is_exact(self, body: int) -> bool:
        return self._is_linear and self._bodies[body].is_direct

    def _resting(self) -> np.ndarray:
        """The present state at every later node, with the inputs that hold the start still."""
        instance, model = self._instance, self._model
        path, now = instance.known_path.copy(), self._samples[instance.start]
        path[now:, : model.state_count] = path[now, : model.state_count]
        path[now:, model.input_columns] = instance.scales.trim[model.input_columns]
        return path

    def effort(self) -> Anchor:
        """The squares of the inputs, at a typical cost for an input of one size."""
        scales, inputs = self._instance.scales, self._model.input_columns
        weights = np.zeros(len(scales.sizes))
        weights[inputs] = self._typical_cost / scales.sizes[inputs] ** 2
        return Anchor(np.tile(scales.trim, (len(self._samples), 1)), weights)

    @property
    def _typical_cost(self) -> float:
        """Of one step."""
        return self._instance.scales.cost / self._instance.problem.steps

    def _anchor(self, seed: Seed, slack: float) -> Anchor:
        anchor, states = self.effort(), slice(len(self._instance.problem.initial))
        anchor.weights[states] = OTHER_STATES * self._typical_cost / self._instance.scales.sizes[states] ** 2
        for body, track in seed.tracks.items():
            columns = list(self._bodies[body].columns)
            room = (EXACT if self._is_exact(body) else slack) * seed.route.speeds[body].reach
            anchor.targets[:, columns], anchor.weights[columns] = track, self._typical_cost / room**2
        return anchor

    def _within_limits(
        self, path: np.ndarray, anchor: Anchor, first: int, last: int, rounds: int = 3
    ) -> np.ndarray:
        refiner, overrides = self._refiner, Overrides(dropped=self._bodies.is_positional)
        start = Start(
            path,
            refiner.selector.nothing,
            Rigour(),
            overrides,
            detached=True,
            anchor=anchor,
            cost_weight=0.0,
            steps=(first, last),
        )
        found = refiner.refine(start, replace(refiner.tuning.tracking, rounds=rounds))
        return found.path if found else path
