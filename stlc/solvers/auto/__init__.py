"""`auto`: any mission, with no settings."""

from dataclasses import replace

import numpy as np

from stlc.planning.instance import Instance
from stlc.planning.plan import Plan
from stlc.planning.run import Run, Warm
from stlc.solvers.auto.multistart import Multistart
from stlc.solvers.auto.options import Tuning


def solve(run: Run) -> None:
    instance = run.instance
    search, earlier = Multistart(run, run.options.tuning or Tuning()), run.options.warm
    if (
        earlier is None and instance.plant
    ):  # a Python plant is slow to sample, so the model proposes the route
        modelled = solve_aside(
            run, Instance(instance.model, run.problem, instance.forecast, instance.history)
        )
        earlier = modelled and Warm(modelled.states, modelled.inputs)
    if earlier:
        run.offer(earlier.inputs)
        search.resume(_path(run, earlier))
    if not search.incumbents.solved:
        search.first_plan()
        search.improve()
    elif run.options.warm is None:
        search.improve(new_starts=False)
    search.polish()
    if any(run.problem.noise) and not instance.plant:
        from stlc.solvers.auto.tightening import make_room

        make_room(run, search.pool.lead, search.incumbents, solve_aside)


def solve_aside(run: Run, instance: Instance) -> Plan | None:
    """Solve another instance, in half the time that is left."""
    limit = run.options.time_limit and (run.options.time_limit + run.clock.seconds) / 2
    other = Run(instance, replace(run.options, time_limit=limit, warm=None, progress=None), run.clock)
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
