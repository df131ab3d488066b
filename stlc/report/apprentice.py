"""An apprenticeship in the terminal, and as a page."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from stlc._util.files import to_picture
from stlc.frontend.render import printable
from stlc.ir.expr import walk
from stlc.report.markup import Html, document, image, join, table, tag
from stlc.report.summary import headline

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHADES = {"cmap": "RdBu", "vmin": -1, "vmax": 1}  # of a reward


def progress_line(number: int, cycle: Any) -> str:
    return f"cycle {number}: {cycle.steps:,} steps, {cycle.success_rate:.1%} succeed"


def summary(result: dict[str, Any]) -> str:
    shown = result["demonstrations"]
    width = max(len("demonstration"), *(len(each["name"]) for each in shown))
    lines = [f"  {'demonstration':{width}}  score"]
    lines += [f"  {each['name']:{width}}  {each['score']:5.2f}  {_why(each)}" for each in shown]
    changes = zip(result["weights"].items(), result["cycles"][0]["weights"])
    weights = ", ".join(f"{name} {first:.2f} → {last:.2f}" for (name, last), first in changes)
    lines += ["", f"  weights  {weights}", f"  learning {_effort(result)}"]
    lines += [f"  files    {', '.join(result['files'].values())}"] if result.get("files") else []
    lines += [f"  - {note}" for note in result["notes"]]
    return "\n".join([headline(result, _outcome(result)), "", *map(printable, lines)])


def page(learned: Any) -> str:
    """The report of an `Apprenticeship`."""
    result = learned.result
    tasks, cycles = list(result["weights"]), result["cycles"]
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
        "Reward": _reward_map(learned),
    }
    return document(result["mission"]["title"] or "Apprenticeship", sections)


def _outcome(result: dict[str, Any]) -> str:
    low, high = result["interval"]
    rate, runs = result["success_rate"], result["runs"]
    return f"{rate:.1%} of {runs:,} fresh starts succeed (95% interval {low:.1%} to {high:.1%})"


def _effort(result: dict[str, Any]) -> str:
    effort = (
        f"{len(result['cycles']) - 1} cycles, {result['steps']:,} steps, {result['seconds']['total']:.1f} s"
    )
    return effort + " (interrupted: the best so far)" * result["interrupted"]


def _why(demonstration: dict[str, Any]) -> str:
    """A Boolean task that is never met has no closest moment to point to."""
    reasons = []
    for name, why in demonstration["failed"].items():
        timed = why["time"] or math.isfinite(demonstration["tasks"].get(name, 0))
        cause = why["cause"] and f": {why['cause']}" + f" at t = {why['time']:.4g}" * bool(timed)
        reasons.append(f"fails {name}{cause or ''}")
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


def _reward_map(learned: Any) -> Html:
    figure, axes = _figure(1, 5)
    if isinstance(rewards := learned.reward.model, np.ndarray):
        side = math.isqrt(len(rewards))
        axes.imshow(rewards.reshape(side if side * side == len(rewards) else 1, -1), **SHADES)
        caption = "The reward of each observation, row by row."
    else:
        _draw_network(axes, learned)
        caption = (
            "Demonstrations that satisfy the spec are green, the others red. A run of the policy is black, "
            "and any other state is held where that run ends."
        )
    figure.colorbar(axes.images[0], label="reward")
    return join([_embedded(figure, "A map of the reward"), tag("p", caption)])


def _draw_network(axes: Any, learned: Any) -> None:
    """Over the two states that move most, with the rest as in a good run."""
    reward, shown, judge = learned.reward, learned.learning.demonstrations, learned.learning.world.judge
    names = {at: judge.fields[leaf].label for leaf, at in judge.columns.items()}
    used = {expr.data[1] for expr in walk(reward.features) if expr.kind == "state"} & names.keys()
    paths = [(each.states, "crimson" if each.failed else "seagreen") for each in shown]
    paths.append((learned.states, "black"))
    seen = np.nan_to_num(np.vstack([states for states, _ in paths]))
    size = np.ptp(seen, axis=0)
    moved = sum(np.ptp(each.states, axis=0) for each in shown) / (size + 1e-300)
    pair = sorted(sorted(used or range(reward.size), key=lambda at: -moved[at])[:2])
    border = 0.15 * np.where(size > 0, size, 1)
    spans = np.linspace(seen.min(0) - border, seen.max(0) + border, 120).T[pair]
    grid = np.tile(learned.states[-1], (120, 120, 1))
    grid[..., pair] = np.stack(np.meshgrid(*spans), -1)
    extent = [*spans[0][[0, -1]], *(spans[1][[0, -1]] if pair[1:] else (0, 1))]
    axes.imshow(reward(grid), origin="lower", extent=extent, aspect="auto", **SHADES)
    for states, colour in paths:
        up = states[:, pair[1]] if pair[1:] else np.linspace(0, 1, len(states))
        axes.plot(states[:, pair[0]], up, colour)
    axes.set(xlabel=names.get(pair[0]), ylabel=names.get(pair[1]) if pair[1:] else "share of the run")
