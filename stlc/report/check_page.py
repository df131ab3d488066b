"""`report.html` of `check`: a table of logs against tasks, and then each failure with its charts."""

import math
from collections.abc import Sequence

import numpy as np

from stlc.frontend.render import printable
from stlc.monitor.results import VERDICTS, CheckResult, TaskResult, Unreadable
from stlc.report import svg, verdicts
from stlc.report.log_charts import task_charts
from stlc.report.markup import Html, badge, document, join, listed, table, tag

Drawings = dict[str, Html]  # of one log, by task


def drawings(result: CheckResult) -> Drawings:
    """Of each task that is not satisfied. They are made while the log is in memory."""
    return {
        name: join(svg.figure(chart, np.empty(0), 0) for chart in task_charts(result, name))
        for name, _ in verdicts.unmet(result)
    }


def check_page(title: str, spec: str, logs: Sequence[tuple[CheckResult | Unreadable, Drawings]]) -> str:
    """`spec` is its text. The worst logs come first."""
    logs = sorted(logs, key=lambda log: (None, *VERDICTS).index(log[0].verdict))
    results = [result for result, _ in logs]
    counts = [
        tag("span", badge(word), " ", tag("b", count)) for word, count in verdicts.tally(results).items()
    ]
    details = [_details(number, result, drawn) for number, (result, drawn) in enumerate(logs)]
    sections = {
        "": join([tag("p", *counts, class_="facts"), _table(results)]),
        "Findings": join(details),
        "Spec": tag("pre", spec),
    }
    return document(printable(title), sections)


def _table(results: Sequence[CheckResult | Unreadable]) -> Html:
    names = next(([name for name, _ in each.parts] for each in results if isinstance(each, CheckResult)), [])
    rows = []
    for number, result in enumerate(results):
        path = printable(result.path)
        if isinstance(result, Unreadable):
            rows.append([tag("a", path, href=f"#log{number}"), badge("unreadable"), *[""] * (len(names) + 2)])
            continue
        cells = [_cell(part, f"#log{number}-{index}") for index, (_, part) in enumerate(result.parts)]
        size = [f"{result.rows:,}", verdicts.duration(result.duration)]
        rows.append([path, badge(result.verdict), *cells, *size])
    return table(["log", "verdict", *map(printable, names), "rows", "duration"], rows)


def _cell(part: TaskResult, target: str) -> Html:
    """Its robustness. A mark says what the colour does, as in the terminal."""
    value = "?" if math.isnan(part.robustness) else f"{part.robustness:.4g}"
    if part.verdict == "satisfied":
        return tag("span", value, class_="met")
    return tag(
        "a", badge(part.verdict, value + verdicts.MARKS[part.verdict]), href=target, title=part.verdict
    )


def _details(number: int, result: CheckResult | Unreadable, drawn: Drawings) -> Html:
    heading = tag("h3", printable(result.path), id=f"log{number}")
    if isinstance(result, Unreadable):
        return join([heading, listed([printable(result.error)])])
    remarks = [f"warning: {note}" for note in result.notes]
    failures = []
    for index, (name, part) in enumerate(result.parts):
        if part.verdict == "satisfied":
            remarks += [f"{name}: {reason}" for reason in verdicts.reasons(part)]
            continue
        title = tag("h4", printable(name), " ", badge(part.verdict))
        why = listed([printable(reason) for reason in verdicts.reasons(part)])
        charts = tag("div", drawn[name], class_="charts")
        failures.append(tag("article", title, why, charts, id=f"log{number}-{index}"))
    return join([heading, listed(list(map(printable, remarks))), *failures] if remarks or failures else [])
