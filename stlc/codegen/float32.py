"""Rewrites that make float32 lanes fast, and accurate far from the origin."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np

from stlc.ir import geometry, polynomials
from stlc.ir.expr import ZERO, Expr, node, rebuild, substitute, var, walk
from stlc.ir.fields.outline import Polygon
from stlc.ir.operators import OPERATORS
from stlc.ir.semantics import final, prev
from stlc.ir.shapes import Fold

SMALL_POLYGON = 16  # up to so many edges, trying each on all lanes at once beats a search for each lane


def from_origin(roots: Iterable[Expr], states: Sequence[Expr]) -> list[Expr]:
    """Read each state's row as its offset from an "origin" scalar, as lanes store it."""
    shifted: dict[Expr, Expr] = {}
    for state in states:
        origin = var("origin", state.data[1])
        shifted |= {read: read + origin for read in (state, prev(state), final(state))}
    roots = list(roots)
    for scan in [expr for expr in walk(roots) if expr.op == "fold"]:
        initial, *rows = scan.args
        rows = [row if row.kind == "state" else substitute([row], shifted)[0] for row in rows]
        shifted[scan] = node("fold", (*substitute([initial], shifted), *rows), _with_origins(scan))
    return substitute(roots, shifted)


def _with_origins(scan: Expr) -> Fold:
    """The loop of a fold, with each member's origins added inside it."""
    loop = scan.data
    moving = [place for place, slot in enumerate(loop.row_slots) if slot.kind == "state"]
    origins = {loop.row_slots[place]: var("origin", place) for place in moving}
    (body,) = substitute([loop.body], {slot: slot + origin for slot, origin in origins.items()})
    scalars = tuple(
        (*own, *(var("origin", scan.args[rows[place]].data[1]) for place in moving))
        for own, rows in zip(loop.scalars, loop.rows)
    )
    return replace(loop, body=body, scalar_slots=(*loop.scalar_slots, *origins.values()), scalars=scalars)


def normals(count: int, first_stream: int = 0) -> list[Expr]:
    """Independent standard normal draws, by Box and Muller's method."""
    draws = []
    for stream in range(first_stream, first_stream + count, 2):
        radius = (-2 * polynomials.positive_log(var("random", stream).apply("abs"))).at_least(0).apply("sqrt")
        sine = polynomials.small_sin(var("random", stream + 1) * (math.pi / 2))
        cosine = (1 - sine * sine).at_least(0).apply("sqrt")
        draws += [radius * (1 - 2 * sine * sine), 2 * radius * sine * cosine]
    return draws[:count]


def for_lanes(roots: Sequence[Expr], reads: Collection[Expr], shared: Collection[Expr]) -> list[Expr]:
    """Split each sum into the part that differs by lane and the rest, which stays in float64.

    So `(origin + x) - goal` becomes `x + (origin - goal)`, and map coordinates lose no digits.
    """
    roots = _without_small_polygons(roots)
    parts: dict[Expr, tuple[Expr, Expr]] = {}
    timed: set[Expr] = set()

    def whole(expr: Expr) -> Expr:
        return parts[expr][0] + parts[expr][1]

    for expr in walk(roots, lambda e: e.op not in OPERATORS):
        if expr.op == "result":
            (loop,) = expr.args
            if loop not in parts:
                parts[loop] = rebuild(loop, for_lanes(loop.args, reads, shared)), ZERO
            parts[expr] = rebuild(expr, [whole(loop)]), ZERO
            continue
        if expr.op not in OPERATORS:
            by_lane = expr in reads or expr.kind in ("random", "carried")
            parts[expr] = (expr, ZERO) if by_lane else (ZERO, expr)
            if expr in shared:
                timed.add(expr)
            continue
        if not timed.isdisjoint(expr.args):
            timed.add(expr)
        varying, common = zip(*(parts[arg] for arg in expr.args))
        scales = expr.op in ("mul", "div") and varying[1] is ZERO
        if all(part is ZERO for part in varying):
            parts[expr] = ZERO, rebuild(expr, common)
        elif expr.op in ("add", "sub", "neg"):
            parts[expr] = rebuild(expr, varying), rebuild(expr, common)
        elif scales or (expr.op == "mul" and varying[0] is ZERO):
            scaled, factor = expr.args if scales else expr.args[::-1]
            by = whole(factor) if expr.op == "mul" else 1 / whole(factor)
            own, rest = (whole(scaled), ZERO) if expr in timed else parts[scaled]
            parts[expr] = own * by, rest * by
        else:
            args, fast = [whole(arg) for arg in expr.args], OPERATORS[expr.op].fast
            parts[expr] = fast(*args) if fast else rebuild(expr, args), ZERO
        if parts[expr][1] is ZERO:
            timed.discard(expr)
    return [whole(root) for root in roots]


def _without_small_polygons(roots: Sequence[Expr]) -> Sequence[Expr]:
    """With their distances written out. The vertices stay in the data, so moving them needs no other code."""
    nodes = walk(roots, lambda e: e.op not in OPERATORS)
    written = {}
    for expr in nodes:
        polygon = expr.args[0].data if expr.op == "distance" else None
        if isinstance(polygon, Polygon) and len(polygon.vertices) <= SMALL_POLYGON:
            data, *point = expr.args
            vertices = np.array([[data.apply("element", place) for place in pair] for pair in polygon.places])
            turn = geometry.convex_turn(polygon.vertices)
            written[expr] = geometry.signed_distance(np.array(point), vertices, turn)
    leaves = {expr: expr for expr in nodes if expr.op not in OPERATORS}
    return substitute(roots, leaves | written) if written else roots
