"""Lowers `interp`, `inside` and `distance`: to a lookup in data where that is fixed, or else written out."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from stlc.frontend import diagnostics
from stlc.frontend.values import Array, Value, boxed
from stlc.ir import geometry
from stlc.ir.expr import ZERO, Expr, apply, data, total
from stlc.ir.fields.outline import OccupancyMap, Polygon
from stlc.ir.fields.table import Table

SMALL_TABLE = 32  # up to so many points are written out, so that params among them stay variables


def interpolate(call: Value, points: list[Value], axes: list[Value], table: Value) -> Array:
    """`points` and `axes` have one entry for each variable. The table's further axes are the result's."""
    for axis in axes:
        if axis.numbers().ndim != 1 or not axis.array.size:
            raise axis.wrong_shape("a vector of one or more numbers")
    grid = tuple(axis.array.size for axis in axes)
    if table.numbers().shape[: len(grid)] != grid:
        if len(grid) == 1:
            raise diagnostics.shapes_differ(table.span, table.shape, grid)
        raise table.wrong_shape(f"a row for each of {grid[0]} `xs` and a column for each of {grid[1]} `ys`")
    arrays = [point.numbers() for point in points]
    shape, places = call.broadcast(*arrays), list(np.broadcast(*arrays))

    if math.prod(grid) > SMALL_TABLE and all(value.is_fixed for value in (*axes, table)):
        leaves = _remembered(_tables, *axes, table)
        call.spend(len(places) * len(leaves))
        results = [apply("interp", leaf, *(*at, ZERO)[:2]) for at in places for leaf in leaves]
    else:
        _check_rising(axes)
        call.spend(len(places) * table.array.size)
        knots, layers = [axis.array for axis in axes], _layers(table.array, grid)
        results = [_written_out(at, knots, layer) for at in places for layer in layers]
    return boxed(results).reshape(shape + table.shape[len(grid) :])


def _remembered(make: Callable[..., Any], *values: Value) -> Any:
    """A loop may read one large table or polygon at every turn."""
    known = values[0].context.fields
    key = make, *((value.shape, *value.array.flat) for value in values)
    if key not in known:
        known[key] = make(*values)
    return known[key]


def _layers(table: Array, grid: tuple[int, ...]) -> Array:
    return np.moveaxis(table.reshape(*grid, table.size // math.prod(grid)), -1, 0)


def _tables(*values: Value) -> list[Expr]:
    *axes, table = values
    _check_rising(axes)
    xs, ys = [*(axis.constant("a table") for axis in axes), np.zeros(1)][:2]
    return [data(Table(xs, ys, layer)) for layer in _layers(table.constant("a table"), (len(xs), len(ys)))]


def _check_rising(axes: list[Value]) -> None:
    for axis, name in zip(axes, ("xs", "ys")):
        what = f"the `{name}` of `interp`"
        if not axis.passes(lambda knots: bool((np.diff(knots) > 0).all()), what):
            raise diagnostics.bad_value(axis.span, what, "strictly rising")


def _written_out(at: tuple[Expr, ...], axes: list[Array], heights: Array) -> Expr:
    """A sum of ramps, one for each step of the table."""
    x, knots = at[0], axes[0]
    levels = [_written_out(at[1:], axes[1:], row) for row in heights] if at[1:] else list(heights)
    ramps = (((x - a) / (b - a)).apply("max", 0).apply("min", 1) for a, b in zip(knots, knots[1:]))
    return total([levels[0], *(ramp * (high - low) for ramp, low, high in zip(ramps, levels, levels[1:]))])


def depth_in_polygon(call: Value, point: Value, vertices: Value) -> Expr:
    """The distance to the boundary, negative outside."""
    if point.numbers().shape != (2,):
        raise point.wrong_shape("a point of 2 numbers")
    if vertices.numbers().shape[1:] != (2,) or len(vertices.array) < 3:
        raise vertices.wrong_shape("3 or more vertices of 2 numbers each")
    if leaf := _remembered(_polygon, vertices):
        return apply("distance", leaf, *point.array)
    call.spend(40 * len(vertices.array))
    with np.errstate(all="ignore"):
        return geometry.signed_distance(point.array, vertices.array)


def _polygon(vertices: Value) -> Expr | None:
    """None if it moves, or if it touches itself: an edge then does not tell which side is the inside."""
    if vertices.traits:
        return None
    if vertices.is_fixed:
        corners = geometry.corners(vertices.constant("a vertex"))
        if geometry.self_contact(corners) is None:
            return data(Polygon(corners))
    if not vertices.passes(
        lambda ring: geometry.self_contact(geometry.corners(ring)) != "crossing", "a vertex"
    ):
        advice = "list the vertices in order round the boundary"
        raise diagnostics.bad_value(vertices.span, "the polygon", "simple, with some area", advice)
    return None


def distance_in_map(call: Value, grid: Value, points: Value) -> Array:
    if grid.shape or not isinstance(grid.array.item(), OccupancyMap):
        raise grid.wrong_type("a map")
    if points.numbers().shape[-1:] != (2,):
        raise points.wrong_shape("a point of 2 numbers, or rows of them")
    leaf = data(grid.array.item())
    return call.each(lambda x, y: apply("distance", leaf, x, y), points.array[..., 0], points.array[..., 1])
