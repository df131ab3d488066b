"""A chart as SVG, with what moves stored for the page's slider."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from stlc.report import charts as c
from stlc.report.markup import Html, tag

WIDTH = 540  # in pixels
BELOW, ABOVE, RIGHT = 34, 8, 12  # the margins around the axes
DETAIL = 5  # paths are in whole fifths of a pixel
ANCHORS = {"center": "middle", "left": "start"}


def figure(chart: c.Chart, progress: np.ndarray, moment: int) -> Html:
    """`progress` is the share of the horizon at each stop of the slider, and `moment` the stop to show."""
    x_ticks, y_ticks = chart.ticks
    left = _left_margin(chart, y_ticks)
    width = round(WIDTH - left - RIGHT)
    height = round(width * chart.height)
    origin = np.array([chart.x[0], chart.y[1]])
    scale = [width, -height] / np.ptp([chart.x, chart.y], axis=1)

    def placed(points: np.ndarray) -> np.ndarray:
        return (chart.near(points) - origin) * scale

    xs = (np.array(list(x_ticks)) - origin[0]) * scale[0]
    ys = (np.array(list(y_ticks)) - origin[1]) * scale[1]
    grid = "".join([*(f"M{x:.1f} 0v{height}" for x in xs), *(f"M0 {y:.1f}h{width}" for y in ys)])
    paths, drawn = [], []
    for shape in chart.shapes:
        if shape.style.align:
            ((x, y),) = placed(shape.points)
            drawn.append(_caption(shape.label, x, y + 4, ANCHORS[shape.style.align], class_="label"))
        else:
            outlines = (_path_data(placed(points), shape.style) for points in (shape.points, *shape.frames))
            paths.append(_path(shape, *outlines))
    if chart.timed:
        cursor = [f"M{share * width:.1f} 0v{height}" for share in progress]
        drawn.append(
            tag("path", d=cursor[moment], data_frames="|".join(cursor), stroke=c.INK, class_="cursor")
        )
    inside = tag("path", d=grid, stroke=c.GRID), tag("g", *paths, transform=f"scale({1 / DETAIL})"), *drawn
    parts = [
        tag("svg", *inside, x=left, y=ABOVE, width=width, height=height),
        tag("rect", x=left, y=ABOVE, width=width, height=height, fill="none", stroke=c.FRAME),
        *(_caption(text, left + x, ABOVE + height + 15) for x, text in zip(xs, x_ticks.values())),
        *(_caption(text, left - 5, ABOVE + y + 4, "end") for y, text in zip(ys, y_ticks.values())),
        _caption(chart.xlabel, left + width / 2, ABOVE + height + 29),
        tag("g", _caption(chart.ylabel or "", -ABOVE - height / 2, 11), transform="rotate(-90)"),
    ]
    picture = tag(
        "svg", *parts, viewBox=f"0 0 {WIDTH} {ABOVE + height + BELOW}", role="img", aria_label=chart.title
    )
    caption = tag("figcaption", tag("b", chart.title, title=chart.title), *_legend(chart, moment))
    return tag("figure", caption, picture)


def _left_margin(chart: c.Chart, y_ticks: dict[float, str]) -> int:
    if not y_ticks:
        return RIGHT
    digits = max(map(len, y_ticks.values()))
    for_ticks = max(46, 8 + 7 * digits)
    return for_ticks + 14 if chart.ylabel else for_ticks


def _legend(chart: c.Chart, moment: int) -> Iterator[Html]:
    for shape in chart.legend:
        key = "M0 5h80v40h-80z" if shape.style.fill else "M0 25h80"
        readings = [f"{value:.4g}" if abs(value) < 1e4 else f"{value:.7g}" for value in shape.readings]
        value = tag("output", readings[moment], data_frames="|".join(readings)) if readings else ""
        swatch = tag("svg", _path(shape, key), viewBox="0 0 80 50") if shape.label != c.UNNAMED else ""
        yield tag("span", swatch, shape.label, value)


def _caption(text: str, x: float, y: float, anchor: str = "middle", **more: Any) -> Html:
    return tag("text", text, x=f"{x:.1f}", y=f"{y:.1f}", text_anchor=anchor, **more)


def _path(shape: c.Shape, outline: str, *frames: str) -> Html:
    style = shape.style
    return tag(
        "path",
        d=outline,
        data_frames="|".join(frames) or None,
        fill=shape.paint if style.fill else "none",
        stroke=shape.colour,
        stroke_width=style.width * DETAIL,
        stroke_opacity=style.opacity,
        stroke_dasharray="22 16" if style.dashed else None,
        stroke_linecap="round",
    )


def _path_data(pixels: np.ndarray, style: c.Style) -> str:
    """Each piece's first point, and the steps from there."""
    points = np.rint(pixels * DETAIL)
    if style.dots:
        return "".join(f"M{x:.0f} {y:.0f}h0" for x, y in points[np.isfinite(points).all(axis=1)].tolist())
    found = []
    for piece in c.split(points):
        steps = np.diff(piece, axis=0)
        steps = steps[steps.any(axis=1)]
        # Merge each horizontal or vertical run into one step.
        turns = (np.sign(steps[1:]) != np.sign(steps[:-1])).any(axis=1) | steps[1:].all(axis=1)
        steps = np.add.reduceat(steps, np.flatnonzero(np.r_[True, turns])) if len(steps) else np.zeros(2)
        offsets = " ".join(map(str, steps.astype(int).ravel().tolist()))
        closing = "z" if style.fill else ""
        found.append(f"M{piece[0, 0]:.0f} {piece[0, 1]:.0f}l{offsets}{closing}")
    return "".join(found)
