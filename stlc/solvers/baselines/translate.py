"""Expressions and smooth robustness in CasADi."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any

import casadi as ca
import numpy as np

from stlc.ir.expr import Expr, const, variables, walk
from stlc.ir.fields.field import Field
from stlc.ir.fields.outline import Polygon
from stlc.ir.fields.table import Table
from stlc.ir.geometry import convex_turn, signed_distance
from stlc.ir.operators import OPERATORS, TINY
from stlc.planning.run import NotApplicable
from stlc.solvers.baselines.graph import ALL, ANY, LogicGraph

FAR = 1e6  # stands for infinity in smooth robustness
INLINED_VERTICES = 32  # a polygon with more stays one function, called for each sample


def translate(
    roots: Iterable[Expr], rows: Mapping[Expr, Any], other: Callable[..., Any] | None = None
) -> list[Any]:
    """Each expression as a row of samples, or one number. `other` makes the nodes that are not pointwise."""
    roots, done = list(roots), dict(rows)
    for expr in walk(roots, rows.__contains__):
        if expr in done:
            continue
        args = [done[arg] for arg in expr.args]
        match expr.op:
            case "const":
                value = ca.DM(expr.data)
            case "data":
                value = expr.data
            case "interp" | "distance":
                value = _looked_up(*args)
            case "neg":
                value = -args[0]
            case "frozen":
                value = args[0]
            case "select":
                value = ca.if_else(ca.lt(*args[:2]), *args[2:])
            case "sqrt":
                value = ca.sqrt(ca.fmax(args[0], TINY))  # `norm` has no slope at zero
            case op if op in OPERATORS:
                value = getattr(ca, OPERATORS[op].casadi)(*args)
            case _:
                assert other
                value = other(expr, *args)
        done[expr] = value
    return [done[root] for root in roots]


def _looked_up(field: Field, x: Any, y: Any) -> Any:
    if isinstance(x, ca.DM) and isinstance(y, ca.DM):  # known numbers, such as a function of time
        lookup = OPERATORS["interp" if isinstance(field, Table) else "distance"]
        return ca.DM(lookup.value(field, x.full(), y.full()))
    samples = max(x.numel(), y.numel())
    x, y = (value + ca.DM.zeros(1, samples) for value in (x, y))
    if isinstance(field, Table):
        return _interpolated(field, x, y)
    if isinstance(field, Polygon):
        return _depth(field).map(samples)(x, y)
    raise NotApplicable(
        "`nlp` and `mpc` cannot take a map's `distance`: use `auto`, or polygons with `inside`"
    )


def _interpolated(table: Table, x: Any, y: Any) -> Any:
    """CasADi's tables go on in straight lines beyond their edges, and need two knots on each axis."""
    axes = [(knots, value) for knots, value in ((table.xs, x), (table.ys, y)) if len(knots) > 1]
    function = ca.interpolant("table", "linear", [knots for knots, _ in axes], table.heights.ravel("F"))
    rows = [ca.fmin(ca.fmax(value, knots[0]), knots[-1]) for knots, value in axes]
    return function.map(x.numel())(ca.vertcat(*rows))


@lru_cache(maxsize=64)
def _depth(polygon: Polygon) -> Any:
    """The signed distance into it, written out for one point."""
    point, symbols = variables("coordinate", 2), [ca.SX.sym(name) for name in "xy"]
    vertices = np.vectorize(const)(polygon.vertices)
    depth = signed_distance(np.array(point), vertices, convex_turn(polygon.vertices))
    options = {"never_inline": len(vertices) > INLINED_VERTICES}
    return ca.Function("depth", symbols, translate([depth], dict(zip(point, symbols))), options)


def smooth(graph: LogicGraph, nodes: Iterable[int]) -> Any:
    """The function from leaves and a sharpness to some nodes' log-sum-exp robustness (Pant et al., 2017)."""
    leaves, sharpness = ca.SX.sym("leaves", graph.leaf_count), ca.SX.sym("sharpness")

    def highest(parts: list[Any]) -> Any:
        return ca.logsumexp(ca.vertcat(*parts)) if parts else ca.SX(-FAR)

    joins = {ANY: highest, ALL: lambda parts: -highest([-part for part in parts])}
    values = graph.evaluate(ca.vertsplit(leaves * sharpness) if leaves.numel() else [], joins)
    result = ca.vertcat(ca.SX(0, 1), *(values[node] for node in nodes)) / sharpness
    return ca.Function("smooth", [leaves, sharpness], [result])
