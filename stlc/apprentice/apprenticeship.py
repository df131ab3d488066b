"""An apprenticeship as users see it: a solution, with the reward it learned and how it got there."""

import os
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from stlc._util.inputs import InputFiles, input_files
from stlc.apprentice.dynamics import Dynamics
from stlc.apprentice.loop import Cycle, Learning, World
from stlc.apprentice.reward import Reward
from stlc.control.closed_loop import followed
from stlc.control.simulation import tally
from stlc.control.uncertainty import Ranges
from stlc.errors import StlcError, missing_extra
from stlc.ir.problem import Problem
from stlc.planning.instance import Instance
from stlc.planning.model import Model
from stlc.planning.run import Run
from stlc.report.apprentice import RewardMap, page
from stlc.solution import FORMAT, Solution, identity, opened


@dataclass(eq=False, repr=False)
class Apprenticeship(Solution):
    """`trajectory` and `status` are of one run of the policy; `success_rate` is of many fresh starts."""

    reward: Reward
    _reward_map: RewardMap

    def __repr__(self) -> str:
        return f"<Apprenticeship, {self.success_rate:.1%} of fresh starts succeed>"

    @property
    def success_rate(self) -> float:
        return self.result["success_rate"]

    @property
    def weights(self) -> dict[str, float]:
        """Each task's weight when learning ended."""
        return self.result["weights"]

    def _page(self) -> str:
        return page(self.result, self._reward_map)


def load_reward(folder: str | os.PathLike[str]) -> Reward:
    """The reward that `stlc apprentice --out` saved with its policy."""
    with opened(folder) as (arrays, path):
        if "reward.operators" not in arrays:
            raise StlcError(f"{path} holds no reward: `stlc apprentice` did not write it")
        return Reward.from_arrays(arrays)


def learn(
    problem: Problem,
    demonstrations: Any,
    mission_files: InputFiles = (),
    *,
    env: Any = None,
    env_options: Mapping[str, Any] | None = None,
    ranges: Ranges | None = None,
    seed: int = 0,
    target: float = 0.98,
    cycles: int = 100,
    time_limit: float | None = None,
    without: Collection[str] = (),
    progress: Callable[[int, Cycle], None] | None = None,
    **reading: Any,
) -> Apprenticeship:
    """Learn in the spec's own dynamics, from starts in `ranges`, or in `env`: a Gymnasium id or environment.

    Learning ends when the success rate is well above `target`, after `cycles`, or after `time_limit`
    seconds. `without` may name "cloning" and "reward", to see what each adds. `time` and `time_unit`
    are as in `check`.
    """
    began = time.perf_counter()
    if seed < 0 or cycles < 0 or not 0 <= target <= 1 or not (time_limit is None or time_limit > 0):
        raise StlcError(
            "`seed` and `cycles` cannot be negative, `target` is a share, and `time_limit` is above 0"
        )
    if not isinstance(demonstrations, list | tuple) or not demonstrations:
        raise StlcError("the demonstrations must be a list of at least one path, mapping or data frame")
    if not set(without) <= {"cloning", "reward"}:
        raise StlcError('`without` is a list that may hold "cloning" and "reward"')
    if (env is None and env_options) or (env is not None and ranges):
        raise StlcError(
            "an environment takes options and chooses its own starts; the spec's dynamics take ranges"
        )
    rng = np.random.default_rng(seed)
    with ExitStack() as stack:
        world: World
        if env is None:
            world = Dynamics(problem, ranges, rng, cloning="cloning" not in without)
        else:
            try:
                from stlc.apprentice.environment import opened_environment
            except ModuleNotFoundError as error:
                raise missing_extra(f"an environment needs {error.name}", "gym") from error
            world = stack.enter_context(opened_environment(problem, env, env_options or {}, rng))
        shown = [world.judge.read(each, place, **reading) for place, each in enumerate(demonstrations, 1)]
        learning = Learning(world, shown, rng, rewarded="reward" not in without)
        ready = time.perf_counter()
        learning.run(cycles, target, time_limit, progress)
        seconds = {"compile": ready - began, "solve": time.perf_counter() - ready, "first_satisfying": None}
        steps = world.steps  # before the trials add theirs
        trials = world.trials(learning.policy)
        solution = _own_start(problem, learning) if env is None else _one_episode(problem, learning)

    if all(episode.failed for episode in shown):
        world.judge.notes.append("no demonstration satisfies the spec, so those that fail least stood in")
    solution.result |= {
        "method": "apprentice",
        "seed": seed,
        **tally(trials),
        "target": target,
        "weights": dict(zip(solution.tasks, learning.cycles[-1].weights.tolist())),
        "steps": steps,
        "demonstrations": learning.ranking(),
        "cycles": [cycle.result for cycle in learning.cycles],
        "interrupted": learning.interrupted,
        "notes": world.judge.notes,
        "seconds": seconds | {"total": time.perf_counter() - began},
    }
    policy, reward = learning.policy, learning.reward
    solution._make_policy = lambda: policy
    solution._reward = reward.arrays()
    solution._input_files = input_files(mission_files, demonstrations)
    reward_map = RewardMap(
        reward,
        labels={place: world.judge.fields[leaf].label for leaf, place in world.judge.columns.items()},
        demonstrations=[(episode.states, bool(episode.failed)) for episode in shown],
        run=solution.states,
    )
    return Apprenticeship(**vars(solution), reward=reward, _reward_map=reward_map)


def _own_start(problem: Problem, learning: Learning) -> Solution:
    """The policy's run from the spec's own start, confirmed as any plan is."""
    run = Run(Instance(Model(problem)))
    run.results.rollouts = learning.world.steps // problem.steps
    run.offer(run.at_samples(followed(run.instance, learning.policy)).inputs)
    return Solution.of(run)


def _one_episode(problem: Problem, learning: Learning) -> Solution:
    world: Any = learning.world
    episode = world.env.play(learning.policy)
    result = {
        "format": FORMAT,
        "status": "not_found" if episode.failed else "satisfied",
        "robustness": episode.check.robustness,
        "cost": None,
        "tasks": dict(zip(episode.check.tasks, episode.robustness.tolist())),
        "unmet": episode.failed,
        "checked": "samples",
        "observation": world.env.names,
        **identity(problem),
    }
    trajectory = {"t": episode.times} | world.judge.table(episode.states, episode.inputs)
    return Solution(
        result=result,
        source=problem.source,
        trajectory=trajectory,
        states=episode.states,
        inputs=episode.inputs,
        curve=np.empty((0, 4)),
        funnels={},
        _make_policy=lambda: learning.policy,
    )
