"""What a search may choose for one simulation: the inputs over time, and the uncertain params."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stlc.errors import StlcError
from stlc.ir.expr import ZERO, kinds
from stlc.ir.formula import And, Formula, comparisons, conjuncts
from stlc.ir.problem import Limit, Problem, Settings, Variable, labels
from stlc.planning.instance import Instance
from stlc.planning.model import Model
from stlc.planning.run import Run

MOST_SEGMENTS = 150  # over which an input is constant
EXTREME = 0.7  # the share of random levels that lie at an end of their range, where faults gather
RETREATS = 8  # halvings of the way to inputs that keep a limit


class Stimuli(NamedTuple):
    """A batch. Each number runs from -1 to 1, over its range."""

    levels: np.ndarray  # [stimulus, segment, input]
    params: np.ndarray  # [stimulus, uncertain param]

    def pick(self, chosen: np.ndarray | list[int]) -> Stimuli:
        return Stimuli(self.levels[chosen], self.params[chosen])


def joined(*batches: Stimuli) -> Stimuli:
    return Stimuli(*map(np.concatenate, zip(*batches)))


def reads_outputs(formula: Formula) -> bool:
    return not {"state", "signal"}.isdisjoint(kinds(*(part.value for part in comparisons(formula))))


class Space:
    """Draws and varies stimuli, and turns them into inputs that keep every limit on inputs alone."""

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self.problem, self._rng = problem, rng
        self.segments = min(problem.steps, MOST_SEGMENTS)
        self._segment_of = np.arange(problem.steps) * self.segments // problem.steps
        self._firsts = self._segment_of.searchsorted(np.arange(self.segments))
        self.slots = sorted(problem.ranges)
        self._ranges = np.array([problem.ranges[slot] for slot in self.slots]).reshape(-1, 2).T
        self._bounds = np.zeros((2, 0))
        self._is_box = True
        if problem.inputs:
            self._limiter = Run(Instance(Model(_inputs_alone(problem))))
            scales = self._limiter.instance.scales
            self._bounds = np.array([scales.low, scales.high])
            self._refuse_unbounded()
            probes = _scaled(self.draw(16).levels[:, self._segment_of], self._bounds)
            self._is_box = all(np.array_equal(self._kept(each)[:-1], each) for each in probes)

    def _refuse_unbounded(self) -> None:
        free = ~np.isfinite(self._bounds).all(axis=0)
        for declared in self.problem.inputs:
            if free[declared.slots].any():
                name = labels(self.problem.inputs)[free.argmax()]
                advice = f"bound it on both sides, as in `limit 0 <= {declared.name} <= 1`"
                raise self.problem.error("unbounded-input", f"`{name}` has no range", declared.span, advice)

    def inputs(self, levels: np.ndarray) -> np.ndarray:
        """Of one stimulus, with a row for each of the N + 1 samples."""
        inputs = _scaled(levels[self._segment_of], self._bounds)
        return self._kept(inputs) if self.problem.inputs else np.zeros((self.problem.steps + 1, 0))

    def _kept(self, inputs: np.ndarray) -> np.ndarray:
        """Saturated. Under a limit that saturation cannot keep, such as a budget, they also shrink."""
        plan = self._limiter.confirm(inputs)
        if not plan.broken_limits:
            return plan.inputs
        for rest in (np.clip(0, *self._bounds), self._bounds.mean(axis=0), *self._bounds):
            kept = self._limiter.confirm(np.broadcast_to(rest, inputs.shape))
            if not kept.broken_limits:
                break
        else:
            limit = self._limiter.problem.limits[plan.broken_limits[0]]
            raise StlcError(f"found no inputs that keep the limit `{limit.text}`")
        share = 0.0
        for halving in range(1, RETREATS + 1):
            plan = self._limiter.confirm(rest + (share + 0.5**halving) * (inputs - rest))
            if not plan.broken_limits:
                kept, share = plan, share + 0.5**halving
        return kept.inputs

    def admitted(self, stimuli: Stimuli) -> Stimuli:
        """As the limits leave them."""
        if self._is_box:
            return stimuli
        return Stimuli(
            np.array([self.levels_of(self.inputs(each)) for each in stimuli.levels]), stimuli.params
        )

    def levels_of(self, inputs: np.ndarray) -> np.ndarray:
        return _normalised(inputs[self._firsts], self._bounds)

    def input_values(self, levels: np.ndarray) -> np.ndarray:
        return _scaled(levels, self._bounds)

    def param_values(self, params: np.ndarray) -> np.ndarray:
        return _scaled(params, self._ranges)

    def stimulus_of(self, inputs: np.ndarray, param_values: np.ndarray) -> Stimuli:
        return Stimuli(self.levels_of(inputs)[None], _normalised(param_values, self._ranges)[None])

    def _levels(self, *shape: int) -> np.ndarray:
        levels = self._rng.uniform(-1, 1, shape)
        return np.where(self._rng.random(shape) < EXTREME, np.sign(levels), levels)

    def draw(self, count: int, fewest_pieces: float = 0.7) -> Stimuli:
        """Inputs that are constant, or switch at a few random times, or swing at a random period."""
        rng, segments = self._rng, self.segments
        shape = count, 1, len(self.problem.u)
        rates = fewest_pieces * (16 / fewest_pieces) ** rng.random((count, 1, 1)) ** 1.5 - 1
        pieces = (rng.random((count, segments, shape[2])) < rates / segments).cumsum(axis=1)
        levels = np.take_along_axis(self._levels(count, segments + 1, shape[2]), pieces, axis=1)
        periods = 2 * max(segments / 2, 1) ** rng.random(shape)
        waves = np.sign(np.sin(2 * np.pi * (np.arange(segments)[:, None] / periods + rng.random(shape))))
        return Stimuli(np.where(rng.random(shape) < 0.2, waves, levels), self._levels(count, len(self.slots)))

    def varied(self, stimuli: Stimuli) -> Stimuli:
        """Each with one change: to a stretch of an input, to its timing, or to some params."""
        rng, segments = self._rng, self.segments
        count, _, inputs = stimuli.levels.shape
        shape, steps = (count, 1, 1), np.arange(segments)[:, None]
        on_params = rng.random(count) * (len(self.slots) + 3 * inputs) < len(self.slots)

        middles = rng.uniform(-0.05, 1.05, shape) * segments
        lengths = (2 * segments) ** rng.random(shape) ** 0.7
        chosen = (np.arange(inputs) == rng.integers(max(inputs, 1), size=shape)) | (rng.random(shape) < 0.2)
        within = (np.abs(steps + 0.5 - middles) <= lengths / 2) & chosen & ~on_params[:, None, None]
        strides = 10 ** rng.uniform(-1.7, 0.2, shape) * rng.normal(size=(count, 1, inputs))
        delays = np.round(rng.normal(size=shape) * (segments / 6) ** rng.random(shape)).astype(int)
        delayed = np.take_along_axis(stimuli.levels, np.clip(steps - delays, 0, segments - 1), axis=1)
        changes = [self._levels(count, 1, inputs), stimuli.levels + strides, delayed]
        changed = np.choose(rng.choice(3, shape, p=[0.45, 0.3, 0.25]), changes)

        size = stimuli.params.shape
        moves = 10 ** rng.uniform(-1.7, 0.2, (count, 1)) * rng.normal(size=size)
        order = rng.random(size)
        is_moved = order <= np.maximum(order.min(axis=1, initial=1, keepdims=True), rng.random((count, 1)))
        params = stimuli.params + moves * (is_moved & on_params[:, None])
        return Stimuli(np.where(within, changed, stimuli.levels).clip(-1, 1), params.clip(-1, 1))


def _scaled(levels: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    low, high = bounds
    return np.clip((low * (1 - levels) + high * (1 + levels)) / 2, low, high)


def _normalised(values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    low, high = bounds
    return (2 * values - low - high) / np.maximum(high - low, 1e-300)


def _inputs_alone(problem: Problem) -> Problem:
    """A mission of nothing but the inputs and their own limits. Its one state stands still."""
    limits: list[Limit] = []
    for limit in problem.limits:
        if parts := tuple(part for part in conjuncts(limit.formula) if not reads_outputs(part)):
            limits.append(replace(limit, formula=And(parts)))
    return replace(
        problem,
        integrator="discrete",
        states=(Variable("still", (), 0),),
        initial=(0.0,),
        start=(ZERO,),
        noise=(0.0,),
        dynamics=(ZERO,),
        plant=None,
        signals=(),
        tasks=(),
        limits=tuple(limits),
        cost=ZERO,
        settings=Settings(),
    )
