"""Charts drawn with matplotlib."""

from itertools import chain, compress
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from stlc.frontend.render import printable
from stlc.report import charts as c
from stlc.report.panels import Panels
from stlc.report.subject import Subject

WIDTH = 5.4  # of a column, in inches
TRIM = 0.75  # what a chart's title and axis add to its height
HEADER = 0.5  # for the figure's title
POINTS = 0.72  # in a pixel of the page
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}  # users' text is never TeX
LEGEND = {"fontsize": 8, "ncols": 5, "handlelength": 1.2, "columnspacing": 1, "borderaxespad": 0.1}
BESIDE_TITLE = {"loc": "lower right", "bbox_to_anchor": (1, 1), "frameon": False}


def overview(solution: Subject, in_pyplot: bool) -> Figure:
    """Every chart, down columns of about the same height. `pyplot.show()` shows only figures `in_pyplot`."""
    panels = Panels({"": solution})
    charts = [*panels.maps, *panels.timeline, *chain.from_iterable(panels.sections.values())]
    columns = _columns(charts)
    width = WIDTH * len(columns)
    height = max(sum(map(_inches, column)) for column in columns) + HEADER
    if in_pyplot:
        from matplotlib import pyplot

        figure = pyplot.figure(figsize=(width, height))
    else:
        figure = Figure(figsize=(width, height))
    for index, column in enumerate(columns):
        bottom = height - HEADER
        for chart in column:
            bottom -= _inches(chart)
            _place(chart, figure, index, bottom)
    figure.suptitle(_title(solution), y=1 - 0.12 / height, size=13, **PLAIN)
    return figure


def in_rows(rows: list[list[c.Chart]], title: str) -> Figure:
    """Of charts that are all of one height."""
    inches = _inches(rows[0][0])
    height = inches * len(rows) + HEADER
    figure = Figure(figsize=(WIDTH * max(map(len, rows)), height))
    for number, row in enumerate(rows, 1):
        for column, chart in enumerate(row):
            _place(chart, figure, column, height - HEADER - number * inches)
    figure.suptitle(title, y=1 - 0.12 / height, size=13, **PLAIN)
    return figure


def _place(chart: c.Chart, figure: Figure, column: int, bottom: float) -> None:
    box = column * WIDTH + 0.85, bottom + 0.45, WIDTH - 1, _inches(chart) - TRIM
    draw(chart, figure.add_axes(tuple(np.divide(box, np.tile(figure.get_size_inches(), 2)))))


def _columns(charts: list[c.Chart]) -> list[list[c.Chart]]:
    """Each chart goes to the column that its middle falls in."""
    count = 1 if len(charts) <= 2 else 2 if len(charts) <= 8 else 3
    heights = np.array([_inches(chart) for chart in charts])
    middles = heights.cumsum() - heights / 2
    places = middles * count // heights.sum()
    return [list(compress(charts, places == place)) for place in np.unique(places)]


def _title(solution: Subject) -> str:
    name = c.shortened(printable(solution.problem.title or "Mission"), 60)
    status = solution.status.replace("_", " ")
    cost = "" if solution.cost is None else f", cost {solution.cost:.4g}"
    return f"{name}: {status}, robustness {solution.robustness:.3g}{cost}"


def _inches(chart: c.Chart) -> float:
    return (WIDTH - 1) * chart.height + TRIM


def draw(chart: c.Chart, axes: Axes) -> None:
    axes.set(xlim=chart.x, ylim=chart.y, axisbelow=True, box_aspect=chart.height)
    title = printable(c.shortened(chart.title + chart.instant, 54))
    axes.set_title(title, loc="left", size=10, weight="bold", color=c.INK, **PLAIN)
    for axis, marks, label in zip((axes.xaxis, axes.yaxis), chart.ticks, (chart.xlabel, chart.ylabel)):
        axis.set_ticks(list(marks), list(marks.values()), **PLAIN)
        axis.set_label_text(label or "", size=8, color=c.GREY, **PLAIN)
    axes.tick_params(length=0, labelsize=8, labelcolor=c.GREY)
    axes.grid(color=c.GRID)
    axes.spines[:].set_color(c.FRAME)
    artists = {shape: _artist(shape, chart.near(shape.points), axes) for shape in chart.shapes}
    if named := [shape for shape in chart.legend if shape.label not in (c.UNNAMED, chart.title)]:
        handles, labels = [artists[shape] for shape in named], [shape.label for shape in named]
        fits = len(chart.title) * 1.3 + sum(len(label) + 6 for label in labels) < 72
        options: dict[str, Any] = LEGEND | (BESIDE_TITLE if fits else {"loc": "upper right"})
        for text in axes.legend(handles, labels, **options).get_texts():
            text.set(**PLAIN)


def _artist(shape: c.Shape, points: np.ndarray, axes: Axes) -> Any:
    style = shape.style
    if style.align:
        (x, y), text = points[0], printable(shape.label)
        return axes.text(x, y, text, size=8, ha=style.align, va="center", clip_on=True, color=c.INK, **PLAIN)
    pen: dict[str, Any] = {"lw": style.width * POINTS, "ls": "--" if style.dashed else "-"}
    if style.fill:
        rings = [Path(np.r_[ring, ring[:1]], closed=True) for ring in c.split(points)]
        colours = {"facecolor": shape.paint, "edgecolor": (shape.colour, style.opacity)}
        return axes.add_artist(PathPatch(Path.make_compound_path(*rings), **colours, **pen))
    if style.dots:
        pen = {"ls": "", "marker": "o", "ms": style.width * POINTS, "mew": 0}
    return axes.plot(*points.T, color=shape.colour, alpha=style.opacity, solid_capstyle="round", **pen)[0]
