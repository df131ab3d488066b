"""Which stimulus to simulate next. Three kinds of proposal take turns, and one that gains gets more turns.

predicted   the best that an evolutionary search finds on a surrogate
varied      one change to a stimulus that came near
drawn       a new one, mostly at the ends of its ranges
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from stlc.errors import StlcError
from stlc.ir.expr import Expr
from stlc.ir.problem import Problem
from stlc.studies.falsify.stimuli import Space, Stimuli, joined
from stlc.studies.falsify.surrogate import Structure, Surrogate
from stlc.studies.falsify.targets import Targets
from stlc.traces.reading import Trace, read_trace

PREDICTED, VARIED, DRAWN = range(3)
FIRST_CREDITS, LEAST_CREDITS = (4.0, 0.0, 0.3), (0.12, 0.4, 0.2)
FADING = 0.8  # of a proposal's credit, each time that it is used
GRID_STEPS = 100  # of the surrogate, about
MOST_FITTED = 24  # simulations: the nearest misses, and the latest
GENERATIONS, OFFSPRING, PARENTS = 10, 96, 6


@dataclass(frozen=True)
class Trial:
    stimulus: Stimuli  # a batch of one
    trace: Trace
    outputs: np.ndarray  # on the surrogate's grid: [sample, output]


class Search:
    """Call `propose`, simulate that, and hand the trace to `record`."""

    def __init__(self, problem: Problem, seed: int) -> None:
        self._problem, self._rng = problem, np.random.default_rng(seed)
        self.space = Space(problem, self._rng)
        self.targets = Targets(problem, self.space.slots)
        self.trials: list[Trial] = []
        self.scores = np.zeros((0, len(self.targets)))  # [trial, target]
        self._credits = np.array(FIRST_CREDITS)
        self._kind = DRAWN
        self._structure = Structure(lags=2, is_filtered=False, bend=0.0, ridge=1e-6, key=0)
        self._tried: set[bytes] = set()

    def record(self, stimulus: Stimuli, columns: Mapping[str, np.ndarray]) -> bool:
        """Returns whether the run may be a counterexample, or is some target's nearest miss."""
        trace = self._read(columns)
        if not self.trials:
            self._lay_out_grid(trace)
        times = self._grid.times
        outputs = [np.interp(times, trace.times, trace.rows[leaf]) for leaf in self._outputs]
        self.trials.append(Trial(stimulus, trace, np.array(outputs).reshape(-1, len(times)).T))
        self._tried.add(_key(stimulus))
        if len(self.trials) in (1, 2, 4, 8, 16):
            stimuli, seen = self._data(range(len(self.trials)))
            self.targets.weigh(self._rows(stimuli, seen), self.space.param_values(stimuli.params))
            self.scores = np.array([self._scored(trial) for trial in self.trials])
        else:
            self.scores = np.vstack([self.scores, self._scored(self.trials[-1])])
        best = self.scores[:-1].min(axis=0, initial=np.inf)
        has_gained = (self.scores[-1] < best - 0.02 * np.abs(best)).any() and len(self.trials) > 1
        self._credits[self._kind] = FADING * self._credits[self._kind] + has_gained
        return bool((self.scores[-1] <= np.maximum(best, 0)).any())

    def _read(self, columns: Mapping[str, np.ndarray]) -> Trace:
        """Signals that no task reads still tell the surrogate of the system's state."""
        problem = self._problem
        if self.trials:
            return read_trace(problem, columns, self.trials[0].trace.rows)
        with suppress(StlcError):
            return read_trace(problem, columns, [*problem.x, *problem.w, *problem.u])
        return read_trace(problem, columns, self.targets.reads)

    def _lay_out_grid(self, trace: Trace) -> None:
        problem, segments = self._problem, self.space.segments
        steps = segments * max(min(GRID_STEPS, trace.grid.size) // segments, 1)
        self._grid = read_trace(problem, {"t": np.linspace(0, problem.times[-1], steps + 1)}, [])
        self._outputs = [leaf for leaf in trace.rows if leaf.kind != "input"]

    def _scored(self, trial: Trial) -> list[float]:
        params = self.space.param_values(trial.stimulus.params)
        return [self.targets.scores(target, trial.trace, params)[0] for target in range(len(self.targets))]

    def _data(self, chosen: range | list[int]) -> tuple[Stimuli, np.ndarray]:
        trials = [self.trials[index] for index in chosen]
        return joined(*(trial.stimulus for trial in trials)), np.array([trial.outputs for trial in trials])

    def _rows(self, stimuli: Stimuli, outputs: np.ndarray) -> dict[Expr, np.ndarray]:
        samples, segments = outputs.shape[1], self.space.segments
        held = np.minimum(np.arange(samples) * segments // (samples - 1), segments - 1)
        values = np.concatenate([outputs, self.space.input_values(stimuli.levels[:, held])], axis=2)
        return dict(zip([*self._outputs, *self._problem.u], np.ascontiguousarray(values.transpose(2, 0, 1))))

    def propose(self) -> Stimuli:
        """One that was not tried before, if such a one is found."""
        rng, space = self._rng, self.space
        if not self.trials:
            return space.admitted(
                space.draw(1, fewest_pieces=5)
            )  # a surrogate learns most from many switches
        target = self._target()
        credits = self._credits + LEAST_CREDITS
        self._kind = int(rng.choice(len(credits), p=credits / credits.sum()))
        if self._kind == PREDICTED and (found := self._new(self._predicted(target))):
            return found
        if self._kind == VARIED:
            order = np.lexsort([-np.arange(len(self.trials)), self.scores[:, target]])  # so plateaus drift
            parent = self.trials[order[min(rng.geometric(0.7), len(order)) - 1]].stimulus
            if found := self._new(space.varied(parent.pick([0] * 16))):
                return found
        return self._new(space.draw(32)) or space.admitted(space.draw(1))

    def _target(self) -> int:
        """Mostly the one whose best score is nearest to zero, for how much its scores vary."""
        scores = np.minimum(self.scores, 1e6)
        distances = scores.min(axis=0) / (scores.std(axis=0) + 1e-9)
        return int(np.argmin(distances * np.exp(self._rng.normal(size=len(distances)))))

    def _new(self, candidates: Stimuli) -> Stimuli | None:
        each = (self.space.admitted(candidates.pick([index])) for index in range(len(candidates.levels)))
        return next((stimulus for stimulus in each if _key(stimulus) not in self._tried), None)

    def _predicted(self, target: int) -> Stimuli:
        """Candidates, from the most promising on."""
        rng, space = self._rng, self.space
        usable = [index for index, trial in enumerate(self.trials) if np.isfinite(trial.outputs).all()]
        if not (usable and self._outputs):
            return space.draw(1)
        nearest = sorted(usable, key=lambda index: self.scores[index, target])
        fitted = list(dict.fromkeys([*nearest[: MOST_FITTED // 2], *usable[::-1]]))[:MOST_FITTED]
        surrogate = Surrogate(self._best_structure(fitted), *self._data(fitted))
        best, is_local = self.trials[nearest[0]], rng.random() < 0.5
        # Near the best trial, the surrogate's error there is taken to hold too.
        error = (best.outputs - surrogate.predict(best.stimulus)) * is_local

        def scored(stimuli: Stimuli) -> np.ndarray:
            trace = replace(self._grid, rows=self._rows(stimuli, surrogate.predict(stimuli) + error))
            return self.targets.scores(target, trace, space.param_values(stimuli.params))

        others = space.varied(best.stimulus.pick([0] * OFFSPRING)) if is_local else space.draw(2 * OFFSPRING)
        population = joined(best.stimulus, space.admitted(others))
        scores = scored(population)
        for _ in range(rng.integers(GENERATIONS + 1) if is_local else GENERATIONS):
            parents = scores.argsort(kind="stable")[:PARENTS]
            offspring = space.varied(population.pick(rng.choice(parents, OFFSPRING)))
            offspring = space.admitted(space.varied(offspring) if rng.random() < 0.5 else offspring)
            population = joined(offspring, population.pick(parents))
            scores = np.concatenate([scored(offspring), scores[parents]])
        return population.pick(scores.argsort(kind="stable"))

    def _best_structure(self, fitted: list[int]) -> Structure:
        """The last one or a new one, whichever best predicts the comparisons of unseen trials."""
        tested = fitted[: len(fitted) // 2 + 1 : 3]
        known = [index for index in fitted if index not in tested] or fitted
        stimuli, outputs = self._data(tested)
        params = self.space.param_values(stimuli.params)
        truths = self.targets.values(self._rows(stimuli, outputs), params)

        def error(structure: Structure) -> float:
            predicted = Surrogate(structure, *self._data(known)).predict(stimuli)
            values = self.targets.values(self._rows(stimuli, predicted), params)
            gaps = [value - truth for value, truth in zip(values, truths)] or [predicted - outputs]
            return sum(float(np.nan_to_num(np.abs(gap), nan=1e3).mean()) for gap in gaps)

        rivals = [Structure.draw(self._rng) for _ in range(6 if len(self.trials) < 12 else 2)]
        self._structure = min([self._structure, *rivals], key=error)
        return self._structure


def _key(stimulus: Stimuli) -> bytes:
    return (np.append(stimulus.levels, stimulus.params).round(3) + 0.0).tobytes()
