"""`stlc check`: traces against a spec, or the spec on its own."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from stlc._util.files import to_json, to_picture, write_whole
from stlc.cli import common, import_quickly, report
from stlc.errors import StlcError
from stlc.frontend.render import printable
from stlc.traces.units import UNITS

# The warnings of lint that have no bearing on a log.
ABOUT_SOLVING = (
    "window-past-horizon",
    "unreachable-margin",
    "last-sample-suffices",
    "bad-start",
    "start-outside-funnel",
    "unbounded-input",
    "no-horizon",
)


@click.command()
@common.mission
@click.argument("traces", metavar="[TRACE]...", nargs=-1, type=common.PATH)
@click.option("--time", metavar="COLUMN", help="The time column (default: t, time or timestamp).")
@common.time_unit(type=click.Choice(list(UNITS)), help="Of the stamps (default: as the log says, or else s).")
@click.option("--sort", is_flag=True, help="Put the rows in the order of their stamps.")
@click.option("--merge", is_flag=True, help="The files are topics of one log.")
@click.option("--signal", type=common.FILE, help="Write each task's robustness at every sample, as CSV.")
@click.option("--plot", type=common.FILE, help="Draw the signals and robustness, as PNG, SVG or PDF.")
@common.params
@common.as_json
def command(
    path: Path,
    traces: tuple[Path, ...],
    merge: bool,
    signal: Path | None,
    plot: Path | None,
    params: dict[str, str],
    as_json: bool,
    **options: Any,
) -> None:
    """Give the verdict and robustness of every task on every trace (CSV or Parquet).

    With no trace, check the spec itself.
    """
    sources: list[Any] = [list(traces)] if merge and traces else list(traces)
    _check_outputs([each for each in (signal, plot) if each], len(sources), [path, *traces])
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise click.BadParameter("the name must end in .png, .svg or .pdf", param_hint="--plot")
    mission = common.load_and_warn(path, params, ABOUT_SOLVING if sources else ())
    _check_outputs([each for each in (signal, plot) if each], len(sources), list(mission.files))
    if not sources:
        found = mission.feasibility(params)
        text = printable(f"{path}: compiles; {found}")
        click.echo(to_json({"format": 1, "traces": [], **asdict(found)}) if as_json else text)
        sys.exit(found.status != "satisfiable")

    import_quickly("stlc.monitor.checking")
    import_quickly("stlc.traces.delimited")
    monitor = mission.monitor(params)
    results = []
    entries: list[dict[str, Any]] = []
    for source in sources:
        try:
            result = monitor.check(source, merge, **options)
        except StlcError as error:
            if len(sources) == 1:
                raise
            report(error)  # one bad file does not hide the verdicts of the others
            entries.append(
                {"path": str(source), "verdict": None, "robustness": None, "tasks": {}, "error": str(error)}
            )
            continue
        _write_files(result, signal, plot)
        for note in result.notes:
            click.echo(printable(f"warning: {result.path}: {note}"), err=True)
        results.append(result.without_samples())
        if as_json:
            entries.append(result.as_json())
    unreadable = len(sources) - len(results)
    if as_json:
        click.echo(to_json({"format": 1, "traces": entries}))
    else:
        _show(results, unreadable)
    if unreadable:
        sys.exit(2)
    sys.exit(0 if all(result.verdict == "satisfied" for result in results) else 1)


def _check_outputs(outputs: list[Path], traces: int, inputs: list[Path]) -> None:
    if outputs and traces != 1:
        raise click.UsageError("--signal and --plot need one trace, or topics with --merge")
    for output in outputs:
        if output.exists() and any(each.exists() and output.samefile(each) for each in inputs):
            raise click.UsageError(f"{printable(str(output))} is an input, and would be overwritten")


def _show(results: list[Any], unreadable: int) -> None:
    from stlc.report.verdicts import COLOURS, describe

    def painted(piece: str) -> str:
        return click.style(piece, fg=COLOURS[piece], bold=True) if piece in COLOURS else printable(piece)

    click.echo("\n".join("".join(map(painted, line)) for line in describe(results, unreadable)))


def _write_files(result: Any, signal: Path | None, plot: Path | None) -> None:
    files = {}
    if signal:
        files[signal] = _signal_file(result)
    if plot:
        files[plot] = _plot_file(result, plot)
    write_whole(files)


def _signal_file(result: Any) -> bytes:
    import polars as pl

    return pl.DataFrame(result.signals(), nan_to_null=True).write_csv().encode()


def _plot_file(result: Any, path: Path) -> bytes:
    from stlc.report.verdicts import plot

    return to_picture(plot(result), path.suffix[1:].lower(), dpi=120)
