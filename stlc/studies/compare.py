"""One mission solved by several methods, and each result tried on the same noise."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from stlc._util.files import to_json, write_whole
from stlc._util.inputs import InputFiles, spare_inputs
from stlc.codegen.clock import compile_clock
from stlc.control.closed_loop import drive, trial
from stlc.control.monte_carlo import Simulator, check_runs
from stlc.control.simulation import tally
from stlc.controller.loop import Controller
from stlc.errors import MissionError, StlcError
from stlc.planning.instance import Instance
from stlc.planning.run import Clock, NotApplicable, Options, Run, Warm
from stlc.solution import ATTEMPT, Solution, holds_confirmed_plan, output_files, spare_plans
from stlc.solvers import METHODS

FIGURES = (
    "status",
    "robustness",
    "cost",
    "seconds",
    "compile_seconds",
    "first_satisfying",
    "step_seconds",
    "success_rate",
    "interval",
    "runs",
)
SUMMARY_FILES = ("result.json", "report.html")
CONTROLLER = "controller"  # `mission.controller()`, which is no method of `solve`
TIMED_CALLS = 500  # of a policy


@dataclass(eq=False)
class Comparison:
    """`methods` has the figures of each method, and `skipped` says why others do not apply."""

    methods: dict[str, dict[str, Any]] = field(default_factory=dict)
    solutions: dict[str, Solution] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    interrupted: bool = False
    input_files: InputFiles = ()  # which `save` never replaces

    def __repr__(self) -> str:
        return f"<Comparison of {', '.join(self.methods)}>"

    @property
    def result(self) -> dict[str, Any]:
        """What `stlc compare --json` prints."""
        found = {"methods": self.methods, "skipped": self.skipped, "interrupted": self.interrupted}
        return {"format": 1, **found}

    @property
    def any_satisfied(self) -> bool:
        return any(row["status"] == "satisfied" for row in self.methods.values())

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write each solution to a subfolder named after its method, then `result.json` and `report.html`.

        Those two go to `folder/attempt` where no method succeeded, and `folder` has confirmed plans.
        """
        from stlc.report.page import comparison_page

        folder = Path(folder)
        check_folder(folder, self.input_files)
        for name, solution in self.solutions.items():
            solution.save(folder / name)
        if not self.any_satisfied and any(holds_confirmed_plan(folder / name) for name in METHODS):
            folder /= ATTEMPT
        write_whole({folder / "result.json": to_json(self.result) + "\n"})
        if self.solutions:
            write_whole({folder / "report.html": comparison_page(self.solutions, self.methods)})


def check_folder(folder: Path, inputs: InputFiles) -> None:
    """Refuse a folder in which saving a comparison could replace an input, or the files of a `solve`."""
    summaries = [place / name for place in (folder, folder / ATTEMPT) for name in SUMMARY_FILES]
    solutions = [path for method in METHODS for path in output_files(folder / method)]
    spare_inputs([*summaries, *solutions], inputs)
    spare_plans(summaries)


def compare(
    instance: Instance,
    solve: Callable[..., Solution],
    methods: Sequence[str] | None,
    runs: int,
    *,
    seed: int,
    time_limit: float | None,
    threads: int,
) -> Comparison:
    """`solve(method=...)` solves the instance. A method that fails loses no other, and nor does Ctrl-C."""
    check_runs(runs, seed, threads)
    known = [*METHODS, CONTROLLER]
    names = list(dict.fromkeys(known if methods is None else methods))
    if not names or not set(names) <= set(known):
        wrong = "".join(f"there is no method `{name}`; " for name in names if name not in known)
        raise StlcError(f"{wrong}choose one or more of {', '.join(known)}")
    comparison, simulator = Comparison(), Simulator(instance)
    for name in names:
        row: dict[str, Any] = dict.fromkeys(FIGURES) | {"status": "error", "notes": []}
        comparison.methods[name] = row
        try:
            if name == CONTROLLER:
                row |= _receding(instance, runs, seed, time_limit)
                continue
            solution = comparison.solutions[name] = solve(method=name)
            row |= _figures(solution)
            if solution.result["interrupted"]:
                raise KeyboardInterrupt
            if name == "mpc" and instance.is_random:
                warm = Warm(solution.states, solution.inputs)
                run = Run(instance, Options(seed, time_limit=time_limit, warm=warm))
                row |= _closed_loops(run, runs, row["notes"])
                continue
            simulation = simulator.run(solution.policy, runs, seed=seed, threads=threads)
            row |= tally(simulation.succeeded)
            if name != "mpc":
                row["step_seconds"] = _call_seconds(solution)
        except KeyboardInterrupt:
            comparison.interrupted = True
            row["notes"].append("interrupted")
            if name not in comparison.solutions:
                row["status"] = "not_found"
            break
        except NotApplicable as error:
            row |= {"status": "not_applicable", "notes": [str(error)]}
            if methods is None:
                comparison.skipped[name] = comparison.methods.pop(name)["notes"][0]
        except MissionError:
            raise  # it would stop every method
        except Exception as error:
            row["notes"].append(str(error) if isinstance(error, StlcError) else f"failed with {error!r}")
    return comparison


def _call_seconds(solution: Solution) -> float:
    """The median time of one call of the policy, along its own plan."""
    policy = solution.policy.copy()
    times = solution.trajectory["t"].tolist()
    durations = []
    for call in range(TIMED_CALLS):
        sample = call % (len(times) - 1)
        state = solution.states[sample]
        began = time.perf_counter()
        policy(times[sample], state)
        durations.append(time.perf_counter() - began)
    return float(np.median(durations))


def _figures(solution: Solution) -> dict[str, Any]:
    result = solution.result
    seconds = result["seconds"]
    return {
        **{key: result.get(key) for key in ("status", "robustness", "cost", "step_seconds")},
        "seconds": seconds["solve"],
        "compile_seconds": seconds["compile"],
        "first_satisfying": seconds["first_satisfying"],
        "notes": result["reasons"] + result["notes"],
    }


def _closed_loops(run: Run, runs: int, notes: list[str]) -> dict[str, Any]:
    """MPC is its own feedback, so it has to solve again at every sample of every noisy run."""
    from stlc.solvers.baselines.mpc import trials

    outcomes, step_seconds = trials(run, runs)
    if run.results.interrupted:
        raise KeyboardInterrupt
    return {"step_seconds": step_seconds} | _tallied(outcomes, runs, notes)


def _receding(instance: Instance, runs: int, seed: int, time_limit: float | None) -> dict[str, Any]:
    """The controller over the mission's one horizon, with no deadline: without noise, and in each run."""
    problem, calls, outcomes = instance.problem, list[float](), list[bool]()

    def control(k: int, trace: np.ndarray) -> np.ndarray:
        if k == 0:
            controller.reset()
        elif clock.seconds > limit:
            raise TimeoutError
        began = time.perf_counter()
        inputs = controller.step(trace[: len(problem.x), k], data=instance.forecast)
        calls.extend([time.perf_counter() - began] * (k > 0))
        return inputs

    with compile_clock(None) as compiling:
        clock, limit = Clock(compiling), time_limit or math.inf
        controller = Controller(
            instance.model,
            problem,
            lambda _: problem,
            None,
            Options(seed, time_limit=time_limit and time_limit / 2),
        )
        try:
            plan = Run(instance).confirm(drive(instance, control)[instance.model.input_columns].T)
        except TimeoutError:
            return {"status": "not_found", "notes": ["the time limit ended its first closed loop"]}
        row: dict[str, Any] = {
            "status": plan.status,
            "robustness": plan.robustness,
            "cost": plan.cost,
            "notes": [],
        }
        row |= {"seconds": clock.seconds, "compile_seconds": compiling.seconds}
        limit += clock.seconds
        with suppress(TimeoutError):
            while len(outcomes) < runs:
                outcomes.append(
                    trial(instance, control, seed, len(outcomes)).holds if instance.is_random else plan.holds
                )
    row |= _tallied(outcomes, runs, row["notes"])
    if plan.confirmed and outcomes and row["success_rate"] < problem.settings.success:
        row["status"] = "unreliable"
    return row | {"step_seconds": float(np.mean(calls)) if calls else None}


def _tallied(outcomes: list[bool], runs: int, notes: list[str]) -> dict[str, Any]:
    if len(outcomes) < runs:
        notes.append(f"the time limit allowed {len(outcomes)} of the {runs:,} noisy runs")
    return tally(outcomes) if outcomes else {"runs": 0}
