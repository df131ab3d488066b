"""An apprenticeship in the terminal, and as a page."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from stlc._util.files import to_picture
from stlc.frontend.render import printable
from stlc.ir.expr import walk
from stlc.report.markup import Html, document, image, join, table, tag
from stlc.report.summary import headline
from stlc.report.table import aligned

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHADES = {"cmap": "RdBu", "vmin": -1, "vmax": 1}  # of a reward
PIXELS = 120  # along each side of a reward's map


@dataclass(frozen=True, eq=False)
class RewardMap:
    """What the picture of a reward shows."""

    reward: Any  # an apprentice's `Reward`
    labels: dict[int, str]  # of the flat states that the spec names
    demonstrations: list[tuple[np.ndarray, bool]]  # each one's states, and whether it fails the spec
    run: np.ndarray  # the states of one run of the policy


def progress_line(number: int, cycle: Any) -> str:
    return f"cycle {number}: {cycle.steps:,} steps, {cycle.success_rate:.1%} succeed"


def summary(result: dict[str, Any]) -> str:
    rows = [["demonstration", "score", ""]]
    for each in result["demonstrations"]:
        rows.append([printable(each["name"]), f"{each['score']:.2f}", _why(each)])
    changes = zip(result["weights"].items(), result["cycles"][0]["weights"])
    weights = ", ".join(f"{name} {first:.2f} → {last:.2f}" for (name, last), first in changes)
    lines = [*aligned(rows, left=(0, 2)), "", f"  weights  {weights}", f"  learning {_effort(result)}"]
    if result.get("files"):
        lines.append(f"  files    {', '.join(result['files'].values())}")
    lines += [f"  - {note}" for note in result["notes"]]
    return "\n".join([headline(result, _outcome(result)), "", *map(printable, lines)])


def page(result: dict[str, Any], reward_map: RewardMap) -> str:
    """The report of an `Apprenticeship`."""
    tasks = list(result["weights"])
    cycles = result["cycles"]
    rows = []
    for rank, each in enumerate(result["demonstrations"], 1):
        scores = (f"{each['scores'][task]:.2f} ({each['tasks'][task]:.3g})" for task in tasks)
        rows.append([rank, printable(each["name"]), f"{each['score']:.2f}", *scores, _why(each)])
    opening = [_outcome(result), f"Learning took {_effort(result)}.", *result["notes"]]
    scoring = "Scores run from −1 to 1, with robustness in brackets. The rank goes by their weighted sum."
    arrows = "An arrow leads from a task done better to one done worse. Each task shows its weight."
    sections = {
        "": join(tag("p", printable(text)) for text in opening),
        "Demonstrations": join([table(["rank", "name", "score", *tasks, "why"], rows), tag("p", scoring)]),
        "Performance graph": join([_graphs(tasks, cycles), tag("p", arrows)]),
        "Learning": _curves(tasks, cycles),
        "Reward": _reward(reward_map),
    }
    return document(result["mission"]["title"] or "Apprenticeship", sections)


def _outcome(result: dict[str, Any]) -> str:
    low, high = result["interval"]
    rate, runs = result["success_rate"], result["runs"]
    return f"{rate:.1%} of {runs:,} fresh starts succeed (95% interval {low:.1%} to {high:.1%})"


def _effort(result: dict[str, Any]) -> str:
    cycles = len(result["cycles"]) - 1
    effort = f"{cycles} cycles, {result['steps']:,} steps, {result['seconds']['total']:.1f} s"
    return f"{effort} (interrupted: the best so far)" if result["interrupted"] else effort


def _why(demonstration: dict[str, Any]) -> str:
    reasons = []
    for name, why in demonstration["failed"].items():
        reason = f"fails {name}"
        if why["cause"]:
            reason += f": {why['cause']}"
            # A Boolean task that is never met has no closest moment to point to.
            if why["time"] or math.isfinite(demonstration["tasks"].get(name, 0)):
                reason += f" at t = {why['time']:.4g}"
        reasons.append(reason)
    return "; ".join(reasons) or "meets every task"


def _figure(columns: int, height: float) -> tuple[Figure, Any]:
    from matplotlib.figure import Figure

    figure = Figure((9, height), layout="constrained")
    return figure, figure.subplots(1, columns)


def _embedded(figure: Figure, description: str) -> Html:
    return image(to_picture(figure, "svg", metadata={"Date": None}), description)


def _graphs(tasks: list[str], cycles: list[dict[str, Any]]) -> Html:
    figure, panels = _figure(2, 3)
    angles = 2 * np.pi * np.arange(len(tasks)) / len(tasks)
    places = np.transpose([-np.cos(angles), np.sin(angles)])
    stages = {"the demonstrations": cycles[0], "the last frontier": cycles[-1]}
    box = {"boxstyle": "round", "facecolor": "aliceblue"}
    for axes, (title, cycle) in zip(panels, stages.items()):
        nodes = [
            axes.text(*place, f"{task}\n{weight:.2f}", ha="center", va="center", bbox=box)
            for task, weight, place in zip(tasks, cycle["weights"], places)
        ]
        for i, j in np.argwhere(cycle["edges"]):
            ends = {"patchA": nodes[i].get_bbox_patch(), "patchB": nodes[j].get_bbox_patch()}
            axes.annotate(
                "", places[j], places[i], arrowprops={"arrowstyle": "-|>", "color": "black", **ends}
            )
            middle = (places[i] + places[j]) / 2
            axes.text(*middle, f"{cycle['edges'][i][j]:.2f}", ha="center", backgroundcolor="white")
        axes.set(xlim=(-1.5, 1.5), ylim=(-1.3, 1.3), title=title, xticks=[], yticks=[])
    return _embedded(figure, "The performance graph, before and after learning")


def _curves(tasks: list[str], cycles: list[dict[str, Any]]) -> Html:
    figure, panels = _figure(3, 2.8)
    titles = {"weights": "weights", "advantage": "the frontier's advantage", "success_rate": "success rate"}
    for axes, (key, title) in zip(panels, titles.items()):
        axes.plot([cycle[key] for cycle in cycles], marker=".")
        axes.set(xlabel="cycle", title=title)
        axes.xaxis.get_major_locator().set_params(integer=True)
    panels[0].legend(panels[0].lines, tasks)
    return _embedded(figure, "Weights, advantage and success rate, cycle by cycle")


def _reward(shown: RewardMap) -> Html:
    figure, axes = _figure(1, 5)
    rewards = shown.reward.model
    if isinstance(rewards, np.ndarray):
        side = math.isqrt(len(rewards))
        axes.imshow(rewards.reshape(side if side * side == len(rewards) else 1, -1), **SHADES)
        caption = "The reward of each observation, row by row."
    else:
        _draw_network(axes, shown)
        caption = (
            "Demonstrations that satisfy the spec are green, the others red. A run of the policy is black, "
            "and any other state is held where that run ends."
        )
    figure.colorbar(axes.images[0], label="reward")
    return join([_embedded(figure, "A map of the reward"), tag("p", caption)])


def _draw_network(axes: Any, shown: RewardMap) -> None:
    """Over the two states that move most, with the rest as at the end of the policy's run."""
    paths = [(states, "crimson" if failed else "seagreen") for states, failed in shown.demonstrations]
    paths.append((shown.run, "black"))
    seen = np.nan_to_num(np.vstack([states for states, _ in paths]))
    size = np.ptp(seen, axis=0)
    plotted = _most_moved(shown, size)
    is_plane = len(plotted) == 2

    border = 0.15 * np.where(size > 0, size, 1)
    coordinates = np.linspace(seen.min(0) - border, seen.max(0) + border, PIXELS).T[plotted]
    grid = np.tile(shown.run[-1], (PIXELS, PIXELS, 1))
    grid[..., plotted] = np.stack(np.meshgrid(*coordinates), -1)
    across = coordinates[0][[0, -1]]
    up = coordinates[1][[0, -1]] if is_plane else (0, 1)
    axes.imshow(shown.reward(grid), origin="lower", extent=[*across, *up], aspect="auto", **SHADES)
    for states, colour in paths:
        heights = states[:, plotted[1]] if is_plane else np.linspace(0, 1, len(states))
        axes.plot(states[:, plotted[0]], heights, colour)
    ylabel = shown.labels.get(plotted[1]) if is_plane else "share of the run"
    axes.set(xlabel=shown.labels.get(plotted[0]), ylabel=ylabel)


def _most_moved(shown: RewardMap, size: np.ndarray) -> list[int]:
    """The two states, of those that the reward reads, that the demonstrations cover most of."""
    read = {expr.data[1] for expr in walk(shown.reward.features) if expr.kind == "state"}
    candidates = read & shown.labels.keys() or range(shown.reward.size)
    moved = sum(np.ptp(states, axis=0) for states, _ in shown.demonstrations) / (size + 1e-300)
    return sorted(sorted(candidates, key=lambda place: -moved[place])[:2])
