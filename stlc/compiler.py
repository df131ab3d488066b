"""The whole pipeline, in order.

frontend.analyse       text -> Problem: parse, resolve names and shapes, lower to expressions and formulas
compile_model          Problem -> Model: its system, its requirements as clauses, and their kernels
planning.Instance      Model + values: params, start, signals, history
solve                  a method offers inputs to its `Run`; the confirmation judges each, and the best is kept
solution.Solution      the run's results, as users see them
"""

import math
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

from stlc.codegen.ahead import expecting
from stlc.errors import Span, StlcError
from stlc.ir.problem import Problem
from stlc.planning.instance import Instance
from stlc.planning.model import Model
from stlc.planning.run import Clock, Options, Run
from stlc.solvers import METHODS, with_method
from stlc.solvers.loops import LOOPS
from stlc.solvers.unbounded import check_bounded

# What one worker was measured to need at each step: for a variable or a node of a formula, for a clause,
# and for an entry of a block's Jacobian.
BYTES_A_VARIABLE, BYTES_A_CLAUSE, BYTES_AN_ENTRY = 1900, 130, 10
MOST_WORKERS = 4


def compile_model(problem: Problem) -> Model:
    needs = {"a `horizon`": problem.steps, "`dynamics`": problem.dynamics, "an `input`": problem.inputs}
    if missing := [name for name, present in needs.items() if not present]:
        advice = "`stlc check` tests a recorded trace against it"
        raise problem.error("not-solvable", f"solving needs {' and '.join(missing)}", Span(), advice)
    return Model(problem)


def choose_method(problem: Problem, method: str | None, guided: bool = False) -> Problem:
    """With `method` in the place of the mission's own. A guidance network implies a PI² method."""
    problem = with_method(problem, method)
    if not guided:
        return problem
    method = "gpi2" if problem.settings.method == "auto" else problem.settings.method
    if METHODS[method] != METHODS["gpi2"]:
        raise StlcError(f"a guidance network guides `pi2`, `gpi2` and `agpi2`, not `{method}`")
    return with_method(problem, method)


def solve(instance: Instance, options: Options, clock: Clock | None = None) -> Run:
    """Run the problem's method. Ctrl-C ends it early, with the best plan so far."""
    problem, plant = instance.problem, instance.plant
    _check_fits(instance, options.threads)
    run = Run(instance, options, clock)
    method = resolve_name(METHODS[problem.settings.method])
    has_spare_core = problem.settings.method == "auto" and options.threads > 1
    loops = LOOPS if has_spare_core else ()
    with np.errstate(all="ignore"), expecting(loops):  # rollouts may diverge, and then they lose
        with run.interruptible():
            if instance.is_random:
                _solve_under_noise(run, method)
            else:
                method(run)
        if options.warm and not run.has_plan:  # a method may have strayed from a plan that passes
            run.offer(options.warm.inputs)
        best = run.results.best or run.offer_rest()
        check_bounded(run)
        if plant and isinstance(plant.error, Exception):
            raise plant.error
        if plant:
            plant.error = None  # after Ctrl-C, the policy still has to sample it
        if instance.is_random and best.finite:
            from stlc.control.reliability import assess

            assess(run)
    return run


def _solve_under_noise(run: Run, method: Callable[[Run], None]) -> None:
    """A method that was asked for a first plan, or given time, does not leave it at an unreliable one."""
    from stlc.control.reliability import Trials
    from stlc.solvers.margins import retry_while_unreliable, try_other_feedback

    trials = Trials(run)
    run.screen = trials.screen
    method(run)
    is_asked = run.options.first or run.options.time_limit is not None
    if run.problem.settings.method != "auto":  # which has made its own room
        if is_asked:
            retry_while_unreliable(run, method, trials)
        try_other_feedback(run, trials)


def _check_fits(instance: Instance, threads: int) -> None:
    problem, requirements = instance.problem, instance.model.requirements
    size, clauses = len(problem.initial) + len(problem.u), len(requirements.clauses)
    entries = size * max(map(len, requirements.blocks))
    each_worker = (
        BYTES_A_VARIABLE * (size + len(requirements.trees))
        + BYTES_A_CLAUSE * clauses
        + BYTES_AN_ENTRY * entries
    )
    needed = min(threads, MOST_WORKERS) * each_worker
    faces = instance.model.clauses.faces
    what = f"{problem.steps:,} steps of {size:,} states and inputs and {faces:,} comparisons"
    if METHODS[problem.settings.method] == METHODS["pi2"] and (rollouts := problem.settings.samples):
        needed += 8 * rollouts * len(problem.u)  # each rollout's float32 inputs, twice
        what += f", with {rollouts:,} samples,"
    if (total := needed * problem.steps / 1e9) > (memory := _memory() / 1e9):
        message = f"solving {what} needs about {total:,.1f} GB of memory, and there is {memory:,.1f} GB"
        advice = "use a longer step or a shorter horizon"
        raise problem.error("too-large", message, problem.horizon_span, advice)


@cache
def _memory() -> float:
    """The bytes that this process may use: the machine's, or fewer in a container or under `ulimit`."""
    if sys.platform == "win32":
        return math.inf  # where an allocation fails at once, and does not end the process
    import resource

    caps = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    caps += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    with suppress(OSError, ValueError):
        caps.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(cap for cap in caps if cap > 0)
