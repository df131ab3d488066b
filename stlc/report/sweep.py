"""A sweep as a table, and as a plot with percentile bands."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from stlc.frontend.render import printable
from stlc.report.summary import headline
from stlc.report.table import aligned

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Result = dict[str, Any]
PERCENTILES = 10, 25, 50, 75, 90
LOWEST, LOW, MEDIAN, HIGH, HIGHEST = range(len(PERCENTILES))
LINES = 10  # in a chart, at most
MOST_ERRORS = 10  # below the table
CURVE_COLUMNS = {"rollouts": 0, "seconds": 1, "cost": 2, "robustness": 3}


def count_satisfied(runs: list[Result]) -> int:
    return len([run for run in runs if run["status"] == "satisfied"])


def describe(run: Result, swept: Iterable[str]) -> str:
    """One run in a line."""
    which = ", ".join(filter(None, [_setting(run, swept), f"seed {run['seed']}"]))
    outcome = run.get("error") or run["status"].replace("_", " ")
    cost = "" if run["cost"] is None else f", cost {float(run['cost']):.6g}"
    return printable(f"{which}: {outcome}{cost}")


def summary(result: Result) -> str:
    runs, swept = result["runs"], result["over"]
    title = headline(result, _tally(runs))
    if result["interrupted"]:
        title += f" (interrupted: {result['planned'] - len(runs)} to go)"
    headings = [*swept, "satisfied", "median cost", "10%", "90%", "median robustness", "median seconds"]
    rows = [_row(group, swept) for group in _groups(runs, swept).values()]
    lines = [title, "", *aligned([headings, *rows], left=())]
    errors = [f"  - {describe(run, swept)}" for run in runs if run["status"] == "error"]
    if errors:
        lines += ["", *errors[:MOST_ERRORS]]
    if len(errors) > MOST_ERRORS:
        lines.append(f"  - and {len(errors) - MOST_ERRORS} more")
    if result["files"]:
        lines += ["", printable(f"  files  {', '.join(result['files'].values())}")]
    return "\n".join(lines)


def _row(runs: list[Result], swept: Iterable[str]) -> list[str]:
    """Of the runs that share their params."""
    cost = _spread(runs, "cost")
    robustness = _spread(runs, "robustness")
    seconds = _percentiles(run["seconds"].get("solve") for run in runs)
    return [
        *(_spelled(runs[0]["params"][name]) for name in swept),
        f"{count_satisfied(runs)}/{len(runs)}",
        *(_number(cost[percentile], 5) for percentile in (MEDIAN, LOWEST, HIGHEST)),
        _number(robustness[MEDIAN], 4),
        _number(seconds[MEDIAN], 3),
    ]


def plot(result: Result, curves: list[np.ndarray]) -> Figure:
    """A column for cost and one for robustness; a row for each param, and one for the learning curves."""
    from matplotlib.figure import Figure

    runs = [run | {"curve": curve} for run, curve in zip(result["runs"], curves)]
    swept = {name: values for name, values in result["over"].items() if len(values) > 1}
    has_cost = any(run["cost"] is not None for run in runs)
    measures = ["cost", "robustness"] if has_cost else ["robustness"]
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
    labels = [_spelled(value) for value in swept[name]]
    x = np.array(swept[name], float)
    if x.ndim > 1 or not np.isfinite(x).all():
        x = np.arange(len(labels))
        wrapped = [textwrap.fill(label, 20, max_lines=4) for label in labels]
        axes.set_xticks(x, wrapped, rotation=30 if len(x) > 4 else 0, fontsize=8)
    elif x.min() > 0 and x.max() > 30 * x.min():
        axes.set_xscale("log")
    lines = _groups(runs, [other for other in swept if other != name])
    if len(lines) > LINES:
        lines = {"": runs}
    order = x.argsort()
    for setting, group in lines.items():
        by_value = _groups(group, [name])
        spreads = np.array([_spread(by_value.get(f"{name}={label}", []), measure) for label in labels])
        _bands(axes, x[order], spreads[order], setting, marker="o")
    axes.set_xlabel(name, parse_math=False)


def _by_progress(axes: Axes, runs: list[Result], swept: Iterable[str], measure: str) -> None:
    """Against rollouts if every run was still drawing them in its second half, and otherwise against time."""
    counts = [run["curve"][:, CURVE_COLUMNS["rollouts"]] for run in runs if len(run["curve"])]
    by_rollouts = all(len(count) > 2 and count[-1] > count[len(count) // 2] for count in counts)
    columns = [CURVE_COLUMNS["rollouts" if by_rollouts else "seconds"], CURVE_COLUMNS[measure]]
    groups = list(_groups(runs, swept).items())
    stride = 1 + (len(groups) - 1) // LINES
    for setting, group in groups[::stride]:
        curves = [run["curve"][:, columns].T for run in group if len(run["curve"])]
        if not curves:
            continue
        all_begun = max(progress[0] for progress, _ in curves)
        all_ended = max(progress[-1] for progress, _ in curves)
        x = np.linspace(all_begun, 1.05 * all_ended, 100)
        held = [values[progress.searchsorted(x, "right") - 1] for progress, values in curves]
        _bands(axes, x, np.array([_percentiles(values) for values in zip(*held)]), setting)
    axes.set_xlabel("rollouts" if by_rollouts else "seconds of solving")


def _bands(axes: Axes, x: np.ndarray, spreads: np.ndarray, label: str, marker: str = "") -> None:
    (line,) = axes.plot(x, spreads[:, MEDIAN], marker=marker, markersize=4, gid=label)
    for lower, upper in ((LOWEST, HIGHEST), (LOW, HIGH)):
        axes.fill_between(x, spreads[:, lower], spreads[:, upper], color=line.get_color(), alpha=0.18, lw=0)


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
    if measure == "cost":
        runs = [run for run in runs if run["status"] in ("satisfied", "below_margin")]
    return _percentiles(run[measure] for run in runs)


def _tally(runs: list[Result]) -> str:
    return f"{count_satisfied(runs)} of {len(runs)} runs satisfied"


def _setting(run: Result, names: Iterable[str]) -> str:
    return ", ".join(f"{name}={_spelled(run['params'][name])}" for name in names)


def _spelled(value: Any) -> str:
    return f"[{', '.join(map(_spelled, value))}]" if isinstance(value, list) else f"{float(value):.10g}"


def _number(value: float, digits: int) -> str:
    return "-" if np.isnan(value) else f"{value:.{digits}g}"
