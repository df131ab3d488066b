"""Sixteen closed-loop rollouts at a time: control law, input limits, plant and noise in one kernel."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise

import numpy as np

from stlc.codegen.emit import KEY, LANES
from stlc.codegen.float32 import from_origin, normals
from stlc.codegen.native import addresses, build, empty
from stlc.ir.expr import TIME, ZERO, Expr, repeated, substitute, var, variables
from stlc.ir.integrators import SPAN
from stlc.ir.problem import Problem
from stlc.ir.semantics import STEP
from stlc.ir.system import System, constants
from stlc.runtime.grid import Grid
from stlc.runtime.program import Binding, Program, Rows

NOISE_STREAMS = 1 << 20  # the plant's noise draws from here on; a law's own draws lie below
SUBSTEPS = var("substeps")
_SAMPLE = LANES.width * 4  # bytes


class Rollout:
    """Applies `law`, an expression for each input, and stores states as offsets from the start.

    Besides the system's leaves, expressions may use `reads`, which differ by lane, `shared` float64
    rows, `scalars`, and `carries`, each of which maps to its next value. `records` are stored at
    every step. Inputs in `carries` and `records` are the applied ones, after the limits.
    If `substepped`, a step is a loop of fixed substeps, as many as each `Block` asks for.
    """

    def __init__(
        self,
        system: System,
        law: Sequence[Expr],
        *,
        reads: Sequence[Expr] = (),
        shared: Sequence[Expr] = (),
        scalars: Sequence[Expr] = (),
        carries: Mapping[Expr, Expr] | None = None,
        records: Sequence[Expr] = (),
        noisy: bool = False,
        substepped: bool = False,
    ) -> None:
        problem, carries, x = system.problem, carries or {}, system.x
        self.system, self.sizes = system, (len(x), len(problem.u), len(reads), len(carries), len(records))
        self.own_scalars = [KEY, *scalars]
        self.scalars = [*self.own_scalars, *_given(system, problem, 1)]
        advance = _next_offsets(system, substepped)
        shaken = [index for index, deviation in enumerate(problem.noise) if noisy and deviation]
        span = 1 if problem.integrator == "discrete" else STEP**0.5
        for index, draw in zip(shaken, normals(len(shaken), NOISE_STREAMS)):
            advance[index] += draw * (var("noise", index) * span)
        applied = substitute(system.saturated, dict(zip(problem.u, law)))
        results = substitute([*advance, *carries.values(), *records], dict(zip(problem.u, applied)))
        # An input is stored at its sample and the next, so that the last sample repeats it.
        writes = from_origin([*applied, *applied, *results], x)
        self.kernel = build(LANES, [*x, *reads, *carries], writes, self.scalars, [TIME, *problem.w, *shared])


def _given(system: System, problem: Problem, substeps: int) -> dict[Expr, float]:
    origins = dict(zip(variables("origin", len(system.x)), system.initial(problem)))
    noise = dict(zip(variables("noise", len(problem.noise)), problem.noise))
    return constants(problem) | origins | noise | {SUBSTEPS: substeps}


def _next_offsets(system: System, substepped: bool) -> list[Expr]:
    origins = variables("origin", len(system.x))
    offsets = [value - origin for value, origin in zip(system.advance(), origins)]
    if not substepped:
        return offsets
    x = system.problem.x
    *moved, elapsed = variables("carried", len(x) + 1)
    span = STEP / SUBSTEPS
    now = {state: offset + origin for state, offset, origin in zip(x, moved, origins)}
    now |= {TIME: TIME + elapsed, SPAN: span, **dict(zip(system.memories.values(), system.held))}
    following = [value - origin for value, origin in zip(substitute(system.substep, now), origins)]
    first = [state - origin for state, origin in zip(x, origins)]
    return repeated(SUBSTEPS, [*first, ZERO], [*following, elapsed + span])[:-1] + offsets[len(x) :]


def scoring(
    system: System,
    outputs: Sequence[Expr],
    scalars: Mapping[Expr, float] | None = None,
    shared: Sequence[Expr] = (),
) -> Program:
    """A program on a block's rollouts, for `Block.bind`. Its scalars start with `scalars`."""
    problem = system.problem
    values = dict(scalars or {})
    values |= {leaf: value for leaf, value in _given(system, problem, 1).items() if leaf not in values}
    return Program(
        LANES, from_origin(outputs, system.x), [*system.x, *problem.u], values, [*problem.w, *shared]
    )


class Block:
    """Memory for one rollout kernel's sixteen lanes. Rows are indexed [variable, sample, lane].

    `scalars` holds the random key, then the rollout's own scalars. Compiled code runs a block with
    `call(block.kernel.address, table, scalars, start, steps)`.
    """

    def __init__(
        self,
        rollout: Rollout,
        problem: Problem,
        signals: np.ndarray,
        shared: np.ndarray | None = None,
        substeps: int = 1,
    ) -> None:
        """`problem` has the structure that the rollout was made for, and any values."""
        self.problem, self.origins = problem, np.array(rollout.system.initial(problem))
        self.kernel, self.steps, self._signals = rollout.kernel, problem.steps, signals
        rows, ends = empty(LANES, sum(rollout.sizes), problem.steps + 1), [0, *accumulate(rollout.sizes)]
        self.states, self.inputs, self.reads, self.carries, self.records = (
            rows[a:b] for a, b in pairwise(ends)
        )
        self.trace = rows[: ends[2]]  # states, then inputs
        given = _given(rollout.system, problem, substeps)
        self.scalars = np.array([0.0] * len(rollout.own_scalars) + list(given.values()))
        self._common = [problem.times[None], signals, np.empty((0, 0)) if shared is None else shared]
        now = addresses(self.states, self.reads, self.carries, *self._common, self.inputs)
        following = addresses(self.inputs, self.states, self.carries) + _SAMPLE
        self.table = np.concatenate([now, following, addresses(self.records)])

    def bind(self, program: Program, shared: Rows = ()) -> Binding:
        """Have a `scoring` program read this block."""
        return program.bind(Grid.of(self.problem), [*self.trace, *self._signals, *shared])

    def resume(self, known: np.ndarray, start: int) -> None:
        """Start every lane with a float64 trace, which is settled up to sample `start`."""
        count = len(self.states)
        self.states[:, : start + 1] = (known[:count, : start + 1].T - self.origins).T[..., None]
        self.inputs[:, :start] = known[count : len(self.trace), :start, None]

    def run(self, key: int = 0, start: int = 0) -> None:
        """The same key, a whole number under 2^53, gives the same draws."""
        self.scalars[0] = key
        self.kernel(self.table, self.scalars, start, self.steps)
