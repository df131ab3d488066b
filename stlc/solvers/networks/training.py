"""Training a guidance network (thesis chapter 7): solve many sample problems with G-PI², and imitate them."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from stlc.control.uncertainty import Ranges, start_offsets
from stlc.errors import Span, StlcError
from stlc.ir.forecast import Forecast
from stlc.ir.problem import Funnel, Problem, Settings, labels
from stlc.planning.instance import Instance
from stlc.planning.model import Model
from stlc.planning.run import Options, Run
from stlc.solvers.networks.guide import GuideNetwork, opened_guide
from stlc.solvers.networks.network import Network
from stlc.solvers.networks.teacher import Teacher, teaching

HIDDEN = (32, 32)
ROUND = 100  # sample problems between checkpoints
GROWTH = 20  # a checkpoint holds all the data, so later rounds add at least a twentieth to it


@dataclass(frozen=True)
class Progress:
    solved: int
    problems: int
    error: float  # the root mean square gap between the network's inputs and the solutions', in input sizes
    checkpoint: Path | None


def train(
    problem: Problem,
    ranges: Ranges,
    problems: int,
    out: str | os.PathLike[str] | None,
    progress: Callable[[Progress], None] | None,
    *,
    seed: int,
    threads: int,
    forecast: Forecast | None,
) -> GuideNetwork:
    """The mission's own funnels and settings take no part."""
    if not (problem.steps and problem.dynamics and problem.inputs):
        raise problem.error("not-solvable", "training needs a `horizon`, `dynamics` and an `input`", Span())
    if problems < 1 or seed < 0 or threads < 1:
        raise StlcError("`seed` cannot be negative, and `problems` and `threads` must be above zero")
    problem = replace(problem, funnels=dict.fromkeys(problem.funnels, Funnel()), settings=Settings("gpi2"))
    run = Run(Instance(Model(problem), forecast=forecast), Options(seed, threads))
    starts = start_offsets(problem, ranges) + problem.initial
    facts = repr((problem.source.text, problem.param_values, starts.tolist(), seed, problems))
    files = b"".join(content for _, content in problem.source.files)
    recipe = hashlib.sha256(facts.encode() + files + run.instance.signals.tobytes()).hexdigest()
    checkpoint = _checkpoint_for(Path(out)) if out else None
    solved, rows, network = _resumed(checkpoint, recipe) or (0, [], None)

    with teaching(run, starts) as teacher:
        while True:
            size = max(min(solved, ROUND), 10, solved // GROWTH)
            batch = range(solved, min(solved + size, problems))
            rows += [teacher.solve(np.random.default_rng([seed, 2, index])) for index in batch]
            solved, data, rng = batch.stop, np.vstack(rows), np.random.default_rng([seed, 3, batch.stop])
            if not len(data):
                raise StlcError(
                    "every rollout from these starts turned NaN, so there is nothing to learn from"
                )
            features, targets = np.hsplit(data, [-len(problem.u)])
            if not network or solved <= 3 * ROUND:  # made anew until there is enough data to scale it by
                network = Network.random(features, targets, HIDDEN, rng)
            steps = max(20 * problems, 1000) if solved == problems else 500
            network = network.fit(features, targets, rng, steps=steps, batch=256, rate=0.005)
            guide = _guide(teacher, network, features)
            if checkpoint and solved < problems:
                guide.save(checkpoint, recipe=recipe, solved=solved, data=data)
            elif checkpoint and out:
                guide.save(out)
                if checkpoint != Path(out):
                    checkpoint.unlink(missing_ok=True)
            if progress:
                some = slice(None, None, len(data) // 5000 + 1)
                gaps = (network(features[some]) - targets[some]) / teacher.learner.sizes.T
                progress(Progress(solved, problems, float(np.sqrt(np.mean(gaps**2))), checkpoint))
            if solved == problems:
                return guide


def _guide(teacher: Teacher, network: Network, features: np.ndarray) -> GuideNetwork:
    problem, predicates = teacher.problem, tuple(each.label for each in teacher.learner.rollouts.predicates)
    bounds = features[:, len(problem.x) + len(predicates) :]
    seen, ahead = np.array([bounds.min(axis=0), bounds.max(axis=0)]), teacher.ahead
    return GuideNetwork(network, labels(problem.states), labels(problem.inputs), predicates, ahead, seen)


def _checkpoint_for(out: Path) -> Path:
    """Where the network and the data so far are kept: at `out`, or beside it if another file is there."""
    with suppress(StlcError), opened_guide(out) as arrays:
        if "training.recipe" in arrays:
            return out
    return beside(out) if out.exists() else out


def beside(out: Path) -> Path:
    return out.with_stem(f"{out.stem}.partial")


def _resumed(checkpoint: Path | None, recipe: str) -> tuple[int, list[np.ndarray], Network] | None:
    """The number of problems solved, their data and the network, if the checkpoint is of this training."""
    if checkpoint:
        with suppress(StlcError), opened_guide(checkpoint) as arrays:
            if str(arrays["training.recipe"]) == recipe:
                return int(arrays["training.solved"]), [arrays["training.data"]], Network.from_arrays(arrays)
    return None
