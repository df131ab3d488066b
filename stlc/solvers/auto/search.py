"""Stage 2: global search. Path-integral learning on a few knots that a feedback law tracks.

Min-robustness sees one violation at a time, so rollouts are scored by their summed shortfall:
`and` and `always` add, `or` and `eventually` take the least.
"""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from stlc.codegen.emit import KEY, LANES
from stlc.codegen.float32 import normals
from stlc.codegen.native import addresses, build, empty
from stlc.ir.expr import ONE, ZERO, Expr, dot, substitute, total, var, variables, walk
from stlc.ir.formula import And, Compare, Eventually, Window, comparisons
from stlc.ir.semantics import MARGIN, Planned, expand, final, worst_if_nan
from stlc.ir.system import formulas_in
from stlc.planning.demands import AHEAD, Demand, at_least, atoms, scalars_of
from stlc.planning.run import Run
from stlc.planning.scales import scales_of
from stlc.runtime.grid import Grid
from stlc.runtime.program import Binding
from stlc.runtime.rollout import Block, Rollout, scoring
from stlc.runtime.stepping import CLIPPED, FINER, follow
from stlc.solvers.auto.guides import Guide, guides_of
from stlc.solvers.auto.sampling_update import Lanes, explore

SLACK = 2e-6  # of a comparison's scale: float32's rounding must neither fail a limit nor pass a task
MOST_KNOTS, MOST_BLOCKS = 64, 4
_CLOSE_ENOUGH = 0.02  # for an equality, which only refinement can meet


class Shortfall(Planned):
    """Zero where a demand is met, and below that by the sum of what it lacks."""

    true = ZERO
    over_window = "total"
    reaching = "until_total"

    def __init__(self, weights: dict[Expr, Expr], slack: float) -> None:
        super().__init__()
        self.weights, self.slack = weights, slack

    def compare(self, formula: Compare) -> Expr:
        value = expand([formula.left])[0] * self.weights[formula.left]
        value = _CLOSE_ENOUGH - value.apply("abs") if formula.relation == "==" else value + self.slack
        return worst_if_nan(value).at_most(0)

    def both(self, left: Expr, right: Expr) -> Expr:
        return left + right


@dataclass(frozen=True)
class Attempt:
    """How one search is run."""

    guide: Guide
    key: int
    knots: int  # for each input
    generations: int
    blocks: int = MOST_BLOCKS  # of sixteen samples
    spread: float = 1.0  # as a share of the guide's
    thrift: float = 0.0  # the weight of the cost
    fine: bool = False  # also score the fine grid
    around: np.ndarray | None = None  # a trace to search near
    evidence: float = 1.0  # what it counts for, if it ends at an optimum that is known already
    emphasis: np.ndarray | float = 1.0  # on each demand


class Search:
    """The compiled rollout and scoring."""

    def __init__(self, run: Run) -> None:
        problem, system, scales = run.problem, run.confirmer.system, scales_of(run)
        self.pattern = np.any([guide.gains for guide in guides_of(run)], axis=0)
        gains, forward = variables("gain", self.pattern.sum()), variables("feedforward", len(problem.u))
        errors = np.array([state - var("origin", index) for index, state in enumerate(problem.x)])
        pending = iter(gains)
        law = [u + dot(islice(pending, row.sum()), errors[row]) for u, row in zip(forward, self.pattern)]
        self.rollout = Rollout(system, law, reads=forward, scalars=gains)
        self.noise = build(LANES, [], normals(2), [KEY])

        goals = formulas_in(problem, "time_to")
        arrivals = [Demand(Eventually(Window(), at_least(goal, MARGIN * AHEAD)), "task") for goal in goals]
        self.demands = [demand for demand in (*scales.demands, *arrivals) if not _is_plain_bound(demand)]
        values = atoms(self.demands)
        weights, emphasis = variables("weight", len(values)), variables("emphasis", len(self.demands))
        strict, lenient = (Shortfall(dict(zip(values, weights)), slack) for slack in (-SLACK, SLACK))
        parts = [(strict if d.kind == "task" else lenient).value(d.formula) for d in self.demands]
        diverged = total(final(state) - final(state) for state in problem.x)  # NaN or zero
        tasks = And(tuple(task.formula for task in problem.tasks))
        cost = problem.cost or -Planned().lower(tasks).at_most(1e9)
        outputs = [diverged - dot(emphasis, parts), *expand([cost])]
        if run.history is None:
            outputs = substitute(outputs, {AHEAD: ONE})
        scalars = dict.fromkeys(emphasis, 1.0) | dict(zip(weights, 1 / scales.of(values)))
        self.program = scoring(problem, outputs, scalars | scalars_of(problem), [AHEAD])
        self.operations = len(walk(outputs)) + len(walk(system.advance)) + len(gains)  # in a step


class Searcher:
    """One thread's memory for searching."""

    def __init__(self, run: Run, search: Search) -> None:
        problem, self.search, self.stepper = run.problem, search, run.confirmer.stepper.copy()
        self.signals = np.zeros((len(problem.w) + 1, problem.steps + 1))  # and last, AHEAD
        self.block = Block(search.rollout, self.signals[:-1])
        if run.plant:
            run.plant.drive(self.block)
        self.coarse = self.block.bind(search.program, self.signals[-1:])
        self.fine: Binding | None = None
        self.samples = empty(LANES, 1, MOST_BLOCKS * MOST_KNOTS * len(problem.u) + 1)[0]
        self.results = empty(LANES, 1, 3 + MOST_BLOCKS)[0]
        self.key, self.noise_rows = np.zeros(1), np.zeros(2, np.int64)
        block, shortfall, cost = self.block, *(row.ctypes.data for row in self.coarse.outputs)
        self.lanes = Lanes(
            (search.noise.address, self.noise_rows.ctypes.data, self.key.ctypes.data),
            (block.kernel.address, block.table.ctypes.data, block.scalars.ctypes.data),
            block.reads.ctypes.data,
            block.trace.ctypes.data,
            0,
            (self.coarse.address, 0),
            (shortfall, cost, 0),
            self.stepper.states,
        )

    def prepare(self, run: Run) -> None:
        """Take in this run's signals and history."""
        self.signals[:-1], self.signals[-1] = run.signal_rows[:, : self.stepper.steps + 1], run.ahead
        self.block.resume(run.known, run.start)
        self.fine = None

    def _with_fine_grid(self, run: Run, attempt: Attempt) -> Lanes:
        if self.fine is None:
            program, grid = self.search.program, Grid.of(run.problem, FINER)
            self._fine_trace = trace = empty(LANES, len(self.block.trace), grid.size)
            rows = *trace[: len(run.problem.x)], *trace[self.stepper.input_rows]
            self.fine = program.bind(grid, [*rows, *np.repeat(self.signals, FINER, axis=1)])
            self.fine.scalars *= [leaf.kind != "margin" for leaf in program.scalars]
        per_sample = np.array([demand.kind != "whole plan" for demand in self.search.demands])
        self.fine.scalars[: len(per_sample)] = per_sample * attempt.emphasis
        outputs = *self.lanes.outputs[:2], self.fine.outputs[0].ctypes.data
        both = self.coarse.address, self.fine.address
        return self.lanes._replace(fine_trace=self._fine_trace.ctypes.data, scoring=both, outputs=outputs)

    def find(self, run: Run, attempt: Attempt) -> tuple[np.ndarray, float, int]:
        """The best trace of one search, in float64; its shortfall; and the rollouts made."""
        guide, start, stepper, origin = attempt.guide, run.start, self.stepper, np.array(run.problem.initial)
        steps, inputs, count = stepper.steps, stepper.inputs, len(origin)
        knots_each = max(min(attempt.knots, steps - start, MOST_KNOTS), 2)
        size, base = knots_each * inputs, np.empty((inputs, steps))
        if attempt.around is None:
            base[:] = guide.centre[:, None]
        else:
            around = attempt.around[:, :steps]
            base[:] = around[stepper.input_rows] - guide.gains @ (around[:count] - origin[:, None])
        gains = guide.gains[self.search.pattern]
        self.block.scalars[1 : 1 + len(gains)] = gains
        knots = np.zeros((3, size))
        knots[1] = np.repeat(guide.spread * attempt.spread, knots_each)
        samples = self.samples[: attempt.blocks * size].reshape(attempt.blocks, size, LANES.width)
        self.noise_rows[:] = addresses(self.samples[:: (attempt.blocks * size + 1) // 2][:2])
        self.key[0] = attempt.key
        self.coarse.scalars[: len(self.search.demands)] = attempt.emphasis
        lanes = self._with_fine_grid(run, attempt) if attempt.fine else self.lanes
        shortfall, _, generations = explore(
            lanes, base, knots, samples, self.results, self.key, start, attempt.generations, attempt.thrift
        )

        # The same law in float64: its feedback holds an unstable plant on the same path.
        places = np.linspace(0, knots_each - 1, steps - start)
        for row, best in zip(base, knots[2].reshape(inputs, -1)):
            row[start:] += np.interp(places, np.arange(knots_each), best)
        reference, trace = np.zeros_like(run.known), run.known.copy()
        reference[:count], reference[stepper.input_rows, :steps] = origin[:, None], base
        feedback = np.zeros((steps, inputs, stepper.states + inputs + 1))
        feedback[:, :, :count] = guide.gains
        follow(stepper, CLIPPED, trace, reference, feedback, 0.0, start)
        return trace, shortfall, generations * attempt.blocks * LANES.width


def _is_plain_bound(demand: Demand) -> bool:
    """On one input, so that no rollout can break it."""
    values = [part.left for part in comparisons(demand.formula)]
    leaves = [expr for expr in walk(values) if expr.op in ("var", "prev") and expr.kind != "param"]
    return demand.kind == "limit" and len(values) == len(leaves) == 1 and leaves[0].kind == "input"
