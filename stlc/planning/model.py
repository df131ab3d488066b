"""The compiled model: all that follows from a mission's structure, and nothing that follows from its values.

It never changes. Its kernels are made when they are first needed, and read every param, start and margin
from an array of scalars, so one model serves every instance and every thread.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from stlc.codegen.clock import compiling
from stlc.codegen.emit import SCALAR, SERIES, Layout
from stlc.codegen.native import Kernel, build_on
from stlc.ir import judging, requirements
from stlc.ir.corners import SOFT_CONSTRAINT, SOFT_COST
from stlc.ir.even_steps import on_even_steps
from stlc.ir.expr import TIME, Expr, var, variables, walk
from stlc.ir.problem import Problem
from stlc.ir.requirements import AT_FIRST_SAMPLE, task_margin
from stlc.ir.semantics import MARGIN, STEP
from stlc.ir.system import system_of
from stlc.planning.clause_table import ClauseTable
from stlc.runtime import step_kernels
from stlc.runtime.program import Program
from stlc.runtime.step_kernels import TOLERANCE, Block

T = TypeVar("T")


@dataclass(frozen=True)
class Dynamics:
    """Each block's kernels and tables, as `stepping.Stepper` lays them out."""

    blocks: np.ndarray
    members: np.ndarray
    scalars: np.ndarray  # by block: the place of each of its own scalars among the model's
    linear: np.ndarray  # by block: whether its Jacobians are the same along any plan
    kernels: tuple[Kernel, ...]
    operations: float  # in one substep of a typical block


class Model:
    """A path has a column for each of `columns`: the rows of a trace, then the totals and the levels."""

    def __init__(self, problem: Problem) -> None:
        """Only the problem's structure is used."""
        self.problem = problem = on_even_steps(problem)
        self.system = system_of(problem)
        self.requirements = lowered = requirements.lower(self.system)
        self.columns = _numbered([*self.system.leaves, *lowered.totals, *lowered.levels])
        self.state_count = len(self.system.x)
        self.time_column = self.columns[TIME]
        self.input_columns = slice(self.state_count, self.time_column)
        self.continuous = self._continuous_columns()
        self.straight = np.ones(
            len(self.columns), bool
        )  # the columns that move in straight lines within a step
        self.straight[: len(problem.initial)] = self.system.straight

        width = len(self.columns)
        given = [STEP, MARGIN, *problem.bindings, *variables("origin", self.state_count)]
        given += map(task_margin, range(len(problem.tasks)))
        chosen = [AT_FIRST_SAMPLE, SOFT_COST, SOFT_CONSTRAINT, TOLERANCE]
        chosen += [
            *variables("arrival", len(lowered.arrivals)),
            *variables("size", width),
            *variables("floor", width),
        ]
        constants = {leaf: None for clause in lowered.clauses for leaf in clause.leaves if leaf.op == "const"}
        self.given = tuple(given)  # the scalars that an instance's values fix
        self.scalars = _numbered([*given, *chosen, *constants])  # each face's weight follows these
        self.clauses = ClauseTable(lowered, self.columns, self.scalars, self.continuous)
        self._defaults = np.r_[
            np.zeros(len(chosen)), [leaf.data for leaf in constants], np.ones(self.clauses.faces)
        ]
        self._derived: dict[Hashable, Any] = {}

    def values(self, problem: Problem) -> np.ndarray:
        """The scalars for a problem of this structure, with every weight at one."""
        margins = [max(task.margin, 0) for task in problem.tasks]
        given = [problem.dt, problem.margin, *problem.param_values, *self.system.initial(problem), *margins]
        return np.concatenate([given, self._defaults])

    def places(self, kind: str, count: int) -> slice:
        """Where `variables(kind, count)` lie among the scalars."""
        first = self.scalars.get(var(kind, 0), 0)
        return slice(first, first + count)

    def derived(self, build: Callable[..., T], *arguments: Hashable) -> T:
        """`build(model, *arguments)`, made once. A method keeps its own kernels this way."""
        key = build, *arguments
        if key not in self._derived:
            self._derived[key] = build(self, *arguments)
        return self._derived[key]

    def _continuous_columns(self) -> np.ndarray:
        flows = self.problem.integrator != "discrete"
        continuous = np.zeros(len(self.columns), bool)
        continuous[: len(self.problem.initial)] = continuous[self.time_column] = flows
        for value, memory in self.system.memories.items():
            continuous[self.columns[memory]] = flows and any(
                e.kind in ("state", "time") for e in walk([value])
            )
        return continuous

    @cached_property
    def saturation(self) -> Kernel:
        """Brings the inputs within their limits, in place. Its table has a row for each column."""
        with compiling():
            writes = dict(enumerate(self.system.saturated, self.state_count))
            return build_on(SCALAR, self.columns, {}, self.given, writes)

    @cached_property
    def judge(self) -> Program:
        """From a trace: each task's robustness, each limit's, each arrival's, and the cost."""
        found = judging.verdicts(self.problem)
        outputs = [*found.tasks, *found.limits, *found.arrivals, found.cost]
        return Program(SERIES, outputs, self.system.leaves, dict.fromkeys(self.given, 0.0))

    def dynamics(self, layout: Layout = SCALAR, whole: bool = False) -> Dynamics:
        """The kernels that step it. If `whole`, the system is one block, as a Python plant needs."""
        return self.derived(_dynamics, layout, whole)


def _numbered(leaves: list[Expr]) -> dict[Expr, int]:
    return {leaf: place for place, leaf in enumerate(leaves)}


def _dynamics(model: Model, layout: Layout, whole: bool) -> Dynamics:
    groups = model.requirements.blocks
    if whole:
        groups = (tuple(member for group in groups for member in group),)
    blocks = [
        step_kernels.block_of(model.system, group, model.requirements.totals, model.columns)
        for group in groups
    ]
    kernels = {}
    with compiling():
        for equations in dict.fromkeys(block.equations for block in blocks):
            memory = step_kernels.memory_kernel(equations, layout) if equations.held else None
            facts = equations.switches, equations.is_linear and not model.problem.plant
            kernels[equations] = step_kernels.step_kernel(equations, layout), memory, *facts

    def row(block: Block) -> list[int]:
        equations = block.equations
        step, memory, switches, _ = kernels[equations]
        states = len(equations.dynamics) + len(equations.held)
        levels = sum(member.kind == "level" for member in block.variables)
        counts = [len(equations.dynamics), states - levels, states, equations.size]
        return [
            step.address,
            memory.address if memory else 0,
            *counts,
            equations.integrator == "rk4",
            switches,
        ]

    return Dynamics(
        blocks=np.array([row(block) for block in blocks], np.int64),
        members=_padded([[model.columns[member] for member in block.variables] for block in blocks]),
        scalars=_padded([[model.scalars[scalar] for scalar in block.scalars] for block in blocks]),
        linear=np.array([kernels[block.equations][3] for block in blocks]),
        kernels=tuple(kernel for made in kernels.values() for kernel in made[:2] if kernel),
        operations=float(np.mean([step_kernels.operations(equations) for equations in kernels])),
    )


def _padded(rows: list[list[int]]) -> np.ndarray:
    width = max(map(len, rows))
    return np.array([row + [0] * (width - len(row)) for row in rows], np.int64)
