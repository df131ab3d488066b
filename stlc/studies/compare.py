"""One mission solved by several methods, and each result tried on the same noise."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from stlc._util.files import to_json, write_whole
from stlc.control.monte_carlo import Simulator, check_runs, tally
from stlc.errors import MissionError, StlcError
from stlc.ir.problem import Problem
from stlc.planning.run import NotApplicable, Run
from stlc.solution import Solution
from stlc.solvers import METHODS

FIGURES = (
    *("status", "robustness", "cost", "seconds", "compile_seconds", "first_satisfying"),
    *("step_seconds", "success_rate", "interval", "runs"),
)


@dataclass(eq=False)
class Comparison:
    """`methods` has the figures of each method, and `skipped` says why others do not apply."""

    methods: dict[str, dict[str, Any]] = field(default_factory=dict)
    solutions: dict[str, Solution] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    interrupted: bool = False

    def __repr__(self) -> str:
        return f"<Comparison of {', '.join(self.methods)}>"

    @property
    def result(self) -> dict[str, Any]:
        """What `stlc compare --json` prints."""
        found = {"methods": self.methods, "skipped": self.skipped, "interrupted": self.interrupted}
        return {"format": 1, **found}

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write each solution to a subfolder named after its method, then `result.json` and `report.html`."""
        from stlc.report.page import comparison_page

        for name, solution in self.solutions.items():
            solution.save(Path(folder, name))
        write_whole({Path(folder, "result.json"): to_json(self.result) + "\n"})
        if self.solutions:
            write_whole({Path(folder, "report.html"): comparison_page(self.solutions, self.methods)})


def compare(
    problem: Problem,
    solve: Callable[..., Solution],
    methods: Sequence[str] | None,
    runs: int,
    *,
    seed: int,
    time_limit: float | None,
    threads: int,
    signals: np.ndarray | None,
) -> Comparison:
    """`solve(method=...)` solves the problem. A method that fails loses no other, and nor does Ctrl-C."""
    check_runs(runs, seed, threads)
    names = list(dict.fromkeys(METHODS if methods is None else methods))
    if not names or not set(names) <= METHODS.keys():
        wrong = "".join(f"there is no method `{name}`; " for name in names if name not in METHODS)
        raise StlcError(f"{wrong}choose one or more of {', '.join(METHODS)}")
    comparison, simulator = Comparison(), Simulator(problem)
    for name in names:
        row: dict[str, Any] = dict.fromkeys(FIGURES) | {"status": "error", "notes": []}
        comparison.methods[name] = row
        try:
            solution = comparison.solutions[name] = solve(method=name)
            row |= _figures(solution)
            if solution.result["interrupted"]:
                raise KeyboardInterrupt
            if name == "mpc" and any(problem.noise):
                run = Run(problem, seed, time_limit=time_limit, signals=signals, warm=solution.inputs)
                row |= _closed_loops(run, runs, row["notes"])
                continue
            simulation = simulator.run(solution.policy, runs, seed=seed, threads=threads, signals=signals)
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
    policy, times, spans = solution.policy, solution.trajectory["t"].tolist(), []
    for k in np.resize(np.arange(len(times) - 1), 500).tolist():
        state, began = solution.states[k], time.perf_counter()
        policy(times[k], state)
        spans.append(time.perf_counter() - began)
    return float(np.median(spans))


def _figures(solution: Solution) -> dict[str, Any]:
    result, seconds = solution.result, solution.result["seconds"]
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
    if run.interrupted:
        raise KeyboardInterrupt
    if len(outcomes) < runs:
        notes.append(f"the time limit allowed {len(outcomes)} of the {runs:,} noisy runs")
    return {"step_seconds": step_seconds} | (tally(outcomes) if outcomes else {"runs": 0})
