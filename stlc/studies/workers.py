"""Solving many jobs at once, in local processes or on a Dask cluster."""

import json
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from queue import Empty, SimpleQueue
from threading import Event
from typing import Any

import numpy as np

from stlc import compiler
from stlc._util.files import to_json
from stlc._util.processes import Child
from stlc.codegen.clock import compile_clock
from stlc.errors import Source, StlcError, missing_extra
from stlc.frontend import Template, analyse
from stlc.ir.forecast import Forecast
from stlc.planning.instance import Instance
from stlc.planning.model import Model
from stlc.planning.run import Clock, Options, Run
from stlc.solution import Solution

CONNECTING = 10  # seconds to wait for a scheduler


@dataclass(frozen=True, eq=False)
class SweepJob:
    """All that one solve needs, so that a worker reads no file."""

    source: Source
    params: dict[str, Any]
    method: str
    seed: int
    time_limit: float | None = None
    first: bool = False
    forecast: Forecast | None = None


@dataclass(frozen=True, eq=False)
class RunRecord:
    result: dict[str, Any]  # as `solve --json` prints it
    curve: np.ndarray = field(default_factory=lambda: np.zeros((0, 4)))
    trajectory: dict[str, np.ndarray] = field(default_factory=dict)


RunRecords = Generator[tuple[SweepJob, RunRecord]]


def solve(job: SweepJob) -> RunRecord:
    options = Options(job.seed, time_limit=job.time_limit, first=job.first)
    try:
        with compile_clock() as compiling:
            clock = Clock(compiling)
            run = compiler.solve(_instance(job), options, clock)
            if run.results.interrupted:
                raise StlcError("its worker was interrupted")
            return _record(run)
    except Exception as error:
        return failure(job, error)


def reconfirm(job: SweepJob, earlier: RunRecord) -> RunRecord | None:
    """A run that an earlier stlc stored, judged again. None if its status no longer stands."""
    run = Run(_instance(job), Options(job.seed))
    problem = run.problem
    with np.errstate(all="ignore"):
        run.offer(np.hstack([problem.numbers(earlier.trajectory[each.name]) for each in problem.inputs]))
    if run.status != earlier.result["status"]:
        return None
    judged = _record(run)
    of_the_search = {name: earlier.result[name] for name in ("seconds", "rollouts", "notes")}
    return RunRecord(earlier.result | judged.result | of_the_search, earlier.curve, judged.trajectory)


def _instance(job: SweepJob) -> Instance:

    template, model = _compiled(job.source)
    problem = template.with_params(job.params)
    if not problem.shares_structure(model.problem):
        model = compiler.compile_model(problem)
    return Instance(model, compiler.choose_method(problem, job.method), job.forecast)


@lru_cache(maxsize=4)
def _compiled(source: Source) -> tuple[Template, Model]:
    """All that a worker keeps between jobs. Its threads share it."""
    template = Template(analyse(source))
    return template, compiler.compile_model(template.problem)


def _record(run: Run) -> RunRecord:
    solution = Solution.of(run)
    return RunRecord(json.loads(to_json(solution.result)), solution.curve, solution.trajectory)


def failure(job: SweepJob, error: BaseException) -> RunRecord:
    reason = str(error) if isinstance(error, StlcError) else f"{type(error).__name__}: {error}"
    unknown: dict[str, Any] = {"robustness": None, "cost": None, "tasks": {}, "seconds": {}, "files": {}}
    given = {"method": job.method, "seed": job.seed, "params": json.loads(to_json(job.params))}
    return RunRecord({"format": 1, "status": "error", "error": f"failed: {reason}", **unknown, **given})


def locally(jobs: Sequence[SweepJob], count: int) -> RunRecords:
    """Each job's record, as it ends."""
    idle: SimpleQueue[Child] = SimpleQueue()
    over = Event()
    threads = ThreadPoolExecutor(count)

    def dispatch(job: SweepJob) -> tuple[SweepJob, RunRecord]:
        worker = idle.get()
        try:
            with suppress(ChildProcessError):  # try twice: the job may not be what killed the process
                return job, worker(job)
            return job, worker(job)
        except ChildProcessError as status:
            return job, failure(job, StlcError(f"its worker died twice, with status {status}"))
        finally:
            idle.put(worker)

    with ExitStack() as stack:
        for _ in jobs[:count]:
            worker = Child(solve, over.is_set, start_new_session=True)
            idle.put(worker)
            stack.callback(worker.close)
        stack.callback(threads.shutdown, cancel_futures=True)
        stack.callback(over.set)
        for future in as_completed([threads.submit(dispatch, job) for job in jobs]):
            yield future.result()


def on_cluster(jobs: Sequence[SweepJob], cluster: Any, tell: Callable[[str], None]) -> RunRecords:
    """The same on Dask, which gives a lost worker's jobs to another. `cluster` is as `Client` takes it."""
    try:
        import distributed
    except ImportError:
        raise missing_extra("a cluster needs Dask", "cluster") from None
    try:
        client = distributed.Client(cluster, timeout=CONNECTING, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise StlcError(f"cannot reach a Dask scheduler at {cluster}: {error}") from error
    with client:
        rounds = [list(jobs)]
        for batch in rounds:
            futures = dict(zip(client.map(solve, batch, pure=False), batch))
            for future in _as_they_end(list(futures), client, tell):
                try:
                    record = future.result()
                except CancelledError as error:
                    raise StlcError(f"the Dask scheduler at {cluster} was lost") from error
                except Exception as error:
                    # Dask blames every job that a dead worker held, so each gets a turn on its own.
                    if isinstance(error, distributed.KilledWorker) and batch is rounds[0]:
                        rounds.append([futures[future]])
                        continue
                    record = failure(futures[future], error)
                yield futures[future], record


def _as_they_end(futures: list[Any], client: Any, tell: Callable[[str], None]) -> Iterator[Any]:
    """A cluster may grow, so one with no workers is waited for, but not in silence."""
    ended: SimpleQueue[Any] = SimpleQueue()
    for future in futures:
        future.add_done_callback(ended.put)
    left = len(futures)
    told = False
    while left:
        try:
            yield ended.get(timeout=2)
            left -= 1
            told = False
        except Empty:
            with suppress(OSError):
                if not told and client.status == "running" and not client.nthreads():
                    tell("the scheduler has no workers: waiting for one")
                    told = True
