"""What a falsification found, and its files."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from stlc._util.files import locked, to_json, write_whole
from stlc._util.inputs import InputFiles, spare_inputs
from stlc.ir.problem import Problem
from stlc.monitor.results import CheckResult
from stlc.solution import ATTEMPT, FORMAT, identity, spare_plans, to_csv

FILES = ("trajectory.csv", "report.html", "result.json")


@dataclass(frozen=True, eq=False)
class Falsification:
    """A run that violates a task, or else the one that came nearest. `not_found` proves nothing."""

    status: str  # "falsified" or "not_found"
    simulations: int
    inputs: dict[str, np.ndarray]  # by name, with N + 1 samples first
    params: dict[str, Any]  # the uncertain ones
    trace: dict[str, np.ndarray]
    check: CheckResult  # what `check` says of the trace, with those params
    problem: Problem = field(repr=False)
    interrupted: bool = False
    input_files: InputFiles = field(default=(), repr=False)

    def __repr__(self) -> str:
        return f"<Falsification {self.status} after {self.simulations:,} simulations>"

    @property
    def robustness(self) -> float:
        return self.check.robustness

    @property
    def result(self) -> dict[str, Any]:
        """What `stlc falsify --json` prints."""
        checked = self.check.as_json()
        return {
            "format": FORMAT,
            "status": self.status,
            "simulations": self.simulations,
            "robustness": self.robustness,
            "violated": [name for name, task in self.check.tasks.items() if task.verdict == "violated"],
            "tasks": checked["tasks"],
            "limits": checked["limits"],
            "interrupted": self.interrupted,
            **identity(self.problem),
        }

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write the files, and return their folder: `folder/attempt` where a miss would replace a find."""
        from stlc.report.check_page import check_page, drawings

        target, problem = Path(folder), self.problem
        with locked(target):
            if self.status != "falsified" and _holds_counterexample(target):
                target /= ATTEMPT
            check_outputs(target, self.input_files)
            trajectory, report, result = (target / name for name in FILES)
            page = check_page(
                problem.title or "stlc falsify", problem.source.text, [(self.check, drawings(self.check))]
            )
            write_whole({trajectory: to_csv(self.trace), report: page, result: to_json(self.result) + "\n"})
        return target


def check_outputs(folder: Path, inputs: InputFiles) -> None:
    """Refuse a folder where the files would replace an input or a confirmed plan."""
    files = [folder / name for name in FILES]
    spare_inputs(files, inputs)
    spare_plans(files)


def _holds_counterexample(folder: Path) -> bool:
    with suppress(OSError, ValueError, AttributeError):
        return json.loads((folder / "result.json").read_text("utf-8")).get("status") == "falsified"
    return False
