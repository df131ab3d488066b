"""What `check` shows: a table with the reasons for each failure, and a plot."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from stlc.frontend.render import printable
from stlc.monitor.results import VERDICTS, CheckResult, Evidence, TaskResult
from stlc.report.charts import HUGE, curve
from stlc.traces.tables import quoted

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHOWN = 4  # of a long list of stretches, values or triggers
EXPLAINED = 5  # traces, below a table of many
COLUMNS = 6  # the most tasks that get a column each
PANELS = 6
DETAIL = 2000  # the stretches that a long trace is thinned to
COLOURS = {"violated": "red", "inconclusive": "yellow", "satisfied": "green"}

Line = list[str]  # pieces; one that is a verdict may be shown in its colour


def describe(results: Sequence[CheckResult]) -> Iterator[Line]:
    """One trace task by task, or many in one table with the first failures explained."""
    if len(results) == 1:
        yield from _trace(results[0], results[0].parts)
        return
    names = [name for name, _ in results[0].parts]
    if len(names) <= COLUMNS:
        header, cells = names, [[_cell(part) for _, part in result.parts] for result in results]
    else:
        unmet = ([name for name, part in result.parts if part.verdict != "satisfied"] for result in results)
        header, cells = ["not satisfied"], [[_some(names)] for names in unmet]
    rows = [[r.path, r.verdict, _number(r.robustness), *more] for r, more in zip(results, cells)]
    yield from _aligned([["trace", "verdict", "robustness", *header], *rows])
    failed = [result for result in results if result.verdict != "satisfied"]
    for result in sorted(failed, key=lambda result: VERDICTS.index(result.verdict))[:EXPLAINED]:
        yield []
        yield from _trace(result, [(name, p) for name, p in result.parts if p.verdict != "satisfied"])
    yield []
    for index, name in enumerate(names):
        idle = Counter(trigger for result in results for trigger in result.parts[index][1].never_fired)
        for trigger, count in idle.most_common(SHOWN):
            yield [f"note: in {name}, `{trigger}` never fired on {count} of {len(results)} traces"]
    counts = Counter(result.verdict for result in results)
    yield [f"{len(results)} traces: ", ", ".join(f"{counts[v]} {v}" for v in VERDICTS[::-1] if counts[v])]


def _trace(result: CheckResult, parts: Sequence[tuple[str, TaskResult]]) -> Iterator[Line]:
    yield [f"{result.path}: ", result.verdict, f", robustness {_number(result.robustness)}"]
    rows = [["", name, part.verdict, _number(part.robustness), _summary(part)] for name, part in parts]
    for line, (_, part) in zip(_aligned(rows), parts):
        yield line
        yield from ([f"      {reason}"] for reason in _reasons(part))


def _summary(part: TaskResult) -> str:
    """A satisfied task says where its robustness comes from."""
    finite = part.verdict == "satisfied" and part.evidence and math.isfinite(part.robustness)
    return f"decided at t = {part.time:.12g}: {part.cause}" if finite else ""


def _reasons(part: TaskResult) -> Iterator[str]:
    if part.verdict == "violated":
        yield from map(_failure, part.evidence)
        stretches = [f"{a:.12g}" if a == b else f"{a:.12g} to {b:.12g}" for a, b in part.stretches[:SHOWN]]
        yield f"violated at t = {_some(stretches, len(part.stretches))}"
    if part.unknown:
        yield part.unknown
    if part.never_fired:
        triggers = _some([f"`{trigger}`" for trigger in part.never_fired])
        yield f"{triggers} never fired, so what it implies was not tested"


def _failure(evidence: Evidence) -> str:
    def shown(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.9g}"
        return quoted(value) if isinstance(value, str) else "empty" if value is None else str(value).lower()

    text, negated = evidence.comparison, evidence.comparison.startswith("not (")
    claim = f"`{text[5:-1]}` holds" if negated and text.endswith(")") else f"`{text}` fails"
    logged = "" if evidence.stamp == evidence.time else f" (logged as {evidence.stamp})"
    values = _some([f"{label} = {shown(value)}" for label, value in evidence.values.items()])
    return f"{claim} at t = {evidence.time:.12g}{logged}{', where ' * bool(values)}{values}"


def _some(items: Sequence[str], count: int = 0) -> str:
    rest = (count or len(items)) - SHOWN
    return ", ".join(items[:SHOWN]) + (f" and {rest} more" if rest > 0 else "")


def _number(value: float) -> str:
    return "unknown" if math.isnan(value) else f"{value:.6g}"


def _cell(part: TaskResult) -> str:
    return _number(part.robustness) + {"satisfied": "", "violated": " !", "inconclusive": " ?"}[part.verdict]


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[Line]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in rows:
        line = [piece for cell, width in zip(row, widths) for piece in (cell, " " * (width - len(cell) + 2))]
        while line and not line[-1].strip():
            line.pop()
        yield line


def plot(result: CheckResult) -> Figure:
    """A row a task, worst first: the signals that decide it, and its robustness over time."""
    from matplotlib.figure import Figure

    parts = sorted(result.parts, key=lambda item: VERDICTS.index(item[1].verdict))[:PANELS]
    figure = Figure(figsize=(11, 0.7 + 2.1 * len(parts)), layout="constrained")
    panels = figure.subplots(len(parts), 2, sharex=True, squeeze=False)
    cut = f" ({len(parts)} of {len(result.parts)} tasks)" * (len(parts) < len(result.parts))
    figure.suptitle(printable(f"{result.path}: {result.verdict}{cut}"), parse_math=False)
    for (left, right), (name, part) in zip(panels, parts):
        series = result.signals(name, inner=True)
        _draw_signals(left, result, part, series["t"])
        _draw_robustness(right, series["t"], series[name])
        origin = f"{_number(part.robustness)} from {part.cause or 'no sample'}"[:70]
        spans = [(start, end - start) for start, end in part.stretches[:: 1 + len(part.stretches) // DETAIL]]
        for axes, title in ((left, f"{name}: {part.verdict}"), (right, origin)):
            axes.set_title(printable(title), loc="left", fontsize=10, parse_math=False)
            axes.broken_barh(spans, (0, 1), transform=axes.get_xaxis_transform(), color="#f6c6c2", zorder=0)
            if part.time is not None:
                axes.axvline(part.time, color="0.3", linestyle=":", linewidth=1)
            axes.spines[["top", "right"]].set_visible(False)
    for axes in panels[-1]:
        axes.set_xlabel("t")
    return figure


def _draw_signals(axes: Any, result: CheckResult, part: TaskResult, times: np.ndarray) -> None:
    """The deciding comparison's signals, and on a second scale those of the next."""
    trace, drawn = result.trace, dict[str, Any]()
    assert trace is not None
    for evidence in part.evidence[:2]:
        labels = [label for label in evidence.values if label not in drawn][:SHOWN]
        scale = axes.twinx() if drawn and labels else axes
        for label in labels:
            row = np.where(abs(trace[label]) < HUGE, trace[label], np.nan)
            style = "default" if isinstance(evidence.values[label], float) else "steps-post"
            (drawn[label],) = scale.plot(
                *curve(times, row, DETAIL).T, f"C{len(drawn)}", linewidth=1, drawstyle=style
            )
            if isinstance(evidence.values[label], str):
                codes = np.unique(row[~np.isnan(row)]).astype(int)[:10]
                scale.set_yticks(
                    codes, [quoted(trace.texts[code])[1:-1][:16] for code in codes], parse_math=False
                )
            if scale is not axes:
                scale.tick_params(axis="y", colors=drawn[label].get_color())
                scale.spines[:].set_visible(False)
    if drawn:
        scale.legend(drawn.values(), drawn, loc="upper right", fontsize=8)


def _draw_robustness(axes: Any, times: np.ndarray, values: np.ndarray) -> None:
    """Infinities are drawn at the edge of the panel."""
    finite = values[abs(values) < HUGE]
    edge = 1.3 * (abs(finite).max(initial=0) or 1)
    axes.plot(*curve(times, values.clip(-edge, edge), DETAIL).T, color="black", linewidth=1)
    axes.axhline(0, color="0.6", linewidth=0.8)
    axes.set_ylabel("robustness")
    if ends := {sign * edge: f"{sign * np.inf:+}" for sign in (-1, 1) if (sign * values >= HUGE).any()}:
        inner = [tick for tick in axes.get_yticks() if abs(tick) < 0.85 * edge and len(finite)]
        ticks = {tick: f"{tick:g}" for tick in inner} | ends
        axes.set(yticks=list(ticks), yticklabels=list(ticks.values()), ylim=axes.get_ylim())
