"""Missions as users see them. Each part is imported when it is first called."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from stlc._util.inputs import input_files, spare_inputs
from stlc.errors import Source, StlcError
from stlc.frontend import Template, analyse, read_source
from stlc.ir.problem import Problem

if TYPE_CHECKING:
    from stlc.apprentice.apprenticeship import Apprenticeship
    from stlc.control.policy import Policy
    from stlc.control.simulation import Simulation
    from stlc.controller.loop import Controller
    from stlc.ir.forecast import Forecast
    from stlc.monitor.checking import Monitor
    from stlc.monitor.live.stream import Stream, Violation
    from stlc.planning.instance import Instance
    from stlc.planning.model import Model
    from stlc.planning.run import Warm
    from stlc.solution import Solution
    from stlc.solvers.networks.guide import GuideNetwork
    from stlc.studies.compare import Comparison
    from stlc.studies.falsify.result import Falsification
    from stlc.studies.falsify.simulator import Simulate
    from stlc.studies.feasibility import Feasibility
    from stlc.studies.sweep import Sweep

Params = Mapping[str, Any] | None
PathLike = str | os.PathLike[str]


def load(path: PathLike) -> Mission:
    """Read and check a `.stl` file. Raises `MissionError`, with diagnostics, if it is wrong."""
    return Mission(read_source(path))


def parse(text: str) -> Mission:
    """Check a mission given as text. It can open no file."""
    return Mission(Source(text))


class Mission:
    """A checked mission, to solve or to check traces against."""

    def __init__(self, source: Source, template: Template | None = None) -> None:
        """`template` is the source's, where the caller has compiled it already."""
        self._template = template or Template(analyse(source))
        self.problem = self._template.problem
        self.source = self.problem.source  # with the content of the files that it reads
        beside = [Path(source.path).resolve().parent / name for name, _ in self.source.files]
        self.files = input_files(source.path, beside)  # that it was read from, and that no output may replace
        self._monitor: Monitor | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Mission, (self.source,)

    def with_params(self, params: Params) -> Problem:
        """The problem with some `param` values replaced."""
        return self._template.with_params(params) if params else self.problem

    def check(self, trace: Any, *, params: Params = None, **options: Any) -> Any:
        """The verdict and robustness of every task, explained: a `CheckResult`, or a list for many traces.

        `trace` is a path, a mapping of arrays or a data frame, or a list or folder of those. The options are
        `tasks` (the names of those to check), `time` (its column), `time_unit` (such as "ms"), `sort`
        (by time) and `merge` (the list is one log).
        """
        return self.checker(params, options.pop("tasks", ())).check(trace, **options)

    def robustness(self, trace: Any, *, params: Params = None, **options: Any) -> Any:
        """Of all tasks together at the first sample: a float, or an array for a batch. Options as `check`.

        `metric` is "traditional", "ag" or "smooth", and `sharpness` the last one's ν.
        """
        return self.checker(params, options.pop("tasks", ())).robustness(trace, **options)

    def monitor(
        self,
        *,
        params: Params = None,
        tasks: str | Sequence[str] = (),
        time_unit: str | None = None,
        on_violation: Callable[[Violation], None] | None = None,
    ) -> Stream:
        """A live stream: `update` it with rows, read `verdict` and `tasks`, and `close` it for the result.

        `on_violation` is called for each stretch of violation, as soon as it is certain.
        """
        from stlc.monitor.live.stream import Stream
        from stlc.traces.timing import TimeOptions

        problem = self.checker(params, tasks).problem
        return Stream(problem, TimeOptions("t", time_unit), on_violation)

    def checker(self, params: Params = None, tasks: str | Sequence[str] = ()) -> Monitor:
        """What `check` and `robustness` run. Keep it, to use the same `params` or `tasks` on many traces."""
        from stlc.monitor.checking import Monitor

        if params or tasks:
            chosen = partial(
                self._with_tasks, dict(params or {}), [tasks] if isinstance(tasks, str) else tasks
            )
            return Monitor(chosen(), chosen)
        self._monitor = self._monitor or Monitor(self.problem, partial(self.with_params, None))
        return self._monitor

    def _with_tasks(self, params: Params, names: Sequence[str]) -> Problem:
        from stlc.monitor.checking import only_tasks

        problem = self.with_params(params)
        return only_tasks(problem, names) if names else problem

    def feasibility(self, params: Params = None) -> Feasibility:
        """Whether some trace meets every task and limit, and if none is found, which tasks conflict."""
        from stlc.studies.feasibility import feasibility

        return feasibility(self.with_params(params), _cores())

    def solve(
        self,
        *,
        seed: int = 0,
        params: Params = None,
        method: str | None = None,
        time_limit: float | None = None,
        first: bool = False,
        threads: int | None = None,
        data: Any = None,
        plant: Callable[[float, np.ndarray, np.ndarray], Any] | None = None,
        history: Any = None,
        warm: Solution | None = None,
        guide: GuideNetwork | PathLike | None = None,
        episodes: Callable[[Policy], Any] | None = None,
        budget: int = 30,
        progress: Callable[[Any], None] | None = None,
    ) -> Solution:
        """Find a plan. `auto`, the default method, suits any mission.

        `first` stops at the first confirmed plan, and `time_limit` after that many seconds of solving.
        `data` is a trace with the mission's signals. `plant(t, x, u)` is a simulator that gives the
        next states for a batch. `history` is a trace of the states and inputs so far, to plan on
        from, and `warm` an earlier solution to start from. `guide` is a network from `train`, or its
        file: it guides a PI² method, which is `gpi2` unless the mission or `method` names another.
        `episodes(policy)` plays one episode on the real system and returns its states, a row a sample.
        It is called at most `budget` times, and the result is the best of those episodes.
        """
        from stlc import compiler
        from stlc.codegen.clock import compile_clock
        from stlc.planning.run import Clock, Options
        from stlc.solution import Solution

        if not (isinstance(seed, Integral) and seed >= 0 and isinstance(threads or 1, Integral)):
            raise StlcError("`seed` and `threads` must be whole numbers, and not negative")
        if not all(limit is None or limit > 0 for limit in (threads, time_limit)):
            raise StlcError("`threads` and `time_limit` must be above zero")
        if plant is not None and not callable(plant):
            raise StlcError("`plant` must be a function of (t, x, u)")
        if episodes is not None:
            _check_episodes(episodes, budget, plant, history)
        with compile_clock(getattr(progress, "compiling", None)) as compiling:
            clock = Clock(compiling)
            network = None if guide is None else _guide(guide)
            instance = self.instance(params, data, history, plant, method, guided=network is not None)
            warmth = _warm(instance.problem, warm)
            options = Options(
                seed, threads or _cores(), time_limit, first, warmth, network, progress=progress
            )
            if episodes is None:
                solution = Solution.of(compiler.solve(instance, options, clock))
            else:
                from stlc.studies.episodes import learn

                solution = learn(instance, episodes, budget, options, clock, warm)
        solution._input_files = self.files + input_files(data, history, guide)
        return solution

    def controller(
        self, deadline: float | None = None, *, params: Params = None, seed: int = 0
    ) -> Controller:
        """A receding-horizon controller: call its `step(x)` once in each control period.

        `deadline` is the seconds that each call after the first may take.
        """
        from stlc.controller.loop import Controller
        from stlc.planning.run import Options

        given, problem = dict(params or {}), self.with_params(params)
        model, options = self._model_for(problem), Options(seed, _cores(), explain=False)
        return Controller(model, problem, lambda new: self.with_params(given | dict(new)), deadline, options)

    def instance(
        self,
        params: Params = None,
        data: Any = None,
        history: Any = None,
        plant: Callable[[float, np.ndarray, np.ndarray], Any] | None = None,
        method: str | None = None,
        guided: bool = False,
    ) -> Instance:
        """What solvers work on. It shares the compiled model, unless `params` change the structure."""
        from stlc import compiler
        from stlc.planning.instance import Instance
        from stlc.runtime.python_plant import PythonPlant

        problem = self.with_params(params)
        model = self._model_for(problem)
        problem = compiler.choose_method(problem, method, guided)
        return Instance(
            model, problem, _forecast(problem, data), _history(problem, history), plant and PythonPlant(plant)
        )

    def _model_for(self, problem: Problem) -> Model:
        from stlc.compiler import compile_model

        return self._model if problem.shares_structure(self.problem) else compile_model(problem)

    @cached_property
    def _model(self) -> Model:
        from stlc.compiler import compile_model

        return compile_model(self.problem)

    def train(
        self,
        ranges: Mapping[str, tuple[Any, Any]] | None = None,
        *,
        out: PathLike | None = None,
        problems: int = 2000,
        seed: int = 0,
        params: Params = None,
        data: Any = None,
        threads: int | None = None,
        progress: Callable[[Any], None] | None = None,
    ) -> GuideNetwork:
        """Learn a guidance network for `solve`, from so many sample `problems`.

        `ranges` gives the lowest and highest start of some states. `out` is the file to write, which is
        also a checkpoint that an interrupted training resumes from.
        """
        from stlc.solution import spare_plans
        from stlc.solvers.networks.training import beside, train

        problem = self.with_params(params)
        options: dict[str, Any] = {"seed": seed, "threads": threads or _cores()}
        options["forecast"] = _forecast(problem, data)
        inputs = input_files(self.files, data)
        if out:
            spare_inputs([out, beside(Path(out))], inputs)
            spare_plans([Path(out)])
        guide = train(problem, ranges or {}, problems, out, progress, **options)
        return replace(guide, input_files=inputs)

    def simulate(
        self,
        solution: Solution,
        runs: int = 1000,
        *,
        seed: int = 0,
        params: Params = None,
        ranges: Mapping[str, tuple[Any, Any]] | None = None,
        data: Any = None,
        threads: int | None = None,
    ) -> Simulation:
        """Run a solution's policy on the plant with noise, and count the runs that meet every task and limit.

        Uncertain params are drawn for each run. `ranges` gives the lowest and highest start of some states,
        or value of some params. `data` defaults to the solution's signals. Params that were replaced for
        the solve stay replaced, unless `params` names them.
        """
        from stlc.control.monte_carlo import Simulator
        from stlc.planning.instance import Instance
        from stlc.studies.simulate import transfer

        brought = transfer(solution, self._template, params or {}, ranges or {})
        problem, stored = brought.problem, brought.forecast if data is None else None
        instance = Instance(self._model_for(problem), problem, stored or _forecast(problem, data))
        return Simulator(instance).run(
            solution.policy, runs, seed=seed, threads=threads or _cores(), ranges=ranges
        )

    def falsify(
        self,
        simulate: Simulate | None = None,
        *,
        budget: int = 300,
        seed: int = 0,
        params: Params = None,
        tasks: str | Sequence[str] = (),
        time_limit: float | None = None,
        threads: int | None = None,
        data: Any = None,
        progress: Callable[[Any], None] | None = None,
    ) -> Falsification:
        """Search the inputs and uncertain params for a run that keeps the limits and violates a task.

        `simulate(inputs, params)` returns a trace of the signals, and is called at most `budget` times.
        Without it the mission's own dynamics are searched, with the last four options as for `solve`.
        """
        from stlc.planning.run import Options
        from stlc.studies.falsify.dynamics import falsify_dynamics
        from stlc.studies.falsify.simulator import falsify_simulator

        if not (isinstance(seed, Integral) and isinstance(budget, Integral) and seed >= 0 and budget > 0):
            raise StlcError("`budget` must be a whole number above zero, and `seed` one that is not negative")
        if simulate is not None and not callable(simulate):
            raise StlcError("`simulate` must be a function of (inputs, params)")
        names = [tasks] if isinstance(tasks, str) else list(tasks)

        def rebind(uncertain: Mapping[str, Any]) -> Problem:
            return self._with_tasks({**(params or {}), **uncertain}, names and [*names, *limits])

        limits = ["limits"] * bool(self.problem.limits)
        problem = rebind({})
        if simulate:
            found = falsify_simulator(problem, rebind, simulate, budget, seed)
        else:
            options = Options(seed, threads or _cores(), time_limit, progress=progress)
            forecast = _forecast(problem, data) if problem.dynamics else None
            found = falsify_dynamics(problem, rebind, forecast, budget, options)
        return replace(found, input_files=self.files + input_files(data))

    def compare(
        self,
        methods: str | Sequence[str] | None = None,
        runs: int = 1000,
        *,
        seed: int = 0,
        params: Params = None,
        time_limit: float | None = 30.0,
        threads: int | None = None,
        data: Any = None,
        progress: Callable[[Any], None] | None = None,
    ) -> Comparison:
        """Solve with each of `methods`, by default all that apply, and try each result on the same noise.

        `time_limit` is for each method, and once more for the noisy runs of `mpc`.
        """
        from stlc.studies.compare import compare

        if isinstance(methods, str):
            methods = methods.replace(",", " ").split()
        shared: dict[str, Any] = {"seed": seed, "time_limit": time_limit, "threads": threads or _cores()}
        solve = partial(self.solve, params=params, data=data, progress=progress, **shared)
        comparison = compare(self.instance(params, data), solve, methods, runs, **shared)
        return replace(comparison, input_files=input_files(self.files, data))

    def sweep(
        self, over: Params = None, *, data: Any = None, workers: int | None = None, **options: Any
    ) -> Sweep:
        """Solve for every combination of the values that `over` lists for each param, and for each seed.

        `seeds` is a count or a list. Runs go to `workers` local processes, or to the Dask scheduler at
        `cluster`. They are kept in the folder `out`, to resume from. Other options are as for `solve`.
        """
        from stlc.studies.sweep import sweep

        workers = _cores() if workers is None else workers
        forecasts = partial(_forecast, data=data)
        inputs = input_files(self.files, data)
        return sweep(self._template, over or {}, forecasts, inputs, workers=workers, **options)

    def apprentice(self, demonstrations: Any, *, params: Params = None, **options: Any) -> Apprenticeship:
        """Learn a reward and a policy from a list of traces. `apprenticeship.learn` describes the options."""
        from stlc.apprentice.apprenticeship import learn

        return learn(self.with_params(params), demonstrations, self.files, **options)


def _cores() -> int:
    from stlc._util.processes import cores

    return cores()


def _check_episodes(episodes: Any, budget: Any, plant: Any, history: Any) -> None:
    if not callable(episodes):
        raise StlcError("`episodes` must be a function that plays a policy and returns the states")
    if not (isinstance(budget, Integral) and int(budget) > 0):
        raise StlcError("`budget` must be a whole number above zero")
    if plant is not None or history is not None:
        raise StlcError("`episodes` runs the real system from its start, so it takes no `plant` or `history`")


def _forecast(problem: Problem, data: Any) -> Forecast | None:
    if not problem.signals or not problem.steps:
        return None
    if data is None:
        signal, advice = problem.signals[0], "give a trace with `--data`"
        raise problem.error("no-data", f"`{signal.name}` needs values", signal.span, advice)
    from stlc.traces.forecast import read_forecast

    return read_forecast(problem, data)


def _guide(guide: GuideNetwork | PathLike) -> GuideNetwork:
    from stlc.solvers.networks.guide import GuideNetwork, load_guide

    return guide if isinstance(guide, GuideNetwork) else load_guide(guide)


def _history(problem: Problem, history: Any) -> tuple[np.ndarray, np.ndarray] | None:
    if history is None:
        return None
    from stlc.traces.history import read_history

    return read_history(problem, history)


def _warm(problem: Problem, warm: Solution | None) -> Warm | None:
    from stlc.planning.run import Warm

    if warm is None:
        return None
    if not hasattr(warm, "inputs"):
        raise StlcError("`warm` takes a `Solution`: open a saved one with `stlc.load_solution`")
    if (*warm.inputs.shape, warm.states.shape[1]) != (problem.steps + 1, len(problem.u), len(problem.x)):
        raise StlcError("`warm` is a solution of a mission with other steps, states or inputs")
    return Warm(warm.states, warm.inputs)
