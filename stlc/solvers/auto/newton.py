"""Trajectory optimisation with the witnesses fixed: Gauss-Newton steps on an augmented Lagrangian.

Each constraint c >= 0 gets a slack with a log barrier, which is eliminated in closed form. That
accepts an infeasible start, as a penalty does, and ends strictly inside, as an interior point does.
A step is one Riccati sweep, so it costs time in proportion to the horizon.
"""

from typing import NamedTuple

import numpy as np

from stlc.codegen.jit import call, compiled, inlined, inner
from stlc.runtime.stepping import FINER, HELD, RAW, Stepper, follow, linearise

RUNNING, TERMINAL, INTEGRANDS = range(3)  # the first terms; the comparisons follow the integrands
GRADIENT, HESSIAN, END, EQUALITY, STEERED, CROWDED = range(6)  # the columns of `Workspace.terms`
MULTIPLIER, PENALTY, MISSED = range(3)  # of `Workspace.duals`; the last is the violation a round ago
WEIGHT, SIZE, NUDGE = range(3)  # the rows of `Workspace.scales`
# `Workspace.controls`. Constraints aim BACKOFF past zero; a decrease under TOLERANCE is not worth a step.
BARRIER, BACKOFF, TOLERANCE, LEAST_DAMPING, MOST_PENALTY, DAMPING = range(6)
FEASIBLE = 1e-13  # the violation that counts as none, as a share of a term's size
IN_SIGHT = 0.3  # of a crowd of obstacles, only those with less room than this are kept
NEARBY = 0.05  # between samples, only constraints with less room than this are kept


class Workspace(NamedTuple):
    """Columns are the samples and then, if it is in use, the fine grid."""

    terms: np.ndarray  # where each term's derivatives start in `entries`, and its flags
    entries: np.ndarray  # variable, second variable, and row of `derivatives`
    scales: np.ndarray  # one over each term's size; then each variable's size; then its nudge
    kernels: np.ndarray  # the address and row table of the values' kernel, then of the derivatives'
    points: np.ndarray  # the trace on trial
    accepted: np.ndarray  # the trace so far; on the fine grid, its distance from straight lines
    values: np.ndarray
    derivatives: np.ndarray
    need: np.ndarray
    duals: np.ndarray  # by term and column
    active: np.ndarray  # term, column and stage of each constraint, by stage
    controls: np.ndarray
    slopes: np.ndarray
    gains: np.ndarray
    model: np.ndarray  # one stage's quadratic in (x, u, next x); column 0 is its gradient
    sparse: np.ndarray  # scratch
    spare: np.ndarray
    floors: np.ndarray  # the room that each term must keep against noise; empty without it
    integrals: int  # each has a state, just before the levels
    levels: int  # the last states, which are constant and free to choose
    fine: bool
    linear: bool  # `slopes` never change

    def tune(self, gap: float, size: float, count: int) -> None:
        """For `count` constraints whose barrier may pull a cost of this `size` by the share `gap`."""
        controls = self.controls
        controls[BARRIER], controls[TOLERANCE] = gap * size / max(count, 1), 0.03 * gap * size
        controls[BACKOFF] = 0.02 * gap  # aiming a little inside, a descent is feasible before it converges
        controls[LEAST_DAMPING], controls[MOST_PENALTY] = 1e-7 * size / (len(self.slopes) + 1), 1e10 * size


@inlined
def _room(work: Workspace, term: int, column: int) -> float:
    return work.values[term, column] * work.scales[WEIGHT, term]


@inlined
def _pull(work: Workspace, term: int, column: int) -> tuple[float, float]:
    """A constraint's next multiplier, which is minus the merit's slope, and the merit's curvature."""
    penalty, barrier = work.duals[term, column, PENALTY], work.controls[BARRIER]
    z = work.duals[term, column, MULTIPLIER] - penalty * work.values[term, column] * work.scales[WEIGHT, term]
    if work.terms[term, EQUALITY]:
        return z, penalty
    z += penalty * work.controls[BACKOFF]
    root = np.sqrt(z * z + 4 * penalty * barrier)
    pull = (z + root) / 2 if z > 0 else 2 * penalty * barrier / (root - z)
    return pull, penalty * pull / root


@inner
def _evaluate(stepper: Stepper, work: Workspace) -> float:
    """Compute the terms of `points`, and return the cost."""
    steps, points = stepper.steps, work.points
    if work.fine:
        for row in range(len(work.accepted)):
            for k in range(steps + 1):
                rise = (points[row, k + 1] - points[row, k]) / FINER if stepper.between[row] != HELD else 0.0
                for part in range(FINER if k < steps else 1):
                    column = steps + 1 + FINER * k + part
                    points[row, column] = points[row, k] + part * rise + work.accepted[row, column]
    call(work.kernels[0], work.kernels[1], stepper.scalars.ctypes.data, 0, points.shape[1])
    for term in range(len(work.floors)):
        for k in range(steps + 1):
            work.values[term, k] -= work.floors[term, k]
    cost = work.values[TERMINAL, steps]
    for k in range(steps):
        cost += work.values[RUNNING, k]
    return cost


@inner
def _penalties(work: Workspace, count: int) -> float:
    total, product, barrier = 0.0, 1.0, work.controls[BARRIER]
    for index in range(count):
        term, column = work.active[index, 0], work.active[index, 1]
        multiplier, penalty = work.duals[term, column, MULTIPLIER], work.duals[term, column, PENALTY]
        pull, _ = _pull(work, term, column)
        total += (pull - multiplier) * (pull + multiplier) / (2 * penalty)
        if not work.terms[term, EQUALITY]:
            product *= pull
            if not 1e-150 < product < 1e150:  # one logarithm for many constraints
                total, product = total + barrier * np.log(product), 1.0
    return total + barrier * np.log(product)


@inlined
def _add_term(
    stepper: Stepper,
    work: Workspace,
    term: int,
    column: int,
    share: float,
    weights: tuple[float, float, float],
) -> None:
    """Add a term's gradient, its outer product and its Hessian, `share` of the way to the next state."""
    size, model, entries, sparse = stepper.states + stepper.inputs, work.model, work.entries, work.sparse
    slope, outer, curvature = weights
    count = 0
    for entry in range(work.terms[term, GRADIENT], work.terms[term, HESSIAN]):
        variable, value = entries[entry, 0], work.derivatives[entries[entry, 2], column]
        if share > 0 and variable < stepper.states and (share == 1 or stepper.between[variable] != HELD):
            sparse[count, 0], sparse[count, 1] = size + variable, value * share
            count, value = count + 1, value * (1 - share)
        sparse[count, 0], sparse[count, 1] = variable, value
        count += 1
    for a in range(count):
        row = np.uint32(sparse[a, 0])
        model[row, 0] += slope * sparse[a, 1]
        for b in range(count if outer else 0):
            model[row, np.uint32(sparse[b, 0] + 1)] += outer * sparse[a, 1] * sparse[b, 1]
    for entry in range(work.terms[term, HESSIAN], work.terms[term, END] if curvature > 0 else 0):
        i, j = entries[entry, 0], entries[entry, 1]
        if share > 0.5:
            i, j = i + size * (i < stepper.states), j + size * (j < stepper.states)
        model[i, j + 1] += curvature * work.derivatives[entries[entry, 2], column]


@inlined
def _step_back(model: np.ndarray, states: int, size: int) -> None:
    """What the later stages left in the first rows becomes the cost of the next state."""
    for row in range(states, size + states):
        for column in range(model.shape[1]):
            model[row, column] = 0.0
    for row in range(states):
        model[size + row, 0] = model[row, 0]
        for other in range(row + 1):
            value = model[row, other + 1]
            model[size + row, size + other + 1] = model[size + other, size + row + 1] = value
        for column in range(model.shape[1]):
            model[row, column] = 0.0


@inlined
def _add_stage(stepper: Stepper, work: Workspace, k: int, count: int) -> int:
    """Add stage k's constraints, the last of `count`, then its integrands and costs. Gives the count left."""
    steps, plain = stepper.steps, INTEGRANDS + work.integrals
    first_total = 2 * stepper.states + stepper.inputs - work.levels - work.integrals
    while plain:
        if count and work.active[count - 1, 2] == k:
            count -= 1
            term, column = work.active[count, 0], work.active[count, 1]
            scale, (pull, stiffness) = work.scales[WEIGHT, term], _pull(work, term, column)
            weights = -pull * scale, stiffness * scale * scale, pull * scale
        else:
            plain -= 1
            term, column, weights = plain, k + (plain == TERMINAL), (1.0, 0.0, 1.0)
            if term >= INTEGRANDS:  # the dynamics carry its slope; its curvature counts at the total's price
                weights = 0.0, 0.0, work.model[first_total + term - INTEGRANDS, 0]
            elif term == TERMINAL and k < steps - 1:
                continue
        share = column - k if column <= steps else (column - steps - 1) / FINER - k
        _add_term(stepper, work, term, column, share, weights)
    return count


@inlined
def _substitute(model: np.ndarray, slopes: np.ndarray, k: int) -> None:
    """Put next x = slopes · (x, u) into the rows, and then into the lower triangle's columns."""
    states, size = slopes.shape[1], slopes.shape[2]
    for i in range(states):
        for j in range(size):
            slope = slopes[k, i, j]
            if slope != 0:
                for column in range(model.shape[1]):
                    model[j, column] += slope * model[size + i, column]
    for i in range(states):
        for j in range(size):
            slope = slopes[k, i, j]
            if slope != 0:
                for row in range(j, size):
                    model[row, j + 1] += slope * model[row, size + i + 1]


@inner
def _sweep(stepper: Stepper, work: Workspace, count: int, damping: float, start: int) -> float:
    """Fill `gains` from the last stage back. Returns the decrease expected, or NaN if it is not convex."""
    states, size, model = stepper.states, stepper.states + stepper.inputs, work.model
    free, expected = states - work.levels, 0.0
    for row in range(states):
        for column in range(states + 1):
            model[row, column] = 0.0
    for k in range(stepper.steps - 1, start - 1, -1):
        _step_back(model, states, size)
        count = _add_stage(stepper, work, k, count)
        _substitute(model, work.slopes, k)
        # Eliminate the inputs, last first; at the start, the levels too.
        for pivot in range(size - 1, (free if k == start else states) - 1, -1):
            diagonal = model[pivot, pivot + 1] + damping / work.scales[SIZE, pivot] ** 2
            if not diagonal > 0:
                return np.nan
            inverse = -1 / diagonal
            work.gains[k, pivot - free, size] = model[pivot, 0] * inverse
            expected -= model[pivot, 0] ** 2 * inverse / 2
            for row in range(pivot):
                gain = work.gains[k, pivot - free, row] = model[pivot, row + 1] * inverse
                if gain != 0:
                    for column in range(row + 2):
                        model[row, column] += gain * model[pivot, column]
    return expected


@inner
def _copy(source: np.ndarray, target: np.ndarray, rows: int, columns: int) -> None:
    for row in range(rows):
        for column in range(columns):
            target[row, column] = source[row, column]


@inlined
def _violation(work: Workspace, term: int, room: float) -> float:
    """An equality cannot hold exactly, so it counts for less."""
    return abs(room) * 1e-4 if work.terms[term, EQUALITY] else -room if room == room else np.inf


@compiled
def gather(stepper: Stepper, work: Workspace, start: int, penalty: float) -> tuple[int, float]:
    """List the constraints that `need` marks; new ones get this penalty. Gives the count and worst miss."""
    steps, count, worst = stepper.steps, 0, 0.0
    for k in range(start, steps + 1):
        for part in range(-1, (FINER if k < steps else 1) if work.fine else 0):
            column = k if part < 0 else steps + 1 + FINER * k + part
            for term in range(INTEGRANDS + work.integrals, len(work.terms)):
                if not work.need[term, column] or not (k > start or part > 0 or work.terms[term, STEERED]):
                    continue
                room = _room(work, term, column)
                reach = NEARBY if part >= 0 else IN_SIGHT if work.terms[term, CROWDED] else 1e200
                if room > reach or (part == 0 and work.need[term, k]):
                    continue
                work.active[count, 0], work.active[count, 1] = term, column
                work.active[count, 2] = min(k, steps - 1)
                count, worst = count + 1, max(worst, _violation(work, term, room))
                if work.duals[term, column, PENALTY] == 0:
                    work.duals[term, column, PENALTY], work.duals[term, column, MISSED] = penalty, np.inf
    return count, worst


@compiled
def evaluate(stepper: Stepper, work: Workspace) -> float:
    return _evaluate(stepper, work)


@compiled
def descend(
    stepper: Stepper,
    work: Workspace,
    start: int,
    count: int,
    iterations: int,
    detached: bool,
) -> tuple[float, float, float, int]:
    """Minimise the merit, then update the multipliers and penalties.

    A `detached` trace is not one that the plant gives: the first step tracks it. Returns the cost,
    the Lagrangian's bound on it, the worst violation, and the sweeps and rollouts made.
    """
    controls, rows, steps = work.controls, len(work.accepted), stepper.steps
    tolerance, damping = controls[TOLERANCE], controls[DAMPING]
    _copy(work.points, work.accepted, rows, steps + 1)
    cost = _evaluate(stepper, work)
    merit, expected, passes = cost + _penalties(work, count), 0.0, 0
    for iteration in range(iterations):
        if not work.linear:
            linearise(stepper, work.points, work.scales[NUDGE], work.slopes, work.spare, start)
        call(work.kernels[2], work.kernels[3], stepper.scalars.ctypes.data, 0, work.points.shape[1])
        for _ in range(12):
            expected, passes = _sweep(stepper, work, count, damping, start), passes + 2
            if expected < np.inf:
                break
            damping *= 10
        if not expected < np.inf or (iteration and expected < tolerance):
            break
        share = 0.01 if detached and not iteration else 1.0
        while share > 1e-3:
            follow(stepper, np.int64(RAW), work.points, work.accepted, work.gains, share, start)
            trial_cost = _evaluate(stepper, work)
            trial, passes = trial_cost + _penalties(work, count), passes + 1
            if trial <= merit - 1e-3 * share * expected or (detached and not iteration):
                cost, merit = trial_cost, trial
                _copy(work.points, work.accepted, rows, steps + 1)
                break
            share *= 0.4
        else:
            _copy(work.accepted, work.points, rows, steps + 1)
            _evaluate(stepper, work)
        if expected < tolerance and not detached:
            break
        damping *= 0.2 if share == 1 else 1.0 if share > 0.1 else 0.5 / share**0.5
        damping = max(damping, controls[LEAST_DAMPING])
    controls[DAMPING] = damping

    bound, worst, strain = cost - 2 * expected, 0.0, 0.0
    for index in range(count):
        term, column = work.active[index, 0], work.active[index, 1]
        room = _room(work, term, column)
        bound -= _pull(work, term, column)[0] * room
        worst = max(worst, _violation(work, term, room))
        strain += work.duals[term, column, PENALTY] * min(room, 0) ** 2
    # Far from the merit's minimum, the multipliers would learn the wrong lesson.
    for index in range(count if expected < 30 * tolerance + 0.05 * strain else 0):
        term, column = work.active[index, 0], work.active[index, 1]
        violation = _violation(work, term, _room(work, term, column))
        work.duals[term, column, MULTIPLIER] = _pull(work, term, column)[0]
        if violation > max(FEASIBLE, 0.1 * work.duals[term, column, MISSED]):
            stiffer = 8 * work.duals[term, column, PENALTY]
            work.duals[term, column, PENALTY] = min(stiffer, controls[MOST_PENALTY])
        work.duals[term, column, MISSED] = max(violation, 0.0)
    return cost, bound, worst, passes
