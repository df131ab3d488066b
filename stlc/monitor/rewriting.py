"""Formulas as they read a log. The new variables here get their rows from the timeline.

A window over a `hold` signal sees the value held at its start, so the timeline puts a sample there.
Other windows must not see that sample. In a formula that needs such samples, each window therefore
becomes a `View`, and its operands are masked so that it sees only its own.
"""

import math
from collections.abc import Callable, Collection, Hashable, Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from stlc.ir.expr import ONE, TIME, Expr, node, rewrite, substitute, walk
from stlc.ir.formula import (
    FALSE,
    Always,
    And,
    Compare,
    Eventually,
    Formula,
    Not,
    Or,
    Previous,
    Temporal,
    Until,
    Window,
    children,
    comparisons,
    is_temporal,
    subformulas,
    transform,
    with_children,
)
from stlc.ir.operators import OPERATORS
from stlc.ir.semantics import final
from stlc.ir.words import word

RECORDED = ("state", "input", "signal")
MASK = "(the samples that a window sees)"  # the text of a comparison that the user did not write


@dataclass(frozen=True)
class Bridged(Window):
    """A window that may span rows which a live stream has dropped: see `live/reach.py`."""

    hole: int | None = None


@dataclass(frozen=True)
class View(Bridged):
    """A window that sees the log's samples, and of the added ones only those at its own starts."""

    key: int = 0
    held: bool = False  # whether it reads a `hold` signal


@dataclass(frozen=True)
class Earlier:
    """A recorded variable or the time, some of its own samples ago."""

    leaf: Expr
    samples: int

    @property
    def variable(self) -> Expr:
        return node("var", data=("earlier", self))


def visible(key: int | None) -> Expr:
    """A variable that is +inf at the samples of a view, and -inf elsewhere. None stands for the log's own."""
    return node("var", data=("visible", key))


def hole_of(formula: Formula) -> int | None:
    window = formula.window if isinstance(formula, Temporal) else None
    return window.hole if isinstance(window, Bridged) else None


def given(*key: Hashable) -> Expr:
    """A number that a live stream supplies."""
    return node("var", data=("given", key))


def rows_of(leaves: Collection[Expr]) -> Expr:
    """A variable that is 1 at the rows of these variables' topics, or of all the task's if there are none."""
    return node("var", data=("rows of", frozenset(leaves)))


def recorded(formula: Formula) -> set[Expr]:
    """The states, inputs and signals that a formula reads."""
    return {leaf for leaf in leaves_of(formula) if leaf.kind in RECORDED}


def operands(formula: Formula) -> list[Formula]:
    """Its subformulas, or for a comparison those under `rho` and `time_to`."""
    if isinstance(formula, Compare):
        return [expr.data for expr in walk([formula.left, formula.right]) if _holds_formula(expr)]
    return list(children(formula))


def with_own_samples(formula: Formula) -> Formula:
    """`prev`, `rate` and `count` go by the rows of their signals' topics, whatever else the task reads."""

    def rule(part: Formula) -> Formula:
        match part:
            case Compare():
                return with_sides(part, _own_sample)
            case Or((Previous(body), And((Previous(first), _)))) if first is FALSE and _is_pointwise(body):
                # This is `prev` of a formula.
                return transform(body, _one_sample_earlier)
        return part

    return rebuilt(formula, rule)


def with_held_starts(formula: Formula, held: Collection[Expr]) -> Formula:
    """`held` are the `hold` signals."""
    if not held or not any(needs_starts(part, held) for part in _all_parts(formula)):
        return formula
    keys = count()

    def rule(part: Formula) -> Formula:
        if isinstance(part, Previous) and (is_temporal(part) or TIME in leaves_of(part)):
            # An added sample repeats the values before it, but its windows and its time are its own.
            own = _mask(None)
            return replace(part, body=Until(Window(past=True), Not(own), And((own, part.body))))
        if not isinstance(part, Temporal):
            return part
        window = part.window
        marks: dict[str, Any] = {"hole": hole_of(part), "key": next(keys), "held": reads_held(part, held)}
        view = View(window.start, window.end, window.past, **marks)
        seen = _mask(view.key)
        match part:
            case Always():
                return replace(part, window=view, body=Or((Not(seen), part.body)))
            case Eventually():
                return replace(part, window=view, body=And((seen, part.body)))
        return replace(part, window=view, left=Or((Not(seen), part.left)), right=And((seen, part.right)))

    return rebuilt(formula, rule)


def reads_held(formula: Formula, held: Collection[Expr]) -> bool:
    return any(leaf in held for leaf in recorded(formula))


def windows(formula: Formula) -> Iterator[Temporal]:
    """Its temporal operators, also those under `rho` and `time_to`."""
    return (part for part in _all_parts(formula) if isinstance(part, Temporal))


def needs_starts(formula: Formula, held: Collection[Expr]) -> bool:
    """Whether it has a window over a `hold` signal that may start between samples."""
    if not isinstance(formula, Temporal):
        return False
    window = formula.window
    between = window.end < math.inf if window.past else window.start > 0
    return between and reads_held(formula, held)


def _mask(key: int | None) -> Compare:
    return Compare(visible(key), ">=", ONE, MASK)


def _all_parts(formula: Formula) -> Iterator[Formula]:
    for part in subformulas(formula):
        yield part
        if isinstance(part, Compare):
            for inner in operands(part):
                yield from _all_parts(inner)


def leaves_of(formula: Formula) -> set[Expr]:
    compared = (part for part in _all_parts(formula) if isinstance(part, Compare))
    found = walk(side for part in compared for side in (part.left, part.right))
    return {expr.data[1].leaf if expr.kind == "earlier" else expr for expr in found if expr.kind}


def rebuilt(root: Formula, rule: Callable[[Formula], Formula]) -> Formula:
    """As `transform`, and under `rho` and `time_to` too."""

    def inner(expr: Expr) -> Expr | None:
        return node(expr.op, data=rebuilt(expr.data, rule)) if _holds_formula(expr) else None

    done: dict[Formula, Formula] = {}
    for part in subformulas(root):
        if isinstance(part, Compare):
            done[part] = rule(with_sides(part, inner))
        else:
            done[part] = rule(with_children(part, (done[child] for child in children(part))))
    return done[root]


def with_sides(compare: Compare, rule: Callable[[Expr], Expr | None]) -> Compare:
    left, right = rewrite([compare.left, compare.right], rule)
    return (
        compare
        if (left, right) == (compare.left, compare.right)
        else replace(compare, left=left, right=right)
    )


def _holds_formula(expr: Expr) -> bool:
    return expr.op in ("rho", "time_to")


def _own_sample(expr: Expr) -> Expr | None:
    if expr.op == "integral":  # as a running total, which a live stream can carry on
        return final(word("area", expr.args[0]))
    if expr.op in ("rate", "count"):
        own = recorded(Compare(expr.args[0], ">=", ONE))
        return node(expr.op, (expr.args[0], rows_of(own)), expr.data)
    return _earlier(expr.args[0]) if expr.op == "prev" and _reads_one_sample(expr.args[0]) else None


def _one_sample_earlier(part: Formula) -> Formula:
    if not isinstance(part, Compare):
        return part
    return replace(part, left=_earlier(part.left), right=_earlier(part.right), text=f"prev({part.text})")


def _earlier(expr: Expr) -> Expr:
    moved = {}
    for leaf in walk([expr]):
        if leaf.kind == "earlier":
            moved[leaf] = replace(leaf.data[1], samples=leaf.data[1].samples + 1).variable
        elif leaf.kind in RECORDED or leaf is TIME:
            moved[leaf] = Earlier(leaf, 1).variable
    return substitute([expr], moved)[0]


def _reads_one_sample(expr: Expr) -> bool:
    return all(each.op in OPERATORS or each.op in ("var", "const") for each in walk([expr]))


def _is_pointwise(formula: Formula) -> bool:
    if any(isinstance(part, Temporal | Previous) for part in subformulas(formula)):
        return False
    return all(_reads_one_sample(side) for part in comparisons(formula) for side in (part.left, part.right))
