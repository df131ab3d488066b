"""Long calls into CasADi and HiGHS, made in a thread so that the caller can stop waiting for them.

A process that shuts down under such a call aborts. So the exit waits for it, or else skips the shutdown.
"""

import atexit
import os
import sys
from collections.abc import Callable
from threading import Thread
from typing import TypeVar

T = TypeVar("T")
POLL = 0.02  # seconds
_RUNNING: set[Thread] = set()


class BackgroundCall[T](Thread):
    """It starts at once."""

    def __init__(self, call: Callable[[], T]) -> None:
        super().__init__(daemon=True)
        self._call = call
        self._error: BaseException | None = None
        self.start()

    def run(self) -> None:
        _RUNNING.add(self)
        try:
            self._result = self._call()
        except BaseException as error:
            self._error = error
        finally:
            _RUNNING.discard(self)

    def finishes(self, stop: Callable[[], bool]) -> bool:
        """Wait for it, unless `stop()` comes true first."""
        while True:
            self.join(POLL)
            if not self.is_alive() or stop():
                return not self.is_alive()

    def result(self) -> T:
        if self._error:
            raise self._error
        return self._result


def exit_without_waiting(status: int) -> None:
    """For a command that is about to exit with this status."""
    if _RUNNING:
        atexit.register(_exit_now, status)


def _exit_now(status: int) -> None:
    if _RUNNING:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


@atexit.register
def _wait_for_all() -> None:
    for thread in list(_RUNNING):
        thread.join()
