"""A checked mission: all that solvers and the monitor know of a `.stl` file."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from stlc.errors import Diagnostic, MissionError, Source, Span
from stlc.ir.expr import Expr, variables
from stlc.ir.formula import Always, Formula, Named, Window


@dataclass(frozen=True)
class Variable:
    """A declared name. Its elements, row by row, are the variables of its kind from `offset` on."""

    name: str
    shape: tuple[int, ...]
    offset: int
    span: Span = Span()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def slots(self) -> slice:
        return slice(self.offset, self.offset + self.size)

    @property
    def labels(self) -> list[str]:
        """One column name an element: `x`, `p[0]`, `a[0][1]`."""
        return [self.name + "".join(f"[{i}]" for i in index) for index in np.ndindex(self.shape)]


@dataclass(frozen=True)
class Signal(Variable):
    """A recorded column. Booleans are 1 and 0, and a text is its index in `Problem.texts`."""

    column: str | None = None  # given by `from`
    hold: bool = False
    type: Literal["number", "boolean", "text"] = "number"  # by how the mission uses it


@dataclass(frozen=True)
class Task:
    name: str
    formula: Formula
    margin: float = 0.0
    span: Span = Span()


@dataclass(frozen=True)
class Limit:
    """Holds at every sample, or once if it is on the `whole_plan`: with `integral`, `final` or `time_to`."""

    formula: Formula
    whole_plan: bool = False
    text: str = ""
    span: Span = Span()

    def as_task(self, part: Formula | None = None) -> Formula:
        """True at the first sample where the limit holds, or where a `part` that stands for it does."""
        part = part or self.formula
        return part if self.whole_plan else Always(Window(), part)


@dataclass(frozen=True)
class Funnel:
    """A predicate's bounds as expressions of time: the thesis's γ(t) and Γ(t)."""

    lower: Expr | None = None
    upper: Expr | None = None
    span: Span = Span()


@dataclass(frozen=True)
class Settings:
    """The `solver` block. None leaves a setting to the method."""

    method: str = "auto"
    iterations: int | None = None
    samples: int | None = None
    discrimination: float | None = None
    elite: float | None = None
    covariance: float | None = None
    min_covariance: float | None = None
    penalty: tuple[float, float] | None = None
    nesterov: bool | None = None
    guidance: str | None = None
    steering: str | None = None
    regularization: float | None = None
    adaptation: float | None = None
    metric: str = "traditional"
    sharpness: float | None = None
    success: float = 0.95  # the share of runs that must succeed, under noise or uncertain params


@dataclass(frozen=True, eq=False)
class Problem:
    """Expressions keep params as variables, so that new values need no new kernels."""

    source: Source = Source()
    title: str | None = None
    steps: int = 0  # 0 where there is no horizon
    dt: float = 0.0
    integrator: Literal["rk4", "euler", "discrete"] = "rk4"
    horizon_span: Span = Span()
    params: tuple[Variable, ...] = ()
    param_values: tuple[float, ...] = ()
    ranges: dict[int, tuple[float, float]] = field(default_factory=dict)  # of uncertain params, by slot
    # By slot and in order, the other params that the file defines from earlier ones, unless they were set.
    derived: dict[int, Expr] = field(default_factory=dict)
    states: tuple[Variable, ...] = ()
    initial: tuple[float, ...] = ()
    start: tuple[Expr, ...] = ()  # `initial` as the file gives it, in terms of params
    inputs: tuple[Variable, ...] = ()
    signals: tuple[Signal, ...] = ()
    texts: tuple[str, ...] = ()  # the texts that signals are compared with
    dynamics: tuple[Expr, ...] = ()  # each state's rate, or its next value in discrete time
    plant: tuple[Expr, ...] | None = None  # the same for the true system, with every state filled in
    noise: tuple[float, ...] = ()  # each state's standard deviation
    predicates: tuple[Named, ...] = ()
    tasks: tuple[Task, ...] = ()
    limits: tuple[Limit, ...] = ()
    margin: float = 0.0  # of `time_to`, and of tasks without their own
    cost: Expr | None = None
    funnels: dict[str, Funnel] = field(default_factory=dict)
    settings: Settings = Settings()

    @property
    def x(self) -> list[Expr]:
        return variables("state", len(self.initial))

    @property
    def u(self) -> list[Expr]:
        return variables("input", sum(variable.size for variable in self.inputs))

    @property
    def w(self) -> list[Expr]:
        """The signals' variables."""
        return variables("signal", sum(signal.size for signal in self.signals))

    @property
    def formulas(self) -> list[Formula]:
        """Of the tasks and the limits."""
        return [task.formula for task in self.tasks] + [limit.formula for limit in self.limits]

    @cached_property
    def bindings(self) -> dict[Expr, float]:
        """The value of each param's variable. All callers share it, since a table may have very many."""
        return dict(zip(variables("param", len(self.param_values)), self.param_values))

    @property
    def times(self) -> np.ndarray:
        return np.arange(self.steps + 1) * self.dt

    def shares_structure(self, other: Problem) -> bool:
        """Whether the two differ at most in their params' values, their start, margins and noise."""
        return (
            self.dynamics is other.dynamics
            and self.plant is other.plant
            and self.cost is other.cost
            and self.formulas == other.formulas
            and (self.steps, self.dt, self.settings) == (other.steps, other.dt, other.settings)
        )

    def trajectory(self, states: np.ndarray, inputs: np.ndarray, signals: np.ndarray) -> dict[str, Any]:
        """`t` and each declared name, samples first. Only `signals` comes with its samples last."""
        found = {"t": self.times} | named(self.states, states) | named(self.inputs, inputs)
        found |= named(self.signals, signals[:, : self.steps + 1].T)
        for name in [signal.name for signal in self.signals if signal.type == "text"]:
            codes = found[name].astype(int)
            others = (f"(other {number})" for number in range(1, codes.max() + 2))
            found[name] = np.array([*self.texts, *others])[codes]
        return found

    def numbers(self, values: np.ndarray) -> np.ndarray:
        """A signal of a `trajectory` as flat rows, with each text as its code."""
        if values.dtype.kind == "U":
            codes = {text: code for code, text in enumerate(dict.fromkeys([*self.texts, *values.flat]))}
            values = np.vectorize(codes.get, [float])(values)
        return values.reshape(len(values), -1)

    def error(self, code: str, message: str, span: Span, help: str | None = None) -> MissionError:
        return MissionError(Diagnostic(code, message, self.source, span, help))


def labels(declared: Iterable[Variable]) -> tuple[str, ...]:
    return tuple(label for variable in declared for label in variable.labels)


def named(declared: tuple[Variable, ...], flat: np.ndarray) -> dict[str, np.ndarray]:
    """Flat rows, split by name and given their shapes."""
    return {each.name: flat[:, each.slots].reshape(len(flat), *each.shape) for each in declared}
