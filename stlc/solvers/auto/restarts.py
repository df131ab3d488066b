"""Random restarts of the search. Their settings are drawn, not tuned: over many, some suit the mission."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from stlc.codegen.emit import LANES
from stlc.planning.run import Run
from stlc.solvers.auto.ilqr.active_set import Rigour
from stlc.solvers.auto.pool import Job, Worker
from stlc.solvers.auto.sampling.search import MOST_BLOCKS, Attempt

OPENINGS = ((0, 20), (0, 8), (1, 24), (0, 48), (2, 12))  # each one's guide, and its knots for all inputs
OPENING_EFFORT = 5e-3  # the most for each
PATIENCE = 8  # generations


class Restarts:
    def __init__(self, run: Run, worker: Worker) -> None:
        self._run, self._worker = run, worker
        self.rng = np.random.default_rng(run.options.seed)

    def key(self) -> int:
        return int(self.rng.integers(2**52))

    def openings(self) -> Iterator[Attempt]:
        """Short searches for a first plan."""
        guides, each = self._worker.guides, self._worker.searcher.rollout_effort() * LANES.width * MOST_BLOCKS
        inputs = len(self._run.problem.u)
        for guide, dimensions in OPENINGS:
            generations = int(min(max(OPENING_EFFORT / each, 4), 100))
            knots = min(max(dimensions // inputs, 4), 16)
            yield Attempt(guides[guide % len(guides)], self.key(), knots, generations, patience=PATIENCE)

    def quick(self) -> Attempt:
        """A short search, for a caller with little time."""
        guides = self._worker.guides
        guide, knots = guides[int(self.rng.integers(len(guides)))], int(log_uniform(self.rng, 4, 16))
        return Attempt(guide, self.key(), knots=knots, generations=20)

    def draw(self, solved: bool, rigour: Rigour) -> Job:
        """A soft penalty lets a path slide to a better route; a stiff one keeps it out of walls."""
        rng, worker, best = self.rng, self._worker, self._run.results.best
        attempt = Attempt(
            worker.guides[int(rng.integers(len(worker.guides)))],
            self.key(),
            knots=int(log_uniform(rng, 4, 64, lean=1.5)),
            generations=int(log_uniform(rng, 8, 64)),
            spread=log_uniform(rng, 1.3, 0.3, lean=2),
            between=rigour.between and rng.random() < 0.5,
        )
        evidence = 1.0
        if best and best.finite and rng.random() < (0.25 if solved else 0.4):
            knots, spread = int(attempt.knots * log_uniform(rng, 1, 3)), log_uniform(rng, 0.02, 0.7)
            attempt = replace(
                attempt, around=self._run.instance.path_of(best.trace), knots=knots, spread=spread
            )
            evidence = 0.1  # coming back from near the best says little about better plans elsewhere
        elif rng.random() < 0.15:  # hardly a search: refinement from rest often takes the straightest route
            attempt = replace(attempt, spread=0.03, generations=1)
        if best and solved:
            size = max(abs(best.objective), 1e-3 * self._run.instance.scales.cost)
            attempt = replace(attempt, cost_weight=log_uniform(rng, 0.03, 1) / size)
        if rng.random() < 0.5:
            kinds = worker.searcher.scoring.kinds
            emphasis = [
                log_uniform(rng, 1 / 8, 8) * (4 if kind in ("limit", "whole plan") else 1) for kind in kinds
            ]
            attempt = replace(attempt, emphasis=np.array(emphasis))
        schedule = replace(worker.tuning.fresh, penalty=log_uniform(rng, 1e2, 3e4), hold=rng.random() < 0.5)
        return partial(
            Worker.search_and_refine, attempt=attempt, rigour=rigour, schedule=schedule, evidence=evidence
        )


def log_uniform(rng: np.random.Generator, low: float, high: float, lean: float = 1.0) -> float:
    """Even in the logarithm, or with a `lean` above 1, nearer to `low`."""
    return low * (high / low) ** rng.random() ** lean
