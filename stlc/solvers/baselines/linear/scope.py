"""Which missions are linear or piecewise linear. This follows from their structure alone."""

import math
from collections.abc import Collection

from stlc.ir.calculus import derivatives
from stlc.ir.clauses import Clause, number_of
from stlc.ir.enclosure import is_continuous_select
from stlc.ir.expr import ZERO, Expr, kinds, substitute, walk
from stlc.ir.formula import Always, Compare, Or, Window, comparisons
from stlc.ir.integrators import is_affine
from stlc.ir.problem import labels
from stlc.planning.model import Model

LARGEST = 300_000  # samples times variables and comparisons, for any baseline
CORNERS = {"abs", "min", "max", "fmin", "fmax"}
_UNKNOWN = {"state", "input", "level", "arrival"}
_OPAQUE = {"prev", "final", "integral", "rho", "time_to", "first", "total"}  # as left over by the lowering


def applies(model: Model) -> bool:
    """Whether the encoding can take a mission's dynamics, tasks and limits, and its size."""
    return size_of(model) <= LARGEST and obstacle(model) is None


def size_of(model: Model) -> int:
    problem = model.problem
    return (problem.steps + 1) * (len(problem.x) + len(problem.u) + model.clauses.faces)


def obstacle(model: Model) -> str | None:
    """What is not linear, such as "the dynamics of `x` are"."""
    return model.derived(_obstacle)


def input_settings(model: Model) -> dict[Expr, list[Expr]]:
    """Each input that a limit confines to a few values, with those values in terms of params."""
    return model.derived(_input_settings)


def steps_by_formula(model: Model) -> bool:
    """Whether a step is an expression, which may have corners. Otherwise the equations must be affine."""
    system = model.system
    steady = all(system.straight) and "signal" not in kinds(*system.dynamics)
    return model.problem.integrator != "rk4" or (steady and not system.memories)


def degree(root: Expr, model: Model) -> float:
    """As a piecewise polynomial in what a plan decides, or inf. A factor with settings counts for nothing."""
    return _degree(root, input_settings(model), model.derived(_total_degrees))


def _degree(root: Expr, settings: Collection[Expr], totals: dict[Expr, float]) -> float:
    found: dict[Expr, float] = {}
    for expr in walk([root]):
        args = [found[arg] for arg in expr.args]
        if expr.op in _OPAQUE:
            found[expr] = math.inf
        elif not any(args):
            found[expr] = totals.get(expr, expr.kind in _UNKNOWN)
        elif expr.op == "mul":
            switched = max(args) == 1 and any(arg in settings for arg in expr.args)
            found[expr] = 1 if switched else sum(args)
        elif expr.op in ("add", "sub", "neg") or _has_known_part(expr, args):
            found[expr] = max(args)
        else:
            is_corner = expr.op in CORNERS or (expr.op == "select" and is_continuous_select(expr))
            found[expr] = 1 if is_corner and max(args) == 1 else math.inf
    return found[root]


def _has_known_part(expr: Expr, degrees: list[float]) -> bool:
    """A known divisor, or a known condition."""
    return (expr.op == "div" and not degrees[1]) or (expr.op == "select" and not any(degrees[:2]))


def _total_degrees(model: Model) -> dict[Expr, float]:
    totals, settings = model.requirements.totals, input_settings(model)
    degrees = {state: 1 if _degree(each, settings, {}) <= 1 else math.inf for state, each in totals.items()}
    return degrees | dict.fromkeys(model.requirements.sums, math.inf)  # a total is known only at the end


def _obstacle(model: Model) -> str | None:
    system, requirements = model.system, model.requirements
    variables = {*system.x, *model.problem.u}
    for label, rate in zip(labels(model.problem.states), system.dynamics):
        if degree(rate, model) > 1 or not (steps_by_formula(model) or is_affine([rate], variables)):
            return f"the dynamics of `{label}` are"
    numbers = [number for each in requirements.invariants for number in each.clauses]
    numbers += map(number_of, comparisons(*(each.tree for each in requirements.trees)))
    linear_templates: dict[int, bool] = {}  # a thousand obstacles are one template
    for number in numbers:
        clause = requirements.clauses[number]
        key = id(clause.template)
        if key not in linear_templates:
            linear_templates[key] = _is_linear_on_any_leaves(clause)
        if not linear_templates[key] and any(degree(face.gap, model) > 1 for face in clause.faces):
            parts = comparisons(requirements.sources[number])
            return f"`{max(parts, key=lambda part: degree(part.value, model)).text}` is"
    return None


def _is_linear_on_any_leaves(clause: Clause) -> bool:
    template = clause.template
    plain = not template.is_opaque and all(slot.kind != "total" for slot in template.slots)
    return plain and all(_degree(face.gap, (), {}) <= 1 for face in template.faces)


def _input_settings(model: Model) -> dict[Expr, list[Expr]]:
    requirements = model.requirements
    found = {}
    for each in requirements.trees:
        match each.tree:
            case Always(window, Or(parts)) if each.kind == "limit" and window == Window():
                leaves = [part for part in parts if isinstance(part, Compare)]
                options = [_setting(requirements.clauses[number_of(leaf)]) for leaf in leaves]
                settings = [option for option in options if option]
                if len(settings) == len(parts) and len({leaf for leaf, _ in settings}) == 1:
                    found[settings[0][0]] = [value for _, value in settings]
    return found


def _setting(clause: Clause) -> tuple[Expr, Expr] | None:
    """The input and the value, if the clause says that the two are equal."""
    gap = clause.faces[0].gap
    if not clause.template.is_equality or not kinds(gap) <= {"input", "param"}:
        return None
    (leaf, slope), *others = [pair for pair in derivatives(gap).items() if pair[0].kind == "input"]
    if others or slope.op != "const":
        return None
    return leaf, -substitute([gap], {leaf: ZERO})[0] / slope
