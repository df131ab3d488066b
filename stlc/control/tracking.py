"""Feedback that holds a plan: linear-quadratic tracking, with weights taken from the mission's scales."""

from itertools import islice

import numpy as np

from stlc.control.policy import Policy
from stlc.ir.expr import TIME, dot, variables
from stlc.planning.instance import Instance
from stlc.planning.plan import Law, Plan
from stlc.planning.run import Run
from stlc.runtime import lqr

FIRMNESS = 20  # feedback uses an input's whole range at a twentieth of a state's scale


def policy_for(run: Run, plan: Plan, law: Law | None = None) -> Policy:
    """A plan's policy: the method's own law, or else one that tracks the plan."""
    trace = np.nan_to_num(plan.trace)
    return Policy.of(run.problem, law or tracking_law(run.instance, trace), trace)


@np.errstate(all="ignore")
def tracking_law(instance: Instance, trace: np.ndarray) -> Law:
    """u = the plan's input + gains × the distance from the plan, which moves on between samples."""
    problem, model, integrator = instance.problem, instance.model, instance.integrator()
    steps, count, inputs, stepper = problem.steps, len(problem.x), len(problem.u), integrator.stepper
    x, sizes = trace[:count], instance.scales.sizes.copy()
    sizes[:count] = np.clip(np.ptp(x, axis=1), 0.05 * sizes[:count], sizes[:count])
    path, quadratic = instance.path_of(trace), lqr.Quadratic.zeros(stepper)
    integrator.linearise(path, sizes, quadratic.jacobians, (0, steps), integrator.blocks)
    weights = np.zeros(len(sizes))
    weights[:count] = (FIRMNESS / sizes[:count]) ** 2
    weights[model.input_columns] = sizes[model.input_columns] ** -2.0
    lqr.add_to_diagonal(stepper, quadratic, weights)
    lqr.factorise(stepper, quadratic, (weights == 0) * 1.0, integrator.blocks, (0, steps))
    gains = lqr.state_gains(stepper, quadratic.gains[:steps])[:, model.input_columns, :count]
    speeds = np.diff(x) / problem.dt * (problem.integrator != "discrete")
    followed = problem.times[:steps], trace[model.input_columns, :steps], x[:, :-1], speeds
    table = np.vstack([*followed, gains.reshape(steps, -1).T])
    columns = iter(variables("table", len(table)))
    (then,), planned, places, rates = (list(islice(columns, size)) for size in (1, inputs, count, count))
    elapsed = (TIME - then).at_most(problem.dt)
    errors = [state - (place + rate * elapsed) for state, place, rate in zip(problem.x, places, rates)]
    return Law([u + dot(islice(columns, count), errors) for u in planned], table)
