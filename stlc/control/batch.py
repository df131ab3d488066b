"""Some closed loops at once, in float64: the policy's own kernels, the adaptive integrator, and the judge.

The runs of a batch share their substeps, so each is integrated at least as finely as it would be alone.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stlc.codegen.clock import compiling
from stlc.codegen.emit import SERIES
from stlc.codegen.float64 import vectorised
from stlc.codegen.jit import call, inlined, loop
from stlc.control.disturbances import GROUP, Noise
from stlc.control.evaluation import KERNEL, ROWS, SCALARS, Frame
from stlc.control.policy import Policy, Recall, memory_rows
from stlc.planning.instance import Instance
from stlc.planning.integrator import NO_LOG
from stlc.planning.model import Model
from stlc.runtime.grid import Grid
from stlc.runtime.program import Program
from stlc.runtime.sliding import EIGHT
from stlc.runtime.stepping import SIZE, STATES, Stepper, advance


@dataclass(frozen=True, eq=False)
class Schedule:
    """All of a policy's calls that is the same in every run, with a row for each step."""

    policy: Policy
    scalars: np.ndarray  # of the policy's kernels
    recalled: np.ndarray  # the frame's rows that the memories come from
    first_memory: np.ndarray

    @classmethod
    def of(cls, policy: Policy, instance: Instance) -> Schedule:
        moments = [policy.moment(time) for time in instance.problem.times[:-1].tolist()]
        scalars = policy.scalars_at(moments)[:, policy.graph.evaluator.sources]
        recalls = [Recall.AS_BEFORE, *map(Recall.between, moments, moments[1:])]
        recalls[instance.start] = Recall.AS_BEFORE  # the first memory is in place already
        recalled = memory_rows(policy.graph)[np.array(recalls)]
        first_memory = policy.memory_at(moments[instance.start].sample)
        return cls(policy, np.ascontiguousarray(scalars), recalled, first_memory)


class _Loops(NamedTuple):
    """What the compiled loop works on."""

    values: np.ndarray  # [row, run]: the policy's frame, and then the plant's own variables
    rows: np.ndarray  # of each column of the model
    jobs: np.ndarray
    scalars: np.ndarray
    recalled: np.ndarray
    state_count: int
    recorded: np.ndarray  # the rows of the states and inputs
    traces: np.ndarray  # [state or input, run, sample]
    shaken: np.ndarray
    deviations: np.ndarray
    draws: np.ndarray


class Batch:
    """One thread's memory for a number of runs, which is a multiple of `GROUP`."""

    def __init__(self, instance: Instance, runs: int) -> None:
        problem, model = instance.problem, instance.model
        self._instance, self.runs = instance, runs
        self._integrator = instance.integrator(SERIES, runs)
        self._noise = Noise(problem, runs)
        self._schedule: Schedule | None = None
        self._columns = [model.columns[leaf] for leaf in (*problem.x, *problem.u)]
        samples = problem.steps + 1

        # Kernels may read a little past a row, and rows a power of two apart would share the cache's sets.
        padded = (samples + EIGHT) | 1
        self.traces = np.zeros((len(self._columns), runs, padded))  # [state or input, run, sample]
        self.traces[..., :samples] = instance.known[self._columns, None]
        shared = np.pad(instance.known, ((0, 0), (0, padded - samples)))
        self._leaves = list(shared)  # the judge reads no memory, so those rows need not be a run's own
        for column, rows in zip(self._columns, self.traces):
            self._leaves[column] = rows
        self._judge = model.derived(_judge).bind(Grid.of(problem), shared)
        self._judge.scalars[:] = model.values(problem)[: len(model.given)]

    def _take_up(self, schedule: Schedule) -> None:
        model, graph = self._instance.model, schedule.policy.graph
        self._schedule = schedule
        self._frame = frame = Frame(graph.evaluator, self.runs, spare_rows=len(model.columns))
        rows = graph.evaluator.size + np.arange(len(model.columns))
        rows[: graph.state_count] = np.arange(graph.state_count)
        rows[model.input_columns] = graph.evaluator.rows_of(graph.inputs)
        self._loops = _Loops(
            values=frame.values,
            rows=rows,
            jobs=frame.jobs,
            scalars=schedule.scalars,
            recalled=schedule.recalled,
            state_count=graph.state_count,
            recorded=rows[self._columns],
            traces=self.traces,
            shaken=self._noise.states,
            deviations=self._noise.deviations,
            draws=self._noise.draws,
        )

    def roll(self, schedule: Schedule, seed: int, first_run: int, offsets: np.ndarray | None) -> None:
        """Fill in `traces`. `offsets` move the runs' starts, and have a row for each."""
        if schedule is not self._schedule:
            self._take_up(schedule)
        instance, loops, memory = self._instance, self._loops, schedule.first_memory
        count = loops.state_count
        loops.values[loops.rows] = instance.known_path[instance.mesh.first[instance.start], :, None]
        loops.values[count : count + len(memory)] = memory[:, None]
        if offsets is not None:
            loops.values[loops.rows[: offsets.shape[1]]] += offsets.T
        self._noise.draw(seed, first_run)
        _close_loops(self._integrator.stepper, loops, instance.known_path, instance.start, NO_LOG)
        if instance.plant and instance.plant.error:
            raise instance.plant.error

    def verdicts(self) -> np.ndarray:
        """The outputs of the confirmation's judge, with a column for each run."""
        return self._judge.run_batch(self._leaves, self.runs)


def _judge(model: Model) -> Program:
    """The model's own, unless it calls the maths library, which would work on one number at a time."""
    usual = model.judge
    with compiling():
        outputs = vectorised(usual.outputs)
        return (
            usual
            if outputs == usual.outputs
            else Program(SERIES, outputs, model.system.leaves, usual.scalars)
        )


@inlined
def _copy(source: np.ndarray, target: np.ndarray, runs: int) -> None:
    for run in range(runs):
        target[run] = source[run]


@loop
def _close_loops(stepper: Stepper, loops: _Loops, path: np.ndarray, start: int, log: np.ndarray) -> None:
    """`path` gives the time and the signals."""
    values, rows, traces = loops.values, loops.rows, loops.traces
    runs, steps = traces.shape[1], len(loops.scalars)
    for k in range(start, steps + 1):
        if k < steps:  # the last sample repeats the inputs
            for memory in range(loops.recalled.shape[1]):
                _copy(values[loops.recalled[k, memory]], values[loops.state_count + memory], runs)
            scalars = loops.scalars.ctypes.data + k * loops.scalars.strides[0]
            for job in range(len(loops.jobs)):
                call(
                    loops.jobs[job, KERNEL],
                    loops.jobs[job, ROWS],
                    scalars + loops.jobs[job, SCALARS],
                    0,
                    runs,
                )
        for variable in range(len(traces)):
            row = loops.recorded[variable]
            for run in range(runs):
                traces[variable, run, k] = values[row, run]
        if k == steps:
            break

        nodes = stepper.first[k + 1] - stepper.first[k]
        for block in range(len(stepper.blocks)):
            for place in range(stepper.blocks[block, SIZE]):
                _copy(values[rows[stepper.members[block, place]]], stepper.frame[place], runs)
            advance(stepper, block, path, k, runs, log)
            for place in range(stepper.blocks[block, STATES]):
                _copy(stepper.reached[nodes, place], values[rows[stepper.members[block, place]]], runs)

        for place in range(len(loops.shaken)):
            row, deviation = values[loops.shaken[place]], loops.deviations[place]
            for group in range(runs // GROUP):
                draws = loops.draws[group, k * len(loops.shaken) + place]
                for run in range(GROUP):
                    row[group * GROUP + run] += deviation * draws[run]
