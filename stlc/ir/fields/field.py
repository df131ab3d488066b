"""A function of x and y that is stored as data, and the lookups that read it."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

INTERPRETED = 8  # a lookup of up to so many points is not worth compiling


class Field:
    """Fields with the same content are equal, so expressions share one of them, and its index."""

    def __init__(self, **arrays: np.ndarray) -> None:
        self.arrays = arrays  # the constructor's arguments, which are also the stored form
        digest = hashlib.sha256(type(self).__name__.encode())
        for array in arrays.values():
            digest.update(repr(array.shape).encode())
            digest.update(np.ascontiguousarray(array).data)
        self._digest = digest.digest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Field) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __repr__(self) -> str:
        return f"{type(self).__name__} {self._digest.hex()[:16]}"

    @cached_property
    def memory(self) -> np.ndarray:
        """The flat float64 array that its lookups read."""
        return self._lay_out()

    def _lay_out(self) -> np.ndarray:
        raise NotImplementedError


@dataclass(frozen=True)
class Lookup:
    """`function(memory, *arguments)` gives so many results for one query."""

    function: Callable[..., tuple[float, ...]]
    results: int

    # The back end puts its compiler here when it is imported, and `lint` does without. A compiled lookup
    # takes the memory, and rows with a column for each query: the arguments, and then room for the results.
    compiler: ClassVar[Any] = None

    @property
    def name(self) -> str:
        return self.function.__name__

    def __call__(self, field: Field, *arguments: Any) -> np.ndarray:
        """The results, each with the shape that the arguments broadcast to."""
        count = len(arguments)
        rows = np.empty((count + self.results, *np.broadcast(*arguments).shape))
        for index, argument in enumerate(arguments):
            rows[index] = argument
        queries = rows.reshape(len(rows), -1)
        if Lookup.compiler and queries.shape[1] > INTERPRETED:
            Lookup.compiler(self)(field.memory, queries)
        else:
            with np.errstate(all="ignore"):
                for query in queries.T:
                    query[count:] = self.function(field.memory, *query[:count])
        return rows[count:]
