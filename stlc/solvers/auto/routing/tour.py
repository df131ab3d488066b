"""From visits to each body's stops in order: the tables that `annealing` works on, and its answer."""

import itertools
import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from stlc.codegen.jit import stream_of
from stlc.solvers.auto.routing import annealing
from stlc.solvers.auto.routing.annealing import MOST_REMOVED, NOTHING, Routes, Routing, anneal, no_routes
from stlc.solvers.auto.routing.chart import WAYS, Chart, Terrain, Way
from stlc.solvers.auto.routing.objective import Objective
from stlc.solvers.auto.routing.places import Atlas, Place
from stlc.solvers.auto.routing.roadmap import Doors
from stlc.solvers.auto.routing.route import Stop
from stlc.solvers.auto.routing.visits import Visit

MOST_DOORS = 62  # the bits of a word
SAVED = 0.7  # of a region's radius: how much shorter a leg is, since it ends at the edge
ENOUGH = 60  # iterations for each pair of visits, past which nothing improves


@dataclass(frozen=True)
class Variation:
    """Ways to make one tour differ from the next, where the legs' lengths are not the whole cost."""

    noise: float = 0.0  # the spread of the logarithms of factors on the legs
    turning: float = 0.0  # see `Routing.turning`
    pace: float = 1.0  # the share of their top speed that bodies count on


class Tour:
    """Its places are the bodies' starts, and then one for each option of each visit."""

    def __init__(
        self, atlas: Atlas, visits: list[Visit], start: int, skipped: Collection[Visit] = ()
    ) -> None:
        """The doors of keys that are `skipped` stay shut."""
        self._keys = [visit for visit in visits if visit.doors][:MOST_DOORS]
        self._locked = sum(1 << bit for bit, key in enumerate(self._keys) if key in skipped)
        visits = [visit for visit in visits if visit.options and visit not in skipped]
        self._atlas, self._visits, self._start = atlas, visits, start
        self._bodies = bodies = len(atlas.speeds)
        self._options = [(option, index) for index, visit in enumerate(visits) for option in visit.options]
        self._owners = np.array([*range(bodies), *(option.body for option, _ in self._options)])
        self._places = [
            *map(Place, atlas.space.starts),
            *(atlas.places[each.region] for each, _ in self._options),
        ]
        self._ways: dict[tuple[int, int], list[Way]] = {}

    def doors(self, body: int) -> Doors:
        owners = self._atlas.space.bodies.owners
        return tuple(tuple(number for number in key.doors if owners[number] == body) for key in self._keys)

    def solve(
        self, objective: Objective, variation: Variation, effort: float, rng: np.random.Generator
    ) -> Routes:
        """The best routes that an effort finds."""
        routing, count = self._routing(objective, variation, rng), len(self._visits)
        drivers = len(set(self._owners[self._bodies :].tolist()))
        length, options = count / drivers + 1, len(self._options) / count
        positions = 3 if routing.is_plain and length > annealing.SHORT else length
        drives = min(count, MOST_REMOVED) / 2 * (options * positions + 1) + routing.passes * self._bodies
        each = 1e-6 + drives * (length + 3) * 2e-8 * (1 + len(self._keys) / 3)
        has_choices = drivers < count or options > 1
        iterations = int(min(effort / each, ENOUGH * count * length * options)) if has_choices else 0
        solutions = tuple(no_routes(self._bodies, count) for _ in range(3))
        anneal(routing, solutions, np.arange(count), iterations, stream_of(rng))
        self._atlas.space.effort += 2e-4 + (iterations + count) * each
        return solutions[0]

    def _routing(self, objective: Objective, variation: Variation, rng: np.random.Generator) -> Routing:
        visits, horizon = self._visits, self._atlas.horizon
        index: dict[Visit | None, int] = {visit: place for place, visit in enumerate(visits)}
        table, links = np.zeros((len(visits), 6)), np.zeros((len(visits), 3), np.int64)
        for row, visit in zip(table, visits):
            dwell = min(option.dwell for option in visit.options)
            latest = min(visit.latest, horizon - (dwell if dwell < math.inf else 0))
            row[: annealing.WEIGHT] = visit.earliest, latest, *visit.lags
        links[:, annealing.PARENT] = [index.get(visit.parent, NOTHING) for visit in visits]
        links[:, annealing.END_OPTION] = np.cumsum([len(visit.options) for visit in visits])
        links[1:, annealing.FIRST_OPTION] = links[:-1, annealing.END_OPTION]
        self._weigh(table, objective)

        points = np.zeros((len(self._places), max(len(place.point) for place in self._places)))
        for row, place, body in zip(points, self._places, self._owners):
            row[: len(place.point)] = place.point / self._atlas.speeds[body].reach
        centres = points[self._bodies + links[:, annealing.FIRST_OPTION]]
        options = [
            (option.body, self._bodies + at, visit) for at, (option, visit) in enumerate(self._options)
        ]
        legs, needs = self._legs()
        run_ups = np.array([self._atlas.speeds[body].run_up for body in self._owners])[:, None, None]
        legs = legs / variation.pace + np.minimum(run_ups / 2, legs)
        noise = rng.normal(0, variation.noise / np.sqrt(2), legs.shape[:2])
        is_linked = bool(self._keys) or any(visit.parent for visit in visits)
        has_windows = any(visit.earliest > 0 or visit.latest < horizon for visit in visits)
        # Beside time, travel counts for little, and with no running cost it only breaks ties.
        effort = 1.0 if not objective.is_timed else 0.3 if objective.has_running_cost else 0.02
        return Routing(
            visits=table,
            links=links,
            options=np.array(options),
            dwells=np.array([option.dwell for option, _ in self._options], float),
            legs=legs * np.exp(noise + noise.T)[..., None],
            needs=needs,
            keys=np.array([index.get(key, NOTHING) for key in self._keys], np.int64),
            openings=np.array([0.0 if key.options else key.earliest for key in self._keys], float),
            points=points,
            near=np.argsort(np.linalg.norm(centres[:, None] - centres, axis=2), axis=1),
            start=float(self._start),
            horizon=float(horizon),
            makespan=float(table[:, annealing.ENDS].any()),
            effort=effort,
            power=objective.power,
            turning=float(variation.turning),
            is_plain=not (is_linked or has_windows or table[:, annealing.WEIGHT].any()),
            passes=3 if is_linked and self._bodies > 1 else int(is_linked),
        )

    def _weigh(self, table: np.ndarray, objective: Objective) -> None:
        """A `time_to` of one visit weighs on its time. One that several visits hold up is a makespan."""
        unit = max([weight for weight in objective.arrivals if weight] or [1.0])
        for arrival, weight in enumerate(objective.arrivals):
            holding = [place for place, visit in enumerate(self._visits) if arrival in visit.arrivals]
            if weight is not None and len(holding) == 1:
                table[holding, annealing.WEIGHT] += max(weight / unit, 0)
            elif weight is None or weight > 0:
                table[holding, annealing.ENDS] = 1

    def _legs(self) -> tuple[np.ndarray, np.ndarray]:
        atlas, count, most = self._atlas, len(self._places), WAYS if self._keys else 1
        legs, needs = np.full((count, count, most), np.inf), np.zeros((count, count, most), np.int64)
        by_body = {body: np.flatnonzero(self._owners == body).tolist() for body in range(self._bodies)}
        by_body = {body: own for body, own in by_body.items() if len(own) > 1}
        self._connect(by_body)
        for body, own in by_body.items():
            points = np.array([self._places[index].point for index in own])
            chart = atlas.chart(body, self.doors(body))
            if chart is None:
                legs[np.ix_(own, own, [0])] = atlas.speeds[body].steps(points[:, None] - points)[..., None]
                continue
            for source, point in zip(own if len(own) > 2 else own[:1], points):
                for target, ways in zip(own[1:], chart.ways(point, list(points[1:]))):
                    self._ways[source, target] = ways = [way for way in ways if not way.needs & self._locked]
                    for place, way in enumerate(ways[:most]):
                        legs[source, target, place], needs[source, target, place] = way.steps, way.needs
            atlas.space.effort += len(own) ** 2 * 2e-6
        saved = SAVED * np.array([place.radius for place in self._places])
        return np.maximum(legs - (saved[:, None] + saved)[..., None], 0.2 * legs), needs

    def _connect(self, by_body: dict[int, list[int]]) -> None:
        """On each chart, each visit must be within reach by one of its options."""
        wanted: dict[Chart, list[tuple[np.ndarray, list[np.ndarray]]]] = {}
        for body, own in by_body.items():
            if chart := self._atlas.chart(body, self.doors(body)):
                by_visit: dict[int, list[np.ndarray]] = {}
                for index in own[1:]:
                    visit = self._options[index - self._bodies][1]
                    by_visit.setdefault(visit, []).append(self._places[index].point)
                start = self._places[body].point
                wanted.setdefault(chart, []).extend((start, points) for points in by_visit.values())
        for chart, pairs in wanted.items():
            chart.connect(pairs)

    def spare_keys(self, routes: Routes) -> list[Visit]:
        """The optional keys whose doors no leg passes."""
        passed = 0
        for body, count in enumerate(routes.lengths):
            places = [body, *(self._bodies + routes.options[body, :count])]
            for source, target in itertools.pairwise(places):
                way = routes.ways[self._options[target - self._bodies][1]]
                passed |= sum(each.needs for each in self._ways.get((source, target), [])[way : way + 1])
        idle = [key for bit, key in enumerate(self._keys) if not (passed | self._locked) >> bit & 1]
        return [key for key in idle if key.is_optional]

    def stops(self, routes: Routes, body: int, terrain: Terrain) -> list[Stop] | None:
        """A body's stops, at their places. None if no way leads to one of them."""
        chart, source = self._atlas.chart(body, self.doors(body)), body
        stops: list[Stop] = []
        for chosen in routes.options[body, : routes.lengths[body]].tolist():
            (option, index), target = self._options[chosen], self._bodies + chosen
            ends = self._places[source].point, self._places[target].point
            stop = Stop(self._visits[index], option, np.array(ends))
            if chart:
                if routes.ways[index] >= len(self._ways[source, target]):
                    return None
                way = self._ways[source, target][routes.ways[index]]
                made = {earlier.visit for earlier in stops}
                unmade = [(bit, key) for bit, key in enumerate(self._keys) if key not in made]
                awaited = tuple(key for bit, key in unmade if way.needs >> bit & 1)
                shut = sum(1 << bit for bit, key in unmade if key not in awaited)
                corners = chart.corners(*ends, way, shut, terrain)
                stop = Stop(
                    stop.visit, option, corners, awaited, shut, self._approach(body, corners, awaited)
                )
            stops.append(stop)
            source = target
        return stops

    def _approach(self, body: int, corners: np.ndarray, keys: tuple[Visit, ...]) -> int:
        """The first edge of a polyline that meets a door that the clock opens."""
        space = self._atlas.space
        doors = [n for key in keys if not key.options for n in key.doors if space.bodies.owners[n] == body]
        return int(space.meets(body, doors, corners[:-1], corners[1:]).argmax())
