"""How large a mission may be."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

MAX_BYTES = 2**20
MAX_FILE_BYTES = 2**28  # of all the files that a mission reads
MAX_MAP_CELLS = 10**8
MAX_MAP_WALLS = 15 * 10**6
MAX_NESTING = 100
MAX_NODES = 10**6
MAX_AXES = 16
MAX_STEPS = 10**6
MAX_DIAGNOSTICS = 500  # of one file


@contextmanager
def uncollected() -> Iterator[None]:
    """Pause the cycle collector. Near these limits, it would take half the time and find nothing."""
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()
