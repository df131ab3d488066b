"""The neighbours of a schedule. A *run* is a longest stretch in which an input keeps one setting."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

LENGTHS = (1, 2, 3, 4, 8, 16, 32)  # steps by which a switch is moved

Move = list[tuple[int, slice, float | np.ndarray]]  # inputs, each with some steps and its new settings there


def moves_on(schedule: np.ndarray, settings: list[np.ndarray], start: int) -> Iterator[Move]:
    """The steps before `start` stay as they are."""
    for column, values in enumerate(settings):
        row = schedule[:, column]
        peers = [peer for peer, own in enumerate(settings) if peer != column and np.array_equal(own, values)]
        switches = start + 1 + np.flatnonzero(np.diff(row[start:]))
        for first, end in pairwise([start, *switches, len(row)]):
            yield from _changes(column, row, values, first, end)
            if first > start and end < len(row):
                yield [(column, slice(first - 1, end), row[first : end + 1])]
                yield [(column, slice(first, end + 1), row[first - 1 : end])]
            steps = slice(first, end)
            for peer in peers:
                yield [(column, steps, schedule[steps, peer]), (peer, steps, row[first])]


def _changes(column: int, row: np.ndarray, values: np.ndarray, first: int, end: int) -> Iterator[Move]:
    """All of a run, or one end of it, takes the next setting up or down, or that of the run beside it."""
    level = int(np.searchsorted(values, row[first]))
    others = {*values[max(level - 1, 0) : level + 2], *row[max(first - 1, 0) : end + 1]}
    for other in sorted(others.intersection(values) - {row[first]}):
        yield [(column, slice(first, end), other)]
        for length in LENGTHS:
            if length < end - first:
                yield [(column, slice(first, first + length), other)]
                yield [(column, slice(end - length, end), other)]
