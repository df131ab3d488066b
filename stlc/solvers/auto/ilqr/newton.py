"""One Gauss-Newton step of iLQR (Li and Todorov, 2004).

The dynamics are linearised along the path, and every term of the merit is expanded to second order at
its own sample. The Riccati recursion in `runtime.lqr` then minimises that quadratic, block by block.
Where terms couple a team's blocks, the recursion is the preconditioner of conjugate gradients, so a
step's work grows with the number of agents and of their contacts, and not with its cube.
"""

from typing import NamedTuple

import numpy as np

from stlc.codegen.jit import inlined, loop
from stlc.codegen.signatures import Floats1, Floats2, Ints1, Ints2
from stlc.planning.integrator import Integrator
from stlc.runtime import clause_kernels, lqr
from stlc.runtime.clause_values import (
    CLAUSE,
    LEAST,
    MOVING,
    NODE,
    PAIR_COUNT,
    PAIRS,
    RECORD,
    SLOTS,
    Items,
    Table,
)
from stlc.runtime.stepping import SIZE, STATES, Stepper
from stlc.solvers.auto.ilqr.merit import GRADIENT, HESSIAN, OUTER_PRODUCT

BLOCK, PLACE, IS_STATE = range(3)  # the columns of `Assembly.owners`
PARTIALS = clause_kernels.GRADIENT  # where a record's derivatives start


class Assembly(NamedTuple):
    """Where the quadratic model is added up."""

    owners: Ints2  # by column of a path. A column that stays as it is has block -1.
    steps: Ints1  # the step of each node
    gradients: Floats2  # [sample, column]
    couplings: Ints2  # entries of the Hessian between blocks: two places in `gradients`, flattened
    strengths: Floats1  # and their values
    columns: Ints1  # scratch: one item's gradient, as a sparse row
    row: Floats1


@inlined
def _add_entry(into: Assembly, count: int, column: int, value: float) -> int:
    for entry in range(count):
        if into.columns[entry] == column:
            into.row[entry] += value
            return count
    into.columns[count], into.row[count] = column, value
    return count + 1


@inlined
def _add_pair(
    into: Assembly, hessians: np.ndarray, k: int, a: int, b: int, value: float, coupled: int
) -> int:
    """Add to the Hessian at two columns, and at its mirror image. Returns the number of couplings."""
    if into.owners[a, BLOCK] == into.owners[b, BLOCK]:
        hessians[k, a, into.owners[b, PLACE]] += value
        if a != b:
            hessians[k, b, into.owners[a, PLACE]] += value
        return coupled
    if coupled < len(into.strengths):
        width = into.gradients.shape[1]
        into.couplings[coupled, 0], into.couplings[coupled, 1] = k * width + a, k * width + b
        into.strengths[coupled] = value
    return coupled + 1


@loop
def assemble(
    stepper: Stepper, table: Table, items: Items, weights: Floats2, model: lqr.Quadratic, into: Assembly
) -> int:
    """Add every item to the gradients and Hessians. Returns how many couplings, even past their room."""
    jacobians, owners, coupled = model.jacobians, into.owners, np.int64(0)
    last = len(into.steps) - 1
    for item in range(len(items.rows)):
        clause, node = items.rows[item, CLAUSE], items.rows[item, NODE]
        partials, slots = items.rows[item, RECORD] + PARTIALS, table.clauses[clause, SLOTS]
        moving, k, share = table.clauses[clause, MOVING], into.steps[node], items.shares[item, LEAST]
        if node == last:  # its inputs are the last step's, so it is a function of that step if it reads any
            for slot in range(moving):
                column = table.slots[slots + slot]
                if owners[column, BLOCK] >= 0 and not owners[column, IS_STATE]:
                    k = into.steps[node - 1]
        at_sample = share == 0 and node == stepper.first[k]

        count = np.int64(0)
        for slot in range(moving):
            column, partial = table.slots[slots + slot], items.records[partials + slot]
            block = owners[column, BLOCK]
            if block < 0 or partial == 0:
                continue
            if at_sample or not (table.continuous[column] or (node == last and owners[column, IS_STATE])):
                count = _add_entry(into, count, column, partial)
                continue
            # Between nodes, the state is a blend of three, each with its own Jacobian.
            for offset in range(3 if share > 0 else 1):
                blend = (1 - share) * (1 - 2 * share) if offset == 0 else 4 * share * (1 - share)
                blend = share * (2 * share - 1) if offset == 2 else blend
                if node + offset == stepper.first[k]:
                    count = _add_entry(into, count, column, partial * blend)
                    continue
                for j in range(stepper.blocks[block, SIZE]):
                    if jacobians[node + offset, column, j] != 0:
                        entry = partial * blend * jacobians[node + offset, column, j]
                        count = _add_entry(into, count, stepper.members[block, j], entry)

        stiffness = weights[OUTER_PRODUCT, item]
        for a in range(count):
            into.gradients[k, into.columns[a]] += weights[GRADIENT, item] * into.row[a]
            for b in range(a + 1 if stiffness > 0 else 0):
                value = stiffness * into.row[a] * into.row[b]
                coupled = _add_pair(into, model.hessians, k, into.columns[a], into.columns[b], value, coupled)
        for entry in range(table.clauses[clause, PAIR_COUNT] if at_sample else 0):
            pair = table.clauses[clause, PAIRS] + entry
            a, b = table.slots[slots + table.pairs[pair, 0]], table.slots[slots + table.pairs[pair, 1]]
            value = weights[HESSIAN, item] * items.records[partials + moving + entry]
            if owners[a, BLOCK] >= 0 and owners[b, BLOCK] >= 0 and value != 0:
                coupled = _add_pair(into, model.hessians, k, a, b, value, coupled)
    return int(coupled)


@loop
def _couple(couplings: Ints2, strengths: Floats1, vector: Floats1, product: Floats1) -> None:
    for entry in range(len(strengths)):
        product[couplings[entry, 0]] += strengths[entry] * vector[couplings[entry, 1]]
        product[couplings[entry, 1]] += strengths[entry] * vector[couplings[entry, 0]]


class Newton:
    """One thread's memory for Gauss-Newton steps."""

    def __init__(
        self, integrator: Integrator, table: Table, steps_of_nodes: np.ndarray, resting: np.ndarray
    ) -> None:
        """`resting` is any finite path with the time and the signals."""
        self._resting = resting
        self._integrator, self._table, self._stepper = integrator, table, integrator.stepper
        self.model = lqr.Quadratic.zeros(self._stepper)
        samples, width = self.model.pivots.shape
        owners = np.full((width, 3), -1, np.int64)
        for block, (members, row) in enumerate(zip(self._stepper.members, self._stepper.blocks)):
            places = np.arange(row[SIZE])
            owners[members[places]] = np.column_stack([0 * places + block, places, places < row[STATES]])
        scratch = np.zeros(width, np.int64), np.zeros(width)
        room = np.zeros((0, 2), np.int64), np.zeros(0)
        self.into = Assembly(owners, steps_of_nodes, np.zeros((samples, width)), *room, *scratch)
        self.blocks, self._coupled = integrator.blocks, 0
        self._is_linearised = np.zeros(len(self.blocks), bool)
        self.solves = 0  # passes of the Riccati recursion so far

    def forget_jacobians(self) -> None:
        self._is_linearised = np.zeros(len(self.blocks), bool)

    def linearise(self, path: np.ndarray, steps: tuple[int, int], is_linear: np.ndarray) -> int:
        """A linear block's Jacobians are found once, by long differences. Returns how many took work."""
        integrator, sizes, jacobians = self._integrator, self._table.sizes, self.model.jacobians
        if is_linear.any() and not self._is_linearised.any():
            self._is_linearised = is_linear
            everywhere = 0, integrator.steps
            integrator.linearise(self._resting, 1e7 * sizes, jacobians, everywhere, np.flatnonzero(is_linear))
        blocks = self.blocks[~is_linear[self.blocks]]
        if len(blocks):
            integrator.linearise(path, sizes, jacobians, steps, blocks)
        return len(blocks)

    def expand(self, items: Items, weights: np.ndarray) -> None:
        """Set up the quadratic model of the items at their last evaluation."""
        while True:
            self.model.hessians.fill(0)
            self.into.gradients.fill(0)
            self._coupled = assemble(self._stepper, self._table, items, weights, self.model, self.into)
            if self._coupled <= len(self.into.strengths):
                return
            room = 2 * self._coupled
            self.into = self.into._replace(couplings=np.zeros((room, 2), np.int64), strengths=np.zeros(room))

    def direction(
        self, damping: np.ndarray, steps: tuple[int, int], tolerance: float, most: int
    ) -> tuple[np.ndarray, float]:
        """The step, a row a sample, and the decrease that the model expects. That is NaN if it is not convex.

        Conjugate gradients end after `most` iterations, or once the squared residual falls by `tolerance`.
        """
        if not lqr.factorise(self._stepper, self.model, damping, self.blocks, steps, lqr.NO_DOUBTS):
            return self.into.gradients, np.nan
        step, decrease = self._solve(self.into.gradients, steps)
        if not self._coupled or not decrease > 0:
            return step, decrease

        # With M the blocks' own Hessian, M times each search direction follows from the recurrence.
        couplings, strengths = self.into.couplings[: self._coupled], self.into.strengths[: self._coupled]
        residual = self.into.gradients.copy()
        search, own_product = step, -residual
        first = square = 2 * decrease
        step, decrease = np.zeros_like(step), 0.0
        for _ in range(most):
            product = own_product.copy()
            _couple(couplings, strengths, search.ravel(), product.ravel())
            curvature = float(np.einsum("ij,ij", search, product))
            if not curvature > 0:
                return (step, decrease) if decrease else (search, square / 2)
            step += square / curvature * search
            residual += square / curvature * product
            decrease += square**2 / curvature / 2
            preconditioned, half = self._solve(residual, steps)
            if not 2 * half > tolerance * first:
                break
            search = preconditioned + 2 * half / square * search
            own_product = 2 * half / square * own_product - residual
            square = 2 * half
        return step, decrease

    def _solve(self, gradients: np.ndarray, steps: tuple[int, int]) -> tuple[np.ndarray, float]:
        self.solves += 1
        step = np.zeros(gradients.shape)
        return step, lqr.solve(self._stepper, self.model, gradients, step, self.blocks, steps)

    @property
    def couplings(self) -> int:
        return self._coupled
