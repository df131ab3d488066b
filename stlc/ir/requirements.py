"""Tasks, limits, margins and the cost, lowered once to what solvers and the confirmation work on.

    minimise    sum of the running terms over the steps  +  the terminal terms at the last sample
    subject to  each requirement's tree of clauses, at the sample that it names

An integral that a limit or a nonlinear cost reads becomes a state, a "total", as does a sum over a past
window: see `registers.py`. A robustness that the cost
rewards becomes a constant state, a "level", which the formula must reach. A `time_to` becomes a scalar,
an "arrival", which the solver chooses.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from stlc.ir.agents import Partition, agents
from stlc.ir.calculus import derivatives
from stlc.ir.clauses import Clause, ClauseSet, Demand, Face, number_of
from stlc.ir.corners import summands
from stlc.ir.even_steps import sum_back
from stlc.ir.expr import (
    TIME,
    ZERO,
    Expr,
    evaluate,
    kinds,
    rewrite,
    substitute,
    total,
    var,
    variables,
    walk,
    without,
)
from stlc.ir.formula import (
    Always,
    And,
    Compare,
    Eventually,
    Exact,
    Formula,
    Not,
    Or,
    Window,
    children,
    conjuncts,
    normal_form,
    transform,
    with_children,
)
from stlc.ir.limits import STATIC
from stlc.ir.problem import Problem
from stlc.ir.registers import Registers
from stlc.ir.semantics import MARGIN
from stlc.ir.system import System, mentioned

AT_FIRST_SAMPLE = var("at first sample")  # 1 where `prev` has nothing to look back to
ONE_BLOCK = 32  # variables. Up to this many, dense linear algebra is quicker than using the agents' blocks.

Kind = Literal["task", "limit", "whole plan", "arrival", "level"]


@dataclass(frozen=True, eq=False)
class Requirement:
    """A tree that must hold at the first sample; at the last for the `whole plan`; or at an `arrival`."""

    tree: Formula
    kind: Kind
    index: int  # of its task, limit, arrival or level


@dataclass(frozen=True, eq=False)
class Invariant:
    """Clauses that must all hold throughout a window. There is nothing to choose, so no tree is needed."""

    clauses: tuple[int, ...]
    window: Window
    kind: Kind
    index: int


@dataclass(frozen=True, eq=False)
class Requirements:
    clauses: tuple[Clause, ...]
    sources: tuple[Formula, ...]  # the part of the mission that each clause came from
    invariants: tuple[Invariant, ...]
    trees: tuple[Requirement, ...]
    running: tuple[int, ...]  # the clauses whose values are the cost's terms
    terminal: tuple[int, ...]
    totals: dict[Expr, Expr]  # what a step adds to each
    integrands: tuple[int, ...]  # what each sums, as clauses
    sums: dict[Expr, Expr]  # for each total that is read before the last sample, its value as a scan
    levels: tuple[Expr, ...]
    arrivals: tuple[Expr, ...]  # the `time_to` that each `var("arrival", i)` stands for
    agents: tuple[tuple[Expr, ...], ...]
    blocks: tuple[tuple[Expr, ...], ...]  # unions of agents, with their totals and levels

    @property
    def is_smooth(self) -> bool:
        """Whether every clause has a state-space form, so that a trajectory optimiser can see it."""
        return not any(clause.template.is_opaque for clause in self.clauses)


def task_margin(index: int) -> Expr:
    return var("task margin", index)


def lower(system: System) -> Requirements:
    return _Lowering(system).requirements()


class _Lowering:
    def __init__(self, system: System) -> None:
        self.system, self.problem = system, system.problem
        self.clause_set = ClauseSet()
        self.invariants: list[Invariant] = []
        self.trees: list[Requirement] = []
        found = {expr.op for expr in walk(mentioned(self.problem))}
        self.is_plain = found.isdisjoint({"prev", "first", "rho", "total"})  # then it need not be rewritten
        self.reads_whole_plan = not found.isdisjoint({"integral", "final", "time_to"})
        self.registers = Registers(self.problem, lambda value: system.causal([value], AT_FIRST_SAMPLE)[0])

    def requirements(self) -> Requirements:
        problem = self.problem
        self._add_tasks_and_limits()
        team = agents(self.system, self.clause_set.clauses)
        variable_count = sum(map(len, team))
        self.blocks = Partition(team if variable_count > ONE_BLOCK else [[*self.system.x, *problem.u]])

        cost, goals = _cost_and_goals(problem)
        whole = {i: normal_form(limit.formula) for i, limit in enumerate(problem.limits) if limit.whole_plan}
        if not self.is_plain:
            (cost,) = self.registers.read([cost])
            whole = {index: self._with_registers(formula) for index, formula in whole.items()}
        rates = {leaf: rate for leaf, rate in derivatives(cost).items() if leaf.op == "integral"}
        summed = {leaf: rate for leaf, rate in rates.items() if kinds(rate) <= {"param", "step"}}
        running = total(rate * leaf.args[0] for leaf, rate in summed.items())
        (terminal,) = substitute([cost], dict.fromkeys(summed, 0))
        read = walk([terminal, *(side for formula in whole.values() for side in _sides(formula))])

        arrivals = [expr for expr in read if expr.op == "time_to"]
        standing = dict(zip(arrivals, variables("arrival", len(arrivals))))
        self._add([(Demand(each.data, MARGIN), "arrival", i) for i, each in enumerate(arrivals)])
        standing |= self._levels(goals, cost)
        registered = walk(self.registers.terms.values())
        self.blocks.join(registered)
        totals, sums = self._totals([expr for expr in read if expr.op == "integral"])
        standing |= sums
        ended = {index: _at_the_end(formula, standing) for index, formula in whole.items()}
        self._add([(Demand(each, is_limit=True), "whole plan", index) for index, each in ended.items()])
        (terminal,) = without("final", substitute([terminal], standing))

        levels = variables("level", len(goals))
        blocks = [list(block) for block in self.blocks.groups]
        for state, integrand in totals.items():
            reads = registered if state in self.registers.terms else walk([integrand])
            owners = [block for block in blocks if not set(block).isdisjoint(reads)]
            (owners or blocks)[0].append(state)
        blocks[0] += levels
        terms = [self.clause_set.add_values(self._by_block(each)) for each in (running, terminal)]
        integrands = self.clause_set.add_values(list((totals | self.registers.terms).values()))
        return Requirements(
            clauses=tuple(self.clause_set.clauses),
            sources=tuple(self.clause_set.sources),
            invariants=tuple(self.invariants),
            trees=tuple(self.trees),
            running=tuple(terms[0]),
            terminal=tuple(terms[1]),
            totals=totals,
            integrands=tuple(integrands),
            sums=self.registers.sums,
            levels=tuple(levels),
            arrivals=tuple(arrivals),
            agents=tuple(team),
            blocks=tuple(map(tuple, blocks)),
        )

    def _add_tasks_and_limits(self) -> None:
        demands: list[tuple[Demand, Kind, int]] = []
        for index, task in enumerate(self.problem.tasks):
            margin = task_margin(index)
            formula = (
                self._in_time(normal_form(task.formula), margin) if self.reads_whole_plan else task.formula
            )
            demands.append((Demand(formula, margin), "task", index))
        for index, limit in enumerate(self.problem.limits):
            if not limit.whole_plan:
                demands.append((Demand(limit.as_task(), is_limit=True), "limit", index))
        self._add(demands)

    def _in_time(self, formula: Formula, margin: Expr) -> Formula:
        """A task's values of the whole plan, as a deadline or as a goal for the last sample."""
        if isinstance(formula, And | Or | Exact):
            parts = [
                self._in_time(part, ZERO if isinstance(formula, Exact) else margin)
                for part in children(formula)
            ]
            return formula if parts == list(children(formula)) else with_children(formula, parts)
        if not isinstance(formula, Compare) or kinds(formula.value).isdisjoint(
            {"integral", "final", "time_to"}
        ):
            return formula
        small, large = (formula.left, formula.right)[:: 1 if formula.relation[0] == "<" else -1]
        if small.op == "time_to" and kinds(large) <= STATIC and formula.relation[0] in "<>":
            early = Compare(TIME + margin, "<" if formula.strict else "<=", large, formula.text)
            return Eventually(Window(), And((Exact(_reaching(small.data, MARGIN)), early)))
        outside = walk([formula.value], lambda expr: expr.op in ("integral", "final"))
        if not all(kinds(each) <= {"param", "step"} or each.args for each in outside):
            return formula

        def so_far(expr: Expr) -> Expr | None:
            return sum_back(expr.args[0], 1, math.inf, self.problem.dt) if expr.op == "integral" else None

        left, right = without("final", rewrite([formula.left, formula.right], so_far))
        end = self.problem.steps * self.problem.dt
        self.is_plain = False
        return Eventually(Window(end, end), replace(formula, left=left, right=right))

    def _with_registers(self, formula: Formula) -> Formula:
        def rule(part: Formula) -> Formula:
            if not isinstance(part, Compare):
                return part
            left, right = self.registers.read([part.left, part.right])
            return replace(part, left=left, right=right)

        return transform(formula, rule)

    def _add(self, demands: Sequence[tuple[Demand, Kind, int]]) -> None:
        plain = [replace(demand, formula=self._in_state_space(demand.formula)) for demand, _, _ in demands]
        for tree, (_, kind, index) in zip(self.clause_set.lower(plain), demands):
            if kind in ("arrival", "whole plan"):
                self.trees.append(Requirement(tree, kind, index))
                continue
            for part in conjuncts(tree):
                self._add_part(part, kind, index)

    def _add_part(self, part: Formula, kind: Kind, index: int) -> None:
        if not isinstance(part, Always) or part.window.past:
            self.trees.append(Requirement(part, kind, index))
            return
        inner = conjuncts(part.body)
        if clauses := tuple(number_of(each) for each in inner if isinstance(each, Compare)):
            self.invariants.append(Invariant(clauses, part.window, kind, index))
        for each in inner:
            if not isinstance(each, Compare):
                self.trees.append(Requirement(Always(part.window, each), kind, index))

    def _in_state_space(self, formula: Formula) -> Formula:
        """With `prev` read from memories, and `rho(φ) >= c` as φ with c taken from each comparison."""

        def rule(part: Formula) -> Formula:
            if not isinstance(part, Compare):
                return part
            if part.left.op == "rho" and kinds(part.right) <= STATIC and part.relation[0] in "<>":
                if part.relation[0] == ">":
                    return self._in_state_space(_reaching(part.left.data, part.right))
                return self._in_state_space(_reaching(Not(part.left.data), -part.right))
            left, right = self.system.causal(self.registers.read([part.left, part.right]), AT_FIRST_SAMPLE)
            return replace(part, left=left, right=right)

        return formula if self.is_plain else transform(normal_form(formula), rule)

    def _totals(self, integrals: list[Expr]) -> tuple[dict[Expr, Expr], dict[Expr, Expr]]:
        """An integral has a total in each block that it reads. Gives their integrands, and their sums."""
        for integral in integrals:
            for term in summands(self._causal(integral.args[0]), _is_static):
                reads_total = not self.registers.terms.keys().isdisjoint(walk([term]))
                self.blocks.join(walk([term, *(self.registers.terms.values() if reads_total else ())]))
        totals = dict(self.registers.increments)
        standing = {}
        for integral in integrals:
            parts = self._by_block(integral.args[0])
            states = variables("total", len(totals) + len(parts))[len(totals) :]
            totals |= zip(states, parts)
            standing[integral] = total(states)
        return totals, standing

    def _levels(self, goals: list[tuple[Formula, Expr]], cost: Expr) -> dict[Expr, Expr]:
        """A level bounds a robustness from below. Where the cost rises with it, it bounds the negation's."""
        standing, rates = {}, derivatives(cost)
        for index, (formula, leaf) in enumerate(goals):
            level = var("level", index)
            rises = kinds(rates[leaf]) <= STATIC and evaluate([rates[leaf]], self.problem.bindings)[0] > 0
            standing[leaf] = -level if rises else level
            reached = _reaching(Not(formula) if rises else formula, level, skip_decided=leaf.op != "rho")
            self._add([(Demand(reached), "level", index)])
        return standing

    def _causal(self, value: Expr) -> Expr:
        return value if self.is_plain else self.system.causal([value], AT_FIRST_SAMPLE)[0]

    def _by_block(self, value: Expr) -> list[Expr]:
        """A sum, as one part for each set of blocks that its terms read."""
        parts: dict[tuple[int, ...], Expr] = {}
        for term, factor in summands(self._causal(value), _is_static).items():
            key = tuple(sorted(map(id, self.blocks.sets_of(walk([term])))))
            parts[key] = parts.get(key, ZERO) + factor * term
        return [part for part in parts.values() if part is not ZERO]


def _cost_and_goals(problem: Problem) -> tuple[Expr, list[tuple[Formula, Expr]]]:
    """The cost, and each formula whose robustness it reads, with the leaf that stands for that."""
    if problem.cost is not None:
        return problem.cost, [(leaf.data, leaf) for leaf in derivatives(problem.cost) if leaf.op == "rho"]
    if not problem.tasks:
        return ZERO, []
    robustness = var("robustness")
    return -robustness, [(And(tuple(task.formula for task in problem.tasks)), robustness)]


def _reaching(formula: Formula, level: Expr, skip_decided: bool = False) -> Formula:
    """A formula that holds where this one's robustness is at least `level`."""
    if isinstance(formula := normal_form(formula), Compare):
        if skip_decided and Face(formula.value).is_decided and "rho" not in kinds(formula.value):
            return formula
        return replace(formula, left=formula.value, relation=">=", right=level)
    if isinstance(formula, Exact):
        return formula
    return with_children(formula, [_reaching(part, level, skip_decided) for part in children(formula)])


def _at_the_end(formula: Formula, standing: dict[Expr, Expr]) -> Formula:
    def rule(part: Formula) -> Formula:
        if not isinstance(part, Compare):
            return part
        left, right = without("final", substitute([part.left, part.right], standing))
        return replace(part, left=left, right=right)

    return transform(formula, rule)


def _sides(formula: Formula) -> list[Expr]:
    if isinstance(formula, Compare):
        return [formula.left, formula.right]
    return [side for part in children(formula) for side in _sides(part)]


def _is_static(factor: Expr) -> bool:
    return factor.op == "const" or factor.kind in ("param", "step")
