"""Compiling loops on a second core. numba holds the GIL, so another process does it and fills the cache."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pkgutil import resolve_name
from subprocess import DEVNULL

from stlc._util.cache import cache_folder
from stlc._util.processes import Child
from stlc.codegen.signatures import signature_of

_EXPECTED: ContextVar[tuple[str, ...]] = ContextVar("expected", default=())


@contextmanager
def expecting(loops: Sequence[str]) -> Iterator[None]:
    """Should this block have to compile any loop, these are compiled meanwhile. Each is `module:name`."""
    with _EXPECTED.set(tuple(loops)):
        yield


def on_cache_miss() -> None:
    if loops := _EXPECTED.get():
        _start(loops)


@cache
def _start(loops: tuple[str, ...]) -> None:
    """The child ends with this process, at the latest. If it fails, each loop is compiled when called."""
    with suppress(OSError):
        cache_folder().mkdir(parents=True, exist_ok=True)
        if os.access(cache_folder(), os.W_OK):
            Child(compile_loops, abandoned=lambda: False, stderr=DEVNULL).call_and_close(loops)


def compile_loops(loops: Sequence[str]) -> None:
    for loop in map(resolve_name, loops):
        loop.compile(signature_of(loop))
