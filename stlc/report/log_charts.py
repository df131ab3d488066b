"""The charts of one task on one log: the signals that decide it, and its robustness."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from stlc.frontend.render import printable
from stlc.monitor.results import CheckResult, TaskResult
from stlc.report import charts as c
from stlc.traces.log import Log
from stlc.traces.tables import quoted

LINES = 4  # the most signals in a chart
LEVELS = 8  # the most texts on an axis
BRIEF = 0.02  # of the log: the signals of a shorter violation are shown from close by
THINNEST = 0.004  # of a chart's width: a stretch is drawn at least so wide
CLOSE_UP = 40  # samples on each side, at least


def task_charts(result: CheckResult, name: str) -> list[c.Chart]:
    """Those of the first two deciding comparisons, and then the robustness under the outer operator."""
    log = result.log
    assert log is not None
    part = dict(result.parts)[name]
    series = result.signals(name, inner=True)
    whole = (0.0, log.duration or 1.0)
    view = _close_up(part, series["t"], whole)
    charts = []
    drawn: set[str] = set()
    for evidence in part.evidence[:2]:
        if labels := [label for label in evidence.values if label in log.fields and label not in drawn][
            :LINES
        ]:
            drawn.update(labels)
            chart = _signals(log, labels, view, evidence.as_written)
            charts.append(_marked(chart, part, _silences(log, labels)))
    silences = _silences(log, drawn)
    return [*charts, _marked(_robustness(series["t"], series[name], silences, whole), part, silences)]


def _close_up(part: TaskResult, times: np.ndarray, whole: c.Range) -> c.Range:
    """Around the stretch that holds the cause, if that is brief."""
    if part.time is None or not len(part.stretches):
        return whole
    latest = int(part.stretches[:, 0].searchsorted(part.time, "right")) - 1
    start, end = part.stretches[max(latest, 0)].tolist()
    start, end = min(start, part.time), max(end, part.time)
    if end - start > BRIEF * whole[1]:
        return whole
    before = times[max(int(times.searchsorted(start)) - CLOSE_UP, 0)]
    after = times[min(int(times.searchsorted(end)) + CLOSE_UP, len(times) - 1)]
    low = max(min(before, start - 3 * (end - start)), whole[0])
    high = min(max(after, end + 3 * (end - start)), whole[1])
    return (float(low), float(high)) if low < high else whole


def _signals(log: Log, labels: Sequence[str], view: c.Range, title: str) -> c.Chart:
    lines: list[c.Shape] = []
    for label in labels:
        topic = log.owners[label]
        signal = log.fields[label].signal
        first, last = topic.times.searchsorted(view)
        shown = slice(max(first - 1, 0), last + 1)
        points = _line(topic.times[shown], topic.rows[label][shown], _silences(log, [label]))
        if signal.hold:
            points = np.vstack([points, [max(view[1], points[-1, 0]), points[-1, 1]]])
        if signal.hold or signal.type != "number":
            points = np.column_stack([points[:, 0].repeat(2)[1:], points[:, 1].repeat(2)[:-1]])
        lines.append(c.Shape(c.LINE if len(points) < 400 else c.THIN, points, c.colour(len(lines)), label))
    values = np.concatenate([line.points[:, 1] for line in lines])
    chart = c.Chart(printable(title), lines, view, c.extent(values), "t (s)", timed=False)
    types = {log.fields[label].signal.type for label in labels}
    if types == {"boolean"}:
        return replace(chart, y=c.extent(0, 1), levels={0: "false", 1: "true"})
    if types == {"text"}:
        codes = np.unique(values[~np.isnan(values)]).astype(int)[:LEVELS].tolist()
        return replace(chart, levels={code: quoted(log.texts[code], 12)[1:-1] for code in codes})
    return chart


def _robustness(times: np.ndarray, values: np.ndarray, silences: np.ndarray, view: c.Range) -> c.Chart:
    """Infinities are drawn at the chart's edges."""
    finite = values[abs(values) < c.HUGE]
    low, high = c.extent(finite, 0, pad=0.25)
    line = _line(times, values.clip(low, high), silences)
    zero = c.Shape(c.THIN, np.array([[view[0], 0], [view[1], 0]]), c.GREY)
    shapes = [zero, c.Shape(c.LINE if len(line) < 400 else c.THIN, line)]
    chart = c.Chart("robustness", shapes, view, c.extent(low, high, pad=0.05), "t (s)", timed=False)
    ends = {edge: text for edge, text in ((low, "−∞"), (high, "+∞")) if (line[:, 1] == edge).any()}
    if not ends:
        return chart
    room = 0.1 * (high - low)
    inner = {tick: text for tick, text in chart.ticks[1].items() if low + room < tick < high - room}
    return replace(chart, levels=(inner if len(finite) else {}) | ends)


def _marked(chart: c.Chart, part: TaskResult, silences: np.ndarray) -> c.Chart:
    """With the silences in grey, the stretches of violation in red, and a line at the cause."""
    marks = []
    for spans, colour, label in ((silences, c.GREY, "silent"), (part.stretches, c.RED, "violated")):
        in_view = spans[(spans[:, 1] >= chart.x[0]) & (spans[:, 0] <= chart.x[1])]
        if len(in_view):
            marks.append(c.Shape(c.SHADE, _bands(in_view, chart), colour, label))
    if part.time is not None:
        colour = c.RED if part.verdict == "violated" else c.GREY
        marks.append(c.Shape(c.DASHED, np.array([[part.time, edge] for edge in chart.y]), colour))
    return replace(chart, shapes=[*marks, *chart.shapes])


def _bands(spans: np.ndarray, chart: c.Chart) -> np.ndarray:
    """Spans that would touch in the picture are joined, so that any number of them is quick to draw."""
    low, high = chart.x
    starts, ends = (np.sort(spans, axis=0) + THINNEST * (high - low) * np.array([-0.5, 0.5])).T
    breaks = np.flatnonzero(ends[:-1] < starts[1:])
    joined = zip(np.append(starts[:1], starts[breaks + 1]), np.append(ends[breaks], ends[-1:]))
    bottom, top = chart.y
    return c.pieces(np.array([[a, bottom], [b, bottom], [b, top], [a, top]]) for a, b in joined)


def _silences(log: Log, labels: Iterable[str]) -> np.ndarray:
    """The start and end of each silence of some signals."""
    spans = [np.empty((0, 2))]
    for label in labels:
        if silences := log.silences(log.owners[label]):
            hold = log.fields[label].signal.hold
            spans.append(silences.spans[silences.after < 0] if hold else silences.spans)
    return np.concatenate(spans)


def _line(times: np.ndarray, values: np.ndarray, silences: np.ndarray) -> np.ndarray:
    """With a NaN in each silence, so that nothing is drawn across it."""
    points = c.curve(times, np.where(abs(values) < c.HUGE, values, np.nan))
    middles = np.sort(silences.mean(axis=1))
    gaps = np.column_stack([middles, np.full(len(middles), np.nan)])
    return np.insert(points, points[:, 0].searchsorted(middles), gaps, axis=0)
