"""A guided policy with its kernels, and the steps that improve it: algorithms 1 and 2 of the thesis."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stlc.codegen.emit import LANES, SERIES
from stlc.codegen.float32 import normals
from stlc.codegen.native import Kernel, addresses, build, empty
from stlc.errors import StlcError
from stlc.ir.expr import TIME, Expr, dot, substitute, var, variables
from stlc.ir.problem import Problem
from stlc.ir.system import System, constants
from stlc.planning.plan import Law
from stlc.planning.run import Run
from stlc.runtime.program import Binding
from stlc.runtime.rollout import Block, Rollout, scoring
from stlc.solvers.pi2 import guidance
from stlc.solvers.pi2.funnels import Funnels
from stlc.solvers.pi2.guidance import DAMPING, TURNING, Guide
from stlc.solvers.pi2.population import Population
from stlc.solvers.pi2.predicates import LOOK, Demands, Model, Predicate

EXPLORING = var("exploring")  # 1 in a sample's lane, and 0 in the mean's
MOST_COMBINED = 24  # inputs; past this the improved law's matrix takes too long to compile, unless asked for


class Kernels:
    """What is compiled for a mission. `scores` gives expressions to score each rollout by."""

    def __init__(
        self, system: System, guide: Guide | None, scores: Callable[["Kernels"], Sequence[Expr]]
    ) -> None:
        problem, settings = system.problem, system.problem.settings
        self.system, self.guide, self.model = system, guide, Model(problem)
        inputs = len(problem.u)
        usual = "linear" if settings.method == "pi2" else "improved" if inputs <= MOST_COMBINED else "simple"
        self.guidance = "network" if guide else settings.guidance or usual
        self.demands = Demands(self.model)
        self.predicates = [] if self.guidance in ("linear", "none") else self.demands.predicates
        count = len(self.predicates)
        forward, sizes = variables("feedforward", inputs), variables("size", inputs)
        self.bounds = [*variables("upper", count), *variables("steepness", count)]
        if guide:
            self.bounds = variables("ahead", len(guide.ahead) * len(guide.predicates))
            self.watched = _watched(guide, problem, self.predicates)
            values = [self.predicates[index].value for index in self.watched]
            self.inputs = [a + b for a, b in zip(guide.expressions(problem, values, self.bounds), forward)]
        elif self.predicates:
            scaled = settings.regularization is None
            self.inputs = guidance.funnelled(self.model, self.predicates, self.guidance == "improved", scaled)
        else:
            self.inputs = guidance.linear(self.model) if self.guidance == "linear" else forward
        self.rows = [*forward, *self.bounds]
        self.scalars = [DAMPING, LOOK, TURNING, *sizes, *variables("rate", count)]
        columns = [*self.rows, *self.scalars]
        self.law = substitute(self.inputs, dict(zip(columns, variables("table", len(columns)))))

        # The feedforward is the running sum of the parameters, so each sample carries the sum of its draws.
        leads, factor = variables("lead", inputs), variables("factor", inputs * (inputs + 1) // 2)
        noise, sums = normals(inputs), variables("carry", inputs)
        draws = [dot(factor[i * (i + 1) // 2 :][: i + 1], noise) for i in range(inputs)]
        carries = {before: before + draw for before, draw in zip(sums, draws)}
        explored = {
            mean: mean + EXPLORING * (lead + drawn * size)
            for mean, lead, drawn, size in zip(forward, leads, carries.values(), sizes)
        }
        self.shared = [*self.rows, *leads, *factor]
        self.rollout = Rollout(
            system,
            substitute(self.inputs, explored),
            shared=self.shared,
            reads=[EXPLORING],
            scalars=self.scalars,
            carries=carries,
            records=draws,
            noisy=True,
        )
        self.scoring = scoring(system, scores(self), shared=self.bounds)

    @cached_property
    def along_a_trace(self) -> Kernel:
        """The law's inputs, before their limits, and the predicates' heights, in float64."""
        problem = self.system.problem
        writes = [*self.inputs, *(predicate.height for predicate in self.predicates)]
        reads = [*problem.x, TIME, *problem.w, *self.rows]
        return build(SERIES, reads, writes, [*self.scalars, *constants(problem)])


def _watched(guide: Guide, problem: Problem, predicates: Sequence[Predicate]) -> list[int]:
    """Where the guide's predicates are among the mission's."""
    guide.check(problem)
    places = {predicate.label: index for index, predicate in enumerate(predicates)}
    if missing := [label for label in guide.predicates if label not in places]:
        raise StlcError(f"the guidance network was trained with `{missing[0]}`, which no task or funnel uses")
    return [places[label] for label in guide.predicates]


@dataclass(frozen=True)
class Exploration:
    """Covariances are multiples of the identity, in units of each input's size."""

    samples: int
    covariance: float
    min_covariance: float


class Learner:
    """Holds the policy: `feedforward`, `funnels` and `scalars`. A `with` block ends its threads."""

    funnels: Funnels

    def __init__(self, run: Run, kernels: Kernels, exploration: Exploration) -> None:
        problem = run.problem
        self.run, self.kernels, self.exploration = run, kernels, exploration
        inputs, length, rows = len(problem.u), problem.steps + 1, len(kernels.rows)
        self._table = empty(SERIES, len(kernels.shared), length)
        parts = np.split(self._table[:, :length], [inputs, rows, rows + inputs])
        self.feedforward, self._bounds, self._lead, _ = parts
        self._factor = self._table[rows + inputs :]
        self.scalars = dict.fromkeys(kernels.scalars, 1.0)
        self._signals = run.instance.signals
        # The mean takes the last lane. It meets no noise, so under noise it needs a block of its own.
        blocks = -(-(exploration.samples + (LANES.width if any(problem.noise) else 1)) // LANES.width)
        threads, floor = (
            1 if run.instance.plant else min(run.options.threads, blocks),
            exploration.min_covariance,
        )
        self._benches = [self._bench(with_mean=index == threads) for index in range(threads + 1)]
        self.block, self._mean = self._benches[0][0], self._benches[-1][0]
        self.population = Population(self._benches, blocks, self._factor, floor, run.instance.start)
        self._keys = np.random.default_rng(run.options.seed)
        self.set({})
        self.restart(exploration.covariance)

    def __enter__(self) -> "Learner":
        return self

    def __exit__(self, *_: object) -> None:
        self.population.close()

    def _bench(self, with_mean: bool) -> tuple[Block, Binding]:
        run, kernels = self.run, self.kernels
        block = Block(kernels.rollout, run.problem, self._signals, self._table)
        block.reads[:] = 1
        if with_mean:
            block.reads[..., -1] = 0
            block.scalars[[leaf.kind == "noise" for leaf in kernels.rollout.scalars]] = 0
        block.resume(run.instance.known, run.instance.start)
        if run.instance.plant:
            run.instance.plant.drive(block)
        binding = block.bind(kernels.scoring, self._bounds)
        values = constants(run.problem) | dict(zip(variables("origin", len(block.origins)), block.origins))
        binding.scalars[:] = [values.get(leaf, 0.0) for leaf in kernels.scoring.scalars]
        return block, binding

    def set(self, scalars: Mapping[Expr, float]) -> None:
        """Change some of the law's scalars."""
        self.scalars |= scalars
        self.sizes = np.array([[self.scalars[size]] for size in variables("size", len(self.feedforward))])
        for block, _ in self._benches:
            block.scalars[1 : 1 + len(self.scalars)] = list(self.scalars.values())  # after the random key

    @property
    def rates(self) -> np.ndarray:
        return np.array([self.scalars[rate] for rate in variables("rate", len(self.kernels.predicates))])

    def start_from(self, state: np.ndarray, random: np.random.Generator) -> None:
        """Roll out from another initial state, with draws from another source."""
        self._keys = random
        for block, _ in self._benches:
            block.states[: len(state), 0] = (state - self.run.problem.initial)[:, None]

    def guide_by(self, funnels: Funnels) -> None:
        self.funnels, guide = funnels, self.kernels.guide
        if guide:
            lower = funnels.lower[self.kernels.watched]
            self._bounds[:] = guidance.coming(lower, guide.ahead, self.run.problem.dt)
        else:
            count = len(funnels.upper)
            self._bounds[:count], self._bounds[count:] = funnels.upper, 1 / (funnels.upper - funnels.lower)

    def restart(self, covariance: float) -> None:
        """Forget the momentum, and explore anew."""
        self._factor[:], self._lead[:], self._alpha = 0, 0, 1.0
        self._factor[[i * (i + 3) // 2 for i in range(len(self.feedforward))]] = math.sqrt(covariance)

    def roll_mean(self) -> np.ndarray:
        self.run.results.rollouts += 1
        return self.population.roll_mean()

    def roll(self) -> tuple[np.ndarray, np.ndarray]:
        """The scores of new samples, and of the mean."""
        self.run.results.rollouts += self.exploration.samples + 1
        scores = self.population.roll(int(self._keys.integers(1 << 52)))
        return scores[:, : self.exploration.samples], scores[:, -1:]

    def sample_states(self) -> np.ndarray:
        """The states of sixteen samples: [state, sample, lane]."""
        self.block.run(int(self._keys.integers(1 << 52)), self.run.instance.start)
        self.run.results.rollouts += LANES.width
        initial = self.run.problem.initial
        return self.block.states[: len(initial)] + np.array(initial)[:, None, None]

    @property
    def mean_states(self) -> np.ndarray:
        """Of the mean's last rollout: [state, sample]."""
        initial = self.run.problem.initial
        return self._mean.states[: len(initial), :, -1] + np.array(initial)[:, None]

    @property
    def mean_inputs(self) -> np.ndarray:
        return self._mean.inputs[:, :, -1].astype(float)

    def snapshot(self) -> np.ndarray:
        """What `law` needs to rebuild the policy as it is now."""
        return self._table[: len(self.kernels.rows), : self.run.problem.steps].copy()

    def law(self, snapshot: np.ndarray) -> Law:
        scalars = np.array(list(self.scalars.values()))[:, None]
        return Law(self.kernels.law, np.vstack([snapshot, scalars.repeat(snapshot.shape[1], axis=1)]))

    def update(self, weights: np.ndarray, nesterov: bool) -> None:
        """Algorithm 1, lines 10 to 13. The look-ahead is a lead on the mean, so adaptation moves both."""
        self.population.update(weights)
        step = self._lead + self.sizes * self.population.shift.cumsum(axis=1)
        self.feedforward += step
        if nesterov:
            before, self._alpha = self._alpha, (1 + math.sqrt(4 * self._alpha**2 + 1)) / 2
            np.multiply(step, (before - 1) / self._alpha, out=self._lead)

    def along(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What the policy asks for at these states, and the predicates' heights."""
        problem, kernels, length = self.run.problem, self.kernels, states.shape[1]
        kernel = kernels.along_a_trace
        rows = empty(SERIES, len(states) + 1 + len(problem.u) + len(kernels.predicates), length)
        reads, writes = rows[: len(states) + 1], rows[len(states) + 1 :]
        signals = empty(SERIES, len(self._signals), length)
        signals[:, :length] = self._signals
        reads[:-1, :length], reads[-1, :length] = states, problem.times
        table = addresses(reads, signals, self._table[: len(kernels.rows)], writes)
        kernel(table, np.array([*self.scalars.values(), *constants(problem).values()]), 0, length)
        return writes[: len(problem.u), :length], writes[len(problem.u) :, :length]

    def match(self, states: np.ndarray, inputs: np.ndarray) -> None:
        """Set the feedforward so that the policy gives these inputs at these states."""
        for _ in range(2):  # a steering input's guidance depends on the others' feedforward
            gap = inputs - self.along(states)[0]
            self.feedforward += np.where(np.isfinite(gap), gap, 0)

    def adapt(self, rate: float) -> None:
        """Algorithm 2: move the funnels towards the mean's robustness, and leave its inputs as they are."""
        self.roll_mean()
        states = self.mean_states
        inputs, heights = self.along(states)
        self.guide_by(self.funnels.adapted(heights, rate))
        self.match(states, inputs)
