"""The jobs that `auto` is made of, and the pool of threads that runs them."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from queue import SimpleQueue

import numpy as np

from stlc.planning.run import Run
from stlc.solvers.auto.following.follower import Followed
from stlc.solvers.auto.following.stages import Style, follow, retime
from stlc.solvers.auto.following.tracking import Tracker
from stlc.solvers.auto.ilqr.active_set import Overrides, Rigour
from stlc.solvers.auto.ilqr.refine import Optimum, Refiner, Start
from stlc.solvers.auto.local_search import improve
from stlc.solvers.auto.options import Schedule, Tuning
from stlc.solvers.auto.routing.objective import objective_of
from stlc.solvers.auto.routing.route import Seed
from stlc.solvers.auto.sampling.guides import Guides
from stlc.solvers.auto.sampling.search import Attempt, Searcher


@dataclass(frozen=True)
class Outcome:
    effort: float
    optimum: Optimum | None = None
    path: np.ndarray | None = None  # a search's best
    shortfall: float = np.inf
    rollouts: int = 0
    evidence: float = 1.0  # what it counts for, if it ends at an optimum that is known already
    exhausted: bool = False  # no move improves `optimum`
    seed: Seed | None = None  # the route that led to it
    followed: Followed | None = None  # the optimum with its route, while its times may still improve


class Worker:
    """One thread's memory. A job's outcome depends on its arguments alone, and not on who runs it."""

    def __init__(self, run: Run, tuning: Tuning) -> None:
        self._run, self.instance, self.tuning = run, run.instance, tuning

    @cached_property
    def searcher(self) -> Searcher:
        return Searcher(self.instance)

    @cached_property
    def guides(self) -> Guides:
        return Guides(self.instance, self.searcher.integrator.stepper)

    @cached_property
    def refiner(self) -> Refiner:
        return Refiner(self.instance, self.tuning, lambda: self._run.over)

    @property
    def can_refine(self) -> bool:
        return self.instance.model.requirements.is_smooth

    def prepared(self) -> Worker:
        """Make what the threads share before they start: two that compiled the same kernels would clash."""
        if self.can_refine and self.refiner.lister.culls:
            _ = self.instance.model.clauses.bounding_leaves
        return self

    def within(self, job: Job, budget: float) -> Outcome:
        """Run a job, and cut its refinements short once they have taken an effort."""
        if not self.can_refine:
            return job(self)
        self.refiner.budget = budget
        try:
            return job(self)
        finally:
            self.refiner.budget = np.inf

    def search(self, attempt: Attempt) -> Outcome:
        limit = self._run.options.time_limit
        found = self.searcher.search(attempt, limit and limit - self._run.clock.seconds)
        return Outcome(found.effort, None, found.path, found.shortfall, found.rollouts)

    def refine(self, path: np.ndarray, rigour: Rigour, schedule: Schedule, detached: bool = False) -> Outcome:
        """With the path's own witnesses."""
        if not self.can_refine:
            return Outcome(0.0)
        refiner = self.refiner.restarted()
        overrides = Overrides(faces_of=path if schedule.hold else None)
        optimum = refiner.refine(
            Start(path, refiner.choose(path), rigour, overrides, detached=detached), schedule
        )
        return Outcome(refiner.effort, optimum)

    def search_and_refine(
        self, attempt: Attempt, rigour: Rigour, schedule: Schedule, evidence: float
    ) -> Outcome:
        found = self.search(attempt)
        assert found.path is not None
        refined = self.refine(found.path, rigour, schedule)
        return replace(
            found, effort=found.effort + refined.effort, optimum=refined.optimum, evidence=evidence
        )

    def track(self, seed: Seed, style: Style) -> Outcome:
        refiner = self.refiner.restarted()
        is_timed = objective_of(self.instance).is_timed
        seed, path = Tracker(refiner, style.slack).with_enough_time(seed, is_timed)
        return Outcome(refiner.effort, path=path, seed=seed)

    def follow(self, seed: Seed, style: Style, rigour: Rigour, path: np.ndarray | None = None) -> Outcome:
        """From a `path` that tracks the seed, if there is one already."""
        refiner = self.refiner.restarted()
        found = follow(refiner, seed, style, rigour, path)
        is_timed = objective_of(self.instance).is_timed
        optimum = found.optimum if found else None
        return Outcome(refiner.effort, optimum, seed=seed, followed=found if is_timed else None)

    def retime(self, followed: Followed, effort: float) -> Outcome:
        refiner = self.refiner.restarted()
        found, is_done = retime(refiner, followed, effort)
        is_done |= found is followed
        return Outcome(refiner.effort, found.optimum, followed=None if is_done else found)

    def settle(self, optimum: Optimum, rigour: Rigour, schedule: Schedule) -> Outcome:
        """Refine an optimum further, or with more rigour."""
        refiner = self.refiner.restarted()
        choice = refiner.choose(optimum.path, optimum.arrivals)
        found = refiner.refine(Start(optimum.path, choice, rigour, near=optimum), schedule)
        return Outcome(refiner.effort, found)

    def improve(self, optimum: Optimum, key: int, effort: float, thorough: bool) -> Outcome:
        refiner = self.refiner.restarted()
        optimum, exhausted = improve(refiner, optimum, np.random.default_rng(key), effort, thorough)
        return Outcome(refiner.effort, optimum, exhausted=exhausted)


Job = Callable[[Worker], Outcome]


class Pool:
    def __init__(self, run: Run, tuning: Tuning) -> None:
        self._run, self._tuning = run, tuning
        self.lead = Worker(run, tuning)  # the calling thread's own
        self._workers: list[Worker] = []  # never the lead: its thread takes in outcomes while jobs run

    def run(self, jobs: Sequence[Job], threaded: bool, budget: float) -> Iterator[Outcome]:
        """The outcomes in order. Short jobs are not worth a thread, since their Python parts take turns."""
        run = self._run
        jobs = [partial(Worker.within, job=job, budget=budget) for job in jobs]
        count = min(run.options.threads, len(jobs)) if threaded and not run.instance.plant else 1
        if count <= 1:
            yield from (job(self.lead) for job in jobs if not run.over)
            return
        self._workers += [Worker(run, self._tuning).prepared() for _ in range(count - len(self._workers))]
        idle: SimpleQueue[Worker] = SimpleQueue()
        for worker in self._workers[:count]:
            idle.put(worker)

        @np.errstate(all="ignore")
        def perform(job: Job) -> Outcome:
            worker = idle.get()
            try:
                return Outcome(0.0) if run.over else job(worker)
            finally:
                idle.put(worker)

        with ThreadPoolExecutor(count) as threads:
            try:
                yield from threads.map(perform, jobs)
            except KeyboardInterrupt, GeneratorExit:  # the second is Ctrl-C in the caller
                run.interrupt()  # so that the other threads stop
                raise
