"""A sweep as a table, and as a plot with percentile bands."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from stlc.frontend.render import printable
from stlc.report.summary import headline

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Result = dict[str, Any]
PERCENTILES = 10, 25, 50, 75, 90
LINES = 10  # in a chart, at most
MEASURES = {"cost": 2, "robustness": 3}  # each one's column in a learning curve


def spelled(value: Any) -> str:
    return f"[{', '.join(map(spelled, value))}]" if isinstance(value, list) else f"{float(value):.10g}"


def _setting(run: Result, names: Iterable[str]) -> str:
    return ", ".join(f"{name}={spelled(run['params'][name])}" for name in names)


def describe(run: Result, swept: Iterable[str]) -> str:
    """One run in a line."""
    which = ", ".join(filter(None, [_setting(run, swept), f"seed {run['seed']}"]))
    cost = "" if run["cost"] is None else f", cost {float(run['cost']):.6g}"
    return printable(f"{which}: {run.get('error') or run['status'].replace('_', ' ')}{cost}")


def _groups(runs: list[Result], names: Iterable[str]) -> dict[str, list[int]]:
    """The runs' places, by their values of some params."""
    found: dict[str, list[int]] = {}
    for place, run in enumerate(runs):
        found.setdefault(_setting(run, names), []).append(place)
    return found


def _percentiles(values: Iterable[Any]) -> np.ndarray:
    """Of the finite values; NaN if there are none."""
    numbers = np.array(list(values), float)
    finite = numbers[np.isfinite(numbers)]
    return np.percentile(finite, PERCENTILES) if finite.size else np.full(len(PERCENTILES), np.nan)


def _spread(runs: Iterable[Result], measure: str) -> np.ndarray:
    """A plan that breaks its tasks may be as cheap as it likes, so its cost is left out."""
    held = ("satisfied", "below_margin")
    return _percentiles(run[measure] for run in runs if measure != "cost" or run["status"] in held)


def _satisfied(runs: list[Result]) -> int:
    return sum(run["status"] == "satisfied" for run in runs)


def _tally(runs: list[Result]) -> str:
    return f"{_satisfied(runs)} of {len(runs)} runs satisfied"


def _number(value: float, digits: int) -> str:
    return "-" if np.isnan(value) else f"{value:.{digits}g}"


def summary(result: Result) -> str:
    runs, swept = result["runs"], result["over"]
    rows = [[*swept, "satisfied", "median cost", "10%", "90%", "median robustness", "median seconds"]]
    for places in _groups(runs, swept).values():
        group = [runs[place] for place in places]
        cost, robustness = (_spread(group, measure) for measure in MEASURES)
        seconds = _percentiles(run["seconds"].get("solve") for run in group)
        figures = [
            *(_number(cost[at], 5) for at in (2, 0, 4)),
            _number(robustness[2], 4),
            _number(seconds[2], 3),
        ]
        setting = [spelled(group[0]["params"][name]) for name in swept]
        rows.append([*setting, f"{_satisfied(group)}/{len(group)}", *figures])
    widths = [max(map(len, column)) for column in zip(*rows)]
    rest = f" (interrupted: {result['planned'] - len(runs)} to go)" * result["interrupted"]
    lines = [headline(result, _tally(runs)) + rest, ""]
    lines += ["  " + "  ".join(map(str.rjust, row, widths)) for row in rows]
    if failed := [f"  - {describe(run, swept)}" for run in runs if run["status"] == "error"]:
        lines += ["", *failed[:LINES], *[f"  - and {len(failed) - LINES} more"] * (len(failed) > LINES)]
    if result["files"]:
        lines += ["", printable(f"  files  {', '.join(result['files'].values())}")]
    return "\n".join(lines)


def plot(result: Result, curves: list[np.ndarray]) -> Figure:
    """A column for cost and one for robustness; a row for each param, and one for the learning curves."""
    from matplotlib.figure import Figure

    runs = result["runs"]
    swept = {name: values for name, values in result["over"].items() if len(values) > 1}
    measures = [name for name in MEASURES if name != "cost" or any(run["cost"] is not None for run in runs)]
    figure = Figure(figsize=(1.5 + 5 * len(measures), 3.9 + 3.1 * len(swept)), layout="constrained")
    title = printable(result["mission"]["title"] or "Sweep")[:60]
    bands = "medians, with bands from 25% to 75% and from 10% to 90%"
    figure.suptitle(f"{title}: {_tally(runs)}\n{bands}", parse_math=False, fontsize=11)
    panels = figure.subplots(len(swept) + 1, len(measures), squeeze=False)
    for column, measure in zip(panels.T, measures):
        for axes, name in zip(column, swept):
            _by_param(axes, runs, swept, name, measure)
        _by_progress(column[-1], runs, curves, swept, measure)
        for axes in column:
            axes.set_ylabel(measure)
            axes.ticklabel_format(axis="y", useOffset=False)
            axes.spines[["top", "right"]].set_visible(False)
    for axes in panels[:, -1]:
        if lines := [line for line in axes.lines if line.get_gid()]:
            labels = [f" {line.get_gid()}"[:50] for line in lines]
            axes.legend(lines, labels, loc="upper left", bbox_to_anchor=(1, 1), fontsize=8, frameon=False)
    return figure


def _by_param(axes: Axes, runs: list[Result], swept: dict[str, list[Any]], name: str, measure: str) -> None:
    """A line for each setting of the other params, or one for them all if they are too many."""
    labels = [spelled(value) for value in swept[name]]
    x = np.array(swept[name], float)
    if x.ndim > 1 or not np.isfinite(x).all():
        x = np.arange(len(labels))
        wrapped = [textwrap.fill(label, 20, max_lines=4) for label in labels]
        axes.set_xticks(x, wrapped, rotation=30 * (len(x) > 4), fontsize=8)
    elif x.min() > 0 and x.max() > 30 * x.min():
        axes.set_xscale("log")
    lines = _groups(runs, [other for other in swept if other != name])
    for setting, places in (lines if len(lines) <= LINES else _groups(runs, [])).items():
        at: dict[str, list[Result]] = {label: [] for label in labels}
        for place in places:
            at[spelled(runs[place]["params"][name])].append(runs[place])
        spreads, order = np.array([_spread(at[label], measure) for label in labels]), x.argsort()
        _bands(axes, x[order], spreads[order], setting, marker="o")
    axes.set_xlabel(name, parse_math=False)


def _by_progress(
    axes: Axes, runs: list[Result], curves: list[np.ndarray], swept: Iterable[str], measure: str
) -> None:
    """Against rollouts where they are what moves a method on, and otherwise against time."""
    sampled = all(
        len(curve) > 2 and curve[-1, 0] > curve[len(curve) // 2, 0] for curve in curves if len(curve)
    )
    clock, groups = 0 if sampled else 1, list(_groups(runs, swept).items())
    for setting, places in groups[:: 1 + (len(groups) - 1) // LINES]:
        if group := [curves[place][:, [clock, MEASURES[measure]]] for place in places if len(curves[place])]:
            x = np.linspace(
                max(curve[0, 0] for curve in group), 1.05 * max(curve[-1, 0] for curve in group), 100
            )
            held = [curve[np.searchsorted(curve[:, 0], x, "right") - 1, 1] for curve in group]
            _bands(axes, x, np.array([_percentiles(values) for values in zip(*held)]), setting)
    axes.set_xlabel("rollouts" if sampled else "seconds of solving")


def _bands(axes: Axes, x: np.ndarray, spreads: np.ndarray, label: str, marker: str = "") -> None:
    (line,) = axes.plot(x, spreads[:, 2], marker=marker, markersize=4, gid=label)
    for outer in (0, 1):
        axes.fill_between(
            x, spreads[:, outer], spreads[:, -1 - outer], color=line.get_color(), alpha=0.18, lw=0
        )
