"""One solve: what a method is given, and where it hands in its plans."""

import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from stlc.codegen.emit import SERIES
from stlc.codegen.native import empty
from stlc.errors import StlcError
from stlc.ir.problem import Problem
from stlc.planning.confirm import Confirmer
from stlc.planning.plan import Law, Plan
from stlc.runtime.python_plant import PythonPlant

T = TypeVar("T")


class NotApplicable(StlcError):
    """A method cannot take this mission. The message says why."""


class Point(NamedTuple):
    """A point of the learning curve."""

    rollouts: int
    seconds: float
    cost: float | None
    robustness: float


@dataclass(eq=False)
class Run:
    """A method is a function of a run. It calls `offer` with inputs, until it ends or the run is `over`."""

    problem: Problem
    seed: int = 0
    threads: int = 1
    time_limit: float | None = None
    first: bool = False
    signals: np.ndarray | None = None  # (signals, N + 1)
    plant: PythonPlant | None = None
    history: tuple[np.ndarray, np.ndarray] | None = None  # states (k + 1, n) and inputs (k, m) so far
    warm: np.ndarray | None = None  # inputs (N + 1, m) to start from
    warm_states: np.ndarray | None = None  # and the states that they gave
    guide: Any = None  # a trained guidance network
    progress: Callable[["Run"], None] | None = None
    store: dict[Hashable, Any] = field(default_factory=dict)  # compiled parts, kept between solves

    stage: str = "compiling"
    best: Plan | None = None
    law: Law | None = None  # the best plan's feedback, where the method has its own
    funnels: dict[str, np.ndarray] = field(default_factory=dict)  # lower and upper, by predicate
    proof: str | None = None  # why no plan exists
    notes: list[str] = field(default_factory=list)  # for the user
    statistics: dict[str, Any] = field(default_factory=dict)  # joins the result's JSON
    curve: list[Point] = field(default_factory=list)
    rollouts: int = 0
    first_satisfying: float | None = None
    interrupted: bool = False
    compile_seconds: float = 0.0
    _began: float = field(default_factory=time.perf_counter)
    _compiling: int = 0
    _paused: float = 0.0

    def __post_init__(self) -> None:
        self.confirmer = self.compiled(Confirmer, lambda: Confirmer(self.problem, self.plant))
        self.start = len(self.history[1]) if self.history else 0  # the first sample whose input is free
        self.known = self._known_trace()

    @property
    def seconds(self) -> float:
        """Spent on solving, with compilation left out."""
        return (self._paused if self._compiling else time.perf_counter()) - self._began - self.compile_seconds

    @property
    def over(self) -> bool:
        if self.plant and self.plant.error:
            raise self.plant.error
        found = self.first and self.first_satisfying is not None
        return found or self.interrupted or (self.time_limit is not None and self.seconds >= self.time_limit)

    @property
    def ahead(self) -> np.ndarray:
        """The samples at which margins count: all, or those after a history."""
        return np.arange(self.problem.steps + 1) > (self.start or -1)

    @property
    def signal_rows(self) -> np.ndarray:
        return self.known[len(self.known) - len(self.problem.w) :]

    def compiled(self, key: Hashable, make: Callable[[], T]) -> T:
        """A part that depends only on the problem: made once, and timed as compilation."""
        if key not in self.store:
            with self.compiling():
                self.store[key] = make()
        return self.store[key]

    @contextmanager
    def compiling(self) -> Iterator[None]:
        stage = self.stage
        if not self._compiling:
            self._paused = time.perf_counter()
        self._compiling += 1
        try:
            self.report("compiling")
            yield
        finally:
            self._compiling -= 1
            if not self._compiling:
                self.compile_seconds += time.perf_counter() - self._paused
            self.report(stage)

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Ctrl-C ends the block, and the run keeps its best plan. With none to keep, it ends the run."""
        try:
            yield
        except KeyboardInterrupt:
            if self.best is None:
                raise
            self.interrupt()

    def interrupt(self) -> None:
        self.interrupted = True

    def report(self, stage: str) -> None:
        self.stage = stage
        if self.progress:
            self.progress(self)

    def confirm(self, inputs: np.ndarray) -> Plan:
        """Simulate inputs, a row a step, on the plant and within their limits, and judge the result."""
        return self.confirmer.confirm(inputs, self.known, self.start)

    def offer(self, inputs: np.ndarray, law: Law | None = None) -> Plan:
        """Confirm a plan, and keep it if it is the best so far."""
        plan = self.confirm(inputs)
        if plan.confirmed and self.first_satisfying is None:
            self.first_satisfying = self.seconds
        if self.best is None or plan.rank < self.best.rank:
            self.best, self.law = plan, law
            self.record(plan.cost, plan.robustness)
        return plan

    def offer_rest(self) -> Plan:
        """Doing nothing may do, and be best, where a search only comes near it."""
        return self.offer(np.zeros((self.problem.steps, len(self.problem.u))))

    def record(self, cost: float | None, robustness: float) -> None:
        self.curve.append(Point(self.rollouts, self.seconds, cost, robustness))
        self.report(self.stage)

    def _known_trace(self) -> np.ndarray:
        system, stepper, problem = self.confirmer.system, self.confirmer.stepper, self.problem
        count, known = len(problem.x), empty(SERIES, len(system.leaves), problem.steps + 1)
        known[: stepper.states, 0] = system.initial
        known[stepper.time_row, : problem.steps + 1] = problem.times
        if self.signals is not None:
            known[stepper.time_row + 1 :, : problem.steps + 1] = self.signals
        if self.history:
            known[:count, : self.start + 1] = self.history[0].T
            known[stepper.input_rows, : self.start] = self.history[1].T
            system.remember(known[:, : self.start + 1])
        return known
