"""A mission's dynamics as one discrete step, with a memory for each `prev`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from stlc.ir.expr import TIME, ZERO, Expr, evaluate, kinds, rewrite, substitute, var, variables, walk
from stlc.ir.formula import Formula, comparisons
from stlc.ir.problem import Problem
from stlc.ir.saturation import saturated
from stlc.ir.semantics import FIRST, MARGIN, STEP

SPAN = var("span")  # the time that a step integrates over: dt, or a tenth of it on the fine grid
POINTWISE = {"state", "input", "signal", "param", "time", "step", "first", "prev"}


@dataclass(frozen=True)
class System:
    """The mission's states come first. Those after them are bookkeeping."""

    problem: Problem
    advance: list[Expr]  # each state's next value
    initial: list[float]
    saturated: list[Expr]  # the inputs, within their limits
    memories: dict[Expr, Expr]  # the state that remembers each expression

    @property
    def x(self) -> list[Expr]:
        return variables("state", len(self.advance))

    @property
    def leaves(self) -> list[Expr]:
        """The rows of a trace."""
        return [*self.x, *self.problem.u, TIME, *self.problem.w]

    def causal(self, roots: Iterable[Expr]) -> list[Expr]:
        """With each `prev` read from its memory."""
        return _causal(roots, dict(self.memories))

    def on_trace(self, roots: Iterable[Expr], trace: np.ndarray, scalars: Mapping[Expr, float]) -> np.ndarray:
        """Pointwise expressions at each column of a trace: a row each."""
        rows = evaluate(self.causal(roots), {**scalars, **dict(zip(self.leaves, trace))})
        return np.array(np.broadcast_arrays(trace[0], *rows))[1:]

    def remember(self, trace: np.ndarray) -> None:
        """Fill in a trace's memories, from its other rows."""
        for value, memory in self.memories.items():
            row = memory.data[1]
            trace[row] = self.initial[row], *self.on_trace([value], trace[:, :-1], constants(self.problem))[0]

    def extended(self, advance: Sequence[Expr]) -> "System":
        """With more states, which start at zero."""
        return replace(self, advance=[*self.advance, *advance], initial=self.initial + [0.0] * len(advance))


def constants(problem: Problem) -> dict[Expr, float]:
    """The scalars that any of a mission's kernels may read."""
    origins = dict(zip(variables("origin", len(problem.initial)), problem.initial))
    return problem.bindings | origins | {STEP: problem.dt, SPAN: problem.dt, MARGIN: problem.margin}


def discretise(problem: Problem, rates: Sequence[Expr] | None = None) -> System:
    """The step of `rates`, by default the plant's."""
    x, rates = problem.x, rates or problem.plant or problem.dynamics
    memories: dict[Expr, Expr] = {}
    count = len(x)
    advance = _causal(_integrate(problem, rates), memories, count)
    limited = _causal(saturated(problem), memories, count)
    _causal(mentioned(problem), memories, count)
    at_start = {**constants(problem), **dict(zip(x, problem.initial))}
    at_start |= dict.fromkeys([*problem.u, *problem.w, TIME, *memories.values()], 0.0)
    remembered = [float(value) if abs(value) < 1e300 else 0.0 for value in evaluate(memories, at_start)]
    return System(problem, [*advance, *memories], [*problem.initial, *remembered], limited, memories)


def mentioned(problem: Problem) -> list[Expr]:
    """Every expression of the tasks, limits and cost, also inside `rho` and `time_to`."""
    found, fresh = [], [problem.cost or ZERO, *(part.value for part in comparisons(*problem.formulas))]
    while fresh:
        found += fresh
        inside = [expr.data for expr in walk(fresh) if expr.op in ("rho", "time_to")]
        fresh = [part.value for part in comparisons(*inside)]
    return found


def formulas_in(problem: Problem, op: str) -> list[Formula]:
    """The formula of each `time_to`, or of each `rho`, wherever the mission has one."""
    return [expr.data for expr in walk(mentioned(problem)) if expr.op == op]


def _causal(roots: Iterable[Expr], memories: dict[Expr, Expr], count: int | None = None) -> list[Expr]:
    """With `count`, a new memory takes the next free state."""
    first = TIME.below(STEP * 0.999, 1, 0)

    def rule(expr: Expr) -> Expr | None:
        if expr is FIRST:
            return first
        if expr.op != "prev":
            return None
        (value,) = expr.args
        if count is not None and value not in memories and kinds(value) <= POINTWISE:
            memories[value] = var("state", count + len(memories))
        return ZERO.below(first, value, memories[value]) if value in memories else None

    return rewrite(roots, rule)


def _integrate(problem: Problem, rates: Sequence[Expr]) -> list[Expr]:
    x = problem.x
    if problem.integrator == "discrete":
        return list(rates)
    if problem.integrator == "euler":
        return [state + SPAN * rate for state, rate in zip(x, rates)]
    held = {expr: expr for expr in walk(rates) if expr.op == "prev"}
    stages = [list(rates)]
    for lead in (SPAN * 0.5, SPAN * 0.5, SPAN):
        ahead = {state: state + lead * rate for state, rate in zip(x, stages[-1])}
        stages.append(substitute(rates, held | ahead | {TIME: TIME + lead}))
    return [state + SPAN / 6 * (a + 2 * b + 2 * c + d) for state, a, b, c, d in zip(x, *stages)]
