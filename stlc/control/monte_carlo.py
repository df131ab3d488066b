"""Monte Carlo: a policy on the plant, with noise, sixteen runs at a time."""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from stlc.codegen.emit import KEY, LANES
from stlc.codegen.float32 import normals
from stlc.codegen.native import addresses, build, empty
from stlc.control.closed_loop import drive
from stlc.control.policy import Policy
from stlc.control.scores import scores
from stlc.errors import StlcError
from stlc.ir.expr import const, substitute, var, variables
from stlc.ir.problem import Problem
from stlc.ir.saturation import LEEWAY
from stlc.planning.instance import Instance
from stlc.planning.plan import Plan
from stlc.planning.run import Run
from stlc.runtime.program import Program
from stlc.runtime.rollout import NOISE_STREAMS, Block, Rollout, scoring

Ranges = Mapping[str, tuple[Any, Any]]  # the lowest and highest start of some states
WIDTH = LANES.width
SHARE = 256  # the runs in one thread's task; fixed, so that sums do not depend on the thread count
MAX_RUNS = 10**7


@dataclass(frozen=True, eq=False)
class Simulation:
    """A run succeeds if it satisfies every task and limit at the samples. Margins do not count."""

    tasks: dict[str, np.ndarray]  # each task's robustness, a value a run
    within_limits: np.ndarray  # false also where a run diverged
    costs: np.ndarray | None
    state_spread: np.ndarray  # (N + 1, states): the standard deviation over the runs
    input_spread: np.ndarray
    _replay: Callable[[int], dict[str, np.ndarray]]

    def __repr__(self) -> str:
        return f"<Simulation of {self.runs} runs, {self.success_rate:.1%} succeed>"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"worst": self.worst, "_replay": None}  # kernels do not travel

    @property
    def runs(self) -> int:
        return len(self.within_limits)

    @property
    def robustness(self) -> np.ndarray:
        """Of all tasks together, a value a run."""
        return np.min([np.full(self.runs, np.inf), *self.tasks.values()], axis=0)

    @property
    def succeeded(self) -> np.ndarray:
        return self.within_limits & (self.robustness >= 0)

    @cached_property
    def worst_run(self) -> int:
        """Of the runs that fail, if any do, the least robust."""
        return int(np.lexsort((self.robustness, self.succeeded))[0])

    @cached_property
    def worst(self) -> dict[str, np.ndarray]:
        """The trace of `worst_run`, as `Solution.trajectory`."""
        return self._replay(self.worst_run)

    @property
    def success_rate(self) -> float:
        return float(self.succeeded.mean())

    @property
    def interval(self) -> tuple[float, float]:
        return wilson(self.success_rate, self.runs)

    @property
    def failures(self) -> dict[str, int]:
        """How many runs fail each task, and the `limits`."""
        counts = {name: int((values < 0).sum()) for name, values in self.tasks.items()}
        return counts | {"limits": int((~self.within_limits).sum())}

    @property
    def result(self) -> dict[str, Any]:
        """What `stlc simulate --json` prints."""
        worst = self.worst_run
        return {
            "format": 1,
            "runs": self.runs,
            "success_rate": self.success_rate,
            "interval": self.interval,
            "failures": self.failures,
            "median_robustness": {name: _median(values) for name, values in self.tasks.items()},
            "median_cost": None if self.costs is None else _median(self.costs),
            "worst": {
                "run": worst,
                "robustness": float(self.robustness[worst]),
                "tasks": {name: float(values[worst]) for name, values in self.tasks.items()},
                "within_limits": bool(self.within_limits[worst]),
            },
        }


def check_runs(runs: int, seed: int, threads: int) -> None:
    if not all(isinstance(each, Integral) and each >= 0 for each in (runs, seed, threads)):
        raise StlcError("`runs`, `seed` and `threads` must be whole numbers, and not negative")
    if not 1 <= runs <= MAX_RUNS:
        raise StlcError(f"`runs` must be from 1 to {MAX_RUNS:,}")


def tally(succeeded: Any) -> dict[str, Any]:
    """The figures that a result gives for some runs, from whether each succeeded."""
    rate, runs = float(np.mean(succeeded)), len(succeeded)
    return {"success_rate": rate, "interval": wilson(rate, runs), "runs": runs}


def wilson(rate: float, runs: int) -> tuple[float, float]:
    """Wilson's 95 % score interval for a share of `runs`."""
    z = 1.959964
    centre, half = rate + z * z / (2 * runs), z * math.sqrt(rate * (1 - rate) / runs + (z / runs) ** 2 / 4)
    low, high = ((centre + side) / (1 + z * z / runs) for side in (-half, half))
    return low if rate > 0 else 0.0, high if rate < 1 else 1.0


def _median(values: np.ndarray) -> float:
    return float(np.sort(values)[len(values) // 2])


class Simulator:
    """The kernels of one problem. Keep it: policies that differ only in their tables share them."""

    def __init__(self, instance: Instance) -> None:
        self.instance, self.problem, self.system = instance, instance.problem, instance.system
        self._rollouts: dict[tuple[Any, ...], Rollout] = {}

    def run(
        self,
        policy: Policy,
        runs: int = 1000,
        *,
        seed: int = 0,
        threads: int = 1,
        ranges: Ranges | None = None,
    ) -> Simulation:
        """Run i meets the same noise and start whatever the policy, `runs` or `threads`.

        Every run follows the instance's history, if it has one.
        """
        problem = self.problem
        check_runs(runs, seed, threads)
        signals = np.ascontiguousarray(self.instance.signals)
        past = (self.instance.known, self.instance.start) if self.instance.start else None
        if not any(problem.noise) and not ranges:
            return self._undisturbed(policy, runs, signals)
        (low, high), rollout, judge = start_offsets(problem, ranges or {}), self._rollout(policy), self.judge
        samples = np.minimum(problem.times / policy.dt + 1e-6, policy.law.table.shape[1] - 1).astype(int)
        table, count = np.ascontiguousarray(policy.law.table[:, samples]), len(problem.x)

        def new_block() -> Block:
            block = Block(rollout, problem, signals, table, 2 * self.instance.scales.substeps)
            if past:
                known, start = past
                block.resume(known, start)
                block.carries[:, start] = (policy.planned_memory[start] - policy.planned_memory[0])[:, None]
            return block

        def roll(block: Block, first: int) -> tuple[np.ndarray, np.ndarray]:
            key = _key(seed, first)
            if ranges:
                block.states[:count, 0] = np.random.default_rng(key).uniform(low, high, (WIDTH, count)).T
            block.run(key, past[1] if past else 0)
            return block.states[:count], block.inputs

        spare = new_block()
        # Deviations are summed from the first run, so that float32 keeps their digits.
        firsts = (np.nan_to_num(rows[..., :1], posinf=0, neginf=0) for rows in roll(spare, 0))
        centres = [rows.repeat(WIDTH, -1) for rows in firsts]
        values = np.empty((len(judge.outputs), runs + WIDTH), np.float32)

        def share(start: int) -> list[np.ndarray]:
            """Fill in `values`, and return the sums of the rows' deviations and of their squares."""
            block = new_block()
            binding = block.bind(judge)
            sums = [np.zeros((2, *centre.shape), np.float32) for centre in centres]
            with np.errstate(all="ignore"):
                for first in range(start, min(start + SHARE, runs), WIDTH):
                    blocks = roll(block, first)
                    values[:, first : first + WIDTH] = [row[0] for row in binding.run()]
                    left_out = (values[-2, first : first + WIDTH] < 0) | (np.arange(WIDTH) >= runs - first)
                    for rows, centre, moments in zip(blocks, centres, sums):
                        deviation = rows - centre
                        if left_out.any():
                            deviation[..., left_out] = 0
                        moments[0] += deviation
                        moments[1] += np.square(deviation, out=deviation)
            return [moments.sum(-1, float) for moments in sums]

        moments = 0.0
        with ThreadPoolExecutor(threads) as pool:
            for sums in pool.map(share, range(0, runs, SHARE)):
                moments = moments + np.concatenate(sums, 1)
        *tasks, limits, finite, costs = values[:, :runs].astype(float)
        mean, square = moments / np.maximum((finite >= 0).sum(), 1)
        with np.errstate(invalid="ignore"):
            spread = np.sqrt(np.maximum(square - mean * mean, 0)).T

        by_task = dict(zip((task.name for task in problem.tasks), tasks))
        within, costs = (limits >= 0) & (finite >= 0), None if problem.cost is None else costs

        def replay(number: int) -> dict[str, np.ndarray]:
            states, inputs = (rows[..., number % WIDTH].T.astype(float) for rows in roll(spare, number))
            return self._within_limits(states + problem.initial, inputs, signals)

        return Simulation(by_task, within, costs, spread[:, :count], spread[:, count:], replay)

    def _within_limits(self, states: np.ndarray, inputs: np.ndarray, signals: np.ndarray) -> dict[str, Any]:
        """A float32 run as a trace, with no input left past a limit by rounding."""
        limited = drive(self.instance, lambda k, _: inputs[k])[self.instance.model.input_columns]
        return self.problem.trajectory(states, limited.T, signals)

    def _undisturbed(self, policy: Policy, runs: int, signals: np.ndarray) -> Simulation:
        """All runs are the same one. It is run in float64, since a plan may have no margin at all."""
        problem, plan = self.problem, followed(self.instance, policy)
        return Simulation(
            {name: np.full(runs, value) for name, value in plan.tasks.items()},
            np.full(runs, plan.finite and not plan.broken_limits),
            None if plan.cost is None else np.full(runs, plan.cost),
            np.zeros_like(plan.states),
            np.zeros_like(plan.inputs),
            lambda _: problem.trajectory(plan.states, plan.inputs, signals),
        )

    def _rollout(self, policy: Policy) -> Rollout:
        """The policy's memories are kept apart from the plant's, and like states as offsets."""
        law, origins = policy.law, policy.planned_memory[0].tolist()
        key = (*law.inputs, *policy.memory, *origins, len(law.table))
        if key not in self._rollouts:
            carries = variables("carry", len(origins))
            moved = {var("state", policy.states + j): carries[j] + origins[j] for j in range(len(origins))}
            moved[LEEWAY] = const(1e-6)
            following = substitute([value - origin for value, origin in zip(policy.memory, origins)], moved)
            applied, kept = substitute(law.inputs, moved), dict(zip(carries, following))
            self._rollouts[key] = Rollout(
                self.system,
                applied,
                shared=law.columns,
                carries=kept,
                noisy=True,
                substepped=not self.system.is_exact,
            )
        return self._rollouts[key]

    @cached_property
    def judge(self) -> Program:
        return scoring(self.system, scores(self.problem))


def followed(instance: Instance, policy: Policy) -> Plan:
    """A policy's one run without noise, in float64."""
    dt, count = instance.problem.dt, len(instance.problem.x)
    return Run(instance).at_samples(drive(instance, lambda k, trace: policy(k * dt, trace[:count, k])))


def start_offsets(problem: Problem, ranges: Ranges) -> np.ndarray:
    """The lowest and highest start of each state, as offsets from the mission's."""
    states = {state.name: state for state in problem.states}
    ends = np.array([problem.initial] * 2)
    for name, given in ranges.items():
        if name not in states:
            raise StlcError(f"a range is given for `{name}`, but the states are {', '.join(states)}")
        state = states[name]
        if not np.iterable(given) or len(given) != 2:
            raise StlcError(f"the range of `{name}` must be a pair: its lowest and its highest start")
        if any(np.shape(end) not in ((), state.shape) for end in given):
            raise StlcError(f"each end of the range of `{name}` must have its shape, {state.shape}")
        ends[:, state.slots] = [np.broadcast_to(end, state.shape).ravel() for end in given]
        if not (np.isfinite(ends).all() and (ends[0] <= ends[1]).all()):
            raise StlcError(f"the ends of the range of `{name}` must be finite, and low before high")
    return ends - problem.initial


def _key(seed: int, run: int) -> int:
    """The random key of the block that holds a run."""
    return (int(seed) * 0x9E3779B97F4A7C15 >> 11) % 2**52 + run // WIDTH


def disturbances(problem: Problem, seed: int, run: int) -> np.ndarray:
    """What `Simulator.run` adds to each state at each step of one run: (N, states)."""
    shaken = np.flatnonzero(problem.noise)
    draws, result = empty(LANES, len(shaken), problem.steps), np.zeros((problem.steps, len(problem.x)))
    kernel = build(LANES, [], normals(len(shaken), NOISE_STREAMS), [KEY])
    kernel(addresses(draws), np.array([float(_key(seed, run))]), 0, problem.steps)
    result[:, shaken] = draws[..., run % WIDTH].T * np.array(problem.noise)[shaken]
    return result * (1 if problem.integrator == "discrete" else math.sqrt(problem.dt))
