"""The mission's cost in a route's terms: what it charges for time, and how it grows with speed."""

from dataclasses import dataclass

import numpy as np

from stlc.ir.calculus import derivatives
from stlc.ir.expr import ZERO, evaluate, kinds
from stlc.planning.instance import Instance
from stlc.runtime import clause_values


@dataclass(frozen=True)
class Objective:
    arrivals: tuple[float | None, ...]  # by `time_to`: the cost of a step, or None if that is no constant
    power: float  # the running cost's degree in the inputs: 1 for a length or fuel, 2 for an energy
    has_running_cost: bool

    @property
    def is_timed(self) -> bool:
        """Whether it pays to arrive early."""
        return any(weight is None or weight > 0 for weight in self.arrivals)


def objective_of(instance: Instance) -> Objective:
    problem, requirements = instance.problem, instance.model.requirements
    rates = derivatives(problem.cost or ZERO) if requirements.arrivals else {}
    weights: list[float | None] = []
    for rate in map(rates.get, requirements.arrivals):
        if rate and kinds(rate) <= {"param"}:
            weights.append(float(evaluate([rate], problem.bindings)[0]) * problem.dt)
        else:
            weights.append(None)
    return Objective(tuple(weights), _power(instance), bool(requirements.running))


def _power(instance: Instance) -> float:
    """From the running cost at rest, at some input, and at twice that."""
    model, scales = instance.model, instance.scales
    points = np.repeat(scales.trim[None], 4, axis=0)  # node 0 is spare
    points[:, model.input_columns] += np.outer([0, 0, 0.3, 0.6], scales.sizes[model.input_columns])
    running = np.array(model.requirements.running, np.int64)
    items = model.clauses.items(np.tile(running, 3), np.arange(1, 4).repeat(len(running)), keep=False)
    clause_values.evaluate(model.clauses.table(instance.scalars.copy()), items, points)
    rest, some, more = items.values.reshape(3, len(running)).sum(axis=1)
    return float(np.clip(np.log2((more - rest) / (some - rest)), 1, 2)) if more > some > rest else 1.0
