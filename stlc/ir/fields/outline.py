"""Polygons and occupancy maps, as the directed segments that bound them.

The distance to an outline is positive to the left of its segments: in a polygon, and in a map's free cells.
"""

import math

import numpy as np

from stlc.ir.fields import hierarchy
from stlc.ir.fields.field import Field

MAX_SIDE = 2**14 - 1  # of a map, in cells: twice a coordinate must fit 16 bits
PIECE = 32  # a longer wall is entered in several leaves, so that their boxes stay small


class Outline(Field):
    @property
    def box(self) -> np.ndarray:
        """A row of the least and a row of the greatest x and y."""
        return self.memory[4:8].reshape(2, 2)


class Polygon(Outline):
    """Its edges must neither cross nor touch. The vertices may run either way round."""

    def __init__(self, vertices: np.ndarray) -> None:
        self.vertices = np.array(vertices, float)
        if self.vertices.shape[1:] != (2,) or len(self.vertices) < 3:
            raise ValueError("a polygon needs three vertices in the plane")
        super().__init__(vertices=self.vertices)

    def _lay_out(self) -> np.ndarray:
        """Edges that follow each other lie together, so their own order makes a good tree."""
        vertices = self.vertices if signed_area(self.vertices) > 0 else self.vertices[::-1]
        edges = np.hstack([vertices, np.roll(vertices, -1, axis=0)])
        tree = hierarchy.build(hierarchy.in_leaves(edges), lambda segments: (segments, segments))
        return np.concatenate([tree, self.vertices.ravel()])

    @property
    def places(self) -> np.ndarray:
        """Where in its memory each coordinate of `vertices` is."""
        return np.arange(-self.vertices.size, 0).reshape(-1, 2) + len(self.memory)


def signed_area(vertices: np.ndarray) -> float:
    """Positive if the vertices run anticlockwise, by the shoelace formula."""
    x, y = (vertices - vertices[0]).T
    return float((x * np.roll(y, -1) - y * np.roll(x, -1)).sum() / 2)


class OccupancyMap(Outline):
    """`free[row, column]` tells which cells are free. All else is occupied, also beyond the edges.

    Columns run along x and rows along y from the corner `origin`, which is x, y and an angle of rotation.
    """

    def __init__(self, free: np.ndarray, resolution: float | np.ndarray, origin: np.ndarray) -> None:
        self.free = np.ascontiguousarray(free, bool)
        self.resolution = float(resolution)  # the side of a cell
        self.origin = np.array(origin, float)
        if self.free.ndim != 2 or max(self.free.shape) > MAX_SIDE or not self.free.any():
            raise ValueError("a map needs a grid of a bounded size, with a free cell")
        if self.origin.shape != (3,) or not self.resolution > 0:
            raise ValueError("a map needs an origin of three numbers, and a resolution above zero")
        super().__init__(free=self.free, resolution=np.array(self.resolution), origin=self.origin)

    def placed(self, points: np.ndarray) -> np.ndarray:
        """From cells to the mission's coordinates. The last axis holds one or more pairs of x and y."""
        x, y, angle = self.origin
        cosine, sine = self.resolution * math.cos(angle), self.resolution * math.sin(angle)
        columns, rows = points.reshape(-1, 2).T
        placed = [x + (cosine * columns - sine * rows), y + (sine * columns + cosine * rows)]
        return np.column_stack(placed).reshape(points.shape)

    def in_cells(self, points: np.ndarray) -> np.ndarray:
        """The inverse of `placed`, for rows of x and y."""
        cosine, sine = math.cos(self.origin[2]), math.sin(self.origin[2])
        return (points - self.origin[:2]) @ [[cosine, -sine], [sine, cosine]] / self.resolution

    def count_walls(self) -> int:
        """Each corner starts a wall, and a point where two cells meet diagonally starts two."""
        padded = np.pad(self.free, 1).view(np.int8)
        return int(np.abs(np.diff(np.diff(padded, axis=0), axis=1)).sum())

    def walls(self) -> np.ndarray:
        """The longest straight runs of the boundary. A row holds the start and the end, in cells."""
        padded = np.pad(self.free, 1).view(np.int8)
        # Swapping x and y is a reflection, so the upright walls also swap their ends.
        return np.concatenate([_level_walls(padded), _level_walls(padded.T.copy())[:, ::-1]])

    def _lay_out(self) -> np.ndarray:
        walls = self.walls()

        def resolve(pieces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            whole = walls.take(pieces["index"], axis=0)
            middles = np.tile(pieces["point"] / 2, 2)
            reach = PIECE / 2 + 1  # middles are rounded
            return self.placed(whole), self.placed(whole.clip(middles - reach, middles + reach))

        leaves = hierarchy.in_leaves(_pieces(walls))
        hierarchy.split_at_medians(leaves)
        return hierarchy.build(leaves, resolve)


def _level_walls(free: np.ndarray) -> np.ndarray:
    """Those along the rows of a grid that has an occupied rim."""
    step = np.diff(free, axis=0)  # 1 where only the upper cell is free, and -1 where only the lower one
    before, after = step[:, :-1], step[:, 1:]
    changes = before != after
    opens, closes = changes & (after != 0), changes & (before != 0)
    row, column = np.indices(changes.shape, np.int16, sparse=True)
    row = np.repeat(row, opens.sum(axis=1))
    left, right = (np.tile(column.ravel(), len(step)).compress(mask.ravel()) for mask in (opens, closes))
    rightwards = after.ravel().compress(opens.ravel()) > 0
    return np.column_stack([np.where(rightwards, left, right), row, np.where(rightwards, right, left), row])


def _pieces(walls: np.ndarray) -> np.ndarray:
    """Of each piece of each wall: the wall's index, and twice the piece's middle."""
    starts, ends = walls[:, :2], walls[:, 2:]
    lengths = abs(walls[:, 2] - walls[:, 0]) + abs(walls[:, 3] - walls[:, 1])
    (long,) = np.nonzero(lengths > PIECE)
    counts = -(-lengths[long].astype(int) // PIECE)
    owners = np.repeat(long, counts)
    turns = np.arange(len(owners)) - np.repeat(np.cumsum(counts) - counts, counts)
    shares = (turns + 0.5) / np.repeat(counts, counts)

    # Every wall has an entry at its own middle, and a long one has more.
    pieces = np.empty(len(walls) + len(owners), hierarchy.ITEM)
    pieces["index"][: len(walls)] = np.arange(len(walls), dtype=np.int32)
    pieces["point"][: len(walls)] = starts + ends
    pieces["index"][len(walls) :] = owners
    pieces["point"][len(walls) :] = 2 * (starts[owners] + shares[:, None] * (ends[owners] - starts[owners]))
    return pieces
