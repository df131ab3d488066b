"""`stlc falsify`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stlc._util.files import to_json
from stlc._util.inputs import input_files
from stlc.cli import common
from stlc.frontend.render import printable
from stlc.report.summary import headline, live_progress

if TYPE_CHECKING:
    from stlc.studies.falsify.result import Falsification

# The warnings of lint that are about meeting the tasks.
ABOUT_PLANS = ("unreachable-margin", "last-sample-suffices", "bad-start", "start-outside-funnel")


@click.command()
@common.mission
@common.out(help="Write trajectory.csv, result.json and report.html in this folder.")
@click.option(
    "--task", "tasks", metavar="NAME", multiple=True, help="Falsify only this task. May be repeated."
)
@common.count("--budget", default=300, help="Simulations that move the uncertain params (default 300).")
@common.seed
@common.params
@common.time_limit(help="Seconds of searching the inputs.")
@common.threads
@common.data
@common.as_json
def command(path: Path, out: Path | None, as_json: bool, **options: Any) -> None:
    """Search the inputs and uncertain params for a run that keeps the limits and violates a task.

    Exit status 1 says that one was found. Finding none is no proof that there is none.
    """
    from stlc.studies.falsify.result import check_outputs

    mission = common.load_and_warn(path, options["params"], ABOUT_PLANS)
    if out:
        check_outputs(out, mission.files + input_files(options["data"]))
        out.mkdir(parents=True, exist_ok=True)
    with live_progress() as progress:
        found = mission.falsify(progress=progress, **options)
    folder = found.save(out) if out else None
    click.echo(to_json(found.result) if as_json else _summary(found, folder))
    sys.exit(1 if found.status == "falsified" else 130 if found.interrupted else 0)


def _summary(found: Falsification, folder: Path | None) -> str:
    from stlc.report.verdicts import describe

    if found.status == "falsified":
        lines = [headline(found.result, "falsified", "red")]
    else:
        lines = [
            headline(found.result, "no counterexample found", "yellow")
            + ", which is no proof that none exists"
        ]
    lines[0] += f" ({found.simulations:,} simulations{', interrupted' * found.interrupted})"
    lines += ["", *describe([found.check])]
    values = found.result["params"]
    if facts := [f"--set {name}={values[name]}".replace(", ", ",") for name in found.params]:
        lines += ["", f"  params  {printable(' '.join(facts))}"]
    if folder:
        lines += ["", f"  files in {printable(str(folder))}"]
    return "\n".join(lines)
