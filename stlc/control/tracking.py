"""Feedback that holds a plan: linear-quadratic tracking, with weights taken from the mission's scales."""

from itertools import islice

import numpy as np

from stlc.control.policy import Policy
from stlc.ir.expr import TIME, dot, variables
from stlc.planning.linear import jacobians, regulator
from stlc.planning.plan import Law, Plan
from stlc.planning.run import Run
from stlc.planning.scales import scales_of

FIRMNESS = 20  # feedback uses an input's whole range at a twentieth of a state's scale


def policy_for(run: Run, plan: Plan, law: Law | None = None) -> Policy:
    """A plan's policy: the method's own law, or else one that tracks the plan."""
    trace = np.nan_to_num(plan.trace)
    return Policy.of(run.problem, law or tracking_law(run, trace), trace)


@np.errstate(all="ignore")
def tracking_law(run: Run, trace: np.ndarray) -> Law:
    """u = the plan's input + gains × the distance from the plan, which moves on between samples."""
    problem, stepper = run.problem, run.confirmer.stepper.copy()  # another solve may have the confirmer
    steps, count, inputs = problem.steps, len(problem.x), len(problem.u)
    x, scales = trace[:count, : steps + 1], scales_of(run).sizes.copy()
    scales[:count] = np.clip(np.ptp(x, axis=1), 0.05 * scales[:count], scales[:count])
    slopes = jacobians(stepper, trace, scales, steps)[:, :count, np.r_[:count, stepper.input_rows]]
    gains = regulator(slopes, (FIRMNESS / scales[:count]) ** 2, scales[stepper.states :] ** -2.0)
    speeds = np.diff(x) / problem.dt * (problem.integrator != "discrete")
    followed = problem.times[:steps], trace[stepper.input_rows, :steps], x[:, :-1], speeds
    table = np.vstack([*followed, gains.reshape(steps, -1).T])
    columns = iter(variables("table", len(table)))
    (then,), planned, places, rates = (list(islice(columns, size)) for size in (1, inputs, count, count))
    elapsed = (TIME - then).at_most(problem.dt)
    errors = [state - (place + rate * elapsed) for state, place, rate in zip(problem.x, places, rates)]
    return Law([u + dot(islice(columns, count), errors) for u in planned], table)
