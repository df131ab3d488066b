"""The time that a thread spends making or loading machine code, which a solve leaves off its clock."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class CompileClock:
    """A stopwatch that runs while its thread compiles. Any thread may read it."""

    def __init__(self, on_change: Callable[[bool], None] | None) -> None:
        self._on_change = on_change
        self._depth = 0  # compilations nest: numba compiles a loop's callees within it
        # The seconds of finished compilations and the start of the current one, replaced as one for readers.
        self._reading: tuple[float, float | None] = (0.0, None)

    @property
    def seconds(self) -> float:
        """So far, with a compilation that is still going on."""
        finished, began = self._reading
        return finished if began is None else finished + time.perf_counter() - began

    def _start(self) -> None:
        if self._depth == 0:
            self._reading = (self.seconds, time.perf_counter())
        self._depth += 1

    def _stop(self) -> None:
        self._depth -= 1
        if self._depth == 0:
            self._reading = (self.seconds, None)

    def _announce(self, compiles: bool) -> None:
        """Of the outermost compilation only."""
        if self._on_change and self._depth == 0:
            self._on_change(compiles)


class _ThisThread(threading.local):
    clocks: tuple[CompileClock, ...] = ()


_THIS_THREAD = _ThisThread()


@contextmanager
def compile_clock(on_change: Callable[[bool], None] | None = None) -> Iterator[CompileClock]:
    """Time what the calling thread compiles in this block. Clocks may nest.

    That is each generated kernel from its LLVM IR on, and all time spent holding or waiting for numba's
    compiler lock. Both include loading from the cache. `on_change` gets True as a compilation starts,
    and False as it ends.
    """
    clock = CompileClock(on_change)
    outer = _THIS_THREAD.clocks
    _THIS_THREAD.clocks = (*outer, clock)
    try:
        yield clock
    finally:
        _THIS_THREAD.clocks = outer


def start_clocks() -> None:
    """`on_change` is called while the clocks stand, so that an exception from it leaves none running."""
    for clock in _THIS_THREAD.clocks:
        clock._announce(True)
    for clock in _THIS_THREAD.clocks:
        clock._start()


def stop_clocks() -> None:
    for clock in _THIS_THREAD.clocks:
        clock._stop()
    for clock in _THIS_THREAD.clocks:
        clock._announce(False)


@contextmanager
def compiling() -> Iterator[None]:
    """Count this block on the calling thread's clocks."""
    start_clocks()
    try:
        yield
    finally:
        stop_clocks()
