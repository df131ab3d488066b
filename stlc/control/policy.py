"""`policy(t, x)`: a graph of operations with one plan's numbers, a clock and a memory."""

import math
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from stlc.control.graph import Graph
from stlc.errors import StlcError
from stlc.ir.expr import TIME, Expr, substitute
from stlc.ir.forecast import Forecast
from stlc.planning.plan import Law

JITTER = 0.08  # of a step: a call this near a sample is that sample's
CLOCK_ROUNDING = 1e-9  # of a step: a time this near a sample is on it


class Moment(NamedTuple):
    """When a call is made."""

    time: float
    sample: int  # that starts its step
    nominal: float  # the time, with any jitter removed


class Recall(IntEnum):
    """Where a call's memory comes from."""

    AS_BEFORE = 0  # the last call was for the same time, so this one replaces it
    SAME_STEP = 1
    NEXT_STEP = 2  # also after steps with no call, through which the last input was held
    PLAN = 3  # the loop starts, or starts again

    @staticmethod
    def between(last: Moment | None, now: Moment) -> Recall:
        if last is None or now.nominal < last.nominal:
            return Recall.PLAN
        if now.sample > last.sample:
            return Recall.NEXT_STEP
        return Recall.SAME_STEP if now.nominal > last.nominal else Recall.AS_BEFORE


def nominal_time(dt: float) -> Expr:
    """`Moment.nominal`, for a graph."""
    nearest = (TIME / dt + 0.5).apply("floor") * dt
    return (TIME - nearest).apply("abs").below(JITTER * dt, nearest, TIME)


@dataclass(eq=False, repr=False)
class Policy:
    """`policy(t, x)` gives the input for flat states `x` at time `t`, within the input limits.

    `x` may have a row for each of many loops. Under a rate limit or a delay, a policy remembers what it
    gave and saw, so it serves one loop, or one batch, at a time.
    """

    graph: Graph
    table: np.ndarray  # a row for each of the graph's columns, and a column for each sample or for all
    dt: float
    horizon: float = math.inf
    planned_memory: np.ndarray = field(default_factory=lambda: np.zeros((1, 0)))  # (samples, memories)
    constants: np.ndarray = field(default_factory=lambda: np.zeros(0))  # the values of the graph's
    forecast: Forecast | None = None  # where the graph reads signals

    def __post_init__(self) -> None:
        self._loop: _Loop | None = None
        self._busy = threading.Lock()

    @classmethod
    def of_law(cls, law: Law, state_count: int, dt: float) -> Policy:
        """With no limits and no horizon. For a mission's policy, see `assembly`."""
        return cls(Graph(state_count, law.inputs, law.columns), law.table, dt)

    def __repr__(self) -> str:
        return f"<Policy from {self.states} states to {self.inputs} inputs>"

    @property
    def states(self) -> int:
        return self.graph.state_count

    @property
    def inputs(self) -> int:
        return len(self.graph.inputs)

    def __call__(self, t: float, x: Any) -> np.ndarray:
        try:
            t, x = float(t), np.asarray(x, float)
        except (TypeError, ValueError) as error:
            raise StlcError(f"the policy takes its time and states as numbers: {error}") from None
        moment = self.moment(t)
        with self._busy:  # a loop has one set of buffers
            if self._loop is None or self._loop.shape != x.shape:
                if x.ndim not in (1, 2) or x.shape[-1] != self.states:
                    raise StlcError(
                        f"the policy takes {self.states} states as a flat array, not shape {x.shape}"
                    )
                self._loop = _Loop(self, x.shape)
            if not _is_finite(x):
                place = np.argwhere(~np.isfinite(x))[0]
                raise StlcError(f"the policy takes finite states, but x{place.tolist()} is {x[tuple(place)]}")
            return self._loop.step(moment, x)

    def reset(self) -> None:
        """Forget all calls, so that the next goes on from the plan. A call for an earlier time does too."""
        self._loop = None

    def copy(self) -> Policy:
        """The same policy with a memory of its own, for another loop."""
        return replace(self)

    def moment(self, t: float) -> Moment:
        if not math.isfinite(t):
            raise StlcError(f"the policy takes a finite time, not {t}")
        if t > self.horizon + self.dt * (1 + CLOCK_ROUNDING):
            raise StlcError(
                f"the policy was planned up to t = {self.horizon:g}, and t = {t:g} is over a step past that"
            )
        steps = min(max(t / self.dt, -1.0), 2.0**53)
        sample = max(math.floor(steps + JITTER), 0)
        jitter = abs(steps - sample)
        on_sample = sample * self.dt
        return Moment(
            on_sample if jitter < CLOCK_ROUNDING else t, sample, on_sample if jitter < JITTER else t
        )

    def scalars_at(self, moments: list[Moment]) -> np.ndarray:
        """The values of `Graph.scalars`, with a row for each moment."""
        times, samples, _ = np.array(moments).T
        signals = self.forecast.at(np.maximum(times, 0)) if self.forecast else np.zeros((0, len(times)))
        constants = self.constants[:, None].repeat(len(times), axis=1)
        columns = self.table[:, np.minimum(samples, self.table.shape[1] - 1).astype(int)]
        return np.vstack([times, signals, constants, columns]).T

    def memory_at(self, sample: int) -> np.ndarray:
        """As it is along the plan."""
        return self.planned_memory[min(sample, len(self.planned_memory) - 1)]

    def __reduce__(self) -> tuple[Any, ...]:
        return Policy.from_arrays, (self.arrays(),)

    def arrays(self) -> dict[str, np.ndarray]:
        """The stored form, which docs/formats.md describes."""
        arrays = self.graph.arrays(self.constants.tolist())
        arrays |= {"table": self.table, "planned_memory": self.planned_memory}
        arrays |= {"dt": np.array(self.dt), "horizon": np.array(self.horizon)}
        return arrays | self.forecast.arrays() if self.forecast else arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], horizon: float = math.inf) -> Policy:
        """Raises ValueError, TypeError or LookupError on arrays that are not a policy's.

        Those of stlc 0.1 lack the `horizon`, and take no jitter out of the time.
        """
        table, dt = np.asarray(arrays["table"], float), float(arrays["dt"])
        planned = np.asarray(arrays["planned_memory"], float)
        forecast = Forecast.from_arrays(arrays) if "signal" in arrays["operators"].tolist() else None
        graph = Graph.from_arrays(arrays, len(table), len(forecast.values) if forecast else 0)
        if not (table.ndim == 2 and table.shape[1] and dt > 0):
            raise ValueError("the table has no column, or the step no length")
        if not arrays.get("horizon", horizon) >= dt:
            raise ValueError("the horizon is shorter than a step")
        if not (planned.ndim == 2 and len(planned) and planned.shape[1] == len(graph.next_step)):
            raise ValueError("the planned memory does not fit the operations")
        if "horizon" not in arrays:
            steady = {TIME: nominal_time(dt)}
            graph = replace(
                graph, inputs=substitute(graph.inputs, steady), next_step=substitute(graph.next_step, steady)
            )
        return cls(graph, table, dt, float(arrays.get("horizon", horizon)), planned, forecast=forecast)


def memory_rows(graph: Graph) -> np.ndarray:
    """For each `Recall` but the plan, the rows of a frame that hold the memories after a call."""
    evaluator = graph.evaluator
    as_before = graph.state_count + np.arange(len(graph.next_step))
    return np.array([as_before, evaluator.rows_of(graph.same_step), evaluator.rows_of(graph.next_step)])


class _Loop:
    """The buffers and the memory of one loop, or of one batch of them."""

    def __init__(self, policy: Policy, shape: tuple[int, ...]) -> None:
        from stlc.control.evaluation import Frame  # saving and loading need no compiler

        graph = policy.graph
        self.shape = shape
        self._frame = Frame(graph.evaluator, math.prod(shape[:-1]))
        columns = slice(shape[0]) if len(shape) == 2 else 0
        self._values = self._frame.values[:, columns]
        self._states = self._values[: graph.state_count].T
        self._memory = self._values[graph.state_count : graph.state_count + len(graph.next_step)]
        self._input_rows = graph.evaluator.rows_of(graph.inputs)
        self._memory_rows = memory_rows(graph)
        self._recalled = np.zeros(0)  # by `Recall`
        self._last: Moment | None = None

        self._policy = policy.copy()  # a cycle would keep the buffers until Python's next collection
        self._scalars = policy.scalars_at([policy.moment(0)])[0].copy()
        self._signals = self._scalars[1 : 1 + graph.signal_count]
        self._columns = self._scalars[len(self._scalars) - len(graph.columns) :]
        self._table = np.ascontiguousarray(policy.table.T)

    def step(self, moment: Moment, x: np.ndarray) -> np.ndarray:
        policy, remembers = self._policy, len(self._memory) > 0
        self._states[...] = x
        self._scalars[0] = moment.time
        self._columns[...] = self._table[min(moment.sample, len(self._table) - 1)]
        if policy.forecast:
            self._signals[...] = policy.forecast.at(np.array([max(moment.time, 0)]))[:, 0]
        if remembers:
            recall = Recall.between(self._last, moment)
            self._memory.T[...] = (
                policy.memory_at(moment.sample) if recall is Recall.PLAN else self._recalled[recall].T
            )

        self._frame.evaluate(self._scalars)
        inputs = self._values[self._input_rows].T
        if not _is_finite(inputs):
            raise StlcError(f"the policy gives no finite input at t = {moment.time:g} for these states")
        if remembers:
            self._recalled, self._last = self._values[self._memory_rows], moment
        return inputs


def _is_finite(values: np.ndarray) -> bool:
    """For a few numbers, Python's sum takes a quarter of the time that NumPy does."""
    return (values.ndim == 1 and math.isfinite(sum(values.tolist()))) or bool(np.isfinite(values).all())
