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


def _groups(runs: list[Result], names: Iterable[str]) -> dict[str, list[Result]]:
    """By their values of some params."""
    found: dict[str, list[Result]] = {}
    for run in runs:
        found.setdefault(_setting(run, names), []).append(run)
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


def _tally(runs: list[Result], form: str = "{} of {} runs satisfied") -> str:
    return form.format(sum(run["status"] == "satisfied" for run in runs), len(runs))


def _number(value: float, digits: int) -> str:
    return "-" if np.isnan(value) else f"{value:.{digits}g}"


def summary(result: Result) -> str:
    runs, swept = result["runs"], result["over"]
    rows = [[*swept, "satisfied", "median cost", "10%", "90%", "median robustness", "median seconds"]]
    for group in _groups(runs, swept).values():
        cost, robustness = (_spread(group, measure) for measure in MEASURES)
        seconds = _percentiles(run["seconds"].get("solve") for run in group)
        figures = [
            *(_number(cost[at], 5) for at in (2, 0, 4)),
            _number(robustness[2], 4),
            _number(seconds[2], 3),
        ]
        setting = [spelled(group[0]["params"][name]) for name in swept]
        rows.append([*setting, _tally(group, "{}/{}"), *figures])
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

    runs = [run | {"curve": curve} for run, curve in zip(result["runs"], curves)]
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
        _by_progress(column[-1], runs, swept, measure)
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
    for setting, group in (lines if len(lines) <= LINES else {"": runs}).items():
        at, order = _groups(group, [name]), x.argsort()
        spreads = np.array([_spread(at.get(f"{name}={label}", []), measure) for label in labels])
        _bands(axes, x[order], spreads[order], setting, marker="o")
    axes.set_xlabel(name, parse_math=False)


def _by_progress(axes: Axes, runs: list[Result], swept: Iterable[str], measure: str) -> None:
    """Against rollouts where they are what moves a method on, and otherwise against time."""
    counts = [run["curve"][:, 0] for run in runs if len(run["curve"])]
    sampled = all(len(count) > 2 and count[-1] > count[len(count) // 2] for count in counts)
    columns, groups = [0 if sampled else 1, MEASURES[measure]], list(_groups(runs, swept).items())
    for setting, group in groups[:: 1 + (len(groups) - 1) // LINES]:
        if curves := [run["curve"][:, columns].T for run in group if len(run["curve"])]:
            x = np.linspace(max(at[0] for at, _ in curves), 1.05 * max(at[-1] for at, _ in curves), 100)
            held = [values[at.searchsorted(x, "right") - 1] for at, values in curves]
            _bands(axes, x, np.array(list(map(_percentiles, zip(*held)))), setting)
    axes.set_xlabel("rollouts" if sampled else "seconds of solving")


def _bands(axes: Axes, x: np.ndarray, spreads: np.ndarray, label: str, marker: str = "") -> None:
    (line,) = axes.plot(x, spreads[:, 2], marker=marker, markersize=4, gid=label)
    for outer in (0, 1):
        axes.fill_between(
            x, spreads[:, outer], spreads[:, -1 - outer], color=line.get_color(), alpha=0.18, lw=0
        )
