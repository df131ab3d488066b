"""Which inputs have settings, and the mission restated in terms of them.

It goes by meaning: the conditions that read one input alone are tested on that input's line. So
`on in {0, 1}`, `on^2 == on`, `abs(u) == 1` and `0 <= n <= 3 and floor(n) == n` are all found.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from stlc.ir.clauses import number_of
from stlc.ir.expr import Expr, const, evaluate, kinds, walk
from stlc.ir.formula import (
    Always,
    And,
    Compare,
    Formula,
    Or,
    Window,
    comparisons,
    conjuncts,
    normal_form,
    subformulas,
)
from stlc.ir.problem import Limit, Problem, labels
from stlc.planning.instance import Instance
from stlc.planning.model import Model

MOST_SETTINGS = 64
TIE = 1e-13  # of a comparison's terms: nearer than this, its sides are equal
_MAGNITUDES = np.geomspace(1e-6, 1e9, 1501)

Ranges = tuple[tuple[float, float], ...]
Table = tuple[tuple[Expr, tuple[float, ...]], ...]  # inputs, each with its settings in rising order


class Settings:
    """An instance's inputs that have settings. `places` are their numbers among the inputs.

    Unless they `are_exact`, some stand for a range, as with `heat == 0 or 0.3 <= heat <= 1`: its ends and
    its middle.
    """

    def __init__(self, instance: Instance) -> None:
        self._instance, problem = instance, instance.problem
        conditions = instance.model.derived(_conditions)
        found = {
            leaf: ranges
            for leaf in problem.u
            if leaf in conditions
            and (ranges := _ranges(And(tuple(conditions[leaf])), leaf, problem.bindings))
        }
        self.inputs = list(found)
        self.places = [problem.u.index(leaf) for leaf in found]
        self.values = [np.unique([np.linspace(*each, 3) for each in ranges]) for ranges in found.values()]
        self._exact = [[low for low, high in ranges if low == high] for ranges in found.values()]
        self.are_exact = all(len(exact) == len(ranges) for exact, ranges in zip(self._exact, found.values()))
        self.are_all = self.are_exact and len(found) == len(problem.u)  # no input is continuous
        self._table = tuple((leaf, tuple(values.tolist())) for leaf, values in zip(found, self.values))

    def __bool__(self) -> bool:
        return bool(self.inputs)

    def in_range(self, schedule: np.ndarray) -> np.ndarray:
        """Which of a schedule's settings stand for a range."""
        return np.transpose([~np.isin(row, exact) for row, exact in zip(schedule.T, self._exact)])

    def nearest(self, inputs: np.ndarray) -> np.ndarray:
        """The schedule that is nearest to some inputs."""
        pairs = zip(inputs[:, self.places].T, self.values)
        return np.transpose([values[np.abs(row[:, None] - values).argmin(axis=1)] for row, values in pairs])

    @cached_property
    def relaxed(self) -> Instance:
        """Each input may take any value from its least setting to its greatest."""
        return self._restated(_between)

    @cached_property
    def listed(self) -> Instance:
        """With the settings spelt `u == a or u == b`. If they `are_exact`, it is the same mission."""
        return self._restated(_one_of)

    def _restated(self, spelling: Callable[[Expr, tuple[float, ...]], Formula]) -> Instance:
        instance = self._instance
        model = instance.model.derived(_restated_model, self._table, spelling)
        problem = _restated(instance.problem, self._table, spelling)
        return Instance(model, problem, instance.forecast, instance.history)


def has_alternatives(model: Model) -> bool:
    """Whether a limit leaves a choice between separate ranges of inputs, as `u == 0 or u >= 0.3` does."""
    requirements = model.requirements

    def steered_faces(number: int) -> int:
        return sum("input" in kinds(face.gap) for face in requirements.clauses[number].template.faces)

    def is_steered(option: Formula) -> bool:
        return any(steered_faces(number_of(leaf)) for leaf in comparisons(option))

    trees = [each.tree for each in requirements.trees if each.kind == "limit"]
    numbers = [number for each in requirements.invariants if each.kind == "limit" for number in each.clauses]
    if any(steered_faces(number) > 1 for number in [*numbers, *map(number_of, comparisons(*trees))]):
        return True
    return any(sum(map(is_steered, part.parts)) > 1 for part in subformulas(*trees) if isinstance(part, Or))


def _kinds(formula: Formula) -> set[str]:
    return kinds(*(part.value for part in comparisons(formula)))


def _bodies(problem: Problem) -> Iterator[Formula]:
    """What must hold at every sample."""
    yield from (normal_form(limit.formula) for limit in problem.limits if not limit.whole_plan)
    for task in problem.tasks:
        yield from filter(None, map(_body_of, conjuncts(normal_form(task.formula))))


def _body_of(formula: Formula) -> Formula | None:
    return formula.body if isinstance(formula, Always) and formula.window == Window() else None


def _only_input(formula: Formula) -> Expr | None:
    """The input that a condition reads, if it reads no other variable and no other time."""
    if not all(isinstance(part, Compare | And | Or) for part in subformulas(formula)):
        return None
    if not _kinds(formula) <= {"input", "param"}:
        return None
    read = [leaf for leaf in walk(part.value for part in comparisons(formula)) if leaf.kind == "input"]
    return read[0] if len(read) == 1 else None


def _conditions(model: Model) -> dict[Expr, list[Formula]]:
    """By input, what it must keep on its own."""
    found: dict[Expr, list[Formula]] = {}
    for body in _bodies(model.problem) if _may_have_settings(model) else ():
        for part in conjuncts(body):
            if leaf := _only_input(part):
                found.setdefault(leaf, []).append(part)
    return found


def _may_have_settings(model: Model) -> bool:
    """A quick test, which spares a large mission the walk through its tasks."""
    for group in model.clauses.groups:
        template = group.template
        is_bound = len(template.faces) == 1 and not template.is_equality
        is_bound &= model.clauses.is_affine[group.numbers[0]]
        if [slot.kind for slot in template.moving] == ["input"] and not (is_bound or group.is_cost):
            return True
    return False


def _ranges(condition: Formula, leaf: Expr, params: dict[Expr, float]) -> Ranges:
    """The separate ranges that meet a condition, if they are few and bounded. A setting has no width."""
    gaps = [part.left - part.right for part in comparisons(condition)]
    numbers = np.array(
        evaluate([expr for expr in walk(gaps) if expr.op == "const" or expr in params], params)
    )
    multiples = np.outer([1.0, *numbers[np.isfinite(numbers)]], np.arange(-MOST_SETTINGS, MOST_SETTINGS + 1))
    points = np.unique([*-_MAGNITUDES, *_MAGNITUDES, *multiples.ravel()])
    points = np.unique([*points, *(root for gap in gaps for root in _roots(gap, leaf, points, params))])
    points = np.unique([*points, *(points[:-1] + points[1:]) / 2])
    holds = _holds(condition, params | {leaf: points})
    edges = np.flatnonzero(np.diff(holds))
    if holds[0] or holds[-1] or not 2 < len(edges) <= 2 * MOST_SETTINGS:
        return ()
    ends = zip(points[edges[::2] + 1].tolist(), points[edges[1::2]].tolist())
    return tuple(_as_setting(low, high, numbers) for low, high in ends)


def _as_setting(low: float, high: float, numbers: np.ndarray) -> tuple[float, float]:
    """A range that is only as wide as rounding is one value, and best the one that the mission wrote."""
    if not math.isclose(low, high, rel_tol=100 * TIE, abs_tol=1e-15):
        return low, high
    written = [value for value in (0.0, *numbers.tolist(), *(-numbers).tolist()) if low <= value <= high]
    value = written[0] if written else low
    return value, value


def _roots(gap: Expr, leaf: Expr, points: np.ndarray, params: dict[Expr, float]) -> list[float]:
    """One between each two points at which the gap has opposite signs, by bisection."""

    def signs(values: np.ndarray) -> np.ndarray:
        return np.sign(np.broadcast_to(evaluate([gap], params | {leaf: values})[0], values.shape))

    at_points = signs(points)
    changes = np.flatnonzero(at_points[:-1] * at_points[1:] < 0)[: 16 * MOST_SETTINGS]
    low, high = points[changes], points[changes + 1]
    for _ in range(60 if len(changes) else 0):
        middle = (low + high) / 2
        is_below = signs(middle) == at_points[changes]
        low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
    return low.tolist()


def _holds(formula: Formula, values: dict) -> np.ndarray:
    if isinstance(formula, And | Or):
        join = np.logical_and if isinstance(formula, And) else np.logical_or
        return join.reduce(np.broadcast_arrays(*(_holds(part, values) for part in formula.parts)))
    assert isinstance(formula, Compare)
    room, *terms = evaluate(walk([formula.value])[::-1], values)
    tie = TIE * sum(map(abs, terms))
    return room > tie if formula.strict else room >= -tie


def _between(leaf: Expr, values: tuple[float, ...]) -> Formula:
    return And((Compare(leaf, ">=", const(values[0])), Compare(leaf, "<=", const(values[-1]))))


def _one_of(leaf: Expr, values: tuple[float, ...]) -> Formula:
    return Or(tuple(Compare(leaf, "==", const(value)) for value in values))


def _restated_model(model: Model, table: Table, spelling: Callable[..., Formula]) -> Model:
    return Model(_restated(model.problem, table, spelling))


def _restated(problem: Problem, table: Table, spelling: Callable[..., Formula]) -> Problem:
    """With a limit in that spelling for each input, in the place of the conditions that gave its settings."""
    chosen = dict(table)

    def rest(body: Formula) -> Formula | None:
        parts = tuple(part for part in conjuncts(body) if _only_input(part) not in chosen)
        return And(parts) if parts else None

    def rest_of_task(part: Formula) -> Formula | None:
        body = _body_of(part)
        return part if body is None else (kept := rest(body)) and Always(Window(), kept)

    limits = [
        replace(limit, formula=kept)
        for limit in problem.limits
        if (kept := limit.formula if limit.whole_plan else rest(normal_form(limit.formula)))
    ]
    names = dict(zip(problem.u, labels(problem.inputs)))
    limits += [Limit(spelling(leaf, values), text=f"the settings of {names[leaf]}") for leaf, values in table]
    tasks = [
        replace(task, formula=And(parts))
        for task in problem.tasks
        if (parts := tuple(filter(None, map(rest_of_task, conjuncts(normal_form(task.formula))))))
    ]
    return replace(problem, limits=tuple(limits), tasks=tuple(tasks))
