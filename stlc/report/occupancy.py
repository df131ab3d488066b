"""The occupied cells of a map, as rings to draw."""

import itertools

import numpy as np

from stlc.ir.fields.outline import OccupancyMap
from stlc.report.contours import rings

MOST_CELLS = 1000  # on a side. More are merged into blocks, which are occupied if any of their cells is.
MOST_CORNERS = 50_000
INSET = 1e-3  # of a cell: its value is sampled this far inside each of its edges, to keep its corners square


def occupied_rings(grid: OccupancyMap, view: np.ndarray) -> np.ndarray:
    """Within a box of the mission's plane. What lies beyond the map's edges is not drawn."""
    seen = grid.in_cells(np.array(list(itertools.product(*view.T))))
    size = grid.free.shape[::-1]
    low = np.floor(seen.min(axis=0)).clip(0, size).astype(int)
    high = np.ceil(seen.max(axis=0)).clip(0, size).astype(int)
    occupied = ~grid.free[low[1] : high[1], low[0] : high[0]]
    if not occupied.any():
        return np.empty((0, 2))
    edges = [np.arange(start, stop + 1) for start, stop in zip(low, high)]
    while max(occupied.shape) > MOST_CELLS or np.diff(np.diff(occupied, axis=0), axis=1).sum() > MOST_CORNERS:
        for axis in (0, 1):
            occupied = np.logical_or.reduceat(occupied, np.arange(0, occupied.shape[axis], 2), axis)
        edges = [np.r_[each[:-1:2], each[-1]] for each in edges]
    x, y = (np.column_stack([each[:-1] + INSET, each[1:] - INSET]).ravel() for each in edges)
    points = rings(x, y, occupied.repeat(2, axis=0).repeat(2, axis=1) - 0.5).round()
    return grid.placed(_turning_points(points))


def _turning_points(points: np.ndarray) -> np.ndarray:
    """Of rings whose sides run along the axes."""
    points = points[np.r_[True, (points[1:] != points[:-1]).any(axis=1)]]
    straight = ((points[:-2] == points[1:-1]) & (points[1:-1] == points[2:])).any(axis=1)
    return points[np.r_[True, ~straight, True]]
