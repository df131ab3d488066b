"""Charts of values over time, each among the bounds that the mission puts on it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from stlc.errors import Span
from stlc.ir import formula as f
from stlc.ir.calculus import derivatives
from stlc.ir.expr import ZERO, Expr, const, substitute
from stlc.report import charts as c
from stlc.report.demands import TimedDemand
from stlc.report.plane import Reads
from stlc.report.playback import JUST_UNDER, Playback

LINES = 40  # the most in a chart
COLOURS = {"reach": c.GREEN, "keep": c.RED, "maybe": c.AMBER, "when": c.AMBER}  # of a bound, by its role


class _Bound(NamedTuple):
    """A comparison that is linear in one variable, solved for it."""

    demand: TimedDemand
    level: Expr
    coefficient: Expr  # of the variable; negative for an upper bound


class _Limited(NamedTuple):
    quantity: Expr
    level: Expr
    is_upper: bool


class Series:
    """`frames` are the samples at which a legend reads its lines."""

    def __init__(self, plans: list[Playback], frames: np.ndarray) -> None:
        self.plans = plans
        self.plan = plans[0]
        self.frames = frames
        self.problem = self.plan.problem
        self.t = self.plan.t
        self.reads = Reads()

    def variables(self, mapped: bool) -> Iterator[c.Chart]:
        """Each with the bounds on it alone. If there is a map, only those to keep: the map has the rest."""
        bounds = self._bounds([each for each in self.plan.demands if each.role == "keep" or not mapped])
        fields = self.plan.fields
        for variable, elements in groupby(fields, lambda leaf: fields[leaf].signal):
            leaves = list(elements)[:LINES]
            marks, levels = self._marks([bounds[leaf][:LINES] for leaf in leaves])
            labels = variable.labels if variable.shape else ()
            values = [plan.values(leaves) for plan in self.plans]
            lines = self._lines(values, labels, held=leaves[0].kind != "state")
            yield self._chart(variable.name, lines, marks, levels, named=True)

    def _bounds(self, demands: list[TimedDemand]) -> dict[Expr, list[_Bound]]:
        """By the variable that each is on."""
        bounds = defaultdict(list)
        for demand in demands:
            for part in f.conjuncts(demand.parts):
                if not isinstance(part, f.Compare) or len(self.reads.controlled(part.value)) != 1:
                    continue
                (leaf,) = self.reads.controlled(part.value)
                coefficient = derivatives(part.value).get(leaf, ZERO)
                if not self.reads[coefficient]:
                    (offset,) = substitute([part.value], {leaf: 0})
                    bounds[leaf].append(_Bound(demand, -offset / coefficient, coefficient))
        return bounds

    def _marks(self, bounds_by_line: list[list[_Bound]]) -> tuple[list[c.Shape], list[np.ndarray]]:
        """The shapes of a chart's bounds, and their levels. One that several lines have is drawn once."""
        owners = defaultdict(list)
        for line, bounds in enumerate(bounds_by_line):
            for bound in bounds:
                level, coefficient = self.plan.values([bound.level, bound.coefficient])
                level = np.where(self.plan.during(bound.demand), level, np.nan)
                owners[level.tobytes(), bool(coefficient[0] < 0), bound.demand.role].append(line)
        marks, levels = [], []
        for (stored, is_upper, role), lines in owners.items():
            level = np.frombuffer(stored)
            shared = len(set(lines)) == len(bounds_by_line)
            colour = COLOURS[role] if shared or self.plan.name else c.colour(lines[0])
            marks += self._bound(level, is_upper, ~np.isnan(level), colour, shaded=shared and role == "keep")
            levels.append(level)
        return marks, levels

    def quantities(self) -> Iterator[c.Chart]:
        """What other limits bound: a norm, a rate or a running total."""
        found: dict[Span, list[_Limited]] = defaultdict(list)
        for limit in self.problem.limits:
            for part in f.conjuncts(f.normal_form(limit.formula)):
                if isinstance(part, f.Compare) and (limited := self._limited(part)):
                    found[part.span].append(limited)
        for span, parts in found.items():
            parts = parts[:LINES]
            levels = self.plan.values(dict.fromkeys(part.level for part in parts))
            marks = []
            for level in levels:
                marks += self._bound(level, parts[0].is_upper, True, c.RED, shaded=len(levels) == 1)
            quantities = [part.quantity for part in parts]
            lines = self._lines([plan.values(quantities) for plan in self.plans])
            title = " ".join(self.problem.source.text[span.start : span.end].split())
            yield self._chart(title, lines, marks, levels)

    def _limited(self, test: f.Compare) -> _Limited | None:
        """None for an equality, a final value, and a lone variable, whose own chart has the bound."""
        ops = [leaf.op for leaf in self.reads.controlled(test.value)]
        if test.relation in ("==", "!=") or "final" in ops or ops in ([], ["var"]):
            return None
        left_is_less = test.relation in ("<", "<=")
        if self.reads.controlled(test.left):
            return _Limited(test.left, test.right, is_upper=left_is_less)
        return _Limited(test.right, test.left, is_upper=not left_is_less)

    def predicates(self) -> Iterator[c.Chart]:
        """The robustness of each, in its funnel or else against its margin. Unmet tasks come first."""
        charted: dict[Any, list[TimedDemand]] = defaultdict(list)
        for demand in self.plan.predicates:
            charted[demand.label if demand.name else demand.loop].append(demand)
        unmet = self.plan.solution.unmet
        for members in sorted(charted.values(), key=lambda members: members[0].task not in unmet):
            first = members[0]
            distinct = [first] if first.name else members
            lines = self._lines([[plan.predicates[each] for each in distinct] for plan in self.plans])
            marks = [c.Shape(c.THIN, np.array([[0, 0], [self.t[-1], 0]]), c.GREY)]
            levels = [np.array([first.margin])]
            funnel = self._funnel(first.label)
            if funnel is None:
                marks += self._margins(members[:LINES])
            else:
                marks.append(c.Shape(c.SHADE, c.band(self.t, *funnel), c.GREEN, "funnel"))
                marks += [c.Shape(c.DASHED, c.curve(self.t, edge), c.GREEN) for edge in funnel]
                levels.extend(funnel)
            title = first.label if first.name else f"{first.task}: {first.label}"
            chart = self._chart(title, lines, marks, levels)
            yield replace(chart, y=c.extent(chart.y, first.margin, 0, pad=0.03), ylabel="robustness")

    def _funnel(self, label: str) -> np.ndarray | None:
        """The method's bounds on a predicate, or else the mission's."""
        if label in self.plan.solution.funnels and len(self.plans) == 1:
            return self.plan.solution.funnels[label][:, : len(self.t)]
        if given := self.problem.funnels.get(label):
            return self.plan.values([given.lower or const(-np.inf), given.upper or const(np.inf)])
        return None

    def _margins(self, demands: list[TimedDemand]) -> Iterator[c.Shape]:
        for role, label in (("reach", "to reach"), ("keep", "too low")):
            if asked := [demand for demand in demands if demand.role == role]:
                where = np.any([self.plan.during(demand) for demand in asked], axis=0)
                area, edge = self._bound(asked[0].margin, role == "reach", where, COLOURS[role])
                yield from (replace(area, label=label), edge)

    def _bound(self, level: Any, above: bool, where: Any, colour: str, shaded: bool = True) -> list[c.Shape]:
        """A dashed level, shaded above or below."""
        area = c.band(self.t, level if above else -np.inf, np.inf if above else level, where)
        edge = c.Shape(c.DASHED, c.curve(self.t, np.where(where, level, np.nan)), colour)
        return [c.Shape(c.SHADE, area, colour), edge] if shaded else [edge]

    def _lines(self, rows: Sequence[Any], labels: Sequence[str] = (), held: bool = False) -> list[c.Shape]:
        """`rows` has each plan's values, with a row for each line. The legend reads out a few."""
        shapes = []
        for plan, values in zip(self.plans, rows):
            style = c.LINE if len(values) <= 4 else c.THIN
            read_out = len(values) <= (4 if labels else 1) and not plan.name
            for index, row in enumerate(values[:LINES]):
                points = c.curve(self.t, row)
                if held and len(points) == len(row):
                    points = np.column_stack([self.t.repeat(2)[1:], row.repeat(2)[:-1]])
                readings = np.where(row == -JUST_UNDER, 0, row)[self.frames] if read_out else ()
                label = plan.name or (labels[index] if labels else c.UNNAMED)
                shapes.append(c.Shape(style, points, plan.colour(index), label, readings=readings))
        return shapes

    def _chart(
        self, title: str, lines: list[c.Shape], marks: list[c.Shape], levels: Any, named: bool = False
    ) -> c.Chart:
        """The view holds the lines, and the `levels` near them. If `named`, the title lists the rest."""
        finite = np.isfinite(self.plan.solution.states).all(axis=1)
        end = np.inf if finite.all() else 0.85 * self.t[finite.argmin()]  # before an attempt diverges
        values = [line.points[line.points[:, 0] <= end, 1] for line in lines]
        low, high = c.extent(*values)
        near = [level[abs(level - level.clip(low, high)) <= 4 * (high - low)] for level in levels]
        far = {
            np.nanmax(level)
            for level, kept in zip(levels, near)
            if np.isfinite(level).any() and not len(kept)
        }
        if far and named:
            title += f" (bounds out of view: {', '.join(f'{level:.4g}' for level in sorted(far)[:4])})"
        return c.Chart(c.shortened(title, 200), [*marks, *lines], (0, self.t[-1]), c.extent(*values, *near))
