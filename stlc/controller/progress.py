"""What a task still asks, by formula progression (Bacchus and Kabanza, 1998).

Each sample rewrites a task into what the later samples must show. That is an `and` of *parts*. A part is an
`or` of *options*, and an option an `and` of *terms*: temporal operators with what is left of their windows.
Whatever another implies is dropped, so the memory is bounded by the windows and does not grow with time.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import cache, reduce
from typing import NamedTuple

from stlc.controller.past import looks_ahead, operands
from stlc.ir.formula import Always, Eventually, Formula, Or, Temporal, Until, children, conjuncts

MOST_OPTIONS = 64  # of a part. Past this the longest are left out, which asks for more and never for less.


class Term(NamedTuple):
    """The window is in steps from the present sample."""

    node: Temporal
    start: float
    end: float

    @property
    def is_goal(self) -> bool:
        """Whether one sample of its window meets it. Otherwise all must."""
        return isinstance(self.node, Eventually | Until)

    def implies(self, other: Term) -> bool:
        inner, outer = (self, other) if self.is_goal else (other, self)
        return self.node is other.node and outer.start <= inner.start and inner.end <= outer.end


Option = tuple[Term, ...]
Part = tuple[Option, ...]
Truth = Mapping[Formula, bool]  # of each proposition, at the present sample

MET: Part = ((),)
FAILED: Part = ()


def propositions(formula: Formula) -> list[Formula]:
    """The subformulas that progression needs the truth of. The present sample decides each."""
    if not looks_ahead(formula):
        return [formula]
    if isinstance(formula, Always):
        return [found for each in conjuncts(formula.body) for found in propositions(each)]
    return [found for child in children(formula) for found in propositions(child)]


class Progression:
    def __init__(self, dt: float) -> None:
        self._dt = dt
        self._conjuncts = cache(conjuncts)

    def begun(self, formula: Formula) -> list[Part]:
        """A task before its first sample. It has only temporal operators under its `and`s and `or`s."""
        return _simplified(map(self._unstarted, conjuncts(formula)))

    def advanced(self, parts: list[Part], truth: Truth) -> tuple[list[Part], bool]:
        """What is left after the present sample, and whether that has failed a part. The others go on."""
        found: list[Part] = []
        for part in parts:
            term = part[0][0]
            if part == ((term,),) and isinstance(term.node, Always):  # one failure does not end it
                found += [_later(term), *self._due(term, truth)]
            elif part == ((term,),):
                found.append(self._advanced(term, truth))
            else:
                found.append(
                    _either(_both(self._advanced(each, truth) for each in option) for option in part)
                )
        return _simplified([part for part in found if part and part != MET]), FAILED in found

    def _term(self, node: Temporal) -> Term:
        return Term(node, round(node.window.start / self._dt, 6), round(node.window.end / self._dt, 6))

    def _due(self, term: Term, truth: Truth) -> list[Part]:
        bodies = self._conjuncts(operands(term.node)[1]) if term.start == 0 else []
        return [self._now(body, truth) for body in bodies]

    def _advanced(self, term: Term, truth: Truth) -> Part:
        if isinstance(term.node, Always):
            return _both([*self._due(term, truth), _later(term)])
        left, right = operands(term.node)
        now = self._now(right, truth) if term.start == 0 else FAILED if term.is_goal else MET
        if isinstance(term.node, Eventually):
            return _either([now, _later(term)])
        if term.is_goal:
            return _either([now, _both([self._now(left, truth), _later(term)])])
        return _both([now, _either([self._now(left, truth), _later(term)])])

    def _now(self, formula: Formula, truth: Truth) -> Part:
        """What is left of a formula that starts at the present sample."""
        if formula in truth:
            return MET if truth[formula] else FAILED
        if isinstance(formula, Temporal):
            return self._advanced(self._term(formula), truth)
        join = _either if isinstance(formula, Or) else _both
        return join(self._now(child, truth) for child in children(formula))

    def _unstarted(self, formula: Formula) -> Part:
        if isinstance(formula, Temporal):
            return ((self._term(formula),),)
        join = _either if isinstance(formula, Or) else _both
        return join(map(self._unstarted, children(formula)))


def _later(term: Term) -> Part:
    """The term at the next sample, unless its window has none left."""
    start, end = max(round(term.start - 1, 6), 0), round(term.end - 1, 6)
    if end < 0 or (term.is_goal and end < math.ceil(start)):
        return FAILED if term.is_goal else MET
    return ((Term(term.node, start, end),),)


def _strongest[T](items: Iterable[T], implies: Callable[[T, T], bool]) -> list[T]:
    """Without those that another implies."""
    kept: list[T] = []
    for item in items:
        if not any(implies(other, item) for other in kept):
            kept = [*(other for other in kept if not implies(item, other)), item]
    return kept


def _option_implies(option: Option, other: Option) -> bool:
    return all(any(own.implies(term) for own in option) for term in other)


def _part_implies(part: Part, other: Part) -> bool:
    return all(any(_option_implies(own, option) for option in other) for own in part)


def _either(parts: Iterable[Part]) -> Part:
    options = [option for part in parts for option in part]
    if len(options) < 2:
        return tuple(options)
    weakest = _strongest(options, lambda one, other: _option_implies(other, one))
    return tuple(sorted(weakest, key=len)[:MOST_OPTIONS])


def _both(parts: Iterable[Part]) -> Part:
    def product(left: Part, right: Part) -> Part:
        return _either((tuple(_strongest([*a, *b], Term.implies)),) for a in left for b in right)

    return reduce(product, parts, MET)


def _simplified(parts: Iterable[Part]) -> list[Part]:
    """A term that every option of a part has becomes a part of its own."""
    found: list[Part] = []
    for part in parts:
        if len(part) == 1:
            found += [((term,),) for term in part[0]]
            continue
        common = [term for term in part[0] if all(term in option for option in part)]
        found += [((term,),) for term in common]
        rest = tuple(tuple(term for term in option if term not in common) for option in part)
        if () not in rest:
            found.append(rest)
    return _strongest(found, _part_implies) if len(found) > 1 else found
