"""`stlc solve`."""

import sys
from pathlib import Path
from typing import Any

import click

from stlc._util.files import to_json
from stlc._util.processes import cores
from stlc.cli import common
from stlc.codegen.ahead import collect_seldom, start_if_cache_is_empty
from stlc.report.summary import live_progress, summary
from stlc.solvers import METHODS
from stlc.solvers.loops import LOOPS


@click.command()
@common.mission
@common.out(help="Write the solution to this folder.")
@common.seed
@common.params
@click.option("--method", type=click.Choice(list(METHODS)), help="In place of the mission's, or of auto.")
@common.time_limit(help="Seconds of solving.")
@click.option("--first", is_flag=True, help="Stop at the first confirmed plan.")
@common.threads
@common.data
@click.option("--guide", type=common.FILE_NAME, help="A network from `stlc train`, to guide PI².")
@common.as_json
def command(path: Path, out: Path | None, as_json: bool, **options: Any) -> None:
    """Find a plan for a mission, and confirm it."""
    collect_seldom()
    if options["method"] in (None, "auto") and (options["threads"] or cores()) > 1:
        start_if_cache_is_empty(LOOPS)
    mission = common.load_and_warn(path, options["params"])
    if out:
        common.prepare_out(out, mission, options["data"], options["guide"])
    with live_progress() as progress:
        solution = mission.solve(progress=progress, **options)
    if out:
        solution.save(out)
    click.echo(to_json(solution.result) if as_json else summary(solution.result))
    sys.exit(0 if solution.status == "satisfied" else 1)
