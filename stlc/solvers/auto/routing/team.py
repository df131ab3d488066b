"""Keeping a team apart: prioritised planning in space and time (Erdmann and Lozano-Pérez, 1987).

Each body in turn follows its stops on a lattice, clear of all bodies before it. A body that finds no way
goes first in the next try. A few bodies at a time are then planned again, and kept if they arrive sooner
(large neighbourhood search, as in Li et al., 2021).
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from stlc.solvers.auto.routing.heap import empty_heap
from stlc.solvers.auto.routing.roadmap import Attachment, Mover, Roadmap, lattice
from stlc.solvers.auto.routing.route import Route
from stlc.solvers.auto.routing.space import Space
from stlc.solvers.auto.routing.space_time import Leg, Memory, Traffic, last_conflict, search
from stlc.solvers.auto.routing.speed import Speed

MOST_NODES, MOST_STATES, MOST_OPENED = 60_000, 30_000_000, 2_000_000
LONGEST_MOVE = 3  # spacings
HALVINGS = 2  # of the spacing, until the lattice joins the stops
ORDERS = 25  # that are tried for a first plan
NEIGHBOURHOOD = 6  # the most bodies that are planned again together
FEW_GOALS = 8  # nodes of a region, up to which it pays to ask when each is free for good


@dataclass(frozen=True, eq=False)
class Separation:
    radii: np.ndarray  # [body, body]
    is_round: bool  # or else it is a box


def measure_separation(space: Space) -> Separation | None:
    """How far apart bodies must keep, along an axis and a diagonal. None if they need not."""
    sizes = [len(start) for start in space.starts]
    pairs = {
        number: pair for number, pair in space.bodies.pairs.items() if sizes[pair[0]] == sizes[pair[1]] <= 3
    }
    if len({sizes[first] for first, _ in pairs.values()}) != 1:
        return None
    numbers, (firsts, seconds) = np.array(list(pairs)), np.array(list(pairs.values())).T
    far, axes = float(space.sizes[firsts[0]].max()), np.eye(sizes[firsts[0]])
    along = space.least_distances(numbers, firsts, far * axes[0])
    across = space.least_distances(numbers, firsts, far * axes.sum(axis=0) / math.sqrt(len(axes)))
    repels = (along > 1e-6) & (along < 1)
    if not repels.any():
        return None
    radii = np.zeros((len(sizes), len(sizes)))
    np.maximum.at(radii, (firsts[repels], seconds[repels]), far * along[repels])
    return Separation(np.maximum(radii, radii.T), is_round=bool(np.median((across / along)[repels]) < 1.1))


@dataclass(frozen=True, eq=False)
class Timetable:
    tracks: np.ndarray  # [sample, body, axis]
    times: np.ndarray  # by stop

    def copy(self) -> Timetable:
        return Timetable(self.tracks.copy(), self.times.copy())


@dataclass(frozen=True, eq=False)
class _Target:
    """A stop on a lattice. Where no node lies in its region, the body hops to it from the nearest."""

    to_go: np.ndarray  # by node
    hops: bool


class Team:
    """The bodies that must keep apart, on their way along a route."""

    def __init__(self, route: Route, movers: Sequence[Mover], separation: Separation) -> None:
        self._route, self._movers, self._separation = route, movers, separation
        self._space = movers[0].space
        self.members = np.flatnonzero(separation.radii.any(axis=1)).tolist()
        self._roadmaps: dict[int, Roadmap] = {}
        self._sources: dict[
            int, tuple[int, int]
        ] = {}  # by body: its first node, and the step at which it is there
        self._targets: dict[int, _Target] = {}  # by stop
        self._memory: Memory
        self._reach = 0.0

    def lay_out(self) -> bool:
        """Returns whether a lattice joins each member's stops."""
        space, route = self._space, self._route
        starts = np.array([space.starts[body] for body in self.members])
        corners = [route.stops[index].corners for body in self.members for index in route.stops_of(body)]
        box = space.box_around(self.members[0], np.vstack([starts, *corners]))
        reach = min(float(self._movers[body].speed.reach.min()) for body in self.members)
        radius = float(self._separation.radii[self._separation.radii > 0].min())
        coarsest = _spacing(starts, reach, radius, box, min(MOST_NODES, MOST_STATES / route.horizon))
        for spacing in coarsest / 2 ** np.arange(HALVINGS + 1):
            if np.prod((box[1] - box[0]) / spacing) * route.horizon > 4 * MOST_STATES or space.is_over():
                break
            self._build_lattices(starts[0], np.full(starts.shape[1], spacing), box)
            if all(map(self._aim, self.members)):
                states = (route.horizon + 1) * max(len(roadmap.points) for roadmap in self._roadmaps.values())
                opened = min(states + 1000, MOST_OPENED)
                self._memory = Memory(
                    np.full(states, -1, np.int32), np.empty(opened, np.int64), empty_heap(opened)
                )
                return True
        return False

    def _build_lattices(self, origin: np.ndarray, spacing: np.ndarray, box: np.ndarray) -> None:
        shared: dict[object, Roadmap] = {}
        for body in self.members:
            mover = self._movers[body]
            doors = mover.doors if mover.every_door else ()
            key = self._space.kinds[body], mover.speed.reach.round(9).tobytes(), mover.speed.norm, doors
            if key not in shared:
                roadmap = lattice(mover, origin, spacing, box, _moves(mover.speed, spacing))
                whole = np.maximum(np.ceil(roadmap.edges.steps - 1e-6), 1)
                shared[key] = replace(roadmap, edges=roadmap.edges._replace(steps=whole))
            self._roadmaps[body] = shared[key]
        longest = max(roadmap.edges.steps.max(initial=1) for roadmap in shared.values())
        self._reach = 2 * longest * max(float(self._movers[body].speed.reach.max()) for body in self.members)

    def _aim(self, body: int) -> bool:
        """Find its first node, and each node's distance from each stop. Returns whether they are joined."""
        roadmap, space, route = self._roadmaps[body], self._space, self._route
        indices = route.stops_of(body)
        ends = [route.stops[index].corners[-1] for index in indices]
        first, *others = attached = roadmap.attach(np.array([space.starts[body], *ends]))
        if not all(len(each.nodes) for each in attached):
            return False
        node = int(first.nodes[first.steps.argmin()])
        self._sources[body] = node, route.start + math.ceil(first.steps.min() - 1e-6)
        for index, nearby in zip(indices, others):
            stop = route.stops[index]
            inside = np.flatnonzero(space.inside(stop.option.region, roadmap.points, stop.visit.middle))
            goals = inside if len(inside) else nearby.nodes[[nearby.steps.argmin()]]
            to_go = roadmap.tree(Attachment(goals, np.zeros(len(goals))), stop.shut).distances
            if to_go[node] == np.inf:
                return False
            self._targets[index] = _Target(to_go, hops=not len(inside))
            node = int(goals[0])
        return True

    def first_timetable(self, times: np.ndarray, rng: np.random.Generator) -> Timetable | None:
        """`times` are kept for the stops of bodies that are no members."""
        route, dimensions = self._route, len(self._space.starts[self.members[0]])
        timetable = Timetable(np.zeros((route.horizon + 1, len(self._movers), dimensions)), times.copy())
        order = rng.permutation(self.members).tolist()
        for _ in range(ORDERS):
            failed = self._in_turn(order, [], timetable)
            if failed is None:
                return timetable
            if self._space.is_over() or failed == order[0]:
                break
            order.remove(failed)
            order.insert(0, failed)
        return None

    def improved(
        self, timetable: Timetable, is_sum: bool, effort: float, rng: np.random.Generator
    ) -> Timetable:
        """Lower the sum of the times of the bodies' last stops, or else first the latest of them."""
        space, route = self._space, self._route
        movers = [body for body in self.members if route.stops_of(body)]
        lasts = [route.stops_of(body)[-1] for body in movers]
        alone = timetable.copy()
        for body in movers:
            self._in_turn([body], [], alone)

        def rank(each: Timetable) -> tuple[int, int]:
            return 0 if is_sum else each.times[lasts].max(), each.times[lasts].sum()

        until = space.effort + effort
        while space.effort < until and not space.is_over():
            delays = np.maximum(timetable.times[lasts] - alone.times[lasts], 0)
            if not delays.any():
                break
            late = int(rng.choice(movers, p=delays / delays.sum()))
            chosen = self._around(late, timetable, alone, rng)
            trial = timetable.copy()
            space.effort += 1e-4 + trial.tracks.size * 1e-8
            fixed = [body for body in self.members if body not in chosen]
            if self._in_turn(chosen, fixed, trial) is None and rank(trial) <= rank(timetable):
                timetable = trial
        return timetable

    def _around(
        self, late: int, timetable: Timetable, alone: Timetable, rng: np.random.Generator
    ) -> list[int]:
        """A body, and some of those that come nearest to the track that it would take alone."""
        offsets = timetable.tracks[:, self.members] - alone.tracks[:, [late]]
        distances = np.linalg.norm(offsets, axis=2).min(axis=0) + self._separation.radii.max() / 2
        distances[self.members.index(late)] = 0
        nearest = np.argsort(distances * rng.exponential(size=len(distances)))
        chosen = [self.members[index] for index in nearest[: rng.integers(2, NEIGHBOURHOOD + 1)]]
        return rng.permutation(chosen).tolist() if rng.random() < 0.5 else chosen

    def _in_turn(self, order: list[int], fixed: list[int], timetable: Timetable) -> int | None:
        """Plan bodies, each clear of those before and of the `fixed`. Returns the first with no way."""
        counts = np.zeros(len(self._movers), bool)
        counts[fixed] = True
        near, is_round = np.zeros(len(counts) + 1, np.int64), self._separation.is_round
        for body in order:
            roadmap, radii = self._roadmaps[body], self._separation.radii[body] * counts
            traffic = Traffic(
                timetable.tracks, radii, is_round, self._reach, near, roadmap.points, roadmap.edges
            )
            if not self._follow(body, traffic, timetable):
                return body
            counts[body] = True
        return None

    def _follow(self, body: int, traffic: Traffic, timetable: Timetable) -> bool:
        route, track, (node, k) = self._route, timetable.tracks[:, body], self._sources[body]
        track[:] = self._space.starts[body]
        _draw(track, [route.start, k], [track[0], traffic.points[node]])
        for index in route.stops_of(body):
            hops, leg = self._targets[index].hops, self._leg(index, traffic, k, timetable.times)
            if not (reached := self._search(traffic, leg, node, k, track)):
                return False
            node, k = reached
            timetable.times[index] = k + hops
            if hops:
                track[k + 1 : k + leg.dwell] = route.stops[index].corners[-1]
            k = min(k + leg.dwell, route.horizon)
        if last_conflict(traffic, node, k, route.horizon) < 0:
            return True
        # After its last stop, it only has to get out of the way.
        anywhere = Leg(np.zeros(len(traffic.points)), k, route.horizon, route.horizon, 0)
        return bool(self._search(traffic, anywhere, node, k, track))

    def _leg(self, index: int, traffic: Traffic, now: int, times: np.ndarray) -> Leg:
        route, stop, target = self._route, self._route.stops[index], self._targets[index]
        earliest = max([stop.visit.earliest, *(times[key] for key in route.indices_of(stop.keys))])
        for parent in route.indices_of([stop.visit.parent]):
            earliest = max(earliest, times[parent] + stop.visit.lags[0])
        dwell = int(route.dwells[index]) + 2 * target.hops
        if stop.option.dwell == math.inf:
            dwell, goals = route.horizon + 1, np.flatnonzero(target.to_go == 0)
            if len(goals) <= FEW_GOALS:
                earliest = max(
                    earliest, 1 + min(last_conflict(traffic, goal, now, route.horizon) for goal in goals)
                )
        latest = min(stop.visit.latest, route.horizon - route.dwells[index]) - target.hops
        return Leg(target.to_go, math.ceil(earliest - 1e-6), math.floor(latest + 1e-6), dwell, stop.shut)

    def _search(
        self, traffic: Traffic, leg: Leg, node: int, k: int, track: np.ndarray
    ) -> tuple[int, int] | None:
        """Draw a leg on a track. Returns the node and the step at which it ends."""
        if max(k, leg.earliest) > leg.latest:
            return None
        nodes, trail = len(traffic.points), np.empty(self._route.horizon + 1, np.int64)
        length, work = search(traffic, leg, k * nodes + node, self._memory, trail)
        self._space.effort += 1e-4 + work * (1.2e-7 + len(traffic.radii) * 1.5e-9)
        if not length:
            return None
        samples, passed = np.divmod(trail[:length][::-1], nodes)
        _draw(track, samples, traffic.points[passed])
        return int(passed[-1]), int(samples[-1])


def _draw(
    track: np.ndarray, samples: Sequence[int] | np.ndarray, points: Sequence[np.ndarray] | np.ndarray
) -> None:
    """Straight lines through points at samples, and the last point from there on."""
    later = np.arange(samples[0], len(track))
    for axis, coordinates in enumerate(np.transpose(points)):
        track[later, axis] = np.interp(later, samples, coordinates)


def _spacing(starts: np.ndarray, reach: float, radius: float, box: np.ndarray, most_nodes: float) -> float:
    """A whole share or multiple of a step's reach, near the separation. A grid of starts stays on it."""
    if reach > radius / 2:
        wanted = reach / math.ceil(reach / (1.5 * radius))
    else:
        wanted = reach * math.floor(radius / 2 / reach)
    wanted = max(wanted, (np.prod(box[1] - box[0]) / most_nodes) ** (1 / starts.shape[1]))
    grid = np.gcd.reduce(np.round((starts - starts[0]).ravel() * 1e4).astype(np.int64)) / 1e4
    return grid / math.ceil(grid / wanted - 1e-6) if grid >= wanted / 2 else wanted


def _moves(speed: Speed, spacing: np.ndarray) -> np.ndarray:
    """Those that take one step, and those to the cells that touch. One of each opposite pair."""
    longest = int(np.clip((speed.reach / spacing).max() + 1e-6, 1, LONGEST_MOVE if len(spacing) < 3 else 2))
    moves = np.array(list(itertools.product(range(-longest, longest + 1), repeat=len(spacing))))
    moves = moves[len(moves) // 2 + 1 :]
    return moves[(speed.steps(moves * spacing) < 1 + 1e-6) | (np.abs(moves).max(axis=1) == 1)]
