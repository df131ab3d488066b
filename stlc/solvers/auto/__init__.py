"""`auto`: any mission, with no settings. It is a multistart of augmented-Lagrangian iLQR: see docs/method.md.

multistart, stopping    which job to run next, and when to stop
pool, incumbents        the jobs and their threads; the best optima so far
reroutes, routing/      starts from the discrete planner, which following/ fits to the dynamics
restarts, sampling/     starts from guided path-integral sampling
ilqr/, local_search     refinement to a local optimum, and moves from one to the next
settings/, noise/       inputs with a few settings; room for noise and uncertain params
proof, options          why no plan exists; the numbers that steer all this
"""

import math
from functools import partial

import numpy as np

from stlc.planning.instance import Instance
from stlc.planning.plan import Plan
from stlc.planning.run import Run, Warm
from stlc.solvers.auto.multistart import Multistart
from stlc.solvers.auto.options import Tuning
from stlc.solvers.auto.settings.search import search_settings

LEAST_TO_EXPLAIN = 1.0  # seconds of a time limit: a shorter one is all spent on the search
BEFORE_EXPLAINING = 0.4  # the share of a time limit


def solve(run: Run) -> None:
    search = Multistart(run, run.options.tuning or Tuning())
    if run.instance.is_random:
        from stlc.solvers.auto.noise.tightening import solve_with_room

        solve_with_room(run, search, partial(_plan, run, search), solve_aside)
    else:
        _plan(run, search)


def _plan(run: Run, search: Multistart) -> None:
    instance, earlier = run.instance, run.options.warm
    if earlier is None and instance.plant:
        # A Python plant is slow to sample, so the model proposes the route.
        modelled = solve_aside(
            run, Instance(instance.model, run.problem, instance.forecast, instance.history)
        )
        earlier = Warm(modelled.states, modelled.inputs) if modelled else None
    if earlier:
        run.offer(earlier.inputs)
    if search_settings(run, search.pool.lead.tuning, solve):
        if run.results.proof:
            _explain(run, search)
        return
    if run.has_plan and (best := run.results.best):
        earlier = Warm(best.states, best.inputs)
    if earlier:
        search.resume(_path(run, earlier))
    if not search.incumbents.solved:
        search.first_plan()
        _improve_or_explain(run, search)
    elif run.options.warm is None:
        search.improve(new_starts=False)
    search.polish()


def _improve_or_explain(run: Run, search: Multistart) -> None:
    """With a time limit and still no plan, the search makes a pause for the diagnosis, and then goes on."""
    limit = run.options.time_limit
    if not run.options.explain or (limit is not None and limit < LEAST_TO_EXPLAIN):
        search.improve()
        return
    before, run.give_up_at = run.give_up_at, math.inf if limit is None else BEFORE_EXPLAINING * limit
    search.improve()
    run.give_up_at = before
    if run.has_plan or run.results.proof:
        return
    _explain(run, search)
    if limit is not None or run.has_plan:
        search.improve()
    if run.has_plan:
        run.results.reasons.clear()


def _explain(run: Run, search: Multistart) -> None:
    from stlc.solvers.auto.conflict import conflicts

    if run.options.explain and not run.over:
        run.report("looking for a conflict")
        run.results.reasons += conflicts(run, search.pool.lead.tuning, solve)


def solve_aside(run: Run, instance: Instance, seed_offset: int = 0) -> Plan | None:
    """Solve another instance, in half the time that is left."""
    other = run.aside(instance, seed_offset)
    solve(other)
    run.results.rollouts += other.results.rollouts
    best = other.results.best
    return best if best and best.finite else None


def _path(run: Run, earlier: Warm) -> np.ndarray:
    """What is known, and from there on an earlier plan."""
    instance = run.instance
    trace = instance.known.copy()
    trace[: earlier.states.shape[1], instance.start + 1 :] = earlier.states[instance.start + 1 :].T
    trace[instance.model.input_columns, instance.start :] = earlier.inputs[instance.start :].T
    instance.model.system.remember(trace, instance.problem)
    return instance.path_of(np.nan_to_num(trace))
