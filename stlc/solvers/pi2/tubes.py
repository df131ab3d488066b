"""A funnel around each body's track: one more predicate, "be near where the route is now"."""

from dataclasses import dataclass

from stlc.ir.expr import Expr, total, var
from stlc.ir.problem import Funnel
from stlc.planning.model import Model
from stlc.solvers.auto.routing.bodies import find_bodies
from stlc.solvers.pi2.predicates import ControlAffine, Predicate


@dataclass(frozen=True)
class Tube:
    """Its robustness is minus the distance from `centre`, and its funnel's upper bound is zero."""

    body: int
    columns: list[int]  # of the body's position
    centre: list[Expr]  # rows of the policy's table
    units: list[Expr]  # scalars: the length that counts as 1 along each axis
    steepness: Expr  # a scalar: one over the funnel's width
    rate: Expr  # a scalar: how fast the inputs can change the distance
    predicate: Predicate


def tubes_of(model: Model, dynamics: ControlAffine) -> list[Tube]:
    """For each body that the inputs can move."""
    tubes, x = [], dynamics.problem.x
    for index, body in enumerate(model.derived(find_bodies)):
        columns = list(body.columns)
        centre, units = ([var(kind, column) for column in columns] for kind in ("centre", "unit"))
        gaps = [(x[column] - middle) / unit for column, middle, unit in zip(columns, centre, units)]
        value = -(total(gap * gap for gap in gaps) + 1e-12).apply("sqrt")
        if found := dynamics.looked_ahead(value):
            height, looks = found
            predicate = Predicate(value, height, looks, dynamics.input_gains(height), None, "", Funnel())
            steepness, rate = var("tube steepness", index), var("tube rate", index)
            tubes.append(Tube(index, columns, centre, units, steepness, rate, predicate))
    return tubes
