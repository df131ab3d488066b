"""Refinement along a route: it starts with the route's witnesses, and never steps through a wall."""

from dataclasses import dataclass, replace

import numpy as np

from stlc.solvers.auto.following.tracking import Tracker
from stlc.solvers.auto.ilqr.active_set import Overrides, Rigour
from stlc.solvers.auto.ilqr.refine import Optimum, Refiner, Start
from stlc.solvers.auto.options import Schedule
from stlc.solvers.auto.routing.bodies import find_bodies
from stlc.solvers.auto.routing.route import START, Seed

SHARP = 0.9  # the cosine of a turn, under which it is a corner


@dataclass(frozen=True, eq=False)
class Followed:
    optimum: Optimum
    seed: Seed  # with the times at which the optimum makes its stops
    prices: np.ndarray  # by stop: what the cost would fall by for each step more on the leg to it

    @property
    def durations(self) -> np.ndarray:
        """Of the legs."""
        return self.seed.times - self.seed.route.departures(self.seed.times)


class Follower:
    """If `alone`, the clauses that set one body against another are left out."""

    def __init__(self, refiner: Refiner, rigour: Rigour, slack: float, alone: bool = False) -> None:
        self.refiner, self._instance, self._model = refiner, refiner.instance, refiner.instance.model
        self.tracker, self.bodies = Tracker(refiner, slack), self._model.derived(find_bodies)
        self._rigour = replace(rigour, between=self._instance.between_samples)
        self._dropped = self.bodies.is_mutual if alone else None
        self._samples = self._instance.mesh.first
        # Where only time costs, effort stands in, so that the path is smooth and shows its slack.
        is_idle = self._model.requirements.arrivals and not self._model.requirements.running
        self._stand_in = self.tracker.effort() if is_idle else None

    def refine(self, seed: Seed, path: np.ndarray, schedule: Schedule) -> Followed | None:
        """From a path that tracks the seed."""
        ideal = self._on_track(seed, path)
        choice, overrides = (
            self.refiner.choose(ideal, self._arrivals(seed)),
            Overrides(ideal, None, self._dropped),
        )
        return self._run(seed, Start(path, choice, self._rigour, overrides, anchor=self._stand_in), schedule)

    def together(self, alone: Followed, schedule: Schedule) -> Followed | None:
        """Bring in the clauses between bodies, soft at first, so that a crowd sorts itself out."""
        optimum = alone.optimum
        start = Start(optimum.path, optimum.active.choice, self._rigour, near=optimum, anchor=self._stand_in)
        return self._run(alone.seed, replace(start, eased=self.bodies.is_mutual), schedule)

    def settled(self, found: Followed) -> Followed | None:
        """Refined further, from where it is."""
        optimum = found.optimum
        start = Start(optimum.path, optimum.active.choice, self._rigour, near=optimum, anchor=self._stand_in)
        return self._run(found.seed, start, self.refiner.tuning.settling)

    def at_times(self, found: Followed, times: np.ndarray, keep_corners: bool = False) -> Followed | None:
        """The same path with its stops at other times, refined again."""
        seed, route, old_path = found.seed, found.seed.route, found.optimum.path
        path, tracks, now = old_path.copy(), {}, self._instance.mesh.times / self._instance.problem.dt
        for body in seed.tracks:
            old, new = (self._clock(found.seed, each, body) for each in (seed.times, times))
            then = np.where(now > route.start, np.interp(now, new + 1e-6 * np.arange(len(new)), old), now)
            for column in self.bodies[body].agent:
                path[:, column] = np.interp(then, now, old_path[:, column])
            tracks[body] = self.positions(path, body)
            if keep_corners:
                _keep_corners(tracks[body], self.positions(old_path, body), then[self._samples], new)
        moved = replace(seed, times=times, tracks=tracks)
        tried = self.refine(moved, self.tracker.retrace(moved, path), self.refiner.tuning.retiming)
        if tried and tried.optimum.point.crossings and not keep_corners and not self.bodies.pairs:
            return self.at_times(found, times, keep_corners=True)
        return tried

    def afresh(self, seed: Seed, times: np.ndarray) -> Followed | None:
        """The route itself at other times."""
        moved = replace(seed, times=times, tracks=seed.route.tracks(times))
        return self.refine(moved, self.tracker.track(moved), self.refiner.tuning.retiming)

    def positions(self, path: np.ndarray, body: int) -> np.ndarray:
        return path[np.ix_(self._samples, self.bodies[body].columns)]

    @staticmethod
    def _clock(seed: Seed, times: np.ndarray, body: int) -> np.ndarray:
        """The start, each of a body's openings, arrivals and departures, and a time long after."""
        route, own = seed.route, seed.route.stops_of(body)
        openings = np.minimum([route.stops[index].opening for index in own], times[own])
        events = np.column_stack([openings, times[own], times[own] + route.dwells[own]]).ravel()
        return np.maximum.accumulate([route.start, *events, events.max(initial=0) + route.horizon])

    def _run(self, seed: Seed, start: Start, schedule: Schedule) -> Followed | None:
        optimum = self.refiner.refine(start, schedule)
        if optimum is None:
            return None
        seed = replace(seed, times=self._times_of(seed, optimum))
        return Followed(optimum, seed, self._prices(seed, optimum))

    def _on_track(self, seed: Seed, path: np.ndarray) -> np.ndarray:
        """A path with the bodies' positions taken from a seed."""
        path, now = path.copy(), self._samples[self._instance.start]
        times = self._instance.mesh.times[now:] / self._instance.problem.dt
        for body, track in seed.tracks.items():
            for column, values in zip(self.bodies[body].columns, track.T):
                path[now:, column] = np.interp(times, np.arange(len(track)), values)
        return path

    def _arrivals(self, seed: Seed) -> tuple[int, ...] | None:
        """The time of the last stop that holds up each `time_to`, if all have one."""
        times: list[list[int]] = [[] for _ in self._model.requirements.arrivals]
        for stop, time in zip(seed.route.stops, seed.times.tolist()):
            for arrival in stop.visit.arrivals:
                times[arrival].append(time)
        return tuple(map(max, times)) if all(times) else None

    def _times_of(self, seed: Seed, optimum: Optimum) -> np.ndarray:
        """For each stop, the start of the nearest stretch in which its region is a witness."""
        trees, route, times = self.refiner.selector.trees, seed.route, seed.times.copy()
        rows = {int(number): row for row, number in enumerate(trees.leaves)}
        for index, (stop, before) in enumerate(zip(route.stops, route.previous)):
            row = rows.get(stop.option.clauses[0])
            if stop.visit.arrivals and stop.option.dwell == np.inf:  # it need not be there before the others
                times[index] = min(optimum.arrivals[arrival] for arrival in stop.visit.arrivals)
            if row is None or stop.visit.arrivals or stop.option.dwell == np.inf:
                continue
            needed = optimum.active.choice.needed[row, :: trees.stride]
            firsts = np.flatnonzero(needed & ~np.r_[False, needed[:-1]])
            if len(firsts):
                nearest = firsts[np.abs(firsts - times[index]).argmin()]
                times[index] = max(nearest, route.start if before == START else times[before])
        return times

    def _prices(self, seed: Seed, optimum: Optimum) -> np.ndarray:
        """Costates times the states' progress: the part of the Hamiltonian that a slower clock saves."""
        states, route = slice(self._model.state_count), seed.route
        costates = self.refiner.descent.newton.model.costates[1:, states]
        savings = np.zeros(optimum.path[self._samples].shape)
        savings[1:, states] = (-costates * np.diff(optimum.path[self._samples, states], axis=0)).cumsum(
            axis=0
        )
        sums = np.array([savings[:, list(body.agent)].sum(axis=1) for body in self.bodies])
        leaves, arrives = route.departures(seed.times), seed.times
        totals = sums[route.bodies, arrives] - sums[route.bodies, leaves]
        return np.nan_to_num(totals / np.maximum(arrives - leaves, 1))


def _keep_corners(track: np.ndarray, old_track: np.ndarray, then: np.ndarray, events: np.ndarray) -> None:
    """Move a sample onto each corner of the track that it was drawn from: a chord there may cut a thin wall.

    `then` gives each sample's time on the old track. Those at `events` stay where they are.
    """
    moves = np.diff(old_track, axis=0)
    lengths = np.linalg.norm(moves, axis=1) + 1e-3 * np.abs(moves).max() + 1e-300
    cosines = (moves[1:] * moves[:-1]).sum(axis=1) / (lengths[1:] * lengths[:-1])
    is_moving = np.minimum(lengths[1:], lengths[:-1]) > 0.2 * lengths.max()
    taken = {0, *events.astype(int).tolist()}
    for corner in np.flatnonzero((cosines < SHARP) & is_moving) + 1:
        nearest = int(np.abs(then - corner).argmin())
        nearest += nearest in taken and then[nearest] < corner
        if nearest not in taken and nearest < len(track):
            track[nearest] = old_track[corner]
            taken.add(nearest)
