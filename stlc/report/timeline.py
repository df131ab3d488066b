"""The timeline: a row for each demand, which shows when it is asked for and when it holds."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from stlc.report import charts as c
from stlc.report.demands import TimedDemand
from stlc.report.playback import Playback

ROWS = 20  # at most


class _Bar(NamedTuple):
    style: c.Style
    samples: Any  # a mask
    colour: str
    meaning: str  # for the legend


def timeline(plans: list[Playback]) -> list[c.Chart]:
    """One chart, if there are tasks. A loop's demands share a row, unless there is room for all."""
    plan = plans[0]
    loops: dict[Any, list[TimedDemand]] = defaultdict(list)
    for demand in plan.predicates:
        loops[demand.loop].append(demand)
    if not loops:
        return []
    rows = list(loops.values())
    title = "Timeline"
    if len(plan.predicates) <= ROWS // 2:
        rows = [[demand] for row in rows for demand in row]
    elif len(rows) > ROWS:
        title += f" ({ROWS} of {len(rows)} rows)"
        rows = sorted(rows, key=lambda row: row[0].task not in plan.solution.unmet)[:ROWS]

    shapes = []
    lane = 0.42 / len(plans)  # the height of one plan's bars, in rows
    for index, row in enumerate(rows):
        top = -index - 0.55
        label = _label(row, loops[row[0].loop])
        shapes.append(c.Shape(c.HEADING, np.array([[0.008 * plan.t[-1], top + 0.24]]), label=label))
        for number, each in enumerate(plans):
            low, high = top - lane * (number + 1), top - lane * number
            for bar in _bars(row, each):
                if bar.samples.any():
                    area = c.band(plan.t, low, high, bar.samples, overhang=0.5)
                    shapes.append(c.Shape(bar.style, area, bar.colour, bar.meaning))
    height = len(rows) * (0.056 + 0.012 * len(plans))
    return [c.Chart(title, shapes, (0, plan.t[-1]), (-len(rows) - 0.15, 0), ylabel=None, height=height)]


def _label(row: list[TimedDemand], loop: list[TimedDemand]) -> str:
    first = row[0]
    text = f"when {first.label}" if first.role == "when" else first.label
    label = c.shortened(f"{first.task}: {text}", 68)
    if len(loop) == 1:
        return label
    if len(row) == 1:
        return f"{label} ({loop.index(first) + 1} of {len(loop)})"
    return f"{label} ({'all' if first.role == 'keep' else 'any of'} {len(loop)})"


def _bars(row: list[TimedDemand], plan: Playback) -> list[_Bar]:
    """One plan's lane of a row."""
    role = row[0].role
    each_holds = np.array([plan.predicates[each] >= 0 for each in row])
    each_asked = np.array([plan.during(each) for each in row])
    asked = each_asked.any(axis=0)
    holds = each_holds.all(axis=0) if role == "keep" else each_holds.any(axis=0)
    all_reached = (each_holds & each_asked).any(axis=1).all()
    missed = role == "reach" and row[0].task in plan.solution.unmet and not all_reached
    if plan.name:
        colour, meaning = plan.colour(), plan.name
    elif role == "when":
        colour, meaning = c.AMBER, "triggered"
    else:
        colour, meaning = c.GREEN, "holds"
    bars = [
        _Bar(c.SHADE, asked, c.RED, "missed") if missed else _Bar(c.SHADE, asked, c.GREY, "window"),
        _Bar(c.SHADE, holds & ~asked, colour, ""),
        _Bar(c.BAR, holds & asked, colour, meaning),
    ]
    if role == "keep":
        bars.append(_Bar(c.BAR, (each_asked & ~each_holds).any(axis=0), c.RED, "violated"))
    return bars
