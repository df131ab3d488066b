"""Can a spec be met at all? `auto` searches for a trace, and the monitor has the last word on it.

free_signals   a spec as a mission whose inputs are its signals, and a plan for that as a trace
horizons       the samples to try, for a spec that has no horizon
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

from stlc import compiler
from stlc._util.conflicts import minimal_conflict
from stlc.codegen.clock import compile_clock
from stlc.errors import StlcError
from stlc.ir.expr import kinds
from stlc.ir.formula import comparisons
from stlc.ir.problem import Problem, Task
from stlc.ir.system import formulas_in, mentioned
from stlc.monitor.checking import Monitor
from stlc.monitor.results import CheckResult
from stlc.planning.instance import Instance
from stlc.planning.run import Clock, Options, Run
from stlc.solvers.auto.options import Tuning
from stlc.studies.feasibility.free_signals import FreeSignals
from stlc.studies.feasibility.horizons import LONGER, is_open_ended, open_ended, with_horizon

TUNING = Tuning(most_effort=10.0)  # with a time limit, every search that fails would use all of it

Tasks = tuple[Task, ...]


@dataclass(frozen=True)
class Feasibility:
    """`not_found` is a search's answer, and `infeasible` a proof's. At most one list of tasks is filled."""

    status: Literal["satisfiable", "not_found", "infeasible"]
    conflict: tuple[str, ...] = ()  # tasks that were not met together, though the rest were without any one
    reason: str | None = None  # the proof
    unmet: tuple[str, ...] = ()  # as `conflict`, where a longer trace or a better search might meet them
    inconclusive: tuple[str, ...] = ()  # tasks that were not violated, but look past the end of the trace
    horizon: float | None = None  # the longest that was tried, where the spec has none

    def __str__(self) -> str:
        if self.status == "satisfiable":
            return "can be met"
        if self.reason:
            return f"cannot be met: {self.reason}"
        if self.inconclusive:
            return (
                f"found a trace that violates nothing, but is inconclusive for {_listed(self.inconclusive)}: "
                "at the last samples, a window runs past its end"
            )
        if self.horizon and not self.conflict:
            unmet = _listed(self.unmet) or "the limits"
            return f"found no trace within a horizon of {self.horizon:g} that meets {unmet}"
        if len(self.conflict) > 1:
            return f"{_listed(self.conflict)} conflict: found no way to meet them together"
        return f"found no way to meet {_listed(self.conflict) or 'the limits'}"


@dataclass(frozen=True)
class _Finding:
    """Of the searches for one set of tasks."""

    verdict: Literal["satisfied", "inconclusive"] | None = None  # of the best trace; None if all are violated
    inconclusive: tuple[str, ...] = ()
    proof: str | None = None
    horizon: float | None = None


def feasibility(problem: Problem, threads: int) -> Feasibility:
    @cache
    def search(tasks: Tasks) -> _Finding:
        spec = replace(problem, tasks=tasks)
        return _on_own_horizon(spec, threads) if problem.steps else _on_made_up_horizons(spec, threads)

    def consistent(tasks: Tasks) -> bool:
        return search(tasks).verdict is not None

    found = search(problem.tasks)
    if found.verdict == "satisfied":
        return Feasibility("satisfiable")
    if found.verdict == "inconclusive":
        return Feasibility("not_found", inconclusive=found.inconclusive, horizon=found.horizon)

    conflict = minimal_conflict(consistent, problem.tasks) if consistent(()) else ()
    names = tuple(task.name for task in problem.tasks if task in conflict)
    found = search(conflict)
    if found.proof:
        return Feasibility("infeasible", names, found.proof)
    if not problem.steps and _search_is_partial(replace(problem, tasks=conflict)):
        return Feasibility("not_found", unmet=names, horizon=found.horizon)
    return Feasibility("not_found", names, horizon=found.horizon)


def _on_own_horizon(spec: Problem, threads: int) -> _Finding:
    free = FreeSignals(spec)
    run = _solve(free.mission, threads)
    if _verdict(spec, free, run).verdict == "satisfied":
        return _Finding("satisfied")
    return _Finding(proof=run.results.proof)


def _on_made_up_horizons(spec: Problem, threads: int) -> _Finding:
    """A made-up horizon proves nothing about longer traces, so proofs are left out."""
    longest = 0.0
    for free in _formulations(spec):
        longest = max(longest, free.mission.steps * free.mission.dt)
        found = _verdict(spec, free, _solve(free.mission, threads))
        if found.verdict == "satisfied":
            return found
    return replace(found, horizon=longest)


def _formulations(spec: Problem) -> Iterator[FreeSignals]:
    """The missions to try, in order. Only the last may leave obligations open at the end of the trace."""
    yield FreeSignals(with_horizon(spec))
    if _has_memory(spec):
        yield FreeSignals(with_horizon(spec, stretch=LONGER))
    if is_open_ended(spec):
        relaxed, samples = open_ended(spec)
        yield FreeSignals(relaxed, samples)


def _solve(mission: Problem, threads: int) -> Run:
    with compile_clock() as compiling:
        instance = Instance(compiler.compile_model(mission))
        run = compiler.solve(
            instance, Options(threads=threads, first=True, tuning=TUNING, explain=False), Clock(compiling)
        )
    if run.results.interrupted:
        raise KeyboardInterrupt
    return run


def _verdict(spec: Problem, free: FreeSignals, run: Run) -> _Finding:
    """What `check` says of the traces that a run's best plan stands for."""
    if not (spec.tasks or spec.limits):
        return _Finding("satisfied")
    plan = run.results.best
    if plan is None or (spec.dynamics and not plan.confirmed):
        return _Finding()
    unrenamed = tuple(replace(signal, column=None) for signal in spec.signals)
    monitor = Monitor(replace(spec, signals=unrenamed))
    best = _Finding()
    for trace in free.traces(plan.states, plan.inputs):
        try:
            result: CheckResult = monitor.check(trace, time="t")
        except StlcError:  # as for a window that is narrower than the step
            continue
        if result.verdict == "satisfied" and (plan.confirmed or _keeps_margins(spec, result)):
            return _Finding("satisfied")
        if result.verdict == "inconclusive" and plan.confirmed:
            names = tuple(name for name, part in result.parts if part.verdict == "inconclusive")
            best = _Finding("inconclusive", names)
    return best


def _keeps_margins(spec: Problem, result: CheckResult) -> bool:
    return all(result.tasks[task.name].robustness >= task.margin for task in spec.tasks)


def _has_memory(spec: Problem) -> bool:
    """Whether a sample depends on earlier ones, so that a longer trace can reach more than a short one."""
    timeless = {"signal", "param", "time", "rho"}
    return not kinds(*mentioned(replace(spec, cost=None))) <= timeless


def _search_is_partial(spec: Problem) -> bool:
    """Whether a failed search says little: it may lack samples, or miss an exact equality or date."""
    for test in comparisons(*spec.formulas, *formulas_in(spec, "rho")):
        varying = [side.kind for side in (test.left, test.right) if kinds(side) - {"param"}]
        is_plain = varying in ([], ["signal"], ["time"])  # one variable against a number
        if not is_plain and (test.relation == "==" or "time" in kinds(test.value)):
            return True
    return _has_memory(spec)


def _listed(tasks: tuple[str, ...]) -> str:
    names = [f"`{name}`" for name in tasks]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
