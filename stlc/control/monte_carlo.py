"""Monte Carlo: a policy on the plant, with noise, in batches on several threads."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral

import numpy as np

from stlc.control.batch import Batch, Schedule
from stlc.control.closed_loop import followed
from stlc.control.disturbances import GROUP
from stlc.control.moments import Moments
from stlc.control.policy import Policy
from stlc.control.simulation import Simulation
from stlc.control.uncertainty import Draws, Ranges
from stlc.errors import StlcError
from stlc.planning.instance import Instance
from stlc.planning.run import Run

Replay = Callable[[int], dict[str, np.ndarray]]  # from a run's number to its trajectory

MAX_RUNS = 10**7
SHARE = 256  # the runs in one thread's task; fixed, so that sums do not depend on the thread count
BATCH_BYTES = 600_000  # of a batch's traces, so that they stay in the processor's cache
LARGEST_BATCH = 128


def check_runs(runs: int, seed: int, threads: int) -> None:
    if not all(isinstance(each, Integral) and each >= 0 for each in (runs, seed, threads)):
        raise StlcError("`runs`, `seed` and `threads` must be whole numbers, and not negative")
    if not 1 <= runs <= MAX_RUNS:
        raise StlcError(f"`runs` must be from 1 to {MAX_RUNS:,}")


class Simulator:
    """Runs policies on one instance. Keep it: it holds the memory of its batches."""

    def __init__(self, instance: Instance) -> None:
        self.instance = instance
        self._width = _batch_width(instance)
        self._pools: dict[tuple[int, ...], tuple[Instance, list[Batch]]] = {}  # by the params that are drawn

    def run(
        self,
        policy: Policy,
        runs: int = 1000,
        *,
        seed: int = 0,
        threads: int = 1,
        ranges: Ranges | None = None,
    ) -> Simulation:
        """Every run goes on from the instance's history, if it has one."""
        problem = self.instance.problem
        check_runs(runs, seed, threads)
        policy.moment(problem.times[-2])  # raises if the mission outlasts the policy
        if not self.instance.is_random and not ranges:
            return self._undisturbed(policy, runs)
        seed, draws = int(seed), Draws.of(self.instance, ranges or {})
        if draws.slots not in self._pools:
            self._pools[draws.slots] = draws.lifted(self.instance), []
        lifted, idle = self._pools[draws.slots]
        schedule = Schedule.of(policy, lifted)
        verdicts = np.empty((len(lifted.model.judge.outputs), runs))
        finite = np.empty(runs, bool)

        @contextmanager
        def roll(first: int) -> Iterator[Batch]:
            """A batch with the runs from `first` on, which no other thread uses meanwhile."""
            try:
                batch = idle.pop()
            except IndexError:
                batch = Batch(lifted, self._width)
            batch.roll(
                schedule, seed, first, draws.offsets(seed, first, self._width) if draws.box.any() else None
            )
            yield batch
            idle.append(batch)

        def share(start: int) -> Moments:
            moments = Moments.of_none(len(lifted.problem.x) + len(problem.u), problem.steps + 1)
            for first in range(start, min(start + SHARE, runs), self._width):
                own = slice(first, min(first + self._width, runs))
                with roll(first) as batch:
                    verdicts[:, own] = batch.verdicts()[:, : own.stop - first]
                    finite[own] = moments.add(batch.traces, own.stop - first)
            return moments

        moments = share(0)  # on this thread, where Ctrl-C and the compile clock can see any compiling
        with ThreadPoolExecutor(threads) as pool:
            on_threads = threads > 1 and not self.instance.plant
            for other in (pool.map if on_threads else map)(share, range(SHARE, runs, SHARE)):
                moments.merge(other)

        def replay(number: int) -> dict[str, np.ndarray]:
            with roll(number - number % self._width) as batch:
                return self._trajectory(batch.traces[:, number % self._width, : problem.steps + 1].copy())

        return replace(self._simulation(verdicts, finite, moments, replay), params=draws.params(seed, runs))

    def _undisturbed(self, policy: Policy, runs: int) -> Simulation:
        """All runs are the same one. It is integrated as the plan was, which may have no room to spare."""
        plan = Run(self.instance).at_samples(followed(self.instance, policy))
        rows = np.hstack([plan.states, plan.inputs]).T
        limits = [
            -1.0 if index in plan.broken_limits else 0.0 for index in range(len(self.instance.problem.limits))
        ]
        verdicts = np.array([*plan.tasks.values(), *limits, plan.cost or 0.0])[:, None].repeat(runs, axis=1)
        moments = Moments(runs, rows, np.zeros_like(rows))
        return self._simulation(
            verdicts, np.full(runs, plan.finite), moments, lambda _: self._trajectory(rows)
        )

    def _simulation(
        self, verdicts: np.ndarray, finite: np.ndarray, moments: Moments, replay: Replay
    ) -> Simulation:
        """`verdicts` has a row for each task, then for each limit, and the cost's comes last."""
        problem = self.instance.problem
        tasks, count, costs = len(problem.tasks), len(problem.x), verdicts[-1]
        return Simulation(
            tasks={task.name: row for task, row in zip(problem.tasks, verdicts)},
            limits=verdicts[tasks : tasks + len(problem.limits)],
            finite=finite & np.isfinite(costs),
            costs=None if problem.cost is None else costs,
            state_mean=moments.mean[:count].T,
            state_spread=moments.deviation[:count].T,
            input_spread=moments.deviation[-len(problem.u) :].T,
            _replay=replay,
        )

    def _trajectory(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """From a row for each state and input, with any params that were drawn between them."""
        problem = self.instance.problem
        return problem.trajectory(rows[: len(problem.x)].T, rows[-len(problem.u) :].T, self.instance.signals)


def _batch_width(instance: Instance) -> int:
    """A power of two that follows from the mission alone, so that a run always has the same neighbours."""
    problem = instance.problem
    if instance.plant:  # a call of Python costs more than a miss of the cache
        return SHARE
    each_run = 8 * (len(problem.x) + len(problem.u)) * (problem.steps + 1)
    return min(max(2 ** math.floor(math.log2(BATCH_BYTES / each_run)), GROUP), LARGEST_BATCH)
