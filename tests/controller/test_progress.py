"""Formula progression, against the definition of each operator."""

import numpy as np
import pytest

from stlc.controller.horizon import Horizon
from stlc.controller.progress import Progression, propositions
from stlc.ir.expr import ZERO, var
from stlc.ir.formula import Always, And, Compare, Eventually, Or, Release, Until, Window

ATOMS = [Compare(var("state", index), ">=", ZERO) for index in range(3)]


def random_formula(rng, depth):
    kind = [Always, Eventually, Until, Release, And, Or][rng.integers(6)]
    if depth == 0:
        return ATOMS[rng.integers(3)]
    parts = [random_formula(rng, rng.integers(depth)) for _ in range(2)]
    start = float(rng.integers(3))
    window = Window(start, start + rng.integers(4))
    if kind in (And, Or):
        return kind(tuple(parts))
    return kind(window, *parts[: 1 if kind in (Always, Eventually) else 2])


def holds(formula, trace, k):
    match formula:
        case Compare():
            return bool(trace[k, formula.left.data[1]])
        case And(parts) | Or(parts):
            return (all if isinstance(formula, And) else any)(holds(part, trace, k) for part in parts)
    window = range(k + int(formula.window.start), k + int(formula.window.end) + 1)
    match formula:
        case Always(_, body) | Eventually(_, body):
            return (all if isinstance(formula, Always) else any)(holds(body, trace, j) for j in window)
        case Until(_, left, right):
            return any(
                holds(right, trace, j) and all(holds(left, trace, i) for i in range(k, j)) for j in window
            )
        case Release(_, left, right):
            return all(
                holds(right, trace, j) or any(holds(left, trace, i) for i in range(k, j)) for j in window
            )


def progressed(formula, trace):
    """Whether it ever failed, and what was left after each sample."""
    prepared, progression = Horizon(10, 1.0).prepared(formula), Progression(1.0)
    parts, failed, left = progression.begun(prepared), False, []
    for k in range(len(trace)):
        parts, fails = progression.advanced(
            parts, {each: holds(each, trace, k) for each in propositions(prepared)}
        )
        failed |= fails
        left.append(parts)
    return failed, left


@pytest.mark.parametrize("seed", range(4))
def test_the_verdict_is_the_definitions(seed):
    rng = np.random.default_rng(seed)
    for _ in range(150):
        formula, trace = random_formula(rng, 4), rng.random((22, 3)) < rng.uniform(0.3, 0.8)
        failed, left = progressed(formula, trace)
        assert not left[-1] and failed != holds(formula, trace, 0)


def test_what_is_left_does_not_grow_with_time():
    a, b, c = ATOMS
    dwell = Eventually(Window(0, 20), Always(Window(0, 3), a))
    formula = Always(Window(), And((dwell, Until(Window(), Or((b, Eventually(Window(), a))), c))))
    _, left = progressed(formula, np.random.default_rng(0).random((1000, 3)) < [0.6, 0.5, 0.02])
    assert max(sum(len(option) for part in parts for option in part) for parts in left) < 20
