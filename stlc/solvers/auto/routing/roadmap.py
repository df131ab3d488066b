"""A graph of a body's free space, and shortest paths on it.

In up to three dimensions it is a lattice, and in more a probabilistic roadmap (Kavraki et al., 1996).
An edge is in it if the mission's clauses prove the segment free. It also records the doors that it passes.
"""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stlc.codegen.jit import loop
from stlc.codegen.signatures import Floats1, Floats2, Ints1, Ints2, ShortInts1, ShortInts2
from stlc.solvers.auto.routing.heap import Heap, drop_least, empty_heap, push
from stlc.solvers.auto.routing.space import Space
from stlc.solvers.auto.routing.speed import Speed

Doors = tuple[tuple[int, ...], ...]  # each door's clauses. In a set of doors, door i is bit i.
NEIGHBOURS = 10  # of a node of a probabilistic roadmap
ATTACHED = 12  # nodes that a place tries to join


@dataclass(frozen=True, eq=False)
class Mover:
    """What a roadmap is built for."""

    space: Space
    body: int
    speed: Speed
    doors: Doors

    def clauses_of(self, doors: int) -> list[int]:
        return [number for bit, door in enumerate(self.doors) if doors >> bit & 1 for number in door]

    @property
    def every_door(self) -> int:
        return sum(1 << bit for bit, door in enumerate(self.doors) if door)


class Edges(NamedTuple):
    """Each array is indexed [node, move]."""

    neighbours: ShortInts2  # a node, or -1
    steps: Floats2  # how long the move takes at full speed
    doors: Ints2  # those that it passes; the array is empty if there are no doors


class Tree(NamedTuple):
    """Shortest paths from some sources. Each array is by node."""

    distances: Floats1
    parents: ShortInts1
    doors: Ints1  # those on the way


class Attachment(NamedTuple):
    """The nodes near a place that it can see."""

    nodes: np.ndarray
    steps: np.ndarray


@dataclass(frozen=True, eq=False)
class Roadmap:
    mover: Mover
    points: np.ndarray
    edges: Edges
    cramped: np.ndarray  # by node: whether a wall is within a spacing or so
    spacing: np.ndarray

    def attach(self, places: np.ndarray) -> list[Attachment]:
        mover, count = self.mover, min(ATTACHED, len(self.points))
        if not count:
            return [Attachment(np.zeros(0, np.int64), np.zeros(0)) for _ in places]
        scaled = self.points / self.spacing
        squares = (scaled**2).sum(axis=1)
        nodes = np.zeros((len(places), count), np.int64)
        for row, place in zip(nodes, places / self.spacing):
            row[:] = np.argpartition(squares - 2 * scaled @ place, count - 1)[:count]
        mover.space.effort += len(places) * len(scaled) * 1e-8
        starts, ends = places.repeat(count, axis=0), self.points[nodes.ravel()]
        seen = ~mover.space.blocked(mover.body, starts, ends).reshape(nodes.shape)
        steps = mover.speed.steps(ends - starts).reshape(nodes.shape)
        return [Attachment(row[visible], far[visible]) for row, far, visible in zip(nodes, steps, seen)]

    def tree(self, sources: Attachment, shut: int, tolls: np.ndarray | None = None) -> Tree:
        """No path passes a door that is `shut`. A node's toll scales the moves to it."""
        self.mover.space.check_time()
        count = len(self.points)
        tree = Tree(np.full(count, np.inf), np.full(count, -1, np.int32), np.zeros(count, np.int64))
        tree.distances[sources.nodes] = sources.steps
        heap = empty_heap(self.edges.neighbours.size + count)
        _dijkstra(self.edges, np.ones(count) if tolls is None else tolls, shut, tree, heap)
        self.mover.space.effort += 3e-5 + np.count_nonzero(tree.distances < np.inf) * 1.5e-7
        return tree


@loop
def _dijkstra(edges: Edges, tolls: Floats1, shut: int, tree: Tree, heap: Heap) -> None:
    """SciPy's knows no doors, and importing it takes longer than most missions take to plan."""
    size = np.int64(0)
    for node in range(len(tolls)):
        if tree.distances[node] < np.inf:
            size = push(heap, size, tree.distances[node], node)
    while size:
        distance, node = heap.keys[0], heap.values[0]
        size = drop_least(heap, size)
        if distance > tree.distances[node]:
            continue
        for move in range(edges.neighbours.shape[1]):
            other = np.int64(edges.neighbours[node, move])
            doors = edges.doors[node, move] if len(edges.doors) else 0
            if other < 0 or doors & shut:
                continue
            through = distance + edges.steps[node, move] * tolls[other]
            if through < tree.distances[other]:
                tree.distances[other], tree.parents[other] = through, node
                tree.doors[other] = tree.doors[node] | doors
                size = push(heap, size, through, other)


def lattice(
    mover: Mover, origin: np.ndarray, spacing: np.ndarray, box: np.ndarray, moves: np.ndarray
) -> Roadmap:
    """The points origin + i × spacing within a box. `moves` are whole offsets, one of each opposite pair."""
    first = np.ceil((box[0] - origin) / spacing - 1e-6)
    last = np.floor((box[1] - origin) / spacing + 1e-6)
    shape = np.maximum(last - first + 1, 1).astype(np.int64)
    cells = np.indices(shape).reshape(len(shape), -1).T
    points = origin + (cells + first) * spacing
    free = mover.space.is_free(mover.body, points)
    cells, points = cells[free], points[free]

    border = int(np.abs(moves).max())
    numbers = np.full(shape + 2 * border, -1, np.int32)
    numbers[tuple((cells + border).T)] = np.arange(len(cells))
    strides = np.array(numbers.strides) // numbers.itemsize
    neighbours = numbers.ravel()[((cells + border) @ strides)[:, None] + moves @ strides]
    steps = np.broadcast_to(mover.speed.steps(moves * spacing), neighbours.shape)
    cramped = mover.space.is_cramped(mover.body, points, spacing * border / 2, mover.clauses_of(-1))
    return Roadmap(mover, points, _tested(mover, points, neighbours, steps, cramped), cramped, spacing)


def primitive_moves(dimensions: int) -> np.ndarray:
    """To the 16 nearest directions in a plane, and otherwise to the cells that touch."""
    reach = 2 if dimensions == 2 else 1
    offsets = itertools.product(range(-reach, reach + 1), repeat=dimensions)
    moves = [move for move in offsets if math.gcd(*move) == 1]
    return np.array(moves[len(moves) // 2 :])


def probabilistic(mover: Mover, box: np.ndarray, places: np.ndarray, count: int) -> Roadmap:
    """Half of its points are uniform in a box, and half lie around the lines between places."""
    rng, half, dimensions = np.random.default_rng(count), count // 2, box.shape[1]
    starts, ends = places[rng.integers(len(places), size=(2, half))]
    between = starts + rng.random((half, 1)) * (ends - starts)
    between += rng.normal(size=between.shape) * 0.15 * (box[1] - box[0]) * rng.random((half, 1))
    points = np.vstack([rng.uniform(box[0], box[1], (half, dimensions)), between])
    points = points[mover.space.is_free(mover.body, points)]

    scaled = (points / mover.speed.reach).astype(np.float32)
    distances = (scaled**2).sum(axis=1) - 2 * scaled @ scaled.T  # squared, less a constant in each row
    np.fill_diagonal(distances, np.inf)
    neighbours = np.zeros((len(points), 0), np.int32)
    if len(points) > NEIGHBOURS:
        neighbours = np.argpartition(distances, NEIGHBOURS, axis=1)[:, :NEIGHBOURS].astype(np.int32)
    mover.space.effort += distances.size * 1e-8
    steps, cramped = mover.speed.steps(points[neighbours] - points[:, None]), np.ones(len(points), bool)
    spacing = (box[1] - box[0]) / count ** (1 / dimensions)
    return Roadmap(mover, points, _tested(mover, points, neighbours, steps, cramped), cramped, spacing)


def _tested(
    mover: Mover, points: np.ndarray, neighbours: np.ndarray, steps: np.ndarray, cramped: np.ndarray
) -> Edges:
    """The edges that are free, each with its reverse. One between two nodes with room needs no test."""
    node, move = ((neighbours >= 0) & (cramped[:, None] | cramped[neighbours])).nonzero()
    starts, ends = points[node], points[neighbours[node, move]]
    blocked = mover.space.blocked(mover.body, starts, ends)
    neighbours[node[blocked], move[blocked]] = -1
    doors = np.zeros(neighbours.shape if mover.every_door else (0, 0), np.int64)
    for bit, door in enumerate(mover.doors):
        if door:
            doors[node, move] |= mover.space.meets(mover.body, door, starts, ends).astype(np.int64) << bit

    back = Edges(np.full(neighbours.shape, -1, np.int32), np.zeros(neighbours.shape), np.zeros_like(doors))
    node, move = (neighbours >= 0).nonzero()
    target = neighbours[node, move]  # off a lattice two reverses may clash, and then one is enough
    back.neighbours[target, move], back.steps[target, move] = node, steps[node, move]
    if mover.every_door:
        back.doors[target, move] = doors[node, move]
    mover.space.effort += neighbours.size * 6e-8
    return Edges(*(np.hstack(both) for both in zip((neighbours, steps, doors), back)))
