"""The jobs that `auto` is made of, and the threads that run them."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from queue import SimpleQueue

import numpy as np

from stlc.planning.run import Run
from stlc.solvers.auto.logic import Logic
from stlc.solvers.auto.moves import improve
from stlc.solvers.auto.refine import FRESH, PYTHON_STEP, Local, Refiner, Schedule
from stlc.solvers.auto.search import Attempt, Search, Searcher
from stlc.solvers.auto.terms import Terms


@dataclass(frozen=True)
class Outcome:
    """Effort is counted from the work done, so that no result depends on the clock."""

    effort: float
    local: Local | None = None
    trace: np.ndarray | None = None  # a search's best
    shortfall: float = np.inf
    rollouts: int = 0
    evidence: float = 1.0
    exhausted: bool = False  # no move improves `local`


class Worker:
    """One thread's memory. A job's outcome depends on its arguments alone."""

    def __init__(self, run: Run) -> None:
        self.searcher = Searcher(run, run.compiled(Search, lambda: Search(run)))
        self._refiners: dict[bool, Refiner] = {}
        self.run = run
        self.searcher.prepare(run)

    def prepare(self, run: Run) -> None:
        if run is not self.run:
            self.run = run
            self.searcher.prepare(run)

    def refiner(self, fine: bool) -> Refiner | None:
        """Compiled when first needed: an easy mission's first plan comes from the search alone."""
        run = self.run
        terms = run.compiled(Terms, lambda: Terms(run))
        if terms.smooth and fine not in self._refiners:
            with run.compiling():
                self._refiners[fine] = Refiner(run, run.compiled(Logic, lambda: Logic(terms)), fine)
        if refiner := self._refiners.get(fine):
            refiner.prepare(run)
        return refiner

    def search(self, attempt: Attempt) -> Outcome:
        trace, shortfall, rollouts = self.searcher.find(self.run, attempt)
        step = (self.searcher.search.operations + 40) * (1 + 2 * attempt.fine) * 2.5e-11
        step += PYTHON_STEP * 1e-9 * bool(self.run.plant)
        effort = rollouts * self.run.problem.steps * step + 3e-4
        return Outcome(effort, None, trace, shortfall, rollouts, attempt.evidence)

    def refine(
        self,
        trace: np.ndarray,
        fine: bool,
        schedule: Schedule = FRESH,
        detached: bool = False,
        path: np.ndarray | None = None,
    ) -> Outcome:
        """With the witnesses of `path`, or else of the trace itself."""
        refiner = self.refiner(fine)
        if not refiner:
            return Outcome(0.0)
        trace = refiner.widened(trace)
        refiner.choose(trace if path is None else refiner.widened(path))
        local = refiner.refine(trace, schedule, detached=detached)
        return Outcome(refiner.effort, local)

    def route(self, attempt: Attempt, fine: bool, schedule: Schedule, path: np.ndarray | None) -> Outcome:
        found = self.search(attempt)
        assert found.trace is not None
        refined = self.refine(found.trace, fine, schedule, path=path)
        return replace(found, effort=found.effort + refined.effort, local=refined.local)

    def settle(self, local: Local, fine: bool, schedule: Schedule) -> Outcome:
        """Refine a local optimum further, or on the fine grid."""
        refiner = self.refiner(fine)
        assert refiner
        refiner.choose(local.trace, local.arrivals)
        found = refiner.refine(local.trace, schedule, local if local.fine == fine else None)
        return Outcome(refiner.effort, found)

    def improve(self, local: Local, key: int, effort: float, thorough: bool) -> Outcome:
        refiner = self.refiner(local.fine)
        assert refiner
        local, exhausted = improve(refiner, local, np.random.default_rng(key), effort, thorough)
        return Outcome(refiner.effort, local, exhausted=exhausted)


Job = Callable[[Worker], Outcome]


class Crew:
    def __init__(self, run: Run) -> None:
        self.run = run
        self._workers: list[Worker] = run.compiled(Crew, lambda: [Worker(run)])
        self.lead = self._workers[0]
        self.lead.prepare(run)

    def do(self, jobs: Sequence[Job], fine: bool, threaded: bool) -> Iterator[Outcome]:
        """The outcomes in order. Short jobs are not worth a thread, since their Python parts take turns."""
        run = self.run
        count = min(run.threads, len(jobs)) if threaded and not run.plant else 1
        if count == 1:
            yield from (job(self.lead) for job in jobs if not run.over)
            return
        self._workers += [Worker(run) for _ in range(count - len(self._workers))]
        idle: SimpleQueue[Worker] = SimpleQueue()
        for worker in self._workers[:count]:
            worker.prepare(run)
            worker.refiner(fine)  # only this thread compiles
            idle.put(worker)

        @np.errstate(all="ignore")
        def perform(job: Job) -> Outcome:
            worker = idle.get()
            try:
                return Outcome(0.0) if run.over else job(worker)
            finally:
                idle.put(worker)

        with ThreadPoolExecutor(count) as pool:
            try:
                yield from pool.map(perform, jobs)
            except KeyboardInterrupt:
                run.interrupt()  # so that the other threads stop
                raise
