"""Starts from the discrete planner. Each route differs from the last, and a failure shapes the next."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from stlc.planning.run import Run
from stlc.solvers.auto.following.stages import Style
from stlc.solvers.auto.ilqr.active_set import Rigour
from stlc.solvers.auto.ilqr.refine import Optimum
from stlc.solvers.auto.options import Tuning
from stlc.solvers.auto.pool import Job, Outcome, Worker
from stlc.solvers.auto.restarts import log_uniform
from stlc.solvers.auto.routing.bodies import NOBODY, find_bodies
from stlc.solvers.auto.routing.chart import Terrain
from stlc.solvers.auto.routing.planner import Planner, Request
from stlc.solvers.auto.routing.route import Seed
from stlc.solvers.auto.routing.tour import Variation

SHARPEN_AFTER = (1, 3)  # distinct routes, after which the roadmap is made finer
HOPELESS = 3  # requests that gave no seed at all, after which the planner is left alone


class Reroutes:
    def __init__(self, run: Run, tuning: Tuning) -> None:
        self._run, self._tuning = run, tuning
        self._rng = np.random.default_rng([run.options.seed, 1])
        self._bodies = run.instance.model.derived(find_bodies)
        self._is_direct = all(body.is_direct for body in self._bodies)
        self._pace = 1.0 if self._is_direct else 0.85
        self._avoided: list[np.ndarray] = []
        self._followed: dict[object, int] = {}  # how often, by signature
        self._shortest = np.inf  # of the routes that led to a plan
        self._requests = self._seeds = 0
        self._charged = 0.0

    @cached_property
    def planner(self) -> Planner:
        return Planner(self._run.instance, self._tuning, lambda: self._run.over)

    @cached_property
    def visits(self) -> int:
        """In one reading of the mission."""
        if not (
            self._tuning.routing and len(self._bodies) and self._run.instance.model.requirements.is_smooth
        ):
            return 0
        return len(self.planner.agenda(self._rng).visits)

    @property
    def applies(self) -> bool:
        """A lone goal with nothing in the way needs no route."""
        if not self.visits or (not self._seeds and self._requests >= HOPELESS):
            return False
        is_open = all(map(self.planner.space.is_convex, range(len(self._bodies))))
        return self.visits > 1 or bool(self._bodies.pairs) or not is_open

    @property
    def has_choices(self) -> bool:
        """Whether there is more to the route than sampling and moves soon cover."""
        if not self.applies:
            return False
        table = self._run.instance.model.clauses
        obstacles = max(np.count_nonzero(~table.is_affine[list(body.walls)]) for body in self._bodies)
        is_cluttered = self.visits * obstacles > self._tuning.cluttered or self.has_map
        return bool(self.visits > self._tuning.few_visits or is_cluttered)

    @property
    def has_map(self) -> bool:
        """Or any other wall that is data, such as a large polygon."""
        reads_data = self._run.instance.model.clauses.reads_data
        return any(reads_data[list(body.walls)].any() for body in self._bodies)

    def spent(self) -> float:
        """The planner's effort since this was last asked."""
        before, self._charged = self._charged, self.planner.space.effort
        return self._charged - before

    def opening(self, attempt: int) -> tuple[Seed | None, Style]:
        """First the plain shortest route, and then more careful ones."""
        care = 0 if self._is_direct else attempt
        terrain = Terrain(wariness=2.0 * care, avoided=tuple(self._avoided))
        coordinated = self._is_direct != (attempt % 2 == 1)
        effort = self._tuning.first_tour * 10**attempt
        request = Request(self._key(), effort, Variation(pace=self._pace * 0.7**care), terrain, coordinated)
        return self._seed(request), Style(slack=0.5**attempt, hardening=3.0, any_plan=True)

    def draw(self, rigour: Rigour, effort: float) -> Job | None:
        """None for a route that is not worth following: one that is long, or was followed before."""
        rng, is_first = self._rng, not self._followed
        if len(self._followed) in SHARPEN_AFTER or (self._shortest == np.inf and not is_first):
            self.planner.sharpen()
        request = Request(self._key(), effort, Variation(pace=self._pace), coordinated=self._is_direct)
        style = Style(effort=4 * effort)
        if not is_first:
            request = self._varied(request)
            style = replace(style, slack=log_uniform(rng, 0.2, 5), hardening=log_uniform(rng, 1.4, 1.8))
        needs_timetable = self._is_direct and len(self._bodies) > self._tuning.largest_crowd
        if needs_timetable:  # refinement is too slow to sort out so many, so the timetable gets the effort
            request = replace(
                request, effort=self._tuning.most_effort / 8, terrain=Terrain(), coordinated=True
            )
        seed = self._seed(request)
        if seed is None or not self._is_worthwhile(seed, self._record(seed)):
            return None
        if needs_timetable and seed.is_coordinated and not self.planner.objective.has_running_cost:
            return partial(Worker.track, seed=seed, style=style)
        return partial(Worker.follow, seed=seed, style=style, rigour=rigour)

    def _varied(self, request: Request) -> Request:
        rng, is_rough = self._rng, self._rng.random() < 0.5
        variation = Variation(noise=log_uniform(rng, 0.01, 0.3) * (rng.random() < 0.5))
        terrain = Terrain(roughness=log_uniform(rng, 0.05, 0.6) * is_rough, key=self._key())
        if self._shortest == np.inf:
            terrain = replace(terrain, avoided=tuple(each for each in self._avoided if rng.random() < 0.7))
        coordinated = rng.random() < (0.7 if self._is_direct else 0.3)
        if not self._is_direct:
            slowest = 0.8 if self.planner.objective.is_timed and self._shortest < np.inf else 0.5
            variation = replace(variation, turning=rng.uniform(0, 1), pace=rng.uniform(slowest, 1))
            terrain = replace(terrain, wariness=log_uniform(rng, 0.3, 5) * (rng.random() < 0.3))
        return Request(request.key, request.effort, variation, terrain, coordinated)

    def _key(self) -> int:
        return int(self._rng.integers(2**52))

    def _seed(self, request: Request) -> Seed | None:
        seed = self.planner.seed(request)
        if seed is None and request.coordinated and self.planner.separation:
            seed = self.planner.seed(replace(request, coordinated=False))
        self._requests += 1
        self._seeds += seed is not None
        return seed

    def _length(self, seed: Seed) -> float:
        """A rough measure of its cost."""
        lengths, objective = np.bincount(seed.route.bodies, seed.route.lengths), self.planner.objective
        if objective.is_timed and len(objective.arrivals) == 1:
            return float(lengths.max())
        return float(np.linalg.norm(lengths, objective.power))

    def _record(self, seed: Seed) -> int:
        """Returns how often it has been drawn."""
        signature = _signature(seed)
        self._followed[signature] = self._followed.get(signature, 0) + 1
        return self._followed[signature]

    def _is_worthwhile(self, seed: Seed, count: int) -> bool:
        """A route may end in another optimum each time if its bodies have inertia, or sort themselves out."""
        is_crowd = bool(self._bodies.pairs) and not seed.is_coordinated
        if self._shortest == np.inf:
            return True
        is_plain = self._is_direct and not self._bodies.pairs
        longest = self._shortest * (self._tuning.longer_direct if is_plain else self._tuning.longer)
        return self._length(seed) <= longest and (count <= (1 if self._is_direct else 3) or is_crowd)

    def learn(self, outcome: Outcome) -> None:
        if outcome.seed and outcome.optimum and outcome.optimum.feasible:
            self._shortest = min(self._shortest, self._length(outcome.seed))
        elif outcome.optimum:
            self._avoid_worst_wall(outcome.optimum)

    def _avoid_worst_wall(self, optimum: Optimum) -> None:
        """Where the body could not keep clear, as in a gap that it cannot turn in."""
        active = optimum.active
        worst = int(np.nan_to_num(optimum.point.rooms).argmin())
        body = self._bodies.owners[active.clauses[worst]]
        if body != NOBODY and active.clauses[worst] in self._bodies[body].walls:
            node = self._run.instance.mesh.first[active.samples[worst]]
            self._avoided.append(optimum.path[node, list(self._bodies[body].columns)])


def _signature(seed: Seed) -> tuple:
    """Equal for seeds that make the same stops by much the same ways, and for a team, at the same times."""
    route, ways = seed.route, []
    for stop, length in zip(route.stops, route.lengths):
        middle = stop.corners.mean(axis=0) / route.speeds[stop.option.body].reach
        ways.append((stop.option, np.round(middle / max(length / 8, 1)).tobytes()))
    return *ways, seed.times.tobytes() if seed.is_coordinated else None
