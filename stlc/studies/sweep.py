"""Solving a mission over seeds and a grid of param values, with each finished run kept for resuming."""

from __future__ import annotations

import hashlib
import itertools
import json
import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from importlib.metadata import version
from operator import index
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stlc._util.files import save_figure, to_json, to_npz, under_prefix, write_whole
from stlc._util.inputs import InputFiles, spare_inputs
from stlc.errors import StlcError
from stlc.frontend import Template
from stlc.frontend.analysis import constant
from stlc.ir.forecast import Forecast
from stlc.ir.problem import Problem, Variable
from stlc.report.sweep import count_satisfied, describe, plot
from stlc.solution import ATTEMPT, identity, opened, to_csv
from stlc.solvers import with_method
from stlc.studies.workers import RunRecord, SweepJob, locally, on_cluster, reconfirm

if TYPE_CHECKING:
    import polars
    from matplotlib.figure import Figure

FORMAT = 1
MOST_RUNS = 100_000
FILES = {"result": "sweep.json", "table": "runs.csv", "plot": "sweep.png"}
Forecasts = Callable[[Problem], Forecast | None]


class RunNames(NamedTuple):
    """Under which a run is stored."""

    current: str
    earlier: str  # by 0.1.1


@dataclass(eq=False)
class Sweep:
    """`result` is what `stlc sweep --json` prints. Runs are in the grid's order, then by seed."""

    result: dict[str, Any]
    curves: list[np.ndarray]  # each run's `Solution.curve`
    trajectories: list[dict[str, np.ndarray]]  # each run's `Solution.trajectory`; empty after an error
    input_files: InputFiles = ()  # which `save` and `plot` never replace

    def __repr__(self) -> str:
        return f"<Sweep, {count_satisfied(self.runs)} of {self.result['planned']} runs satisfied>"

    @property
    def runs(self) -> list[dict[str, Any]]:
        """Each is a solve's result. One that raised an error has the status `error`, and says why."""
        return self.result["runs"]

    @property
    def rows(self) -> list[dict[str, Any]]:
        """A flat row for each run, as any data frame takes them."""
        tasks = dict.fromkeys(name for run in self.runs for name in run["tasks"])
        return [_row(run, self.result["over"], tasks) for run in self.runs]

    def frame(self) -> polars.DataFrame:
        import polars

        return polars.DataFrame(self.rows, infer_schema_length=None)

    def plot(self, path: str | os.PathLike[str] | None = None) -> Figure:
        """Medians and percentile bands of cost and robustness, by param and as the runs went on."""
        figure = plot(self.result, self.curves)
        if path is not None:
            save_figure(figure, path, self.input_files)
        return figure

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write `sweep.json`, `runs.csv` and `sweep.png`.

        They go to `folder/attempt` where no run is satisfied, and `folder` has a sweep with one that is.
        """
        folder = Path(folder)
        if not count_satisfied(self.runs) and _lists_confirmed_plans(folder):
            folder /= ATTEMPT
        files = {kind: folder / name for kind, name in FILES.items()}
        spare_inputs(files.values(), self.input_files)
        self.result["files"] = {kind: str(path) for kind, path in files.items()}
        write_whole({files["result"]: to_json(self.result) + "\n", files["table"]: self.frame().write_csv()})
        self.plot(files["plot"])


def sweep(
    template: Template,
    over: Mapping[str, Any],
    forecasts: Forecasts,
    inputs: InputFiles,
    *,
    workers: int,
    seeds: int | Iterable[int] = 1,
    params: Mapping[str, Any] | None = None,
    method: str | None = None,
    time_limit: float | None = None,
    first: bool = False,
    cluster: Any = None,
    out: str | os.PathLike[str] | None = None,
    progress: Callable[[str], None] | None = None,
) -> Sweep:
    """Ctrl-C or a lost scheduler ends it early, with the runs that have finished."""
    if workers < 1 or (time_limit is not None and not time_limit > 0):
        raise StlcError("`workers` and `time_limit` must be above zero")
    axes = {name: _values(name, values) for name, values in over.items()}
    seeds = _seeds(seeds, math.prod(map(len, axes.values())))
    names: dict[SweepJob, RunNames] = {}
    for problem, values in _grid(template, axes, params or {}):
        chosen = with_method(problem, method).settings.method
        job = SweepJob(problem.source, values, chosen, 0, time_limit, first, forecasts(problem))
        digests = _digests(problem, job)
        names |= {
            replace(job, seed=seed): RunNames(*(f"{each}-{seed}" for each in digests)) for seed in seeds
        }

    tell = progress or (lambda _: None)
    done: dict[SweepJob, RunRecord] = {}
    if out is not None:
        summaries = [Path(out, place, name) for place in ("", ATTEMPT) for name in FILES.values()]
        spare_inputs(summaries, inputs)
        folder = Path(out, "runs")
        folder.mkdir(parents=True, exist_ok=True)
        done = {job: kept for job in names if (kept := _resume(job, folder, names[job]))}
    resumed = len(done)
    if resumed:
        tell(f"resuming: {resumed} of {len(names)} runs are done")

    error = None
    if jobs := [job for job in names if job not in done]:
        running = locally(jobs, workers) if cluster is None else on_cluster(jobs, cluster, tell)
        try:
            for job, record in running:
                if out is not None and record.trajectory:
                    record = _keep(folder / names[job].current, record)
                done[job] = record
                tell(f"[{len(done)}/{len(names)}] {describe(record.result, axes)}")
        except KeyboardInterrupt:
            pass
        except StlcError as stopped:
            if len(done) == resumed:
                raise
            error = str(stopped)
        finally:
            running.close()

    records = [done[job] for job in names if job in done]
    result = {
        "format": FORMAT,
        "mission": identity(problem)["mission"],
        "over": axes,
        "seeds": seeds,
        "planned": len(names),
        "resumed": resumed,
        "interrupted": len(done) < len(names),
        "error": error,
        "files": {},
        "runs": [record.result for record in records],
    }
    curves = [record.curve for record in records]
    trajectories = [record.trajectory for record in records]
    swept = Sweep(result, curves, trajectories, inputs)
    if out is not None and records:
        swept.save(out)
    return swept


def _lists_confirmed_plans(folder: Path) -> bool:
    try:
        return count_satisfied(json.loads((folder / FILES["result"]).read_bytes())["runs"]) > 0
    except OSError, ValueError, LookupError, TypeError:
        return False


def _values(name: str, given: Any) -> list[Any]:
    """A param's values, each once. A text lists them as `--over` does."""
    values = constant(f"[{given}]" if isinstance(given, str) else given, f"the sweep over `{name}`")
    if not values.ndim or not values.size:
        raise StlcError(f"the sweep over `{name}` needs a list of values")
    return list({repr(value): value for value in values.tolist()}.values())


def _seeds(given: int | Iterable[int], points: int) -> list[int]:
    try:
        listed = given if isinstance(given, Iterable) else range(given)
        seeds = list(dict.fromkeys(map(index, itertools.islice(listed, MOST_RUNS + 1))))
    except TypeError:
        seeds = []
    if not seeds or min(seeds) < 0:
        raise StlcError("`seeds` must be a count above zero, or a list of seeds that are not negative")
    if len(seeds) * points > MOST_RUNS:
        raise StlcError(f"a sweep takes at most {MOST_RUNS:,} runs: use fewer seeds or values")
    return seeds


def _grid(
    template: Template, axes: dict[str, list[Any]], fixed: Mapping[str, Any]
) -> Iterable[tuple[Problem, dict[str, Any]]]:
    """Each combination's problem and params. A wrong value is refused here, before any run."""
    if both := axes.keys() & fixed.keys():
        raise StlcError(f"the param `{min(both)}` is both swept and set")
    for point in itertools.product(*axes.values()):
        given = {**fixed, **dict(zip(axes, point))}
        problem = template.with_params(given)
        yield problem, {name: value for name, value in identity(problem)["params"].items() if name in given}


def _digests(problem: Problem, job: SweepJob) -> RunNames:
    """Of all that decides a plan but its seed. A stored run is used again only under the same name."""

    def digest(release: str, **data: Any) -> str:
        options = {"time_limit": job.time_limit, "first": job.first, **data}
        facts = [FORMAT, release, identity(problem), job.method, options]
        return hashlib.sha256(to_json(facts).encode()).hexdigest()[:16]

    forecast = job.forecast
    return RunNames(
        current=digest(version("stlc"), forecast=forecast and vars(forecast)),
        earlier=digest("0.1.1", signals=forecast and forecast.at(problem.times)),
    )


def _resume(job: SweepJob, folder: Path, names: RunNames) -> RunRecord | None:
    """The stored run, if any. 0.1.1 judged plans on a grid, so each of its runs is confirmed again."""
    if stored := _recall(folder / names.current):
        return stored
    earlier = _recall(folder / names.earlier)
    standing = earlier and reconfirm(job, earlier)
    return standing and _keep(folder / names.current, standing)


def _keep(stem: Path, record: RunRecord) -> RunRecord:
    """Store a run and return it, unless another sweep in this folder has confirmed a plan for it since."""
    stored = _recall(stem)
    if stored and stored.result["status"] == "satisfied":
        return stored
    table = stem.with_suffix(".csv")
    record.result["files"] = {"trajectory": str(table)}
    arrays: dict[str, Any] = {"result": to_json(record.result), "curve": record.curve}
    arrays |= {f"trajectory.{name}": values for name, values in record.trajectory.items()}
    write_whole({table: to_csv(record.trajectory), stem.with_suffix(".npz"): to_npz(arrays, FORMAT)})
    return record


def _recall(stem: Path) -> RunRecord | None:
    """None for a run that is missing or damaged. A table that alone is missing is written again."""
    table = stem.with_suffix(".csv")
    try:
        with opened(stem.with_suffix(".npz")) as (arrays, _):
            result = json.loads(str(arrays["result"])) | {"files": {"trajectory": str(table)}}
            record = RunRecord(result, arrays["curve"], under_prefix("trajectory.", arrays))
    except StlcError:
        return None
    if not table.exists():
        write_whole({table: to_csv(record.trajectory)})
    return record


def _row(run: dict[str, Any], swept: Iterable[str], tasks: Iterable[str]) -> dict[str, Any]:
    def number(value: Any) -> float | None:
        return None if value is None else float(value)

    row: dict[str, Any] = {}
    for name in swept:
        value = np.array(run["params"][name], float)
        row |= zip(Variable(f"params.{name}", value.shape, 0).labels, value.ravel().tolist())
    row |= {"seed": run["seed"], "status": run["status"]}
    row |= {name: number(run[name]) for name in ("cost", "robustness")}
    row |= {f"tasks.{name}": number(run["tasks"].get(name)) for name in tasks}
    row |= {f"seconds.{name}": run["seconds"].get(name) for name in ("compile", "solve", "first_satisfying")}
    row |= {name: run.get(name) for name in ("rollouts", "error")}
    table = run["files"].get("trajectory")
    return row | {"trajectory": table and f"runs/{Path(table).name}"}
