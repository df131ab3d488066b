"""Ctrl-C, held back from work that must not be cut in two."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def on_interrupt(act: Callable[[], None]) -> Iterator[None]:
    """In place of raising `KeyboardInterrupt`. Any other handler is left be."""
    usual = signal.default_int_handler
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGINT) != usual:
        yield
        return
    signal.signal(signal.SIGINT, lambda *_: act())
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)


@contextmanager
def uninterrupted() -> Iterator[Callable[[], None]]:
    """A Ctrl-C takes effect when the block ends, and a second one at once.

    The block is given a checkpoint: a function to call wherever it is safe to stop sooner.
    """
    pressed = False

    def checkpoint() -> None:
        if pressed:
            raise KeyboardInterrupt

    def remember() -> None:
        nonlocal pressed
        checkpoint()
        pressed = True

    with on_interrupt(remember):
        yield checkpoint
    checkpoint()
