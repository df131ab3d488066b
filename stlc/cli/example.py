"""`stlc example`: the missions that come with stlc."""

import re
from pathlib import Path

import click

from stlc.cli.common import FILE
from stlc.errors import StlcError

_PACKAGE = Path(__file__).parents[1]
SPECS = _PACKAGE / "specs" if (_PACKAGE / "specs").is_dir() else _PACKAGE.parent / "specs"
# Those that solve on their own, with no data file.
EXAMPLES = {
    path.stem: path
    for folder in ("bench", "fields")
    for path in sorted((SPECS / folder).glob("*.stl"))
    if not path.with_suffix(".csv").exists()
}


@click.command()
@click.argument("name", metavar="[NAME]", required=False, type=click.Choice(list(EXAMPLES)))
@click.argument("file", required=False, type=FILE)
def command(name: str | None, file: Path | None) -> None:
    """List the bundled missions, print the one called NAME, or write it to a new FILE."""
    if name is None:
        for name, path in EXAMPLES.items():
            title = re.search(r'^mission "(.*)"', path.read_text("utf-8"), re.MULTILINE)
            click.echo(f"{name:<20}{title[1] if title else ''}")
        click.echo("\nTo start from one: stlc example stay stay.stl", err=True)
    elif file is None:
        click.echo(EXAMPLES[name].read_bytes(), nl=False)
    else:
        try:
            with file.open("xb") as new:
                new.write(EXAMPLES[name].read_bytes())
        except FileExistsError:
            raise StlcError(f"{file} exists already: choose another name") from None
