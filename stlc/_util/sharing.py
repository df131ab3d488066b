"""Many like jobs, shared between this process and some workers."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from threading import Event, Lock
from typing import Any, TypeVar

from stlc._util.processes import Child, cores

Item = TypeVar("Item")
Result = TypeVar("Result")

WORTH_A_WORKER = 1.0  # seconds of work for each process: one takes about half of that to start
BATCH = 0.05  # seconds of work that a worker is given at once

_function: Any = None  # in a worker


def shared_map[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], processes: int | None
) -> Iterator[Result]:
    """`function` of each item, in order. It must pickle. By default there is a process for each core.

    This process works from the start, and starts others once it sees that there is enough to do. So a short
    job costs no more than a loop. If one fails, its items are done here, where the failure can be seen.
    """
    processes = processes or cores()
    queue = _Queue(len(items))
    over = Event()
    with ExitStack() as stack:
        threads = stack.enter_context(ThreadPoolExecutor(max(processes - 1, 1)))
        stack.callback(over.set)
        workers = shown = 0
        while shown < len(items):
            for index in queue.take(1):
                began = time.perf_counter()
                queue.results[index].set_result(function(items[index]))
                queue.clocked(time.perf_counter() - began)
            while workers + 1 < min(processes, queue.seconds_left() / WORTH_A_WORKER, queue.left):
                threads.submit(_feed, function, items, queue, over)
                workers += 1
            while shown < len(items) and (queue.results[shown].done() or not queue.left):
                future = queue.results[shown]
                yield function(items[shown]) if future.exception() else future.result()
                shown += 1


class _Queue:
    def __init__(self, size: int) -> None:
        self.results: list[Future[Any]] = [Future() for _ in range(size)]
        self.left = size
        self.seconds_each = 0.0
        self._done = 0
        self._lock = Lock()

    def take(self, count: int) -> range:
        with self._lock:
            first = len(self.results) - self.left
            self.left = max(self.left - count, 0)
            return range(first, len(self.results) - self.left)

    def clocked(self, seconds: float) -> None:
        """Keeps the mean. The first item counts only until the second, since it pays for compiling."""
        self._done += 1
        self.seconds_each += (seconds - self.seconds_each) / max(self._done - 1, 1)

    def seconds_left(self) -> float:
        """The first item alone is believed only if it took long."""
        return self.seconds_each * self.left if self._done > 1 or self.seconds_each > WORTH_A_WORKER else 0.0


def _feed(function: Callable[[Any], Any], items: Sequence[Any], queue: _Queue, over: Event) -> None:
    with suppress(OSError), closing(Child(_in_worker, over.is_set)) as child:
        child(function, [])
        size = 1  # its first item loads the kernels
        while not over.is_set() and (batch := queue.take(size)):
            try:
                results = child(None, [items[index] for index in batch])
            except BaseException as error:
                for index in batch:
                    queue.results[index].set_exception(error)
                return
            for index, result in zip(batch, results):
                queue.results[index].set_result(result)
            size = max(1, int(BATCH / queue.seconds_each))


def _in_worker(function: Callable[[Any], Any] | None, items: Sequence[Any]) -> list[Any]:
    """The function is sent once. An exception ends the worker without a word."""
    global _function
    _function = function or _function
    try:
        return [_function(item) for item in items]
    except Exception:
        raise SystemExit(1) from None
