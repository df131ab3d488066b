"""What `check` shows: a table with the reasons for each failure, and a plot."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from stlc.frontend.render import printable
from stlc.monitor.results import VERDICTS, CheckResult, Evidence, TaskResult, Unreadable
from stlc.report.table import aligned
from stlc.traces.tables import quoted

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHOWN = 4  # of a long list of stretches, values or triggers
EXPLAINED = 5  # traces, below a table of many
COLUMNS = 6  # the most tasks that get a column each
PLOTTED = 6  # tasks
COLOURS = {"violated": "red", "inconclusive": "yellow", "satisfied": "green"}
MARKS = {"violated": " !", "inconclusive": " ?", "satisfied": ""}  # beside a task's robustness in a table


def describe(everything: Sequence[CheckResult | Unreadable]) -> Iterator[str]:
    """One trace task by task, or many in one table with the first failures explained."""
    results = [each for each in everything if isinstance(each, CheckResult)]
    if len(everything) == 1 and results:
        yield from _trace(results[0], results[0].parts)
        return
    if results:
        yield from _table(results)
        failed = [result for result in results if result.verdict != "satisfied"]
        for result in sorted(failed, key=lambda result: VERDICTS.index(result.verdict))[:EXPLAINED]:
            yield ""
            yield from _trace(result, unmet(result))
        yield ""
        yield from map(printable, _idle_triggers(results))
    summary = ", ".join(f"{count} {word}" for word, count in tally(everything).items())
    yield f"{len(everything)} {'trace' if len(everything) == 1 else 'traces'}: {summary}"


def tally(results: Sequence[CheckResult | Unreadable]) -> dict[str, int]:
    """How many have each verdict, from the best to the worst."""
    counts: Counter[str] = Counter(result.verdict or "unreadable" for result in results)
    return {word: counts[word] for word in (*reversed(VERDICTS), "unreadable") if counts[word]}


def unmet(result: CheckResult) -> list[tuple[str, TaskResult]]:
    return [(name, part) for name, part in result.parts if part.verdict != "satisfied"]


def reasons(part: TaskResult) -> Iterator[str]:
    if part.verdict == "violated":
        yield from map(failure, part.evidence)
        stretches = [f"{a:.12g}" if a == b else f"{a:.12g} to {b:.12g}" for a, b in part.stretches[:SHOWN]]
        yield f"violated at t = {_some(stretches, len(part.stretches))}"
    if part.unknown:
        yield part.unknown
    if part.never_fired:
        triggers = _some([f"`{trigger}`" for trigger in part.never_fired])
        yield f"{triggers} never fired, so what it implies was not tested"


def failure(evidence: Evidence) -> str:
    def shown(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.9g}"
        return quoted(value) if isinstance(value, str) else "empty" if value is None else str(value).lower()

    text = evidence.as_written
    claim = f"`{text}` {'fails' if text == evidence.comparison else 'holds'}"
    logged = "" if evidence.stamp == evidence.time else f" (logged as {evidence.stamp})"
    values = _some([f"{label} = {shown(value)}" for label, value in evidence.values.items()])
    where = f", where {values}" if values else ""
    return f"{claim} at t = {evidence.time:.12g}{logged}{where}"


def number(value: float) -> str:
    return "unknown" if math.isnan(value) else f"{value:.6g}"


def duration(seconds: float) -> str:
    return f"{seconds:,.0f} s" if 1e5 <= seconds < 1e15 else f"{seconds:.6g} s"


def painted(verdict: str) -> str:
    return click.style(verdict, fg=COLOURS[verdict], bold=True)


def plot(result: CheckResult) -> Figure:
    """A row a task, worst first: the signals that decide it, and its robustness over time."""
    from stlc.report.figure import in_rows
    from stlc.report.log_charts import task_charts

    parts = sorted(result.parts, key=lambda item: VERDICTS.index(item[1].verdict))[:PLOTTED]
    rows = []
    for name, part in parts:
        *signals, robustness = task_charts(result, name)
        rows.append([replace(robustness, title=f"{name}: {part.verdict}"), *signals])
    cut = f" ({len(parts)} of {len(result.parts)} tasks)" if len(parts) < len(result.parts) else ""
    return in_rows(rows, printable(f"{result.path}: {result.verdict}{cut}"))


def _table(results: Sequence[CheckResult]) -> list[str]:
    names = [printable(name) for name, _ in results[0].parts]
    each_task = len(names) <= COLUMNS
    tasks = names if each_task else ["not satisfied"]
    rows = [["trace", "verdict", "robustness", *tasks, "rows", "duration"]]
    for result in results:
        if each_task:
            cells = [number(part.robustness) + MARKS[part.verdict] for _, part in result.parts]
        else:
            cells = [printable(_some([name for name, _ in unmet(result)]))]
        size = [f"{result.rows:,}", duration(result.duration)]
        rows.append(
            [printable(result.path), painted(result.verdict), number(result.robustness), *cells, *size]
        )
    return aligned(rows, left=range(len(rows[0])), indent="")


def _idle_triggers(results: Sequence[CheckResult]) -> Iterator[str]:
    idle: dict[str, Counter[str]] = {}
    for result in results:
        for name, part in result.parts:
            idle.setdefault(name, Counter()).update(part.never_fired)
    for name, triggers in idle.items():
        for trigger, count in triggers.most_common(SHOWN):
            yield f"note: in {name}, `{trigger}` never fired on {count} of {len(results)} traces"


def _trace(result: CheckResult, parts: Sequence[tuple[str, TaskResult]]) -> Iterator[str]:
    size = f"{result.rows:,} {'row' if result.rows == 1 else 'rows'}, {duration(result.duration)}"
    outcome = f"{painted(result.verdict)}, robustness {number(result.robustness)}"
    yield f"{printable(result.path)}: {outcome} ({size})"
    rows = [
        [printable(name), painted(part.verdict), number(part.robustness), printable(_summary(part))]
        for name, part in parts
    ]
    for line, (_, part) in zip(aligned(rows, left=range(4)), parts):
        yield line
        yield from (printable(f"      {reason}") for reason in reasons(part))


def _summary(part: TaskResult) -> str:
    """A satisfied task says where its robustness comes from."""
    finite = part.verdict == "satisfied" and part.evidence and math.isfinite(part.robustness)
    return f"decided at t = {part.time:.12g}: {part.cause}" if finite else ""


def _some(items: Sequence[str], count: int = 0) -> str:
    rest = (count or len(items)) - SHOWN
    return ", ".join(items[:SHOWN]) + (f" and {rest} more" if rest > 0 else "")
