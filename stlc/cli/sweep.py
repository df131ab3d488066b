"""`stlc sweep`."""

import logging
import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

from stlc._util.files import to_json
from stlc.api import load
from stlc.cli import common
from stlc.errors import StlcError
from stlc.report.sweep import summary
from stlc.solvers import METHODS


@click.command()
@common.mission
@common.count("--seeds", default=1, help="Seeds 0 to N-1 (default 1).")
@common.pairs(
    "--over",
    metavar="NAME=VALUE,...",
    help='A param\'s values, such as haste=0.25,1.2 or "goal=[1,2],[3,4]". Repeat it for a grid.',
)
@common.params
@click.option("--method", type=click.Choice(list(METHODS)), help="In place of the mission's, or of auto.")
@common.time_limit(help="For each run.")
@click.option("--first", is_flag=True, help="End each run at its first confirmed plan.")
@common.data
@common.count("--workers", help="By default, a process for each core.")
@click.option("--cluster", metavar="ADDRESS", help="Solve on the workers of this Dask scheduler.")
@common.out(help="Keep the results here, and resume from them.")
@common.as_json
def command(path: Path, as_json: bool, **options: Any) -> None:
    """Solve a mission for several seeds and param values."""
    if options["cluster"]:
        logging.disable(logging.ERROR)  # Dask logs a traceback for each fault that is reported here
    sweep = load(path).sweep(progress=partial(click.echo, err=True), **options)
    click.echo(to_json(sweep.result) if as_json else summary(sweep.result))
    statuses = {run["status"] for run in sweep.runs}
    if sweep.result["error"]:
        raise StlcError(sweep.result["error"])
    if sweep.result["interrupted"]:
        raise KeyboardInterrupt
    if statuses == {"error"}:
        raise StlcError(f"every run {sweep.runs[0]['error']}")
    sys.exit(0 if statuses == {"satisfied"} else 1)
