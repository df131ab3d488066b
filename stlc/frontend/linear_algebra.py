"""Small dense systems of equations, solved symbolically."""

import numpy as np

from stlc.frontend.values import Array
from stlc.ir.expr import dot


def solve(matrix: Array, right: Array) -> Array:
    """By modified Gram–Schmidt on [matrix | right], which is backward stable (Björck, 1967).

    It needs no pivoting. So the result is as smooth as the matrix, and no branch hides it from intervals.
    """
    size = len(matrix)
    rows = np.column_stack([matrix, right])
    if size == 1:
        return right / matrix[0, 0]
    # Equations in very different units would otherwise cost the small ones their digits.
    columns = list(np.array([row * dot(row[:size], row[:size]) ** -0.5 for row in rows]).T)
    upper = np.empty(rows.shape, object)  # triangular, with ones on its diagonal
    for i in range(size):
        weight = 1 / dot(columns[i], columns[i])
        for j in range(i + 1, len(columns)):
            upper[i, j] = dot(columns[i], columns[j]) * weight
            columns[j] = columns[j] - columns[i] * upper[i, j]
    solution = upper[:, size:]
    for i in reversed(range(size)):
        for j in range(i + 1, size):
            solution[i] = solution[i] - solution[j] * upper[i, j]
    return solution.reshape(right.shape)


def is_regular(entries: Array) -> bool:
    """Whether a square matrix can be inverted, whatever the units of its rows and columns."""
    for axis in (1, 0):
        largest = abs(entries).max(axis=axis, keepdims=True)
        entries = entries / np.where(largest > 0, largest, 1)
    return bool(np.linalg.matrix_rank(entries) == len(entries))
