"""A mission from now on: one model, an instance of it that moves, and the tasks' progress."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stlc.codegen.clock import compiling
from stlc.codegen.emit import SERIES
from stlc.codegen.native import empty
from stlc.compiler import compile_model
from stlc.controller.horizon import IDLE, Horizon, Slot, has_goal
from stlc.controller.past import Past, looks_ahead
from stlc.controller.progress import Option, Progression, Term, Truth, propositions
from stlc.ir.expr import TIME, ZERO, kinds
from stlc.ir.forecast import Forecast
from stlc.ir.formula import (
    Always,
    And,
    Compare,
    Formula,
    Or,
    Temporal,
    Window,
    comparisons,
    conjuncts,
    subformulas,
)
from stlc.ir.judging import Judged
from stlc.ir.limits import tolerant
from stlc.ir.problem import Limit, Problem
from stlc.planning.instance import Instance
from stlc.planning.mesh import mesh_of
from stlc.planning.model import Model
from stlc.runtime.grid import Grid
from stlc.runtime.program import Program


@dataclass(frozen=True)
class Rule:
    """A task, or a limit at every sample."""

    name: str
    formula: Formula
    is_limit: bool

    @cached_property
    def propositions(self) -> list[Formula]:
        return propositions(self.formula)


class Structure:
    """All that follows from the mission's model. It never changes, so its controllers share it."""

    def __init__(self, mission: Model) -> None:
        self.past = past = Past(mission.problem)
        problem = past.problem
        self.horizon = horizon = Horizon(problem.steps, problem.dt)
        self.waived = past.param(0.0)  # above zero while a plan need not meet any goal
        self.has_lasting_goals = False
        self.slots: dict[Formula, Slot] = {}
        self.rules = [Rule(task.name, horizon.prepared(task.formula), False) for task in problem.tasks]
        tasks = [replace(task, formula=self._shown(rule)) for task, rule in zip(problem.tasks, self.rules)]
        limits = list(problem.limits)
        for limit in problem.limits:
            if not limit.whole_plan:
                self.rules.append(Rule(limit.text, horizon.prepared(tolerant(limit.as_task())), True))
            if not limit.whole_plan and looks_ahead(limit.formula):  # it leaves promises for later plans
                limits.append(
                    Limit(Or((Compare(TIME, ">", ZERO), self._shown(self.rules[-1]))), text=limit.text)
                )
        values = (*problem.param_values, *past.values)
        self.model = compile_model(
            replace(
                problem, param_values=values, tasks=tuple(tasks), limits=tuple(limits), noise=(), ranges={}
            )
        )

        self.propositions = list({each: None for rule in self.rules for each in rule.propositions})
        self.steered = [each for each in self.propositions if _reads_input(each)]
        judged = Judged()
        formulas = [*self.propositions, *(slot.operand for slot in self.slots.values())]
        outputs = [*past.updates.values(), *map(judged.lower, formulas), ZERO]
        with compiling():
            self.program = Program(
                SERIES, outputs, self.model.system.leaves, dict.fromkeys(self.model.given, 0.0)
            )

    def _shown(self, rule: Rule) -> Formula:
        """What runs for ever needs no slot, and keeps the form that the solvers are quickest on."""
        lasting = [
            each for each in conjuncts(rule.formula) if isinstance(each, Always) and each.window == Window()
        ]
        parts = [self.horizon.sustained(each) for each in lasting if not rule.is_limit]
        self.has_lasting_goals |= any(map(has_goal, parts))
        parts = [Or((Compare(self.waived, ">", ZERO), each)) if has_goal(each) else each for each in parts]
        for node in subformulas(rule.formula):
            if isinstance(node, Temporal) and not node.window.past and node not in lasting:
                self.slots[node] = self.horizon.slot(node, self.past.param)
                parts.append(self.slots[node].formula)
        return And(tuple(parts))


def _reads_input(formula: Formula) -> bool:
    return "input" in kinds(*(part.value for part in comparisons(formula)))


class MovingInstance(Instance):
    """It keeps its first scales. Whoever holds a copy of its values must refresh that after a `move`."""

    def move(self, problem: Problem, forecast: Forecast | None) -> None:
        self.problem, self.forecast = problem, forecast
        for name in ("system", "scalars", "known_path", "known"):
            vars(self).pop(name, None)
        mesh = mesh_of(self.model, problem, forecast, self.scales.parts)
        if not np.array_equal(mesh.times, self.mesh.times):
            self.mesh = mesh

    def set_params(self, values: list[float]) -> None:
        """A quicker move, for params that neither the mesh nor the start depends on."""
        self.problem = replace(self.problem, param_values=tuple(values))
        self.scalars[self.model.places("param", len(values))] = values
        vars(self).pop("system", None)

    @cached_property
    def ahead(self) -> np.ndarray:
        """The first sample is measured, so no margin can be asked of it."""
        return np.arange(self.problem.steps + 1) > 0


class Sliding:
    """At each call: `measure`, `look`, `ask` for what a plan must meet, and then `advance`."""

    def __init__(self, model: Model) -> None:
        self._structure = structure = model.derived(Structure)
        self._problem = problem = structure.model.problem
        self.instance = MovingInstance(structure.model)
        self.sample = 0  # since the first call
        self._own = len(model.problem.param_values)
        self._values = list(problem.param_values)
        self._progression = Progression(problem.dt)
        self._parts = [self._progression.begun(rule.formula) for rule in structure.rules]
        self._has_failed = [False] * len(structure.rules)
        self._asked: dict[Formula, list[Term]] = {}
        self._aims: dict[Formula, float] = {}  # the steps within which a goal with no deadline is to be met
        self._trace = empty(SERIES, len(structure.model.system.leaves), problem.steps + 1)
        self._binding = structure.program.bind(Grid.of(problem), self._trace, problem.steps + 1)
        self._foreseen: list[list[bool]] = []  # each proposition's truth at each sample of the latest plan

    @property
    def verdicts(self) -> dict[str, str]:
        """Of each task, on the samples so far."""
        return {
            rule.name: "violated" if has_failed else "inconclusive" if parts else "satisfied"
            for rule, parts, has_failed in zip(self._structure.rules, self._parts, self._has_failed)
            if not rule.is_limit
        }

    def opening(self, mission: Problem) -> Problem:
        """The first plan's mission. It is the mission itself, where that fits its horizon."""
        tasks = [
            replace(task, formula=self._structure.horizon.opening(task.formula)) for task in mission.tasks
        ]
        return replace(mission, tasks=tuple(tasks))

    def measure(self, mission: Problem, x: np.ndarray, forecast: Forecast | None) -> None:
        """Move the instance to the present. `forecast` counts from now."""
        past, problem = self._structure.past, self._problem
        self._values[: self._own] = mission.param_values
        if past.resumes:
            times = np.union1d([0, problem.dt], forecast.times if forecast else [])
            resumed = (times < problem.dt) * float(self.sample > 0)
            forecast = Forecast(
                times, np.vstack([forecast.at(times), resumed]) if forecast else resumed[None]
            )
        tasks = problem.tasks
        if any(own.margin != task.margin for own, task in zip(tasks, mission.tasks)):
            tasks = tuple(replace(own, margin=task.margin) for own, task in zip(tasks, mission.tasks))
        values, start = tuple(self._values), tuple(x.tolist())
        now = replace(problem, param_values=values, initial=start, tasks=tasks, margin=mission.margin)
        self.instance.move(now, forecast)

    def look(self, trace: np.ndarray) -> list[str]:
        """Choose among the tasks' options by a likely plan. Returns the rules that the state fails."""
        structure = self._structure
        self._load(trace)
        _, truth, operands = self._evaluate()

        def robustness(option: Option) -> float:
            slots = structure.slots
            return min(slots[term.node].robustness(term, operands[term.node]) for term in option)

        self._asked = {}
        for part in (part for parts in self._parts for part in parts):
            for term in part[0] if len(part) == 1 else max(part, key=robustness):
                self._asked.setdefault(term.node, []).append(term)
        truth |= dict.fromkeys(structure.steered, True)  # the input is still to be chosen
        return [
            rule.name
            for rule, parts in zip(structure.rules, self._parts)
            if not all(map(truth.get, rule.propositions)) and self._progression.advanced(parts, truth)[1]
        ]

    def ask(self, goals: bool = True) -> None:
        """Set the slots' windows. With no `goals`, a plan need only stay safe."""
        problem, aims = self._problem, {}
        for node, slot in self._structure.slots.items():
            terms = self._asked.get(node)
            start, end = slot.window(terms) if terms and (goals or not slot.has_goal) else IDLE
            if end == math.inf:  # or each plan would put it off
                end = aims[node] = self._aims.get(node, max(slot.last, math.ceil(start)))
            elif terms and terms[0].is_goal and self._starts_between_samples(node):
                end -= max(start, 1) + 1 <= end <= problem.steps
            self._values[slot.place : slot.place + 2] = start * problem.dt, end * problem.dt
        self._values[self._structure.waived.data[1]] = float(not goals)
        self._aims = aims if goals else self._aims
        self.instance.set_params(self._values)

    def _starts_between_samples(self, node: Formula) -> bool:
        """Then its deadline may be up to a step earlier than the samples show."""
        return self.instance.between_samples and node in self._structure.horizon.repeated

    @property
    def has_goals(self) -> bool:
        structure = self._structure
        return structure.has_lasting_goals or any(
            structure.slots[node].has_goal for node in self._asked if node in structure.slots
        )

    def postpone(self) -> bool:
        """Give each goal with no deadline the whole horizon again. Returns whether any had less."""
        if all(aim >= self._structure.slots[node].last for node, aim in self._aims.items()):
            return False
        self._aims = {}
        self.ask()
        return True

    def advance(self, trace: np.ndarray) -> None:
        """Take in the present sample, which is the first of the plan's trace."""
        self._load(trace)
        updates, truth, _ = self._evaluate()
        rows = self._binding.outputs[len(updates) :][: len(truth)]
        self._foreseen = [(row[: trace.shape[1]] >= 0).tolist() for row in rows]
        self._take(updates, truth)

    def advance_as_foreseen(self, x: np.ndarray, age: int) -> bool:
        """The same for that plan's sample `age`, if the state makes true just what the plan did."""
        model, trace = self.instance.model, self._trace
        trace[:, 0] = trace[:, age]
        trace[: len(x), 0], trace[model.time_column, 0] = x, 0.0
        if self._structure.past.resumes:
            trace[-1, 0] = 1.0
        self._binding.scalars[model.places("param", len(self._values))] = self._values
        updates, truth, _ = self._evaluate()
        is_foreseen = list(truth.values()) == [row[age] for row in self._foreseen]
        if is_foreseen:
            self._take(updates, truth)
        return is_foreseen

    def _take(self, updates: list[float], truth: Truth) -> None:
        past = self._structure.past
        for param, value in zip(past.updates, updates):
            self._values[param.data[1]] = value
        for index, parts in enumerate(self._parts):
            self._parts[index], fails = self._progression.advanced(parts, truth)
            self._has_failed[index] |= fails
        self._aims = {node: aim - 1 for node, aim in self._aims.items() if aim > 1}
        self.sample += 1
        self._values[past.now.data[1]] = self.sample * self._problem.dt

    def _load(self, trace: np.ndarray) -> None:
        self._trace[:, : trace.shape[1]] = trace
        self._binding.scalars[:] = self.instance.scalars[: len(self._binding.scalars)]

    def _evaluate(self) -> tuple[list[float], dict[Formula, bool], dict[Formula, np.ndarray]]:
        """The carried params' next values, each proposition's truth now, and each slot's operand."""
        structure, rows = self._structure, iter(self._binding.run())
        updates = [float(row[0]) for _, row in zip(structure.past.updates, rows)]
        truth = {each: bool(row[0] >= 0) for each, row in zip(structure.propositions, rows)}
        return updates, truth, dict(zip(structure.slots, rows))
