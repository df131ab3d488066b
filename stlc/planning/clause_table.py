"""A model's clauses as arrays, for the loops in `runtime.clause_values` and `runtime.bisection`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stlc.codegen.clock import compiling
from stlc.codegen.native import Kernel
from stlc.ir.clauses import DECISIVE, Clause, Face, Template
from stlc.ir.corners import SOFT_CONSTRAINT, SOFT_COST
from stlc.ir.expr import Expr, const, var, walk
from stlc.ir.integrators import is_affine
from stlc.ir.requirements import AT_FIRST_SAMPLE, Requirements
from stlc.runtime import bisection, clause_kernels, clause_values
from stlc.runtime.clause_kernels import GRADIENT, Derivatives
from stlc.runtime.clause_values import CLAUSE, FIRST_SLOT, HELD_FACE, NODE, RECORD, Items, Table

_UNSEEN = Clause(Template((Face(const(DECISIVE)),), ()), ())  # stands for a clause with no state-space form


@dataclass(frozen=True, eq=False)
class Group:
    """The clauses of one template."""

    template: Template
    is_cost: bool
    numbers: np.ndarray
    slots: np.ndarray  # by clause: a column, or a place among the scalars plus the number of columns
    weights: np.ndarray  # likewise, for each face's weight


@dataclass(frozen=True, eq=False)
class View:
    """Points with fewer columns than a path has. Every other column has a fixed value among the scalars."""

    places: np.ndarray  # by column of a path: its column here, or `width` plus its place among the scalars
    width: int
    scalars: np.ndarray

    @classmethod
    def of(cls, columns: np.ndarray, fixed: np.ndarray, scalars: np.ndarray) -> View:
        """`columns` gives each of a path's its column here, or -1. Several may share one."""
        width = int(columns.max()) + 1
        places = np.where(columns >= 0, columns, width + len(scalars) + np.arange(len(columns)))
        return cls(places, width, np.concatenate([scalars, fixed]))

    @classmethod
    def first(cls, width: int, of: int, scalars: np.ndarray) -> View:
        """The first columns of a path. Clauses that read the others must not be used."""
        return cls(np.minimum(np.arange(of), width), width, scalars)

    def renumbered(self, slots: np.ndarray) -> np.ndarray:
        count = len(self.places)
        return np.where(slots < count, self.places[np.minimum(slots, count - 1)], slots - count + self.width)


class ClauseTable:
    """Its arrays have an entry for each clause, unless they say otherwise."""

    def __init__(
        self,
        requirements: Requirements,
        columns: Mapping[Expr, int],
        scalars: Mapping[Expr, int],
        continuous: np.ndarray,
    ) -> None:
        clauses = [_UNSEEN if clause.template.is_opaque else clause for clause in requirements.clauses]
        self.count, self.width = len(clauses), len(columns)
        self._scalars, self._continuous = scalars, continuous
        self.face_counts = np.array([len(clause.template.faces) for clause in clauses], np.int64)
        self.first_faces = np.cumsum(self.face_counts) - self.face_counts
        self.faces = int(self.face_counts.sum())

        places = {leaf: place + self.width for leaf, place in scalars.items()} | dict(columns)
        costs = {*requirements.running, *requirements.terminal, *requirements.integrands}
        members: dict[tuple[int, bool], list[int]] = {}
        for number, clause in enumerate(clauses):
            members.setdefault((id(clause.template), number in costs), []).append(number)
        self.groups: list[Group] = []
        for (_, is_cost), numbers in members.items():
            template = clauses[numbers[0]].template
            slots = np.array(
                [[places[leaf] for leaf in clauses[number].leaves] for number in numbers], np.int64
            )
            faces = self.first_faces[numbers, None] + np.arange(len(template.faces))
            self.groups.append(Group(template, is_cost, np.array(numbers), slots, faces + len(places)))

        self.is_equality = self._flags(lambda group: group.template.is_equality)
        self.is_decided = self._flags(lambda group: group.template.is_decided)
        self.is_repelling = self._flags(
            lambda group: all(map(clause_kernels.is_repelling, group.template.faces))
        )
        self.is_affine = self._flags(lambda group: _is_affine(group.template))
        self.reads_data = self._flags(lambda group: _reads_data(group.template))
        self.varies = self.reading(continuous)  # between samples, by more than a signal's jumps
        self.is_opaque = np.array([clause.template.is_opaque for clause in requirements.clauses], bool)

    def _flags(self, test: Callable[[Group], Any]) -> np.ndarray:
        flags = np.zeros(self.count, bool)
        for group in self.groups:
            flags[group.numbers] = test(group)
        return flags

    def reading(self, columns: np.ndarray) -> np.ndarray:
        """Whether each clause reads any of the columns that a mask picks."""
        picked = np.append(columns, False)
        return self._flags(lambda group: picked[np.minimum(group.slots, self.width)].any(axis=1))

    @cached_property
    def first_columns(self) -> np.ndarray:
        """One column that each clause reads, or 0 if it reads none."""
        first = np.zeros(self.count, np.int64)
        for group in self.groups:
            first[group.numbers] = group.slots[:, 0] if group.template.moving else 0
        return first

    def columns_of(self, clauses: np.ndarray) -> np.ndarray:
        """A mask of the columns that some clauses read. They are given as a mask too."""
        read = np.zeros(self.width + 1, bool)
        for group in self.groups:
            read[np.minimum(group.slots[clauses[group.numbers]], self.width)] = True
        return read[:-1]

    @cached_property
    def _derivatives(self) -> list[Derivatives]:
        with compiling():
            return [clause_kernels.derivative_kernel(group.template, group.is_cost) for group in self.groups]

    @cached_property
    def _bounds_kernels(self) -> list[Kernel | None]:
        """By group. Costs have none, and nor have the clauses that hold only at samples."""
        with compiling():
            return [
                None
                if group.is_cost or _is_sampled(group.template)
                else clause_kernels.bounds_kernel(group.template)
                for group in self.groups
            ]

    @cached_property
    def bounding_leaves(self) -> tuple[np.ndarray, np.ndarray]:
        """The first of `bisection.Tree`'s nodes, one for each clause, and their slots."""
        nodes = np.zeros((self.count, 6), np.int64)
        slots, used = [np.zeros(0, np.int64)], 0
        for group, kernel in zip(self.groups, self._bounds_kernels):
            own = np.hstack([group.slots, group.weights])
            nodes[group.numbers] = kernel.address if kernel else 0, 0, own.shape[1], 1, 0, 0
            nodes[group.numbers, bisection.SLOTS] = used + own.shape[1] * np.arange(len(own))
            slots.append(own.ravel())
            used += own.size
        nodes[:, bisection.LEFT] = np.arange(self.count)
        return nodes, np.concatenate(slots)

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`Table.clauses`, `Table.slots` and `Table.pairs`."""
        rows = np.zeros((self.count, 7), np.int64)
        slots, used = [np.zeros(0, np.int64)], 0
        pairs: list[tuple[int, int]] = []
        first_size = self._scalars[var("size", 0)] + self.width
        for group, made in zip(self.groups, self._derivatives):
            moving = len(group.template.moving)
            sizes = first_size + group.slots[:, : moving * made.uses_sizes]
            own = np.hstack([group.slots, group.weights, sizes])
            softness = self._scalars[SOFT_COST if group.is_cost else SOFT_CONSTRAINT]
            rows[group.numbers] = (
                made.kernel.address,
                0,
                moving,
                own.shape[1],
                len(pairs),
                len(made.hessian),
                softness,
            )
            rows[group.numbers, clause_values.SLOTS] = used + own.shape[1] * np.arange(len(own))
            slots.append(own.ravel())
            pairs += made.hessian
            used += own.size
        return rows, np.concatenate(slots), np.array(pairs, np.int64).reshape(-1, 2)

    @cached_property
    def record_sizes(self) -> np.ndarray:
        rows = self._arrays[0]
        return GRADIENT + rows[:, clause_values.MOVING] + rows[:, clause_values.PAIR_COUNT]

    @cached_property
    def _largest(self) -> tuple[int, np.ndarray]:
        """The most slots that a clause has, and the offset in bytes of each place in the longest record."""
        slots = int(self._arrays[0][:, clause_values.SLOT_COUNT].max(initial=0))
        return slots, 8 * np.arange(self.record_sizes.max(initial=0))

    def table(self, scalars: np.ndarray) -> Table:
        """One thread's table. It writes to `scalars`, and sees any later change to them."""
        slots, sizes = self._largest[0], self._scalars[var("size", 0)]
        scratch = np.zeros(FIRST_SLOT + slots), np.zeros(slots), np.zeros(slots)
        by_column = self._continuous, scalars[sizes : sizes + self.width]
        return Table(*self._arrays, *by_column, scalars, self._scalars[AT_FIRST_SAMPLE], *scratch)

    def table_of(self, view: View) -> Table:
        """The same for a view's points, at which no item may lie between nodes."""
        table = self.table(view.scalars)
        return table._replace(slots=view.renumbered(table.slots))

    def items(self, clauses: np.ndarray, nodes: np.ndarray | int, keep: bool = True) -> Items:
        """Clauses at nodes, each on its best face and with no margin. The caller may change their rows.

        Unless told to `keep` their derivatives, the items share one record.
        """
        rows, size = np.zeros((len(clauses), 5), np.int64), len(self._largest[1])
        rows[:, CLAUSE], rows[:, NODE], rows[:, HELD_FACE] = clauses, nodes, -1
        if keep and len(clauses):
            ends = self.record_sizes[clauses].cumsum()
            rows[1:, RECORD], size = ends[:-1], int(ends[-1])
        return self.with_memory(rows, np.zeros((len(clauses), 3)), size)

    def with_memory(self, rows: np.ndarray, shares: np.ndarray, size: int) -> Items:
        """Items with values and records of their own."""
        records = np.empty(size)
        return Items(rows, shares, np.empty(len(rows)), records, records.ctypes.data + self._largest[1])

    def slot_places(self, clauses: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """Where some clauses' slots lie in `Table.slots`."""
        return self._arrays[0][clauses, clause_values.SLOTS] + slots

    def gradient_entries(self, items: Items) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each partial derivative of each item: the item, the column, and its place in the records."""
        rows, slots, _ = self._arrays
        clauses = items.rows[:, CLAUSE]
        counts = rows[clauses, clause_values.MOVING]
        item = np.repeat(np.arange(len(clauses)), counts)
        slot = np.arange(len(item)) - np.repeat(counts.cumsum() - counts, counts)
        return (
            item,
            slots[rows[clauses[item], clause_values.SLOTS] + slot],
            items.rows[item, RECORD] + GRADIENT + slot,
        )


def _is_affine(template: Template) -> bool:
    return len(template.faces) == 1 and is_affine([template.faces[0].gap], set(template.moving))


def _reads_data(template: Template) -> bool:
    return any(expr.op == "data" for expr in walk(face.gap for face in template.faces))


def _is_sampled(template: Template) -> bool:
    return any(slot.kind in ("total", "level", "arrival") for slot in template.slots)
