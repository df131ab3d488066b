"""Formulas over expressions. Shared subformulas are one object, and compare by identity."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal
from weakref import WeakKeyDictionary

from stlc.errors import Span
from stlc.ir.expr import ZERO, Expr, const

Relation = Literal[">=", ">", "<=", "<", "==", "!="]
_OPPOSITE: dict[Relation, Relation] = {">=": "<", ">": "<=", "<=": ">", "<": ">=", "==": "!=", "!=": "=="}


@dataclass(frozen=True)
class Window:
    """The samples from `start` to `end` time units ahead, or back if `past`."""

    start: float = 0.0
    end: float = math.inf
    past: bool = False
    open_end: bool = False  # leaves out the samples at `end`, as the left side of `until` does

    @property
    def from_now(self) -> Window:
        return replace(self, start=0.0)


@dataclass(frozen=True, eq=False)
class Compare:
    left: Expr
    relation: Relation
    right: Expr
    text: str = ""  # as the user would recognise it, with any loop index
    span: Span = Span()

    @property
    def value(self) -> Expr:
        """Its robustness."""
        if self.relation in ("<=", "<"):
            return self.right - self.left
        gap = self.left - self.right
        return {"==": -gap.apply("abs"), "!=": gap.apply("abs")}.get(self.relation, gap)

    @property
    def strict(self) -> bool:
        """Whether it is false at zero robustness."""
        return self.relation in (">", "<", "!=")


@dataclass(frozen=True, eq=False)
class Not:
    body: Formula


@dataclass(frozen=True, eq=False)
class And:
    parts: tuple[Formula, ...]


@dataclass(frozen=True, eq=False)
class Or:
    parts: tuple[Formula, ...]


@dataclass(frozen=True, eq=False)
class Implies:
    left: Formula
    right: Formula
    text: str = ""  # of the trigger
    span: Span = Span()


@dataclass(frozen=True, eq=False)
class Exact:
    """+inf where the body is true, -inf where it is false."""

    body: Formula


@dataclass(frozen=True, eq=False)
class Named:
    """A `predicate`, which reports and funnels refer to."""

    name: str
    body: Formula
    span: Span = Span()


@dataclass(frozen=True, eq=False)
class Previous:
    """The body one sample earlier, and `initially` at the first. `rise` and `fall` are built on it."""

    body: Formula
    initially: bool = False


@dataclass(frozen=True, eq=False)
class _Unary:
    window: Window
    body: Formula
    span: Span = Span()


@dataclass(frozen=True, eq=False)
class _Binary:
    window: Window
    left: Formula
    right: Formula
    span: Span = Span()


class Always(_Unary):
    """`always`, or `historically` if its window is past."""


class Eventually(_Unary):
    """`eventually`, or `once` if its window is past."""


class Until(_Binary):
    """`until`, or `since` if its window is past."""


class Release(_Binary):
    """not (not left until not right). Only `normal_form` makes it."""


Temporal = Always | Eventually | Until | Release
Formula = Compare | Not | And | Or | Implies | Exact | Named | Previous | Temporal
_DUALS = {And: Or, Or: And, Always: Eventually, Eventually: Always, Until: Release, Release: Until}

TRUE = Compare(const(math.inf), ">=", ZERO, "true")
FALSE = Compare(const(-math.inf), ">=", ZERO, "false")


def children(formula: Formula) -> tuple[Formula, ...]:
    match formula:
        case Compare():
            return ()
        case And(parts) | Or(parts):
            return parts
        case Implies() | Until() | Release():
            return formula.left, formula.right
    return (formula.body,)


def with_children(formula: Formula, parts: Iterable[Formula]) -> Formula:
    """The same operator on other subformulas."""
    parts = tuple(parts)
    match formula:
        case Compare():
            return formula
        case And() | Or():
            return replace(formula, parts=parts)
        case Implies() | Until() | Release():
            return replace(formula, left=parts[0], right=parts[1])
    return replace(formula, body=parts[0])


def subformulas(*roots: Formula) -> list[Formula]:
    """Every formula under the roots, each once and after its children."""
    order: dict[Formula, None] = {}

    def visit(formula: Formula) -> None:
        if formula not in order:
            for child in children(formula):
                visit(child)
            order[formula] = None

    for root in roots:
        visit(root)
    return list(order)


def transform(root: Formula, rule: Callable[[Formula], Formula]) -> Formula:
    """Rebuild from the comparisons up, passing each rebuilt formula through `rule`."""
    done: dict[Formula, Formula] = {}
    for formula in subformulas(root):
        done[formula] = rule(with_children(formula, (done[child] for child in children(formula))))
    return done[root]


def comparisons(*roots: Formula) -> list[Compare]:
    return [formula for formula in subformulas(*roots) if isinstance(formula, Compare)]


def is_temporal(root: Formula) -> bool:
    return any(isinstance(formula, Temporal) for formula in subformulas(root))


def conjuncts(formula: Formula) -> list[Formula]:
    """The parts of the outermost `and`s."""
    found: dict[Formula, None] = {}
    seen, stack = set(), [formula]
    while stack:
        part = stack.pop()
        if part not in seen:
            seen.add(part)
            if isinstance(part, And):
                stack.extend(reversed(part.parts))
            else:
                found[part] = None
    return list(found)


_NORMAL_FORMS: WeakKeyDictionary[Formula, Formula] = WeakKeyDictionary()


def normal_form(root: Formula) -> Formula:
    """Negation normal form: no `Not`, `Implies` or `Named`. Negations move into the comparisons."""
    if root in _NORMAL_FORMS:
        return _NORMAL_FORMS[root]

    @cache
    def push(formula: Formula, positive: bool) -> Formula:
        match formula:
            case Not(body):
                return push(body, not positive)
            case Named(_, body):
                return push(body, positive)
            case Implies(left, right):
                return (Or if positive else And)((push(left, not positive), push(right, positive)))
        parts = tuple([push(child, positive) for child in children(formula)])
        if positive and parts == children(formula):
            return formula
        return with_children(formula if positive else _dual(formula), parts)

    result = push(root, True)
    if result is not root:  # an entry that held its own key would never be freed
        _NORMAL_FORMS[root] = result
    return result


def _dual(formula: Formula) -> Formula:
    match formula:
        case Compare():
            opposite = _OPPOSITE[formula.relation]
            return Compare(formula.left, opposite, formula.right, f"not ({formula.text})", formula.span)
        case Previous(body, initially):
            return Previous(body, not initially)
        case Exact():
            return formula
    return _DUALS[type(formula)](**vars(formula))
