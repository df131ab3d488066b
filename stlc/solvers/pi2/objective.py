"""What a rollout is scored by: its cost, a penalty on what it leaves unmet, and the weights that follow."""

import math
from dataclasses import dataclass, replace

import numpy as np

from stlc.ir.corners import smooth_parts
from stlc.ir.expr import ZERO, Expr, kinds, total
from stlc.ir.formula import Always, And, Compare, Eventually, Formula, Window, conjuncts, normal_form
from stlc.ir.metrics import steering
from stlc.ir.problem import Problem
from stlc.ir.semantics import Planned, expand, final, integral
from stlc.ir.system import formulas_in

COST, SIZE, CLAUSES = range(3)  # rows of the scores
FAR = 1e9  # in units of its scale, the shortfall of a clause whose robustness is -inf


class Clauses:
    """The scores of a rollout: its cost, the size of its states, then the robustness of each clause.

    The tasks' clauses come first, then the limits', and last the tasks in the mission's own `metric`.
    """

    def __init__(self, problem: Problem) -> None:
        tasks = [(part, task.margin) for task in problem.tasks for part in _split(normal_form(task.formula))]
        goals = [Eventually(Window(), goal) for goal in formulas_in(problem, "time_to")]
        limits = [
            limit.as_task(part)
            for limit in problem.limits
            for part in conjuncts(smooth_parts(limit.formula))
            if not _is_saturated(part)
        ]
        clauses = [*tasks, *((goal, problem.margin) for goal in goals), *((limit, 0.0) for limit in limits)]
        self.tasks, self.limits = len(tasks), slice(len(tasks) + len(goals), len(clauses))
        self.formulas = [formula for formula, _ in clauses]
        self.margins = np.array([max(margin, 0) for _, margin in clauses])
        self.maximises = problem.cost is None
        size, planned = total(final(state).apply("abs") for state in problem.x), Planned()
        if problem.integrator == "discrete":  # only here can a state forget a NaN
            size += integral(total(state.apply("abs") for state in problem.x))
        self.outputs: list[Expr] = [*expand([problem.cost or ZERO]), size]
        self.outputs += [planned.lower(formula) for formula in self.formulas]
        self.steered = problem.settings.metric != "traditional" and bool(tasks)
        if self.steered:
            self.outputs.append(steering(problem))

    def robustness(self, scores: np.ndarray) -> np.ndarray:
        return scores[CLAUSES : CLAUSES + self.tasks].min(axis=0, initial=np.inf)

    def met(self, scores: np.ndarray) -> bool:
        """Whether one rollout looks like a solution."""
        reached = scores[CLAUSES : CLAUSES + len(self.margins), 0] >= self.margins
        return bool(reached.all()) and math.isfinite(scores[COST, 0] + scores[SIZE, 0])


@dataclass(frozen=True)
class Objective:
    """J of eq. 5.3, with the cubic penalty of eq. 5.4. As published, `units` are 1 and `aims` margins."""

    clauses: Clauses
    aims: np.ndarray  # (clauses, 1)
    units: np.ndarray
    cost_unit: float = 1.0
    summed: bool = False  # penalise every clause's shortfall, and not only the worst

    def warier(self) -> "Objective":
        """Aiming further past the margins, up to a point."""
        margins = self.clauses.margins[:, None]
        return replace(self, aims=margins + np.minimum(1.25 * (self.aims - margins), 0.05 * self.units))

    def worth(self, scores: np.ndarray) -> np.ndarray:
        """The cost, or with none, minus the robustness."""
        if not self.clauses.maximises:
            return scores[COST]
        robustness = scores[-1] if self.clauses.steered else self.clauses.robustness(scores)
        return np.where(np.isinf(robustness), 0, -robustness)

    def __call__(self, scores: np.ndarray, penalty: float) -> np.ndarray:
        """One value a rollout. It is infinite for one that met a NaN."""
        clauses = self.clauses
        shortfalls = (self.aims - scores[CLAUSES : CLAUSES + len(self.aims)]) / self.units
        if clauses.steered:
            steered = -scores[-1] / self.units[: clauses.tasks].min()
            shortfalls = np.vstack([steered, shortfalls if self.summed else shortfalls[clauses.limits]])
        cubes = np.minimum(np.maximum(shortfalls, 0), FAR) ** 3
        unmet = cubes.sum(axis=0) if self.summed else cubes.max(axis=0, initial=0)
        value = self.worth(scores) / self.cost_unit + penalty * unmet
        return np.where(np.isfinite(value + scores[SIZE]), value, np.inf)


def weights(values: np.ndarray, discrimination: float, elite: float) -> np.ndarray | None:
    """Equation 5.7 and line 8 of algorithm 1, over the finite values. None if there are none."""
    ranked = np.sort(values)
    finite = int(ranked.searchsorted(np.inf))
    if not finite:
        return None
    spread = ranked[min(max(math.ceil(elite * finite) - 1, 1), finite - 1)] - ranked[0]
    gaps = ranked[0] - values
    found = np.exp(gaps * (discrimination / spread)) if spread > 1e-300 else gaps == 0
    return found / found.sum()


def penalty_at(progress: float, ends: tuple[float, float], geometric: bool) -> float:
    """λ as `progress` goes from 0 to 1: on the cosine schedule of eq. 5.5, or by equal factors."""
    first, last = ends
    if geometric:
        return first * (last / first) ** progress
    return first + (last - first) * (1 - math.cos(math.pi * progress)) / 2


def _split(formula: Formula) -> list[Formula]:
    """Parts whose `and` is the formula, so that each may have its own units."""
    match formula:
        case And():
            return [piece for part in conjuncts(formula) for piece in _split(part)]
        case Always(window, And() as body) if len(conjuncts(body)) <= 16:
            return [Always(window, part) for part in conjuncts(body)]
    return [formula]


def _is_saturated(limit: Formula) -> bool:
    """The rollout itself keeps the inputs within these."""
    if not isinstance(limit, Compare) or limit.relation == "!=":
        return False
    return "input" in (used := kinds(limit.value)) and used <= {"input", "param", "prev", "time", "signal"}
