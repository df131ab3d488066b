"""A mission's dynamics as a state-space system, with a memory state for each `prev` of a variable."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stlc.ir import integrators
from stlc.ir.expr import TIME, ZERO, Expr, evaluate, kinds, rewrite, substitute, var, variables, walk
from stlc.ir.formula import Formula, comparisons
from stlc.ir.integrators import SPAN
from stlc.ir.problem import Problem
from stlc.ir.saturation import saturated
from stlc.ir.semantics import FIRST, MARGIN, STEP, prev
from stlc.ir.shapes import VARYING

POINTWISE = {*VARYING, "param", "step", "first", "prev"}  # what an expression of one sample may read
IN_FIRST_STEP = TIME.below(STEP * 0.999, 1, 0)


@dataclass(frozen=True)
class System:
    """The mission's states come first, and then the memories."""

    problem: Problem
    memories: dict[Expr, Expr]  # by what each remembers: a variable, `FIRST`, or an earlier memory's `prev`

    @property
    def x(self) -> list[Expr]:
        return variables("state", len(self.problem.initial) + len(self.memories))

    @cached_property
    def leaves(self) -> list[Expr]:
        """The rows of a trace."""
        return [*self.x, *self.problem.u, TIME, *self.problem.w]

    @cached_property
    def dynamics(self) -> list[Expr]:
        """The plant's rates or next values. A memory here stands for its `held` value."""
        equations = self.problem.plant or self.problem.dynamics
        return self._read_memories(equations, IN_FIRST_STEP, held=False) if self.memories else list(equations)

    @cached_property
    def remembered(self) -> list[Expr]:
        """Each memory's next value."""
        return self.causal(self.memories)

    @cached_property
    def held(self) -> list[Expr]:
        """Each memory as `prev` gives it, which at the first sample is the value now."""
        pairs = zip(self.remembered, self.memories.values())
        return [ZERO.below(IN_FIRST_STEP, value, memory) for value, memory in pairs]

    @cached_property
    def saturated(self) -> list[Expr]:
        """The inputs, within their limits."""
        return self.causal(saturated(self.problem))

    def initial(self, problem: Problem) -> list[float]:
        """The start of every state, for a problem of this structure."""
        start = dict(zip(problem.x, problem.initial)) if self.memories else {}
        return [*problem.initial, *(start.get(value, 0.0) for value in self.memories)]

    @cached_property
    def is_exact(self) -> bool:
        """Whether one `substep` has no error, however long it is."""
        return self.problem.integrator != "rk4" or self._series is not None

    @property
    def is_polynomial(self) -> bool:
        """Whether it is a chain of integrators, whose states grow only as powers of time."""
        return self.problem.integrator != "discrete" and self._series is not None

    @cached_property
    def straight(self) -> list[bool]:
        """Whether each of the mission's states moves in a straight line within a step."""
        moving = {*self.problem.x, TIME} if self.problem.integrator == "rk4" else set()
        return [moving.isdisjoint(walk([rate])) for rate in self.dynamics]

    @cached_property
    def _series(self) -> list[integrators.Arc] | None:
        return integrators.exact(self.problem.x, self.dynamics)

    @cached_property
    def substep(self) -> list[Expr]:
        """The mission's states after `SPAN`, by a fixed step with no estimate of its error."""
        x = self.problem.x
        if self.problem.integrator == "discrete":
            return self.dynamics
        if self.problem.integrator == "euler":
            return [state + SPAN * rate for state, rate in zip(x, self.dynamics)]
        return (
            [arc.end for arc in self._series] if self._series else integrators.runge_kutta(x, self.dynamics)
        )

    def advance(self, substeps: int = 1) -> list[Expr]:
        """Every state's next value, by so many equal substeps."""
        span = STEP / substeps
        given = {SPAN: span, **dict(zip(self.memories.values(), self.held))}
        reached = self.problem.x
        for index in range(substeps):
            now = {TIME: TIME + span * index, **dict(zip(self.problem.x, reached))}
            reached = substitute(self.substep, given | now)
        return [*reached, *self.remembered]

    def causal(self, roots: Iterable[Expr], first: Expr = IN_FIRST_STEP) -> list[Expr]:
        """With each `prev` read from a memory. `first` is above zero where there is no sample before."""
        return self._read_memories(roots, first, held=True)

    @cached_property
    def _readings(self) -> dict[tuple[Expr, Expr], Expr]:
        """By memory and `first`. A long delay is a chain of memories, each read through those before it."""
        return {}

    def _read_memories(self, roots: Iterable[Expr], first: Expr, held: bool) -> list[Expr]:
        def rule(expr: Expr) -> Expr | None:
            if expr is FIRST:
                return first
            if expr.op != "prev" or expr.args[0] not in self.memories:
                return None
            memory = self.memories[expr.args[0]]
            if held and (memory, first) not in self._readings:
                self._readings[memory, first] = ZERO.below(first, self.causal(expr.args, first)[0], memory)
            return self._readings[memory, first] if held else memory

        roots = _prev_of_variables(roots)
        leaves = walk(roots, lambda expr: expr.op == "prev" and expr.args[0] in self.memories)
        return substitute(roots, {leaf: new for leaf in leaves if (new := rule(leaf))})

    def reads_state(self, value: Expr) -> bool:
        """Whether it reads one of the mission's states, now or earlier. An input's memory does not count."""
        others = {memory for remembered, memory in self.memories.items() if "state" not in kinds(remembered)}
        return any(leaf.kind == "state" and leaf not in others for leaf in walk([value]))

    def on_trace(self, roots: Iterable[Expr], trace: np.ndarray, scalars: Mapping[Expr, float]) -> np.ndarray:
        """Pointwise expressions at each column of a trace: a row each."""
        rows = evaluate(self.causal(roots), {**scalars, **dict(zip(self.leaves, trace))})
        return np.array(np.broadcast_arrays(trace[0], *rows))[1:]

    def remember(self, trace: np.ndarray, problem: Problem) -> None:
        """Fill in a trace's memories, from its other rows."""
        initial = self.initial(problem)
        for value, memory in self.memories.items():
            row = memory.data[1]
            trace[row, 0] = initial[row]
            trace[row, 1:] = self.on_trace([value], trace[:, :-1], constants(problem))[0]


def system_of(problem: Problem) -> System:
    equations = problem.plant or problem.dynamics
    delayed = [expr for expr in walk([*equations, *mentioned(problem)]) if expr.op == "prev"]
    memories: dict[Expr, Expr] = {}
    for expr in walk(_prev_of_variables(delayed)):
        if expr.op == "prev" and kinds(expr) <= POINTWISE:
            memories[expr.args[0]] = var("state", len(problem.initial) + len(memories))
    return System(problem, memories)


def _prev_of_variables(roots: Iterable[Expr]) -> list[Expr]:
    """`prev(a + b)` becomes `prev(a) + prev(b)`, so that a memory follows one variable between samples."""

    def rule(expr: Expr) -> Expr | None:
        if expr.op != "prev" or expr.args[0].op == "prev" or not kinds(expr) <= POINTWISE:
            return None
        inside = walk(expr.args, lambda e: e.op == "prev")
        leaves = [e for e in inside if e.kind in VARYING or e.op in ("prev", "first")]
        return substitute(expr.args, {leaf: prev(leaf) for leaf in leaves})[0]

    return rewrite(roots, rule)


def constants(problem: Problem) -> dict[Expr, float]:
    """The scalars that any of a mission's kernels may read."""
    origins = dict(zip(variables("origin", len(problem.initial)), problem.initial))
    return problem.bindings | origins | {STEP: problem.dt, MARGIN: problem.margin}


def mentioned(problem: Problem) -> Sequence[Expr]:
    """Every expression of the tasks, limits and cost, also inside `rho` and `time_to`."""
    found: list[Expr] = []
    fresh, formulas = [problem.cost or ZERO], problem.formulas
    while fresh or formulas:
        fresh += [side for part in comparisons(*formulas) for side in (part.left, part.right)]
        found += fresh
        fresh, formulas = [], [expr.data for expr in walk(fresh) if expr.op in ("rho", "time_to")]
    return found


def formulas_in(problem: Problem, op: str) -> list[Formula]:
    """The formula of each `time_to`, or of each `rho`, wherever the mission has one."""
    return [expr.data for expr in walk(mentioned(problem)) if expr.op == op]
