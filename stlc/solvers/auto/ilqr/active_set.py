"""The constraints that a descent works with: invariants and witnesses, less the obstacles that are far away.

A clause is needed at samples, and over stretches between them. A stretch gives up to three constraints:
its two ends, where no sample covers them, and its least value in between.

Obstacles are listed as in a Verlet list: every one that the path could touch if it moved by a *skin*.
While the path stays within that skin, no other obstacle can matter.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stlc.planning.bounding import Hierarchy, boxes_of
from stlc.planning.continuous import obligations
from stlc.planning.instance import Instance
from stlc.planning.model import Model
from stlc.runtime import clause_values
from stlc.runtime.bisection import CONTROLS, Search
from stlc.runtime.clause_kernels import FACE
from stlc.runtime.clause_values import AHEAD, END, HELD_FACE, RECORD, START, Items, Table
from stlc.solvers.auto.ilqr.witnesses import Ban, Choice, Trees
from stlc.solvers.auto.options import Tuning

AT_SAMPLE, AT_START, AT_END, LEAST = range(4)  # the kinds of constraint. Each part of a stretch has a LEAST.
KINDS = 8


@dataclass(frozen=True)
class Rigour:
    """How the times between samples are treated. It rises when the confirmation finds a slip."""

    between: bool = False  # whether they are constrained at all
    parts: int = 1  # of a segment, in each of which a least value is sought
    pads: tuple[tuple[int, float], ...] = ()  # room that some clauses keep there, in units of their size


@dataclass(frozen=True, eq=False)
class Overrides:
    """Ways to push a descent out of its local optimum."""

    faces_of: np.ndarray | None = None  # a path: each sample is held to the face that is best on it
    ban: Ban | None = None  # a face that is then passed over
    dropped: np.ndarray | None = None  # a mask of the clauses to leave out


@dataclass(frozen=True, eq=False)
class ActiveSet:
    """Its items are the cost's terms, and then the constraints. The other arrays are of the constraints."""

    items: Items
    costs: int  # how many of the items
    keys: np.ndarray  # sorted; a constraint keeps its key from one list to the next
    clauses: np.ndarray
    samples: np.ndarray  # the nearest to each
    is_equality: np.ndarray
    pads: np.ndarray  # the room that each must keep
    choice: Choice
    centre: np.ndarray  # the path that it was listed on
    skin: np.ndarray | None  # by column; None where nothing is left out
    holds_faces: bool

    @cached_property
    def stretches(self) -> int:
        """How many constraints are least values, which take several evaluations each."""
        return int(np.count_nonzero(self.items.shares[:, END] > self.items.shares[:, START]))


@dataclass(frozen=True, eq=False)
class _Stretches:
    """Clauses over parts of steps. `starts` and `ends` are shares of the step."""

    clauses: np.ndarray
    steps: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    @staticmethod
    def joined(parts: list[_Stretches]) -> _Stretches:
        return _Stretches(
            *(np.concatenate(column) for column in zip(*(vars(part).values() for part in parts)))
        )


class _Roles:
    """What each clause of a model is to the active set."""

    def __init__(self, model: Model) -> None:
        table, requirements = model.clauses, model.requirements
        kinds = np.array([column.kind for column in model.columns])
        states = np.arange(len(kinds)) < len(model.problem.initial)
        self.is_steered = table.reading(np.isin(kinds, ["input", "level"]))
        self.reads_signals = table.reading(kinds == "signal")
        self.jumps = table.reading(~model.continuous)  # at a sample, or where a signal changes
        self.may_dip = table.varies & ~(table.is_affine & ~table.reading(model.continuous & ~model.straight))
        self.may_dip &= ~table.is_equality & ~table.is_decided
        self.is_checked = np.zeros(table.count, bool)
        checked = model.derived(obligations)
        self.is_checked[
            [*checked.leaves, *(number for each in checked.invariants for number in each.clauses)]
        ] = True
        self.is_checked &= ~table.is_decided

        self.is_obstacle = table.reading(states) & ~self.is_steered & ~table.is_affine & ~table.is_equality
        self.is_obstacle &= (table.face_counts > 1) | table.is_repelling | table.reads_data
        self.obstacle_columns = table.columns_of(self.is_obstacle) & states
        self.invariants = [
            np.array(each.clauses)[~table.is_decided[list(each.clauses)]] for each in requirements.invariants
        ]


class Lister:
    """One thread's memory for listing constraints."""

    def __init__(self, instance: Instance, table: Table, trees: Trees, tuning: Tuning) -> None:
        self._instance, self._table, self._trees, self._tuning = instance, table, trees, tuning
        self._model, self._mesh, self._steps = instance.model, instance.mesh, instance.problem.steps
        self.roles = roles = instance.model.derived(_Roles)
        self._ahead = instance.ahead
        dt, invariants = instance.problem.dt, self._model.requirements.invariants
        self._windows = [
            (each.window.start / dt, min(each.window.end / dt, self._steps)) for each in invariants
        ]
        obstacles = sum(int(roles.is_obstacle[clauses].sum()) for clauses in roles.invariants)
        self._culled = roles.is_obstacle & (obstacles > tuning.few_obstacles)
        self.floors: np.ndarray | None = None  # [clause, sample]: room to keep against noise
        self.effort = 0.0

    def refresh(self) -> None:
        """Forget what follows from the instance's values."""
        for name in ("_margins", "_hierarchy"):
            vars(self).pop(name, None)

    @property
    def culls(self) -> bool:
        return bool(self._culled.any())

    def constraints(
        self,
        path: np.ndarray,
        choice: Choice,
        rigour: Rigour,
        overrides: Overrides,
        steps: tuple[int, int],
    ) -> ActiveSet:
        """Those that the inputs of a range of steps can change."""
        points, stretches = [self._fixed_points, self._witness_points(choice)], []
        if rigour.between:
            stretches = [self._fixed_stretches, self._witness_stretches(choice)]
        skin = None
        if self.culls and (overrides.dropped is None or not overrides.dropped[self._culled].all()):
            skin, near_points, near_stretches = self._near(path)
            points.append(near_points)
            stretches += [near_stretches] * rigour.between
        clauses, samples = np.concatenate(points, axis=1)
        first, last = steps
        is_steered = self.roles.is_steered[clauses]
        free = (samples + is_steered > first) & (samples + (is_steered & (last < self._steps)) <= last)
        clauses, samples = clauses[free], samples[free]
        nodes = self._mesh.first[samples]
        keys, shares = (
            (nodes * KINDS + AT_SAMPLE) * self._model.clauses.count + clauses,
            np.zeros((len(nodes), 2)),
        )
        if stretches:
            more_keys, more_shares = self._between(_Stretches.joined(stretches), keys, rigour, path)
            keys, shares = np.concatenate([keys, more_keys]), np.concatenate([shares, more_shares])
        keys, order = np.unique(keys, return_index=True)
        if overrides.dropped is not None:
            kept = ~overrides.dropped[keys % self._model.clauses.count]
            keys, order = keys[kept], order[kept]
        return self._active_set(keys, shares[order], path, choice, rigour, skin, overrides)

    def _active_set(
        self,
        keys: np.ndarray,
        shares: np.ndarray,
        path: np.ndarray,
        choice: Choice,
        rigour: Rigour,
        skin: np.ndarray | None,
        overrides: Overrides,
    ) -> ActiveSet:
        table, (cost_clauses, cost_nodes) = self._model.clauses, self._cost_terms
        places, clauses = np.divmod(keys, table.count)
        nodes, kinds = np.divmod(places, KINDS)
        samples, at_sample, costs = self._mesh.steps[nodes], kinds == AT_SAMPLE, len(cost_clauses)
        items = table.items(np.concatenate([cost_clauses, clauses]), np.concatenate([cost_nodes, nodes]))
        items.rows[costs:, AHEAD] = self._ahead[samples] & at_sample
        items.shares[costs:, :2] = shares
        pads = np.zeros(len(keys))
        if rigour.pads:
            by_clause = np.zeros(table.count)
            by_clause[[clause for clause, _ in rigour.pads]] = [pad for _, pad in rigour.pads]
            pads = by_clause[clauses] * ~at_sample
        if self.floors is not None:
            pads += self.floors[clauses, samples] * at_sample
        holds_faces = overrides.faces_of is not None and bool(table.face_counts[clauses].max(initial=1) > 1)
        if holds_faces:
            if (ban := overrides.ban) and ban.face is not None:
                first, last, _ = ban.samples.indices(self._steps + 1)
                banned = (clauses == ban.clause) & (first <= samples) & (samples < last) & at_sample
                items.rows[costs:, HELD_FACE][banned] = -2 - ban.face
            clause_values.evaluate(self._table, items, overrides.faces_of)
            held = costs + np.flatnonzero(at_sample)
            items.rows[held, HELD_FACE] = items.records[items.rows[held, RECORD] + FACE]
        self.effort += 6e-5 + len(keys) * 1e-7
        samples = samples + (shares.sum(axis=1) > 1)
        is_equality = table.is_equality[clauses]
        return ActiveSet(
            items, costs, keys, clauses, samples, is_equality, pads, choice, path, skin, holds_faces
        )

    @cached_property
    def _cost_terms(self) -> tuple[np.ndarray, np.ndarray]:
        """The integrands at each step, then the running costs, then the terminal ones: clauses and nodes."""
        requirements, first = self._model.requirements, self._mesh.first
        summed = np.array([*requirements.integrands, *requirements.running], np.int64)
        clauses = np.concatenate([summed.repeat(self._steps), requirements.terminal]).astype(np.int64)
        return clauses, np.concatenate(
            [np.tile(first[:-1], len(summed)), first[[-1] * len(requirements.terminal)]]
        )

    def _samples_in(self, window: tuple[float, float]) -> np.ndarray:
        return np.arange(math.ceil(window[0] - 1e-6), math.floor(window[1] + 1e-6) + 1)

    @cached_property
    def _fixed_points(self) -> np.ndarray:
        """The invariants that are always listed: a row of clauses, and one of samples."""
        points = [np.zeros((2, 0), np.int64)]
        for clauses, window in zip(self.roles.invariants, self._windows):
            clauses, samples = clauses[~self._culled[clauses]], self._samples_in(window)
            points.append(np.array([clauses.repeat(len(samples)), np.tile(samples, len(clauses))]))
        return np.concatenate(points, axis=1)

    @cached_property
    def _fixed_stretches(self) -> _Stretches:
        found = [self._within(np.zeros(0, np.int64), np.zeros(0, np.int64), (0, 0))]
        for clauses, window in zip(self.roles.invariants, self._windows):
            clauses, steps = clauses[~self._culled[clauses]], np.arange(self._steps)
            found.append(self._within(clauses.repeat(len(steps)), np.tile(steps, len(clauses)), window))
        return _Stretches.joined(found)

    def _within(self, clauses: np.ndarray, steps: np.ndarray, window: tuple[float, float]) -> _Stretches:
        starts, ends = np.maximum(window[0] - steps, 0), np.minimum(window[1] - steps, 1)
        kept = (ends > starts + 1e-6) & self.roles.is_checked[clauses]
        starts, ends = np.where(starts < 1e-6, 0, starts), np.where(ends > 1 - 1e-6, 1, ends)
        return _Stretches(clauses[kept], steps[kept], starts[kept], ends[kept])

    def _witness_points(self, choice: Choice) -> np.ndarray:
        rows, samples = choice.needed[:, :: self._trees.stride].nonzero()
        clauses = self._trees.leaves[rows]
        return np.array([clauses, samples])[:, ~self._model.clauses.is_decided[clauses]]

    def _witness_stretches(self, choice: Choice) -> _Stretches:
        stride, checked = self._trees.stride, self.roles.is_checked[self._trees.leaves]
        cells = choice.needed[checked, :-1].reshape(int(checked.sum()), self._steps, stride)[..., 1:]
        rows, steps = cells.any(axis=2).nonzero()
        marked = cells[rows, steps]
        first, last = marked.argmax(axis=1) + 1, stride - 1 - marked[:, ::-1].argmax(axis=1)
        starts, ends = (first - first % 2) / stride, (last + last % 2) / stride
        return _Stretches(self._trees.leaves[checked][rows], steps, starts, ends)

    def _between(
        self, stretches: _Stretches, sample_keys: np.ndarray, rigour: Rigour, path: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The keys and shares of the constraints that stretches need, where they have little room."""
        mesh, roles, table = self._mesh, self.roles, self._model.clauses
        clauses, nodes, starts, ends, opens = self._by_segment(self._beyond_margins(stretches, path))
        at_start = (nodes * KINDS + AT_SAMPLE) * table.count + clauses
        sampled = np.sort(np.append(sample_keys, -1))

        def is_sampled(keys: np.ndarray) -> np.ndarray:
            return sampled[np.searchsorted(sampled, keys, "right") - 1] == keys

        settled = (nodes == mesh.first[self._instance.start]) & ~roles.is_steered[clauses]
        with_start = (opens | roles.reads_signals[clauses]) & (
            (starts > 0) | ~(is_sampled(at_start) | settled)
        )
        covered = (ends == 1) & is_sampled(at_start + 2 * KINDS * table.count) & ~roles.jumps[clauses]
        with_end = table.varies[clauses] & ~covered & ~table.is_equality[clauses]
        with_least = roles.may_dip[clauses] & (ends > starts)
        parts = [(with_start, AT_START, starts, starts), (with_end, AT_END, ends, ends)]
        for part in range(rigour.parts):
            low, high = (starts + (ends - starts) * (edge / rigour.parts) for edge in (part, part + 1))
            parts.append((with_least, LEAST + part, low, high))
        keys = np.concatenate([at_start[kept] + kind * table.count for kept, kind, _, _ in parts])
        shares = np.concatenate([np.column_stack([low[kept], high[kept]]) for kept, _, low, high in parts])

        clauses = keys % table.count
        items = table.items(clauses, keys // (table.count * KINDS), keep=False)
        items.shares[:, [START, END]] = shares
        clause_values.evaluate(self._table, items, path)
        self.effort += 1e-4 + len(keys) * 2.5e-7
        reach = np.where(roles.is_obstacle[clauses], self._tuning.near_obstacle, self._tuning.near_bound)
        near = ~(items.values > reach) | self._culled[clauses]
        return keys[near], shares[near]

    @cached_property
    def _margins(self) -> np.ndarray:
        """By clause: the room that it keeps at samples, and need not keep between them."""
        table, path = self._model.clauses, self._instance.known_path
        items = table.items(np.tile(np.arange(table.count), 2), 1, keep=False)
        items.rows[table.count :, AHEAD] = 1
        clause_values.evaluate(self._table, items, path)
        margins = np.nan_to_num(items.values[: table.count] - items.values[table.count :])
        return margins * ~(self.roles.jumps | self.roles.reads_signals)

    def _beyond_margins(self, stretches: _Stretches, path: np.ndarray) -> _Stretches:
        """Less the whole steps that are too short to use up a clause's margin."""
        if not self._margins.any():
            return stretches
        moves = np.abs(np.diff(path[self._mesh.first], axis=0)) / self._instance.scales.sizes
        strides = moves[:, self._model.continuous].max(axis=1, initial=0)
        is_safe = self._margins[stretches.clauses] > 2 * strides[stretches.steps]
        is_safe &= (stretches.starts == 0) & (stretches.ends == 1)
        return _Stretches(*(column[~is_safe] for column in vars(stretches).values()))

    def _by_segment(self, stretches: _Stretches) -> tuple[np.ndarray, ...]:
        """Clauses, nodes, starts and ends by segment of the mesh, and whether each is its stretch's first."""
        mesh, free = self._mesh, stretches.steps >= self._instance.start
        clauses, steps, starts, ends = (column[free] for column in vars(stretches).values())
        if len(mesh.spans) == self._steps:
            return clauses, 2 * steps, starts, ends, np.ones(len(steps), bool)
        dt = self._instance.problem.dt
        first = mesh.locate((steps + starts + 1e-9) * dt)[0] // 2
        counts = np.maximum(mesh.locate((steps + ends - 1e-9) * dt)[0] // 2 - first + 1, 1)
        stretch = np.repeat(np.arange(len(first)), counts)
        within = np.arange(len(stretch)) - np.repeat(counts.cumsum() - counts, counts)
        segments = first[stretch] + within
        edges = (
            ((steps + edge)[stretch] * dt - mesh.times[2 * segments]) / mesh.spans[segments]
            for edge in (starts, ends)
        )
        low, high = (np.round(np.clip(edge, 0, 1), 7) for edge in edges)
        return clauses[stretch], 2 * segments, low, high, within == 0

    @cached_property
    def _hierarchy(self) -> Hierarchy:
        crowds = [clauses[self._culled[clauses]] for clauses in self.roles.invariants]
        return Hierarchy(self._model.clauses, self._instance.trace_view, crowds)

    def _near(self, path: np.ndarray) -> tuple[np.ndarray, np.ndarray, _Stretches]:
        """The skin, and the obstacles within it. The skin is thinned until few enough are."""
        instance, tuning, width = self._instance, self._tuning, len(self._model.system.leaves)
        hierarchy, first = self._hierarchy, self._mesh.first
        ends = path[first, :width]
        low = np.minimum(np.minimum.reduceat(path[:-1, :width], first[:-1]), ends[1:])
        high = np.maximum(np.maximum.reduceat(path[:-1, :width], first[:-1]), ends[1:])
        controls = np.repeat(low[..., None], CONTROLS, axis=2)
        controls[..., -1] = high
        boxes = boxes_of(controls)
        sizes = instance.scales.sizes * self.roles.obstacle_columns
        agents = len(self._model.requirements.agents)
        allowed = tuning.obstacles_in_sight * self._steps * agents
        share = tuning.skin
        while True:
            search = Search(0, 1 << 60, False, share * sizes[:width], margins=True)
            points, stretches = [], []
            for nodes, window in zip(hierarchy.roots, self._windows):
                roots = np.empty((len(nodes), 3), np.int64)
                roots[:, 0], roots[:, 1:] = (
                    nodes,
                    (max(math.ceil(window[0]) - 1, instance.start), math.ceil(window[1])),
                )
                cells = hierarchy.search(roots, controls, boxes, search)
                clauses, steps = cells.clauses, cells.starts.astype(np.int64)
                inside = (steps + 1 > window[0] - 1e-6) & (steps + 1 < window[1] + 1e-6)
                points.append(np.array([clauses[inside], steps[inside] + 1]))
                stretches.append(self._within(clauses, steps, window))
                self.effort += 4e-5 + cells.bounds * 6e-8
            if sum(each.shape[1] for each in points) <= allowed or share < tuning.skin / 20:
                return share * sizes, np.concatenate(points, axis=1), _Stretches.joined(stretches)
            share /= 2
