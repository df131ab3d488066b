"""`stlc compare`."""

import sys
from pathlib import Path
from typing import Any

import click

from stlc._util.files import to_json
from stlc._util.inputs import input_files
from stlc.cli import common
from stlc.frontend.render import printable
from stlc.report.summary import COLOURS, duration, live_progress
from stlc.report.table import aligned

HEADINGS = "method", "status", "robustness", "cost", "solve time", "control step", "success"


@click.command()
@common.mission
@click.option("--methods", metavar="A,B", help="By default, every method that applies.")
@common.count("--runs", default=1000, help="Noisy runs (default 1000).")
@common.out(help="Write the solutions and a report here.")
@common.time_limit(default=30, help="Seconds for each method, and again for runs that replan (default 30).")
@common.seed
@common.params
@common.threads
@common.data
@common.as_json
def command(path: Path, methods: str | None, out: Path | None, as_json: bool, **options: Any) -> None:
    """Solve a mission with several methods, and try each on the same noise."""
    from stlc.studies.compare import check_folder

    mission = common.load_and_warn(path, options["params"])
    if out:
        check_folder(out, input_files(mission.files, options["data"]))
        out.mkdir(parents=True, exist_ok=True)  # fail before the solves, not after them
    with live_progress() as progress:
        comparison = mission.compare(methods, progress=progress, **options)
    result = comparison.result
    click.echo(to_json(result) if as_json else _table(mission.problem.title, result))
    if out:
        comparison.save(out)
    sys.exit(0 if comparison.any_satisfied else 1)


def _table(title: str | None, result: dict[str, Any]) -> str:
    rows = [HEADINGS, *(_cells(name, row) for name, row in result["methods"].items())]
    lines = [printable(title), ""] if title else []
    lines += aligned(rows, left=(0, 1))
    remarks = [f"{name}: {note}" for name, row in result["methods"].items() for note in row["notes"]]
    remarks += [f"{name}: left out: {reason}" for name, reason in result["skipped"].items()]
    if remarks:
        lines += ["", *(f"  - {printable(remark)}" for remark in remarks)]
    return "\n".join(lines)


def _cells(name: str, row: dict[str, Any]) -> tuple[str, ...]:
    forms: dict[str, Any] = {
        "robustness": "{:.4g}".format,
        "cost": "{:.5g}".format,
        "seconds": duration,
        "step_seconds": duration,
        "success_rate": lambda rate: f"{rate:.1%} of {row['runs']:,}",
    }
    figures = ("-" if row[key] is None else form(row[key]) for key, form in forms.items())
    status = click.style(row["status"].replace("_", " "), COLOURS.get(row["status"], "red"))
    return name, status, *figures
