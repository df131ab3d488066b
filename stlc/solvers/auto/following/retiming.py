"""Moves on the times of a route's stops. Each stretches the path in time, and refines it again.

mend        more time for the legs on which constraints are broken
share out   time goes to the legs where the costates say that it saves most
cut slack   each leg gets what its path needs at full speed
rescale     the whole route is quicker, or slower
cut legs    each leg is shorter, by as much as it has lately borne
"""

import numpy as np

from stlc.solvers.auto.following.follower import Followed, Follower
from stlc.solvers.auto.routing.objective import Objective

MENDING = (0.03, 0.1, 0.2, 0.4)  # the shares by which a leg grows, try after try
FIRST_RESCALING = 0.06
BROKEN = 0.05  # a violation, in sizes, past which a path is no good to start from
FIRST_CUT = 0.3  # of a leg's slack
LEAST = 0.9  # of what its path needs at full speed: under that, no leg is tried
GUILTY = 0.3  # of the greatest blame
SHARING_GAIN = 1e-3  # of the cost: a smaller gain ends the sharing out


class Retimer:
    """`found` is the best so far."""

    def __init__(self, follower: Follower, objective: Objective, found: Followed, until: float) -> None:
        self.found, self._follower, self._objective, self._until = found, follower, objective, until
        self._route, self._tried = found.seed.route, {found.seed.times.tobytes()}
        self._is_exact = all(follower.bodies[body].is_direct for body in found.seed.tracks)
        self._exponent = 0.5 if self._is_exact else 0.25  # an energy goes with duration⁻¹, or with duration⁻³
        self._holds_up = np.array([bool(stop.visit.arrivals) for stop in self._route.stops])
        self._is_timed = objective.is_timed and bool(self._holds_up.any())

    def mend(self) -> Followed:
        self.found = self._mended(self.found, MENDING)
        return self.found

    def improve(self) -> Followed:
        if not self.mend().optimum.feasible:
            return self.found
        if not self._is_timed:
            self._share_out()
            return self.found
        if self._is_exact:
            self._cut_slack()
        if self._objective.has_running_cost or len(self._route.stops) <= len(self.found.seed.tracks):
            self._rescale()
        while self._cut_legs():
            pass
        return self.found

    @property
    def _is_spent(self) -> bool:
        refiner = self._follower.refiner
        return refiner.effort > self._until or refiner.stopped()

    def _at(self, found: Followed, times: np.ndarray | None) -> Followed | None:
        """None for times that were tried before."""
        if times is None or times.tobytes() in self._tried or self._is_spent:
            return None
        self._tried.add(times.tobytes())
        if found.optimum.violation > BROKEN and not self._follower.bodies.pairs:
            return self._follower.afresh(found.seed, times)
        return self._follower.at_times(found, times)

    def _accept(self, tried: Followed | None, gain: float = 0.0) -> bool:
        if tried and tried.optimum.beats(self.found.optimum, gain):
            self.found = tried
            return True
        return False

    def _mended(self, found: Followed, shares: tuple[float, ...]) -> Followed:
        best = found
        for share in shares:
            if found.optimum.feasible:
                break
            blame, durations = self._blame(found), found.durations
            more = np.ceil(share * durations + 1e-9) * (blame > 0.02 * blame.max())
            found = self._at(found, self._route.with_durations(durations + more, self._is_timed)) or found
            best = found if found.optimum.beats(best.optimum) else best
        return best

    def _blame(self, found: Followed) -> np.ndarray:
        """For each leg, the sum of its body's violations on it. The last leg lasts to the horizon."""
        active, bodies = found.optimum.active, self._follower.bodies
        violations = np.where(active.is_equality, 0, -np.minimum(np.nan_to_num(found.optimum.point.rooms), 0))
        broken, blame = np.flatnonzero(violations), np.zeros(len(self._route.stops))
        for body in found.seed.tracks:
            own = np.array(self._route.stops_of(body))
            mine = broken[bodies.concerns[body, active.clauses[broken]]]
            if len(own):
                ends = found.seed.times[own] + self._route.dwells[own]
                legs = np.minimum(np.searchsorted(ends, active.samples[mine]), len(own) - 1)
                np.add.at(blame, own[legs], violations[mine])
        return blame

    def _needed(self, found: Followed) -> np.ndarray:
        """The steps that each leg's path would take at full speed."""
        route, times = self._route, found.seed.times
        departures = route.departures(times)
        starts = np.clip([stop.opening for stop in route.stops], departures, times)
        needed = (starts - departures).astype(float)  # no leg is through before its doors open
        for body in found.seed.tracks:
            moves = np.diff(self._follower.positions(found.optimum.path, body), axis=0)
            along, own = np.r_[0, route.speeds[body].steps(moves).cumsum()], route.stops_of(body)
            needed[own] += along[times[own]] - along[starts[own]]
        return needed

    def _efforts(self, exponent: float) -> np.ndarray:
        """Durations at which a body's legs would have equal prices."""
        durations, prices, bodies = self.found.durations, self.found.prices, self._route.bodies
        typical = np.bincount(bodies, np.abs(prices) * durations) / np.maximum(
            np.bincount(bodies, durations), 1
        )
        return np.maximum(durations, 0.3) * np.clip(prices / (typical[bodies] + 1e-300), 0.05, 20) ** exponent

    def _share_out(self) -> None:
        for exponent in (self._exponent, self._exponent / 2):
            while True:
                times = self._route.paced(self._efforts(exponent), self._needed(self.found))
                if not self._accept(self._at(self.found, times), SHARING_GAIN):
                    break

    def _cut_slack(self) -> None:
        """A leg's path gets shorter under pressure, so it is first given a little less than it needs."""
        for allowance in (0.3, 0.0):
            while True:
                durations = np.minimum(np.ceil(self._needed(self.found) - allowance), self.found.durations)
                tried = self._at(self.found, self._route.hurried(np.maximum(durations, 0)))
                if not self._accept(tried and self._mended(tried, (0.0, 0.0))):
                    break

    def _rescale(self) -> None:
        """Pattern search on the time of the whole route. The first cut is most of its slack."""
        slack = 1 - self._needed(self.found).sum() / max(self.found.durations.sum(), 1)
        share, ways = (
            max(0.6 * slack, FIRST_RESCALING),
            (-1, 1) if self._objective.has_running_cost else (-1,),
        )
        while share * (self.found.seed.times.max() - self._route.start) > 0.5 and not self._is_spent:
            has_gained = any(self._accept(self._rescaled(way * share)) for way in ways)
            if not has_gained or share > FIRST_RESCALING:
                share /= 2

    def _rescaled(self, share: float) -> Followed | None:
        bodies, efforts = self._route.bodies, self._efforts(self._exponent)
        totals = np.bincount(bodies, self.found.durations)
        wanted = totals * (1 + share)
        if share < 0 and len(self._objective.arrivals) == 1:  # only the slowest bodies need hurry
            wanted = np.minimum(totals, wanted.max())
        durations = efforts * (wanted / (np.bincount(bodies, efforts) + 1e-300))[bodies]
        return self._at(self.found, self._route.with_durations(durations, is_timed=True))

    def _cut_legs(self) -> bool:
        """Cut all legs at once, and halve the cuts of those to blame for a failure. True if it gained."""
        before, route = self.found, self._route
        lasts = {body: index for index, body in enumerate(route.bodies) if self._holds_up[index]}
        counts = np.array([index <= lasts.get(body, -1) for index, body in enumerate(route.bodies)])
        cuts = np.maximum(np.floor(FIRST_CUT * (before.durations - self._needed(before))), 1) * counts
        is_makespan = len(self._objective.arrivals) == 1
        while not self._is_spent:
            durations = self.found.durations
            cuts = np.minimum(cuts, np.maximum(durations - np.floor(LEAST * self._needed(self.found)), 0))
            by_body = np.bincount(route.bodies, cuts)[list(lasts)]
            if not (by_body.all() if is_makespan else by_body.any()):
                break
            tried = self._at(self.found, route.hurried(durations - cuts))
            if not self._accept(tried):
                cuts[self._guilty(tried, cuts)] //= 2
        return self.found is not before

    def _guilty(self, tried: Followed | None, cuts: np.ndarray) -> np.ndarray:
        """The cut legs with the most blame. Inertia carries it over to the next leg and the one before."""
        if tried is None or tried.optimum.feasible:
            return cuts > 0
        blame = np.convolve(np.pad(self._blame(tried), 1), [0.3, 1, 0.3], "valid") * (cuts > 0)
        # Of two bodies that collide, one may do.
        blame *= 1 + 1e-3 * np.arange(len(blame))
        return (blame >= (0.999 if np.count_nonzero(cuts) <= 4 else GUILTY) * blame.max()) & (cuts > 0)
