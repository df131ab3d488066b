"""How large a mission's variables and comparisons are, so that no method depends on its units.

1. An input's size is half its range, or else what it takes to move a comparison across zero.
2. A few random rollouts show how far each state can go: its reach.
3. The nearest edge of each comparison marks out the region that the mission speaks of.
4. A comparison's size is how much it changes when its variables change by their sizes.
"""

import math
from dataclasses import dataclass

import numpy as np

from stlc.codegen.native import addresses
from stlc.ir.clauses import number_of
from stlc.ir.formula import comparisons
from stlc.planning.integrator import Integrator
from stlc.planning.model import Model
from stlc.runtime import clause_values
from stlc.runtime.clause_values import AHEAD, HELD_FACE
from stlc.runtime.step_kernels import TOLERANCE
from stlc.runtime.stepping import ADAPTIVE, LOG_HEADER, SIZE, STATES, SWITCHES

PROBES, KNOTS = 5, 3  # random rollouts, and the pieces of each one's inputs
PROBE_ERROR = 1e-3  # the tolerance of their integration
SEARCH_ERROR = 2e-5  # the same for counting substeps
LEAP, EARLY = 3.0, 6  # after this many steps, no sane state multiplies its travel by so much in one
UNSTABLE = 4.0  # an unstable mode is followed until it has grown by e to this power
CLOUD = 8  # points at which comparisons are sized
PUSHES = [10.0**power for power in range(-12, 13, 3)]  # inputs that are tried against the limits
MOST_PARTS = 8


@dataclass(frozen=True, eq=False)
class Scales:
    """Arrays have an entry for each column of a path."""

    sizes: np.ndarray
    middle: np.ndarray  # of the region that the comparisons speak of, and of each input's range
    trim: np.ndarray  # the start, with the inputs that best hold it still, such as a hover's thrust
    jacobian: np.ndarray  # of the first step there, as `stepping.linearise` gives it
    low: np.ndarray  # the inputs' plain bounds, which may be infinite
    high: np.ndarray
    weights: np.ndarray  # by face: one over its size
    cost: float
    substeps: int  # that a step needs to be stable and roughly right

    @property
    def fixed_substeps(self) -> int:
        """The same for RK4, which is stable over a little less than the integrator's fifth-order method."""
        return self.substeps + self.substeps // 2

    @property
    def parts(self) -> int:
        """Into how many segments to cut a step, so that a parabola follows each."""
        return min(self.substeps, MOST_PARTS)


class _Faces:
    """Every face of every clause at each of some points, laid out once for a model."""

    def __init__(self, model: Model, points: int) -> None:
        table, requirements = model.clauses, model.requirements
        self.clauses = np.repeat(np.arange(table.count), table.face_counts)
        self._table, self._points = table, points
        # Node 0 is the first sample, at which `prev` is the value now, so the points start at 1.
        self._items = table.items(np.tile(self.clauses, points), np.arange(1, points + 1).repeat(table.faces))
        self._items.rows[:, HELD_FACE] = np.tile(
            np.arange(table.faces) - table.first_faces[self.clauses], points
        )
        self._items.rows[:, AHEAD] = 1
        item, column, place = table.gradient_entries(self._items)
        steered = column != model.time_column
        self._places = place[steered].reshape(points, -1)
        self.face, self.column = (each[steered][: self._places.shape[1]] for each in (item, column))

        def mask(numbers: tuple[int, ...] | list[int]) -> np.ndarray:
            return np.isin(self.clauses, numbers)

        self.running, self.terminal = mask(requirements.running), mask(requirements.terminal)
        self.integrands = table.first_faces[list(requirements.integrands)]
        self.is_cost = self.running | self.terminal | mask(requirements.integrands)
        tasks = [number for each in requirements.invariants if each.kind == "task" for number in each.clauses]
        trees = [each.tree for each in requirements.trees if each.kind == "task"]
        self.of_tasks = (
            mask(tasks + [number_of(leaf) for leaf in comparisons(*trees)]) & ~table.is_decided[self.clauses]
        )
        self.timed = mask(
            [n for n, clause in enumerate(requirements.clauses) if "arrival" in _kinds(clause.leaves)]
        )
        self.on_states = (self.column < model.state_count) & ~self.is_cost[self.face]
        rng = np.random.default_rng(0)
        self.offsets = rng.uniform(-1, 1, (points, len(model.columns)))
        self.knots = rng.uniform(-1, 1, (PROBES, KNOTS, len(model.problem.u)))

    def at(self, points: np.ndarray, scalars: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each face's value, and each partial derivative, at all rows of `points` but the first."""
        items = self._table.with_memory(self._items.rows, self._items.shares, len(self._items.records))
        clause_values.evaluate(self._table.table(scalars), items, points)
        return items.values.reshape(self._points, -1), items.records[self._places]

    def summed(self, by_entry: np.ndarray) -> np.ndarray:
        return np.bincount(self.face, by_entry, len(self.clauses))


def _kinds(leaves: tuple) -> set[str | None]:
    return {leaf.kind for leaf in leaves}


@np.errstate(all="ignore")  # rollouts may diverge
def derive_scales(model: Model, integrator: Integrator, blank: np.ndarray) -> Scales:
    """`blank` is a path with the start, the time and the signals."""
    return _Derivation(model, integrator, blank).scales()


class _Derivation:
    def __init__(self, model: Model, integrator: Integrator, blank: np.ndarray) -> None:
        self.model, self.integrator, self.blank = model, integrator, blank
        self.states, self.inputs = slice(model.state_count), model.input_columns
        self.first, self.steps = integrator.stepper.first, integrator.steps
        self.scalars, self.sizes = integrator.scalars, np.ones(len(model.columns))
        self.start = blank[0].copy()
        self.sizes[self.states] = np.maximum(np.abs(self.start[self.states]), 1e-3)
        self.scalars[model.places("floor", len(self.sizes))] = 1e-6 * self.sizes
        self.scalars[model.scalars[TOLERANCE]] = PROBE_ERROR
        integrator.refresh()

    def scales(self) -> Scales:
        inputs, states, sizes = self.inputs, self.states, self.sizes
        low, high = self._input_bounds()
        bounded = high - low < np.inf
        self.start[inputs] = np.minimum(np.maximum(low, 0), high)
        sizes[inputs] = np.where(bounded & (high > low), (high - low) / 2, 1.0)
        if not bounded.all():
            self._size_free_inputs(~bounded)

        jacobian = self._jacobian()
        reach, furthest, substeps = self._reach(jacobian)
        if self._trim(jacobian, reach, low, high):
            jacobian = self._jacobian()
            reach, furthest, substeps = self._reach(jacobian)
        near, far = self._extent(reach, furthest)
        sizes[states] = np.where(far > near, np.maximum((far - near) / 2, reach * 1e-3), reach)
        middle = self.start.copy()
        middle[states] += (near + far) / 2

        faces = self.model.derived(_Faces, CLOUD)
        self._share_sizes(faces, self._on_cloud(faces, middle)[1], np.maximum(reach, far - near))
        self._match_rates(jacobian, reach, far > near)
        weights, cost = self._size_faces(faces, *self._on_cloud(faces, middle))
        middle[inputs] = np.where(bounded, (low + high) / 2, middle[inputs])
        return Scales(sizes, middle, self.start, jacobian, low, high, weights, cost, substeps)

    def _input_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Each input is pushed both ways, ever harder. The least push that saturates it rounds least."""
        pushes = self.model.derived(_pushes)
        count = len(pushes)
        rows = np.repeat(self.start[:, None], pushes.shape[1], axis=1)
        rows[self.inputs] = pushes
        self.model.saturation(addresses(rows), self.scalars, 0, pushes.shape[1])
        own = np.arange(count)
        reached = rows[self.inputs].reshape(count, count, 2, -1)[own, own].tolist()
        low = np.array([-_saturation([-value for value in down]) for down, _ in reached])
        high = np.array([_saturation(up) for _, up in reached])
        return np.minimum(low, high), high

    def _roll(self, inputs: np.ndarray, stop: int | None = None) -> np.ndarray:
        path = self.blank.copy()
        path[self.first[:-1], self.inputs] = inputs
        self.integrator.roll(path, 0, stop, saturate=True)
        return path

    def _size_free_inputs(self, free: np.ndarray) -> None:
        """The size that moves a comparison by its distance from zero. A team's agents are pushed at once."""
        faces, stepper = self.model.derived(_Faces, CLOUD), self.integrator.stepper
        picks = self.first[np.linspace(0, self.steps, CLOUD + 1).astype(int)]
        rest, kept = self.start[self.inputs], ~faces.is_cost
        resting = faces.at(self._roll(rest)[picks], self.scalars)[0][:, kept]
        distance, failing = np.abs(resting).max(axis=0), resting.min(axis=0) < 0
        trials = 10.0 ** np.arange(-12, 12, 0.5)
        for place in range(stepper.members.shape[1]):
            is_input = (stepper.blocks[:, STATES] <= place) & (place < stepper.blocks[:, SIZE])
            push = np.zeros(len(free))
            push[stepper.members[is_input, place] - self.inputs.start] = 1
            push *= free
            if not push.any():
                continue
            first_moved = np.full(len(distance), np.nan)
            for trial in trials:
                values = faces.at(self._roll(rest + trial * push)[picks], self.scalars)[0][:, kept]
                moved = ~(np.abs(values - resting).max(axis=0) <= distance) & np.isnan(first_moved)
                first_moved[moved] = trial
                if not np.isfinite(values).all() and trial > trials[0]:
                    break
            found = (first_moved > trials[0]) & (distance > 0)  # one that rests on its edge shows no size
            chosen = first_moved[found & failing] if (found & failing).any() else first_moved[found]
            self.sizes[self.inputs][push > 0] = 3 * np.median(chosen) if len(chosen) else 1.0

    def _jacobian(self) -> np.ndarray:
        """At the start, but in the second step if there is one: in the first, `prev` has no memory yet."""
        k = min(1, self.steps - 1) if self.model.system.memories else 0
        path = self.blank[: self.first[k + 1] + 1].copy()
        path[self.first[k], : self.model.time_column] = self.start[: self.model.time_column]
        jacobians = np.zeros((len(path), *self.sizes.shape, self.integrator.stepper.members.shape[1]))
        self.integrator.linearise(path, self.sizes, jacobians, (k, k + 1), self.integrator.blocks)
        return jacobians[-1]

    def _dense(self, jacobian: np.ndarray) -> np.ndarray:
        """Each state's next value by each column."""
        rows, places, columns = self.model.derived(_jacobian_entries, len(self.integrator.blocks) == 1)
        dense = np.zeros((self.model.state_count, len(self.sizes)))
        dense[rows, columns] = jacobian[rows, places]
        return dense

    def _reach(self, jacobian: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
        """How far random inputs move each state, how far it might go, and the substeps in a step."""
        model, steps = self.model, self.steps
        useful = steps if model.system.is_polynomial else self._useful_steps(jacobian)
        knots = self.start[self.inputs] + self.sizes[self.inputs] * model.derived(_Faces, CLOUD).knots
        schedule, samples = np.arange(steps) * KNOTS // steps, self.first[: useful + 1]
        states = np.array([self._roll(each[schedule], useful)[samples, self.states] for each in knots])
        states = np.ascontiguousarray(states.transpose(0, 2, 1))  # NumPy is slow along a short last axis
        distances = np.abs(states - self.start[self.states, None])
        moves = distances.max(axis=2)
        if not model.system.is_polynomial:
            travelled = np.maximum.accumulate(distances, axis=2).transpose(0, 2, 1)
            # A rollout counts until it blows up: until most of its states leap at once.
            leaps = ~(travelled[:, 1:] <= LEAP * travelled[:, :-1]) & (travelled[:, :-1] != 0)
            leaps[:, :EARLY] = False
            blown = (leaps.mean(axis=2) >= 0.5) | ~np.isfinite(travelled[:, 1:]).all(axis=2)
            moves = travelled[np.arange(PROBES), np.where(blown.any(axis=1), blown.argmax(axis=1), useful)]
        reach = np.sort(moves, axis=0)[PROBES * 3 // 5]
        reach = np.where(
            reach > 0, np.minimum(reach, 1e12), np.maximum(np.abs(self.start[self.states]), 1e-6)
        )
        # Random steering drives a vehicle in circles. It might as well have gone straight on.
        mileage = np.minimum(np.abs(states[..., 1:] - states[..., :-1]).sum(axis=2), moves * useful / EARLY)
        furthest = np.fmax(2 * reach, np.minimum(np.sort(mileage, axis=0)[PROBES * 3 // 5], 1e12))
        return reach, furthest, self._substeps(knots.reshape(-1, knots.shape[2]), reach)

    def _useful_steps(self, jacobian: np.ndarray) -> int:
        """For how long a random rollout says anything, where the start is unstable."""
        transition = self._dense(jacobian)[:, self.states]
        if not np.abs(transition).sum(axis=1).max() > 1 + 1e-6:
            return self.steps
        growth = np.log(max(np.abs(np.linalg.eigvals(transition)).max(), 1 + 1e-9))
        return int(min(max(UNSTABLE / growth, EARLY), self.steps))

    def _substeps(self, inputs: np.ndarray, reach: np.ndarray) -> int:
        """As many as the first steps take under random `inputs`, with errors measured against the reach."""
        model, integrator = self.model, self.integrator
        if model.system.is_exact or not integrator.stepper.blocks[0, ADAPTIVE]:
            return 1
        self.scalars[model.places("floor", len(reach))] = 0.1 * reach
        self.scalars[model.scalars[TOLERANCE]] = SEARCH_ERROR
        integrator.refresh()
        counts, inputs = [], np.resize(inputs, (self.steps, inputs.shape[1]))
        log, path = np.zeros((2, LOG_HEADER + 7 * integrator.stepper.members.shape[1])), self._roll(inputs, 0)
        for k in range(min(self.steps, EARLY - 1)):
            log[0, 0] = 0
            integrator.roll(path, k, k + 1, saturate=True, log=log)
            counts.append(log[0, 0] / len(integrator.blocks) / ((self.first[k + 1] - self.first[k]) / 2))
        self.scalars[model.scalars[TOLERANCE]] = PROBE_ERROR
        integrator.refresh()
        typical = sorted(counts)[len(counts) // 2]
        return int(min(typical, 4) if integrator.stepper.blocks[:, SWITCHES].any() else typical)

    def _trim(self, jacobian: np.ndarray, reach: np.ndarray, low: np.ndarray, high: np.ndarray) -> bool:
        """Gauss-Newton steps to the inputs that best hold the start still. Returns whether they moved."""
        count, inputs = len(self.model.problem.initial), self.inputs
        sizes, rest = self.sizes[inputs], self.start[inputs].copy()
        for attempt in range(6):
            reached = self._roll(self.start[inputs], 1)[self.first[1], :count]
            drift = np.where(np.isfinite(reached), reached - self.start[:count], 0)
            if not drift.any():
                break
            dense = self._dense(self._jacobian() if attempt else jacobian)[:count]
            effect, coupling = dense[:, inputs] * sizes, np.abs(dense[:, :count]) * (1 - np.eye(count))
            largest = np.abs(effect).max(axis=1, initial=0)
            steered = largest > 0.03 * (largest / reach[:count]).max() * reach[:count]
            # A fall is long, so a thrust seems weak beside it. It counts if it acts directly, and is enough.
            is_direct = largest > 0.75 * (coupling @ np.abs(effect)).max(axis=1, initial=0)
            steered |= is_direct & (2 * np.abs(effect).sum(axis=1) > np.abs(drift))
            change = np.linalg.lstsq(
                effect[steered] / largest[steered, None], -drift[steered] / largest[steered], 1e-3
            )[0]
            self.start[inputs] = np.clip(self.start[inputs] + sizes * np.clip(change, -1, 1), low, high)
            if np.abs(change).max() < 0.01:
                break
        return bool((np.abs(self.start[inputs] - rest) > 0.05 * sizes).any())

    def _extent(self, reach: np.ndarray, furthest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The box, around the start, that holds the nearest point of each comparison's edge."""
        faces = self.model.derived(_Faces, 1)
        points = np.array([self.start, self.start])
        points[1, self.states] += reach * 1e-3  # off any corner
        (gaps,), (partials,) = faces.at(points, self.scalars)
        face, column = faces.face[faces.on_states], faces.column[faces.on_states]
        along = partials[faces.on_states] * reach[column]
        moves = -gaps[face] * along / np.bincount(face, along * along, len(gaps))[face]
        moves = np.where(np.abs(moves) > 0, moves, 0) * reach[column]
        moves = np.minimum(np.maximum(moves, -furthest[column]), furthest[column])
        near, far = np.zeros(len(reach)), np.zeros(len(reach))
        np.minimum.at(near, column, moves)
        np.maximum.at(far, column, moves)
        return near, far

    def _on_cloud(self, faces: _Faces, middle: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each face's mean value, and the mean size of each partial derivative, over the region."""
        points = self.blank[np.arange(CLOUD + 1) * self.first[-1] // CLOUD]
        columns = self.model.time_column
        points[1:, :columns] = (middle + self.sizes * faces.offsets)[:, :columns]
        values, partials = faces.at(points, self.scalars)
        return _finite_mean(np.abs(values)), _finite_mean(np.abs(partials))

    def _share_sizes(self, faces: _Faces, partials: np.ndarray, reach: np.ndarray) -> None:
        """States that one comparison weighs against each other get sizes to match."""
        face, column = faces.face[faces.on_states], faces.column[faces.on_states]
        rates = partials[faces.on_states]
        largest = np.zeros(len(faces.clauses))
        np.maximum.at(largest, face, rates * self.sizes[column])
        matched = np.minimum(0.7 * largest[face] / (rates + 1e-300), reach[column])
        np.maximum.at(self.sizes, column, matched * (rates > 0))

    def _match_rates(self, jacobian: np.ndarray, reach: np.ndarray, bounded: np.ndarray) -> None:
        """A state that drives another must be large enough to move it across its range in good time."""
        count = len(self.model.problem.initial)
        transition = np.abs(self._dense(jacobian)[:count, :count])
        keeps = np.minimum(transition.diagonal(), 1)[:, None]
        np.fill_diagonal(transition, 0)
        if not transition.any():
            return
        effect, sizes = transition / np.maximum(1 - keeps, 4 / self.steps), self.sizes[:count]
        for _ in range(3):
            needed = (sizes[:, None] / effect).min(axis=0)
            grown = np.maximum(sizes, np.minimum(needed, reach[:count]) * (needed < 2 * reach[:count]))
            changed = np.where(bounded[:count], grown, np.minimum(grown, 5 * needed))
            if (changed == sizes).all():
                break
            sizes[:] = changed

    def _size_faces(
        self, faces: _Faces, values: np.ndarray, partials: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Each face's weight, and the cost's size. The totals and the levels get their sizes on the way."""
        model, sizes = self.model, self.sizes
        first_total = len(model.system.leaves)
        first_level = first_total + len(faces.integrands)
        sizes[first_total:first_level] = np.where(
            values[faces.integrands] > 0, values[faces.integrands] * self.steps, 1
        )
        sizes[first_level:] = 0
        found = np.sqrt(faces.summed((partials * sizes[faces.column]) ** 2))
        if first_level < len(sizes):
            of_tasks = found[faces.of_tasks & (found > 0)]
            sizes[first_level:] = np.median(of_tasks) if len(of_tasks) else 1.0
            found[faces.terminal] = np.sqrt(faces.summed((partials * sizes[faces.column]) ** 2))[
                faces.terminal
            ]
        found[faces.timed] += self.steps * model.problem.dt / 2
        cost = 0.5 * self.steps * found[faces.running].sum() + found[faces.terminal].sum()
        return np.where((found > 0) & ~faces.is_cost, 1 / found, 1.0), float(cost) or 1.0


def _saturation(reached: list[float]) -> float:
    """An input's bound, from what each of `PUSHES` came to."""
    limited = [value for value, push in zip(reached, PUSHES) if value < push / 2]
    return limited[0] if reached[-1] < PUSHES[-1] / 2 else math.inf


def _finite_mean(rows: np.ndarray) -> np.ndarray:
    total = np.add.reduce(rows)
    if np.add.reduce(total) < math.inf:
        return total / len(rows)
    finite = rows < np.inf
    return np.where(finite, rows, 0).sum(axis=0) / np.maximum(finite.sum(axis=0), 1)


def _pushes(model: Model) -> np.ndarray:
    """A column for each input, each direction and each of `PUSHES`, in which only that input is set."""
    return np.kron(np.eye(len(model.problem.u)), np.r_[np.negative(PUSHES), PUSHES])


def _jacobian_entries(model: Model, whole: bool) -> tuple[np.ndarray, ...]:
    """Each entry of the states' Jacobian: its row, its place in the row's block, and its column."""
    dynamics = model.dynamics(whole=whole and len(model.requirements.blocks) > 1)
    entries = [
        (row, place, column)
        for members, size in zip(dynamics.members.tolist(), dynamics.blocks[:, SIZE])
        for row in members[:size]
        if row < model.state_count
        for place, column in enumerate(members[:size])
    ]
    return tuple(np.array(entries, np.int64).reshape(-1, 3).T)
