"""Comparisons of numbers, arrays, texts and truths, and the types that they give to signals."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stlc.frontend import diagnostics
from stlc.frontend.values import Array, Context, Value, boxed, join, signal_of, type_of
from stlc.ir.expr import Expr, const
from stlc.ir.formula import FALSE, TRUE, And, Compare, Exact, Formula, Not, Or
from stlc.ir.problem import Signal


def link(left: Value, relation: Any, right: Value) -> Formula:
    """One link of a chain such as `a <= x <= b`."""
    context, both = left.context, left.through(right)
    equality = relation in ("==", "!=")
    if not (equality or left.shape or right.shape):  # the most common case, in the fewest steps
        text = context.label(f"{left.text} {relation} {right.text}")
        return Compare(left.number(), relation, right.number(), text, both.span)
    for truth, other in ((left, right), (right, left)):
        if equality and not truth.shape and truth.array.item() in (TRUE, FALSE):
            body = other.formula()
            return body if (truth.array.item() is TRUE) == (relation == "==") else Not(body)
    shape = both.broadcast(left.array, right.array)
    if relation == "!=" and shape:
        return Not(link(left, "==", right))
    textual = equality and any(map(context.is_text, (*left.array.flat, *right.array.flat)))
    sides = [_as_text(side) if textual else side.numbers() for side in (left, right)]
    text = f"{left.text} {relation} {right.text}"
    parts: list[Formula] = []
    for index, (a, b) in zip(np.ndindex(shape) if shape else [()], np.broadcast(*sides)):
        exact = textual
        if equality and (slot := signal_of(a)) is not None and (other_slot := signal_of(b)) is not None:
            context.equated.append((slot, other_slot))
            exact |= slot in context.signal_types
        element = [f"element {', '.join(map(str, index))}"] if index else []
        compare = Compare(a, relation, b, context.label(text, *element), both.span)
        parts.append(Exact(compare) if exact else compare)
    return join(And, parts)


def membership(value: Value, options: Sequence[Value]) -> Formula:
    """`x in {a, b}` is `x == a or x == b`. Each element of an array is tested on its own."""
    if not value.shape or any(option.shape for option in options):
        return join(Or, (link(value, "==", option) for option in options))
    value.spend(value.array.size * len(options))
    parts = []
    outer = value.context.notes
    for index, element in np.ndenumerate(value.array):
        value.context.notes = [*outer, f"element {', '.join(map(str, index))}"]
        try:
            parts.append(membership(replace(value, array=boxed(element)), options))
        finally:
            value.context.notes = outer
    return join(And, parts)


def _as_text(side: Value) -> Array:
    """A text is its place in the mission's list of texts, and a signal compared with one holds text."""
    texts = side.context.texts

    def convert(element: Any) -> Expr:
        if isinstance(element, str):
            return const(texts.setdefault(element, len(texts)))
        if (slot := signal_of(element)) is None:
            raise diagnostics.wrong_type(side.span, "text or a signal", type_of(element))
        side.context.used_as[slot] = "text"
        return element

    return side.each(convert, side.array)


def signal_types(context: Context, signals: Iterable[Signal]) -> dict[int, Any]:
    """The slots that hold text or truths: those used so, and all that share a signal or an `==` with one."""
    neighbours = defaultdict(list)
    siblings = [(s.offset, slot) for s in signals for slot in range(s.offset + 1, s.slots.stop)]
    for a, b in context.equated + siblings if context.used_as else []:
        neighbours[a].append(b)
        neighbours[b].append(a)
    types: dict[int, Any] = {}
    for kind in ("text", "boolean"):
        stack = [slot for slot, use in context.used_as.items() if use == kind]
        while stack:
            types.setdefault(slot := stack.pop(), kind)
            stack += neighbours.pop(slot, [])
    return types
