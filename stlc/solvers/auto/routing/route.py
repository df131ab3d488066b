"""A route: each body's stops in order, the polylines between them, and when each stop is reached."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stlc.solvers.auto.routing.speed import Speed
from stlc.solvers.auto.routing.visits import Option, Visit

START = -1  # stands for the start among the stops
WINDOW_PENALTY, HASTE_PENALTY = 200.0, 5.0  # on the square of a missed window, and of a leg that is too quick
NEWTON_STEPS = 40


@dataclass(frozen=True, eq=False)
class Stop:
    visit: Visit
    option: Option
    corners: np.ndarray  # of the leg that leads to it
    keys: tuple[Visit, ...] = ()  # visits by other bodies, or by the clock, that open the doors on that leg
    shut: int = 0  # the doors that are not open then
    approach: int = 0  # the edges of the leg that come before any door that the clock opens

    @property
    def opening(self) -> int:
        """When the clock has opened the doors on its leg."""
        return max((math.ceil(key.earliest) for key in self.keys if not key.options), default=0)


@dataclass(frozen=True, eq=False)
class Route:
    """Stops are listed body by body. Times count in steps, and arrays have an entry for each stop."""

    stops: tuple[Stop, ...]
    speeds: tuple[Speed, ...]  # by body
    start: int
    horizon: int

    @cached_property
    def bodies(self) -> np.ndarray:
        return np.array([stop.option.body for stop in self.stops])

    def stops_of(self, body: int) -> list[int]:
        return np.flatnonzero(self.bodies == body).tolist()

    @cached_property
    def _indices(self) -> dict[Visit | None, int]:
        return {stop.visit: index for index, stop in enumerate(self.stops)}

    def indices_of(self, visits: Iterable[Visit | None]) -> list[int]:
        """Of those that it makes."""
        return [self._indices[visit] for visit in visits if visit in self._indices]

    @cached_property
    def previous(self) -> np.ndarray:
        """The same body's stop before, or `START`."""
        return np.where(np.diff(self.bodies, prepend=-1) == 0, np.arange(len(self.stops)) - 1, START)

    @cached_property
    def dwells(self) -> np.ndarray:
        """With a last entry for `START`. Staying for ever takes no time, since nothing follows."""
        dwells = np.array([stop.option.dwell for stop in self.stops] + [0.0])
        return np.where(dwells < math.inf, np.ceil(dwells - 1e-6), 0).astype(int)

    def departures(self, times: np.ndarray) -> np.ndarray:
        """When each leg begins."""
        return np.minimum((np.append(times, self.start) + self.dwells)[self.previous], times)

    @cached_property
    def _edges(self) -> list[np.ndarray]:
        """The steps that each edge of each leg takes at full speed."""
        return [self.speeds[stop.option.body].steps(np.diff(stop.corners, axis=0)) for stop in self.stops]

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.array([edges.sum() for edges in self._edges])

    @property
    def leisure(self) -> float:
        """How many times over the busiest body could go its way."""
        return (self.horizon - self.start) / max(np.bincount(self.bodies, self.lengths).max(), 1)

    def durations(self, pace: float) -> np.ndarray:
        """Whole steps for each leg, with time to speed up, or else with a sample at each corner."""
        run_ups = np.array([self.speeds[body].run_up for body in self.bodies])
        lost = np.minimum(run_ups / 2, np.sqrt(run_ups * self.lengths))
        by_edge = np.array([np.ceil(edges / pace - 1e-6).sum() for edges in self._edges])
        durations = np.where(run_ups > 0, np.ceil(self.lengths / pace + lost - 1e-6), by_edge)
        now = self.start
        for index, stop in enumerate(self.stops):  # a leg includes the wait for its doors to open
            now = self.start if self.previous[index] == START else now
            approach = (
                durations[index] * self._edges[index][: stop.approach].sum() / (self.lengths[index] + 1e-300)
            )
            durations[index] += max(math.ceil(stop.opening - now - approach), 0)
            now += durations[index] + self.dwells[index]
        return durations

    def _precedences(self, deadlines: np.ndarray | float) -> list[tuple[int, int, float]]:
        """Each (a, b, c) says that the time of b is at least c after that of a."""
        found: list[tuple[int, int, float]] = []
        deadlines = np.minimum(self.horizon - self.dwells[:-1], deadlines)
        for index, (stop, deadline) in enumerate(zip(self.stops, deadlines)):
            found.append((START, index, math.ceil(stop.visit.earliest - 1e-6) - self.start))
            found.append((index, START, self.start - math.floor(min(stop.visit.latest, deadline) + 1e-6)))
            if stop.opening:  # the door is somewhere on the leg, and refinement finds out where
                found.append((START, index, stop.opening + 1 - self.start))
            least, most = stop.visit.lags
            for parent in self.indices_of([stop.visit.parent]):
                found.append((parent, index, math.ceil(least - 1e-6)))
                if most < math.inf:
                    found.append((index, parent, -math.floor(most + 1e-6)))
            found += [(key, index, math.ceil(self.lengths[index] / 2)) for key in self.indices_of(stop.keys)]
        return found

    def _legs(self, durations: np.ndarray) -> list[tuple[int, int, float]]:
        """The same for the least durations of the legs."""
        return list(
            zip(self.previous.tolist(), range(len(durations)), self.dwells[self.previous] + durations)
        )

    def hurried(self, durations: np.ndarray) -> np.ndarray | None:
        """The earliest times, by Bellman and Ford's longest paths. None if they miss a window."""
        precedences = self._legs(durations) + self._precedences(math.inf)
        times = [0.0] * (len(durations) + 1)
        for _ in range(len(times) + 1):
            is_settled = True
            for earlier, later, least in precedences:
                if times[later] < times[earlier] + least - 1e-9:
                    times[later], is_settled = times[earlier] + least, False
            if times[START] > 0:
                return None
            if is_settled:
                return self.start + np.round(times[:-1]).astype(int)
        return None

    def paced(
        self, efforts: np.ndarray, least: np.ndarray, deadlines: np.ndarray | float = math.inf
    ) -> np.ndarray:
        """The times that minimise the sum of effort² / duration: with no windows, durations follow `efforts`.

        Windows, lags and the `least` durations are penalties, so there is always an answer.
        """
        count, precedences = len(efforts), self._precedences(deadlines)
        weights = np.r_[np.full(len(precedences), WINDOW_PENALTY), np.full(count, HASTE_PENALTY)]
        earlier, later, lags = map(np.array, zip(*precedences, *self._legs(least)))
        differences = np.zeros((len(lags), count + 1))
        differences[np.arange(len(lags)), later] += 1
        differences[np.arange(len(lags)), earlier] -= 1
        shares = efforts / (np.bincount(self.bodies, efforts)[self.bodies] + 1e-300)
        ideal = np.maximum(shares, 1e-4) * (self.horizon - self.start)
        pacing = _Pacing(differences[:, :-1], lags, weights, ideal, self.dwells[self.previous])
        return np.clip(self.start + np.round(pacing.best_times()).astype(int), self.start, self.horizon)

    def with_durations(self, durations: np.ndarray, is_timed: bool) -> np.ndarray:
        """The times at which the legs take so long, or else, over the whole horizon, in those proportions."""
        whole = np.diff(np.round(durations.cumsum()), prepend=0)
        times = self.hurried(whole) if is_timed else None
        return self.paced(durations + 0.01, self.lengths) if times is None else times

    def tracks(self, times: np.ndarray) -> dict[int, np.ndarray]:
        """Where each body that has stops is at each sample."""
        tracks: dict[int, np.ndarray] = {}
        for stop, edges, leaves, arrives in zip(self.stops, self._edges, self.departures(times), times):
            track = tracks.setdefault(stop.option.body, np.tile(stop.corners[0], (self.horizon + 1, 1)))
            shares = _shared_out(edges, arrives - leaves)
            if leaves + shares[: stop.approach].sum() < stop.opening < arrives:  # it must not be early there
                before, after = np.split(edges, [stop.approach])
                leaves = leaves if len(before) else stop.opening
                early = _shared_out(before, stop.opening - leaves) if len(before) else before
                shares = np.r_[early, _shared_out(after, arrives - stop.opening)]
            moments = leaves + np.r_[0, shares.cumsum()]
            samples = np.arange(leaves + 1, self.horizon + 1)
            for axis, coordinates in enumerate(stop.corners.T):
                track[samples, axis] = np.interp(samples, moments, coordinates)
        return tracks


@dataclass(frozen=True, eq=False)
class Seed:
    """A timed route, for refinement to follow."""

    route: Route
    times: np.ndarray  # of its stops
    tracks: dict[int, np.ndarray]  # by body: its position at each sample
    is_coordinated: bool = False  # the tracks keep apart


@dataclass(frozen=True, eq=False)
class _Pacing:
    """A convex function of the stops' times. The last rows of `differences` are the legs'."""

    differences: np.ndarray
    lags: np.ndarray  # the least of each difference
    weights: np.ndarray
    ideal: np.ndarray  # each leg's duration if nothing were in the way
    dwells: np.ndarray  # before each leg

    def cost(self, times: np.ndarray) -> float:
        gaps = self.differences @ times
        durations = gaps[-len(times) :] - self.dwells
        if durations.min() <= 0:
            return np.inf
        return (self.ideal**2 / durations).sum() + self.weights @ np.minimum(gaps - self.lags, 0) ** 2

    def best_times(self) -> np.ndarray:
        """By Newton's method, with backtracking."""
        rows, legs = self.differences, self.differences[-len(self.ideal) :]
        times = np.linalg.solve(legs, self.dwells + self.ideal)
        for _ in range(NEWTON_STEPS):
            durations, missed = legs @ times - self.dwells, np.minimum(rows @ times - self.lags, 0)
            gradient = 2 * (self.weights * missed) @ rows - (self.ideal / durations) ** 2 @ legs
            hessian = 2 * (rows.T * self.weights * (missed < 0)) @ rows
            hessian += 2 * (legs.T * self.ideal**2 / durations**3) @ legs
            step, before = np.linalg.solve(hessian + 1e-12 * np.eye(len(times)), -gradient), self.cost(times)
            while not self.cost(times + step) <= before and np.abs(step).max() > 1e-9:
                step /= 3
            times = times + step
            if np.abs(step).max() < 1e-3 and -gradient @ step < 1e-4:
                break
        return times


def _shared_out(edges: np.ndarray, steps: int) -> np.ndarray:
    """Each edge's part of a leg's steps. They are whole if they can be, so that no corner is cut."""
    whole = np.ceil(edges - 1e-6)
    if whole.sum() > steps or not edges.any():
        return (edges + 1e-12) / (edges + 1e-12).sum() * max(steps, 1e-6)
    whole = np.maximum(whole, np.floor(edges / edges.sum() * (steps - whole.sum())))
    for _ in range(int(steps - whole.sum())):  # each spare step goes where it saves the most energy
        whole[(edges**2 / np.maximum(whole * (whole + 1), 1)).argmax()] += 1
    return np.maximum(whole, 1e-9)
