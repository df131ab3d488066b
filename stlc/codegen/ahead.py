"""Compiling loops on a second core. numba holds the GIL, so another process does it and fills the cache.

Each loop is named as `module:name`, and whichever process comes to it first compiles it.
"""

import atexit
import gc
import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from pkgutil import resolve_name
from subprocess import DEVNULL
from threading import Event, Thread

from stlc._util.cache import cache_folder
from stlc._util.processes import Child

_EXPECTED: ContextVar[Sequence[str]] = ContextVar("expected", default=())
_STARTED = Event()
_CLAIMED: dict[str, Event | None] = {}  # None for this process; else set once the child is through with it
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_CLAIMED.clear)


@contextmanager
def expecting(loops: Sequence[str]) -> Iterator[None]:
    """Should this block have to compile any loop, these are compiled meanwhile."""
    with _EXPECTED.set(loops):
        yield


def start_if_cache_is_empty(loops: Sequence[str]) -> None:
    """For a command that has other things to do first."""
    if not os.path.exists(cache_folder() / "functions"):  # noqa: PTH110  (never raises)
        _start(loops)


def was_left_to_child(loop: str) -> bool:
    """For a loop that the cache lacks. If the child has taken it, this waits until it is through."""
    done = _CLAIMED.setdefault(loop, None)
    _start(_EXPECTED.get())
    return done is not None and done.wait()


def _start(loops: Sequence[str]) -> None:
    """The child ends with this process, at the latest. If it fails, each loop is compiled when called."""
    if loops and not _STARTED.is_set():
        _STARTED.set()
        with suppress(OSError):
            cache_folder().mkdir(parents=True, exist_ok=True)
            if os.access(cache_folder(), os.W_OK):
                child = Child(compile_loop, abandoned=lambda: False, stderr=DEVNULL)
                atexit.register(child.kill)
                Thread(target=_hand_out, args=(child, loops), daemon=True).start()


def _hand_out(child: Child, loops: Sequence[str]) -> None:
    with closing(child), suppress(OSError, EOFError):
        for loop in loops:
            done = Event()
            try:
                if _CLAIMED.setdefault(loop, done) is done:
                    child.exchange((loop,))
            finally:
                done.set()


def collect_seldom() -> None:
    """For a process of stlc's own. Importing and running numba spends a tenth of its time seeking garbage."""
    gc.set_threshold(50_000)


def compile_loop(name: str) -> None:
    collect_seldom()
    from stlc.codegen.signatures import signature_of  # only now, since it imports numba

    loop = resolve_name(name)
    loop.compile(signature_of(loop))
