"""Falsifying a mission's own dynamics: `auto` plans for each negated task, and a search moves the params."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from stlc import compiler
from stlc.errors import Span
from stlc.ir.forecast import Forecast
from stlc.ir.formula import Not
from stlc.ir.problem import Problem, Settings, Task, Variable
from stlc.planning.instance import Instance
from stlc.planning.plan import Plan
from stlc.planning.run import Options, Run
from stlc.solvers.auto.options import Tuning
from stlc.studies.falsify.findings import Columns, Findings, Rebind
from stlc.studies.falsify.result import Falsification
from stlc.studies.falsify.search import Search

# Every task gets a short round before any gets a long one. Each round's effort is shared among the tasks.
EFFORTS = (0.02, 0.2, 1.5)
BUDGET_SHARES = (0.1, 0.3, 0.6)
IDLE = Variable("no input", (), 0)  # a solver needs one


def falsify_dynamics(
    problem: Problem, rebind: Rebind, forecast: Forecast | None, budget: int, options: Options
) -> Falsification:
    """`budget` is for the simulations that move the uncertain params."""
    if not problem.dynamics:
        advice = "give a simulator to `falsify` in Python"
        raise problem.error("not-solvable", "there are no `dynamics` to search", Span(), advice)
    findings, tasks = Findings(problem, rebind), len(problem.tasks)

    options = replace(options, first=True, explain=False)

    def explore() -> None:
        negations = [_Negation(task, findings, forecast, options.seed) for task in problem.tasks]
        for number, (effort, share) in enumerate(zip(EFFORTS, BUDGET_SHARES)):
            limit = options.time_limit and options.time_limit * effort / sum(EFFORTS) / tasks
            tuning = Tuning(most_effort=max(effort / tasks, EFFORTS[0]))
            own = replace(options, seed=options.seed + number, time_limit=limit, tuning=tuning)
            for negation in negations:
                negation.plan(own)
                negation.vary(int(budget * share / tasks) if problem.ranges else 0)
                if findings.is_falsified:
                    return

    return findings.result(explore)


class _Negation:
    """The mission whose plans violate one task. They are confirmed like any others."""

    def __init__(self, task: Task, findings: Findings, forecast: Forecast | None, seed: int) -> None:
        self._task, self._findings, self._forecast, self._seed = task, findings, forecast, seed
        self._spec = spec = findings.problem
        self._negated = Task(task.name, Not(task.formula), span=task.span)
        self._model = compiler.compile_model(self._problem(spec))
        self._values = np.array([spec.param_values[slot] for slot in sorted(spec.ranges)])  # the worst so far
        self._is_settled = False  # no search of the inputs can succeed at those values

    def _problem(self, spec: Problem) -> Problem:
        return replace(
            spec,
            inputs=spec.inputs or (IDLE,),
            tasks=(self._negated,),
            cost=None,
            margin=0.0,
            noise=(0.0,) * len(spec.noise),
            ranges={},
            settings=Settings(),
        )

    def _instance(self, params: dict[str, Any]) -> Instance:
        return Instance(self._model, self._problem(self._findings.rebind(params)), self._forecast)

    def _columns(self, instance: Instance, plan: Plan) -> Columns:
        return self._spec.trajectory(plan.states, plan.inputs, instance.signals)

    @cached_property
    def _search(self) -> Search:
        return Search(replace(self._spec, tasks=(self._task,)), self._seed)

    def plan(self, options: Options) -> None:
        """Search the inputs, at the worst params so far."""
        if self._is_settled:
            return
        findings, spec, params = self._findings, self._spec, self._findings.params(self._values)
        instance = self._instance(params)
        run = compiler.solve(instance, options) if spec.inputs else Run(instance)
        plan = run.results.best or run.offer_rest()
        findings.simulations += max(run.results.rollouts, 1)
        columns = self._columns(instance, plan)
        findings.judge(plan.inputs, params, columns, plan.confirmed)
        if run.results.interrupted:
            raise KeyboardInterrupt
        self._is_settled = bool(run.results.proof) or not spec.inputs
        if spec.ranges and not findings.is_falsified:
            self._search.record(
                self._search.space.stimulus_of(plan.inputs[:, : len(spec.u)], self._values), columns
            )

    def vary(self, budget: int) -> None:
        """Search the params and the inputs together."""
        findings = self._findings
        for _ in range(budget):
            if findings.is_falsified:
                return
            search = self._search
            stimulus = search.propose()
            values, inputs = (
                search.space.param_values(stimulus.params[0]),
                search.space.inputs(stimulus.levels[0]),
            )
            params = findings.params(values)
            instance = self._instance(params)
            plan = Run(instance).confirm(inputs) if self._spec.inputs else Run(instance).offer_rest()
            findings.simulations += 1
            columns = self._columns(instance, plan)
            if search.record(stimulus, columns):
                findings.judge(plan.inputs, params, columns, plan.confirmed)
            if search.scores[-1].min() < search.scores[:-1].min() and not np.array_equal(
                values, self._values
            ):
                self._values, self._is_settled = values, not self._spec.inputs
