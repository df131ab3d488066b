"""How each route is looked for. Settings are drawn, not tuned: over many attempts, some suit the mission."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from stlc.planning.run import Run
from stlc.planning.scales import scales_of
from stlc.solvers.auto.crew import Job, Worker
from stlc.solvers.auto.guides import guides_of
from stlc.solvers.auto.itinerary import Itineraries
from stlc.solvers.auto.refine import FRESH
from stlc.solvers.auto.search import Attempt, Search

LONG = 60  # steps, past which a repair costs more than a second search


class Tactics:
    def __init__(self, run: Run, search: Search) -> None:
        self.run, self.demands, self.scales = run, search.demands, scales_of(run)
        self.guides = guides_of(run)
        self.rng = np.random.default_rng(run.seed)

    def key(self) -> int:
        return int(self.rng.integers(2**52))

    def openings(self) -> Iterator[Iterator[Attempt]]:
        """Short searches for a first plan, in groups. Each group's closest result is worth a repair."""
        long = self.run.problem.steps > LONG
        groups, generations, blocks = ([(True, False)], 8, 2) if long else ([(False,), (True,)], 20, 4)

        def group(plain: Attempt, tours: tuple[bool, ...]) -> Iterator[Attempt]:
            for toured in tours:
                if attempt := self._toured(plain, 0.12, 16) if toured else plain:
                    yield attempt

        for guide in self.guides:
            plain = Attempt(guide, self.key(), knots=6, generations=generations, blocks=blocks)
            yield from (group(plain, tours) for tours in groups)

    def route(self, solved: bool, fine: bool) -> Job:
        """A soft refinement lets a route slide to a better one; a firm one keeps it out of walls."""
        rng, attempt = self.rng, self._attempt(solved, fine)
        schedule = replace(FRESH, penalty=self._between(1e2, 3e4), hold=rng.random() < 0.5)
        toured = rng.random() < 0.35 and self._toured(attempt, attempt.spread / 4, int(rng.integers(1, 12)))
        path = toured.around if toured and schedule.hold else None
        return partial(Worker.route, attempt=toured or attempt, fine=fine, schedule=schedule, path=path)

    def _between(self, low: float, high: float, lean: float = 1.0) -> float:
        """Even in the logarithm, or with a `lean` above 1, nearer to `low`."""
        return low * (high / low) ** self.rng.random() ** lean

    def _attempt(self, solved: bool, fine: bool) -> Attempt:
        rng, best, guides = self.rng, self.run.best, self.guides
        attempt = Attempt(
            guides[rng.integers(len(guides))],
            self.key(),
            knots=int(self._between(4, 64, lean=1.5)),
            generations=int(self._between(8, 64)),
            spread=self._between(1.3, 0.3, lean=2),
            fine=fine and rng.random() < 0.5,
        )
        if best and rng.random() < (0.25 if solved else 0.4):
            # Coming back to the best plan from near it says little about better ones elsewhere.
            knots, spread = int(attempt.knots * self._between(1, 3)), self._between(0.02, 0.7)
            attempt = replace(attempt, around=best.trace, knots=knots, spread=spread, evidence=0.1)
        elif rng.random() < 0.15:  # hardly a search: refinement from rest often takes the straightest route
            attempt = replace(attempt, spread=0.03, generations=1)
        if best and solved:
            size = max(abs(best.objective), 1e-3 * self.scales.cost)
            attempt = replace(attempt, thrift=self._between(0.03, 1) / size)
        if rng.random() < 0.5:
            emphasis = [self._between(1 / 8, 8) * (1 if d.kind == "task" else 4) for d in self.demands]
            attempt = replace(attempt, emphasis=np.array(emphasis))
        return attempt

    def _toured(self, attempt: Attempt, spread: float, generations: int) -> Attempt | None:
        """The attempt, moved close to an itinerary, if the mission has goals to visit."""
        run, scales = self.run, self.scales
        itineraries = run.compiled(Itineraries, lambda: Itineraries(run, scales, self.demands))
        if not itineraries.agents:
            return None
        guide, path = max(self.guides, key=lambda each: each.tracks), itineraries.draw(run, self.rng)
        return replace(attempt, guide=guide, around=path, spread=spread, generations=generations, evidence=1)
