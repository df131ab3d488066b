"""`report.html`, of one solution or of several methods."""

from collections.abc import Mapping, Sequence
from typing import Any

from stlc.report import svg
from stlc.report.charts import Chart
from stlc.report.markup import Html, badge, document, join, listed, table, tag
from stlc.report.panels import Panels
from stlc.report.subject import Subject
from stlc.report.summary import duration

COLUMNS: dict[str, tuple[str, Any]] = {
    "robustness": ("robustness", float),
    "cost": ("cost", float),
    "seconds": ("solve time", duration),
    "step_seconds": ("control step", duration),
    "success_rate": ("success", "{:.1%}".format),
}


def solution_page(solution: Subject) -> str:
    result = solution.result
    rate = result.get("success_rate")
    facts = {
        "robustness": solution.robustness,
        "cost": solution.cost,
        "method": result["method"],
        "solved in": duration(result["seconds"]["solve"]),
        "noisy runs that succeed": None if rate is None else f"{rate:.1%}",
        **{name: value for name, value in result["params"].items() if isinstance(value, float)},
    }
    shown = [tag("span", name, " ", tag("b", value)) for name, value in facts.items() if value is not None]
    tasks: list[tuple[Any, ...]] = [
        (name, value, result["margins"][name], badge("not met" if name in solution.unmet else "met"))
        for name, value in solution.tasks.items()
    ]
    if "limits" in solution.unmet:
        tasks.append(("limits", None, None, badge("not met")))
    remarks = ["interrupted: this is the best so far"] if result["interrupted"] else []
    remarks += result["reasons"] + result["notes"]
    head = join([tag("p", badge(solution.status), *shown[:12], class_="facts"), listed(remarks)])
    return _illustrated(
        {"": solution}, head, table(["task", "robustness", "margin", ""], tasks) if tasks else ""
    )


def comparison_page(solutions: Mapping[str, Subject], figures: Mapping[str, Any]) -> str:
    """Solutions of one mission, by method, on top of each other. `figures` is `stlc compare`'s `methods`."""
    cells = {
        title: [None if row.get(key) is None else form(row[key]) for row in figures.values()]
        for key, (title, form) in COLUMNS.items()
        if any(row.get(key) is not None for row in figures.values())
    }
    rows = zip(figures, (badge(row["status"]) for row in figures.values()), *cells.values())
    notes = [f"{name}: {note}" for name, row in figures.items() for note in row["notes"]]
    return _illustrated(solutions, join([table(["method", "status", *cells], rows), listed(notes)]))


def _illustrated(solutions: Mapping[str, Subject], head: Html, tasks: str = "") -> str:
    panels = Panels(solutions)

    def drawn(charts: list[Chart]) -> list[Html]:
        return [svg.figure(chart, panels.frames / panels.frames[-1], panels.moment) for chart in charts]

    maps, timeline = drawn(panels.maps), drawn(panels.timeline)
    columns: list[Sequence[str]] = [maps, [tasks, *timeline]] if maps else [timeline, [tasks]]
    grids = {"Plan": [tag("div", *column, class_="charts") for column in columns if any(column)]}
    grids |= {heading: drawn(charts) for heading, charts in panels.sections.items()}
    pictures = {heading: tag("div", *parts, class_="charts") for heading, parts in grids.items() if parts}
    mission = join([tag("pre", panels.problem.source.text), _player(panels)])
    return document(panels.problem.title or "Mission", {"": head, **pictures, "Mission": mission})


def _player(panels: Panels) -> Html:
    times = [f"t = {time:.5g}" for time in panels.problem.times[panels.frames]]
    slider = tag(
        "input", type="range", max=len(times) - 1, value=panels.moment, aria_label="Time", autocomplete="off"
    )
    clock = tag("output", times[panels.moment], data_frames="|".join(times))
    return tag("div", tag("button", "Play"), slider, clock, id="player")
