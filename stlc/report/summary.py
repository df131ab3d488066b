"""A solve in the terminal: its progress, and its result at a glance."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from stlc.frontend.render import printable
from stlc.report.table import aligned

COLOURS = {"satisfied": "green", "below_margin": "yellow"}


def summary(result: dict[str, Any]) -> str:
    status, seconds = result["status"], result["seconds"]
    lines = [headline(result, status.replace("_", " "), COLOURS.get(status, "red"))]
    if result["interrupted"]:
        lines[0] += " (interrupted: the best so far)"
    if result["tasks"]:
        lines += ["", *_task_table(result)]

    facts = {"cost": None if result["cost"] is None else f"{result['cost']:.6g}"}
    if "success_rate" in result:
        facts["noise"] = f"{result['success_rate']:.1%} of noisy runs succeed"
    if status == "satisfied":
        finer = " and on a grid ten times finer" if result["checked"] == "fine grid" else ""
        facts["checked"] = f"in float64, at the samples{finer}"
    first = seconds["first_satisfying"]
    early = "" if first is None else f" (first plan in {duration(first)})"
    solving, compiling = duration(seconds["solve"]), duration(seconds["compile"])
    facts["time"] = f"{solving} with {result['method']}{early}, after {compiling} of compiling"
    facts["files"] = ", ".join(result["files"].values())
    lines += ["", *(f"  {name:8} {printable(text)}" for name, text in facts.items() if text)]
    if remarks := result["reasons"] + result["notes"]:
        lines += ["", *(f"  - {printable(remark)}" for remark in remarks)]
    return "\n".join(lines)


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


@contextmanager
def live_progress() -> Iterator[Callable[[Any], None] | None]:
    """A status line on standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console

    shown = 0.0
    with Console(stderr=True).status("compiling") as status:

        def show(run: Any) -> None:
            nonlocal shown
            if run.stage == "compiling":
                status.update("compiling (the result is cached for next time)")
            elif time.monotonic() - shown > 0.05:
                shown = time.monotonic()
                best = run.best
                text = f"{run.stage}: {run.rollouts:,} rollouts"
                if best:
                    text += f", best {best.status.replace('_', ' ')}, robustness {best.robustness:.3g}"
                    text += "" if best.cost is None else f", cost {best.cost:.6g}"
                status.update(text)

        yield show
