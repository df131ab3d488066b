"""Simulated annealing on schedules (Kirkpatrick, Gelatt and Vecchi, 1983), in sixteen chains at once.

A chain lowers cost + penalty × shortfall on the mission's own dynamics and logic. Its penalty rises while
it falls short and sinks while it does not, so that it runs along the edge where the best schedules lie.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from stlc.codegen.clock import compiling
from stlc.codegen.emit import LANES
from stlc.codegen.jit import SIXTEEN, WIDTH, call, compiled, inner, load, store
from stlc.codegen.native import empty
from stlc.ir.clauses import Template
from stlc.ir.expr import Expr, substitute, variables
from stlc.ir.saturation import saturated
from stlc.ir.semantics import worst_if_nan
from stlc.planning.model import Model
from stlc.runtime.rollout import Block, Rollout
from stlc.runtime.scans import run_steps
from stlc.solvers.auto.sampling.scoring import SLACK, Scoring, Shortfall, slots_of
from stlc.solvers.auto.settings.finding import Settings

STAGES = 40  # temperatures in one cooling
HOTTEST, COOLEST = 0.2, 0.003  # as shares of what a typical move changes the cost by
ADAPTATION = 1.3  # the most that a penalty changes by at one temperature
CULLED = 2  # chains, after each temperature
BROKEN_TIE = 0.05  # the shortfall of a strict comparison whose sides are equal, in its size
ANOTHER_MOVE = 0.4  # the chance that one more move, near in time, goes with a move
COST, SHORTFALL, PENALTY, BEST_COST, BEST_SHORTFALL = range(5)  # of `Chains.scores`


class _WithTies(Shortfall):
    """Settings make ties common, as in `sum(on) >= 2` and `gear != 1`. Only a strict comparison fails one."""

    def _lacking(self, template: Template) -> Expr:
        weights = slots_of(template)[len(template.slots) :]
        values = [face.value * weight for face, weight in zip(template.faces, weights)]
        if template.is_equality:
            return worst_if_nan(SLACK - values[0].apply("abs")).at_most(0)
        rooms = [
            value.below(SLACK, value - BROKEN_TIE, value) if face.strict else value + SLACK
            for face, value in zip(template.faces, values)
        ]
        return worst_if_nan(reduce(Expr.at_least, rooms)).at_most(0)


def within_limits(model: Model, fixed: tuple[Expr, ...]) -> list[Expr]:
    """The inputs, with all but the `fixed` ones moved to keep the limits."""
    return model.system.causal(saturated(model.problem, fixed))


def _rollout(model: Model, fixed: tuple[Expr, ...], substepped: bool) -> Rollout:
    problem, reads = model.problem, variables("feedforward", len(model.problem.u))
    law = substitute(model.derived(within_limits, fixed), dict(zip(problem.u, reads)))
    unlimited = replace(model.system, problem=replace(problem, limits=()))
    with compiling():
        return Rollout(unlimited, law, reads=reads, substepped=substepped)


class Chains(NamedTuple):
    """Schedules are indexed [input, sample, chain]."""

    trial: np.ndarray  # which the rollout reads
    current: np.ndarray
    best: np.ndarray
    scores: np.ndarray
    results: np.ndarray  # the trials' shortfalls and costs
    places: np.ndarray  # of the inputs that have settings
    values: np.ndarray  # their settings, with each row's repeated to fill it
    counts: np.ndarray  # of each one's settings
    start: int
    steps: int
    rollout: tuple[int, int, int]  # a kernel, with its row table and scalars
    scoring: int
    outputs: tuple[int, int]


class Annealer:
    def __init__(self, settings: Settings) -> None:
        instance = settings.relaxed
        model, problem, substeps = instance.model, instance.problem, instance.scales.fixed_substeps
        self._settings, self._steps = settings, problem.steps
        self._rows = np.concatenate([instance.signals, [instance.ahead]], dtype=float)
        rollout = model.derived(_rollout, tuple(settings.inputs), substeps > 1)
        self._block = block = Block(rollout, problem, self._rows[:-1], substeps=substeps)
        if instance.history:
            block.resume(instance.known, instance.start)
        scoring = model.derived(Scoring, instance.history is not None, _WithTies)
        self._binding = binding = block.bind(scoring.program, self._rows[-1:])
        demands = len(scoring.kinds)
        binding.scalars[:demands] = 1
        binding.scalars[demands : demands + len(instance.scalars)] = instance.scalars

        counts = np.array([len(each) for each in settings.values])
        shortfall, cost = (row.ctypes.data for row in binding.outputs)
        self._chains = Chains(
            block.reads,
            block.reads.copy(),
            block.reads.copy(),
            np.zeros((5, WIDTH)),
            empty(LANES, 1, 2)[0],
            np.array(settings.places),
            np.array([np.resize(each, counts.max()) for each in settings.values], np.float32),
            counts,
            instance.start,
            problem.steps,
            (block.kernel.address, block.table.ctypes.data, block.scalars.ctypes.data),
            binding.address,
            (shortfall, cost),
        )
        operations = scoring.operations + model.dynamics().operations * substeps + 10 * len(problem.u) + 40
        self.iteration_effort = 4e-6 + (problem.steps - instance.start) * operations * WIDTH * 3.5e-11
        self._least_change = 1e-6 * instance.scales.cost

    def stages(self, starts: list[np.ndarray], iterations: int, rng: np.random.Generator) -> Iterator[None]:
        """One cooling, with a pause after each temperature. `starts` are inputs, with a row for each step."""
        chains, scores = self._chains, self._chains.scores
        for chain in range(WIDTH):
            inputs = starts[chain % len(starts)]
            chains.current[:, : self._steps, chain] = inputs.T
            free = slice(chains.start, self._steps)
            chains.current[chains.places, free, chain] = self._settings.nearest(inputs[free]).T
        chains.best[:] = chains.trial[:] = chains.current
        _score(chains)
        scores[[SHORTFALL, COST]] = scores[[BEST_SHORTFALL, BEST_COST]] = chains.results
        change = self._typical_change(rng)
        scores[PENALTY] = change * np.geomspace(3, 100, WIDTH)
        for share in np.geomspace(HOTTEST, COOLEST, STAGES):
            _run(chains, iterations // STAGES + 1, share * change, ADAPTATION ** (STAGES / iterations), rng)
            self._cull()
            yield

    def _cull(self) -> None:
        """The worst chains go on from where the best have been, as in population annealing."""
        chains, ranking = self._chains, self.ranking
        for good, bad in zip(ranking[:CULLED], ranking[::-1]):
            chains.current[..., bad] = chains.trial[..., bad] = chains.best[..., bad] = chains.best[..., good]
            chains.scores[:, bad] = chains.scores[:, good]
            chains.scores[[COST, SHORTFALL], bad] = chains.scores[[BEST_COST, BEST_SHORTFALL], good]

    @property
    def ranking(self) -> np.ndarray:
        """The chains by their best schedules: least shortfall first, and then least cost."""
        return np.lexsort(self._chains.scores[[BEST_COST, BEST_SHORTFALL]])

    def satisfied(self) -> list[tuple[int, float]]:
        """The chains whose best schedules lack nothing at the samples, with their costs. Cheapest first."""
        costs, shortfalls = self._chains.scores[[BEST_COST, BEST_SHORTFALL]]
        return [(chain, costs[chain]) for chain in self.ranking if shortfalls[chain] == 0]

    def _typical_change(self, rng: np.random.Generator) -> float:
        chains, changes = self._chains, []
        for _ in range(8):
            _try_moves(chains, rng)
            changes += np.abs(chains.results[1] - chains.scores[COST]).tolist()
            chains.trial[:] = chains.current
        return float(np.median([each for each in changes if self._least_change < each < 1e29] or [1.0]))

    def inputs_of(self, chain: int) -> np.ndarray:
        """Its best, in float64, with each setting exact."""
        inputs = self._chains.best[:, : self._steps, chain].T.astype(float)
        inputs[:, self._settings.places] = self._settings.nearest(inputs)
        return inputs


@inner
def _below(rng: np.random.Generator, count: int) -> int:
    return int(rng.random() * count)


@inner
def _length(rng: np.random.Generator, most: int) -> int:
    """Mostly short: even in the logarithm, with a lean."""
    return int((most + 1) ** rng.random() ** 2)


@inner
def _move(chains: Chains, chain: int, at: int, rng: np.random.Generator) -> None:
    """Change one input's switches at or near a step."""
    start, steps, trial = chains.start, chains.steps, chains.trial
    which = _below(rng, len(chains.places))
    row, length, kind = chains.places[which], _length(rng, (steps - start + 3) // 4), rng.random()
    here, first, end = trial[row, at, chain], at, at + 1
    while first > start and trial[row, first - 1, chain] == here:
        first -= 1
    while end < steps and trial[row, end, chain] == here:
        end += 1
    count = chains.counts[which]
    other = chains.values[which, _below(rng, count - 1)]
    other = chains.values[which, count - 1] if other == here else other

    if kind < 0.45:  # give a stretch one setting: anywhere, the whole of a run, or past either of its ends
        if kind < 0.15:
            first, end = at, at + length
        elif kind > 0.2:
            first, end = (first - length, first) if rng.random() < 0.5 else (end, end + length)
            other = here
        for k in range(max(first, start), min(end, steps)):
            trial[row, k, chain] = other
    elif kind < 0.75:  # slide a stretch, with all its switches, by a step
        last = min(end + _length(rng, steps - start) - 1, steps - 1)
        first = max(first - 1, start)
        way = 1 if rng.random() < 0.5 else -1
        for offset in range(last - first):
            k = first + offset if way > 0 else last - offset
            trial[row, k, chain] = trial[row, k + way, chain]
    else:  # exchange a stretch with a later one, or with that of an input with the same settings
        peer = _below(rng, len(chains.places))
        is_alike = peer != which and chains.counts[peer] == count
        for number in range(count):
            is_alike &= chains.values[peer, number] == chains.values[which, number]
        other_row, lag = (chains.places[peer], 0) if is_alike else (row, _length(rng, steps - start))
        if rng.random() < 0.6:
            first, end = at, at + length
        for k in range(first, min(end, steps - lag)):
            mine = trial[row, k, chain]
            trial[row, k, chain] = trial[other_row, k + lag, chain]
            trial[other_row, k + lag, chain] = mine


@compiled
def _score(chains: Chains) -> None:
    call(chains.rollout[0], chains.rollout[1], chains.rollout[2], chains.start, chains.steps)
    run_steps(SIXTEEN, chains.scoring)
    for output in range(2):
        store(chains.results.ctypes.data, output, load(SIXTEEN, chains.outputs[output], 0))
    for chain in range(WIDTH):
        if not abs(chains.results[0, chain]) + abs(chains.results[1, chain]) < 1e30:
            chains.results[0, chain] = chains.results[1, chain] = 1e30


@compiled
def _try_moves(chains: Chains, rng: np.random.Generator) -> None:
    span = chains.steps - chains.start
    for chain in range(WIDTH):
        at = chains.start + _below(rng, span)
        _move(chains, chain, at, rng)
        while rng.random() < ANOTHER_MOVE:
            at += (_length(rng, span) - 1) * (1 if rng.random() < 0.5 else -1)
            at = min(max(at, chains.start), chains.steps - 1)
            _move(chains, chain, at, rng)
    _score(chains)


@compiled
def _run(
    chains: Chains, iterations: int, temperature: float, adaptation: float, rng: np.random.Generator
) -> None:
    scores, trial, current = chains.scores, chains.trial, chains.current
    taken = np.zeros(WIDTH, np.bool_)
    for _ in range(iterations):
        _try_moves(chains, rng)
        for chain in range(WIDTH):
            shortfall, cost = chains.results[0, chain], chains.results[1, chain]
            rise = (
                cost - scores[COST, chain] + scores[PENALTY, chain] * (shortfall - scores[SHORTFALL, chain])
            )
            taken[chain] = rise <= -temperature * np.log(rng.random() + 1e-300)
            if taken[chain]:
                scores[SHORTFALL, chain], scores[COST, chain] = shortfall, cost
            if (shortfall, cost) < (scores[BEST_SHORTFALL, chain], scores[BEST_COST, chain]):
                scores[BEST_SHORTFALL, chain], scores[BEST_COST, chain] = shortfall, cost
                for row in chains.places:
                    for k in range(chains.steps):
                        chains.best[row, k, chain] = trial[row, k, chain]
            penalty = scores[PENALTY, chain] * (adaptation if scores[SHORTFALL, chain] else 1 / adaptation)
            scores[PENALTY, chain] = min(max(penalty, temperature), 1e9 * temperature)
        for row in chains.places:
            for k in range(chains.start, chains.steps):
                for chain in range(WIDTH):
                    kept = trial[row, k, chain] if taken[chain] else current[row, k, chain]
                    trial[row, k, chain] = current[row, k, chain] = kept
