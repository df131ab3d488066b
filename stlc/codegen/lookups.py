"""The lookups of `ir.fields` as machine code. Each is compiled when a mission first needs it.

Compiled, a lookup is `void f(memory, rows, count)`: two addresses, and the length of the rows.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from stlc.ir.fields.field import Field, Lookup

_Signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)


def resolve(target: Field | Lookup) -> np.ndarray | int:
    """What a kernel's external symbol stands for."""
    return target.memory if isinstance(target, Field) else _entry(target.name).address


@cache
def _entry(name: str) -> Any:
    from stlc.codegen.lookup_entries import entry  # only now, since it imports numba

    return entry(name)


def _on_arrays(lookup: Lookup) -> Callable[[np.ndarray, np.ndarray], None]:
    function = _Signature(_entry(lookup.name).address)

    def loop(memory: np.ndarray, rows: np.ndarray) -> None:
        function(memory.ctypes.data, rows.ctypes.data, rows.shape[1])

    return loop


Lookup.compiler = _on_arrays
