"""Feedback that holds a plan: time-varying linear-quadratic tracking (Anderson and Moore, 1990).

    u = planned u - K[k] (z - planned z)

z is the states, with the earlier inputs and states that a delay or a rate limit reads. K minimises the sum
of squared errors and corrections, each over its largest welcome size (Bryson's rule). Between samples, the
planned states move on in straight lines.

Hardware is late and imprecise. So K is designed as if each correction were multiplied by noise, which keeps
it from cancelling more than a share of any error within one step, whatever the units and the weights.
"""

from dataclasses import dataclass

import numpy as np

from stlc.codegen.native import addresses
from stlc.control.assembly import assemble
from stlc.control.policy import Policy
from stlc.ir.agents import Partition
from stlc.ir.expr import TIME, Expr, dot, kinds, var, walk
from stlc.ir.semantics import prev
from stlc.planning.instance import Instance
from stlc.planning.model import Model
from stlc.planning.plan import Law, Plan
from stlc.runtime import lqr
from stlc.runtime.stepping import SIZE, STATES, Stepper

PROBED_STEPS = 16  # at which the dynamics are tested for unstable modes
LEAST_TRAVEL = 0.05  # of a state's size: its scale, where the plan moves it less
PUSH = 10.0  # input sizes by which an input is pushed, to see how far a rate limit lets it go
TIGHT_RATE = 0.9  # of an input's size: a rate limit that allows more in one step is no matter


@dataclass(frozen=True)
class Firmness:
    """How hard feedback holds a plan. The default bears a step of delay, and inputs that are 20 % off."""

    stiffness: float = 20.0  # it uses an input's whole range at a twentieth of a state's scale
    doubt: float = 2.0  # the variance of that noise. One step corrects at most 1 / (1 + doubt) of an error.


def policy_for(instance: Instance, plan: Plan, law: Law | None = None) -> Policy:
    """A plan's policy: the method's own law, or else one that tracks the plan."""
    trace = np.nan_to_num(plan.trace)
    return assemble(instance, law or tracking_law(instance, trace), trace)


@np.errstate(all="ignore")  # a failed attempt may have diverged
def tracking_law(instance: Instance, trace: np.ndarray, firmness: Firmness = Firmness()) -> Law:
    """Its expressions are the same for every plan of a model."""
    problem = instance.problem
    form = instance.model.derived(_Form, instance.plant is not None)
    states = trace[: len(problem.x)]
    speeds = np.diff(states, append=states[:, -1:]) / problem.dt * (problem.integrator != "discrete")
    gains = _gains(instance, form, trace, firmness)
    rows = [problem.times, trace[instance.model.input_columns], trace[form.fed_back], speeds, gains]
    return Law(form.inputs, np.vstack(rows))


@dataclass(frozen=True)
class _RateLimit:
    """The columns of an input, and of the memory that a limit compares it with."""

    input: int
    memory: int


class _Form:
    """The law's expressions. An input has gains only on what the dynamics couple it to, as within one agent.

    The table's rows are the time, the planned inputs, the planned `fed_back` variables, the states' speeds,
    and a gain for each of `pairs`.
    """

    def __init__(self, model: Model, is_one_block: bool) -> None:
        system, problem, columns = model.system, model.problem, model.columns
        limited = set(walk(system.saturated))
        self.rate_limits = [
            _RateLimit(columns[value], columns[memory])
            for value, memory in system.memories.items()
            if value.kind == "input" and memory in limited
        ]
        readings = _fed_back(model, [system.x[each.memory] for each in self.rate_limits])
        self.fed_back = [columns[state] for state in readings]
        self.only_limited = [columns[state] for state in readings.keys() - _fed_back(model, []).keys()]

        variables = [*readings, *problem.u]
        coupled = Partition([variables] if is_one_block else [[each] for each in variables])
        for state, following in zip(system.x, [*system.dynamics, *system.remembered]):
            if state in readings:
                coupled.join([state, *walk([following])])

        rows = (var("table", row) for row in range(2**62))
        sample_time = next(rows)
        planned_inputs = [next(rows) for _ in problem.u]
        planned = {state: next(rows) for state in readings}
        elapsed = (TIME - sample_time).at_most(problem.dt)
        for state in problem.x:
            planned[state] += next(rows) * elapsed
        self.pairs: list[tuple[int, int]] = []  # the columns of an input and of a variable that it reads
        self.inputs: list[Expr] = []
        for own, feedforward in zip(problem.u, planned_inputs):
            read = sorted(
                (each for each in coupled.sets_of([own])[0] if each in readings), key=columns.__getitem__
            )
            self.pairs += [(columns[own], columns[state]) for state in read]
            gains = [next(rows) for _ in read]
            self.inputs.append(feedforward + dot(gains, [readings[state] - planned[state] for state in read]))


def _fed_back(model: Model, also: list[Expr]) -> dict[Expr, Expr]:
    """The states, and the memories that the dynamics read, each as a law reads it."""
    system = model.system
    needed = {*walk(system.dynamics), *also}
    for memory, following in reversed(list(zip(system.memories.values(), system.remembered))):
        if memory in needed:
            needed.update(walk([following]))
    readings = {state: state for state in model.problem.x}
    for value, memory in system.memories.items():
        if memory in needed and kinds(value) & {"state", "input"}:
            readings[memory] = prev(value)
    return readings


def _gains(instance: Instance, form: _Form, trace: np.ndarray, firmness: Firmness) -> np.ndarray:
    """A row for each of the form's pairs, and a column for each sample."""
    model, steps, count = instance.model, instance.problem.steps, len(instance.problem.x)
    integrator = instance.integrator()
    stepper, blocks = integrator.stepper, integrator.blocks
    sizes = instance.scales.sizes.copy()
    sizes[:count] = np.clip(np.ptp(trace[:count], axis=1), LEAST_TRAVEL * sizes[:count], sizes[:count])
    quadratic = lqr.Quadratic.zeros(stepper)
    integrator.linearise(instance.path_of(trace), sizes, quadratic.jacobians, (0, steps), blocks)

    weights = np.zeros(len(sizes))
    weights[:count] = (firmness.stiffness / sizes[:count]) ** 2
    weights[model.input_columns] = sizes[model.input_columns] ** -2.0
    lqr.add_to_diagonal(stepper, quadratic, weights)
    places = _places(stepper)
    for limit, allowance in zip(form.rate_limits, _allowances(instance, form, trace)):
        if 0 < allowance < TIGHT_RATE * sizes[limit.input]:
            pair = [limit.input, limit.memory]
            squared_change = np.array([[1, -1], [-1, 1]]) / allowance**2
            quadratic.hessians[1:steps, np.array(pair)[:, None], places[pair]] += squared_change
    damping = (weights == 0).astype(float)  # for the variables that are free and have no weight
    doubts = _doubts(stepper, quadratic.jacobians, firmness.doubt)
    doubts[form.only_limited] = 0  # a rate limit reads the input as it was commanded
    lqr.factorise(stepper, quadratic, damping, blocks, (0, steps), doubts)

    gains = _on_states(stepper, quadratic.gains[:steps])
    inputs, variables = np.array(form.pairs, int).reshape(-1, 2).T
    rows = gains[:, inputs, places[variables]].T
    return np.hstack([rows, rows[:, -1:]])


def _doubts(stepper: Stepper, jacobians: np.ndarray, doubt: float) -> np.ndarray:
    """By column: the noise's standard deviation. An unstable block bears less, or no gain could hold it."""
    count = stepper.blocks[:, STATES].max()
    is_state = np.arange(count) < stepper.blocks[:, [STATES]]
    nodes = stepper.first[1:][:: max(len(stepper.first) // PROBED_STEPS, 1)]
    transitions = jacobians[nodes][:, stepper.members[:, :count], :count]
    modes = np.linalg.eigvals(transitions * is_state[:, :, None] * is_state[:, None, :])
    growth = np.maximum(np.abs(modes), 1).prod(axis=2).max(axis=0)
    uncorrected = doubt / (1 + doubt) / growth**2
    doubts = np.zeros(len(stepper.continuous))
    blocks, places = is_state.nonzero()
    doubts[stepper.members[blocks, places]] = np.sqrt(uncorrected / (1 - uncorrected))[blocks]
    return doubts


def _allowances(instance: Instance, form: _Form, trace: np.ndarray) -> np.ndarray:
    """How far each rate limit lets its input move in one step, as the saturation shows along the plan."""
    if not form.rate_limits:
        return np.zeros(0)
    model, inputs = instance.model, [each.input for each in form.rate_limits]
    reached = []
    for way in (-1, 1):
        pushed = trace.copy()
        pushed[inputs] += way * PUSH * instance.scales.sizes[inputs, None]
        model.saturation(addresses(pushed), instance.scalars, 0, pushed.shape[1])
        reached.append(pushed[inputs, 1:])
    return np.median(reached[1] - reached[0], axis=1) / 2


def _places(stepper: Stepper) -> np.ndarray:
    """Each column's place within its block."""
    blocks, places = (np.arange(stepper.members.shape[1]) < stepper.blocks[:, [SIZE]]).nonzero()
    found = np.zeros(len(stepper.continuous), int)
    found[stepper.members[blocks, places]] = places
    return found


def _on_states(stepper: Stepper, gains: np.ndarray) -> np.ndarray:
    """The Riccati pass gives an input gains on the inputs before it too. Substituting those removes them."""
    gains = np.nan_to_num(gains, posinf=0, neginf=0)
    first_inputs, sizes = stepper.blocks[:, STATES], stepper.blocks[:, SIZE]
    for number in range((sizes - first_inputs).max()):
        blocks = np.flatnonzero(first_inputs + number < sizes)
        own = stepper.members[blocks, first_inputs[blocks] + number]
        for earlier in range(number):
            places = first_inputs[blocks] + earlier
            on_states = np.arange(gains.shape[2]) < first_inputs[blocks, None]
            gains[:, own] += (
                gains[:, own, places, None] * gains[:, stepper.members[blocks, places]] * on_states
            )
    return gains
