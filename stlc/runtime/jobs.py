"""Scans that a program reaches as it does a kernel, by their address. One that is not used is never compiled.

Such a scan is a function `(table, scalars, job, unused)`. `job` is the address of a row of int64 that holds
its arguments, and `table` that of the program's rows.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba import types

from stlc.codegen.jit import compiled


@cache
def _wrapped(scan: Callable[[int, int, int, int], None]) -> Any:
    function = compiled(scan, no_cfunc_wrapper=False)
    return types.CompileResultWAP(function.get_compile_result(types.none(*[types.int64] * 4)))


def address_of(scan: Callable[[int, int, int, int], None]) -> int:
    return _wrapped(scan).address
