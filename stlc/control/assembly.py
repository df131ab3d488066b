"""From a law to a policy: its memories, then its limits, then the table that they read.

The operations follow from the model and the law's expressions alone, so they are made once. A new plan
only fills in a table, which takes no compiling.

The limiter runs up to three times, and each run leaves an input alone that keeps its conditions:
1. for all of the step, as far as time and the signals are known ahead (see `holding`);
2. at the time of the call;
3. for the limits on inputs alone, which therefore hold even where no input keeps the others.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stlc.control.graph import Graph
from stlc.control.holding import CHANGING, Holding, extremes
from stlc.control.limiter import Anchors, limited
from stlc.control.limiter.causal import input_conditions, reads, reads_input
from stlc.control.limiter.constraint import Point
from stlc.control.limiter.groups import grouped, inputs_of, violation_of
from stlc.control.policy import Policy, nominal_time
from stlc.ir.expr import ONE, TIME, ZERO, Expr, evaluate, rewrite, substitute, var, variables, walk
from stlc.ir.formula import Compare, Formula, Or, transform
from stlc.ir.problem import Limit
from stlc.ir.semantics import FIRST
from stlc.ir.system import constants, system_of
from stlc.planning.instance import Instance
from stlc.planning.model import Model
from stlc.planning.plan import Law

PLAN_TOLERANCE = 1e-6  # of the plan's largest input: by how much it may break a condition that it keeps


def assemble(instance: Instance, law: Law, trace: np.ndarray | None = None) -> Policy:
    """The policy that applies a law within an instance's limits. `trace` is the plan's, if there is one."""
    design = instance.model.derived(_Design, tuple(law.inputs), len(law.table))
    return design.policy(instance, law.table, trace)


class _Memories:
    """What a policy keeps of earlier samples, for each `prev` in its law and its conditions.

    Inputs are kept as they were. States are kept as their distance from the plan, which still means something
    after a missed call. Time and the signals are read from the table.
    """

    def __init__(self, model: Model, law: Sequence[Expr], conditions: list[Formula]) -> None:
        problem = model.problem
        limits = tuple(map(Limit, conditions))
        self._system = system_of(
            replace(problem, dynamics=tuple(law), plant=None, limits=limits, tasks=(), cost=None)
        )
        self._rows = {leaf: row for row, leaf in enumerate([*model.system.leaves, FIRST])}
        self.at_first = self.planned(FIRST)
        self.sources: list[tuple[Expr, int]] = []  # the variable that each memory keeps, and its age in steps
        self.slots: list[Expr] = []
        self._values: list[Expr] = []
        self._readings: dict[Expr, Expr] = {}
        for value, memory in self._system.memories.items():
            leaf, age = _source(value)
            if leaf.kind not in ("state", "input"):
                self._readings[memory] = self.planned(leaf, age)
                continue
            slot = var("state", len(problem.x) + len(self.slots))
            self._readings[memory] = slot + self.planned(leaf, age) if leaf.kind == "state" else slot
            self.sources.append((leaf, age))
            self.slots.append(slot)
            self._values.append(value)
        self.previous = {leaf: slot for (leaf, age), slot in zip(self.sources, self.slots) if age == 1}

    def planned(self, leaf: Expr, age: int = 0) -> Expr:
        """The table's row with the plan's value of a variable, so many steps ago."""
        return var("planned", age * len(self._rows) + self._rows[leaf])

    def planned_row(self, row: Expr, trace: np.ndarray) -> np.ndarray:
        age, place = divmod(row.data[1], len(self._rows))
        samples = np.maximum(np.arange(trace.shape[1]) - age, 0)
        return trace[place, samples] if place < len(trace) else (samples == 0).astype(float)

    def read(self, roots: Sequence[Expr], first: Expr) -> list[Expr]:
        """With no `prev`. `first` is above zero at the first sample, where `prev` is the value now."""
        return substitute(self._system.causal(roots, first), self._readings)

    def in_condition(self, condition: Formula) -> list[Formula]:
        """A condition with `prev` becomes one for the first sample, and one for all others."""
        if reads(condition).isdisjoint({"prev", "first"}):
            return [condition]

        def when(first: Expr) -> Formula:
            def rule(part: Formula) -> Formula:
                if not isinstance(part, Compare):
                    return part
                left, right = rewrite(self.read([part.left, part.right], first), _cancelled)
                return Compare(left, part.relation, right)

            return transform(condition, rule)

        is_first, is_later = Compare(self.at_first, ">", ZERO), Compare(self.at_first, "<", ONE)
        return [Or((is_later, when(ONE))), Or((is_first, when(ZERO)))]

    def following(self) -> list[Expr]:
        """Each memory's value at the next sample."""
        values = self.read(self._values, self.at_first)
        return [
            value - self.planned(leaf, age - 1) if leaf.kind == "state" else value
            for value, (leaf, age) in zip(values, self.sources)
        ]

    def along(self, trace: np.ndarray) -> np.ndarray:
        """Each memory along a plan: a row each."""
        rows = np.zeros((len(self.sources), trace.shape[1]))
        for row, (leaf, age) in zip(rows, self.sources):
            if leaf.kind == "input":
                row[:] = self.planned_row(self.planned(leaf, age), trace)
        return rows


def _source(value: Expr) -> tuple[Expr, int]:
    age = 1
    while value.op == "prev":
        value, age = value.args[0], age + 1
    return value, age


def _cancelled(expr: Expr) -> Expr | None:
    """At the first sample, u - prev(u) is u - u."""
    return ZERO if expr.op == "sub" and expr.args[0] is expr.args[1] else None


class _Design:
    """A law's graph, and how to fill in its table.

    An input that is remembered changes only at samples. So each memory has two more: a flag that says that
    this step has had a call, and the value that the call found.
    """

    def __init__(self, model: Model, law: tuple[Expr, ...], law_rows: int) -> None:
        problem = model.problem
        self._model, self._law_rows = model, variables("table", law_rows)
        conditions = input_conditions(problem)
        self._memories = memories = _Memories(model, law, conditions)
        self._holding = Holding(set(problem.x))
        self._held_violations: list[Expr] = []

        count = len(memories.slots)
        extra = variables("state", len(problem.x) + 3 * count)[len(problem.x) + count :]
        flags, found = extra[:count], extra[count:]
        at_sample = {signal: memories.planned(signal) for signal in problem.w}
        requested = substitute(memories.read(law, ZERO), {TIME: nominal_time(problem.dt), **at_sample})
        request = dict(zip(problem.u, requested))
        for (leaf, age), flag, value in zip(memories.sources, flags, found):
            if leaf.kind == "input" and age == 1:
                request[leaf] = ZERO.below(flag, value, request[leaf])

        inputs = self._within_limits(request, conditions)
        following = substitute(memories.following(), inputs)
        for place, (leaf, _) in enumerate(memories.sources):
            if leaf.kind == "state":
                following[place] = ZERO.below(flags[place], found[place], following[place])
        self.graph = self._graph(
            list(inputs.values()),
            next_step=[*following, *[ZERO] * (2 * count)],
            same_step=[*memories.slots, *[ONE] * count, *following],
        )

    def _within_limits(self, request: Point, conditions: list[Formula]) -> Point:
        problem, memories = self._model.problem, self._memories
        anchors = Anchors({leaf: memories.planned(leaf) for leaf in problem.u}, memories.previous)
        plain = [each for each in conditions if reads(each) <= {"input", "param"}]
        others = [part for each in conditions if each not in plain for part in memories.in_condition(each)]
        others = [each for each in others if reads_input(each)]

        timed = [each for each in others if not reads(each).isdisjoint(CHANGING)]
        if timed and problem.integrator != "discrete":
            steady = [each for each in others if each not in timed]
            groups = grouped([*plain, *steady, *map(self._held, timed)])
            request = limited(request, _touching(groups, timed), anchors)
        request = limited(request, grouped([*plain, *others]), anchors)
        return limited(request, _touching(grouped(plain), others), anchors)

    def _held(self, condition: Formula) -> Formula:
        """It is waived in a step where the plan itself breaks it, since it asks for more than the limit."""
        held = self._holding.throughout(condition)
        waived = var("waived", len(self._held_violations))
        self._held_violations.append(violation_of(held))
        return Or((Compare(waived, ">", ZERO), held))

    def _graph(self, inputs: list[Expr], next_step: list[Expr], same_step: list[Expr]) -> Graph:
        model = self._model
        leaves = [expr for expr in walk([*inputs, *next_step, *same_step]) if expr.op == "var"]
        self._own_rows = [leaf for leaf in leaves if leaf.kind in ("planned", "least", "most", "waived")]
        given = [leaf for leaf in leaves if leaf in model.scalars]
        self._constant_places = [model.scalars[leaf] for leaf in given]
        signal_count = len(model.problem.w) * any(leaf.kind == "signal" for leaf in leaves)
        columns = [*self._law_rows, *self._own_rows]
        return Graph(len(model.problem.x), inputs, columns, next_step, same_step, given, signal_count)

    def policy(self, instance: Instance, law_table: np.ndarray, trace: np.ndarray | None) -> Policy:
        problem, has_plan = instance.problem, trace is not None
        if trace is None:
            trace = instance.known.copy()
            trace[: len(problem.x)] = np.array(problem.initial)[:, None]
        memory = self._memories.along(trace)
        table = law_table
        if self._own_rows:
            rows = self._held_rows(instance, trace, memory, has_plan) if self._held_violations else {}
            own = [
                rows[row] if row in rows else self._memories.planned_row(row, trace) for row in self._own_rows
            ]
            samples = np.minimum(np.arange(problem.steps + 1), law_table.shape[1] - 1)
            table = np.vstack([law_table[:, samples], *own])
        return Policy(
            self.graph,
            table,
            problem.dt,
            horizon=problem.steps * problem.dt,
            planned_memory=np.vstack([memory, np.zeros((2 * len(memory), problem.steps + 1))]).T,
            constants=self._model.values(problem)[self._constant_places],
            forecast=instance.forecast if self.graph.signal_count else None,
        )

    def _held_rows(
        self, instance: Instance, trace: np.ndarray, memory: np.ndarray, has_plan: bool
    ) -> dict[Expr, np.ndarray]:
        model, memories = self._model, self._memories
        rows = extremes(instance, list(self._holding.terms))
        values: dict = {**constants(instance.problem), **dict(zip(model.system.leaves, trace)), **rows}
        values |= zip(memories.slots, memory)
        values |= {
            leaf: memories.planned_row(leaf, trace)
            for leaf in walk(self._held_violations)
            if leaf.kind == "planned"
        }
        allowed = PLAN_TOLERANCE * np.abs(trace[model.input_columns]).max() if has_plan else np.inf
        for number, violation in enumerate(evaluate(self._held_violations, values)):
            rows[var("waived", number)] = np.broadcast_to(violation > allowed, trace.shape[1]).astype(float)
        return rows


def _touching(groups: list, conditions: list[Formula]) -> list:
    """The groups that share an input with some conditions."""
    inputs = set(inputs_of(*conditions))
    return [group for group in groups if not inputs.isdisjoint(inputs_of(group))]
