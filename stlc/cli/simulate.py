"""`stlc simulate`."""

import sys
from pathlib import Path
from typing import Any

import click
import numpy as np

from stlc._util.files import to_json, write_whole
from stlc._util.inputs import input_files, spare_inputs
from stlc.api import load
from stlc.cli import common
from stlc.frontend.render import printable
from stlc.report.table import aligned


@click.command()
@common.mission
@click.argument("folder", metavar="DIR", type=common.PATH)
@common.count("--runs", default=1000, help="How many (default 1000).")
@common.ranges_of(
    metavar="NAME=LOW:HIGH", help='Draw a start or a param, such as "p=[0,0]:[5,4]" or m=0.7:1.3.'
)
@common.params
@common.seed
@click.option("--data", type=common.FILE_NAME, help="Signals, in place of the solution's own.")
@common.threads
@click.option("--worst", type=common.FILE, help="Write the worst run to this CSV file.")
@common.rate(
    "--require", help="Exit with 1 if a smaller share of the runs succeeds. By default, only if none does."
)
@common.as_json
def command(
    path: Path, folder: Path, worst: Path | None, require: float | None, as_json: bool, **options: Any
) -> None:
    """Run the solution saved in DIR on the mission's plant, with noise."""
    from stlc.solution import FILES, load_solution, spare_plans, to_csv

    mission = load(path)
    if worst:
        solution_files = [folder / name for name in FILES]
        spare_inputs([worst], input_files(mission.files, options["data"], folder, solution_files))
        spare_plans([worst])
    simulation = mission.simulate(load_solution(folder), **options)
    if worst:
        write_whole({worst: to_csv(simulation.worst)})
    if not (any(mission.problem.noise) or options["ranges"] or simulation.params):
        click.echo("note: with no `noise` and no `--range`, every run is the same", err=True)
    click.echo(to_json(simulation.result) if as_json else _summary(mission.problem.title, simulation.result))
    enough = simulation.success_rate > 0 if require is None else simulation.success_rate >= require
    sys.exit(0 if enough else 1)


def _summary(title: str | None, result: dict[str, Any]) -> str:
    runs, rate = result["runs"], result["success_rate"]
    low, high = result["interval"]
    headline = click.style(f"{round(rate * runs):,} of {runs:,} runs succeed", bold=True)
    lines = [f"{printable(title)}: {headline}" if title else headline]
    lines += [f"  success rate {rate:.2%}, 95% interval {low:.2%} to {high:.2%}", "", *_table(result)]
    if result["median_cost"] is not None:
        lines += ["", f"  median cost {result['median_cost']:.6g}"]
    for name, value in result["worst"]["params"].items():
        lines.append(
            f"  in the worst run, {name} = {np.array2string(np.array(value), precision=5, separator=', ')}"
        )
    return "\n".join(lines)


def _table(result: dict[str, Any]) -> list[str]:
    failures, worst = result["failures"], result["worst"]
    rows = [["task", "failures", "median robustness", "in the worst run"]]
    for name, median in result["median_robustness"].items():
        rows.append([printable(name), f"{failures[name]:,}", f"{median:.4g}", f"{worst['tasks'][name]:.4g}"])
    rows.append(["limits", f"{failures['limits']:,}", "", "kept" if worst["within_limits"] else "broken"])
    return aligned(rows)
