"""The distinct regions that a map shows."""

import re
from dataclasses import dataclass

import numpy as np

from stlc.ir.expr import evaluate
from stlc.report.plane import Plane, Point, Region
from stlc.report.playback import Playback

# Offsets on a spiral through all scales and directions, as complex numbers.
PROBES = np.logspace(-8, 8, 97) * np.exp(2.4j * np.arange(97))
HOLDS, FAILS = 1, -1  # the sides of a region's boundary, as the sign of its field


@dataclass(eq=False)
class Place:
    region: Region
    kept: bool  # it must hold throughout
    points: set[Point]  # that it is asked of
    side: int = HOLDS  # that is shaded
    outline: np.ndarray | None = None  # if that side is bounded and does not move

    @property
    def moves(self) -> bool:
        return bool(self.region.reads)

    @property
    def is_fence(self) -> bool:
        """Whether the path must stay inside its outline."""
        return self.kept and self.side == HOLDS

    @property
    def name(self) -> str:
        """Of the shaded side: `not clear` where the predicate `clear` fails. Or else of its task."""
        demand = self.region.demand
        if not demand.name:
            return "" if re.fullmatch(r"task\d+", demand.task) else demand.task
        is_negated = demand.label != demand.name
        predicate_fails = self.side == (HOLDS if is_negated else FAILS)
        return f"not {demand.name}" if predicate_fails else demand.name


def distinct_places(plane: Plane, plan: Playback) -> list[Place]:
    """Regions that agree at every probe are one, as an obstacle that several agents avoid is."""
    regions = list(plane.regions(plan.demands))
    values = _at_probes(regions, plane, plan)
    found: dict[tuple[bytes, bool], Place] = {}
    goals_first = sorted(regions, key=lambda region: region.demand.role != "reach")
    for region in goals_first:
        demand = region.demand
        excused = demand.unless or demand.ended_by or region.optional
        kept = demand.role == "keep" and not excused and bool(plan.during(demand).all())
        place = found.setdefault((abs(values[region]).tobytes(), kept), Place(region, kept, set()))
        if demand.role == place.region.demand.role:
            place.points.add(region.point)
    return list(found.values())


def _at_probes(regions: list[Region], plane: Plane, plan: Playback) -> dict[Region, np.ndarray]:
    """Each region's field around the first point's start, at times spread over the plan."""
    x, y = plan.values(plane.points[0])[:, 0]
    known = plan.at(np.linspace(0, len(plan.t) - 1, len(PROBES)).astype(int))
    values: dict[Region, np.ndarray] = {}
    for point in plane.points:
        own = [region for region in regions if region.point == point]
        probes = dict(zip(point, (x + PROBES.real, y + PROBES.imag)))
        values |= dict(zip(own, evaluate([region.field for region in own], known | probes)))
    return values
