"""One search: path-integral learning on a few knots of a feedforward, which a guide tracks."""

from dataclasses import dataclass

import numpy as np

from stlc.codegen.clock import compiling
from stlc.codegen.emit import KEY, LANES
from stlc.codegen.float32 import normals
from stlc.codegen.native import addresses, build, empty
from stlc.ir.expr import ZERO, dot, var, variables, walk
from stlc.planning.instance import Instance
from stlc.planning.model import Model
from stlc.runtime.grid import Grid
from stlc.runtime.program import Binding
from stlc.runtime.rollout import Block, Rollout
from stlc.runtime.stepping import Feedback
from stlc.solvers.auto.sampling.guides import Guide, by_block
from stlc.solvers.auto.sampling.scoring import Scoring
from stlc.solvers.auto.sampling.update import FINER, Lanes, explore

MOST_KNOTS, MOST_BLOCKS = 64, 4
PYTHON_CALL = 5e-6  # seconds for one rollout's step of a Python plant


@dataclass(frozen=True, eq=False)
class Attempt:
    """How one search is run."""

    guide: Guide
    key: int
    knots: int  # for each input
    generations: int
    blocks: int = MOST_BLOCKS  # of sixteen rollouts, in a generation
    spread: float = 1.0  # as a share of the guide's
    cost_weight: float = 0.0  # at zero, the search ends with the first rollout that lacks nothing
    between: bool = False  # also score straight lines between the samples
    around: np.ndarray | None = None  # a path to search near
    emphasis: np.ndarray | float = 1.0  # on each demand
    patience: int | None = None  # generations without headway, after which it gives up


@dataclass(frozen=True, eq=False)
class Found:
    path: np.ndarray
    shortfall: float
    rollouts: int
    effort: float


class _Kernels:
    """The guided rollout. An input has a gain on each state of its own agent."""

    def __init__(self, model: Model, substepped: bool) -> None:
        system, problem = model.system, model.problem
        self.pattern = np.zeros((len(problem.u), model.state_count), bool)
        for agent in model.requirements.agents:
            columns = np.array([model.columns[member] for member in agent])
            inputs, states = columns[columns >= model.state_count], columns[columns < model.state_count]
            self.pattern[np.ix_(inputs - model.state_count, states)] = True
        gains, forward = variables("gain", int(self.pattern.sum())), variables("feedforward", len(problem.u))
        offsets = [state - var("origin", index) for index, state in enumerate(system.x)]
        law, used = [], 0
        for feedforward, row in zip(forward, self.pattern):
            own = [offsets[index] for index in np.flatnonzero(row)]
            law.append(feedforward + (dot(gains[used : used + len(own)], own) if own else ZERO))
            used += len(own)
        with compiling():
            self.rollout = Rollout(system, law, reads=forward, scalars=gains, substepped=substepped)
            self.noise = build(LANES, [], normals(2), [KEY])
        self.stepping, self.feedback = len(walk(system.substep)), len(gains) + len(walk(system.saturated))


class Searcher:
    """One thread's memory for searching."""

    def __init__(self, instance: Instance) -> None:
        model, problem = instance.model, instance.problem
        self._instance, self.integrator = instance, instance.integrator().impatient(instance.scales.substeps)
        self._substeps = substeps = instance.scales.fixed_substeps
        self._kernels = model.derived(_Kernels, substeps > 1)
        self.scoring = model.derived(Scoring, instance.history is not None)
        self._rows = np.concatenate([instance.signals, [instance.ahead]], dtype=float)
        self._block = block = Block(self._kernels.rollout, problem, self._rows[:-1], substeps=substeps)
        if instance.history:
            block.resume(instance.known, instance.start)
        if instance.plant:
            instance.plant.drive(block)
        self._at_samples = self._loaded(
            self.scoring.program.bind_blocks(Grid.of(problem), [block.trace, self._rows])
        )
        self._between: Binding | None = None
        self._samples = empty(LANES, 1, MOST_BLOCKS * MOST_KNOTS * len(problem.u) + 1)[0]
        self._results = empty(LANES, 1, 3 + MOST_BLOCKS)[0]
        self._key, self._noise_rows = np.zeros(1), np.zeros(2, np.int64)
        self._gains: dict[Guide, np.ndarray] = {}
        shortfall, cost = (row.ctypes.data for row in self._at_samples.outputs)
        self._lanes = Lanes(
            (self._kernels.noise.address, self._noise_rows.ctypes.data, self._key.ctypes.data),
            (block.kernel.address, block.table.ctypes.data, block.scalars.ctypes.data),
            block.reads.ctypes.data,
            block.trace.ctypes.data,
            0,
            (self._at_samples.address, 0),
            (shortfall, cost, 0),
            len(problem.initial),
            len(block.trace),
        )

    def _loaded(self, binding: Binding) -> Binding:
        first, scalars = len(self.scoring.kinds), self._instance.scalars
        binding.scalars[first : first + len(scalars)] = scalars
        return binding

    def rollout_effort(self, between: bool = False) -> float:
        """Seconds for one rollout with its scores."""
        kernels, scores = self._kernels, self.scoring.operations * (1 + FINER * between)
        step = (scores + kernels.stepping * self._substeps + kernels.feedback + 40) * 2e-11
        return self._instance.problem.steps * (step + PYTHON_CALL * bool(self._instance.plant))

    def _with_points_between(self, attempt: Attempt) -> Lanes:
        if self._between is None:
            model, grid = self._instance.model, Grid.of(self._instance.problem, FINER)
            self._fine_trace = trace = empty(LANES, len(self._block.trace), grid.size)
            rows = np.repeat(self._rows, FINER, axis=1)[:, : grid.size].copy()
            if self._instance.forecast is not None:
                rows[:-1] = self._instance.forecast.at(grid.times * (1 + 1e-12))
            self._between = self._loaded(self.scoring.program.bind_blocks(grid, [trace, rows]))
            margins = model.places("task margin", len(model.problem.tasks))
            self._between.scalars[len(self.scoring.kinds) :][margins] = 0
        per_sample = np.array([kind in ("task", "limit") for kind in self.scoring.kinds])
        self._between.scalars[: len(per_sample)] = per_sample * attempt.emphasis
        outputs = *self._lanes.outputs[:2], self._between.outputs[0].ctypes.data
        both = self._at_samples.address, self._between.address
        return self._lanes._replace(fine_trace=self._fine_trace.ctypes.data, scoring=both, outputs=outputs)

    def search(self, attempt: Attempt, seconds: float | None = None) -> Found:
        """Nothing can stop its loop, so it runs only the generations that fit into `seconds`."""
        instance, guide, origins = self._instance, attempt.guide, self._block.origins
        start, steps, model = instance.start, instance.problem.steps, instance.model
        inputs, samples = len(guide.centre), instance.mesh.first[:-1]
        knots_each = max(min(attempt.knots, steps - start, MOST_KNOTS), 2)
        size, base = knots_each * inputs, np.empty((inputs, steps))
        if attempt.around is None:
            base[:] = guide.centre[:, None]
        else:
            around = attempt.around[samples]
            base[:] = (
                around[:, model.input_columns] - (around[:, : len(origins)] - origins) @ guide.gains.T
            ).T
        gains = guide.gains[self._kernels.pattern]
        self._block.scalars[1 : 1 + len(gains)] = gains
        knots = np.zeros((3, size))
        knots[1] = np.repeat(guide.spread * attempt.spread, knots_each)
        draws = self._samples[: attempt.blocks * size].reshape(attempt.blocks, size, LANES.width)
        self._noise_rows[:] = addresses(self._samples[:: (attempt.blocks * size + 1) // 2][:2])
        self._key[0] = attempt.key
        self._at_samples.scalars[: len(self.scoring.kinds)] = attempt.emphasis
        lanes = self._with_points_between(attempt) if attempt.between else self._lanes
        each = attempt.blocks * LANES.width * self.rollout_effort(attempt.between)
        generations = attempt.generations
        if seconds is not None:
            generations = int(min(generations, max(seconds / each, 1)))
        shortfall, _, generations = explore(
            lanes,
            base,
            knots,
            draws,
            self._results,
            self._key,
            start,
            generations,
            attempt.patience or attempt.generations,
            attempt.cost_weight,
        )

        places, numbers = (
            np.arange(steps - start) * ((knots_each - 1) / max(steps - start - 1, 1)),
            np.arange(knots_each),
        )
        for row, best in zip(base, knots[2].reshape(inputs, -1)):
            row[start:] += np.interp(places, numbers, best)
        rollouts, effort = generations * attempt.blocks * LANES.width, 1e-4 + generations * each
        return Found(self._followed(guide, base), shortfall, rollouts, effort)

    def _followed(self, guide: Guide, feedforward: np.ndarray) -> np.ndarray:
        """The same law in float64. Its feedback holds an unstable plant on the path that the search found."""
        instance, model = self._instance, self._instance.model
        if guide not in self._gains:
            gains = by_block(self.integrator.stepper, guide.gains, model.state_count)
            self._gains[guide] = np.repeat(gains[None], instance.problem.steps, axis=0)
        path, reference = instance.known_path.copy(), np.zeros(instance.known_path.shape)
        reference[:, : model.state_count] = self._block.origins
        reference[instance.mesh.first[:-1], model.input_columns] = feedforward.T
        self.integrator.roll(
            path, instance.start, feedback=Feedback(reference, self._gains[guide]), saturate=True
        )
        return path
