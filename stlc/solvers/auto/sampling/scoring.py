"""What a search lowers: a rollout's summed shortfall, and its cost.

Robustness sees one violation at a time. In the shortfall, `and` and `always` add up what their parts
lack, and `or` and `eventually` take the least. Each comparison counts in units of its own size.
"""

from collections.abc import Callable, Sequence
from functools import reduce

from stlc.ir.clauses import AHEAD, Clause, Template, number_of, reference
from stlc.ir.expr import ONE, ZERO, Expr, dot, node, substitute, total, var, variables, walk
from stlc.ir.formula import Always, And, Compare, Eventually, Formula, Window
from stlc.ir.requirements import AT_FIRST_SAMPLE, Kind
from stlc.ir.semantics import FIRST, MANY, Planned, expand, final, worst_if_nan
from stlc.ir.shapes import ACCUMULATED, fold
from stlc.planning.model import Model
from stlc.runtime.rollout import scoring

SLACK = 2e-6  # of a comparison's size: float32's rounding must neither fail a limit nor pass a task
CLOSE_ENOUGH = 0.02  # for an equality, which only refinement can meet


class Shortfall(Planned):
    """Zero where a tree of clauses holds, and below that by the sum of what it lacks."""

    true = ZERO
    over_window = "total"
    reaching = "until_total"

    def __init__(self, model: Model, slack: float) -> None:
        super().__init__()
        self._model, self._slack = model, slack
        requirements = model.requirements
        integrals = [node("integral", (each,)) for each in requirements.totals.values()]
        self._standing = dict(zip(requirements.totals, substitute(integrals, {AT_FIRST_SAMPLE: FIRST})))
        self._standing |= requirements.sums
        self._standing |= zip(variables("arrival", len(requirements.arrivals)), requirements.arrivals)
        self._standing[AT_FIRST_SAMPLE] = FIRST

    def compare(self, formula: Compare) -> Expr:
        clause = self._clause(formula)
        slots = slots_of(clause.template)
        return substitute([self._lacking(clause.template)], dict(zip(slots, self._leaves(formula))))[0]

    def both(self, left: Expr, right: Expr) -> Expr:
        return left + right

    def _joined(self, join: Callable[[Expr, Expr], Expr], parts: Sequence[Formula]) -> Expr:
        groups: dict[int, list[Compare]] = {}
        for part in parts[1:]:
            if isinstance(part, Compare) and AT_FIRST_SAMPLE not in self._clause(part).leaves:
                groups.setdefault(id(self._clause(part).template), []).append(part)
        many = [members for members in groups.values() if len(members) >= MANY]
        looped = {member for members in many for member in members}
        result = reduce(join, (self.value(part) for part in parts if part not in looped))
        for members in many:
            template = self._clause(members[0]).template
            leaves = [[*self._leaves(member), AHEAD] for member in members]
            (body,) = substitute([join(ACCUMULATED, self._lacking(template))], {AHEAD: _AHEAD_SLOT})
            result = fold(body, result, [*slots_of(template), _AHEAD_SLOT], leaves)
        return result

    def _clause(self, leaf: Compare) -> Clause:
        return self._model.requirements.clauses[number_of(leaf)]

    def _leaves(self, leaf: Compare) -> list[Expr]:
        """A clause's own, as a program can read them, and then its faces' weights."""
        clause, first = self._clause(leaf), int(self._model.clauses.first_faces[number_of(leaf)])
        leaves = [self._standing.get(each, each) for each in clause.leaves]
        if any(each.op not in ("var", "const") for each in leaves):
            leaves = expand(substitute(leaves, {AT_FIRST_SAMPLE: FIRST}))
        if clause.template.is_opaque:  # it has one weight, whatever its faces
            return [*leaves, *[var("weight", first)] * len(clause.template.faces)]
        return [*leaves, *(var("weight", first + face) for face in range(len(clause.template.faces)))]

    def _lacking(self, template: Template) -> Expr:
        weights = slots_of(template)[len(template.slots) :]
        best = reduce(Expr.at_least, (face.value * weight for face, weight in zip(template.faces, weights)))
        return worst_if_nan(
            CLOSE_ENOUGH - best.apply("abs") if template.is_equality else best + self._slack
        ).at_most(0)


_AHEAD_SLOT = var("signal", -1)  # `AHEAD` is a row, like a signal


def slots_of(template: Template) -> list[Expr]:
    return [*template.slots, *variables("face weight", len(template.faces))]


class Scoring:
    """The program that gives a rollout's shortfall and its cost. Each demand has an emphasis of its own."""

    def __init__(self, model: Model, with_history: bool, measure: type[Shortfall] = Shortfall) -> None:
        problem = model.problem
        demands = _demands(model)
        self.kinds = [kind for _, kind in demands]
        strict, lenient = measure(model, -SLACK), measure(model, SLACK)
        parts = [
            (lenient if kind in ("limit", "whole plan") else strict).value(tree) for tree, kind in demands
        ]
        parts = [final(part) if kind == "whole plan" else part for part, kind in zip(parts, self.kinds)]
        emphasis = variables("emphasis", len(demands))
        diverged = total(final(state) - final(state) for state in problem.x)  # NaN or zero
        cost = problem.cost
        if cost is None:
            cost = (
                -Planned(rolled=True).lower(And(tuple(task.formula for task in problem.tasks))).at_most(1e9)
            )
        outputs = [diverged - dot(emphasis, parts), *expand([cost])]
        if not with_history:
            outputs = substitute(outputs, {AHEAD: ONE})
        scalars = [*emphasis, *model.scalars, *variables("weight", model.clauses.faces)]
        self.program = scoring(model.system, outputs, dict.fromkeys(scalars, 0.0), [AHEAD])
        loops = sum(
            len(each.data.rows) * len(walk([each.data.body])) for each in walk(outputs) if each.op == "fold"
        )
        self.operations = len(walk(outputs)) + 2 * loops  # in a step


def _demands(model: Model) -> list[tuple[Formula, Kind]]:
    """Every requirement but the levels, and the plain bounds that no rollout can break."""
    requirements = model.requirements
    demands: list[tuple[Formula, Kind]] = []
    for each in requirements.invariants:
        clauses = [
            n for n in each.clauses if each.kind == "task" or not _is_plain_bound(requirements.clauses[n])
        ]
        if clauses and each.kind != "level":
            demands.append((Always(each.window, And(tuple(map(reference, clauses)))), each.kind))
    for tree in requirements.trees:
        if tree.kind != "level":
            demands.append(
                (Eventually(Window(), tree.tree) if tree.kind == "arrival" else tree.tree, tree.kind)
            )
    return demands


def _is_plain_bound(clause: Clause) -> bool:
    kinds = [slot.kind for slot in clause.template.slots if slot.kind != "param"]
    return kinds == ["input"] and len(clause.template.faces) == 1
