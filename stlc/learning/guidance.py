"""Training a guidance network (thesis chapter 7): solve many sample problems with G-PI², and imitate them.

A sample problem is a start and some funnels. Its objective is the mission's cost, plus a penalty for
leaving the funnels (eq. 7.1), so what is learned does not depend on the mission's own deadlines.
"""

import hashlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from stlc.errors import Span, StlcError
from stlc.ir.expr import TIME, ZERO, Expr, evaluate, total
from stlc.ir.problem import Funnel, Problem, Settings
from stlc.ir.saturation import saturated
from stlc.ir.semantics import expand, final, integral
from stlc.ir.system import constants
from stlc.learning.guide import GuideNetwork, labels, load_guide, opened_guide
from stlc.learning.network import Network
from stlc.solvers.pi2.funnels import Funnels, Given, ramps
from stlc.solvers.pi2.guidance import DAMPING, coming
from stlc.solvers.pi2.learner import Exploration, Kernels, Learner
from stlc.solvers.pi2.objective import COST, penalty_at, weights
from stlc.solvers.pi2.predicates import memoryless
from stlc.solvers.pi2.schedules import Schedules
from stlc.solvers.pi2.tuning import pilot, scale_inputs, spread
from stlc.solvers.run import Run
from stlc.solvers.simulation import start_offsets

HIDDEN = (32, 32)
AHEAD = (0, 0.1, 0.2)  # of the horizon
BUFFER = 1 / 300  # of what a predicate can change over the horizon: how far above its funnel a solution aims
ITERATIONS, SAMPLES, PENALTY = 80, 47, (1e2, 1e4)  # of a sample problem
SPREAD = 0.03  # the variance, in units of an input's size, that a sample's feedforward ends with
KEPT = 60  # samples of each trajectory
ROUND = 100  # sample problems between checkpoints


@dataclass(frozen=True)
class Progress:
    solved: int
    problems: int
    error: float  # the root mean square gap between the network's inputs and the solutions', in input sizes
    checkpoint: Path | None


class Teacher:
    """Draws and solves sample problems. `starts` has the lowest and highest initial state."""

    def __init__(self, learner: Learner, starts: np.ndarray) -> None:
        self.learner, self.starts, self.problem = learner, starts, learner.run.problem
        problem, predicates = self.problem, learner.kernels.predicates
        self.horizon, self.signals = (
            problem.steps * problem.dt,
            learner.run.signal_rows[:, : problem.steps + 1],
        )
        self.limited = memoryless(saturated(problem))
        learner.set({DAMPING: 0.2})
        scale_inputs(learner)
        self.middles = learner.feedforward.copy()
        scores, states = pilot(learner)
        self.cost_unit = spread(scores[COST])
        schedules = Schedules(learner, Given(problem, predicates, self.signals), states)
        schedules.apply({"look": 0.5})
        self.rates, self.margins = learner.rates[:, None], schedules.given.margins

    @staticmethod
    def scores(kernels: Kernels) -> list[Expr]:
        """The cost, the size of the states, and how far each predicate lies under its funnel."""
        problem, count = kernels.system.problem, len(kernels.predicates)
        bounds = zip(kernels.predicates, kernels.bounds[:count], kernels.bounds[count:])
        under = [(upper - 1 / steepness - each.value).at_least(0) ** 2 for each, upper, steepness in bounds]
        size = final(total(state.apply("abs") for state in problem.x))
        return [
            *expand([problem.cost or ZERO]),
            size,
            *(integral(gap) + final(gap) * problem.dt for gap in under),
        ]

    def _at(self, exprs: list[Expr], states: np.ndarray, samples: Any, inputs: Any = ()) -> np.ndarray:
        problem = self.problem
        values = dict(
            zip([*problem.x, *problem.w, *problem.u], [*states, *self.signals[:, samples], *inputs])
        )
        found = evaluate(exprs, {**constants(problem), TIME: problem.times[samples], **values})
        return np.array(np.broadcast_arrays(*found, states[0])[:-1])

    def draw(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A start, and lower bounds that follow one way of meeting the mission, hurried or slowed."""
        kernels, times = self.learner.kernels, self.problem.times
        choices: dict[Any, float] = {}
        schedule = kernels.demands.schedule(lambda key: choices.setdefault(key, rng.uniform(0.25, 1)))
        stretch, stays = rng.uniform(1, 2), rng.random() < 0.7
        latest = max((first for _, first, _ in schedule), default=0)
        stretch = min(stretch, self.horizon / max(latest, self.problem.dt))
        schedule = [
            (index, first * stretch, self.horizon if stays and first == latest else last * stretch)
            for index, first, last in schedule
        ]
        at_once = [index for index, first, _ in schedule if first == 0]
        for _ in range(20):  # a start inside an obstacle teaches little
            start = rng.uniform(*self.starts)
            lacking = self.margins[:, 0] - self._at([each.value for each in kernels.predicates], start, 0)
            if not (lacking[at_once] > 0).any():
                break
        slopes = [
            np.fmax(
                lacking[index] / max(first, times[1]) * rng.uniform(0.9, 1.5),
                self.rates[index, 0] * rng.uniform(0.1, 1.2),
            )
            for index, first, _ in schedule
        ]
        return start, self.margins - ramps(schedule, slopes, 2 * self.horizon * self.rates, times)

    def solve(self, rng: np.random.Generator) -> np.ndarray:
        """One sample problem, as rows of the network's features followed by the inputs."""
        learner, problem, predicates = self.learner, self.problem, self.learner.kernels.predicates
        start, lower = self.draw(rng)
        reach = self.rates * self.horizon
        aim = lower + BUFFER * reach
        widths = np.maximum(reach / 50, 5 * problem.dt * self.rates) + 0.6 * (self.margins - lower)
        learner.guide_by(Funnels.between(aim, aim + widths, aim))
        learner.start_from(start, rng)
        learner.feedforward[:] = self.middles
        learner.restart(learner.exploration.covariance)
        for iteration in range(ITERATIONS):
            scores, _ = learner.roll()
            outside = (scores[2:] / (reach / 10) ** 2).sum(axis=0) / self.horizon
            values = (
                scores[COST] / self.cost_unit
                + penalty_at(iteration / ITERATIONS, PENALTY, geometric=True) * outside
            )
            if (
                found := weights(np.where(np.isfinite(values + scores[1]), values, np.inf), 5, 0.5)
            ) is not None:
                learner.update(found, nesterov=True)

        # Besides the solution, what its feedback does at states nearby, so that the network can recover.
        learner.restart(SPREAD / problem.steps)
        learner.roll_mean()
        bounds, rows = coming(lower, [share * self.horizon for share in AHEAD], problem.dt), []
        for states in (learner.mean_states, learner.sample_states()[..., 0]):
            at = rng.integers(problem.steps, size=KEPT)
            inputs = self._at(self.limited, states[:, at], at, learner.along(states)[0][:, at])
            values = self._at([each.value for each in predicates], states[:, at], at)
            rows.append(np.vstack([states[:, at], values, bounds[:, at], inputs]).T)
        found = np.vstack(rows)
        return found[np.isfinite(found).all(axis=1)]


def train(
    problem: Problem,
    ranges: Mapping[str, tuple[Any, Any]],
    problems: int,
    out: str | os.PathLike[str] | None,
    progress: Callable[[Progress], None] | None,
    **options: Any,
) -> GuideNetwork:
    """`options` are those of a `Run`. The mission's own funnels and settings take no part."""
    if not (problem.steps and problem.dynamics and problem.inputs):
        raise problem.error("not-solvable", "training needs a `horizon`, `dynamics` and an `input`", Span())
    if problems < 1 or options["seed"] < 0 or options["threads"] < 1:
        raise StlcError("`seed` cannot be negative, and `problems` and `threads` must be above zero")
    problem = replace(problem, funnels=dict.fromkeys(problem.funnels, Funnel()), settings=Settings("gpi2"))
    run, inputs = Run(problem, **options), len(problem.u)
    starts = start_offsets(problem, ranges) + problem.initial
    kernels = Kernels(run.confirmer.system, None, Teacher.scores)
    if not kernels.predicates:
        raise StlcError("there is nothing to guide: no input moves a predicate of the states in this mission")
    recipe = repr((problem.source.text, problem.param_values, starts.tolist(), run.seed, problems))
    checkpoint = Checkpoint(
        Path(out) if out else None, hashlib.sha256(recipe.encode() + run.signal_rows.tobytes()).hexdigest()
    )
    solved, rows, guide = checkpoint.resume()
    covariance = SPREAD / problem.steps
    with Learner(run, kernels, Exploration(SAMPLES, covariance, covariance * 0.003)) as learner:
        teacher = Teacher(learner, starts)
        while solved < problems:
            batch = range(solved, min(solved + min(ROUND, max(solved, 10)), problems))
            rows += [teacher.solve(np.random.default_rng([run.seed, 2, index])) for index in batch]
            solved, data, rng = batch.stop, np.vstack(rows), np.random.default_rng([run.seed, 3, batch.stop])
            if not len(data):
                raise StlcError(
                    "every rollout from these starts turned NaN, so there is nothing to learn from"
                )
            features, targets = data[:, :-inputs], data[:, -inputs:]
            # The network is made anew until there is enough data to scale it by.
            network = (
                guide.network
                if guide and solved > 3 * ROUND
                else Network.random(features, targets, HIDDEN, rng)
            )
            steps = max(20 * problems, 1000) if solved == problems else 500
            network = network.fit(features, targets, rng, steps=steps, batch=256, rate=0.005)
            bounds = features[:, len(problem.x) + len(kernels.predicates) :]
            guide = GuideNetwork(
                network,
                labels(problem.states),
                labels(problem.inputs),
                tuple(predicate.label for predicate in kernels.predicates),
                tuple(share * teacher.horizon for share in AHEAD),
                np.array([bounds.min(axis=0), bounds.max(axis=0)]),
            )
            checkpoint.save(guide, solved, data, finished=solved == problems)
            if progress:
                some = slice(None, None, len(data) // 5000 + 1)
                gaps = (network(features[some]) - targets[some]) / learner.sizes.T
                progress(Progress(solved, problems, float(np.sqrt(np.mean(gaps**2))), checkpoint.path))
    assert guide is not None
    return guide


class Checkpoint:
    """A network with the data so far. It lies at `out`, or beside it if a finished file is there."""

    def __init__(self, out: Path | None, recipe: str) -> None:
        self.out, self.recipe = out, recipe
        taken = out and out.exists() and not self._is_unfinished(out)
        self.path = out.with_name(f"{out.stem}.partial{out.suffix}") if out and taken else out

    @staticmethod
    def _is_unfinished(path: Path) -> bool:
        try:
            with opened_guide(path) as arrays:
                return "training.recipe" in arrays
        except StlcError:
            return False

    def resume(self) -> tuple[int, list[np.ndarray], GuideNetwork | None]:
        if self.path and self._is_unfinished(self.path):
            with opened_guide(self.path) as arrays:
                if str(arrays["training.recipe"]) == self.recipe:
                    return int(arrays["training.solved"]), [arrays["training.data"]], load_guide(self.path)
        return 0, [], None

    def save(self, guide: GuideNetwork, solved: int, data: np.ndarray, finished: bool) -> None:
        if self.out and self.path and finished:
            guide.save(self.out)
            if self.path != self.out:
                self.path.unlink(missing_ok=True)
        elif self.path:
            guide.save(
                self.path, {"training.recipe": self.recipe, "training.solved": solved, "training.data": data}
            )
