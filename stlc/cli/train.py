"""`stlc train`."""

import time
from pathlib import Path
from typing import Any

import click

from stlc._util.files import to_json
from stlc.api import load
from stlc.cli import common
from stlc.frontend.render import printable


@click.command()
@common.mission
@common.ranges
@click.option(
    "--out",
    type=common.FILE,
    default="guide.npz",
    help="Where to write the network (default guide.npz). An interrupted training resumes from it.",
)
@common.count(
    "--problems", type=click.IntRange(1, 100_000), default=2000, help="To learn from (default 2000)."
)
@common.seed
@common.params
@common.data
@common.threads
@common.as_json
def command(path: Path, out: Path, as_json: bool, **options: Any) -> None:
    """Learn a guidance network, for `stlc solve --guide`."""
    began = time.perf_counter()
    reports = []

    def show(progress: Any) -> None:
        reports.append(progress)
        click.echo(
            f"{progress.solved:,} of {progress.problems:,} problems, fit {progress.error:.3f}", err=True
        )

    mission = load(path)
    out.parent.mkdir(parents=True, exist_ok=True)  # fail before the training, not after it
    try:
        mission.train(out=out, progress=show, **options)
    except KeyboardInterrupt:
        if reports:
            click.echo(
                printable(f"{reports[-1].checkpoint} holds the network so far; rerun to resume"), err=True
            )
        raise
    seconds = time.perf_counter() - began
    last = reports[-1]
    result = {"format": 1, "problems": last.solved, "fit": last.error, "seconds": seconds, "file": str(out)}
    summary = printable(f"wrote {out}, from {last.solved:,} problems in {seconds:.0f} s")
    click.echo(to_json(result) if as_json else summary)
