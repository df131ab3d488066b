"""Questions about where a body may be, answered by the mission's own clauses, however they are spelled."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from stlc.ir.clauses import number_of
from stlc.ir.formula import And, Compare, Formula, children, comparisons
from stlc.planning.bounding import Hierarchy, boxes_of
from stlc.planning.clause_table import View
from stlc.planning.curves import lines
from stlc.planning.instance import Instance
from stlc.runtime import clause_values
from stlc.runtime.bisection import Search
from stlc.runtime.clause_values import AHEAD, CLAUSE, Items
from stlc.solvers.auto.routing.bodies import Bodies

CHUNK = 1 << 13  # segments in one search
DEPTH = 7  # halvings of a segment
SAMPLED = 6  # points of a segment at which an enclosure is tested
PROJECTIONS = 12  # Newton steps onto a region, and one more for each of its clauses
INSIDE = 1e-4  # how far inside a region they aim, in units of a clause's size
BISECTIONS = 32


class Region(NamedTuple):
    """Where a body is when some clauses all hold."""

    body: int
    clauses: tuple[int, ...]


class OutOfTime(Exception):
    """The run is over, in the middle of the planner's work."""


class Space:
    """A point has a column for each axis, and then one for the time. All other states are as they are now."""

    def __init__(self, instance: Instance, bodies: Bodies, is_over: Callable[[], bool]) -> None:
        self.bodies, self.is_over = bodies, is_over
        self._clauses = instance.model.clauses
        now = instance.known_path[instance.mesh.first[instance.start]]
        self.starts = [now[list(body.columns)] for body in bodies]
        self.sizes = [instance.scales.sizes[list(body.columns)] for body in bodies]
        columns = bodies.axes.copy()
        self._time = columns[instance.model.time_column] = columns.max() + 1
        self._view = View.of(columns, now, instance.scalars)
        self._table = self._clauses.table_of(self._view)
        self.kinds = self._kinds()
        self._hierarchies: dict[int, Hierarchy] = {}
        self.effort = 0.0

    def check_time(self) -> None:
        if self.is_over():
            raise OutOfTime

    def _kinds(self) -> list[int]:
        """For each body, the first that has the same walls. Those share a roadmap."""
        hashes, rng = np.zeros(self._clauses.count, np.int64), np.random.default_rng(0)
        for group in self._clauses.groups:
            places = self._view.renumbered(group.slots)
            mixers = rng.integers(1 << 40, size=places.shape[1] + 1)
            hashes[group.numbers] = (places @ mixers[1:] + mixers[0]) ** 2
        first: dict[object, int] = {}
        keys = [
            (len(body.columns), int(hashes[list(body.walls)].sum()), body.enclosures) for body in self.bodies
        ]
        return [first.setdefault(key, index) for index, key in enumerate(keys)]

    def _points(self, positions: np.ndarray, times: np.ndarray | float = 0.0) -> np.ndarray:
        """With a spare first row, since node 0 counts as the first sample."""
        points = np.zeros((len(positions) + 1, self._view.width))
        points[1:, : positions.shape[1]], points[1:, self._time] = positions, times
        return points

    def _items(self, clauses: np.ndarray, positions: np.ndarray, keep: bool = False) -> Items:
        """Each clause at one of the positions, less its margin."""
        items = self._clauses.items(clauses, positions + 1, keep)
        items.rows[:, AHEAD] = 1
        return items

    def _rooms(self, items: Items, points: np.ndarray) -> np.ndarray:
        """At least zero where an item holds. An equality holds in a thin shell."""
        clause_values.evaluate(self._table, items, points)
        self.effort += 4e-5 + len(items.rows) * 8e-8
        is_equality = self._clauses.is_equality[items.rows[:, CLAUSE]]
        return np.where(is_equality, INSIDE - np.abs(items.values), items.values)

    def values(
        self, clauses: Sequence[int], positions: np.ndarray, times: np.ndarray | float = 0.0
    ) -> np.ndarray:
        """Each clause's room at each position: [clause, position]."""
        each = np.tile(np.arange(len(positions)), len(clauses))
        items = self._items(np.repeat(np.array(clauses, np.int64), len(positions)), each)
        return self._rooms(items, self._points(positions, times)).reshape(len(clauses), len(positions))

    def inside(self, region: Region, positions: np.ndarray, times: np.ndarray | float = 0.0) -> np.ndarray:
        return (self.values(region.clauses, positions, times) >= 0).all(axis=0)

    def _items_by_region(self, regions: Sequence[Region], each: int, keep: bool) -> tuple[Items, np.ndarray]:
        """For `each` positions to a region. Also returns where each position's items begin."""
        counts = np.repeat([len(region.clauses) for region in regions], each)
        clauses = np.concatenate([region.clauses * each for region in regions])
        return self._items(clauses, np.repeat(np.arange(len(counts)), counts), keep), counts.cumsum() - counts

    def holds(self, regions: Sequence[Region], positions: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Whether each lies in its region. Positions are indexed [region, candidate, axis]."""
        items, firsts = self._items_by_region(regions, positions.shape[1], keep=False)
        points = self._points(positions.reshape(len(firsts), -1), times.repeat(positions.shape[1]))
        return (np.minimum.reduceat(self._rooms(items, points), firsts) >= 0).reshape(positions.shape[:2])

    def project(
        self, regions: Sequence[Region], positions: np.ndarray, times: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Move such positions into their regions by Newton steps, and say which got there."""
        _, each, dimensions = positions.shape
        items, firsts = self._items_by_region(regions, each, keep=True)
        owners = np.repeat(np.arange(len(firsts)), np.diff(firsts, append=len(items.rows)))
        points = self._points(positions.reshape(-1, dimensions), times.repeat(each))
        sizes = np.array([self.sizes[region.body].max() for region in regions]).repeat(each)[:, None]
        item, column, place = self._clauses.gradient_entries(items)
        on_axis = self.bodies.axes[column] >= 0
        item, axis, place = item[on_axis], self.bodies.axes[column[on_axis]], place[on_axis]
        aims = np.where(self._clauses.is_equality[items.rows[:, CLAUSE]], 0, INSIDE)

        for turn in range(PROJECTIONS + max(len(region.clauses) for region in regions)):
            rooms = np.nan_to_num(self._rooms(items, points), nan=-1.0)
            least = np.minimum.reduceat(rooms, firsts)
            if (least >= 0).all():
                break
            worst = np.zeros(len(firsts), np.int64)
            is_worst = rooms == least[owners]
            worst[owners[is_worst]] = np.flatnonzero(is_worst)
            gradients = np.zeros((len(rooms), dimensions))
            gradients[item, axis] = items.records[place]
            gradients = gradients[worst] * sizes
            lengths = (aims - items.values)[worst] / ((gradients**2).sum(axis=1) + 1e-12) * (least < 0)
            longest = 2.0 ** min(turn + 1, PROJECTIONS)  # in sizes, which may be far too small
            points[1:, :dimensions] += (
                np.nan_to_num(gradients * lengths[:, None]).clip(-longest, longest) * sizes
            )
            self.effort += 6e-5 + len(rooms) * 8e-8
        return points[1:, :dimensions].reshape(positions.shape), (least >= 0).reshape(positions.shape[:2])

    def is_convex(self, body: int) -> bool:
        walls, enclosures = list(self.bodies[body].walls), self.bodies[body].enclosures
        return bool(self._clauses.is_affine[walls].all()) and not enclosures

    def is_free(self, body: int, points: np.ndarray) -> np.ndarray:
        return ~self._meets(body, self._walls(body), points, points, depth=0) & self._is_enclosed(
            body, points
        )

    def is_cramped(
        self, body: int, points: np.ndarray, padding: np.ndarray, doors: Sequence[int]
    ) -> np.ndarray:
        """Whether a box around each point may meet a wall, or one of some doors."""
        if self.bodies[body].enclosures:
            return np.ones(len(points), bool)
        return self._meets(body, [*self._walls(body), *doors], points, points, depth=0, padding=padding)

    def blocked(
        self, body: int, starts: np.ndarray, ends: np.ndarray, doors: Sequence[int] = ()
    ) -> np.ndarray:
        """Whether each segment meets a wall, or one of some doors."""
        found = self._meets(body, [*self._walls(body), *doors], starts, ends)
        if self.bodies[body].enclosures:
            for share in np.linspace(0, 1, SAMPLED):
                found |= ~self._is_enclosed(body, starts + share * (ends - starts))
        return found

    def meets(self, body: int, door: Sequence[int], starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """The same for one door alone."""
        return self._meets(body, list(door), starts, ends)

    def _walls(self, body: int) -> list[int]:
        """As nodes of its hierarchy."""
        return self._hierarchy(body).roots[0].tolist()

    def _hierarchy(self, body: int) -> Hierarchy:
        kind = self.kinds[body]
        if kind not in self._hierarchies:
            self._hierarchies[kind] = Hierarchy(self._clauses, self._view, [self.bodies[kind].walls])
        return self._hierarchies[kind]

    def _meets(
        self,
        body: int,
        nodes: list[int],
        starts: np.ndarray,
        ends: np.ndarray,
        depth: int = DEPTH,
        padding: np.ndarray | None = None,
    ) -> np.ndarray:
        found, widths = np.zeros(len(starts), bool), np.zeros(self._view.width)
        if padding is not None:
            widths[: len(padding)] = padding
        search = Search(depth, 1 << 60, True, widths, margins=True)
        for first in range(0, len(starts) if nodes else 0, CHUNK):
            self.check_time()
            chunk = slice(first, first + CHUNK)
            controls = lines(self._points(starts[chunk])[1:], self._points(ends[chunk])[1:])
            roots = np.array([(node, 0, len(controls)) for node in nodes])
            cells = self._hierarchy(body).search(roots, controls, boxes_of(controls), search)
            found[chunk] = cells.marks
            self.effort += 8e-5 + len(controls) * 1.5e-7 + cells.bounds * 6e-8
        return found

    def _is_enclosed(self, body: int, positions: np.ndarray) -> np.ndarray:
        enclosures = And(self.bodies[body].enclosures)
        if not enclosures.parts:
            return np.ones(len(positions), bool)
        leaves = comparisons(enclosures)
        holds = dict(zip(leaves, self.values([number_of(leaf) for leaf in leaves], positions) >= 0))

        def truth(formula: Formula) -> np.ndarray:
            if isinstance(formula, Compare):
                return holds[formula]
            parts = [truth(part) for part in children(formula)]
            return np.all(parts, axis=0) if isinstance(formula, And) else np.any(parts, axis=0)

        return truth(enclosures)

    def bounds(self, body: int) -> tuple[np.ndarray, np.ndarray]:
        """The box that plain bounds on single coordinates leave. Its sides may be infinite."""
        start, sizes = self.starts[body], self.sizes[body]
        low, high = np.full(len(start), -np.inf), np.full(len(start), np.inf)
        planes = [number for number in self.bodies[body].walls if self._clauses.is_affine[number]]
        values = self.values(planes, np.vstack([start, start + np.diag(sizes)]))
        for value, rises in zip(values[:, 0], values[:, 1:] - values[:, :1]):
            if np.count_nonzero(rises) == 1:
                axis = np.flatnonzero(rises)[0]
                edge = start[axis] - value / rises[axis] * sizes[axis]
                if rises[axis] > 0:
                    low[axis] = max(low[axis], edge)
                else:
                    high[axis] = min(high[axis], edge)
        return low, high

    def box_around(self, body: int, points: np.ndarray) -> np.ndarray:
        """With room for detours. Where the body's own bounds are not far off, it reaches to them."""
        low, high, sizes = points.min(axis=0), points.max(axis=0), self.sizes[body]
        room = max(0.25 * ((high - low) / sizes).max(), 0.1) * sizes
        least, most = self.bounds(body)
        is_bounded = most - least < 6 * (high - low + 2 * room)
        low, high = np.maximum(low - room, least), np.minimum(high + room, most)
        return np.where(is_bounded, [least, most], [low, high])

    def least_distances(self, clauses: np.ndarray, firsts: np.ndarray, reach: np.ndarray) -> np.ndarray:
        """For clauses on two bodies: the least share of `reach` by which the first must be off the other."""
        body_of = np.full(len(self.bodies.axes), -1)
        for index, body in enumerate(self.bodies):
            body_of[list(body.columns)] = index
        # The first body's position is read from the points, and the other's from their time, which is zero.
        item, column, _ = self._clauses.gradient_entries(self._clauses.items(clauses, 0))
        places = self._clauses.slot_places(clauses[item], np.arange(len(item)) - np.searchsorted(item, item))
        slots = self._table.slots.copy()
        slots[places[(body_of[column] >= 0) & (body_of[column] != firsts[item])]] = self._time
        table, items = self._table._replace(slots=slots), self._items(clauses, np.arange(len(clauses)))
        low, high = np.zeros(len(clauses)), np.ones(len(clauses))
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            clause_values.evaluate(table, items, self._points(middle[:, None] * reach))
            low, high = np.where(items.values >= 0, [low, middle], [middle, high])
        self.effort += BISECTIONS * (2e-5 + len(clauses) * 5e-8)
        return high
