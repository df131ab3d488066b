"""The lookups of `ir.fields` as machine code. Each is compiled when a mission first needs it.

Compiled, a lookup is `void f(memory, rows, count)`: two addresses, and the length of the rows.
"""

import ctypes
from collections.abc import Callable

import numpy as np

from stlc.ir.fields.field import Field, Lookup

_Signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)


def resolve(target: Field | Lookup) -> np.ndarray | int:
    """What a kernel's external symbol stands for."""
    return target.memory if isinstance(target, Field) else _entry(target.name)


def _entry(name: str) -> int:
    from stlc.codegen import jit, lookup_entries  # only now, since they import numba

    return jit.address_of(getattr(lookup_entries, name))


def _on_arrays(lookup: Lookup) -> Callable[[np.ndarray, np.ndarray], None]:
    function = _Signature(_entry(lookup.name))

    def loop(memory: np.ndarray, rows: np.ndarray) -> None:
        function(memory.ctypes.data, rows.ctypes.data, rows.shape[1])

    return loop


Lookup.compiler = _on_arrays
