"""The outline of the set in which a function of the plane is at least zero, by marching squares.

A field takes x and y with frames on the first axis. A box is a row of least and a row of greatest x and y.
"""

from collections.abc import Callable

import numpy as np
from contourpy import contour_generator

from stlc.report.charts import pieces

Field = Callable[[np.ndarray, np.ndarray], np.ndarray]
COARSE = 24


def corners(points: np.ndarray) -> np.ndarray:
    return np.array([np.nanmin(points, axis=0), np.nanmax(points, axis=0)])


def to_edge(field: Field, path: np.ndarray) -> np.ndarray:
    """One Newton step from each point of a path towards the outline."""
    fd_step = np.maximum(1e-7 * abs(path).max(axis=1), 1e-10)[:, None, None]
    values = field(path[:, :1, None] + fd_step * [0, 1, 0], path[:, 1:, None] + fd_step * [0, 0, 1])[:, 0]
    gradient = (values[:, 1:] - values[:, :1]) / fd_step[:, 0]
    return -values[:, :1] * gradient / (gradient**2).sum(axis=1, keepdims=True)


def sampled(field: Field, boxes: np.ndarray, size: int = COARSE) -> tuple[np.ndarray, ...]:
    """x, y and the field, on a grid over each frame's box."""
    axes = np.linspace(boxes[:, 0], boxes[:, 1], size, axis=-1)
    x, y = axes[:, 0, None, :], axes[:, 1, :, None]
    return np.broadcast_arrays(x, y, field(x, y))


def zoomed(field: Field, boxes: np.ndarray) -> np.ndarray:
    """Each frame's box, shrunk to the cells in which the field may reach zero, however few they are."""
    for _ in range(8):
        values = sampled(field, boxes)[2]
        change_in_a_cell = sum(abs(np.gradient(values, axis=axis)) for axis in (1, 2))
        near = (values + change_in_a_cell >= 0) | (values == values.max(axis=(1, 2), keepdims=True))
        hits = np.stack([near.any(axis=1), near.any(axis=2)], axis=1)
        empty_cells = np.stack([hits.argmax(axis=2), hits[..., ::-1].argmax(axis=2)], axis=1)
        cuts = (empty_cells - 1).clip(0) / (COARSE - 1)  # the share to cut from each side
        boxes = boxes + cuts * [[1], [-1]] * np.ptp(boxes, axis=1, keepdims=True)
        if cuts.sum(axis=1).max() < 0.4:
            break
    return boxes


def outlines(field: Field, boxes: np.ndarray, size: int) -> list[np.ndarray]:
    """Each frame's rings."""
    return [rings(*frame) for frame in zip(*sampled(field, boxes, size))]


def rings(x: np.ndarray, y: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Anticlockwise round the set, and clockwise round its holes."""
    parts = zip(*contour_generator(x, y, values, fill_type="OuterOffset").filled(0, np.inf))
    return pieces(ring for points, cuts in parts for ring in np.split(points, cuts[1:-1]))


def deepest(field: Field, box: np.ndarray) -> np.ndarray:
    """A point well inside the set, and among equals the nearest to the middle."""
    x, y, values = (each.ravel() for each in sampled(field, box[None], 31))
    points = np.column_stack([x, y])[values >= values.max() - 0.1 * abs(values.max())]
    return points[np.hypot(*(points - box.mean(axis=0)).T).argmin()]
