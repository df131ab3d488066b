"""An atlas of a mission: a place in each region that a visit names, and each body's chart."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stlc.solvers.auto.options import Tuning
from stlc.solvers.auto.routing.chart import Chart
from stlc.solvers.auto.routing.roadmap import Doors, Mover
from stlc.solvers.auto.routing.space import Region, Space
from stlc.solvers.auto.routing.speed import Speed

AROUND = 0.3  # of a body's size: how far off the points start that are projected onto a region


@dataclass(frozen=True, eq=False)
class Place:
    point: np.ndarray
    radius: float = 0.0  # the steps from there to the nearest edge of its region
    extent: float = 0.0  # and to the furthest


class Atlas:
    """It remembers what it has worked out, for one instance."""

    def __init__(self, space: Space, speeds: Sequence[Speed], tuning: Tuning, horizon: int) -> None:
        self.space, self.speeds, self._tuning, self.horizon = space, speeds, tuning, horizon
        self.places: dict[Region, Place] = {}
        self._tried: set[Region] = set()
        self._charts: dict[tuple[int, Doors], Chart] = {}

    def locate(self, regions: dict[Region, float]) -> None:
        """Find places for regions, each at a time. One with no free point gets none."""
        fresh = [region for region in regions if region not in self._tried]
        self._tried.update(fresh)
        for dimensions in {len(self.space.starts[region.body]) for region in fresh}:
            alike = [region for region in fresh if len(self.space.starts[region.body]) == dimensions]
            self._locate(alike, np.array([regions[region] for region in alike]))

    def _locate(self, regions: list[Region], times: np.ndarray) -> None:
        """Project points onto each region from all sides. Their mean lies well inside, if it is convex."""
        space = self.space
        starts = np.array([space.starts[region.body] for region in regions])
        sizes = np.array([space.sizes[region.body] for region in regions])[:, None]
        axes = np.eye(starts.shape[1])
        offsets = AROUND * sizes * np.vstack([0 * axes[0], axes, -axes])
        edges, found = space.project(regions, starts[:, None] + offsets, times)
        distances = np.where(found, np.linalg.norm((edges - starts[:, None]) / sizes, axis=2), np.inf)
        nearest = edges[np.arange(len(regions)), distances.argmin(axis=1)]
        edges, found = space.project(regions, nearest[:, None] + offsets, times)

        counts = np.maximum(found.sum(axis=1), 1)[:, None, None]
        means = (edges * found[..., None]).sum(axis=1, keepdims=True) / counts
        candidates = np.concatenate([means, (means + edges) / 2, edges], axis=1)  # innermost first
        good = space.holds(regions, candidates, times)
        kinds = np.array([space.kinds[region.body] for region in regions])
        for kind in set(kinds.tolist()):
            own = candidates[kinds == kind]
            good[kinds == kind] &= space.is_free(kind, own.reshape(-1, len(axes))).reshape(own.shape[:2])
        for index in np.flatnonzero(good.any(axis=1)).tolist():
            point, region = candidates[index, good[index].argmax()], regions[index]
            steps = self.speeds[region.body].steps(edges[index, 1:][found[index, 1:]] - point)
            self.places[region] = Place(point, *((steps.min(), steps.max()) if len(steps) else ()))

    def chart(self, body: int, doors: Doors) -> Chart | None:
        """None where the free space is convex, so that every way is straight."""
        if self.space.is_convex(body) and not any(doors):
            return None
        key = (body, doors) if any(doors) else (self.space.kinds[body], ())
        if key not in self._charts:
            mover = Mover(self.space, key[0], self.speeds[body], key[1])
            self._charts[key] = Chart(mover, self._tuning, self.horizon)
        return self._charts[key]

    def sharpen(self) -> bool:
        """Whether any chart has become finer."""
        return any([chart.sharpen() for chart in self._charts.values()])  # noqa: C419
