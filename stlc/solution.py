"""A solution as users see it: the result, the trajectory, the policy, and the files they are kept in."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from stlc._util.files import (
    clear_drafts,
    locked,
    save_figure,
    stored_arrays,
    to_json,
    to_npz,
    under_prefix,
    write_whole,
)
from stlc._util.inputs import InputFiles, spare_inputs
from stlc._util.interrupts import uninterrupted
from stlc.control.graph import NEWER_LEAVES
from stlc.control.policy import Policy
from stlc.errors import Source, StlcError
from stlc.ir.forecast import Forecast
from stlc.ir.problem import Problem, Variable, labels, named

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from stlc.planning.run import Run

FORMAT = 1
NEWEST_ARCHIVE = 2  # the format of a `policy.npz` that a reader of format 1 could not evaluate
FILES = ("trajectory.csv", "policy.npz", "result.json", "report.html")
ATTEMPT = "attempt"  # the subfolder for what must not replace a confirmed plan


@dataclass(eq=False)
class Solution:
    """`result` is what `stlc solve --json` prints. Check `status` before using the plan."""

    result: dict[str, Any]
    source: Source
    trajectory: dict[str, np.ndarray]  # `t`, and each state, input and signal with its samples first
    states: np.ndarray  # (N + 1, states), flat
    inputs: np.ndarray
    curve: np.ndarray  # a row of rollouts, seconds, cost and robustness for each point
    funnels: dict[str, np.ndarray]  # each predicate's lower and upper bound, where the method has them
    _make_policy: Callable[[], Policy] = field(repr=False)
    episodes: dict[str, np.ndarray] = field(default_factory=dict, kw_only=True)  # real `states` and `inputs`
    _forecast: Forecast | None = field(default=None, kw_only=True)  # with its changes between samples
    _reward: dict[str, np.ndarray] = field(default_factory=dict, kw_only=True)  # an apprentice's, as stored
    _input_files: InputFiles = field(default=(), kw_only=True)  # which `save` and `plot` never replace

    @classmethod
    def of(cls, run: Run) -> Solution:
        from stlc.control.tracking import policy_for

        problem, results, plan = run.problem, run.results, run.results.best
        assert plan is not None
        result = {
            "format": FORMAT,
            "status": run.status,
            "robustness": plan.robustness,
            "margin": problem.margin,
            "cost": plan.cost,
            "tasks": plan.tasks,
            "margins": plan.margins,
            "unmet": plan.unmet,
            "reasons": _reasons(run),
            "checked": "continuous" if run.instance.between_samples else "samples",
            "unbounded": _unbounded(run),
            "interrupted": results.interrupted,
            "notes": results.notes,
            "method": problem.settings.method,
            "seed": run.options.seed,
            "rollouts": results.rollouts,
            **results.statistics,
            **identity(problem),
        }
        trajectory = problem.trajectory(plan.states, plan.inputs, run.instance.signals)
        solving, compiling = run.clock.seconds, run.clock.compiling.seconds
        seconds = {"compile": compiling, "solve": solving, "first_satisfying": results.first_satisfying}
        result |= {"seconds": seconds | {"total": solving + compiling}, "files": {}}
        parts = trajectory, plan.states, plan.inputs, np.array(results.curve, float), results.funnels
        make_policy = partial(policy_for, run.instance, plan, results.law)
        return cls(result, problem.source, *parts, make_policy, _forecast=run.instance.forecast)

    def __repr__(self) -> str:
        return f"<Solution {self.status}, cost {self.cost}, robustness {self.robustness}>"

    def __getstate__(self) -> dict[str, Any]:
        """The policy is made now, since what makes it holds machine code. The problem is read again."""
        state = vars(self) | {"policy": self.policy}
        return {name: value for name, value in state.items() if name not in ("_make_policy", "problem")}

    @property
    def status(self) -> str:
        """`satisfied`, `unreliable`, `unbounded`, `below_margin`, `not_found` or `infeasible`."""
        return self.result["status"]

    @property
    def cost(self) -> float | None:
        return self.result["cost"]

    @property
    def robustness(self) -> float:
        return float(self.result["robustness"])

    @property
    def tasks(self) -> dict[str, float]:
        """Each task's robustness."""
        return {name: float(value) for name, value in self.result["tasks"].items()}

    @property
    def unmet(self) -> list[str]:
        return self.result["unmet"]

    @cached_property
    def policy(self) -> Policy:
        """`policy(t, x)` is the input to apply, within the input limits."""
        return self._make_policy()

    @cached_property
    def problem(self) -> Problem:
        from stlc.frontend import compile_problem

        return compile_problem(self.source, self.result["params"])

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write the solution's files, and return their folder.

        That is `folder/attempt` where this run failed or was interrupted, and `folder` has a confirmed plan.
        """
        with ExitStack() as stack:
            with uninterrupted():
                _ = self.policy  # it may take a compilation, which other writers need not wait for
                target = Path(folder)
                stack.enter_context(locked(target))
                if self.result["interrupted"] and holds_confirmed_plan(target):
                    target /= ATTEMPT
                while _failed(self.result) and holds_confirmed_plan(target):
                    target /= ATTEMPT
                self._store(target)
            try:
                write_whole({target / "report.html": self._page()})
            except Exception as error:
                warnings.warn(f"the plan is saved, but its report was not drawn: {error!r}", stacklevel=2)
        return target

    def _store(self, folder: Path) -> None:
        """The plan is stored before any drawing starts, and takes an older plan's report with it."""
        spare_inputs([folder / name for name in FILES], self._input_files)
        self.result["files"] = {Path(name).stem: str(folder / name) for name in FILES}
        self.result["versions"] = _versions()
        contents: dict[str, str | bytes] = {
            "report.html": "<!doctype html><title>stlc</title><p>This plan's report was not drawn.</p>\n",
            "policy.npz": self._archive(),
            "trajectory.csv": to_csv(self.trajectory),
            "result.json": to_json(self.result) + "\n",
        }
        clear_drafts(folder, FILES)
        write_whole({folder / name: content for name, content in contents.items()})

    def plot(self, path: str | os.PathLike[str] | None = None) -> Figure:
        """The report's charts as a figure: saved to `path`, or else left to a notebook or `pyplot.show()`."""
        from stlc.report.figure import overview

        if "observation" in self.result:
            raise StlcError("a policy learned in an environment has no plan to plot: see its report.html")
        figure = overview(self, in_pyplot=path is None)
        if path is not None:
            save_figure(figure, path, self._input_files)
        return figure

    def export_c(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write the policy as `policy.h` and `policy.c`, and return their paths."""
        from stlc.control.export import to_c

        problem = self.problem
        remarks = [f"Mission: {problem.title or 'untitled'}", f"SHA-256: {self.source.sha256}"]
        remarks += [f"Status: {self.status}"]
        if "observation" not in self.result:  # an environment lays out its own observations and actions
            for array, declared in (("x", problem.states), ("u", problem.inputs)):
                remarks += [f"{array}[{place}] is {label}" for place, label in enumerate(labels(declared))]
        files = {Path(folder) / name: text for name, text in to_c(self.policy, remarks).items()}
        spare_inputs(list(files), self._input_files)
        write_whole(files)
        return list(files)

    def _page(self) -> str:
        from stlc.report.page import solution_page

        return solution_page(self)

    def _archive(self) -> bytes:
        arrays: dict[str, Any] = {"result": to_json(self.result), "mission": self.source.text, **self._reward}
        arrays |= {"states": self.states, "inputs": self.inputs, "curve": self.curve, **self.policy.arrays()}
        arrays |= {f"trajectory.{name}": values for name, values in self.trajectory.items()}
        arrays |= {f"funnel.{name}": values for name, values in self.funnels.items()}
        arrays |= {f"episodes.{name}": values for name, values in self.episodes.items()}
        arrays["file_names"] = np.array([name for name, _ in self.source.files], str)
        for index, (_, content) in enumerate(self.source.files):
            arrays[f"file.{index}"] = np.frombuffer(content, np.uint8)
        if self._forecast:
            arrays |= self._forecast.arrays()
        return to_npz(arrays, NEWEST_ARCHIVE if np.isin(NEWER_LEAVES, arrays["operators"]).any() else FORMAT)


def identity(problem: Problem) -> dict[str, Any]:
    """The part of a result that says which mission it is of."""
    values = named(problem.params, np.array([problem.param_values]))
    mission = {"title": problem.title, "sha256": problem.source.sha256}
    return {"mission": mission, "params": {name: value[0].tolist() for name, value in values.items()}}


def load_solution(folder: str | os.PathLike[str]) -> Solution:
    """Open what `Solution.save` or `--out` wrote. `policy.npz` alone holds all of it."""
    with opened(folder) as (arrays, path):
        result = json.loads(str(arrays["result"]))
        steps = np.inf if "observation" in result else len(arrays["states"]) - 1
        policy = Policy.from_arrays(arrays, horizon=steps * float(arrays["dt"]))
        names = enumerate(arrays.get("file_names", ()))
        files = tuple((str(name), arrays[f"file.{index}"].tobytes()) for index, name in names)
        states, inputs = arrays["states"], arrays["inputs"]
        fits = (states.shape[1], inputs.shape[1]) == (policy.states, policy.inputs)
        if not {"status", "mission", "params"} <= set(result) or not (fits or "observation" in result):
            raise ValueError("the parts are not of one solution")
        return Solution(
            result=result,
            source=Source(str(arrays["mission"]), str(path), files),
            trajectory=under_prefix("trajectory.", arrays),
            states=states,
            inputs=inputs,
            curve=arrays["curve"],
            funnels=under_prefix("funnel.", arrays),
            _make_policy=lambda: policy,
            episodes=under_prefix("episodes.", arrays),
            _forecast=Forecast.from_arrays(arrays),
            _reward={key: value for key, value in arrays.items() if key.startswith("reward.")},
        )


def output_files(folder: Path) -> list[Path]:
    """What `Solution.save` may write, for a command to check before it starts its work."""
    return [place / name for place in (folder, folder / ATTEMPT) for name in FILES]


def holds_confirmed_plan(folder: Path) -> bool:
    """Of any mission. A plan that cannot be read, as from a newer stlc, may be one and so counts as one."""
    if not (folder / "policy.npz").is_file():
        return False
    try:
        with opened(folder) as (arrays, _):
            result = json.loads(str(arrays["result"]))
            return result["status"] == "satisfied" or _reaches_target(result)
    except StlcError:
        return True


def spare_plans(outputs: Iterable[Path]) -> None:
    """Refuse an output, such as a simulated run, that would replace a file of a confirmed plan."""
    for output in outputs:
        target = Path(os.path.realpath(output))
        if target.name in FILES and holds_confirmed_plan(target.parent):
            raise StlcError(f"{output} belongs to a confirmed plan: choose another place to write")


def _failed(result: dict[str, Any]) -> bool:
    return result["status"] != "satisfied" or ("target" in result and not _reaches_target(result))


def _reaches_target(result: dict[str, Any]) -> bool:
    """An apprentice's policy is judged by its success rate, as well as by the status of one run."""
    return "target" in result and result["success_rate"] >= result["target"]


@contextmanager
def opened(folder: str | os.PathLike[str]) -> Iterator[tuple[dict[str, np.ndarray], Path]]:
    """The arrays of a `policy.npz`, and its path. A failure to make sense of them becomes a message."""
    path = Path(folder) / "policy.npz" if Path(folder).is_dir() else Path(folder)
    with stored_arrays(path, "solution", NEWEST_ARCHIVE) as arrays:
        yield arrays, path


def to_csv(trajectory: dict[str, np.ndarray]) -> str | bytes:
    """A trace at full precision, as `stlc check` reads it."""
    header = labels(Variable(name, rows.shape[1:], 0) for name, rows in trajectory.items())
    rows = np.hstack([values.reshape(len(values), -1).astype(object) for values in trajectory.values()])
    return "\n".join([",".join(header), *(",".join(map(_cell, row)) for row in rows), ""])


def _cell(value: float | str) -> str:
    """A space, which readers strip, keeps a spreadsheet from taking a text for a formula."""
    if not isinstance(value, str):
        return repr(value)
    if value.startswith(("=", "+", "-", "@")):
        value = f" {value}"
    return '"{}"'.format(value.replace('"', '""'))


def _reasons(run: Run) -> list[str]:
    results, plan = run.results, run.results.best
    assert plan is not None
    if plan.confirmed:
        return [*results.reasons, results.unreliable] if results.unreliable else results.reasons
    reasons = [results.proof, *results.reasons] if results.proof else [*results.reasons]
    with run.interruptible():
        from stlc.planning.diagnosis import shortfalls

        if not results.interrupted:  # explaining takes kernels of its own, which would have to be waited for
            reasons += shortfalls(run.instance, plan)
    if results.interrupted:
        reasons.append("it was interrupted before a plan was confirmed")
    return reasons


def _unbounded(run: Run) -> list[str]:
    """The comparisons that were only sampled between the samples."""
    plan = run.results.best
    if not (plan and plan.unbounded):
        return []
    from stlc.planning.diagnosis import text_of

    return list(dict.fromkeys(text_of(run.instance, clause) for clause in plan.unbounded))


def _versions() -> dict[str, str]:
    from importlib.metadata import version

    return {package: version(package) for package in ("stlc", "numpy", "numba", "llvmlite", "casadi")}
