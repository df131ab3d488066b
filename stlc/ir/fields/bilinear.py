"""Bilinear interpolation in a `Table`, which is level beyond its edges.

Its memory holds the numbers of xs and of ys, the six bounds over the whole plane, the xs, the ys, and
the heights row by row. Cell i of an axis runs from knot i up to knot i + 1, and cell -1 lies before them.
"""

import math

import numpy as np

KNOTS = 8  # where the xs start


def table_at(memory: np.ndarray, x: float, y: float) -> tuple[float, float, float]:
    """The value, and its derivatives by x and by y."""
    if math.isnan(x) or math.isnan(y):
        return math.nan, math.nan, math.nan
    i, j = _cells(memory, x, y)
    return _patch(memory, i, j, x, y)


def table_over(memory: np.ndarray, left: float, right: float, bottom: float, top: float) -> tuple[float, ...]:
    """The least and the greatest value in a box, and the same of each derivative."""
    first_i, first_j = _cells(memory, left, bottom)
    last_i, last_j = _cells(memory, right, top)
    everywhere = last_i - first_i == memory[0] and last_j - first_j == memory[1]
    if everywhere or not (left <= right and bottom <= top):
        return memory[2], memory[3], memory[4], memory[5], memory[6], memory[7]
    values = by_x = by_y = math.inf, -math.inf
    for i in range(first_i, last_i + 1):
        for j in range(first_j, last_j + 1):
            # A bilinear patch and its derivatives have their extremes at the corners.
            for corner in range(4):
                found = _patch(memory, i, j, right if corner & 1 else left, top if corner & 2 else bottom)
                values, by_x, by_y = _widen(values, found[0]), _widen(by_x, found[1]), _widen(by_y, found[2])
    return values + by_x + by_y


def _widen(interval: tuple[float, float], value: float) -> tuple[float, float]:
    low, high = interval
    return (value if value < low else low), (value if value > high else high)


def _cells(memory: np.ndarray, x: float, y: float) -> tuple[int, int]:
    x_count, y_count = int(memory[0]), int(memory[1])
    return _cell(memory, KNOTS, x_count, x), _cell(memory, KNOTS + x_count, y_count, y)


def _cell(memory: np.ndarray, start: int, count: int, x: float) -> int:
    """The last knot that is at most x, by bisection."""
    first = start
    while count > 1:
        half = count >> 1
        first += half if memory[first + half] <= x else 0
        count -= half
    return first - start if memory[first] <= x else -1


def _within(memory: np.ndarray, start: int, count: int, cell: int, x: float) -> tuple[int, int, float, float]:
    """A cell's two knots, the share of the way between them at which x lies, and that share's derivative."""
    if cell < 0:
        return 0, 0, 0.0, 0.0
    if cell == count - 1:
        return cell, cell, 0.0, 0.0
    low, high = memory[start + cell], memory[start + cell + 1]
    share = 0.0 if x < low else 1.0 if x > high else (x - low) / (high - low)
    return cell, cell + 1, share, 1 / (high - low)


def _patch(memory: np.ndarray, i: int, j: int, x: float, y: float) -> tuple[float, float, float]:
    """The value and the derivatives in a cell, at its nearest point to (x, y)."""
    x_count, y_count = int(memory[0]), int(memory[1])
    left, right, u, du = _within(memory, KNOTS, x_count, i, x)
    bottom, top, v, dv = _within(memory, KNOTS + x_count, y_count, j, y)
    heights = KNOTS + x_count + y_count
    left, right = heights + left * y_count, heights + right * y_count
    left_rise = memory[left + top] - memory[left + bottom]
    right_rise = memory[right + top] - memory[right + bottom]
    at_left = memory[left + bottom] + v * left_rise
    at_right = memory[right + bottom] + v * right_rise
    by_y = (left_rise + u * (right_rise - left_rise)) * dv
    return at_left + u * (at_right - at_left), (at_right - at_left) * du, by_y
