"""What each run of a simulation draws before it starts: its start, and its uncertain params.

A batch's kernels share their params among its runs. So a param that is drawn becomes one more state, which
never moves and which the policy does not see.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stlc.errors import StlcError
from stlc.ir.expr import ZERO, Expr, evaluate, substitute, var, variables, walk
from stlc.ir.problem import Problem, Variable, named
from stlc.ir.rewriting import Rewriter
from stlc.planning.instance import Instance
from stlc.planning.model import Model

Ranges = Mapping[str, tuple[Any, Any]]  # the lowest and highest start of some states, or value of some params


@dataclass(frozen=True, eq=False)
class Draws:
    """Uniform and independent, and a function of the seed and the run's number alone."""

    problem: Problem
    slots: tuple[int, ...]  # of the params that are drawn
    box: np.ndarray  # the lowest and highest offset of each state, and then of each of those params
    starts: dict[int, Expr]  # of the states whose start follows from them

    @classmethod
    def of(cls, instance: Instance, ranges: Ranges) -> Draws:
        """`ranges` come on top of the mission's own."""
        problem = instance.problem
        params, states = ({each.name: each for each in kind} for kind in (problem.params, problem.states))
        if unknown := [name for name in ranges if name not in params and name not in states]:
            known = f"the states are {', '.join(states)}" + f", and the params {', '.join(params)}" * bool(
                params
            )
            raise StlcError(f"a range is given for `{unknown[0]}`, but {known}")
        ends = {} if instance.plant else dict(problem.ranges)  # a Python plant reads no params
        for name in ranges.keys() & params.keys():
            ends |= enumerate(map(tuple, ends_of(params[name], ranges[name]).T), params[name].offset)
        slots = tuple(sorted(ends))
        of_params = np.reshape([ends[slot] for slot in slots], (-1, 2)).T - np.take(
            problem.param_values, slots
        )
        of_states = start_offsets(problem, {name: ranges[name] for name in ranges if name in states})

        starts = {}
        if slots and not instance.start:
            given = {
                slot
                for name in ranges
                if name in states
                for slot in range(len(problem.x))[states[name].slots]
            }
            lifted = substitute(problem.start, _as_states(problem, slots, tuple(problem.derived.items())))
            starts = {slot: start for slot, start in enumerate(lifted) if slot not in given}
        return cls(problem, slots, np.hstack([of_states, of_params]), starts)

    def offsets(self, seed: int, first_run: int, runs: int) -> np.ndarray:
        """From the start of `lifted`'s instance, with a row for each run."""
        problem, (low, high) = self.problem, self.box
        bits = np.random.PCG64(seed)
        bits.advance(first_run * len(low))  # a number takes one draw
        offsets = np.random.Generator(bits).uniform(low, high, (runs, len(low)))
        if self.starts:
            drawn = offsets[:, len(problem.x) :] + np.take(problem.param_values, self.slots)
            values = problem.bindings | dict(zip(variables("state", len(low))[len(problem.x) :], drawn.T))
            for slot, start in zip(self.starts, evaluate(self.starts.values(), values)):
                offsets[:, slot] = start - problem.initial[slot]
        return offsets

    def params(self, seed: int, runs: int) -> dict[str, np.ndarray]:
        """Each param that is drawn, with its runs first."""
        problem = self.problem
        found: dict[str, np.ndarray] = {}
        drawn = (
            dict(zip(self.slots, self.offsets(seed, 0, runs)[:, len(problem.x) :].T)) if self.slots else {}
        )
        for param in problem.params:
            own = range(param.offset, param.offset + param.size)
            if not drawn.keys().isdisjoint(own):
                rows = [problem.param_values[slot] + drawn.get(slot, np.zeros(runs)) for slot in own]
                found |= named((replace(param, offset=0),), np.transpose(rows))
        return found

    def of_run(self, instance: Instance, seed: int, run: int) -> Instance:
        """With one run's start and params, for a loop that is closed in Python."""
        if not self.box.any():
            return instance
        problem, (offsets,) = self.problem, self.offsets(seed, run, 1)
        values = np.array(problem.param_values)
        values[list(self.slots)] += offsets[len(problem.x) :]
        for slot, definition in problem.derived.items():
            values[slot] = evaluate([definition], dict(zip(problem.bindings, values)))[0]
        start = (offsets[: len(problem.x)] + problem.initial).tolist()
        drawn = replace(problem, param_values=tuple(values.tolist()), initial=tuple(start))
        return Instance(instance.model, drawn, instance.forecast, instance.history)

    def lifted(self, instance: Instance) -> Instance:
        """With a further state for each param that is drawn."""
        if not self.slots:
            return instance
        problem, nominal = self.problem, np.take(self.problem.param_values, self.slots)
        model = instance.model.derived(_lifted_model, self.slots, tuple(problem.derived.items()))
        values = replace(
            model.problem,
            param_values=problem.param_values,
            initial=(*problem.initial, *nominal.tolist()),
            noise=(*(problem.noise or [0.0] * len(problem.x)), *[0.0] * len(nominal)),
            margin=problem.margin,
        )
        history = instance.history
        if history:
            history = np.hstack([history[0], np.tile(nominal, (len(history[0]), 1))]), history[1]
        return Instance(model, values, instance.forecast, history)


def start_offsets(problem: Problem, ranges: Ranges) -> np.ndarray:
    """The lowest and highest start of each state, as offsets from the mission's."""
    states = {state.name: state for state in problem.states}
    ends = np.array([problem.initial] * 2)
    for name, given in ranges.items():
        if name not in states:
            raise StlcError(f"a range is given for `{name}`, but the states are {', '.join(states)}")
        ends[:, states[name].slots] = ends_of(states[name], given)
    return ends - problem.initial


def ends_of(variable: Variable, given: Any) -> np.ndarray:
    """A range as two flat rows."""
    name, shape = variable.name, variable.shape
    if not np.iterable(given) or len(tuple(given)) != 2:
        raise StlcError(f"the range of `{name}` must be a pair: its lowest and its highest value")
    if any(np.shape(end) not in ((), shape) for end in given):
        raise StlcError(f"each end of the range of `{name}` must have its shape, {shape}")
    ends = np.array([np.broadcast_to(end, shape).ravel() for end in given], float)
    if not (np.isfinite(ends).all() and (ends[0] <= ends[1]).all()):
        raise StlcError(f"the ends of the range of `{name}` must be finite, and low before high")
    return ends


def _as_states(problem: Problem, slots: tuple[int, ...], derived: tuple[tuple[int, Expr], ...]) -> dict:
    """What stands for each param that is drawn, and for each that is defined from those."""
    standing = {var("param", slot): var("state", place) for place, slot in enumerate(slots, len(problem.x))}
    for slot, definition in derived:
        if slot not in slots and not standing.keys().isdisjoint(walk([definition])):
            standing[var("param", slot)] = substitute([definition], standing)[0]
    return standing


def _lifted_model(model: Model, slots: tuple[int, ...], derived: tuple[tuple[int, Expr], ...]) -> Model:
    standing = _as_states(model.problem, slots, derived)
    problem = Rewriter(standing.get).problem(model.problem)
    states = [standing[var("param", slot)] for slot in slots]
    still = states if problem.integrator == "discrete" else [ZERO] * len(slots)
    return Model(
        replace(
            problem,
            states=(*problem.states, Variable("(drawn)", (len(slots),), len(problem.x))),
            initial=(*problem.initial, *[0.0] * len(slots)),
            dynamics=(*problem.dynamics, *still),
            plant=problem.plant and (*problem.plant, *still),
        )
    )
