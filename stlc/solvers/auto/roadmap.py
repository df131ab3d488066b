"""Ways around what must always be avoided, in the few states that it speaks of."""

from functools import reduce

import numpy as np

from stlc.codegen.emit import SERIES
from stlc.codegen.native import addresses, build, empty
from stlc.ir.expr import Expr, var, walk
from stlc.planning.scales import Scales

MOST_DIMENSIONS = 4
NODES, NEIGHBOURS, CHECKS = 500, 12, 24  # checks of each edge


class Roadmap:
    """A probabilistic roadmap: points where the invariants hold, joined where a line keeps them."""

    def __init__(self, scales: Scales, invariants: list[Expr], rng: np.random.Generator) -> None:
        self.rows = sorted({row for rows in map(states_in, invariants) if len(rows) > 1 for row in rows})
        self.points = np.empty((len(self.rows), 0))
        if 0 < len(self.rows) <= MOST_DIMENSIONS:
            kept = [value for value in invariants if set(states_in(value)) <= set(self.rows)]
            reads = [var("state", row) for row in self.rows]
            self._kernel = build(SERIES, reads, [reduce(Expr.at_most, kept)], scales.scalars)
            self._scalars = np.array(list(scales.scalars.values()))
            self.sizes = scales.states[self.rows, None]
            draws = rng.uniform(-1, 1, (len(self.rows), 3 * NODES))
            points = scales.middle[self.rows, None] + 1.2 * self.sizes * draws
            self.points = points[:, self._safe(points)][:, :NODES]
            self.neighbours, self.lengths = self._edges(self.points)

    def _safe(self, points: np.ndarray) -> np.ndarray:
        count = points.shape[1]
        rows = empty(SERIES, len(points) + 1, count)
        rows[:-1, :count] = points
        self._kernel(addresses(rows), self._scalars, 0, count)
        return rows[-1, :count] >= 0

    def _edges(self, sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each source's nearest points, and their distance: infinite where the way is blocked."""
        offsets = sources[:, :, None] - self.points[:, None]
        distances = np.linalg.norm(offsets / self.sizes[..., None], axis=0)
        nearest = np.argsort(distances, axis=1)[:, :NEIGHBOURS]
        shares = np.arange(1, CHECKS)[:, None, None] / CHECKS
        along = sources[:, None, :, None] * (1 - shares) + self.points[:, None, nearest] * shares
        clear = self._safe(along.reshape(len(self.rows), -1)).reshape(along.shape[1:]).all(axis=0)
        return nearest, np.where(clear, np.take_along_axis(distances, nearest, axis=1), np.inf)

    def between(self, start: np.ndarray, end: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        """The states after `start` on a short way to `end`. Jittered lengths vary the way."""
        if self.points.shape[1] < NEIGHBOURS:
            return [end]
        ends = np.array([start, end]).T[self.rows]
        if rng.random() < 0.8 and self._safe(np.linspace(ends[:, 0], ends[:, 1], 10 * CHECKS).T).all():
            return [end]
        (first, last), (leaving, arriving) = self._edges(ends)
        lengths = self.lengths * np.exp(rng.normal(0, 0.5, (len(self.lengths), 1)))
        to_go = np.full(len(lengths), np.inf)
        to_go[last] = arriving
        while ((through := (lengths + to_go[self.neighbours]).min(axis=1)) < to_go).any():
            to_go = np.minimum(to_go, through)
        way, options, steps = list[int](), first, leaving
        while (steps + to_go[options]).min() < np.inf and not (way and way[-1] in last):
            way.append(options[np.argmin(np.where(steps > 0, steps + to_go[options], np.inf))])
            options, steps = self.neighbours[way[-1]], lengths[way[-1]]
        states = np.linspace(start, end, len(way) + 2)[1:]
        states[:-1, self.rows] = self.points[:, way].T
        return list(states)


def states_in(value: Expr) -> list[int]:
    return sorted(leaf.data[1] for leaf in walk([value]) if leaf.kind == "state")
