"""The timeline: a row for each demand, which shows when it is asked for and when it holds."""

from collections import defaultdict
from typing import Any

import numpy as np

from stlc.report import charts as c
from stlc.report.demands import Demand
from stlc.report.playback import Playback

ROWS = 20  # at most


def timeline(plans: list[Playback]) -> list[c.Chart]:
    """One chart, if there are tasks. A loop's demands share a row, unless there is room for all."""
    plan, loops = plans[0], defaultdict[Any, list[Demand]](list)
    for demand in plan.predicates:
        loops[demand.loop].append(demand)
    rows, title = list(loops.values()), "Timeline"
    if len(plan.predicates) <= ROWS // 2:
        rows = [[demand] for row in rows for demand in row]
    elif len(rows) > ROWS:
        title += f" ({ROWS} of {len(rows)} rows)"
        rows = sorted(rows, key=lambda row: row[0].task not in plan.solution.unmet)[:ROWS]
    shapes, lane = [], 0.42 / len(plans)
    for index, row in enumerate(rows):
        top, label = -index - 0.55, _label(row, loops[row[0].loop])
        shapes.append(c.Shape(c.HEADING, np.array([[0.008 * plan.t[-1], top + 0.24]]), label=label))
        for number, each in enumerate(plans):
            for style, where, colour, meaning in _bars(row, each):
                if where.any():
                    area = c.band(plan.t, top - lane * (number + 1), top - lane * number, where, overhang=0.5)
                    shapes.append(c.Shape(style, area, colour, meaning))
    height = len(rows) * (0.056 + 0.012 * len(plans))
    chart = c.Chart(title, shapes, (0, plan.t[-1]), (-len(rows) - 0.15, 0), "t", None, height)
    return [chart] if rows else []


def _label(row: list[Demand], loop: list[Demand]) -> str:
    first = row[0]
    label = c.shortened(f"{first.task}: {'when ' * (first.role == 'when')}{first.label}", 68)
    which = f"{loop.index(first) + 1} of" if len(row) == 1 else "all" if first.role == "keep" else "any of"
    return f"{label} ({which} {len(loop)})" if len(loop) > 1 else label


def _bars(row: list[Demand], plan: Playback) -> list[tuple[c.Style, Any, str, str]]:
    """One plan's lane of a row: each style, with its samples, colour and meaning."""
    role, unmet = row[0].role, row[0].task in plan.solution.unmet
    each_holds = np.array([plan.predicates[each] >= 0 for each in row])
    each_asked = np.array([plan.during(each) for each in row])
    broken = (each_asked & ~each_holds).any(axis=0) & (role == "keep")
    missed = role == "reach" and unmet and not (each_holds & each_asked).any(axis=1).all()
    asked, holds = each_asked.any(axis=0), (np.all if role == "keep" else np.any)(each_holds, axis=0)
    colour, name = (c.AMBER, "triggered") if role == "when" else (c.GREEN, "holds")
    if plan.name:
        colour, name = plan.colour(), plan.name
    return [
        (c.SHADE, asked, c.RED if missed else c.GREY, "missed" if missed else "window"),
        (c.SHADE, holds & ~asked, colour, ""),
        (c.BAR, holds & asked, colour, name),
        (c.BAR, broken, c.RED, "violated"),
    ]
