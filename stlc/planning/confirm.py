"""The float64 pass that alone can call a plan satisfied. It trusts nothing but the plan's inputs."""

from itertools import compress

import numpy as np

from stlc.codegen.emit import SERIES
from stlc.codegen.native import empty
from stlc.ir.expr import ONE, ZERO, Expr, total
from stlc.ir.formula import Compare, Window, comparisons
from stlc.ir.limits import ROUNDING, tolerant
from stlc.ir.problem import Problem, labels
from stlc.ir.semantics import MARGIN, Planned, expand, scan
from stlc.ir.system import constants, discretise, formulas_in
from stlc.planning.plan import Plan
from stlc.runtime.grid import Grid
from stlc.runtime.program import Program
from stlc.runtime.python_plant import PythonPlant
from stlc.runtime.stepping import FINER, make_stepper, subdivide

DRIFT = 0.01  # of a state's range: how far the substeps may end from the next sample
JUST_UNDER = 1e-300


class Strict(Planned):
    """At least zero exactly where the formula is true: a tie in a strict comparison falls just short."""

    def compare(self, formula: Compare) -> Expr:
        return super().compare(formula) - JUST_UNDER * formula.strict


class Confirmer:
    """Checks the five rules of a solution. `fine` holds the fine grid of the last plan checked."""

    def __init__(self, problem: Problem, plant: PythonPlant | None = None) -> None:
        self.problem, self.system = problem, discretise(problem)
        scalars = constants(problem)
        self.stepper = make_stepper(self.system, scalars)
        if plant:
            self.stepper = plant.stepper(self.stepper, self.system)
        self.between_samples = problem.integrator != "discrete" and not plant

        semantics = Strict()
        tasks = [semantics.lower(task.formula) for task in problem.tasks]
        limits = [semantics.lower(tolerant(limit.as_task())) for limit in problem.limits]
        goals = formulas_in(problem, "time_to")
        arrivals = [scan("highest", Window(), Planned().lower(goal)) - MARGIN for goal in goals]
        # A window would leave a NaN out of a `rho`, so the cost takes it on, and is then not finite.
        inside = [part.value.apply("abs") for part in comparisons(*formulas_in(problem, "rho"))]
        missing = total(scan("total", Window(), (-ONE).below(size, 0, np.nan)) for size in inside)
        outputs = [*tasks, *limits, *arrivals, *expand([(problem.cost or ZERO) + missing])]
        program = Program(SERIES, outputs, self.system.leaves, scalars)

        count = len(self.system.leaves)
        self._trace = empty(SERIES, count, problem.steps + 1)
        self.fine = empty(SERIES, count, problem.steps * FINER * self.between_samples + 1)
        self._spare = np.zeros((2, *self._trace.shape))
        self._margins = {task.name: max(task.margin, 0) for task in problem.tasks}
        self._per_sample = [True] * len(tasks) + [not limit.whole_plan for limit in problem.limits]
        self._coarse = program.bind(Grid.of(problem), self._trace)
        if self.between_samples:
            lengths = [*self._per_sample, *[0] * (len(goals) + 1)]
            self._fine = program.bind(Grid.of(problem, FINER), self.fine, lengths)

    def confirm(self, inputs: np.ndarray, known: np.ndarray, start: int) -> Plan:
        """`known` is a trace with the signals, and with all that is settled up to sample `start`."""
        problem, trace, stepper, steps = self.problem, self._trace, self.stepper, self.problem.steps
        trace[:] = known
        trace[stepper.input_rows, start:steps] = inputs[start:steps].T
        stepper.roll(trace, start)
        states, applied = trace[: len(problem.x), : steps + 1], trace[stepper.input_rows, : steps + 1]

        values = [float(row[0]) for row in self._coarse.run()]
        tasks, limits = len(problem.tasks), len(problem.limits)
        fails = [not value >= 0 for value in values[: tasks + limits]]
        slips = [False] * len(fails)
        if self.between_samples:
            subdivide(stepper, trace, self.fine, self._spare, start)
            slips = [checked and not row[0] >= 0 for checked, row in zip(self._per_sample, self._fine.run())]
        return Plan(
            trace.copy(),
            states.T.copy(),
            applied.T.copy(),
            cost=None if problem.cost is None else values[-1],
            tasks=dict(zip(self._margins, values)),
            margins=self._margins,
            broken_limits=tuple(i for i in range(limits) if fails[tasks + i] or slips[tasks + i]),
            excess=sum(min(max(-value, 0), 1e30) for value in values[tasks : tasks + limits]),
            slipped=tuple(name for name, fail, slip in zip(self._margins, fails, slips) if slip and not fail),
            drifting=self._drifting(states) if self.between_samples else (),
            arrives=all(value >= 0 for value in values[tasks + limits : -1]),
            finite=all(np.isfinite(part).all() for part in (states, applied, values[-1])),
        )

    @np.errstate(invalid="ignore")
    def _drifting(self, states: np.ndarray) -> tuple[str, ...]:
        """The states whose substeps end too far from the next sample."""
        high, low = states.max(axis=1), states.min(axis=1)
        drift = np.abs(self._spare[0, : len(states), : self.problem.steps] - states[:, 1:]).max(axis=1)
        settled = drift <= np.maximum(DRIFT * (high - low), ROUNDING * np.maximum(high, -low))
        return () if settled.all() else tuple(compress(labels(self.problem.states), ~settled))
