"""The ways between places for one kind of body, on a roadmap that grows until it joins them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stlc.solvers.auto.options import Tuning
from stlc.solvers.auto.routing.roadmap import (
    Attachment,
    Mover,
    Roadmap,
    Tree,
    lattice,
    primitive_moves,
    probabilistic,
)

WAYS = 4  # between two places, each needing other keys
GROWTH = 1.7  # of a roadmap's box, where the free space runs out of it
OFF_GRID = 0.382  # of a spacing: lattice points avoid the round numbers that walls lie on
MOST_SAMPLED = 4096  # nodes of a probabilistic roadmap, whose distances fill a dense matrix
MOST_REMEMBERED = 1e7  # nodes in all the trees that are kept
LOOK_AHEAD = 12  # corners that a shortcut may skip in one pass
WAVES = 6  # in a random field of tolls
AVOIDED_TOLL, AVOIDED_RADIUS = 8.0, 0.04  # the radius is a share of the roadmap's box


@dataclass(frozen=True)
class Way:
    steps: float
    needs: int = 0  # the doors on it
    shut: int = 0  # the doors that were shut when it was found
    is_straight: bool = False


@dataclass(frozen=True, eq=False)
class Terrain:
    """Tolls that lead a way elsewhere than the shortest would go."""

    wariness: float = 0.0  # on each step beside a wall
    roughness: float = 0.0  # the spread of the logarithm of a smooth random field
    key: int = 0  # of that field
    avoided: tuple[np.ndarray, ...] = ()  # points at which earlier routes failed

    @property
    def is_flat(self) -> bool:
        return not (self.wariness or self.roughness or self.avoided)


class Chart:
    def __init__(self, mover: Mover, tuning: Tuning, horizon: int) -> None:
        self.mover, self._tuning, self._horizon = mover, tuning, horizon
        self._nodes = tuning.coarsest_roadmap
        self._is_sampled = len(mover.speed.reach) > 3
        self._places = self._box = np.zeros((0, 0))
        self._attached: dict[bytes, Attachment] = {}
        self._trees: dict[tuple[bytes, int], Tree] = {}
        self._ways: dict[tuple[bytes, bytes], list[Way]] = {}
        self._tolls: dict[Terrain, np.ndarray] = {}
        self._roadmap: Roadmap

    def connect(self, wanted: Sequence[tuple[np.ndarray, Sequence[np.ndarray]]]) -> None:
        """Make the roadmap larger or finer until each start reaches one of the places that it comes with."""
        mover = self.mover
        places = np.array([place for start, ends in wanted for place in (start, *ends)])
        if not self._box.size or (places < self._box[0]).any() or (places > self._box[1]).any():
            self._places, self._box = places, mover.space.box_around(mover.body, places)
            self._build()
        has_grown = False
        while not mover.space.is_over():
            self._attach(places)
            cut_off = next((start for start, ends in wanted if not self._reaches(start, ends)), None)
            if cut_off is None:
                return
            has_grown = not has_grown and self._grow(cut_off)  # the two remedies take turns
            if not has_grown:
                if 4 * self._nodes > (2 * MOST_SAMPLED if self._is_sampled else self._tuning.largest_roadmap):
                    return
                self._nodes *= 4
            self._build()

    def sharpen(self) -> bool:
        """A finer roadmap may find a narrow shortcut. Returns whether there is one."""
        if not self._box.size or self._is_sampled or 4 * self._nodes > self._tuning.sharpest_roadmap:
            return False
        self._nodes *= 4
        self._build()
        return True

    def _build(self) -> None:
        mover, box, dimensions = self.mover, self._box, self._box.shape[1]
        if self._is_sampled:
            self._roadmap = probabilistic(mover, box, self._places, self._nodes // 2)
        else:
            volume = np.maximum((box[1] - box[0]) / mover.speed.reach, 1e-9).prod()
            nodes = self._nodes if dimensions > 1 else self._nodes**0.5
            spacing = mover.speed.reach * (volume / nodes) ** (1 / dimensions)
            spacing = np.minimum(spacing, np.maximum((box[1] - box[0]) / 4, 1e-12))
            self._roadmap = lattice(
                mover, box[0] + OFF_GRID * spacing, spacing, box, primitive_moves(dimensions)
            )
        for remembered in (self._attached, self._trees, self._ways, self._tolls):
            remembered.clear()

    def _grow(self, start: np.ndarray) -> bool:
        """Widen the box on each side that a start's free space reaches, as far as the body can go."""
        mover, (low, high) = self.mover, self._box
        reached = self._roadmap.points[self._tree(start, 0).distances < np.inf]
        if not len(reached):
            return False
        least, most = mover.space.bounds(mover.body)
        furthest, more = mover.speed.reach * self._horizon, (GROWTH - 1) * (high - low)
        lower = np.minimum(np.max([low - more, least, start - furthest], axis=0), low)
        higher = np.maximum(np.min([high + more, most, start + furthest], axis=0), high)
        near = 1.5 * self._roadmap.spacing
        lower = np.where(reached.min(axis=0) < low + near, lower, low)
        higher = np.where(reached.max(axis=0) > high - near, higher, high)
        self._box = np.array([lower, higher])
        return not np.array_equal(self._box, [low, high])

    def _attach(self, places: Sequence[np.ndarray] | np.ndarray) -> None:
        if fresh := {key: place for place in places if (key := place.tobytes()) not in self._attached}:
            self._attached |= zip(fresh, self._roadmap.attach(np.array(list(fresh.values()))))

    def _reaches(self, start: np.ndarray, ends: Sequence[np.ndarray]) -> bool:
        tree = self._tree(start, 0)
        return any(self._last_node(tree, end) is not None for end in ends)

    def _tree(self, source: np.ndarray, shut: int) -> Tree:
        key = source.tobytes(), shut
        if key not in self._trees:
            if len(self._trees) * len(self._roadmap.points) > MOST_REMEMBERED:
                self._trees.clear()
            self._trees[key] = self._roadmap.tree(self._attached[key[0]], shut)
        return self._trees[key]

    def _last_node(self, tree: Tree, end: np.ndarray) -> tuple[int, float] | None:
        """The node from which a tree reaches a place soonest, and the steps in all."""
        nodes, steps = self._attached[end.tobytes()]
        totals = tree.distances[nodes] + steps
        if not len(nodes) or totals.min() == np.inf:
            return None
        return int(nodes[totals.argmin()]), float(totals.min())

    def ways(self, source: np.ndarray, targets: Sequence[np.ndarray]) -> list[list[Way]]:
        """To each target, the shortest way, and longer ones that need fewer keys."""
        keys = [(source.tobytes(), target.tobytes()) for target in targets]
        if fresh := {key: target for key, target in zip(keys, targets) if key not in self._ways}:
            self._ways |= zip(fresh, self._search(source, np.array(list(fresh.values()))))
        return [self._ways[key] for key in keys]

    def _search(self, source: np.ndarray, targets: np.ndarray) -> list[list[Way]]:
        """With all doors open and all shut, and then with each door shut that a way was found to need."""
        mover = self.mover
        self._attach([source, *targets])
        sources = np.broadcast_to(source, targets.shape)
        is_hidden = mover.space.blocked(mover.body, sources, targets, mover.clauses_of(-1))
        direct = mover.speed.steps(targets - sources)
        found = [[] if hidden else [Way(steps, is_straight=True)] for hidden, steps in zip(is_hidden, direct)]
        doors = [1 << bit for bit, door in enumerate(mover.doors) if door]
        shut_sets = list(dict.fromkeys([0, mover.every_door])) if is_hidden.any() else []
        for shut in shut_sets:
            tree = self._tree(source, shut)
            for index in np.flatnonzero(is_hidden).tolist():
                if last := self._last_node(tree, targets[index]):
                    way = Way(last[1], int(tree.doors[last[0]]), shut)
                    if not any(_dominates(other, way) for other in found[index]):
                        found[index].append(way)
                    more = [
                        shut | door for door in doors if way.needs & door and shut | door not in shut_sets
                    ]
                    shut_sets += more[: max(2 * len(doors) + 2 - len(shut_sets), 0)]
            mover.space.effort += np.count_nonzero(is_hidden) * 8e-6
        return [_fewest(ways) for ways in found]

    def corners(
        self, source: np.ndarray, target: np.ndarray, way: Way, shut: int, terrain: Terrain
    ) -> np.ndarray:
        """A way as a polyline that passes no door that is `shut`."""
        if way.is_straight and not terrain.wariness:
            return np.array([source, target])
        self._attach([source, target])
        if terrain.is_flat:
            tree = self._tree(source, way.shut)
        else:
            tree = self._roadmap.tree(self._attached[source.tobytes()], shut, self._tolls_of(terrain))
        last = self._last_node(tree, target)
        trail = [last[0]] if last else []
        while trail and tree.parents[trail[-1]] >= 0:
            trail.append(tree.parents[trail[-1]])
        points = np.vstack([source, self._roadmap.points[trail[::-1]], target])
        turns = np.abs(np.diff(points, 2, axis=0) / self._roadmap.spacing).max(axis=1) > 1e-6
        points = points[np.r_[True, turns, True]]
        return points if terrain.wariness else _shortened(self.mover, points, shut)

    def _tolls_of(self, terrain: Terrain) -> np.ndarray:
        if terrain not in self._tolls:
            rng, (low, high) = np.random.default_rng(terrain.key), self._box
            points = (self._roadmap.points - low) / (high - low + 1e-300)
            waves = rng.normal(0, 12, (points.shape[1], WAVES))
            field = np.sin(points @ waves + rng.uniform(0, 2 * np.pi, WAVES)).sum(axis=1) / np.sqrt(WAVES / 2)
            tolls = np.exp(terrain.roughness * field) + terrain.wariness * self._roadmap.cramped
            for point in (each for each in terrain.avoided if len(each) == len(low)):
                distances = np.linalg.norm(points - (point - low) / (high - low + 1e-300), axis=1)
                tolls += AVOIDED_TOLL * (distances < AVOIDED_RADIUS)
            self._tolls = {terrain: tolls}
            self.mover.space.effort += len(points) * 1.5e-7
        return self._tolls[terrain]


def _dominates(way: Way, other: Way) -> bool:
    return way.steps <= other.steps and not way.needs & ~other.needs


def _fewest(ways: list[Way]) -> list[Way]:
    """The shortest few, and always the one that needs the fewest keys."""
    ways = sorted(ways, key=lambda way: way.steps)
    if len(ways) <= WAYS:
        return ways
    return [*ways[: WAYS - 1], min(ways[WAYS - 1 :], key=lambda way: way.needs.bit_count())]


def _shortened(mover: Mover, corners: np.ndarray, shut: int) -> np.ndarray:
    """The shortest way over some of a polyline's corners, by dynamic programming on their lines of sight."""
    for stride in (1, 3, 1):
        if len(corners) <= 2:
            break
        skips = np.unique([1, *(stride * np.arange(1, LOOK_AHEAD + 1))])
        sources = np.arange(len(corners) - 1)[:, None].repeat(len(skips), axis=1)
        targets = np.minimum(sources + skips, len(corners) - 1)
        starts, ends = corners[sources.ravel()], corners[targets.ravel()]
        blocked = mover.space.blocked(mover.body, starts, ends, mover.clauses_of(shut)).reshape(sources.shape)
        blocked[:, 0] = False
        lengths = np.linalg.norm((ends - starts) / mover.speed.reach, axis=1).reshape(sources.shape)
        lengths = np.where(blocked, np.inf, lengths + 1e-6)  # fewer corners win a tie
        to_go, following = np.zeros(len(corners)), np.zeros(len(corners), np.int64)
        for corner in range(len(corners) - 2, -1, -1):
            totals = lengths[corner] + to_go[targets[corner]]
            best = totals.argmin()
            to_go[corner], following[corner] = totals[best], targets[corner, best]
        mover.space.effort += len(corners) * 3e-6
        kept = [0]
        while kept[-1] < len(corners) - 1:
            kept.append(following[kept[-1]])
        corners = corners[kept]
    return corners
