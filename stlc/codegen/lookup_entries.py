"""Hands the plain Python of `ir.fields` to numba, with an entry point for each lookup."""

from inspect import getmembers, isfunction
from typing import Any

from numba.extending import register_jitable

from stlc.codegen.jit import INLINED, by_address, inlined
from stlc.codegen.signatures import Doubles
from stlc.ir.fields import bilinear, nearest

for _module in (bilinear, nearest):
    for _, _function in getmembers(_module, isfunction):
        register_jitable(**INLINED)(_function)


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


@by_address
def table_at(memory: Doubles, rows: Doubles, count: int) -> None:
    _at_each_point(bilinear.table_at, memory, rows, count)


@by_address
def table_over(memory: Doubles, rows: Doubles, count: int) -> None:
    _over_each_box(bilinear.table_over, memory, rows, count)


@by_address
def distance_at(memory: Doubles, rows: Doubles, count: int) -> None:
    _at_each_point(nearest.distance_at, memory, rows, count)


@by_address
def distance_over(memory: Doubles, rows: Doubles, count: int) -> None:
    _over_each_box(nearest.distance_over, memory, rows, count)
