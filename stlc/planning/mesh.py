"""The nodes at which a path is stored."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stlc.ir.enclosure import jumps
from stlc.ir.expr import TIME, Expr, evaluate, kinds
from stlc.ir.forecast import Forecast
from stlc.ir.integrators import is_affine
from stlc.ir.problem import Problem
from stlc.planning.model import Model

CLOSEST = 1e-9  # of a step: cuts that lie nearer than this are one


@dataclass(frozen=True, eq=False)
class Mesh:
    """Segments, each with a node at its start and one in its middle. The last node is the last sample.

    In discrete time, the nodes are just the samples.
    """

    times: np.ndarray  # of each node
    first: np.ndarray  # the node of each sample
    spans: np.ndarray  # the length of each segment

    @cached_property
    def steps(self) -> np.ndarray:
        """The step that each node lies in, or the number of steps for the last."""
        return np.repeat(np.arange(len(self.first)), np.diff(self.first, append=self.first[-1] + 1))

    @cached_property
    def samples(self) -> slice | np.ndarray:
        """`first`, as a slice where it can be one."""
        is_even = len(self.spans) == len(self.first) - 1
        return slice(None, None, int(self.first[1])) if is_even else self.first

    def locate(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first node of the segment that holds each time, and the share of the segment before it."""
        segments = np.clip(np.searchsorted(self.times[::2], times, "right") - 1, 0, len(self.spans) - 1)
        return 2 * segments, (times - self.times[2 * segments]) / self.spans[segments]


def mesh_of(model: Model, problem: Problem, forecast: Forecast | None, parts: int = 1) -> Mesh:
    """Steps are cut into equal `parts`, and where a signal changes or the dynamics switch by the clock."""
    steps, dt = problem.steps, problem.dt
    cuts = [] if forecast is None else [forecast.times]
    for switch in model.derived(_clock_switches):
        at_zero, at_one = evaluate([switch], problem.bindings | {TIME: np.array([0.0, 1.0])})[0]
        cuts.append(np.array([at_zero / (at_zero - at_one)]))
    extra = np.concatenate([np.zeros(0), *cuts])
    if cuts:
        off_grid = np.abs(extra / dt * parts - np.round(extra / dt * parts)) > CLOSEST
        extra = np.unique(extra[off_grid & (extra > 0) & (extra < steps * dt)])
    if problem.integrator == "discrete":
        return Mesh(problem.times, np.arange(steps + 1), np.full(steps, dt))
    if parts == 1 and not len(extra):
        return Mesh(np.arange(2 * steps + 1) / 2 * dt, np.arange(0, 2 * steps + 1, 2), np.full(steps, dt))
    even = np.arange(steps * parts + 1) / parts * dt
    ends = np.sort(np.concatenate([even, extra]))
    times = np.repeat(ends, 2)[:-1]
    times[1::2] += np.diff(ends) / 2
    return Mesh(times, 2 * np.searchsorted(ends, even[::parts]), np.diff(ends))


def _clock_switches(model: Model) -> list[Expr]:
    """The expressions of time alone, such as t - 2.5, at whose zeros the dynamics jump."""
    found = jumps(model.system.dynamics) if model.problem.integrator == "rk4" else []
    return [
        each for each in found if {"time"} <= kinds(each) <= {"time", "param"} and is_affine([each], {TIME})
    ]
