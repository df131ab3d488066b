"""Many rollouts of one policy, scored, and their weighted mean and covariance: PI²'s two heavy steps.

Each step is a list of jobs, which threads take from a shared counter. What a job computes does not
depend on who takes it, so the result is the same on any number of threads.
"""

import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numba import boolean, int64

from stlc.codegen.emit import LANES
from stlc.codegen.jit import (
    SIXTEEN,
    WIDTH,
    below,
    call,
    compiled,
    inner,
    lane_sum,
    load,
    pointer,
    primitive,
    splat,
    store,
)
from stlc.codegen.native import empty
from stlc.runtime.program import Binding
from stlc.runtime.rollout import Block
from stlc.runtime.scans import run_steps

UNTAKEN, UNFINISHED, HALFWAY, STEP, KEY, START, STOP = range(7)  # the entries of `JobBoard.status`
KERNEL, TABLE, SCALARS, DRAWS, PROGRAM, OUTPUTS = range(6)  # of a row of `JobBoard.workspaces`
ROLL, ROLL_MEAN, UPDATE = range(3)
SLICES = 4  # of the horizon, in the update
PATIENCE = 1 << 21  # idle looks at the board, about a millisecond, before a spare thread goes to sleep


class JobBoard(NamedTuple):
    status: np.ndarray
    workspaces: np.ndarray  # a row for each thread, and one more for the block that holds the mean
    draws: np.ndarray  # [block, input, sample, lane]: what each rollout added to the parameters
    scores: np.ndarray  # [output, rollout]; the very last lane is the mean's
    weights: np.ndarray
    shift: np.ndarray  # [input, sample]: the weighted mean of the draws
    factor: np.ndarray  # [entry, sample]: the covariance's Cholesky factor, its lower triangle row by row
    floor: float  # added to the covariance's diagonal


@primitive(int64(int64, int64))
def _add(builder: Any, address: Any, amount: Any) -> Any:
    return builder.atomic_rmw("add", pointer(builder, amount.type, address), amount, "seq_cst")


@primitive(int64(int64))
def _peek(builder: Any, address: Any) -> Any:
    return builder.load_atomic(pointer(builder, address.type, address), "acquire", 8)


@primitive(boolean(int64, int64, int64))
def _replace(builder: Any, address: Any, old: Any, new: Any) -> Any:
    return builder.extract_value(builder.cmpxchg(pointer(builder, old.type, address), old, new, "seq_cst"), 1)


def _addresses(block: Block, scoring: Binding) -> list[int]:
    """A kernel, its table and scalars, the table's rows for the draws, a program, and that one's outputs."""
    table = block.table.ctypes.data
    draws = table + 8 * (len(block.table) - len(block.records))
    outputs = [row.ctypes.data for row in scoring.outputs]
    return [block.kernel.address, table, block.scalars.ctypes.data, draws, scoring.address, *outputs]


@inner
def _roll(shared: JobBoard, thread: int, block: int, start: int, stop: int) -> None:
    """Some steps of a block, and its scores if they are its last."""
    draws, status = shared.draws, shared.status
    own = shared.workspaces[thread if block < len(draws) - 1 else len(shared.workspaces) - 1]
    for row in range(draws.shape[1]):
        store(own[DRAWS], row, np.int64(draws[block, row].ctypes.data))
    store(own[SCALARS], 0, np.float64(status[KEY] + block))
    call(own[KERNEL], own[TABLE], own[SCALARS], start, stop)
    if stop == status[STOP]:
        run_steps(SIXTEEN, own[PROGRAM])
        for row in range(len(shared.scores)):
            store(shared.scores[row].ctypes.data, block, load(SIXTEEN, own[OUTPUTS + row], 0))


@inner
def _moments(shared: JobBoard, start: int, stop: int) -> None:
    """The weighted means of the draws, into `shift`, and of their products, into `factor`."""
    draws, weights = shared.draws.ctypes.data, shared.weights.ctypes.data
    blocks, inputs, length = shared.draws.shape[:3]
    zero = splat(SIXTEEN, 0.0)
    for k in range(start, stop):
        for i in range(inputs):
            for j in range(0, i + 1, 3):  # three products a pass, which share the weighted draw
                mean = first = second = third = zero
                j2, j3, at = min(j + 1, i), min(j + 2, i), k
                for block in range(blocks):
                    weighted = load(SIXTEEN, weights, block) * load(SIXTEEN, draws, at + i * length)
                    mean = mean + weighted
                    first = first + weighted * load(SIXTEEN, draws, at + j * length)
                    second = second + weighted * load(SIXTEEN, draws, at + j2 * length)
                    third = third + weighted * load(SIXTEEN, draws, at + j3 * length)
                    at += inputs * length
                row = i * (i + 1) // 2
                shared.factor[row + j, k] = lane_sum(first)
                if j < i:
                    shared.factor[row + j2, k], shared.factor[row + j3, k] = lane_sum(second), lane_sum(third)
                if j == 0:
                    shared.shift[i, k] = lane_sum(mean)


@inner
def _subtract(out: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    for k in range(len(out)):
        out[k] -= left[k] * right[k]


@inner
def _update(shared: JobBoard, start: int, stop: int) -> None:
    """Algorithm 1, lines 10 and 11."""
    shift, factor, floor = shared.shift, shared.factor, shared.floor
    _moments(shared, start, stop)
    for i in range(len(shift)):
        for j in range(i + 1):
            row, above = i * (i + 1) // 2, j * (j + 1) // 2
            entry, pivot = factor[row + j][start:stop], factor[above + j][start:stop]
            _subtract(entry, shift[i][start:stop], shift[j][start:stop])
            for column in range(j):
                _subtract(entry, factor[row + column][start:stop], factor[above + column][start:stop])
            for k in range(len(entry) if i == j else 0):  # two loops with no branch, so that both vectorise
                entry[k] = np.sqrt(below(0.0, entry[k], entry[k], 0.0) + floor)
            for k in range(len(entry) if i != j else 0):
                entry[k] = below(0.0, pivot[k], entry[k] / pivot[k], 0.0)


@inner
def _do(shared: JobBoard, thread: int, job: int) -> None:
    """Jobs count down. The last block is rolled in halves, first and last, so that threads end together."""
    status, last = shared.status, len(shared.draws) - 1
    start, stop, halfway = status[START], status[STOP], status.ctypes.data + 8 * HALFWAY
    block, middle = last, (start + stop) // 2
    if status[STEP] == UPDATE:
        _update(shared, start + (stop - start) * job // SLICES, start + (stop - start) * (job + 1) // SLICES)
        return
    if status[STEP] == ROLL:
        if job > last:
            stop = middle
        elif job > 0:
            block = job - 1
        else:
            start = middle
            while not _peek(halfway):
                pass
    _roll(shared, thread, block, start, stop)
    if job > last:
        _add(halfway, 1)


@compiled
def _work(shared: JobBoard, thread: int, jobs: int) -> None:
    """Thread 0 posts `jobs` and stays until they are done. The others stay while there is work."""
    idle, status = 0, shared.status.ctypes.data
    untaken, unfinished = status + 8 * UNTAKEN, status + 8 * UNFINISHED
    _add(unfinished, jobs)
    _add(untaken, jobs)
    while idle < PATIENCE if thread else _peek(unfinished) > 0:
        job = _peek(untaken) - 1
        idle += 1
        if job >= 0 and _replace(untaken, job + 1, job):
            _do(shared, thread, job)
            _add(unfinished, -1)
            idle = 0


class Population:
    """`workspaces` has a block and its scoring for each thread, and one more for the last of the `blocks`.

    A block's `records` are its draws. `close` ends the threads.
    """

    def __init__(
        self,
        workspaces: Sequence[tuple[Block, Binding]],
        blocks: int,
        factor: np.ndarray,
        floor: float,
        start: int,
    ) -> None:
        (block, scoring), self._workspaces = workspaces[0], workspaces
        inputs, length = block.records.shape[:2]
        self.shift = np.zeros((inputs, length))
        self._shared = JobBoard(
            np.array([0, 0, 0, ROLL, 0, start, block.steps], np.int64),
            np.array([_addresses(*each) for each in workspaces], np.int64),
            empty(LANES, blocks * inputs, length).reshape(blocks, inputs, length, WIDTH),
            np.zeros((len(scoring.outputs), blocks * WIDTH), np.float32),
            np.zeros(blocks * WIDTH, np.float32),
            self.shift,
            factor,
            float(floor),
        )
        _work(self._shared, 0, 0)  # so that it is this thread that compiles
        self._pool = ThreadPoolExecutor(max(len(workspaces) - 2, 1))
        self._helpers: list[Future[None] | None] = [None] * (len(workspaces) - 2)
        self._calls = self._stalls = self._alone_until = 0
        self._quickest: dict[int, float] = {}

    def close(self) -> None:
        self._pool.shutdown()

    def set_floor(self, floor: float) -> None:
        self._shared = self._shared._replace(floor=float(floor))

    def roll_mean(self) -> np.ndarray:
        """The mean's scores, as a column."""
        self._shared.status[STEP] = ROLL_MEAN
        _work(self._shared, 0, 1)
        return self._shared.scores[:, -1:].astype(float)

    def roll(self, key: int) -> np.ndarray:
        """Every lane's scores, a column each. Each block takes a random key, from `key` on."""
        self._shared.status[KEY], self._shared.status[HALFWAY] = key, 0
        self._share(ROLL, len(self._shared.draws) + 1)
        return self._shared.scores.astype(float)

    def update(self, weights: np.ndarray) -> None:
        """Set `shift` and `factor` from the first lanes' draws."""
        self._shared.weights[: len(weights)] = weights * (weights > 1e-12)  # denormal products are slow
        self._share(UPDATE, SLICES)

    def _share(self, step: int, jobs: int) -> None:
        self._shared.status[STEP], began = step, time.perf_counter()
        self._calls += 1
        sharing = self._calls > self._alone_until
        for index, helper in enumerate(self._helpers if sharing else ()):
            if helper is None or helper.done():
                self._helpers[index] = self._pool.submit(_work, self._shared, index + 1, 0)
        _work(self._shared, 0, jobs)
        # On a busy machine a thread may be suspended within a job, and all wait. Then use one for a while.
        seconds = time.perf_counter() - began
        self._quickest[step] = quickest = min(self._quickest.get(step, seconds), seconds)
        if sharing and seconds > 3 * quickest + 1e-3:
            self._stalls += 1
            self._alone_until = self._calls + 4 ** min(self._stalls - 1, 4)
        elif self._calls > self._alone_until + 50:
            self._stalls = 0
