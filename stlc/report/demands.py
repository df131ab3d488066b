"""What a mission asks for and when: its tasks and limits, taken apart at their temporal operators.

They come from the formulas as written, and not from the solvers' clauses, since a reader looks for the
mission's own names, triggers and text.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from stlc.errors import Span
from stlc.ir import formula as f
from stlc.ir.corners import smooth_parts
from stlc.ir.problem import Problem
from stlc.ir.windows import Period, operands

UNTIL = re.compile(r"\b(until|since)\b")
MOST_EXCUSES = 4  # alternatives that are followed sample by sample

# keep: it must hold at all of its times.    reach: at one of them.
# maybe: as events decide.                   when: it is the trigger of an `implies`.
Role = Literal["keep", "reach", "maybe", "when"]


@dataclass(frozen=True, eq=False)
class TimedDemand:
    """A formula with no temporal operator that a task or limit asks for between `start` and `end`."""

    task: str  # empty for a limit
    formula: f.Formula
    margin: float = 0.0
    span: Span = Span()  # of the nearest temporal operator
    role: Role = "keep"
    start: float = 0.0
    end: float = 0.0
    unless: tuple[f.Formula, ...] = ()  # each excuses it while it holds
    ended_by: tuple[f.Formula, float] | None = None  # the right of an `until`, and when it starts to count
    name: str = ""  # of the predicate
    label: str = ""

    @cached_property
    def parts(self) -> f.Formula:
        return smooth_parts(self.formula)

    @property
    def loop(self) -> tuple[str, Span, str]:
        """What the demands that one `all` or `any` makes have in common."""
        return self.task, self.span, self.label


def demands(problem: Problem) -> list[TimedDemand]:
    roots = [TimedDemand(task.name, task.formula, task.margin, task.span) for task in problem.tasks]
    roots += [
        TimedDemand("", each.formula, span=each.span, end=math.inf)
        for each in problem.limits
        if not each.whole_plan
    ]
    return [found for root in roots for found in _within(root, root.formula, True, problem.source.text)]


def _within(asked: TimedDemand, formula: f.Formula, positive: bool, text: str) -> Iterator[TimedDemand]:
    """The demands in `formula`, or in its negation unless `positive`. `asked` is what lies around it."""
    match formula:
        case f.Not(body):
            yield from _within(asked, body, not positive, text)
        case f.Always() | f.Eventually() | f.Until():
            yield from _within_window(asked, formula, positive, text)
        case f.Implies(left, right):
            trigger = replace(asked, role="when" if positive else asked.role, span=formula.span)
            yield from _within(trigger, left, True, text)
            response = _excused(asked, right, [f.Not(left)]) if positive else asked
            yield from _within(response, right, positive, text)
        case f.And(parts) | f.Or(parts) if not _is_plain(formula):
            plain = tuple(filter(_is_plain, parts))
            groups = [part for part in parts if not _is_plain(part)]
            groups += [type(formula)(plain)] if len(plain) > 1 else plain
            needs_all = isinstance(formula, f.And) == positive
            choices = [] if needs_all else groups[: MOST_EXCUSES + 2]  # enough to tell if there are too many
            for part in groups:
                others = [other if positive else f.Not(other) for other in choices if other is not part]
                yield from _within(_excused(asked, part, others), part, positive, text)
        case f.Previous(body) | f.Exact(body) if f.is_temporal(body):
            yield from _within(replace(asked, role="maybe"), body, positive, text)
        case _:
            name = formula.name if isinstance(formula, f.Named) else ""
            label = name or _own_text(formula, asked.span, text)
            if not label:
                label = text[asked.span.start : asked.span.end]
            elif not positive:
                label = f"not {label}"
            formula = formula if positive else f.Not(formula)
            yield replace(asked, formula=formula, name=name, label=" ".join(label.split()))


def _within_window(
    asked: TimedDemand, formula: f.Always | f.Eventually | f.Until, positive: bool, text: str
) -> Iterator[TimedDemand]:
    *others, (body, (start, end), need) = operands(formula, Period(asked.start, asked.end), holds=positive)
    role = asked.role if need == "throughout" or asked.role == "when" else "reach"
    inner = replace(asked, span=formula.span, start=start, end=end, role=role)
    for left, kept, _ in others:  # of an `until`
        left_span, right_span = _sides(formula.span, text)
        before = replace(asked, span=left_span, role="maybe", start=kept.start, end=kept.end)
        is_asked_once = positive and asked.role == "keep" and asked.start == asked.end
        if is_asked_once and not formula.window.past and not any(map(f.is_temporal, (left, body))):
            before = replace(before, role="keep", ended_by=(body, start))
        yield from _within(before, left, positive, text)
        inner = replace(inner, span=right_span, role="reach" if need == "sometime" else "maybe")
    yield from _within(inner, body, positive, text)


def _sides(span: Span, text: str) -> tuple[Span, Span]:
    """Of an `until`. Where several are nested, each side is the whole."""
    words = [word.start() for word in UNTIL.finditer(text, span.start, span.end)]
    return (replace(span, end=words[0]), replace(span, start=words[0])) if len(words) == 1 else (span, span)


def _own_text(formula: f.Formula, within: Span, text: str) -> str:
    """Of a lone comparison that is written out in place."""
    formula = formula.body if isinstance(formula, f.Exact) else formula
    if isinstance(formula, f.Compare) and within.start <= formula.span.start < within.end:
        return text[formula.span.start : formula.span.end]
    return ""


def _excused(asked: TimedDemand, part: f.Formula, others: list[f.Formula]) -> TimedDemand:
    """As asked of `part`, when any of the `others` would do instead."""
    if not others or asked.role != "keep":
        return asked
    if len(others) > MOST_EXCUSES or any(map(f.is_temporal, [part, *others])):
        return replace(asked, role="maybe")
    return replace(asked, unless=(*asked.unless, *others))


def _is_plain(formula: f.Formula) -> bool:
    return not any(isinstance(each, f.Named | f.Implies | f.Temporal) for each in f.subformulas(formula))
