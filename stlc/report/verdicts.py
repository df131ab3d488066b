"""What `check` shows: a table with the reasons for each failure, and a plot."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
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


def describe(results: Sequence[CheckResult], unreadable: int = 0) -> Iterator[Line]:
    """One trace task by task, or many in one table with the first failures explained."""
    if len(results) == 1 and not unreadable:
        yield from _trace(results[0], results[0].parts)
        return
    if results:
        yield from _table(results)
        failed = [result for result in results if result.verdict != "satisfied"]
        for result in sorted(failed, key=lambda result: VERDICTS.index(result.verdict))[:EXPLAINED]:
            yield []
            yield from _trace(result, _unmet(result))
        yield []
        yield from _idle_triggers(results)
    verdicts = Counter(result.verdict for result in results)
    counts = [(verdicts[verdict], verdict) for verdict in reversed(VERDICTS)]
    summary = ", ".join(f"{count} {word}" for count, word in [*counts, (unreadable, "unreadable")] if count)
    yield [f"{len(results) + unreadable} traces: {summary}"]


def _table(results: Sequence[CheckResult]) -> Iterator[Line]:
    names = [name for name, _ in results[0].parts]
    each_task = len(names) <= COLUMNS
    rows = [
        ["trace", "verdict", "robustness", *(names if each_task else ["not satisfied"]), "rows", "duration"]
    ]
    for result in results:
        if each_task:
            cells = [_cell(part) for _, part in result.parts]
        else:
            cells = [_some([name for name, _ in _unmet(result)])]
        size = [f"{result.rows:,}", _duration(result.duration)]
        rows.append([result.path, result.verdict, _number(result.robustness), *cells, *size])
    return _aligned(rows)


def _idle_triggers(results: Sequence[CheckResult]) -> Iterator[Line]:
    idle: dict[str, Counter[str]] = {}
    for result in results:
        for name, part in result.parts:
            idle.setdefault(name, Counter()).update(part.never_fired)
    for name, triggers in idle.items():
        for trigger, count in triggers.most_common(SHOWN):
            yield [f"note: in {name}, `{trigger}` never fired on {count} of {len(results)} traces"]


def _unmet(result: CheckResult) -> list[tuple[str, TaskResult]]:
    return [(name, part) for name, part in result.parts if part.verdict != "satisfied"]


def _duration(seconds: float) -> str:
    return f"{seconds:,.0f} s" if 1e5 <= seconds < 1e15 else f"{seconds:.6g} s"


def _trace(result: CheckResult, parts: Sequence[tuple[str, TaskResult]]) -> Iterator[Line]:
    size = f"{result.rows:,} {'row' if result.rows == 1 else 'rows'}, {_duration(result.duration)}"
    yield [f"{result.path}: ", result.verdict, f", robustness {_number(result.robustness)} ({size})"]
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

    text = evidence.comparison
    negated = text.startswith("not (") and text.endswith(")")
    claim = f"`{text.removeprefix('not (')[:-1]}` holds" if negated else f"`{text}` fails"
    logged = "" if evidence.stamp == evidence.time else f" (logged as {evidence.stamp})"
    values = _some([f"{label} = {shown(value)}" for label, value in evidence.values.items()])
    where = f", where {values}" if values else ""
    return f"{claim} at t = {evidence.time:.12g}{logged}{where}"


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
    cut = f" ({len(parts)} of {len(result.parts)} tasks)" if len(parts) < len(result.parts) else ""
    figure.suptitle(printable(f"{result.path}: {result.verdict}{cut}"), parse_math=False)
    for (left, right), (name, part) in zip(panels, parts):
        series = result.signals(name, inner=True)
        _draw_signals(left, result, part)
        _draw_robustness(right, *_broken(series["t"], series[name], _silences(result, part.values)))
        origin = f"{_number(part.robustness)} from {part.cause or 'no sample'}"[:70]
        spans = [(start, end - start) for start, end in part.stretches[:: 1 + len(part.stretches) // DETAIL]]
        for axes, title in ((left, f"{name}: {part.verdict}"), (right, origin)):
            axes.set_title(printable(title), loc="left", fontsize=10, parse_math=False)
            axes.broken_barh(spans, (0, 1), transform=axes.get_xaxis_transform(), color="#f6c6c2", zorder=0)
            if part.time is not None:
                axes.axvline(part.time, color="0.3", linestyle=":", linewidth=1)
            axes.spines[["top", "right"]].set_visible(False)
            silences = [(start, end - start) for start, end in _silences(result, part.values)[:DETAIL]]
            axes.broken_barh(silences, (0, 1), transform=axes.get_xaxis_transform(), color="0.9", zorder=0)
    for axes in panels[-1]:
        axes.set_xlabel("t")
        if result.duration:  # a stray stamp may lie far beyond
            axes.set_xlim(-0.02 * result.duration, 1.02 * result.duration)
    return figure


def _silences(result: CheckResult, labels: Iterable[str]) -> np.ndarray:
    """The start and end of each silence of some signals."""
    log = result.log
    assert log is not None
    spans = [np.empty((0, 2))]
    for label in labels:
        if silences := log.silences(log.owners[label]):
            hold = log.fields[label].signal.hold
            spans.append(silences.spans[silences.after < 0] if hold else silences.spans)
    return np.concatenate(spans)


def _broken(times: np.ndarray, values: np.ndarray, silences: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With a NaN in each silence, so that no line is drawn across it."""
    middles = np.sort(silences.mean(axis=1))
    places = times.searchsorted(middles)
    return np.insert(times, places, middles), np.insert(values, places, np.nan)


def _draw_signals(axes: Any, result: CheckResult, part: TaskResult) -> None:
    """The deciding comparison's signals, and on a second scale those of the next."""
    log = result.log
    assert log is not None
    drawn: dict[str, Any] = {}
    for evidence in part.evidence[:2]:
        labels = [label for label in evidence.values if label not in drawn][:SHOWN]
        scale = axes.twinx() if drawn and labels else axes
        for label in labels:
            topic = log.owners[label]
            signal = log.fields[label].signal
            times, row = _broken(topic.times, topic.rows[label], _silences(result, [label]))
            row = np.where(abs(row) < HUGE, row, np.nan)
            style = "steps-post" if signal.hold or signal.type != "number" else "default"
            (drawn[label],) = scale.plot(
                *curve(times, row, DETAIL).T, f"C{len(drawn)}", linewidth=1, drawstyle=style
            )
            if signal.type == "text":
                codes = np.unique(row[~np.isnan(row)]).astype(int)[:10]
                scale.set_yticks(
                    codes, [quoted(log.texts[code])[1:-1][:16] for code in codes], parse_math=False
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
