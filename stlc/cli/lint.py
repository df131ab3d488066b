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
    files = common.mission_files(paths)
    unreadable = False
    found: list[Diagnostic] = []
    for path in files:
        try:
            found += lint(analyse(read_source(path)))
        except MissionError as error:
            found += error.diagnostics
        except OSError as error:
            report(error)
            unreadable = True
    errors = [diagnostic for diagnostic in found if diagnostic.severity == "error"]
    if as_json or style == "json":
        click.echo(json.dumps({"format": 1, "diagnostics": list(map(render.record, found))}, indent=2))
    else:
        for diagnostic in found:
            click.echo(_STYLES[style](diagnostic))
            if style == "full" and _has_place(diagnostic):
                click.echo()
        if style == "full" and not unreadable and all(map(_has_place, found)):
            tally = f"{_counted(len(errors), 'error')}, {_counted(len(found) - len(errors), 'warning')}"
            click.echo(f"{_counted(len(files), 'file')}: {tally}", err=True)
    if unreadable:
        sys.exit(2)
    sys.exit(1 if errors or (strict and found) else 0)


def _has_place(diagnostic: Diagnostic) -> bool:
    """False for one about a whole file, such as a file that is not text."""
    return diagnostic.span.end > 0


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
