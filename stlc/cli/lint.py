"""`stlc lint`: errors and warnings, without compiling kernels."""

import json
import sys
from pathlib import Path

import click

from stlc.cli import common, report
from stlc.errors import Diagnostic, MissionError
from stlc.frontend import read_source, render
from stlc.frontend.analysis import analyse
from stlc.frontend.lint import lint

_STYLES = {"full": render.full, "concise": render.concise, "github": render.github}


@click.command()
@common.paths
@click.option(
    "--format", "style", type=click.Choice([*_STYLES, "json"]), default="full", help="How to print them."
)
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
@click.option("--strict", is_flag=True, help="Exit with status 1 on a warning too.")
def command(paths: tuple[Path, ...], style: str, as_json: bool, strict: bool) -> None:
    """Report errors and likely mistakes in mission files, and in the .stl files of folders.

    A comment `# stlc: ignore[CODE]` silences a warning on its line.
    """
    files, unreadable = common.mission_files(paths), False
    found: list[Diagnostic] = []
    for path in files:
        try:
            found += lint(analyse(read_source(path)))
        except MissionError as error:
            found += error.diagnostics
        except OSError as error:
            report(error)
            unreadable = True
    errors = sum(diagnostic.severity == "error" for diagnostic in found)
    if as_json or style == "json":
        click.echo(json.dumps({"format": 1, "diagnostics": list(map(render.record, found))}, indent=2))
    else:
        for diagnostic in found:
            click.echo(_STYLES[style](diagnostic) + "\n" * (style == "full" and diagnostic.span.end > 0))
        if style == "full" and not unreadable and all(diagnostic.span.end for diagnostic in found):
            counts = [(len(files), "file"), (errors, "error"), (len(found) - errors, "warning")]
            click.echo("{}: {}, {}".format(*(f"{n} {noun}{'s' * (n != 1)}" for n, noun in counts)), err=True)
    sys.exit(2 if unreadable else bool(found if strict else errors))
