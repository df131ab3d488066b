"""`auto`: any mission, with no settings.

1. `solvers.scales` sizes the mission, and `guides` derives the laws that guide the search.
2. `search` finds routes through the logic by path-integral learning, some near an `itinerary`.
3. `refine` takes a route to its local optimum, with its witnesses fixed.
4. `moves` tries other witnesses.
5. `clearance` makes room for noise.

`campaign` shares the effort between stages 2 to 4: `tactics` draws the jobs, `crew` runs them, and
`findings` offers each better plan for confirmation.
"""

import numpy as np

from stlc.ir.problem import Problem
from stlc.planning.plan import Plan
from stlc.planning.run import Run
from stlc.solvers.auto.campaign import Campaign


def solve(run: Run) -> None:
    campaign = Campaign(run)
    if run.warm is not None and run.warm_states is not None:
        campaign.resume(_path(run, run.warm_states, run.warm))
    elif run.plant and (modelled := _aside(run, run.problem, run.store.setdefault("model", {}))):
        # A Python plant is slow to sample, so the model proposes the route.
        campaign.resume(_path(run, modelled.states, modelled.inputs))
    if not campaign.found.optima:
        campaign.first_plan()
        campaign.improve()
    elif run.plant and run.warm is None:
        campaign.improve(new_routes=False)
    campaign.polish()
    if any(run.problem.noise) and not run.plant:
        from stlc.solvers.auto.clearance import make_room

        make_room(run, campaign.crew.lead, campaign.found, lambda problem: _aside(run, problem, {}))


def _aside(run: Run, problem: Problem, store: dict) -> Plan | None:
    """Solve a variant of the run's problem, with no Python plant, in half the time that is left."""
    limit = run.time_limit and (run.time_limit - run.seconds) / 2
    given = run.seed, run.threads, limit, run.first, run.signals
    other = Run(problem, *given, history=run.history, store=store)
    solve(other)
    run.rollouts += other.rollouts
    run.compile_seconds += other.compile_seconds
    return other.best if other.best and other.best.finite else None


def _path(run: Run, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """What is known, and from there on another plan."""
    trace, stepper, end = run.known.copy(), run.confirmer.stepper, run.problem.steps + 1
    trace[stepper.input_rows, run.start : end] = inputs[run.start :].T
    trace[: stepper.states] = np.nan_to_num(run.confirm(inputs).trace[: stepper.states])
    trace[: states.shape[1], run.start + 1 : end] = states[run.start + 1 :].T
    return trace
