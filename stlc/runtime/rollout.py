"""Sixteen closed-loop rollouts at a time: control law, input limits, plant and noise in one kernel."""

from collections.abc import Mapping, Sequence

import numpy as np

from stlc.codegen.emit import KEY, LANES
from stlc.codegen.float32 import from_origin, normals
from stlc.codegen.native import addresses, build, empty
from stlc.ir.expr import TIME, Expr, substitute, var, variables
from stlc.ir.problem import Problem
from stlc.ir.semantics import STEP
from stlc.ir.system import System, constants
from stlc.runtime.grid import Grid
from stlc.runtime.program import Binding, Program, Rows

NOISE_STREAMS = 1 << 20  # the plant's noise draws from here on; a law's own draws lie below
_SAMPLE = LANES.width * 4  # bytes


class Rollout:
    """Applies `law`, an expression for each input, and stores states as offsets from the start.

    Besides the system's leaves, expressions may use `reads`, which differ by lane, `shared` float64
    rows, `scalars`, and `carries`, each of which maps to its next value. `records` are stored at
    every step. Inputs in `carries` and `records` are the applied ones, after the limits.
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
    ) -> None:
        problem, carries, x = system.problem, carries or {}, system.x
        origins = variables("origin", len(x))
        self.system, self.sizes = system, (len(x), len(problem.u), len(reads), len(carries), len(records))
        self.scalars = dict.fromkeys([KEY, *scalars], 0.0) | constants(problem)
        self.scalars |= zip(origins, system.initial)
        advance = [value - origin for value, origin in zip(system.advance, origins)]
        shaken = [index for index, deviation in enumerate(problem.noise) if noisy and deviation]
        span = 1 if problem.integrator == "discrete" else STEP**0.5
        for index, draw in zip(shaken, normals(len(shaken), NOISE_STREAMS)):
            self.scalars[var("noise", index)] = problem.noise[index]
            advance[index] += draw * (var("noise", index) * span)
        applied = substitute(system.saturated, dict(zip(problem.u, law)))
        results = substitute([*advance, *carries.values(), *records], dict(zip(problem.u, applied)))
        # An input is stored at its sample and the next, so that the last sample repeats it.
        writes = from_origin([*applied, *applied, *results], x)
        self.kernel = build(LANES, [*x, *reads, *carries], writes, self.scalars, [TIME, *problem.w, *shared])


def scoring(
    problem: Problem,
    outputs: Sequence[Expr],
    scalars: Mapping[Expr, float] | None = None,
    shared: Sequence[Expr] = (),
) -> Program:
    """A program on a block's rollouts, for `Block.bind`. Its scalars start with `scalars`."""
    reads, values = [*problem.x, *problem.u], {**(scalars or {}), **constants(problem)}
    return Program(LANES, from_origin(outputs, problem.x), reads, values, [*problem.w, *shared])


class Block:
    """Memory for one rollout kernel's sixteen lanes. Rows are indexed [variable, sample, lane].

    `scalars` holds the random key, then the rollout's own scalars. Compiled code runs a block with
    `call(block.kernel.address, table, scalars, start, steps)`.
    """

    def __init__(self, rollout: Rollout, signals: np.ndarray, shared: np.ndarray | None = None) -> None:
        self.system, problem = rollout.system, rollout.system.problem
        self.kernel, self.steps, self._signals = rollout.kernel, problem.steps, signals
        rows, ends = empty(LANES, sum(rollout.sizes), problem.steps + 1), np.cumsum(rollout.sizes[:-1])
        self.states, self.inputs, self.reads, self.carries, self.records = np.split(rows, ends)
        self.trace = rows[: ends[1]]  # states, then inputs
        self.scalars = np.array(list(rollout.scalars.values()))
        self._common = [problem.times[None], signals, np.empty((0, 0)) if shared is None else shared]
        now = addresses(self.states, self.reads, self.carries, *self._common, self.inputs)
        following = addresses(self.inputs, self.states, self.carries) + _SAMPLE
        self.table = np.concatenate([now, following, addresses(self.records)])

    def bind(self, program: Program, shared: Rows = ()) -> Binding:
        """Have a `scoring` program read this block."""
        problem = self.system.problem
        rows = [*self.states[: len(problem.x)], *self.inputs, *self._signals, *shared]
        return program.bind(Grid.of(problem), rows)

    def resume(self, known: np.ndarray, start: int) -> None:
        """Start every lane with a float64 trace, which is settled up to sample `start`."""
        count = len(self.states)
        self.states[:, : start + 1] = (known[:count, : start + 1].T - self.system.initial).T[..., None]
        self.inputs[:, :start] = known[count : len(self.trace), :start, None]

    def run(self, key: int = 0, start: int = 0) -> None:
        """The same key, a whole number under 2^53, gives the same draws."""
        self.scalars[0] = key
        self.kernel(self.table, self.scalars, start, self.steps)
