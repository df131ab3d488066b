"""`mission.controller()`: at each call, a new confirmed plan, or else the safest answer there is."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Integral, Real
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from stlc import compiler
from stlc.control.assembly import assemble
from stlc.control.tracking import tracking_law
from stlc.controller.past import check_look_backs
from stlc.controller.replanning import ROOMY, Candidate, Replanner
from stlc.controller.room import spread_of
from stlc.controller.sliding import Sliding
from stlc.controller.timer import Timer
from stlc.errors import StlcError
from stlc.ir.forecast import Forecast
from stlc.ir.problem import Problem
from stlc.planning.instance import Instance
from stlc.planning.model import Model
from stlc.planning.run import Options
from stlc.solvers import with_method

MOST_IDLE = 0.125  # of the horizon
GAIN = 0.9  # of the last attempt's violation: an attempt with more is stuck
REMEASURED = 8  # the calls after which the room for noise is fitted to the plan again

Rebind = Callable[[Mapping[str, Any]], Problem]  # the mission, with some params replaced


class _Opening(NamedTuple):
    """The first plan, which a controller that starts again from the same state, params and data keeps."""

    key: tuple
    inputs: np.ndarray
    spread: np.ndarray | None


class Controller:
    """Call `step` once in each control period. It serves one loop, on one thread."""

    def __init__(
        self, model: Model, mission: Problem, rebind: Rebind, deadline: float | None, options: Options
    ) -> None:
        """`options` are for the first plan."""
        if deadline is not None and not (isinstance(deadline, Real) and deadline > 0):
            raise StlcError("`deadline` must be a number of seconds above zero, or None")
        if not (isinstance(options.seed, Integral) and options.seed >= 0):
            raise StlcError("`seed` must be a whole number, and not negative")
        check_look_backs(mission)
        self._model: Model = model
        self._first_mission: Problem = mission
        self._rebind: Rebind = rebind
        self._options: Options = options
        self._timer: Timer = Timer(deadline)
        self._opening: _Opening | None = None
        self.reset()

    def reset(self) -> None:
        """Start the mission again: the next call is a first one."""
        self.status: str | None = None  # of the plan now followed
        self.reasons: list[str] = []  # for any status but `satisfied`
        self._mission, self._params = self._first_mission, dict[str, Any]()
        self._forecast: Forecast | None = None
        self._sliding = Sliding(self._model)
        self._latest: Candidate | None = None  # the last call's plan or attempt, which the next starts from
        self._warm = self._followed = np.zeros((0, 0))  # that one's samples, and those of the plan in force
        self._age: int | None = None  # the steps by which that plan has been shifted since it was confirmed
        self._is_outdated = False  # whether the params or the data have changed since then
        self._remeasure_at = REMEASURED
        self._idle = 0  # the calls since then that did not plan

    def __repr__(self) -> str:
        return f"<Controller at t = {self.time:g}, {self.status}>"

    @property
    def time(self) -> float:
        """Of the next call, since the first."""
        return self._sliding.sample * self._mission.dt

    @property
    def tasks(self) -> dict[str, str]:
        """Each task's verdict on the calls so far: `satisfied`, `violated` or `inconclusive`."""
        return self._sliding.verdicts

    @property
    def trajectory(self) -> dict[str, np.ndarray]:
        """The plan now followed, from the last call on, as `Solution.trajectory`."""
        if self.status is None:
            raise StlcError("the controller has no plan before its first `step`")
        mission, instance = self._mission, self._sliding.instance
        states, inputs = self._followed[:, : len(mission.x)], self._followed[:, instance.model.input_columns]
        found = mission.trajectory(states.copy(), inputs.copy(), instance.signals)
        found["t"] = mission.times + (self._sliding.sample - 1 - self._idle) * mission.dt
        return {name: values[self._idle :] for name, values in found.items()}

    def step(self, x: Any, params: Mapping[str, Any] | None = None, data: Any = None) -> np.ndarray:
        """The input for the measured flat state `x`, one control period after the last call.

        `params` and `data` apply from now on, and stay until they are given again. A call that raises
        `StlcError` for its arguments changes nothing.
        """
        began, is_first = perf_counter(), self.status is None
        x, mission, forecast = self._state(x), self._with(params), self._data(data)
        self._is_outdated |= mission is not self._mission or forecast is not self._forecast
        if not self._is_outdated and (u := self._as_planned(x)) is not None:
            return u
        if params and mission is not self._mission:
            self._params |= {name: np.array(value) for name, value in params.items()}
        self._mission, self._forecast = mission, forecast
        self._timer.start(began, is_timed=not is_first)
        forecast = forecast and forecast.seen_from(self._sliding.sample, mission.steps, mission.dt)
        with np.errstate(all="ignore"):  # rollouts may diverge, and then they lose
            self._sliding.measure(mission, x, forecast)
            if is_first:
                self._open(x, forecast)
            else:
                self._shift()
            trace = self._decide(x)
            self._sliding.advance(trace)
        if self.status == "satisfied" and (
            failed := [name for name, v in self.tasks.items() if v == "violated"]
        ):
            self.status, self.reasons = "violated", [f"`{name}` has been violated" for name in failed]
        return trace[self._sliding.instance.model.input_columns, 0].copy()

    def _as_planned(self, x: np.ndarray) -> np.ndarray | None:
        """The plan's own input, while the state is the plan's as nearly as that was integrated.

        The rest of the plan then stands. It is renewed all the same before its horizon has shrunk much.
        """
        latest, age = self._latest, self._idle + 1
        if not (latest and self._age == 0 and latest.is_roomy and age <= MOST_IDLE * self._mission.steps):
            return None
        if (np.abs(x - latest.plan.states[age]) > latest.accuracy).any():
            return None
        if not self._sliding.advance_as_foreseen(x, age):
            return None
        self._idle = age
        return latest.plan.inputs[age].copy()

    def _state(self, x: Any) -> np.ndarray:
        try:
            x = np.atleast_1d(np.array(x, float))
        except (TypeError, ValueError) as error:
            raise StlcError(f"the controller takes its states as numbers: {error}") from None
        if x.shape != (count := len(self._mission.initial),):
            raise StlcError(f"the controller takes {count} states as a flat array, not shape {x.shape}")
        if not np.isfinite(x).all():
            place = np.isfinite(x).argmin()
            raise StlcError(f"the controller takes finite states, but x[{place}] is {x[place]}")
        return x

    def _with(self, params: Mapping[str, Any] | None) -> Problem:
        if not params or all(np.array_equal(self._params.get(name, ()), params[name]) for name in params):
            return self._mission
        mission = self._rebind(self._params | dict(params))
        if not mission.shares_structure(self._first_mission):
            raise StlcError(
                f"one of the params {', '.join(params)} fixes a size, a window or a shape, which cannot "
                "change from step to step: give it to `mission.controller(params=…)`"
            )
        return mission

    def _data(self, data: Any) -> Forecast | None:
        mission = self._mission
        if not mission.signals or (data is None and self._forecast):
            return self._forecast
        if data is None:
            signal, advice = mission.signals[0], "give them with `step(x, data=…)`"
            raise mission.error("no-data", f"`{signal.name}` needs values", signal.span, advice)
        if isinstance(data, Forecast):
            return data
        from stlc.traces.forecast import read_outlook

        return read_outlook(mission, data, self.time)

    def _open(self, x: np.ndarray, forecast: Forecast | None) -> None:
        """The first call has no deadline, so it also does all that is done only once."""
        sliding, instance = self._sliding, self._sliding.instance
        key, is_new = (x.tolist(), self._mission, self._forecast), self._opening is None
        if self._opening is None or self._opening.key != key:
            mission = sliding.opening(replace(self._mission, initial=tuple(x.tolist())))
            self._opening = _Opening(key, *_first_plan(self._model, mission, forecast, self._options))
        self._replanner = replanner = Replanner(instance, self._timer, self._options.seed)
        path = instance.known_path.copy()
        path[instance.mesh.first, instance.model.input_columns] = self._opening.inputs
        first = replanner.confirmed(path)
        self._warm = self._followed = np.nan_to_num(first.samples)
        sliding.look(first.plan.trace)
        self._ask()

        path = replanner.path_of(self._warm)
        if is_new:
            replanner.rehearse(path)
            for _ in range(2):  # the second is timed
                began = perf_counter()
                replanner.confirmed(path)
                self._tracking(x)
                self._timer.finishing = perf_counter() - began
        roomy = replanner.make_room(replanner.confirmed(path), self._opening.spread)
        if roomy.is_confirmed:
            self._latest, self._warm, self._followed = roomy, roomy.samples, roomy.samples

    def _shift(self) -> None:
        steps, self._idle = self._idle + 1, 0
        rows = np.minimum(np.arange(len(self._warm)) + steps, len(self._warm) - 1)
        self._warm, self._followed = self._warm[rows], self._followed[rows]
        self._age = (
            None if self._age is None or self._age + steps >= self._mission.steps else self._age + steps
        )
        self._replanner.refresh()
        self._replanner.shift(steps)

    def _ask(self, goals: bool = True) -> None:
        self._sliding.ask(goals)
        self._replanner.refresh()

    def _decide(self, x: np.ndarray) -> np.ndarray:
        """A trace that starts with the state and the input to apply. Sets the status."""
        sliding, replanner = self._sliding, self._replanner
        planned, path = replanner.followed(self._warm)
        failing = sliding.look(sliding.instance.trace_of(path))
        self._ask()
        found = safe = None
        if failing and not self._timer.is_up():
            found = safe = replanner.recover(path)
        elif not self._timer.is_up():
            found, safe = self._replanned(planned, path)
        self._keep(found, is_forced=bool(failing))

        if found and found.is_confirmed:
            self.status, self.reasons = "satisfied", []
            self._followed, self._age, self._is_outdated = found.samples, 0, False
            return found.plan.trace
        if safe and safe.plan.finite:
            self._followed, self._age = safe.samples, None
        if failing:
            self.status, self.reasons = "recovering", [f"the state fails `{name}`" for name in failing]
        else:
            self.status = "not_found" if self._age is None else "fallback"
            self.reasons = [f"no plan was confirmed{_cause(found)}"]
        return self._tracking(x)

    def _keep(self, found: Candidate | None, is_forced: bool) -> None:
        """The next call goes on from an attempt only while the attempts gain."""
        before = self._latest
        is_stuck = (
            found and before and not before.is_confirmed and found.lack > max(GAIN * before.lack, ROOMY)
        )
        if (
            found
            and found.plan.finite
            and (found.is_confirmed or is_forced or self._age is None or not is_stuck)
        ):
            self._latest, self._warm = found, found.samples
        else:
            self._latest, self._warm = None, self._followed

    def _replanned(self, planned: np.ndarray, path: np.ndarray) -> tuple[Candidate | None, Candidate | None]:
        """The best plan or attempt, and the safest if the last confirmed plan may no longer be."""
        replanner, safe = self._replanner, None
        if self._sliding.sample >= self._remeasure_at:
            replanner.measure_room(path)
            self._remeasure_at = self._sliding.sample + REMEASURED
        found = replanner.shifted(planned, path, self._latest)
        if not found.is_confirmed and (self._age is None or self._is_outdated):
            safe = self._safest(found)
        found = replanner.switched(path, found)
        if not found.is_roomy:
            found = replanner.freed(path, found)
        if not (found.is_confirmed or self._timer.is_up()) and self._sliding.postpone():
            replanner.refresh()
            found = replanner.shifted(planned, path, None)
        return found if found.is_confirmed else replanner.search(found), safe

    def _safest(self, attempt: Candidate) -> Candidate | None:
        """A plan that heads where an attempt does, without cutting through an obstacle on the way.

        None if that is not confirmed either, and fails no less than the plan in force does now.
        """
        replanner, safe = self._replanner, attempt
        waives = self._sliding.has_goals and not self._timer.is_up()
        if waives:
            self._ask(goals=False)
        _, in_force = replanner.followed(self._followed)
        if waives:
            safe = replanner.near_to(attempt, in_force)
        is_better = safe.is_confirmed or safe.plan.robustness > min(replanner.robustness(in_force), 0)
        if waives:
            self._ask()
        return safe if is_better else None

    def _tracking(self, x: np.ndarray) -> np.ndarray:
        """The plan in force, with its policy's input for the present state, params and data."""
        instance = self._sliding.instance
        trace, columns = instance.known.copy(), instance.model.time_column
        trace[:columns] = self._followed[:, :columns].T
        inputs = assemble(instance, tracking_law(instance, trace), trace)(0.0, x)
        trace[: len(x), 0], trace[instance.model.input_columns, 0] = x, inputs
        return trace


def _cause(attempt: Candidate | None) -> str:
    if attempt is None:
        return " in time"
    plan = attempt.plan
    unmet = [f"`{name}`" for name in plan.tasks if plan.tasks[name] < 0 or name in plan.slipped]
    unmet += ["the limits"] * bool(plan.broken_limits)
    return f" (the best attempt fails {' and '.join(unmet)})" if unmet else ""


def _first_plan(
    model: Model, mission: Problem, forecast: Forecast | None, options: Options
) -> tuple[np.ndarray, np.ndarray | None]:
    """`auto`'s inputs, and the spread of their closed loop if anything is random."""
    model = model if mission.formulas == model.problem.formulas else compiler.compile_model(mission)
    quiet = replace(with_method(mission, "auto"), noise=(), ranges={})
    plan = compiler.solve(Instance(model, quiet, forecast), options).results.best
    assert plan is not None
    noisy = Instance(model, mission, forecast)
    spread = spread_of(noisy, plan, options.seed) if noisy.is_random and plan.finite else None
    return np.nan_to_num(plan.inputs), spread
