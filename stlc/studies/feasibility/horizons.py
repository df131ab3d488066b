"""The samples on which to look for a trace, for a spec that has no horizon."""

import math
from dataclasses import replace
from fractions import Fraction
from itertools import permutations

from stlc.ir.expr import TIME, const, evaluate, kinds
from stlc.ir.formula import (
    Always,
    And,
    Compare,
    Eventually,
    Exact,
    Formula,
    Not,
    Or,
    Previous,
    Release,
    Temporal,
    Until,
    Window,
    children,
    comparisons,
    normal_form,
    subformulas,
    transform,
    with_children,
)
from stlc.ir.problem import Problem
from stlc.ir.system import formulas_in, mentioned

MOST_STEPS = 400
MOST_FINE_STEPS = 20_000  # where a window would otherwise hold no sample
LONGER = 10  # how many times as long a second trace is, for a spec that may need more samples


def with_horizon(spec: Problem, stretch: int = 1) -> Problem:
    """Long enough for every nested window and every date, twice over, and then `stretch` times that."""
    formulas = [normal_form(formula) for formula in (*spec.formulas, *formulas_in(spec, "rho"))]
    windows = [part.window for part in subformulas(*formulas) if isinstance(part, Temporal)]
    lengths = _finite([length for each in windows for length in (each.start, each.end - each.start)]) or [1.0]
    dates = _dates(spec)
    horizon = 2 * max(5 * min(lengths), *lengths, *dates, *_depths(formulas).values())

    # Every window gets a sample for each goal, and starts and ends on a sample if that takes few enough.
    goals = len([part for part in subformulas(*formulas) if isinstance(part, Eventually | Until | Previous)])
    unit = _common_divisor([*lengths, *dates])
    if horizon / unit > MOST_STEPS:
        unit = min(lengths)
    parts = MOST_STEPS if "prev" in kinds(*mentioned(spec)) else max(goals, 2)
    affordable = int(MOST_STEPS * unit / horizon)
    dt = unit / max(min(parts, affordable), 2)

    narrow = any(each.start > 0 and each.end - each.start < horizon / MOST_STEPS for each in windows)
    most_steps = MOST_FINE_STEPS if narrow else MOST_STEPS
    dt *= math.ceil(round(horizon / dt / most_steps, 9))
    steps = math.ceil(round(horizon / dt, 9))
    return replace(spec, steps=min(steps * stretch, MOST_FINE_STEPS), dt=dt)


def is_open_ended(spec: Problem) -> bool:
    """Whether an endless `always` looks ahead, so that its last samples may stay inconclusive."""
    formulas = [normal_form(task.formula) for task in spec.tasks]
    return any(
        isinstance(formula, Always | Release) and _is_endless(formula.window) and _looks_ahead(formula)
        for formula in subformulas(*formulas)
    )


def open_ended(spec: Problem) -> tuple[Problem, int]:
    """The spec for a trace that ends with obligations still open, and the number of that trace's samples.

    The trace is the first three quarters of a plan, whose last quarter meets what is open. An endless goal
    must be met within a quarter, so that it cannot hide what it triggers in the part that is cut off.
    """
    spec = with_horizon(spec, stretch=2)
    quarter = spec.steps // 4
    cut_off = Exact(Compare(TIME, ">", const((3 * quarter + 0.5) * spec.dt)))

    def relaxed(formula: Formula) -> Formula:
        if not (isinstance(formula, Temporal) and _is_endless(formula.window)):
            return formula
        *left, body = children(formula)
        if isinstance(formula, Always | Release):
            return with_children(formula, [*left, Or((cut_off, body))])
        window = replace(formula.window, end=formula.window.start + quarter * spec.dt)
        return with_children(replace(formula, window=window), [*left, And((Not(cut_off), body))])

    tasks = tuple(replace(task, formula=transform(normal_form(task.formula), relaxed)) for task in spec.tasks)
    return replace(spec, tasks=tasks), 3 * quarter + 1


def _is_endless(window: Window) -> bool:
    return window.end == math.inf and not window.past


def _looks_ahead(formula: Formula) -> bool:
    """Whether its operands can be inconclusive. `check` ends a window of [0, inf] with the trace."""
    windows = [part.window for part in subformulas(*children(formula)) if isinstance(part, Temporal)]
    return any(not window.past and window != Window() for window in windows)


def _depths(formulas: list[Formula]) -> dict[Formula, float]:
    """How far ahead each subformula must see. An endless window needs only its start."""
    depths: dict[Formula, float] = {}
    for formula in subformulas(*formulas):
        own = 0.0
        if isinstance(formula, Temporal) and not formula.window.past:
            own = formula.window.start if _is_endless(formula.window) else formula.window.end
        depths[formula] = own + max((depths[child] for child in children(formula)), default=0.0)
    return depths


def _dates(spec: Problem) -> list[float]:
    """The times that `t` is compared with."""
    sides = [pair for test in comparisons(*spec.formulas) for pair in permutations((test.left, test.right))]
    dates = [date for side, date in sides if side is TIME and kinds(date) <= {"param"}]
    return _finite([float(value) for value in evaluate(dates, spec.bindings)])


def _finite(times: list[float]) -> list[float]:
    return [time for time in times if 0 < time < math.inf]


def _common_divisor(times: list[float]) -> float:
    """The longest time of which each is a whole multiple, to nine digits."""
    fractions = [Fraction(f"{time:.9g}") for time in times]
    denominator = math.lcm(*(fraction.denominator for fraction in fractions))
    return math.gcd(*(int(fraction * denominator) for fraction in fractions)) / denominator
