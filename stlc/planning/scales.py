"""How large a mission's states, inputs and comparisons are, from a few rollouts and the edges."""

from collections.abc import Sequence

import numpy as np

from stlc.ir.calculus import slopes
from stlc.ir.expr import TIME, ZERO, Expr, kinds, rewrite, without
from stlc.ir.semantics import STEP
from stlc.ir.system import POINTWISE, constants
from stlc.planning.demands import AHEAD, DECISIVE, STEADY, Demand, atoms, demands, scalars_of
from stlc.planning.linear import jacobians
from stlc.planning.run import Run

PROBES = 12  # random rollouts
LEAP, EARLY = 3.0, 6  # after a few steps, no sane state triples its travel in one
UNSTABLE = 4.0  # an unstable mode is followed until it has grown by e to this power
CLOUD = 32  # points at which expressions are sized


def scales_of(run: Run) -> "Scales":
    return run.compiled(Scales, lambda: Scales(run))


class Scales:
    """`sizes` holds those of the `states`, then of the `inputs`."""

    @np.errstate(all="ignore")  # rollouts may diverge
    def __init__(self, run: Run) -> None:
        self.system, self._stepper, problem = run.confirmer.system, run.confirmer.stepper, run.problem
        self.demands, self._known, count = demands(problem), run.known.copy(), self._stepper.states
        self._known[:count, 0] = self.system.initial  # a history must not change the scales
        self.scalars = constants(problem) | scalars_of(problem) | {AHEAD: 1.0}
        self._rng, self._cloud = np.random.default_rng(0), self._known[:, :1].copy()
        self.sizes = np.ones(count + len(problem.u))
        self.states, self.inputs = self.sizes[:count], self.sizes[count:]
        values = self._pointwise(atoms(self.demands))
        self._size_inputs(values)
        self._size_states(values)

        tasks = atoms([demand for demand in self.demands if demand.kind == "task"])
        tasks = [value for value in tasks if DECISIVE not in value.args]
        self.cost = float(np.median(self.of([problem.cost] if problem.cost else tasks or [ZERO])))
        read = {leaf for value in self._pointwise(tasks) for leaf in slopes(value)}
        self.tasked = np.array([state in read for state in problem.x])

    def _size_inputs(self, values: Sequence[Expr]) -> None:
        low, high = self._input_bounds()
        rest, bounded = np.clip(0, low, high), high - low < np.inf
        self._cloud[self._stepper.input_rows, 0] = rest
        for j, width in enumerate(high - low):
            self.inputs[j] = (width / 2 or 1.0) if bounded[j] else self._useful_size(j, rest, values)
        self.trim = np.clip(self._trim(rest, self._reach(rest)), low, high)
        self.input_middles = (np.where(bounded, low, self.trim) + np.where(bounded, high, self.trim)) / 2

    def _size_states(self, values: Sequence[Expr]) -> None:
        reach = self._reach(self.trim)
        near, far = self._extent(values, reach)
        self.states[:] = np.where(far > near, np.maximum((far - near) / 2, reach * 1e-3), reach)
        self.middle = self.system.initial + (near + far) / 2  # of the region that the comparisons speak of
        self._scatter()
        self._share_sizes(values, reach)
        self._match_rates(reach, far > near)
        self._scatter()

    def _scatter(self) -> None:
        self._cloud = self._known[:, np.linspace(0, self._stepper.steps, CLOUD).astype(int)]
        offsets = self.sizes[:, None] * self._rng.uniform(-1, 1, (len(self.sizes), CLOUD))
        self._cloud[: len(self.sizes)] = np.concatenate([self.middle, self.trim])[:, None] + offsets

    def of(self, values: Sequence[Expr]) -> np.ndarray:
        """How much each expression varies over the region of interest."""
        with np.errstate(all="ignore"):
            sizes = np.array([_typical(np.abs(row - _typical(row))) for row in self._on_cloud(values)])
        sizes[[DECISIVE in value.args for value in values]] = 0
        return np.where(sizes > 0, 2 * sizes, 1.0)

    def at(self, values: Sequence[Expr], rows: Sequence[int], points: np.ndarray) -> np.ndarray:
        """Expressions with some states set to each column of `points`, and all else as at the start."""
        cloud = self._known[:, :1].repeat(points.shape[1], axis=1)
        cloud[rows] = points
        return self._on_cloud(values, cloud)

    def _pointwise(self, values: Sequence[Expr]) -> list[Expr]:
        """With whole-plan operators as if their argument were constant, which keeps the right size."""
        problem = self.system.problem

        def rule(expr: Expr) -> Expr | None:
            if expr.op == "time_to":
                return TIME
            if expr.op == "rho":
                return self._pointwise(atoms([Demand(expr.data, "task")])[:1] or [ZERO])[0]
            if expr.op in ("integral", "final"):
                return expr.args[0] * (problem.steps if expr.op == "integral" else 1)
            return None

        return without("prev", self.system.causal(rewrite(values, rule)))

    def _on_cloud(self, values: Sequence[Expr], cloud: np.ndarray | None = None) -> np.ndarray:
        cloud = self._cloud if cloud is None else cloud
        return self.system.on_trace(self._pointwise(values), cloud, self.scalars)

    def _input_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        inputs = len(self.inputs)
        pushed = np.repeat(self._known[:, :1], 2 * inputs, axis=1)
        low, high = np.full(inputs, -np.inf), np.full(inputs, np.inf)
        for size in 10.0 ** np.arange(12, -13, -3):  # the smallest push that saturates rounds least
            pushed[self._stepper.input_rows] = size * np.hstack([-np.eye(inputs), np.eye(inputs)])
            applied = self._on_cloud(self.system.saturated, pushed)
            down, up = np.diag(applied[:, :inputs]), np.diag(applied[:, inputs:])
            low, high = np.where(down > -size / 2, down, low), np.where(up < size / 2, up, high)
        return np.minimum(low, high), high

    def _roll(self, inputs: np.ndarray) -> np.ndarray:
        trace, stepper = self._known.copy(), self._stepper
        trace[stepper.input_rows, : stepper.steps] = inputs
        stepper.roll(trace)
        return trace[:, : stepper.steps + 1]

    def _useful_size(self, index: int, rest: np.ndarray, values: Sequence[Expr]) -> float:
        """For an input with no bounds: the size that moves a comparison by its distance from zero."""
        push, picks = np.eye(len(rest))[:, [index]], np.linspace(0, self._stepper.steps, 9).astype(int)
        sizes = 10.0 ** np.arange(-12, 12, 0.5)
        traces = [self._roll(rest[:, None] + size * push)[:, picks] for size in (0, *sizes)]
        found = self._on_cloud(values, np.hstack(traces)).reshape(len(values), len(traces), len(picks))
        change = np.nan_to_num(np.abs(found[:, 1:] - found[:, :1]), nan=np.inf).max(axis=2)
        moved = change > np.abs(found[:, 0]).max(axis=1)[:, None]
        moved &= ~moved[:, :1]
        failing = found[:, 0].min(axis=1) < 0
        for rows in (moved[failing], moved):
            if rows.any():
                return 3 * float(np.median(sizes[rows.argmax(axis=1)[rows.any(axis=1)]]))
        return 1.0

    def _reach(self, around: np.ndarray) -> np.ndarray:
        """How far random inputs move each state."""
        steps, count = self._stepper.steps, self._stepper.states
        slope = self.linearised(around, np.maximum(np.abs(self.system.initial), 1e-3))[:, :count]
        growth = np.log(max(np.abs(np.linalg.eigvals(slope)).max(), 1 + 1e-9))
        useful = int(np.clip(UNSTABLE / growth, min(EARLY, steps), steps))
        moves = []
        for _ in range(PROBES):
            knots = around[:, None] + self.inputs[:, None] * self._rng.uniform(-1, 1, (len(around), 3))
            states = self._roll(knots[:, np.arange(steps) * 3 // steps])[:count, : useful + 1]
            travelled = np.maximum.accumulate(np.abs(states - states[:, :1]), axis=1)
            # A rollout counts until it blows up: until most of its states leap at once.
            leaps = ~(travelled[:, 1:] <= LEAP * travelled[:, :-1]) & (travelled[:, :-1] != 0)
            leaps[:, :EARLY] = False
            blown = (leaps.mean(axis=0) >= 0.5) | ~np.isfinite(travelled[:, 1:]).all(axis=0)
            moves.append(travelled[:, blown.argmax() if blown.any() else useful])
        reach = np.quantile(moves, 0.6, axis=0)
        return np.where(reach > 0, np.minimum(reach, 1e12), np.maximum(np.abs(self.system.initial), 1e-6))

    def linearised(self, inputs: np.ndarray, states: np.ndarray) -> np.ndarray:
        trace = self._known.copy()
        trace[self._stepper.input_rows, 0] = inputs
        trace[self._stepper.time_row, 0] = self.scalars[STEP]  # where memories are in use
        return jacobians(self._stepper, trace, np.concatenate([states, self.inputs]), 1)[0]

    def _trim(self, inputs: np.ndarray, reach: np.ndarray) -> np.ndarray:
        """The inputs that best hold the start still, such as a hover's thrust."""
        count = len(self.system.problem.x)
        for _ in range(3):
            trace = self._roll(inputs[:, None])
            effect = self.linearised(inputs, reach)[:count, len(reach) :] * self.inputs
            sizes = np.abs(effect).max(axis=1, keepdims=True)
            steered = sizes[:, 0] > 0.03 * (sizes[:, 0] / reach[:count]).max() * reach[:count]
            drift = np.nan_to_num(trace[:count, 1] - trace[:count, 0], posinf=0, neginf=0)
            change = np.linalg.lstsq((effect / sizes)[steered], -(drift / sizes[:, 0])[steered], 1e-3)[0]
            inputs = inputs + self.inputs * np.clip(change, -1, 1)
        return inputs

    def _extent(self, values: Sequence[Expr], reach: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The box, around the start, that holds the nearest point of each comparison's edge."""
        near, far = np.zeros(len(reach)), np.zeros(len(reach))
        cloud = self._cloud[:, [0, 0]]
        cloud[: len(reach), 1] += reach * 1e-3  # off any corner
        for value in values:
            slope = _by_state(value)
            if slope and kinds(value) <= POINTWISE | STEADY:
                gap, *direction = self._on_cloud([value, *slope.values()], cloud)[:, 1]
                rows = list(slope)
                along = np.array(direction) * reach[rows]
                move = np.nan_to_num(-gap * along / (along @ along)) * reach[rows]
                move = np.where(np.abs(move) > 0, move, 0).clip(-2 * reach[rows], 2 * reach[rows])
                near[rows], far[rows] = np.minimum(near[rows], move), np.maximum(far[rows], move)
        return near, far

    def _share_sizes(self, values: Sequence[Expr], reach: np.ndarray) -> None:
        """States that one comparison weighs against each other get sizes to match."""
        before = self.states.copy()
        for value in values:
            slope = _by_state(value)
            if len(slope) > 1:
                rows, found = list(slope), self._on_cloud(list(slope.values()))
                rates = np.array([_typical(np.abs(row)) for row in found]) + 1e-300
                matched = np.minimum(0.7 * (rates * before[rows]).max() / rates, reach[rows])
                self.states[rows] = np.maximum(self.states[rows], matched)

    def _match_rates(self, reach: np.ndarray, bounded: np.ndarray) -> None:
        """A state that drives another must be large enough to move it across its range in good time."""
        count, steps = len(self.system.problem.x), self.system.problem.steps
        slope = self.linearised(self.trim, self.states)[:count, :count]
        keeps = np.minimum(np.abs(np.diag(slope)), 1)[:, None]
        effect = np.abs(slope - np.diag(np.diag(slope))) / np.maximum(1 - keeps, 4 / steps)
        for _ in range(3):
            needed = (self.states[:count, None] / effect).min(axis=0)
            reachable = np.minimum(needed, reach[:count]) * (needed < 2 * reach[:count])
            grown = np.maximum(self.states[:count], reachable)
            self.states[:count] = np.where(bounded[:count], grown, np.minimum(grown, 5 * needed))


def _by_state(value: Expr) -> dict[int, Expr]:
    return {leaf.data[1]: part for leaf, part in slopes(value).items() if leaf.kind == "state"}


def _typical(values: np.ndarray) -> float:
    finite = values[np.isfinite(values)]
    return float(np.mean(finite)) if len(finite) else 0.0
