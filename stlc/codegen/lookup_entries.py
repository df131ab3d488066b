"""Hands the plain Python of `ir.fields` to numba, with an entry point for each lookup."""

from inspect import getmembers, isfunction
from typing import Any

from numba import float64, int64, types
from numba.extending import register_jitable

from stlc.codegen.jit import compiled, inlined
from stlc.ir.fields import bilinear, nearest

for _module in (bilinear, nearest):
    for _, _function in getmembers(_module, isfunction):
        register_jitable(error_model="numpy", forceinline=True, _nrt=False)(_function)


def entry(name: str) -> Any:
    """The compiled lookup of this name, with its `address`."""
    function = compiled(_ENTRIES[name], no_cfunc_wrapper=False, no_cpython_wrapper=True, _nrt=False)
    pointer = types.CPointer(float64)
    return types.CompileResultWAP(function.get_compile_result(types.none(pointer, pointer, int64)))


@inlined
def _at_each_point(lookup: Any, memory: Any, rows: Any, count: int) -> None:
    for k in range(count):
        results = lookup(memory, rows[k], rows[count + k])
        for index in range(3):
            rows[(2 + index) * count + k] = results[index]


@inlined
def _over_each_box(lookup: Any, memory: Any, rows: Any, count: int) -> None:
    for k in range(count):
        results = lookup(memory, rows[k], rows[count + k], rows[2 * count + k], rows[3 * count + k])
        for index in range(6):
            rows[(4 + index) * count + k] = results[index]


def _table_at(memory: Any, rows: Any, count: int) -> None:
    _at_each_point(bilinear.table_at, memory, rows, count)


def _table_over(memory: Any, rows: Any, count: int) -> None:
    _over_each_box(bilinear.table_over, memory, rows, count)


def _distance_at(memory: Any, rows: Any, count: int) -> None:
    _at_each_point(nearest.distance_at, memory, rows, count)


def _distance_over(memory: Any, rows: Any, count: int) -> None:
    _over_each_box(nearest.distance_over, memory, rows, count)


_ENTRIES = {f.__name__.lstrip("_"): f for f in (_table_at, _table_over, _distance_at, _distance_over)}
