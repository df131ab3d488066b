"""A binary heap in two arrays, for the graph searches. numba's `heapq` takes seconds longer to compile."""

from typing import NamedTuple

import numpy as np

from stlc.codegen.jit import inner
from stlc.codegen.signatures import Floats1, Ints1


class Heap(NamedTuple):
    """The caller keeps its size. Memory that is never written to costs nothing, so it can be generous."""

    keys: Floats1
    values: Ints1


def empty_heap(capacity: int) -> Heap:
    return Heap(np.empty(capacity), np.empty(capacity, np.int64))


@inner
def push(heap: Heap, size: int, key: float, value: int) -> int:
    """Returns the new size."""
    place = size
    while place > 0 and heap.keys[(place - 1) >> 1] > key:
        parent = (place - 1) >> 1
        heap.keys[place], heap.values[place] = heap.keys[parent], heap.values[parent]
        place = parent
    heap.keys[place], heap.values[place] = key, value
    return size + 1


@inner
def drop_least(heap: Heap, size: int) -> int:
    """Remove the first entry. Returns the new size."""
    size -= 1
    key, value = heap.keys[size], heap.values[size]
    place, child = 0, 1
    while child < size:
        if child + 1 < size and heap.keys[child + 1] < heap.keys[child]:
            child += 1
        if heap.keys[child] >= key:
            break
        heap.keys[place], heap.values[place] = heap.keys[child], heap.values[child]
        place, child = child, 2 * child + 1
    heap.keys[place], heap.values[place] = key, value
    return size
