"""`stlc export`."""

from pathlib import Path

import click

from stlc.cli import common
from stlc.frontend.render import printable


@click.command()
@click.argument("folder", metavar="DIR", type=common.PATH)
@click.option(
    "--c",
    "out",
    metavar="OUT",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="Write policy.h and policy.c to this folder.",
)
def command(folder: Path, out: Path) -> None:
    """Write the policy of the solution saved in DIR as C99."""
    from stlc.solution import load_solution

    solution = load_solution(folder)
    for path in solution.export_c(out):
        click.echo(f"wrote {printable(str(path))}")
    if solution.status != "satisfied":
        click.echo(
            f"warning: this plan's status is `{printable(solution.status)}`, not `satisfied`", err=True
        )
