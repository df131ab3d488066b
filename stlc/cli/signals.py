"""`stlc signals`: the names that a spec can read from a log."""

from contextlib import ExitStack
from pathlib import Path

import click

from stlc._util.files import to_json
from stlc.cli import common
from stlc.frontend.render import printable


@click.command()
@click.argument("path", metavar="LOG", type=common.PATH)
@common.as_json
def command(path: Path, as_json: bool) -> None:
    """List a log's signals, each as `signal x from "..."` names it.

    In a ROS message, element 0 of an array stands for all of them.
    """
    from stlc.traces.columns import signal_names
    from stlc.traces.sources import open_tables

    with ExitStack() as stack:
        tables = open_tables(path, (), None, stack)
        names = [name for own in signal_names(tables) for name in own]
    notes = [f"{path}: {note}" for table in tables for note in table.notes]
    notes += [f"{table.name}: {table.fault}" for table in tables if table.fault]
    for note in dict.fromkeys(notes):
        click.echo(printable(f"warning: {note}"), err=True)
    click.echo(to_json({"format": 1, "signals": names}) if as_json else "\n".join(map(printable, names)))
