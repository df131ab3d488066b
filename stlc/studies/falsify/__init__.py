"""Falsification: a search of the inputs and uncertain params for a run that keeps the limits and violates a task.

A mission's own dynamics are searched by `auto`, on the negated task. A simulator that can only be run is searched by:

stimuli     the inputs and params that may be tried
targets     how near a run comes to violating each part of the tasks
surrogate   a model of the system, learned from its traces
search      which stimulus to simulate next
result      what was found, and its files
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from stlc import compiler
from stlc.errors import Span, StlcError
from stlc.ir.forecast import Forecast
from stlc.ir.formula import Not
from stlc.ir.problem import Problem, Settings, Task, named
from stlc.monitor.checking import Monitor
from stlc.planning.instance import Instance
from stlc.planning.plan import Plan
from stlc.planning.run import Options, Run
from stlc.solvers.auto.options import Tuning
from stlc.studies.falsify.result import Falsification
from stlc.studies.falsify.search import Search
from stlc.studies.falsify.stimuli import Stimuli
from stlc.traces.reading import Trace, read_trace

ROUNDS = 3  # of `auto` on the inputs, each followed by a search that also moves the params
EFFORT = 6.0  # of `auto`, shared among the tasks and rounds

Columns = dict[str, np.ndarray]
Simulate = Callable[[Columns, dict[str, Any]], Any]
Rebind = Callable[[dict[str, Any]], Problem]  # the spec, with these values of its uncertain params


class _Findings:
    """Counts the simulations, and keeps the first counterexample or else the nearest miss."""

    def __init__(self, problem: Problem, rebind: Rebind) -> None:
        if not problem.tasks:
            raise StlcError(f"{problem.source.path}: there is no `task` to falsify")
        self.problem, self.rebind = problem, rebind
        self.simulations = 0
        self.best: Falsification | None = None

    @property
    def is_falsified(self) -> bool:
        return self.best is not None and self.best.status == "falsified"

    def params(self, values: np.ndarray) -> dict[str, Any]:
        """By name, from the values of the uncertain slots."""
        problem, flat = self.problem, np.array(self.problem.param_values)
        flat[sorted(problem.ranges)] = values
        uncertain = tuple(param for param in problem.params if param.offset in problem.ranges)
        found = named(uncertain, flat[None])
        return {name: value[0] if value.ndim > 1 else float(value[0]) for name, value in found.items()}

    def judge(self, inputs: np.ndarray, params: dict[str, Any], trace: Columns, is_sound: bool = True) -> None:
        """The monitor has the last word. A run that is not `is_sound` cannot be a counterexample."""
        problem = self.rebind(params)
        check = replace(Monitor(problem).check(trace), path="the run")
        is_allowed = check.limits is None or check.limits.verdict == "satisfied"
        is_violated = any(task.verdict == "violated" for task in check.tasks.values())
        status = "falsified" if is_sound and is_allowed and is_violated else "not_found"
        found = Falsification(status, 0, named(problem.inputs, inputs), params, trace, check, problem)
        self.best = min(self.best or found, found, key=_rank)

    def result(self, search: Callable[[], None]) -> Falsification:
        """Ctrl-C ends the search with the nearest miss so far."""
        interrupted = False
        try:
            with np.errstate(all="ignore"):
                search()
        except KeyboardInterrupt:
            if self.best is None:
                raise
            interrupted = True
        assert self.best
        return replace(self.best, simulations=self.simulations, interrupted=interrupted)


def _rank(found: Falsification) -> tuple[bool, bool, float]:
    breaks_limits = found.check.limits is not None and found.check.limits.verdict != "satisfied"
    return found.status != "falsified", breaks_limits, np.nan_to_num(found.robustness, nan=np.inf)


def falsify_simulator(problem: Problem, rebind: Rebind, simulate: Simulate, budget: int, seed: int) -> Falsification:
    if not problem.steps or not (problem.inputs or problem.ranges):
        needed = "an `input` or an uncertain param" if problem.steps else "a `horizon`"
        raise problem.error("not-solvable", f"falsifying needs {needed}", Span())
    findings, search = _Findings(problem, rebind), Search(problem, seed)

    def explore() -> None:
        while findings.simulations < budget and not findings.is_falsified:
            stimulus = search.propose()
            inputs = search.space.inputs(stimulus.levels[0])
            params = findings.params(search.space.param_values(stimulus.params[0]))
            given = named(problem.inputs, inputs.copy()), {name: value + 0.0 for name, value in params.items()}
            columns = _with_inputs(problem, simulate(*given), inputs)
            findings.simulations += 1
            if _is_notable(search, stimulus, columns):
                findings.judge(inputs, params, columns)

    return findings.result(explore)


def _is_notable(search: Search, stimulus: Stimuli, columns: Columns) -> bool:
    """Record a run. Returns whether it may be a counterexample, or is the nearest miss of some target."""
    scores = search.record(stimulus, _read(search, columns))
    return bool((scores <= np.maximum(search.scores.min(axis=0), 0)).any())


def _read(search: Search, columns: Columns) -> Trace:
    """Signals that no task reads still tell the surrogate of the system's state."""
    problem = search.space.problem
    if search.trials:
        return read_trace(problem, columns, search.trials[0].trace.rows)
    with suppress(StlcError):
        return read_trace(problem, columns, [*problem.x, *problem.w, *problem.u])
    return read_trace(problem, columns, search.targets.reads)


def _with_inputs(problem: Problem, trace: Any, inputs: np.ndarray) -> Columns:
    """A copy of what `simulate` returned, with the inputs held at its stamps."""
    names = trace if isinstance(trace, Mapping) else getattr(trace, "columns", None)
    if names is None:
        kind = type(trace).__name__
        raise StlcError(f"`simulate` must return a mapping of arrays or a data frame, and returned {kind}")
    columns = {name: np.array(trace[name]) for name in names}
    times = read_trace(problem, columns, []).times
    if "t" not in columns and len(times) > problem.steps + 1 and np.isclose(times[1], problem.dt):
        raise StlcError(f"`simulate` returned {len(times):,} samples for {problem.steps:,} steps: add their times as `t`")
    samples = np.clip((times / problem.dt + 1e-9).astype(int), 0, problem.steps)
    return columns | {name: values for name, values in named(problem.inputs, inputs[samples]).items() if name not in columns}


def falsify_dynamics(problem: Problem, rebind: Rebind, forecast: Forecast | None, budget: int, options: Options) -> Falsification:
    """`budget` is for the simulations that move the uncertain params."""
    if not problem.dynamics:
        advice = "give a simulator to `falsify` in Python"
        raise problem.error("not-solvable", "there are no `dynamics` to search", Span(), advice)
    findings, tasks = _Findings(problem, rebind), problem.tasks
    rounds = ROUNDS if problem.ranges else 1
    tuning = Tuning(most_effort=max(EFFORT / (len(tasks) * rounds), 1.0))
    limit = options.time_limit and options.time_limit / (len(tasks) * rounds)
    options = replace(options, first=True, time_limit=limit, tuning=tuning)

    def explore() -> None:
        for task in tasks:
            if not findings.is_falsified:
                _Negation(task, findings, forecast, options).search(rounds, max(budget // (len(tasks) * rounds), 1))

    return findings.result(explore)


class _Negation:
    """The mission whose plans violate one task. They are confirmed like any others."""

    def __init__(self, task: Task, findings: _Findings, forecast: Forecast | None, options: Options) -> None:
        self._findings, self._options, self._forecast = findings, options, forecast
        self._task = task
        self._negated = Task(task.name, Not(task.formula), span=task.span)
        self._model = compiler.compile_model(self._problem(findings.problem))

    def _problem(self, spec: Problem) -> Problem:
        quiet = (0.0,) * len(spec.noise)
        return replace(spec, tasks=(self._negated,), cost=None, margin=0.0, noise=quiet, ranges={}, settings=Settings())

    def _instance(self, params: dict[str, Any]) -> Instance:
        return Instance(self._model, self._problem(self._findings.rebind(params)), self._forecast)

    def _columns(self, instance: Instance, plan: Plan) -> Columns:
        return instance.problem.trajectory(plan.states, plan.inputs, instance.signals)

    def search(self, rounds: int, budget: int) -> None:
        findings, problem = self._findings, self._findings.problem
        values = np.array([problem.param_values[slot] for slot in sorted(problem.ranges)])
        search: Search | None = None
        for turn in range(rounds):
            params = findings.params(values)
            run = compiler.solve(self._instance(params), replace(self._options, seed=self._options.seed + turn))
            plan = run.results.best
            assert plan
            findings.simulations += max(run.results.rollouts, 1)
            columns = self._columns(run.instance, plan)
            findings.judge(plan.inputs, params, columns, plan.confirmed)
            if run.results.interrupted:
                raise KeyboardInterrupt
            if findings.is_falsified or not problem.ranges:
                return
            search = search or Search(replace(problem, tasks=(self._task,)), self._options.seed)
            _is_notable(search, search.space.stimulus_of(plan.inputs, values), columns)
            for _ in range(budget):
                self._simulate(search)
                if findings.is_falsified:
                    return
            values = search.space.param_values(search.trials[search.scores.min(axis=1).argmin()].stimulus.params[0])

    def _simulate(self, search: Search) -> None:
        findings, stimulus = self._findings, search.propose()
        params = findings.params(search.space.param_values(stimulus.params[0]))
        instance = self._instance(params)
        plan = Run(instance).confirm(search.space.inputs(stimulus.levels[0]))
        findings.simulations += 1
        columns = self._columns(instance, plan)
        if _is_notable(search, stimulus, columns):
            findings.judge(plan.inputs, params, columns, plan.confirmed)
