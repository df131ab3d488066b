"""The kernels that step each block of a system. Blocks with the same equations share them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

from stlc.codegen.emit import SERIES, Layout
from stlc.codegen.float64 import vectorised
from stlc.codegen.native import Kernel, build_on
from stlc.ir import integrators
from stlc.ir.corners import SOFT_COST, rounded
from stlc.ir.enclosure import jumps
from stlc.ir.expr import TIME, ZERO, Expr, dot, substitute, var, variables, walk
from stlc.ir.integrators import SPAN, Arc
from stlc.ir.operators import OPERATORS
from stlc.ir.requirements import AT_FIRST_SAMPLE
from stlc.ir.semantics import INF
from stlc.ir.system import IN_FIRST_STEP, System

TOLERANCE = var("tolerance")  # the error allowed in one substep, as a share of a state's travel
_MIDPOINT = (1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16)  # the weights of a quartic's control points there


@dataclass(frozen=True)
class Equations:
    """One block's equations. Its variables are numbered from zero: states, memories, then inputs."""

    integrator: str
    dynamics: tuple[Expr, ...]  # of the first states, which are the mission's own
    held: tuple[Expr, ...]  # each memory as the dynamics read it
    following: tuple[Expr, ...]  # each memory's next value
    size: int  # the number of variables
    signals: tuple[Expr, ...]
    scalars: tuple[Expr, ...]

    @property
    def variables(self) -> list[Expr]:
        return variables("state", self.size)

    @property
    def is_linear(self) -> bool:
        """Whether its Jacobian is the same along any plan."""
        return integrators.is_affine([*self.dynamics, *self.following], set(self.variables))

    @property
    def switches(self) -> bool:
        """Whether its rates can jump within a step as the states move."""
        moving = set(self.variables[: len(self.dynamics)])
        return not moving.isdisjoint(walk(jumps(self.dynamics)))


@dataclass(frozen=True)
class Block:
    equations: Equations
    variables: tuple[Expr, ...]  # the system's own, in the order of the equations'
    scalars: tuple[Expr, ...]  # likewise


def block_of(
    system: System, members: Sequence[Expr], totals: Mapping[Expr, Expr], columns: Mapping[Expr, int]
) -> Block:
    """Totals and levels count as memories, since they too change only from sample to sample."""
    problem = system.problem
    ordered = sorted(members, key=lambda member: (member.kind == "input", columns[member]))
    own = [member for member in ordered if columns[member] < len(problem.initial)]
    memories = [member for member in ordered[len(own) :] if member.kind != "input"]
    sizes = {member: var("size", columns[member]) for member in ordered}
    held, following = [], []
    for memory in memories:
        if memory.kind == "state":
            place = columns[memory] - len(problem.initial)
            held.append(system.held[place])
            following.append(system.remembered[place])
        else:
            held.append(memory)
            following.append(memory + rounded([totals.get(memory, ZERO)], SOFT_COST, sizes)[0])
    dynamics = [system.dynamics[columns[state]] for state in own]
    exprs = substitute([*dynamics, *held, *following], {AT_FIRST_SAMPLE: IN_FIRST_STEP})

    known = {*ordered, TIME, *problem.w}
    scalars = [var(kind, columns[state]) for kind in ("origin", "floor") for state in own] + [TOLERANCE]
    scalars += [leaf for leaf in walk(exprs) if leaf.op == "var" and leaf not in known]
    slots = variables("scalar", len(scalars))
    exprs = substitute(exprs, dict(zip([*ordered, *scalars], [*variables("state", len(ordered)), *slots])))
    parts = exprs[: len(own)], exprs[len(own) : len(own) + len(held)], exprs[len(own) + len(held) :]
    equations = Equations(
        problem.integrator,
        tuple(parts[0]),
        tuple(parts[1]),
        tuple(parts[2]),
        len(ordered),
        tuple(problem.w),
        tuple(slots),
    )
    return Block(equations, tuple(ordered), tuple(scalars))


def step_kernel(equations: Equations, layout: Layout) -> Kernel:
    """One substep. After the variables' rows it writes the error ratio, and then six rows for each state.

    Those come in groups: the ends, the midpoints, the three inner control points, and the errors.
    """
    x = equations.variables[: len(equations.dynamics)]
    if equations.integrator == "discrete":
        return _kernel(equations, layout, dict(enumerate(equations.dynamics, equations.size + 1)))
    if equations.integrator == "euler":
        ends = [state + SPAN * rate for state, rate in zip(x, equations.dynamics)]
        return _kernel(equations, layout, dict(enumerate(ends, equations.size + 1)))
    arcs = integrators.exact(x, equations.dynamics) or integrators.dormand_prince(x, equations.dynamics)
    outputs = [_error_ratio(x, arcs, equations.scalars), *(arc.end for arc in arcs)]
    outputs += [dot(_MIDPOINT, (state, *arc.controls)) for state, arc in zip(x, arcs)]
    outputs += [arc.controls[index] for index in range(3) for arc in arcs]
    outputs += [arc.error for arc in arcs]
    return _kernel(equations, layout, dict(enumerate(outputs, equations.size)))


def operations(equations: Equations) -> float:
    """About how many nanoseconds the step kernel takes. A call of the maths library counts for more."""
    nodes = walk([*equations.dynamics, *equations.following])
    work = sum(
        12 if expr.op in OPERATORS and OPERATORS[expr.op].code.startswith("libm") else 0.4 for expr in nodes
    )
    x = equations.variables[: len(equations.dynamics)]
    staged = equations.integrator == "rk4" and not integrators.exact(x, equations.dynamics)
    return 7 * work + 15 * len(x) if staged else work + 2 * len(x)


def memory_kernel(equations: Equations, layout: Layout) -> Kernel:
    """Replaces each memory by its held value, and writes its next value after the step kernel's rows."""
    count = len(equations.dynamics)
    writes = dict(enumerate(equations.following, equations.size + 1 + 6 * count))
    return _kernel(equations, layout, writes | dict(enumerate(equations.held, count)))


def _kernel(equations: Equations, layout: Layout, writes: Mapping[int, Expr]) -> Kernel:
    if layout is SERIES:
        writes = dict(zip(writes, vectorised(writes.values())))
    rows = {variable: row for row, variable in enumerate(equations.variables)}
    return build_on(layout, rows, {}, [TIME, SPAN, *equations.signals, *equations.scalars], writes)


def _error_ratio(x: Sequence[Expr], arcs: Sequence[Arc], scalars: Sequence[Expr]) -> Expr:
    """The largest error over what is allowed: infinite for a NaN, and zero if the start was lost already."""
    origins, floors, tolerance = scalars[: len(x)], scalars[len(x) : 2 * len(x)], scalars[2 * len(x)]
    ratios = []
    for state, arc, origin, floor in zip(x, arcs, origins, floors):
        if arc.error is not ZERO:
            travel = (state - origin).apply("abs") + (arc.end - state).apply("abs") + floor
            ratios.append(arc.error / (tolerance * travel))
    if not ratios:
        return ZERO
    worst = reduce(lambda left, right: left.apply("max", right), ratios)
    size = reduce(Expr.__add__, (state.apply("abs") for state in x))
    return size.below(INF, worst.below(INF, worst, INF), 0)
