"""Options and helpers that several commands share."""

from collections.abc import Collection, Iterable, Mapping
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stlc._util.inputs import input_files, spare_inputs
from stlc.errors import MissionError, missing_extra

if TYPE_CHECKING:
    from stlc.api import Mission

_MOST_WARNINGS = 10  # before a command's own output


def _assignments(ctx: click.Context, option: click.Parameter, given: Iterable[str]) -> dict[str, str]:
    """The callback of an option that is repeated as NAME=VALUE."""
    found: dict[str, str] = {}
    for text in given:
        name, _, value = (part.strip() for part in text.partition("="))
        if not name or not value:
            raise click.BadParameter(f"expected {option.metavar}, not {text!r}")
        if name in found:
            raise click.BadParameter(f"{name!r} is given twice")
        found[name] = value
    return found


def _ranges(ctx: click.Context, option: click.Parameter, given: Iterable[str]) -> dict[str, tuple[Any, Any]]:
    import numpy as np

    from stlc.frontend.analysis import constant

    found = {}
    for name, text in _assignments(ctx, option, given).items():
        if text.count(":") != 1:
            raise click.BadParameter(f"expected {option.metavar}, such as p=[0,0]:[5,4], not {text!r}")
        low, high = (constant(end, f"the range of `{name}`") for end in text.split(":"))
        if low.shape != high.shape or not (np.isfinite([low, high]).all() and (low <= high).all()):
            raise click.BadParameter(
                f"the ends of {name!r} must be finite, of one shape, and low before high"
            )
        found[name] = low, high
    return found


FILE = click.Path(dir_okay=False, path_type=Path)
FILE_NAME = click.Path(dir_okay=False)
PATH = click.Path(path_type=Path)

# Kinds of option, to which each command gives a name or a help of its own.
count = partial(click.option, type=click.IntRange(1), metavar="N")
rate = partial(click.option, type=click.FloatRange(0, 1), metavar="RATE")
pairs = partial(click.option, metavar="NAME=VALUE", multiple=True, callback=_assignments)
time_limit = partial(click.option, "--time-limit", type=click.FloatRange(0, min_open=True), metavar="S")
time_unit = partial(click.option, "--time-unit", type=click.Choice(["s", "ms", "us", "ns"]))
out = partial(click.option, "--out", type=click.Path(file_okay=False, path_type=Path))

mission = click.argument("path", metavar="MISSION", type=FILE)
paths = click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=PATH)
params = pairs("--set", "params", help="Replace a param's value.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document and nothing else.")
seed = count("--seed", type=click.IntRange(0, 2**63 - 1), default=0, help="The random seed (default 0).")
threads = count("--threads", help="By default, one for each core.")
data = click.option("--data", type=FILE_NAME, help="A trace with the mission's signals.")
ranges_of = partial(pairs, "--range", "ranges", callback=_ranges)
ranges = ranges_of(metavar="STATE=LOW:HIGH", help='The starts to cover, such as "p=[0,0]:[5,4]".')


def load_and_warn(path: Path, params: Mapping[str, str], ignored: Collection[str] = ()) -> Mission:
    """Load a mission, and show lint's warnings on standard error, but for the codes that are `ignored`.

    The warnings are about the mission with `params` in place, since those are the values that will run.
    """
    from stlc.api import Mission
    from stlc.frontend import Template, read_source, render
    from stlc.frontend.analysis import analyse
    from stlc.frontend.lint import quick_lint

    source = read_source(path)
    as_written = analyse(source)
    if as_written.errors:
        raise MissionError(*as_written.errors)
    as_run = analyse(as_written.problem.source, params) if params else as_written
    if as_run.errors:
        raise MissionError(*as_run.errors)
    warnings = quick_lint(as_run, ignored)
    for warning in warnings[:_MOST_WARNINGS]:
        click.echo(render.concise(warning), err=True)
    if len(warnings) > _MOST_WARNINGS:
        click.echo(f"warning: `stlc lint` shows {len(warnings) - _MOST_WARNINGS} more", err=True)
    return Mission(source, Template(as_written))


def prepare_out(out: Path, mission: Mission, *other_inputs: Any) -> None:
    """Make the folder for a solution, or refuse it: a failure should come before the work, not after it."""
    from stlc.solution import output_files

    spare_inputs(output_files(out), input_files(mission.files, other_inputs))
    out.mkdir(parents=True, exist_ok=True)


def require_extra(extra: str, module: str) -> None:
    """Stop, saying what to install, unless this top-level module is there."""
    if find_spec(module) is None:
        raise missing_extra(f"this command needs {module}", extra)


def mission_files(paths: Iterable[Path]) -> list[Path]:
    """The files named, and the `.stl` files in the folders named, outside hidden folders."""
    found: list[Path] = []
    for path in paths:
        if not path.is_dir():
            found.append(path)
            continue
        for file in sorted(path.rglob("*.stl")):
            hidden = any(part.startswith(".") for part in file.relative_to(path).parts)
            if file.is_file() and not hidden:
                found.append(file)
    return list(dict.fromkeys(found))
