"""The guided policy as kernels: sixteen samples at a time, and their scores. They serve every instance."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

from stlc.codegen.clock import compiling
from stlc.codegen.emit import SERIES
from stlc.codegen.float32 import normals
from stlc.codegen.native import Kernel, build
from stlc.errors import StlcError
from stlc.ir.expr import ONE, TIME, ZERO, Expr, dot, substitute, var, variables
from stlc.ir.problem import Settings
from stlc.planning.instance import Instance
from stlc.planning.model import Model
from stlc.runtime.rollout import Rollout, scoring
from stlc.solvers.pi2 import guidance
from stlc.solvers.pi2.guidance import DAMPING, TURNING, FunnelLaw, LearnedGuidance, Pushed
from stlc.solvers.pi2.predicates import LOOK, ControlAffine, GuidedFormulas
from stlc.solvers.pi2.scores import Scores
from stlc.solvers.pi2.tubes import Tube, tubes_of

EXPLORING = var("exploring")  # 1 in a sample's lane, and 0 in the mean's
MOST_COMBINED = 24  # inputs; past this the improved law's matrix takes too long to compile, unless asked for

Outputs = Callable[["GuidedRollouts"], Sequence[Expr]]


def rollouts_for(
    instance: Instance, network: LearnedGuidance | None = None, outputs: Outputs | None = None
) -> GuidedRollouts:
    """`outputs` gives what to score each rollout by, in the place of the mission's `Scores`."""
    shaken = tuple(deviation != 0 for deviation in instance.problem.noise)
    substepped = instance.scales.fixed_substeps > 1
    return instance.model.derived(
        GuidedRollouts, instance.problem.settings, network, outputs, shaken, substepped
    )


class GuidedRollouts:
    """The policy reads `rows` of a table, which has a column for each sample, and some `scalars`.

    The rows are the feedforward, the funnels' `bounds`, the nearest `obstacles`, and the tubes' `centres`.
    """

    def __init__(
        self,
        model: Model,
        settings: Settings,
        network: LearnedGuidance | None,
        outputs: Outputs | None,
        shaken: tuple[bool, ...],
        substepped: bool,
    ) -> None:
        self.model, self.network, self._substepped = model, network, substepped
        self.problem = problem = replace(model.problem, settings=settings, noise=tuple(map(float, shaken)))
        law, dynamics = _law_name(settings, len(problem.u), network), ControlAffine(problem)
        # A network has a feature for each predicate, so neither it nor its teacher can do with the nearest.
        self.formulas = GuidedFormulas(dynamics, with_crowds=not (network or outputs))
        is_funnelled = law not in ("linear", "none")
        self.predicates = self.formulas.predicates if is_funnelled else []
        self.crowds = self.formulas.crowds if is_funnelled else {}
        is_routed = self.predicates and not (network or outputs or problem.funnels)
        self.tubes: list[Tube] = tubes_of(model, dynamics) if is_routed else []
        count = len(self.predicates)
        forward = variables("feedforward", len(problem.u))
        self.bounds = [*variables("upper", count), *variables("steepness", count)]
        if network:
            self.bounds = variables("ahead", len(network.ahead) * len(network.predicates))
            self.watched = self._watched(network)
            values = [self.predicates[index].value for index in self.watched]
            self.inputs = [a + b for a, b in zip(network.expressions(problem, values, self.bounds), forward)]
        elif self.predicates:
            self.inputs = self._funnelled(dynamics, forward, improved=law == "improved")
        else:
            self.inputs = guidance.linear(dynamics) if law == "linear" else forward

        self.obstacles = [leaf for crowd in self.crowds for row in crowd.rows for leaf in row]
        self.centres = [leaf for tube in self.tubes for leaf in tube.centre]
        self.rows = [*forward, *self.bounds, *self.obstacles, *self.centres]
        self.scalars = [DAMPING, LOOK, TURNING, *variables("size", len(forward)), *variables("rate", count)]
        self.scalars += [leaf for tube in self.tubes for leaf in (tube.steepness, tube.rate, *tube.units)]
        columns = [*self.rows, *self.scalars]
        self.law = substitute(self.inputs, dict(zip(columns, variables("table", len(columns)))))
        scored = outputs(self) if outputs else model.derived(Scores).outputs
        with compiling():
            self.rollout = self._exploring(substepped)
            self.scoring = scoring(model.system, scored, dict.fromkeys(model.given, 0.0), self.bounds)

    def _funnelled(self, dynamics: ControlAffine, inputs: list[Expr], improved: bool) -> list[Expr]:
        """Each tube pushes on its own, and the mission's predicates together."""
        settings, count = self.problem.settings, len(self.predicates)
        for tube in self.tubes:
            pushed = Pushed(tube.predicate, ZERO, tube.steepness, tube.rate)
            inputs = FunnelLaw(dynamics, improved=False, scaled=True).added_to(inputs, [pushed])
        scaled = settings.regularization is None
        rates = variables("rate", count) if scaled else [ONE] * count
        law = FunnelLaw(dynamics, improved, scaled, augmented=settings.steering == "aug")
        return law.added_to(inputs, [*map(Pushed, self.predicates, self.bounds, self.bounds[count:], rates)])

    def _exploring(self, substepped: bool) -> Rollout:
        """The feedforward is the running sum of the parameters, so each sample carries the sum of its draws.

        The table's further rows are Nesterov's lead on the mean, and the covariance's Cholesky factor.
        """
        count = len(self.problem.u)
        forward, sizes = variables("feedforward", count), variables("size", count)
        leads, factor = variables("lead", count), variables("factor", count * (count + 1) // 2)
        noise = normals(count)
        draws = [dot(factor[i * (i + 1) // 2 :][: i + 1], noise) for i in range(count)]
        carries = {before: before + draw for before, draw in zip(variables("carry", count), draws)}
        explored = {
            mean: mean + EXPLORING * (lead + drawn * size)
            for mean, lead, drawn, size in zip(forward, leads, carries.values(), sizes)
        }
        self.shared = [*self.rows, *leads, *factor]
        return Rollout(
            replace(self.model.system, problem=self.problem),
            substitute(self.inputs, explored),
            shared=self.shared,
            reads=[EXPLORING],
            scalars=self.scalars,
            carries=carries,
            records=draws,
            noisy=True,
            substepped=substepped,
        )

    @cached_property
    def offset(self) -> Rollout:
        """Each lane reads what to add to the feedforward."""
        forward, offsets = (variables(kind, len(self.problem.u)) for kind in ("feedforward", "offset"))
        with compiling():
            return Rollout(
                replace(self.model.system, problem=self.problem),
                substitute(self.inputs, {mean: mean + offset for mean, offset in zip(forward, offsets)}),
                shared=self.shared,
                reads=offsets,
                scalars=self.scalars,
                noisy=True,
                substepped=self._substepped,
            )

    @cached_property
    def along_a_trace(self) -> Kernel:
        """The law's inputs, before their limits, and the predicates' heights, in float64."""
        problem = self.problem
        writes = [*self.inputs, *(predicate.height for predicate in self.predicates)]
        reads = [*problem.x, TIME, *problem.w, *self.rows]
        with compiling():
            return build(SERIES, reads, writes, [*self.scalars, *self.model.given])

    def _watched(self, network: LearnedGuidance) -> list[int]:
        """Where the network's predicates are among the mission's."""
        network.check(self.problem)
        places = {predicate.label: index for index, predicate in enumerate(self.predicates)}
        if missing := [label for label in network.predicates if label not in places]:
            raise StlcError(
                f"the guidance network was trained with `{missing[0]}`, which no task or funnel uses"
            )
        return [places[label] for label in network.predicates]


def _law_name(settings: Settings, inputs: int, network: LearnedGuidance | None) -> str:
    if network:
        return "network"
    if settings.guidance:
        return settings.guidance
    if settings.method == "pi2":
        return "linear"
    return "improved" if inputs <= MOST_COMBINED else "simple"
