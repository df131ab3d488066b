"""A solve in the terminal: its progress, and its result at a glance."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from stlc.frontend.render import printable
from stlc.report.table import aligned

if TYPE_CHECKING:
    from stlc.planning.run import Run

COLOURS = {"satisfied": "green", "below_margin": "yellow", "unreliable": "yellow", "unbounded": "yellow"}
REFRESH = 0.05  # seconds between two progress lines


def summary(result: dict[str, Any]) -> str:
    status, seconds = result["status"], result["seconds"]
    lines = [headline(result, status.replace("_", " "), COLOURS.get(status, "red"))]
    if result["interrupted"]:
        lines[0] += " (interrupted: the best so far)"
    if result["tasks"]:
        lines += ["", *_task_table(result)]

    facts = {"cost": None if result["cost"] is None else f"{result['cost']:.6g}"}
    if "success_rate" in result:
        facts["noise"] = f"{result['success_rate']:.1%} of simulated runs succeed"
    if status in ("satisfied", "unreliable"):
        facts["checked"] = _checked(result)
    first = seconds["first_satisfying"]
    early = "" if first is None else f" (first plan in {duration(first)})"
    solving, compiling = duration(seconds["solve"]), duration(seconds["compile"])
    facts["time"] = f"{solving} with {result['method']}{early}, after {compiling} of compiling"
    facts["files"] = ", ".join(result["files"].values())
    lines += ["", *(f"  {name:8} {printable(text)}" for name, text in facts.items() if text)]
    if remarks := result["reasons"] + result["notes"]:
        lines += ["", *(f"  - {printable(remark)}" for remark in remarks)]
    return "\n".join(lines)


def _checked(result: dict[str, Any]) -> str:
    if result["checked"] != "continuous":
        return "in float64, at the samples"
    if not result["unbounded"]:
        return "in float64, at every instant"
    sampled = ", ".join(f"`{text}`" for text in result["unbounded"])
    return f"in float64, at every instant, but only at sampled times for {sampled}"


def _task_table(result: dict[str, Any]) -> list[str]:
    rows = [["task", "robustness", "margin", ""]]
    for name, value in result["tasks"].items():
        mark = click.style("not met", "red") if name in result["unmet"] else ""
        rows.append([printable(name), f"{value:.4g}", f"{result['margins'][name]:.4g}", mark])
    return aligned(rows)


def headline(result: dict[str, Any], outcome: str, colour: str | None = None) -> str:
    """After the mission's title, if it has one."""
    title = result["mission"]["title"]
    outcome = click.style(outcome, colour, bold=True)
    return f"{printable(title)}: {outcome}" if title else outcome


def duration(seconds: float) -> str:
    if seconds < 1e-4:
        return f"{seconds * 1e6:.2g} µs"
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{seconds * 1e3:.2g} ms"


class ProgressLine:
    """A solve's `progress`. It is called with the run, and told when a compilation starts and ends."""

    def __init__(self, show: Callable[[str], Any]) -> None:
        self._show = show
        self._text = "preparing"
        self._shown_at = -REFRESH

    def __call__(self, run: Run) -> None:
        if time.monotonic() - self._shown_at < REFRESH:
            return
        self._shown_at = time.monotonic()
        self._text = f"{run.stage}: {run.results.rollouts:,} rollouts"
        if best := run.results.best:
            self._text += f", best {best.status.replace('_', ' ')}, robustness {best.robustness:.3g}"
            self._text += "" if best.cost is None else f", cost {best.cost:.6g}"
        self._show(self._text)

    def compiling(self, has_started: bool) -> None:
        self._show("compiling (the result is cached for next time)" if has_started else self._text)


@contextmanager
def live_progress() -> Iterator[ProgressLine | None]:
    """A status line on standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console

    with Console(stderr=True).status("preparing") as status:
        yield ProgressLine(status.update)
