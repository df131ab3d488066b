"""`stlc apprentice`."""

import ctypes
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from typing import Any

import click

from stlc._util.files import to_json
from stlc.api import load
from stlc.cli import common


@click.command()
@common.mission
@click.argument("demonstrations", metavar="DEMO...", nargs=-1, required=True, type=common.FILE_NAME)
@click.option("--env", metavar="ID", help="A Gymnasium environment, in place of the spec's dynamics.")
@common.pairs("--env-option", "env_options", help="For the environment, such as is_slippery=false.")
@common.ranges
@common.params
@common.seed
@common.rate("--target", default=0.98, help="Exit with 1 under this success rate (default 0.98).")
@common.count("--cycles", type=click.IntRange(0), default=100, help="At most (default 100).")
@common.time_limit(help="Start no cycle after this.")
@click.option("--time", metavar="COLUMN", help="The demonstrations' time column.")
@common.time_unit(help="The unit of that column.")
@common.out(help="Write the policy, the reward and a report here.")
@common.as_json
def command(
    path: Path, demonstrations: tuple[str, ...], out: Path | None, as_json: bool, **options: Any
) -> None:
    """Learn a reward and a policy from a spec and a few demonstrations, good or bad."""
    from stlc.report.apprentice import progress_line, summary

    mission = load(path)
    if options["env"]:
        common.require_extra("gym", "gymnasium")
    options["env_options"] = {name: _value(text) for name, text in options["env_options"].items()}
    if out:
        common.prepare_out(out, mission, demonstrations)
    if sys.stderr.isatty():
        options["progress"] = lambda *cycle: click.echo(progress_line(*cycle), err=True)
    with _chatter_to_stderr() if options["env"] else nullcontext():
        learned = mission.apprentice(demonstrations, **options)
    if out:
        learned.save(out)
    click.echo(to_json(learned.result) if as_json else summary(learned.result))
    sys.exit(0 if learned.success_rate >= options["target"] else 1)


def _value(text: str) -> Any:
    """JSON, or else the text itself. Python's `False` must not become a text, which would be true."""
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text


@contextmanager
def _chatter_to_stderr() -> Iterator[None]:
    """Simulators print, also from C, and standard output is for the result alone."""
    usual = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)
        os.dup2(usual, 1)
        os.close(usual)
