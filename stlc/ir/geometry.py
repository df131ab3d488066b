"""Polygons: whether one is simple, and the signed distance into it, written out as an expression."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, Literal

import numpy as np

from stlc.ir.expr import ONE, ZERO, Expr, dot
from stlc.ir.fields.outline import signed_area
from stlc.ir.operators import TINY

Point = Any  # two coordinates, in an array
PAIRS = 1 << 16  # of edges, tested at once


def cross(a: Point, b: Point) -> Any:
    return a[0] * b[1] - a[1] * b[0]


def corners(vertices: np.ndarray) -> np.ndarray:
    """The vertices, less any that repeats the one before, as the last of a closed ring does."""
    return vertices[(vertices != np.roll(vertices, 1, axis=0)).any(axis=1)]


@np.errstate(all="ignore")
def self_contact(vertices: np.ndarray) -> Literal["crossing", "touching"] | None:
    """Whether two edges cross, or else come within rounding of each other. A flat polygon crosses."""
    count = len(vertices)
    if count < 3 or signed_area(vertices) == 0:
        return "crossing"
    rounding = 1e-13 * abs(vertices).max()
    starts = (vertices - vertices[0]).T
    ends = np.roll(starts, -1, axis=1)
    touching = False
    for i, j in _overlapping(np.minimum(starts, ends) - rounding, np.maximum(starts, ends)):
        a, b, c, d = starts[:, i], ends[:, i], starts[:, j], ends[:, j]
        if (_splits(a, b, c, d) & _splits(c, d, a, b)).any():
            return "crossing"
        # Each vertex starts an edge. It may touch only the edge before, at that one's end.
        touching |= (~(_gap(a, c, d) > rounding) & (i != (j + 1) % count)).any()
        touching |= (~(_gap(c, a, b) > rounding) & (j != (i + 1) % count)).any()
    return "touching" if touching else None


def _overlapping(lows: np.ndarray, highs: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The pairs of boxes that overlap, in batches, by sweep and prune along x."""
    order = np.argsort(lows[0])
    later = np.searchsorted(lows[0, order], highs[0, order], "right") - np.arange(len(order)) - 1
    for places in np.array_split(np.arange(len(order)), 1 + later.sum() // PAIRS):
        counts = later[places]
        first = np.repeat(places, counts)
        second = first + 1 + np.arange(len(first)) - np.repeat(np.cumsum(counts) - counts, counts)
        i, j = order[first], order[second]
        overlap = (lows[1, i] <= highs[1, j]) & (lows[1, j] <= highs[1, i])
        yield i[overlap], j[overlap]


def _splits(a: Point, b: Point, c: Point, d: Point) -> np.ndarray:
    """Whether c and d lie on opposite sides of the line through a and b."""
    return np.sign(cross(b - a, c - a)) * np.sign(cross(b - a, d - a)) < 0


def _gap(point: Point, start: Point, end: Point) -> np.ndarray:
    edge, way = end - start, point - start
    share = ((way * edge).sum(axis=0) / (edge * edge).sum(axis=0)).clip(0, 1)
    return np.hypot(*(way - share * edge))


def signed_distance(point: Point, vertices: np.ndarray, turn: int = 0) -> Expr:
    """`turn` is the `convex_turn` of vertices whose values are known."""
    edges = list(zip(vertices, np.roll(vertices, -1, axis=0)))
    distance = _least([_edge_distance(point, start, end) for start, end in edges])
    if turn:
        # Inside, the nearest edge's line is the nearest edge, and the slope is right on the boundary too.
        depth = _least([turn * _offset(point, start, end) for start, end in edges])
        return depth.below(0, -distance, depth)
    sign = -ONE
    for start, end in edges:
        sign = sign * _crossing(point, start, end)
    return sign * distance


def _least(terms: Sequence[Expr]) -> Expr:
    return reduce(lambda a, b: a.apply("min", b), terms)


def _offset(point: Point, start: Point, end: Point) -> Expr:
    """How far the point is to the left of the edge's line."""
    edge = end - start
    return cross(edge, point - start) / dot(edge, edge).apply("sqrt").at_least(TINY)


def _edge_distance(point: Point, start: Point, end: Point) -> Expr:
    edge, from_start, from_end = end - start, point - start, point - end
    beside = _offset(point, start, end).apply("abs")
    past_start = dot(from_end, edge).below(0, beside, dot(from_end, from_end).apply("sqrt"))
    return ZERO.below(dot(from_start, edge), past_start, dot(from_start, from_start).apply("sqrt"))


def _crossing(point: Point, start: Point, end: Point) -> Expr:
    """-1 where a ray from the point along x crosses the edge, and 1 elsewhere."""
    side = cross(end - start, point - start)
    rising, falling = ZERO.below(side, -1, 1), side.below(0, -1, 1)
    return point[1].below(start[1], point[1].below(end[1], 1, falling), point[1].below(end[1], rising, 1))


def convex_turn(vertices: np.ndarray) -> int:
    """1 or -1 for a polygon that always turns left or right, and 0 for any other."""
    edges = (np.roll(vertices, -1, axis=0) - vertices).T
    turns = cross(edges, np.roll(edges, -1, axis=1))
    return int((turns >= 0).all()) - int((turns <= 0).all())
