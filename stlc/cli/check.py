"""`stlc check`: traces against a spec, or the spec on its own."""

import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stlc._util.files import to_json, to_picture, write_whole
from stlc._util.inputs import input_files, spare_inputs
from stlc.cli import common, import_quickly, report
from stlc.errors import StlcError
from stlc.frontend.render import printable
from stlc.traces.folders import is_bag, is_folder, logs_in
from stlc.traces.units import UNITS

if TYPE_CHECKING:
    from stlc.api import Mission
    from stlc.monitor.checking import Monitor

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
NAMED_FILES = 3  # of those that a folder holds beside its logs


@dataclass(frozen=True)
class Outputs:
    """Where to write, for each option that was given."""

    signal: Path | None
    plot: Path | None
    junit: Path | None
    out: Path | None

    @property
    def files(self) -> list[Path]:
        in_folder = [self.out / "report.html", self.out / "result.json"] if self.out else []
        return [*filter(None, [self.signal, self.plot, self.junit]), *in_folder]


@click.command()
@common.mission
@click.argument("traces", metavar="[TRACE]...", nargs=-1, type=common.PATH)
@click.option("--task", "tasks", metavar="NAME", multiple=True, help="Check only this task. May be repeated.")
@click.option("--time", metavar="COLUMN", help="The time column (default: t, time or timestamp).")
@common.time_unit(type=click.Choice(list(UNITS)), help="Of the stamps (default: as the log says, or else s).")
@click.option("--sort", is_flag=True, help="Put the rows in the order of their stamps.")
@click.option("--merge", is_flag=True, help="The files are topics of one log.")
@click.option("--follow", is_flag=True, help="Read CSV rows as they come, and print each violation at once.")
@click.option("--signal", type=common.FILE, help="Write each task's robustness at every sample, as CSV.")
@click.option("--plot", type=common.FILE, help="Draw the signals and robustness, as PNG, SVG or PDF.")
@click.option("--junit", type=common.FILE, help="Write the verdicts as JUnit XML, for a CI server.")
@common.out(help="Write report.html and result.json in this folder.")
@common.params
@common.threads
@common.as_json
def command(
    path: Path,
    traces: tuple[Path, ...],
    tasks: tuple[str, ...],
    params: dict[str, str],
    threads: int | None,
    follow: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Give the verdict and robustness of every task on every trace.

    A trace is a CSV, Parquet, xlsx, ULog, ROS bag, MCAP or MDF file, or a folder of those.
    With --follow it is `-` for standard input, or a file that grows.
    With no trace, check the spec itself.
    """
    outputs = Outputs(*(options.pop(name) for name in ("signal", "plot", "junit", "out")))
    if outputs.plot and outputs.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise click.BadParameter("the name must end in .png, .svg or .pdf", param_hint="--plot")
    if not traces and (outputs.files or tasks):
        raise click.UsageError("--signal, --plot, --junit, --out and --task need a trace")
    if follow and (len(traces) != 1 or is_folder(traces[0])):
        raise click.UsageError("--follow needs one file, or - for standard input")
    if follow and (outputs.signal or outputs.plot or outputs.out or options["sort"] or options["merge"]):
        raise click.UsageError(
            "--follow keeps few rows, so it cannot --signal, --plot, --out, --sort or --merge"
        )
    if not follow and Path("-") in traces and not Path("-").exists():
        raise click.UsageError("give --follow to read standard input")
    mission = common.load_and_warn(path, params, ABOUT_SOLVING if traces else ())
    if not traces:
        found = mission.feasibility(params)
        text = printable(f"{path}: compiles; {found}")
        click.echo(to_json({"format": 1, "traces": [], **asdict(found)}) if as_json else text)
        sys.exit(found.status != "satisfiable")

    logs = _logs(traces, mission.files, outputs)
    sources: list[Any] = [logs] if options["merge"] else logs
    _check_outputs(outputs, len(sources), mission, logs)
    import_quickly("stlc.monitor.checking")
    import_quickly("stlc.traces.delimited")
    monitor = mission.checker(params, tasks)
    alone = len(sources) == 1 and not any(map(is_folder, traces))
    checked: list[tuple[Any, Any]]
    if follow:
        checked = [(_follow(monitor, logs[0], options, as_json), {})]
    else:
        checked = _check_all(monitor, sources, options, outputs, threads)
    _conclude(mission, checked, outputs, as_json, alone)


def _logs(traces: Sequence[Path], others: Sequence[Path], outputs: Outputs) -> list[Path]:
    """With each folder replaced by its logs. `others` are files that are no logs."""
    logs = []
    written = {file.resolve() for file in outputs.files}
    for trace in traces:
        if not is_folder(trace):
            logs.append(trace)
            continue
        found, skipped = logs_in(trace, others)
        logs += found
        if skipped := [file for file in skipped if file.resolve() not in written]:
            names = ", ".join(str(file.relative_to(trace)) for file in skipped[:NAMED_FILES])
            rest = f" and {len(skipped) - NAMED_FILES} more" if len(skipped) > NAMED_FILES else ""
            _warn(f"{trace}: not checked, since the suffix is not a log's: {names}{rest}")
    return logs


def _check_outputs(outputs: Outputs, traces: int, mission: Mission, logs: Sequence[Path]) -> None:
    if (outputs.signal or outputs.plot) and traces != 1:
        raise click.UsageError("--signal and --plot need one trace, or topics with --merge")
    if not outputs.files:
        return
    in_bags = [file for log in logs if is_bag(log) for file in log.iterdir()]
    spare_inputs(outputs.files, input_files(mission.files, logs, in_bags))
    if any(file.exists() for file in outputs.files):
        from stlc.solution import spare_plans

        spare_plans(outputs.files)
    if outputs.out:
        outputs.out.mkdir(parents=True, exist_ok=True)


def _check_all(
    monitor: Monitor, sources: Sequence[Any], options: Any, outputs: Outputs, threads: int | None
) -> list[tuple[Any, Any]]:
    from stlc._util.sharing import shared_map

    checked = []
    for result, drawn in shared_map(partial(_check_one, monitor, options, outputs), sources, threads):
        _report_faults(result)
        checked.append((result, drawn))
    return checked


def _follow(monitor: Monitor, path: Path, options: Any, as_json: bool) -> Any:
    from stlc.cli.follow import follow
    from stlc.traces.timing import TimeOptions

    result = follow(monitor.problem, path, TimeOptions(options["time"], options["time_unit"]), as_json)
    _report_faults(result)
    return result


def _report_faults(result: Any) -> None:
    if result.verdict is None:
        report(StlcError(result.error))  # one bad file does not hide the verdicts of the others
    else:
        for note in result.notes:
            _warn(f"{result.path}: {note}")


def _check_one(monitor: Monitor, options: Any, outputs: Outputs, source: Any) -> tuple[Any, Any]:
    """Its result without the samples, and its drawings for the page."""
    from stlc.monitor.results import Unreadable

    try:
        result = monitor.check(source, **options)
    except StlcError as error:
        name = " + ".join(map(str, source)) if isinstance(source, list) else str(source)
        return Unreadable(name, str(error)), {}
    files = {}
    if outputs.signal:
        files[outputs.signal] = _signal_file(result)
    if outputs.plot:
        files[outputs.plot] = _plot_file(result, outputs.plot)
    write_whole(files)
    if not outputs.out:
        return result.without_samples(), {}
    from stlc.report.check_page import drawings

    return result.without_samples(), drawings(result)


def _conclude(
    mission: Mission, checked: Sequence[tuple[Any, Any]], outputs: Outputs, as_json: bool, alone: bool
) -> None:
    """Write and print the results, and exit. Of a lone trace that cannot be read, the error says it all."""
    from stlc.report.verdicts import describe

    results = [result for result, _ in checked]
    verdicts = {result.verdict for result in results}
    document = ""
    if as_json or outputs.out:
        document = to_json({"format": 1, "traces": [result.as_json() for result in results]})
    files: dict[Path, bytes | str] = {}
    if outputs.junit:
        from stlc.report.junit import junit

        files[outputs.junit] = junit(mission.source.path, results)
    if outputs.out:
        from stlc.report.check_page import check_page

        title = mission.problem.title or Path(mission.source.path).name
        files[outputs.out / "report.html"] = check_page(title, mission.source.text, checked)
        files[outputs.out / "result.json"] = document + "\n"
    write_whole(files)
    if not (alone and None in verdicts):
        click.echo(document if as_json else "\n".join(describe(results)))
    sys.exit(2 if None in verdicts else int(verdicts != {"satisfied"}))


def _warn(message: str) -> None:
    click.echo(printable(f"warning: {message}"), err=True)


def _signal_file(result: Any) -> bytes:
    import polars as pl

    return pl.DataFrame(result.signals(), nan_to_null=True).write_csv().encode()


def _plot_file(result: Any, path: Path) -> bytes:
    from stlc.report.verdicts import plot

    return to_picture(plot(result), path.suffix[1:].lower(), dpi=120)
