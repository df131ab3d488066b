"""`stlc fmt`: one layout for mission files."""

import difflib
import os
import sys
from pathlib import Path

import click

from stlc._util.files import write_whole
from stlc.cli import common, report
from stlc.errors import StlcError
from stlc.frontend import read_source
from stlc.frontend.formatter import format_source
from stlc.frontend.render import printable


@click.command()
@common.paths
@click.option("--check", is_flag=True, help="Change nothing; exit with status 1 if a file would change.")
@click.option("--diff", is_flag=True, help="Like --check, and print the changes.")
def command(paths: tuple[Path, ...], check: bool, diff: bool) -> None:
    """Format mission files in place, and the .stl files of folders. Comments are kept."""
    status = 0
    for path in common.mission_files(paths):
        try:
            source = read_source(path)
            text = format_source(source)
            if text == source.text:
                continue
            if not (check or diff):
                _replace(path, text)
        except (StlcError, OSError) as error:
            report(error)
            status = 2
            continue
        if check or diff:
            status = max(status, 1)
        if diff:
            _print_changes(source.path, source.text, text)
        else:
            click.echo(printable(f"{'would format' if check else 'formatted'} {path}"))
    sys.exit(status)


def _print_changes(name: str, old: str, new: str) -> None:
    changes = "".join(difflib.unified_diff(_diff_lines(old), _diff_lines(new), name, name))
    for line in changes.split("\n")[:-1]:
        click.echo("\t".join(map(printable, line.split("\t"))))


def _diff_lines(text: str) -> list[str]:
    *whole, last = text.split("\n")
    lines = [f"{line}\n" for line in whole]
    if last:
        lines.append(f"{last}\n\\ No newline at end of file\n")
    return lines


def _replace(path: Path, text: str) -> None:
    """Rewrite the file behind any link, keeping Windows line ends."""
    if not os.access(path, os.W_OK):
        raise StlcError(f"{path} is read-only")
    write_whole({path: text.replace("\n", "\r\n") if b"\r\n" in path.read_bytes() else text})
