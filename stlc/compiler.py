"""The whole pipeline: text, a checked problem, kernels, a method, a confirmed solution.

frontend.compile_problem   text -> Problem: parse, resolve names and shapes, lower to the IR
ir.system, ir.semantics    dynamics -> one discrete step; formulas -> expressions with window scans
kernels                    expressions -> machine code, made when a method first asks for it
solvers.METHODS            a method offers inputs to its `Run`
solvers.confirm            the float64 pass judges each offer, and the run keeps the best
"""

import math
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
from numba.core import event

from stlc.errors import Span, StlcError
from stlc.ir.formula import Temporal, subformulas
from stlc.ir.problem import Problem
from stlc.ir.system import mentioned
from stlc.planning.run import Run
from stlc.runtime.stepping import FINER
from stlc.solvers import METHODS, with_method

# What one worker was measured to need for each variable, comparison and window at a sample, and each step.
BYTES_A_VALUE, BYTES_A_SLOPE, MOST_WORKERS = 100, 20, 4


def solve(problem: Problem, *, method: str | None = None, **options: Any) -> Run:
    """Run `method`, or else the problem's own. Ctrl-C ends it early, with the best plan so far."""
    problem = with_method(problem, method)
    if options.get("guide"):
        problem = _guided(problem)
    method = problem.settings.method
    _check_solvable(problem)
    _check_fits(problem, options.get("threads", 1))
    run = Run(problem, **options)
    with _timing_numba(run), np.errstate(all="ignore"):  # rollouts may diverge, and then they lose
        with run.interruptible():
            run.compiled(method, lambda: resolve_name(METHODS[method]))(run)
        best = run.best or run.offer_rest()
        if any(problem.noise) and best.finite and not run.plant and not run.interrupted:
            from stlc.control.reliability import success

            with run.interruptible():
                run.statistics.setdefault("success_rate", success(run, best, run.law).success_rate)
    if run.plant and isinstance(run.plant.error, Exception):
        raise run.plant.error
    if run.plant:
        run.plant.error = None  # after Ctrl-C, the policy still has to sample it
    return run


def _guided(problem: Problem) -> Problem:
    method = "gpi2" if problem.settings.method == "auto" else problem.settings.method
    if METHODS[method] != METHODS["gpi2"]:
        raise StlcError(f"a guidance network guides `pi2`, `gpi2` and `agpi2`, not `{method}`")
    return with_method(problem, method)


def _check_solvable(problem: Problem) -> None:
    needs = {"a `horizon`": problem.steps, "`dynamics`": problem.dynamics, "an `input`": problem.inputs}
    if missing := [name for name, present in needs.items() if not present]:
        advice = "`stlc check` tests a recorded trace against it"
        raise problem.error("not-solvable", f"solving needs {' and '.join(missing)}", Span(), advice)


def _check_fits(problem: Problem, threads: int) -> None:
    size, tests = len(problem.initial) + len(problem.u), len(mentioned(problem))
    formulas = subformulas(*(task.formula for task in problem.tasks))
    rows = size + tests + sum(isinstance(formula, Temporal) for formula in formulas)
    samples = 2 + FINER * (problem.integrator != "discrete")
    needed = min(threads, MOST_WORKERS) * (BYTES_A_VALUE * rows * samples + BYTES_A_SLOPE * size**2)
    what = f"{problem.steps:,} steps of {size:,} states and inputs and {tests - 1:,} comparisons"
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


@contextmanager
def _timing_numba(run: Run) -> Iterator[None]:
    """numba compiles a function at its first call. Count that as compilation too."""
    thread, stacks = threading.current_thread(), []

    class Listener(event.Listener):
        def on_start(self, _: Any) -> None:
            if threading.current_thread() is thread:
                stacks.append(ExitStack())
                stacks[-1].enter_context(run.compiling())

        def on_end(self, _: Any) -> None:
            if threading.current_thread() is thread:
                stacks.pop().close()

    with event.install_listener("numba:compiler_lock", Listener()):
        yield
