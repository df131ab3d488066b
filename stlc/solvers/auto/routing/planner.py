"""The planner's stages in turn: visits, a tour, its stops, their times, and tracks that keep apart."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stlc.planning.instance import Instance
from stlc.solvers.auto.options import Tuning
from stlc.solvers.auto.routing.annealing import Routes
from stlc.solvers.auto.routing.bodies import find_bodies
from stlc.solvers.auto.routing.chart import Terrain
from stlc.solvers.auto.routing.objective import Objective, objective_of
from stlc.solvers.auto.routing.places import Atlas
from stlc.solvers.auto.routing.progress import open_visits
from stlc.solvers.auto.routing.roadmap import Mover
from stlc.solvers.auto.routing.route import Route, Seed, Stop
from stlc.solvers.auto.routing.space import OutOfTime, Region, Space
from stlc.solvers.auto.routing.speed import measure_speeds
from stlc.solvers.auto.routing.stops import settled
from stlc.solvers.auto.routing.team import Separation, Team, measure_separation
from stlc.solvers.auto.routing.tour import Tour, Variation
from stlc.solvers.auto.routing.visits import Agenda, Visit

# A body that follows its track exactly needs next to no room, in a region or beside another body.
EXACT_ENTRY, LOOSE_ENTRY = 0.995, 0.8
EXACT_ROOM, LOOSE_ROOM = 1 + 1e-7, 1.15
BUSY = 0.6  # the share of the horizon that a team's busiest body takes, where nothing pays for haste


@dataclass(frozen=True)
class Request:
    """What kind of route to look for."""

    key: int = 0
    effort: float = 0.0  # for improving the tour, and again for a team's timetable
    variation: Variation = Variation()
    terrain: Terrain = Terrain()
    coordinated: bool = False  # whether the tracks are to keep apart


class Planner:
    def __init__(self, instance: Instance, tuning: Tuning, is_over: Callable[[], bool]) -> None:
        self._instance, self._tuning = instance, tuning
        self.bodies = instance.model.derived(find_bodies)
        self.space = Space(instance, self.bodies, is_over)
        self._is_exact = all(body.is_direct for body in self.bodies)

    @cached_property
    def atlas(self) -> Atlas:
        speeds = measure_speeds(self._instance, self.bodies)
        self.space.effort += 2e-3
        return Atlas(self.space, speeds, self._tuning, self._instance.problem.steps)

    @cached_property
    def objective(self) -> Objective:
        return objective_of(self._instance)

    @cached_property
    def separation(self) -> Separation | None:
        return measure_separation(self.space)

    def agenda(self, rng: np.random.Generator) -> Agenda:
        return Agenda(self._instance.model, self.bodies, rng, self._is_goal)

    def _is_goal(self, region: Region) -> bool:
        """Whether it is less than half of the space around its body."""
        start, sizes = self.space.starts[region.body], self.space.sizes[region.body]
        points = start + 2 * sizes * np.random.default_rng(0).uniform(-1, 1, (32, len(start)))
        return bool(self.space.inside(region, points).mean() < 0.5)

    def seed(self, request: Request) -> Seed | None:
        """None where no visit can be placed, no way joins them, or the run ends first."""
        with self._until_over():
            return self._seed(request)
        return None

    def sharpen(self) -> None:
        with self._until_over():
            self.atlas.sharpen()

    @contextmanager
    def _until_over(self) -> Iterator[None]:
        try:
            yield
        except OutOfTime:
            del self.atlas  # a roadmap may be half built

    def _seed(self, request: Request) -> Seed | None:
        instance, atlas, rng = self._instance, self.atlas, np.random.default_rng(request.key)
        visits = open_visits(instance, atlas, self.agenda(rng))
        if all(visit.is_optional or not visit.options for visit in visits):
            return None
        tour, routes = self._tour(visits, request, rng)
        movers = [Mover(self.space, body, speed, tour.doors(body)) for body, speed in enumerate(atlas.speeds)]
        stops: list[Stop] = []
        for mover in movers:
            own = tour.stops(routes, mover.body, request.terrain)
            if own is None:
                return None
            if own:
                is_whole = self._is_exact and self.objective.is_timed
                stops += settled(atlas, mover, own, is_whole, EXACT_ENTRY if self._is_exact else LOOSE_ENTRY)
        route = Route(tuple(stops), tuple(atlas.speeds), instance.start, instance.problem.steps)
        times = self._times(route, request.variation.pace)
        if request.coordinated and self.separation:
            return self._coordinated(route, times, movers, request, rng)
        return Seed(route, times, route.tracks(times))

    def _tour(self, visits: list[Visit], request: Request, rng: np.random.Generator) -> tuple[Tour, Routes]:
        """Optional keys are dropped until each one's door is passed. A varied tour does without some."""
        skipped = [each for each in visits if each.is_optional and rng.random() < 2 * request.variation.noise]
        while True:
            tour = Tour(self.atlas, visits, self._instance.start, skipped)
            routes = tour.solve(self.objective, request.variation, request.effort, rng)
            if not (spare := tour.spare_keys(routes)):
                return tour, routes
            skipped += spare

    def _times(self, route: Route, pace: float) -> np.ndarray:
        """As early as can be where the cost asks for that, and otherwise as gently."""
        legs = route.durations(pace)
        earliest = route.hurried(legs)
        if earliest is None:  # the windows allow no such care
            return route.paced(legs, route.lengths)
        return earliest if self.objective.is_timed else route.paced(legs, legs)

    def _coordinated(
        self,
        route: Route,
        times: np.ndarray,
        movers: Sequence[Mover],
        request: Request,
        rng: np.random.Generator,
    ) -> Seed | None:
        assert self.separation
        pace = request.variation.pace
        if not self.objective.is_timed:
            pace = min(pace, 1 / max(math.floor(BUSY * route.leisure), 1))
        movers = [replace(each, speed=replace(each.speed, reach=each.speed.reach * pace)) for each in movers]
        radii = self.separation.radii * (EXACT_ROOM if self._is_exact else LOOSE_ROOM)
        team = Team(route, movers, replace(self.separation, radii=radii))
        timetable = team.first_timetable(times, rng) if team.lay_out() else None
        if timetable is None:
            return None
        if self.objective.is_timed and request.effort:
            timetable = team.improved(timetable, len(self.objective.arrivals) > 1, request.effort, rng)
        tracks = route.tracks(times) | {body: timetable.tracks[:, body] for body in team.members}
        return Seed(route, timetable.times, tracks, is_coordinated=True)
