"""One solve: its options, its clock, and the results that a method hands in."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from stlc.codegen.clock import CompileClock
from stlc.errors import StlcError
from stlc.ir.problem import Problem
from stlc.planning.confirm import Confirmer
from stlc.planning.instance import Instance
from stlc.planning.plan import Law, Plan


class NotApplicable(StlcError):
    """A method cannot take this mission. The message says why."""


class Point(NamedTuple):
    """A point of the learning curve."""

    rollouts: int
    seconds: float
    cost: float | None
    robustness: float


class Warm(NamedTuple):
    """An earlier plan to start from, with a row a sample."""

    states: np.ndarray
    inputs: np.ndarray


@dataclass(frozen=True)
class Options:
    seed: int = 0
    threads: int = 1
    time_limit: float | None = None  # seconds of solving
    first: bool = False  # stop at the first confirmed plan
    warm: Warm | None = None
    guide: Any = None  # a trained guidance network
    tuning: Any = None  # the method's own options, in place of its defaults
    explain: bool = True  # where no plan is found, search for what conflicts
    progress: Callable[[Run], None] | None = None


@dataclass(frozen=True)
class Clock:
    """Seconds of solving: all but the time spent making machine code."""

    compiling: CompileClock = field(default_factory=lambda: CompileClock(None))
    began: float = field(default_factory=time.perf_counter)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.began - self.compiling.seconds


@dataclass(eq=False)
class Results:
    best: Plan | None = None
    law: Law | None = None  # the best plan's feedback, where the method has its own
    funnels: dict[str, np.ndarray] = field(default_factory=dict)  # lower and upper, by predicate
    proof: str | None = None  # why no plan exists
    reasons: list[str] = field(default_factory=list)  # what else the method knows of a failure
    notes: list[str] = field(default_factory=list)  # for the user
    statistics: dict[str, Any] = field(default_factory=dict)  # joins the result's JSON
    curve: list[Point] = field(default_factory=list)
    rollouts: int = 0
    first_satisfying: float | None = None
    unbounded: bool = False  # the cost has no lower bound
    unreliable: str | None = None  # why the best plan cannot be trusted under noise
    interrupted: bool = False


class Run:
    """A method is a function of a run. It calls `offer` with inputs, until it ends or the run is `over`."""

    def __init__(
        self, instance: Instance, options: Options | None = None, clock: Clock | None = None
    ) -> None:
        self.instance, self.options, self.clock = instance, options or Options(), clock or Clock()
        self.results, self.stage = Results(), "preparing"
        self.screen: Callable[[Plan, Law | None], bool] | None = None  # whether a confirmed plan is reliable
        self.soft_limit = math.inf  # seconds after which it is `over` if it has a confirmed plan
        self.give_up_at = math.inf  # likewise, if it has none
        self._confirmer = Confirmer(instance)

    @property
    def problem(self) -> Problem:
        return self.instance.problem

    @property
    def has_plan(self) -> bool:
        """Whether its best is confirmed."""
        return self.results.best is not None and self.results.best.confirmed

    @property
    def over(self) -> bool:
        plant, options, results = self.instance.plant, self.options, self.results
        if plant and plant.error:
            raise plant.error
        if results.interrupted or (options.first and results.first_satisfying is not None):
            return True
        if self.soft_limit < math.inf and self.has_plan:
            return self.clock.seconds >= self.soft_limit
        if self.give_up_at < math.inf and not self.has_plan and self.clock.seconds >= self.give_up_at:
            return True
        return options.time_limit is not None and self.clock.seconds >= options.time_limit

    @property
    def status(self) -> str:
        results, plan = self.results, self.results.best
        assert plan is not None
        if results.proof and not plan.holds:
            return "infeasible"
        if plan.confirmed and (results.unbounded or results.unreliable):
            return "unbounded" if results.unbounded else "unreliable"
        return plan.status

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Ctrl-C ends the block, and the run keeps its best plan. With none to keep, it ends the run."""
        try:
            yield
        except KeyboardInterrupt:
            if self.results.best is None:
                raise
            self.interrupt()

    def aside(self, instance: Instance, seed_offset: int = 0) -> Run:
        """A run for another instance, with half the time that is left."""
        options = self.options
        limit = options.time_limit and (options.time_limit + self.clock.seconds) / 2
        own = replace(options, seed=options.seed + seed_offset, time_limit=limit, warm=None, progress=None)
        return Run(instance, replace(own, explain=False), self.clock)

    def briefly(self, instance: Instance) -> Run:
        """A run for another instance that keeps this one's time limit, but need not use all of it."""
        other = self.aside(instance)
        other.soft_limit = other.give_up_at = self.options.time_limit or math.inf
        other.options = replace(other.options, time_limit=None)
        return other

    def interrupt(self) -> None:
        self.results.interrupted = True

    def report(self, stage: str) -> None:
        self.stage = stage
        if self.options.progress:
            self.options.progress(self)

    def confirm(self, inputs: np.ndarray) -> Plan:
        """Simulate inputs, a row a step, on the plant and within their limits, and judge the result."""
        return self._confirmer.confirm(inputs)

    def at_samples(self, trace: np.ndarray) -> Plan:
        """Judge a closed loop's trace. That is no plan to offer."""
        return self._confirmer.at_samples(trace)

    def offer(self, inputs: np.ndarray, law: Law | None = None) -> Plan:
        """Confirm a plan, and keep it if it is the best so far."""
        plan, best = self.confirm(inputs), self.results.best
        if self.screen and plan.confirmed and (best is None or plan.rank < best.rank):
            plan = replace(plan, reliable=self.screen(plan, law))
        if best is None or plan.rank < best.rank:
            self.keep(plan, law)
        return plan

    def keep(self, plan: Plan, law: Law | None = None) -> None:
        """Make a plan from `confirm` the best."""
        results = self.results
        if plan.confirmed and plan.reliable and results.first_satisfying is None:
            results.first_satisfying = self.clock.seconds
        results.best, results.law = plan, law
        self.record(plan.cost, plan.robustness)

    def offer_rest(self) -> Plan:
        """Doing nothing may do, and be best, where a search only comes near it."""
        return self.offer(np.zeros((self.problem.steps, len(self.problem.u))))

    def record(self, cost: float | None, robustness: float) -> None:
        self.results.curve.append(Point(self.results.rollouts, self.clock.seconds, cost, robustness))
        self.report(self.stage)
